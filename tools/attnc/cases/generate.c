// Puts a case together.
#include "kernels_ref/reference.h"
#include "tools/attnc/cases/parts.h"

#include <string.h>

static void add_lengths(Case *c) {
  if (c->ragged)
    case_add_integers(c, "q_offsets", &c->sequences->first_token, sizeof(Sequence), c->batch + 1);
  bool batch_shows = c->batch == 1 || c->ragged || c->batch_axes || c->cache_row_axes == 2;
  if (!c->fills_capacity || !batch_shows || c->options.faulty || !case_varies(c, 0.7))
    case_add_integers(c, "kv_lens", &c->sequences->kv_len, sizeof(Sequence), c->batch);
}

static void add_rope(Case *c) {
  if (case_varies(c, 0.4)) {
    const CaseTensor *positions = case_add(c, spec_by_token(c, "positions", ATTNC_I32, -1, -1));
    for (int token = 0; token < c->tokens; token++)
      *case_integer(&c->memory, positions, token, 0) = random_int(&c->random, -3, 8192);
  }
  if (c->fields->rope_base == 0) {
    int count = c->fields->rope_dim / 2;
    const CaseTensor *frequencies = case_add(c, spec_vector("rope_freqs", ATTNC_F32, count));
    for (int i = 0; i < count; i++)
      *(float *)case_element(&c->memory, frequencies, i, 0) =
          (float)(pow(1e4, -(double)i / count) * random_real(&c->random, 0.5, 1));
  }
}

static void add_rng(Case *c) {
  const CaseTensor *rng = case_add(c, spec_vector("rng", ATTNC_I64, 2));
  *(uint64_t *)case_element(&c->memory, rng, 0, 0) = random_bits(&c->random);
  uint64_t offset = random_bits(&c->random);
  *(uint64_t *)case_element(&c->memory, rng, 1, 0) = offset >> RANDOM_PICK(&c->random, int, 2, 40, 60);
}

static void add_outputs(Case *c) {
  const Fields *fields = c->fields;
  int first_block = c->block_count;
  case_add(c, spec_by_token(c, "out", reference_dtype(fields->out_dtype), fields->heads, fields->value_dim));
  if (case_varies(c, 0.8))
    case_add(c, spec_by_token(c, "lse", ATTNC_F32, fields->heads, -1));
  // Rows that must become NaN have to start as something else.
  for (int block = first_block; c->options.faulty && block < c->block_count; block++)
    memset(c->memory.blocks[block], 0x5a, c->block_bytes[block]);
}

static void add_host_hints(Case *c) {
  // Looser hints would turn sharing off.
  if (c->shares_pages && !c->options.splits && case_varies(c, 0.8)) {
    case_add_scalar(c, "max_q_len", c->max_q_len);
    return;
  }
  const struct {
    const char *name;
    int value;
  } bounds[] = {{"max_q_len", c->max_q_len}, {"max_kv_len", c->max_kv_len}};
  for (int i = 0; i < COUNT_OF(bounds); i++)
    if (!c->options.faulty && !case_varies(c, 0.5))
      case_add_scalar(c, bounds[i].name,
                      bounds[i].value + (case_varies(c, 0.3) ? random_int(&c->random, 1, 200) : 0));
  int drawn = case_varies(c, 0.2) ? RANDOM_PICK(&c->random, int, 1, 2, 3, 8) : 0;
  int splits = c->options.splits ? c->options.splits : drawn;
  if (splits)
    case_add_scalar(c, "splits", splits);
}

static void add_attention(Case *c) {
  c->attends = !c->fields->append || c->options.faulty || !case_varies(c, 0.1);
  draw_cache_map(c);
  add_lengths(c);
  draw_visibility(c);
  add_addressing(c);
  add_operands(c);
  add_inputs(c);
  if (c->fields->rope)
    add_rope(c);
  if (c->fields->dropout > 0)
    add_rng(c);
  add_host_hints(c);
}

Case *case_generate(Arena *arena, const Description *description, CaseOptions options) {
  Case *c = ARENA_NEW(arena, Case, 1);
  bool merges = description->fields.kind == OPERATION_MERGE;
  options.faulty &= !merges;
  *c = (Case){arena,          description,     &description->fields, options,
              {options.seed}, .attends = true, .invariant = -1};
  draw_lengths(c);
  if (merges)
    add_merge_parts(c);
  else
    add_attention(c);
  if (c->attends)
    add_outputs(c);
  if (case_varies(c, 0.25))
    c->pattern = CALL_PREPARE_AND_LAUNCH_TWICE;
  const CaseTensor *lengths = case_tensor(c, "kv_lens");
  if (c->fields->batch_invariant && c->attends && c->batch > 1 && lengths && lengths->strides[0] &&
      !options.faulty)
    c->invariant = random_int(&c->random, 0, c->batch - 1);
  c->for_reference = c->memory;
  if (options.faulty)
    plant_fault(c);
  return c;
}
