"""Importing this module registers `attn_implementation="attnc"` with transformers."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask

from ._operations import all_of, capped, for_tensors, require
from .description import spell

# Keywords that models hand down to every layer, and that eager attention does not read either.
_BYSTANDERS = [
    "cache_position",
    "cu_seq_lens_k",
    "cu_seq_lens_q",
    "deterministic",
    "encoder_attention_mask",
    "encoder_hidden_states",
    "labels",
    "logits_to_keep",
    "max_length_k",
    "max_length_q",
    "num_items_in_batch",
    "output_hidden_states",
    "output_router_logits",
    "position_ids",
    "return_dict",
    "seq_idx",
    "shift_labels",
    "token_type_ids",
    "use_cache",
]
_AT = "[b, h, q_idx, kv_pos]"


def attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """Takes [batch, heads, length, dim] views. A mask tensor, when there is one, is the whole mask."""
    for name, other in others.items():
        require(name in _BYSTANDERS or other is None or other is False, f"attnc cannot honour {name}; use eager")
    require(not dropout, "attnc is for inference: call the model's eval(), which turns attention dropout off")
    q, k, v = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
    queries = q.shape[1]
    inputs: dict[str, Any] = {}
    mask, score = None, capped(softcap)
    if position_bias is not None:
        inputs["position_bias"] = position_bias
        score += f" + position_bias{_AT}"
    if attention_mask is not None:
        require(attention_mask.dim() == 4, "attnc needs a mask of [batch, heads, queries, keys]")
        inputs["given"] = attention_mask
        if attention_mask.dtype == torch.bool:
            mask = f"given{_AT}"
        else:
            score += f" + given{_AT}"
    elif getattr(module, "is_causal", True) if is_causal is None else is_causal:
        if queries > 1:  # with no mask, keys past the queries are a static cache's empty slots
            k, v = k[:, :queries], v[:, :queries]
        mask = all_of("causal", f"window({sliding_window})" if sliding_window else None)
    else:
        require(not sliding_window or k.shape[1] <= sliding_window, "a window on both sides needs a mask tensor")

    declared = tuple([(name, f"{spell(tensor.dtype)}[batch, heads, _, _]") for name, tensor in inputs.items()])
    operation = for_tensors(q, k, v, declared, mask=mask, score=score, sinks=s_aux is not None)
    return operation(q, k, v, scale=scaling, sinks=None if s_aux is None else s_aux.float(), **inputs), None


AttentionInterface.register("attnc", attention)
# This leaves the mask out when it is plainly causal, and otherwise gives booleans.
AttentionMaskInterface.register("attnc", sdpa_mask)
