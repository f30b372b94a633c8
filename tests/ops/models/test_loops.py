"""Loop, Scan and sequences, against NumPy."""

import pickle
import signal

import numpy as np
import pytest

import xlk
from tests.model_files.onnx_files import load, proto
from tests.support import assert_same, counting, sample, strided, watch_reads
from xlk.models.evaluation import PlacedGraph

pytestmark = pytest.mark.one_schedule

FRAMES, ZEROS = sample((5, 3)), np.zeros(3, np.float32)
NUMBERS = {"half": np.float32(0.5), "zero": np.int64(0), "one": np.int64(1), "yes": np.array(True)}
# A running average of the frames, as PyTorch exports one that is gathered in a list.
AVERAGE = """
    shape = Shape(x)  count = Gather(shape, zero)  none = SequenceEmpty()
    last, all = Loop(count, yes, start, none) <
        body = turn (int64 i, bool go, float[3] old, seq(float[3]) kept)
            => (bool on, float[3] new, seq(float[3]) longer) {
            frame = Gather(x, i)  sum = Add(old, frame)  new = Mul(sum, half)
            longer = SequenceInsert(kept, new)  on = Identity(yes)
        }>
    y = ConcatFromSequence <axis = 0, new_axis = 1> (all)
"""
COUNTED = """
    y, steps = Loop(count, "", x) <body = turn (int64 i, bool go, float[3] old)
        => (bool go, float[3] new, float[3] old) { new = Add(old, half) }>
"""


def averages(frames, state=ZEROS):
    return np.stack([state := (state + frame) * np.float32(0.5) for frame in frames])


@pytest.fixture
def reads(monkeypatch):
    """Has an entry for each time that the host waits for a tensor's values."""
    return watch_reads(monkeypatch)


def test_a_loop_over_frames_is_unrolled_and_fused(reads):
    model = load(proto("float[N, 3] x", AVERAGE, start=ZEROS, **NUMBERS))
    for each in (model, pickle.loads(pickle.dumps(model)), xlk.jit(model, pure=True)):
        assert_same(each(FRAMES), averages(FRAMES))
    assert_same(model(strided(FRAMES[:2] * np.nan)), averages(FRAMES[:2] * np.nan))
    x = xlk.asarray(FRAMES)
    reads.clear()
    with counting() as counts, xlk.no_compile(retrace=False):
        model(x)
    assert counts.launches <= len(FRAMES) + 1
    assert not reads


@pytest.mark.parametrize("count", [-1, 0, 1, 4])
def test_a_count_may_be_an_input(count):
    file = proto("float[3] x, int64 count", COUNTED, "float[] y, float[] steps", **NUMBERS)
    y, steps = load(file)(ZEROS, count)
    expected = np.arange(max(count, 0) + 1, dtype=np.float32)[:, None] / 2 + ZEROS
    assert_same(y, expected[-1])
    assert_same(steps, expected[:-1])


def test_a_long_loop_is_launched_turn_by_turn_without_a_wait(reads, monkeypatch):
    monkeypatch.setattr("xlk.models.evaluation._MAX_UNROLLED_NODES", 6)
    model = load(proto("float[N, 3] x", AVERAGE, start=ZEROS + 1, **NUMBERS))
    x, expected = xlk.asarray(FRAMES), averages(FRAMES, ZEROS + 1)
    model(x)
    reads.clear()
    with xlk.no_compile(retrace=False):
        y = model(x)
    assert not reads
    assert_same(y, expected)
    with monkeypatch.context() as patch:  # only the first turn goes through the body's nodes
        seen, apply = [], PlacedGraph._apply
        patch.setattr(
            PlacedGraph, "_apply", lambda *a, **k: (seen.append(a[1].op), apply(*a, **k))[1]
        )
        assert_same(model(x * 2), averages(FRAMES * 2, ZEROS + 1))
    assert seen.count("Mul") == 1
    assert_same(xlk.jit(lambda x: model(x * 1.0) * 1.0)(x), expected)


def test_the_data_may_end_a_loop(reads):
    body = """
    total, y = Loop("", yes, zero, x) <body = turn (int64 i, bool go, int64 n, float[] old)
        => (bool on, int64 more, float[] new) {
        new = Mul(old, half)  top = ReduceMax <keepdims = 0> (new)  on = Greater(top, half)
        more = Add(n, one)
    }>"""
    model = load(proto("float[N] x", body, "int64 total, float[] y", **NUMBERS))
    for top, turns in [(8, 4), (0, 1), (np.nan, 1)]:
        x = np.full(5000, top, np.float32)
        reads.clear()
        total, y = model(x)
        assert len(reads) == turns
        assert total.item() == turns
        assert_same(y, x / 2**turns)


def test_a_counter_may_end_a_loop_and_decide_a_shape_and_loops_nest():
    body = """
    n, y = Loop("", yes, zero, x) <body = outer (int64 i, bool go, int64 a, float[] old)
        => (bool on, int64 b, float[] new) {
        b = Add(a, one)  on = Less(b, limit)
        new = Loop(b, yes, old) <body = inner (int64 j, bool still, float[] part)
            => (bool still, float[] longer) { longer = Concat <axis = 0> (part, x) }>
    }>"""
    model = load(proto("float[3] x, int64 limit", body, "int64 n, float[] y", **NUMBERS))
    n, y = xlk.jit(lambda x: model(x, 2), pure=True)(FRAMES[0])
    assert n.item() == 2
    assert_same(y, np.tile(FRAMES[0], 4))


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="it needs a timer's signal")
@pytest.mark.parametrize("step", ["Add(old, half)", "Identity(old)"])
def test_an_endless_loop_stops_at_ctrl_c(step):
    body = f"""y = Loop("", yes, x) <body = turn (int64 i, bool go, float[3] old)
        => (bool go, float[3] new) {{ new = {step} }}>"""
    model = load(proto("float[3] x", body, **NUMBERS))
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 1)
            model(ZEROS)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
    assert_same(xlk.asarray(ZEROS) + 0.5, ZEROS + 0.5)


SCAN = """last, y = Scan <num_scan_inputs = 1, {}
    body = turn (float[3] old, float[3] frame) => (float[3] new, float[3] new) {{
        sum = Add(old, frame)  new = Mul(sum, half) }}> ({}start, x)"""


def test_scan_takes_any_axis_and_direction():
    ways = "scan_input_axes = [-1], scan_input_directions = [1], scan_output_axes = [1], "
    body = SCAN.format(ways + "scan_output_directions = [1],", "")
    model = load(proto("float[3] start, float[3, N] x", body, "float[] last, float[] y", **NUMBERS))
    last, y = model(ZEROS, FRAMES.T)
    assert_same(last, averages(FRAMES[::-1])[-1])
    assert_same(y, averages(FRAMES[::-1])[::-1].T)
    assert model(ZEROS, FRAMES.T[:, :0])[1].shape == (3, 0)


def test_the_scan_of_opset_8_has_a_batch():
    file = proto("float[2, 3] start, float[] x", SCAN.format("", '"", '), opset=8, **NUMBERS)
    x, start = np.stack([FRAMES[:2], FRAMES[2:4]]), FRAMES[3:]
    assert_same(load(file)(start, x), np.stack(list(map(averages, x, start))))


def test_sequences_are_lists_as_inputs_and_outputs():
    body = """
    rows = SplitToSequence <keepdims = 0> (x)  fewer = SequenceErase(rows, one)
    first = SequenceAt(given, zero)  more = SequenceInsert(fewer, first, zero)
    y = SequenceMap(more, half) <body = each (float[3] row, float gain) => (float[3] scaled) {
        scaled = Mul(row, gain) }>
    n = SequenceLength(given)  same = Identity(given)
    """
    outputs = "seq(float[3]) y, int64 n, seq(float[3]) same"
    model = load(proto("float[3, 3] x, seq(float[3]) given", body, outputs, **NUMBERS))
    assert "'given': a list of float32 (3,)" in repr(model)
    for each in (model, pickle.loads(pickle.dumps(model)), xlk.jit(model)):
        for given in ([FRAMES[4]], [FRAMES[3], FRAMES[4]]):
            y, n, same = each(FRAMES[:3], given)
            assert (type(y), n.item()) == (list, len(given))
            np.testing.assert_equal([x.numpy() * 2 for x in y], [given[0], FRAMES[0], FRAMES[2]])
            np.testing.assert_equal([x.numpy() for x in same], given)
    with pytest.raises(TypeError, match="'given' is a ndarray, not a list"):
        model(FRAMES[:3], FRAMES)


def test_a_sequence_of_extents_is_a_shape():
    body = """shape = Shape(x)  parts = SplitToSequence(shape, one)  a = SequenceAt(parts, zero)
    b = SequenceAt(parts, one)  turned = SequenceConstruct(b, a)
    new = ConcatFromSequence <axis = 0> (turned)  y = Reshape(x, new)"""
    assert_same(load(proto("float[M, N] x", body, **NUMBERS))(FRAMES), FRAMES.reshape(3, 5))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("s = SequenceConstruct(x) y = SequenceAt(s, one)", "position 1 is out of range for 1"),
        ("s = SequenceEmpty() y = ConcatFromSequence <axis = 0> (s)", "the sequence is empty"),
        ("s = SequenceConstruct(x) y = Relu(s)", "Relu .* operand 0 cannot be a sequence"),
        ("y = SequenceAt(x, zero)", "SequenceAt .* operand 0 must be a sequence"),
        ("y = Loop(one, yes, x)", "it needs a body"),
        ("y = Loop(one, yes, x) <body = b (int64 i) => (bool yes) {}>", "it and its body differ"),
        ("y = Scan <body = b (float a) => (float a) {}> (x)", "it and its body differ"),
        (
            "y = Loop(one, yes) <body = b (int64 i, bool c) => (bool c, float d) { d = Det(x) }>",
            "Det, in the Det node",
        ),
    ],
)
def test_what_does_not_fit_names_its_node(body, cause):
    with pytest.raises(xlk.ModelError, match=cause):
        load(proto("float[3] x", body, **NUMBERS))(ZEROS)
