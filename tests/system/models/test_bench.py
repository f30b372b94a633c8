"""The `xlk bench` command."""

import re

import numpy as np
import pytest

import xlk
from tests.model_files.tflite_cases import floats
from tests.model_files.tflite_files import File, convolution, int32
from tests.support import device_with
from xlk.tools import cli, timing


@pytest.fixture
def bench(tmp_path, capsys, monkeypatch):
    """Runs the command on a file's bytes, and gives its status and all that it printed."""
    monkeypatch.setattr(timing, "_SECONDS", 0)

    def run(data, *arguments):
        if data is not None:
            (tmp_path / "model").write_bytes(data)
        try:
            status = cli.main(["bench", str(tmp_path / "model"), *arguments])
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    return run


def network(shape=(None, None, None, 4)):
    """A light layer, a view, and a layer with a thousand times the first one's work."""
    f = File()
    x = f.input(floats(1, 8, 8, 4), shape=shape, name="image=0")
    light = f.op("NEG", f.op("SLICE", x, int32(0, 0, 0, 0), int32(1, 1, 1, 4)), name="light")
    heavy = f.op("CONV_2D", x, floats(8, 3, 3, 4), floats(8), options=convolution(), name="heavy")
    return f.save(light, heavy)


@pytest.mark.parametrize("shape", ["image=0=1,300,400,4", "1,300,400,4"])
def test_the_report(bench, shape):
    status, output = bench(network(), "--shape", shape)
    assert status == 0
    assert "input   'image=0': float32 (None, None, None, 4)\n" in output
    assert re.findall(r"output  '(\w+)'", output) == ["light", "heavy"]
    assert "timed with 'image=0' (1, 300, 400, 4)" in output
    assert re.search(r"first result: [\d.]+ s.*\neach run: [\d.]+ ms \(median of 3\)", output)
    layers = re.findall(r"([\d.]+) ms +(\d+)%  (\w+) node", output)
    assert {op for _, _, op in layers} == {"Conv", "Neg"}
    assert float(layers[0][0]) >= float(layers[1][0])
    assert abs(sum(int(share) for _, share, _ in layers) - 100) <= 1
    assert "of (1, 4, 300, 400) (8, 4, 3, 3)" in output


def test_how_far_fast_outputs_move(bench):
    with xlk.use_device(device_with(schedule="gpu")):  # which has 16 bits on every machine
        status, output = bench(network((None, 8, 8, 4)), "--precision", "fast")
    moved = {name: float(share) for share, name in re.findall(r"(?m)^ +(\S+)  '(\w+)'$", output)}
    assert status == 0 and moved["light"] == 0 and 0 < moved["heavy"] < 1e-2


def test_a_dynamic_batch_is_one(bench):
    assert "timed with 'image=0' (1, 8, 8, 4)" in bench(network((None, 8, 8, 4)))[1]


def test_an_input_that_decides_a_shape(bench):
    f = File()
    x, shape = f.input(floats(1)), f.input(np.int32([1, 1]))
    status, output = bench(f.save(f.op("RESHAPE", x, shape, shape=2)))
    assert status == 0
    assert "in all 0 that launch a kernel" in output


@pytest.mark.parametrize(
    ("data", "arguments", "message"),
    [
        (None, [], "No such file"),
        (b"<html>", [], "not an ONNX or TFLite model"),
        (network(), [], "give --shape image=0=N,N,N,4"),
        (network(), ["--shape", "x=1,8,8,4"], "'x', but the inputs are ['image=0']"),
        (network(), ["--shape", "1,8,8,3"], "has shape (1, 8, 8, 3)"),
        (network(), ["--shape", "1,-8,8,4"], "expected one like NAME=1,3,320,320"),
        (network(), ["--shape", "1,9999999,9999999,4"], "allocate"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_one_line(bench, data, arguments, message):
    status, output = bench(data, *arguments)
    assert status != 0
    assert message in output.splitlines()[-1]
