"""The text that a TFLite file carries: entries of its own, and the files of an archive at its end,
which is where converters put labels."""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress

_MAX_BYTES = 2**22  # of all the archive's files together


def texts(entries: dict[str, bytes], data: bytes) -> dict[str, str]:
    """Those that are binary are left out."""
    found = {}
    for name, value in [*entries.items(), *_archived(data)]:
        with suppress(UnicodeDecodeError):
            if "\0" not in (text := value.rstrip(b"\0").decode()):
                found[name] = text
    return found


def _archived(data: bytes) -> Iterator[tuple[str, bytes]]:
    """A damaged archive does not keep the model from running."""
    faults = zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, ValueError
    with suppress(*faults), zipfile.ZipFile(io.BytesIO(data)) as archive:
        room = _MAX_BYTES
        for member in archive.infolist():
            if member.file_size <= room and not member.is_dir():
                room -= member.file_size
                with archive.open(member) as file:
                    yield member.filename, file.read(member.file_size)
