"""Floats from the whole float32 range, and errors in units of the last place."""

import math

import numpy as np

import xlk

TINY, HUGE = np.finfo(np.float32).smallest_subnormal, np.finfo(np.float32).max
_SIZES = [0, TINY, 2.0**-126, 1e-20, 0.25, 0.5, 1, 1.5, 2, 2.5, 3, 2**24 - 1, 2**24, HUGE, np.inf]
SPECIAL = np.float32([*_SIZES, *(-float(size) for size in _SIZES), np.nan])

# Where a function changes formula, overflows or underflows, and floats very near k * pi / 2.
_SEAMS = [
    *(2.0**k for k in (-126, -50, -25, -1, 0, 1, 2, 7, 26, 50, 76, 102)),
    *(0.5**0.5, 2**0.5, 1 - 0.5**0.5, 2**0.5 - 1, 0.9, 10, 10.25, 14.5, 20, 38.53184, 44.85347),
    *(87.33655, 88.72284, 89, 89.41599, 90, 103.27893, 103.97208, 104, 126, 149, 150, 151),
    *(math.pi / 2, math.pi, 161 * math.pi / 2, 16367173 * 2.0**72, 10741887 * 2.0**11),
]


def all_floats(stride=8191):
    """Every `stride`th bit pattern, a denser sweep of ordinary sizes, and the edges."""
    patterns = np.arange(0, 2**32, stride, dtype=np.uint64).astype(np.uint32).view(np.float32)
    patterns[np.isnan(patterns)] = np.nan  # NumPy warns of each cast of a signalling one
    sweep = np.linspace(-4, 4, len(patterns) // 4, dtype=np.float32)
    seams = (np.float32(_SEAMS).view(np.int32)[:, None] + np.int32(range(-8, 9))).view(np.float32)
    return np.concatenate([patterns, sweep, seams.ravel(), -seams.ravel(), SPECIAL])


def all_pairs(values):
    return [grid.ravel() for grid in np.meshgrid(values, values)]


def erf(x):
    return np.frompyfunc(math.erf, 1, 1)(x).astype(np.float64)


def erfc(x):
    return np.frompyfunc(math.erfc, 1, 1)(x).astype(np.float64)


def reference(function, *operands):
    with np.errstate(all="ignore"):
        return function(*(x.astype(np.float64) for x in operands))


def ulps(actual, exact):
    """A wrong NaN, a wrong infinity or a zero of the wrong sign is infinitely far off."""
    with np.errstate(all="ignore"):
        actual, rounded = np.asarray(actual).astype(np.float64), exact.astype(np.float32)
        exponent = np.frexp(np.clip(np.abs(exact), 2.0**-126, HUGE))[1]
        error = np.abs(actual - exact) / 2.0 ** (exponent - 24)
    error[np.isnan(error)] = np.inf
    error[(np.isinf(rounded) & (actual == rounded)) | (np.isnan(actual) & np.isnan(exact))] = 0
    error[(exact == 0) & (np.signbit(actual) != np.signbit(exact))] = np.inf
    return error


def assert_within(bound, actual, function, *operands):
    error = ulps(actual, reference(function, *operands))
    at = error.argmax()
    assert error[at] <= bound, f"{error[at]:.2f} ulp at {[x[at] for x in operands]}"


def assert_identical(tensor, expected):
    """The same dtype and values, and zeros of the same sign."""
    actual = tensor.numpy()
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    with np.errstate(invalid="ignore"):
        actual, expected = (
            x.astype(float) if x.dtype.kind in "fV" else x for x in (actual, expected)
        )
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(
        np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0])
    )


def has_inline_math():
    """Whether xlk's own maths serves throughout. Other CPU drivers mix it with their built-ins."""
    device = xlk.get_device()
    return device._target.inline_math and device.platform == "Portable Computing Language"
