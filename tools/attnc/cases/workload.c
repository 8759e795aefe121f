#include "tools/attnc/cases/workload.h"

#include "kernels_ref/evaluate.h"
#include "kernels_ref/operands.h"
#include "tools/attnc/safetensors.h"

enum { MOST_EVALUATIONS = 30000000 };

// The pairs of one query, over all heads; marks the rows that it sees.
static int64_t count_pairs(const Case *c, const View *inputs, int s, int query, bool *seen) {
  const Sequence *sequence = &c->sequences[s];
  const CaseTensor *indices = case_tensor(c, "indices");
  int token = sequence->first_token + query, heads = c->fields->heads;
  int distinct_heads = expression_reads(c->description->mask, VARIABLE_H) ? heads : 1;
  Element at = {.inputs = inputs,
                .variables = {[VARIABLE_B] = s,
                              [VARIABLE_Q_POS] = sequence->q_base + query,
                              [VARIABLE_Q_IDX] = query,
                              [VARIABLE_Q_LEN] = sequence->q_len,
                              [VARIABLE_KV_LEN] = sequence->kv_len,
                              [VARIABLE_TOKEN] = token}};
  int64_t pairs = 0;
  for (int i = 0; i < (indices ? c->topk : sequence->kv_len); i++) {
    int key = indices ? *(const int32_t *)case_element(&c->memory, indices, token, i) : i;
    at.variables[VARIABLE_KV_POS] = (int64_t)sequence->kv_base + key;
    for (int head = 0; key >= 0 && head < distinct_heads; head++) {
      at.variables[VARIABLE_H] = head;
      if (evaluate_integer(c->description->mask, &at)) {
        pairs += heads / distinct_heads;
        seen[case_cache_row(c, s, key)] = true;
      }
    }
  }
  return pairs;
}

static double count_all_pairs(const Case *c, const View *inputs, bool *seen) {
  double evaluations = 0, pairs = 0;
  for (int s = 0; s < c->batch; s++)
    evaluations += (double)c->sequences[s].q_len * (c->fields->topk ? c->topk : c->sequences[s].kv_len);
  evaluations *= expression_reads(c->description->mask, VARIABLE_H) ? c->fields->heads : 1;
  int step = (int)(evaluations / MOST_EVALUATIONS) + 1;
  for (int s = 0; s < c->batch; s++)
    for (int first = 0; first < c->sequences[s].q_len; first += step) {
      int count = int_min(step, c->sequences[s].q_len - first);
      pairs += count * (double)count_pairs(c, inputs, s, first + count / 2, seen);
    }
  return pairs;
}

bool case_workload(const Case *c, Workload *workload, attnc_error *error) {
  const Fields *fields = c->fields;
  *workload = (Workload){0};
  int rows = c->cache_blocks * c->block_rows, seen_rows = 0;
  if (fields->kind == OPERATION_ATTENTION) {
    attnc_call call = case_call(c, &c->memory);
    Operands operands;
    if (operands_bind(c->arena, fields, &call, &operands, error))
      return false;
    bool *seen = ARENA_NEW(c->arena, bool, rows);
    workload->flops = 2 * count_all_pairs(c, operands.inputs, seen) * (fields->head_dim + fields->value_dim);
    for (int row = 0; row < rows; row++)
      seen_rows += seen[row];
  }
  for (const CaseTensor *tensor = c->tensors; tensor < c->tensors + c->tensor_count; tensor++) {
    double bytes = (double)dense_bytes(
        &(attnc_tensor){.dtype = tensor->dtype, .ndim = tensor->rank, .shape = tensor->shape});
    workload->bytes += is_cache(tensor->name) && tensor->row_axes && rows ? bytes / rows * seen_rows : bytes;
  }
  return true;
}
