// Cache formats: how each one is stored, and how it becomes operands of the tensor cores.
//
// A row's elements lie in *units* of 16 bytes (32 for f32). Unpacking works on a word made of any two
// halfwords of units, and gives pairs of 16-bit numbers, each pair with one element of either halfword.
// Elements are never put back in order: format_element says where each came from.
#pragma once

#include "dialect/target.h"
#include "frontend/description.h"
#include "lowering/encoding.h"
#include "runtime/include/attnc.h"

enum { MAX_UNPACKED_PAIRS = 4 };
// A row of fp8_mla: MLA_LATENT numbers in groups, each group's scale, and a *tail* of bf16 elements that have
// none. A unit of the tail has as many elements as the others, and so twice their bytes.
enum {
  MLA_LATENT = 512,
  MLA_GROUP = 128,
  MLA_GROUPS = MLA_LATENT / MLA_GROUP,
  MLA_TAIL_AT = MLA_LATENT + 4 * MLA_GROUPS
};

// What turns a stored number into its value.
typedef enum {
  COEFFICIENTS_NONE,
  COEFFICIENTS_SCALE_BESIDE,  // a scale in a tensor beside the cache
  COEFFICIENTS_AFFINE_BESIDE, // a word of f16 scale and shift in such a tensor
  COEFFICIENTS_AFFINE_HEADER, // such a word for each group, at the head of the row
  COEFFICIENTS_BLOCK_SCALE,   // an f16 scale in front of every 32 elements
  COEFFICIENTS_GROUP_SCALES,  // f32 scales between the numbers and the tail
} Coefficients;

typedef struct {
  attnc_dtype dtype;
  int bits; // of one element
  Coefficients coefficients;
  Operand operand; // holds every stored number but a tail's exactly, as a sum of `terms`
  int terms;
  bool halves_apart; // a byte's high nibble is 16 elements after its low one
  // nullptr where the stored bits are the operand, and for f32. An 8-bit format gives either operand type.
  void (*unpack)(Builder *b, const Target *target, Operand operand, Value word, Value *pairs);
  void (*encode)(const NewRow *row);
} FormatInfo;

const FormatInfo *format_info(FormatKind kind);
// Unpacks four bytes so that each pair holds elements of neighbouring bytes.
void format_widen(Builder *b, const Target *target, Format format, Value word, Value *pairs);
// Whether that costs less than `unpack`. Streaming then reads K so, and Q in the same order.
bool format_widens_directly(const Target *target, Format format);

typedef struct {
  attnc_dtype dtype; // of the cache tensor
  int row_extent;    // of its last axis
  int row_bytes;
  int alignment;   // that bases and strides have
  bool has_scales; // in a tensor beside the cache
  attnc_dtype scale_dtype;
  int scale_bytes;
  Scaling scaling;
} Storage;

// Of a cache whose rows hold `dim` elements.
Storage format_storage(const Fields *fields, Format format, int dim);
attnc_dtype tensor_dtype(Dtype dtype);

// Coefficients lie among the elements, so units need not be aligned.
bool format_is_packed(Format format);
int format_unit_elements(Format format);
bool format_in_tail(Format format, int element);
Operand format_operand(Format format, int element);
int format_unit_offset(Format format, int unit);
// Pair `pair` of halfword h of a unit is the row's element format_element(...) + h * format_halfword_step.
int format_element(Format format, int unit, int pair);
int format_halfword_step(Format format);
// How many elements share coefficients that are applied in registers; 0 if the format has none such.
int format_group_elements(Format format, int dim);
// The bytes from one group's coefficients to the next's.
int format_coefficient_step(Format format);
