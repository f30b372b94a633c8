"""Video files and cameras, through PyAV. No other part of xlk knows PyAV."""

try:
    import av as _av
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "xlk.video needs PyAV: install xlk's video extra", name=error.name
    ) from None

from xlk.video.frames import to_frame, to_tensor
from xlk.video.processing import process
from xlk.video.reading import Reader
from xlk.video.writing import Writer

__all__ = ["Reader", "Writer", "process", "to_frame", "to_tensor"]
