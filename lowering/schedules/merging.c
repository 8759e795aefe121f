// The kernels that only merge.
#include "lowering/parts/merge.h"
#include "lowering/parts/numbers.h"
#include "lowering/schedules/schedules.h"

// Blocks are small, so that they can wait beside those of the kernel before.
enum { THREADS = 128, WARPS = THREADS / WARP, RESIDENT = 4 };

static LaunchStep merge_step(const Operation *operation, Value condition, int blocks_per_sm) {
  Value blocks = to_i32(mul(launch_sm_count(operation->host), blocks_per_sm));
  return (LaunchStep){.phase = PHASE_LAUNCH, .condition = condition, .blocks = blocks};
}

bool emit_split_merge(const Operation *operation, const WorkList *list, const Queue *queue) {
  bool is_line = queue->kind == QUEUE_LINE;
  Kernel kernel = kernel_open(operation, is_line ? "decode_merge" : "prefill_merge", THREADS, RESIDENT),
         *k = &kernel;
  LaunchStep step = merge_step(operation, queue->may_split, RESIDENT);
  admit_next_kernel(k);
  Value fresh = eq(load_coherent(k->b, ALWAYS, list->signature_word), list->signature);
  Value slots = choose(fresh, load_coherent(k->b, ALWAYS, queue->slot_count), 0);
  Value blocks_per_slot = maximum(divide(step.blocks, maximum(slots, 1)), 1);
  // The blocks of all of a unit's slots share its results.
  FOR (k->b, job, k->block, mul(slots, blocks_per_slot), step.blocks) {
    Item item = item_load(k, ALWAYS, item_address(k, queue->slot_items, divide(job, blocks_per_slot)),
                          ITEM_OFFSET(next));
    await_earlier_kernels(k);
    Value blocks = mul(item.splits, blocks_per_slot),
          block = mad(modulo(job, blocks_per_slot), item.splits, item.split);
    ItemParts parts = split_parts(k, queue, queue->plan, &item);
    join_parts(k, queue->plan, &item, &parts, mad(k->warp, blocks, block), mul(blocks, WARPS));
  }
  IF (k->b, eq(k->block, 0))
    await_earlier_kernels(k);
  return kernel_close(k, step);
}

typedef struct {
  const Kernel *k;
  Value out, lse;
} GivenParts;

static Part read_given(const void *context, Value index, Value present) {
  const GivenParts *given = context;
  const Kernel *k = given->k;
  Value lse =
      as_f32(load_global(k->b, present, step_address(given->lse, index, k->arguments->part_lse_stride)));
  Value counts = both(present, ne(lse, -INFINITY)), words[CHUNK_COLUMNS];
  load_global_words(k->b, present, step_address(given->out, index, k->arguments->part_out_stride),
                    CHUNK_COLUMNS * dtype_bytes(k->fields->dtype), CACHING_PLAIN, words);
  Part part = {.top = choose(counts, lse, NO_SCORE), .sum = choose(counts, 1.0, 0.0)};
  reals_of_words(k->b, k->fields->dtype, words, CHUNK_COLUMNS, part.values);
  for (int c = 0; c < CHUNK_COLUMNS; c++)
    part.values[c] = choose(counts, part.values[c], 0.0);
  return part;
}

bool emit_merge_operation(Operation *operation) {
  const Arguments *a = &operation->arguments;
  launch_buffer(operation->host, BUFFER_WORKSPACE, const_i64(0));
  operation->fault_word = launch_buffer(operation->host, BUFFER_WORK_LIST, const_i64(VECTOR_BYTES));
  Kernel kernel = kernel_open(operation, "prepare", WARP, 1), *k = &kernel;
  await_earlier_kernels(k);
  store_global(k->b, eq(k->thread, 0), operation->fault_word, 0);
  if (!kernel_close(k, (LaunchStep){.phase = PHASE_PREPARE, .condition = ALWAYS, .blocks = const_i32(1)}))
    return false;

  kernel = kernel_open(operation, "merge", THREADS, RESIDENT);
  LaunchStep step = merge_step(operation, gt(a->tokens, 0), RESIDENT);
  int heads = k->fields->heads, per_row = threads_per_row(k), rows = THREADS / per_row;
  Value column = mul(modulo(k->thread, per_row), CHUNK_COLUMNS), row_in_block = divide(k->thread, per_row);
  admit_next_kernel(k);
  await_earlier_kernels(k);
  Value row_count = choose(lt(row_in_block, rows), mul(a->tokens, heads), 0);
  FOR (k->b, row, mad(k->block, rows, row_in_block), row_count, mul(step.blocks, rows)) {
    Query query = {.token = divide(row, heads), .h = modulo(row, heads)};
    query.b = divide(query.token, maximum(divide(a->tokens, maximum(a->batch, 1)), 1));
    GivenParts given = {k, token_address(&a->part_out, query.b, query.token, query.h),
                        token_address(&a->part_lse, query.b, query.token, query.h)};
    given.out = step_address(given.out, column, dtype_bytes(k->fields->dtype));
    Part whole = merge_parts(k, a->parts, read_given, &given);
    store_result(k, ALWAYS, &query, column, &whole);
  }
  return kernel_close(k, step);
}
