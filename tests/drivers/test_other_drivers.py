"""The catalogue gives the default driver's values on the others, and is clean under Oclgrind."""

import json
import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

from tests.drivers import VARIABLES
from tests.drivers.catalogue import CALLS
from tests.drivers.planning import CPU, GPU
from tests.support import ROOT, run_python
from xlk.core import dtypes

pytestmark = pytest.mark.drivers

RESAMPLED = ("image.gaussian_blur", "image.resize/linear", "image.warp", "image.clahe")


@dataclass
class Run:
    """The default driver, and how to start a process on it."""

    traits: dict = field(default_factory=dict)
    name = ""  # part of the driver's name and version

    def launcher(self, folder):
        return []

    def variables(self, folder):
        return {}

    def python(self, folder, *arguments):
        """Runs Python on this driver, and gives what the driver logged."""
        done = subprocess.run(
            [*self.launcher(folder), sys.executable, *arguments],
            cwd=ROOT,
            env=VARIABLES | self.variables(folder),
            capture_output=True,
            text=True,
            timeout=1800,
        )
        if self.name and "unknown target CPU" in done.stderr:
            pytest.skip("this CPU is newer than the driver's compiler")
        assert done.returncode == 0, done.stderr[-2000:]
        return log.read_text() if (log := folder / "log").exists() else ""

    def record(self, folder):
        path = folder / "results.npz"
        log = self.python(folder, "-m", "tests.drivers.record", path, json.dumps(self.traits))
        with np.load(path) as results:
            assert self.name in str(results["driver"])
            return dict(results, log=log)


def require_x86():
    if platform.machine() != "x86_64":
        pytest.skip("the driver is built for x86-64 alone")


class Wheel(Run):
    name = "Portable Computing Language 3.0"

    def variables(self, folder):
        require_x86()
        return {"OCL_ICD_VENDORS": str(folder), "XLK_DEVICE": ""}  # hides the system's drivers


class Intel(Run):
    name = "Intel(R) OpenCL"

    def variables(self, folder):
        require_x86()
        library = Path(sys.prefix, "lib", "libintelocl.so")
        assert library.exists(), "install the `intel` extra"
        return {"OCL_ICD_VENDORS": str(library), "XLK_DEVICE": self.name}


@dataclass
class Oclgrind(Run):
    max_group: int = 256
    name = "Oclgrind"

    def launcher(self, folder):
        assert shutil.which("oclgrind"), "install oclgrind"
        options = ["--data-races", "--max-wgsize", str(self.max_group), "--log", folder / "log"]
        if self.traits["is_cpu"]:
            # Oclgrind lacks several of LLVM's intrinsics, and misreads some optimised code. These
            # keep the optimiser and the templates from making either.
            options += ["--build-options", "-cl-opt-disable -U__clang__"]
        return ["oclgrind", *options]

    def variables(self, folder):
        return {"XLK_DEVICE": self.name}


RUNS = {
    "default": Run(),
    "wheel": Wheel(),
    "intel": Intel(),
    "oclgrind-cpu": Oclgrind(CPU),
    "oclgrind-gpu": Oclgrind(GPU),
    "oclgrind-gpu-64": Oclgrind(GPU, max_group=64),
    "oclgrind-gpu-1": Oclgrind(GPU, max_group=1),
}


@pytest.fixture(scope="module")
def recorded(request, tmp_path_factory):
    """A future for the default driver's results, and for those of each selected run."""
    specs = (getattr(item, "callspec", None) for item in request.session.items)
    chosen = {"default", *(spec.params.get("run") for spec in specs if spec)}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        yield {
            name: pool.submit(run.record, tmp_path_factory.mktemp(name))
            for name, run in RUNS.items()
            if name in chosen
        }


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("run", list(RUNS)[1:])
def test_values(run, name, recorded):
    actual, expected = (recorded[each].result()[name] for each in (run, "default"))
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), actual
    # Schedules sum in different orders, which can also tip the rounding of a pixel.
    error = 1e-5 * np.abs(expected).max() if dtypes.is_float(expected.dtype) else 0
    if name.removeprefix("general/").startswith(RESAMPLED) and not error:
        error = 1
        assert abs(actual.mean() - expected.mean()) < 0.1
    if name.endswith("resize/halves"):  # a quarter are ties, which a GPU rounds to even
        error = 1
    if name.startswith("image.optical_flow"):  # rounding may tip a choice between two like flows
        error = 0.02
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=error)


@pytest.mark.parametrize("run", [name for name in RUNS if name.startswith("oclgrind")])
def test_no_race_or_bad_access(run, recorded):
    log = recorded[run].result()["log"]
    assert not log, log[:4000]


def test_every_tuning_candidate_is_clean_under_oclgrind(tmp_path):
    log = RUNS["oclgrind-gpu"].python(
        tmp_path, "-m", "tests.system.tuning.candidates", json.dumps(GPU)
    )
    assert not log, log[:4000]


BROKEN = '''
import xlk
from tests.drivers.record import allocate_exactly

allocate_exactly()
for body in (
    """{{ y.store("i + 1", value="i") }};""",
    """{{ y.store("0", value="i") }};""",
    """if (i % 2) barrier(CLK_GLOBAL_MEM_FENCE); {{ y.store("i", value="i") }};""",
):
    broken = xlk.kernel("int i = get_global_id(0);" + body, inputs=[], outputs=["y"])
    broken(shape=(4,), dtype=xlk.int32, grid=(4,), local=(4,)).numpy()
'''


@pytest.mark.parametrize("simulator", ["oclgrind-cpu", "oclgrind-gpu"])
def test_broken_kernels_are_caught(simulator, tmp_path):
    log = RUNS[simulator].python(tmp_path, "-c", BROKEN)
    for fault in "Invalid write", "data race", "divergence":
        assert fault in log


def test_a_simulated_gpu_loses_to_the_cpu(tmp_path):
    shutil.copy("/etc/OpenCL/vendors/pocl.icd", tmp_path)
    (tmp_path / "gpu.icd").write_text(str(next(Path("/usr/lib/oclgrind").glob("*-icd.so"))))
    setting = {"OCL_ICD_VENDORS": tmp_path, "XLK_CACHE_DIR": tmp_path, "XLK_DEVICE": None}
    simulator, *others = run_python("-m", "xlk", "info", **setting).split("\n\n")[1:]
    assert "Oclgrind Simulator (gpu)\n" in simulator and "probe: " in simulator
    assert any("(cpu)  [default]" in x and "with the right values" in x for x in others)
