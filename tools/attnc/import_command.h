// The options that say how a model is served, which `import` and `compile` share.
#pragma once

#include "compiler/import.h"
#include "tools/attnc/command.h"

typedef struct {
  int64_t tp, page_size;
  const char *kv_format, *dtype;
} ServingOptions;

#define NO_SERVING_OPTIONS ((ServingOptions){.page_size = -1})

// Rows of an option table.
// clang-format off
#define SERVING_OPTIONS(serving)                                                                             \
  {"tp", "N", "of a model: the tensor-parallel ranks that share its heads (default: 1)",                     \
   .integer = &(serving).tp, .min = 1},                                                                      \
  {"page-size", "N", "of a model: tokens in a page, or 0 for a contiguous cache (default: 16)",              \
   .integer = &(serving).page_size},                                                                         \
  {"kv-format", "FORMAT", "of a model: the cache's format, such as fp8_e4m3 (default: the dtype)",           \
   .text = &(serving).kv_format},                                                                            \
  {"dtype", "TYPE", "of a model: f16, bf16 or f32 (default: f16 if the checkpoint is, else bf16)",           \
   .text = &(serving).dtype}
// clang-format on

// Replaces each config among the sources with its descriptions. It refuses options that no source takes.
bool import_sources(Arena *arena, attnc_source *sources, int count, ServingOptions serving,
                    attnc_error *error);
