#include "kernels_ref/dropout.h"

#include <math.h>

void reference_philox(uint32_t words[4], uint64_t key) {
  for (uint32_t round = 0; round < 10; round++) {
    uint64_t first = (uint64_t)words[0] * 0xD2511F53U, second = (uint64_t)words[2] * 0xCD9E8D57U;
    words[0] = (uint32_t)(second >> 32) ^ words[1] ^ ((uint32_t)key + round * 0x9E3779B9U);
    words[1] = (uint32_t)second;
    words[2] = (uint32_t)(first >> 32) ^ words[3] ^ ((uint32_t)(key >> 32) + round * 0xBB67AE85U);
    words[3] = (uint32_t)first;
  }
}

// One block covers the eight of 32 keys that one thread of a tensor-core tile holds.
bool reference_keeps(double probability, uint64_t seed, uint64_t offset, int64_t row, int64_t key) {
  uint32_t words[4] = {(uint32_t)(4 * (key / 32) + key % 8 / 2), (uint32_t)row, (uint32_t)offset,
                       (uint32_t)(offset >> 32)};
  reference_philox(words, seed);
  uint32_t draw = words[key % 32 / 8] >> 16 * (key % 2) & 0xffff;
  return draw >= round(probability * 65536);
}
