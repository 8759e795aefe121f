"""JAX Pallas's GPU `paged_attention`, on JAX arrays or PyTorch tensors."""

from __future__ import annotations

from typing import Any

from .._operations import capped, operation, require
from ..description import spell

DEFAULT_MASK_VALUE = -0.7 * 3.4028234663852886e38
_PAGES_FIRST = (1, 2, 0, 3)


def paged_attention(
    q: Any,
    k_pages: Any,
    v_pages: Any,
    block_tables: Any,
    lengths: Any | None,
    k_scales_pages: Any | None = None,
    v_scales_pages: Any | None = None,
    *,
    block_h: int = 16,
    pages_per_compute_block: int = 8,
    k_splits: int = 16,
    num_warps: int = 8,
    num_stages: int = 2,
    interpret: bool = False,
    debug: bool = False,
    mask_value: float = DEFAULT_MASK_VALUE,
    attn_logits_soft_cap: float | None = None,
) -> Any:
    """q is [batch, heads, dim] and already scaled; pages are [kv_heads, pages, page_size, dim].

    The arguments from `block_h` to `debug` tune Pallas's kernel and change no result.
    """
    require(mask_value <= -1e30, "mask_value must stand for minus infinity: padding never has weight in attnc")
    require(attn_logits_soft_cap != 0, "attn_logits_soft_cap must not be 0")
    require(q.ndim == 3 and k_pages.ndim == 4, "q must have 3 axes and the pages 4")
    scale_types = {scales.dtype for scales in (k_scales_pages, v_scales_pages) if scales is not None}
    require(len(scale_types) <= 1, "K's and V's scales must have one type")
    kv_heads, _, page_size, _ = k_pages.shape
    attention: Any = operation(
        heads=int(q.shape[1]),
        kv_heads=int(kv_heads),
        head_dim=int(q.shape[2]),
        dtype=spell(q.dtype),
        scale=1,
        cache=f"paged({page_size})",
        k_format=spell(k_pages.dtype),
        v_format=spell(v_pages.dtype),
        scale_dtype=spell(scale_types.pop()) if scale_types else None,
        score=capped(attn_logits_soft_cap),
    )
    cache = {"k": k_pages, "v": v_pages, "k_scale": k_scales_pages, "v_scale": v_scales_pages}
    cache = {name: tensor for name, tensor in cache.items() if tensor is not None}
    axes = {name: _PAGES_FIRST[: tensor.ndim] for name, tensor in cache.items()}
    capacity = block_tables.shape[1] * page_size
    batch = {"page_table": block_tables, "kv_lens": None if lengths is None else lengths.clip(max=capacity)}
    if hasattr(q, "permute"):
        return attention(q, **{name: tensor.permute(axes[name]) for name, tensor in cache.items()}, **batch)

    from ..jax import attend

    return attend(attention, q, axes=axes, **cache, **batch)
