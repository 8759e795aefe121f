// Plants one bad value in a case: something that only the device can see to be wrong.
#include "tools/attnc/cases/parts.h"

// Each returns false, having changed nothing, if the case has no place for its fault in that sequence.
typedef bool Planter(Case *c, int s);

static bool overwrite(Case *c, const Memory *memory, const char *name, int row, int column, int value) {
  const CaseTensor *tensor = case_tensor(c, name);
  if (!tensor)
    return false;
  *case_integer(memory, tensor, row, column) = value;
  const char *second = tensor->rank > tensor->row_axes ? arena_format(c->arena, ", %d", column) : "";
  c->fault_story = arena_format(c->arena, "%s[%d%s] = %d", name, row, second, value);
  return true;
}

// Just outside [0, end), or far outside.
static int outside(Case *c, int end) {
  return RANDOM_PICK(&c->random, int, end, end, end + 1000, INT32_MAX, -1, INT32_MIN);
}
static int past(Case *c, int end) { return RANDOM_PICK(&c->random, int, end, end + 1000, INT32_MAX); }

static int random_token(Case *c, int s) {
  return c->sequences[s].first_token + random_int(&c->random, 0, c->sequences[s].q_len - 1);
}

static bool bad_page(Case *c, int s) {
  int key = random_int(&c->random, 0, c->sequences[s].kv_len - 1);
  return c->fields->page_size && c->live[case_cache_row(c, s, key)] &&
         overwrite(c, &c->memory, "page_table", s, key / c->block_rows, outside(c, c->cache_blocks));
}

static bool bad_length(Case *c, int s) {
  int capacity = c->fields->page_size ? c->max_pages * c->block_rows : c->block_rows;
  return overwrite(c, &c->memory, "kv_lens", s, 0, outside(c, capacity + 1));
}

static bool bad_start(Case *c, int s) {
  return overwrite(c, &c->memory, "kv_starts", s, 0, outside(c, c->block_rows + 1));
}

// It ends one sequence and starts the next, or the rows past the last.
static bool bad_offset(Case *c, int s) {
  c->for_reference = case_copy_memory(c, &c->memory);
  c->sequences[s].lost = c->sequences[s + 1].lost = true;
  c->sequences[s + 1].suspect = true;
  return overwrite(c, &c->memory, "q_offsets", s + 1, 0, outside(c, c->tokens + 1));
}

static bool bad_index(Case *c, int s) {
  int token = random_token(c, s), column = random_int(&c->random, 0, c->topk - 1);
  return c->topk && overwrite(c, &c->memory, "indices", token, column, past(c, c->sequences[s].kv_len));
}

static bool bad_slot(Case *c, int s) {
  int token = random_token(c, s);
  if (!overwrite(c, &c->memory, "slots", token, 0, past(c, c->cache_blocks * c->block_rows)))
    return false;
  c->places[token] = -1;
  return true;
}

static bool stale_work_list(Case *c, int s) {
  c->stale = case_copy_memory(c, &c->memory);
  c->sequences[s].lost = true;
  c->pattern = CALL_WITH_STALE_WORK_LIST;
  overwrite(c, &c->stale, "kv_lens", s, 0, random_int(&c->random, 0, c->sequences[s].kv_len - 1));
  c->fault_story = arena_format(c->arena, "the work list was prepared with %s", c->fault_story);
  return true;
}

// `prepare` sees a sequence start with the same pages as the next. Any sequence that is then taken to share
// them may become NaN, but none may be wrong.
static bool stale_sharing(Case *c, int s) {
  if (!c->shares_pages)
    return false;
  const CaseTensor *table = case_tensor(c, "page_table");
  c->stale = case_copy_memory(c, &c->memory);
  c->pattern = CALL_WITH_STALE_WORK_LIST;
  for (int page = 0; page < c->max_pages; page++)
    *case_integer(&c->stale, table, s, page) = *case_integer(&c->memory, table, (s + 1) % c->batch, page);
  for (int other = 0; other < c->batch; other++)
    c->sequences[other].suspect = true;
  c->fault_story =
      arena_format(c->arena, "the work list was prepared with the next row of page_table in row %d", s);
  return true;
}

static bool low_host_bound(Case *c, int s) {
  bool queries = random_chance(&c->random, 0.5);
  int bound = (queries ? c->sequences[s].q_len : c->sequences[s].kv_len) - 1;
  if (!bound || c->shares_pages)
    return false;
  case_add_scalar(c, queries ? "max_q_len" : "max_kv_len", bound);
  for (Sequence *other = c->sequences; other < c->sequences + c->batch; other++)
    other->suspect = (queries ? other->q_len : other->kv_len) > bound;
  c->fault_story = "a host bound below a sequence's length";
  return true;
}

void plant_fault(Case *c) {
  enum { ATTEMPTS = 50 };
  static const struct {
    Planter *plant;
    uint32_t bit;
  } faults[] = {
      {bad_page, ATTNC_FAULT_PAGE},
      {bad_length, ATTNC_FAULT_LENGTH},
      {bad_start, ATTNC_FAULT_OFFSET},
      {bad_offset, ATTNC_FAULT_OFFSET},
      {bad_index, ATTNC_FAULT_INDEX},
      {bad_slot, ATTNC_FAULT_SLOT},
      {stale_work_list, ATTNC_FAULT_STALE_WORK_LIST},
      {stale_sharing, ATTNC_FAULT_STALE_WORK_LIST},
      {low_host_bound, ATTNC_FAULT_HOST_BOUND},
  };
  for (int attempt = 0; attempt < ATTEMPTS && c->batch && !c->fault; attempt++) {
    int s = random_int(&c->random, 0, c->batch - 1), kind = random_int(&c->random, 0, COUNT_OF(faults) - 1);
    if (c->sequences[s].q_len && c->sequences[s].kv_len && faults[kind].plant(c, s)) {
      c->sequences[s].suspect = true;
      c->fault = faults[kind].bit;
    }
  }
}
