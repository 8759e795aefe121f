#include "lowering/parts/merge.h"

#include "lowering/parts/numbers.h"

enum { SPLITS_IN_FLIGHT = 5, MOST_LANES = 8 };

static Value exp_of(Builder *b, Value x) { return exp2_of(b, mul(x, M_LOG2E)); }

Part part_of_words(const Value *stats, const Value *columns) {
  Part part = {.top = as_f32(stats[0]), .sum = as_f32(stats[1])};
  for (int c = 0; c < PART_COLUMNS; c++)
    part.values[c] = as_f32(columns[c]);
  return part;
}

Part merge_parts(const Kernel *k, Value count, int in_flight, PartReader read, const void *context) {
  Builder *b = k->b;
  Var top = new_var(b, NO_SCORE), *sums = new_vars(k, 1 + PART_COLUMNS, const_f32(0));
  Part *parts = ARENA_NEW(k->operation->arena, Part, in_flight);
  FOR (b, first, 0, count, in_flight) {
    for (int i = 0; i < in_flight; i++)
      parts[i] = read(context, add(first, i), i ? lt(add(first, i), count) : ALWAYS);
    Value highest = get(top);
    for (int i = 0; i < in_flight; i++) {
      parts[i].top = choose(i ? lt(add(first, i), count) : ALWAYS, parts[i].top, NO_SCORE);
      highest = maximum(highest, parts[i].top);
    }
    Value *totals = get_all(k, sums, 1 + PART_COLUMNS), kept = exp_of(b, sub(get(top), highest));
    for (int c = 0; c <= PART_COLUMNS; c++)
      totals[c] = mul(totals[c], kept);
    for (int i = 0; i < in_flight; i++) {
      Value weight = exp_of(b, sub(parts[i].top, highest));
      for (int c = 0; c <= PART_COLUMNS; c++)
        totals[c] = mad(c < PART_COLUMNS ? parts[i].values[c] : parts[i].sum, weight, totals[c]);
    }
    set(top, highest);
    set_all(sums, totals, 1 + PART_COLUMNS);
  }
  Part whole = {.top = get(top), .sum = get(sums[PART_COLUMNS])};
  for (int c = 0; c < PART_COLUMNS; c++)
    whole.values[c] = get(sums[c]);
  return whole;
}

RowResult finish_row(const Kernel *k, Value head, Value top, Value sum) {
  Builder *b = k->b;
  Value kept = const_f32(1);
  if (k->fields->sinks) {
    const TensorArgument *sinks = &k->arguments->sinks;
    Value sink = as_f32(load_global(b, ALWAYS, step_address(sinks->base, head, sinks->stride[0])));
    Value highest = maximum(top, sink);
    kept = exp_of(b, sub(top, highest));
    sum = mad(sum, kept, exp_of(b, sub(sink, highest)));
    top = highest;
  }
  Value factor = choose(eq(sum, 0.0), 0.0, mul(kept, reciprocal(b, sum)));
  return (RowResult){factor, mad(approximate(b, APPROX_LOG2, sum), M_LN2, top)};
}

void store_lse(const Kernel *k, Value guard, const Query *query, Value lse) {
  const TokenTensor *tensor = &k->arguments->lse;
  store_global(k->b, both(guard, tensor->present), token_address(tensor, query->b, query->token, query->h),
               lse);
}

void store_result(const Kernel *k, const Query *query, Value column, const Part *part) {
  RowResult result = finish_row(k, query->h, part->top, part->sum);
  Value values[PART_COLUMNS], words[PART_COLUMNS];
  for (int c = 0; c < PART_COLUMNS; c++)
    values[c] = mul(part->values[c], result.factor);
  words_of_reals(k->b, k->fields->out_dtype, values, PART_COLUMNS, words);
  int bytes = dtype_bytes(k->fields->out_dtype);
  Value row = token_address(&k->arguments->out, query->b, query->token, query->h);
  store_global_words(k->b, ALWAYS, step_address(row, column, bytes), PART_COLUMNS * bytes, words);
  store_lse(k, eq(column, 0), query, result.lse);
}

void spoil_all_results(const Kernel *k, Value blocks) {
  const Arguments *a = k->arguments;
  int heads = k->fields->heads;
  Part spoiled = {.top = const_f32(0), .sum = const_f32(NAN)};
  for (int c = 0; c < PART_COLUMNS; c++)
    spoiled.values[c] = const_f32(NAN);
  FOR (k->b, row, mad(k->block, k->threads, k->thread), mul(a->tokens, heads), mul(blocks, k->threads)) {
    Query query = {.token = divide(row, heads), .h = modulo(row, heads)};
    query.b = divide(query.token, maximum(divide(a->tokens, maximum(a->batch, 1)), 1));
    FOR (k->b, column, 0, k->fields->value_dim, PART_COLUMNS)
      store_result(k, &query, column, &spoiled);
  }
}

static Value gang_log2(const KernelPlan *plan, const Item *item) {
  return plan->gang > 1 ? sub(__builtin_ctz((unsigned)plan->teams), item->lanes_log2) : const_i32(0);
}

Value result_count(const Kernel *k, const KernelPlan *plan, const Item *item) {
  return mul(shl(item->rows, gang_log2(plan, item)), k->fields->value_dim / PART_COLUMNS);
}

ResultPlace result_place(const Kernel *k, const KernelPlan *plan, const Item *item, Value index) {
  int per_row = k->fields->value_dim / PART_COLUMNS;
  Value row_and_head = divide(index, per_row), shift = gang_log2(plan, item);
  ResultPlace place = {.row = shr(row_and_head, shift), .column = mul(modulo(index, per_row), PART_COLUMNS)};
  place.head = sub(row_and_head, shl(place.row, shift));
  place.slot_offset = mul(row_and_head, part_row_bytes(k->fields));
  place.query = item_query(k, plan, item, add(item->kv_head, place.head), place.row);
  return place;
}

Value slot_address(const Queue *queue, const Item *item, Value split) {
  return step_address(queue->slots, add(item->first_slot, split), queue->slot_bytes);
}

void store_part(const Kernel *k, Value row_address, Value column, const Part *part) {
  store_global_words(k->b, ALWAYS, step_address(row_address, column, 4), VECTOR_BYTES, part->values);
  store_global_words(k->b, eq(column, 0), add(row_address, part_stats_offset(k->fields)), 8,
                     ((Value[]){part->top, part->sum}));
}

typedef struct {
  const Kernel *k;
  Value row, column, stride;
} SlotRows;

static Part read_slot(const void *context, Value index, Value present) {
  const SlotRows *rows = context;
  Builder *b = rows->k->b;
  Value row = step_address(rows->row, index, rows->stride), stats[2], words[PART_COLUMNS];
  load_global_words(b, present, add(row, part_stats_offset(rows->k->fields)), 8, CACHING_COHERENT, stats);
  load_global_words(b, present, step_address(row, rows->column, 4), VECTOR_BYTES, CACHING_COHERENT, words);
  return part_of_words(stats, words);
}

// Joins the parts of lanes `distance` apart.
static Part merge_across(const Kernel *k, const Part *own, Value distance) {
  Builder *b = k->b;
  Part joined = {.top = maximum(own->top, shuffle_xor(b, own->top, distance))};
  Value weight = exp_of(b, sub(own->top, joined.top));
  for (int c = 0; c <= PART_COLUMNS; c++) {
    Value share = mul(c < PART_COLUMNS ? own->values[c] : own->sum, weight);
    *(c < PART_COLUMNS ? &joined.values[c] : &joined.sum) = add(share, shuffle_xor(b, share, distance));
  }
  return joined;
}

// With many splits, up to eight lanes share a result, so that each reads its parts all at once.
void merge_splits(const Kernel *k, const Queue *queue, const KernelPlan *plan, const Item *item, Value warp,
                  Value warps) {
  Value lanes_log2 = const_i32(0), count = result_count(k, plan, item);
  for (int lanes = 1; lanes < MOST_LANES; lanes *= 2)
    lanes_log2 = add(lanes_log2, to_i32(gt(item->splits, lanes * SPLITS_IN_FLIGHT)));
  Value per_warp = shr(const_i32(WARP), lanes_log2),
        turn = shr(k->lane, sub(__builtin_ctz(WARP), lanes_log2));
  FOR (k->b, first, mul(warp, per_warp), count, mul(warps, per_warp)) {
    Value index = add(first, bit_and(k->lane, sub(per_warp, 1)));
    ResultPlace place = result_place(k, plan, item, minimum(index, sub(count, 1)));
    SlotRows rows = {k, add(slot_address(queue, item, turn), place.slot_offset), place.column,
                     shl(queue->slot_bytes, lanes_log2)};
    Part own = merge_parts(k, add(shr(sub(sub(item->splits, 1), turn), lanes_log2), 1), SPLITS_IN_FLIGHT,
                           read_slot, &rows);
    enum { WORDS = sizeof(Part) / sizeof(Value) };
    Var *joined = new_vars(k, WORDS, const_f32(0)), distance = new_var(k->b, per_warp);
    set_all(joined, &own.top, WORDS);
    LOOP (k->b) {
      loop_while(k->b, lt(get(distance), WARP));
      Part pair = merge_across(k, (const Part *)get_all(k, joined, WORDS), get(distance));
      set_all(joined, &pair.top, WORDS);
      set(distance, mul(get(distance), 2));
    }
    IF (k->b, both(eq(turn, 0), lt(index, count)))
      store_result(k, &place.query, place.column, (const Part *)get_all(k, joined, WORDS));
  }
}
