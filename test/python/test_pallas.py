"""JAX Pallas's test grid, and what it leaves out, through the adapter."""

import pytest
import torch

import attnc
from attnc import testing
from attnc.compat.pallas import paged_attention
from support import assert_meets_contract, fields_of, grid, integers, product, softcap

LENGTHS = (3, 256, 513, 1023, 2048)
SHAPES = product(page=[8, 16, 32], kv_heads=[1, 2], group=[2, 16, 20], dim=[32, 64])
QUANTISED = [
    dict.fromkeys(tensors, name) for name in ("int8", "fp8_e5m2", "fp8_e4m3") for tensors in (["k"], ["v"], ["k", "v"])
]
SMALL = {"page": 8, "kv_heads": 2, "group": 2, "dim": 32, "k": "int8", "cap": 2.0}


def problem(device, page, kv_heads, group, dim, k=None, v=None, dtype="f16", cap=None, lengths=LENGTHS):
    """The fields, the arguments in attnc's layout, and the same in Pallas's."""
    scales = {"scale_dtype": dtype} if k or v else {}
    fields = fields_of(
        heads=kv_heads * group,
        kv_heads=kv_heads,
        head_dim=dim,
        dtype=dtype,
        scale=1,
        cache=f"paged({page})",
        k_format=k,
        v_format=v,
        **scales,
    )
    ours = testing.random_arguments(fields, [(1, length) for length in lengths], device)
    ours["q"] *= 2 / dim**0.5
    k, v, k_scale, v_scale = (
        ours[name].movedim(2, 0).contiguous() if name in ours else None for name in ("k", "v", "k_scale", "v_scale")
    )
    return fields, ours, [ours["q"], k, v, ours["page_table"], ours["kv_lens"], k_scale, v_scale]


@grid(
    emulated=[SMALL | {"lengths": (3, 0, 64, 201)}],
    gpu=[
        *SHAPES,
        *(shape | QUANTISED[i % len(QUANTISED)] for i, shape in enumerate(SHAPES[::2] + SHAPES[1::2])),
        *(
            {"page": 16, "kv_heads": 2, "group": 4, "dim": 128, "dtype": "bf16", "cap": 3.0, **formats}
            for formats in ({}, QUANTISED[2], QUANTISED[8])
        ),
    ],
)
def test_grid(device, **case):
    fields, ours, theirs = problem(device, **case)
    out = paged_attention(*theirs, attn_logits_soft_cap=case.get("cap"), k_splits=4, block_h=32)
    assert out.dtype == ours["q"].dtype
    assert_meets_contract(fields, ours, out, score=softcap(case.get("cap")))


@grid(emulated=[{"lengths": None}, {"lengths": (64, 1000)}])
def test_missing_or_excessive_lengths_mean_the_capacity(device, lengths):
    fields, ours, theirs = problem(device, **SMALL, lengths=(64, 64))
    theirs[4] = lengths and integers(lengths, device)
    assert_meets_contract(fields, ours, paged_attention(*theirs, attn_logits_soft_cap=2.0), score=softcap(2.0))


def test_a_moderate_mask_value_is_refused():
    with pytest.raises(attnc.InvalidArgument, match="mask_value"):
        paged_attention(*problem("cpu", **SMALL)[2], mask_value=-10.0)


@pytest.mark.parametrize(
    ("device", "case"),
    [
        ("cpu", SMALL | {"lengths": (3, 64)}),
        pytest.param("cuda", {"page": 16, "kv_heads": 2, "group": 16, "dim": 64}, marks=pytest.mark.gpu),
        pytest.param("cuda", SMALL | {"v": "int8", "page": 16, "dim": 64}, marks=pytest.mark.gpu),
    ],
)
def test_jax_arrays_agree_with_the_pallas_kernel(device, case):
    jax = pytest.importorskip("jax")
    kernel = pytest.importorskip("jax.experimental.pallas.ops.gpu.paged_attention")
    fields, ours, theirs = problem(device, **case)
    options = {"attn_logits_soft_cap": case.get("cap"), "k_splits": 4, "interpret": device == "cpu"}
    if device == "cpu" and jax.default_backend() != "cpu":
        pytest.skip("JAX would run this on the GPU")
    arrays = [None if tensor is None else jax.numpy.asarray(tensor.cpu().numpy()) for tensor in theirs]
    out = jax.jit(lambda *arrays: paged_attention(*arrays, **options))(*arrays)
    out, pallas = (
        torch.tensor(jax.device_get(each)).to(device) for each in (out, kernel.paged_attention(*arrays, **options))
    )
    assert_meets_contract(fields, ours, out, score=softcap(case.get("cap")))
    assert testing.compare(out, pallas.double()).call < 1e-2
