"""Operations that adapters derive from their arguments, built once for each set of fields."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .errors import InvalidArgument
from .operation import Attention, is_compiling


@functools.cache
def cached(inputs: tuple[tuple[str, str], ...], **fields: Any) -> Attention:
    return Attention(inputs=dict(inputs), **fields)


def operation(inputs: tuple[tuple[str, str], ...] = (), **fields: Any) -> Callable[..., Any]:
    if is_compiling():
        from .ops import traced_operation

        return traced_operation(inputs, **fields)
    return cached(inputs, **fields)


def merging(heads: int, value_dim: int, dtype: object, out_dtype: object) -> Callable[..., Any]:
    return operation(name="merge", block="merge", heads=heads, value_dim=value_dim, dtype=dtype, out_dtype=out_dtype)


def for_tensors(q: Any, k: Any, v: Any, inputs: tuple[tuple[str, str], ...] = (), **fields: Any) -> Callable[..., Any]:
    """With the heads, sizes and type of unquantised tensors that end in [heads, dim]."""
    return operation(
        inputs,
        heads=int(q.shape[-2]),
        kv_heads=int(k.shape[-2]),
        head_dim=int(q.shape[-1]),
        value_dim=int(v.shape[-1]),
        dtype=q.dtype,
        **fields,
    )


def require(condition: object, message: str) -> None:
    if not condition:
        raise InvalidArgument(message)


def capped(cap: float | None) -> str:
    return f"softcap(s, {float(cap)!r})" if cap else "s"


def all_of(*masks: str | None) -> str | None:
    return " && ".join([mask for mask in masks if mask]) or None
