"""`xlk report`. Its samples take long to compile, so most of these tests give it a tiny model."""

import getpass
import os
import pickle
import platform
import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import xlk
from tests.model_files.tflite_files import File
from xlk.runtime import measuring
from xlk.runtime.process import isolated
from xlk.tools import cli, timing
from xlk.tools.checking.report import Outcome
from xlk.tools.reporting import peers, report, subjects, worker
from xlk.tools.reporting.privacy import Censor
from xlk.tools.workloads import networks

pytestmark = pytest.mark.one_schedule


@pytest.fixture
def model(tmp_path):
    f = File()
    (folder := tmp_path / "Ada Lovelace's work").mkdir()
    path = folder / "secret plan.tflite"
    path.write_bytes(f.save(f.op("NEG", f.input(np.zeros((1, 4), np.float32), shape=(1, None)))))
    return path


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the command with no samples, peers, checks or probe. Gives its status and its file."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(subjects, "samples", lambda folder: [])
    monkeypatch.setattr(subjects, "examples", list)
    monkeypatch.setattr(peers, "installed", list)
    monkeypatch.setattr(report, "FAMILIES", [])
    monkeypatch.setattr(measuring, "probe", lambda index: measuring.Verdict(0.002))

    def run(*arguments):
        status = cli.main(["report", *map(str, arguments)])
        return status, Path("xlk-report.txt").read_text("utf-8")

    return run


def act(monkeypatch, **scripts):
    """Puts scripts in the place of the workers: `xlk0` and `xlk1` for two devices, or a peer."""

    def run(task, contender, file="", XLK_DEVICE="", **variables):
        listing = "say(index=0, text='A', cores=1); say(index=1, text='B', cores=1); say(default=1)"
        start = (
            "import json, os, shutil, sys, time\n"
            "def say(**facts): print('xlk says:', json.dumps(facts), flush=True)\n"
        )
        script = listing if task == "devices" else scripts[contender + XLK_DEVICE]
        return isolated.run([sys.executable, "-Sc", start + script, file], 2)

    monkeypatch.setattr(report, "_run", run)


def test_a_model_is_timed_and_nothing_personal_is_written(run, model, monkeypatch, capsys):
    monkeypatch.setenv("A_TOKEN", "hunter2-xyz")
    personal = [getpass.getuser(), platform.node(), str(Path.home()), str(model), "hunter2-xyz"]
    failed = Outcome("maps", "maps FAILED", [("a/b", "\n".join(f"at {x}" for x in personal))])
    monkeypatch.setattr(report.checking, "outcomes", lambda *arguments: [failed])
    monkeypatch.setattr(measuring, "probe", lambda i: measuring.Verdict(fault=f"no {model.name}"))
    device = xlk.get_device()
    index = xlk.devices().index(device)

    status, text = run(model, "--shape", "1,4", "--device", index)
    assert status == 1 and "Failures of xlk's: 2" in text
    assert device.name in text and device._cl_device.driver_version in text
    assert re.search(rf"your model 1, tflite, of \(1, 4\) ==\nxlk, device {index} +[\d.]+ ms", text)
    assert re.search(r", fast +[\d.]+ ms  0.0e\+00 from xlk", text)
    assert "maps FAILED\n  a/b:\n" + "    at <hidden>\n" * 5 in text
    for word in [*personal, "Lovelace", "secret", sys.prefix, os.getcwd()]:
        assert not re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text), word
    assert text in capsys.readouterr().out


@pytest.mark.parametrize(
    ("message", "left"),
    [
        ('File "/home/ada/my big plan/x.py", line 3', "File <hidden> line 3"),
        (r"no C:\Users\Ada King\a b\c.dll here", "no <hidden> here"),
        ("in /Users/Ada King and then", "in <hidden> and then"),
        ("../up/x.cl:3: error: a / b\nnext line", "<hidden> error: a / b\nnext line"),
        ("ADA on Engine.example.org, engine", "<hidden> on <hidden>, <hidden>"),
        ("adapter 1 of ada_2", "adapter 1 of <hidden>_2"),
        ("key=s3cr3t!, a (b).onnx, a (b)", "key=<hidden>, <hidden>, <hidden>"),
    ],
)
def test_the_censor(monkeypatch, message, left):
    variables = {"HOME": "/Users/Ada King", "KEY": "s3cr3t!", "N": "1", "EMPTY": ""}
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(getpass, "getuser", lambda: "ada")
    monkeypatch.setattr(platform, "node", lambda: "engine.example.org")
    assert Censor(["models/a (b).onnx"])(message) == left


def test_a_crash_or_a_hang_is_recorded(run, model, monkeypatch):
    monkeypatch.setattr(peers, "installed", lambda: ["LiteRT", "PyTorch"])
    act(
        monkeypatch,
        LiteRT="say(version='1.0'); say(way='CPU'); sys.exit('no luck')",
        xlk0="say(way=''); time.sleep(600)",
        xlk1="say(way=''); os.abort()",
    )
    status, text = run(model, model, "--shape", "1,4")
    first, second = text.split("== your model")[1:]
    assert re.search(r"LiteRT 1.0, CPU +FAILED\n.*status 1\n +no luck", first)
    assert re.search(r"device 0 +FAILED\n +the process was stopped", first)
    assert re.search(r"device 1 +FAILED\n +the process", first) and "PyTorch" not in first
    assert "device 0" not in second and "device 1" in second
    assert status == 1 and "Failures of xlk's: 3" in text


def test_a_device_that_cannot_run_the_probe_is_left_out(run, model, monkeypatch):
    faults = measuring.Verdict(None, "no linker", 1), measuring.Verdict(None, isolated.STOPPED)
    monkeypatch.setattr(measuring, "probe", faults.__getitem__)
    act(monkeypatch)
    status, text = run(model, "--shape", "1,4")
    assert status == 1 and "FAILED\n    no linker" in text and "your model" not in text


def test_a_wrong_value_is_marked(run, model, monkeypatch):
    (subject,) = subjects.given([model], {"": (1, 4)})
    monkeypatch.setattr(subjects, "samples", lambda _: [replace(subject, expected=[np.ones(2)])])
    Path("right").write_bytes(pickle.dumps([np.array([1, 1.0005])]))
    Path("wrong").write_bytes(pickle.dumps([np.array([1, 1.01])]))
    gives = "shutil.copy('{}', sys.argv[1]); "
    gives += "[say(way=x, seconds=1, outputs='subject') for x in ('', 'fast')]"
    act(monkeypatch, xlk0=gives.format("right"), xlk1=gives.format("wrong"))
    status, text = run()
    assert re.findall(r"ms  (\S+) from NumPy(.*)", text) == [
        ("5.0e-04", ""), ("5.0e-04", ""), ("1.0e-02", ": WRONG"), ("1.0e-02", "")
    ]  # fmt: skip
    assert status == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.onnx"], "No such file"),
        (["MODEL"], "is dynamic: give --shape"),
        (["--shape", "x=1,4"], "a model with an input 'x', and none is given"),
        (["MODEL", "-o", "MODEL"], "which is one of the models"),
        (["--device", "abacus"], "no device matches 'abacus'"),
    ],
)
def test_a_mistake_is_one_line(run, model, capsys, arguments, message):
    with pytest.raises((SystemExit, FileNotFoundError)):  # there is no report
        run(*(model if x == "MODEL" else x for x in arguments))
    assert message in capsys.readouterr().err and model.read_bytes()[4:8] == b"TFL3"


def test_the_calls_frame(tmp_path, monkeypatch):
    monkeypatch.setattr(subjects, "SAMPLES", {"tiny": lambda: networks.tiny(256, 256)})
    *_, frame = subjects.samples(tmp_path)
    (picture,) = worker._in_xlk(frame)()
    assert timing.movement(picture, *frame.expected) <= frame.tolerance
    assert timing.movement(frame.frame, *frame.expected) > 10 * frame.tolerance


@pytest.mark.peers
def test_the_peers_agree_with_numpy(tmp_path, model):
    (own,) = subjects.given([model], {"": (1, 4)})
    own, ran = replace(own, expected=[-x for x in own.inputs.values()]), set()
    for subject in [*subjects.samples(tmp_path), own]:
        for name in peers.installed():
            if (peer := peers.PEERS[name]).formats & subject.formats:
                (found,) = worker._in_peer(
                    subject, dict(peer.ways(peer.imported(), subject))["CPU"]
                )()
                assert timing.movement(found, *subject.expected) <= subject.tolerance, name
                ran.add(name)
    assert ran >= {"ONNX Runtime", "LiteRT", "PyTorch", "OpenCV"}


@pytest.mark.parametrize(
    ("found", "expected", "moved"),
    [
        ([1, np.nan, np.inf, 4], [2, np.nan, np.inf, 4], 0.25),
        ([1, np.nan], [1, 2], np.inf),
        ([[1]], [1], np.inf),
        ([0.5], [0], 0.5),
        ([], [], 0),
    ],
)
def test_movement(found, expected, moved):
    assert timing.movement(np.array(found), np.array(expected)) == moved
