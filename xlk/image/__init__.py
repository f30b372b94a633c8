"""Geometry, filters, colour and compositing on `(H, W)` and `(H, W, C)` images."""

from xlk.image import color, compositing, filters, geometry, yuv
from xlk.image.color import *
from xlk.image.compositing import *
from xlk.image.filters import *
from xlk.image.geometry import *
from xlk.image.yuv import *

__all__: list[str] = []
__all__ += color.__all__
__all__ += compositing.__all__
__all__ += filters.__all__
__all__ += geometry.__all__
__all__ += yuv.__all__
