"""The quantization ops, one node at a time.

ONNX's own run against its reference evaluator. Under `peers`, they and ONNX Runtime's further ops
run against ONNX Runtime.
"""

import pickle

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import xlk
from tests.model_files.onnx_files import load, proto, reference
from tests.support import assert_same, counting, device_with, sample, strided
from xlk.models.loading import read_graph

f32, i8, u8 = np.float32, np.int8, np.uint8


class Node:
    """The operands at the positions `fed` are inputs of the model, and the others are weights. With
    `near_ties`, a few results may be one level off: the float arithmetic has no fixed order."""

    def __init__(self, op, *operands, fed=(0,), results=1, near_ties=False, **attributes):
        names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
        arrays = {name: np.asarray(x) for name, x in zip(names, operands, strict=True) if name}
        self.inputs, self.near_ties = {names[i]: arrays.pop(names[i]) for i in fed}, near_ties
        outputs = [f"y{i}" for i in range(results)]
        domain = "" if onnx.defs.has(op) else "com.microsoft"
        graph = helper.make_graph(
            [helper.make_node(op, names, outputs, domain=domain, **attributes)],
            op,
            [declared(name, x) for name, x in self.inputs.items()],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            [numpy_helper.from_array(x, name) for name, x in arrays.items()],
        )
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        self.proto = helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def by_reference(self):
        return ReferenceEvaluator(self.proto).run(None, self.inputs)

    def by_runtime(self):
        import onnxruntime

        onnxruntime.set_default_logger_severity(3)
        return onnxruntime.InferenceSession(self.proto.SerializeToString()).run(None, self.inputs)

    def load(self, like=None):
        """`like` holds an array of each output's type and shape."""
        for port, x in zip(self.proto.graph.output, like or [f32(0)], strict=True):
            port.CopyFrom(declared(port.name, np.asarray(x)))
        return xlk.load_model(self.proto.SerializeToString())

    def check(self, expected, model=None):
        results = (model or self.load(expected)).run(self.inputs).values()
        for result, wanted in zip(results, map(np.asarray, expected), strict=True):
            if wanted.dtype.kind == "f":
                assert_same(result, wanted, atol=1e-5 * abs(wanted).max(initial=0))
            elif self.near_ties:
                assert_same(result, wanted, atol=1)
                assert (result.numpy() != wanted).mean() < 0.02
                assert len(np.unique(wanted)) > 4, "the case saturates, and so shows nothing"
            else:
                assert_same(result, wanted)


def declared(name, x):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)


def levels(*shape, dtype=u8):
    return sample(shape, dtype, seed=sum(shape))


def weights(*shape):
    """Of 7 bits: without VNNI, ONNX Runtime saturates each pair of products to 16 bits."""
    return levels(*shape, dtype=i8) // 2


def scales(*shape):
    return (0.01 + 0.004 * abs(sample(shape, seed=1))).astype(f32)


REAL, IMAGE, ROWS = sample((2, 6, 5, 7)), levels(1, 6, 9, 11), levels(2, 5, 40)
TIES = np.arange(-300, 300, dtype=f32) / 4
X, Y = (f32(0.02), u8(120)), (f32(0.03), u8(131))  # a scale and a zero point
SIGNED = f32(0.02), i8(-7)
BIAS = (3000 * sample(6)).astype(np.int32)


def convolution(x, x_levels, w, w_zero, y_zero, **attributes):
    operands = x, *x_levels, w, scales(6), w_zero, f32(0.06), y_zero, BIAS
    return Node("QLinearConv", *operands, near_ties=True, **attributes)


STANDARD = {
    "quantize, ties and saturation": Node("QuantizeLinear", TIES, f32(0.5), i8(3)),
    "quantize along an axis": Node("QuantizeLinear", REAL, scales(6), levels(6)),
    "dequantize along an axis": Node("DequantizeLinear", IMAGE, scales(11), levels(11), axis=-1),
    "quantize dynamically": Node("DynamicQuantizeLinear", REAL, results=3),
    "ConvInteger": Node(
        "ConvInteger", IMAGE, levels(5, 6, 3, 3), u8(9), u8(200), pads=[1, 0, 2, 1]
    ),
    "MatMulInteger": Node("MatMulInteger", ROWS, levels(40, 19), u8(77), levels(19)),
    "QLinearMatMul": Node(
        "QLinearMatMul", ROWS, *X, weights(40, 19), f32(0.01), i8(0), *Y, near_ties=True
    ),
}


def n_bits(bits, depth, block, zeros=None, bias=None):
    blocks = -(-depth // block)
    codes, x = levels(19, blocks, block * bits // 8), sample((2, 3, depth))
    zeros = zeros and levels(19, -(-blocks * bits // 8))
    sizes = {"K": depth, "N": 19, "bits": bits, "block_size": block}
    return Node("MatMulNBits", x, codes, scales(19, blocks), zeros, None, bias, **sizes)


def float_op(op, x=IMAGE, y=Y, **attributes):
    return Node(f"QLinear{op}", x, *X, *y, near_ties=True, **attributes)


NO_ZEROS, SHARES = np.zeros(6, i8), (f32(1 / 256), u8(0))
FURTHER = {
    "quantize without a zero point": Node("QuantizeLinear", TIES, f32(0.25)),
    "quantize to int16": Node("QuantizeLinear", REAL, f32(5e-5), np.int16(-9)),
    "quantize blocks": Node(
        "QuantizeLinear", REAL, scales(2, 6, 5, 3), levels(2, 6, 5, 3), axis=3, block_size=3
    ),
    "quantize by a scale that is an input": Node("QuantizeLinear", REAL, *X, fed=(0, 1, 2)),
    "quantize nothing": Node("QuantizeLinear", REAL[:0], *X),
    "dequantize blocks": Node(
        "DequantizeLinear", ROWS, scales(2, 5, 3), levels(2, 5, 3), axis=2, block_size=16
    ),
    "dequantize int32": Node("DequantizeLinear", BIAS, scales(6), axis=0),
    "dequantize to float16": Node("DequantizeLinear", IMAGE, np.float16(0.02), u8(3)),
    "quantize positives dynamically": Node("DynamicQuantizeLinear", abs(REAL) + 1, results=3),
    "quantize zeros dynamically": Node("DynamicQuantizeLinear", 0 * REAL, results=3),
    "ConvInteger, grouped": Node(
        "ConvInteger", IMAGE, levels(4, 3, 2, 3), group=2, dilations=[2, 1], strides=[1, 2]
    ),
    "ConvInteger of two inputs": Node("ConvInteger", IMAGE, levels(5, 6, 3, 3), u8(9), fed=(0, 1)),
    "ConvInteger, 1-d": Node("ConvInteger", ROWS, levels(4, 5, 3), u8(9), auto_pad="SAME_UPPER"),
    "QLinearConv": convolution(IMAGE, X, weights(6, 6, 3, 3), NO_ZEROS, u8(99), pads=[1] * 4),
    "QLinearConv, depthwise": convolution(
        IMAGE, X, levels(6, 1, 3, 3), np.full(6, 140, u8), u8(99), group=6, strides=[2, 2]
    ),
    "QLinearConv, signed": convolution(
        IMAGE.view(i8), SIGNED, weights(6, 6, 1, 1), NO_ZEROS, i8(5)
    ),
    "MatMulInteger of two inputs": Node(
        "MatMulInteger", ROWS, levels(2, 40, 19), u8(77), u8(3), fed=(0, 1)
    ),
    "QLinearMatMul by columns": Node(
        "QLinearMatMul", ROWS, *X, levels(40, 6), scales(6) / 4, 120 + levels(6) // 16, *Y,
        near_ties=True,
    ),
    "QGemm": Node(
        "QGemm", ROWS[0], *X, weights(6, 40), scales(6), NO_ZEROS, BIAS, *Y, transB=1, alpha=0.5,
        near_ties=True,
    ),
    "QGemm to floats": Node("QGemm", ROWS[0].T, *X, levels(40, 6), *Y, BIAS, transA=1),
    "MatMulIntegerToFloat": Node(
        "MatMulIntegerToFloat", ROWS, weights(40, 6), X[0], scales(6), X[1], NO_ZEROS, sample(6)
    ),
    "DynamicQuantizeMatMul": Node(
        "DynamicQuantizeMatMul", sample((2, 5, 40)), levels(40, 6), scales(6), levels(6), sample(6)
    ),
    "MatMulNBits": n_bits(4, 64, 32),
    "MatMulNBits, a partial block": n_bits(4, 72, 32, zeros=True, bias=sample(19)),
    "MatMulNBits, 8 bits": n_bits(8, 64, 16, zeros=True),
    "QLinearAdd": Node(
        "QLinearAdd", IMAGE, *X, levels(6, 1, 1), f32(0.0137), u8(7), *Y, near_ties=True
    ),
    "QLinearMul": Node(
        "QLinearMul", IMAGE, *X, IMAGE[:, ::-1], *Y, *Y, fed=(0, 3), near_ties=True
    ),
    "QLinearSigmoid": float_op("Sigmoid", y=SHARES),
    "QLinearLeakyRelu": float_op("LeakyRelu", alpha=0.17),
    "QLinearSoftmax": float_op("Softmax", y=SHARES, axis=1, opset=13),
    "QLinearSoftmax that flattens": float_op("Softmax", y=SHARES, axis=2, opset=11),
    "QLinearGlobalAveragePool": float_op("GlobalAveragePool", y=(f32(0.003), u8(60))),
    "QLinearGlobalAveragePool, channels last": float_op(
        "GlobalAveragePool", y=(f32(0.003), u8(60)), channels_last=1
    ),
    "QLinearAveragePool": float_op(
        "AveragePool", y=(f32(0.0137), u8(99)), kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2]
    ),
    "QLinearConcat": Node(
        "QLinearConcat", *Y, IMAGE, *X, IMAGE[:, :2], *Y, fed=(2, 5), axis=1, near_ties=True
    ),
    "QLinearWhere": Node(
        "QLinearWhere", IMAGE > 99, IMAGE, *X, ~IMAGE, *Y, *Y, fed=(0, 1, 4), near_ties=True
    ),
}  # fmt: skip


@pytest.mark.one_schedule
@pytest.mark.parametrize("name", STANDARD)
def test_against_the_reference_evaluator(name):
    STANDARD[name].check(STANDARD[name].by_reference())


@pytest.mark.peers
@pytest.mark.parametrize("name", STANDARD | FURTHER)
def test_against_onnx_runtime(name):
    """Also as a pickle, whose weights are made again from their packed form."""
    node = (STANDARD | FURTHER)[name]
    model = node.load(expected := node.by_runtime())
    node.check(expected, model)
    node.check(expected, pickle.loads(pickle.dumps(model)))


@settings(max_examples=8)
@given(st.sampled_from([1, 17, 258, 259, 700]), st.sampled_from([0, 255]), st.booleans())
def test_sums_are_exact_beyond_the_integers_of_float32(depth, zero, is_extreme):
    """259 products of 255 by 255 pass 2**24."""
    a, b = levels(5, depth), levels(depth, 19)
    if is_extreme:
        a[0], b[:, 0] = 255 - zero, 255
    expected = (a.astype(np.int32) - zero) @ b.astype(np.int32)
    Node("MatMulInteger", a, b, u8(zero)).check([expected])


def test_a_view_and_values_that_are_not_finite():
    x = np.resize(f32([np.nan, np.inf, -np.inf, 1e30, 1.2]), TIES.shape)
    expected = np.resize(i8([0, 127, -128, 127, 5]), TIES.shape)
    model = STANDARD["quantize, ties and saturation"].load([expected])
    assert_same(model(strided(x)), expected)


def test_a_later_run_repacks_nothing():
    node = STANDARD["QLinearMatMul"]
    model = node.load(node.by_reference())
    for _ in range(3):
        with counting() as counts:
            model(ROWS)
    assert (counts.compiles, counts.allocations) == (0, 0)
    assert counts.launches <= 2


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node("QuantizeLinear", REAL, scales(5), levels(5)), "wrong size"),
        (Node("MatMulInteger", ROWS, levels(40, 6), i8(0)), "only int8 and uint8"),
        (Node("ConvInteger", IMAGE, levels(5, 6, 1, 1), levels(6)), "more than one zero point"),
        (Node("QLinearSigmoid", IMAGE, *X), "scale is missing"),
        (n_bits(2, 64, 32), "2 bits"),
    ],
)
def test_what_does_not_fit_is_refused(node, message):
    with pytest.raises(xlk.ModelError, match=message):
        node.load().run(node.inputs)


def byte_devices():
    """With the float kernels, and with each of the ways to multiply bytes that this CPU has."""
    own = xlk.get_device()._target.byte_products
    ways = dict.fromkeys([None, own, own and "pairs"])
    return [device_with(byte_products=way) for way in ways]


def check_on_each(node, expected, *, in_bytes):
    for device in byte_devices():
        with xlk.use_device(device), counting() as counts:
            node.check([expected], model := node.load([expected]))
            node.check([expected], pickle.loads(pickle.dumps(model)))
        way = device._target.byte_products
        has_bytes = any("byte_dot" in source for source in counts.sources)
        assert has_bytes == (way == "vnni" or (way == "pairs" and in_bytes))


@pytest.mark.one_schedule(after=1)
@pytest.mark.parametrize(
    ("dtype", "rows", "depth", "columns", "largest"),
    [(u8, 17, 40, 19, 64), (u8, 17, 40, 19, 65), (u8, 1, 40, 19, 64), (i8, 17, 37, 64, 64),
     (u8, 17, 3, 7, 64)],
)  # fmt: skip
def test_products_of_bytes_are_exact(dtype, rows, depth, columns, largest):
    a, b, zero = levels(rows, depth, dtype=dtype), weights(depth, columns), dtype(77)
    a[0], b[:, 0], b[:, 1] = np.iinfo(dtype).max, largest, -64  # 65 would saturate a pair
    expected = (a.astype(np.int32) - zero) @ b.astype(np.int32)
    check_on_each(Node("MatMulInteger", a, b, zero), expected, in_bytes=largest == 64)


@pytest.mark.one_schedule(after=1)
@pytest.mark.parametrize(
    ("size", "window"), [(1, {"strides": [2, 1]}), (3, {"pads": [1, 0, 2, 1], "dilations": [1, 2]})]
)
def test_convolutions_of_bytes_are_exact(size, window):
    node = Node("ConvInteger", levels(2, 18, 6, 7), weights(19, 18, size, size), u8(9), **window)
    check_on_each(node, node.by_reference()[0], in_bytes=True)


@pytest.mark.one_schedule(after=1)
@pytest.mark.parametrize(
    ("dtype", "zero", "fed", "window"),
    [
        (u8, 9, (0,), {"pads": [1, 0, 2, 1]}),
        (u8, 0, (0,), {"pads": [1, 1, 1, 1], "strides": [2, 2]}),
        (i8, -128, (0, 2), {"pads": [2, 2, 2, 2], "dilations": [1, 2]}),
    ],
)
def test_depthwise_bytes_sum_in_integers(dtype, zero, fed, window):
    """Both operands reach 255 from their zero points, with either sign."""
    x, w, w_zero = levels(2, 19, 6, 11, dtype=dtype), levels(19, 1, 3, 3), levels(19)
    x[0], w[:2], w_zero[:2] = np.iinfo(dtype).max, np.reshape([0, 255], (2, 1, 1, 1)), (255, 0)
    centred = x.astype(f32) - zero, w.astype(f32) - w_zero.reshape(19, 1, 1, 1)
    (expected,) = Node("Conv", *centred, group=19, **window).by_reference()
    node = Node("ConvInteger", x, w, dtype(zero), w_zero, fed=fed, group=19, **window)
    for device in byte_devices():
        with xlk.use_device(device), counting() as counts:
            node.check([expected.astype(np.int32)], node.load([expected.astype(np.int32)]))
        in_integers = any("short_product" in source for source in counts.sources)
        assert in_integers == bool(device._target.byte_products)


@pytest.mark.parametrize(("y_scale", "converts"), [(0.02, False), (0.03, True)])
def test_a_pool_between_like_conversions_keeps_its_levels(y_scale, converts):
    file = proto(
        "int8[1, 6, 9, 11] x",
        """real = DequantizeLinear(x, scale, zero)
        most = MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(real)
        y = QuantizeLinear(most, y_scale, zero)""",
        "int8[] y",
        scale=SIGNED[0],
        zero=SIGNED[1],
        y_scale=f32(y_scale),
    )
    assert (len(read_graph(file.SerializeToString()).nodes) > 1) == converts
    x = levels(1, 6, 9, 11, dtype=i8)
    assert_same(load(file)(x), reference(file, x=x)[0], atol=converts)


@pytest.mark.parametrize("after", ["", "Relu"])
def test_a_convolution_between_conversions_sums_in_integers(after):
    file = proto(
        "int8[1, 9, 11, 6] x",
        f"""real = DequantizeLinear(x, scale, zero)
        planes = Transpose<perm=[0, 3, 1, 2]>(real)
        w = DequantizeLinear<axis=0>(codes, steps)
        b = DequantizeLinear<axis=0>(offsets, units)
        {"sums" if after else "z"} = Conv(planes, w, b)
        {after and f"z = {after}(sums)"}
        y = QuantizeLinear(z, y_scale, zero)""",
        "int8[] y",
        scale=SIGNED[0],
        zero=SIGNED[1],
        y_scale=f32(0.07),
        offsets=BIAS,
        codes=weights(6, 6, 1, 1),
        steps=scales(6),
        units=SIGNED[0] * scales(6),
    )
    ops = {node.op for node in read_graph(file.SerializeToString()).nodes}
    assert ops & {"Conv", "QLinearConv", "IntegerConvToFloat"} == {
        "IntegerConvToFloat" if after else "QLinearConv"
    }
    x = levels(1, 9, 11, 6, dtype=i8)
    (expected,), result = reference(file, x=x), load(file)(x)
    assert len(np.unique(expected)) > 20
    assert_same(result, expected, atol=1)
    assert (result.numpy() != expected).mean() < 0.02
