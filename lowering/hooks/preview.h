// A description's mask and its ranges of keys, as the passes leave them, for the host to evaluate.
#pragma once

#include "dialect/attn.h"
#include "lowering/hooks.h"

typedef struct MaskPreview {
  HookFacts facts;
  AttnFunction mask, ranges; // each range gives its first key and its end
} MaskPreview;

bool preview_mask(Arena *arena, const Description *description, FILE *diagnostics, MaskPreview *preview);
