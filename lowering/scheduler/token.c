#include "lowering/scheduler/token.h"

static Value lanes_where(const Kernel *k, Value condition) { return hw(k->b, BALLOT, .in = {condition}); }

static Value has_sound_offsets(const Kernel *k, const Item *item) {
  Value tokens = k->arguments->tokens, starts_inside = invert(below(tokens, item->first_token));
  return both(starts_inside, invert(below(sub(tokens, item->first_token), item->q_len)));
}

// The first of 32 sequences that include the token's, if q_offsets is in order. Each step has a probe for
// every lane, so 32 sequences need none and 1024 need one.
static Value narrow_down(const Kernel *k, Value token) {
  const Arguments *a = k->arguments;
  Value equal_share = maximum(divide(a->tokens, maximum(a->batch, 1)), 1);
  Var low = new_var(k->b, choose(a->q_offsets.present, 0, divide(token, equal_share)));
  Var count = new_var(k->b, choose(a->q_offsets.present, a->batch, 1));
  LOOP (k->b) {
    loop_while(k->b, gt(get(count), WARP));
    Value step = ceil_div(get(count), WARP), probe = mad(add(k->lane, 1), step, get(low));
    Value start = metadata_at(k, &a->q_offsets, lt(probe, a->batch), probe, const_i32(INT32_MAX));
    Value passed = hw(k->b, COUNT_BITS, .in = {lanes_where(k, le(start, token))});
    set(low, mad(passed, step, get(low)));
    set(count, step);
  }
  return get(low);
}

Item sequence_of_token(const Kernel *k, Value wanted, Value token) {
  const Arguments *a = k->arguments;
  Builder *b = k->b;
  Value closing = metadata_at(k, &a->q_offsets, ALWAYS, a->batch, a->tokens);
  Value known_faults = load_coherent(b, ALWAYS, k->operation->fault_word);
  Value searched = narrow_down(k, token), is_padding = invert(below(token, closing));
  // Offsets out of order mislead the search. Then every sequence is tried, and the first has the token.
  Var window = new_var(b, choose(ne(bit_and(known_faults, ATTNC_FAULT_OFFSET), 0), 0, searched));
  Var next_window = new_var(b, const_i32(0));
  Item found = item_blank();
  Value *fields[] = {&found.sequence, &found.first_token, &found.q_len, &found.kv_len,
                     &found.kv_start, &found.first_q_pos, &found.state};
  Var *kept = new_vars(k, COUNT_OF(fields), const_i32(0));
  LOOP (b) {
    Value sequence = add(get(window), k->lane), real = both(wanted, lt(sequence, a->batch));
    found = sequence_read(k, real, sequence);
    Value covers = below(sub(token, found.first_token), found.q_len);
    covers = both(both(covers, real), has_sound_offsets(k, &found));
    Value sound = both(covers, eq(sequence_faults(k, &found), 0));
    found.state = choose(sound, const_i32(STATE_LIVE), STATE_FAULTY);
    Value owners = lanes_where(k, covers);
    Value first_owner = hw(b, COUNT_BITS, .in = {sub(bit_and(owners, negative(owners)), 1)});
    for (int i = 0; i < COUNT_OF(fields); i++)
      set(kept[i], shuffle_from(b, *fields[i], modulo(first_owner, WARP)));
    Value lost = both(both(wanted, invert(is_padding)), eq(owners, 0));
    loop_while(b, both(lost, lt(get(next_window), a->batch)));
    set(window, get(next_window));
    set(next_window, add(get(next_window), WARP));
  }
  found = item_blank();
  for (int i = 0; i < COUNT_OF(fields); i++)
    *fields[i] = get(kept[i]);
  return found;
}

void check_sequences(const Kernel *k, Value blocks) {
  Value first = mad(to_i64(k->block), k->threads, k->thread), step = mul(to_i64(blocks), k->threads);
  FOR (k->b, sequence, first, to_i64(k->arguments->batch), step) {
    Item item = sequence_read(k, ALWAYS, to_i32(sequence));
    Value faults = sequence_faults(k, &item);
    faults = choose(has_sound_offsets(k, &item), faults, ATTNC_FAULT_OFFSET);
    atomic_global(k->b, ATOMIC_OR, ne(faults, 0), k->operation->fault_word, faults);
  }
}
