// The survey on the whole GPU, for a mask that must be asked about every row or every pair. Where the ranges
// are not the whole mask, each row tile gets a *summary*: the list of its key tiles that are not empty.
#include "lowering/scheduler/survey.h"

enum { SUMMARY_WARPS = 4, KEY_LANES = 8, ROW_LANES = WARP / KEY_LANES, EMPTY_TILE = -1 };
enum { JOBS_PER_SM = 8, BLOCKS_PER_SM = 32, ARRIVAL_AT = TALLY_BYTES };

static bool has_summaries(const Operation *operation) {
  bool any = false;
  for (Role role = 0; role < ROLE_COUNT; role++)
    any |= operation->plan.kernels[role].summaries;
  return any;
}

bool surveys_in_one_block(const Operation *operation) {
  return (operation->facts.ranges_monotone || operation->fields.topk) && !has_summaries(operation);
}

// One warp evaluates the mask over a tile, until it has met both a pair that is seen and one that is not.
static Value judge_tile(const Kernel *k, const KernelPlan *plan, const Item *item, Value ordinal) {
  Builder *b = k->b;
  KeyTile tile = range_tile_at(k, plan, item, ordinal);
  int key_count = plan->keys / KEY_LANES, group = group_size(k->fields);
  int heads = k->operation->facts.mask_reads_head ? k->fields->heads / tiles_per_rows(k->operation, plan) : 1;
  Value *offsets = NEW_VALUES(k, key_count), *visible = NEW_VALUES(k, key_count);
  for (int i = 0; i < key_count; i++)
    offsets[i] = const_i32(i * KEY_LANES);
  Value first_key = add(tile.origin, modulo(k->lane, KEY_LANES)), keys_left = sub(item->kv_len, first_key);
  Value first_query = divide(item->first_row, group);
  Value rows = mul(sub(ceil_div(add(item->first_row, item->rows), group), first_query), heads);
  Var seen = new_var(b, invert(tile.partial)), hidden = new_var(b, const_bool(false));
  Var done = new_var(b, choose(tile.partial, 0, rows));
  LOOP (b) {
    loop_while(b, both(lt(get(done), rows), invert(both(get(seen), get(hidden)))));
    Value row = minimum(add(get(done), divide(k->lane, KEY_LANES)), sub(rows, 1));
    Query query = item_query_at(item, add(first_query, divide(row, heads)),
                                mad(item->kv_head, group, modulo(row, heads)));
    RowTerms *terms = mask_row(k->hooks, &query);
    mask_tile(k->hooks, &(HookTile){1, key_count, &terms, add(item->kv_base, first_key), offsets}, visible);
    Value any = const_bool(false), all = const_bool(true);
    for (int i = 0; i < key_count; i++) {
      visible[i] = both(visible[i], lt(offsets[i], keys_left));
      any = either(any, visible[i]);
      all = both(all, visible[i]);
    }
    set(seen, either(get(seen), vote_any(b, materialize(b, any))));
    set(hidden, either(get(hidden), vote_any(b, materialize(b, invert(all)))));
    set(done, add(get(done), ROW_LANES));
  }
  return choose(get(seen), summary_entry((KeyTile){tile.origin, get(hidden)}), EMPTY_TILE);
}

// Closes up a summary's empty tiles, and gives the number of the others.
static Value drop_empty_tiles(const Kernel *k, const Item *item) {
  Var kept = new_var(k->b, const_i32(0));
  FOR_BLOCK (k, ordinal, inside, item->end_tile) {
    Value entry = load_coherent(k->b, inside, summary_address(k, item, ordinal));
    Value stays = both(inside, ne(entry, EMPTY_TILE));
    Value place = block_scan_one(k, ARITH_ADD, to_i32(stays), kept);
    store_global(k->b, stays, summary_address(k, item, place), entry);
  }
  return get(kept);
}

// Until a row tile has its outline, its first word counts the blocks that have finished their part of it.
static Value finishes_last(const Kernel *k, const WorkList *list, Value index, Value parts) {
  Value leads = eq(k->thread, 0), counts = both(leads, gt(parts, 1)), last = sub(parts, 1);
  sync_prepare(k);
  Value arrival = hw(k->b, ATOMIC_GLOBAL, .in = {step_address(list->outlines, index, OUTLINE_BYTES), last},
                     .imm = {ATOMIC_WRAP, true}, .when = &counts);
  store_shared(k->b, leads, add(k->shared, ARRIVAL_AT), arrival);
  sync_prepare(k);
  return eq(load_shared(k->b, add(k->shared, ARRIVAL_AT)), last);
}

static void summarise(const Kernel *k, const WorkList *list, Value index, Value part, Value parts,
                      Item *item) {
  Value summarised = const_bool(false);
  FOR_EACH_QUEUE (queue, list) {
    if (!queue->plan->summaries)
      continue;
    Value belongs = eq(item->queue, (int)queue->kind);
    Value place = choose(both(queue->kind == QUEUE_LINE, list->queues[QUEUE_POOL].runs), item->record, index);
    item->summary = choose(belongs, mad(place, queue->summary_length, queue->first_summary), item->summary);
    summarised = either(summarised, belongs);
    FOR (k->b, ordinal, mad(part, SUMMARY_WARPS, k->warp), choose(belongs, item->end_tile, 0),
         mul(parts, SUMMARY_WARPS)) {
      Value entry = judge_tile(k, queue->plan, item, ordinal);
      store_global(k->b, eq(k->lane, 0), summary_address(k, item, ordinal), entry);
    }
  }
  IF (k->b, finishes_last(k, list, index, parts)) {
    Value tiles = item->end_tile;
    item->end_tile = choose(summarised, tiles, 0);
    item->end_tile = choose(summarised, drop_empty_tiles(k, item), tiles);
    row_tile_store(k, list, eq(k->thread, 0), index, item);
  }
}

static bool emit_sequences(const Operation *operation, const WorkList *list, Value parts) {
  Kernel kernel = kernel_open(operation, "prepare_sequences", operation->plan.prepare.threads, 1),
         *k = &kernel;
  await_earlier_kernels(k);
  IF (k->b, list_has_work(list))
    admit_next_kernel(k);
  Value count = survey_sequences(k, list);
  store_global(k->b, eq(k->thread, 0), list->row_tile_count, count);
  FOR (k->b, index, k->thread, choose(gt(parts, 1), count, 0), k->threads)
    store_global(k->b, ALWAYS, step_address(list->outlines, index, OUTLINE_BYTES), 0);
  hw(k->b, FENCE_GLOBAL, .imm = {0});
  return kernel_close(k, (LaunchStep){.phase = PHASE_PREPARE,
                                      .condition = ALWAYS,
                                      .blocks = const_i32(1),
                                      .shared_bytes = TALLY_BYTES});
}

// How many blocks share a row tile, so that even a few tiles fill the GPU.
static Value choose_parts(const Operation *operation, const WorkList *list) {
  if (!has_summaries(operation))
    return const_i32(1);
  Value length = const_i32(0);
  FOR_EACH_QUEUE (queue, list)
    length = maximum(length, choose(queue->runs, queue->summary_length, 0));
  Value parts = divide(mul(launch_sm_count(operation->host), JOBS_PER_SM), maximum(list->most_row_tiles, 1));
  return maximum(minimum(parts, divide(mul(length, SUMMARY_UNIT), 2 * SUMMARY_WARPS)), 1);
}

bool emit_wide_survey(const Operation *operation, const WorkList *list) {
  Value parts = choose_parts(operation, list);
  if (!emit_sequences(operation, list, parts))
    return false;
  bool summaries = has_summaries(operation);
  Kernel kernel = kernel_open(operation, "prepare_tiles", summaries ? SUMMARY_WARPS * WARP : WARP, 1),
         *k = &kernel;
  Value blocks =
      minimum(mul(list->most_row_tiles, parts), mul(launch_sm_count(operation->host), BLOCKS_PER_SM));
  await_earlier_kernels(k);
  admit_next_kernel(k);
  FOR (k->b, job, k->block, mul(load_coherent(k->b, ALWAYS, list->row_tile_count), parts), blocks) {
    Value index = divide(job, parts);
    Item item = row_tile_survey(k, list, index, true);
    if (summaries)
      summarise(k, list, index, modulo(job, parts), parts, &item);
    else
      row_tile_store(k, list, eq(k->thread, 0), index, &item);
  }
  return kernel_close(k, (LaunchStep){.phase = PHASE_PREPARE,
                                      .condition = list_has_work(list),
                                      .blocks = blocks,
                                      .shared_bytes = ARRIVAL_AT + 4});
}
