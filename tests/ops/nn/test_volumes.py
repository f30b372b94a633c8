"""conv3d, against the oracle of its row and against PyTorch."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xlk
from tests.support import assert_same, counting, sample, strided
from xlk import nn
from xlk.tools.samples import ROWS

expected = ROWS["nn.conv3d"].oracle
X, WEIGHT, BIAS = sample((2, 5, 4, 6, 6)), sample((5, 6, 3, 2, 2), seed=1), sample(5, seed=2)
LAST = {"layout": "NHWC"}


@settings(max_examples=15)
@given(st.integers(5, 8), st.integers(1, 3), st.integers(0, 4), st.integers(1, 2))
def test_any_window_through_the_planes(depth, stride, padding, dilation):
    x, options = sample((2, depth, 4, 6, 6)), ((stride, 1, 1), (padding, 1, 1), (dilation, 1, 1))
    y = nn.conv3d(x, WEIGHT, BIAS, *options, **LAST)
    assert_same(y, np.float32(expected(x, WEIGHT, BIAS, *options, **LAST)), atol=1e-4)


@pytest.mark.parametrize("shape", [(4, 3, 2, 2, 2), (6, 1, 3, 3, 3), (5, 6, 1, 2, 2)], ids=str)
def test_groups_and_shallow_windows_of_a_view_into_out(shape):
    x, weight, bias = X.transpose(0, 4, 1, 2, 3), sample(shape), sample(shape[0])
    options = bias, (2, 1, 1), 1, 1, 6 // shape[1]
    out = np.empty_like(wanted := np.float32(expected(x, weight, *options)))
    assert nn.conv3d(strided(x), weight, *options, out=out) is out
    np.testing.assert_allclose(out, wanted, atol=1e-4)


def test_without_a_batch_with_same_padding_and_under_jit():
    padded = np.pad(X[:1], [(0, 0), (1, 1), (0, 1), (0, 1), (0, 0)])
    layer = xlk.jit(lambda x: nn.conv3d(x, WEIGHT, BIAS, padding="same", **LAST))
    assert_same(layer(X[0]), np.float32(expected(padded, WEIGHT, BIAS, **LAST)[0]), atol=1e-4)


def test_nan_reaches_only_its_windows_and_a_batch_may_be_empty():
    x = X.copy()
    x[1, 0, 2, 3, 4] = np.nan
    operands = [xlk.asarray(each) for each in (x, WEIGHT, BIAS)]
    with counting() as counts:
        y = nn.conv3d(*operands, 1, 1, **LAST)
    assert counts.launches <= 4  # the planes, the weights twice, and the product
    assert_same(y, np.float32(expected(x, WEIGHT, BIAS, 1, 1, **LAST)), atol=1e-4)
    assert nn.conv3d(X[:0], WEIGHT, **LAST).shape == (0, 3, 3, 5, 5)


@pytest.mark.parametrize(
    ("changes", "error", "cause"),
    [
        ({"weight": WEIGHT[0]}, ValueError, "weight must be 5-d"),
        ({"x": X[0, 0]}, ValueError, "x has 5 dimensions"),
        ({"x": X[..., :5]}, ValueError, "has 5 channels, but the weight .* takes 6"),
        ({"x": X[:, :2]}, ValueError, "depth of 3 is larger than the padded input's 2"),
        ({"x": X[:, :, :1]}, ValueError, "height of 2 is larger"),
        ({"x": X > 0, "weight": WEIGHT > 0}, TypeError, "must be a float"),
        ({"bias": BIAS[:4]}, ValueError, "bias"),
        ({"stride": (1, 1)}, ValueError, r"stride is an int or \(depth, height, width\)"),
        ({"dilation": 0}, ValueError, "dilation must be from 1"),
        ({"padding": "full"}, ValueError, "padding is"),
        ({"groups": 2}, ValueError, "do not divide into 2 groups"),
        ({"out": np.empty(3)}, ValueError, "out has shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arguments_are_refused_before_anything_runs(changes, error, cause):
    with counting() as counts, pytest.raises(error, match=f"conv3d: .*{cause}"):
        nn.conv3d(**{"x": X, "weight": WEIGHT, **LAST, **changes})
    assert counts.launches == 0


@pytest.mark.peers
def test_as_pytorch():
    import torch

    operands = X.transpose(0, 4, 1, 2, 3), sample((4, 3, 2, 3, 2)), sample(4)
    options = (2, 1, 2), (1, 2, 0), (2, 1, 3), 2
    wanted = torch.nn.functional.conv3d(*map(torch.tensor, operands), *options).numpy()
    assert_same(nn.conv3d(*operands, *options), wanted, atol=1e-4)
