"""xformers' split-K test grids, with scales and shifts that differ by row and group, through the adapter."""

import math
import random
from types import SimpleNamespace

import pytest
import torch

import attnc
from attnc import testing
from attnc.compat import xformers
from support import assert_meets_contract, causal, fields_of, grid, product

PER_HEAD, MULTI_QUERY, GROUPED = "per_head", "multi_query", "grouped"
MODES = [PER_HEAD, MULTI_QUERY, GROUPED]


def padded_mask(ours, queries, padding, page):
    """Has what the adapter reads from xformers' mask of the same name."""
    mask = type(f"{'Paged' if page else ''}BlockDiagonalCausalWithOffsetPaddedKeysMask", (), {})()
    mask.q_seqinfo = SimpleNamespace(min_seqlen=queries, max_seqlen=queries, seqstart_py=[0, len(ours["q"])])
    mask.k_seqinfo = SimpleNamespace(seqlen=ours["kv_lens"], padding=padding)
    if page:
        mask.page_size, mask.block_tables = page, ours["page_table"]
    return mask


@grid(
    emulated=[
        {"shape": (150, 2), "mode": GROUPED, "heads": 4, "dim": 64, "kv": "int4(2)", "splits": 2, "queries": 2},
        {"shape": (128, 2), "mode": MULTI_QUERY, "heads": 2, "dim": 64, "kv": "fp8_affine", "page": 64, "least": 0},
    ],
    gpu=[
        *(
            case | {"splits": (1, 2, 4)[i % 3], "dtype": "f32"}
            for i, case in enumerate(
                product(mode=MODES, dim=[128, 256], shape=[(32, 8), (4096, 1), (32, 1), (4096, 8)])
            )
        ),
        *product(mode=MODES, shape=[(32, 8), (4096, 1)], dtype=["f16", "bf16"]),
        *product(mode=MODES, shape=[(32, 8), (4096, 1)], kv=["int4(1)", "int4(8)"]),
        *product(mode=[GROUPED], shape=[(1000, 3)], kv=["int4(2)", "int4(4)"], dtype=["f16"]),
        *(
            {"mode": MULTI_QUERY, "shape": shape, "heads": heads, "queries": queries}
            for heads, queries in [(2, 4), (2, 5), (6, 7), (20, 3)]
            for shape in [(32, 8), (44, 1)]
        ),
        *product(
            kv=["fp8_affine"],
            mode=[MULTI_QUERY, GROUPED],
            heads=[1, 8],
            page=[64, 256],
            shape=[(2048, 16), (8192, 1), (8192, 64)],
            least=[0],
        ),
        *product(mode=[GROUPED], shape=[(8191, 2)], splits=[1, 2, 3, 64, 128]),
    ],
)
def test_grid(device, shape, mode, heads=16, dim=128, dtype="bf16", kv=None, page=0, queries=1, **options):
    (padding, batch), groups = shape, 2 if mode == GROUPED else 1
    stored = heads if mode == PER_HEAD else 1
    cache = f"paged({page})" if page else None
    fields = fields_of(
        heads=groups * heads, kv_heads=groups * stored, head_dim=dim, dtype=dtype, kv_format=kv, cache=cache
    )
    ours = testing.random_arguments(fields, [(queries, padding)] * batch, device)
    lengths = random.Random(0).choices(range(options.get("least", queries), padding + 1), k=batch)
    ours["kv_lens"].copy_(torch.tensor([*lengths[1:], options.get("least", lengths[0]) if batch > 1 else lengths[0]]))

    def their_layout(tensor):
        tensor = tensor.flatten(0, 1).unflatten(1, (groups, stored))[None]
        return tensor.expand(-1, -1, -1, heads, *tensor.shape[4:])

    rows, scales = [], {}
    for name in "kv":
        if kv:
            blocks = torch.randn(*ours[name].shape[:-1], 8, dim // 8, device=device)
            real = blocks * (torch.rand_like(blocks[..., :1]) + 0.5) + torch.randn_like(blocks[..., :1]) / 2
            ours[name], ours[f"{name}_scale"] = testing.Format.of(fields, name).encode(real.flatten(-2))
        rows.append(their_layout(ours[name].view(torch.int32) if kv else ours[name]))
        if kv == "fp8_affine":
            scales[f"{name}_fp8_scale_shift"] = their_layout(ours[f"{name}_scale"])

    q = ours["q"].view(1, -1, groups, heads, dim)
    mask, op = padded_mask(ours, queries, padding, page), SimpleNamespace(SPLIT_K=options.get("splits"))
    out, lse = xformers.memory_efficient_attention_forward_requires_grad(q, *rows, mask, op=op, **scales)
    assert out.shape == q.shape
    assert lse.shape == (1, groups, heads, batch * queries)
    assert_meets_contract(fields, ours, out, lse.movedim(-1, 1), mask=causal)


@grid(gpu=[{"shape": (2, 3, 4, 64)}, {"shape": (2, 3, 64)}])
def test_without_a_mask_every_key_counts(device, shape):
    q, k, v = (torch.randn(2, length, *shape[2:], device=device).half() for length in (3, 70, 70))
    out = xformers.memory_efficient_attention_forward(q, k, v, scale=0.2)
    ours = {name: rows.view(2, rows.shape[1], -1, 64) for name, rows in zip("qkv", (q, k, v), strict=True)}
    assert_meets_contract(fields_of(heads=ours["q"].shape[2], head_dim=64, dtype="f16", scale=0.2), ours, out)


@grid(emulated=[{"shape": (3, 2, 5, 2, 2, 64)}], gpu=product(shape=[(16, 12, 137, g, 8, 128) for g in (1, 2)]))
def test_merge(device, shape):
    parts = torch.randn(shape, device=device)
    lses = 3 * torch.randn(shape[:-1], device=device)
    lses[0, 0], lses[:, 1, 0] = -math.inf, -math.inf
    total = lses.double().logsumexp(0)
    expected = ((lses - total).exp().nan_to_num()[..., None] * parts).sum(0)
    parts[lses == -math.inf] = math.nan
    out, lse = xformers.merge_attentions(list(parts), lses.movedim(2, -1))
    assert testing.compare(out, expected, lse.movedim(-1, 1), total).within(2e-5)


@pytest.mark.parametrize(("options", "cause"), [({"p": 0.1}, "dropout"), ({"attn_bias": torch.zeros(1)}, "attn_bias")])
def test_what_the_decoders_lack_is_refused(options, cause):
    rows = torch.zeros(1, 1, 64)
    with pytest.raises(attnc.InvalidArgument, match=cause):
        xformers.memory_efficient_attention_forward(rows, rows, rows, **options)
