"""DeepSpeed's test grids for blocked attention and for rotation, through the adapter."""

import itertools
from types import SimpleNamespace

import pytest
import torch

import attnc
from attnc import testing
from attnc.compat.deepspeed import DSDenseBlockedAttention
from support import assert_meets_contract, causal, fields_of, grid, product

MIXED = [(332, 628), (1, 718), (1, 323), (180, 5), (224, 0)]
PROMPTS = [[2], [33], [65], [128], [256], [2037], [128, 128], [192, 38], [514, 713], [83, 312, 610]]
CONTINUATIONS = [(1, 34), (43, 40), (1, 144), (64, 128), (332, 628)]


class RaggedBatch:
    """The part of DeepSpeed's RaggedBatchWrapper that attention reads."""

    def __init__(self, sequences, page_table):
        self.current_sequences = len(sequences)
        self.block_lists = [row.clone() for row in page_table]
        starts = itertools.accumulate((new for new, _ in sequences), initial=0)
        self.descriptors = [[start, new, seen, 0] for start, (new, seen) in zip(starts, sequences, strict=False)]

    def inflight_seq_descriptors(self, on_device=True):
        assert not on_device
        return torch.tensor(self.descriptors, dtype=torch.int32)

    def kv_ptrs(self, on_device=True):
        assert not on_device
        return torch.tensor([blocks.data_ptr() for blocks in self.block_lists])


def configuration(heads=(16, 16), dim=64, dtype="f16", rope=None, rotate_dim=None, **changes):
    rotary = SimpleNamespace(use_trained_freqs=rope == "trained", theta_base=10000.0, rotate_dim=rotate_dim)
    dtype = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}[dtype]
    settings = {"n_heads_q": heads[0], "n_heads_kv": heads[1], "head_size": dim, "scale_factor": 2 / dim**0.5}
    settings |= {"input_dtype": dtype, "output_dtype": dtype, "masking_type": "causal"}
    settings |= {"positional_embedding_type": "rotate_half" if rope else "none", "positional_embedding_config": rotary}
    return SimpleNamespace(**settings | changes)


@grid(
    emulated=[{"sequences": [(9, 70), (1, 130), (5, 0)], "heads": (4, 2), "rope": "made", "rotate_dim": 32}],
    gpu=[
        *({"sequences": [(length, 0) for length in prompts]} for prompts in PROMPTS),
        *({"sequences": [pair]} for pair in CONTINUATIONS),
        *product(sequences=[MIXED], dim=[64, 128], heads=[(16, 16), (32, 32), (32, 8), (64, 16), (40, 8)]),
        *product(sequences=[MIXED], dim=[64, 80, 96], rope=["made", "trained"]),
        *product(sequences=[MIXED], dim=[80, 96], rope=["made"], rotate_dim=[64]),
        *product(sequences=[[(1, 4095)]], dim=[128], heads=[(40, 8)], rope=["trained"], dtype=["f16", "bf16"]),
        {"sequences": [(1, 40)] * 511 + [(257, 0)]},
        {"sequences": [(3, 1_000_000)], "heads": (4, 2), "rope": "made", "rotate_dim": 32},
    ],
)
def test_grid(device, sequences, heads=(16, 16), dim=64, dtype="f16", rope=None, rotate_dim=None):
    config = configuration(heads, dim, dtype, rope, rotate_dim)
    module = DSDenseBlockedAttention(config, {})
    page = module.kv_block_size
    fields = fields_of(heads=heads[0], kv_heads=heads[1], head_dim=dim, dtype=dtype, cache=f"paged({page})")
    ours = testing.random_arguments(fields, [(new, new + seen) for new, seen in sequences], device)
    tokens, padding = len(ours["q"]), 3
    fused = torch.randn(tokens + padding, heads[0] + 2 * heads[1], dim, device=device).to(ours["q"].dtype)
    q, k_new, v_new = fused[:tokens].clone().split([heads[0], heads[1], heads[1]], 1)
    cache = torch.stack([ours["k"], ours["v"]], 2)
    expected_cache = cache.double()
    size = rotate_dim or dim
    frequencies = 10000.0 ** (torch.arange(0, size, 2, device=device, dtype=torch.float64) / -size)
    frequencies = frequencies.to(q.dtype) if rope == "trained" else frequencies

    batch = RaggedBatch(sequences, ours["page_table"])
    module.build_atoms(batch)
    out = module(fused.flatten(1), cache, batch, frequencies if rope == "trained" else None)

    positions = torch.cat([torch.arange(seen, seen + new) for new, seen in sequences]).to(device)
    owners = torch.cat([torch.full([new], b) for b, (new, _) in enumerate(sequences)]).to(device)
    if rope:
        q, k_new = testing.rotate(q, positions, frequencies), testing.rotate(k_new, positions, frequencies)
    places = ours["page_table"][owners, positions // page].long(), positions % page
    expected_cache[places] = torch.stack([k_new.double(), v_new.double()], 1)
    rounding = torch.finfo(cache.dtype).eps if rope else 0
    assert testing.compare(cache, expected_cache).row <= rounding
    assert testing.compare(fused[:tokens, : heads[0]], q.double()).row <= rounding

    ours |= {"q": q.to(cache.dtype), "k": cache[:, :, 0], "v": cache[:, :, 1], "scale": config.scale_factor}
    assert out.shape == (tokens + padding, heads[0] * dim)
    assert not out[tokens:].any()
    assert_meets_contract(fields, ours, out[:tokens], mask=causal)


@pytest.mark.parametrize("change", [{"dtype": "f32"}, {"masking_type": "local"}, {"output_dtype": torch.bfloat16}])
def test_other_configurations_are_refused(change):
    assert not DSDenseBlockedAttention.supports_config(configuration(**change))
    with pytest.raises(attnc.InvalidArgument, match="causal"):
        DSDenseBlockedAttention(configuration(**change), {})
