"""Attention, and rotary position embeddings."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import xlk
from xlk import nn
from xlk.core import dtypes
from xlk.core.dtypes import DType
from xlk.errors import ModelError
from xlk.models.ops.elementwise import converted, widened
from xlk.models.ops.indexing import in_range
from xlk.models.ops.table import op
from xlk.tensor import Tensor


def by_head(x: Tensor, heads: int | None) -> Tensor:
    """`[batch, length, heads * size]` as `[batch, heads, length, size]`, unless it is so."""
    if x.ndim == 4:
        return x
    if x.ndim != 3 or not heads or heads < 0 or x.shape[2] % heads:
        raise ModelError(f"an operand of shape {x.shape} cannot be split into {heads} heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(0, 2, 1, 3)


def _new_by_head(shape: Sequence[int], like: Tensor) -> tuple[Tensor, Tensor]:
    """An empty result with as many axes as `like`, and its view by head, which has `shape`."""
    batch, heads, length, size = shape
    own = shape if like.ndim == 4 else (batch, length, heads * size)
    result = xlk.empty(own, dtype=like.dtype, device=like.device)
    return result, by_head(result, heads)


def _allowed(
    q: Tensor, keys: int, offset: Tensor | int, lengths: Tensor | None, left: int, right: int
) -> Tensor | None:
    """Whether a query may see a key that is valid, at most `left` before it and `right` after."""
    rules = []
    if lengths is not None or max(left, right) >= 0:
        key = xlk.arange(keys, device=q.device)
        query = xlk.arange(q.shape[2], device=q.device)[:, None] + offset
        rules += [key < lengths] if lengths is not None else []
        rules += [query - key <= left] if left >= 0 else []
        rules += [key - query <= right] if right >= 0 else []
    return functools.reduce(xlk.logical_and, rules) if rules else None


def _joined(mask: Tensor | None, allowed: Tensor | None, keys: int) -> Tensor | None:
    """One mask for both. Keys past the end of the given one are hidden."""
    if mask is None:
        return allowed
    if not (mask.dtype == dtypes.bool_ or dtypes.is_float(mask.dtype)):
        raise ModelError(f"a mask of {mask.dtype} is not supported")
    hidden = False if mask.dtype == dtypes.bool_ else -math.inf
    if (missing := keys - mask.shape[-1]) > 0:
        rest = xlk.full((*mask.shape[:-1], missing), hidden, dtype=mask.dtype, device=mask.device)
        mask = xlk.concat([mask, rest], axis=-1)
    return mask if allowed is None else xlk.where(allowed, mask, hidden)


def _stages(
    q: Tensor, k: Tensor, mask: Tensor | None, scale: float, softcap: float
) -> list[Tensor]:
    """The scores, and then as they are after the cap, the mask and the softmax."""
    batch, heads, length, size = q.shape
    grouped = widened(q).reshape(batch, k.shape[1], heads // k.shape[1], length, size)
    scores = (grouped @ k.mT[:, :, None]).reshape(batch, heads, length, k.shape[2]) * scale
    capped = xlk.tanh(scores / softcap) * softcap if softcap > 0 else scores
    if mask is None:
        return [scores, capped, capped, nn.softmax(capped)]
    bias = xlk.where(mask, 0.0, -math.inf) if mask.dtype == dtypes.bool_ else mask
    masked = capped + bias
    sees_none = xlk.all(bias == -math.inf, axis=-1, keepdims=True)
    return [scores, capped, masked, xlk.where(sees_none, 0.0, nn.softmax(masked))]


@op("Attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    valid_keys: Tensor | None = None,
    *,
    outputs: Sequence[bool],
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: DType | None = None,
) -> tuple[Tensor | None, ...]:
    """The softmax is at least float32, whatever the `softmax_precision`. The scores are stored
    only if they are capped or wanted."""
    q = by_head(query, q_num_heads)
    k, v = by_head(key, kv_num_heads), by_head(value, kv_num_heads)
    if q.shape[1] % k.shape[1] or qk_matmul_output_mode not in range(4):
        raise ModelError(
            f"{q.shape[1]} heads of queries with {k.shape[1]} of keys, and the output mode "
            f"{qk_matmul_output_mode}, are not supported"
        )
    offset: Tensor | int = 0  # the position of the first query among the keys
    lengths = None if valid_keys is None else valid_keys.reshape(len(q), 1, 1, 1)
    if past_key is not None or past_value is not None:
        if past_key is None or past_value is None or lengths is not None:
            raise ModelError("past_key and past_value go together, and not with nonpad_kv_seqlen")
        offset = past_key.shape[2]
        k, v = xlk.concat([past_key, k], axis=2), xlk.concat([past_value, v], axis=2)
    elif lengths is not None:
        offset = lengths - q.shape[2]

    scale = q.shape[3] ** -0.5 if scale is None else scale
    stores_scores = softcap > 0 or any(outputs[3:])
    skips = bool(is_causal) and isinstance(offset, int) and not stores_scores
    right = -1 if skips else 0 if is_causal else right_window_size
    allowed = _allowed(q, k.shape[2], offset, lengths, left_window_size, right)
    mask = _joined(mask, allowed, k.shape[2])
    result, y = _new_by_head((*q.shape[:3], v.shape[3]), query)
    if not stores_scores:
        start = offset if isinstance(offset, int) else 0
        nn.scaled_dot_product_attention(
            q, k, v, mask, is_causal=skips, causal_offset=start, scale=scale, enable_gqa=True, out=y
        )
        return result, k, v

    stages = _stages(q, k, mask, scale, softcap)
    groups = (len(q), k.shape[1], q.shape[1] // k.shape[1], q.shape[2], k.shape[2])
    y[...] = (stages[3].reshape(groups) @ v[:, :, None]).reshape(y.shape)
    return result, k, v, converted(stages[qk_matmul_output_mode], q.dtype)


@op("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = by_head(x, num_heads)
    turned = rotary_embedding_dim or heads.shape[3]
    if positions is not None:
        cos, sin = cos[in_range(positions, len(cos), least=0)], sin[positions]
    if not (
        cos.shape == sin.shape and cos.ndim == 3 and 2 * cos.shape[2] == turned <= heads.shape[3]
    ):
        raise ModelError(
            f"angles of shapes {cos.shape} and {sin.shape} cannot turn {turned} of a head's "
            f"{heads.shape[3]} features"
        )
    first, second = slice(0, turned // 2), slice(turned // 2, turned)
    if interleaved:
        first, second = slice(0, turned, 2), slice(1, turned, 2)
    a, b = widened(heads[..., first]), widened(heads[..., second])
    cos, sin = cos[:, None], sin[:, None]
    result, y = _new_by_head(heads.shape, x)
    y[..., first], y[..., second] = cos * a - sin * b, sin * a + cos * b
    y[..., turned:] = heads[..., turned:]
    return result
