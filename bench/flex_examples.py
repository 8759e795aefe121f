"""Times the masks and scores in examples/ beside FlexAttention, and checks both against float64."""

from __future__ import annotations

import argparse
import random
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import attnc

from . import ROOT, runner
from .workload import Workload

if TYPE_CHECKING:
    from attnc.testing import Mask, Position, Score

Inputs = dict[str, Any]

# Each example's mask and score again, in PyTorch.
MASKS: dict[str, Callable[[Position, Inputs], Any]] = {
    "alibi": lambda at, _: at.kv_pos <= at.q_pos,
    "prefix_lm": lambda at, x: (at.kv_pos <= at.q_pos) | (at.kv_pos < x["prefix_len"][at.b]),
    "packed_documents": lambda at, x: (at.kv_pos <= at.q_pos) & (at.kv_pos >= x["document_start"][at.token]),
    "llama4_chunks": lambda at, _: (at.kv_pos <= at.q_pos) & (at.kv_pos // 8192 == at.q_pos // 8192),
    "gemma3_images": lambda at, x: (
        (at.q_pos - at.kv_pos < 1024) & ((at.kv_pos <= at.q_pos) | (at.kv_pos < x["image_end"][at.token]))
    ),
    "streaming_sinks": lambda at, _: (at.kv_pos <= at.q_pos) & ((at.kv_pos < 4) | (at.q_pos - at.kv_pos < 1024)),
    "speculative_tree": lambda at, x: (
        (at.kv_pos < at.kv_len - at.q_len)
        | (x["ancestors"][at.token] >> (at.kv_pos - (at.kv_len - at.q_len)).clamp(0, 63) & 1 == 1)
    ),
    "neighbourhood_2d": lambda at, _: (
        ((at.kv_pos // 64 - at.q_pos // 64).abs() <= 6) & ((at.kv_pos % 64 - at.q_pos % 64).abs() <= 6)
    ),
    "block_sparse": lambda at, x: (at.kv_pos <= at.q_pos) & x["keep"][at.h, at.q_pos // 128, at.kv_pos // 128],
}
SCORES: dict[str, Callable[[Any, Position, Inputs], Any]] = {
    "alibi": lambda s, at, x: s + x["slopes"][at.h].to(s.dtype) * (at.kv_pos - at.q_pos),
    "t5_bias": lambda s, at, x: s + x["bias"][at.h, (at.kv_pos - at.q_pos).clamp(-128, 128) + 128],
}


def _tree(drafts: int) -> list[int]:
    """Each draft's ancestors as the bits of a signed 64-bit integer."""
    choose, ancestors = random.Random(0).choice, [1]
    for draft in range(1, drafts):
        ancestors.append(choose(ancestors) | 1 << draft)
    return [bits - (bits >> 63 << 64) for bits in ancestors]


class Example(Workload):
    @classmethod
    def sized(cls, name: str, tokens: int) -> Example:
        batches = {"speculative_tree": f"8x{min(tokens, 64)}x{tokens}", "llama4_chunks": f"1x{2 * tokens}x{2 * tokens}"}
        fields = attnc.Attention(cls(name).description()).fields
        batch = batches.get(name, f"1x{tokens}x{tokens}")
        return cls(name, batch, fields.heads, fields.kv_heads, fields.head_dim, alibi=name == "alibi")

    @property
    def mask_reads_head(self) -> bool:  # type: ignore[override]
        return self.name == "block_sparse"

    def suits_libraries(self, **_: bool) -> bool:
        return False

    def description(self) -> str:
        return (ROOT / "examples" / f"{self.name}.attn").read_text()

    def inputs(self, device: str) -> Inputs:
        import torch

        queries, keys = self.lengths[0]
        positions, blocks = torch.arange(keys, dtype=torch.int32), -(-keys // 128)
        starts = torch.where(torch.rand(keys) < 1 / 1000, positions, 0)  # documents of 1000 tokens on average
        images = torch.where(positions % 1024 // 256 == 1, (positions // 256 + 1) * 256, 0)  # a quarter of the tokens
        makers: dict[str, Callable[[], Inputs]] = {
            "t5_bias": lambda: {"bias": torch.randn(self.heads, 257)},
            "prefix_lm": lambda: {"prefix_len": torch.tensor([keys // 8], dtype=torch.int32)},
            "packed_documents": lambda: {"document_start": starts.cummax(0).values},
            "gemma3_images": lambda: {"image_end": images},
            "speculative_tree": lambda: {"ancestors": torch.tensor(_tree(queries) * len(self.lengths))},
            "block_sparse": lambda: {
                "keep": (torch.rand(self.heads, blocks, blocks) < 0.25) | torch.eye(blocks).bool()
            },
        }
        inputs = {name: tensor.to(device) for name, tensor in makers.get(self.name, dict)().items()}
        # T5's weights, not its scale, keep its scores small.
        return super().inputs(device) | inputs | ({"scale": 0.125} if self.name == "t5_bias" else {})

    def pairs(self, arguments: Inputs) -> float:
        """Counted in the first sequence's first head."""
        import torch

        from attnc.testing import Position

        (queries, keys), device = self.lengths[0], arguments["q"].device
        q_idx, kv_pos = torch.arange(queries, device=device)[:, None], torch.arange(keys, device=device)
        mask = self.torch_mask(arguments)
        at = Position(0, 0, q_idx + keys - queries, kv_pos, queries, keys, q_idx, q_idx)
        return len(self.lengths) * (int(mask(at).sum()) if mask else queries * keys)

    def torch_mask(self, arguments: Inputs) -> Mask | None:
        mask = MASKS.get(self.name)
        return None if mask is None else lambda at: mask(at, arguments)

    def torch_score(self, arguments: Inputs) -> Score | None:
        score = SCORES.get(self.name)
        return None if score is None else lambda s, at: score(s, at, arguments)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.flex_examples", description=__doc__)
    runner.add_options(parser)
    parser.add_argument("--tokens", type=int, default=8192, help="twice as many for Llama 4's chunks (default: 8192)")
    parser.set_defaults(peers="flex")
    options = parser.parse_args()
    try:
        examples = [Example.sized(name, options.tokens) for name in MASKS | SCORES]
        return runner.run(runner.select(examples, options.rows), options)
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    sys.exit(main())
