"""YUV formats, and where the samples of a frame lie.

With `rows` luma rows to a chroma row, a frame is walked in blocks, as (H / rows, rows, W / 2, 2).
"""

from __future__ import annotations

from dataclasses import dataclass

from xlk.codegen.view import View
from xlk.dtypes import DType, uint8, uint16
from xlk.layout import Shape
from xlk.plans.elementwise import emit_copy
from xlk.plans.plan import Plan


@dataclass(frozen=True)
class YuvFormat:
    name: str
    planes: int
    rows: int  # of luma, to a row of chroma
    dtype: DType = uint8
    bits: int = 8


FORMATS = {
    "nv12": YuvFormat("nv12", 2, 2),
    "i420": YuvFormat("i420", 3, 2),
    "yuyv": YuvFormat("yuyv", 1, 1),
    "p010": YuvFormat("p010", 2, 2, uint16, 10),
}


@dataclass(frozen=True)
class YuvFrame:
    form: YuvFormat
    y: View  # in blocks
    u: View  # (H / rows, W / 2)
    v: View

    @property
    def is_dense(self) -> bool:
        """Whether the samples of each row lie as the format packs them."""
        y, u, v, planes = self.y, self.u, self.v, self.form.planes
        luma, chroma = 2 if planes == 1 else 1, 2 ** (3 - planes)
        return (
            (y.strides[3], u.strides[1], v.strides[1]) == (luma, chroma, chroma)
            and (planes == 3 or v.offset - u.offset == luma)
            and (planes > 1 or u.offset - y.offset == 1)
        )


def locate(plan: Plan, form: YuvFormat, planes: list[View]) -> YuvFrame:
    """The samples of a frame that is given as one array or as all its planes."""
    luma, *chroma = planes if len(planes) == form.planes else _planes_of(plan, form, planes[0])
    if form.planes == 1:
        if luma.ndim == 2 and luma.shape[1] % 4 == 0:
            luma = _pairs(luma)
        if luma.ndim != 3 or luma.shape[2] != 2:
            raise ValueError(f"yuyv is (H, W, 2) or (H, 2 * W) with an even W, not {luma.shape}")
        luma, chroma = luma[..., 0], [luma[..., 1]]
    if luma.ndim != 2:
        raise ValueError(f"the luma plane must be (H, W), not {luma.shape}")
    height, width = luma.shape
    check_size(form, height, width)
    small = (height // form.rows, width // 2)
    allowed: list[Shape] = [small] if form.planes == 3 else [(*small, 2), (small[0], width)]
    for plane in chroma:
        if plane.shape not in allowed:
            raise ValueError(
                f"beside a luma plane of shape {luma.shape}, {form.name} has chroma of shape "
                f"{' or '.join(map(str, allowed))}, not {plane.shape}"
            )
    if form.planes < 3:
        both = chroma[0] if chroma[0].ndim == 3 else _pairs(chroma[0])
        chroma = [both[..., 0], both[..., 1]]
    return YuvFrame(form, in_blocks(luma, form.rows), *chroma)


def check_size(form: YuvFormat, height: int, width: int) -> None:
    if width % 2 or height % form.rows:
        sides = "height and width" if form.rows == 2 else "width"
        raise ValueError(f"{form.name} needs an even {sides}, not height {height}, width {width}")


def in_blocks(view: View, rows: int) -> View:
    """(H, W, ...) as (H / rows, rows, W / 2, 2, ...)."""
    (height, width, *rest), (down, across, *inner) = view.shape, view.strides
    shape = (height // rows, rows, width // 2, 2, *rest)
    return view.restride(shape, (rows * down, down, 2 * across, across, *inner))


def _pairs(view: View) -> View:
    """(H, W) as (H, W / 2, 2)."""
    return in_blocks(view, 1)[:, 0]


def _planes_of(plan: Plan, form: YuvFormat, frame: View) -> list[View]:
    """The planes of a 4:2:0 frame that is one array."""
    if frame.ndim != 2 or frame.shape[0] % 3:
        raise ValueError(
            f"{form.name} in one array is (H * 3 / 2, W) with an even H and W, not {frame.shape}"
        )
    height, width = frame.shape[0] // 3 * 2, frame.shape[1]
    check_size(form, height, width)
    luma, chroma = frame[:height], frame[height:]
    if form.planes == 2:
        return [luma, chroma]
    shape = (2, height // 2, width // 2)
    # Two chroma rows lie in each row of the array, so with a padded pitch they have no one stride.
    both = chroma.reshape(shape)
    if both is None or (plan.target.general and frame not in plan.results):
        both = plan.scratch(shape, form.dtype)
        emit_copy(plan, chroma, both.restride(chroma.shape, (width, 1)))
    return [luma, both[0], both[1]]
