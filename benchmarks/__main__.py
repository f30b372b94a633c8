"""Times xlk beside its peers: `python -m benchmarks [GROUP ...] [FOLDER ...] [-k WORDS]`.

The group `models` also times the ONNX and TFLite files in each folder.
"""

import argparse
import importlib
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

from benchmarks import groups

# Without these the peers' temporaries page-fault on every call, which would flatter xlk.
PEERS_AT_THEIR_BEST = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000"}


def main() -> int:
    known = [module.name for module in pkgutil.iter_modules(groups.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of: {', '.join(known)}")
    parser.add_argument("-k", default="", metavar="REGEX", help="only the rows that match")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each contender takes")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    chosen = [word for word in arguments.groups if word in known]
    folders = [word for word in arguments.groups if word not in known]
    for word in folders:
        if not Path(word).is_dir():
            parser.error(f"no group or folder {word!r}; the groups are {', '.join(known)}")

    if arguments.here:
        from benchmarks.harness import Bench

        bench = Bench(chosen[0], arguments.k, arguments.rounds, [*map(Path, folders)])
        importlib.import_module(f"benchmarks.groups.{chosen[0]}").run(bench)
        return 0

    # A process for each group: the allocator reads its settings at start-up, and one group's
    # thread pools stay out of the next one's way.
    environment = {**PEERS_AT_THEIR_BEST, "ORT_DISABLE_TELEMETRY": "1", **os.environ}
    options = ["-k", arguments.k, "--rounds", str(arguments.rounds), "--here"]
    commands = (
        [sys.executable, "-m", "benchmarks", g, *folders, *options] for g in chosen or known
    )
    return max(subprocess.run(command, env=environment).returncode for command in commands)


sys.exit(main())
