"""Scores and values near the ends of f32, and poison in every cache format."""

import math

import torch

from attnc import testing
from schedules import assert_rows, call, counting, each_schedule, operation_for, seen_counts, slots_of
from support import assert_meets_contract, causal, grid, product

FLT_MAX = torch.finfo(torch.float32).max
BIASED = {"score": "s + bias[kv_pos]", "inputs": {"bias": "f32[_]"}}
KEYS = 300


@grid(emulated=each_schedule(splits=[1, 3]))
def test_a_huge_bias_on_every_key_changes_only_lse(device, schedule, splits):
    operation, queries = operation_for(schedule, **BIASED)
    arguments = counting(operation, [(queries, KEYS)], device) | {"splits": splits}
    for bias in -1e30, -FLT_MAX, FLT_MAX:
        out, lse = call(operation, arguments | {"bias": torch.full([KEYS], bias, device=device)})
        assert_rows((out, lse), [(count - 1) / 2 for count in seen_counts(queries, KEYS)])
        torch.testing.assert_close(lse, torch.full_like(lse, bias), rtol=1e-6, atol=0)


@grid(emulated=each_schedule(floor=[-FLT_MAX, -math.inf]))
def test_whole_tiles_of_the_lowest_score_come_before_and_after_the_rest(device, schedule, floor):
    operation, queries = operation_for(schedule, **BIASED)
    bias = torch.full([2 * KEYS], floor, device=device)
    bias[KEYS : KEYS + 3] = -1e30
    result = call(operation, counting(operation, [(queries, 2 * KEYS)], device) | {"bias": bias})
    assert_rows(result, [KEYS + 1] * queries)


@grid(emulated=each_schedule(splits=[1, 3]))
def test_huge_dot_products_choose_the_largest(device, schedule, splits):
    operation, queries = operation_for(schedule, dtype="bf16")
    arguments = counting(operation, [(queries, KEYS)], device) | {"splits": splits}
    slots = slots_of(arguments, 0)
    for size, others, best in [(1e3, 0.5, 1), (1e6, 0.5, 1), (1e15, -1, 1), (1e15, -2, -1), (1e19, 1, 3)]:
        arguments["q"][..., 0] = size
        keys = torch.full([KEYS, 1], others * size, device=device).bfloat16()
        keys[[20, 140]] = best * size
        arguments["k"][..., 0][slots] = keys
        out, lse = call(operation, arguments)
        assert_rows((out, lse), [80] * queries)
        score = float(arguments["q"][0, 0, 0]) * float(keys[20]) * operation.fields.scale
        torch.testing.assert_close(lse, torch.full_like(lse, score + math.log(2)), rtol=1e-6, atol=0)


BESIDE = ["int8", "fp8_e4m3", "fp8_e5m2"]
WITH_F16_SCALES = ["fp8_affine", "int4(2)", "q8_0", "q4_0"]
FORMATS = [
    *product(schedule=["decode", "draft", "hopper", "portable"], kv_format=["bf16", *BESIDE, *WITH_F16_SCALES]),
    *product(schedule=["decode", "draft", "portable"], kv_format=["f32"]),
    *product(schedule=["latent"], kv_format=["bf16", "int8", "fp8_e4m3", "q8_0"]),
    *product(schedule=["wide"], kv_format=["bf16", "int8"]),
    *product(schedule=["decode", "latent"], kv_format=["fp8_mla"], head_dim=[576], value=["k[0:512]"]),
]


def in_format(schedule, device, **fields):
    operation, queries = operation_for(schedule, dtype="bf16", **fields)
    return operation, testing.random_arguments(operation.fields, [(queries, queries + 44)], device)


@grid(emulated=FORMATS)
def test_any_bytes_may_lie_outside_the_live_range(device, schedule, **fields):
    operation, arguments = in_format(schedule, device, **fields)
    clean = call(operation, arguments)
    assert_meets_contract(operation.fields, arguments, *clean, mask=causal)
    dead = torch.ones(arguments["k"].shape[:2], dtype=torch.bool, device=device)
    dead[slots_of(arguments, 0)] = False
    for byte in 0xFF, 0x7F, 0x7C:  # between them, NaN in every type, and infinity in e5m2
        for name in arguments.keys() & {"k", "v", "k_scale", "v_scale"}:
            arguments[name].view(torch.uint8)[dead] = byte
        assert all(map(torch.equal, call(operation, arguments), clean))


@grid(emulated=FORMATS)
def test_values_of_any_magnitude_that_the_format_holds(device, schedule, **fields):
    operation, arguments = in_format(schedule, device, **fields)
    fields, name = operation.fields, "k" if operation.fields.value_in_key else "v"
    form = testing.Format.of(fields, name)
    real = form.decode(arguments[name], arguments.get(f"{name}_scale"))
    narrow = form.name.startswith(("fp8_affine", "int4", "q"))
    for magnitude in (1e-4, 1e4) if narrow else (1e-30, 1e30):
        arguments[name], arguments[f"{name}_scale"] = form.encode(real * magnitude)
        arguments["scale"] = fields.scale / (magnitude if fields.value_in_key else 1)
        out, lse = call(operation, arguments)
        assert 0.01 < out.double().abs().mean() / magnitude < 1
        assert_meets_contract(fields, arguments, out, lse, mask=causal)


@grid(emulated=product(dtype=["bf16", "f16"], value=["k[0:512]", "k[128:384]", "k[64:576]"]))
def test_groups_of_an_mla_row_may_differ_in_magnitude(device, **fields):
    operation, queries = operation_for("decode", kv_format="fp8_mla", head_dim=576, **fields)
    arguments = testing.random_arguments(operation.fields, [(queries, 70)], device)
    form = testing.Format.of(operation.fields, "k")
    real = form.decode(arguments["k"])
    magnitudes = 2.0 ** torch.randint(-24, 2, (*real.shape[:-1], 5), device=device)
    arguments["k"], _ = form.encode(real * magnitudes.repeat_interleave(128, -1)[..., :576])
    assert_meets_contract(operation.fields, arguments, *call(operation, arguments), mask=causal)
