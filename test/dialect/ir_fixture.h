// A cmocka fixture: an empty module, an open host function and an open kernel.
#pragma once

#include "dialect/context.h"
#include "dialect/hw.h"

// clang-format off
#include <setjmp.h>
#include <stdarg.h>
#include <cmocka.h>
// clang-format on

typedef struct {
  Arena arena;
  MlirContext context;
  MlirModule module;
  Builder *host, *kernel;
  FILE *diagnostics;
  char *diagnostic_text;
  size_t diagnostic_size;
} IrFixture;

int ir_fixture_open(void **state);
int ir_fixture_close(void **state);
#define IR_TEST(test) cmocka_unit_test_setup_teardown(test, ir_fixture_open, ir_fixture_close)

// Closes both functions, verifies the module and prints it.
const char *ir_fixture_finish(IrFixture *f);
const char *ir_fixture_diagnostics(IrFixture *f);

int occurrences(const char *text, const char *part);
#define assert_contains(text, part)                                                                          \
  do {                                                                                                       \
    const char *whole = (text);                                                                              \
    if (!occurrences(whole, part))                                                                           \
      fail_msg("no \"%s\" in:\n%s", part, whole);                                                            \
  } while (0)
