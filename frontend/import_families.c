#include "frontend/import_families.h"

#define JSON(...) #__VA_ARGS__ ","
#define SHAPE(layers, hidden, heads)                                                                         \
  "\"num_hidden_layers\":" #layers ",\"hidden_size\":" #hidden ",\"num_attention_heads\":" #heads ","
#define GROUPED(layers, hidden, heads, kv_heads, head_dim)                                                   \
  SHAPE(layers, hidden, heads) "\"num_key_value_heads\":" #kv_heads ",\"head_dim\":" #head_dim ","
#define LATENT(layers, hidden, heads, nope, value)                                                           \
  SHAPE(layers, hidden, heads)                                                                               \
  "\"qk_nope_head_dim\":" #nope ",\"v_head_dim\":" #value                                                    \
  ",\"kv_lora_rank\":512,\"qk_rope_head_dim\":64,\"rope_scaling\":null,"

#define ROPE "rotary embedding"
#define NORM_ROPE "the norms of Q and K, and rotary embedding"
#define IMAGES ". Tokens of one image see each other, which this causal mask does not allow"
#define PROJECTIONS "rotary embedding, the latent's norm and its projections"
#define INDEXER PROJECTIONS ", and the indexer that fills `indices`"
#define SLOPES "`slopes`: compute them from the whole model's head count, then take this rank's"

// clang-format off
#define QWEN_WINDOW JSON("use_sliding_window": false, "sliding_window": 4096, "max_window_layers": 28)

const Family import_families[] = {
    {"llama", GROUPED(32, 4096, 32, null, null), .caller = ROPE},
    {"llama4_text", GROUPED(48, 5120, 40, 8, 128)
     JSON("attention_chunk_size": 8192, "no_rope_layers": null, "no_rope_layer_interval": 4),
     "the norms of Q and K, rotary embedding, and on the global layers the scaling of Q by its position", .local = LOCAL_WITH_ROPE},

    {"qwen2", GROUPED(32, 4096, 32, 32, null) QWEN_WINDOW, ROPE, .local = LOCAL_FROM_LIMIT},
    {"qwen2_moe", GROUPED(24, 2048, 16, 16, null) QWEN_WINDOW, ROPE, .local = LOCAL_EVEN_TO_LIMIT},
    {"qwen3", GROUPED(32, 4096, 32, 32, 128) QWEN_WINDOW, NORM_ROPE, .local = LOCAL_FROM_LIMIT},
    {"qwen3_moe", GROUPED(24, 2048, 32, 4, null) QWEN_WINDOW, .caller = NORM_ROPE},

    {"mistral", GROUPED(32, 4096, 32, 8, null) JSON("sliding_window": 4096), .caller = ROPE},
    {"ministral", GROUPED(32, 4096, 32, 8, null) JSON("sliding_window": 4096), .caller = ROPE},
    {"mixtral", GROUPED(32, 4096, 32, 8, null) JSON("sliding_window": null), .caller = ROPE},

    {"gemma", GROUPED(28, 3072, 16, 16, 256), .caller = ROPE},
    {"gemma2", GROUPED(26, 2304, 8, 4, 256)
     JSON("query_pre_attn_scalar": 256, "sliding_window": 4096, "attn_logit_softcapping": 50),
     ROPE, LOCAL_BETWEEN_GLOBALS, .period = 2},
    {"gemma3_text", GROUPED(26, 2304, 8, 4, 256)
     JSON("query_pre_attn_scalar": 256, "sliding_window": 4096, "sliding_window_pattern": 6),
     NORM_ROPE IMAGES, LOCAL_BETWEEN_GLOBALS, .period = 6},
    {"gemma4_text", GROUPED(30, 2304, 8, 4, 256)
     JSON("sliding_window": 512, "global_head_dim": 512, "num_global_key_value_heads": null,
          "attention_k_eq_v": false, "per_layer_config": null),
     "the norms of Q, K and V, rotary embedding, and caches that layers share" IMAGES,
     LOCAL_BETWEEN_GLOBALS, .period = 6, .unscaled = true, .last_layer_global = true},

    {"gpt_oss", GROUPED(36, 2880, 64, 8, 64) JSON("sliding_window": 128),
     ROPE ", whose YaRN factor scales cos and sin, and `sinks` from the layer's weights",
     LOCAL_BETWEEN_GLOBALS, .period = 2, .sinks = true},

    {"phi", GROUPED(24, 2048, 32, null, null), .caller = ROPE ", and the norms of Q and K if qk_layernorm"},
    {"phi3", GROUPED(32, 3072, 32, null, null) JSON("sliding_window": null), .caller = ROPE},

    {"falcon", SHAPE(32, 4544, 71)
     JSON("num_kv_heads": null, "multi_query": true, "new_decoder_architecture": false, "alibi": false),
     ROPE ", or with ALiBi " SLOPES, .alibi = ALIBI_BEFORE_SCALE},
    {"bloom", SHAPE(2, 64, 8), SLOPES, .alibi = ALIBI_AFTER_SCALE},
    {"mpt", SHAPE(24, 2048, 16) JSON("alibi": true, "softmax_scale": null),
     "clip_qkv, and with alibi_bias_max " SLOPES, .alibi = ALIBI_AFTER_SCALE},
    {"gpt2", SHAPE(12, 768, 12) JSON("scale_attn_weights": true, "scale_attn_by_inverse_layer_idx": false),
     .caller = "position embedding"},

    {"glm", GROUPED(40, 4096, 32, 2, 128), .caller = ROPE},
    {"glm4", GROUPED(40, 4096, 32, 2, 128), .caller = ROPE},
    {"glm4_moe", GROUPED(46, 4096, 96, 8, null), .caller = ROPE ", and the norms of Q and K if use_qk_norm"},
    {"glm4_moe_lite", LATENT(47, 2048, 20, 192, 256), .caller = PROJECTIONS},
    {"glm_moe_dsa", LATENT(78, 6144, 64, 192, 256) JSON("index_topk": 2048), .caller = INDEXER},

    {"deepseek_v2", LATENT(32, 4096, 32, 128, 128), .caller = PROJECTIONS},
    {"deepseek_v3", LATENT(61, 7168, 128, 128, 128), .caller = PROJECTIONS},
    {"deepseek_v32", LATENT(61, 7168, 128, 128, 128) JSON("index_topk": 2048), .caller = INDEXER},
    {0},
};

const Wrapper import_wrappers[] = {
    {"llama4", "llama4_text"},
    {"gemma3", "gemma3_text"},
    {"gemma4", "gemma4_text"},
    {"mistral3", "mistral"},
    {"llava", "llama"},
    {0},
};
// clang-format on
