"""A small map in the bands of a GPU's layers, so that it can share a launch with those."""

from __future__ import annotations

import math
from functools import cache

from xlk.compiler.codegen import expression as ex
from xlk.compiler.codegen.hooks import Source
from xlk.compiler.codegen.kernel import KernelBuilder
from xlk.compiler.codegen.view import NO_SLOT
from xlk.compiler.plans.bands import usual_band
from xlk.compiler.plans.maps.launching import as_bits, statement_of
from xlk.compiler.plans.plan import Map
from xlk.core import dtypes
from xlk.core.layout import ceil_div
from xlk.core.target import Target

# Beyond these, a map gains more from a kernel of its own. The last is in elements for each item.
_MAX_SIZE, _MAX_VIEWS, _MAX_SHARE = 2**21, 12, 64


def suits(work: Map, target: Target) -> bool:
    targets = [view for view, _ in work.stores]
    if not work.shape or math.prod(work.shape) > _MAX_SIZE:
        return False
    in_a_band = usual_band(math.prod(work.shape[:-1]), target) * work.shape[-1]
    is_small = (
        in_a_band <= _MAX_SHARE * target.max_group and len(targets) + len(work.loads) <= _MAX_VIEWS
    )
    return is_small and all(dtypes.is_float(x.dtype) for x in targets)


def launch(kernel: KernelBuilder, work: Map) -> None:
    """The last axis is taken for the channels. Each element has a work-item."""
    kernel.work_in_bands()
    kernel.allow_overlap()
    work = as_bits(work)
    views = [view for view, _ in work.stores] + list(work.loads)
    pixels, channels = math.prod(work.shape[:-1]), work.shape[-1]
    flat = [view.reshape((pixels, channels)) for view in views]
    if all(flat):
        views = [view for view in flat if view]
    targets, loads = views[: len(work.stores)], views[len(work.stores) :]

    @cache
    def source(leaf: ex.Arg) -> Source:
        if isinstance(leaf, ex.Table):
            return kernel.table(f"table{leaf.index}", work.tables[leaf.index])
        view, name = loads[leaf.index], f"in{leaf.index}_{leaf.dtype.name}"
        if view.slot == NO_SLOT:
            return kernel.fuse(
                ex.cast(view.arg(0), leaf.dtype), lambda _: kernel.counter(name, view)
            )
        return kernel.source(name, view, leaf.dtype)

    stores = [(kernel.output(f"out{number}", view), ()) for number, view in enumerate(targets)]
    values = [ex.cast(value, view.dtype) for view, value in work.stores]
    band = usual_band(pixels, kernel.target)
    kernel.sizes(pixels=pixels, band=band, channels=channels)
    outer = [f"i{axis}" for axis in range(views[0].ndim - 1)]
    body = kernel.render(
        "maps/map_bands_gpu.cl.j2",
        outer=outer,
        extents=[0, *(kernel.size(f"n{i}", n) for i, n in enumerate(views[0].shape[1:-1]))],
        element=statement_of(kernel, stores, values, source)([*outer, "channel"]),
    )
    kernel.launch_bands(body, ceil_div(pixels, band), pixels, band)
