#include "kernels_ref/reference.h"

#include <math.h>
#include <string.h>

// A float of at most 16 bits. Without infinities, as in e4m3, only the last code is NaN.
typedef struct {
  int exponent_bits, fraction_bits;
  bool has_infinity;
} SmallFloat;

static SmallFloat small_float(attnc_dtype dtype) {
  switch (dtype) {
  case ATTNC_F16:
    return (SmallFloat){5, 10, true};
  case ATTNC_BF16:
    return (SmallFloat){8, 7, true};
  case ATTNC_F8_E5M2:
    return (SmallFloat){5, 2, true};
  default:
    return (SmallFloat){4, 3, false};
  }
}

static int sign_bit(SmallFloat type) { return 1 << (type.exponent_bits + type.fraction_bits); }
static int least_exponent(SmallFloat type) { return 2 - (1 << (type.exponent_bits - 1)); }
static int first_special(SmallFloat type) {
  return sign_bit(type) - (type.has_infinity ? 1 << type.fraction_bits : 1);
}

static double power_of_two(int exponent) {
  uint64_t bits = (uint64_t)(exponent + 1023) << 52;
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static double decode(SmallFloat type, int bits) {
  int code = bits & (sign_bit(type) - 1);
  int binade = int_max(0, (code >> type.fraction_bits) - 1);
  double magnitude = (code - (binade << type.fraction_bits)) *
                     power_of_two(least_exponent(type) + binade - type.fraction_bits);
  if (code >= first_special(type))
    magnitude = type.has_infinity && code == first_special(type) ? INFINITY : NAN;
  return bits & sign_bit(type) ? -magnitude : magnitude;
}

static int encode(SmallFloat type, double value) {
  if (isnan(value))
    return sign_bit(type) - 1;
  double magnitude = fmin(fabs(value), 0x1p200);
  int exponent = int_max(least_exponent(type), magnitude == 0 ? INT16_MIN : ilogb(magnitude));
  // Codes count up through the binades, so a fraction that rounds up carries into the exponent.
  int code = ((exponent - least_exponent(type)) << type.fraction_bits) +
             (int)nearbyint(magnitude * power_of_two(type.fraction_bits - exponent));
  return int_min(code, first_special(type)) | (signbit(value) ? sign_bit(type) : 0);
}

#define LOAD(type, element) (*(type *)memcpy(&(type){0}, element, sizeof(type)))
#define STORE(type, element, value) ((void)memcpy(element, &(type){(type)(value)}, sizeof(type)))

double element_load(attnc_dtype dtype, const void *element) {
  switch (dtype) {
  case ATTNC_BOOL:
    return LOAD(uint8_t, element) != 0;
  case ATTNC_U8:
    return LOAD(uint8_t, element);
  case ATTNC_I8:
    return LOAD(int8_t, element);
  case ATTNC_I32:
    return LOAD(int32_t, element);
  case ATTNC_I64:
    return (double)LOAD(int64_t, element);
  case ATTNC_F32:
    return LOAD(float, element);
  case ATTNC_F16:
  case ATTNC_BF16:
    return decode(small_float(dtype), LOAD(uint16_t, element));
  default:
    return decode(small_float(dtype), LOAD(uint8_t, element));
  }
}

static double round_within(double value, double least, double most) {
  return isnan(value) ? 0 : fmin(fmax(nearbyint(value), least), most);
}

void element_store(attnc_dtype dtype, void *element, double value) {
  switch (dtype) {
  case ATTNC_BOOL:
    STORE(uint8_t, element, value != 0);
    break;
  case ATTNC_U8:
    STORE(uint8_t, element, round_within(value, 0, UINT8_MAX));
    break;
  case ATTNC_I8:
    STORE(int8_t, element, round_within(value, INT8_MIN, INT8_MAX));
    break;
  case ATTNC_I32:
    STORE(int32_t, element, round_within(value, INT32_MIN, INT32_MAX));
    break;
  case ATTNC_I64:
    STORE(int64_t, element, round_within(value, -0x1p63, nextafter(0x1p63, 0)));
    break;
  case ATTNC_F32:
    STORE(float, element, value);
    break;
  case ATTNC_F16:
  case ATTNC_BF16:
    STORE(uint16_t, element, encode(small_float(dtype), value));
    break;
  default:
    STORE(uint8_t, element, encode(small_float(dtype), value));
  }
}

attnc_dtype reference_dtype(Dtype dtype) {
  static const attnc_dtype types[DTYPE_COUNT] = {ATTNC_BOOL, ATTNC_I32,  ATTNC_I64,
                                                 ATTNC_F16,  ATTNC_BF16, ATTNC_F32};
  return types[dtype];
}
