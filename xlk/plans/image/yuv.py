"""YUV frames: where their samples lie, the standards' coefficients, and both conversions.

With `rows` luma rows to a chroma row, a frame is walked as (H / rows, rows, W / 2, 2). Luma has
that shape, and each chroma plane has extent 1 along the two short axes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

from xlk import dtypes
from xlk.codegen import expression as ex
from xlk.codegen.expression import Expression
from xlk.codegen.view import View
from xlk.dtypes import DType, float32, int16, uint8, uint16
from xlk.layout import Shape
from xlk.plans.elementwise import emit_copy
from xlk.plans.image.common import choice, full_scale, image
from xlk.plans.image.pixels import (
    ORDERS,
    Pixels,
    call,
    check_channels,
    constant,
    dot,
    formula,
    launch_rows,
)
from xlk.plans.plan import Plan

# The shares of red and of blue in luma.
MATRICES = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}
RANGES = ("limited", "full")


@dataclass(frozen=True)
class Format:
    name: str
    planes: int
    rows: int  # of luma, to a row of chroma
    dtype: DType = uint8
    bits: int = 8


FORMATS = {
    "nv12": Format("nv12", 2, 2),
    "i420": Format("i420", 3, 2),
    "yuyv": Format("yuyv", 1, 1),
    "p010": Format("p010", 2, 2, uint16, 10),
}


def _levels(bits: int, levels: str) -> tuple[int, int, int, int]:
    """The code of black, the span of luma, the code of no chroma, and the span of chroma."""
    step, top = 2 ** (bits - 8), 2**bits - 1
    limited = choice("range", levels, RANGES) == "limited"
    return (16 * step, 219 * step, 128 * step, 224 * step) if limited else (0, top, 128 * step, top)


@cache
def decoding(format: str, matrix: str, levels: str) -> tuple[float, ...]:
    """The gain of Y; of V in red; of U and V in green, negated; of U in blue; then the offsets of
    red, green and blue. For 8 bits they are integers, as kernels/lib/yuv.cl.j2 describes."""
    form = FORMATS[choice("format", format, FORMATS)]
    red, blue = MATRICES[choice("matrix", matrix, MATRICES)]
    black, luma_span, centre, chroma_span = _levels(form.bits, levels)
    white, green = full_scale(form.dtype), 1 - red - blue
    y, rv, bu = (
        white / luma_span,
        2 * (1 - red) * white / chroma_span,
        2 * (1 - blue) * white / chroma_span,
    )
    gains = y, rv, bu * blue / green, rv * red / green, bu
    offsets = [-y * black - gain * centre for gain in (rv, -gains[2] - gains[3], bu)]
    if form.bits > 8:
        return (*gains, *offsets)
    # Each product is rounded down, by half a unit on average; green subtracts two of them.
    lost = 1, -0.5, 1
    fixed = (round((x - 127.5) * 64 + error - 0.5) for x, error in zip(offsets, lost, strict=True))
    return (*(round(gain * 2**14) for gain in gains), *(x % 2**16 for x in fixed))


@cache
def encoding(format: str, matrix: str, levels: str) -> tuple[float, ...]:
    """For channels from 0 to 1: the weights of red, green and blue in Y and its offset; then those
    of red less green and blue less green in U, and in V."""
    form = FORMATS[choice("format", format, FORMATS)]
    red, blue = MATRICES[choice("matrix", matrix, MATRICES)]
    black, luma_span, _, chroma_span = _levels(form.bits, levels)
    half = chroma_span / 2
    luma = (share * luma_span for share in (red, 1 - red - blue, blue))
    return (*luma, float(black), -half * red / (1 - blue), half, half, -half * blue / (1 - red))


def plan_from_yuv(plan: Plan, format: str, to: str, count: int | None) -> None:
    """The operands are `count` planes, or if that is None the whole frame, and then `decoding`."""
    form, order = FORMATS[format], ORDERS[choice("to", to, ORDERS)]
    if count not in (None, form.planes):
        raise ValueError(f"{format} has {form.planes} plane{'s' * (form.planes > 1)}, not {count}")
    planes = [plan.tensor(slot) for slot in range(count or 1)]
    for plane in planes:
        if plane.dtype != form.dtype:
            raise TypeError(f"{format} is {form.dtype}, not {plane.dtype}")
    if len(planes) < form.planes:
        planes = _planes_of(plan, form, planes[0])
    luma, u, v = _samples(form, planes)
    pairs, rows, columns, _ = luma.shape
    out = _blocks(plan.output((pairs * rows, 2 * columns, len(order)), form.dtype), rows)

    pixels = Pixels(plan, luma.shape)
    numbers = plan.inputs[count or 1 :]
    decode = _decode_bytes if form.bits == 8 else _decode_words
    colour = decode(
        [pixels.load(plane) for plane in (luma, u, v)],
        [pixels.load(number, uint16 if form.bits == 8 else float32) for number in numbers],
    )
    opaque = [constant(full_scale(form.dtype), form.dtype)] * (len(order) - 3)
    pixels.store_channels(out, colour + opaque, order)
    samples = luma, u[:, 0, :, 0], v[:, 0, :, 0]
    quick = _suits_vectors(plan, form, *samples, out)
    pixels.emit(
        partial(_launch_vectors, plan, form, *samples, out, numbers, order) if quick else None
    )


def _suits_vectors(plan: Plan, form: Format, y: View, u: View, v: View, out: View) -> bool:
    """Whether every row is dense and holds a whole step of from_yuv_cpu.cl.j2."""
    if not plan.target.inline_math or plan.target.vector_width < 8 or form.bits > 8:
        return False
    luma, chroma, count = 2 if form.planes == 1 else 1, 2 ** (3 - form.planes), out.shape[4]
    return (
        y.shape[2] >= 16
        and (y.strides[3], u.strides[1], v.strides[1]) == (luma, chroma, chroma)
        and (form.planes == 3 or v.offset - u.offset == luma)
        and (form.planes > 1 or u.offset - y.offset == 1)
        and out.strides[3:] == (count, 1)
    )


def _launch_vectors(
    plan: Plan,
    form: Format,
    y: View,
    u: View,
    v: View,
    out: View,
    numbers: list[View],
    order: Shape,
) -> None:
    """The compiler shuffles a map's samples at every step, since they repeat in sixes."""
    kernel = plan.kernel()
    names = "gain", "rv", "gu", "gv", "bu", "red", "green", "blue"
    body = kernel.render(
        "image/from_yuv_cpu.cl.j2",
        y=kernel.input("y", y, fixed=[2]),
        u=kernel.input("u", u, uint16, fixed=[1]),
        v=kernel.input("v", v, uint16),
        out=kernel.output("out", out, fixed=[2]),
        planes=form.planes,
        order=order,
        **{name: kernel.source(name, x, uint16) for name, x in zip(names, numbers, strict=True)},
    )
    launch_rows(kernel, body, y.shape[0], y.size // y.shape[0])


def _decode_bytes(samples: list[Expression], numbers: list[Expression]) -> list[Expression]:
    y, u, v = samples
    luma, rv, gu, gv, bu = (
        ex.Node("xlk_yuv_term_uchar({0}, {1})", pair, uint16)
        for pair in zip((y, v, u, v, u), numbers[:5], strict=True)
    )
    chroma = (
        ex.Node("{0} + {1}", (numbers[5], rv), uint16),
        ex.Node("{0} - {1} - {2}", (numbers[6], gu, gv), uint16),
        ex.Node("{0} + {1}", (numbers[7], bu), uint16),
    )
    return [ex.Node("xlk_yuv_level_uchar({0} + {1})", (luma, x), uint8) for x in chroma]


def _decode_words(samples: list[Expression], numbers: list[Expression]) -> list[Expression]:
    y, u, v = (ex.Node("{0} >> 6", (x,), uint16) for x in samples)
    gain, rv, gu, gv, bu, *offsets = numbers
    chroma = (
        dot([rv], [v], offsets[0]),
        dot([formula("-{0}", x) for x in (gu, gv)], [u, v], offsets[1]),
        dot([bu], [u], offsets[2]),
    )
    return [dot([gain], [y], x) for x in chroma]


def plan_to_yuv(plan: Plan, format: str, source: str) -> None:
    """The operands are the image and then `encoding`."""
    form, order = FORMATS[format], ORDERS[choice("source", source, ORDERS)]
    picture = image(plan.tensor(0))
    check_channels(picture, len(order), f"a {source!r} image")
    height, width = picture.shape[:2]
    _check_size(form, height, width)
    shape = (height, width, 2) if form.planes == 1 else (height * 3 // 2, width)
    frame = plan.output(shape, form.dtype, contiguous=form.planes == 3)
    luma, u, v = _samples(form, [frame] if form.planes == 1 else _planes_of(plan, form, frame))

    pixels = Pixels(plan, (height // form.rows, width // 2))
    numbers = [pixels.load(number, float32) for number in plan.inputs[1:]]
    white, blocks = full_scale(picture.dtype), _blocks(picture, form.rows)
    places = [(slice(None), row, slice(None), x) for row in range(form.rows) for x in range(2)]
    colours = [pixels.channels(blocks[place], order[:3]) for place in places]

    def store(view: View, value: Expression) -> None:
        if form.bits > 8:
            code = ex.saturate(call("bound", value, 0, 2**form.bits - 1), uint16)
            value = ex.Node(f"{{0}} << {16 - form.bits}", (code,), uint16)
        pixels.store(view, value)

    weights = [formula("{0} * {1}", x, 1 / white) for x in numbers[:3]]
    for place, colour in zip(places, colours, strict=True):
        store(luma[place], dot(weights, colour, numbers[3]))
    red, green, blue = map(_total, zip(*colours, strict=True))
    apart = [ex.Node("{0} - {1}", (x, green), green.dtype) for x in (red, blue)]
    for plane, pair in ((u, numbers[4:6]), (v, numbers[6:8])):
        weights = [formula("{0} * {1}", x, 1 / (white * len(places))) for x in pair]
        store(plane[:, 0, :, 0], dot(weights, apart, 2 ** (form.bits - 1)))
    pixels.emit()


def _total(values: Sequence[Expression]) -> Expression:
    """The sum of a block's samples, in a signed type that holds it."""
    dtype = {uint8: int16, uint16: dtypes.int32}.get(values[0].dtype, float32)
    code = " + ".join(f"{{{i}}}" for i in range(len(values)))
    return ex.Node(code, tuple(ex.cast(x, dtype) for x in values), dtype)


def _check_size(form: Format, height: int, width: int) -> None:
    if width % 2 or height % form.rows:
        sides = "height and width" if form.rows == 2 else "width"
        raise ValueError(
            f"{form.name} needs an even {sides}, not height {height} and width {width}"
        )


def _planes_of(plan: Plan, form: Format, frame: View) -> list[View]:
    """The planes of a 4:2:0 frame that is one array."""
    if frame.ndim != 2 or frame.shape[0] % 3:
        raise ValueError(
            f"{form.name} in one array is (H * 3 / 2, W) with an even H and W, not {frame.shape}"
        )
    height, width = frame.shape[0] // 3 * 2, frame.shape[1]
    _check_size(form, height, width)
    luma, chroma = frame[:height], frame[height:]
    if form.planes == 2:
        return [luma, chroma]
    shape = (2, height // 2, width // 2)
    # Two chroma rows lie in each row of the array, so with a padded pitch they have no one stride.
    if (both := chroma.reshape(shape)) is None:
        both = plan.scratch(shape, form.dtype)
        emit_copy(plan, chroma, both.restride(chroma.shape, (width, 1)))
    return [luma, both[0], both[1]]


def _samples(form: Format, planes: list[View]) -> tuple[View, View, View]:
    """Y, U and V, from checked planes."""
    luma, *chroma = planes
    if form.planes == 1:
        if luma.ndim == 2 and luma.shape[1] % 4 == 0:
            luma = _pairs(luma)
        if luma.ndim != 3 or luma.shape[2] != 2:
            raise ValueError(f"yuyv is (H, W, 2) or (H, 2 * W) with an even W, not {luma.shape}")
        luma, chroma = luma[..., 0], [luma[..., 1]]
    if luma.ndim != 2:
        raise ValueError(f"the luma plane must be (H, W), not {luma.shape}")
    height, width = luma.shape
    _check_size(form, height, width)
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
    return _blocks(luma, form.rows), chroma[0][:, None, :, None], chroma[1][:, None, :, None]


def _pairs(view: View) -> View:
    """(H, W) as (H, W / 2, 2)."""
    return _blocks(view, 1)[:, 0]


def _blocks(view: View, rows: int) -> View:
    """(H, W, ...) as (H / rows, rows, W / 2, 2, ...)."""
    (height, width, *rest), (down, across, *inner) = view.shape, view.strides
    shape = (height // rows, rows, width // 2, 2, *rest)
    return view.restride(shape, (rows * down, down, 2 * across, across, *inner))
