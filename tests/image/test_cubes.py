"""Reading and applying .cube files."""

import itertools
import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import xlk
from tests.support import assert_same, sample
from xlk import image

# Trilinear interpolation is exact for this grade, which treats every channel differently.
MIX = np.array([[0.7, 0.2, 0.0], [0.0, 0.5, 0.3], [0.1, 0.0, 0.8]])
ROWS = [
    " ".join(f"{value:.6f}" for value in MIX @ (r, g, b))
    for b, g, r in itertools.product([0, 0.5, 1], repeat=3)
]
CURVES = ["0 1 0", "0.25 0.5 0.5", "1 0 1"]


@pytest.fixture
def read(tmp_path):
    def read(lines, newline="\n", encoding="utf-8"):
        (tmp_path / "grade.cube").write_bytes(newline.join(lines).encode(encoding))
        return image.read_cube(tmp_path / "grade.cube")

    return read


def curved(x):
    table = np.loadtxt(CURVES)
    return np.dstack([np.interp(x[..., c], [0, 0.5, 1], table[:, c]) for c in range(3)])


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 65535), ("f4", 1)])
@pytest.mark.parametrize("order", ["rgb", "bgr"])
def test_grades(read, dtype, white, order):
    x = (sample((5, 9, 4), np.uint8) / 255 * white).astype(dtype)
    rgb, swap = x[..., :3] / white, [0, 1, 2, 3] if order == "rgb" else [2, 1, 0, 3]
    domain = ["DOMAIN_MIN 0 0.2 -1", "DOMAIN_MAX 2 0.6 1"]
    ranges = ["LUT_1D_INPUT_RANGE 0 0.5", "LUT_3D_INPUT_RANGE 0 2"]
    cases = [
        (["LUT_3D_SIZE 3", *ROWS], rgb @ MIX.T),
        (
            [*domain, "LUT_3D_SIZE 3", *ROWS],
            np.clip((rgb - (0, 0.2, -1)) / (2, 0.4, 2), 0, 1) @ MIX.T,
        ),
        (["LUT_1D_SIZE 3", *CURVES], curved(rgb)),
        (["LUT_1D_SIZE 3", "LUT_3D_SIZE 3", *ranges, *CURVES, *ROWS], curved(2 * rgb) / 2 @ MIX.T),
    ]
    for lines, expected in cases:
        found = image.apply_cube(x[..., swap], read(lines), order=order)
        assert found.dtype == dtype
        expected = np.dstack([expected * white, x[..., 3]])[..., swap]
        np.testing.assert_allclose(found.numpy(), expected, 0, 1e-5 if white == 1 else 0.52)


@pytest.mark.parametrize(
    ("newline", "encoding"), [("\r\n", "utf-8-sig"), ("\r", "utf-8"), ("\n", "cp1252")]
)
def test_a_file_as_it_is_really_saved(read, newline, encoding):
    rows = ["\t".join(f"{float(x):E}" for x in row.split()) + " " for row in ROWS]
    head = ["# Créé\x0c…", "", '  TITLE "Look #2"', "lut_3d_size\t3  # a side"]
    cube = read([*head, "", *rows[:5], "# more", *rows[5:], "", ""], newline, encoding)
    assert cube.title == "Look #2"
    np.testing.assert_array_equal(cube.lattice, read(["LUT_3D_SIZE 3", *ROWS]).lattice)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "line 1: the file ends without"),
        (ROWS, "line 1: expected LUT_1D_SIZE"),
        (["LUT_3D_SIZE 3", *ROWS[1:], ""], "line 27: the file ends after 26 of 27"),
        (["LUT_3D_SIZE 2", *ROWS], "line 10: there are more than the 8"),
        (["LUT_1D_SIZE 2", "0 0 0", "1 1"], "line 3: expected 3 numbers, not 2"),
        (["LUT_1D_SIZE 2", "0 0,5 0"], "line 2: '0,5' is not a finite number"),
        (["LUT_1D_SIZE 2", "nan 0 0"], "line 2: 'nan' is not a finite number"),
        (["LUT_3D_SIZE 100000"], "line 1: LUT_3D_SIZE must be from 2 to 256"),
        (["LUT_3D_SIZE 2", "LUT_3D_SIZE 3"], "line 2: LUT_3D_SIZE was given on line 1"),
        (["LUT_4D_SIZE 2"], "line 1: 'LUT_4D_SIZE' is neither"),
        (["LUT_1D_SIZE 3", "DOMAIN_MAX 1 0 1", *CURVES], "line 2: the greatest input"),
    ],
)
def test_a_fault_names_its_line(read, lines, message):
    with pytest.raises(ValueError, match=f"grade.cube, {message}"):
        read(lines)


def test_cubes_pickle_and_can_be_swapped_under_jit(read):
    x, graded = sample((5, 9, 3), np.uint8), xlk.jit(lambda x, cube: image.apply_cube(x, cube))
    look = SimpleNamespace()
    from_state = xlk.jit(lambda x: image.apply_cube(x, look.cube))
    for cube in (read(["LUT_3D_SIZE 3", *ROWS]), read(["LUT_3D_SIZE 3", *ROWS[::-1]])):
        assert_same(graded(x, cube), image.apply_cube(x, pickle.loads(pickle.dumps(cube))).numpy())
        look.cube = cube
        assert_same(from_state(x), graded(x, cube).numpy())
        with xlk.no_compile(retrace=False):
            graded(x, cube)
