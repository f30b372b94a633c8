"""Blending two images, laying one over another, and keying."""

from __future__ import annotations

from xlk import dtypes
from xlk.codegen import expression as ex
from xlk.codegen.ctype import compute_type
from xlk.codegen.expression import Expression
from xlk.codegen.view import View
from xlk.dtypes import float32
from xlk.plans.image.common import choice, full_scale, image, output_like
from xlk.plans.image.pixels import ORDERS, Pixels, call, check_channels, dot, formula
from xlk.plans.image.yuv import MATRICES
from xlk.plans.plan import Plan

_INTEGER_ALPHAS = (dtypes.bool_, dtypes.uint8, dtypes.uint16)


def plan_blend(plan: Plan) -> None:
    first, second, alpha = plan.tensor(0), plan.tensor(1), plan.inputs[2]
    front, back = image(first, "the foreground"), image(second, "the background")
    if first.shape != second.shape:
        raise ValueError(f"the foreground is {first.shape}, but the background is {second.shape}")
    _check_dtypes(front, back, "foreground")
    size = front.shape[:2]
    if alpha.shape not in ((), size, (*size, 1)):
        raise ValueError(f"alpha must be a number or have shape {size}, not {alpha.shape}")
    is_number = alpha.scalar is not None and alpha.scalar.weak
    is_fraction = is_number or dtypes.is_float(alpha.dtype)
    if not is_fraction and alpha.dtype not in _INTEGER_ALPHAS:
        raise TypeError(f"alpha must be a float, uint8, uint16 or bool, not {alpha.dtype}")

    out = output_like(plan, first, *size)
    if not alpha.ndim:  # channels are then no different from columns, and need no unpacking
        size, front, back, out = front.shape, front[..., None], back[..., None], out[..., None]
    pixels = Pixels(plan, size)
    weight = pixels.load(
        alpha[..., 0] if alpha.ndim == 3 else alpha, float32 if is_fraction else None
    )
    pixels.store_channels(out, _mix(pixels.channels(front), pixels.channels(back), weight))
    pixels.emit_in_place()


def plan_over(plan: Plan, premultiplied: bool) -> None:
    front, back = image(plan.tensor(0), "the overlay"), image(plan.tensor(1), "the background")
    check_channels(plan.tensor(0), 4, "an overlay")
    size = front.shape[:2]
    if back.shape not in ((*size, 3), (*size, 4)):
        raise ValueError(
            f"under an overlay of shape {front.shape} the background must be {(*size, 3)} or "
            f"{(*size, 4)}, not {plan.tensor(1).shape}"
        )
    _check_dtypes(front, back, "overlay")

    pixels = Pixels(plan, size)
    top, bottom = pixels.channels(front), pixels.channels(back)
    alpha = top[3]
    if premultiplied:
        result = [_cover(x, y, alpha) for x, y in zip(top, bottom, strict=False)]
    elif len(bottom) == 3:
        result = _mix(top[:3], bottom, alpha)
    else:
        share = call("overlay_share", alpha, bottom[3], full_scale(back.dtype))
        result = [*_mix(top[:3], bottom[:3], share), _cover(alpha, bottom[3], alpha)]
    pixels.store_channels(output_like(plan, back, *size), result)
    pixels.emit_in_place()


def plan_chroma_key(plan: Plan, source: str) -> None:
    """The operands are the image, tolerance, softness, and the key: one tensor, or its channels."""
    picture, order = image(plan.tensor(0)), ORDERS[choice("source", source, ORDERS)]
    check_channels(plan.tensor(0), len(order), f"a {source!r} image")
    tolerance, softness, *key = plan.inputs[1:]
    if tolerance.ndim or softness.ndim:
        shapes = f"{tolerance.shape} and {softness.shape}"
        raise ValueError(f"tolerance and softness must be numbers, not of shapes {shapes}")
    if len(key) == 1 and key[0].ndim == 1:
        key = [key[0][c] for c in range(key[0].shape[0])]
    if len(key) not in (3, len(order)) or any(part.ndim for part in key):
        got = f"shape {key[0].shape}" if len(key) == 1 else f"{len(key)} items"
        raise ValueError(f"key must be a colour of 3 numbers, but got {got}")

    pixels = Pixels(plan, picture.shape[:2])
    # Differences come first, so that the key's own colour is at a distance of exactly 0.
    colour = _from_green(pixels.channels(picture, order[:3]))
    wanted = _from_green([pixels.load(key[c], float32) for c in order[:3]])
    apart = [formula("{0} - {1}", x, y) for x, y in zip(colour, wanted, strict=True)]
    (red, blue), half = MATRICES["bt709"], 0.5 / full_scale(picture.dtype)
    chroma = [
        dot((-half * red / (1 - blue), half), apart),
        dot((half, -half * blue / (1 - red)), apart),
    ]
    distance = call("sqrt", dot(chroma, chroma))
    limits = pixels.load(tolerance, float32), pixels.load(softness, float32)
    pixels.store(plan.output(pixels.shape, float32), call("soft_step", distance, *limits))
    pixels.emit()


def _from_green(rgb: list[Expression]) -> list[Expression]:
    """Red and blue, less green: chroma depends on nothing else."""
    return [formula("{0} - {1}", x, rgb[1]) for x in (rgb[0], rgb[2])]


def _check_dtypes(front: View, back: View, what: str) -> None:
    if front.dtype != back.dtype:
        raise TypeError(f"the {what} is {front.dtype}, but the background is {back.dtype}")


def _mix(front: list[Expression], back: list[Expression], alpha: Expression) -> list[Expression]:
    dtype, pairs = front[0].dtype, list(zip(front, back, strict=True))
    if alpha.dtype == dtypes.bool_:
        return [ex.Node("{2} ? {0} : {1}", (x, y, alpha), dtype, exact=True) for x, y in pairs]
    if dtypes.is_integer(dtype) and dtypes.is_integer(alpha.dtype):
        if alpha.dtype.itemsize < dtype.itemsize:
            alpha = ex.Node("{0} * 257", (alpha,), dtype)
        code = f"xlk_blend_{compute_type(alpha.dtype)}({{0}}, {{1}}, {{2}})"
        return [ex.Node(code, (x, y, alpha), dtype) for x, y in pairs]
    if dtypes.is_integer(alpha.dtype):
        alpha = call("fraction", alpha, full_scale(alpha.dtype))
    if dtypes.is_integer(dtype):
        return [call("multiply_add", formula("{0} - {1}", x, y), alpha, y) for x, y in pairs]
    # A difference of floats is rounded, so the form above would not give `front` back at 1.
    weights = formula("1 - {0}", alpha), alpha
    return [dot(weights, (y, x)) for x, y in pairs]


def _cover(front: Expression, back: Expression, alpha: Expression) -> Expression:
    """front + back (1 - alpha)."""
    if dtypes.is_float(alpha.dtype):
        return call("multiply_add", back, formula("1 - {0}", alpha), front)
    code = f"xlk_cover_{compute_type(alpha.dtype)}({{0}}, {{1}}, {{2}})"
    return ex.Node(code, (front, back, alpha), alpha.dtype)
