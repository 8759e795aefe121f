#include "lowering/scheduler/prepare.h"

#include "lowering/format.h"

// Surveys the row tiles, unless other kernels have, and adds them up. Gives whether the line has any.
static Value total_row_tiles(Prepare *p) {
  const Kernel *k = p->k;
  const WorkList *list = p->list;
  Var *tiles = new_vars(k, QUEUE_COUNT, const_i64(0)), *longest = new_vars(k, QUEUE_COUNT, const_i32(0));
  FOR (k->b, index, k->thread, p->row_tile_count, k->threads) {
    Outline outline;
    if (surveys_in_one_block(k->operation)) {
      Item item = row_tile_survey(k, list, index, false);
      row_tile_store(k, list, ALWAYS, index, &item);
      outline = outline_of(&item);
    } else {
      outline = outline_at(k, list, ALWAYS, index);
    }
    for (int kind = 0; kind < QUEUE_COUNT; kind++) {
      Value belongs = eq(outline.queue, kind);
      set(tiles[kind], add(get(tiles[kind]), choose(belongs, outline.tiles, 0)));
      set(longest[kind],
          maximum(get(longest[kind]), choose(belongs, add(outline.tiles, 1), 0))); // 0: no tile
    }
  }
  Tally tallies[2 * QUEUE_COUNT];
  for (int kind = 0; kind < QUEUE_COUNT; kind++) {
    tallies[kind] = (Tally){ARITH_ADD, get(tiles[kind]), new_var(k->b, const_i64(0))};
    tallies[QUEUE_COUNT + kind] = (Tally){ARITH_MAX, get(longest[kind]), new_var(k->b, const_i32(0))};
  }
  block_total(k, tallies, COUNT_OF(tallies));
  for (int kind = 0; kind < QUEUE_COUNT; kind++) {
    p->tiles[kind] = get(tallies[kind].total);
    p->longest[kind] = maximum(sub(get(tallies[QUEUE_COUNT + kind].total), 1), 0);
  }
  return gt(get(tallies[QUEUE_COUNT + QUEUE_LINE].total), 0);
}

// A few SMs draw all of memory's bandwidth, so beside prompts the decodes get just enough of them for
// both to end together.
static Value line_blocks(const Prepare *p) {
  const Fields *fields = p->k->fields;
  const Queue *line = &p->list->queues[QUEUE_LINE], *pool = &p->list->queues[QUEUE_POOL];
  if (!pool->plan)
    return line->blocks;
  double key_bytes = format_storage(fields, fields->k_format, fields->head_dim).row_bytes;
  if (!fields->value_in_key)
    key_bytes += format_storage(fields, fields->v_format, fields->value_dim).row_bytes;
  double key_flops = 2.0 * pool->plan->rows * (fields->head_dim + fields->value_dim);
  key_flops /= tiles_per_rows(p->k->operation, pool->plan);
  const LinePlan *rates = &p->k->operation->plan.line;
  // Unpacking makes a narrow key no quicker than one byte an element.
  key_bytes = fmax(key_bytes, fields->head_dim + fields->value_dim);
  Value line_time = mul(to_f32(p->tiles[QUEUE_LINE]), line->plan->keys * key_bytes / rates->sm_bytes);
  Value pool_time = mul(to_f32(p->tiles[QUEUE_POOL]), pool->plan->keys * key_flops / rates->sm_flops);
  Value part = mul(line_time, reciprocal(p->k->b, add(line_time, pool_time)));
  Value blocks = add(to_i32(mul(part, to_f32(line->blocks))), 1);
  return choose(gt(p->tiles[QUEUE_POOL], 0), minimum(blocks, line->blocks), line->blocks);
}

void store_piece(const Kernel *k, const Queue *queue, Value index, const Item *item) {
  int bytes = item_bytes(k->operation);
  Value slot = add(item->first_slot, item->split), is_split = gt(item->splits, 1);
  item_store(k, ALWAYS, item_address(k, queue->items, index), bytes, item);
  if (queue->plan->merges_apart)
    item_store(k, is_split, item_address(k, queue->slot_items, slot), ITEM_OFFSET(next), item);
  else
    store_global(k->b, is_split, step_address(queue->arrivals, slot, 4), 0);
}

void cut_evenly(Item *item, Value tiles, Value multiple) {
  Value steps = ceil_div(tiles, multiple), each = divide(steps, item->splits),
        extra = modulo(steps, item->splits);
  Value first = mad(item->split, each, minimum(item->split, extra));
  item->first_tile = minimum(mul(first, multiple), tiles);
  item->end_tile = minimum(mul(add(add(first, each), to_i32(lt(item->split, extra))), multiple), tiles);
}

bool emit_prepare(const Operation *operation, const WorkList *list) {
  bool surveys = surveys_in_one_block(operation);
  if (!surveys && !emit_wide_survey(operation, list))
    return false;
  Kernel kernel = kernel_open(operation, "prepare", operation->plan.prepare.threads, 1), *k = &kernel;
  Prepare p = {.k = k, .list = list, .table = add(k->shared, TALLY_BYTES)};
  p.notes = add(p.table, 4 * PREPARE_TABLE_WORDS);
  const Queue *line = &list->queues[QUEUE_LINE], *pool = &list->queues[QUEUE_POOL];
  await_earlier_kernels(k);
  // An attention kernel reads the list before it waits, so it must not start until the list is whole.
  IF (k->b, pool->runs)
    admit_next_kernel(k);
  p.row_tile_count = surveys ? survey_sequences(k, list) : load_coherent(k->b, ALWAYS, list->row_tile_count);
  sync_prepare(k);
  Value line_has_rows = total_row_tiles(&p);
  Prepare for_line = p;
  for_line.row_tile_count = choose(line_has_rows, p.row_tile_count, 0);
  if (line->plan)
    IF (k->b, line->runs)
      fill_line(&for_line, line, line_blocks(&p));
  if (pool->plan)
    IF (k->b, pool->runs)
      order_pool(&p, pool, gt(p.tiles[QUEUE_LINE], 0));
  hw(k->b, FENCE_GLOBAL, .imm = {0});
  int shared_bytes = TALLY_BYTES + 4 * (PREPARE_TABLE_WORDS + PREPARE_NOTE_WORDS * k->threads);
  return kernel_close(k, (LaunchStep){.phase = PHASE_PREPARE,
                                      .condition = surveys ? ALWAYS : list_has_work(list),
                                      .blocks = const_i32(1),
                                      .shared_bytes = shared_bytes}) &&
         (!pool->plan || emit_pool_items(operation, list));
}
