// Fills a caller's attnc_error.
#pragma once

#include "runtime/include/attnc.h"

#include <stdarg.h>
#include <stdio.h>

// Returns `status`. `error` may be NULL.
__attribute__((cold, format(printf, 3, 4))) static inline attnc_status
set_error(attnc_error *error, attnc_status status, const char *format, ...) {
  if (error) {
    va_list arguments;
    va_start(arguments, format);
    error->status = status;
    (void)vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
  }
  return status;
}
