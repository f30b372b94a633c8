"""Damaged and unsupported files are refused when they are loaded, with the cause."""

import tracemalloc

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xlk
from tests.model_files.onnx_files import assert_like_reference, load, proto
from tests.support import run_python, sample
from xlk.models.loading import read_graph
from xlk.models.ops import OPS

pytestmark = pytest.mark.one_schedule

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"


def scaling():
    return proto("float[300] x", "y = Mul(x, w)", w=(300,))


def test_a_model_error_is_an_xlk_error_and_a_value_error():
    assert issubclass(xlk.ModelError, xlk.Error)
    assert issubclass(xlk.ModelError, ValueError)


def test_a_file_cut_anywhere_is_truncated():
    data = proto("float[3] x", "y = Mul(x, w)", w=(3,)).SerializeToString()
    # The last 19 bytes import a domain that this model does not use.
    for length in range(1, len(data) - 20):
        with pytest.raises(xlk.ModelError, match="truncated"):
            xlk.load_model(data[:length])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (LFS_POINTER, "Git LFS pointer"),
        (b"PK\x03\x04" + bytes(40), "zip archive"),
        (b"\x14\0\0\0ORTM" + bytes(40), r"\.ort format.*load the \.onnx file"),
        (b"<!DOCTYPE html>", "web page"),
        (b"\x89PNG\r\n\x1a\n" + bytes(40), "not an ONNX or TFLite model"),
    ],
)
def test_a_file_of_another_kind(data, cause, tmp_path):
    (path := tmp_path / "net.onnx").write_bytes(data)
    with pytest.raises(xlk.ModelError, match=rf"net\.onnx: .*{cause}"):
        xlk.load_model(path)


def test_what_is_no_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        xlk.load_model(tmp_path / "absent.onnx")
    with pytest.raises(TypeError, match=r"a path, bytes, .* not GraphProto"):
        xlk.load_model(scaling().graph)
    with pytest.raises(TypeError, match="example is for a PyTorch module"):
        xlk.load_model(scaling(), example=(sample(300),))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("a = Add(x, b) b = Relu(a) y = Neg(b)", "cycle through the (Add|Relu) node"),
        ("y = Add(x, y)", "cycle through the Add node"),
        ("y = Add(x, ghost)", "reads 'ghost', which nothing makes"),
        ("z = Relu(x)", "nothing makes the output 'y'"),
        ("y = Relu(x) y = Neg(x)", "'y' is made twice"),
        ("y = Add(x)", "Add without its operand 1"),
        ("y = Relu(x, x)", "Relu with 2 operands"),
        ("y = Relu <slope = 2.0> (x)", "Relu with the attribute 'slope'"),
        ("y = Concat(x, x)", "Concat without the attribute 'axis'"),
        ("y = Standardize(x)", "ai.onnx.Standardize"),
        ('y = Conv <activation = "Relu"> (x, x)', "attributes that ONNX does not"),
        ("y = Cast <to = 8> (x)", "the dtype string"),
        ("a = Det(x) y = Reshape(x, a)", "Det"),
        ("a = Erf(x) n = Cast <to = 7> (a) y = Reshape(x, n)", "computed data.*Reshape.*Erf"),
        ('y = LeakyRelu <alpha = "low"> (x)', "attribute 'alpha' has the wrong type"),
        ("y = Transpose <perm = [0.0]> (x)", "attribute 'perm' has the wrong type"),
    ],
)
def test_a_graph_that_cannot_run(body, cause):
    with pytest.raises(xlk.ModelError, match=cause):
        load(proto("float[3] x", body))


def test_each_attribute_of_the_table_has_a_type_that_can_be_checked():
    for op in OPS.values():
        for name, parameter in op.attributes.items():
            assert not op.accepts(name, b"bytes")
            assert parameter.default is parameter.empty or op.accepts(name, parameter.default)


def test_every_unsupported_op_is_listed_once_with_a_node():
    body = """
        [first] a = Det(x)  [second] b = Det(a)  [theirs] c = com.microsoft.Mystery(b)
        y = If(go) <then_branch = t () => (float[] r) { [inner] r = Bernoulli(c) },
                    else_branch = e () => (float[] s) { s = Relu(c) }>
    """
    with pytest.raises(xlk.ModelError) as caught:
        load(proto("float[3] x, bool go", body))
    assert str(caught.value).splitlines()[1:] == [
        "  Bernoulli, in the Bernoulli node 'inner'",
        "  Det, in the Det node 'first'",
        "  com.microsoft.Mystery, in the com.microsoft.Mystery node 'theirs'",
    ]


@pytest.mark.parametrize(("opset", "cause"), [(5, "opset 5 is not"), (999, "opset 999 is newer")])
def test_an_opset_out_of_range(opset, cause):
    with pytest.raises(xlk.ModelError, match=cause):
        load(proto("float[3] x", "y = Relu(x)", opset=opset))


@pytest.mark.parametrize("extent", [299, 301, 2**40, -300])
@pytest.mark.parametrize("is_raw", [True, False])
def test_a_weight_of_the_wrong_size(extent, is_raw):
    model = scaling()
    (weight,) = model.graph.initializer
    if not is_raw:
        weight.ClearField("raw_data")
        weight.float_data.extend([1.0] * 300)
    weight.dims[0] = extent
    with pytest.raises(xlk.ModelError, match=r"the weight 'w' has the (wrong size|shape)"):
        load(model)


HUGE = np.int64([2**16, 2**16])


@pytest.mark.parametrize(
    ("body", "weights"),
    [
        ("c = ConstantOfShape(n)", {"n": HUGE}),
        ("c = Expand(w, n)", {"w": (1, 1), "n": HUGE}),
        ("c = Tile(w, n)", {"w": (1, 1), "n": HUGE}),
        ("c = Pad(w, n)", {"w": (1, 1), "n": np.tile(HUGE, 2)}),
        ("c = Range(a, b, d)", {"a": np.float32(0), "b": np.float32(2**33), "d": np.float32(1)}),
        ("c = Add(a, b)", {"a": (2**16, 1), "b": (1, 2**16)}),
        ("c = Gather(w, i)", {"w": (1, 2**16), "i": np.zeros(2**16, np.int32)}),
    ],
    ids=lambda value: value[4:].partition("(")[0] if isinstance(value, str) else "",
)
def test_a_constant_that_would_fold_to_gigabytes_is_never_made(body, weights):
    data = proto("float[1] x", f"{body} y = Add(x, c)", **weights).SerializeToString()
    read_graph(scaling().SerializeToString())  # so that the imports are not counted
    tracemalloc.start()
    try:
        with pytest.raises(xlk.ModelError, match=r"makes 'c'.* would fold to [\d.]+ GiB"):
            xlk.load_model(data)
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


NETWORK = proto(
    "float[1, 2, 4, 4] x",
    """a = Pad(x, pads)  b = Conv <strides = [1, 1], group = 1> (a, w)
    c = BatchNormalization <epsilon = 0.1> (b, s, s, s, s)  d = Transpose <perm = [0, 2, 3, 1]> (c)
    e = Clip(d, low)  f = Reshape(e, shape)  g = Gemm <transB = 1, alpha = 2.0> (f, m, s)
    h = Concat <axis = 0> (s, s)  i = Slice(h, first, last)  y = Add(g, i)""",
    pads=np.int64([0, 0, 1, 1] * 2), w=(2, 2, 1, 1), s=np.float32([1, 2]), low=np.float32(0),
    shape=np.int64([-1, 2]), m=(2, 2), first=np.int64([1]), last=np.int64([3]),
).SerializeToString()  # fmt: skip


@settings(max_examples=500)
@given(st.lists(st.tuples(st.integers(0, len(NETWORK) - 1), st.integers(0, 255)), max_size=3))
def test_damage_anywhere_gives_a_graph_or_a_model_error(changes):
    data = bytearray(NETWORK)
    for place, byte in changes:
        data[place] = byte
    try:
        assert read_graph(bytes(data)).outputs
    except xlk.ModelError:
        assert data != NETWORK


@pytest.fixture
def path(tmp_path):
    """A model whose weight lies beside it, in weights.bin."""
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "net.onnx"
    onnx.save(scaling(), path, save_as_external_data=True, location="weights.bin")
    return path


def set_external(path, **entries):
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = str(entries.get(entry.key, entry.value))
    path.write_bytes(model.SerializeToString())


def test_external_data_is_read_from_its_offset(path, monkeypatch):
    weights = path.with_name("weights.bin")
    weights.write_bytes(bytes(13) + weights.read_bytes())
    set_external(path, offset=13)
    assert_like_reference(scaling(), xlk.load_model(path), x=sample(300))
    monkeypatch.chdir(path.parent)
    assert_like_reference(scaling(), xlk.load_model("net.onnx"), x=sample(300))


def test_external_data_in_a_folder_of_links(path, tmp_path):
    """A download cache keeps its files in one folder, and links to them from another."""
    (links := tmp_path / "links").mkdir()
    for name, blob in [("net.onnx", "1a"), ("weights.bin", "2b")]:
        (links / name).symlink_to(path.with_name(name).rename(path.with_name(blob)))
    assert_like_reference(scaling(), xlk.load_model(links / "net.onnx"), x=sample(300))


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "other.bin"}, "is missing"),
        ({"location": "."}, "is missing"),
        ({"offset": 4}, "is truncated"),
        ({"offset": -4}, "is truncated"),
        ({"offset": "four"}, "cannot be read"),
        ({"length": 1196}, "has the wrong size"),
    ],
)
def test_external_data_that_does_not_fit(path, entries, cause):
    set_external(path, **entries)
    with pytest.raises(xlk.ModelError, match=f"external data .* of the weight 'w' {cause}"):
        xlk.load_model(path)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder(path, tmp_path, way):
    outside = path.with_name("weights.bin").rename(tmp_path / "outside.bin")
    if way == "link":
        path.with_name("weights.bin").symlink_to(outside)
    else:
        set_external(path, location=outside if way == "absolute" else "../outside.bin")
    with pytest.raises(xlk.ModelError, match="outside the model's folder"):
        xlk.load_model(path)


def test_external_data_that_was_not_fetched(path):
    with pytest.raises(xlk.ModelError, match="load the model from its path"):
        xlk.load_model(path.read_bytes())
    path.with_name("weights.bin").write_bytes(LFS_POINTER)
    with pytest.raises(xlk.ModelError, match=r"'weights\.bin' .* Git LFS pointer"):
        xlk.load_model(path)


def test_the_readers_are_imported_on_first_use_and_their_lack_names_the_extra(path):
    program = f"""
import sys, xlk
assert not {{"onnx", "tflite", "xlk.models.ops"}} & sys.modules.keys()
sys.modules["onnx"] = None
xlk.load_model({str(path)!r})
"""
    assert run_python("-c", program, status=1).endswith("pip install 'xlk[models]'")
