"""A workload's tensors, in enough copies to keep the L2 cache cold, and its float64 result."""

import functools
import math
import random
from typing import Any

import torch
from torch import Tensor

import attnc
from attnc import testing
from attnc._torch import torch_dtype

from .timing import CAREFUL, Pace
from .workload import Workload

COLD_BYTES = 200e6
MAX_COPIES = 48
# A layer has its own of these. Lengths and tables serve all layers.
CACHE_TENSORS = ("k", "v", "k_scale", "v_scale")
LAYER_TENSORS = (*CACHE_TENSORS, "q", "out", "k_new", "v_new", "indices", "bias")


class Data:
    def __init__(self, workload: Workload, device: str, *, cold: bool = True, pace: Pace = CAREFUL) -> None:
        torch.manual_seed(0)
        self.workload, self.device, self.pace = workload, device, pace
        self.fields = fields = attnc.Attention(workload.description()).fields
        first = testing.random_arguments(
            fields, workload.lengths, device, topk=workload.topk, shared_prefix=workload.shared_prefix
        )
        first |= workload.inputs(device)
        shape = (len(first["q"]), fields.heads, fields.value_dim)
        first["out"] = torch.empty(shape, dtype=torch_dtype(fields.out_dtype), device=device)
        layer = [name for name in LAYER_TENSORS if name in first]

        share_read = workload.keys_read() / max(math.prod(first["k"].shape[:-2]), 1)
        self.bytes: float = sum(first[name].nbytes * (share_read if name in CACHE_TENSORS else 1) for name in layer)
        count = min(math.floor(COLD_BYTES / self.bytes) + 1, MAX_COPIES) if cold else 1
        self.copies: list[dict[str, Any]] = [first]
        self.copies += [first | {name: first[name].clone() for name in layer} for _ in range(count - 1)]

    @functools.cached_property
    def _expected(self) -> tuple[list[int], Tensor]:
        arguments = self.copies[0]
        count = len(arguments["q"])
        tokens = sorted({0, count - 1, *random.Random(0).sample(range(count), min(count, self.pace.checked_tokens))})
        mask, score = self.workload.torch_mask(arguments), self.workload.torch_score(arguments)
        return tokens, testing.attend(self.fields, arguments, mask=mask, score=score, tokens=tokens)[0]

    def check(self, out: Tensor) -> dict[str, Any]:
        """Compares a sample of tokens with float64. Every token must be finite. Appended rows count as stored."""
        tokens, expected = self._expected
        errors = testing.compare(out.reshape(-1, *expected.shape[1:])[tokens], expected)
        correct = errors.within(testing.tolerance(self.fields)) and bool(out.isfinite().all())
        return {"error": errors.call, "row_error": errors.row, "correct": correct}
