"""Context-parallel attention: each rank holds a stretch of every sequence's keys."""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ._operations import merging
from .operation import Attention


def _gather(part: Tensor, group: dist.ProcessGroup | None) -> Tensor:
    parts = part.new_empty(dist.get_world_size(group) * len(part), *part.shape[1:])
    dist.all_gather_into_tensor(parts, part, group)
    return parts.unflatten(0, (dist.get_world_size(group), len(part)))  # type: ignore[no-any-return]


def context_parallel(
    operation: Attention,
    q: Tensor,
    k: Tensor,
    v: Tensor | None = None,
    *,
    q_base: Tensor,
    kv_base: Tensor,
    group: dist.ProcessGroup | None = None,
    sinks: Tensor | None = None,
    out: Tensor | None = None,
    lse: Tensor | None = None,
    return_lse: bool = False,
    **arguments: Any,
) -> Any:
    """Attends over all ranks' keys, and gives every rank the same result.

    Each rank passes the same queries and its own cache. For each sequence, `q_base` is the position of the
    first query and `kv_base` that of the rank's first key.
    """
    if sinks is not None and dist.get_rank(group):
        sinks = torch.full_like(sinks, -math.inf)  # the sink counts once
    part_out, part_lse = operation(q, k, v, q_base=q_base, kv_base=kv_base, sinks=sinks, return_lse=True, **arguments)
    fields = operation.fields
    return merging(fields.heads, fields.value_dim, fields.out_dtype, fields.out_dtype)(
        part_out=_gather(part_out.flatten(0, -3), group),
        part_lse=_gather(part_lse.flatten(0, -2), group),
        out=part_out if out is None else out,
        lse=part_lse if lse is None else lse,
        return_lse=return_lse,
    )
