"""Draws the README's chart: `python -m benchmarks | python -m benchmarks.chart docs/speed.svg`."""

import re
import sys

import matplotlib.pyplot as plt

# The label of each bar, and the start of the benchmark's row for it.
HEADLINES = {
    "1080p studio frame (OpenCV)": "studio frame, 1080p",
    "Blend with gain (OpenCV)": "1080p uint8 blend with gain",
    "Gaussian blur, 13×13 (OpenCV)": "Gaussian 13x13, 1080p x 3 uint8",
    "NV12 to BGR (OpenCV)": "nv12 to bgr",
    "Resize to 720p (OpenCV)": "resize, linear, to 1280x720",
    "tanh and exp formula (NumPy)": "tanh(I0)*I1",
    "11-op chain under jit (Numba)": "11-op chain, against Numba",
    "Matrix product, 1024³ (OpenBLAS)": "1024^3, a @ b ",
    "int4 product, one row (NumPy, ONNX Runtime)": "int4, float activations, 1 row",
    "ResNet-18 (ONNX Runtime)": "ResNet-18 at 224, NHWC",
    "distilgpt2 in int4 (PyTorch, float32)": "tokens a second, int4",
}


def ratio(output: str, row: str) -> float:
    found = re.search(rf"^.{{7}}{re.escape(row)}.*? (\d+\.\d+)x", output, re.MULTILINE)
    if found is None:
        sys.exit(f"the benchmark's output has no row {row!r}")
    return float(found[1])


def main() -> None:
    output = sys.stdin.read()
    ratios = {label: ratio(output, row) for label, row in HEADLINES.items()}
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "xlk", "font.size": 10})
    figure, axes = plt.subplots(figsize=(8, 0.34 * len(ratios) + 0.8), layout="constrained")
    colours = ["#2a6fbb" if value >= 1 else "#9aa5b1" for value in ratios.values()]
    bars = axes.barh(list(ratios), list(ratios.values()), height=0.62, color=colours)
    axes.bar_label(bars, fmt="%.2f×", padding=4)
    axes.axvline(1, color="#333", linewidth=0.8, linestyle="--")
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.02)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.set_xlabel("the fastest peer's time over xlk's, on a CPU (dashed: level)")
    figure.savefig(sys.argv[1], metadata={"Date": None})


if __name__ == "__main__":
    main()
