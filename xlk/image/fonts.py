"""Letters that Pillow rasterises, once each, into an atlas on the device; and texts made of
them."""

from __future__ import annotations

import os
import threading
import unicodedata
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xlk import interception, transfers
from xlk.runtime.device import Device
from xlk.tensor import Tensor

# A file, a font of Pillow's, or None for its default.
FontLike: TypeAlias = Any

MAX_SIZE = 2048
_lock = threading.Lock()


class _Glyph(NamedTuple):
    """In pixels, from the pen, which is at the top of the line."""

    left: int
    top: int
    width: int
    height: int
    start: int  # in the atlas


class _Face:
    """A font at one size."""

    def __init__(self, font: FontLike, size: float) -> None:
        self._font = _opened(font, size)
        self.line_height = sum(self._font.getmetrics())
        self._glyphs: dict[str, _Glyph] = {}
        self._advances: dict[str, float] = {}
        self._coverage = bytearray(1)  # so that the atlas is never empty
        self._atlases: dict[Device, Tensor] = {}

    def glyph(self, letter: str) -> _Glyph:
        if letter not in self._glyphs:
            mask, (left, top) = self._font.getmask2(letter, "L")
            width, height = mask.size
            self._glyphs[letter] = _Glyph(left, top, width, height, len(self._coverage))
            self._coverage += bytes(mask)
            self._atlases.clear()
        return self._glyphs[letter]

    def advance(self, pair: str) -> float:
        """From the first letter to the second, with their kerning."""
        if pair not in self._advances:
            self._advances[pair] = self._font.getlength(pair) - self._font.getlength(pair[1:])
        return self._advances[pair]

    def atlas(self, device: Device) -> Tensor:
        if device not in self._atlases:
            coverage = np.frombuffer(bytes(self._coverage), np.uint8)
            self._atlases[device] = transfers.upload(coverage, device)
        return self._atlases[device]


def _opened(font: FontLike, size: float) -> Any:
    try:
        from PIL import ImageFont
    except ModuleNotFoundError:
        raise ModuleNotFoundError("draw_text needs Pillow: pip install 'xlk[text]'") from None
    if font is None:
        return ImageFont.load_default(size)
    if isinstance(font, ImageFont.FreeTypeFont):
        return font.font_variant(size=size)
    try:
        return ImageFont.truetype(os.fspath(font), size)
    except OSError as error:
        raise ValueError(f"cannot open the font {os.fspath(font)!r}: {error}") from None


_face = lru_cache(maxsize=32)(_Face)


@lru_cache(maxsize=256)
def laid_out(
    texts: tuple[str, ...], font: FontLike, size: float, device: Device
) -> tuple[Tensor, Tensor]:
    """The `glyphs` and the `atlas` of kernels/drawing/glyphs.cl.j2."""
    if isinstance(size, str) or not 1 <= size <= MAX_SIZE:
        raise ValueError(f"size must be from 1 to {MAX_SIZE}, not {size!r}")
    with _lock, interception.tracing(None):
        face, numbers = _face(font, size), []
        for owner, text in enumerate(texts):
            for row, line in enumerate(
                unicodedata.normalize("NFC", text).expandtabs(4).splitlines()
            ):
                pen = 0.0
                for at, letter in enumerate(line):
                    left, top, *rest = face.glyph(letter)
                    numbers += [owner, round(pen) + left, row * face.line_height + top, *rest]
                    pen += face.advance(line[at : at + 2])
        glyphs = np.array(numbers, np.int32).reshape(-1, 6)
        return transfers.upload(glyphs, device), face.atlas(device)
