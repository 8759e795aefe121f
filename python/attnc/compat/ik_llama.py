"""ik_llama.cpp's top-k sparse attention, on PyTorch tensors whose shapes are ggml's, reversed."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._operations import capped, operation, require
from ..description import spell

_BLOCK_BYTES, _BLOCK_ELEMENTS = 34, 32  # of q8_0


def _elements(rows: Tensor, count: int) -> int:
    """The elements in `count` entries of a row."""
    if rows.dtype != torch.uint8:
        return count
    require(count % _BLOCK_BYTES == 0, "q8_0 rows are made of whole blocks of 34 bytes")
    return count // _BLOCK_BYTES * _BLOCK_ELEMENTS


def _format(rows: Tensor) -> str:
    return "q8_0" if rows.dtype == torch.uint8 else spell(rows.dtype)


def dsa_attn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor,
    sinks: Tensor | None,
    indices: Tensor,
    scale: float,
    max_bias: float = 0.0,
    softcap: float = 0.0,
) -> Any:
    """From f32 q of [heads, tokens, dim] to f32 [tokens, heads, value_dim].

    k and v are [keys, dim] in f16, or q8_0 bytes; v may be columns of k. The mask is additive, of
    [at least tokens, keys], and `indices` is [tokens, topk].
    """
    require(max_bias == 0, "max_bias is not supported")
    require(q.dim() == 3 and k.dim() == v.dim() == mask.dim() == indices.dim() == 2, "q needs 3 axes, the others 2")
    # A caller that has gathered K already still attaches indices into the whole cache.
    require(indices.shape[1] < len(k), "topk must be below the number of keys; use dense attention")
    require(len(mask) >= q.shape[1] and mask.shape[1] >= len(k), "the mask does not cover every token and key")
    value_dim, offset = _elements(v, v.shape[1]), (v.data_ptr() - k.data_ptr()) // k.itemsize
    in_key = (
        v.dtype == k.dtype and v.stride() == k.stride() and len(v) == len(k) and 0 <= offset <= k.shape[1] - v.shape[1]
    )
    value: dict[str, Any] = {"value_dim": value_dim, "v_format": _format(v)}
    if in_key:
        value = {"value": f"k[{_elements(k, offset)}:{_elements(k, offset) + value_dim}]"}
    attention = operation(
        (("additive", f"{spell(mask.dtype)}[_, _]"),),
        heads=len(q),
        kv_heads=1,
        head_dim=q.shape[2],
        dtype=q.dtype,
        k_format=_format(k),
        select="topk",
        score=f"{capped(softcap)} + additive[token, kv_pos]",
        sinks=sinks is not None,
        **value,
    )
    rows = k[:, None], None if in_key else v[:, None]
    return attention(q.transpose(0, 1), *rows, indices=indices, additive=mask, sinks=sinks, scale=scale)
