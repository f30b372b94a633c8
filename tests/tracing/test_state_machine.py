"""Two copies of an app, one jitted and one plain, get the same changes between their frames."""

import dataclasses
import warnings

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import xlk
from tests.support import assert_same, sample

NUMBERS = st.sampled_from([0, 1, 2, -3, 0.0, -0.0, 0.5, 14.5, float("nan")])
SEEDS = st.integers(0, 3)


@dataclasses.dataclass
class Look:
    gain: float = 1.0
    inverts: bool = False

    @property
    def signed_gain(self):
        return -self.gain if self.inverts else self.gain


class App:
    def __init__(self):
        self.look, self.levels = Look(), {"lift": 0, "limits": (0.5, 1)}
        self.weights, self.background = np.full(12, 0.25, np.float32), xlk.zeros(12)
        self.mean, self.total = None, xlk.zeros(12)
        self.cut, self.frames, self.log = False, 0, []

    def _graded(self, x):
        return x * self.look.signed_gain + self.levels["lift"] * self.levels["limits"][1]

    def step(self, frame, other, amount):
        x = self._graded(xlk.asarray(frame) * self.weights + self.background * (1 - self.weights))
        if self.cut:
            self.total[...] = 0
            self.cut = False
        self.frames += 1
        self.mean = x if self.mean is None else self.mean * 0.5 + x
        result = self.mean * amount + other
        self.total += x
        self.log.append((self.frames, self.look.gain))
        frame *= 0.5
        return result


class Twins(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.apps = self.plain, self.fused = App(), App()
        self.jitted = xlk.jit(self.fused.step)

    @rule(value=NUMBERS, place=st.sampled_from(["gain", "look", "lift", "limits"]))
    def move_a_slider(self, value, place):
        for app in self.apps:
            if place == "gain":
                app.look.gain = value
            elif place == "look":
                app.look = dataclasses.replace(app.look, gain=value)
            else:
                app.levels[place] = value if place == "lift" else (0.5, value)

    @rule(which=st.sampled_from(["cut", "inverts", "mean", "log"]))
    def press_a_button(self, which):
        for app in self.apps:
            if which == "inverts":
                app.look.inverts ^= True
            else:
                setattr(app, which, {"cut": True, "mean": None, "log": []}[which])

    @rule(seed=SEEDS, name=st.sampled_from(["weights", "background"]), in_place=st.booleans())
    def change_an_array(self, seed, name, in_place):
        for app in self.apps:
            values = sample(12, seed=seed)
            if in_place:
                getattr(app, name)[...] = values
            else:
                setattr(app, name, values if name == "weights" else xlk.asarray(values))

    @rule()
    def share_a_tensor(self):
        for app in self.apps:
            app.background = app.total

    @rule(seed=SEEDS, amount=NUMBERS, calls=st.integers(1, 3))
    def run_frames(self, seed, amount, calls):
        for _ in range(calls):
            ours, theirs = sample(12, seed=seed), sample(12, seed=seed)
            other = sample(12)
            expected = self.plain.step(theirs, other, amount).numpy()
            assert_same(self.jitted(ours, other, amount), expected)
            np.testing.assert_array_equal(ours, theirs)

    @rule(method=st.sampled_from(["warmup", "explain"]))
    def look_without_running(self, method):
        getattr(self.jitted, method)(sample(12), sample(12), 1.0)

    @rule()
    def fail(self):
        try:
            self.jitted(sample(12), sample(5), 1.0)
        except ValueError:
            return
        raise AssertionError("the shapes do not fit")

    @invariant()
    def the_states_agree(self):
        for name, expected in vars(self.plain).items():
            actual = getattr(self.fused, name)
            assert type(actual) is type(expected)
            if isinstance(expected, xlk.Tensor | np.ndarray):
                np.testing.assert_array_equal(actual, expected)
            else:
                assert repr(actual) == repr(expected)


def test_jitted_and_plain_apps_agree():
    Twins.TestCase.settings = settings(max_examples=15, stateful_step_count=25)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*has been traced")
        Twins.TestCase().runTest()
