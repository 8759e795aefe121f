// From a Hugging Face config.json to the descriptions of the model's attention.
#pragma once

#include "frontend/description.h"

// What the file cannot say. Zero gives each one's default.
typedef struct {
  int tp;                // tensor-parallel ranks; 1
  int page_size;         // 16; negative: a contiguous cache
  const char *kv_format; // as the language spells it; the dtype
  const char *dtype;     // f16 if the checkpoint is, else bf16
} ImportOptions;

typedef struct {
  const char *file; // what diagnostics call `text`
  const char *text; // the descriptions, with comments on where each value came from
  Descriptions descriptions;
  int layer_count;
  // For each layer, the description that attends over its cache. A latent layer may have a second one, which
  // also lists the layer in `layers`.
  const int *layer_kernels;
} ImportedModel;

// Whether a source is JSON and not descriptions.
bool is_model_config(const char *file, const char *text, size_t length);
// On failure it returns false, having written every diagnostic.
bool import_model(Arena *arena, const char *file, const char *text, size_t length, ImportOptions options,
                  FILE *diagnostics, ImportedModel *model);
