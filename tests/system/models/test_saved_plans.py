"""A model that has run before starts from the disk cache."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import xlk
from tests.model_files.onnx_files import proto
from tests.support import assert_same, run_python, sample
from tests.system.models.test_model import GOOD, IMAGE, LOOK_UP, NETWORK, RESHAPE, TABLE, A
from xlk.models import loading, records, saved
from xlk.runtime.build import disk_cache
from xlk.tracing.lowering import TracePlan

FIRST_RESULT = """
import sys, numpy as np, xlk
result = xlk.load_model({path!r})(np.load({image!r})).numpy()
print(result.tobytes().hex(), *sorted({{"onnx", "xlk.models.ops", "xlk.image"}} & set(sys.modules)))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XLK_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("xlk.runtime.pocl.helpers.are_possible", lambda: False)  # they take long
    return disk_cache.folder()


def forbid_planning(monkeypatch):
    monkeypatch.setattr(loading, "_simplified", pytest.fail)
    monkeypatch.setattr(TracePlan, "__init__", pytest.fail)


def test_a_second_load_plans_nothing(monkeypatch):
    data = NETWORK.SerializeToString()
    first = xlk.load_model(data)
    first.warmup(IMAGE)
    forbid_planning(monkeypatch)
    second = xlk.load_model(data)
    assert (second.inputs, second.outputs) == (first.inputs, first.outputs)
    with xlk.no_compile(retrace=False):
        assert_same(second(IMAGE), first(IMAGE).numpy())
        assert_same(second(xlk.asarray(np.stack([IMAGE * 0, IMAGE]))[1]), first(IMAGE).numpy())


def test_the_saved_graph_serves_other_shapes_jit_and_pickles(monkeypatch):
    data, other = NETWORK.SerializeToString(), sample((2, *IMAGE.shape[1:]))
    first = xlk.load_model(data)
    first(IMAGE)
    monkeypatch.setattr(loading, "_simplified", pytest.fail)
    second = xlk.load_model(data)
    expected = second(IMAGE).numpy()
    assert_same(second(other), first(other).numpy())
    assert_same(xlk.jit(lambda x: second(x))(IMAGE), expected)
    assert_same(pickle.loads(pickle.dumps(second))(IMAGE), expected)


def test_metadata_and_optional_inputs_are_saved_and_pickled(monkeypatch):
    file = proto("float[2, 3] x, float[3] w", "y = Mul(x, w)", w=TABLE)
    file.metadata_props.add(key="names", value="{0: 'bär'}")
    (first := xlk.load_model(file))(A)
    with monkeypatch.context() as patch:
        forbid_planning(patch)
        assert_same((second := xlk.load_model(file))(A), A * TABLE)
    for model in (first, second, pickle.loads(pickle.dumps(second))):
        model.metadata.clear()
        assert model.metadata == {"names": "{0: 'bär'}"}
        assert_same(model(A, w=A[0]), A * A[0])
        assert_same(model(A), A * TABLE)


def test_inputs_that_decide_and_checks_are_saved_too(monkeypatch):
    reshape, look_up = RESHAPE.SerializeToString(), LOOK_UP.SerializeToString()
    for shape in ([2, 3], [3, 2]):
        xlk.load_model(reshape)(A.ravel(), shape)
    xlk.load_model(look_up)(TABLE, GOOD)
    forbid_planning(monkeypatch)
    for shape in ([2, 3], [3, 2]):
        assert_same(xlk.load_model(reshape)(A.ravel(), shape), -A.reshape(shape))
    with pytest.raises(xlk.ModelError):
        xlk.load_model(look_up)(TABLE, GOOD + 99).numpy()


def test_a_changed_file_or_another_xlk_finds_nothing(tmp_path, monkeypatch):
    (path := tmp_path / "model.onnx").write_bytes(NETWORK.SerializeToString())
    before = xlk.load_model(path)(IMAGE).numpy()
    changed = type(NETWORK).FromString(path.read_bytes())
    weight = max(changed.graph.initializer, key=lambda x: x.ByteSize())
    weight.raw_data = bytes(len(weight.raw_data))
    path.write_bytes(changed.SerializeToString())
    assert not np.array_equal(xlk.load_model(path)(IMAGE).numpy(), before)
    assert not loading.ModelFile(path).is_new
    monkeypatch.setattr(saved, "_edition", lambda: "another")
    assert loading.ModelFile(path).is_new


def test_weights_in_another_file_are_read_afresh(tmp_path):
    import onnx

    path, copy = tmp_path / "model.onnx", type(NETWORK).FromString(NETWORK.SerializeToString())
    onnx.save(copy, path, save_as_external_data=True, location="weights", size_threshold=256)
    before, weights = xlk.load_model(path)(IMAGE).numpy(), tmp_path / "weights"
    weights.write_bytes(bytes(weights.stat().st_size))
    assert not np.array_equal(xlk.load_model(path)(IMAGE).numpy(), before)


class Harmful:
    def __reduce__(self):
        return pytest.fail, ()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
        lambda path: path.write_bytes(path.read_bytes()[:-1] + b"?"),
        lambda path: disk_cache.save(path.name, pickle.dumps(Harmful())),
        lambda path: disk_cache.save(path.name, b'["print", "something"]\n'),
        lambda path: disk_cache.save(path.name, records.to_bytes((1, 2))),
    ],
    ids=["cut short", "a wrong byte", "a pickle", "another class", "another record"],
)
def test_a_spoilt_entry_is_rebuilt(folder, spoil, monkeypatch):
    data = NETWORK.SerializeToString()
    expected = xlk.load_model(data)(IMAGE).numpy()
    entries = list(folder.glob("model-*"))
    assert len(entries) == 3
    for path in entries:
        spoil(path)
    assert_same(xlk.load_model(data)(IMAGE), expected)
    forbid_planning(monkeypatch)
    assert_same(xlk.load_model(data)(IMAGE), expected)


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_write_that_stops_half_way_leaves_no_entry(folder, monkeypatch, error):
    data, write = NETWORK.SerializeToString(), Path.write_bytes
    model = xlk.load_model(data)

    def half(path, content):
        write(path, content[: len(content) // 2])
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", half)
        try:
            model(IMAGE)
        except KeyboardInterrupt as caught:
            assert caught is error
    assert len(list(folder.glob("model-*"))) == 2
    assert_same(xlk.load_model(data)(IMAGE), model(IMAGE).numpy())


@pytest.mark.one_schedule
def test_two_processes_at_once_and_then_a_third_that_imports_little(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(NETWORK.SerializeToString())
    np.save(image := tmp_path / "image.npy", IMAGE)
    code = FIRST_RESULT.format(path=str(path), image=str(image))
    with ThreadPoolExecutor(2) as pool:
        outputs = list(pool.map(lambda _: run_python("-c", code).split(), range(2)))
    (third,) = run_python("-c", code).split()
    assert third == outputs[0][0] == outputs[1][0]


def test_a_record_gives_back_what_it_was_given():
    shared, wide = np.arange(3, dtype=xlk.bfloat16), np.broadcast_to(np.float32(2), (1000, 1000))
    plain = (None, -0.0, 2**70, "\ud800\n", [b"\n"], {(1,): frozenset([2])}, np.int8(3), xlk.uint8)
    record = records.to_bytes((plain, shared, shared, wide, np.zeros((0, 2))))
    again, first, second, broadcast, empty = records.from_bytes(record)
    assert len(record) < 1000
    assert repr(again) == repr(plain)
    assert first is second and (first.dtype, first.tolist()) == (xlk.bfloat16, [0, 1, 2])
    assert (broadcast.shape, broadcast.max(), empty.shape) == (wide.shape, 2, (0, 2))
    with pytest.raises(TypeError, match="cannot hold"):
        records.to_bytes(print)
