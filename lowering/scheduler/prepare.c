#include "lowering/scheduler/prepare.h"

#include "lowering/format.h"
#include "lowering/scheduler/key_tiles.h"

enum { WARPS = PREPARE_THREADS / WARP, SCAN_BYTES = 8 * WARPS };
// What one SM does in a clock: the bytes it can stream when memory is not the limit, and its FLOPs.
enum { SM_BYTES = 36, SM_FLOPS_WGMMA = 3000, SM_FLOPS_MMA = 1200 };

static Value shuffled(const Kernel *k, Shuffle kind, Value x, Value lane) {
  Value low = hw(k->b, SHUFFLE, .in = {to_i32(x), lane}, .imm = {kind});
  if (x.type == TYPE_I32)
    return low;
  Value high = hw(k->b, SHUFFLE, .in = {to_i32(shr(x, 32)), lane}, .imm = {kind});
  return bit_or(to_u64(low), shl(to_u64(high), 32));
}

static Value warp_scan(const Kernel *k, Arith op, Value x, int lanes) {
  for (int distance = 1; distance < lanes; distance *= 2) {
    Value before = shuffled(k, SHUFFLE_UP, x, const_i32(distance));
    x = build_arith(op, x, choose(ge(k->lane, distance), before, 0));
  }
  return x;
}

Value block_scan(const Kernel *k, Arith op, Value x, Var total) {
  Builder *b = k->b;
  Value through = warp_scan(k, op, x, WARP);
  Value words[2] = {to_i32(through), to_i32(shr(to_u64(through), 32))};
  sync_threads(b, 0, PREPARE_THREADS);
  store_shared_words(b, eq(k->lane, WARP - 1), mad(k->warp, 8, k->shared), 8, words);
  sync_threads(b, 0, PREPARE_THREADS);
  load_shared_words(b, lt(k->lane, WARPS), mad(k->lane, 8, k->shared), 8, words);
  Value warps = x.type == TYPE_I32 ? words[0] : bit_or(to_u64(words[0]), shl(to_u64(words[1]), 32));
  warps = warp_scan(k, op, warps, WARPS);
  Value earlier_warps = shuffled(k, SHUFFLE_FROM, warps, sub(k->warp, 1));
  Value earlier_lanes = shuffled(k, SHUFFLE_UP, through, const_i32(1));
  Value before = build_arith(op, get(total), choose(gt(k->warp, 0), earlier_warps, 0));
  set(total, build_arith(op, get(total), shuffled(k, SHUFFLE_FROM, warps, const_i32(WARPS - 1))));
  return build_arith(op, before, choose(gt(k->lane, 0), earlier_lanes, 0));
}

typedef struct {
  Value rows;
  TileShape tiles;
} QueueShape;

// Of a queue that is known only at run time.
static QueueShape queue_shape(const Kernel *k, const WorkList *list, Value kind) {
  QueueShape shape = {0};
  Value *words[] = {&shape.rows, &shape.tiles.keys, &shape.tiles.key_step, &shape.tiles.rows_per_token};
  bool first = true;
  FOR_EACH_QUEUE (queue, list) {
    const Value own[] = {queue->rows, const_i32(queue->plan->keys), const_i32(queue->plan->key_step),
                         const_i32(rows_per_token(k->fields, queue->plan))};
    for (int i = 0; i < COUNT_OF(words); i++)
      *words[i] = first ? own[i] : choose(eq(kind, (int)queue->kind), own[i], *words[i]);
    first = false;
  }
  return shape;
}

static Value queue_of(const Kernel *k, const WorkList *list, Value q_len) {
  const Queue *line = &list->queues[QUEUE_LINE];
  Value fits_line = both(line->runs, le(mul(q_len, group_size(k->fields)), line->rows));
  return to_i32(both(list->queues[QUEUE_POOL].runs, invert(fits_line)));
}

// Gives every token to exactly one record, whatever q_offsets holds: a boundary that is out of range or
// out of order is moved up to the one before it, and spoils the sequences on both sides.
static void claim_tokens(const Kernel *k, Value index, Value real, Var boundary, Item *item, Value *faults) {
  const Arguments *a = k->arguments;
  Value trailing = eq(index, a->batch), leading = gt(index, a->batch), zero = const_i32(0);
  Value opening = metadata_at(k, &a->q_offsets, ALWAYS, zero, zero);
  Value closing = metadata_at(k, &a->q_offsets, ALWAYS, a->batch, choose(gt(a->batch, 0), a->tokens, 0));
  Value sound_opening = choose(below(a->tokens, opening), 0, opening);
  Value first = choose(real, item->first_token, choose(trailing, closing, 0));
  Value end = choose(real, add(first, item->q_len), choose(trailing, a->tokens, opening));
  Value sound_end = choose(below(a->tokens, end), 0, end);
  Value before = maximum(block_scan(k, ARITH_MAX, choose(real, sound_end, 0), boundary), sound_opening);
  item->first_token = choose(leading, 0, before);
  item->q_len = sub(maximum(sound_end, item->first_token), item->first_token);
  Value moved = either(ne(item->first_token, first), ne(add(item->first_token, item->q_len), end));
  *faults = choose(moved, ATTNC_FAULT_OFFSET, *faults);
}

// Writes the sequences' records and gives the number of row tiles.
static Value survey_sequences(const Kernel *k, const WorkList *list) {
  Var boundary = new_var(k->b, const_i32(0)), row_tiles = new_var(k->b, const_i32(0));
  FOR_BLOCK (k, index, inside, list->sequence_count) {
    Value real = lt(index, k->arguments->batch);
    Item item = sequence_read(k, real, index);
    Value faults = choose(real, sequence_faults(k, &item), const_i32(0));
    claim_tokens(k, index, real, boundary, &item, &faults);
    Value faulty = both(inside, ne(faults, 0)), sound = both(real, invert(faulty));
    atomic_global(k->b, ATOMIC_OR, faulty, k->operation->fault_word, faults);
    item.state = choose(faulty, STATE_FAULTY, choose(real, const_i32(STATE_LIVE), STATE_PADDING));
    Value *cleared[] = {&item.kv_len, &item.kv_start, &item.first_q_pos, &item.kv_base};
    for (int i = 0; i < COUNT_OF(cleared); i++)
      *cleared[i] = choose(sound, *cleared[i], 0);
    item.sequence = choose(real, index, 0);
    item.live_first = const_i32(MAX_LENGTH);
    QueueShape shape = queue_shape(k, list, queue_of(k, list, item.q_len));
    item.rows = choose(inside, ceil_div(mul(item.q_len, shape.tiles.rows_per_token), shape.rows), 0);
    item.first_row = block_scan(k, ARITH_ADD, item.rows, row_tiles);
    item_store(k, inside, step_address(list->sequences, index, SEQUENCE_BYTES), SEQUENCE_BYTES, &item);
  }
  return get(row_tiles);
}

// The last record whose first row tile is not after `row_tile`.
static Value find_record(const Kernel *k, const WorkList *list, Value row_tile) {
  Var low = new_var(k->b, const_i32(0)), high = new_var(k->b, sub(list->sequence_count, 1));
  // In a batch of decodes, row tile n belongs to sequence n: the first two probes try that.
  Var guess = new_var(k->b, row_tile);
  LOOP (k->b) {
    loop_while(k->b, lt(get(low), get(high)));
    Value probe = clamp(get(guess), add(get(low), 1), get(high));
    Value record = step_address(list->sequences, probe, SEQUENCE_BYTES);
    Value reached = le(load_coherent(k->b, ALWAYS, add(record, ITEM_OFFSET(first_row))), row_tile);
    set(low, choose(reached, probe, get(low)));
    set(high, choose(reached, get(high), sub(probe, 1)));
    set(guess, choose(eq(probe, row_tile), add(probe, 1), shr(add(add(get(low), get(high)), 1), 1)));
  }
  return get(low);
}

static void survey_row_tiles(Prepare *p) {
  const Kernel *k = p->k;
  const WorkList *list = p->list;
  FOR (k->b, index, k->thread, p->row_tile_count, PREPARE_THREADS) {
    Value number = find_record(k, list, index),
          record = step_address(list->sequences, number, SEQUENCE_BYTES);
    Item item = item_load(k, ALWAYS, record, SEQUENCE_BYTES);
    item.queue = queue_of(k, list, item.q_len);
    QueueShape queue = queue_shape(k, list, item.queue);
    TileShape shape = queue.tiles;
    Value rows = queue.rows, first_row = mul(sub(index, item.first_row), rows);
    Value left = k->fields->topk ? sub(group_size(k->fields), modulo(first_row, shape.rows_per_token))
                                 : sub(mul(item.q_len, shape.rows_per_token), first_row);
    item.first_row = first_row;
    item.rows = minimum(rows, left);
    item.row_tile = index;
    item.record = number;
    KeyRange seen = find_key_tiles(k, shape, &item);
    atomic_global(k->b, ATOMIC_MIN, ALWAYS, add(record, ITEM_OFFSET(live_first)), seen.first);
    atomic_global(k->b, ATOMIC_MAX, ALWAYS, add(record, ITEM_OFFSET(live_end)), seen.end);
    item_store(k, ALWAYS, item_address(k, list->row_tiles, index), item_bytes(k->operation), &item);
  }
}

static void total_row_tiles(Prepare *p) {
  const Kernel *k = p->k;
  for (int kind = 0; kind < QUEUE_COUNT; kind++) {
    Var tiles = new_var(k->b, const_i64(0)), longest = new_var(k->b, const_i32(0));
    IF (k->b, p->list->queues[kind].runs) {
      Var own_tiles = new_var(k->b, const_i64(0)), own_longest = new_var(k->b, const_i32(0));
      FOR (k->b, index, k->thread, p->row_tile_count, PREPARE_THREADS) {
        Value address = item_address(k, p->list->row_tiles, index);
        Value queue = load_coherent(k->b, ALWAYS, add(address, ITEM_OFFSET(queue)));
        Value count =
            choose(eq(queue, kind), load_coherent(k->b, ALWAYS, add(address, ITEM_OFFSET(end_tile))), 0);
        set(own_tiles, add(get(own_tiles), count));
        set(own_longest, maximum(get(own_longest), count));
      }
      block_scan(k, ARITH_ADD, get(own_tiles), tiles);
      block_scan(k, ARITH_MAX, get(own_longest), longest);
    }
    p->tiles[kind] = get(tiles);
    p->longest[kind] = get(longest);
  }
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
  int sm_flops = pool->plan->schedule == SCHEDULE_STREAMING ? SM_FLOPS_MMA : SM_FLOPS_WGMMA;
  // Unpacking makes a narrow key no quicker than one byte an element.
  key_bytes = fmax(key_bytes, fields->head_dim + fields->value_dim);
  Value line_time = mul(to_f32(p->tiles[QUEUE_LINE]), line->plan->keys * key_bytes / SM_BYTES);
  Value pool_time = mul(to_f32(p->tiles[QUEUE_POOL]), pool->plan->keys * key_flops / sm_flops);
  Value part = mul(line_time, reciprocal(p->k->b, add(line_time, pool_time)));
  Value blocks = add(to_i32(mul(part, to_f32(line->blocks))), 1);
  return choose(gt(p->tiles[QUEUE_POOL], 0), minimum(blocks, line->blocks), line->blocks);
}

Item row_tile_at(const Prepare *p, Value wanted, Value index) {
  const Kernel *k = p->k;
  Item item = item_load(k, wanted, item_address(k, p->list->row_tiles, index), item_bytes(k->operation));
  Value live[2], record = step_address(p->list->sequences, item.record, SEQUENCE_BYTES);
  load_global_words(k->b, wanted, add(record, ITEM_OFFSET(live_first)), 8, CACHING_COHERENT, live);
  item.live_first = live[0];
  item.live_end = live[1];
  return item;
}

void store_piece(const Prepare *p, const Queue *queue, Value index, Item *item) {
  const Kernel *k = p->k;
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
  Kernel kernel = kernel_open(operation, "prepare", PREPARE_THREADS, 1), *k = &kernel;
  Prepare p = {.k = k, .list = list, .table = add(k->shared, SCAN_BYTES)};
  const Queue *line = &list->queues[QUEUE_LINE], *pool = &list->queues[QUEUE_POOL];
  await_earlier_kernels(k);
  store_global_words(k->b, eq(k->thread, 0), operation->fault_word, 8,
                     ((Value[]){const_i32(0), list->signature}));
  IF (k->b, either(line->runs, pool->runs)) {
    p.row_tile_count = survey_sequences(k, list);
    sync_threads(k->b, 0, PREPARE_THREADS);
    survey_row_tiles(&p);
    sync_threads(k->b, 0, PREPARE_THREADS);
    total_row_tiles(&p);
    if (line->plan)
      IF (k->b, line->runs)
        fill_line(&p, line, line_blocks(&p));
    if (pool->plan)
      IF (k->b, pool->runs)
        fill_pool(&p, pool, gt(p.tiles[QUEUE_LINE], 0));
  }
  // The next kernel reads the list before it waits. It cannot start until this block has ended.
  hw(k->b, FENCE_GLOBAL, .imm = {0});
  return kernel_close(k, (LaunchStep){.phase = PHASE_PREPARE,
                                      .condition = ALWAYS,
                                      .blocks = const_i32(1),
                                      .shared_bytes = SCAN_BYTES + 4 * PREPARE_TABLE_WORDS});
}
