#include "lowering/scheduler/members.h"

#include "lowering/parts/addressing.h"

#include <string.h>

enum { MOST_IN_FLIGHT = 32 };

static Value member_address(const Kernel *k, Value number) {
  return step_address(k->operation->members, sub(number, 1), MEMBER_BYTES);
}

Member member_load(const Kernel *k, Value guard, Value number, int bytes) {
  Value words[MEMBER_WORDS] = {0};
  for (int at = 0; at < bytes; at += VECTOR_BYTES)
    load_global_words(k->b, guard, add(member_address(k, number), at), VECTOR_BYTES, CACHING_COHERENT,
                      words + at / 4);
  Member member;
  memcpy(&member, words, sizeof member);
  return member;
}

void member_store(const Kernel *k, Value number, const Member *member) {
  Value words[MEMBER_WORDS];
  memcpy(words, member, sizeof words);
  for (int at = 0; at < MEMBER_BYTES; at += VECTOR_BYTES)
    store_global_words(k->b, ALWAYS, add(member_address(k, number), at), VECTOR_BYTES, words + at / 4);
}

Query member_query(const Member *member, Value h) {
  return (Query){member->sequence, h, const_i32(0), member->token, member->q_pos, const_i32(1),
                 member->kv_len};
}

WorkList list_of_cohorts(const WorkList *list) {
  WorkList cohorts = *list;
  cohorts.row_tiles = list->prefixes.row_tiles;
  cohorts.outlines = list->prefixes.outlines;
  cohorts.forced_splits = const_i32(0);
  return cohorts;
}

Value unit_slots_address(const Kernel *k, const WorkList *list, Value cohort, Value kv_head) {
  return step_address(list->prefixes.unit_slots, mad(cohort, k->fields->kv_heads, kv_head), UNIT_SLOTS_BYTES);
}

Value member_arrivals(const Kernel *k, const WorkList *list, Value number, Value kv_head) {
  return step_address(list->prefixes.arrivals, mad(sub(number, 1), k->fields->kv_heads, kv_head), 4);
}

Value common_keys(const Kernel *k, Value sequence, Value other, Value keys) {
  Builder *b = k->b;
  int page_size = k->fields->page_size, in_flight = page_size < 8 ? MOST_IN_FLIGHT : MOST_IN_FLIGHT / 4;
  const Value rows[] = {sequence, other};
  Var first = new_var(b, const_i32(0)), end = new_var(b, ceil_div(keys, page_size));
  LOOP (b) {
    loop_while(b, lt(get(first), get(end)));
    Value entries[MOST_IN_FLIGHT][2], start = add(get(first), k->lane), differs = get(end);
    for (int i = 0; i < in_flight; i++)
      for (int side = 0; side < 2; side++)
        entries[i][side] = table_entry(k, rows[side], lt(add(start, i * WARP), get(end)),
                                       add(start, i * WARP), CACHING_PLAIN);
    for (int i = in_flight - 1; i >= 0; i--)
      differs = choose(ne(entries[i][0], entries[i][1]), add(start, i * WARP), differs);
    set(end, warp_reduce(b, ATOMIC_MIN, differs));
    set(first, add(get(first), in_flight * WARP));
  }
  return minimum(mul(get(end), page_size), keys);
}

Value sharing_pays(const Operation *operation, Value saved_keys, Value blocks) {
  const KernelPlan *decode = &operation->plan.kernels[ROLE_DECODE];
  int least = operation->plan.sharing.least_saving * decode->keys * decode->teams;
  return ge(saved_keys, divide(mul(to_i64(blocks), least), operation->fields.kv_heads));
}
