#include "lowering/scheduler/work_list.h"

#include "lowering/parts/merge.h"
#include "lowering/scheduler/key_tiles.h"
#include "lowering/scheduler/members.h"

#include <string.h>
#include <xxhash.h>

enum { SIGNATURE_AT = 4, QUEUE_WORDS_AT = 8, PREFIX_SLOT_COUNT_AT = 24, COUNTS_AT = 32, HEADER_BYTES = 48 };

// Hands out consecutive parts of a buffer, as offsets.
static Value reserve(Value *size, Value count, Value bytes_each) {
  Value offset = *size;
  *size = add(offset, bit_and(mad(count, bytes_each, VECTOR_BYTES - 1), -VECTOR_BYTES));
  return offset;
}

static Value is_large(const Operation *operation, Value most_rows) {
  const KernelPlan *plan = &operation->plan.kernels[ROLE_LARGE];
  Value all_rows = mul(to_i64(operation->arguments.tokens), operation->fields.heads);
  Value fills_gpu =
      ge(all_rows, mul(launch_sm_count(operation->host),
                       int_min(plan->least_rows, 4 * operation->plan.kernels[ROLE_PREFILL].rows)));
  return both(plan->schedule != SCHEDULE_NONE, both(ge(most_rows, plan->least_rows), fills_gpu));
}

static void choose_roles(const Operation *operation, WorkList *list) {
  const Arguments *a = &operation->arguments;
  const KernelPlan *plans = operation->plan.kernels;
  const KernelPlan *line = plans[ROLE_DRAFT].schedule ? &plans[ROLE_DRAFT] : &plans[ROLE_DECODE];
  Value attends = both(a->attends, gt(a->tokens, 0));
  Value most_rows = mul(to_i64(a->max_q_len), group_size(&operation->fields));
  Value fits_decode = le(most_rows, plans[ROLE_DECODE].rows);
  Value needs_pool =
      both(plans[ROLE_PREFILL].schedule != SCHEDULE_NONE, gt(most_rows, line->schedule ? line->rows : -1));
  Value needs_line = both(line->schedule != SCHEDULE_NONE, either(invert(needs_pool), a->q_offsets.present));
  Value drafts = both(line == &plans[ROLE_DRAFT], invert(fits_decode));

  Queue *queue = &list->queues[QUEUE_LINE];
  *queue =
      (Queue){.kind = QUEUE_LINE, .plan = line->schedule ? line : nullptr, .runs = both(attends, needs_line)};
  queue->cuts = &operation->plan.line;
  queue->rows = choose(drafts, const_i32(line->rows), plans[ROLE_DECODE].rows);
  list->role_runs[ROLE_DECODE] = both(queue->runs, invert(drafts));
  list->role_runs[ROLE_DRAFT] = both(queue->runs, drafts);

  queue = &list->queues[QUEUE_POOL];
  *queue = (Queue){.kind = QUEUE_POOL, .runs = both(attends, needs_pool)};
  queue->plan = plans[ROLE_PREFILL].schedule ? &plans[ROLE_PREFILL] : nullptr;
  Value large = is_large(operation, most_rows);
  queue->rows = choose(large, const_i32(plans[ROLE_LARGE].rows), plans[ROLE_PREFILL].rows);
  queue->keys = choose(large, const_i32(plans[ROLE_LARGE].keys), plans[ROLE_PREFILL].keys);
  list->role_runs[ROLE_PREFILL] = both(queue->runs, invert(large));
  list->role_runs[ROLE_LARGE] = both(queue->runs, large);
}

static Value most_row_tiles(const Operation *operation, const WorkList *list, const Queue *queue) {
  const Fields *fields = &operation->fields;
  Value rows = mul(to_i64(operation->arguments.tokens), rows_per_token(fields, queue->plan));
  Value tiles = add(divide(rows, queue->rows), list->sequence_count);
  if (queue->kind == QUEUE_LINE) // beside a pool it takes no more than a tile from each
    tiles = choose(list->queues[QUEUE_POOL].runs, to_i64(list->sequence_count), tiles);
  return choose(queue->runs, tiles, 0);
}

// That a row tile visits.
static Value most_keys(const Operation *operation, const Queue *queue) {
  const Arguments *a = &operation->arguments;
  if (operation->fields.topk)
    return a->topk;
  if (!operation->facts.most_keys)
    return a->max_kv_len;
  return to_i32(minimum(to_i64(a->max_kv_len), add(to_i64(queue->rows), operation->facts.most_keys)));
}

static Value most_key_tiles(const Operation *operation, const Queue *queue) {
  return add(divide(most_keys(operation, queue), queue->plan->keys), 2 * operation->facts.range_count);
}

// Gives the bytes of all summaries. The pool's are numbered like row tiles, the line's among them.
static Value size_summaries(const Operation *operation, WorkList *list) {
  Value units = const_i64(0);
  FOR_EACH_QUEUE (queue, list) {
    queue->first_summary = to_i32(units);
    queue->summary_length =
        queue->plan->summaries ? ceil_div(most_key_tiles(operation, queue), SUMMARY_UNIT) : const_i32(0);
    Value count = queue->kind == QUEUE_LINE ? most_row_tiles(operation, list, queue)
                                            : choose(queue->runs, to_i64(list->most_row_tiles), 0);
    units = mad(count, to_i64(queue->summary_length), units);
  }
  Value bytes = mul(units, 4 * SUMMARY_UNIT);
  if (!is_constant(units))
    launch_require(operation->host, le(units, INT32_MAX),
                   "the mask's tile summaries would take {} bytes: pass a lower `max_kv_len`", &bytes, 1);
  return bytes;
}

enum { LONG_LINE_STEPS = 16 }; // for each block

// The scheduler's own rules bound how many splits there are, whatever the lengths.
static Value most_slots(const Operation *operation, const WorkList *list, Queue *queue, Value row_tiles) {
  const Fields *fields = &operation->fields;
  const Arguments *a = &operation->arguments;
  Value forced = gt(list->forced_splits, 0), keys = most_keys(operation, queue);
  Value gangs = mul(row_tiles, int_max(fields->kv_heads, queue->plan->head_tiles) / queue->plan->gang),
        automatic;
  if (queue->kind == QUEUE_LINE) {
    const LinePlan *line = &operation->plan.line;
    Value tiles = most_key_tiles(operation, queue);
    automatic = fields->batch_invariant
                    ? mul(gangs, minimum(ceil_div(tiles, line->least_share), line->most_splits))
                    : mul(to_i64(queue->blocks), 2);
    // Whole sequences of ragged lengths leave some blocks twice their share, which a long line cannot afford.
    Value is_long =
        ge(mul(mul(to_i64(a->batch), fields->kv_heads), ceil_div(to_i64(keys), queue->plan->keys)),
           mul(to_i64(queue->blocks), queue->plan->teams * LONG_LINE_STEPS));
    Value worth_it = either(gt(keys, line->whole_keys), both(is_long, !queue->plan->merges_apart));
    queue->may_split = both(queue->runs, either(either(forced, fields->batch_invariant), worth_it));
  } else {
    Value even_shares = invert(a->q_offsets.present);
    Value plenty = ge(mul(to_i64(a->tokens), fields->heads),
                      mul(to_i64(queue->blocks), mul(queue->rows, POOL_MOST_ROUNDS)));
    Value worth_it = both(ge(keys, 4 * queue->plan->least_piece), invert(both(even_shares, plenty)));
    automatic = mul(to_i64(queue->blocks), POOL_MOST_WAVES);
    queue->may_split = both(queue->runs, either(forced, both(!fields->batch_invariant, worth_it)));
  }
  return choose(queue->may_split, choose(forced, mul(gangs, list->forced_splits), automatic), 0);
}

static Value may_share(const Operation *operation, const WorkList *list) {
  const Arguments *a = &operation->arguments;
  const Plan *plan = &operation->plan;
  Value blocks = list->queues[QUEUE_LINE].blocks;
  Value runs = either(list->role_runs[ROLE_DECODE],
                      both(list->role_runs[ROLE_DRAFT], plan->kernels[ROLE_DRAFT].shares != 0));
  Value enough = both(ge(a->batch, plan->sharing.least_members), ge(a->max_kv_len, plan->sharing.least_keys));
  Value pays = sharing_pays(operation, mul(to_i64(sub(a->batch, 1)), to_i64(a->max_kv_len)), blocks);
  return both(both(runs, eq(list->forced_splits, 0)), both(both(enough, pays), gt(blocks, 1)));
}

// As offsets. A cohort has at least one member, so there are no more cohorts than sharers.
static void reserve_prefixes(Operation *operation, WorkList *list, Value *list_size, Value *space_size) {
  const Fields *fields = &operation->fields;
  Prefixes *prefixes = &list->prefixes;
  Queue *queue = &prefixes->queue;
  *queue = (Queue){QUEUE_LINE, &operation->plan.prefix, &operation->plan.prefix_line,
                   may_share(operation, list), .may_split = ALWAYS};
  prefixes->sharers = choose(queue->runs, minimum(operation->arguments.batch, MOST_SHARERS), 0);
  Value sharers = to_i64(prefixes->sharers), units = mul(sharers, fields->kv_heads),
        item = const_i64(item_bytes(operation));
  Value slots = choose(queue->runs, mul(to_i64(list->queues[QUEUE_LINE].blocks), 2), 0);
  Value token_bytes = const_i64((int64_t)group_size(fields) * part_row_bytes(fields));
  queue->slot_bytes = const_i64((int64_t)queue->plan->rows * part_row_bytes(fields));
  queue->slots = reserve(space_size, slots, queue->slot_bytes);
  prefixes->head_bytes = to_i32(mul(sharers, token_bytes));
  prefixes->own_parts = reserve(space_size, units, token_bytes);
  prefixes->parts = reserve(space_size, units, token_bytes);
  queue->items = reserve(list_size, add(units, slots), item);
  prefixes->row_tiles = reserve(list_size, sharers, item);
  prefixes->outlines = reserve(list_size, sharers, const_i64(OUTLINE_BYTES));
  prefixes->unit_slots = reserve(list_size, units, const_i64(UNIT_SLOTS_BYTES));
  prefixes->arrivals = reserve(list_size, units, const_i64(4));
  operation->members = reserve(list_size, sharers, const_i64(MEMBER_BYTES));
}

static void place_prefixes(Operation *operation, WorkList *list, Value base, Value workspace) {
  Prefixes *prefixes = &list->prefixes;
  Value *in_list[] = {&prefixes->queue.items, &prefixes->row_tiles, &prefixes->outlines,
                      &prefixes->unit_slots,  &prefixes->arrivals,  &operation->members};
  Value *in_workspace[] = {&prefixes->queue.slots, &prefixes->own_parts, &prefixes->parts};
  for (int i = 0; i < COUNT_OF(in_list); i++)
    *in_list[i] = add(base, *in_list[i]);
  for (int i = 0; i < COUNT_OF(in_workspace); i++)
    *in_workspace[i] = add(workspace, *in_workspace[i]);
  prefixes->queue.first_items = list->queues[QUEUE_LINE].first_items;
  prefixes->queue.slot_count = add(base, PREFIX_SLOT_COUNT_AT);
}

static Value signature_of(const Operation *operation, const WorkList *list) {
  const Arguments *a = &operation->arguments;
  const Value shapes[] = {a->tokens,
                          a->batch,
                          a->capacity,
                          a->max_q_len,
                          a->topk,
                          a->max_kv_len,
                          list->forced_splits,
                          to_i32(a->q_offsets.present),
                          launch_sm_count(operation->host)};
  const char *name = operation->fields.name;
  XXH32_hash_t hash = XXH32(&operation->plan, sizeof operation->plan, (unsigned)item_bytes(operation));
  hash = XXH32(name, strlen(name),
               hash + (unsigned)(operation->fields.heads * 1021 + operation->fields.kv_heads));
  Value signature = const_i32(hash);
  for (int i = 0; i < COUNT_OF(shapes); i++) {
    signature = mul(bit_xor(signature, shapes[i]), const_i32(0x9e3779b1));
    signature = bit_xor(signature, shr(signature, 15));
  }
  return signature;
}

WorkList work_list_declare(Operation *operation) {
  const Arguments *a = &operation->arguments;
  Builder *host = operation->host;
  WorkList list = {.sequence_count = add(a->batch, 2),
                   .forced_splits = minimum(a->splits, MAX_FORCED_SPLITS)};
  choose_roles(operation, &list);

  Value list_size = const_i64(HEADER_BYTES), space_size = const_i64(0), row_tiles = const_i64(0);
  Value item = const_i64(item_bytes(operation));
  FOR_EACH_QUEUE (queue, &list) {
    queue->blocks = to_i32(minimum(mul(launch_sm_count(host), queue->plan->blocks_per_sm), MAX_BLOCKS));
    Value tiles = most_row_tiles(operation, &list, queue), slots = most_slots(operation, &list, queue, tiles);
    Value items = mad(tiles, int_max(operation->fields.kv_heads, queue->plan->head_tiles), slots);
    launch_require(host, le(items, MAX_LENGTH), "the call makes up to {} work items, more than 2^29", &items,
                   1);
    Value rows = minimum(mul(to_i64(a->max_q_len), group_size(&operation->fields)), queue->rows);
    queue->slot_bytes = mul(rows, queue->plan->gang * part_row_bytes(&operation->fields));
    queue->slots = reserve(&space_size, slots, queue->slot_bytes);
    queue->first_items = reserve(&list_size, to_i64(queue->blocks), item);
    queue->items = reserve(&list_size, items, item);
    queue->slot_items = reserve(&list_size, slots, queue->plan->merges_apart ? item : const_i64(0));
    queue->arrivals = reserve(&list_size, slots, const_i64(4));
    row_tiles = mad(tiles, tiles_per_rows(queue->plan), row_tiles);
  }
  if (operation->plan.prefix.schedule)
    reserve_prefixes(operation, &list, &list_size, &space_size);
  list.sequences = reserve(&list_size, to_i64(list.sequence_count), const_i64(SEQUENCE_BYTES));
  list.most_row_tiles = to_i32(row_tiles);
  list.row_tiles = reserve(&list_size, row_tiles, item);
  list.outlines = reserve(&list_size, row_tiles, const_i64(OUTLINE_BYTES));
  Value pool_tiles = choose(list.queues[QUEUE_POOL].runs, add(row_tiles, 1), 0);
  list.pool_totals = reserve(&list_size, pool_tiles, const_i64(VECTOR_BYTES));
  list.pool_placements = reserve(&list_size, pool_tiles, const_i64(POOL_PLACEMENT_BYTES));
  list.pool_classes = reserve(&list_size, const_i64(POOL_CLASSES), const_i64(4));
  list.row_tile_count = const_i64(COUNTS_AT);
  operation->summaries = reserve(&list_size, size_summaries(operation, &list), const_i64(1));

  Value base = launch_buffer(host, BUFFER_WORK_LIST, list_size);
  Value workspace = launch_buffer(host, BUFFER_WORKSPACE, space_size);
  operation->fault_word = base;
  list.signature_word = add(base, SIGNATURE_AT);
  list.signature = signature_of(operation, &list);
  Value *parts[] = {&list.sequences,   &list.row_tile_count,  &list.row_tiles,    &list.outlines,
                    &list.pool_totals, &list.pool_placements, &list.pool_classes, &operation->summaries};
  for (int i = 0; i < COUNT_OF(parts); i++)
    *parts[i] = add(base, *parts[i]);
  FOR_EACH_QUEUE (queue, &list) {
    Value *in_list[] = {&queue->first_items, &queue->items, &queue->slot_items, &queue->arrivals};
    for (int i = 0; i < COUNT_OF(in_list); i++)
      *in_list[i] = add(base, *in_list[i]);
    queue->slots = add(workspace, queue->slots);
    queue->slot_count = add(base, QUEUE_WORDS_AT + 8 * (int)queue->kind);
    queue->ticket = add(queue->slot_count, 4);
  }
  if (operation->plan.prefix.schedule)
    place_prefixes(operation, &list, base, workspace);
  return list;
}
