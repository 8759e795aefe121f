"""xformers' split-K decoders, and its merge of partial results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._operations import merging, operation, require
from ._shared import joined

# xformers' masks, by name since it need not be installed, and whether each is causal.
_PADDED_MASKS = {
    "BlockDiagonalCausalWithOffsetPaddedKeysMask": True,
    "BlockDiagonalPaddedKeysMask": False,
    "PagedBlockDiagonalCausalWithOffsetPaddedKeysMask": True,
    "PagedBlockDiagonalPaddedKeysMask": False,
}


def _five_axes(tensor: Tensor, rank: int) -> Tensor:
    for _ in range(5 - rank):
        tensor = tensor.unsqueeze(2)
    return tensor


def _stored_heads(tensor: Tensor, name: str) -> Tensor:
    """[B, M, G, H, ...] with one axis of the heads that are really stored."""
    return tensor[:, :, :, 0] if tensor.shape[3] == 1 or tensor.stride(3) == 0 else joined(tensor, 2, name)


def _cache(name: str, rows: Tensor, scale_shift: Tensor | None, head_dim: int) -> tuple[dict[str, Any], Any]:
    """The cache's tensors and its format."""
    stored = _stored_heads(rows, name)
    if scale_shift is not None:
        scales = scale_shift.unsqueeze(2) if scale_shift.dim() == 3 else scale_shift
        scales = scales.view(*rows.shape[:2], *scales.shape[2:])
        scales = _stored_heads(scales, f"{name}'s scales")
        return {name: stored.view(torch.float8_e4m3fn), f"{name}_scale": scales}, "fp8_affine"
    if rows.dtype == torch.int32:
        return {name: stored.view(torch.uint8)}, f"int4({rows.shape[-1] - head_dim // 8})"
    return {name: stored}, rows.dtype


def memory_efficient_attention_forward_requires_grad(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Any = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: Any = None,
    output_dtype: torch.dtype | None = None,
    k_fp8_scale_shift: Tensor | None = None,
    v_fp8_scale_shift: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Gives `out`, and the LSE as [B, G, H, M]. Tensors are BMGHK, BMHK or BMK.

    `attn_bias` is None or one of the masks with padded keys. An int32 cache holds int4 rows, whose width
    gives their groups, or fp8 rows if their scales and shifts are passed. `op.SPLIT_K` forces the splits.
    """
    require(p == 0, "the split-K decoders have no dropout")
    rank, head_dim = query.dim(), query.shape[-1]
    require(3 <= rank <= 5 and key.dim() == value.dim() == rank, "query, key and value must have 3, 4 or 5 axes alike")
    q = _five_axes(query, rank).flatten(2, 3)
    keys, k_format = _cache("k", _five_axes(key, rank), k_fp8_scale_shift, head_dim)
    values, v_format = _cache("v", _five_axes(value, rank), v_fp8_scale_shift, head_dim)
    cache, batch = keys | values, dict[str, Any]()

    mask_name, page_size = type(attn_bias).__name__, getattr(attn_bias, "page_size", None)
    if attn_bias is not None:
        require(mask_name in _PADDED_MASKS, f"attn_bias must be None or one of {', '.join(_PADDED_MASKS)}")
        require(len(query) == len(key) == 1, "with attn_bias the tensors' batch axis must have extent 1")
        queries, padded = attn_bias.q_seqinfo, attn_bias.k_seqinfo
        batch = {"kv_lens": padded.seqlen.to(q.device), "max_kv_len": padded.padding}
        if queries.min_seqlen != queries.max_seqlen or queries.seqstart_py[-1] != q.shape[1]:
            batch |= {"q_offsets": queries.seqstart.to(q.device), "max_q_len": queries.max_seqlen}
        if page_size:
            batch["page_table"] = attn_bias.block_tables.to(q.device)
        cache = {name: rows[0].unflatten(0, (-1, page_size or padded.padding)) for name, rows in cache.items()}
        q = q[0]

    attention = operation(
        heads=int(q.shape[-2]),
        kv_heads=int(cache["k"].shape[-2]),
        head_dim=int(head_dim),
        dtype=q.dtype,
        out_dtype=output_dtype,
        cache=page_size and f"paged({page_size})",
        k_format=k_format,
        v_format=v_format,
        mask="causal" if _PADDED_MASKS.get(mask_name) else None,
    )
    out, lse = attention(q, scale=scale, splits=getattr(op, "SPLIT_K", None), return_lse=True, **cache, **batch)
    return out.view(query.shape), lse.view(query.shape[:-1]).movedim(1, -1)


def memory_efficient_attention_forward(*arguments: Any, **options: Any) -> Tensor:
    """As `memory_efficient_attention_forward_requires_grad`, without the LSE."""
    return memory_efficient_attention_forward_requires_grad(*arguments, **options)[0]


def merge_attentions(
    attn_split: Tensor | Sequence[Tensor],
    lse_split: Tensor | Sequence[Tensor],
    write_lse: bool = True,
    output_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Joins parts of [B, M, G, H, D] with LSEs of [B, G, H, M], stacked or listed. G is optional."""
    outs, lses = (parts if isinstance(parts, Tensor) else torch.stack([*parts]) for parts in (attn_split, lse_split))
    lses = lses.movedim(-1, 2)
    require(outs.dim() in (5, 6) and lses.shape == outs.shape[:-1], "the shapes of the parts and their LSEs disagree")
    part_out = outs.flatten(3, -2).flatten(1, 2)
    merge = merging(part_out.shape[2], part_out.shape[3], outs.dtype, output_dtype)
    out, lse = merge(part_out=part_out, part_lse=lses.flatten(3).flatten(1, 2).float(), return_lse=True)
    return out.view(outs.shape[1:]), lse.view(lses.shape[1:]).movedim(1, -1).to(lses.dtype) if write_lse else None
