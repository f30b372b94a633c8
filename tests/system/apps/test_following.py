"""The stabiliser of examples/stabilise.py, and examples/slow_motion.py."""

import importlib

import numpy as np
import pytest

import xlk
from tests.ops.image.motion_support import in_colour, texture
from tests.support import ROOT
from tests.system.video import clips
from xlk.tools.cli import main

pytestmark = pytest.mark.one_schedule
EXAMPLES = ROOT / "examples"


@pytest.fixture
def example(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    return importlib.import_module


def filmed(places, seed=0):
    """Views of one scene, whose top left corners are at these x and y."""
    scene = in_colour(texture(240, 400, seed))
    return [scene[y : y + 180, x : x + 240].copy() for x, y in places]


def changes(frames):
    return np.abs(np.diff(np.array(frames, float), axis=0)).mean((1, 2, 3))


SHAKY = 20 + np.random.default_rng(0).integers(-4, 5, (8, 2))


def test_a_shake_goes_and_nothing_compiles_after_the_warm_up(example):
    step, frames = example("stabilise").Stabiliser(), filmed(SHAKY)
    step.__call__.warmup(frames[0], 1.0)
    with xlk.no_compile():
        steady = [step(frame, 1.0).numpy() for frame in frames]
    assert changes(frames).mean() > 15 and changes(steady).max() < 1


def test_a_pan_is_followed_within_the_margin_and_a_cut_moves_nothing(example):
    step = example("stabilise").Stabiliser()
    for frame in filmed([(10 * k, 20) for k in range(8)]):
        step(frame, 1.0)
    window = step.window.numpy()
    np.testing.assert_allclose(window[:, 0], [0, 239 * 0.88, 239 * 0.88, 0], atol=0.01)
    for other in (*filmed([(0, 0)], seed=1), frame * 0, frame):
        step(other, 1.0)
        np.testing.assert_allclose(step.window.numpy(), window, atol=0.01)


def test_frames_between_are_those_that_were_left_out(example):
    frames = filmed([(20 + 3 * k, 20 + k) for k in range(5)])
    between = example("slow_motion").Between(xlk.asarray(frames[0]), xlk.asarray(frames[4]))
    for k, frame in enumerate(frames):
        assert np.abs(between(k / 4).numpy() - frame.astype(int))[16:-16, 16:-16].mean() < 0.5


@pytest.mark.parametrize("factor", [1, 2, 3])
def test_a_replay_falls_behind_and_catches_up(example, factor):
    step = example("slow_motion").Replay()
    frames = [xlk.full((180, 240, 3), 6 * k, xlk.uint8) for k in range(4 * factor + 1)]
    shown = [step(frame, factor, span=2)[0, 0, 0].item() for frame in frames]
    starts = [k - k % (2 * factor) for k in range(len(frames))]
    assert shown == [6 * start + 6 * (k - start) // factor for k, start in enumerate(starts)]


def test_both_as_effects_and_as_programs(example, monkeypatch):
    clips.write("in.mp4", filmed(SHAKY))
    given = changes(clips.play("in.mp4").rgb()).mean()
    for name, count, share in [("stabilise", 8, 0.3), ("slow_motion", 29, 0.6)]:
        assert main(["run", str(EXAMPLES / f"{name}.py"), "in.mp4", "-o", "run.mp4"]) == 0
        monkeypatch.setattr("sys.argv", [name, "in.mp4", "-o", "main.mp4"])
        example(name).main()
        run, whole = (clips.play(path).rgb() for path in ("run.mp4", "main.mp4"))
        assert (len(run), len(whole)) == (8, count)
        assert max(changes(run).mean(), changes(whole).mean()) < share * given
