"""Convolutions whose groups are too small for a product: one input channel, or a few."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict

from xlk.compiler.codegen.ctype import compute_type
from xlk.compiler.codegen.kernel import KernelBuilder
from xlk.compiler.codegen.view import View
from xlk.compiler.plans.bands import usual_band
from xlk.compiler.plans.conv.problem import Convolution
from xlk.compiler.plans.conv.weights import Method
from xlk.compiler.plans.gemm.tiles import Tile
from xlk.compiler.plans.plan import Plan
from xlk.compiler.plans.window import Axis
from xlk.core.layout import ceil_div, round_up

_AT_ONCE = 4  # outputs that share their loads: neighbours in a row, or in a column
_GPU_AT_ONCE = (8, 4, 2)  # the candidates
_PIXELS = (8, 7, 4, 2, 1)  # of a tile: the most of these that a row has
_HALF = 8
_UNROLLED = 7  # the longest side of a window whose loop is unrolled
_MIN_CHANNELS = 4  # for vectors across them, where they lie together
_PATCH = 6144  # elements of padded input that an item of the planes kernel keeps
_STRIP = 256  # the most columns that it takes
_MIN_WORK = 2**16  # multiply-adds that repay waking another core
_ITEMS_PER_CORE = 4
# The rows under a window stay in L1 for the next row of output, if they have only so many channels.
_CHUNK_BYTES, _CHUNK_STEP = 24000, 32


def emit(plan: Plan, problem: Convolution, weight: View, method: Method) -> None:
    """`weight` is (group, output, input, row, column). A narrow group has 2, 4 or 8 outputs, and as
    many inputs or one."""
    lanes = plan.target.lanes(problem.dtype)
    if method == "narrow":
        group = weight.shape[1]
        flat = problem.with_views(_flatten_groups)
        emit_pixels(plan, flat, _flatten_groups(weight, 0), max(lanes, group), group)
        return
    by_pixels = problem.channels_last and problem.x.shape[3] >= _MIN_CHANNELS
    if plan.target.schedule == "gpu":
        (_emit_gpu_pixels if problem.channels_last else _emit_gpu_planes)(plan, problem, weight)
    elif not by_pixels and (patch := _patch(problem, lanes)):
        _emit_planes(plan, problem, weight, lanes, patch)
    else:
        emit_pixels(plan, problem, weight, lanes)


def _render(
    kernel: KernelBuilder, name: str, problem: Convolution, weight: View, at_once: int, **more: int
) -> str:
    """A kernel in which `at_once` outputs of one column share their loads."""
    rows, columns = problem.rows, problem.columns
    unrolls = max(rows.kernel, columns.kernel) <= _UNROLLED
    problem.declare(kernel)
    return kernel.render(
        f"conv/{name}.cl.j2",
        **problem.hooks(kernel, weight),
        problem=problem,
        unrolls=unrolls,
        readers=_row_readers(rows, at_once) if unrolls else None,
        at_once=at_once,
        **more,
    )


def _emit_gpu_pixels(plan: Plan, problem: Convolution, weight: View) -> None:
    kernel, columns, target = plan.kernel(), problem.columns, plan.target
    kernel.work_in_bands()
    *image, groups, outputs = problem.out.shape
    pixels, axis = math.prod(image), 3 if outputs == 1 else 4
    lanes, band = math.gcd(problem.out.shape[axis], 4), usual_band(pixels, target)
    unrolls = columns.kernel <= _UNROLLED
    heights = [n for n in (4, 2) if unrolls and band % n == 0 and columns.outputs % n == 0] + [1]
    jobs = band * groups * outputs // lanes
    heights.sort(key=lambda n: n > 1 and jobs // n < target.max_group)  # which leave items idle
    tile = Tile(plan.choose("depthwise pixels", heights), 1, lanes)
    problem.declare(kernel)
    kernel.sizes(pixels=pixels, band=band)
    body = kernel.render(
        "conv/depthwise_pixels_gpu.cl.j2",
        **problem.hooks(kernel, weight),
        v=compute_type(problem.dtype, lanes),
        axis=axis,
        height=tile.height,
        taps=columns.kernel * unrolls,
        readers=_column_readers(columns, tile) if unrolls else None,
    )
    kernel.launch_bands(body, ceil_div(pixels, band), pixels, band, anywhere=["x", "w"])


def _emit_gpu_planes(plan: Plan, problem: Convolution, weight: View) -> None:
    kernel = plan.kernel()
    images, height, width, groups, outputs = problem.out.shape
    at_once = plan.choose("depthwise rows", _GPU_AT_ONCE)
    kernel.size("down", down := ceil_div(height, at_once))
    kernel.size("threads", threads := images * down * width * groups * outputs)
    body = _render(kernel, "depthwise_planes_gpu", problem, weight, at_once)
    kernel.launch_each(body, threads)


def _emit_planes(
    plan: Plan, problem: Convolution, weight: View, lanes: int, patch: tuple[int, int]
) -> None:
    kernel, (band, strip) = plan.kernel(), patch
    images, height, width, groups, _ = problem.out.shape
    down, across = ceil_div(height, band), ceil_div(width, strip)
    pitch = _pitch(problem.columns, strip, lanes)
    kernel.sizes(band=band, strip=strip, pitch=pitch, down=down, across=across)
    settings = {"lanes": lanes, "capacity": _PATCH}
    body = _render(kernel, "depthwise_planes_cpu", problem, weight, _AT_ONCE, **settings)
    _launch_runs(plan, kernel, body, images * groups * down * across, problem, weight)


def emit_pixels(
    plan: Plan,
    problem: Convolution,
    weight: View,
    lanes: int,
    group: int = 1,
    zero: View | None = None,
) -> None:
    """Bytes may have a `zero` point. Their general kernel is this one too."""
    kernel, columns = plan.kernel(), problem.columns
    images, height, width, _, outputs = problem.out.shape
    fitting = [pixels for pixels in _PIXELS if pixels <= (1 if plan.target.general else width)]
    if problem.out.shape[3] == _HALF:  # a narrower vector needs no mask
        lanes = min(lanes, _HALF)
    tile = Tile(plan.choose("depthwise pixels", fitting[:3]), 1, lanes)
    beyond = (width - 1) * columns.stride + columns.span - columns.before - columns.size
    problem.declare(kernel)
    kernel.size("channels", problem.out.shape[3])
    in_a_channel = problem.rows.span * columns.size * problem.x.dtype.itemsize
    kernel.size("chunk", max(1, _CHUNK_BYTES // in_a_channel // _CHUNK_STEP) * _CHUNK_STEP)

    def fixed(view: View, axis: int) -> list[int]:
        """A step of a pixel or so is a constant, which spares each load an addition."""
        is_short = abs(view.strides[axis]) <= 4 * math.prod(weight.shape[:2])
        return [axis] if is_short and not plan.target.general else []

    x, out, inputs = problem.x, problem.out, weight.shape[2]
    body = kernel.render(
        "conv/depthwise_pixels_cpu.cl.j2",
        **problem.hooks(kernel, weight, x=fixed(x, 2), out=fixed(out, 2), w=fixed(weight, 4)),
        problem=problem,
        tile=tile,
        group=group,
        slice=_CHUNK_STEP,
        zero=zero and kernel.source("zero", zero, problem.dtype),
        spreading=[[lane // group * inputs + i for lane in range(lanes)] for i in range(inputs)],
        readers=_column_readers(columns, tile) if columns.kernel <= _UNROLLED else None,
        margin=columns.span
        if plan.target.general
        else max(columns.span // 2, columns.before, beyond),
    )
    _launch_runs(
        plan,
        kernel,
        body,
        images * height * outputs,
        problem,
        weight,
        ceil_div(problem.out.shape[3], _CHUNK_STEP),
    )


def _launch_runs(
    plan: Plan,
    kernel: KernelBuilder,
    body: str,
    steps: int,
    problem: Convolution,
    weight: View,
    slices: int = 1,
) -> None:
    """Each item takes an even run of the steps. If those are few, it takes them all, and an even
    run of the `slices` of the channels."""
    cores, work = kernel.target.compute_units, problem.out.size * math.prod(weight.shape[2:])
    items = max(1, min(work // _MIN_WORK, _ITEMS_PER_CORE * cores))
    items = plan.choose_count("depthwise items", round_up(items, cores) if items > 1 else 1)
    by_channels = steps < _ITEMS_PER_CORE * cores and slices >= 2 * cores
    runs, parts = (1, min(items, slices)) if by_channels else (min(items, steps), 1)
    kernel.sizes(steps=steps, runs=runs, slices=slices, parts=parts)
    kernel.launch_items(body, runs * parts)


def _flatten_groups(view: View, axis: int = 3) -> View:
    """Each channel as a group of its own, so that a vector can span several true groups."""
    groups, channels = view.shape[axis : axis + 2]
    flat = view.reshape((*view.shape[:axis], groups * channels, 1, *view.shape[axis + 2 :]))
    assert flat is not None
    return flat


def _row_readers(rows: Axis, at_once: int) -> list[list[tuple[int, int, bool]]]:
    """By a tap's row: each output, the row of input that it reads, and whether none has before."""
    found, seen = [], set[int]()
    for tap in range(rows.kernel):
        read = [output * rows.stride + tap * rows.dilation for output in range(at_once)]
        found.append([(output, y, y not in seen) for output, y in enumerate(read)])
        seen.update(read)
    return found


def _column_readers(columns: Axis, tile: Tile) -> dict[int, list[tuple[int, int]]]:
    """By the columns that a tile's windows cover, from the left: each window and tap on it."""
    found = defaultdict(list)
    for window, tap in itertools.product(range(tile.height), range(columns.kernel)):
        found[window * columns.stride + tap * columns.dilation].append((window, tap))
    return dict(sorted(found.items()))


def _pitch(columns: Axis, strip: int, lanes: int) -> int:
    return round_up(strip * columns.stride + columns.span - 1, lanes)


def _patch(problem: Convolution, lanes: int) -> tuple[int, int] | None:
    """The rows and columns of output whose input fits a patch, unless even the fewest do not."""
    rows, columns = problem.rows, problem.columns
    for most in (_STRIP, _STRIP // 4, lanes):
        strip = round_up(ceil_div(columns.outputs, ceil_div(columns.outputs, most)), lanes)
        lines = _PATCH // _pitch(columns, strip, lanes)
        band = ((lines - rows.span) // rows.stride + 1) // _AT_ONCE * _AT_ONCE
        if band > 0:
            return round_up(ceil_div(rows.outputs, ceil_div(rows.outputs, band)), _AT_ONCE), strip
    return None
