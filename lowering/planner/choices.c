#include "lowering/planner/choices.h"

#include "dialect/context.h"

#include <stdlib.h>
#include <string.h>

Choices choices_parse(Arena *arena, MlirLocation location, const char *text) {
  Choices choices = {.location = location, .items = ARENA_NEW(arena, Choice, strlen(text) + 1), .ok = true};
  char *rest = arena_format(arena, "%s", text), *place = NULL;
  for (char *entry = strtok_r(rest, ", ", &place); entry; entry = strtok_r(NULL, ", ", &place)) {
    char *equals = strchr(entry, '='), *end = NULL;
    long value = equals ? strtol(equals + 1, &end, 10) : 0;
    if (!equals || end == equals + 1 || *end) {
      choices.ok = report_error(location, "the plan choice '%s' is not NAME=INTEGER", entry);
      continue;
    }
    *equals = '\0';
    // A description is also compiled apart from the others of its bundle, whose kernels these may name.
    choices.items[choices.count++] =
        (Choice){entry, value, .known = strncmp(entry, "thrift.", strlen("thrift.")) == 0};
  }
  return choices;
}

int chosen(Choices *choices, const char *part, const char *name, Allowed allowed, int otherwise) {
  size_t length = strlen(part);
  for (Choice *choice = choices->items; choice < choices->items + choices->count; choice++) {
    if (strncmp(choice->name, part, length) != 0 || choice->name[length] != '.' ||
        strcmp(choice->name + length + 1, name) != 0)
      continue;
    long value = choice->value;
    if (value >= allowed.least && value <= allowed.most &&
        (allowed.step < 0 ? value & (value - 1) : value % allowed.step) == 0)
      otherwise = (int)value;
    else if (!choice->known && allowed.step < 0)
      choices->ok = report_error(choices->location, "%s must be a power of two from %d to %d", choice->name,
                                 allowed.least, allowed.most);
    else if (!choice->known)
      choices->ok = report_error(choices->location, "%s must be from %d to %d, in steps of %d", choice->name,
                                 allowed.least, allowed.most, allowed.step);
    choice->known = true;
  }
  return otherwise;
}

bool choices_finish(Choices *choices) {
  for (const Choice *choice = choices->items; choice < choices->items + choices->count; choice++)
    if (!choice->known)
      choices->ok = report_error(choices->location, "no plan here has the choice '%s'", choice->name);
  return choices->ok;
}
