// Text as people save it, made uniform.
#pragma once

#include "frontend/description.h"

enum { MAX_SOURCE_BYTES = 1 << 22 };

// Whether the bytes can be a source at all. If not, it has printed why.
bool source_check(const char *file, const char *text, size_t length, FILE *diagnostics);
// A NUL-terminated copy in valid UTF-8, without a byte order mark and with '\n' for every line ending.
const char *source_clean(Arena *arena, const char *text, size_t length);
// In clean text. It stops at the end of the line.
const char *source_skip_characters(const char *text, int count);
