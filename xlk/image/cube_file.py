"""The text of a .cube file, as Adobe's specification and DaVinci Resolve have it."""

from __future__ import annotations

import math
import re
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xlk.transfers import HostArray

_LARGEST = {"LUT_1D_SIZE": 2**16, "LUT_3D_SIZE": 256}
# How many numbers follow each keyword.
_KEYWORDS = dict.fromkeys(_LARGEST, 1) | dict.fromkeys(("DOMAIN_MIN", "DOMAIN_MAX"), 3)
_KEYWORDS |= dict.fromkeys(("LUT_1D_INPUT_RANGE", "LUT_3D_INPUT_RANGE"), 2)
_FLAGS = "LUT_IN_VIDEO_RANGE", "LUT_OUT_VIDEO_RANGE"
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class LineError(ValueError):
    def __init__(self, number: int, why: str) -> None:
        super().__init__(f"line {number}: {why}")


@dataclass
class _Contents:
    title: str = ""
    settings: dict[str, list[float]] = field(default_factory=dict)
    places: dict[str, int] = field(default_factory=dict)  # the line of each setting
    rows: list[list[float]] = field(default_factory=list)

    def size(self, keyword: str) -> int:
        return int(self.settings.get(keyword, [0])[0])

    @property
    def expected(self) -> int:
        return self.size("LUT_1D_SIZE") + self.size("LUT_3D_SIZE") ** 3


def parse(text: str) -> dict[str, Any]:
    """The arguments of a `Cube`."""
    contents, last, expected = _Contents(), 1, 0
    for number, line in enumerate(text.split("\n"), 1):
        words = line.partition("#")[0].split()
        if not words:
            continue
        last = number
        if len(words[0]) > 4 and re.fullmatch("[A-Za-z][A-Za-z0-9_]*", words[0]):
            _read_setting(contents, number, line.strip(), words)
            expected = contents.expected
        elif len(contents.rows) < expected:
            contents.rows.append(_numbers(number, words, 3))
        elif expected:
            raise LineError(number, f"there are more than the {expected:,} colours of the size")
        else:
            raise LineError(number, f"expected LUT_1D_SIZE or LUT_3D_SIZE, not {line[:40]!r}")
    if not expected:
        raise LineError(last, "the file ends without a LUT_1D_SIZE or a LUT_3D_SIZE")
    if len(contents.rows) != expected:
        raise LineError(last, f"the file ends after {len(contents.rows):,} of {expected:,} colours")

    rows, length, side = np.array(contents.rows, np.float32), *map(contents.size, _LARGEST)
    # In the file, red changes fastest.
    lattice = rows[length:].reshape(side, side, side, 3).transpose(2, 1, 0, 3)
    return {
        "title": contents.title,
        "curves": rows[:length] if length else None,
        "lattice": np.ascontiguousarray(lattice) if side else None,
        "curves_domain": _domain(contents, "LUT_1D_INPUT_RANGE", is_first=bool(length)),
        "lattice_domain": _domain(contents, "LUT_3D_INPUT_RANGE", is_first=not length),
    }


def _read_setting(contents: _Contents, number: int, line: str, words: list[str]) -> None:
    keyword = words[0].upper()
    if keyword == "TITLE":
        quoted = re.search('"(.*)"', line)
        contents.title = quoted[1] if quoted else " ".join(words[1:])
    elif keyword in _FLAGS:
        warnings.warn(f"line {number}: {keyword} is ignored", stacklevel=5)
    elif keyword not in _KEYWORDS:
        raise LineError(number, f"{words[0][:40]!r} is neither a number nor a keyword")
    elif keyword in contents.settings:
        raise LineError(number, f"{keyword} was given on line {contents.places[keyword]}")
    else:
        values = _numbers(number, words[1:], _KEYWORDS[keyword])
        if keyword in _LARGEST and values[0] not in range(2, _LARGEST[keyword] + 1):
            raise LineError(number, f"{keyword} must be from 2 to {_LARGEST[keyword]}: {words[1]}")
        contents.settings[keyword], contents.places[keyword] = values, number


def _numbers(number: int, words: list[str], count: int) -> list[float]:
    if len(words) != count:
        raise LineError(number, f"expected {count} number{'s' * (count > 1)}, not {len(words)}")
    values = []
    for word in words:
        try:
            values.append(float(word))
        except ValueError:
            values.append(math.nan)
        if not abs(values[-1]) <= _FLOAT32_MAX:
            raise LineError(number, f"{word[:40]!r} is not a finite number")
    return values


def _domain(contents: _Contents, keyword: str, *, is_first: bool) -> HostArray:
    """The least and the greatest input of a table, (2, 3). DOMAIN_* is for the first table."""
    keywords = [keyword]
    if keyword in contents.settings:
        domain = np.repeat(contents.settings[keyword], 3).reshape(2, 3)
    else:
        keywords, given = ["DOMAIN_MIN", "DOMAIN_MAX"], contents.settings if is_first else {}
        domain = np.array([given.get(name, [end] * 3) for end, name in enumerate(keywords)])
    domain = domain.astype(np.float32)
    if not np.all(domain[0] < domain[1]):
        number = max(contents.places.get(name, 0) for name in keywords)
        raise LineError(number, "the greatest input must be above the least")
    return domain
