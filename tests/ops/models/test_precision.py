"""`precision="fast"`, held to float64 arithmetic on operands that are rounded as it rounds them."""

import pickle

import numpy as np
import pytest

import xlk
from tests.model_files.onnx_files import proto, reference
from tests.ops.nn.test_convolution import oracle
from tests.support import assert_same, counting, device_with, sample
from xlk.models import precision


def fast(file, device=None):
    return xlk.load_model(file.SerializeToString(), device=device, precision="fast")


def devices():
    """With the portable form of the paired products, and with this CPU's own if it has one."""
    target = xlk.get_device()._target
    if target.schedule == "gpu":
        return [xlk.get_device()]
    portable = device_with(pair_products=True, vector_width=8)
    return [portable, *[xlk.get_device()] * target.pair_products]


def assert_near(result, expected, tolerance):
    assert_same(result, expected.astype(np.float32), atol=tolerance * np.nanmax(abs(expected)))


@pytest.mark.parametrize(
    ("shape", "size", "groups", "stride"),
    [
        ((19, 10, 1, 1), (5, 7), 1, 1),
        ((3, 34, 1, 1), (1, 1), 1, 1),
        ((18, 8, 1, 1), (5, 7), 2, 1),
        ((35, 18, 3, 3), (7, 70), 1, 1),
        ((16, 8, 3, 2), (9, 4), 2, 2),
        ((24, 3, 3, 3), (9, 35), 1, 2),
        ((9, 5, 3, 3), (4, 17), 1, 1),
    ],
)
def test_a_layer_rounds_its_operands_and_sums_in_float32(shape, size, groups, stride):
    x, weight, bias = sample((2, groups * shape[1], *size)), sample(shape, seed=1), sample(shape[0])
    x[1, 0, 0, 0], pad = np.nan, shape[2] // 2
    options = (
        f"group = {groups}, strides = [{stride}, {stride}], pads = [{pad}, {pad}, {pad}, {pad}]"
    )
    file = proto("float[] x", f"y = Conv <{options}> (x, w, b)", w=weight, b=bias)
    for device in devices():
        if device._target.schedule == "gpu":  # an input of the model is read as it is
            rounded = x, weight.astype(np.float16)
        else:
            rounded = x.astype(xlk.bfloat16), weight.astype(xlk.bfloat16)
        expected = oracle(*rounded, bias, stride, pad, groups=groups)
        assert_near(fast(file, device)(x), expected, 2e-6)


def test_a_linear_layer():
    x, weight = sample((2, 3, 40)), sample((40, 19), seed=1)
    for device in devices():
        is_gpu = device._target.schedule == "gpu"
        left = x if is_gpu else x.astype(xlk.bfloat16)
        right = weight.astype(xlk.float16 if is_gpu else xlk.bfloat16)
        result = fast(proto("float[] x", "y = MatMul(x, w)", w=weight), device)(x)
        assert_near(result, left.astype(float) @ right.astype(float), 2e-6)


def network(size="H, W"):
    return proto(
        f"float[1, 3, {size}] x",
        """a = Conv <pads = [1, 1, 1, 1]> (x, first) b = Relu(a)
    c = Conv(b, wide) d = Conv <group = 24, pads = [1, 1, 1, 1]> (c, spread)
    e = Conv(d, narrow) f = Add(e, b) g = Concat <axis = 1> (f, e) y = Conv(g, last)""",
        first=(8, 3, 3, 3),
        wide=(24, 8, 1, 1),
        spread=(24, 1, 3, 3),
        narrow=(8, 24, 1, 1),
        last=(5, 16, 1, 1),
    )


NETWORK = network()


def test_a_network_stays_close_and_keeps_the_dtypes_of_its_file(monkeypatch):
    monkeypatch.setattr(precision, "_CACHED", 1)
    x = sample((1, 3, 9, 11))
    (expected,) = reference(NETWORK, x=x)
    for device in devices():
        with xlk.use_device(device):
            model = pickle.loads(pickle.dumps(fast(network("9, 11"))))
            with counting() as counts:
                result = model(x)
        assert model.precision == "fast"
        assert any("xlk_from_f16" in source for source in counts.sources)
        assert_near(result, expected, 2e-2)
        assert abs(result.numpy() - expected).max() > 1e-4 * abs(expected).max()


@pytest.mark.one_schedule
def test_each_precision_has_its_own_plan_and_a_pickle_the_whole_weights():
    x, (device, *_) = sample((1, 3, 9, 11)), devices()
    model = fast(NETWORK, device)
    rough = model(x).numpy()
    plain = xlk.load_model(NETWORK.SerializeToString(), device=device)
    assert_near(plain(x), reference(NETWORK, x=x)[0], 1e-5)
    assert_same(fast(NETWORK, device)(x), rough)
    with xlk.use_device(device_with(pair_products=False)):
        assert_near(pickle.loads(pickle.dumps(model))(x), reference(NETWORK, x=x)[0], 1e-5)


@pytest.mark.one_schedule
def test_a_warmed_model_takes_other_sizes_without_compiling(monkeypatch):
    monkeypatch.setattr(precision, "_CACHED", 4000)
    model = fast(NETWORK, devices()[-1])
    with xlk.warming():
        model(sample((1, 3, 9, 11)))
    for size in [(20, 33), (2, 3), (5, 1), (70, 140)]:
        with xlk.no_compile():
            result = model(x := sample((1, 3, *size)))
        assert_near(result, reference(NETWORK, x=x)[0], 2e-2)


def test_a_padded_1x1_layer_of_few_outputs():
    x, weight = sample((1, 64, 3, 3)), sample((2, 64, 1, 1))
    file = proto("float[] x", "y = Conv <pads = [1, 1, 1, 1]> (x, w)", w=weight)
    assert_near(fast(file, devices()[0])(x), oracle(x, weight, padding=1), 2e-2)


@pytest.mark.parametrize("scale", [1e6, 1e-8])
def test_weights_beyond_the_range_of_float16_keep_theirs(scale):
    x, weight = sample((1, 8, 3, 3)), sample((8, 8, 1, 1))
    weight[0] *= scale
    result = fast(proto("float[] x", "y = Conv(x, w)", w=weight), devices()[0])(x)
    assert_near(result[:, 0], oracle(x, weight)[:, 0], 2e-2)


def test_an_unknown_precision_is_refused():
    with pytest.raises(ValueError, match="precision must be 'float32' or 'fast', not 'half'"):
        xlk.load_model("no such file", precision="half")
