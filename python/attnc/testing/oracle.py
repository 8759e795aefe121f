"""Attention in float64 on the stored values, and the contract's bounds on a result."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..description import Fields
from .dropout import keeps
from .formats import Format

_SCORES_AT_ONCE = 1 << 25


class Position(NamedTuple):
    """The language's variables, as integers or as tensors that broadcast to [heads, queries, keys]."""

    b: Any
    h: Any
    q_pos: Any
    kv_pos: Any
    q_len: Any
    kv_len: Any
    q_idx: Any
    token: Any


Mask = Callable[[Position], Tensor]
Score = Callable[[Tensor, Position], Tensor]


def rotate(rows: Tensor, positions: Tensor, frequencies: Tensor, interleaved: bool = False) -> Tensor:
    """Rotary embedding of [tokens, heads, dim] as complex multiplication in float64."""
    size = 2 * len(frequencies)
    turns = torch.exp(1j * positions.double()[:, None, None] * frequencies.double())
    pairs = torch.unflatten(rows[..., :size].double(), -1, (-1, 2) if interleaved else (2, -1))
    turned = torch.complex(*pairs.unbind(-1 if interleaved else -2)) * turns
    front = torch.stack([turned.real, turned.imag], -1 if interleaved else -2).flatten(-2)
    return torch.cat([front, rows[..., size:].double()], -1)


class _Batch:
    """Where each sequence's queries and keys are."""

    def __init__(self, fields: Fields, arguments: Mapping[str, Any]) -> None:
        self.fields, self.arguments = fields, arguments
        q, k = arguments["q"], arguments["k"]
        self.q = q.flatten(0, -3)
        counts = [len(arguments[name]) for name in ("kv_lens", "page_table", "kv_starts") if name in arguments]
        counts += [len(arguments["q_offsets"]) - 1] if "q_offsets" in arguments else []
        size = (counts + [len(tensor) for tensor in (q, k) if tensor.dim() == 4] + [1])[0]
        if fields.page_size:
            capacity = arguments["page_table"].shape[1] * fields.page_size
        else:
            capacity = k.shape[1] if k.dim() == 4 else len(k) // size
        self.offsets = self.integers("q_offsets", (b * (len(self.q) // size) for b in range(size + 1)))
        self.kv_lens = self.integers("kv_lens", [capacity] * size)
        self.kv_starts = self.integers("kv_starts", (b * capacity * (k.dim() == 3) for b in range(size)))
        ends = zip(self.kv_lens, self.offsets, self.offsets[1:], strict=False)
        self.q_base = self.integers("q_base", (kv_len - (end - start) for kv_len, start, end in ends))
        self.kv_base = self.integers("kv_base", [0] * size)

    def integers(self, name: str, otherwise: Iterable[int]) -> list[int]:
        return list(self.arguments[name].tolist() if name in self.arguments else otherwise)

    def rows(self, name: str, b: int) -> Tensor:
        """Sequence b's keys or values as [kv_heads, keys, dim]."""
        stored, scales = self.arguments[name], self.arguments.get(f"{name}_scale")
        positions = torch.arange(self.kv_lens[b], device=stored.device)
        place: tuple[Any, ...]
        if page := self.fields.page_size:
            pages = self.arguments["page_table"][b].long()[positions // page]
            place = (pages.clamp(0, len(stored) - 1), positions % page)
        else:
            positions += self.kv_starts[b]
            place = (min(b, len(stored) - 1), positions) if stored.dim() == 4 else (positions,)
        if scales is not None and scales.dim() > 1:
            scales = scales[place]
        # Not every device can index 8-bit floats.
        stored = stored.view(torch.uint8)[place].view(stored.dtype) if stored.itemsize == 1 else stored[place]
        return Format.of(self.fields, name).decode(stored, scales).transpose(0, 1)

    def queries(self, tokens: Tensor, q_pos: Tensor) -> Tensor:
        """As [heads, tokens, dim]. A rotated query is rounded to its own type."""
        q, fields = self.q[tokens], self.fields
        if fields.rope:
            positions = self.arguments["positions"].flatten()[tokens] if "positions" in self.arguments else q_pos
            exponents = torch.arange(0, fields.rope_dim, 2, dtype=torch.float64, device=q.device) / -fields.rope_dim
            frequencies = fields.rope_base**exponents if fields.rope_base else self.arguments["rope_freqs"]
            q = rotate(q, positions.flatten(), frequencies, fields.rope == "interleaved").to(q.dtype)
        return torch.transpose(q.double(), 0, 1)

    def position(self, b: int, tokens: Tensor) -> Position:
        q_idx = tokens[:, None] - self.offsets[b]
        return Position(
            b=b,
            h=torch.arange(self.fields.heads, device=tokens.device)[:, None, None],
            q_pos=q_idx + self.q_base[b],
            kv_pos=torch.arange(self.kv_lens[b], device=tokens.device)[None] + self.kv_base[b],
            q_len=self.offsets[b + 1] - self.offsets[b],
            kv_len=self.kv_lens[b],
            q_idx=q_idx,
            token=tokens[:, None],
        )


def _by_kv_head(left: Tensor, right: Tensor) -> Tensor:
    heads, queries, inner = left.shape
    return (left.reshape(len(right), heads // len(right) * queries, inner) @ right).view(heads, queries, right.shape[2])


def _log_multiplicity(indices: Tensor, keys: int) -> Tensor:
    places = torch.where(indices < 0, keys, indices).long()
    counts = torch.zeros(len(indices), keys + 1, dtype=torch.float64, device=indices.device)
    return counts.scatter_add(1, places, torch.ones_like(places, dtype=torch.float64))[:, :keys].log()


def attend(
    fields: Fields,
    arguments: Mapping[str, Any],
    *,
    mask: Mask | None = None,
    score: Score | None = None,
    tokens: Iterable[int] | None = None,
) -> tuple[Tensor, Tensor]:
    """`out` and `lse` for all tokens, or for those listed. `mask` and `score` restate the description's.

    It rotates queries, but does not append: the cache must already hold the new rows.
    """
    arguments = {name: value for name, value in arguments.items() if value is not None}
    batch = _Batch(fields, arguments)
    device = batch.q.device
    wanted = torch.tensor(list(range(len(batch.q)) if tokens is None else tokens), dtype=torch.int64)
    sinks = arguments.get("sinks", torch.full([fields.heads], -math.inf, device=device)).double()
    out = torch.zeros(len(wanted), fields.heads, fields.value_dim, dtype=torch.float64, device=device)
    lse = sinks.expand(len(wanted), -1).clone()

    by_sequence = defaultdict(list)
    for row, b in enumerate((torch.bucketize(wanted, torch.tensor(batch.offsets), right=True) - 1).tolist()):
        if 0 <= b < len(batch.kv_lens) and batch.kv_lens[b]:
            by_sequence[b].append(row)

    for b, all_rows in by_sequence.items():
        k = batch.rows("k", b)
        v = k.narrow(-1, fields.value_offset, fields.value_dim) if fields.value_in_key else batch.rows("v", b)
        for rows in torch.tensor(all_rows).split(max(_SCORES_AT_ONCE // (fields.heads * k.shape[1]), 1)):
            chosen = wanted[rows].to(device)
            at = batch.position(b, chosen)
            s = _by_kv_head(batch.queries(chosen, at.q_pos), k.mT) * arguments.get("scale", fields.scale)
            s = score(s, at).double() if score else s
            if "indices" in arguments:
                weight = _log_multiplicity(arguments["indices"].flatten(0, -2)[chosen], k.shape[1])
                s = torch.where(weight.isinf(), -math.inf, s + weight)
            s = torch.where(mask(at), s, -math.inf) if mask else s
            total = torch.logaddexp(s.logsumexp(-1), sinks[:, None])
            unseen = s == -math.inf
            p = (s - total[..., None]).exp().masked_fill(unseen, 0)
            if fields.dropout:
                places = at.token * fields.heads + at.h, at.kv_pos - batch.kv_base[b]
                p = p * keeps(fields.dropout, arguments["rng"], *places) / (1 - fields.dropout)
            out[rows] = _by_kv_head(p, v.masked_fill(unseen.all(0).all(0)[:, None], 0)).transpose(0, 1)
            lse[rows] = total.T
    return out, lse


def tolerance(fields: Fields) -> float:
    """The bound on a call's relative L2 error. A quantised cache counts as f16."""
    types = (fields.dtype, fields.out_dtype, fields.k_format, fields.v_format)
    return max({"bf16": 5e-3, "f32": 2e-5}.get(name, 1e-3) for name in types)


class Errors(NamedTuple):
    """Relative L2 errors of the call and of its worst row, and the worst absolute error of `lse`."""

    call: float
    row: float
    lse: float

    def within(self, bound: float) -> bool:
        return self.call <= bound and self.row <= 4 * bound and self.lse <= 4 * bound


def compare(out: Tensor, expected: Tensor, lse: Tensor | None = None, expected_lse: Tensor | None = None) -> Errors:
    """A NaN makes an error NaN, which no bound admits."""
    if not expected.numel():
        return Errors(0, 0, 0)
    wrong, sizes = (out.reshape(expected.shape).double() - expected).norm(dim=-1), expected.norm(dim=-1)
    lse_error = 0.0
    if lse is not None and expected_lse is not None:
        lse = lse.reshape(expected_lse.shape).double()
        lse_error = float(torch.where(lse == expected_lse, 0, lse - expected_lse).abs().max())
    tiny = 1e-300  # a row that should be zero must be exactly zero
    return Errors(float(wrong.norm() / (sizes.norm() + tiny)), float((wrong / (sizes + tiny)).max()), lse_error)
