"""A jitted function reads and leaves Python state as the plain one does."""

import collections
import configparser
import contextvars
import copy
import cProfile
import dataclasses
import enum
import functools
import itertools
import json
import math
import operator
import queue
import sys
import threading
import types
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import xlk
from tests.support import assert_same, counting, sample, traces

A = sample(12)
GAIN = 2.0


@dataclasses.dataclass
class Settings:
    gain: float = 2.0

    @property
    def strength(self):
        return self.gain

    def scaled(self, x):
        return x * self.gain


@dataclasses.dataclass(slots=True)
class Slotted:
    gain: float = 2.0


class Proxy:
    def __init__(self, values):
        self._values = values

    def __getattr__(self, name):
        return self._values[name]


def setter(target, name="gain"):
    return functools.partial(setattr, target, name)


def helper(x):
    return x * GAIN


def matched(settings):
    match settings:
        case Settings(gain):
            return gain


def ways_to_read():
    """Each gives a function that multiplies by a setting, and a function that sets that."""

    def attribute(read):
        settings = Settings()
        return lambda x: x * read(settings), setter(settings)

    def item(container, key, read):
        return lambda x: x * read(container), functools.partial(container.__setitem__, key)

    yield "attribute", *attribute(lambda s: s.gain)
    yield "property", *attribute(lambda s: s.strength)
    yield "getattr", *attribute(lambda s: getattr(s, "".join("gain")[:2] + "in"))
    yield "vars", *attribute(lambda s: max(vars(s).values()))
    yield "asdict", *attribute(lambda s: sum(dataclasses.asdict(s).values()))
    yield "astuple", *attribute(lambda s: dataclasses.astuple(s)[0])
    yield "copy", *attribute(lambda s: copy.copy(s).strength)
    yield "attrgetter", *attribute(operator.attrgetter("gain"))
    yield "match", *attribute(matched)
    yield "format", *attribute(lambda s: float("{0.gain}".format(s)))  # noqa: UP030, UP032
    yield "json", *attribute(lambda s: json.loads(json.dumps(s.gain)))
    yield "type", *attribute(lambda s: s.gain if type(s.gain) in (int, float) else 0)
    yield "isinstance", *attribute(lambda s: s.gain if isinstance(s.gain, int | float) else 0)
    yield "dict", *item({"g": 2.0}, "g", lambda p: p["g"])
    yield "get", *item({}, "g", lambda p: p.get("g", 2.0))
    yield "values", *item({"g": 2.0}, "g", lambda p: sum(p.values()))
    yield "list", *item([1.0, 2.0], 1, lambda p: p[-1])
    yield "table", *item([2.0] * 100, 99, lambda p: p[-1])
    yield "deque", *item(collections.deque([2.0]), 0, lambda p: p[0])
    yield "chain map", *item(collections.ChainMap({}, {"g": 2.0}), "g", lambda p: p["g"])
    yield "array", *item(np.full(3, 2.0), 1, lambda p: float(p[1]))

    deep = SimpleNamespace(parts=[{"look": Settings()}])
    yield "chain", lambda x: x * deep.parts[0]["look"].gain, setter(deep.parts[0]["look"])
    owner = SimpleNamespace(settings=Settings(), pair=(0, 2.0))
    yield (
        "replaced",
        lambda x: x * owner.settings.gain,
        lambda g: setattr(owner, "settings", Settings(g)),
    )
    yield "tuple", lambda x: x * owner.pair[1], lambda g: setattr(owner, "pair", (0, g))
    yield "method", (settings := Settings()).scaled, setter(settings)
    yield "partial", functools.partial(Settings.scaled, other := Settings()), setter(other)
    third = Settings()
    yield "default", lambda x, s=third: x * s.gain, setter(third)
    slotted, kind = Slotted(), type("Config", (), {"gain": 2.0})
    yield "slots", lambda x: x * slotted.gain, setter(slotted)
    instance, shadowed = kind(), type("Config", (), {"gain": 2.0})()
    yield "class", lambda x: x * instance.gain, setter(kind)
    yield "shadowed", lambda x: x * shadowed.gain, setter(shadowed)
    proxy = Proxy(values := {"gain": 2.0})
    yield "__getattr__", lambda x: x * proxy.gain, functools.partial(values.__setitem__, "gain")
    module = types.ModuleType("xlk_test_config")
    module.gain = 2.0
    yield "module", lambda x: x * module.gain, setter(module)
    yield "helper's global", lambda x: helper(x), functools.partial(globals().__setitem__, "GAIN")
    reference = weakref.ref(alive := Settings())
    yield "weakref", lambda x: x * reference().gain, setter(alive)
    variable = contextvars.ContextVar("gain", default=2.0)
    yield "context", lambda x: x * variable.get(), variable.set
    local = threading.local()
    yield "thread", lambda x: x * getattr(local, "gain", 2.0), setter(local)
    singleton = functools.lru_cache(lambda: Settings())
    yield "singleton", lambda x: x * singleton().gain, lambda g: setattr(singleton(), "gain", g)
    parser = configparser.ConfigParser()
    parser.read_dict({"look": {"gain": 2.0}})
    yield (
        "ini",
        lambda x: x * parser.getfloat("look", "gain"),
        lambda g: parser.set("look", "gain", str(g)),
    )
    gain = 2.0

    def rebind(value):
        nonlocal gain
        gain = value

    yield "cell", lambda x: x * gain, rebind


@pytest.mark.parametrize("way", [name for name, _, _ in ways_to_read()])
def test_a_setting_is_not_frozen(way, monkeypatch):
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    function, change = next(rest for name, *rest in ways_to_read() if name == way)
    jitted = xlk.jit(function)
    assert_same(jitted(A), A * 2)
    for gain in (5.0, 3, 0.5, 2.0):
        change(gain)
        assert_same(jitted(A), A * np.float32(gain))
    count = traces(jitted)
    jitted(A)
    assert traces(jitted) == count


def test_a_module_that_the_function_imports_is_watched(tmp_path, monkeypatch):
    (tmp_path / "xlk_test_look.py").write_text("gain = 2.0\nimported = []\nimported.append(1)\n")
    monkeypatch.syspath_prepend(tmp_path)

    @xlk.jit
    def f(x):
        from xlk_test_look import gain

        return x * gain

    assert_same(f(A), A * 2)
    module = sys.modules["xlk_test_look"]
    module.gain = 4.0
    assert_same(f(A), A * 4)
    assert sys.modules.pop("xlk_test_look").imported == [1]


class Mode(enum.Enum):
    HALF, DOUBLE = 0.5, 2.0


def test_modes_flags_and_objects_that_are_keys():
    left, right, event = Proxy({}), Proxy({}), threading.Event()
    state = SimpleNamespace(mode=Mode.HALF, side=left, gains={left: 1.0, right: 4.0}, on=set())

    def f(x):
        extra = (8.0 if event.is_set() else 1.0) * (2.0 if "more" in state.on else 1.0)
        return x * (state.mode.value * state.gains[state.side] * extra)

    jitted = xlk.jit(f)
    for change in (
        lambda: None,
        lambda: setattr(state, "mode", Mode.DOUBLE),
        lambda: setattr(state, "side", right),
        event.set,
        lambda: state.on.add("more"),
    ):
        change()
        assert_same(jitted(A), f(A))


def test_what_the_function_does_not_read_does_not_retrace():
    state = SimpleNamespace(gain=2.0, title="", values={"g": 1.0, "name": ""})
    f = xlk.jit(lambda x: x * (state.gain * state.values["g"]))
    for text in "abc":
        state.title = state.values["name"] = state.values[text] = text
        assert_same(f(A), A * 2)
    assert traces(f) == 1


def test_dataclass_and_namespace_arguments():
    @dataclasses.dataclass(frozen=True)
    class Inputs:
        frame: object
        settings: Settings
        count: int = 12

    f = xlk.jit(lambda i: i.frame[: i.count] * (i.settings.gain if i.settings.gain > 1 else 1.0))
    for kind in (Inputs, SimpleNamespace):
        for gain in (2.0, 3, 4.5):
            given = kind(frame=A * gain, settings=Settings(gain), count=12)
            assert_same(f(given), A * gain * np.float32(gain))
            assert type(given.frame) is np.ndarray
    assert traces(f) == 2
    assert_same(f(Inputs(A, Settings(0.5), 5)), A[:5])


def test_static_and_callable_arguments_are_watched_too():
    settings = Proxy({"gain": 2.0})
    f = xlk.jit(lambda x, s, g: g(x) * s.gain, static="s")
    method = (other := Settings()).scaled
    assert_same(f(A, settings, method), A * 4)
    settings._values["gain"], other.gain = 4.0, 8.0
    assert_same(f(A, settings, other.scaled), A * 32)


class Accumulator:
    def __init__(self):
        self.total, self.cut, self.frames, self.log = xlk.zeros(12), False, 0, []

    @xlk.jit
    def in_place(self, x):
        if self.cut:
            self.total[...] = 0
            self.cut = False
        self.total += x
        return self.total * 1.0

    @xlk.jit
    def rebound(self, x, other):
        self.total = self.total + x
        self.frames += 1
        self.log.append(self.frames)
        return self.total + other


def test_a_flag_that_the_function_clears():
    state, seen = Accumulator(), []
    for frame in range(1, 6):
        state.cut |= frame <= 2
        seen.append(state.in_place(np.full(12, frame, np.float32)).numpy()[0])
    assert seen == [1, 2, 5, 9, 14]


def test_stored_tensors_counters_and_logs_replay():
    state, kept = Accumulator(), []
    for _ in range(4):
        state.rebound(A, A)
        kept.append(state.total)
    assert (state.frames, state.log, traces(state.rebound)) == (4, [1, 2, 3, 4], 1)
    assert {type(x) for x in (state.frames, *state.log)} == {int}
    assert_same(kept[1], A + A)
    assert_same(kept[3], A + A + A + A)


def test_warmup_explain_and_a_failure_leave_the_state():
    state = Accumulator()
    state.cut, total = True, state.total
    total[...] = A
    for method, arguments in ((state.rebound, (A, A)), (state.in_place, (A,))):
        method.warmup(*arguments)
        method.explain(*arguments)
    assert state.log == []
    with pytest.raises(ValueError, match="add: shapes"):
        state.rebound(A, A[:5])
    assert (state.total is total, state.cut, state.frames) == (True, True, 0)
    with xlk.no_compile(retrace=False):
        assert_same(state.rebound(A, A), A + A + A)


class Smoother:
    def __init__(self):
        self.mean, self.recent = None, collections.deque(maxlen=2)

    def __call__(self, frame):
        frame = xlk.asarray(frame)
        self.mean = frame if self.mean is None else 0.9 * self.mean + 0.1 * frame
        self.recent.append(frame)
        return self.mean + self.recent[0]


def test_warmup_also_prepares_the_frames_after_the_first():
    plain, state = Smoother(), Smoother()
    jitted, frames = xlk.jit(state), [sample(12, seed=seed) for seed in range(6)]
    expected = [plain(frame).numpy() for frame in frames]
    jitted.warmup(A)
    assert (state.mean, len(state.recent)) == (None, 0)
    with xlk.no_compile(retrace=False):
        for frame, wanted in zip(frames, expected, strict=True):
            assert_same(jitted(frame), wanted)
        with counting() as counts:
            jitted(A)
    assert (counts.launches, counts.allocations) == (1, 0)


def test_results_are_new_objects_at_each_call():
    @xlk.jit
    def f(x):
        result = SimpleNamespace(y=x * 2.0, array=np.zeros(2), notes=[], slotted=Slotted(x * 2.0))
        result.itself = result
        return result

    first = f(A)
    first.array[0], first.notes[:] = 1, [1]
    second = f(A + 1)
    assert (second.array.tolist(), second.notes, second.itself is second) == ([0, 0], [], True)
    assert_same(first.y, A * 2)
    assert_same(second.slotted.gain, (A + 1) * 2)


def test_an_array_of_the_state_that_changes_in_place():
    w, frame = np.full(12, 0.25, np.float32), np.full(12, 100, np.float32)
    f = xlk.jit(lambda a, b: a * w + b * (1 - w))
    for value in (0.25, 1, 0.5, 0.75):
        w[:] = value
        assert_same(f(frame, frame), frame)
    assert traces(f) == 2


def test_arrays_of_the_state_that_the_function_writes():
    state = SimpleNamespace(counts=np.zeros(2), total=np.zeros(12, np.float32))

    @xlk.jit
    def count(x):
        state.counts[0] += 1
        return x * float(state.counts[0])

    @xlk.jit
    def add(x):
        state.total[:6] = 0
        state.total += x

    count.warmup(A)
    add.warmup(A)
    total = state.total
    for frame in (1, 2, 3):
        assert_same(count(A), A * frame)
        add(np.ones(12, np.float32))
    assert (state.total is total, total.tolist()) == (True, [1] * 6 + [3] * 6)


def test_objects_that_become_one():
    state = SimpleNamespace(a=Settings(), b=Settings(), last=xlk.asarray(A))

    @xlk.jit
    def f(x):
        state.a.gain = 4.0
        return x * (0.0 if x is state.last else state.b.gain)

    assert_same(f(xlk.asarray(A)), A * 2)
    state.b = state.a = Settings()
    assert_same(f(xlk.asarray(A)), A * 4)
    assert_same(f(state.last), A * 0)


def test_iterators_and_queues_are_consumed_once_a_call():
    numbers, waiting = itertools.count(1.0), queue.Queue()

    @xlk.jit
    def f(x):
        waiting.put(y := x * next(numbers))
        return y

    with pytest.warns(RuntimeWarning, match="an iterator or a queue"):
        for gain in range(1, 11):
            assert_same(f(A), A * gain)
            assert_same(waiting.get_nowait(), A * gain)
    assert waiting.empty()


def test_what_the_function_makes_on_first_use_survives_a_warmup():
    @functools.cache
    def table():
        return xlk.asarray(A) * 2.0

    class Lazy:
        @functools.cached_property
        def weights(self):
            return xlk.asarray(A) * 2.0

    lazy = Lazy()
    f = xlk.jit(lambda x: (x * table(), x * lazy.weights))
    f.warmup(A)
    for _ in range(3):
        for result in f(A):
            assert_same(result, A * (A * 2))
    assert_same(table(), A * 2)


def test_five_sliders_do_not_retrace():
    state = SimpleNamespace(gain=1, angle=0.0, values={"lift": 0}, pair=[1, 1])

    def f(x, level):
        x = xlk.asarray(x) * state.gain + state.values["lift"]
        return xlk.maximum(x * (math.cos(state.angle) * state.pair[1]), level)

    jitted, rng = xlk.jit(f), np.random.default_rng(0)
    for frame in range(100):
        numbers = [x / 2 if x % 2 else x // 2 for x in rng.integers(-30, 30, 5).tolist()]
        state.gain, state.angle, state.values["lift"], state.pair[1], level = numbers
        level = level if frame else 0
        assert_same(jitted(A, level), f(A, level))
    assert traces(jitted) == 2


def test_a_number_that_changes_the_dtype():
    def f(x, stops):
        return x * 2 ** round(stops)

    jitted, x = xlk.jit(f), xlk.full(12, 100, xlk.uint8)
    for stops, expected in [(0.0, np.uint8(100)), (-1.0, np.float32(50)), (1.0, np.uint8(200))]:
        assert_same(jitted(x, stops), np.full(12, expected))
    assert traces(jitted) == 2


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (lambda x, n: x**n, [2, 3, -1, 2.0]),
        (lambda x, n: xlk.clip(x, 3, n), [100, 200, 300, 7.5]),
        (lambda x, n: x + n, [1, 2, 300, -1]),
        (lambda x, n: xlk.full(3, n), [1, 2, 2.5, 2**40]),
        (lambda x, n: xlk.arange(n), [1, 2, 2.5]),
        (lambda x, n: xlk.asarray([n, 1]), [1, 2, 2.5]),
        (lambda x, n: x[n], [1, 2, 12, 2.0]),
        (lambda x, n: x * (12 // n), [1, 2, 0, 3]),
        (lambda x, n: x * ((n > 1) is True), [0, 1, 2]),
        (lambda x, n: xlk.image.blend(x[None], x[None], n), [0, 1, 2, 0.5]),
    ],
)
def test_run_time_numbers_get_the_plain_checks_and_dtypes(function, values):
    jitted, x = xlk.jit(function), xlk.asarray(sample(12, np.uint8))
    for value in values:
        try:
            expected = function(x, value).numpy()
        except (ValueError, OverflowError, IndexError, ZeroDivisionError) as error:
            with pytest.raises(type(error)):
                jitted(x, value)
        else:
            assert_same(jitted(x, value), expected)


def test_a_matrix_of_run_time_numbers():
    image, state = sample((9, 11, 3), np.uint8), SimpleNamespace(dx=0.0)
    warp = xlk.image.warp_affine
    with pytest.raises(TypeError, match=r"plain lists such as \[\[1, 0, dx\]"):
        xlk.jit(lambda x, dx: warp(x, np.float32([[1, 0, dx], [0, 1, 0]])))(image, 1.0)
    as_lists = xlk.jit(lambda x: warp(x, [[1, 0, state.dx], [0, 1, 0]]))
    as_array = xlk.jit(lambda x: warp(x, np.float32([[1, 0, state.dx], [0, 1, 0]])))
    with pytest.warns(RuntimeWarning, match=r"state\.dx keeps changing.*plain lists"):
        for step in range(10):
            state.dx = step / 4
            expected = warp(image, [[1, 0, state.dx], [0, 1, 0]]).numpy()
            assert_same(as_lists(image), expected)
            assert_same(as_array(image), expected)
    assert traces(as_lists) == 1


def test_no_compile_can_forbid_a_trace():
    state = SimpleNamespace(mode="double", frames=0)

    @xlk.jit
    def f(x):
        state.frames += 1
        return x * (2.0 if state.mode == "double" else 4.0)

    f(A)
    state.mode = "more"
    with xlk.no_compile(retrace=False), xlk.no_compile():
        with pytest.raises(xlk.CompileError, match=r"state\.mode has changed"):
            f(A)
        assert state.frames == 1
    with xlk.no_compile():
        assert_same(f(A), A * 4)


@pytest.mark.parametrize("whole", [False, True])
def test_a_setting_that_another_thread_changes_during_the_trace(whole, monkeypatch):
    values, seen, plan = {"g": 2.0}, [], xlk.tracing.recorder.sketch

    def interface():
        seen.append((isinstance(values["g"], float), values["g"] + 1))
        values["g"] = 4.0

    def interrupted(*arguments):
        if not seen:
            (thread := threading.Thread(target=interface)).start()
            thread.join()
        return plan(*arguments)

    monkeypatch.setattr(xlk.tracing.recorder, "sketch", interrupted)
    monkeypatch.setattr(xlk.tracing.attempt, "other_threads_exist", lambda: True)
    monkeypatch.setattr(xlk.tracing.record, "other_threads_exist", lambda: True)
    if whole:
        f = xlk.jit(lambda x: x * 1.0 * sum(values.values()))
    else:
        f = xlk.jit(lambda x: x * 1.0 * values["g"])
    f(A)
    assert (seen, values) == ([(True, 3.0)], {"g": 4.0})
    for gain in (8.0, 2.0, 4.0):
        values["g"] = gain
        assert_same(f(A), A * gain)
        assert values == {"g": gain}


def test_a_running_profiler_goes_on():
    def marker():
        pass

    with cProfile.Profile() as profile:
        xlk.jit(lambda x: x * GAIN)(A)
        marker()
    assert marker.__code__ in [entry.code for entry in profile.getstats()]
