// Lets a model's config.json stand wherever descriptions may.
#pragma once

#include "attnc_compiler.h"
#include "frontend/import.h"

// Replaces a config with the descriptions of its model, and leaves any other source as it is.
bool import_if_config(Arena *arena, attnc_source *source, ImportOptions options, FILE *diagnostics);
