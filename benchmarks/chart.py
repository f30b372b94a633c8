"""Draws the README's chart from the output of these groups:

python -m benchmarks studio call models everyday > figures.txt
python -m benchmarks.chart docs/pictures/speed.svg < figures.txt
"""

import re
import statistics
import sys

import matplotlib.pyplot as plt
import numpy as np

RATIO, CELL = r"(\d+\.\d+)x", r"\S.*, \w+ x\d +"
# The label of each line, its group, and a pattern for the ratios of its dots.
LINES = [
    ("The studio frame, 1080p", "studio", rf"^.{{7}}studio frame, 1080p +{RATIO}"),
    ("The call demo's frame, 720p", "call", rf"frame, 720p +{RATIO}"),
    ("The call demo's frame, 1080p", "call", rf"frame, 1080p +{RATIO}"),
    ("{} models, against peers in float32", "models", r"each of those in float32 +(.*)"),
    ("The same, against peers as they come", "models", r"each of those as they come +(.*)"),
    ("With precision=fast, against those", "models", r"each of those fast, as they come +(.*)"),
    ("{} image calls, on the device", "everyday", rf"grid: {CELL}{RATIO}"),
    ("The same on 1080p, NumPy to NumPy", "everyday", rf"1080p: {CELL}{RATIO}"),
    ("The same, but on small frames", "everyday", rf"small: {CELL}{RATIO}"),
]
TICKS = [1 / 16, 1 / 4, 1 / 2, 1, 2, 4, 16]


def ratios(output: str, group: str, pattern: str) -> list[float]:
    section = output.partition(f"== {group},")[2].partition("\n== ")[0]
    if not (found := re.findall(pattern, section, re.MULTILINE)):
        sys.exit(f"the output of the group {group!r} has no row like {pattern}")
    return [float(x) for row in found for x in row.split()]


def main() -> None:
    output, rng, labels = sys.stdin.read(), np.random.default_rng(0), []
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "xlk", "font.size": 10})
    figure, axes = plt.subplots(figsize=(8, 0.5 * len(LINES) + 0.8), layout="constrained")
    for line, (label, group, pattern) in enumerate(LINES):
        values = ratios(output, group, pattern)
        mean, is_cloud = statistics.geometric_mean(values), len(values) > 20
        labels.append(f"{label.format(len(values))}: {mean:.1f}×")
        if len(values) > 1:
            heights = line + rng.uniform(-0.3, 0.3, len(values)) * is_cloud
            colours = ["#2a6fbb" if value >= 1 else "#9aa5b1" for value in values]
            axes.scatter(values, heights, 7 if is_cloud else 24, colours, linewidths=0)
        axes.scatter(mean, line, 50, "#e8590c", marker="D", edgecolors="white")
    axes.axvline(1, color="#333", linewidth=0.8, linestyle="--")
    axes.set_xscale("log")
    axes.set_xticks(TICKS, [f"{x:g}×" if x >= 1 else f"1/{1 / x:g}" for x in TICKS])
    axes.minorticks_off()
    axes.set_yticks(range(len(LINES)), labels)
    axes.set_ylim(len(LINES) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.set_xlabel("the fastest peer's time over xlk's (diamond: geometric mean)")
    figure.savefig(sys.argv[1], metadata={"Date": None})


if __name__ == "__main__":
    main()
