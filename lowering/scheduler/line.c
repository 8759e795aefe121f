// Fills the line. A *unit* is a row tile for one gang of KV heads. Units are laid end to end, each as the
// cost of an item followed by its steps, and block n takes the n-th equal share.
#include "lowering/scheduler/prepare.h"

typedef struct {
  const Prepare *p;
  const Queue *queue;
  const LinePlan *plan;
  Value own_cuts;       // gangs and cuts follow from a unit's own length
  Value fixed_cuts;     // units are cut evenly, not where the shares end
  Value longest_unit;   // in steps, past which a smaller gang is better than more splits
  Value short_unit;     // likewise, where a split would leave a large part
  Value head_step_log2; // units start only at multiples of the smallest gang
  Value even_splits;    // 0, or how many every unit has: see share_evenly
} Line;

typedef struct {
  Value lanes_log2;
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
  return choose(line->own_cuts, least, lanes_log2);
}

static Value heads_log2(const Line *line, Value lanes_log2) {
  return sub(__builtin_ctz((unsigned)line->queue->plan->teams), lanes_log2);
}

static Unit unit_of(const Line *line, Value inside, Value row_tile, Value kv_head) {
  const Kernel *k = line->p->k;
  Outline outline = outline_at(k, line->p->list, inside, row_tile);
  Unit unit = {.lanes_log2 = choose_lanes_log2(line, outline.tiles, outline.rows)};
  Value gang = shl(const_i32(1), heads_log2(line, unit.lanes_log2));
  Value leads = both(both(inside, eq(outline.queue, QUEUE_LINE)), eq(bit_and(kv_head, sub(gang, 1)), 0));
  unit.steps = shr(add(outline.tiles, sub(shl(const_i32(1), unit.lanes_log2), 1)), unit.lanes_log2);
  Value forced = line->p->list->forced_splits, own = const_i32(1);
  if (k->fields->batch_invariant) // about the square root: long pieces waste the GPU, short ones time
    own = clamp(to_i32(build_math(MATH_SQRT, to_f32(divide(unit.steps, line->plan->least_share)))), 1,
                line->plan->most_splits);
  unit.splits = choose(both(gt(forced, 0), outline.live), forced, own);
  unit.cost = choose(leads, mad(unit.splits, line->plan->item_steps, unit.steps), 0);
  Value even = gt(line->even_splits, 0);
  unit.splits = choose(even, line->even_splits, unit.splits);
  unit.cost = choose(both(even, leads), line->even_splits, unit.cost);
  return unit;
}

typedef struct {
  Value length;  // i64
  Value inverse; // f64
} Share;

// Exact, since a share is below 2^40 and there are at most 2^10 of them.
static Value share_at(Value position, Share share) {
  return to_i32(mul(add(to_f64(position), const_f64(0.5)), share.inverse));
}

// What a unit's thread leaves in shared memory, a row of the block's threads for each word.
enum { FIRST_INDEX, FIRST_SLOT, SPLITS, FIRST_BLOCK, LANES_LOG2, COST, START_LOW, START_HIGH };

// Item `index` belongs to one of the units that the block's threads hold, which start at `first_unit`.
static void store_item(const Line *line, Value first_unit, Value index, Share share) {
  const Prepare *p = line->p;
  const Kernel *k = p->k;
  Builder *b = k->b;
  Value owner = const_i32(0), note[PREPARE_NOTE_WORDS];
  for (int step = k->threads / 2; step; step /= 2)
    owner = add(owner,
                choose(le(load_shared(b, note_address(p, add(owner, step), FIRST_INDEX)), index), step, 0));
  for (int word = 0; word < PREPARE_NOTE_WORDS; word++)
    note[word] = load_shared(b, note_address(p, owner, word));
  Value unit = shl(add(first_unit, owner), line->head_step_log2);
  Item item = row_tile_at(k, p->list, divide(unit, k->fields->kv_heads));
  item.kv_head = modulo(unit, k->fields->kv_heads);
  item.lanes_log2 = note[LANES_LOG2];
  item.first_slot = note[FIRST_SLOT];
  item.splits = note[SPLITS];
  item.split = sub(index, note[FIRST_INDEX]);

  Value start = join_words(note[START_LOW], note[START_HIGH]), tiles = item.end_tile;
  Var block = new_var(b, add(note[FIRST_BLOCK], item.split));
  Value cut = to_i32(sub(mul(to_i64(get(block)), share.length), add(start, line->plan->item_steps)));
  Var first = new_var(b, choose(eq(item.split, 0), 0, shl(cut, item.lanes_log2)));
  Var end = new_var(b, choose(eq(add(item.split, 1), item.splits), tiles,
                              shl(add(cut, to_i32(share.length)), item.lanes_log2)));
  IF (b, line->fixed_cuts) {
    cut_evenly(&item, tiles, shl(const_i32(1), item.lanes_log2));
    set(first, item.first_tile);
    set(end, item.end_tile);
    Value middle = mul(add(to_f32(item.split), 0.5), reciprocal(b, to_f32(item.splits)));
    set(block, share_at(add(start, to_i32(mul(middle, to_f32(note[COST])))), share));
  }
  item.first_tile = get(first);
  item.end_tile = get(end);
  store_piece(k, p->list, line->queue, index, &item);
  Value bounds = mad(get(block), 8, p->table);
  atomic_shared(b, ATOMIC_MIN, ALWAYS, bounds, index);
  atomic_shared(b, ATOMIC_MAX, ALWAYS, add(bounds, 4), add(index, 1));
}

static void cut_line(const Line *line, Value length) {
  const Prepare *p = line->p;
  const Kernel *k = p->k;
  int kv_heads = k->fields->kv_heads;
  Share share = {length, divide(const_f64(1), to_f64(length))};
  Var position = new_var(k->b, const_i64(0)), items = new_var(k->b, const_i32(0)),
      slots = new_var(k->b, const_i32(0));
  FOR_BLOCK (k, index, inside, shr(mul(p->row_tile_count, kv_heads), line->head_step_log2)) {
    Value number = shl(index, line->head_step_log2), first_item = get(items);
    Unit unit = unit_of(line, inside, divide(number, kv_heads), modulo(number, kv_heads));
    Value start = block_scan_one(k, ARITH_ADD, unit.cost, position);
    // Only a share's end that falls well inside the unit cuts it.
    Value margin = minimum(line->plan->least_piece - 1, divide(sub(maximum(unit.steps, 1), 1), 2));
    Value last =
        add(start, choose(line->queue->may_split, sub(sub(unit.cost, 1), margin), shr(unit.cost, 1)));
    Value first_block = share_at(
        choose(line->queue->may_split, minimum(add(start, add(margin, line->plan->item_steps)), last), last),
        share);
    Value crossed = add(sub(share_at(last, share), first_block), 1);
    Value splits = choose(gt(unit.cost, 0), choose(line->fixed_cuts, unit.splits, crossed), 0);
    Tally before[] = {{ARITH_ADD, splits, items}, {ARITH_ADD, choose(gt(splits, 1), splits, 0), slots}};
    block_scan(k, before, COUNT_OF(before));
    const Value note[PREPARE_NOTE_WORDS] = {
        [FIRST_INDEX] = before[0].x, [FIRST_SLOT] = before[1].x,           [SPLITS] = splits,
        [FIRST_BLOCK] = first_block, [LANES_LOG2] = unit.lanes_log2,       [COST] = unit.cost,
        [START_LOW] = to_i32(start), [START_HIGH] = to_i32(shr(start, 32))};
    for (int word = 0; word < PREPARE_NOTE_WORDS; word++)
      store_shared(k->b, ALWAYS, note_address(p, k->thread, word), note[word]);
    sync_prepare(k);
    FOR (k->b, item, add(first_item, k->thread), get(items), k->threads)
      store_item(line, sub(index, k->thread), item, share);
  }
  store_global(k->b, eq(k->thread, 0), line->queue->slot_count, get(slots));
}

static void hand_out_first_items(const Prepare *p, const Queue *queue) {
  const Kernel *k = p->k;
  int bytes = item_bytes(k->operation);
  FOR (k->b, block, k->thread, queue->blocks, k->threads) {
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

// Memory is as fast with a few blocks idle. So where it costs the busiest block little, every unit counts as
// the longest, and gets whole blocks or shares one with whole units: fewer splits, and often none.
static Value share_evenly(Line *line, Value blocks, Value units, Value longest, Value share) {
  const LinePlan *plan = line->plan;
  Value most =
      choose(line->queue->may_split,
             clamp(divide(sub(longest, plan->item_steps), plan->least_share), 1, plan->most_splits), 1);
  Value splits = clamp(divide(blocks, maximum(units, 1)), 1, most),
        each = maximum(ceil_div(units, blocks), 1);
  Value load =
      mul(to_f32(add(ceil_div(sub(longest, plan->item_steps), splits), plan->item_steps)), to_f32(each));
  Value even = both(invert(line->fixed_cuts),
                    le(load, mad(to_f32(share), 1 + plan->even_slack / 100.0, (double)plan->item_steps)));
  line->even_splits = choose(even, splits, 0);
  line->fixed_cuts = either(line->fixed_cuts, even);
  return choose(even, to_i64(each), share);
}

void fill_line(const Prepare *p, const Queue *queue, Value busy_blocks) {
  const Kernel *k = p->k;
  const LinePlan *plan = queue->cuts;
  Line line = {.p = p, .queue = queue, .plan = plan, .even_splits = const_i32(0)};
  line.fixed_cuts = line.own_cuts = either(k->fields->batch_invariant, gt(p->list->forced_splits, 0));
  Value steps = mul(to_f32(p->tiles[QUEUE_LINE]), (double)k->fields->kv_heads / queue->plan->teams);
  Value rough_share = mul(steps, reciprocal(k->b, to_f32(busy_blocks)));
  Value splits_worth_a_gang =
      choose(queue->may_split, minimum(mad(rough_share, 1.0 / plan->steps_per_gang, 1.25), 8.5), 1.0);
  line.short_unit = maximum(to_i32(mad(rough_share, 1.1, 1.0)), plan->least_share);
  line.longest_unit = maximum(to_i32(mad(rough_share, splits_worth_a_gang, 1.0)), plan->least_share);
  FOR (k->b, block, k->thread, queue->blocks, k->threads)
    store_shared_words(k->b, ALWAYS, mad(block, 8, p->table), 8,
                       ((Value[]){const_i32(MAX_LENGTH), const_i32(0)}));

  Var own_cost = new_var(k->b, const_i64(0)), cost = new_var(k->b, const_i64(0));
  Var own_lanes = new_var(k->b, choose_lanes_log2(&line, const_i32(0), const_i32(0))),
      most_lanes = new_var(k->b, const_i32(0));
  Var *own = new_vars(k, 2, const_i32(0)), units = new_var(k->b, const_i32(0)),
      longest = new_var(k->b, const_i32(0));
  FOR (k->b, index, k->thread, p->row_tile_count, k->threads) {
    Unit unit = unit_of(&line, ALWAYS, index, const_i32(0));
    Value gangs = shr(const_i32(k->fields->kv_heads), heads_log2(&line, unit.lanes_log2));
    set(own_cost, mad(to_u64(unit.cost), to_u64(gangs), get(own_cost)));
    set(own[0], add(get(own[0]), choose(gt(unit.cost, 0), gangs, 0)));
    set(own[1], maximum(get(own[1]), unit.cost));
    set(own_lanes, maximum(get(own_lanes), choose(gt(unit.cost, 0), unit.lanes_log2, 0)));
  }
  Tally totals[] = {{ARITH_ADD, get(own_cost), cost},
                    {ARITH_MAX, get(own_lanes), most_lanes},
                    {ARITH_ADD, get(own[0]), units},
                    {ARITH_MAX, get(own[1]), longest}};
  block_total(k, totals, COUNT_OF(totals));
  line.head_step_log2 = heads_log2(&line, get(most_lanes));
  Value share =
      add(to_i64(divide(to_f64(maximum(sub(get(cost), 1), 0)), to_f64(materialize(k->b, busy_blocks)))), 1);
  Value least =
      maximum(divide(p->longest[QUEUE_LINE], queue->plan->teams * plan->most_splits), plan->least_share);
  share = maximum(share, choose(line.fixed_cuts, 1, least));
  share = share_evenly(&line, busy_blocks, get(units), maximum(get(longest), plan->item_steps), share);
  cut_line(&line, share);
  sync_prepare(k);
  hand_out_first_items(p, queue);
  sync_prepare(k);
}
