"""Operations that adapters derive from their arguments, built once for each set of fields."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from .errors import InvalidArgument
from .operation import Attention

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _constant_when_compiling(function: _Function) -> _Function:
    # What torch.compiler.assume_constant_result does, without importing PyTorch.
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@functools.cache
def _cached(inputs: tuple[tuple[str, str], ...], **fields: Any) -> Attention:
    return Attention(inputs=dict(inputs), **fields)


@_constant_when_compiling
def operation(inputs: tuple[tuple[str, str], ...] = (), **fields: Any) -> Attention:
    return _cached(inputs, **fields)


def merging(heads: int, value_dim: int, dtype: object, out_dtype: object) -> Attention:
    return operation(name="merge", block="merge", heads=heads, value_dim=value_dim, dtype=dtype, out_dtype=out_dtype)


def for_tensors(q: Any, k: Any, v: Any, inputs: tuple[tuple[str, str], ...] = (), **fields: Any) -> Attention:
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
