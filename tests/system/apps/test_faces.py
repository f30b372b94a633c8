"""The face effect of examples/faces.py. These fetch the real models, so they run with the peers."""

import importlib

import av
import numpy as np
import pytest

import xlk
from tests.support import ROOT, run_python, watch_reads

pytestmark = pytest.mark.peers


def test_from_no_face_to_four(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    faces, scene = map(importlib.import_module, ("faces", "benchmarks.groups.faces"))
    effect = faces.load(faces.Settings())
    scenes = [scene.scene(count) for count in range(5)]
    effect.warmup(xlk.asarray(scenes[0]))
    reads = watch_reads(monkeypatch)
    for count, frame in enumerate(scenes):
        effect.settings.smoothing = 40.0 + count
        with xlk.no_compile(retrace=False):
            result = effect(xlk.asarray(frame)).numpy()
        is_green = (result == faces.GREEN).all(-1)
        columns = np.split(is_green[:, 130:-30], [60, 320, 380, 640, 700, 960, 1020], axis=1)[::2]
        assert [part.any() for part in columns] == [number < count for number in range(4)]
        changed = np.mean((result != frame).any(-1))
        assert 0.01 * count <= changed <= 0.06 * count
    assert reads == [1, frame.size] + [1, 1, frame.size] * 4


def test_the_boxes_are_steadier_than_the_detector(monkeypatch, rng):
    monkeypatch.syspath_prepend(ROOT / "examples")
    faces, scene = map(importlib.import_module, ("faces", "benchmarks.groups.faces"))
    effect, still, drawn, found = faces.load(faces.Settings()), scene.scene(2), [], []
    effect.label = lambda frame, points: drawn.append(points.numpy())
    for number in range(20):
        frame = xlk.asarray((still + rng.normal(0, 4, (720, 1280, 1))).clip(0, 255).astype("u1"))
        found.append(effect.choose(*effect.look(frame)[:3], 0.5)[0].numpy())
        effect(frame, time=number / 30)
    drawn, found = np.array(drawn)[:, :2], np.array(found)[:, :2]
    assert (drawn[:, 0, :, 0] < 320).all() and (drawn[:, 1, :, 0] > 320).all()
    assert abs(np.diff(drawn, axis=0)).mean() < 0.6 * abs(np.diff(found, axis=0)).mean()
    assert abs(drawn.mean(0) - found.mean(0)).max() < 2


def test_the_script_needs_no_opencv(tmp_path):
    start = (
        "import runpy, sys; sys.modules['cv2'] = None; runpy.run_module('faces', None, '__main__')"
    )
    path = str(tmp_path / "faces.mp4")
    arguments = "-c", start, "--frames", "3", "-o", path
    assert "3 frames" in run_python(*arguments, PYTHONPATH=f"{ROOT}:{ROOT / 'examples'}")
    with av.open(path) as video:
        assert len(list(video.decode(video=0))) == 3
