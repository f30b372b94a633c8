"""3-d convolutions, regions, Col2Im, Fourier transforms and losses, against ONNX's reference."""

import numpy as np
import pytest

import xlk
from tests.model_files.onnx_files import assert_like_reference, load, proto
from tests.support import assert_same, counting, sample

VOLUME, IMAGE = sample((2, 4, 3, 4, 5)), sample((1, 4, 5, 6))


def test_a_3d_layer_takes_in_its_pad_norm_and_activation():
    body = """a = Pad(x, pads)  b = Conv <strides = [2, 1, 1], pads = [0, 1, 0, 1, 0, 1]> (a, w)
    c = BatchNormalization(b, s, t, t, s)  y = Relu(c)"""
    pads, s = np.int64([0, 0, 1, 0, 0] * 2), np.float32([1, 2, 3])
    file = proto("float[] x", body, pads=pads, w=(3, 4, 3, 2, 2), s=s, t=(3,))
    assert_like_reference(file, model := load(file), x=VOLUME)
    with counting() as counts:
        model(VOLUME)
    assert counts.launches <= 6  # the pad, the planes, the layer's two, and a copy at each end


@pytest.mark.parametrize(
    "attributes",
    [
        "strides = [2, 1, 2], pads = [1, 0, 1, 0, 1, 0], output_padding = [1, 0, 0]",
        "strides = [3, 1, 2], dilations = [2, 1, 1]",
    ],
)
def test_a_transposed_3d_layer(attributes):
    file = proto(
        "float[] x", f"y = ConvTranspose <{attributes}> (x, w, b)", w=(4, 2, 3, 2, 2), b=(2,)
    )
    assert_like_reference(file, x=VOLUME)


def test_columns_are_added_up_into_an_image():
    body = "y = Col2Im <strides = [2, 1], pads = [1, 0, 0, 2], dilations = [1, 2]> (x, size, block)"
    file = proto("float[] x", body, size=np.int64([6, 5]), block=np.int64([3, 2]))
    assert_like_reference(file, x=sample((2, 12, 15)))


@pytest.mark.parametrize(("opset", "mode"), [(10, "avg"), (16, "max")])
def test_boxes_are_pooled_by_the_rule_of_their_opset(opset, mode):
    body = "y = RoiAlign <output_height = 2, output_width = 3, {}> (x, boxes, owners)"
    rule = "half_pixel" if opset == 16 else "output_half_pixel"
    spelt = f'mode = "{mode}", coordinate_transformation_mode = "{rule}"'
    inputs, boxes = "float[] x, int64[] owners", np.float32([[0.4, 1, 4.5, 3.2], [-3, 2, 8, 9]])
    model = load(proto(inputs, body.format(f'mode = "{mode}"'), opset=opset, boxes=boxes))
    file = proto(inputs, body.format(spelt), boxes=boxes)
    assert_like_reference(file, model, x=IMAGE - 1, owners=np.int64([0, 0]))
    with pytest.raises(xlk.ModelError, match=r"RoiAlign .* an index is out of range"):
        model(IMAGE, [0, 1]).numpy()


def test_a_deformable_layer():
    body = "y = DeformConv <offset_group = 2, pads = [1, 0, 0, 1]> (x, w, offset, b, mask)"
    file = proto("float[] x, float[] offset", body, w=(3, 4, 2, 2), b=(3,), mask=(1, 8, 5, 6))
    assert_like_reference(file, x=IMAGE, offset=sample((1, 16, 5, 6)))


@pytest.mark.one_schedule
@pytest.mark.parametrize("length", [6, 15, 11], ids=["direct", "factors", "prime"])
def test_a_transform_of_any_length(length, monkeypatch):
    monkeypatch.setattr("xlk.models.ops.fourier._MAX_DIRECT", 8)
    file = proto("float[] x", "y = DFT(x, n)", opset=17, n=np.int64(length))
    x = sample((2, 12, 1))
    wanted = np.fft.fft(x[..., 0], length)
    assert_same(load(file)(x), np.stack([wanted.real, wanted.imag], -1), atol=1e-5)


@pytest.mark.one_schedule
def test_a_spectrogram_and_the_way_back():
    body = """window = HannWindow(n)  y = STFT(x, step, window)
    back = DFT <inverse = 1, onesided = 1> (y)"""
    file = proto("float[] x", body, "float[] y, float[] back", n=np.int64(8), step=np.int64(3))
    y, back = load(file)(x := sample((2, 20, 1)))
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], 8, 1)[:, ::3] * np.hanning(9)[:8]
    wanted = np.fft.rfft(frames)
    assert_same(y, np.float32(np.stack([wanted.real, wanted.imag], -1)), atol=1e-5)
    assert_same(back, np.float32(frames[..., None]), atol=1e-5)


@pytest.mark.one_schedule
def test_a_weighted_loss_that_ignores_a_label():
    body = "y = SoftmaxCrossEntropyLoss <ignore_index = -1> (x, labels, w)"
    file = proto("float[] x, int64[] labels", body, w=np.float32([1, 2, 3]))
    assert_like_reference(file, x=sample((4, 3)), labels=np.int64([2, -1, 0, 2]))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = Conv(x, flat)", r"a weight of shape \(2, 4, 1, 1\) does not fit"),
        ("y = Conv <group = 2> (x, w)", "2 groups of the weight"),
        ("y = Conv <strides = [1, 1]> (x, w)", "are not those of three axes"),
        ("y = ConvTranspose <pads = [9, 0, 0, 0, 0, 0]> (x, w)", "the depth must be from 1"),
        ("y = DeformConv(x, w, x)", "3-d input is not supported"),
        ("y = Col2Im(x, size, size)", r"is not \[1, 1\] blocks of \(2, 2\)"),
        ("y = DFT(x)", "last axis of 1 or 2"),
    ],
)
def test_operands_that_do_not_fit(body, cause):
    file = proto("float[] x", body, w=(4, 4, 1, 1, 1), flat=(2, 4, 1, 1), size=np.int64([2, 2]))
    with pytest.raises(xlk.ModelError, match=f"makes 'y': .*{cause}"):
        load(file)(VOLUME)
