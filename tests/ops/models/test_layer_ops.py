"""The ops that resize, sample, attend and recur, in cases that ONNX's node tests leave out.

A few run against ONNX's reference evaluator. Under `peers`, all run against ONNX Runtime.
"""

import itertools
import pickle

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import xlk
from tests.model_files.onnx_files import assert_like_reference, load, proto
from tests.support import counting, sample
from xlk.compiler.plans.geometry.axis_rules import FILTERS
from xlk.models.ops.resize import _Axis


def normal(*shape):
    return sample(shape, seed=sum(shape))


class Case:
    """One node. Its first `fed` operands are inputs of the model, and the others are weights. With
    `last`, the first input comes channels last, behind a Transpose."""

    def __init__(self, op, *operands, fed=1, results=1, opset=23, last=False, **attributes):
        names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
        given = [(name, x) for name, x in zip(names, operands, strict=True) if name]
        outputs = [f"y{i}" for i in range(results)]
        nodes, self.inputs = [helper.make_node(op, names, outputs, **attributes)], dict(given[:fed])
        if last:
            x = self.inputs.pop("x0")
            self.inputs["pixels"] = np.ascontiguousarray(np.moveaxis(x, 1, -1))
            order = [0, x.ndim - 1, *range(1, x.ndim - 1)]
            nodes.insert(0, helper.make_node("Transpose", ["pixels"], ["x0"], perm=order))

        def declared(name, like, shape=None):
            kind = helper.np_dtype_to_tensor_dtype(like.dtype)
            return helper.make_tensor_value_info(name, kind, shape)

        graph = helper.make_graph(
            nodes,
            op,
            [declared(name, x, x.shape) for name, x in self.inputs.items()],
            [declared(name, operands[0]) for name in outputs],
            [numpy_helper.from_array(x, name) for name, x in given[fed:]],
        )
        opsets = [helper.make_opsetid("", opset)]
        self.file = helper.make_model(
            graph, opset_imports=opsets, ir_version=10
        ).SerializeToString()

    def check(self, expected, model=None, tolerance=2e-5):
        results = (model or xlk.load_model(self.file)).run(self.inputs).values()
        for result, wanted in zip(results, expected, strict=True):
            assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
            bound = max(tolerance, 2e-3 * (wanted.dtype == np.float16)) * np.abs(wanted).max(
                initial=0
            )
            np.testing.assert_allclose(result.numpy().astype(float), wanted.astype(float), 0, bound)

    def by_reference(self):
        return ReferenceEvaluator(onnx.load_from_string(self.file)).run(None, self.inputs)

    def by_runtime(self):
        import onnxruntime

        onnxruntime.set_default_logger_severity(3)
        return onnxruntime.InferenceSession(self.file).run(None, self.inputs)


IMAGE, STEPS = normal(2, 20, 6, 9), normal(5, 3, 7)
CROP = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}


def recurrent(op, passes, *more, dtype=np.float32, **attributes):
    rows = {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * 24
    weights = normal(passes, rows, 7), normal(passes, rows, 24) / 4, normal(passes, 2 * rows)
    operands = [x.astype(dtype) for x in (STEPS, *weights)]
    return Case(op, *operands, *more, results=2 + (op == "LSTM"), hidden_size=24, **attributes)


def resize(*operands, x=IMAGE, last=True, **attributes):
    return Case("Resize", x, *operands, last=last, **attributes)


# The results of these keep their channels last.
IMAGE_CASES = {
    "resize": resize(None, None, np.int64([2, 20, 11, 7]), mode="linear"),
    "resize a crop": resize(
        np.float32([-0.2, 0.1, 0.9, 1.3]), None, np.int64([7, 8]), axes=[2, 3], mode="linear",
        **CROP,
    ),
    "transposed": Case(
        "ConvTranspose", IMAGE, normal(20, 18, 3, 4), normal(18), last=True, strides=[2, 2],
        auto_pad="SAME_LOWER",
    ),
    "scaling": Case("Conv", IMAGE, normal(20, 1, 1, 1), normal(20), last=True, group=20),
    "depth to space": Case("DepthToSpace", IMAGE, last=True, blocksize=2, mode="CRD"),
    "instance norm": Case("InstanceNormalization", IMAGE, normal(20), normal(20), last=True),
}  # fmt: skip
CASES = {
    **IMAGE_CASES,
    "transposed by phases": Case(
        "ConvTranspose", IMAGE, normal(20, 3, 6, 6), normal(3), last=True, strides=[2, 2],
        pads=[1, 2, 3, 2], output_padding=[1, 0],
    ),
    "lstm": recurrent("LSTM", 1),
    "einsum": Case("Einsum", normal(2, 5, 3, 8), normal(8, 20, 3), equation="...hd,dnh"),
    "attention": Case(
        "Attention", normal(2, 5, 32), normal(2, 5, 16), normal(2, 5, 16), None, normal(2, 2, 3, 8),
        normal(2, 2, 3, 8), fed=5, results=3, q_num_heads=4, kv_num_heads=2, is_causal=1,
    ),
}  # fmt: skip

LENGTHS, STATE = np.int32([2, 5, 0]), normal(2, 3, 24)
BOTH_WAYS = {"direction": "bidirectional"}
RUNTIME_CASES = {
    **CASES,
    "upsample 7": Case("Upsample", IMAGE, scales=[1.0, 1.0, 2.5, 3.0], opset=7, last=True),
    "upsample 9": Case("Upsample", IMAGE, np.float32([1, 1, 2.5, 3]), opset=9, last=True),
    "upsample 9, linear": Case(
        "Upsample", IMAGE, np.float32([1, 1, 2, 1.5]), opset=9, mode="linear"
    ),
    "resize 10": resize(np.float32([1, 1, 0.6, 1.7]), opset=10),
    "resize 11": resize(
        np.float32([]), np.float32([]), np.int64([2, 20, 4, 13]), opset=11, nearest_mode="floor",
        coordinate_transformation_mode="tf_half_pixel_for_nn",
    ),
    "resize every axis": resize(None, np.float32([2, 0.7, 1.5, 0.5])),
    "resize a volume": resize(
        None, np.float32([1, 1, 2, 0.7, 3]), x=normal(1, 2, 3, 4, 5), mode="linear"
    ),
    "resize bytes": resize(None, np.float32([1, 1, 2, 2]), x=sample((1, 3, 4, 5), np.uint8)),
    **{
        f"transposed, {attributes}": Case(
            "ConvTranspose", IMAGE, normal(20, 18, 3, 4), normal(18), strides=[2, 2], **attributes
        )
        for attributes in (
            {"auto_pad": "SAME_UPPER"},
            {"auto_pad": "SAME_UPPER", "output_padding": [1, 0], "opset": 9},
            {"auto_pad": "VALID", "output_padding": [1, 1]},
            {"output_shape": [12, 17]},
            {"output_shape": [14, 21]},
            {"output_shape": [12, 17], "auto_pad": "SAME_UPPER"},
            {"pads": [0, 3, 2, 1], "fed": 3},
        )
    },
    "transposed 1-d": Case(
        "ConvTranspose", normal(2, 6, 9), normal(6, 4, 5), strides=[3], dilations=[2], group=2,
        pads=[1, 2], output_padding=[1],
    ),
    "transposed depthwise": Case(
        "ConvTranspose", IMAGE, normal(20, 1, 4, 4), strides=[2, 2], group=20
    ),
    "grid sample 16": Case(
        "GridSample", IMAGE, normal(2, 3, 5, 2), fed=2, opset=16, last=True, mode="bicubic",
        padding_mode="reflection",
    ),
    "space to depth": Case("SpaceToDepth", IMAGE, last=True, blocksize=3, opset=9),
    "depth to space 9": Case("DepthToSpace", IMAGE, last=True, blocksize=2, opset=9),
    "group norm": Case(
        "GroupNormalization", IMAGE, normal(20), normal(20), last=True, num_groups=2
    ),
    "lrn": Case("LRN", IMAGE, last=True, size=5, alpha=0.5, beta=0.6, bias=2.0),
    "lstm, both ways": recurrent("LSTM", 2, LENGTHS, STATE, -STATE, normal(2, 72), **BOTH_WAYS),
    "lstm, clipped": recurrent("LSTM", 1, clip=0.7, input_forget=1, direction="reverse", opset=9),
    "lstm, float16": recurrent("LSTM", 1, dtype=np.float16),
    "lstm, activations": recurrent(
        "LSTM", 1, activations=["HardSigmoid", "LeakyRelu", "ScaledTanh"], fed=4,
        activation_alpha=[0.3, 0.1, 0.8], activation_beta=[0.4, 1.5],
    ),
    "gru, both ways": recurrent("GRU", 2, LENGTHS, STATE, clip=1.5, **BOTH_WAYS),
    "gru, linear before reset": recurrent("GRU", 1, linear_before_reset=1),
    "rnn, both ways": recurrent("RNN", 2, LENGTHS, activations=["Relu", "Softsign"], **BOTH_WAYS),
    **{
        f"einsum, {equation}": Case(
            "Einsum", *itertools.starmap(normal, shapes), equation=equation, fed=min(2, len(shapes))
        )
        for equation, shapes in {
            "ij,jk,kl->li": [(3, 4), (4, 5), (5, 2)],
            "iij,k->jk": [(3, 3, 4), (5,)],
            "...ij,...jk": [(2, 1, 3, 4), (1, 5, 4, 2)],
            "bc,ba": [(3, 4), (3, 5)],
            "ij,ij->": [(3, 4), (3, 1)],
            "ij,jk": [(3, 0), (0, 2)],
        }.items()
    },
}  # fmt: skip


@pytest.mark.one_schedule
@pytest.mark.parametrize("name", CASES)
def test_against_the_reference_evaluator(name):
    case = CASES[name]
    model, expected = xlk.load_model(case.file), case.by_reference()
    case.check(expected, model)
    # The weights have left the host by now, so this reads the packed ones back.
    case.check(expected, pickle.loads(pickle.dumps(model)))


@pytest.mark.one_schedule
@pytest.mark.parametrize("name", IMAGE_CASES)
def test_a_run_neither_packs_nor_changes_the_layout(name):
    case = IMAGE_CASES[name]
    file = onnx.load_from_string(case.file)
    file.graph.node.append(helper.make_node("Transpose", ["y0"], ["result"], perm=[0, 2, 3, 1]))
    file.graph.output[0].name = "result"
    model, x = xlk.load_model(file.SerializeToString()), xlk.asarray(case.inputs["pixels"])
    model(x)
    with counting() as counts:
        model(x)
    launches = 2 if name == "transposed" else 1
    assert (counts.launches, counts.compiles, counts.allocations) == (launches, 0, 0)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (resize(None, np.float32([1, 1, 2, 2]), mode="lanczos"), "'lanczos' is not supported"),
        (resize(None, np.float32([2, 2])), "one for each of 4 axes"),
        (resize(None, np.float32([1, 1, np.nan, -1])), "positive and finite"),
        (resize(None, np.float32([1, 1, 2, 2]), **CROP), "needs a roi"),
        (resize(None, np.float32([2, 2]), axes=[3, -1]), "repeat"),
        (Case("ConvTranspose", IMAGE, normal(20, 2, 3, 3), output_shape=[4]), "for each of 2 axes"),
        (Case("ConvTranspose", IMAGE, normal(19, 2, 3, 3)), "has 20 channels"),
        (Case("GridSample", STEPS, normal(5, 4, 1)), "3-d input is not supported"),
        (Case("DepthToSpace", IMAGE, blocksize=3), "does not divide"),
        (Case("Einsum", STEPS, normal(3, 4), equation="ijk,kl"), "has extents 7 and 3"),
        (Case("Einsum", STEPS, equation="ij->ji"), "does not fit 3 axes"),
        (recurrent("LSTM", 1, **BOTH_WAYS), "its W has shape"),
        (recurrent("RNN", 1, activations=["Cosine"]), "'Cosine' is not supported"),
        (Case("Attention", STEPS, STEPS, STEPS), "cannot be split"),
        (Case("Conv", normal(1, 1, 4, 4), normal(3, 1, 1, 1), group=3), "3 channels do not fit"),
        (Case("Conv", normal(1, 3, 4), normal(3, 1, 1, 1), group=3), "channels do not fit the"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_does_not_fit_is_refused(case, message):
    with pytest.raises(xlk.ModelError, match=message):
        xlk.load_model(case.file).run(case.inputs)


@pytest.mark.peers
@pytest.mark.parametrize("name", RUNTIME_CASES)
def test_against_onnx_runtime(name):
    RUNTIME_CASES[name].check(RUNTIME_CASES[name].by_runtime())


@pytest.mark.peers
@settings(max_examples=300)
@given(st.data())
def test_every_mode_of_resize_against_onnx_runtime(data):
    def choose(*options):
        return data.draw(st.sampled_from(options))

    x = normal(1, 17, *data.draw(st.tuples(*[st.integers(2, 30)] * 2)))
    attributes = {
        "mode": (mode := choose("nearest", "linear", "cubic")),
        "coordinate_transformation_mode": choose(
            "half_pixel",
            "half_pixel_symmetric",
            "pytorch_half_pixel",
            "align_corners",
            "asymmetric",
        ),
        "nearest_mode": choose("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "antialias": choose(0, int(mode != "nearest")),
        "exclude_outside": choose(0, int(mode == "cubic")),
        "cubic_coeff_a": choose(-0.75, -0.5),
    }
    sizes = np.int64([1, 17, *data.draw(st.tuples(*[st.integers(1, 40)] * 2))])
    scales = np.float32([1, 1, *(choose(0.5, 0.7, 1, 1.5, 2, 3, 3.3) for _ in range(2))])
    case = resize(None, *choose((scales,), (None, sizes)), x=x, **attributes)
    case.check(case.by_runtime())


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [("round_prefer_ceil", [1, 5, 8, 11, 15, 18]), ("round_prefer_floor", [1, 4, 8, 11, 14, 18])],
)
@pytest.mark.parametrize("target", [(np.float32([1, 0.3]),), (None, np.int64([1, 6]))])
def test_a_tie_between_nearest_pixels_is_exact(rounding, expected, target):
    x = np.arange(20, dtype=np.float32)[None]
    resize(None, *target, x=x, last=False, nearest_mode=rounding).check([np.float32([expected])])


@pytest.mark.one_schedule
@pytest.mark.parametrize("transformation", ["half_pixel", "asymmetric", "align_corners"])
def test_nearest_pixels_at_every_size_against_integer_arithmetic(transformation):
    for n, m in itertools.product([*range(2, 130), 1920], [*range(2, 130), 1080]):
        at = np.arange(m)
        above, below = {
            "half_pixel": ((2 * at + 1) * n - m, 2 * m),
            "asymmetric": (at * n, m),
            "align_corners": (at * (n - 1), m - 1),
        }[transformation]
        axis = _Axis(n, m, m / n, (0, 1), transformation)
        for lower, rounding in enumerate(["round_prefer_ceil", "round_prefer_floor"]):
            rule = axis.rule(FILTERS["nearest"], rounding, excludes=False, antialias=False)
            exact = ((2 * above + below - lower) // (2 * below)).clip(0, n - 1)
            assert np.array_equal(rule.table().indices[0], exact), (n, m, rounding)


@pytest.mark.parametrize(
    ("operands", "pixels"),
    [
        ({"scales": np.float32([1, 1, 2, 1.5])}, 4 * 6),
        ({"scales": np.float32([1, 1, 0.5, 0.5])}, 2 * 3),
        ({"sizes": np.int64([1, 8, 9, 7])}, 4 * 6),
        ({"sizes": np.int64([1, 8, 3, 2])}, 3 * 2),
    ],
)
def test_a_1x1_convolution_takes_the_smaller_side_of_a_resize(operands, pixels, monkeypatch):
    given = ", , scales" if "scales" in operands else ", , , sizes"
    body = f'r = Resize <mode = "linear"> (x{given}) c = Conv(r, w, b) y = Relu(c)'
    file = proto("float[1, 8, 4, 6] x", body, w=(5, 8, 1, 1), b=(5,), **operands)
    sizes, call = set(), xlk.nn.Conv2d.__call__

    def watched(layer, x):
        sizes.add(x.size // 8)
        return call(layer, x)

    monkeypatch.setattr(xlk.nn.Conv2d, "__call__", watched)
    assert_like_reference(file, pickle.loads(pickle.dumps(load(file))), x=sample((1, 8, 4, 6)))
    assert sizes == {pixels}


def test_empty_sizes_beside_scales_before_a_1x1_convolution():
    weights = {"w": (5, 8, 1, 1), "scales": np.float32([1, 1, 2, 2]), "sizes": np.int64([])}
    plain, both = (
        proto("float[1, 8, 4, 6] x", f"r = Resize(x, , {given}) y = Conv(r, w)", **weights)
        for given in ("scales", "scales, sizes")
    )
    assert_like_reference(plain, load(both), x=sample((1, 8, 4, 6)))
