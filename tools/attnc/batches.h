// The batches that `attnc bench` and `attnc tune` time.
#pragma once

#include "tools/attnc/cases/case.h"
#include "tools/attnc/command.h"

typedef struct {
  Words texts;
  BatchSpec *specs;
  int64_t splits, topk;
} Batches;

// The rows of an option table that give them.
#define BATCH_OPTIONS(batches)                                                                               \
  {"batch", "SPEC", "groups of sequences x queries x keys, as in 63x1x512,1x1x65536; may be repeated",       \
   .required = true, .words = &(batches).texts},                                                             \
      {"splits",                                                                                             \
       "N",                                                                                                  \
       "split every sequence's keys this many ways; for a merge, its parts",                                 \
       .integer = &(batches).splits,                                                                         \
       .min = 1,                                                                                             \
       .max = 1024},                                                                                         \
      {"topk",   "N",           "keys for each query, with select = topk", .integer = &(batches).topk,       \
       .min = 1, .max = 1 << 20}

bool batches_parse(Arena *arena, Batches *batches, attnc_error *error);
bool batches_suit(const Batches *batches, const Description *description, attnc_error *error);
const Case *batches_case(Arena *arena, const Batches *batches, int index, const Description *description);
