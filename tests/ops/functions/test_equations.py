"""`solve`, `inv`, `det` and `lstsq`, against NumPy in float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xlk
from tests.support import assert_same, counting, device_with, sample, strided
from xlk import linalg


def matrices(*shape, dtype=np.float32, seed=0):
    """Well conditioned, but only with pivots: the first entry is 0."""
    a = sample(shape, np.float64, seed) + 3 * shape[-1] ** 0.5 * np.eye(shape[-1])[::-1]
    if shape[-1] > 1:
        a[..., 0, 0] = 0
    return a.astype(dtype)


def assert_close(result, expected, dtype=np.float32, tolerance=2e-5):
    expected = np.asarray(expected)
    assert_same(
        result, expected.astype(dtype), atol=tolerance * np.abs(expected).max(initial=1e-30)
    )


def check_square(a, b, view=xlk.asarray, tolerance=2e-5):
    wide = a.astype(np.float64)
    assert_close(linalg.solve(view(a), view(b)), np.linalg.solve(wide, b), a.dtype, tolerance)
    assert_close(linalg.inv(view(a)), np.linalg.inv(wide), a.dtype, tolerance)
    assert_close(linalg.det(view(a / 4)), np.linalg.det(wide / 4), a.dtype, tolerance)


@given(st.integers(2, 35), st.integers(5, 32), st.integers(2, 35))
def test_any_size(count, size, sides):
    check_square(matrices(count, size, size), sample((count, size, sides)))


def test_small_matrices_in_views_with_eight_lanes():
    with xlk.use_device(device_with(vector_width=8)):
        check_square(matrices(17, 3, 3), sample((17, 3, 2)), strided)


def test_doubles_broadcasts_and_many_sides():
    a = matrices(2, 1, 6, 6, dtype=np.float64)
    for b in (sample((3, 6, 1025), np.float64), sample(6, np.float64)):
        assert_close(linalg.solve(a, b), np.linalg.solve(a, b), np.float64, 1e-13)
    assert_same(linalg.det(np.int32([[1, 2], [3, 4]])), np.float32(-2), atol=1e-6)


def test_a_singular_or_nan_matrix_spoils_only_itself():
    a = matrices(5, 6, 6)
    a[0], a[1, 4], a[2, 3, 3] = 0, a[1, 2], np.nan
    inverse, determinant = linalg.inv(a).numpy(), linalg.det(a).numpy()
    assert np.isfinite(inverse).all((1, 2)).tolist() == [False, False, False, True, True]
    np.testing.assert_array_equal(determinant[:3], [0, 0, np.nan])
    np.testing.assert_allclose(inverse[3:], np.linalg.inv(a[3:]), atol=1e-6)


def test_nothing():
    assert linalg.inv(xlk.zeros((0, 5, 5))).shape == (0, 5, 5)
    assert linalg.solve(xlk.zeros((0, 0)), xlk.zeros(0)).shape == (0,)
    assert linalg.det(xlk.zeros((2, 0, 0))).tolist() == [1, 1]
    x, residuals, rank, singular = linalg.lstsq(xlk.zeros((0, 2)), xlk.zeros((0, 2)))
    assert (x.tolist(), rank.item()) == ([[0, 0], [0, 0]], 0)
    assert residuals.shape == singular.shape == (0,)


def check_least_squares(a, b, rcond=None, tolerance=1e-4):
    found = linalg.lstsq(a, b, rcond)
    x, _, rank, singular = np.linalg.lstsq(a.astype("d"), b.astype("d"), rcond)
    assert_close(found[0], x, tolerance=tolerance)
    missed = ((a @ x - b) ** 2).sum(0).reshape(-1)
    assert_close(found[1], missed if len(a) > a.shape[1] else [], tolerance=tolerance)
    assert found[2].item() == rank
    assert_close(found[3], singular)


@given(st.sampled_from([2, 7, 40, 127, 129, 512, 513, 9000]), st.integers(2, 32))
def test_least_squares_of_any_size(rows, columns):
    check_least_squares(sample((rows, columns)), sample((rows, 2), seed=1), tolerance=1e-3)


def test_least_squares_of_low_rank_and_of_any_scale():
    a, b = np.rint(sample((700, 5)) * 9), sample((700, 2), seed=1)
    for scale in (1e-25, 1e25):
        check_least_squares(a * np.float32(scale), b)
    check_least_squares(a * np.float32([1, 1, 1, 1e-4, 1]), b, rcond=1e-2)
    a[:, 1], a[:, 3] = 0, a[:, 0] + a[:, 2]
    check_least_squares(a, b)


def test_a_parabola_in_pixels_keeps_its_small_coefficient():
    x = np.arange(1920, dtype=np.float32)
    found = linalg.lstsq(np.vander(x, 3).astype("f"), 1e-4 * x * x - 0.3 * x + 500)
    assert_same(found[0], np.float32([1e-4, -0.3, 500]), rtol=1e-4)
    assert (found[1].shape, found[2].item()) == ((1,), 3)


def test_least_squares_of_a_batch_with_a_nan_under_jit():
    a, b = sample((3, 9, 4)), sample((9, 2), seed=1)
    a[1, 2, 2] = np.nan
    x = xlk.jit(linalg.lstsq)(a, b)[0].numpy()
    assert np.isnan(x[1]).all()
    np.testing.assert_allclose(x[::2], np.linalg.pinv(a[::2]) @ b, atol=1e-5)


def test_one_launch_and_no_compile_for_another_size():
    linalg.inv(xlk.asarray(matrices(3, 5, 5)))
    a = xlk.asarray(matrices(40, 9, 9))
    with counting() as counts:
        linalg.inv(a)
    assert (counts.launches, counts.compiles) == (1, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linalg.inv(xlk.ones((2, 3))), r"inv: the matrix must be square.* not \(2, 3\)"),
        (lambda: linalg.det(xlk.ones(3)), "det: the matrix must be square"),
        (lambda: linalg.det(xlk.ones((33, 33))), "at most 32 columns, not 33"),
        (lambda: linalg.solve(xlk.ones((4, 3, 3)), xlk.ones((4, 3))), r"b must be \(3,\) or"),
        (lambda: linalg.lstsq(xlk.ones((5, 3)), xlk.ones(3)), r"lstsq: .* b must be \(5,\) or"),
        (lambda: linalg.lstsq(xlk.ones((5, 3)), xlk.ones(5), "a"), "rcond must be a number"),
    ],
)
def test_errors(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_a_column_that_larger_ones_cancel_to_has_no_rank():
    times, gaps = np.array([100, 203, 310, 405, 512.0]), np.array([1, 3, 2, 5, 4.0])
    a, b = np.c_[times, times + gaps, gaps], np.arange(1.0, 6)
    x, _, rank, _ = linalg.lstsq(a.astype(np.float32), b.astype(np.float32))
    assert rank.item() == 2
    assert_same(x, np.linalg.lstsq(a, b)[0].astype(np.float32), atol=1e-4)


def test_a_determinant_overflows_only_if_it_is_too_large():
    diagonals = np.float32(
        [
            [1e30, 1e30, 1e-30, 1e-30],
            [1e-30, 1e-30, 1e30, 2e30],
            [1e30, 1e30, 0, 1],
            [1e30, -1e30, 1, 1],
        ]
    )
    matrices = diagonals[:, :, None] * np.eye(4, dtype=np.float32)
    assert_same(linalg.det(matrices), np.float32([1, 2, 0, -np.inf]), rtol=1e-6)
