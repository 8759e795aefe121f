"""Each cache format's exact bytes."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from .._torch import torch_dtype
from ..description import Fields

_LARGEST = {"int8": 127.0, "fp8_e4m3": 448.0, "fp8_e5m2": 57344.0}
_TINY = 1e-7  # keeps a scale above zero in f16


def _bytes(values: Tensor) -> Tensor:
    return values.clone(memory_format=torch.contiguous_format).view(torch.uint8)


def _read(raw: Tensor, dtype: torch.dtype) -> Tensor:
    return raw.clone(memory_format=torch.contiguous_format).view(dtype).float().double()


def _absmax_scale(real: Tensor, largest: float, dtype: str = "f16") -> Tensor:
    least = _TINY if dtype == "f16" else torch.finfo(torch.float32).tiny
    return (real.abs().amax(-1, keepdim=True) / largest).clamp_min(least)


def _saturate(real: Tensor, name: str) -> Tensor:
    real = real.clamp(-_LARGEST[name], _LARGEST[name])
    return (real.round() if name == "int8" else real).to(torch_dtype(name))


def _nibbles(real: Tensor) -> Tensor:
    return real.round().clamp(0, 15).to(torch.uint8)


@dataclass(frozen=True)
class Format:
    """How K or V is stored. Rows lie along the last axis, and heads along the one before it."""

    name: str
    groups: int = 1
    scaling: str = "token"
    scale_dtype: str = "f32"

    @classmethod
    def of(cls, fields: Fields, tensor: str) -> Format:
        name, groups = (fields.k_format, fields.k_groups) if tensor == "k" else (fields.v_format, fields.v_groups)
        return cls(name, groups, fields.kv_scaling, fields.scale_dtype)

    def encode(self, real: Tensor) -> tuple[Tensor, Tensor | None]:
        """The cache, and the scales beside it if the format has any."""
        if self.name in ("f16", "bf16", "f32"):
            return real.to(torch_dtype(self.name)), None
        real = real.float()
        if self.name in _LARGEST:
            return self._encode_scaled(real)
        if self.name == "fp8_affine":
            shift = real.mean(-1, keepdim=True).half()
            scale = _absmax_scale(real - shift, 448).half()
            pairs = torch.cat([scale, shift], -1).view(torch.int32).squeeze(-1)
            return _saturate((real - shift) / scale, "fp8_e4m3"), pairs
        return torch.cat(self._encode_packed(real), -1).flatten(real.dim() - 1), None

    def _encode_scaled(self, real: Tensor) -> tuple[Tensor, Tensor]:
        scale = _absmax_scale(real, _LARGEST[self.name], self.scale_dtype).squeeze(-1)
        if self.scaling != "token":
            scale = scale.reshape(-1, real.shape[-2] if self.scaling == "head" else 1).amax(0)
        scale = scale.to(torch_dtype(self.scale_dtype))
        return _saturate(real / scale[..., None], self.name), scale

    def _encode_packed(self, real: Tensor) -> list[Tensor]:
        if self.name == "int4":
            groups = real.unflatten(-1, (self.groups, -1))
            shift = groups.amin(-1, keepdim=True).half()
            scale = ((groups.amax(-1, keepdim=True) - shift) / 15).clamp_min(_TINY).half()
            codes = _nibbles((groups - shift) / scale).flatten(-2)
            return [_bytes(torch.cat([scale, shift], -1)).flatten(-2), codes[..., ::2] | (codes[..., 1::2] << 4)]
        if self.name == "fp8_mla":
            latent = real[..., :512].unflatten(-1, (4, 128))
            scale = _absmax_scale(latent, 448, "f32")
            parts = _saturate(latent / scale, "fp8_e4m3").flatten(-2), scale.squeeze(-1), real[..., 512:].bfloat16()
            return [_bytes(part) for part in parts]
        blocks = real.unflatten(-1, (-1, 32))
        if self.name == "q8_0":
            scale = _absmax_scale(blocks, 127).half()
            return [_bytes(scale), _bytes(_saturate(blocks / scale, "int8"))]
        # In q4_0 the element of largest magnitude becomes -8, so the scale has either sign.
        scale = (blocks.gather(-1, blocks.abs().argmax(-1, keepdim=True)) / -8).half()
        codes = _nibbles((blocks / scale).nan_to_num() + 8)
        return [_bytes(scale), codes[..., :16] | (codes[..., 16:] << 4)]

    def decode(self, stored: Tensor, scales: Tensor | None = None) -> Tensor:
        """The stored values in float64."""
        if self.name == "int4":
            pairs = _read(stored[..., : 4 * self.groups], torch.float16).unflatten(-1, (self.groups, 2))
            data = stored[..., 4 * self.groups :]
            codes: Tensor = torch.stack([data & 15, data >> 4], -1).flatten(-2).unflatten(-1, (self.groups, -1))
            return torch.flatten(codes * pairs[..., :1] + pairs[..., 1:], -2)
        if self.name == "fp8_mla":
            latent = _read(stored[..., :512], torch.float8_e4m3fn).unflatten(-1, (4, 128))
            latent = latent * _read(stored[..., 512:528], torch.float32)[..., None]
            return torch.cat([latent.flatten(-2), _read(stored[..., 528:], torch.bfloat16)], -1)
        if self.name in ("q8_0", "q4_0"):
            blocks = stored.unflatten(-1, (-1, 34 if self.name == "q8_0" else 18))
            data = blocks[..., 2:]
            codes = _read(data, torch.int8) if self.name == "q8_0" else torch.cat([data & 15, data >> 4], -1) - 8.0
            return (codes * _read(blocks[..., :2], torch.float16)).flatten(-2)
        values = stored.float().double()
        if scales is None:
            return values
        if self.name == "fp8_affine":
            pairs = _read(scales[..., None], torch.float16)
            return values * pairs[..., :1] + pairs[..., 1:]
        return values * scales.double()[..., None]
