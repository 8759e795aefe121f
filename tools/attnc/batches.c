#include "tools/attnc/batches.h"

bool batches_parse(Arena *arena, Batches *batches, attnc_error *error) {
  batches->specs = ARENA_NEW(arena, BatchSpec, batches->texts.count);
  for (int i = 0; i < batches->texts.count; i++)
    if (!batch_spec_parse(arena, batches->texts.items[i], &batches->specs[i], error))
      return false;
  return true;
}

bool batches_suit(const Batches *batches, const Description *description, attnc_error *error) {
  return !description->fields.topk || batches->topk ||
         FAIL(error, "%s selects its keys, so it needs --topk", description->fields.name);
}

const Case *batches_case(Arena *arena, const Batches *batches, int index, const Description *description) {
  return case_generate(arena, description,
                       (CaseOptions){1, SIZE_LARGE, batches->specs[index], (int)batches->splits,
                                     (int)batches->topk, .plain = true});
}
