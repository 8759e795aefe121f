// Opens, loads and launches any bytes as a bundle. test/runtime/format1.attnb is a seed for its corpus.
#include "test/runtime/recorder.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  exercise_damaged_bundle(bytes, size);
  return 0;
}
