"""A GPU's layers with channels last: their blocks, and the launches that they share."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xlk
from tests.ops.nn import layer_oracle
from tests.ops.nn.test_convolution import arranged, assert_close, operands, oracle
from tests.support import assert_same, counting, device_with, sample
from xlk import nn
from xlk.compiler.codegen import joint
from xlk.compiler.plans.bands import HABITS
from xlk.compiler.plans.conv import blocks
from xlk.compiler.plans.maps import banded
from xlk.compiler.plans.plan import Map, Plan
from xlk.core.layout import Layout
from xlk.core.target import Target


@pytest.fixture(autouse=True)
def needs_gpu_schedules():
    if xlk.get_device()._target.schedule != "gpu":
        pytest.skip("needs the GPU schedules")


@pytest.mark.parametrize(
    ("shape", "groups", "block"),
    [
        ((22, 12, 3, 2), 1, blocks.Block(8, 1, 4, 16, 3, 1)),
        ((52, 12, 1, 1), 1, blocks.Block(4, 3, 4, 128, 2, 1)),
        ((22, 42, 3, 2), 1, blocks.Block(2, 2, 7, 4, 2, 4)),
        ((18, 16, 1, 1), 3, blocks.Block(4, 1, 4, 8, 4, 3)),
        ((2, 5, 1, 1), 1, blocks.Block(1, 1, 5, 512, 1, 1)),
    ],
)
@pytest.mark.parametrize("vendor", ["other", "intel"])
def test_blocks_that_end_inside_the_pixels_and_the_channels(shape, groups, block, vendor):
    x, weight, bias = operands(shape, groups, size=(7, 11))
    x[0, 0, 0, 0], padding = np.nan, shape[2] // 2
    with xlk.use_device(device_with.__wrapped__(vendor=vendor)):
        layer = nn.Conv2d(weight, bias, padding=padding, groups=groups, layout="NHWC")
        with mock.patch.object(blocks, "candidates", return_value=[block]) as chosen:
            result = layer(arranged(x, "NHWC"))
    assert chosen.called
    assert_close(result, oracle(x, weight, bias, padding=padding, groups=groups), "NHWC")


@settings(max_examples=60)
@given(st.data())
def test_every_block_fits_the_device(data):
    count = st.integers(1, 300)
    sizes = data.draw(st.tuples(count, st.integers(1, 3), count, count))
    layer = blocks.Layer(*sizes, taps=9, lanes=4, has_windows=data.draw(st.booleans()))
    target = Target(
        "gpu",
        vendor=data.draw(st.sampled_from(list(HABITS))),
        compute_units=data.draw(st.sampled_from([1, 8, 128])),
        max_group=data.draw(st.sampled_from([1, 64, 256])),
        local_memory=data.draw(st.sampled_from([4096, 32768])),
    )
    for block in blocks.candidates(layer, target):
        assert block.band % block.pixels == 0 == layer.inputs % block.step
        assert block.parts == 1 or block.jobs <= target.max_group
        assert block.parts <= layer.inputs // block.step
        assert 16 * block.room * target.max_group <= target.local_memory
        assert block.products(layer) >= layer.products


@pytest.mark.parametrize(
    ("window", "options"),
    [
        ((4, 3), {"stride": 2, "padding": 1, "output_padding": 1}),
        ((1, 3), {"stride": 2, "dilation": 2, "groups": 2}),
    ],
)
def test_each_phase_of_a_transposed_layer(window, options):
    x, weight = sample((2, 8, 5, 6)), sample((8, 4, *window), seed=1)
    bias = sample(4 * options.get("groups", 1), seed=2)
    result = nn.conv_transpose2d(arranged(x, "NHWC"), weight, bias, **options, layout="NHWC")
    assert_close(result, layer_oracle.conv_transpose2d(x, weight, bias, **options), "NHWC")


def layers():
    """Depthwise, and two of 1x1."""
    spread = nn.Conv2d(sample((8, 1, 3, 3)), padding=1, groups=8, layout="NHWC")
    first, second = (nn.Conv2d(sample((8, 8, 1, 1), seed=n), layout="NHWC") for n in (1, 2))
    return spread, first, second


def doubled(x):
    return nn.interpolate(x[None], scale_factor=2, mode="bilinear", layout="NHWC")


def overwriting(x, spread, first, second):
    y = first(x)
    z = spread(y)
    return second(x, out=y), z


# Each program of x and the layers, and its launches.
PROGRAMS = {
    "a residual block": (lambda x, d, a, b: [b(a(y := d(x))) + y], 1),
    "branches": (lambda x, d, a, b: [xlk.concat([a(x), b(x), d(x), x], axis=2)], 1),
    "an enlargement": (lambda x, d, a, b: [a(doubled(x)), b(doubled(d(x)))], 2),
    "a window of a result": (lambda x, d, a, b: [b(d(a(x)))], 2),
    "another pixel's result": (lambda x, d, a, b: [b(a(x)[::-1])], 2),
    "another pixel's residual": (lambda x, d, a, b: [b(x) + (y := a(x))[:, ::-1], y], 2),
    "a pixel astride two": (lambda x, d, a, b: [b(astride(xlk.concat([a(x), b(x)], axis=2)))], 2),
    "a result over what a window reads": (overwriting, 3),
}


def astride(joined):
    """The last half of each pixel with the first half of the next, but for the last."""
    return joined.reshape(-1)[12:-4].reshape(1, -1, 16)[..., :8]


@pytest.mark.parametrize("name", PROGRAMS)
def test_layers_share_a_launch_only_within_their_own_pixels(name):
    program, launches = PROGRAMS[name]
    with xlk.use_device(device_with(compute_units=8)):
        given, x = layers(), xlk.asarray(sample((9, 11, 8)))
        jitted = xlk.jit(lambda x: program(x, *given))
        with counting() as counts:
            jitted(x)
        assert counts.launches == launches
        wanted = [y.numpy() for y in program(x, *given)]
        for _ in range(50):  # a race need not show at once
            for result, expected in zip(jitted(x), wanted, strict=True):
                assert_same(result, expected)


def test_a_joint_launch_takes_new_numbers_and_an_input_at_any_offset():
    spread, first, _ = layers()

    def step(x, gain):
        return first(spread(x) * gain) + 1 / gain

    jitted, whole = xlk.jit(step), xlk.asarray(sample(9 * 11 * 8 + 3))
    for offset, gain in [(0, 2.0), (1, 0.5), (3, 3.0)]:
        x = whole[offset : offset + 9 * 11 * 8].reshape(9, 11, 8)
        with counting() as counts:
            result = jitted(x, gain)
        assert (counts.launches, bool(counts.compiles and offset)) == (1, False)
        assert_same(result, step(x, gain).numpy())


def test_a_map_beside_a_layer_keeps_its_bits_and_a_long_one_its_own_launch():
    _, layer, _ = layers()
    x, long = xlk.asarray(sample((9, 11, 8))), xlk.zeros(2**17)
    halves = np.uint16([[0x7C01, 0xFE55]] * 5).view(np.float16)
    with counting() as counts:
        _, copied, _ = xlk.jit(lambda: (layer(x), xlk.asarray(halves)[::-1].copy(), long + 1))()
    assert counts.launches == 2
    assert copied.numpy().tobytes() == halves.tobytes()


def test_a_part_that_lies_beyond_32_bits_joins_no_launch():
    target = Target("gpu")
    plan = Plan("far", target, [Layout((2**31 + 64, 8), np.dtype("f4"))])
    for part in (plan.tensor(0)[:8], plan.tensor(0)[-8:]):
        banded.launch(plan.kernel(), Map("far", (8, 8), (part,), ((part, part.arg(0)),)))
    assert list(map(joint.can_join, plan.launches)) == [True, False]
