// Whatever the reader accepts must lie within the file and be writable again.
#include "tools/attnc/safetensors.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Arena arena = {0};
  Tensors tensors;
  attnc_error error;
  if (safetensors_parse(&arena, "fuzz", (Bytes){(const char *)data, size}, &tensors, &error)) {
    size_t bytes = 0;
    for (int i = 0; i < tensors.count; i++)
      bytes += dense_bytes(&tensors.items[i]);
    if (bytes > size || !safetensors_write("/dev/null", tensors, &error))
      abort();
  } else if (!*error.message) {
    abort();
  }
  arena_free(&arena);
  return 0;
}
