"""attn_implementation="attnc" beside eager attention."""

import copy

import pytest
import torch

import attnc
from attnc import testing
from support import grid, product

transformers = pytest.importorskip("transformers")
attention = pytest.importorskip("attnc.transformers").attention

SIZES = {"vocab_size": 128, "hidden_size": 128, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 64}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.1}
FAMILIES = {
    "llama": {},
    "gemma2": {"sliding_window": 8, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 32},
    "gpt_oss": {"sliding_window": 8, "num_local_experts": 2, "num_experts_per_tok": 2},
}


def logits(model, implementation, tokens, padding, cache=None):
    """Of the real tokens, from a prompt and then two steps of decoding."""
    model.set_attn_implementation(implementation)
    parts, length = [], tokens.shape[1]
    positions = (padding.cumsum(1) - 1).clamp_min(0)
    with torch.no_grad():
        for start, end in [(0, length - 2), (length - 2, length - 1), (length - 1, length)]:
            inputs = {"attention_mask": padding[:, :end], "position_ids": positions[:, start:end]}
            result = model(tokens[:, start:end], past_key_values=cache, use_cache=True, **inputs)
            cache = result.past_key_values
            parts.append(result.logits)
    return torch.cat(parts, 1)[padding.bool()].double()


@grid(
    emulated=[{"family": "gpt_oss", "pad": 5, "length": 20}],
    gpu=[*product(family=list(FAMILIES), pad=[0, 37]), *product(family=["llama"], pad=[0, 37], static=[True])],
)
def test_random_models_match_eager(device, family, pad, length=200, static=False):
    config = transformers.AutoConfig.for_model(family, **SIZES, **FAMILIES[family])
    exact = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").to(device).eval()
    for name, parameter in exact.named_parameters():
        if "sinks" in name:
            parameter.data.normal_(1, 2)
    model = copy.deepcopy(exact).half()
    tokens = torch.randint(128, (2, length), device=device)
    padding = torch.ones_like(tokens)
    padding[0, :pad] = 0
    cache = transformers.StaticCache(config, max_cache_len=length + 9) if static else None

    expected = logits(exact, "eager", tokens, padding)
    ours = testing.compare(logits(model, "attnc", tokens, padding, cache), expected)
    eager = testing.compare(logits(model, "eager", tokens, padding), expected)
    assert ours.call <= 1.5 * eager.call < 0.05  # both round to f16


def test_gpt2_with_its_real_weights_matches_eager():
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2", attn_implementation="attnc")
    except OSError as error:
        pytest.skip(f"GPT-2 cannot be downloaded: {error}")
    tokens = torch.tensor([[50256, 50256, 464, 3139, 286, 4881, 318], [15496, 11, 616, 1438, 318, 1757, 13]])
    padding = (tokens != 50256).long()
    ours, eager = (logits(model, name, tokens, padding).log_softmax(-1) for name in ("attnc", "eager"))
    torch.testing.assert_close(ours, eager, rtol=0, atol=2e-3)


@pytest.mark.parametrize("keywords", [{"dropout": 0.1}, {"output_attentions": True}, {"head_mask": torch.ones(1)}])
def test_keywords_that_would_change_the_result_are_refused(keywords):
    rows = torch.zeros(1, 1, 1, 64)
    with pytest.raises(attnc.InvalidArgument, match=next(iter(keywords))):
        attention(torch.nn.Module(), rows, rows, rows, None, **keywords)
