// The operators that atomics and warp reductions share.
#pragma once

#include "dialect/hw.h"

static inline uint32_t atomic_combine(Atomic op, uint32_t old, uint32_t operand) {
  switch (op) {
  case ATOMIC_ADD:
    return old + operand;
  case ATOMIC_OR:
    return old | operand;
  case ATOMIC_MIN:
    return int_min((int32_t)old, (int32_t)operand);
  case ATOMIC_MAX:
    return int_max((int32_t)old, (int32_t)operand);
  case ATOMIC_WRAP:
    break;
  }
  return old >= operand ? 0 : old + 1;
}
