"""NumPy arrays that kernels read and write where they lie, and the copies on other devices."""

import ctypes
import gc
import itertools
import mmap
import os
import weakref
from functools import cache
from unittest import mock

import numpy as np
import pytest

import xlk
from tests.support import assert_same, counting, device_with, launching_device, run_python, sample
from xlk import image
from xlk.calls import sharing
from xlk.core.cache import Cache
from xlk.runtime import driver
from xlk.runtime.host import staging
from xlk.runtime.host.host_memory import HostStorage
from xlk.runtime.launches import Step

FRAME = (300, 400, 3)  # large enough to be borrowed

if not xlk.get_device().shares_host_memory:
    pytest.skip("the device has memory of its own", allow_module_level=True)


@cache
def discrete():
    """A twin of the default device that behaves as if it had memory of its own."""
    device = device_with(max_allocation=2**30)
    queue = device._queue
    queue._works_in_place = queue.host_memory.is_shared = queue.host_memory.maps_in_place = False
    return device


@pytest.fixture(params=["shared", "discrete"])
def device(request):
    device = xlk.get_device() if request.param == "shared" else discrete()
    with xlk.use_device(device):
        yield device


def slowly(x):
    """Queues work that takes a while, so that a missing wait shows."""
    return xlk.any_wise("float s = I0; for (int i = 0; i < 40; i++) s = sin(s); O = s", x)


VIEWS = {
    "whole": lambda a: a,
    "crop": lambda a: a[7:-3, 11:-5],
    "reversed channels": lambda a: a[..., ::-1],
    "turned": lambda a: np.rot90(a),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_any_view_as_operand_and_as_out(device, view):
    a, canvas = sample(FRAME, np.uint8), sample(FRAME, np.uint8, seed=1)
    expected = canvas.copy()
    view(expected)[...] = view(a) + 3
    out = view(canvas)
    assert xlk.add(view(a), 3, out=out) is out
    np.testing.assert_array_equal(canvas, expected)


@pytest.mark.parametrize("view", [VIEWS["whole"], VIEWS["crop"]], ids=["whole", "crop"])
@pytest.mark.parametrize(
    "call",
    [
        lambda x, out: image.convert_color(x, "rgb", "bgr", out=out),
        lambda x, out: xlk.roll(x, 5, 0, out=out),
        lambda x, out: xlk.copy(x, out=out),
        xlk.jit(lambda x, out: image.lut(x, TABLE, out=out).shape),
    ],
    ids=["convert_color", "roll", "copy", "jit"],
)
def test_no_frame_is_moved(call, view):
    a = view(sample(FRAME, np.uint8))
    out = np.empty_like(a)
    call(a, out)
    with counting() as counts:
        call(a, out)
    assert counts.peak_bytes < a.nbytes // 4
    expected = xlk.empty(a.shape, a.dtype)
    call(xlk.asarray(a), expected)
    assert_same(expected, out)


TABLE = np.arange(256, dtype=np.uint8)[::-1].copy()


@pytest.mark.parametrize("call", [slowly, xlk.jit(slowly), lambda x: xlk.cumsum(x, 0)])
def test_xlk_is_done_with_an_operand_when_the_call_returns(device, call):
    a = sample((300, 400))
    expected = call(xlk.asarray(a)).numpy()
    result = call(a)
    a[...] = 0
    assert_same(result, expected)


def test_a_view_of_an_operand_is_no_view_of_the_array():
    a = sample(FRAME)
    results = [xlk.flip(a), xlk.asarray(a), xlk.jit(lambda x: x[::-1])(a), xlk.diff(a, 0)]
    expected = [x.numpy() for x in results]
    a[...] = 0
    for result, values in zip(results, expected, strict=True):
        assert_same(result, values)


@pytest.mark.parametrize("shares", [False, True])
@pytest.mark.parametrize("rows", [4, 300])
def test_overlap_is_as_if_the_inputs_were_read_first(shares, rows):
    for source, target in [(np.s_[:-1], np.s_[1:]), (np.s_[::-1], np.s_[:]), (np.s_[:], np.s_[:])]:
        a = sample((rows, 400))
        expected = a.copy()
        expected[target] = a[source] * 2
        t = xlk.asarray(a, copy=False) if shares else a
        for x, out in [(a, t), (t, a)]:
            before = a.copy()
            xlk.multiply(x[source], 2, out=out[target])
            xlk.synchronize()
            np.testing.assert_array_equal(a, expected)
            a[...] = before


def test_a_stencil_into_its_own_array(device):
    a = sample(FRAME, np.uint8)
    expected = image.box_blur(xlk.asarray(a), 5)
    assert_same(expected, image.box_blur(a, 5, out=a))


def test_out_is_cast_accumulated_and_may_be_several(device):
    a, total, wide = sample((5, 7)), np.ones((5, 7), np.float32), np.empty((5, 7), np.float16)
    xlk.any_wise("O += I0", a, out=total)
    np.testing.assert_array_equal(total, a + 1)
    np.testing.assert_array_equal(xlk.negative(a, out=wide), -a.astype(np.float16))
    tensor = xlk.empty((5, 7))
    first, second = xlk.any_wise("O0 = I0; O1 = -I0", a, out=(total, tensor))
    assert first is total and second is tensor
    assert_same(tensor, -total)
    assert xlk.sum(a, out=(scalar := np.zeros((), np.float32))) == pytest.approx(a.sum(), 1e-5)
    assert scalar != 0 and xlk.copy(a[:0], out=np.empty((0, 7), np.float32)).size == 0


def test_an_unaligned_array_goes_through_a_copy():
    a, memory = sample((300, 400)), np.zeros(300 * 400 * 4 + 1, np.uint8)
    odd = memory[1:].view(np.float32).reshape(a.shape)
    xlk.negative(a, out=odd)
    assert_same(xlk.negative(odd), a)


def read_only(a):
    a.flags.writeable = False
    return a


@pytest.mark.parametrize(
    ("out", "error", "words"),
    [
        (read_only(np.zeros((4, 6), np.float32)), ValueError, "resize: out is read-only"),
        (np.zeros((4, 6), np.dtype("f4").newbyteorder()), TypeError, "resize: out is byte-swapped"),
        (np.zeros((6, 4), np.float32), ValueError, r"resize: out has shape \(6, 4\)"),
        (np.zeros((4, 6), np.uint8), TypeError, "resize: .*uint8"),
        (np.zeros((4, 6), np.complex64), TypeError, "resize: unsupported dtype complex64"),
        (
            np.lib.stride_tricks.as_strided(np.zeros(6, "f4"), (4, 6), (0, 4)),
            ValueError,
            "broadcast",
        ),
        ([0.0], TypeError, "out must be"),
    ],
)
def test_a_bad_out_is_refused_by_name(device, out, error, words):
    with counting() as counts, pytest.raises(error, match=words):
        image.resize(np.ones((8, 8), np.float32), height=4, width=6, out=out)
    assert not counts.launches and not np.any(out)


def test_asarray_shares_both_ways():
    a = np.zeros((6, 8), np.int32)
    t = xlk.asarray(a[1:, ::-2], copy=False)
    t += 1
    xlk.synchronize()
    assert a.sum() == 20 and a[1, 7] == 1
    a[5, 1] = 9
    assert t[-1, -1].item() == 9 and np.shares_memory(t.numpy(copy=False), a)
    t[...] = np.full((5, 4), 2)
    whole = xlk.asarray(a, copy=False)
    whole[0] = a[1]
    assert_same(whole[0], np.int32([0, 2] * 4))


def test_numpy_waits_and_shares():
    t = slowly(xlk.ones((300, 400))).T
    view = t.numpy(copy=False)
    assert_same(t, view.copy())
    view[0, 1] = 5
    assert t[0, 1].item() == 5 and np.shares_memory(np.asarray(t, copy=False), view)
    kept = view.copy()
    del t
    xlk.zeros((300, 400)).numpy()  # it would take the buffer, had that gone back to the pool
    np.testing.assert_array_equal(view, kept)


def test_an_array_that_is_a_tensor_is_read_after_its_writers():
    t = xlk.zeros((300, 400))
    view = t.numpy(copy=False)
    t[...] = slowly(xlk.ones((300, 400)))
    copied, added = xlk.asarray(view[-1]), xlk.add(view, 0)
    assert_same(copied, t.numpy()[-1])
    assert_same(added, t.numpy())


def test_dlpack_shares_only_when_asked():
    a = np.zeros(4, np.float32)
    shared, copied = xlk.from_dlpack(a, copy=False), xlk.from_dlpack(a)
    a[0] = 1
    assert (shared[0].item(), copied[0].item()) == (1, 0)
    assert np.shares_memory(np.from_dlpack(shared, copy=False), a)
    assert not np.shares_memory(np.from_dlpack(shared), a)
    with pytest.raises(BufferError, match="__dlpack__: copy=False"):
        np.from_dlpack(xlk.zeros(4, device=discrete()), copy=False)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: xlk.asarray([1.0], copy=False), "a list has no memory"),
        (lambda: xlk.asarray(read_only(np.ones(3)), copy=False), "read-only"),
        (lambda: xlk.asarray(np.ones(3, np.dtype("i4").newbyteorder()), copy=False), "swapped"),
        (lambda: xlk.asarray(np.ones(9, "u1")[1:].view("f4"), copy=False), "not whole float32s"),
        (lambda: xlk.asarray(np.ones(3), xlk.int8, copy=False), "casting"),
        (lambda: xlk.asarray(np.uint8([255]).view(bool), copy=False), "stored as 1"),
        (lambda: xlk.asarray(np.ones(3, "u1"), device=discrete(), copy=False), "does not share"),
        (lambda: xlk.ones(3, device=discrete()).numpy(copy=False), "cannot reach"),
        (lambda: xlk.ones(3).numpy(np.ones(3, "f4"), copy=False), "filling out"),
    ],
)
def test_what_cannot_be_shared_is_refused_by_name(call, words):
    with pytest.raises(ValueError, match=f"^(asarray|numpy): copy=False, but .*{words}"):
        call()


def test_a_shared_array_outlives_its_kernels_and_no_more():
    a = np.ones((300, 1000), np.float32)
    alive, expected = weakref.ref(a), slowly(xlk.ones(1)).item()
    result = slowly(xlk.asarray(a[1:], copy=False))
    del a
    gc.collect()
    assert (result.numpy() == expected).all()
    xlk.synchronize()
    assert alive() is None


def test_shared_memory_cannot_be_moved():
    a, data, mapped = np.ones(2**16, np.uint8), bytearray(2**16), mmap.mmap(-1, 2**16)
    views = a[5:], np.ndarray(9, "u1", data), np.ndarray(9, "u1", mapped)
    tensors = [xlk.asarray(x, copy=False) for x in views]
    del views
    for move in (lambda: a.resize(2**24, refcheck=False), data.clear, mapped.close):
        with pytest.raises((ValueError, BufferError)):
            move()
    del tensors
    xlk.synchronize()
    a.resize(2**24, refcheck=False)


def test_two_arrays_on_one_memory_are_one_storage_under_jit():
    memory = (ctypes.c_float * 8)()
    whole, part = (xlk.asarray(np.frombuffer(memory, "f4", n), copy=False) for n in (8, 4))

    @xlk.jit
    def step(a, b):
        a += 1
        return b * 2

    assert_same(step(whole, part), np.float32([2] * 4))
    with pytest.raises(ValueError, match="share the whole once"):
        held = xlk.asarray(np.frombuffer(other := (ctypes.c_float * 8)(), "f4", 4), copy=False)
        xlk.asarray(np.frombuffer(other, "f4"), copy=False)
    assert held.size == 4


def test_jit_with_an_array_and_a_tensor_on_it():
    a = sample((300, 400))
    t, expected = xlk.asarray(a, copy=False), a[::-1] * 2
    xlk.jit(lambda x, out: xlk.multiply(x[::-1], 2, out=out))(a, t)
    assert_same(t, expected)

    @xlk.jit
    def write_then_read(x, tensor):
        tensor += 1
        return x * 2

    assert_same(write_then_read(a, t), (expected + 1) * 2)


def test_jit_writes_into_arguments_and_state(device):
    class Effect:
        def __init__(self):
            self.shown = np.zeros(FRAME, np.uint8)

        def step(self, frame, out):
            frame += 1
            xlk.add(frame, 1, out=self.shown)
            xlk.add(frame, self.shown, out=out)

    effect = Effect()
    step = xlk.jit(effect.step)
    for seed, view in enumerate([VIEWS["whole"]] * 2 + [VIEWS["reversed channels"]]):
        frame, out = view(sample(FRAME, np.uint8, seed)), view(np.empty(FRAME, np.uint8))
        before = frame.copy()
        step(frame, out)
        np.testing.assert_array_equal(
            [frame, effect.shown, out], [before + 1, before + 2, 2 * before + 3]
        )


@pytest.mark.parametrize("first", ["whole", "crop"])
@pytest.mark.parametrize("wrapped", [xlk.jit, lambda f: f])
def test_a_warm_up_holds_for_any_pitch(first, wrapped):
    wide = sample((300, 500, 3), np.uint16)
    arrays = {"crop": wide[:, :400], "whole": wide[:, 50:450].copy(), "other": wide[::-1, 100:]}
    step = wrapped(lambda x: xlk.maximum(x, 77) if first == "crop" else xlk.minimum(x, 77))
    step(arrays[first])
    with xlk.no_compile(retrace=False):
        results = [step(a) for a in arrays.values()]
    for result, a in zip(results, arrays.values(), strict=True):
        assert_same(result, np.maximum(a, 77) if first == "crop" else np.minimum(a, 77))


def test_stream_adopts_what_the_source_drops_and_hands_over_results():
    addresses = []

    def frames():
        for value in range(6):
            yield note(np.full(FRAME, value, np.uint8))

    def note(array):
        addresses.append(array.ctypes.data)
        return array

    def step(frame):
        assert frame.numpy(copy=False).ctypes.data == addresses[-1]
        result = frame + 1
        addresses.append(result.numpy(copy=False).ctypes.data)
        return result

    live, results = xlk.memory_info().live_bytes, list(xlk.stream(step, frames()))
    assert [x.ctypes.data for x in results] == addresses[1::2]
    assert [(x.min(), x.max()) for x in results] == [(n, n) for n in range(1, 7)]
    assert xlk.memory_info().live_bytes == live


def test_stream_leaves_a_reused_frame_alone(device):
    frame = np.zeros(FRAME, np.uint8)

    def frames():
        for value in range(6):
            frame[...] = value
            yield frame
            assert (frame == value).all()

    def step(x):
        x += 1
        return x

    assert [x.max() for x in xlk.stream(step, frames(), depth=3)] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("shape", [(70_000,), (3, 40_000), (700, 50, 3)])
def test_a_discrete_device_copies_a_view_through_pinned_pieces(monkeypatch, shape):
    monkeypatch.setattr(staging, "PIECE_BYTES", 2**14)
    monkeypatch.setitem(vars(queue := discrete()._queue), "_staging", None)
    del queue._staging
    cl, moved = driver.opencl(), []
    copy = cl.enqueue_copy

    def counted(queue, target, source, **options):
        moved.append((source if isinstance(source, np.ndarray) else target).nbytes)
        return copy(queue, target, source, **options)

    monkeypatch.setattr(cl, "enqueue_copy", counted)
    a, out = sample((*shape, 2))[..., 1], np.zeros((*shape, 3), np.float32)[..., 0]
    t = xlk.asarray(a, device=discrete())
    assert sum(moved) == a.nbytes and max(moved) <= 2**14
    np.testing.assert_array_equal(t.numpy(out=out), a)


@pytest.mark.parametrize("depth", [1, 3])
def test_a_stream_on_a_discrete_device_reuses_its_pinned_memory(depth):
    def step(x):
        return slowly(x) * 0 + x, x[0, 0] > 2, x[:0], x.astype(xlk.bfloat16).T

    frames = [np.full((rows, 700), n, np.float32) for n, rows in enumerate([90] * 8 + [200, 3] * 8)]
    pin = staging.Staging.pin
    with (
        xlk.use_device(discrete()),
        mock.patch.object(staging.Staging, "pin", autospec=True) as spy,
    ):
        spy.side_effect = pin
        results, counts = [], []
        for result in xlk.stream(step, frames, depth=depth):
            results.append(result)
            counts.append(sum(x.args[1] != staging.PIECE_BYTES for x in spy.call_args_list))
    assert counts[0] == counts[5] == 3 * depth and counts[-8] == counts[-1]
    for x, (same, is_late, empty, turned) in zip(frames, results, strict=True):
        np.testing.assert_array_equal(same, x)
        np.testing.assert_array_equal(turned.astype(np.float32), x.T)
        assert is_late == (x[0, 0] > 2) and empty.shape == (0, 700) and same.flags.owndata


def test_a_stream_goes_on_without_pinned_memory():
    refusing = mock.patch.object(staging.Staging, "pin", side_effect=xlk.OutOfMemoryError("none"))
    with xlk.use_device(discrete()), refusing as pin:
        results = [x.tolist() for x in xlk.stream(lambda x: x + 1, [np.arange(3)] * 2)]
    assert pin.called and results == [[1, 2, 3]] * 2


@pytest.mark.skipif(os.name != "posix", reason="it needs mprotect")
def test_no_kernel_touches_the_bytes_beside_an_array():
    assert run_python("-m", "tests.system.runtime.fenced").endswith("calls stayed inside")


@pytest.fixture(params=[1, mmap.PAGESIZE], ids=["bytes", "pages"])
def commands(request, monkeypatch):
    """For each launch, the addresses and the flags of its buffers that are the host's memory."""
    device = launching_device()
    queue, seen = device._queue, []
    bind = Step.bind

    def watched(step, slots):
        storages = {slots[slot]._storage for slot, _ in step.buffers}
        own = {x.buffer.int_ptr: x for x in storages if type(x) is HostStorage}.values()
        seen.append(sorted((x.address, x.address + x.buffer.size, x.buffer.flags) for x in own))
        bind(step, slots)

    monkeypatch.setattr(Step, "bind", watched)
    monkeypatch.setattr(queue.host_memory, "_grain", max(request.param, queue.host_memory._grain))
    monkeypatch.setattr(sharing, "_places", Cache(256))
    with xlk.use_device(device):
        yield seen
    assert seen
    for buffers in seen:
        assert all(a[1] <= b[0] for a, b in itertools.pairwise(buffers))


def test_no_command_has_two_buffers_that_overlap(commands):
    whole = sample(2**18 + 14)
    first, second = whole[: 2**17 + 7], whole[2**17 + 7 :]
    for a, b in [(first, second), (whole[1:], whole[:-1]), (whole[::2], whole[1::2])]:
        for add in (xlk.add, xlk.jit(xlk.add), lambda a, b: xlk.stack([a, b]).sum(0)):
            assert_same(add(a, b), a + b)
    expected = first + second
    np.testing.assert_array_equal(xlk.add(first, second, out=first), expected)


def test_neighbours_are_shared_apart_or_refused(commands):
    memory = (ctypes.c_float * 64)(*range(64))
    a, b = (np.frombuffer(memory, "f4", 3, offset) for offset in (0, 12))
    x = xlk.asarray(a, copy=False)
    try:
        y = xlk.asarray(b, copy=False)
    except ValueError as error:  # they meet at the end of a page
        assert "shares whole pages" in str(error)
        y = xlk.asarray(b)
    assert (x + y).tolist() == [3, 5, 7]


def test_read_only_memory_is_borrowed_to_be_read(commands):
    flags, a = driver.opencl().mem_flags, read_only(sample(FRAME))
    for negative in (xlk.negative, xlk.jit(xlk.negative)):
        assert_same(negative(a), -a)
        assert [x[2] for x in commands[-1]] == [flags.READ_ONLY | flags.USE_HOST_PTR]
