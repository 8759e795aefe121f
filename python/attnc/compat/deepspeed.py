"""DeepSpeed's dense blocked attention. It takes DeepSpeed's own configuration and batch objects."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._operations import for_tensors, require
from ._shared import rotated


def _name(choice: Any) -> str:
    """Of an enumeration's member, or of what stands for one in a configuration."""
    name = str(getattr(choice, "name", choice)).removeprefix("torch.")
    return {"float16": "fp16", "half": "fp16", "bfloat16": "bf16"}.get(name, name)


def _page_table(pointers: Tensor, counts: Tensor, device: torch.device) -> Tensor:
    """Gathers the block lists at device addresses that the host knows, reading nothing between them."""
    counts = counts.clamp_min(1)[:, None]
    first = int(pointers.min())
    places = (pointers[:, None] - first) // 4 + torch.arange(int(counts.max())).minimum(counts - 1)
    storage = torch._C._construct_storage_from_data_pointer(first, device, 4 * (int(places.max()) + 1))
    return torch.empty(0, dtype=torch.int32, device=device).set_(storage)[places.to(device)]


class DSDenseBlockedAttention:
    """Rotates Q and K, appends K and V to the blocked cache, and attends.

    Frequencies and angles are exact, where DeepSpeed rounds some of its own to 16 bits. With the option
    `rotate_q_in_place` false, the fused input is left alone, which saves several small kernels.
    """

    def __init__(self, config: Any, implementation_config: dict[str, Any] | None = None) -> None:
        require(self.supports_config(config), "the attention must be causal, in fp16 or bf16, and plain or rotate_half")
        self._config = config
        self._rotates_q = (implementation_config or {}).get("rotate_q_in_place", True)
        rotates = _name(config.positional_embedding_type) == "rotate_half"
        self._rotary = config.positional_embedding_config if rotates else None
        require(not rotates or self._rotary is not None, "rotate_half needs positional_embedding_config")
        self.model_dim = config.head_size * config.n_heads_q
        self.q_block_size = 128
        self.kv_block_size = 128 if config.head_size <= 64 else 64  # any size works
        self._batch: Any = None
        self._tables: dict[str, Any] = {}

    @staticmethod
    def name() -> str:
        return "dense_blocked_attention"

    @staticmethod
    def supports_config(config: Any) -> bool:
        return (
            _name(config.input_dtype) == _name(config.output_dtype) in ("fp16", "bf16")
            and _name(config.positional_embedding_type) in ("none", "rotate_half")
            and _name(config.masking_type) == "causal"
        )

    def build_atoms(self, ragged_batch: Any) -> None:
        """Call once for each batch, before its first layer."""
        self._batch, self._tables = ragged_batch, {}

    def _convert(self, batch: Any, block_size: int, device: torch.device) -> dict[str, Any]:
        sequences = batch.current_sequences
        starts, counts, seen, _ = batch.inflight_seq_descriptors(on_device=False)[:sequences].T.long()
        lengths, ends = seen + counts, counts.cumsum(0)
        require(torch.equal(starts, ends - counts), "the sequences' tokens must follow one another")
        pointers = batch.kv_ptrs(on_device=False)[:sequences]
        positions = torch.arange(int(ends[-1])) + (seen - starts).repeat_interleave(counts)
        return {
            "q_offsets": torch.cat([starts, ends[-1:]]).to(device, torch.int32),
            "kv_lens": lengths.to(device, torch.int32),
            "page_table": _page_table(pointers, -(-lengths // block_size), device),
            "max_q_len": int(counts.max()),
            "max_kv_len": int(lengths.max()),
            "positions": positions.to(device),
        }

    def forward(self, q_k_v: Tensor, kv_cache: Tensor, batch: Any, inv_freqs: Tensor | None = None) -> Tensor:
        """From [tokens, (Hq + 2 Hkv) D] and a cache of [blocks, block_size, 2, Hkv, D] to [tokens, Hq D]."""
        config, rotary = self._config, self._rotary
        require(batch is self._batch, "call build_atoms with this batch first")
        trained = rotary is not None and rotary.use_trained_freqs
        require(trained == (inv_freqs is not None), "pass inv_freqs with use_trained_freqs, and only then")
        if not batch.current_sequences:
            return q_k_v.new_zeros(len(q_k_v), self.model_dim)
        self._tables = self._tables or self._convert(batch, kv_cache.shape[1], q_k_v.device)
        tables = dict(self._tables)
        positions = tables.pop("positions")

        rope = None
        if inv_freqs is not None:
            rope = f"half({2 * len(inv_freqs)})"
            tables["rope_freqs"] = inv_freqs.float()
        elif rotary is not None:
            rope = f"half({rotary.rotate_dim or config.head_size}, {float(rotary.theta_base)!r})"
        heads = [config.n_heads_q, config.n_heads_kv, config.n_heads_kv]
        q, k_new, v_new = q_k_v.view(len(q_k_v), sum(heads), config.head_size).split_with_sizes(heads, 1)
        k, v = kv_cache.unbind(2)
        attention = for_tensors(q, k, v, cache=f"paged({k.shape[1]})", mask="causal", append=True, rope=rope)
        out: Tensor = attention(q, k, v, k_new=k_new, v_new=v_new, scale=config.scale_factor, **tables)

        if rotary is not None and self._rotates_q:
            if inv_freqs is None:
                size = rotary.rotate_dim or config.head_size
                inv_freqs = rotary.theta_base ** (torch.arange(0, size, 2, device=q.device).double() / -size)
            angles = positions[:, None] * inv_freqs.double()
            q[: len(positions)] = rotated(q[: len(positions)], angles.cos(), angles.sin(), interleaved=False)
        return out.flatten(1)

    __call__ = forward
