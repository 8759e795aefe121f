// Fills the line. A *unit* is a row tile for one gang of KV heads. Units are laid end to end, each as the
// cost of an item followed by its steps, and block n takes the n-th equal share.
#include "lowering/scheduler/prepare.h"

enum { CUT_SHIFT = 32 };

typedef struct {
  const Prepare *p;
  const Queue *queue;
  const LinePlan *plan;
  Value fixed_cuts;   // the cuts follow from a unit's own length, not from the shares
  Value longest_unit; // in steps, past which a smaller gang is better than more splits
  Value short_unit;   // likewise, where a split would leave a large part
} Line;

typedef struct {
  Item item;
  Value steps, splits; // `splits` holds for fixed cuts
  Value cost;          // 0 for an index that is no unit
} Unit;

// Neighbouring heads lie together in memory, which serves them faster together. But the larger the gang,
// the longer the unit and the more splits there are to merge.
static Value choose_lanes_log2(const Line *line, Value tiles, Value rows) {
  const KernelPlan *plan = line->queue->plan;
  int least = __builtin_ctz((unsigned)(plan->teams / plan->gang)),
      most = __builtin_ctz((unsigned)plan->teams);
  Value lanes_log2 = const_i32(least);
  for (int tried = least; tried < most; tried++) {
    Value part = mul(rows, (plan->teams >> tried) * line->p->k->fields->value_dim);
    Value longest = choose(gt(part, line->plan->gang_part), line->short_unit, line->longest_unit);
    lanes_log2 = add(lanes_log2, to_i32(gt(ceil_div(tiles, 1 << tried), longest)));
  }
  return choose(line->fixed_cuts, least, lanes_log2);
}

static Unit unit_at(const Line *line, Value inside, Value index) {
  const Kernel *k = line->p->k;
  Unit unit = {.item = row_tile_at(line->p, inside, divide(index, k->fields->kv_heads))};
  Item *item = &unit.item;
  item->kv_head = modulo(index, k->fields->kv_heads);
  item->lanes_log2 = choose_lanes_log2(line, item->end_tile, item->rows);
  Value gang = shr(const_i32(line->queue->plan->teams), item->lanes_log2);
  Value leads = both(both(inside, eq(item->queue, QUEUE_LINE)), eq(bit_and(item->kv_head, sub(gang, 1)), 0));
  unit.steps = shr(add(item->end_tile, sub(shl(const_i32(1), item->lanes_log2), 1)), item->lanes_log2);
  Value forced = line->p->list->forced_splits, own = const_i32(1);
  if (k->fields->batch_invariant) // about the square root: long pieces waste the GPU, short ones time
    own = clamp(to_i32(build_math(MATH_SQRT, to_f32(divide(unit.steps, line->plan->least_share)))), 1,
                line->plan->most_splits);
  unit.splits = choose(both(gt(forced, 0), eq(item->state, STATE_LIVE)), forced, own);
  unit.cost = choose(leads, mad(unit.splits, line->plan->item_steps, unit.steps), 0);
  return unit;
}

// Positions on the line are below 2^53, and f64 divides without a call.
static Value share_at(Value position, Value share) { return to_i32(divide(to_f64(position), to_f64(share))); }

static void store_pieces(const Line *line, Unit *unit, Value start, Value share, Value first_block,
                         Value first_index) {
  const Prepare *p = line->p;
  Builder *b = p->k->b;
  Item *item = &unit->item;
  Value tiles = item->end_tile, first_step = add(start, line->plan->item_steps);
  FOR (b, split, 0, item->splits, 1) {
    item->split = split;
    cut_evenly(item, tiles, shl(const_i32(1), item->lanes_log2));
    Value middle =
        add(start, divide(mul(to_i64(unit->cost), mad(split, 2, 1)), mul(to_i64(item->splits), 2)));
    Value block = choose(line->fixed_cuts, share_at(middle, share), add(first_block, split));
    Value cut = to_i32(sub(mul(to_i64(block), share), first_step));
    Value first = choose(eq(split, 0), 0, shl(cut, item->lanes_log2));
    Value end =
        choose(eq(add(split, 1), item->splits), tiles, shl(add(cut, to_i32(share)), item->lanes_log2));
    item->first_tile = choose(line->fixed_cuts, item->first_tile, first);
    item->end_tile = choose(line->fixed_cuts, item->end_tile, end);
    Value index = add(first_index, split), bounds = mad(block, 8, p->table);
    store_piece(p, line->queue, index, item);
    atomic_shared(b, ATOMIC_MIN, ALWAYS, bounds, index);
    atomic_shared(b, ATOMIC_MAX, ALWAYS, add(bounds, 4), add(index, 1));
  }
}

static void cut_line(const Line *line, Value unit_count, Value share) {
  const Kernel *k = line->p->k;
  Var position = new_var(k->b, const_i64(0)), items_and_slots = new_var(k->b, const_i64(0));
  FOR_BLOCK (k, index, inside, unit_count) {
    Unit unit = unit_at(line, inside, index);
    Value start = block_scan(k, ARITH_ADD, to_i64(unit.cost), position);
    // Only a share's end that falls well inside the unit cuts it.
    Value margin = minimum(line->plan->least_piece - 1, divide(sub(maximum(unit.steps, 1), 1), 2));
    Value last =
        add(start, choose(line->queue->may_split, sub(sub(unit.cost, 1), margin), shr(unit.cost, 1)));
    Value first_block = share_at(
        choose(line->queue->may_split, minimum(add(start, add(margin, line->plan->item_steps)), last), last),
        share);
    Value crossed = add(sub(share_at(last, share), first_block), 1);
    Value splits = choose(gt(unit.cost, 0), choose(line->fixed_cuts, unit.splits, crossed), 0);
    Value slots = to_i64(choose(gt(splits, 1), splits, 0));
    Value before = block_scan(k, ARITH_ADD, add(shl(slots, CUT_SHIFT), splits), items_and_slots);
    unit.item.splits = splits;
    unit.item.first_slot = to_i32(shr(before, CUT_SHIFT));
    store_pieces(line, &unit, start, share, first_block, to_i32(before));
  }
  store_global(k->b, eq(k->thread, 0), line->queue->slot_count, to_i32(shr(get(items_and_slots), CUT_SHIFT)));
}

static void hand_out_first_items(const Prepare *p, const Queue *queue) {
  const Kernel *k = p->k;
  int bytes = item_bytes(k->operation);
  FOR (k->b, block, k->thread, queue->blocks, PREPARE_THREADS) {
    Value bounds[2];
    load_shared_words(k->b, ALWAYS, mad(block, 8, p->table), 8, bounds);
    Value busy = lt(bounds[0], bounds[1]);
    Item item = item_load(k, busy, item_address(k, queue->items, bounds[0]), bytes);
    item.state = choose(busy, item.state, STATE_NONE);
    item.next = add(bounds[0], 1);
    item.end = bounds[1];
    item_store(k, ALWAYS, item_address(k, queue->first_items, block), bytes, &item);
  }
}

void fill_line(const Prepare *p, const Queue *queue, Value busy_blocks) {
  const Kernel *k = p->k;
  const LinePlan *plan = &k->operation->plan.line;
  Line line = {.p = p, .queue = queue, .plan = plan};
  line.fixed_cuts = either(k->fields->batch_invariant, gt(p->list->forced_splits, 0));
  Value steps = mul(to_f32(p->tiles[QUEUE_LINE]), (double)k->fields->kv_heads / queue->plan->teams);
  Value rough_share = mul(steps, reciprocal(k->b, to_f32(busy_blocks)));
  Value splits_worth_a_gang =
      choose(queue->may_split, minimum(mad(rough_share, 1.0 / plan->steps_per_gang, 1.25), 8.5), 1.0);
  line.short_unit = maximum(to_i32(mad(rough_share, 1.1, 1.0)), plan->least_share);
  line.longest_unit = maximum(to_i32(mad(rough_share, splits_worth_a_gang, 1.0)), plan->least_share);
  FOR (k->b, block, k->thread, queue->blocks, PREPARE_THREADS)
    store_shared_words(k->b, ALWAYS, mad(block, 8, p->table), 8,
                       ((Value[]){const_i32(MAX_LENGTH), const_i32(0)}));

  Value unit_count = mul(p->row_tile_count, k->fields->kv_heads);
  Var own_cost = new_var(k->b, const_i64(0)), cost = new_var(k->b, const_i64(0));
  FOR (k->b, index, k->thread, unit_count, PREPARE_THREADS)
    set(own_cost, add(get(own_cost), unit_at(&line, ALWAYS, index).cost));
  block_scan(k, ARITH_ADD, get(own_cost), cost);
  Value share =
      add(to_i64(divide(to_f64(maximum(sub(get(cost), 1), 0)), to_f64(materialize(k->b, busy_blocks)))), 1);
  Value least =
      maximum(divide(p->longest[QUEUE_LINE], queue->plan->teams * plan->most_splits), plan->least_share);
  cut_line(&line, unit_count, maximum(share, choose(line.fixed_cuts, 1, least)));
  sync_threads(k->b, 0, PREPARE_THREADS);
  hand_out_first_items(p, queue);
  sync_threads(k->b, 0, PREPARE_THREADS);
}
