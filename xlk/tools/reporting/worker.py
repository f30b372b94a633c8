"""The processes that touch a driver or a peer.

With `devices [SPEC]` it describes them. With `time CONTENDER FILE` it times the subject that is
pickled in the file. It names each way before it tries it, so that a crash has a place.
"""

from __future__ import annotations

import pickle
import statistics
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import xlk
from xlk.calls.transfers import HostArray
from xlk.models import Precision, passes
from xlk.models.model import Model
from xlk.runtime import selection
from xlk.runtime.process.isolated import say
from xlk.tools import timing
from xlk.tools.reporting.peers import PEERS, Run
from xlk.tools.reporting.subjects import Subject
from xlk.tools.workloads import call_frame

Work = Callable[[], Sequence[HostArray]]


def describe(spec: str = "") -> None:
    from xlk.tools.checking.worker import cores, description  # it imports the table of samples

    try:
        for device in selection.matching(spec):
            memory = f"{device._cl_device.global_mem_size / 2**30:.1f} GiB"
            is_shared = bool(device._cl_device.host_unified_memory)
            text = f"{description(device)}, {memory}{', shared' * is_shared}"
            say(index=xlk.devices().index(device), text=text, cores=cores(device))
        say(default=xlk.devices().index(xlk.get_device()))
    except (xlk.Error, ValueError) as error:
        say(fault=str(error))


def _in_xlk(subject: Subject, precision: Precision = "float32") -> Work:
    if subject.graph is not None:
        model = Model(passes.simplified(subject.graph), xlk.get_device(), precision)
    else:
        assert subject.file
        model = xlk.load_model(subject.file, precision=precision)
    if (frame := subject.frame) is not None:
        step = call_frame.in_xlk(model)
        return lambda: [step(frame)]
    return lambda: [x.numpy() for x in model.run(subject.inputs).values()]


def _in_peer(subject: Subject, load: Callable[[], Run]) -> Work:
    run = load()
    if (frame := subject.frame) is not None:
        step = call_frame.in_opencv(PEERS["OpenCV"].imported(), lambda x: run({"image": x})[0])
        return lambda: [step(frame)]
    return lambda: run(subject.inputs)


def time(contender: str, file: Path) -> None:
    """The outputs of each way go into a file beside the subject's."""
    subject: Subject = pickle.loads(file.read_bytes())
    if contender == "xlk":
        ways = {"": partial(_in_xlk, subject), "fast": partial(_in_xlk, subject, "fast")}
    else:
        module = PEERS[contender].imported()
        say(version=str(getattr(module, "__version__", "")).split("+")[0].split("-")[0])
        found = PEERS[contender].ways(module, subject)
        ways = {name: partial(_in_peer, subject, load) for name, load in found}
    for number, (way, prepare) in enumerate(ways.items()):
        say(way=way)
        try:
            (work := prepare())()
            seconds = statistics.median(timing.repeated(work))
            (outputs := file.with_name(f"outputs {number}")).write_bytes(pickle.dumps(work()))
            say(way=way, seconds=seconds, outputs=outputs.name)
        except Exception as error:
            say(way=way, fault=f"{type(error).__name__}: {str(error).strip()}")


if __name__ == "__main__":
    task, *arguments = sys.argv[1:]
    describe(*arguments) if task == "devices" else time(arguments[0], Path(arguments[1]))
