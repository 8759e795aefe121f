"""Tokens per second of transformers' `generate` with attnc and with sdpa, on a Llama of random weights."""

import argparse
import importlib
import time
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

# Llama 3.1 8B's attention
SHAPE = {"hidden_size": 4096, "num_attention_heads": 32, "num_key_value_heads": 8}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.generation", description=__doc__)
    for name, default in {"layers": 8, "feed-forward": 14336, "batch": 8, "prompt": 4096, "new": 32}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"(default: {default})")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    options = parser.parse_args()
    importlib.import_module("attnc.transformers")
    config = AutoConfig.for_model(
        "llama", num_hidden_layers=options.layers, intermediate_size=options.feed_forward, vocab_size=1024, **SHAPE
    )
    with torch.device(options.device):
        model: Any = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        tokens = torch.randint(1024, (options.batch, options.prompt))
    model.eval()

    def seconds(padding: torch.Tensor, new: int) -> float:
        start = time.perf_counter()
        model.generate(tokens, attention_mask=padding, min_new_tokens=new, max_new_tokens=new, pad_token_id=0).cpu()
        return time.perf_counter() - start

    for padded in (False, True):
        padding = torch.ones_like(tokens)
        padding[::2, : options.prompt // 2 * padded] = 0
        for implementation in ("sdpa", "attnc"):
            model.set_attn_implementation(implementation)
            seconds(padding, options.new + 1)  # compiles and plans for every length
            prompt_s = seconds(padding, 1)
            decode_s = seconds(padding, options.new + 1) - prompt_s
            print(
                f"{implementation:6}{'left-padded' if padded else 'unpadded':12}"
                f" prompt {int(padding.sum()) / prompt_s:8.0f} tokens/s"
                f"  decode {options.batch * options.new / decode_s:6.0f} tokens/s",
                flush=True,
            )


if __name__ == "__main__":
    main()
