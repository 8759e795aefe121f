"""Random arguments for any description."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._torch import torch_dtype
from ..description import Fields
from .formats import Format


def _page_table(kv_lens: list[int], page: int, shared_prefix: int, device: torch.device | str) -> tuple[Tensor, int]:
    """Shuffled pages, and their count. Unused entries name a page that no sequence has."""
    shared = shared_prefix // page
    counts = torch.tensor([math.ceil(length / page) for length in kv_lens], device=device)
    columns = torch.arange(max(math.ceil(max(kv_lens) / page), 1), device=device)
    own = (columns >= shared) & (columns < counts[:, None])
    pages = shared + int(own.sum()) + 1
    ranks = torch.where(own, own.flatten().cumsum(0).view_as(own) + shared - 1, pages - 1)
    ranks = torch.where(columns < shared, columns, ranks)
    return torch.randperm(pages, device=device)[ranks].int(), pages


def _indices(lengths: Sequence[tuple[int, int]], topk: int, device: torch.device | str) -> Tensor:
    lists = [torch.rand(q_len, kv_len, device=device).topk(min(topk, kv_len)).indices for q_len, kv_len in lengths]
    return torch.cat([torch.nn.functional.pad(part, (0, topk - part.shape[1]), value=-1) for part in lists]).int()


def random_arguments(
    fields: Fields,
    lengths: Sequence[tuple[int, int]],
    device: torch.device | str = "cpu",
    *,
    topk: int = 0,
    shared_prefix: int = 0,
) -> dict[str, Any]:
    """Normal q, k and v and the batch's tables, for sequences of (queries, keys). Declared inputs are left out.

    A ragged batch also gets `q_offsets` and the host's bounds on its lengths.
    """
    q_lens, kv_lens = ([pair[i] for pair in lengths] for i in range(2))
    uniform = len(set(lengths)) == 1

    def integers(values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=device)

    q = torch.randn(sum(q_lens), fields.heads, fields.head_dim, device=device, dtype=torch_dtype(fields.dtype))
    arguments: dict[str, Any] = {"q": q, "kv_lens": integers(kv_lens)}
    if not uniform:
        offsets = integers([0, *itertools.accumulate(q_lens)])
        arguments |= {"q_offsets": offsets, "max_q_len": max(q_lens), "max_kv_len": max(kv_lens)}

    rows: tuple[int, ...]
    if fields.page_size:
        arguments["page_table"], pages = _page_table(kv_lens, fields.page_size, shared_prefix, device)
        rows = (pages, fields.page_size)
    elif uniform:
        rows = (len(lengths), kv_lens[0])
    else:
        arguments["kv_starts"] = integers([0, *itertools.accumulate(kv_lens[:-1])])
        rows = (sum(kv_lens),)

    for name, dim in [("k", fields.head_dim), ("v", fields.value_dim)][: 1 if fields.value_in_key else 2]:
        real = torch.randn(*rows, fields.kv_heads, dim, device=device)
        arguments[name], scales = Format.of(fields, name).encode(real)
        if scales is not None:
            arguments[f"{name}_scale"] = scales
        if fields.append:
            arguments[f"{name}_new"] = torch.randn(len(q), fields.kv_heads, dim, device=device, dtype=q.dtype)
    if fields.rope and not fields.rope_base:
        arguments["rope_freqs"] = torch.rand(fields.rope_dim // 2, device=device) ** 8
    if fields.sinks:
        arguments["sinks"] = torch.randn(fields.heads, device=device)
    if topk:
        arguments["indices"] = _indices(lengths, topk, device)
    return arguments
