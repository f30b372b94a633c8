"""A value that is concatenated or padded lives in its place, and all its readers find it there."""

import random
from functools import cache, partial
from unittest import mock

import numpy as np
import pytest

import xlk
from tests.support import assert_same, counting, sample
from xlk import nn
from xlk.tracing import regions

pool = partial(nn.max_pool2d, kernel_size=3, stride=1, padding=1, layout="NHWC")


@cache
def _layer(inputs, outputs, size, groups, device):
    weight = sample((outputs, inputs // groups, size, size)) / 8
    return nn.Conv2d(weight, padding=size // 2, groups=groups, layout="NHWC")


def conv(x, outputs=16, size=1, groups=1):
    return _layer(x.shape[-1], outputs, size, groups, x.device)(x)


def network(seed, tensors):
    """Seeded layers, joins and writes. Most values have several readers."""
    pick, values = random.Random(seed), [conv(tensors[0]), conv(tensors[0], 32)]

    def some():
        return pick.choice([x for x in values[-4:] if x.shape[-1] <= 64] or values[:2])

    def joined(x):
        return xlk.concat(pick.sample([x, some(), some()], pick.choice([2, 3])), axis=-1)

    def rejoined(x):
        halves = x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :]
        return xlk.concat([*halves[:: pick.choice([1, 1, -1])], conv(halves[1])], axis=-1)

    def placed(x):
        width, shift = x.shape[-1], pick.choice([0, 8, x.shape[-1]])
        whole = xlk.empty((*x.shape[:-1], width + shift))
        whole[..., shift:] = conv(x, width)
        whole[..., :width] = x
        return whole

    def changed(x):
        x[..., pick.choice([slice(None), slice(3), slice(-3, None)])] *= 2
        return x

    def written_by_a_layer(x):
        return pool(x + 1, out=x)

    for _ in range(10):
        values.append(pick.choice([
            conv, conv, pool, joined, joined, joined, rejoined, placed, changed, written_by_a_layer,
            lambda x: nn.relu(conv(x, x.shape[-1]) + x),
            lambda x: xlk.pad(x, [(0, 0)] * 3 + [(0, 4)]),
            lambda x: x[:, ::-1],
            lambda x: x - x.mean((1, 2), keepdims=True),
        ])(some()))  # fmt: skip
    return [conv(x) for x in values[-5:]]


def skip_connection(x):
    near = conv(x, 24, 3)
    return conv(xlk.concat([conv(pool(near), 20), near], axis=-1), 8, 3)


def split_block(x):
    both = conv(x, 64)
    first, second = both[..., :32], both[..., 32:]
    return conv(xlk.concat([first, second, conv(second, 32, 3) + second], axis=-1))


def planes(x):
    """A place without gaps suits any reader."""
    y = nn.softmax(x)
    return nn.softmax(xlk.concat([y, nn.log_softmax(y)])) @ x[0, 0, 0]


def widening_residual(x):
    x = nn.relu(conv(x, 24) - 0.1)
    return conv(conv(x, 24, 3, 24), 28) + xlk.pad(x, [(0, 0)] * 3 + [(0, 4)])


@pytest.mark.parametrize(
    ("block", "most"), [(skip_connection, 4), (split_block, 3), (widening_residual, 4), (planes, 4)]
)
def test_nothing_is_copied(block, most):
    x = sample((2, 9, 21, 16))
    x[1, 4, 4, 0] = np.nan
    x = xlk.asarray(x)
    expected, jitted = block(x).numpy(), xlk.jit(block)
    assert_same(jitted(x), expected)
    with counting() as counts:
        jitted(x)
    assert counts.launches <= most


# With 48, a GPU's schedules put a map beside layers that have barriers, which PoCL finds hard.
@pytest.mark.parametrize("seed", [0, 1, 48])
def test_seeded_networks_keep_their_bits(seed):
    tensors = [xlk.asarray(sample((1, 5, 7, 16)))]
    results = xlk.jit(partial(network, seed))(tensors)
    for result, expected in zip(results, network(seed, tensors), strict=True):
        assert_same(result, expected.numpy())


@pytest.mark.one_schedule
def test_planning_a_long_stack_is_not_quadratic():
    def recurrent(x):
        return nn.softmax(xlk.stack([x := nn.softmax(x) for _ in range(200)]))

    with mock.patch.object(regions, "meet", wraps=regions.meet) as meet:
        xlk.jit(recurrent)(xlk.zeros(32))
    assert 0 < meet.call_count < 20 * 200
