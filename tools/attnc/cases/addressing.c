// Where a case's keys lie in its cache, and the tensors that tell a kernel so.
#include "tools/attnc/cases/parts.h"

#include <string.h>

// Two sequences must not append to one page.
static int pages_to_share(const Case *c, int s) {
  const Sequence *sequence = &c->sequences[s];
  return int_max(sequence->kv_len - (c->fields->append ? sequence->q_len : 0), 0) / c->block_rows;
}

// Sequences fork from earlier ones in a random order, which makes groups, nested ones and unequal prefixes.
static void share_pages(Case *c) {
  int *order = ARENA_NEW(c->arena, int, c->batch), roots = RANDOM_PICK(&c->random, int, 1, 1, 2, 3, 8);
  random_order(&c->random, order, c->batch);
  int forks[] = {c->max_pages, random_int(&c->random, c->max_pages / 2, c->max_pages),
                 random_int(&c->random, 1, c->max_pages)};
  int fork_count = random_int(&c->random, 1, COUNT_OF(forks));
  for (int i = roots; i < c->batch; i++) {
    int child = order[i], parent = order[random_int(&c->random, 0, i - 1)];
    int pages = int_min(forks[random_int(&c->random, 0, fork_count - 1)],
                        int_min(pages_to_share(c, child), pages_to_share(c, parent)));
    memcpy(c->pages + (int64_t)child * c->max_pages, c->pages + (int64_t)parent * c->max_pages,
           (size_t)pages * sizeof *c->pages);
  }
}

static void map_pages(Case *c) {
  int page_size = c->fields->page_size;
  c->cache_row_axes = 2;
  c->block_rows = page_size;
  c->max_pages =
      int_ceil_div(c->max_kv_len, page_size) + (case_varies(c, 0.5) ? random_int(&c->random, 1, 9) : 0);
  c->cache_blocks = case_varies(c, 0.8) ? random_int(&c->random, 1, 4) : 0;
  for (int s = 0; s < c->batch; s++)
    c->cache_blocks += int_ceil_div(c->sequences[s].kv_len, page_size);
  int *unused = ARENA_NEW(c->arena, int, c->cache_blocks);
  random_order(&c->random, unused, c->cache_blocks);

  c->pages = ARENA_NEW(c->arena, int, (int64_t)c->batch * c->max_pages);
  for (int s = 0; s < c->batch; s++)
    for (int page = 0; page < int_ceil_div(c->sequences[s].kv_len, page_size); page++)
      c->pages[(int64_t)s * c->max_pages + page] = *unused++;
  if (c->shares_pages)
    share_pages(c);
}

// Each sequence has as many rows: a [batch, length] pair of axes, or an equal share of one axis.
static void map_equal_rows(Case *c) {
  bool own_axis = !c->batch || c->options.plain || case_varies(c, 0.6);
  int spare = case_varies(c, 0.5) ? random_int(&c->random, 1, 70) : 0, length = c->max_kv_len + spare;
  c->has_starts = own_axis && spare && case_varies(c, 0.4);
  c->cache_row_axes = own_axis ? 2 : 1;
  c->cache_blocks = own_axis ? c->batch : 1;
  c->block_rows = own_axis ? length : length * c->batch;
  for (int s = 0; s < c->batch; s++)
    c->sequences[s].start = s * length + (c->has_starts ? random_int(&c->random, 0, spare) : 0);
}

static void map_packed_rows(Case *c) {
  int *order = ARENA_NEW(c->arena, int, c->batch);
  random_order(&c->random, order, c->batch);
  int most_gap = case_varies(c, 0.6) ? 20 : 0;
  c->has_starts = true;
  c->cache_row_axes = c->cache_blocks = 1;
  for (int i = 0; i < c->batch; i++) {
    Sequence *sequence = &c->sequences[order[i]];
    sequence->start = c->block_rows + random_int(&c->random, 0, most_gap);
    c->block_rows = sequence->start + sequence->kv_len;
  }
  c->block_rows += random_int(&c->random, 0, most_gap);
}

void draw_cache_map(Case *c) {
  bool equal = true;
  for (int s = 0; s < c->batch; s++)
    equal &= c->sequences[s].kv_len == c->max_kv_len;
  if (c->fields->page_size)
    map_pages(c);
  else if (c->options.plain ? equal : case_varies(c, 0.5))
    map_equal_rows(c);
  else
    map_packed_rows(c);
  int64_t rows = (int64_t)c->cache_blocks * c->block_rows;
  c->fills_capacity =
      equal && (c->fields->page_size ? c->max_pages * c->block_rows == c->max_kv_len
                                     : !c->has_starts && rows == (int64_t)c->batch * c->max_kv_len);
  c->live = ARENA_NEW(c->arena, bool, rows);
}

// The key that a query's token is, or a negative number.
static int own_key(const Sequence *sequence, int query) { return sequence->kv_len - sequence->q_len + query; }

static void draw_places(Case *c) {
  c->places = ARENA_NEW(c->arena, int, c->tokens);
  for (int token = 0; token < c->tokens; token++) {
    int s = case_sequence_of(c, token);
    int key = s < 0 ? -1 : own_key(&c->sequences[s], token - c->sequences[s].first_token);
    c->places[token] = key < 0 ? -1 : case_cache_row(c, s, key);
  }
  if (!case_varies(c, 0.5))
    return;
  const CaseTensor *slots = case_add(c, spec_by_token(c, "slots", ATTNC_I32, -1, -1));
  for (int token = 0; token < c->tokens; token++) {
    int s = case_sequence_of(c, token);
    // Slots need not follow the tokens' order.
    int other = s < 0 ? token : random_int(&c->random, c->sequences[s].first_token, token);
    int place = case_varies(c, 0.1) ? -1 : c->places[token];
    c->places[token] = c->places[other];
    c->places[other] = place;
  }
  for (int token = 0; token < c->tokens; token++)
    *case_integer(&c->memory, slots, token, 0) =
        c->places[token] < 0 ? RANDOM_PICK(&c->random, int, -1, -1, -7, INT32_MIN) : c->places[token];
}

// A page matters if a query may see one of its keys, or if one of them is new.
static bool page_matters(const Case *c, int s, int page) {
  const Sequence *sequence = &c->sequences[s];
  int end = int_min((page + 1) * c->block_rows, sequence->kv_len);
  for (int key = page * c->block_rows; key < end; key++)
    if (c->options.plain || c->live[case_cache_row(c, s, key)] ||
        (c->fields->append && key >= own_key(sequence, 0)))
      return true;
  return false;
}

static void add_page_table(Case *c) {
  const CaseTensor *table =
      case_add(c, (TensorSpec){.tensor = {"page_table", ATTNC_I32, .rank = 2, .row_axes = 1,
                                          .shape = {c->batch, c->max_pages}}});
  for (int s = 0; s < c->batch; s++)
    for (int page = 0; page < c->max_pages; page++)
      *case_integer(&c->memory, table, s, page) =
          page_matters(c, s, page)
              ? c->pages[(int64_t)s * c->max_pages + page]
              : RANDOM_PICK(&c->random, int, -1, 0, c->cache_blocks, 1 << 20, INT32_MAX, INT32_MIN);
}

void add_addressing(Case *c) {
  if (c->fields->append)
    draw_places(c);
  if (c->fields->page_size)
    add_page_table(c);
  if (c->has_starts) {
    int *starts = ARENA_NEW(c->arena, int, c->batch);
    for (int s = 0; s < c->batch; s++)
      starts[s] = c->sequences[s].start - (c->cache_row_axes == 2 ? s * c->block_rows : 0);
    case_add_integers(c, "kv_starts", starts, sizeof *starts, c->batch);
  }
}
