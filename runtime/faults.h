// The fault word in words.
#pragma once

#include "runtime/error.h"

// Returns ATTNC_DEVICE_FAULT.
static inline attnc_status describe_faults(uint32_t faults, attnc_error *error) {
  static const struct {
    uint32_t bit;
    const char *cause;
  } causes[] = {
      {ATTNC_FAULT_PAGE, "a page id in `page_table` is outside the cache"},
      {ATTNC_FAULT_LENGTH, "a length in `kv_lens` is negative or past the capacity"},
      {ATTNC_FAULT_OFFSET,
       "an offset in `q_offsets`, `kv_starts`, `q_base` or `kv_base` is out of order or range"},
      {ATTNC_FAULT_INDEX, "an entry of `indices` is past its sequence"},
      {ATTNC_FAULT_STALE_WORK_LIST, "the work list was not prepared for this call"},
      {ATTNC_FAULT_HOST_BOUND, "a sequence exceeds `max_q_len` or `max_kv_len`"},
      {ATTNC_FAULT_SLOT, "an entry of `slots` is outside the cache"},
  };
  attnc_status status =
      set_error(error, ATTNC_DEVICE_FAULT, "the device met a bad value (fault word %#x)", faults);
  const char *separator = ":";
  for (size_t i = 0; i < sizeof causes / sizeof causes[0]; i++)
    if (faults & causes[i].bit) {
      extend_error(error, "%s %s", separator, causes[i].cause);
      separator = ";";
    }
  return status;
}
