"""A loaded model: its inputs, plans, memory and pickles, eagerly and inside `jit`."""

import gc
import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import xlk
from tests.model_files.onnx_files import assert_like_reference, load, proto, reference
from tests.support import assert_same, counting, device_with, plans, sample, strided

LAST, FIRST = "Transpose <perm = [0, 2, 3, 1]>", "Transpose <perm = [0, 3, 1, 2]>"
# Two layers, in the pieces in which a converter from TensorFlow would write them.
NETWORK = proto(
    "float[N, H, W, 16] x",
    f"""
    padded = Pad(x, pads)  a = {FIRST}(padded)  b = Conv(a, w1)
    c = BatchNormalization(b, gain, bias, mean, variance)  d = {LAST}(c)  e = Relu(d)
    f = {FIRST}(e)  g = Conv <pads = [1, 1, 1, 1]> (f, w2, bias)  h = {LAST}(g)  i = Relu(h)
    shape = Shape(i)  batch = Slice(shape, zero, one)  flat = Concat <axis = 0> (batch, rest)
    y = Reshape(i, flat)
    """,
    "float[N, P, 16] y",
    pads=np.int64([0, 1, 1, 0] * 2), w1=(16, 16, 3, 3), w2=(16, 16, 3, 3), gain=(16,), bias=(16,),
    mean=(16,), variance=np.full(16, 2, np.float32), zero=np.int64([0]), one=np.int64([1]),
    rest=np.int64([-1, 16]),
)  # fmt: skip
IMAGE = sample((1, 12, 12, 16))
PAIR = proto("float[2, N] a, float[3] b", "y = Sub(a, b) z = Neg(b)", "float[2, 3] y, float[] z")
A, B = sample((2, 3)), sample(3, seed=1)
RESHAPE = proto("float[6] x, int64[2] shape", "a = Neg(x) y = Reshape(a, shape)")


def test_ports_are_the_files():
    file = proto("float[1, N, -1] x, float[3] w, int64[] n", "y = Add(x, w)", "float[2] y", w=(3,))
    file.graph.input[0].type.tensor_type.shape.dim[2].dim_value = -1
    model = load(file)
    ports = [(x.name, x.shape, x.dtype) for x in (*model.inputs, *model.outputs)]
    assert ports == [
        ("x", (1, None, None), xlk.float32), ("n", None, xlk.int64), ("y", (2,), xlk.float32),
    ]  # fmt: skip
    assert "'x': float32 (1, None, None), 'n': int64 of any shape -> 'y'" in repr(model)


def test_inputs_come_by_position_or_name_as_tensors_arrays_or_lists():
    model = load(PAIR)
    for y, z in (
        model(A, B),
        model(xlk.asarray(A), b=B.tolist()),
        model(b=B, a=strided(A)),
        model.run({"b": B, "a": A}).values(),
    ):
        assert_same(y, A - B)
        assert_same(z, -B)
    assert list(model.run({"a": A, "b": B})) == ["y", "z"]


@pytest.mark.parametrize(
    ("inputs", "named", "error", "cause"),
    [
        ((A,), {}, TypeError, "the input 'b' is missing"),
        ((A, B, B), {}, TypeError, "3 inputs are too many"),
        ((A, B), {"c": B}, TypeError, "there is no input 'c'"),
        ((A, B), {"a": A}, TypeError, "'a' is given twice"),
        ((A.astype(np.float64), B), {}, TypeError, "the input 'a' is float64"),
        ((A, B.astype(np.uint8)), {}, TypeError, "the input 'b' is uint8"),
        ((A, "b"), {}, TypeError, "the input 'b' is a str"),
        ((A, None), {}, TypeError, "the input 'b' is a NoneType"),
        (({"a": A}, B), {}, TypeError, "the input 'a' is a dict"),
        ((A.T, B), {}, ValueError, "the input 'a' has shape (3, 2)"),
        ((A, B[None]), {}, ValueError, "the input 'b' has shape (1, 3)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_input_names_what_is_expected(inputs, named, error, cause):
    model = load(PAIR)
    for call in (model, model.warmup, model.explain):
        with counting() as counts, pytest.raises(error) as caught:
            call(*inputs, **named)
        assert str(caught.value).startswith(cause)
        assert str(caught.value).endswith(
            "The model takes 'a': float32 (2, None), 'b': float32 (3,)"
        )
        assert counts.launches == 0


def test_dynamic_extents_that_do_not_fit_name_the_node():
    with pytest.raises(xlk.ModelError, match=r"Sub node that makes 'y'.*\(2, 5\)"):
        load(PAIR)(sample((2, 5)), B)


def test_a_model_stays_on_its_device():
    other = device_with(max_group=256)
    model = xlk.load_model(PAIR.SerializeToString(), device=other)
    for y, _ in (model(A, B), xlk.jit(lambda: model(A, B))()):
        assert y.device is model.device is other
        assert_same(y, A - B)
    with pytest.raises(ValueError, match=r"the input 'a' is on .* but the model is on"):
        model(xlk.asarray(A), B)


def test_each_shape_has_a_plan_and_all_share_the_weights():
    model = load(NETWORK)
    assert_like_reference(NETWORK, model, x=IMAGE)
    gc.collect()
    held = xlk.memory_info().live_bytes
    for shape in [(2, 12, 13, 16), (1, 12, 12, 16)]:
        assert_like_reference(NETWORK, model, x=sample(shape))
    gc.collect()
    assert xlk.memory_info().live_bytes == held


@pytest.mark.filterwarnings("error")
def test_the_plan_that_was_unused_for_longest_is_dropped(monkeypatch):
    monkeypatch.setattr("xlk.models.model._MAX_PLANS", 2)
    model = load(RESHAPE)
    for shape in ([2, 3], [3, 2], [2, 3], [6, 1], [2, 3], [1, 6]):
        model(A.ravel(), shape)
    with xlk.no_compile(retrace=False):
        assert model(A.ravel(), [2, 3]).shape == (2, 3)
        with pytest.raises(xlk.CompileError, match="not been fused"):
            model(A.ravel(), [3, 2])


def test_an_empty_batch_and_nan():
    model = load(proto("float[N, 3] a, float[3] b", "y = Sub(a, b)"))
    assert model(np.empty((0, 3), np.float32), B).shape == (0, 3)
    assert_same(model(A * np.nan, B), A * np.nan)


def test_a_run_launches_only_the_layers_and_compiles_and_allocates_nothing():
    """So no shape, pad, batch norm, transpose or repacking has a kernel."""
    model, x = load(NETWORK), xlk.asarray(IMAGE)
    model(x)
    with counting() as counts, xlk.no_compile(retrace=False):
        for _ in range(3):
            model(x)
    assert (counts.launches, counts.compiles, counts.allocations) == (3 * 2, 0, 0)


def test_warmup_compiles_and_explain_lists_the_launches():
    model = load(NETWORK)
    with xlk.no_compile(retrace=False), pytest.raises(xlk.CompileError, match="warmed up"):
        model(IMAGE)
    model.warmup(x=IMAGE)
    with xlk.no_compile(retrace=False):
        assert_like_reference(NETWORK, model, x=IMAGE)
    title, *lines = model.explain(IMAGE).splitlines()
    assert title.startswith("model: 2 launches")
    assert ["conv" in line.lower() for line in lines] == [True, True]


def wide_layers(count):
    """Square linear layers of a mebibyte each."""
    body = " ".join(f"v{i + 1} = MatMul(v{i}, w{i})" for i in range(count))
    weights = {f"w{i}": (512, 512) for i in range(count)}
    return proto("float[N, 512] v0", body, f"float[] v{count}", **weights).SerializeToString()


def test_the_host_lets_go_of_the_weights():
    data, x = wide_layers(6), sample((4, 512))
    expected = xlk.load_model(data)(x).numpy()  # what it compiles is then not counted
    tracemalloc.start()
    try:
        model = xlk.load_model(data)
        loaded = tracemalloc.get_traced_memory()[0]
        assert_same(model(x), expected)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 2**20 < 6 * 2**20 < loaded
    finally:
        tracemalloc.stop()


def test_device_memory_peaks_at_the_weights_and_what_is_live_together():
    data, x = wide_layers(8), xlk.asarray(sample((512, 512)))  # a mebibyte too, as each result is
    gc.collect()
    before = xlk.memory_info().live_bytes
    with counting() as counts:
        model = xlk.load_model(data)
        model(x)
    assert counts.peak_bytes <= (8 + 3) * 2**20  # two temporaries take turns, beside the result
    assert xlk.memory_info().live_bytes - before == 8 * 2**20
    del model
    gc.collect()
    assert xlk.memory_info().live_bytes == before


def test_outputs_share_memory_with_nothing():
    body = "same = Identity(x) y = Neg(x) twin = Identity(y) weight = Identity(w)"
    file = proto("float[3] x", body, "float[] same, float[] y, float[] twin, float[] weight", w=B)
    model, x = load(file), xlk.asarray(B)
    for call in (model, model, xlk.jit(lambda x: model(x))):
        for output, expected in zip(call(x), (B, -B, -B, B), strict=True):
            assert_same(output, expected)
            output[...] = 7
        assert_same(x, B)


def test_threads_share_a_model_from_its_first_call():
    model, start = load(NETWORK), threading.Barrier(4)
    images = [sample((1 + number % 2, 12, 12, 16), seed=number) for number in range(4)]

    def run(image):
        start.wait()
        return [model(image) for _ in range(5)]

    with ThreadPoolExecutor(4) as pool:
        for image, results in zip(images, list(pool.map(run, images)), strict=True):
            (expected,) = reference(NETWORK, x=image)
            for result in results:
                assert_same(result, expected, atol=1e-4)


def test_a_pickle_is_the_same_before_and_after_the_weights_are_packed():
    model = load(NETWORK)
    before = pickle.dumps(model)
    expected = model(IMAGE).numpy()
    for data in (before, pickle.dumps(model)):
        copy = pickle.loads(data)
        assert (copy.inputs, copy.outputs) == (model.inputs, model.outputs)
        assert_same(copy(IMAGE), expected)


def test_a_pickle_has_its_format_and_needs_no_reader():
    model = load(NETWORK)
    state = model.__getstate__()
    assert state["format"] == 1
    assert b"onnx" not in pickle.dumps(model)
    with pytest.raises(ValueError, match="Model was pickled in format 2, by a newer xlk"):
        model.__setstate__({**state, "format": 2})


def test_a_pickle_of_format_1_opens():
    """The file is `pickle.dumps(load(NETWORK), 4)` of the first release, and is never rewritten."""
    model = pickle.loads(Path(__file__).with_name("format_1.pickle").read_bytes())
    assert_like_reference(NETWORK, model, x=IMAGE)
    assert (model.metadata, model.optional_inputs) == ({}, ())


def test_inside_jit_the_work_before_and_after_fuses():
    model = load(PAIR)
    step = xlk.jit(lambda a, gain: model(a * gain, B)[0] + 1)
    for gain in (2.0, 3.0):
        assert_same(step(A, gain), A * np.float32(gain) - B + 1)
    assert plans(step) == 1
    assert step.explain(A, 2.0).startswith("<lambda>: 1 launch,")


def test_a_first_call_inside_jit_packs_the_weights_once():
    model = load(NETWORK)
    step = xlk.jit(lambda x: model(x))
    assert_same(step(IMAGE), reference(NETWORK, x=IMAGE)[0], atol=1e-4)
    with counting() as counts:
        step(IMAGE)
    assert (counts.launches, counts.allocations, plans(step)) == (2, 0, 1)


def test_inside_jit_an_input_may_be_state_or_numbers():
    model, state = load(PAIR), {"a": A.copy()}
    step = xlk.jit(lambda b: model(state["a"], [b, 1.0, 2.0])[0])
    for b in (0.5, 1.5, 2.5):
        state["a"] += 1
        assert_same(step(b), state["a"] - np.float32([b, 1, 2]))
    assert plans(step) <= 2


@pytest.mark.parametrize("form", [list, np.int64, xlk.asarray])
def test_an_input_that_decides_a_shape_chooses_the_plan(form):
    model = load(RESHAPE)
    for shape in ([2, 3], [3, 2], [2, 3]):
        assert_same(model(A.ravel(), form(shape)), -A.reshape(shape))
    with pytest.raises(xlk.ModelError, match=r"Reshape node .*\(4, 4\)"):
        model(A.ravel(), form([4, 4]))


@pytest.mark.parametrize("form", [list, np.int64])
def test_inside_jit_such_an_input_chooses_the_plan(form):
    model, state = load(RESHAPE), {"shape": form([0, 0])}
    of_argument = xlk.jit(lambda x, shape: model(x, shape))
    of_state = xlk.jit(lambda x: model(x, state["shape"]))
    for shape in ([2, 3], [3, 2], [6, 1], [2, 3]):
        state["shape"][:] = shape
        assert_same(of_argument(A.ravel(), form(shape)), -A.reshape(shape))
        assert_same(of_state(A.ravel()), -A.reshape(shape))
    assert_same(of_argument(A.ravel(), xlk.asarray([3, 2])), -A.reshape(3, 2))


def test_if_follows_an_input_and_a_shape():
    body = """
    wide = Equal(rate, high)
    y = If(wide) <
        then_branch = fast () => (float[] r) { r = Sub(x, w) },
        else_branch = slow () => (float[] s) {
            count = Size(x)  few = Less(count, four)
            s = If(few) <then_branch = short () => (float[] t) { t = Neg(x) },
                         else_branch = long () => (float[] u) { u = Identity(w) }>
        }>
    """
    file = proto("float[N, 3] x, int64 rate", body, high=np.int64(16000), four=np.int64(4), w=B)
    model = load(file)
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert_same(each(A, 16000), A - B)
        assert_same(each(A[:1], 8000), -A[:1])
        assert_same(each(A, 8000), B)
    step = xlk.jit(lambda x, rate: model(x, rate))
    for rate, expected in [(16000, A - B), (8000, B), (16000, A - B)]:
        assert_same(step(A, rate), expected)


def test_if_on_computed_data_is_refused_at_load():
    body = """
    e = Erf(x)  positive = Greater(e, x)
    y = If(positive) <then_branch = a () => (float[] r) { r = Neg(x) },
                      else_branch = b () => (float[] s) { s = Abs(x) }>
    """
    with pytest.raises(xlk.ModelError, match=r"depends on computed data.*If node.*Erf node"):
        load(proto("float x", body))


def test_a_float16_model_keeps_its_dtype():
    body = f"""
    a = {FIRST}(x)  c = Conv(a, w, b)  n = BatchNormalization(c, v, b, b, v)
    t = Add(n, three)  r = Clip(t, zero, six)  m = Mul(n, r)  s = Div(m, six)
    p = GlobalAveragePool(s)  f = Flatten(p)  y = Gemm(f, matrix, b)
    """
    numbers = {"zero": np.array(0), "three": np.array(3), "six": np.array(6), "v": np.ones(16)}
    weights = {"w": sample((16, 16, 3, 3)) / 8, "b": sample(16), "matrix": sample((16, 16))}
    half = {name: x.astype(np.float16) for name, x in {**numbers, **weights}.items()}
    full, x = {name: x.astype(np.float32) for name, x in half.items()}, IMAGE.astype(np.float16)
    (expected,) = reference(proto("float[] x", body, **full), x=x.astype(np.float32))
    y = load(proto("float16[] x", body, "float16[] y", **half))(x)
    assert_same(y, expected.astype(np.float16), atol=3e-3 * abs(expected).max())


def test_no_name_from_the_file_reaches_kernel_source():
    def hostile(name):
        return f'{name}"); }} */\n#error {{{{ 1 }}}} %s SMUGGLED \\'

    file = type(NETWORK).FromString(NETWORK.SerializeToString())
    graph = file.graph
    for item in (graph, *graph.input, *graph.output, *graph.initializer, *graph.node):
        item.name = hostile(item.name)
    for node in graph.node:
        node.input[:], node.output[:] = [*map(hostile, node.input)], [*map(hostile, node.output)]
    with counting() as counts:
        results = load(file).run({hostile("x"): IMAGE})
    assert_same(results[hostile("y")], reference(NETWORK, x=IMAGE)[0], atol=1e-4)
    assert counts.sources
    assert not [source for source in counts.sources if "SMUGGLED" in source]


@pytest.mark.parametrize(
    "body",
    [
        'y = Gelu <approximate = "1); SMUGGLED"> (x)',
        'y = Pad <mode = "1); SMUGGLED"> (x, pads)',
        'c = Conv <auto_pad = "1); SMUGGLED"> (x, w) y = Relu(c)',
        'c = Conv(x, w) y = Gelu <approximate = "1); SMUGGLED"> (c)',
        'y = com.microsoft.FusedConv <activation = "1); SMUGGLED"> (x, w)',
    ],
)
def test_no_text_of_an_attribute_is_compiled(body):
    file = proto("float[1, 1, 2, 3] x", body, pads=np.ones(8, np.int64), w=(1, 1, 1, 1))
    with pytest.raises(xlk.ModelError, match="SMUGGLED"):
        load(file)(A[None, None])


LOOK_UP = proto("float[3] table, int64[2] at", "[lookup] y = Gather(table, at)")
TABLE, GOOD, BAD = np.float32([10, 20, 30]), np.int64([1, -3]), np.int64([1, 7])


@pytest.mark.parametrize(
    "read",
    [
        lambda model, at: model(TABLE, at).numpy(),
        lambda model, at: (model(TABLE, xlk.asarray(at)) * 1.0).tolist(),
        lambda model, at: xlk.copy(model(TABLE, at), out=np.empty(2, np.float32)),
        lambda model, at: xlk.jit(lambda at: model(TABLE, at) * 1.0)(at).numpy(),
        lambda model, at: xlk.jit(lambda at: model(TABLE, at) * 1.0, pure=True)(at).numpy(),
        lambda model, at: ThreadPoolExecutor(1).submit(model(TABLE, at).numpy).result(),
        lambda model, at: next(xlk.stream(lambda at: model(TABLE, at), [at, GOOD])),
    ],
    ids=["numpy", "derived", "out", "jit", "pure", "thread", "stream"],
)
def test_an_index_out_of_range_is_an_error_when_the_result_is_read(read):
    model = load(LOOK_UP)
    with pytest.raises(xlk.ModelError, match="Gather node 'lookup': an index is out of range"):
        read(model, BAD)
    assert list(read(model, GOOD)) == [20, 10]


def test_a_bad_index_fails_no_other_thread_and_no_earlier_item():
    model = load(LOOK_UP)
    bad = model(TABLE, BAD)
    assert ThreadPoolExecutor(1).submit(lambda: model(TABLE, GOOD).tolist()).result() == [20, 10]
    for _ in range(2):
        with pytest.raises(xlk.ModelError):
            bad.numpy()
    results = xlk.stream(lambda at: model(TABLE, at), [GOOD, BAD])
    assert next(results).tolist() == [20, 10]
    with pytest.raises(xlk.ModelError):
        next(results)


@pytest.mark.parametrize(
    "body",
    [
        "y = GatherElements(table, at)",
        "tuples = Unsqueeze(at, last) y = GatherND(table, tuples)",
        "y = ScatterElements(table, at, pair)",
        'tuples = Unsqueeze(at, last) y = ScatterND <reduction = "add"> (table, tuples, pair)',
    ],
)
def test_every_op_that_takes_indices_checks_them(body):
    file = proto("float[3] table, int64[2] at", body, last=np.int64([-1]), pair=(2,))
    with pytest.raises(xlk.ModelError, match="node that makes 'y': an index is out of range"):
        (model := load(file))(TABLE, np.int64([0, -4])).numpy()
    assert_like_reference(file, model, table=TABLE, at=GOOD)
