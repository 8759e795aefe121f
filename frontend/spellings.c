#include "frontend/description.h"

const char *dtype_name(Dtype dtype) {
  static const char *const names[DTYPE_COUNT] = {"bool", "i32", "i64", "f16", "bf16", "f32"};
  return names[dtype];
}

int dtype_bytes(Dtype dtype) {
  static const int bytes[DTYPE_COUNT] = {1, 4, 8, 2, 2, 4};
  return bytes[dtype];
}

const char *format_name(FormatKind kind) {
  static const char *const names[FORMAT_COUNT] = {
      "f16", "bf16", "f32", "int8", "fp8_e4m3", "fp8_e5m2", "fp8_affine", "int4", "q8_0", "q4_0", "fp8_mla"};
  return names[kind];
}

const char *variable_name(Variable variable) {
  static const char *const names[VARIABLE_COUNT] = {"s",     "b",      "h",     "q_pos", "kv_pos",
                                                    "q_len", "kv_len", "q_idx", "token"};
  return names[variable];
}
