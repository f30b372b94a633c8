"""What is installed, and what is advised, on systems and Pythons other than the one at hand."""

import runpy
import sys
from configparser import ConfigParser
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from tests.support import ROOT
from xlk.runtime import driver
from xlk.tools import info

INTEL = {"intel-cmplr-lib-rt", "intel-opencl-rt"}


def packages(extra, **environment):
    """The names of those that pip would install for an extra."""
    (setup := ConfigParser()).read(ROOT / "setup.cfg", "utf-8")
    wanted = map(Requirement, filter(None, setup["options.extras_require"][extra].splitlines()))
    return {x.name for x in wanted if x.marker is None or x.marker.evaluate(environment)}


@pytest.mark.parametrize(
    ("system", "machine", "cpu", "intel"),
    [
        ("linux", "x86_64", {"pyopencl"}, INTEL),
        ("linux", "aarch64", set(), set()),
        ("win32", "AMD64", set(), INTEL),
        ("win32", "ARM64", set(), set()),
        ("darwin", "x86_64", set(), set()),
        ("darwin", "arm64", set(), set()),
    ],
)
def test_drivers_are_installed_where_they_have_wheels(system, machine, cpu, intel):
    assert packages("cpu", sys_platform=system, platform_machine=machine) == cpu
    assert packages("intel", sys_platform=system, platform_machine=machine) == intel


def test_the_models_extra_leaves_out_what_python_3_10_cannot_have():
    older, newer = (packages("models", python_version=x) for x in ("3.10", "3.11"))
    assert newer - older == {"tokenizers"}


def test_the_text_example_says_which_python_it_needs(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    main = runpy.run_path(str(ROOT / "examples" / "generate.py"))["main"]
    with pytest.raises(SystemExit, match=r"needs Python 3\.11"), monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", (3, 10, 0))
        main()


@pytest.mark.parametrize(
    ("system", "advice"),
    [
        ("linux", "sudo apt-get install pocl-opencl-icd"),
        ("win32", "Intel's CPU Runtime for OpenCL"),
        ("darwin", "conda install -c conda-forge pocl pyopencl"),
    ],
)
def test_the_advice_for_a_driver_suits_the_system(monkeypatch, system, advice):
    vendors = SimpleNamespace(platform=SimpleNamespace(name="A vendor's OpenCL"))
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        hint = runpy.run_path(driver.__file__)["INSTALL_HINT"]
        remedy = info.remedy(SimpleNamespace(kind="cpu", _cl_device=vendors))
    assert advice in hint
    assert advice in (ROOT / "docs" / "reference" / "drivers.md").read_text("utf-8")
    assert ("apt-get" in hint) == ("apt-get" in remedy) == (system == "linux")
