"""What several of the PyTorch adapters need."""

from __future__ import annotations

import torch
from torch import Tensor

from ..errors import InvalidArgument


def joined(tensor: Tensor, axis: int, name: str) -> Tensor:
    """A view with `axis` and the next as one."""
    shape = tensor.shape
    try:
        return tensor.view(*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])
    except RuntimeError:
        raise InvalidArgument(f"axes {axis} and {axis + 1} of {name} cannot be joined without a copy") from None


def rotated(rows: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """Rotates the leading elements of [..., heads, dim] rows in f32, by [..., pairs] tables."""
    pairs = cos.shape[-1]
    first, second = (
        (slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)) if interleaved else (slice(pairs), slice(pairs, 2 * pairs))
    )
    x, y, cos, sin = (
        rows[..., first].float(),
        rows[..., second].float(),
        cos.unsqueeze(-2).float(),
        sin.unsqueeze(-2).float(),
    )
    result = rows.clone(memory_format=torch.contiguous_format)
    result[..., first], result[..., second] = x * cos - y * sin, y * cos + x * sin
    return result


def fresh_rng(device: torch.device) -> Tensor:
    """A seed from PyTorch's generator, drawn on the device so that a replayed graph draws another."""
    return torch.randint(1 << 62, [2], device=device)
