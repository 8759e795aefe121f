"""FlashAttention's three calls, through the adapter."""

import pytest
import torch

import attnc
from attnc import testing
from attnc.compat.flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache
from support import assert_meets_contract, fields_of, grid, integers, product

SHAPE = {"heads": 4, "kv_heads": 2, "head_dim": 64, "dtype": "f16"}
EVERYTHING = {"window_size": (20, 3), "softcap": 2.0, "alibi": (4,)}
OPTIONS = [{}, {"causal": True}, {"causal": True, "window_size": (63, 5), "alibi": (3, 4)}]


def variant(device, alibi=None, **options):
    """The adapter's keywords, and what they mean."""
    left, right = options.get("window_size", (-1, -1))
    right, cap = 0 if options.get("causal") else right, options.get("softcap")
    slopes = torch.rand(alibi, device=device) / 4 if alibi else None

    def mask(at):
        return ((at.kv_pos >= at.q_pos - left) | (left < 0)) & ((at.kv_pos <= at.q_pos + right) | (right < 0))

    def score(s, at):
        s = cap * torch.tanh(s / cap) if cap else s
        return s - slopes.expand(3, 4)[at.b, at.h].double() * (at.q_pos - at.kv_pos).abs() if alibi else s

    return options | {"alibi_slopes": slopes, "softmax_scale": 0.2}, {"mask": mask, "score": score}


@grid(emulated=[EVERYTHING | {"lengths": (9, 50)}], gpu=[{"lengths": (300, 777), **each} for each in OPTIONS])
def test_func(device, lengths, **case):
    fields = fields_of(**SHAPE, scale=0.2)
    ours = testing.random_arguments(fields, [lengths] * 3, device)
    options, meaning = variant(device, **case)
    q = ours["q"].unflatten(0, (3, -1))
    out, lse, _ = flash_attn_func(q, ours["k"], ours["v"], return_attn_probs=True, **options)
    assert (out.shape, lse.shape) == (q.shape, (3, 4, lengths[0]))
    assert_meets_contract(fields, ours, out, lse.mT, **meaning)


@grid(emulated=[EVERYTHING], gpu=[{"page": page, **each} for each in OPTIONS for page in (0, 256)])
def test_varlen_func(device, page=0, **case):
    fields = fields_of(**SHAPE, scale=0.2, cache=f"paged({page})" if page else None)
    ours = testing.random_arguments(fields, [(9, 300), (1, 70), (12, 5)], device)
    options, meaning = variant(device, **case)
    batch = ours["q_offsets"], integers([0, 300, 370, 375], device), 12, 300
    out, lse, _ = flash_attn_varlen_func(
        ours["q"], ours["k"], ours["v"], *batch, block_table=ours.get("page_table"), return_attn_probs=True, **options
    )
    assert_meets_contract(fields, ours, out, lse.T, **meaning)


@grid(
    emulated=[{"causal": True, "rows": [2, 0, 3], "pads": [0, 7, 30], "interleaved": True}],
    gpu=[*product(causal=[False, True], interleaved=[None, False]), {"causal": True, "page": 16, "num_splits": 3}],
)
def test_with_kvcache(device, rows=None, pads=None, interleaved=None, page=0, **case):
    queries, before = 2, [0, 41, 94]
    fields = fields_of(**SHAPE, scale=0.2, cache=f"paged({page})" if page else None)
    ours = testing.random_arguments(fields, [(queries, 96)] * 4, device)
    options, meaning = variant(device, **case)
    q, k_new, v_new = (torch.randn(3, queries, heads, 64, device=device).half() for heads in (4, 2, 2))
    caches, table = [ours["k"], ours["v"]], ours["page_table"][:3] if page else None
    expected = [cache.double() for cache in caches]
    frequencies = torch.rand(16, device=device, dtype=torch.float64)
    if interleaved is not None:
        angles = torch.arange(96, device=device)[:, None] * frequencies
        options |= {"rotary_cos": angles.cos(), "rotary_sin": angles.sin(), "rotary_interleaved": interleaved}
    options |= {"cache_batch_idx": rows and integers(rows, device), "cache_leftpad": pads and integers(pads, device)}

    out, lse = flash_attn_with_kvcache(
        q,
        *caches,
        k_new,
        v_new,
        cache_seqlens=integers(before, device),
        block_table=table,
        return_softmax_lse=True,
        **options,
    )

    rows, pads = integers(rows or [0, 1, 2], device), integers(pads or [0, 0, 0], device)
    positions = integers(before, device)[:, None] + torch.arange(queries, device=device)
    q, k_new, v_new = q.flatten(0, 1), k_new.flatten(0, 1), v_new.flatten(0, 1)
    if interleaved is not None:
        q_positions = positions if case["causal"] else positions[:, :1].expand(-1, queries)
        q = testing.rotate(q, q_positions.flatten(), frequencies, interleaved)
        k_new = testing.rotate(k_new, positions.flatten(), frequencies, interleaved)
    places = (table.gather(1, positions // page), positions % page) if page else (rows[:, None], positions)
    for cache, wanted, new in zip(caches, expected, (k_new, v_new), strict=True):
        wanted[places] = new.unflatten(0, (3, -1)).double()
        assert testing.compare(cache, wanted).row <= 1e-3
    ours = {"q": q, "kv_lens": positions[:, -1] + 1 - pads, "page_table": table, "kv_starts": rows * 96 + pads}
    ours |= {name: cache if page else cache.flatten(0, 1) for name, cache in zip("kv", caches, strict=True)}
    assert_meets_contract(fields, ours, out, lse.mT, **meaning)


def test_the_dropout_mask_is_refused():
    rows = torch.zeros(1, 1, 1, 64).half()
    with pytest.raises(attnc.InvalidArgument, match="dropout mask"):
        flash_attn_func(rows, rows, rows, 0.1, return_attn_probs=True)
