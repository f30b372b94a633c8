"""`xlk check`. All its families run in tox's `oldest` environment."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import xlk
from tests.system.runtime.needs import need_cpu
from xlk.tools import cli
from xlk.tools.checking import report
from xlk.tools.samples.table import difference

# For the frame that is written around every kernel. Three of them go wrong, each in its own way.
BROKEN = """
{% if name == "kernel" %}
{{ body | replace("* 2", "* 3") }}
{% elif name == "grid_sample" %}
this is not C;
{% elif name == "softmax" %}
*(volatile __global int *)8 = 1;
{% else %}
{{ body }}
{% endif %}
"""


def test_broken_kernels_are_named_and_the_other_checks_still_run(tmp_path):
    need_cpu()
    package = shutil.copytree(Path(xlk.__file__).parent, tmp_path / "xlk")
    frame = package / "compiler" / "kernels" / "program/program.cl.j2"
    frame.write_text(frame.read_text().replace("{{ body }}", BROKEN))
    command = [sys.executable, "-m", "xlk", "check", "norms", "sampling", "templates", "transfers"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and xlk.get_device().name in done.stdout
    for line in (
        r"norms +FAILED .*\n +softmax of rows: the process crashed \(Segmentation fault\)",
        r"sampling +FAILED 2 checks .*\n +grid_sample: CompileError",
        r"templates +FAILED 2 checks .*\n +a kernel: 4,8\d\d of 4,847 values are wrong",
        r"transfers +ok",
        r"Failed: norms, sampling, templates\.",
    ):
        assert re.search(line, done.stdout), done.stdout


def test_a_process_that_hangs_is_stopped(monkeypatch):
    monkeypatch.setattr(report, "_PATIENCE_SECONDS", 0.01)
    assert report._outcome("maps", 0).faults == [
        ("at its start", "the process was stopped after 0.01 s")
    ]


def test_no_such_device_or_family(monkeypatch, capsys):
    monkeypatch.setenv("XLK_DEVICE", "abacus")
    assert cli.main(["check"]) == 1 and "no device matches 'abacus'" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        cli.main(["check", "map"])
    assert "no family 'map'; the families are transfers, maps" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("found", "expected", "says"),
    [
        ([1.0, np.nan, np.inf], [1.00001, np.nan, np.inf], None),
        ([1.0, np.nan], [1.0, 0.0], "1 of 2 values are wrong; at (1,) it gave nan for 0"),
        ([1.0, np.inf], [2.0, np.inf], "1 of 2 values are wrong; at (0,) it gave 1 for 2"),
        ([100001], [100000], "1 of 1 values are wrong; at (0,) it gave 100001 for 100000"),
        ([1], [[1]], "the shape is (1,), not (1, 1)"),
    ],
)
def test_the_comparison(found, expected, says):
    assert difference(np.array(found), np.array(expected)) == says
