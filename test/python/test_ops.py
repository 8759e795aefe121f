"""The PyTorch operators, under torch.compile."""

import pytest
import torch

from attnc import ops, testing  # noqa: F401 (ops registers them)
from attnc.compat.flash_attn import flash_attn_with_kvcache
from support import SHARED, on_both, shared


def compiled(function, device, **options):
    """Inductor on a CPU would spend half a minute in a C++ compiler."""
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager", **options)


def batch(device, queries=2):
    return testing.random_arguments(shared(**SHARED).fields, [(1, 40), (queries, 17 + queries)], device)


@on_both
def test_compiled_calls_give_the_eager_bits_at_any_size(device):
    operation = shared(**SHARED)

    def layer(q, **arguments):
        out, lse = operation(q * 2, scale=0.3, return_lse=True, **arguments)
        return out * 2, lse

    fast = compiled(layer, device)
    for queries in (2, 5, 40):
        arguments = batch(device, queries)
        torch.testing.assert_close(fast(**arguments), layer(**arguments), rtol=0, atol=0)


@on_both
def test_a_compiled_launch_writes_the_callers_tensor(device):
    operation, arguments = shared(**SHARED), batch(device)
    prepared = operation.prepare(**arguments)
    out = torch.zeros_like(arguments["q"])
    second = compiled(lambda q, out: prepared.launch(prepared.launch(q, out=out)), device)(arguments["q"], out)
    assert torch.equal(out, operation(**arguments))
    assert torch.equal(second, operation(**arguments | {"q": out}))


@on_both
def test_an_adapter_compiles_without_a_graph_break(device):
    def step(q, k, v, page_table, kv_lens):
        return flash_attn_with_kvcache(q[:, None], k, v, cache_seqlens=kv_lens, block_table=page_table, causal=True)

    arguments = testing.random_arguments(shared(**SHARED).fields, [(1, 20)] * 2, device)
    assert torch.equal(compiled(step, device)(**arguments), step(**arguments))


@pytest.mark.gpu
def test_inductors_graphs_follow_the_lengths():
    operation, arguments = shared(**SHARED), batch("cuda")
    fast = compiled(lambda arguments: operation(**arguments), "cuda", mode="reduce-overhead")
    for _ in range(5):
        arguments["kv_lens"] -= 2
        assert torch.equal(fast(arguments), operation(**arguments))


def test_the_operator_keeps_pytorchs_rules_and_refuses_gradients():
    arguments = testing.random_arguments(shared(**SHARED).fields, [(1, 20)])
    call = (shared(**SHARED).key, " ".join([*arguments, "scale"]), list(arguments.values()), [0.3])
    torch.library.opcheck(torch.ops.attnc.attention.default, call)
    arguments["q"].requires_grad_()
    with pytest.raises(NotImplementedError, match="no backward pass"):
        torch.ops.attnc.attention(*call)[0].sum().backward()
