"""The fused parts of transformers that ONNX Runtime's optimiser saves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import xlk
from xlk import nn
from xlk.errors import ModelError
from xlk.models.ops.attention import attention, by_head, rotary_embedding
from xlk.models.ops.elementwise import converted
from xlk.models.ops.indexing import in_range
from xlk.models.ops.table import op
from xlk.tensor import Tensor


def _is_visible(mask: Tensor, batch: int, keys: int) -> Tensor:
    """From any form of a mask of keys to bools of `[batch, 1, 1 or queries, keys]`."""
    if mask.ndim in (2, 3):
        return xlk.greater(mask[:, None, None] if mask.ndim == 2 else mask[:, None], 0)
    if mask.shape not in ((batch,), (2 * batch,)):
        raise ModelError(f"a mask of shape {mask.shape} is not supported")
    key, edges = xlk.arange(keys, device=mask.device), mask.reshape(-1, batch, 1, 1, 1)
    visible = xlk.less(key, edges[0])
    return visible if len(edges) == 1 else xlk.logical_and(visible, key >= edges[1])


@op("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Any:
    """A masked key's score is lowered by a finite amount, so a query that sees none sees all."""
    if bias is not None:
        query = query + bias[: (width := query.shape[-1])]
        if key.ndim == 3:  # keys that come by head have had theirs
            key, value = key + bias[width : 2 * width], value + bias[2 * width :]
    key, value = by_head(key, num_heads), by_head(value, num_heads)
    keys = key.shape[2] + (0 if past_key is None else past_key.shape[2])
    if (is_causal := unidirectional and query.shape[1] > 1) and key.shape[2] != query.shape[1]:
        raise ModelError("unidirectional with unequal numbers of queries and keys is not supported")
    if mask is not None:
        lowered = xlk.where(_is_visible(mask, len(query), keys), 0.0, mask_filter_value)
        least = float(xlk.finfo(query.dtype).min)
        lowered = converted(xlk.maximum(lowered, least), query.dtype)
        score_bias = lowered if score_bias is None else score_bias + lowered
    return attention(
        query, key, value, score_bias, past_key, past_value,
        outputs=(), is_causal=is_causal,
        q_num_heads=num_heads, kv_num_heads=num_heads, scale=scale or None,
    )  # fmt: skip


@op("PackedAttention", internal=True, passes_on=multi_head_attention)
def packed_attention(
    packed: Tensor,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    score_bias: Tensor | None = None,
    *,
    qkv_hidden_sizes: Sequence[int] = (),
    **attributes: Any,
) -> Any:
    """ONNX Runtime's Attention after its projection, which joins queries, keys and values."""
    first, second, _ = sizes = qkv_hidden_sizes or (packed.shape[-1] // 3,) * 3
    if packed.ndim != 3 or sum(sizes) != packed.shape[-1]:
        raise ModelError(f"a projection of shape {packed.shape} is not three parts of {sizes}")
    q, k, v = xlk.split(packed, [first, first + second], axis=-1)
    before = (None, None) if past is None else (past[0], past[1])
    y, k, v = multi_head_attention(q, k, v, None, mask, score_bias, *before, **attributes)
    return y, xlk.stack([k, v]) if k.shape == v.shape else None


@op("com.microsoft.EmbedLayerNormalization")
def embed_and_normalize(
    tokens: Tensor,
    segments: Tensor | None = None,
    words: Tensor | None = None,
    places: Tensor | None = None,
    kinds: Tensor | None = None,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> Any:
    if words is None or places is None or tokens.ndim != 2 or (segments is None) != (kinds is None):
        raise ModelError("it needs a matrix of tokens, and a table for each kind of index")

    def looked_up(table: Tensor, indices: Tensor) -> Tensor:
        return xlk.take(table, in_range(indices, len(table), least=0), 0)

    if positions is None and tokens.shape[1] > len(places):
        raise ModelError(f"there are {tokens.shape[1]} tokens, and only {len(places)} positions")
    placed = places[: tokens.shape[1]] if positions is None else looked_up(places, positions)
    total = looked_up(words, tokens) + placed
    if segments is not None and kinds is not None:
        total = total + looked_up(kinds, segments)
    lengths = (xlk.zeros_like(tokens) if mask is None else mask == 1).sum(1).astype(xlk.int32)
    y = nn.layer_norm(total, total.shape[-1:], scale, bias, epsilon)
    return converted(y, words.dtype), lengths, total


@op("com.microsoft.RotaryEmbedding", passes_on=rotary_embedding)
def rotate(
    x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, *, scale: float = 1.0, **options: Any
) -> Tensor:
    """One position is that of the first token. ONNX Runtime ignores the `scale` too."""
    if positions.ndim < 2:
        length = x.shape[-2]
        positions = (positions + xlk.arange(length, device=x.device))[None]
    if x.ndim == 3 and not options.get("num_heads"):
        options["num_heads"] = x.shape[2] // (2 * cos.shape[1])
    return rotary_embedding(x, cos, sin, positions, **options)
