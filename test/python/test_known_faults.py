"""Kinds of fault that other attention kernels have shipped.

Queries and keys are zero and V[j] is j, so a row's output is the mean of the positions that it saw.
"""

import math

import pytest
import torch

import attnc
from attnc import testing
from support import SHARED, assert_meets_contract, causal, grid, integers, on_both, product, shared

# One query takes the decode schedule, and many the prefill one.
BOTH_SCHEDULES = [{"queries": 1}, {"queries": 130}]
MERGE = "merge merge { heads = 4\n value_dim = 64\n dtype = f32 }"


def counting(operation, lengths, device, values=None, poison=math.nan):
    """A paged batch in which every slot past a sequence's keys is poisoned."""
    arguments = testing.random_arguments(operation.fields, lengths, device)
    arguments["q"].zero_()
    k, v = (torch.full(arguments[name].shape, poison, device=device) for name in "kv")
    for row, (_, keys) in zip(arguments["page_table"].long(), lengths, strict=True):
        positions = torch.arange(keys, device=device)
        place = row[positions // 16], positions % 16
        k[place] = 0
        v[place] = (positions if values is None else torch.tensor(values, device=device)).float()[:, None, None]
    return arguments | {"k": k.to(arguments["k"].dtype), "v": v.to(arguments["v"].dtype)}


def call(operation, arguments):
    q = arguments["q"]
    out, lse = q.new_full((*q.shape[:-1], operation.fields.value_dim), math.nan), q.new_full(q.shape[:-1], math.nan)
    return operation(**{"out": out, "lse": lse.float()} | arguments, return_lse=True, check=True)


def assert_rows(result, means, counts=None):
    out, lse = (tensor.double().cpu().flatten(1) for tensor in result)
    torch.testing.assert_close(out, torch.tensor(means).double()[:, None].expand_as(out), rtol=1e-3, atol=0)
    if counts:
        torch.testing.assert_close(lse, torch.tensor(counts).double().log()[:, None].expand_as(lse), rtol=0, atol=1e-3)


@grid(emulated=product(queries=[1, 130], poison=[math.nan, math.inf]))
def test_slots_past_the_length_are_not_read(device, queries, poison):
    operation, keys = shared(**SHARED), range(13, 13 + queries)
    arguments = counting(operation, [(queries, keys[-1])], device, poison=poison)
    assert_rows(call(operation, arguments), [(count - 1) / 2 for count in keys], list(keys))
    arguments["q"].normal_()
    arguments["k"] += torch.randn_like(arguments["k"])
    assert_meets_contract(operation.fields, arguments, *call(operation, arguments), mask=causal)


@grid(emulated=[{"queries": 1, "keys": 13}, {"queries": 130, "keys": 141}], gpu=[{"queries": 1, "keys": 131072}])
def test_fp8_ignores_its_nan_byte_and_sums_in_f32(device, queries, keys):
    operation = shared(**SHARED, kv_format="fp8_e4m3", kv_scaling="tensor")
    arguments = counting(operation, [(queries, keys)], device, values=[1.0] * keys)
    arguments |= dict.fromkeys(["k_scale", "v_scale"], torch.ones(1, device=device)) | {"splits": 1}
    assert_rows(call(operation, arguments), [1] * queries, list(range(keys - queries + 1, keys + 1)))


@grid(gpu=[{"size": 9}, {"size": 137}])
def test_a_tail_tile_keeps_nothing_from_the_kernel_before(device, size):
    operation = shared(**SHARED | {"mask": None})
    operation(**counting(operation, [(size, 512)] * 300, device, values=[math.nan] * 512))
    assert_rows(call(operation, counting(operation, [(size, size)], device)), [(size - 1) / 2] * size)


@grid(emulated=[{"queries": 5}, {"queries": 130}])
def test_rows_that_see_no_key(device, queries):
    operation = shared(**SHARED)
    result = call(operation, counting(operation, [(queries, 2)], device, values=[1, 2]))
    assert_rows(result, [0] * (queries - 2) + [1, 1.5], [0] * (queries - 2) + [1, 2])


@grid(emulated=[{}])
def test_masked_rows_that_lead_the_batch_with_sinks(device):
    operation = shared(**SHARED | {"head_dim": 512, "mask": "causal && q_idx >= 14", "sinks": True})
    arguments = counting(operation, [(32, 32)], device) | {"sinks": torch.zeros(4, device=device)}
    means = [0] * 14 + [i * (i + 1) / 2 / (i + 2) for i in range(14, 32)]
    assert_rows(call(operation, arguments), means, [1] * 14 + list(range(16, 34)))


@grid(emulated=[{"cache": "paged(16)", "queries": 1}], gpu=product(mask=["causal", None], queries=[1, 130]))
def test_a_cache_without_keys(device, queries, cache=None, mask="causal"):
    operation = shared(**SHARED | {"cache": cache, "mask": mask})
    arguments = testing.random_arguments(operation.fields, [(queries, 0)], device)
    if cache:
        arguments |= {"k": arguments["k"][:0], "v": arguments["v"][:0], "page_table": arguments["page_table"][:, :0]}
    assert_rows(call(operation, arguments), [0] * queries, [0] * queries)


@grid(
    emulated=[
        {"parts": [[], [0, 1, 2]], "mean": 1},
        {"parts": [[], []], "mean": 0},
        {"parts": [[], [], [3]], "mean": 3},
        {"parts": [[0], [4, 4, 4]], "mean": 3},
    ]
)
def test_merging_parts_that_are_empty_or_unequal(device, parts, mean):
    operation = shared(**SHARED)
    results = [call(operation, counting(operation, [(1, len(values))], device, values)) for values in parts]
    part_out, part_lse = (torch.stack(tensors).float() for tensors in zip(*results, strict=True))
    assert_rows(shared(MERGE)(part_out=part_out, part_lse=part_lse, return_lse=True), [mean], [sum(map(len, parts))])


@grid(emulated=[{}])
def test_more_splits_than_tiles_over_a_dirty_workspace(device):
    operation = shared(**SHARED)
    prepared = operation.prepare(**counting(operation, [(1, 3)], device), splits=8)
    prepared.workspace.fill_(0xFF)
    assert_rows(prepared.launch(return_lse=True), [1], [3])


@grid(emulated=[{}])
def test_a_window_has_its_exact_width(device):
    operation = shared(**SHARED | {"mask": "causal && window(4)"})
    assert_rows(call(operation, counting(operation, [(1, 10)], device)), [7.5], [4])


@grid(emulated=[{}])
def test_a_soft_cap_is_applied(device):
    operation = shared(**SHARED, score="softcap(s, 50)", scale=1)
    arguments = counting(operation, [(1, 2)], device)
    arguments["q"][..., 0] = 1
    arguments["k"][arguments["page_table"][0, 0], :2, :, 0] = torch.tensor([[200], [100]], device=device).half()
    assert_rows(call(operation, arguments), [1 / (1 + math.exp(50 * (math.tanh(4) - math.tanh(2))))])


def test_head_counts_that_do_not_divide_are_refused():
    with pytest.raises(attnc.CompileError, match="kv_heads"):
        attnc.Attention(heads=3, kv_heads=2, head_dim=64)


@grid(emulated=[{"tokens": 8}], gpu=[{"tokens": 200}])
def test_views_of_a_fused_buffer_give_the_bits_of_copies(device, tokens):
    operation = shared(heads=16, kv_heads=1, head_dim=64, dtype="f16", mask="causal")
    views = torch.randn(tokens, 18, 64, device=device).half().split([16, 1, 1], 1)
    assert torch.equal(operation(*views), operation(*(view.contiguous() for view in views)))


@grid(emulated=[{"queries": 2}], gpu=[{"queries": 130}])
def test_each_tensor_has_its_own_strides(device, queries):
    operation = shared(**SHARED)
    arguments = counting(operation, [(queries, 512)], device) | {"splits": 4}
    arguments["k"] = torch.cat([arguments["k"], arguments["k"] + math.nan], 2)[:, :, :2]
    arguments["v"] = arguments["v"].transpose(1, 2).contiguous().transpose(1, 2)
    frame = arguments["q"].new_full((queries, 5, 64), 77)
    result = call(operation, arguments | {"out": frame[:, :4]})
    assert_rows(result, [last / 2 for last in range(512 - queries, 512)])
    assert (frame[:, 4] == 77).all()


@grid(emulated=[{}])
def test_one_process_may_change_strides_and_types(device):
    for dtype, transposed in [("f16", False), ("f16", True), ("bf16", False)]:
        operation = attnc.Attention(**SHARED | {"dtype": dtype})
        arguments = counting(operation, [(1, 8)], device)
        for name in "kv" if transposed else "":
            arguments[name] = arguments[name].transpose(1, 2).contiguous().transpose(1, 2)
        assert_rows(call(operation, arguments), [3.5])


@grid(emulated=BOTH_SCHEDULES)
def test_a_length_past_the_page_table_is_a_fault(device, queries):
    operation = shared(**SHARED)
    arguments = counting(operation, [(queries, 160), (queries, 160)], device)
    arguments["kv_lens"][0] = 176
    prepared = operation.prepare(**arguments)
    out = prepared.launch()
    assert prepared.faults() == attnc.Fault.LENGTH
    assert out[queries - 1].isnan().all()
    assert (out[-1] == 79.5).all()
    with pytest.raises(attnc.DeviceFault, match="length"):
        operation(**arguments, check=True)


@grid(emulated=[{"dim": 128}, {"dim": 512}])
def test_small_shared_memory_gets_smaller_tiles_or_a_refusal(device, dim):
    operation = attnc.Attention(**SHARED | {"head_dim": dim}, arch="sm_86")
    try:
        result = call(operation, counting(operation, [(64, 64)], device))
    except attnc.CompileError as refusal:
        assert "shared" in str(refusal)
    else:
        assert_rows(result, [i / 2 for i in range(64)])


@grid(emulated=[{}])
def test_alibi_slopes_are_the_callers(device):
    operation = shared(**SHARED, score="s + slopes[h] * (kv_pos - q_pos)", inputs={"slopes": "f32[heads]"})
    arguments = counting(operation, [(1, 2)], device) | {"slopes": torch.full([4], 1 / 32, device=device)}
    assert_rows(call(operation, arguments), [1 / (1 + math.exp(-1 / 32))])


@grid(gpu=product(queries=[1, 20], pages=[[65535, 65536]], kv_heads=[8]))
def test_offsets_past_32_bits_with_k_and_v_side_by_side(device, queries, pages, kv_heads):
    operation = shared(**SHARED | {"heads": 32, "kv_heads": kv_heads, "head_dim": 128})
    k, v = torch.zeros(pages[-1] + 1, 2, 16, kv_heads, 128, dtype=torch.float16, device=device).unbind(1)
    v[0] = -100
    v[pages] = torch.arange(32, device=device).half().view(2, 16, 1, 1)
    arguments = {"q": k.new_zeros(queries, 32, 128), "k": k, "v": v, "page_table": integers([pages], device)}
    assert_rows(call(operation, arguments), [last / 2 for last in range(32 - queries, 32)])


@grid(gpu=[{}])
def test_offsets_past_32_bits_in_a_latent_cache(device):
    operation = shared(heads=16, kv_heads=1, head_dim=576, value="k[0:512]", dtype="f16", cache="paged(480)")
    k = torch.zeros(7769, 480, 1, 576, dtype=torch.float16, device=device)
    k[0], k[7768] = -1, 1
    arguments = {"q": k.new_zeros(1, 16, 576), "k": k, "page_table": integers([[7768]], device)}
    assert_rows(call(operation, arguments | {"kv_lens": integers([1], device)}), [1], [1])


@grid(gpu=[{}])
def test_more_sequences_than_a_grid_axis_holds(device):
    operation, count = shared(**SHARED), 65536
    one = counting(operation, [(1, 2)], device)
    many = {name: one[name].expand(count, *one[name].shape[1:]) for name in ("q", "kv_lens", "page_table")}
    assert_rows(call(operation, one | many), [0.5] * count, [2] * count)


@grid(gpu=BOTH_SCHEDULES)
def test_a_million_keys(device, queries):
    operation = shared(**SHARED)
    arguments = testing.random_arguments(operation.fields, [(queries, 1 << 20)], device)
    arguments["q"] *= 3
    assert_meets_contract(operation.fields, arguments, *call(operation, arguments), mask=causal)


def replayable(device, step):
    """`step` as a captured graph. The emulator has no graphs, and calls it."""
    if device == "cpu":
        return step
    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step()
    return lambda: (graph.replay(), result)[1]


@on_both
def test_padding_rows_of_a_graph_are_written(device):
    operation = shared(**SHARED)
    arguments = counting(operation, [(1, 16)] * 4, device)
    replay = replayable(device, lambda: operation(**arguments, return_lse=True))
    replay()
    arguments["kv_lens"].copy_(integers([5, 0, 0, 0], device))
    assert_rows(replay(), [2, 0, 0, 0], [5, 0, 0, 0])


@pytest.mark.gpu
def test_two_plans_in_one_graph_do_not_disturb_each_other():
    operations = shared(**SHARED | {"mask": "causal && window(4)"}), shared(**SHARED)
    plans = [operation.prepare(**counting(operation, [(1, 512)], "cuda")) for operation in operations]
    replay = replayable("cuda", lambda: [plan.launch(return_lse=True) for plan in plans])
    for result, mean in zip(replay() + replay(), [509.5, 255.5] * 2, strict=True):
        assert_rows(result, [mean])


@pytest.mark.parametrize(
    ("device", "replays", "tokens", "capacity"),
    [("cpu", 3, 12, 96), pytest.param("cuda", 10_000, 300, 4096, marks=pytest.mark.gpu)],
)
def test_a_graph_follows_changing_lengths_and_tables(device, replays, tokens, capacity):
    operation, batch = shared(**SHARED), 6
    arguments = testing.random_arguments(operation.fields, [(tokens // batch, capacity)] * batch, device)
    arguments["q_offsets"] = torch.zeros(batch + 1, dtype=torch.int32, device=device)
    prepared = operation.prepare(**arguments)

    def two_layers():
        prepared.update()
        return prepared.launch(return_lse=True), prepared.launch(return_lse=True)

    replay = replayable(device, two_layers)
    differing = torch.zeros([], dtype=torch.int64, device=device)
    for turn in range(replays):
        arguments["q_offsets"][1:] = torch.randint(tokens + 1 if turn % 2 else 9, [batch], device=device).sort().values
        arguments["kv_lens"].random_(capacity + 1)
        arguments["page_table"].random_(len(arguments["k"]))
        first, second = replay()
        differing += (first[0] != second[0]).sum()
        if turn % max(replays // 50 - 1, 1) == 0:
            assert_meets_contract(operation.fields, arguments, *second, mask=causal)
    assert differing == 0
    assert not prepared.faults()
