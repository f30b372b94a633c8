"""What the device can do at best, measured: the yardsticks for the share column."""

import time
from functools import cache

import xlk

FMA_CHAINS = """
    float{{ width }} {% for i in range(chains) %}a{{ i }} = seed + {{ i }}, {% endfor %}b = seed;
    for (int step = 0; step < {{ steps }}; step++) {
        #pragma OPENCL FP_CONTRACT ON
        {% for i in range(chains) %}
        a{{ i }} = a{{ i }} * b + b;
        {% endfor %}
    }
    {% for i in range(chains) %}
    b += a{{ i }};
    {% endfor %}
    float total = 0;
    {% for lane in "0123456789abcdef"[:width] %}
    total += b.s{{ lane }};
    {% endfor %}
    {{ out.store("get_global_id(0)", value="total") }};
"""


def best_seconds(work) -> float:
    time.sleep(0.25)
    times = []
    for _ in range(12):
        start = time.perf_counter()
        work()
        xlk.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


@cache
def copy_bandwidth() -> float:
    """Bytes read and written per second by a copy too large for any cache."""
    source = xlk.ones(2**25)
    target = xlk.empty(2**25)
    rate = 2 * source.nbytes / best_seconds(lambda: xlk.copy(source, out=target))
    print(f"{'':6} {'(limit) copy bandwidth':44} {rate / 1e9:.0f} GB/s")
    return rate


@cache
def fma_peak() -> float:
    """float32 operations per second in independent chains of multiply-adds."""
    target = xlk.get_device()._target
    width = target.vector_width if target.is_cpu else 2
    items = target.compute_units * (128 if target.is_cpu else 4096)
    shape = {"width": width, "chains": 12, "steps": 20000}
    kernel = xlk.kernel(FMA_CHAINS, inputs=["seed"], outputs=["out"], name="fma_peak")
    local = 1 if target.is_cpu else 64
    seconds = best_seconds(lambda: kernel(0.5, shape=items, grid=items, local=local, **shape))
    rate = 2 * items * width * shape["chains"] * shape["steps"] / seconds
    print(f"{'':6} {'(limit) FMA peak':44} {rate / 1e9:.0f} GFLOP/s")
    return rate
