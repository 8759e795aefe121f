// What `prepare` puts in the work list, against the oracle's reading of the mask.
#include "test/lowering/random_expression.h"
#include "test/lowering/scheduler/prepared.h"

#define ATTENTION(fields) "attention a {\nheads = 4\nkv_heads = 2\nhead_dim = 64\n" fields "\n}"

enum { RANDOM_MASKS = 32 };

typedef struct {
  int empty, partial, full; // of the tiles that are visited, by what they really hold
  int masked;               // of those tiles, by their mark
} Census;

typedef struct {
  const Prepared *p;
  const View *inputs;
  int keys;       // of the longest sequence
  uint8_t *times; // that each pair is visited: [token, head, key]
  Census census;
} Visits;

static bool sees(const Visits *v, int b, int q_idx, int h, int key) {
  const Sequence *s = &v->p->sequences[b];
  Element at = {{[VARIABLE_B] = b,
                 [VARIABLE_H] = h,
                 [VARIABLE_Q_POS] = s->q_base + q_idx,
                 [VARIABLE_KV_POS] = key,
                 [VARIABLE_Q_LEN] = s->q_len,
                 [VARIABLE_KV_LEN] = s->kv_len,
                 [VARIABLE_Q_IDX] = q_idx,
                 [VARIABLE_TOKEN] = s->first_token + q_idx},
                .inputs = v->inputs};
  return key < s->kv_len && evaluate_integer(v->p->description.mask, &at);
}

static uint8_t *times_of(const Visits *v, int token, int h) {
  return v->times + ((size_t)token * (size_t)v->p->operation.fields.heads + (size_t)h) * (size_t)v->keys;
}

static int query_of(const Prepared *p, const Piece *piece, int row) {
  return row / rows_per_token(&p->operation.fields, piece->plan);
}

static int head_of(const Prepared *p, const Piece *piece, int kv_head, int row) {
  const Fields *fields = &p->operation.fields;
  return kv_head * group_size(fields) +
         (has_lone_heads(fields, piece->plan) ? piece->item.lone_head : row % group_size(fields));
}

static void visit_tile(Visits *v, const Piece *piece, int kv_head, StoredTile tile) {
  const StoredItem *item = &piece->item;
  int seen = 0;
  for (int row = item->first_row; row < item->first_row + item->rows; row++)
    for (int key = tile.origin; key < tile.origin + piece->plan->keys; key++) {
      int h = head_of(v->p, piece, kv_head, row), q_idx = query_of(v->p, piece, row);
      if (!sees(v, item->sequence, q_idx, h, key))
        continue;
      seen++;
      times_of(v, item->first_token + q_idx, h)[key]++;
      assert_in_range(key, item->live_first, item->live_end - 1);
    }
  bool full = seen == item->rows * piece->plan->keys;
  if (!full && !tile.partial)
    fail_msg("the tile at %d needs the mask of\n%s", tile.origin, v->p->description.text);
  ++*(full ? &v->census.full : seen ? &v->census.partial : &v->census.empty);
  v->census.masked += tile.partial;
}

// Every row is written once, by one whole item or by the merge of splits that each have a slot of their own.
static void check_rows(const Prepared *p) {
  Arena arena = {0};
  const Fields *fields = &p->operation.fields;
  int rows = p->tokens * fields->heads, *writers = ARENA_NEW(&arena, int, rows);
  int slots = p->slot_counts[QUEUE_LINE] + p->slot_counts[QUEUE_POOL];
  bool *taken = ARENA_NEW(&arena, bool, slots + 1);
  for (const Piece *piece = p->pieces; piece < p->pieces + p->piece_count; piece++) {
    const StoredItem *item = &piece->item;
    if (item->splits > 1) {
      int slot = item->first_slot + item->split;
      assert_in_range(slot, 0, p->slot_counts[item->queue] - 1);
      slot += item->queue == QUEUE_POOL ? p->slot_counts[QUEUE_LINE] : 0;
      assert_false(taken[slot]);
      taken[slot] = true;
      slots--;
    }
    for (int head = item->kv_head; !item->split && head < item->kv_head + piece->heads; head++)
      for (int row = item->first_row; row < item->first_row + item->rows; row++)
        writers[(item->first_token + query_of(p, piece, row)) * fields->heads +
                head_of(p, piece, head, row)]++;
  }
  assert_int_equal(slots, 0);
  for (int row = 0; row < rows; row++)
    assert_int_equal(writers[row], 1);
  arena_free(&arena);
}

// Also checks that every pair that the mask allows is visited exactly once.
static Census check_pairs(const Prepared *p, const View *inputs) {
  check_rows(p);
  Arena arena = {0};
  Visits v = {p, inputs};
  int heads = p->operation.fields.heads;
  for (int b = 0; b < p->batch; b++)
    v.keys = int_max(v.keys, p->sequences[b].kv_len);
  v.times = ARENA_NEW(&arena, uint8_t, p->tokens * heads * v.keys);
  for (const Piece *piece = p->pieces; piece < p->pieces + p->piece_count; piece++)
    for (int ordinal = piece->item.first_tile; ordinal < piece->item.end_tile; ordinal++)
      for (int head = 0; head < piece->heads; head++)
        visit_tile(&v, piece, piece->item.kv_head + head, piece_tile(p, piece, ordinal));
  for (int b = 0; b < p->batch; b++)
    for (int row = 0; row < p->sequences[b].q_len * heads; row++)
      for (int key = 0; key < p->sequences[b].kv_len; key++) {
        int times = times_of(&v, p->sequences[b].first_token + row / heads, row % heads)[key];
        if (times != 1 && sees(&v, b, row / heads, row % heads, key))
          fail_msg("sequence %d, row %d, key %d: %d visits under\n%s", b, row, key, times,
                   p->description.text);
      }
  arena_free(&arena);
  return v.census;
}

static void every_pair_is_visited_once(void **) {
  static const char *const batches[] = {"1x1x5000",
                                        "300x1x90,2x0x40,1x1x0",
                                        "5x3x700,1x8x2000",
                                        "1x700x700",
                                        "1x400x130",
                                        "1x70x6000",
                                        "20x1x900,1x200x1000,1x0x0,9x65x65"};
  Prepared p;
  prepared_open(&p, ATTENTION("mask = causal"), "prepare.threads=64", 12);
  for (int i = 0; i < COUNT_OF(batches); i++)
    for (int splits = 0; splits <= 3; splits += 3) {
      prepare_batch(&p, batches[i], splits, nullptr);
      assert_int_equal(check_pairs(&p, nullptr).empty, 0);
    }
  prepared_close(&p);
}

static void two_ranges_visit_only_their_tiles(void **) {
  Prepared p;
  prepared_open(&p, ATTENTION("mask = causal && (kv_pos < 4 || window(300))"), nullptr, 4);
  prepare_batch(&p, "2x1x3000,1x300x3000,1x500x400", 0, nullptr);
  Census census = check_pairs(&p, nullptr);
  assert_int_equal(census.empty, 0);
  assert_int_equal(census.masked, census.partial);
  assert_true(census.full > 0);
  prepared_close(&p);
}

// The first rows' ranges are empty here, and the first key that is seen is 1.
static void the_live_range_is_exact(void **) {
  Prepared p;
  prepared_open(&p, ATTENTION("mask = kv_pos == 2 * q_idx - 7"), nullptr, 4);
  prepare_batch(&p, "1x150x200", 0, nullptr);
  check_pairs(&p, nullptr);
  for (int i = 0; i < p.piece_count; i++) {
    assert_int_equal(p.pieces[i].item.live_first, 1);
    assert_int_equal(p.pieces[i].item.live_end, 200);
  }
  prepared_close(&p);
}

static void a_block_table_leaves_out_its_empty_tiles(void **) {
  enum { HEADS = 4, BLOCKS = 8 };
  bool keep[HEADS][BLOCKS][BLOCKS];
  Dice dice = {.state = 1};
  for (int i = 0; i < HEADS * BLOCKS * BLOCKS; i++)
    keep[i / BLOCKS / BLOCKS][i / BLOCKS % BLOCKS][i % BLOCKS] = roll(&dice, 3) == 0;
  View view = {"keep",
               (char *)keep,
               ATTNC_BOOL,
               3,
               .extent = {HEADS, BLOCKS, BLOCKS},
               .stride = {sizeof *keep, BLOCKS, 1}};
  attnc_tensor tensor = {"keep", keep, ATTNC_BOOL, 3, view.extent};
  // With many SMs, several blocks share a row tile's summary.
  for (int sm_count = 1; sm_count <= 64; sm_count *= 64) {
    Prepared p;
    prepared_open(
        &p, ATTENTION("input keep: bool[heads, _, _]\nmask = causal && keep[h, q_pos // 128, kv_pos // 128]"),
        nullptr, sm_count);
    prepare_batch(&p, "1x512x1024,1x100x1000", 0, &tensor);
    Census census = check_pairs(&p, &view);
    assert_int_equal(census.empty, 0);
    assert_int_equal(census.masked, census.partial);
    assert_true(census.full > 0);
    prepare_batch(&p, "3x1x1000,1x130x600,1x2x300", 0, &tensor);
    check_pairs(&p, &view);
    prepared_close(&p);
  }
}

static void document_ids_leave_out_their_empty_tiles(void **) {
  int32_t ids[1500];
  for (int i = 0; i < COUNT_OF(ids); i++)
    ids[i] = i / 400;
  View view = {"ids", (char *)ids, ATTNC_I32, 1, .extent = {COUNT_OF(ids)}, .stride = {sizeof *ids}};
  Prepared p;
  prepared_open(&p, ATTENTION("input ids: i32[_]\nmask = ids[q_pos] == ids[kv_pos]"), nullptr, 4);
  prepare_batch(&p, "2x1x1500,1x500x1400,1x3x900", 0, &(attnc_tensor){"ids", ids, ATTNC_I32, 1, view.extent});
  Census census = check_pairs(&p, &view);
  assert_int_equal(census.empty, 0);
  assert_int_equal(census.masked, census.partial);
  prepared_close(&p);
}

static void random_masks_lose_no_pair(void **) {
  for (int seed = 1; seed <= RANDOM_MASKS; seed++) {
    Arena arena = {0};
    Dice dice = {&arena, (uint64_t)seed * 0x9e3779b97f4a7c15, seed % 3 == 0};
    Prepared p;
    prepared_open(&p, test_description(&arena, arena_format(&arena, "mask = %s", random_mask(&dice))),
                  "prefill.keys=16,decode.keys=16,draft.wanted=0", 2);
    TestInputs inputs;
    View views[TEST_INPUT_COUNT];
    random_inputs(&dice, &inputs, views);
    attnc_tensor tensors[TEST_INPUT_COUNT];
    for (int i = 0; i < TEST_INPUT_COUNT; i++)
      tensors[i] = (attnc_tensor){p.operation.fields.inputs[i].name, views[i].data, views[i].dtype,
                                  views[i].rank, views[i].extent};
    prepare_batch(&p, "2x1x70,1x3x40,1x7x100,1x20x64,1x140x130", 0, tensors);
    check_pairs(&p, views);
    prepared_close(&p);
    arena_free(&arena);
  }
}

static int tiles_of(const Piece *piece) {
  return (piece->item.end_tile - piece->item.first_tile) * piece->heads;
}

// The tiles of the busiest block, over the mean. An item of the pool goes to the block that is free first.
static double imbalance(const Prepared *p, int blocks) {
  int loads[MAX_BLOCKS] = {0}, most = 0, total = 0;
  for (const Piece *piece = p->pieces; piece < p->pieces + p->piece_count; piece++) {
    int block = int_max(piece->block, 0);
    for (int other = 0; piece->block < 0 && other < blocks; other++)
      block = loads[other] < loads[block] ? other : block;
    most = int_max(most, loads[block] += tiles_of(piece));
    total += tiles_of(piece);
  }
  return (double)most * blocks / total;
}

static void skewed_batches_are_balanced(void **) {
  enum { SMS = 132 };
  static const char *const batches[] = {"1x1x1000000,40x1x2000,7x1x60000", "1x16384x16384", "1x128x500000",
                                        "1x4096x100000,50x300x300"};
  Prepared p;
  prepared_open(&p, ATTENTION("mask = causal"), nullptr, SMS);
  for (int i = 0; i < COUNT_OF(batches); i++) {
    prepare_batch(&p, batches[i], 0, nullptr);
    check_rows(&p);
    if (imbalance(&p, SMS) > 1.2)
      fail_msg("%s: the busiest block has %.2f shares", batches[i], imbalance(&p, SMS));
  }
  prepared_close(&p);
}

static void many_short_decodes_are_balanced(void **) {
  enum { SMS = 132 };
  Prepared p;
  prepared_open(&p, "attention a {\nheads = 32\nhead_dim = 96\nmask = causal\n}", nullptr, SMS);
  prepare_batch(&p, "40x1x500", 0, nullptr);
  check_rows(&p);
  assert_true(imbalance(&p, SMS) < 1.2);
  prepared_close(&p);
}

// The first two have a round and a third of equal units. The last one's longest units are two shares each.
static void the_pool_ends_evenly(void **) {
  enum { SMS = 12 };
  static const struct {
    const char *batch;
    double most;
  } cases[] = {{"1x768x8000", 1.1},
               {"2x1x50,1x384x8000,3x20x20,1x384x8000", 1.3},
               {"1x60x3900,1x60x1100,1x60x3000,1x60x4100", 1.5}};
  Prepared p;
  prepared_open(&p, ATTENTION("mask = causal"), nullptr, SMS);
  for (int i = 0; i < COUNT_OF(cases); i++) {
    prepare_batch(&p, cases[i].batch, 0, nullptr);
    check_pairs(&p, nullptr);
    if (imbalance(&p, SMS) > cases[i].most)
      fail_msg("%s: the busiest block has %.2f shares", cases[i].batch, imbalance(&p, SMS));
  }
  prepared_close(&p);
}

// Cut by its share of the work alone, each of these has a few pieces more than there are blocks.
static void a_few_ragged_decodes_take_one_round(void **) {
  enum { SMS = 132 };
  static const char *const batches[] = {"1x1x15934,1x1x12989,1x1x13078,1x1x17301", "2x1x12985,2x1x14218"};
  Prepared p;
  prepared_open(&p, "attention a {\nheads = 64\nkv_heads = 1\nhead_dim = 384\nmask = causal\n}", nullptr,
                SMS);
  for (int i = 0; i < COUNT_OF(batches); i++) {
    prepare_batch(&p, batches[i], 0, nullptr);
    check_rows(&p);
    assert_in_range(p.piece_count, SMS * 9 / 10, SMS);
  }
  prepared_close(&p);
}

static void each_kv_head_has_its_own_window(void **) {
  Prepared p;
  prepared_open(&p, ATTENTION("mask = causal && q_pos - kv_pos < 200 + h // 2 * 1500"), nullptr, 4);
  prepare_batch(&p, "2x300x2000", 0, nullptr);
  assert_int_equal(check_pairs(&p, nullptr).empty, 0);
  prepare_batch(&p, "2x1x2000,1x300x2000", 2, nullptr);
  check_pairs(&p, nullptr);
  prepared_close(&p);
}

static void large_calls_have_tiles_of_their_own(void **) {
  Prepared p;
  prepared_open(&p, "attention a {\nheads = 8\nkv_heads = 2\nhead_dim = 128\nmask = causal\n}", nullptr, 4);
  for (int large = 0; large < 2; large++) {
    prepare_batch(&p, large ? "1x600x700,2x1x90,1x30x30" : "1x200x700", 0, nullptr);
    assert_int_equal(check_pairs(&p, nullptr).empty, 0);
    int rows = 0;
    for (int i = 0; i < p.piece_count; i++)
      rows = int_max(rows, p.pieces[i].item.rows);
    assert_int_equal(rows, large ? 192 : 128);
  }
  prepared_close(&p);
}

static void the_line_takes_its_share_of_a_mixed_batch(void **) {
  static const char *const choices[] = {"line.sm_bytes=16", "line.sm_bytes=64",
                                        "line.sm_bytes=64,line.sm_flops=500"};
  int most = 132;
  for (int i = 0; i < COUNT_OF(choices); i++) {
    Prepared p;
    prepared_open(&p, ATTENTION("mask = causal"), choices[i], 132);
    prepare_batch(&p, "63x1x4096,1x2048x8192", 0, nullptr);
    int blocks = 0;
    for (int n = 0; n < p.piece_count; n++)
      blocks = int_max(blocks, p.pieces[n].block + 1);
    assert_in_range(blocks, 1, most - 1);
    most = blocks;
    prepared_close(&p);
  }
}

static void large_batches_keep_every_row(void **) {
  Prepared p;
  prepared_open(&p, ATTENTION("mask = causal"), nullptr, 132);
  prepare_batch(&p, "65536x1x100", 0, nullptr);
  check_rows(&p);
  prepare_batch(&p, "1x1000000x1000000,100x1x1000000", 0, nullptr);
  check_rows(&p);
  prepared_close(&p);
}

static void a_list_too_large_is_refused(void **) {
  static const struct {
    int64_t batch, length;
    const char *message;
  } cases[] = {{1, 1 << 24, "the mask's tile summaries would take"},
               {1 << 26, 1, "work items, more than 2^29"}};
  Prepared p;
  prepared_open(&p, "attention a {\nheads = 16\nhead_dim = 64\nmask = kv_pos % 3 == 0\n}", nullptr, 4);
  for (int i = 0; i < COUNT_OF(cases); i++) {
    const int64_t shape[] = {cases[i].batch, cases[i].length, 16, 64};
    const attnc_tensor tensors[] = {{"q", nullptr, ATTNC_BF16, 4, shape},
                                    {"out", nullptr, ATTNC_BF16, 4, shape},
                                    {"k", nullptr, ATTNC_BF16, 4, shape},
                                    {"v", nullptr, ATTNC_BF16, 4, shape}};
    size_t sizes[2];
    attnc_error error = {0};
    assert_int_equal(
        attnc_buffer_sizes(p.kernel, &(attnc_call){tensors, COUNT_OF(tensors)}, sizes, sizes + 1, &error),
        ATTNC_INVALID_ARGUMENT);
    assert_message_has(&error, cases[i].message);
  }
  prepared_close(&p);
}

int main() {
  const struct CMUnitTest tests[] = {cmocka_unit_test(every_pair_is_visited_once),
                                     cmocka_unit_test(two_ranges_visit_only_their_tiles),
                                     cmocka_unit_test(the_live_range_is_exact),
                                     cmocka_unit_test(a_block_table_leaves_out_its_empty_tiles),
                                     cmocka_unit_test(document_ids_leave_out_their_empty_tiles),
                                     cmocka_unit_test(random_masks_lose_no_pair),
                                     cmocka_unit_test(skewed_batches_are_balanced),
                                     cmocka_unit_test(many_short_decodes_are_balanced),
                                     cmocka_unit_test(the_pool_ends_evenly),
                                     cmocka_unit_test(a_few_ragged_decodes_take_one_round),
                                     cmocka_unit_test(each_kv_head_has_its_own_window),
                                     cmocka_unit_test(large_calls_have_tiles_of_their_own),
                                     cmocka_unit_test(the_line_takes_its_share_of_a_mixed_batch),
                                     cmocka_unit_test(large_batches_keep_every_row),
                                     cmocka_unit_test(a_list_too_large_is_refused)};
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}
