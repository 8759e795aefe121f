#include "lowering/scheduler/key_tiles.h"

KeyTile key_tile_at(const Kernel *k, const KernelPlan *plan, const Item *item, Value ordinal) {
  const HookFacts *facts = &k->operation->facts;
  Value bias = item->ranges[0].bias;
  for (int r = 1; r < facts->range_count; r++)
    bias = choose(ge(ordinal, item->ranges[r - 1].end_tile), item->ranges[r].bias, bias);
  Value origin = mad(ordinal, plan->keys, bias), full = const_bool(false);
  for (int r = 0; r < facts->range_count && !k->fields->topk; r++) {
    const ItemRange *range = &item->ranges[r];
    if (facts->range_exact[r])
      full = either(full, both(ge(origin, range->full_first), le(add(origin, plan->keys), range->full_end)));
  }
  return (KeyTile){origin, invert(full)};
}

void query_key_ranges(const Kernel *k, const Item *item, const Query *query, KeyRange *ranges) {
  mask_ranges(k->hooks, query, ranges);
  for (int r = 0; r < k->operation->facts.range_count; r++) {
    bool from_start = is_constant(ranges[r].first) && ranges[r].first.integer <= -MAX_LENGTH;
    ranges[r].first = from_start ? const_i32(0) : clamp(sub(ranges[r].first, item->kv_base), 0, item->kv_len);
    ranges[r].end = clamp(sub(ranges[r].end, item->kv_base), 0, item->kv_len);
  }
}

// Each range's hull over the rows, and in `item` its intersection. An empty hull starts at MAX_LENGTH.
static void survey_rows(const Kernel *k, TileShape shape, Item *item, KeyRange *hulls) {
  const HookFacts *facts = &k->operation->facts;
  int count = facts->range_count;
  Var *first = new_vars(k, count, const_i32(MAX_LENGTH)), *end = new_vars(k, count, const_i32(0));
  Var *full_first = new_vars(k, count, const_i32(0)), *full_end = new_vars(k, count, const_i32(MAX_LENGTH));
  Value last_query = divide(sub(add(item->first_row, item->rows), 1), shape.rows_per_token);
  FOR (k->b, q_idx, divide(item->first_row, shape.rows_per_token), add(last_query, 1), 1) {
    FOR (k->b, h, 0, facts->mask_reads_head ? k->fields->heads : 1, 1) {
      Query query = {
          .b = item->sequence, .h = h, .q_idx = q_idx, .q_len = item->q_len, .kv_len = item->kv_len};
      query.token = add(item->first_token, q_idx);
      query.q_pos = add(item->first_q_pos, q_idx);
      KeyRange ranges[MAX_KEY_RANGES];
      query_key_ranges(k, item, &query, ranges);
      for (int r = 0; r < count; r++) {
        Value any = lt(ranges[r].first, ranges[r].end);
        set(first[r], minimum(get(first[r]), choose(any, ranges[r].first, MAX_LENGTH)));
        set(end[r], maximum(get(end[r]), choose(any, ranges[r].end, 0)));
        set(full_first[r], maximum(get(full_first[r]), ranges[r].first));
        set(full_end[r], minimum(get(full_end[r]), ranges[r].end));
      }
    }
  }
  for (int r = 0; r < count; r++) {
    hulls[r] = (KeyRange){get(first[r]), get(end[r])};
    item->ranges[r].full_first = get(full_first[r]);
    item->ranges[r].full_end = get(full_end[r]);
  }
}

static void sort_by_first(KeyRange *ranges, int count) {
  for (int sorted = 1; sorted < count; sorted++)
    for (int r = sorted; r > 0; r--) {
      KeyRange left = ranges[r - 1], right = ranges[r];
      Value swap = lt(right.first, left.first);
      ranges[r - 1] = (KeyRange){minimum(left.first, right.first), choose(swap, right.end, left.end)};
      ranges[r] = (KeyRange){maximum(left.first, right.first), choose(swap, left.end, right.end)};
    }
}

KeyRange find_key_tiles(const Kernel *k, TileShape shape, Item *item) {
  int count = k->operation->facts.range_count;
  KeyRange hulls[MAX_KEY_RANGES];
  survey_rows(k, shape, item, hulls);
  sort_by_first(hulls, count);
  KeyRange all = {hulls[0].first, const_i32(0)};
  Value tiles = const_i32(0), covered = const_i32(0);
  for (int r = 0; r < count; r++) {
    Value start = maximum(sub(hulls[r].first, modulo(hulls[r].first, shape.key_step)), covered);
    Value more = ceil_div(maximum(sub(hulls[r].end, start), 0), shape.keys);
    if (k->fields->topk) {
      start = const_i32(0);
      more = choose(both(r == 0, eq(item->state, STATE_LIVE)), ceil_div(k->arguments->topk, shape.keys), 0);
    }
    item->ranges[r].bias = sub(start, mul(tiles, shape.keys));
    item->ranges[r].end_tile = tiles = add(tiles, more);
    covered = mad(more, shape.keys, start);
    all.end = maximum(all.end, hulls[r].end);
  }
  item->end_tile = tiles;
  return all;
}
