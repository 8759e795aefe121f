// How many sequences a case has, and how many queries and keys each.
#include "tools/attnc/cases/parts.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TOTAL = 1 << 28 };

static bool parse_group(const char **text, BatchGroup *group) {
  int *numbers[] = {&group->sequences, &group->queries, &group->keys};
  for (int i = 0; i < COUNT_OF(numbers); i++) {
    if (i && **text != 'x')
      return false;
    *text += i > 0;
    if (!isdigit((unsigned char)**text))
      return false;
    char *end;
    long long number = strtoll(*text, &end, 10);
    *numbers[i] = number > MAX_TOTAL ? MAX_TOTAL + 1 : (int)number;
    *text = end;
  }
  return **text == ',' || !**text;
}

bool batch_spec_parse(Arena *arena, const char *text, BatchSpec *spec, attnc_error *error) {
  *spec = (BatchSpec){.groups = ARENA_NEW(arena, BatchGroup, strlen(text) + 1)};
  int64_t sequences = 0, longest = 1;
  const char *at = text;
  do {
    BatchGroup *group = &spec->groups[spec->count++];
    if (!parse_group(&at, group))
      return FAIL(error, "--batch takes groups of SEQUENCESxQUERIESxKEYS, as in 3x1x300,1x200x700, not '%s'",
                  text);
    sequences += group->sequences;
    longest = int_max((int)longest, int_max(group->queries, group->keys));
    if (sequences * longest > MAX_TOTAL)
      return FAIL(error, "--batch %s is too large: its sequences times its greatest length pass %d", text,
                  MAX_TOTAL);
  } while (*at++);
  return true;
}

static void take_lengths(Case *c, BatchSpec spec) {
  for (int i = 0; i < spec.count; i++)
    c->batch += spec.groups[i].sequences;
  Sequence *next = c->sequences = ARENA_NEW(c->arena, Sequence, c->batch + 1);
  for (int i = 0; i < spec.count; i++)
    for (int j = 0; j < spec.groups[i].sequences; j++)
      *next++ = (Sequence){.q_len = spec.groups[i].queries, .kv_len = spec.groups[i].keys};
}

// Lengths at the edges of pages and tiles are where kernels go wrong.
static int awkward_length(Random *random, int most) {
  int length = random_int(random, 1, most);
  if (random_chance(random, 0.12))
    return random_int(random, 0, 2);
  int unit = RANDOM_PICK(random, int, 16, 64, 128);
  if (random_chance(random, 0.6) && unit <= most)
    length = int_max(length / unit, 1) * unit + random_int(random, -1, 1);
  return length;
}

typedef enum { DECODE, DRAFT, PROMPT, CHUNK, UNRELATED, MIXED } Style;

static Sequence draw_sequence(Random *random, Style style, int most_keys) {
  Sequence sequence = {.q_len = 1, .kv_len = awkward_length(random, most_keys)};
  if (style == MIXED && random_chance(random, 0.1))
    sequence.q_len = 0;
  else if (style == MIXED)
    style = RANDOM_PICK(random, Style, DECODE, DECODE, DECODE, DRAFT, PROMPT, CHUNK, UNRELATED);
  if (style == DRAFT)
    sequence.q_len = RANDOM_PICK(random, int, 2, 3, 4, 5, 8, 9, 16, 17);
  else if (style == PROMPT)
    sequence.q_len = sequence.kv_len;
  else if (style == CHUNK)
    sequence.q_len = awkward_length(random, sequence.kv_len);
  else if (style == UNRELATED)
    sequence.q_len = awkward_length(random, most_keys);
  return sequence;
}

// In multiplications; few rows cost as much as a tile of 16, and every key is generated.
static double cost(const Case *c) {
  const Fields *fields = c->fields;
  double products = 0;
  for (const Sequence *sequence = c->sequences; sequence < c->sequences + c->batch; sequence++)
    products +=
        fmax((double)sequence->q_len * fields->heads, 16.0 * fields->kv_heads) * (sequence->kv_len + 16);
  return products * (fields->head_dim + fields->value_dim);
}

static double budget_of(const Case *c) { return c->options.size == SIZE_LARGE ? 1.5e9 : 1.5e8; }

static void invent_lengths(Case *c) {
  Random *random = &c->random;
  bool large = c->options.size == SIZE_LARGE;
  double budget = budget_of(c);
  int most_sequences =
      large ? RANDOM_PICK(random, int, 1, 3, 8, 40, 300) : RANDOM_PICK(random, int, 1, 3, 5, 9);
  int most_keys =
      large ? RANDOM_PICK(random, int, 200, 1000, 5000, 40000) : RANDOM_PICK(random, int, 70, 200, 400, 900);
  Style style =
      RANDOM_PICK(random, Style, DECODE, DECODE, DRAFT, PROMPT, CHUNK, UNRELATED, MIXED, MIXED, MIXED);
  bool same_queries = style != MIXED && random_chance(random, 0.5);
  bool same_keys = same_queries && random_chance(random, style == PROMPT ? 1 : 0.3);
  c->sequences = ARENA_NEW(c->arena, Sequence, most_sequences + 1);
  if (random_chance(random, 0.01))
    return;
  // Most batches that come out tiny are drawn again.
  for (int redraws = random_chance(random, 0.9) ? 4 : 0; most_keys;) {
    c->batch = random_int(random, (most_sequences + 1) / 2, most_sequences);
    for (int i = 0; i < c->batch; i++) {
      c->sequences[i] = draw_sequence(random, style, most_keys);
      c->sequences[i].q_len = c->sequences[same_queries ? 0 : i].q_len;
      c->sequences[i].kv_len = c->sequences[same_keys ? 0 : i].kv_len;
    }
    if (cost(c) <= budget) {
      if (cost(c) > budget / 20 || !redraws--)
        break;
    } else if (random_chance(random, 0.3)) {
      most_sequences = int_max(most_sequences * 3 / 4, 1);
    } else {
      most_keys = most_keys * 7 / 8;
    }
  }
}

// Enough long decodes that reading their prefixes together pays, with a few other sequences among them.
static void invent_sharers(Case *c) {
  Random *random = &c->random;
  bool large = c->options.size == SIZE_LARGE;
  int most_keys =
      large ? RANDOM_PICK(random, int, 1000, 5000, 20000) : RANDOM_PICK(random, int, 400, 700, 1200);
  int least_keys = most_keys - RANDOM_PICK(random, int, 0, 40, most_keys / 3);
  double others = RANDOM_PICK(random, double, 0, 0, 0.2);
  c->batch = large ? RANDOM_PICK(random, int, 20, 70, 300) : RANDOM_PICK(random, int, 6, 12, 24, 40);
  c->sequences = ARENA_NEW(c->arena, Sequence, c->batch + 1);
  for (int i = 0; i < c->batch; i++)
    c->sequences[i] = random_chance(random, others)
                          ? draw_sequence(random, MIXED, most_keys / 4)
                          : (Sequence){1, random_int(random, least_keys, most_keys)};
  while (c->batch > 3 && cost(c) > 2 * budget_of(c))
    c->sequences[--c->batch] = (Sequence){0};
}

void draw_lengths(Case *c) {
  c->shares_pages = c->fields->page_size && case_varies(c, 0.4);
  if (c->options.batch.count)
    take_lengths(c, c->options.batch);
  else if (c->shares_pages && random_chance(&c->random, 0.8))
    invent_sharers(c);
  else
    invent_lengths(c);
  c->ragged = !c->batch || c->options.faulty || case_varies(c, 0.3);
  for (Sequence *sequence = c->sequences; sequence < c->sequences + c->batch; sequence++) {
    sequence->first_token = c->tokens;
    c->tokens += sequence->q_len;
    c->max_q_len = int_max(c->max_q_len, sequence->q_len);
    c->max_kv_len = int_max(c->max_kv_len, sequence->kv_len);
    c->ragged |= sequence->q_len != c->sequences[0].q_len;
  }
  c->sequences[c->batch].first_token = c->tokens;
  c->batch_axes = !c->ragged && c->fields->kind == OPERATION_ATTENTION && case_varies(c, 0.5);
  if (c->ragged && case_varies(c, 0.3))
    c->tokens += RANDOM_PICK(&c->random, int, 1, 2, 7, 40);
}
