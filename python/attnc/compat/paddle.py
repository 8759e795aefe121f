"""Paddle's memory-efficient attention operator, on PyTorch tensors."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from .._operations import for_tensors, require
from ..description import spell
from ._shared import fresh_rng

_LSE_PADDING = 32


def _padded_lse(lse: Tensor, offsets: Tensor | None, longest: int) -> Tensor:
    """[sequences, heads, queries rounded up], with +inf past each sequence's end."""
    width = math.ceil(longest / _LSE_PADDING) * _LSE_PADDING
    if offsets is None:
        return torch.nn.functional.pad(lse.mT, (0, width - longest), value=math.inf)
    rows = offsets[:-1, None] + torch.arange(width, device=lse.device)
    return torch.nn.functional.pad(lse, (0, 0, 0, 1), value=math.inf)[rows.where(rows < offsets[1:, None], -1)].mT


def memory_efficient_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    causal_diagonal: Tensor | None = None,
    seqlen_k: Tensor | None = None,
    max_seqlen_q: int = -1,
    max_seqlen_k: int = -1,
    causal: bool = False,
    dropout_p: float = 0.0,
    scale: float = -1.0,
    is_test: bool = False,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Gives the output, the LSE, and with dropout its seed and offset, on the device.

    Tensors are [batch, length, heads, dim]. Causal is top-left plus `causal_diagonal`. A negative `scale`
    means 1 / sqrt(dim). The bias may broadcast along any axis. Dropout draws attnc's stream, not Paddle's.
    """
    require((cu_seqlens_q is None) == (cu_seqlens_k is None), "cu_seqlens_q and cu_seqlens_k go together")
    arguments: dict[str, Any] = {"kv_lens": seqlen_k}
    q, k, v, longest = query, key, value, query.shape[1]
    if cu_seqlens_q is not None and cu_seqlens_k is not None:
        require(bias is None, "a bias cannot go with cu_seqlens")
        require(len(q) == len(k) == len(v) == 1, "with cu_seqlens the tensors' batch axis must have extent 1")
        q, k, v, longest = q[0], k[0], v[0], max_seqlen_q if max_seqlen_q >= 0 else longest
        lengths = cu_seqlens_k.diff() if seqlen_k is None else seqlen_k
        arguments = {
            "q_offsets": cu_seqlens_q,
            "kv_starts": cu_seqlens_k[:-1],
            "kv_lens": lengths,
            "max_q_len": longest,
        }

    inputs, mask, score = [], "kv_pos <= q_idx" if causal else None, None
    if causal and causal_diagonal is not None:
        inputs.append(("diagonal", "i32[batch]"))
        mask, arguments["diagonal"] = "kv_pos <= q_idx + diagonal[b]", causal_diagonal
    if bias is not None:
        inputs.append(("bias", f"{spell(bias.dtype)}[batch, heads, _, _]"))
        score = "s + bias[b, h, q_idx, kv_pos]"
        try:
            arguments["bias"] = bias.expand(len(q), q.shape[2], q.shape[1], k.shape[1])
        except RuntimeError:
            require(False, f"a bias of {list(bias.shape)} does not broadcast to [batch, heads, queries, keys]")

    rng = fresh_rng(q.device) if dropout_p else None
    attention = for_tensors(q, k, v, tuple(inputs), mask=mask, score=score, dropout=dropout_p or None)
    out, lse = attention(q, k, v, scale=None if scale < 0 else scale, rng=rng, return_lse=True, **arguments)
    lse = _padded_lse(lse, cu_seqlens_q, longest) if not is_test else _padded_lse(lse[..., :0, :], cu_seqlens_q, 0)
    return out.view(*query.shape[:-1], value.shape[-1]), lse, rng
