// Any bytes are refused with a message, or give blocks whose stored text parses to itself.
#include "test/frontend/parsing.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Arena arena = {0};
  Descriptions descriptions = {0};
  parse_text(&arena, (const char *)data, size, &descriptions);
  for (int i = 0; i < descriptions.count; i++) {
    const Description *description = &descriptions.items[i];
    if (description->mask->type != EXPR_BOOL || description->score->type != EXPR_REAL ||
        strcmp(parse_valid(&arena, description->text)->text, description->text) != 0)
      abort();
  }
  arena_free(&arena);
  return 0;
}
