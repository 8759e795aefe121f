// A *pair* is a member and a KV head. Its counter gets SIDE from the pieces of the cohort's unit together,
// and as much from those of the member's own, so neither needs to know how the other was cut.
#include "lowering/parts/member_merge.h"

#include "lowering/scheduler/block.h"
#include "lowering/scheduler/members.h"

enum { SIDE = 2 * MAX_BLOCKS, STALE = 4 * SIDE };

// Shared memory holds the number of pairs to join, and then these words about each.
enum { SEQUENCE, TOKEN, KV_HEAD, NUMBER, PLACE, FIRST_SLOT, SPLITS, IS_STALE, NOTE_WORDS };
enum { NOTE_BYTES = 4 * NOTE_WORDS };

static Value note_address(Value notes, Value index) { return add(mad(index, NOTE_BYTES, notes), NOTE_BYTES); }

static Value member_part(const Work *work, Value parts, Value number, Value kv_head) {
  const Fields *fields = work->k->fields;
  Value head = step_address(parts, kv_head, to_u64(work->list->prefixes.head_bytes));
  return step_address(head, sub(number, 1), group_size(fields) * part_row_bytes(fields));
}

void keep_members_parts(const Work *work, const Item *item, ItemParts *parts) {
  const Prefixes *prefixes = &work->list->prefixes;
  bool is_prefix = work->plan->is_prefix;
  Value whole = both(parts->last, ne(item->member, 0));
  Value place =
      member_part(work, is_prefix ? prefixes->parts : prefixes->own_parts, item->member, item->kv_head);
  parts->last = is_prefix ? const_bool(false) : both(parts->last, invert(whole));
  parts->kept = choose(whole, place, parts->kept);
  parts->kept_row_stride = choose(whole, part_row_bytes(work->k->fields), parts->kept_row_stride);
  parts->kept_head_stride = choose(whole, prefixes->head_bytes, parts->kept_head_stride);
  if (is_prefix)
    report_fault(work->k, both(parts->met_bad_keys, eq(work->k->thread, 0)), ATTNC_FAULT_PAGE);
}

// The cohort read the leader's pages, which may no longer be the member's.
static Value has_left_leader(const Kernel *k, Value checks, const Member *member) {
  Value keys = choose(checks, member->keys, 0);
  Value left = lt(common_keys(k, member->sequence, member->leader, keys), keys);
  report_fault(k, left, ATTNC_FAULT_STALE_WORK_LIST);
  return left;
}

// One warp counts the item in for each of its pairs, and notes those that are then complete.
static void arrive(const Work *work, const Item *item, Value notes) {
  const Kernel *k = work->k;
  Builder *b = k->b;
  Value is_cohort = eq(item->state, STATE_COHORT), leads = eq(item->split, 0);
  Value pairs = choose(is_cohort, divide(item->rows, group_size(k->fields)),
                       shl(const_i32(1), gang_log2(work->plan, item)));
  FOR (b, first, 0, pairs, WARP) {
    Value pair = add(first, k->lane), exists = lt(pair, pairs), slots[2];
    Value number = add(item->member, choose(is_cohort, pair, 0)),
          kv_head = add(item->kv_head, choose(is_cohort, 0, pair));
    Member member = member_load(k, either(exists, invert(is_cohort)), number, MEMBER_BYTES);
    load_global_words(b, exists, unit_slots_address(k, work->list, member.cohort, kv_head), UNIT_SLOTS_BYTES,
                      CACHING_COHERENT, slots);
    Value stale = has_left_leader(k, both(leads, invert(is_cohort)), &member);
    Value share = add(choose(leads, sub(SIDE + 1, item->splits), 1), choose(stale, STALE, 0));
    Value counter = member_arrivals(k, work->list, number, kv_head);
    Value total =
        add(hw(b, ATOMIC_GLOBAL, .in = {counter, share}, .imm = {ATOMIC_ADD, true}, .when = &exists), share);
    IF (b, both(exists, eq(modulo(total, STALE), 2 * SIDE))) {
      store_global(b, ALWAYS, counter, 0);
      Value words[NOTE_WORDS] = {[SEQUENCE] = member.sequence, [TOKEN] = member.token,
                                 [KV_HEAD] = kv_head,          [NUMBER] = number,
                                 [PLACE] = member.place,       [FIRST_SLOT] = slots[0],
                                 [SPLITS] = slots[1],          [IS_STALE] = divide(total, STALE)};
      Value note = note_address(notes, atomic_shared(b, ATOMIC_ADD, ALWAYS, notes, 1));
      for (int at = 0; at < NOTE_BYTES; at += VECTOR_BYTES)
        store_shared_words(b, ALWAYS, add(note, at), VECTOR_BYTES, words + at / 4);
    }
  }
}

static void join_pairs(const Work *work, Value notes) {
  const Kernel *k = work->k;
  const Prefixes *prefixes = &work->list->prefixes;
  int group = group_size(k->fields), per_row = threads_per_row(k), row_bytes = part_row_bytes(k->fields);
  FOR (k->b, index, k->thread, mul(load_shared(k->b, notes), group * per_row), k->threads) {
    Value note[NOTE_WORDS], row = modulo(divide(index, per_row), group),
                            column = mul(modulo(index, per_row), CHUNK_COLUMNS);
    for (int at = 0; at < NOTE_BYTES; at += VECTOR_BYTES)
      load_shared_words(k->b, ALWAYS, add(note_address(notes, divide(index, group * per_row)), at),
                        VECTOR_BYTES, note + at / 4);
    Value slot = step_address(prefixes->queue.slots, note[FIRST_SLOT], prefixes->queue.slot_bytes);
    Value shared =
        choose(eq(note[SPLITS], 1), member_part(work, prefixes->parts, note[NUMBER], note[KV_HEAD]),
               step_address(slot, note[PLACE], group * row_bytes));
    Value own =
        step_address(member_part(work, prefixes->own_parts, note[NUMBER], note[KV_HEAD]), row, row_bytes);
    Part part = merge_row(
        k, (RowParts){step_address(shared, row, row_bytes), prefixes->queue.slot_bytes, note[SPLITS], &own},
        column);
    part.sum = choose(ne(note[IS_STALE], 0), NAN, part.sum);
    Query query = {.b = note[SEQUENCE], .token = note[TOKEN], .h = mad(note[KV_HEAD], group, row)};
    store_result(k, ALWAYS, &query, column, &part);
  }
}

int member_notes_bytes(const Fields *fields, const KernelPlan *plan, const KernelPlan *prefix) {
  return NOTE_BYTES * (1 + plan->threads / WARP * int_max(prefix->rows / group_size(fields), plan->gang));
}

void finish_members(const Work *work, Value notes) {
  const Kernel *k = work->k;
  Builder *b = k->b;
  int bytes = ITEM_OFFSET(ranges);
  Value first_item = item_address(k, work->queue->first_items, k->block);
  Item first = item_load(k, ALWAYS, first_item, bytes);
  Value items = choose(eq(first.state, STATE_COHORT), work->list->prefixes.queue.items, work->queue->items);
  FOR (b, start, sub(first.next, 1), first.end, k->threads / WARP) {
    Value index = add(start, k->warp);
    Item item = item_load(k, lt(index, first.end), item_address(k, items, index), bytes);
    store_shared(b, eq(k->thread, 0), notes, 0);
    sync_prepare(k);
    IF (b, ne(item.member, 0))
      arrive(work, &item, notes);
    sync_prepare(k);
    join_pairs(work, notes);
    sync_prepare(k);
  }
}
