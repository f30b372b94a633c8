"""Geometry, filters, colour, detection and drawing on `(H, W)` and `(H, W, C)` images."""

from xlk.image import (
    background,
    color,
    compositing,
    contrast,
    cubes,
    custom,
    detection,
    drawing,
    edges,
    filters,
    geometry,
    motion,
    points,
    shapes,
    yuv,
)
from xlk.image.background import *
from xlk.image.color import *
from xlk.image.compositing import *
from xlk.image.contrast import *
from xlk.image.cubes import *
from xlk.image.custom import *
from xlk.image.detection import *
from xlk.image.drawing import *
from xlk.image.edges import *
from xlk.image.filters import *
from xlk.image.geometry import *
from xlk.image.motion import *
from xlk.image.points import *
from xlk.image.shapes import *
from xlk.image.yuv import *

__all__: list[str] = []
__all__ += background.__all__
__all__ += color.__all__
__all__ += compositing.__all__
__all__ += contrast.__all__
__all__ += cubes.__all__
__all__ += custom.__all__
__all__ += detection.__all__
__all__ += drawing.__all__
__all__ += edges.__all__
__all__ += filters.__all__
__all__ += geometry.__all__
__all__ += motion.__all__
__all__ += points.__all__
__all__ += shapes.__all__
__all__ += yuv.__all__
