"""Context-parallel attention on two gloo ranks."""

import datetime

import torch
import torch.distributed as dist

import attnc
from attnc import testing
from attnc.distributed import context_parallel
from support import assert_meets_contract, causal, integers


def rank_main(rank, meeting_place):
    dist.init_process_group("gloo", f"file://{meeting_place}", datetime.timedelta(seconds=120), 2, rank)
    torch.manual_seed(0)
    fields = {"heads": 4, "kv_heads": 2, "head_dim": 32, "dtype": "f16", "out_dtype": "f32"}
    operation = attnc.Attention(**fields, mask="causal", sinks=True)
    whole = testing.random_arguments(operation.fields, [(3, 80)] * 3)
    # The second sequence's queries straddle the cut, and the third has no keys on rank 1.
    lengths = whole["kv_lens"] = integers([80, 41, 20], "cpu")
    first = 40 * rank
    out, lse = context_parallel(
        operation,
        whole["q"],
        whole["k"][:, first : first + 40],
        whole["v"][:, first : first + 40],
        kv_lens=(lengths - first).clamp(0, 40),
        q_base=lengths - 3,
        kv_base=torch.full_like(lengths, first),
        sinks=whole["sinks"],
        return_lse=True,
    )
    dist.destroy_process_group()
    assert_meets_contract(operation.fields, whole, out, lse, mask=causal)


def test_two_ranks_give_the_result_of_the_whole_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(rank_main, (tmp_path / "ranks",), nprocs=2)
