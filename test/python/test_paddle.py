"""Paddle's test grid, and what it leaves out, through the adapter."""

import math

import pytest
import torch

import attnc
from attnc import testing
from attnc.compat.paddle import memory_efficient_attention
from support import assert_meets_contract, fields_of, grid, integers, product

RAGGED = [(10, 17), (0, 4), (33, 40), (7, 0), (5, 5)]


@grid(
    emulated=[
        {"lengths": RAGGED, "diagonal": [-2, 0, 7, 0, 1], "unused_keys": 1, "heads": 2, "dim": 16, "value_dim": 8},
        {"lengths": [(9, 40)] * 2, "bias": (1, 2, 1, 40), "dropout": 0.25, "heads": 2, "dim": 32, "dtype": "f16"},
    ],
    gpu=[
        {"lengths": [(128, 128)], "heads": 8, "dim": 16},
        {"lengths": [(32, 32)], "heads": 128, "dim": 32},
        {"lengths": [(32, 32)], "heads": 16, "dim": 16},
        {"lengths": [(32, 32)], "heads": 8, "dim": 8},
        {"lengths": [(32, 32)] * 16},
        {"lengths": [(32, 32)], "dtype": "f16"},
        {"lengths": [(32, 32)], "is_causal": True},
        {"lengths": [(32, 32)], "bias": (1, 128, 32, 32)},
        *product(lengths=[[(4, 4), (20, 20), (8, 8)]], is_causal=[False, True]),
        *product(
            lengths=[[(200, 328)] * 3],
            heads=[4],
            dtype=["bf16"],
            bias=[(3, 4, 200, 328), (1, 1, 200, 328), (200, 328), (3, 1, 1, 328), (1, 4, 200, 328)],
        ),
        {"lengths": [(200, 333)] * 3, "heads": 4, "dtype": "bf16", "bias": (3, 4, 200, 333)},
        {"lengths": [(300, 300)] * 2, "heads": 4, "dtype": "bf16", "dim": 192, "value_dim": 128, "scale": 0.0},
        {"lengths": [(300, 500)] * 2, "heads": 4, "dtype": "f16", "diagonal": [-100, 200]},
        *product(lengths=[[(300, 300)] * 2, RAGGED], heads=[4], dtype=["bf16"], dropout=[0.1], is_causal=[True]),
    ],
)
def test_grid(device, lengths, heads=128, dim=128, value_dim=None, dtype="f32", **options):
    fields = fields_of(heads=heads, head_dim=dim, value_dim=value_dim, dtype=dtype, dropout=options.get("dropout"))
    ours = testing.random_arguments(fields, lengths, device)
    theirs = {"dropout_p": options.get("dropout", 0.0), "scale": options.get("scale", -1.0)}
    ours["scale"] = options.get("scale")
    q, k, v = ours["q"], ours["k"], ours["v"]
    if "q_offsets" in ours:
        q, k, v = q[None], k[None], v[None]
        ends = torch.cat([ours["kv_starts"], integers([k.shape[1]], device)])
        theirs |= {"cu_seqlens_q": ours["q_offsets"], "cu_seqlens_k": ends, "max_seqlen_q": ours["max_q_len"]}
    else:
        q = q.unflatten(0, (len(lengths), -1))
    if "unused_keys" in options:
        theirs["seqlen_k"] = ours["kv_lens"] = (ours["kv_lens"] - options["unused_keys"]).clamp_min(0)
    meaning = {}
    diagonal = options.get("diagonal")
    if diagonal or options.get("is_causal"):
        theirs |= {"causal": True, "causal_diagonal": diagonal and integers(diagonal, device)}
        meaning["mask"] = lambda at: at.kv_pos <= at.q_idx + (diagonal[at.b] if diagonal else 0)
    if "bias" in options:
        theirs["bias"] = torch.randn(options["bias"], device=device).to(q.dtype)
        bias = theirs["bias"].expand(len(lengths), heads, *lengths[0])
        meaning["score"] = lambda s, at: s + bias[at.b, at.h, at.q_idx, at.kv_pos]

    out, lse, ours["rng"] = memory_efficient_attention(q, k, v, **theirs)

    assert out.shape == (*q.shape[:-1], value_dim or dim)
    assert lse.shape == (len(lengths), heads, math.ceil(max(lengths)[0] / 32) * 32)
    assert all((lse[b, :, queries:] == math.inf).all() for b, (queries, _) in enumerate(lengths))
    lse = torch.cat([lse[b, :, :queries].T for b, (queries, _) in enumerate(lengths)])
    assert_meets_contract(fields, ours, out, lse, **meaning)


def test_a_bias_with_packed_sequences_is_refused():
    rows, offsets = torch.zeros(1, 4, 1, 8), integers([0, 4], "cpu")
    with pytest.raises(attnc.InvalidArgument, match="bias"):
        memory_efficient_attention(rows, rows, rows, torch.zeros(4, 4), offsets, offsets)
