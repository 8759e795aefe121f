"""The least time that a call could take on this card: reading its bytes, or its arithmetic at cuBLAS's rate."""

import functools

import torch
import triton
import triton.language as tl

from .data import Data
from .timing import CAREFUL, time_us

F32_SLOWDOWN = 6
READERS = ((1024, 4), (4096, 4), (8192, 8))  # words and warps of a block; the fastest counts
PRODUCT_SIZE = 8192


@triton.jit  # type: ignore[untyped-decorator]
def _read(words: tl.tensor, block: tl.constexpr) -> None:
    first = words + tl.program_id(0).to(tl.int64) * block
    least = tl.min(tl.load(first + tl.arange(0, block)))
    tl.store(first, least, mask=least < 0)  # never, but it keeps the loads


def _read_us(data: Data, block: int, warps: int) -> float:
    blocks = -(-round(data.bytes) // (4 * block))
    copies = torch.randint(1 << 30, (len(data.copies), blocks * block), dtype=torch.int32, device="cuda")
    calls = [functools.partial(_read[blocks,], copy, block, num_warps=warps) for copy in copies]
    return time_us(calls, "cuda", data.pace._replace(pause_s=0))


@functools.cache
def _flops_per_us() -> float:
    a, b, out = torch.randn(3, PRODUCT_SIZE, PRODUCT_SIZE, dtype=torch.bfloat16, device="cuda")
    return 2.0 * PRODUCT_SIZE**3 / time_us([lambda: torch.mm(a, b.T, out=out)], "cuda", CAREFUL)


def measure(data: Data) -> dict[str, float]:
    read_us = min(_read_us(data, *reader) for reader in READERS)
    flops = data.workload.flops(data.copies[0]) * (F32_SLOWDOWN if data.workload.dtype == "f32" else 1)
    return {"floor_us": max(read_us, flops / _flops_per_us()), "read_us": read_us, "tflops": _flops_per_us() / 1e6}
