#include "lowering/format.h"

#include "lowering/parts/numbers.h"

enum { BLOCK_ELEMENTS = 32, BLOCK_SCALE_BYTES = 2, AFFINE_BYTES = 4 };

// f16 constants, twice in a word. Below 2048, the low bits of 1024 + n are n itself.
enum { F16_1024 = 0x64006400, F16_SIXTEENTH = 0x2c002c00 };
static Value f16_minus_1024_minus(int n) { return const_i32((0xe400LL + n) * 0x10001); }
static Value f16_minus_64_minus(int n) { return const_i32((0xd400LL + 16LL * n) * 0x10001); }

static void unpack_int8(Builder *b, const Target *, Operand operand, Value word, Value *pairs) {
  Value biased = bit_xor(word, const_i32(0x80808080));
  for (int byte = 0; byte < 2; byte++) {
    if (operand == OPERAND_F16) {
      Value shifted = permute_bytes(b, biased, F16_1024, 0x5250 + 0x0101 * byte);
      pairs[byte] = pair_fma(b, operand, shifted, ones_of(operand), f16_minus_1024_minus(128));
    } else { // bf16 holds 128 + the low seven bits; the top bit decides between taking 128 or 256 away
      Value bytes = shr(word, 8 * byte);
      Value low = mask_and_set(b, bytes, 0x007f007f, 0x43004300);
      pairs[byte] =
          pair_fma(b, operand, low, ones_of(operand), mask_and_set(b, bytes, 0x00800080, 0xc300c300));
    }
  }
}

// Moves each byte's exponent and mantissa under the operand's own, then multiplies the biases' difference in.
static void widen_float8(Builder *b, int exponent_bits, Operand operand, Value word, Value *pairs) {
  int wide_exponent_bits = operand == OPERAND_F16 ? 5 : 8, shift = wide_exponent_bits - exponent_bits;
  int wide_bias = (1 << (wide_exponent_bits - 1)) - 1, bias = (1 << (exponent_bits - 1)) - 1;
  int64_t factor = (int64_t)(2 * wide_bias - bias) << (15 - wide_exponent_bits);
  for (int byte = 0; byte < 2; byte++) {
    Value top = shl(word, 8 - 8 * byte);
    Value magnitude = bit_and(shr(top, shift), 0x7f007f00 >> shift);
    Value number = bit_or(magnitude, bit_and(top, const_i32(0x80008000)));
    pairs[byte] = pair_fma(b, operand, number, const_i32(factor * 0x10001), const_i32(0x80008000));
  }
}

static bool converts_e4m3(const Target *target) { return target->sm >= hw_info(HW_UNPACK_E4M3)->first_sm; }

static void unpack_e4m3(Builder *b, const Target *target, Operand operand, Value word, Value *pairs) {
  if (operand == OPERAND_F16 && converts_e4m3(target))
    hw(b, UNPACK_E4M3, .in = {permute_bytes(b, word, 0, 0x3120)}, .out = pairs);
  else
    widen_float8(b, 4, operand, word, pairs);
}

static void unpack_e5m2(Builder *b, const Target *, Operand operand, Value word, Value *pairs) {
  if (operand == OPERAND_BF16)
    widen_float8(b, 5, operand, word, pairs);
  else
    for (int byte = 0; byte < 2; byte++)
      pairs[byte] = permute_bytes(b, word, 0, 0x2404 + 0x1010 * byte);
}

static void unpack_nibbles(Builder *b, int zero, Value word, Value *pairs) {
  for (int byte = 0; byte < 2; byte++, pairs += 2) {
    Value bytes = shr(word, 8 * byte);
    Value low = mask_and_set(b, bytes, 0x000f000f, F16_1024);
    Value high = mask_and_set(b, bytes, 0x00f000f0, F16_1024);
    pairs[0] = pair_fma(b, OPERAND_F16, low, ones_of(OPERAND_F16), f16_minus_1024_minus(zero));
    pairs[1] = pair_fma(b, OPERAND_F16, high, F16_SIXTEENTH, f16_minus_64_minus(zero));
  }
}

static void unpack_int4(Builder *b, const Target *, Operand, Value word, Value *pairs) {
  unpack_nibbles(b, 0, word, pairs);
}

static void unpack_q4(Builder *b, const Target *, Operand, Value word, Value *pairs) {
  unpack_nibbles(b, 8, word, pairs);
}

static const FormatInfo formats[FORMAT_COUNT] = {
    [FORMAT_F16] = {ATTNC_F16, 16, COEFFICIENTS_NONE, OPERAND_F16, 1, false, nullptr, encode_plain},
    [FORMAT_BF16] = {ATTNC_BF16, 16, COEFFICIENTS_NONE, OPERAND_BF16, 1, false, nullptr, encode_plain},
    [FORMAT_F32] = {ATTNC_F32, 32, COEFFICIENTS_NONE, OPERAND_BF16, 3, false, nullptr, encode_plain},
    [FORMAT_INT8] = {ATTNC_I8, 8, COEFFICIENTS_SCALE_BESIDE, OPERAND_F16, 1, false, unpack_int8,
                     encode_scaled},
    [FORMAT_FP8_E4M3] = {ATTNC_F8_E4M3, 8, COEFFICIENTS_SCALE_BESIDE, OPERAND_F16, 1, false, unpack_e4m3,
                         encode_scaled},
    [FORMAT_FP8_E5M2] = {ATTNC_F8_E5M2, 8, COEFFICIENTS_SCALE_BESIDE, OPERAND_F16, 1, false, unpack_e5m2,
                         encode_scaled},
    [FORMAT_FP8_AFFINE] = {ATTNC_F8_E4M3, 8, COEFFICIENTS_AFFINE_BESIDE, OPERAND_F16, 1, false, unpack_e4m3,
                           encode_scaled},
    [FORMAT_INT4] = {ATTNC_U8, 4, COEFFICIENTS_AFFINE_HEADER, OPERAND_F16, 1, false, unpack_int4,
                     encode_int4},
    [FORMAT_Q8_0] = {ATTNC_U8, 8, COEFFICIENTS_BLOCK_SCALE, OPERAND_F16, 1, false, unpack_int8, encode_q8},
    [FORMAT_Q4_0] = {ATTNC_U8, 4, COEFFICIENTS_BLOCK_SCALE, OPERAND_F16, 1, true, unpack_q4, encode_q4},
    [FORMAT_FP8_MLA] = {ATTNC_U8, 8, COEFFICIENTS_GROUP_SCALES, OPERAND_F16, 1, false, unpack_e4m3,
                        encode_mla},
};

const FormatInfo *format_info(FormatKind kind) { return &formats[kind]; }

bool format_widens_directly(const Target *target, Format format) {
  return formats[format.kind].unpack == unpack_e4m3 && converts_e4m3(target);
}

void format_widen(Builder *b, const Target *target, Format format, Value word, Value *pairs) {
  const FormatInfo *info = &formats[format.kind];
  if (format_widens_directly(target, format))
    hw(b, UNPACK_E4M3, .in = {word}, .out = pairs);
  else
    info->unpack(b, target, info->operand, permute_bytes(b, word, 0, 0x3120), pairs);
}

attnc_dtype tensor_dtype(Dtype dtype) {
  static const attnc_dtype dtypes[DTYPE_COUNT] = {[DTYPE_BOOL] = ATTNC_BOOL, [DTYPE_I32] = ATTNC_I32,
                                                  [DTYPE_I64] = ATTNC_I64,   [DTYPE_F16] = ATTNC_F16,
                                                  [DTYPE_BF16] = ATTNC_BF16, [DTYPE_F32] = ATTNC_F32};
  return dtypes[dtype];
}

// The bytes of coefficients in front of an element.
static int coefficient_bytes_before(Format format, int element) {
  switch (formats[format.kind].coefficients) {
  case COEFFICIENTS_AFFINE_HEADER:
    return format.groups * AFFINE_BYTES;
  case COEFFICIENTS_BLOCK_SCALE:
    return (element / BLOCK_ELEMENTS + 1) * BLOCK_SCALE_BYTES;
  default:
    return 0;
  }
}

bool format_in_tail(Format format, int element) {
  return formats[format.kind].coefficients == COEFFICIENTS_GROUP_SCALES && element >= MLA_LATENT;
}

Operand format_operand(Format format, int element) {
  return format_in_tail(format, element) ? OPERAND_BF16 : formats[format.kind].operand;
}

static int tail_offset(int element) { return MLA_TAIL_AT + 2 * (element - MLA_LATENT); }

Storage format_storage(const Fields *fields, Format format, int dim) {
  const FormatInfo *info = &formats[format.kind];
  bool affine = info->coefficients == COEFFICIENTS_AFFINE_BESIDE;
  int row_bytes = format_in_tail(format, dim)
                      ? tail_offset(dim)
                      : dim * info->bits / 8 + coefficient_bytes_before(format, dim - 1);
  return (Storage){
      .dtype = info->dtype,
      .row_extent = format_is_packed(format) ? row_bytes : dim,
      .row_bytes = row_bytes,
      .alignment = int_alignment(row_bytes, VECTOR_BYTES),
      .has_scales = affine || info->coefficients == COEFFICIENTS_SCALE_BESIDE,
      .scale_dtype = affine ? ATTNC_I32 : tensor_dtype(fields->scale_dtype),
      .scale_bytes = affine ? AFFINE_BYTES : dtype_bytes(fields->scale_dtype),
      .scaling = fields->kv_scaling,
  };
}

bool format_is_packed(Format format) { return formats[format.kind].dtype == ATTNC_U8; }

int format_unit_elements(Format format) { return 8 * VECTOR_BYTES / int_min(formats[format.kind].bits, 16); }

int format_unit_offset(Format format, int unit) {
  int element = unit * format_unit_elements(format);
  if (format_in_tail(format, element))
    return tail_offset(element);
  return element * formats[format.kind].bits / 8 + coefficient_bytes_before(format, element);
}

int format_element(Format format, int unit, int pair) {
  int place = formats[format.kind].halves_apart ? pair / 2 + pair % 2 * (BLOCK_ELEMENTS / 2) : pair;
  return unit * format_unit_elements(format) + place;
}

int format_halfword_step(Format format) {
  return format_unit_elements(format) / (formats[format.kind].halves_apart ? 16 : 8);
}

int format_group_elements(Format format, int dim) {
  switch (formats[format.kind].coefficients) {
  case COEFFICIENTS_AFFINE_BESIDE:
    return dim;
  case COEFFICIENTS_AFFINE_HEADER:
    return dim / format.groups;
  case COEFFICIENTS_BLOCK_SCALE:
    return BLOCK_ELEMENTS;
  case COEFFICIENTS_GROUP_SCALES:
    return MLA_GROUP;
  default:
    return 0;
  }
}

int format_coefficient_step(Format format) {
  const FormatInfo *info = &formats[format.kind];
  return info->coefficients == COEFFICIENTS_BLOCK_SCALE ? BLOCK_SCALE_BYTES + BLOCK_ELEMENTS * info->bits / 8
                                                        : AFFINE_BYTES;
}
