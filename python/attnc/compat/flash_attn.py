"""FlashAttention-2's three forward calls. A row that sees no key has an LSE of -inf here, not +inf."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._operations import all_of, capped, for_tensors, require
from ._shared import fresh_rng, joined, rotated


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool,
    window_size: tuple[int, int],
    softcap: float,
    alibi_slopes: Tensor | None,
    dropout_p: float = 0.0,
    **arguments: Any,
) -> Any:
    left, right = window_size
    right = 0 if causal else right
    score, inputs = capped(softcap), []
    if alibi_slopes is not None:
        score += f" - slopes[b, h] * {'(q_pos - kv_pos)' if right == 0 else 'abs(q_pos - kv_pos)'}"
        inputs.append(("slopes", "f32[batch, heads]"))
        arguments["slopes"] = torch.atleast_2d(alibi_slopes)
    operation = for_tensors(
        q,
        k,
        v,
        tuple(inputs),
        cache=None if arguments.get("page_table") is None else f"paged({k.shape[1]})",
        mask=all_of(f"window({left + 1})" if left >= 0 else None, f"kv_pos <= q_pos + {right}" if right >= 0 else None),
        score=score,
        dropout=dropout_p or None,
        append=arguments.get("k_new") is not None,
    )
    return operation(q, k, v, rng=fresh_rng(q.device) if dropout_p else None, **arguments)


def _with_probabilities(result: Any, return_attn_probs: bool) -> Any:
    return (result[0], result[1].mT, None) if return_attn_probs else result


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Tensors are [batch, length, heads, dim]. `return_attn_probs` gives (out, lse, None). Always deterministic."""
    require(not (return_attn_probs and dropout_p), "attnc cannot return the dropout mask")
    options = causal, window_size, softcap, alibi_slopes, dropout_p
    result = _attend(q, k, v, *options, scale=softmax_scale, return_lse=return_attn_probs)
    return _with_probabilities(result, return_attn_probs)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """Tensors are [tokens, heads, dim], or k and v are pages with `block_table`."""
    require(not (return_attn_probs and dropout_p), "attnc cannot return the dropout mask")
    result = _attend(
        q,
        k,
        v,
        *(causal, window_size, softcap, alibi_slopes, dropout_p),
        scale=softmax_scale,
        return_lse=return_attn_probs,
        q_offsets=cu_seqlens_q,
        kv_lens=cu_seqlens_k.diff(),
        kv_starts=cu_seqlens_k[:-1] if block_table is None else None,
        page_table=block_table,
        max_q_len=max_seqlen_q,
        max_kv_len=max_seqlen_k,
    )
    return _with_probabilities(result, return_attn_probs)


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Stores `k` and `v` in the cache at `cache_seqlens`, the lengths before the call, and attends."""
    batch, queries = q.shape[:2]
    lengths = cache_seqlens
    if isinstance(lengths, int):
        lengths = torch.full([batch], lengths, dtype=torch.int32, device=q.device)
    require((rotary_cos is None) == (rotary_sin is None), "rotary_cos and rotary_sin go together")
    require((k is None) == (v is None), "k and v go together")
    require(rotary_cos is None or k is not None, "rotary tables need k and v to append")
    require(k is None or lengths is not None, "appending needs cache_seqlens")
    require(k is None or k.shape[1] == queries, "attnc appends one key for each query")
    require(
        block_table is None or cache_batch_idx is cache_leftpad is None, "a paged cache has no rows to index or pad"
    )

    if k is not None and lengths is not None:
        if rotary_cos is not None and rotary_sin is not None:
            # The tables may hold any angles, so they cannot become a `rope` field.
            places = lengths[:, None] + torch.arange(queries, device=q.device)
            k = rotated(k, rotary_cos[places], rotary_sin[places], rotary_interleaved)
            places = places if causal or max(window_size) >= 0 else places[:, :1]
            q = rotated(q, rotary_cos[places], rotary_sin[places], rotary_interleaved)
        lengths = lengths + queries

    starts, capacity = cache_leftpad, k_cache.shape[1]
    if lengths is None and (cache_leftpad is not None or cache_batch_idx is not None):
        lengths = torch.full([batch], capacity, dtype=torch.int32, device=q.device)
    if lengths is not None and cache_leftpad is not None:
        lengths = lengths - cache_leftpad
    if cache_batch_idx is not None:
        k_cache, v_cache = joined(k_cache, 0, "k_cache"), joined(v_cache, 0, "v_cache")
        starts = cache_batch_idx * capacity + (0 if starts is None else starts)
    elif block_table is None:
        require(len(k_cache) >= batch, f"the cache has {len(k_cache)} rows for {batch} sequences")
        k_cache, v_cache = k_cache[:batch], v_cache[:batch]

    result = _attend(
        q,
        k_cache,
        v_cache,
        *(causal, window_size, softcap, alibi_slopes),
        scale=softmax_scale,
        return_lse=return_softmax_lse,
        k_new=k,
        v_new=v,
        kv_lens=lengths,
        kv_starts=starts,
        page_table=block_table,
        max_kv_len=capacity if block_table is None else None,
        splits=num_splits,
    )
    return (result[0], result[1].mT) if return_softmax_lse else result
