"""The process that probes the device whose index is in `XLK_DEVICE`.

A frame goes up, through a small network, a resize, a blur and a blend, and down again. A user waits
for this at a first start, so it leaves out what is slow to compile, such as resizes of bytes.
"""

from __future__ import annotations

import faulthandler
import os
import signal
from collections.abc import Callable

import numpy as np

import xlk
from xlk import image
from xlk.calls.transfers import HostArray
from xlk.models import passes
from xlk.models.model import Model
from xlk.runtime import measuring, selection
from xlk.runtime.process.isolated import say
from xlk.tools.timing import repeated
from xlk.tools.workloads import networks, pictures

HEIGHT, WIDTH = 720, 1280
_TIMED_SECONDS = 0.3  # long enough for a GPU to raise its clock
_GATE_SIZE, _GATE_SECONDS = 2**17, 0.04
_MASK_TOLERANCE, _LEVELS = 1e-4, 3  # the picture is rounded on the way


def _best_seconds(work: Callable[[], object], duration: float) -> float:
    """Other programs can only make a run longer. The first one, which compiles, is not timed."""
    work()
    return min(repeated(work, duration))


def _verdict() -> dict[str, object]:
    if fault := selection.fault(xlk.devices()[int(os.environ["XLK_DEVICE"])]):
        return {"error": fault}
    # A simulator would be kept at the frame for minutes.
    row = xlk.asarray(np.ones(_GATE_SIZE, np.float32))
    if (seconds := _best_seconds(lambda: (row + row).numpy(), 0)) > _GATE_SECONDS:
        return {"error": f"it is too slow to time: {_GATE_SIZE:,} sums took {seconds:.2f} s"}

    graph = networks.tiny(HEIGHT // 4, WIDTH // 4)
    model = Model(passes.simplified(graph), xlk.get_device())

    @xlk.jit
    def step(frame: HostArray) -> tuple[xlk.Tensor, xlk.Tensor]:
        mask = model(xlk.moveaxis(xlk.asarray(frame)[::4, ::4] / 255, 2, 0)[None])
        alpha = image.resize(mask[0, 0], height=HEIGHT, width=WIDTH)
        return image.blend(frame, image.gaussian_blur(frame, 1.0, 5), alpha), mask

    frame = pictures.noise(HEIGHT, WIDTH)
    result = np.empty_like(frame)
    seconds = _best_seconds(lambda: step(frame)[0].numpy(result), _TIMED_SECONDS)

    # Last, because NumPy's threads go on spinning after their work.
    mask = networks.in_numpy(graph, np.moveaxis(frame[::4, ::4] / 255, 2, 0)[None])
    picture = pictures.blended(frame, pictures.blurred(frame, 1.0, 5), mask)
    for name, found, expected, allowed in (
        ("a network's output", step(frame)[1].numpy(), mask, _MASK_TOLERANCE),
        ("a filtered picture", result, picture, _LEVELS),
    ):
        if not (worst := np.abs(found - expected).max()) <= allowed:
            return {"wrong": f"wrong values: {name} is off by {worst:.3g}"}
    return {"seconds": seconds}


def main() -> None:
    # If the program that waits is killed, nothing else would end a probe that hangs.
    faulthandler.dump_traceback_later(measuring.PATIENCE_SECONDS + 5, exit=True, file=2)
    if hasattr(signal, "SIGCHLD"):  # the verdict is for other programs too
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    say(started=True)
    try:
        say(**_verdict())
    except Exception as error:
        say(error=str(error).strip() or type(error).__name__)


if __name__ == "__main__":
    main()
