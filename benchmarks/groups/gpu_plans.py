"""What can be counted of a GPU's plans without a GPU, for the models of the group `models`.

A multiplication is useful if its product reaches a result. The others fill a tile, a vector or a
wave of 32 work-items. `-k compilers` adds what AMD's, NVIDIA's and Intel's compilers make of the
kernels, which takes some minutes for each model.
"""

import functools
import math
import re
import statistics
import timeit
from typing import NamedTuple
from unittest import mock

import numpy as np
import pyopencl

import xlk
from benchmarks import vendors
from benchmarks.groups.models import example, sources
from examples import wheel_models
from tests.drivers import planning
from tests.support import device_with
from xlk.compiler.codegen import joint
from xlk.compiler.plans.conv import blocks
from xlk.compiler.plans.gemm import gpu
from xlk.compiler.plans.gemm.product import ProductKernel
from xlk.compiler.plans.plan import Plan
from xlk.core.layout import ceil_div, round_up
from xlk.models import saved
from xlk.tracing import replay

UNITS = (8, 32, 128)
WAVE = 32
VENDORS = {
    "gfx1030": "amd",
    "gfx1103": "amd",
    "sm_86": "nvidia",
    "tgllp": "intel",
    "acm-g10": "intel",
}
# With a launch or two for each layer, for each count of units. The target is 70% of these.
APART = {
    "selfie_segmentation": (83, 83, 83),
    "face_detection_short_range": (59, 59, 59),
    "face_landmark": (53, 53, 53),
    "ch_PP-OCRv4_det_infer": (95, 96, 98),
    "ch_PP-OCRv4_rec_infer": (63, 63, 63),
    "yunet_n_320": (65, 65, 65),
    "yunet_n_dynamic": (65, 65, 65),
    "fastestdet": (111, 111, 111),
    "yolox_nano": (131, 131, 131),
    "vittrack": (46, 46, 46),
    "openseeface_lm0": (81, 81, 81),
    "superres_espcn": (5, 5, 5),
}


class Work(NamedTuple):
    """Of one launch of a layer."""

    useful: int
    issued: int
    items: int
    source: str = ""  # of a 1x1 or dense layer's kernel


def run(bench):
    if bench.wants(name := "the host's time for a launch in a replay"):
        replayed(bench, name)
    for name, find in sources(bench.folders).items():
        is_counted, is_compiled = bench.wants(name), bench.wants(f"{name} compilers")
        if not is_compiled or "MiniLM" in name or re.search("_qdq|_qop", name):
            continue
        try:
            path = find()
        except wheel_models.FetchError as error:
            bench.report(name, f"not run: {error}", False)
            continue
        if is_counted:
            count(bench, name, path)
        else:
            compile_for_vendors(bench, name, path)


def replayed(bench, name, launches=100):
    """Each layer reads a window of the last, so none shares a launch. A CPU's driver wakes a worker
    for each launch, which a GPU's does not: so the queue is also held until all are in it."""
    with xlk.use_device(device := device_with(schedule="gpu")):
        layer = xlk.nn.Conv2d(np.ones((8, 1, 3, 3), np.float32), padding=1, groups=8, layout="NHWC")
        step = xlk.jit(
            lambda x: functools.reduce(lambda y, _: layer(y), range(launches), x), pure=True
        )
        step(x := xlk.zeros((8, 8, 8)))

        def microseconds(is_held):
            xlk.synchronize()
            gate = pyopencl.UserEvent(device.queue.context)
            pyopencl.enqueue_marker(device.queue, wait_for=[gate] if is_held else [])
            seconds = timeit.timeit(lambda: step(x), number=1)
            gate.set_status(pyopencl.command_execution_status.COMPLETE)
            return seconds / launches * 1e6

        held, running = (statistics.median(map(microseconds, [way] * 100)) for way in (True, False))
    bench.report(
        name, f"{held:.1f} us (target 3 us); {running:.1f} us while the device runs", held <= 3
    )


def planned(name, path, **traits):
    """The model's whole plan, for a GPU with those traits."""
    plans, plan_of = [], replay.TracePlan

    def call():
        model = xlk.load_model(path)
        model.explain(**{port.name: example(name, port) for port in model.inputs})

    def noting(*arguments):
        plans.append(plan_of(*arguments))
        return plans[-1]

    with mock.patch.object(replay, "TracePlan", noting), mock.patch.object(saved, "save"):
        planning.launches(call, **planning.GPU | traits)
    return plans[-1]


def layers(plan):
    """The `Work` of each convolution and product, which is planned again by itself and watched."""
    found = []
    for call in (step.call for step in plan.steps if step.call):
        with (
            mock.patch.object(blocks, "candidates", wraps=blocks.candidates) as direct,
            mock.patch.object(gpu, "ProductKernel", wraps=ProductKernel) as products,
        ):
            alone = call.signature.plan(plan.target)
        if direct.called:
            pairs = zip(direct.call_args_list, alone.launches, strict=False)
            found += [by_blocks(*x.args, as_replayed(launch, plan)) for x, launch in pairs]
        elif products.called:
            found.append(by_tiles(products.call_args.args[1], alone))
        elif call.signature.name == "Conv2d":
            found.append(depthwise(call.signature.parameters[1], alone))
    return found


def as_replayed(launch, plan):
    """A layer's kernel by itself, but knowing as a model's does that its memory is aligned."""
    slots = {slot for slot, _ in launch.binding.buffers}
    return joint.joined([[launch]], plan.target, slots - launch.binding.written, slots).source


def by_blocks(layer, target, source):
    block = blocks.candidates(layer, target)[0]
    return Work(layer.products, block.products(layer), block.items(layer, target), source)


def by_tiles(product, plan: Plan):
    launch, (m, n, k) = plan.launches[0], (product.m, product.n, product.k)
    useful = issued = product.batches * m * n * k
    if "__local" in launch.source and min(m, n) > 8:
        tiling = next(gpu._tilings(plan.target, product))
        whole = round_up(m, tiling.rows) * round_up(n, tiling.columns) * round_up(k, tiling.depth)
        issued = product.batches * whole
    return Work(useful, issued, math.prod(launch.grid))


def depthwise(filters, plan):
    (launch,), out = plan.launches, plan.results[0]
    useful, bands = out.size * math.prod(filters.shape[1:]), launch.bands
    sums = len(set(re.findall(r"\bsum\d+\b", launch.source)))
    each = sums * int(re.search(r"float(\d?) sum0", launch.source)[1] or 1)
    jobs, groups = bands.size * out.shape[-1] // each, ceil_div(bands.pixels, bands.size)
    issued = groups * round_up(jobs, WAVE) * each * useful // out.size
    return Work(useful, issued, groups * min(jobs, launch.local[0]))


def count(bench, name, path):
    for units, before in zip(UNITS, APART.get(name, [None] * 3), strict=True):
        plan = planned(name, path, compute_units=units)
        work, launches = layers(plan), len(plan.launches)
        total = sum(x.useful for x in work)
        useful = total / sum(x.issued for x in work)
        filling = sum(x.useful for x in work if x.items >= 4 * WAVE * units) / total
        figures = [
            f"{launches} launches" + (f", {launches / before:.0%} (target 70%)" if before else ""),
            f"{useful:.0%} useful (85%)",
            f"{filling:.0%} of the work has four waves a unit (80%)",
        ]
        is_met = launches <= 0.7 * (before or math.inf) and useful >= 0.85 and filling >= 0.8
        bench.report(f"{name}, {units} units", "; ".join(figures), is_met)


def compile_for_vendors(bench, name, path):
    for card, vendor in VENDORS.items():
        plans = [planned(name, path, compute_units=units, vendor=vendor) for units in UNITS]
        loops = [x for plan in plans for x in layers(plan) if x.source]
        try:
            whole = [vendors.usage(x.source, card) for plan in plans for x in plan.launches]
            shares = [vendors.usage(x.source, card).share for x in loops]
        except vendors.Missing as missing:
            bench.report(f"{name} on {card}", f"not run: {missing}")
            continue
        spilled = max(x.spilled for x in whole)
        weights = [x.useful for x in loops]
        mean = sum(map(math.prod, zip(shares, weights, strict=True))) / sum(weights)
        figure = (
            f"{spilled} bytes spilled (target 0); {max(x.registers for x in whole)} registers; "
            f"multiply-adds are {mean:.0%} of the loops (60%), and {min(shares):.0%} at least"
        )
        bench.report(f"{name} on {card}", figure, not spilled and mean >= 0.6)
