"""Random batches, the cache formats and float64 attention in plain PyTorch, for checking results."""

from .batches import random_arguments
from .formats import Format
from .oracle import Errors, Mask, Position, Score, attend, compare, rotate, tolerance

__all__ = [
    "Errors",
    "Format",
    "Mask",
    "Position",
    "Score",
    "attend",
    "compare",
    "random_arguments",
    "rotate",
    "tolerance",
]
