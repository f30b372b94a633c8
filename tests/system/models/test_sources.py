"""What `load_model` takes besides files, and what a file says besides its graph."""

import io
import pickle
import zipfile

import numpy as np
import pytest

import xlk
from tests.model_files import tflite_files
from tests.model_files.onnx_files import proto
from tests.support import assert_same, counting, run_python, sample

pytestmark = pytest.mark.one_schedule

X, W, B = sample((2, 3)), sample(3, seed=1), sample(3, seed=2)
DEFAULTS = proto("float[3] w, float[2, 3] x, float[3] b", "p = Mul(x, w) y = Sub(p, b)", w=W, b=B)


def test_an_input_with_a_default_may_be_given_or_left_out():
    model = xlk.load_model(DEFAULTS)
    assert [x.name for x in (*model.inputs, *model.optional_inputs)] == ["x", "w", "b"]
    assert_same(model(X), X * W - B)
    assert_same(model(X, B), X * B - B)
    assert_same(model(X, B, W), X * B - W)
    assert_same(model.run({"b": W, "x": X})["y"], X * W - W)
    assert_same(xlk.jit(lambda x, b: model(x, b=b))(X, W), X * W - W)
    model.warmup(X, w=W)
    with xlk.no_compile(retrace=False), counting() as counts:
        assert_same(model(X, w=-W), X * -W - B)
    assert counts.launches == 1


@pytest.mark.parametrize(
    ("inputs", "named", "cause"),
    [
        ((), {"w": W}, "the input 'x' is missing"),
        ((X, W), {"w": W}, "'w' is given twice"),
        ((X, W, B, B), {}, "4 inputs are too many"),
        ((X,), {"b": B.astype(float)}, "the input 'b' is float64"),
    ],
)
def test_optional_inputs_are_checked_as_the_others_are(inputs, named, cause):
    with pytest.raises(TypeError, match=cause):
        xlk.load_model(DEFAULTS)(*inputs, **named)


def test_an_optional_input_may_decide_a_shape_and_reach_a_branch():
    body = """flat = Reshape(x, shape)
    y = If(go) <then_branch = a () => (float[] r) { r = Mul(flat, gain) },
                else_branch = b () => (float[] s) { s = Identity(flat) }>"""
    defaults = {"shape": np.int64([3, 2]), "go": np.array(True), "gain": np.float32(2)}
    model = xlk.load_model(
        proto("float[6] x, int64[2] shape, bool go, float gain", body, **defaults)
    )
    assert_same(model(X.ravel()), 2 * X.reshape(3, 2))
    assert_same(model(X.ravel(), shape=[2, 3], gain=3), 3 * X)
    assert_same(model(X.ravel(), go=False), X.reshape(3, 2))


def test_the_metadata_of_a_tflite_file_is_its_text_and_its_archives():
    file = tflite_files.File()
    data = file.save(file.op("NEG", file.input(X)), version=b"1.5.0\0\0", table=b"\x14\0\0\0M001")
    with zipfile.ZipFile(both := io.BytesIO(data), "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    model = xlk.load_model(both.getvalue())
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert each.metadata == {"version": "1.5.0", "labels.txt": "cat\ndog\n"}
    assert xlk.load_model(both.getvalue()[:-30]).metadata == {"version": "1.5.0"}


def test_loading_a_file_does_not_import_pytorch(tmp_path):
    (path := tmp_path / "net.onnx").write_bytes(DEFAULTS.SerializeToString())
    program = f"import sys, xlk; xlk.load_model({str(path)!r}); print('torch' in sys.modules)"
    assert run_python("-c", program) == "False"


@pytest.mark.peers
def test_a_pytorch_module_is_exported_for_inference_and_left_as_it_was():
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.dropout = torch.nn.Linear(3, 3), torch.nn.Dropout()

        def forward(self, features, offset, gain=2.0):
            return self.dropout(self.linear(features)) + offset * gain

    net = Net()
    net.linear.eval()
    model = xlk.load_model(net, example=(torch.ones(2, 3), W))
    assert (net.training, net.linear.training) == (True, False)
    expected = net.eval()(torch.tensor(X), torch.tensor(B)).detach().numpy()
    assert_same(model(features=X, offset=B), expected, atol=1e-5)
    with pytest.raises(TypeError, match="needs example="):
        xlk.load_model(net)
    with pytest.raises(xlk.ModelError, match="PyTorch cannot export this Net"):
        xlk.load_model(net, example=(X.T, W))


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_scripted_loop_over_frames_keeps_its_list():
    import torch

    class Average(torch.nn.Module):
        def forward(self, frames):
            state, states = torch.zeros_like(frames[0]), []
            for number in range(frames.size(0)):
                state = (state + frames[number]) * 0.5
                states.append(state)
            return states

    states = xlk.load_model(torch.jit.script(Average()), example=(X,))(frames=X)
    np.testing.assert_equal([x.numpy() for x in states], [X[0] / 2, (X[0] / 2 + X[1]) / 2])
