"""What only a fresh process shows."""

import sys

import pytest

import xlk
from tests.support import run_python

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
ADD = """
import xlk
assert (xlk.asarray([1.0, 2.0]) + 1).tolist() == [2, 3]
print(xlk.cache_info().compiles, xlk.cache_info().disk_hits)
"""


def test_importing_leaves_the_driver_alone():
    assert run_python("-c", "import sys, xlk; print('pyopencl' in sys.modules)") == "False"


def test_a_second_process_loads_binaries_and_a_damaged_one_is_rebuilt(tmp_path):
    def run():
        return run_python("-c", ADD, XLK_CACHE_DIR=tmp_path)

    assert [run(), run()] == ["1 0", "0 1"]
    for entry in tmp_path.glob("*/*"):
        entry.write_bytes(entry.read_bytes()[:-99])
    assert [run(), run()] == ["1 0", "0 1"]


def test_the_driver_compiles_nothing_unseen(tmp_path):
    if xlk.get_device().platform != "Portable Computing Language":
        pytest.skip("looks into PoCL's cache")
    code = """
import os, pathlib, xlk
for size in (1, 300, 70_000, 9_000_000):
    xlk.empty(size) + 1.5
    xlk.synchronize()
    print(len(list(pathlib.Path(os.environ["POCL_CACHE_DIR"]).rglob("xlk_kernel_add.so"))))
"""
    assert run_python("-c", code, POCL_CACHE_DIR=tmp_path).split() == ["1"] * 4


@linux_only
def test_a_home_that_cannot_be_written_to(tmp_path):
    nowhere = "/dev/null/home"
    settings = {"HOME": nowhere, "XDG_CACHE_HOME": nowhere, "TMPDIR": tmp_path}
    assert run_python("-c", ADD, XLK_CACHE_DIR="", POCL_CACHE_DIR=None, **settings) == "1 0"


@linux_only
def test_a_forked_child_gets_an_error_and_not_a_hang():
    code = """
import os, sys, xlk
x = xlk.ones(3) + 1
if not os.fork():
    for call in (lambda: x + 1, x.numpy, lambda: xlk.zeros(9999), xlk.devices, xlk.synchronize):
        try:
            call()
        except xlk.DeviceError as error:
            print("spawn" in str(error))
    sys.exit()
print(os.wait()[1], x.tolist())
"""
    assert run_python("-c", code).splitlines() == ["True"] * 5 + ["0 [2.0, 2.0, 2.0]"]


@linux_only
def test_an_address_space_limit_is_a_clean_error():
    if xlk.get_device().kind != "cpu":
        pytest.skip("limits host memory")
    code = """
import resource, xlk
x = xlk.ones(9)
xlk.synchronize()
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**27,) * 2)
try:
    xlk.ones(2**26)
except xlk.OutOfMemoryError:
    print(xlk.ones(2).tolist())
"""
    assert run_python("-c", code) == "[1.0, 1.0]"


@linux_only
def test_a_signal_interrupts_a_wait():
    if xlk.get_device().kind != "cpu":
        pytest.skip("would hang a display")
    code = """
import os, signal, xlk
forever = "for (volatile int i = 1; i;) O = I0"
signal.signal(signal.SIGALRM, signal.default_int_handler)
x = xlk.any_wise(forever, 1)
signal.alarm(1)
try:
    x.numpy()
except KeyboardInterrupt:
    print("interrupted", flush=True)
    os._exit(0)
"""
    assert run_python("-c", code) == "interrupted"


def test_exit_with_work_queued():
    code = "import xlk\nx = xlk.ones(2**20)\nfor _ in range(200): x = x + 1\nprint('queued')"
    assert run_python("-c", code) == "queued"


def test_held_launches_never_leave_a_waiter_stuck():
    code = """
import concurrent.futures, xlk
def count(times):
    x = xlk.zeros(8)
    for _ in range(times):
        x = x + 1
    return x
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    totals = pool.map(lambda n: count(n).numpy()[0] if n % 2 else count(n) is None, range(150))
    print(sum(totals) == sum(range(1, 150, 2)))
print(count(20).to_pyopencl().get()[0])
count(20)
xlk.get_device().queue.finish()
"""
    assert run_python("-c", code).split() == ["True", "20.0"]


def test_info():
    output = run_python("-m", "xlk", "info")
    assert f"{xlk.get_device().name} ({xlk.get_device().kind})  [default]" in output
    assert "test kernel: ok" in output


def test_no_driver_says_what_to_install():
    code = """
import sys, xlk.cli, xlk.runtime.driver
xlk.runtime.driver.list_devices = list
sys.exit(xlk.cli.main(["info"]))
"""
    assert "apt-get install pocl-opencl-icd" in run_python("-c", code, status=1)
