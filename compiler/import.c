#include "compiler/import.h"

#include "support/text.h"

#include <string.h>

static bool import_source(Arena *arena, attnc_source *source, ImportOptions options, FILE *diagnostics) {
  ImportedModel model;
  if (!import_model(arena, source->name, source->text, source->length, options, diagnostics, &model))
    return false;
  *source = (attnc_source){model.file, model.text, strlen(model.text)};
  return true;
}

bool import_if_config(Arena *arena, attnc_source *source, ImportOptions options, FILE *diagnostics) {
  return !is_model_config(source->name, source->text, source->length) ||
         import_source(arena, source, options, diagnostics);
}

attnc_status attnc_import(const attnc_source *config, const attnc_import_options *options,
                          attnc_output *output) {
  if (output)
    *output = (attnc_output){0};
  if (!output || !config || !config->name || !config->text)
    return ATTNC_INVALID_ARGUMENT;
  ImportOptions chosen = {0};
  if (options)
    chosen = (ImportOptions){options->tp, options->page_size, options->kv_format, options->dtype};
  Arena arena = {0};
  Text diagnostics;
  attnc_source source = *config;
  attnc_status status = ATTNC_COMPILE_ERROR;
  if (import_source(&arena, &source, chosen, text_open(&diagnostics))) {
    *output = (attnc_output){.bytes = strdup(source.text), .size = source.length};
    status = output->bytes ? ATTNC_OK : ATTNC_OUT_OF_MEMORY;
  }
  (void)fclose(diagnostics.stream);
  output->diagnostics = diagnostics.bytes;
  arena_free(&arena);
  return status;
}
