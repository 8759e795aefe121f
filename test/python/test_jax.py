"""Operations on JAX arrays, under jit."""

import pytest
import torch

import attnc
from attnc import testing
from support import SHARED, assert_meets_contract, causal, on_both, shared

jax = pytest.importorskip("jax")
attend = pytest.importorskip("attnc.jax").attend


def problem(operation, device):
    arguments = testing.random_arguments(operation.fields, [(1, 40), (3, 17)])
    place = jax.devices("gpu" if device == "cuda" else "cpu")[0]
    arrays = {name: jax.device_put(each.numpy(), place) for name, each in arguments.items() if torch.is_tensor(each)}
    return arguments, arrays, place.platform


def to_torch(arrays):
    return [torch.tensor(jax.device_get(array)) for array in arrays]


@on_both
def test_a_chain_of_calls_under_jit(device):
    operation = shared(**SHARED)
    arguments, arrays, platform = problem(operation, device)

    @jax.jit
    def layers(q, **arrays):
        for _ in range(6):  # enough for XLA to make a CUDA graph of them
            before, (q, lse) = q, attend(operation, q, scale=0.3, return_lse=True, platform=platform, **arrays)
        return before, q, lse

    for _ in range(3):
        q, out, lse = to_torch(layers(**arrays))
        assert_meets_contract(operation.fields, arguments | {"q": q, "scale": 0.3}, out, lse, mask=causal)


@pytest.mark.gpu
def test_appending_gives_the_new_cache_and_keeps_the_old():
    operation = shared(**SHARED, append=True)
    arguments, arrays, _ = problem(operation, "cuda")
    new = jax.numpy.ones((4, 2, 64), "float16")
    out, k, v = to_torch(jax.jit(lambda arrays: attend(operation, **arrays | {"k_new": new, "v_new": new}))(arrays))
    assert (k == 1).all(-1).sum() == (v == 1).all(-1).sum() == 8
    assert torch.equal(*to_torch([arrays["k"]]), arguments["k"])
    assert_meets_contract(operation.fields, arguments | {"k": k, "v": v}, out, mask=causal)


def test_wrong_shapes_and_gradients_fail_when_traced():
    operation = shared(**SHARED)
    _, arrays, platform = problem(operation, "cpu")
    q = arrays.pop("q")
    with pytest.raises(attnc.InvalidArgument, match="3 heads"):
        attend(operation, q[:, :3], platform=platform, **arrays)
    with pytest.raises(NotImplementedError, match="no backward pass"):
        jax.grad(lambda q: attend(operation, q, platform=platform, **arrays).sum())(q)
