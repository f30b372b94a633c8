"""Scaled dot-product attention: prompts, masks, and decoding against a key-value cache."""

import numpy as np

import xlk
from benchmarks import peers
from xlk.nn import scaled_dot_product_attention as attention


def run(bench):
    causal = {"is_causal": True}
    compare(bench, "causal, 12 x 1024 x 64", 12, 1024, 1024, 64, target=0.9, **causal)
    compare(bench, "causal, 12 x 1024 x 64, float16", 12, 1024, 1024, 64, dtype="float16", **causal)
    compare(bench, "causal, 8 x 2048 x 128, 2 shared heads", 8, 2048, 2048, 128, shared=2, **causal)
    compare(bench, "plain, 12 x 1024 x 64", 12, 1024, 1024, 64)
    compare(bench, "plain, 96 x 197 x 64", 96, 197, 197, 64)
    compare(bench, "additive mask, 12 x 512 x 64", 12, 512, 512, 64, masked=True)
    compare(bench, "1 query, 12 x 1024 x 64", 12, 1, 1024, 64)
    compare(bench, "1 query, 32 x 4096 x 128", 32, 1, 4096, 128)
    compare(bench, "1 query, 32 x 4096 x 128, 8 shared heads", 32, 1, 4096, 128, shared=8)
    compare(bench, "8 queries, 12 x 4096 x 64", 12, 8, 4096, 64)
    scratch(bench)


def compare(
    bench, name, heads, queries, keys, depth, *,
    shared=None, dtype="float32", masked=False, is_causal=False, target=None,
):  # fmt: skip
    if not bench.wants(name):
        return
    torch, rng = peers.torch(), np.random.default_rng(0)
    shapes = [(1, heads, queries, depth), *[(1, shared or heads, keys, depth)] * 2]
    shapes += [(queries, keys)] * masked
    data = [rng.standard_normal(shape, np.float32).astype(dtype) for shape in shapes]
    ours, theirs = [xlk.asarray(x) for x in data], [torch.from_numpy(x) for x in data]
    options = {"is_causal": is_causal, "enable_gqa": bool(shared)}
    pairs = queries * (queries + 1) // 2 if is_causal else queries * keys
    work = {"moved": 2 * data[1].nbytes} if queries == 1 else {"flops": 4 * heads * pairs * depth}
    bench.compare(
        name,
        lambda: attention(*ours, **options),
        {"PyTorch": lambda: torch.nn.functional.scaled_dot_product_attention(*theirs, **options)},
        target=target,
        tolerance=1e-4 if dtype == "float32" else 2e-3,
        **work,
    )


def scratch(bench):
    name = "scratch, causal, 12 x 8192 x 64"
    if not bench.wants(name):
        return
    q = xlk.asarray(np.random.default_rng(0).standard_normal((1, 12, 8192, 64), np.float32))
    out = xlk.empty(q.shape)
    xlk.release_memory()
    before = xlk.memory_info()
    attention(q, q, q, is_causal=True, out=out)
    xlk.synchronize()
    after = xlk.memory_info()
    # Scratch goes back to the pool, which was empty.
    used = after.live_bytes + after.pooled_bytes - before.live_bytes - before.pooled_bytes
    bench.report(name, f"{used / 1e6:.1f} MB (target under 64 MB)", used < 64e6)
