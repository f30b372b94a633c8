"""The processes that build for PoCL. Each test has an interpreter and cold caches of its own."""

import os
import pty
import subprocess
import sys
import time

import numpy as np
import pytest

from tests.model_files.tflite_files import File
from tests.support import ROOT, run_python
from tests.system.runtime.needs import linux_only, need_only_pocl

pytestmark = [linux_only, pytest.mark.one_schedule]
START = """
import os, signal, sys, threading, time, xlk
from xlk.runtime.build import building
from xlk.runtime.pocl import helpers
x = xlk.asarray([1.0, 2.0])
step = xlk.jit(lambda x: x * 3 + 1)
built_here, from_source = [], building._from_source
building._from_source = lambda *given: built_here.append(1) or from_source(*given)
def busy_helper():
    while not helpers._busy:
        time.sleep(0.001)
    return next(iter(helpers._busy)).process.pid
"""


@pytest.fixture
def run(tmp_path):
    need_only_pocl()

    def run(code, **options):
        (script := tmp_path / "app.py").write_text(START + code)
        folders = {"XLK_CACHE_DIR": "off", "POCL_CACHE_DIR": tmp_path / "pocl"}
        return run_python(script, **(folders | options))

    return run


def has_ended(pid):
    for _ in range(100):
        try:
            with open(f"/proc/{pid}/stat") as status:
                if status.read().rpartition(") ")[2].startswith("Z"):
                    return True
        except FileNotFoundError:
            return True
        time.sleep(0.02)
    return False


def test_beside_a_stream_this_process_compiles_nothing_and_the_script_runs_once(run, tmp_path):
    code = """
print("once")
step.warmup_async(x).result()
step(x)
other = threading.Thread(target=lambda: xlk.exp(x))
other.start(), other.join()
linked = lambda: len(list(__import__("pathlib").Path(os.environ["POCL_CACHE_DIR"]).rglob("*.so")))
before = linked()
print(step(x).tolist(), round(xlk.exp(x)[0].item(), 3), len(built_here), linked() - before)
"""
    assert run(code).splitlines() == ["once", "[4.0, 7.0] 2.718 0 0"]


@pytest.mark.parametrize(
    "fault",
    [
        "sys.frozen = True",
        "sys.executable = '/missing/python'",
        "helpers.Helper.start = lambda self, *job: self.process.kill()",
    ],
    ids=["frozen", "missing", "killed"],
)
def test_without_a_helper_it_builds_here(run, fault):
    code = f"{fault}\nstep.warmup_async(x).result(60)\nprint(step(x).tolist(), len(built_here))"
    assert run(code) == "[4.0, 7.0] 1"


def test_a_mistake_in_an_op_string_is_reported_from_the_background(run):
    code = (
        "print(xlk.jit(lambda x: xlk.any_wise('O = I0 + nothing', x)).warmup_async(x).exception())"
    )
    assert "undeclared identifier 'nothing'" in run(code)


@pytest.mark.parametrize(("ending", "status"), [("", 0), ("os.kill(os.getpid(), 9)", -9)])
def test_no_helper_outlives_the_program(run, ending, status):
    code = f"step.warmup_async(x)\nprint(busy_helper(), flush=True)\n{ending}"
    assert has_ended(int(run(code, status=status)))


def test_a_killed_process_has_saved_all_that_it_built(run, tmp_path):
    work = "print(step(x).tolist(), xlk.exp(x).shape, xlk.cache_info().compiles, flush=True)\n"
    kept = {"XLK_CACHE_DIR": tmp_path / "xlk"}
    assert run(work + "os.kill(os.getpid(), 9)", status=-9, **kept) == "[4.0, 7.0] (2,) 2"
    assert run(work, POCL_CACHE_DIR=tmp_path / "new", **kept) == "[4.0, 7.0] (2,) 0"

    folder, size = run_python("-m", "xlk", "cache", **kept).splitlines()
    assert folder.startswith(str(tmp_path / "xlk"))
    assert size.startswith(f"{len(os.listdir(folder))} files")
    assert os.listdir(folder)
    assert "0 files, 0.0 MiB" in run_python("-m", "xlk", "cache", "--clear", **kept)
    assert not os.listdir(folder)
    assert run_python("-m", "xlk", "cache", XLK_CACHE_DIR="off") == "the disk cache is off"


@pytest.mark.slow
def test_many_cores_build_a_long_function_in_parts(run, tmp_path):
    code = """
xlk.runtime.build.programs._STEPS_PER_BUILDER = 1
def long(x):
    for function in (xlk.negative, xlk.abs, xlk.square, xlk.floor) * 2:
        x = function(x[::-1]) + 1
        x = xlk.cumulative_sum(x, axis=0)[:9]
    return x
x = xlk.linspace(0, 0.1, 9)
del built_here[:]
result = xlk.jit(long)(x).tolist()
print(len(built_here), len(helpers._idle), result == long(x).tolist())
"""
    options = {
        "XLK_CACHE_DIR": tmp_path / "xlk",
        "POCL_MAX_PTHREAD_COUNT": 4,
        "XLK_SCHEDULE": "cpu",
    }
    assert run(code, **options) == "1 3 True"


def test_a_long_compile_is_announced_at_a_terminal_and_nowhere_else(tmp_path):
    code = "import xlk; xlk.runtime.build.notice._PATIENCE_SECONDS = 0; xlk.ones(3) + 1"
    command = [sys.executable, "-c", code]
    settings = os.environ | {"PYTHONPATH": str(ROOT), "POCL_CACHE_DIR": str(tmp_path)}
    screen, terminal = pty.openpty()
    subprocess.run(command, env=settings, stderr=terminal, check=True)
    assert os.read(screen, 999).decode().count("xlk: compiling kernels for") == 1
    assert not subprocess.run(command, env=settings, capture_output=True, check=True).stderr
    os.close(screen)
    os.close(terminal)


@pytest.mark.slow
def test_a_frozen_app(tmp_path):
    f = File()
    (tmp_path / "model").write_bytes(f.save(f.op("RELU", f.input(np.zeros(2, np.float32)))))
    (script := tmp_path / "app.py").write_text(
        "import sys, xlk\nmodel = xlk.load_model(sys.argv[1])\n"
        "model.warmup_async([0.0, 0.0]).result()\nprint((model([-1.0, 2.0]) + 1).tolist())"
    )
    places = [f"--{kind}path={tmp_path}/{kind}" for kind in ("dist", "work", "spec")]
    run_python("-m", "PyInstaller", *places, f"--paths={ROOT}", script)
    output = subprocess.check_output([tmp_path / "dist/app/app", tmp_path / "model"], text=True)
    assert output == "[1.0, 3.0]\n"

    # With two devices it starts itself again for the probe, and the app's own code runs once.
    two = {"POCL_DEVICES": "pthread pthread", "XLK_DEVICE": "", "XLK_CACHE_DIR": str(tmp_path)}
    command = [tmp_path / "dist/app/app", tmp_path / "model"]
    assert subprocess.check_output(command, text=True, env=os.environ | two) == output
    assert list(tmp_path.glob("kernels-*/devices-*"))
