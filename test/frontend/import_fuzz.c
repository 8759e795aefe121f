// Any bytes are refused with a message, or give every layer a description that lists it.
#include "frontend/import.h"
#include "support/text.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool lists(const Description *description, int layer) {
  for (int i = 0; i < description->layer_count; i++)
    if (description->layers[i] == layer)
      return true;
  return false;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Arena arena = {0};
  Text diagnostics;
  ImportedModel model;
  ImportOptions options = {.tp = (int)(size % 3)};
  bool imported =
      import_model(&arena, "config.json", (const char *)data, size, options, text_open(&diagnostics), &model);
  if (imported != !*text_close(&diagnostics, &arena))
    abort();
  for (int layer = 0; imported && layer < model.layer_count; layer++)
    if (!lists(&model.descriptions.items[model.layer_kernels[layer]], layer))
      abort();
  arena_free(&arena);
  return 0;
}
