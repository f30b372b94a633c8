"""The CPU schedules through clang, for processors that the tests do not run on."""

import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import xlk
from tests.drivers import VARIABLES
from tests.drivers.catalogue import CALLS, MODEL_CALLS
from tests.drivers.planning import CPU, launches

pytestmark = pytest.mark.drivers

MAX_STACK = 256 * 1024
PROCESSORS = {8: "haswell", 16: "skylake-avx512"}


def clang(source, width, *options, compiler=None):
    command = [
        compiler or shutil.which("clang-15") or "clang",
        "-x",
        "cl",
        "-cl-std=CL1.2",
        "-w",
        "-o",
        "-",
    ]
    command += ["-target", "x86_64-linux-gnu", f"-march={PROCESSORS[width]}", *options, "-"]
    done = subprocess.run(command, input=source.encode(), capture_output=True, env=VARIABLES)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def private_bytes(source, width):
    """Of all the variables of all the functions, as they are declared."""
    text = clang(source, width, "-O0", "-S").decode()
    return sum(int(size) for size in re.findall(r"subq\s+\$(\d+), %rsp", text))


def large_calls():
    def attention(depth):
        return lambda: xlk.nn.scaled_dot_product_attention(*[xlk.empty((2, 512, depth))] * 3)

    frame = lambda: xlk.empty((1080, 1920, 4))  # noqa: E731
    return {
        **MODEL_CALLS,
        "matmul/float64": lambda: xlk.matmul(*[xlk.empty((999, 999), xlk.float64)] * 2),
        "attention/128": attention(128),
        "attention/256": attention(256),
        "transpose": lambda: xlk.empty((999, 999)).T + xlk.empty((999, 999))[::-1].T,
        "blur": lambda: xlk.image.gaussian_blur(frame(), 5.0),
        "resize": lambda: xlk.image.resize(frame(), height=99, width=77),
    }


@pytest.mark.parametrize("width", PROCESSORS)
def test_no_kernel_needs_a_large_stack(width):
    traits = CPU | {"vector_width": width, "fp64": True}
    names = {
        launch.source: name
        for name, call in (CALLS | large_calls()).items()
        for launch in launches(call, **traits)
        if re.search(r"\w \w+\[\d+\]", launch.source)
    }
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sizes = dict(zip(names, pool.map(lambda x: private_bytes(x, width), names), strict=True))
    assert max(sizes.values()) > MAX_STACK / 2  # the product's blocks have been seen
    assert not {names[source]: size for source, size in sizes.items() if size > MAX_STACK}


def calls_of_each_dtype():
    def of(dtype):
        frame = lambda: xlk.empty((64, 200, 3), dtype)  # noqa: E731
        return {
            f"resize/{dtype}": lambda: xlk.image.resize(frame(), height=99, width=277),
            f"warp/{dtype}": lambda: xlk.image.warp_affine(frame(), [[1, 0, 2], [0, 1, 3]]),
            f"transform/{dtype}": lambda: xlk.image.transform_color(frame(), xlk.empty((3, 3))),
        }

    return {name: call for d in ("u1", "u2", "f2", "f4") for name, call in of(d).items()}


def test_no_built_in_is_given_more_than_a_register():
    """PoCL's wheel crashes on that where it `mixes_instruction_sets`."""

    def wide_calls(source):
        as_on_pocl = re.sub(r"_cl_(vload\d+)\(", r"(\1)(", source)
        code = clang(as_on_pocl, 8, "-O0", "-S", "-DPOCL_DEVICE_ADDRESS_BITS=64").decode()
        return set(re.findall(r"callq\s+(\w*(?:Dv16_[fij]|Dv8_[dlm]|half16)\w*)", code))

    names = {
        launch.source: name
        for name, call in (CALLS | calls_of_each_dtype()).items()
        for launch in launches(call, **CPU | {"vector_width": 8, "fp64": True})
    }
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        found = dict(zip(names, pool.map(wide_calls, names), strict=True))
    assert wide_calls("__kernel void k(__global float16 *x) { *x = sin(*x); }")
    assert not {names[source]: calls for source, calls in found.items() if calls}


@pytest.mark.parametrize(("width", "products"), [(8, "pairs"), (16, "vnni")])
def test_the_newest_clang_takes_the_source(width, products):
    """The next PoCL is built on it, and the x86 built-ins change their types from time to time."""
    if not (compiler := os.environ.get("XLK_NEWEST_CLANG")):
        pytest.skip("set XLK_NEWEST_CLANG to its path")
    traits = CPU | {"vector_width": width, "byte_products": products, "fp64": True}
    calls = CALLS | calls_of_each_dtype()
    sources = {launch.source for call in calls.values() for launch in launches(call, **traits)}
    assert any("__builtin_ia32_" in source for source in sources)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda x: clang(x, width, "-O0", "-S", compiler=compiler), sources))


@pytest.mark.parametrize("width", PROCESSORS)
def test_vnni_assembles(width):
    traits = CPU | {"vector_width": width, "byte_products": "vnni"}
    for name in ("qmatmul/int8", "matmul/bytes"):
        source = launches(CALLS[name], **traits)[-1].source
        assert b"vpdpbusd" in clang(source, width, "-O1", "-S")
        clang(source, width, "-O1", "-c")


def test_the_products_of_16_bits_assemble():
    traits = CPU | {"vector_width": 16, "byte_products": "vnni", "pair_products": True}
    for name, instruction in (
        ("nn.Conv2d/pairs/3x3", b"vdpbf16ps"),
        ("nn.conv2d/depthwise/bytes", b"vpdpwssd"),
    ):
        source = launches(CALLS[name], **traits)[-1].source
        assert instruction in clang(source, 16, "-O1", "-S")
        clang(source, 16, "-O1", "-c")


def guesses_a_stride(source):
    """With no limit on its tests for overlap, LLVM also keeps those of the strides it guessed."""
    options = "-O2 -S -emit-llvm -fno-discard-value-names -mllvm".split()
    return b"ident.check" in clang(source, 16, *options, "-vectorize-memory-check-threshold=99999")


def test_no_forced_loop_rests_on_a_guess():
    """See XLK_NO_GUESS in program/program.cl.j2."""
    names = {
        launch.source: name
        for name, call in (CALLS | calls_of_each_dtype()).items()
        for general in (False, True)
        for launch in launches(call, **CPU | {"vector_width": 16, "fp64": True, "general": general})
        if re.search(r"XLK_VECTORIZE\((?!1\)|n\))", launch.source)
    }
    (column,) = launches(lambda: xlk.empty((99, 9))[:, 0] + 1, **CPU)
    assert guesses_a_stride(column.source.replace("= XLK_NO_GUESS(", "= ("))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        assert not [
            names[x] for x, y in zip(names, pool.map(guesses_a_stride, names), strict=True) if y
        ]
