"""ik_llama.cpp's sparse attention, through the adapter."""

import math

import pytest
import torch

import attnc
from attnc import testing
from attnc.compat.ik_llama import dsa_attn
from support import assert_meets_contract, fields_of, grid, product


@grid(
    emulated=[{"kv": "q8_0", "dims": (128, 64), "heads": 4, "tokens": 3, "keys": 113, "topk": 40, "sinks": True}],
    gpu=[
        *product(kv=["f16", "q8_0"], sinks=[False, True], tokens=[1, 3, 32, 35], keys=[512, 1024]),
        *product(kv=["f16", "q8_0"], dims=[(512, 512)], sinks=[True], heads=[64], topk=[2048], keys=[8192]),
        *product(kv=["f16", "q8_0"], apart=[True], cap=[3.0], keys=[113], topk=[100]),
    ],
)
def test_grid(device, kv, dims=(576, 512), heads=16, tokens=3, keys=512, topk=256, sinks=False, apart=False, cap=0.0):
    dim, value_dim = dims
    value = {"value_dim": value_dim} if apart else {"value": f"k[{dim - value_dim}:{dim}]"}
    fields = fields_of(heads=heads, kv_heads=1, head_dim=dim, dtype="f32", kv_format=kv, sinks=sinks, **value)
    ours = testing.random_arguments(fields, [(tokens, keys)], device, topk=topk)
    ours["scale"] = 2 / dim**0.5
    indices = ours["indices"]
    indices[:, 1], indices[:, 5:9], indices[1:2] = indices[:, 0], -7, -1
    mask = torch.randn(math.ceil(tokens / 16) * 16, keys, device=device).half()
    mask[torch.rand_like(mask) < 0.2] = -math.inf
    k = ours["k"][0, :, 0]
    v = ours["v"][0, :, 0] if apart else k[:, k.shape[1] * (dim - value_dim) // dim :]
    q = ours["q"].transpose(0, 1)
    q = q.contiguous() if tokens % 2 else q  # callers have both orders in memory

    out = dsa_attn(q, k, v, mask, ours.get("sinks"), indices, ours["scale"], softcap=cap)

    def score(s, at):
        return (cap * torch.tanh(s / cap) if cap else s) + mask[at.token, at.kv_pos]

    assert (out.shape, out.dtype) == ((tokens, heads, value_dim), torch.float32)
    assert_meets_contract(fields, ours, out, score=score)


@pytest.mark.parametrize(("topk", "max_bias", "cause"), [(8, 0.0, "topk"), (4, 8.0, "max_bias")])
def test_refusals(topk, max_bias, cause):
    k, indices = torch.zeros(8, 64).half(), torch.zeros(1, topk, dtype=torch.int32)
    with pytest.raises(attnc.InvalidArgument, match=cause):
        dsa_attn(torch.zeros(2, 1, 64), k, k, torch.zeros(16, 8).half(), None, indices, 1.0, max_bias)
