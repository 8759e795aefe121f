// Descriptions for tests.
#pragma once

#include "frontend/description.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

// The diagnostics, which are "" if the text is accepted. The file is called "t.attn".
const char *parse_text(Arena *arena, const char *text, size_t length, Descriptions *descriptions);
// The first block of a text that must be accepted.
const Description *parse_valid(Arena *arena, const char *text);
void assert_mentions(const char *text, const char *part);

// A test's state is an arena.
int arena_setup(void **state);
int arena_teardown(void **state);
#define ARENA_TEST(test) cmocka_unit_test_setup_teardown(test, arena_setup, arena_teardown)
