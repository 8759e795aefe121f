// The cache formats, each in its owner's byte layout. docs/formats.md draws them.
#include "kernels_ref/reference.h"

#include "runtime/dtype.h"

#include <math.h>
#include <string.h>

enum { HALF_BYTES = 2, AFFINE_BYTES = 4 };
enum { GGML_BLOCK = 32, Q8_BYTES = HALF_BYTES + GGML_BLOCK, Q4_BYTES = HALF_BYTES + GGML_BLOCK / 2 };
enum {
  MLA_LATENT = 512,
  MLA_TILE = 128,
  MLA_ROTARY = 64,
  MLA_SCALES_AT = MLA_LATENT,
  MLA_ROTARY_AT = MLA_SCALES_AT + 16
};
enum { INT8_LARGEST = 127, E4M3_LARGEST = 448, E5M2_LARGEST = 57344, NIBBLE_LARGEST = 15 };

// real = stored * scale + shift
typedef struct {
  double scale, shift;
} Affine;

static const Affine unscaled = {1, 0};

typedef struct {
  double least, most;
} Range;

static const struct {
  attnc_dtype dtype;
  double largest; // of a format with scales beside it
} elements[FORMAT_COUNT] = {
    [FORMAT_F16] = {ATTNC_F16, 0},
    [FORMAT_BF16] = {ATTNC_BF16, 0},
    [FORMAT_F32] = {ATTNC_F32, 0},
    [FORMAT_INT8] = {ATTNC_I8, INT8_LARGEST},
    [FORMAT_FP8_E4M3] = {ATTNC_F8_E4M3, E4M3_LARGEST},
    [FORMAT_FP8_E5M2] = {ATTNC_F8_E5M2, E5M2_LARGEST},
    [FORMAT_FP8_AFFINE] = {ATTNC_F8_E4M3, E4M3_LARGEST},
    [FORMAT_INT4] = {ATTNC_U8, 0},
    [FORMAT_Q8_0] = {ATTNC_U8, 0},
    [FORMAT_Q4_0] = {ATTNC_U8, 0},
    [FORMAT_FP8_MLA] = {ATTNC_U8, 0},
};

static int row_extent(Format format, int dim) {
  switch (format.kind) {
  case FORMAT_INT4:
    return format.groups * AFFINE_BYTES + dim / 2;
  case FORMAT_Q8_0:
    return dim / GGML_BLOCK * Q8_BYTES;
  case FORMAT_Q4_0:
    return dim / GGML_BLOCK * Q4_BYTES;
  case FORMAT_FP8_MLA:
    return MLA_ROTARY_AT + MLA_ROTARY * HALF_BYTES;
  default:
    return dim;
  }
}

ReferenceStorage reference_storage(const Fields *fields, Format format, int dim) {
  attnc_dtype dtype = elements[format.kind].dtype;
  int64_t extent = row_extent(format, dim);
  return (ReferenceStorage){
      dtype, extent, extent * element_type_bytes(dtype), elements[format.kind].largest > 0,
      format.kind == FORMAT_FP8_AFFINE ? ATTNC_I32 : reference_dtype(fields->scale_dtype)};
}

static Affine load_affine(const uint8_t *word) {
  return (Affine){element_load(ATTNC_F16, word), element_load(ATTNC_F16, word + HALF_BYTES)};
}

static Affine load_scale(attnc_dtype dtype, const void *scale) {
  return dtype == ATTNC_I32 ? load_affine(scale) : (Affine){element_load(dtype, scale), 0};
}

// Returns it as it was rounded. An i32 is a pair of f16.
static Affine store_scale(attnc_dtype dtype, uint8_t *scale, Affine affine) {
  element_store(dtype == ATTNC_I32 ? ATTNC_F16 : dtype, scale, affine.scale);
  if (dtype == ATTNC_I32)
    element_store(ATTNC_F16, scale + HALF_BYTES, affine.shift);
  return load_scale(dtype, scale);
}

static void decode_run(attnc_dtype dtype, const uint8_t *stored, int count, Affine affine, double *values) {
  for (int i = 0; i < count; i++, stored += element_type_bytes(dtype))
    values[i] = element_load(dtype, stored) * affine.scale + affine.shift;
}

static int nibble(const uint8_t *bytes, int byte, int high) {
  return bytes[byte] >> 4 * high & NIBBLE_LARGEST;
}

static void decode_int4(int groups, int dim, const uint8_t *row, double *values) {
  const uint8_t *nibbles = row + (ptrdiff_t)groups * AFFINE_BYTES;
  for (int first = 0; first < dim; first += dim / groups, row += AFFINE_BYTES) {
    Affine affine = load_affine(row);
    for (int i = first; i < first + dim / groups; i++)
      values[i] = nibble(nibbles, i / 2, i % 2) * affine.scale + affine.shift;
  }
}

static void decode_q4_block(const uint8_t *block, double *values) {
  double scale = element_load(ATTNC_F16, block);
  for (int i = 0; i < GGML_BLOCK; i++)
    values[i] = (nibble(block + HALF_BYTES, i % 16, i / 16) - 8) * scale;
}

static ptrdiff_t mla_scale_at(int element) {
  return MLA_SCALES_AT + element / MLA_TILE * (ptrdiff_t)sizeof(float);
}

void reference_decode_row(const Fields *fields, Format format, int dim, const void *row, const void *scale,
                          double *values) {
  const uint8_t *bytes = row;
  ReferenceStorage storage = reference_storage(fields, format, dim);
  switch (format.kind) {
  case FORMAT_INT4:
    decode_int4(format.groups, dim, bytes, values);
    break;
  case FORMAT_Q8_0:
    for (int i = 0; i < dim; i += GGML_BLOCK, bytes += Q8_BYTES)
      decode_run(ATTNC_I8, bytes + HALF_BYTES, GGML_BLOCK, load_scale(ATTNC_F16, bytes), values + i);
    break;
  case FORMAT_Q4_0:
    for (int i = 0; i < dim; i += GGML_BLOCK, bytes += Q4_BYTES)
      decode_q4_block(bytes, values + i);
    break;
  case FORMAT_FP8_MLA:
    for (int i = 0; i < MLA_LATENT; i += MLA_TILE)
      decode_run(ATTNC_F8_E4M3, bytes + i, MLA_TILE, load_scale(ATTNC_F32, bytes + mla_scale_at(i)),
                 values + i);
    decode_run(ATTNC_BF16, bytes + MLA_ROTARY_AT, MLA_ROTARY, unscaled, values + MLA_LATENT);
    break;
  default:
    decode_run(storage.dtype, bytes, dim,
               storage.has_scales ? load_scale(storage.scale_dtype, scale) : unscaled, values);
  }
}

static Range range_of(const double *values, int count) {
  Range range = {values[0], values[0]};
  for (int i = 1; i < count; i++)
    range = (Range){fmin(range.least, values[i]), fmax(range.most, values[i])};
  return range;
}

static double absmax(const double *values, int count) {
  Range range = range_of(values, count);
  return fmax(fabs(range.least), fabs(range.most));
}

static double quantise(double value, Affine affine) {
  return affine.scale == 0 ? 0 : (value - affine.shift) / affine.scale;
}

// Integers saturate as they are stored. `largest` does it for floats, unless it is 0.
static void encode_run(attnc_dtype dtype, double largest, const double *values, int count, Affine affine,
                       uint8_t *stored) {
  for (int i = 0; i < count; i++, stored += element_type_bytes(dtype)) {
    double value = quantise(values[i], affine);
    bool saturates = dtype != ATTNC_I8 && largest > 0 && fabs(value) > largest;
    element_store(dtype, stored, saturates ? copysign(largest, value) : value);
  }
}

static void set_nibble(uint8_t *bytes, int byte, int high, double value) {
  bytes[byte] |= (uint8_t)((int)fmin(fmax(value, 0), NIBBLE_LARGEST) << 4 * high);
}

static void encode_int4(int groups, int dim, const double *values, uint8_t *row) {
  uint8_t *nibbles = memset(row + (ptrdiff_t)groups * AFFINE_BYTES, 0, (size_t)dim / 2);
  for (int first = 0; first < dim; first += dim / groups, row += AFFINE_BYTES) {
    Range range = range_of(values + first, dim / groups);
    Affine affine =
        store_scale(ATTNC_I32, row, (Affine){(range.most - range.least) / NIBBLE_LARGEST, range.least});
    for (int i = first; i < first + dim / groups; i++)
      set_nibble(nibbles, i / 2, i % 2, nearbyint(quantise(values[i], affine)));
  }
}

// ggml works in f32, and multiplies by the reciprocal of the scale as it was before rounding to f16.
static float store_ggml_scale(uint8_t *block, float scale) {
  element_store(ATTNC_F16, block, scale);
  return scale == 0 ? 0 : 1 / scale;
}

static void encode_q8_block(const double *values, uint8_t *block) {
  float reciprocal = store_ggml_scale(block, (float)absmax(values, GGML_BLOCK) / INT8_LARGEST);
  for (int i = 0; i < GGML_BLOCK; i++)
    element_store(ATTNC_I8, block + HALF_BYTES + i, roundf((float)values[i] * reciprocal));
}

static void encode_q4_block(const double *values, uint8_t *block) {
  double extreme = 0;
  for (int i = 0; i < GGML_BLOCK; i++)
    if (fabs(values[i]) > fabs(extreme))
      extreme = values[i];
  float reciprocal = store_ggml_scale(block, (float)extreme / -8);
  uint8_t *nibbles = memset(block + HALF_BYTES, 0, GGML_BLOCK / 2);
  for (int i = 0; i < GGML_BLOCK; i++) {
    float scaled = (float)values[i] * reciprocal;
    set_nibble(nibbles, i % 16, i / 16, floorf(scaled + 8.5F));
  }
}

static void encode_mla(const double *values, uint8_t *row) {
  for (int i = 0; i < MLA_LATENT; i += MLA_TILE) {
    Affine affine = store_scale(ATTNC_F32, row + mla_scale_at(i),
                                (Affine){absmax(values + i, MLA_TILE) / E4M3_LARGEST, 0});
    encode_run(ATTNC_F8_E4M3, E4M3_LARGEST, values + i, MLA_TILE, affine, row + i);
  }
  encode_run(ATTNC_BF16, 0, values + MLA_LATENT, MLA_ROTARY, unscaled, row + MLA_ROTARY_AT);
}

static Affine token_scale(FormatKind kind, const double *values, int dim) {
  if (kind != FORMAT_FP8_AFFINE)
    return (Affine){absmax(values, dim) / elements[kind].largest, 0};
  Range range = range_of(values, dim);
  return (Affine){(range.most - range.least) / 2 / E4M3_LARGEST, (range.most + range.least) / 2};
}

void reference_encode_row(const Fields *fields, Format format, int dim, const double *values, void *row,
                          void *scale) {
  uint8_t *bytes = row;
  ReferenceStorage storage = reference_storage(fields, format, dim);
  switch (format.kind) {
  case FORMAT_INT4:
    encode_int4(format.groups, dim, values, bytes);
    break;
  case FORMAT_Q8_0:
    for (int i = 0; i < dim; i += GGML_BLOCK, bytes += Q8_BYTES)
      encode_q8_block(values + i, bytes);
    break;
  case FORMAT_Q4_0:
    for (int i = 0; i < dim; i += GGML_BLOCK, bytes += Q4_BYTES)
      encode_q4_block(values + i, bytes);
    break;
  case FORMAT_FP8_MLA:
    encode_mla(values, bytes);
    break;
  default:
    if (storage.has_scales && fields->kv_scaling == SCALING_TOKEN)
      store_scale(storage.scale_dtype, scale, token_scale(format.kind, values, dim));
    encode_run(storage.dtype, elements[format.kind].largest, values, dim,
               storage.has_scales ? load_scale(storage.scale_dtype, scale) : unscaled, bytes);
  }
}

double reference_tolerance(const Fields *fields) {
  FormatKind k = fields->k_format.kind, v = fields->v_format.kind;
  if (fields->dtype == DTYPE_BF16 || fields->out_dtype == DTYPE_BF16 || k == FORMAT_BF16 || v == FORMAT_BF16)
    return 5e-3;
  bool all_f32 =
      fields->dtype == DTYPE_F32 && fields->out_dtype == DTYPE_F32 && k == FORMAT_F32 && v == FORMAT_F32;
  return all_f32 ? 2e-5 : 1e-3;
}
