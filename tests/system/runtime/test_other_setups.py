"""Drivers, libraries and systems other than those at hand, through stand-ins."""

import contextvars
import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pyopencl
import pytest

import xlk
from tests.drivers.catalogue import CALLS
from tests.drivers.planning import CPU, launches
from tests.support import assert_same, device_with, launching_device, run_python
from xlk.compiler.codegen import frame, library, reuse
from xlk.compiler.codegen.ctype import compute_type
from xlk.runtime import adapter, general_plans, pool, selection
from xlk.runtime.build import disk_cache, folders, programs
from xlk.runtime.pocl import traits


class Disguised:
    """A pyopencl object with some other attributes."""

    def __init__(self, real, **attributes):
        self._real = real
        vars(self).update(attributes)

    def __getattr__(self, name):
        return getattr(self._real, name)


def test_pyopencl_without_its_private_names():
    device = xlk.get_device()
    context, hardware = device._queue.context, device._cl_device
    public = Disguised(pyopencl, _cl=SimpleNamespace())
    text = "__kernel void put(__global int *x, int value) { *x = value; }"
    built = adapter.program(public, context, hardware, text, b"-w")
    (binary,) = built.get_info(pyopencl.program_info.BINARIES)
    put = pyopencl.Kernel(adapter.program(public, context, hardware, bytes(binary), b"-w"), "put")
    x = xlk.zeros(1, xlk.int32)
    put.set_arg(0, x._storage.buffer)
    adapter.bytes_setter(SimpleNamespace(set_arg=put.set_arg))(1, np.int32(7).tobytes())
    pyopencl.enqueue_nd_range_kernel(
        device_with().queue, put, (1,), (1,), wait_for=[device._queue.marker()]
    ).wait()
    assert x.item() == 7
    cleared = []
    adapter.set_null(SimpleNamespace(set_arg=lambda *given: cleared.append(given)), 3)
    assert cleared == [(3, None)]
    with pytest.raises(adapter.BuildFailure, match="nonsense"):
        adapter.program(public, context, hardware, "nonsense", b"-w")


def test_only_the_adapter_knows_those_names():
    for path in Path(xlk.__file__).parent.rglob("*.py"):
        if path.name != "adapter.py":
            text = path.read_text("utf-8")
            assert "_Program" not in text and "_set_arg_" not in text, path


def test_print_options_change_no_kernel(monkeypatch):
    def sources():
        reuse.texts.clear()
        library._macros.cache_clear()
        frame.source_of.cache_clear()
        names = """jit/functions exp/float64 image.gaussian_blur/floats image.convert_color/lab
        nn.conv2d/winograd image.bilateral_filter/colour""".split()
        return [x.source for name in names for x in launches(CALLS[name], **CPU, fp64=True)]

    with np.printoptions(legacy="1.13", precision=2):
        unusual = sources()
        for dtype in (np.float32, np.float64):
            for value in map(dtype, (12582912.0, 1 / 3, 1e-30, 2.0**100, -0.0, 16777217.0)):
                text = compute_type(np.dtype(dtype)).literal(value).strip("(f)")
                assert dtype(text).tobytes() == value.tobytes() and ("." in text or "e" in text)
    assert unusual == sources()
    code = "import numpy, xlk; numpy.set_printoptions(legacy='1.13')\n"
    code += "print(xlk.exp(xlk.zeros(1)).item())"
    assert run_python("-c", code) == "1.0"


def test_opencl_1_1_is_ranked_last_and_refused():
    real = xlk.get_device()
    versions = {"version": "OpenCL 1.1 Mesa 22.3.6", "opencl_c_version": "OpenCL C 1.1 "}
    clover = xlk.Device(Disguised(real._cl_device, type=pyopencl.device_type.GPU, **versions))
    assert sorted([clover, real], key=selection._rank) == [real, clover]
    assert selection.fault(clover) == "xlk needs OpenCL 1.2, and this is OpenCL C 1.1"


@pytest.mark.parametrize(
    ("name", "forced", "schedule"),
    [("rusticl", "", "gpu"), ("rusticl", "cpu", "cpu"), ("Intel(R) OpenCL", "", "cpu")],
)
def test_mesas_cpu_gets_the_gpu_schedules(monkeypatch, name, forced, schedule):
    real = xlk.get_device()._cl_device
    platform = Disguised(real.platform, name=name)
    monkeypatch.setenv("XLK_SCHEDULE", forced)
    device = xlk.Device(Disguised(real, type=pyopencl.device_type.CPU, platform=platform))
    assert (device.kind, device._target.schedule) == ("cpu", schedule)


def test_only_pocl_is_asked_for_its_pages(monkeypatch):
    monkeypatch.setattr(traits, "is_pocl", lambda device: False)
    monkeypatch.setattr(pool, "_find_in_the_host", pytest.fail)
    other = pool.Pool(xlk.get_device()._queue.cl_queue, xlk.synchronize)
    assert other.take(25 * 2**20).buffer.size == 25 * 2**20


@pytest.mark.parametrize(("name", "seconds"), [("Apple M2", 1e-3), ("AMD Radeon Pro", 24e-6)])
def test_apples_clock_counts_ticks(monkeypatch, name, seconds):
    queue = device_with.__wrapped__()._queue
    event = SimpleNamespace(wait=lambda: None, profile=SimpleNamespace(start=5, end=24_005))
    apple = SimpleNamespace(name=name, platform=SimpleNamespace(name="Apple"))
    queue._timed_queue, queue._enqueue = object(), lambda *arguments: event
    monkeypatch.setattr(queue, "cl_queue", Disguised(queue.cl_queue, device=apple))
    assert queue.launch_timed(None, (1,), (1,)) == pytest.approx(seconds)


def test_a_folder_that_windows_denies_is_tried_once(tmp_path, monkeypatch):
    """There the folder looks writable, so `tempfile` takes each refusal for a clash of names."""
    tries = []

    def denied(path, *arguments, **options):
        tries.append(path)
        assert len(tries) < 10
        raise PermissionError(13, "Access is denied")

    monkeypatch.setattr(disk_cache, "folder", lambda: tmp_path)
    monkeypatch.setattr("tempfile._os", Disguised(os, name="nt", open=denied))
    monkeypatch.setattr(os, "open", denied)
    assert not folders.is_writable(tmp_path)
    disk_cache.save("key", b"binary")
    assert len(tries) == 2


def flags_of(capsule):
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    start = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    return ctypes.c_uint64.from_address(start + 16 + ctypes.sizeof(ctypes.c_void_p)).value


def test_dlpack_with_any_numpy():
    x = xlk.broadcast_to(xlk.arange(3.0), (2, 3))
    request = {"max_version": (1, 0), "dl_device": (1, 0)}
    capsule = x.__dlpack__(**request)
    if np.lib.NumpyVersion(np.__version__) >= "2.1.0":
        assert flags_of(capsule) == flags_of(x.__dlpack__(copy=True, **request)) == 2
        if x.device.shares_host_memory:
            assert flags_of(xlk.ones(3).__dlpack__(copy=False, **request)) == 0
    else:
        assert '"dltensor"' in repr(capsule)
    read_only = np.broadcast_to(np.float32([0, 1, 2]), (2, 3))
    np.testing.assert_array_equal(np.from_dlpack(x), read_only)
    assert_same(xlk.from_dlpack(read_only), read_only)
    with pytest.raises(BufferError, match=r"exported to the CPU, not to \(2, 0\)"):
        x.__dlpack__(dl_device=(2, 0))


def test_a_burst_of_tiny_launches_is_flushed_in_batches(monkeypatch):
    """As on every driver but PoCL, which needs no flush."""
    device = launching_device()
    queue, x, large = device._queue, xlk.ones(16, device=device), xlk.ones(2**16, device=device)
    (x + 1).numpy(), (large + 1).numpy()
    spy = mock.Mock(wraps=queue.cl_queue)
    enqueue, real = queue._enqueue, queue.cl_queue
    with monkeypatch.context() as patch:
        patch.setattr(queue, "_enqueue", lambda _, *launch: enqueue(real, *launch))
        traits = {"_flushes": True, "_gates": False, "is_shared": False}
        for name, value in {"cl_queue": spy, **traits}.items():
            patch.setattr(queue, name, value)
        for _ in range(130):
            x = x + 1
        assert spy.flush.call_count == 4 + 2
        large + 1
        assert spy.flush.call_count == 7
    assert x.numpy().tolist() == [131] * 16


def test_pocls_device_without_workers_runs_many_tiny_launches():
    if not traits.is_pocl(xlk.get_device()._cl_device):
        pytest.skip("it needs PoCL")
    code = """
import faulthandler, xlk
faulthandler.dump_traceback_later(100, exit=True)
x = xlk.zeros(4)
for _ in range(200):
    x += 1
print(x.device.name, x.tolist())
"""
    name, *_, last = run_python("-c", code, POCL_DEVICES="basic", XLK_DEVICE=None).split()
    assert name.startswith(("basic", "cpu-minimal")) and last == "200.0]"


def test_a_thread_that_inherits_context_variables_inherits_no_setting():
    """As every new thread does on free-threaded Python."""

    def settings():
        with xlk.profile() as own:
            xlk.jit(lambda x: x + 1)(xlk.zeros(3))
        return xlk.get_device(), programs.may_compile(), general_plans.is_warming(), own.launches

    default = xlk.get_device()
    with (
        xlk.use_device(device_with(max_group=64)),
        xlk.warming(),
        xlk.no_compile(retrace=False),
        xlk.profile() as profile,
        ThreadPoolExecutor(1) as threads,
    ):
        *found, launched = threads.submit(contextvars.copy_context().run, settings).result()
    assert found == [default, True, False]
    assert launched and not profile.launches
