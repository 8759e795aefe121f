#include "tools/attnc/failure.h"

#include <stdarg.h>
#include <stdio.h>

void set_failure(attnc_error *error, const char *format, ...) {
  // The arguments may quote the message that this one replaces.
  attnc_error failure = {.status = ATTNC_INVALID_ARGUMENT};
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(failure.message, sizeof failure.message, format, arguments);
  va_end(arguments);
  *error = failure;
}
