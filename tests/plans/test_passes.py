"""Each pass gives the nodes that it should, and the same values. Nothing here needs a driver."""

import sys

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

from tests.model_files.onnx_files import proto, reference
from tests.support import run_python, sample
from xlk.models import onnx_reader, passes
from xlk.models.loading import read_graph

X = sample((2, 4, 6, 6))
NUMBERS = {"zero": 0, "half": 0.5, "one": 1, "two": 2, "three": 3, "six": 6, "root": 2**0.5}
WEIGHTS = {
    **{name: np.float32(number) for name, number in NUMBERS.items()},
    "w": (4, 4, 3, 3), "grouped": (4, 2, 3, 3), "matrix": (6, 6), "b": (4,), "mean": (4,),
    "variance": np.float32([0.5, 1, 2, 3]), "channels": (4, 1, 1), "row": (6,), "plane": (6, 6),
    "pads": np.int64([0, 0, 1, 2, 0, 0, 0, 1]), "pads_last": np.int64([0, 1, 2, 0, 0, 0, 1, 0]),
    "parted": np.int64([2, 2, 2, 6, 6]), "merged": np.int64([2, 4, 6, 6]), "last": np.int64([-1]),
    "each": (4, 1, 1, 1), "wide": (4, 3, 4, 6), "nine": (4, 4, 9, 9),
    "endless": np.full((4, 3, 4, 4), np.inf, "f4"),
    "rows": np.int64([-1, 6]), "border": np.int64([0, 0, 1, 2, 0, 0, 1, 0]),
}  # fmt: skip


def by_onnx(op, operands, attributes):
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
    node = onnx.helper.make_node(op, names, ["y"], **attributes)
    given = {name: x for name, x in zip(names, operands, strict=True) if name}
    return ReferenceEvaluator(node).run(None, given)[0]


def apply(op, operands, activation=None, **attributes):
    """What a node means, with the ops, operands and attributes that only the passes make."""
    x, a, b, c, d = [*operands, None, None, None, None][:5]
    if op == "ScaleChannels":
        y = x * a[:, None, None] + b[:, None, None]
    elif op == "Standardize":
        axes, epsilon = attributes["axes"], attributes["epsilon"]
        y = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)
        y = y * (1 if a is None else a) + (0 if b is None else b)
    elif op == "ScaledDotProduct":
        scores = x @ a * attributes.pop("scale") + (0 if c is None else c)
        y = by_onnx("Softmax", [scores], attributes) @ b
    elif op == "MatMul":
        y = x @ a + (0 if b is None else b)
    elif op == "Conv" and c is not None:
        y = by_onnx(op, [by_onnx("Pad", [x, c, None, d], {}), a, b], attributes)
    else:
        y = by_onnx(op, operands, attributes)
    if activation:
        name, numbers, settings = activation
        y = by_onnx(
            name, [y, *(None if n is None else np.array(n, "f4") for n in numbers)], dict(settings)
        )
    return y


def check(rewrite, body, outputs="float[] y"):
    """The rewritten graph, once it is known to give what the file gives."""
    file = proto("float[2, 4, 6, 6] x", body, outputs, **WEIGHTS)
    graph = rewrite(onnx_reader.read(file.SerializeToString(), None))
    values = {"": None, "x": X, **graph.constants}
    for node in graph.nodes:
        operands = [values[name] for name in node.inputs]
        values[node.outputs[0]] = apply(node.op, operands, **node.attributes)
    for port, expected in zip(graph.outputs, reference(file, x=X), strict=True):
        assert values[port.name].shape == expected.shape
        np.testing.assert_allclose(values[port.name], expected, 0, 1e-4 * abs(expected).max())
    return graph


def ops(graph):
    return " ".join(node.op for node in graph.nodes)


def cases(table):
    return pytest.mark.parametrize(("body", "expected"), table.items(), ids=table.values())


LAST, FIRST = "Transpose <perm = [0, 2, 3, 1]>", "Transpose <perm = [0, 3, 1, 2]>"
NORM = "BatchNormalization <epsilon = 0.25> ({}, variance, b, mean, variance)".format
SHUFFLE = "a = Reshape(x, parted) t = Transpose <perm = [0, 2, 1, 3, 4]> (a) s = Reshape(t, merged)"
CENTRED = "m = ReduceMean(x, last) c = Sub(x, m) p = Pow(c, two) v = ReduceMean(p, last)"
STANDARD = f"{CENTRED} e = Add(v, half) r = Sqrt(e) n = Div(c, r)"
SCORES = "k = Transpose <perm = [0, 1, 3, 2]> (x) s = MatMul(x, k)"


@cases({
    "a = Mul(row, two) c = Sqrt(six) d = Add(a, c) y = Add(x, d)": "Add",
    "a = Identity(x) d = Dropout(a) unused = Exp(d) y = Neg(d)": "Neg",
    "s = Shape(plane) c = ConstantOfShape(s) y = Sub(x, c)": "Sub",
    "y = Identity(x)": "Identity",
})  # fmt: skip
def test_constants_fold_and_idle_nodes_go(body, expected):
    graph = check(passes.fold_constants, body)
    assert ops(graph) == expected
    assert set(graph.constants) == set(graph.nodes[0].inputs) - {"x"}


@cases({
    f"a = {LAST}(x) c = {FIRST}(a) y = Relu(c)": "Relu",
    f"a = {LAST}(x) c = Mul(a, b) d = Add(c, a) e = {FIRST}(d) y = Neg(e)": "Mul Add Neg",
    f"a = {LAST}(x) y = {LAST}(a)": "Transpose",
    f"a = {LAST}(x) c = Softmax(a) y = {FIRST}(c)": "Transpose Softmax Transpose",
    "a = Transpose <perm = [0, 1, 3, 2]> (x) y = Add(a, x)": "Transpose Add",
})  # fmt: skip
def test_transposes_cancel(body, expected):
    assert ops(check(passes.cancel_transposes, body)) == expected


@cases({
    "a = Add(x, three) c = Clip(a, zero, six) m = Mul(c, x) y = Div(m, six)": "HardSwish",
    "a = Add(x, three) c = Clip(a, zero, six) d = Div(c, six) y = Mul(x, d)": "HardSwish",
    "a = Add(x, two) c = Clip(a, zero, six) m = Mul(c, x) y = Div(m, six)": "Add Clip Mul Div",
    "g = HardSigmoid <alpha = 0.16666667> (x) y = Mul(x, g)": "HardSwish",
    "g = HardSigmoid(x) y = Mul(x, g)": "HardSigmoid Mul",
    "g = Sigmoid(x) y = Mul(g, x)": "Swish",
    "n = Neg(x) g = Sigmoid(n) y = Mul(g, x)": "Neg Sigmoid Mul",
    "d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)": "Gelu",
    f"{STANDARD} g = Mul(n, row) y = Add(g, plane)": "Standardize",
    f"{STANDARD} g = Add(n, row) y = Mul(g, row)": "Standardize Mul",
    f"{SCORES} d = Div(s, six) m = Add(d, row) p = Softmax(m) y = MatMul(p, x)":
        "Transpose ScaledDotProduct",
    "q = Mul(x, half) s = MatMul(q, x) p = Softmax <axis = 2> (s) y = MatMul(p, x)":
        "ScaledDotProduct",
    "s = MatMul(x, matrix) p = Softmax(s) y = MatMul(p, x)": "MatMul Softmax MatMul",
})  # fmt: skip
def test_patterns_are_recognised(body, expected):
    assert ops(check(passes.recognise_patterns, body)) == expected


@cases({
    f"{SHUFFLE} y = Conv(s, w, b)": "Reshape Reshape Conv",
    f"{SHUFFLE} y = Conv <group = 2> (s, grouped)": "Reshape Transpose Reshape Conv",
})  # fmt: skip
def test_a_shuffle_folds_into_the_weights(body, expected):
    assert ops(check(passes.fold_shuffles, body)) == expected


@cases({
    "p = Pad(x, pads) y = Conv <pads = [1, 0, 0, 1]> (p, w, b)": "Conv",
    f"a = {LAST}(x) p = Pad(a, pads_last, zero) f = {FIRST}(p) y = Conv(f, w)":
        "Transpose Transpose Conv",
    "p = Pad(x, pads, one) y = Conv(p, w)": "Pad Conv",
    'p = Pad <mode = "edge"> (x, pads) y = Conv(p, w)': "Pad Conv",
})  # fmt: skip
def test_zeros_fold_into_a_convolution(body, expected):
    assert ops(check(passes.fold_pads, body)) == expected


@cases({
    f"c = Conv <group = 2> (x, grouped, b) y = {NORM('c')}": "Conv",
    f"c = ConvTranspose <strides = [2, 2]> (x, w) y = {NORM('c')}": "ConvTranspose",
    "c = Conv(x, w) m = Mul(channels, c) d = Div(m, six) y = Sub(d, channels)": "Conv",
    "c = Conv(x, w) y = Add(c, b)": "Conv Add",  # which varies along the width
    "c = Conv(x, w) y = Sub(channels, c)": "Conv Sub",
    "c = Conv(x, w) m = Mul(c, two) y = Add(m, c)": "Conv Mul Add",
    f"n = {NORM('x')} y = Conv <group = 2> (n, grouped)": "Conv",
    f"n = {NORM('x')} y = Conv <pads = [1, 1, 1, 1]> (n, w)": "ScaleChannels Conv",
    "y = Conv <group = 4> (x, each, b)": "ScaleChannels",
    "y = Conv <group = 4, strides = [1, 2]> (x, each, b)": "Conv",
    "d = Div(x, six) y = Conv <pads = [1, 1, 1, 1]> (d, w)": "Conv",
    "m = MatMul(x, matrix) a = Add(m, row) y = Mul(a, row)": "MatMul",
    "r = Reshape(x, rows) y = Gemm <alpha = 2.0, beta = 3.0, transB = 1> (r, matrix, row)":
        "Reshape MatMul",
})  # fmt: skip
def test_scales_fold_into_the_weights(body, expected):
    assert ops(check(passes.fold_scales, body)) == expected


@cases({
    "c = Conv(x, w) y = LeakyRelu <alpha = 0.3> (c)": "Conv",
    'm = MatMul(x, matrix) y = Clip(m, "", half)': "MatMul",
    "c = Conv(x, w) r = Relu(c) y = Tanh(r)": "Conv Tanh",
    "c = Conv(x, w) r = Relu(c) y = Add(r, c)": "Conv Relu Add",
    "m = MatMul(x, x) y = Relu(m)": "MatMul Relu",
})  # fmt: skip
def test_an_activation_joins_its_layer(body, expected):
    assert ops(check(passes.fuse_activations, body)) == expected


PHASES = "Conv DepthToSpace Slice"
SPREAD = "y = ConvTranspose <strides = [{0}, {0}], {1}> (x, {2})".format


@cases({
    SPREAD(2, "pads = [1, 2, 0, 3]", "wide"): PHASES,
    SPREAD(2, "pads = [3, 5, 2, 1], output_padding = [1, 1]", "wide"): PHASES,
    SPREAD(3, "pads = [4, 4, 4, 4], output_padding = [2, 2]", "nine, b"): PHASES,
    SPREAD(2, "output_padding = [1, 0]", "wide"): "ConvTranspose",
    SPREAD(2, "pads = [4, 0, 0, 0]", "wide"): "ConvTranspose",
    SPREAD(2, "dilations = [1, 2]", "wide"): "ConvTranspose",
    SPREAD(2, "group = 1", "w"): "ConvTranspose",
    SPREAD(3, "group = 1", "w"): "ConvTranspose",
})  # fmt: skip
def test_a_transposed_convolution_becomes_its_phases(body, expected):
    assert ops(check(passes.convolve_phases, body)) == expected


def test_infinite_weights_are_kept_from_the_padding_of_phases():
    file = proto("float[2, 4, 6, 6] x", SPREAD(2, "group = 1", "endless"), "float[] y", **WEIGHTS)
    graph = onnx_reader.read(file.SerializeToString(), None)
    assert ops(passes.convolve_phases(graph)) == "ConvTranspose"


def test_an_output_keeps_its_value_when_it_is_read_again():
    body = f"c = Conv(x, w) n = {NORM('c')} y = Relu(n)"
    assert ops(check(passes.simplified, body)) == "Conv"
    graph = check(passes.simplified, body, "float[] y, float[] c, float[] n")
    assert ops(graph) == "Conv ScaleChannels Relu"


# Each keeps X's shape. IN is an earlier value, OTHER another, and TMP a name of the step's own.
STEPS = [
    "OUT = Conv <pads = [1, 1, 1, 1]> (IN, w, b)",
    "OUT = ConvTranspose <pads = [1, 1, 1, 1]> (IN, w)",
    "TMP = Pad(IN, border) OUT = Conv <group = 2> (TMP, grouped)",
    "OUT = MatMul(IN, matrix)",
    f"OUT = {NORM('IN')}",
    "OUT = Transpose <perm = [0, 1, 3, 2]> (IN)",
    "TMP = Sigmoid(IN) OUT = Mul(OTHER, TMP)",
    "OUT = Mul(IN, channels)",
    "OUT = Div(IN, two)",
    "OUT = Add(row, IN)",
    "OUT = Sub(IN, channels)",
    "OUT = Add(IN, OTHER)",
    "OUT = Relu(IN)",
    "OUT = Identity(IN)",
]


@settings(max_examples=200)
@given(st.data())
def test_all_the_passes_keep_the_values_of_random_graphs(data):
    names, lines = ["x"], []
    for number, step in enumerate(
        data.draw(st.lists(st.sampled_from(STEPS), min_size=2, max_size=7))
    ):
        step = step.replace("IN", data.draw(st.sampled_from([names[-1], names[-1], *names])))
        step = step.replace("OTHER", data.draw(st.sampled_from(names)))
        names.append(f"v{number}")
        lines.append(step.replace("TMP", f"t{number}").replace("OUT", names[-1]))
    outputs = sorted({names[-1], data.draw(st.sampled_from(names[1:]))})
    check(passes.simplified, " ".join(lines), ", ".join(f"float[] {name}" for name in outputs))


def chain(count, is_reversed):
    """A file of `count` nodes, each of which reads the one before."""
    forms = ["MatMul({}, matrix)", "Add({}, row)", "Relu({})", LAST + "({})", "Identity({})"]
    lines = [f"v{i + 1} = {forms[i % 5].format(f'v{i}')}" for i in range(count)]
    body = " ".join(lines[::-1] if is_reversed else lines)
    file = proto("float[6, 6, 6, 6] v0", body, f"float[] v{count}", matrix=(6, 6), row=(6,))
    return file.SerializeToString()


def steps_to_read(data):
    """How many lines of Python it takes."""
    count, before = 0, sys.gettrace()

    def trace(*event):
        nonlocal count
        count += 1
        return trace

    sys.settrace(trace)
    try:
        read_graph(data)
    finally:
        sys.settrace(before)
    return count


def test_a_long_graph_loads_in_linear_time_without_recursion():
    assert len(read_graph(chain(10_000, is_reversed=True)).nodes) == 4000
    short, long = (steps_to_read(chain(count, is_reversed=True)) for count in (200, 1600))
    assert long < 8.2 * short


def test_reading_and_simplifying_need_no_driver(tmp_path):
    (path := tmp_path / "chain.onnx").write_bytes(chain(10, is_reversed=False))
    program = f"""
import sys
sys.modules["pyopencl"] = None
from xlk.models.loading import read_graph
print(*(node.op for node in read_graph({str(path)!r}).nodes))
"""
    assert run_python("-c", program) == "MatMul Transpose MatMul Transpose"
