"""`attnc import` against what transformers builds and computes from the same config.json."""

import importlib
import json
import re
import subprocess

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

YARN = {"type": "yarn", "factor": 40.0, "mscale": 0.707, "mscale_all_dim": 0.707}
QWEN_WINDOW = {"use_sliding_window": True, "max_window_layers": 5, "sliding_window": 77}
LOCAL_GLOBAL = ["sliding_attention", "full_attention"]

# Whatever a config leaves out tests the family's defaults.
CONFIGS = [
    *[
        (model_type, {})
        for model_type in [
            "llama",
            "llama4_text",
            "qwen2",
            "qwen2_moe",
            "qwen3",
            "qwen3_moe",
            "mistral",
            "mixtral",
            "gemma",
            "gemma2",
            "gemma3_text",
            "gemma4_text",
            "gpt_oss",
            "phi",
            "phi3",
            "falcon",
            "bloom",
            "mpt",
            "gpt2",
            "glm",
            "glm4",
            "glm4_moe_lite",
            "glm_moe_dsa",
            "deepseek_v2",
            "deepseek_v3",
            "deepseek_v32",
            "llama4",
            "gemma3",
            "gemma4",
        ]
    ],
    ("llama", {"num_key_value_heads": 8, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}),
    ("llama4_text", {"no_rope_layers": []}),
    ("llama4_text", {"num_hidden_layers": 3, "no_rope_layers": [0, 1, 1], "attention_chunk_size": 64}),
    ("qwen2", {"sliding_window": 131072, "max_window_layers": 2, "num_key_value_heads": None}),
    *[(model_type, QWEN_WINDOW) for model_type in ("qwen2", "qwen2_moe", "qwen3", "qwen3_moe")],
    ("qwen3", {"hidden_size": 1024, "num_attention_heads": 16, "num_key_value_heads": 8}),
    ("mistral", {"sliding_window": None, "hidden_size": 5120, "head_dim": 128}),
    ("mistral", {"num_hidden_layers": 2, "layer_types": LOCAL_GLOBAL, "head_dim": 64}),
    ("ministral", {"head_dim": 128}),
    ("mistral3", {"text_config": {"model_type": "mistral", "sliding_window": None}}),
    ("llava", {"text_config": {"num_key_value_heads": 4}}),
    ("gemma2", {"head_dim": 128, "query_pre_attn_scalar": 144, "attn_logit_softcapping": None}),
    ("gemma3", {"text_config": {"sliding_window_pattern": 4, "query_pre_attn_scalar": 168}}),
    ("gemma4_text", {"attention_k_eq_v": True, "num_global_key_value_heads": 2, "num_hidden_layers": 8}),
    ("gemma4_text", {"num_global_key_value_heads": 2, "global_head_dim": 384}),
    ("gpt_oss", {"num_hidden_layers": 2, "layer_types": LOCAL_GLOBAL[::-1]}),
    ("phi", {"hidden_size": 2560}),
    ("phi3", {"sliding_window": 2047, "num_key_value_heads": 8}),
    ("falcon", {"num_kv_heads": 71}),
    ("falcon", {"multi_query": False, "alibi": True}),
    ("falcon", {"new_decoder_architecture": True, "num_kv_heads": 8, "num_attention_heads": 16, "hidden_size": 1024}),
    ("bloom", {"n_embed": 1024, "num_attention_heads": 16, "offset_alibi": 100}),
    ("mpt", {"d_model": 4096, "n_heads": 32, "n_layers": 2, "attn_config": {"softmax_scale": 0.3}}),
    ("gpt2", {"n_embd": 1280, "n_head": 20, "n_layer": 3, "scale_attn_weights": False}),
    ("glm4_moe", {"head_dim": 128}),
    ("deepseek_v2", {"rope_scaling": YARN, "num_attention_heads": 16}),
    ("deepseek_v3", {"rope_scaling": YARN | {"mscale_all_dim": 1.0}}),
    ("deepseek_v32", {"rope_scaling": YARN, "index_topk": 64}),
]

IRREGULAR_CLASSES = {
    "llama4_text": "Llama4TextAttention",
    "gemma3_text": "Gemma3Attention",
    "gemma4_text": "Gemma4TextAttention",
}


def write_config(folder, model_type, values):
    (folder / "config.json").write_text(json.dumps({"model_type": model_type, **values}))
    return transformers.AutoConfig.from_pretrained(folder)


def import_layers(folder, *options):
    """For each layer, the fields of its descriptions."""
    command = ["attnc", "import", folder / "config.json", *options]
    text = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    (folder / "model.attn").write_text(text)
    layers = {}
    for name, body in re.findall(r"attention (\w+) \{(.*?)\}", re.sub(r" *#.*", "", text), re.DOTALL):
        fields = dict(re.findall(r"^  (\w+) = (.*)", body, re.MULTILINE), name=name)
        for layer in json.loads(fields["layers"]):
            layers.setdefault(layer, []).append(fields)
    return [layers[index] for index in range(len(layers))]


def without_names(layers):
    return [[kernel | {"name": None} for kernel in kernels] for kernels in layers]


def modeling(config):
    return importlib.import_module(type(config).__module__.replace("configuration_", "modeling_"))


def attention_module(config, index):
    regular = type(config).__name__.replace("Config", "Attention")
    with torch.device("meta"):
        return getattr(modeling(config), IRREGULAR_CLASSES.get(config.model_type, regular))(config, layer_idx=index)


def first_attribute(module, *names):
    return next(getattr(module, name) for name in names if hasattr(module, name))


def expected_mask(config, index):
    types = getattr(config, "layer_types", None)
    if types and types[index] == "chunked_attention":
        return f"causal && q_pos // {config.attention_chunk_size} == kv_pos // {config.attention_chunk_size}"
    window = getattr(config, "sliding_window", None)
    slides = types[index] == "sliding_attention" if types else window is not None
    return f"causal && window({window})" if slides else "causal"


def check_shapes(config, module, kernels):
    heads = config.num_attention_heads
    shapes = [(int(k["heads"]), int(k["kv_heads"]), int(k["head_dim"])) for k in kernels]
    if not hasattr(module, "kv_lora_rank"):
        kv_heads = getattr(module, "num_kv_heads", heads // getattr(module, "num_key_value_groups", 1))
        assert shapes == [(heads, kv_heads, module.head_dim)]
        return
    assert shapes[0] == (heads, 1, module.kv_a_proj_with_mqa.out_features)
    assert kernels[0]["value"] == f"k[0:{module.kv_lora_rank}]"
    if hasattr(module, "indexer"):
        assert [k.get("select") for k in kernels] == ["topk"]
    else:
        assert shapes[1] == (heads, heads, module.qk_head_dim)
        assert int(kernels[1]["value_dim"]) == module.v_head_dim


@pytest.mark.parametrize(("model_type", "values"), CONFIGS)
def test_fields_match_the_attention_modules(tmp_path, model_type, values):
    whole = write_config(tmp_path, model_type, values)
    config = whole.get_text_config()
    as_written = import_layers(tmp_path)
    whole.save_pretrained(tmp_path)
    # Saving spells the keys in the newest way, and may rename the family.
    assert without_names(import_layers(tmp_path)) == without_names(as_written)
    assert len(as_written) == config.num_hidden_layers
    for index, kernels in enumerate(as_written):
        module = attention_module(config, index)
        check_shapes(config, module, kernels)
        scale = first_attribute(module, "scaling", "softmax_scale", "inv_norm_factor")
        cap = getattr(module, "attn_logit_softcapping", None)
        for kernel in kernels:
            assert float(kernel["scale"]) == pytest.approx(scale, rel=1e-12)
            assert kernel["mask"] == expected_mask(config, index)
            assert ("sinks" in kernel) == hasattr(module, "sinks")
            assert re.findall(r"softcap\(s, (.*)\)", kernel.get("score", "")) == ([f"{cap:g}"] if cap else [])


TOKENS, HEADS, DIM = 11, 6, 8
TINY = {
    "vocab_size": 16,
    "hidden_size": HEADS * DIM,
    "num_attention_heads": HEADS,
    "num_hidden_layers": 2,
    "intermediate_size": 8,
    "pad_token_id": 0,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
GROUPED = {"num_key_value_heads": 2, "head_dim": 16, "sliding_window": 4}
EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 1}


def tiny_model(folder, model_type, values, implementation="eager"):
    torch.manual_seed(0)
    config = write_config(folder, model_type, TINY | values)
    model = transformers.AutoModel.from_config(config, attn_implementation=implementation).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return model


def assert_reference_gives(folder, kernel, tensors, expected):
    save_file({name: x.detach().contiguous().clone() for name, x in tensors.items()}, folder / "in")
    command = ["attnc", "run", "model.attn", "--kernel", kernel["name"], "--device", "reference"]
    subprocess.run([*command, "--in", "in", "--out", "out"], check=True, cwd=folder)
    torch.testing.assert_close(load_file(folder / "out")["out"], expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("model_type", "values"),
    [
        ("mistral", GROUPED),
        ("qwen2", GROUPED | {"use_sliding_window": True, "max_window_layers": 1}),
        ("gemma2", GROUPED | {"query_pre_attn_scalar": 5, "attn_logit_softcapping": 2.0}),
        ("gpt_oss", GROUPED | EXPERTS),
        ("llama4_text", GROUPED | EXPERTS | {"attention_chunk_size": 4, "no_rope_layer_interval": 2}),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
        ("deepseek_v3", {"num_key_value_heads": HEADS, "q_lora_rank": None, "rope_scaling": YARN}),
    ],
)
def test_results_match_eager_attention(tmp_path, monkeypatch, model_type, values):
    model = tiny_model(tmp_path, model_type, values)
    layers = iter(enumerate(import_layers(tmp_path, "--dtype", "f32", "--page-size", "0")))
    eager = modeling(model.config).eager_attention_forward

    def compare(module, q, k, v, *args, **kwargs):
        result = eager(module, q, k, v, *args, **kwargs)
        index, kernels = next(layers)
        tensors = {name: x[0].transpose(0, 1) for name, x in {"q": q, "k": k, "v": v}.items()}
        if hasattr(module, "sinks"):
            tensors["sinks"] = module.sinks
        if model_type == "gpt2":
            tensors["layer"] = torch.tensor([index], dtype=torch.int32)
        assert_reference_gives(tmp_path, kernels[-1], tensors, result[0][0])
        return result

    monkeypatch.setattr(modeling(model.config), "eager_attention_forward", compare)
    with torch.no_grad():
        model(torch.arange(1, TOKENS + 1)[None])
    assert next(layers, None) is None


# Falcon rounds its bias to bf16, which is exact for the slopes of 8 heads. Its eager path adds the bias twice.
@pytest.mark.parametrize(
    ("model_type", "values", "implementation"),
    [
        ("bloom", {}, "eager"),
        ("mpt", {}, "eager"),
        ("falcon", {"alibi": True, "multi_query": False, "num_attention_heads": 8, "hidden_size": 64}, "sdpa"),
    ],
)
def test_alibi_matches(tmp_path, model_type, values, implementation):
    model = tiny_model(tmp_path, model_type, values, implementation)
    heads = model.config.num_attention_heads
    seen = {}
    if model_type == "mpt":
        attention = model.blocks[0].attn
        fused, output, shape, axis = attention.Wqkv, attention.out_proj, (TOKENS, 3, heads, DIM), 1
        bias = modeling(model.config).build_mpt_alibi_tensor(heads, 2)
    else:
        attention = model.h[0].self_attention
        fused, output, shape, axis = attention.query_key_value, attention.dense, (TOKENS, heads, 3, DIM), 2
        bias = modeling(model.config).build_alibi_tensor(torch.ones(1, 2), heads, torch.float32)
    fused.register_forward_hook(lambda _module, _inputs, result: seen.update(fused=result))
    output.register_forward_pre_hook(lambda _module, inputs: seen.update(out=inputs[0]))
    with torch.no_grad():
        model(torch.arange(1, TOKENS + 1)[None])
    tensors = dict(zip("qkv", seen["fused"].view(shape).unbind(axis), strict=True))
    tensors["slopes"] = bias[:, 0, 1] - bias[:, 0, 0]
    kernel = import_layers(tmp_path, "--dtype", "f32", "--page-size", "0")[0][0]
    assert_reference_gives(tmp_path, kernel, tensors, seen["out"].view(TOKENS, heads, DIM))
