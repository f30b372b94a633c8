"""distilgpt2 from end to end: tokens a second, start-up, and what quantizing costs."""

import os
import re
import subprocess
import sys
import tempfile
import time
from functools import cache, partial
from itertools import islice
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from benchmarks import peers

EXAMPLES = Path(__file__).parents[2] / "examples"
sys.path.insert(0, str(EXAMPLES))

import gpt2  # noqa: E402
import hub  # noqa: E402

PROMPT = "In a shocking finding, scientists discovered a herd of unicorns living in a remote valley"
NEW_TOKENS = 32


def start_up(folder):
    """The seconds from starting Python to the first token, and the kernels compiled."""
    caches = {"XLK_CACHE_DIR": f"{folder}/xlk", "POCL_CACHE_DIR": f"{folder}/pocl"}
    files = [hub.fetch(gpt2.MODEL, f, None) for f in (hub.WEIGHTS, "config.json", "tokenizer.json")]
    command = [sys.executable, EXAMPLES / "generate.py", "--model", files[0].parent]
    command += ["--precision", "int4", "--temperature", "0", "--tokens", "1"]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    start = time.perf_counter()
    with subprocess.Popen(command, env=os.environ | caches, **pipes) as process:
        # The clock stops before the exit, at which a cold process saves its binaries.
        for line in process.stderr:
            if report := re.search(r"(\d+) kernels compiled", line):
                return time.perf_counter() - start, int(report[1])
    raise RuntimeError(f"generate.py ended with status {process.returncode}")


def perplexity(model, tokens):
    logits = model.score(tokens[:-1])
    logits -= logits.max(axis=1, keepdims=True)
    chosen = logits[np.arange(len(logits)), tokens[1:]]
    totals = np.exp(logits, out=logits).sum(axis=1)
    return np.exp(np.mean(np.log(totals) - chosen))


def continuation(model, prompt):
    tokens = list(islice(model.generate(prompt), NEW_TOKENS))
    assert len(tokens) == NEW_TOKENS
    return tokens


def run(bench):
    if bench.wants(name := "start-up, int4"):
        with tempfile.TemporaryDirectory() as folder:
            (cold, kernels), (warm, compiles) = start_up(folder), start_up(folder)
        figure = f"{warm / cold:.2f} of cold (target 0.2), {compiles} compiles"
        detail = f"[{warm:.2f} s; cold {cold:.2f} s, {kernels} compiles]"
        bench.report(name, f"{figure}  {detail}", warm < cold / 5 and not compiles)

    load, tokenizer = cache(gpt2.load), gpt2.load_tokenizer()
    if wanted := [p for p in gpt2.PRECISIONS if bench.wants(f"tokens a second, {p}")]:
        peers.torch()
        from benchmarks.torch_gpt2 import TorchGPT2

        models = {"torch": TorchGPT2(*gpt2.read_files()), **{p: load(p) for p in wanted}}
        prompt = list(tokenizer.encode(PROMPT).ids)
        work = {name: partial(continuation, model, prompt) for name, model in models.items()}
        assert "float32" not in work or work["float32"]() == work["torch"]()
        rates = {name: NEW_TOKENS / seconds for name, seconds in bench.medians(work).items()}
        for p in wanted:
            ratio, goal = rates[p] / rates["torch"], " (target 2x)" * (p == "int4")
            figure = f"{ratio:.2f}x{goal}  [xlk {rates[p]:.0f}; torch float32 {rates['torch']:.0f}]"
            bench.report(f"tokens a second, {p}", figure, ratio >= 2 if goal else None)

    # "Objects, values and types", from the Python Language Reference, which ships with Python.
    tokens = list(tokenizer.encode(" ".join(topics["objects"].split())).ids)[:1024]
    for p in gpt2.PRECISIONS:
        if bench.wants(name := f"perplexity, {p}"):
            bench.report(name, f"{perplexity(load(p), tokens):.2f}  [{len(tokens)} tokens]")
