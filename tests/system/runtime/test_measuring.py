"""The default device is chosen by a probe. In most of these tests a script stands for it."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pyopencl
import pytest

import xlk
from tests.support import run_python
from tests.system.runtime.needs import linux_only, need_only_pocl
from tests.system.runtime.test_other_setups import Disguised
from xlk.runtime import measuring, selection
from xlk.tools import cli, probe

pytestmark = pytest.mark.one_schedule

# It notes which device it was started for, and does what its folder's plan says for that one.
ACTOR = """
import json, os, pathlib, sys, time
folder, index = pathlib.Path(sys.argv[1]), os.environ["XLK_DEVICE"]
with open(folder / "starts", "a") as starts:
    starts.write(index)
def say(**facts):
    print("a driver's own line\\nxlk says:", json.dumps(facts), flush=True)
say(started=True)
exec(json.loads((folder / "plan").read_text())[int(index)])
"""
FAST, SLOW = "say(seconds=0.002)", "say(seconds=0.024)"
WRONG, SHORT = "say(wrong='wrong values')", "say(error='out of memory')"


class Machine:
    """A GPU and a CPU, both of which are the real device in disguise."""

    def __init__(self, folder, patch):
        self.folder, self.patch, self.real = folder, patch, xlk.get_device()._cl_device
        patch.setenv("XLK_CACHE_DIR", str(folder))
        patch.delenv("XLK_DEVICE", raising=False)
        patch.setattr(selection, "fault", lambda device: None)
        patch.setattr(measuring, "_command", lambda: [sys.executable, "-Sc", ACTOR, str(folder)])

    def start(self, *plan, names=("A card", "A processor"), **attributes):
        """As a new process would. Gives the default's kind, and the indices that were probed."""
        (self.folder / "plan").write_text(json.dumps(plan))
        (starts := self.folder / "starts").write_text("")
        kinds = {"A card": pyopencl.device_type.GPU, "A processor": pyopencl.device_type.CPU}
        found = [Disguised(self.real, name=x, type=kinds[x], **attributes) for x in names]
        self.patch.setattr(selection, "_devices", list(map(xlk.Device, found)))
        self.patch.setattr(selection, "_verdicts", None)
        self.patch.setattr(selection, "_default", None)
        return xlk.get_device().kind, starts.read_text()

    def wait_a_day(self):
        tomorrow = time.time() + 25 * 3600
        self.patch.setattr(time, "time", lambda: tomorrow)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Machine(tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("gpu", "cpu", "default"),
    [
        (FAST, SLOW, "gpu"),
        (SLOW, FAST, "cpu"),
        ("say(seconds=0.0024)", FAST, "gpu"),
        (WRONG, SLOW, "cpu"),
        (SHORT, SLOW, "cpu"),
        ("os.abort()", SLOW, "cpu"),
        ("sys.exit()", SLOW, "cpu"),
        (FAST + "; os.abort()", SLOW, "gpu"),
    ],
)
def test_the_fastest_that_is_right_is_chosen_once(machine, gpu, cpu, default):
    assert machine.start(gpu, cpu) == (default, "01")
    assert machine.start() == (default, "")


def test_a_driver_that_hangs_is_stopped(machine, monkeypatch):
    monkeypatch.setattr(measuring, "PATIENCE_SECONDS", 2)
    assert machine.start("time.sleep(600)", SLOW) == ("cpu", "01")
    assert "stopped after 2 s" in selection.verdicts()[xlk.devices()[0]].fault


def test_nothing_is_probed_without_a_choice(machine, monkeypatch):
    assert machine.start(names=["A processor"]) == ("cpu", "")
    monkeypatch.setenv("XLK_DEVICE", "cpu")
    assert machine.start() == ("cpu", "")


def test_the_variable_overrules_a_verdict(machine, monkeypatch):
    machine.start(WRONG, FAST)
    monkeypatch.setenv("XLK_DEVICE", "gpu")
    assert machine.start() == ("gpu", "")


def test_what_makes_a_verdict_stale(machine, monkeypatch):
    machine.start(SLOW, FAST)
    assert machine.start(FAST, SLOW, driver_version="newer") == ("gpu", "01")
    assert machine.start() == ("cpu", "")
    for entry in machine.folder.glob("*/devices*"):
        entry.write_bytes(b"damaged, and the lock too" * 10)
    assert machine.start(FAST, SLOW) == ("gpu", "01")
    monkeypatch.setattr(xlk, "__version__", "9.9")
    assert machine.start(SLOW, FAST) == ("cpu", "01")


@pytest.mark.parametrize(("fault", "later"), [(SHORT, ("gpu", "0")), (WRONG, ("cpu", ""))])
def test_only_an_error_is_tried_again_after_a_day(machine, fault, later):
    machine.start(fault, SLOW)
    machine.wait_a_day()
    assert machine.start(FAST) == later


def test_equal_cards_take_one_probe_unless_it_fails(machine):
    names = "A card", "A card", "A processor"
    assert machine.start(FAST, "", SLOW, names=names) == ("gpu", "02")
    assert machine.start(WRONG, FAST, SLOW, names=names, driver_version="2") == ("gpu", "012")
    assert xlk.get_device() is xlk.devices()[1]


def test_every_device_fails(machine):
    with pytest.raises(xlk.DeviceError, match="A card: wrong values\n  A processor: out of memory"):
        machine.start(WRONG, SHORT)
    assert machine.start(FAST, SLOW) == ("gpu", "01")


def test_the_winner_may_still_fail_in_this_process(machine, monkeypatch):
    monkeypatch.setattr(selection, "fault", lambda x: "busy" if x.kind == "gpu" else None)
    assert machine.start(FAST, SLOW) == ("cpu", "01")


def test_without_a_cache_each_start_probes(machine, monkeypatch):
    monkeypatch.setenv("XLK_CACHE_DIR", "off")
    assert machine.start(WRONG, SLOW) == machine.start(WRONG, SLOW) == ("cpu", "01")


@pytest.mark.parametrize("command", [None, ["/no/such/python"], [sys.executable, "-Sc", "1 / 0"]])
def test_a_python_that_cannot_start_the_probe(machine, monkeypatch, command):
    with monkeypatch.context() as patch:
        patch.setattr(measuring, "_command", lambda: command)
        assert machine.start() == ("gpu", "")
    assert machine.start(SHORT, FAST) == ("cpu", "01")
    monkeypatch.setattr(measuring, "_command", lambda: command)
    machine.wait_a_day()
    assert machine.start() == ("cpu", "")


def test_another_frozen_app_is_not_started_again(monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    assert measuring._command() is None


def test_info_shows_and_repeats_the_probe(machine, monkeypatch, capsys):
    monkeypatch.setattr("xlk.tools.info._crashes", lambda indices: False)
    machine.start("os.abort()", FAST)
    assert cli.main(["info"]) == 0
    card, processor = capsys.readouterr().out.split("\n\n")[1:3]
    assert "probe: FAILED: the process" in card and "test kernel" not in card
    assert "[default]" in processor and "probe: 2.00 ms a frame" in processor

    (machine.folder / "plan").write_text(json.dumps([FAST, SLOW]))
    xlk.set_default_device(None)
    assert cli.main(["info", "--measure"]) == 0
    assert "A card (gpu)  [default]" in capsys.readouterr().out
    assert machine.start() == ("gpu", "")


@linux_only
def test_of_processes_that_start_at_once_one_probes(tmp_path):
    need_only_pocl()
    (tmp_path / "plan").write_text(json.dumps([f"time.sleep(1); {FAST}"] * 9))
    code = (
        "import sys, xlk.runtime.measuring as measuring, xlk\n"
        f"measuring._command = lambda: [sys.executable, '-Sc', {ACTOR!r}, {str(tmp_path)!r}]\n"
        "print(len(xlk.runtime.selection.verdicts()))"
    )
    two = {"POCL_DEVICES": "pthread pthread", "XLK_CACHE_DIR": tmp_path}
    with ThreadPoolExecutor(3) as pool:
        (count,) = set(pool.map(lambda _: run_python("-c", code, **two), range(3)))
    starts = (tmp_path / "starts").read_text()
    assert int(count) >= 2 and starts.count("0") == 1


def test_the_probe_sees_wrong_values(monkeypatch):
    monkeypatch.setenv("XLK_DEVICE", str(xlk.devices().index(xlk.get_device())))
    monkeypatch.setattr(probe, "_TIMED_SECONDS", 0)
    monkeypatch.setattr(probe, "_GATE_SECONDS", float("inf"))
    assert list(probe._verdict()) == ["seconds"]

    # The oracle is moved, which costs no compile.
    for module, name, nudge, says in (
        (probe.pictures, "blended", 4, "a filtered picture"),
        (probe.pictures, "blended", float("nan"), "a filtered picture"),
        (probe.networks, "in_numpy", 1e-3, "a network's output"),
    ):
        with monkeypatch.context() as patch:
            right = getattr(module, name)
            patch.setattr(module, name, lambda *x, f=right, by=nudge: f(*x) + by)
            assert says in probe._verdict()["wrong"]
