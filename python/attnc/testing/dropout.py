"""The Philox stream that decides which probabilities dropout keeps."""

import torch
from torch import Tensor

_WORD = 0xFFFFFFFF


def _philox(counter: list[Tensor], seed: int) -> list[Tensor]:
    for turn in range(10):
        keys = (seed + turn * 0x9E3779B9) & _WORD, ((seed >> 32) + turn * 0xBB67AE85) & _WORD
        left, right = counter[0] * 0xD2511F53, counter[2] * 0xCD9E8D57  # wrapping leaves all 64 bits right
        counter = [(right >> 32) ^ counter[1] ^ keys[0], right, (left >> 32) ^ counter[3] ^ keys[1], left]
        counter = [word & _WORD for word in counter]
    return counter


def keeps(probability: float, rng: Tensor, rows: Tensor, keys: Tensor) -> Tensor:
    """`rows` is token * heads + h, and `keys` counts within the sequence."""
    seed, offset = rng.tolist()
    rows, keys = rows + 0 * keys, keys + 0 * rows
    offsets = (torch.full_like(rows, word & _WORD) for word in (offset, offset >> 32))
    words = torch.stack(_philox([keys // 32 * 4 + keys % 8 // 2, rows, *offsets], seed))
    draws = words.gather(0, (keys % 32 // 8)[None])[0] >> (keys % 2 * 16) & 0xFFFF
    return draws >= int(probability * 65536 + 0.5)
