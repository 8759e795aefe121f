// A user's choices that replace the planner's, as "decode.stages=4,prefill.keys=128".
#pragma once

#include "support/arena.h"

#include <mlir-c/IR.h>
#include <stdbool.h>

typedef struct {
  const char *name;
  long value;
  bool known;
} Choice;

typedef struct {
  MlirLocation location;
  Choice *items;
  int count;
  bool ok;
} Choices;

Choices choices_parse(Arena *arena, MlirLocation location, const char *text);

typedef struct {
  int least, most;
  int step; // -1: powers of two
} Allowed;

// The value given for `part.name`, or `otherwise`. A value that is not allowed is reported.
int chosen(Choices *choices, const char *part, const char *name, Allowed allowed, int otherwise);
// Reports the choices that no plan asked for.
bool choices_finish(Choices *choices);
