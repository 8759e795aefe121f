#include "lowering/parts/queries.h"

#include "lowering/parts/numbers.h"
#include "lowering/parts/stage.h"

typedef struct {
  const Kernel *k;
  const QueryRows *rows;
} QuerySource;

static RowSource find_query_row(const void *context, int first, int span, Value more) {
  (void)span;
  const QuerySource *source = context;
  const QueryRows *rows = source->rows;
  Value row = add(add(rows->first_row, more), first);
  Query query = item_query(source->k, rows->plan, rows->item, rows->kv_head, row);
  return (RowSource){lt(row, rows->item->rows),
                     token_address(&source->k->arguments->q, query.b, query.token, query.h)};
}

void queries_copy(const Kernel *k, const QueryRows *rows, Crew crew) {
  plane_copy(k, rows->plane, rows->at, crew, find_query_row, &(QuerySource){k, rows});
}

Scale scale_of(const Kernel *k, Value kv_head) {
  Value scale = mul(k->arguments->scale, head_scale(k, SIDE_K, kv_head)), zero = eq(scale, 0.0);
  return (Scale){choose(zero, 1.0, absolute(scale)), choose(zero, 0.0, choose(lt(scale, 0.0), -1.0, 1.0))};
}

Value queries_need_adjusting(const Kernel *k, Scale scale) {
  return either(k->fields->rope != ROPE_NONE, ne(scale.sign, 1.0));
}

void queries_adjust(const Kernel *k, const QueryRows *rows, Value first, int count, Scale scale) {
  Builder *b = k->b;
  int words = rows->plane->row_bytes / 4;
  Value flip =
      choose(lt(scale.sign, 0.0), const_i32(k->fields->dtype == DTYPE_F32 ? 0x80000000 : 0x80008000), 0);
  IF (b, ne(scale.sign, 1.0))
    FOR (b, index, k->lane, count * words, WARP) {
      Value address = plane_address(k, rows->plane, rows->at, add(first, divide(index, words)),
                                    mul(modulo(index, words), 4));
      store_shared(b, ALWAYS, address,
                   choose(eq(scale.sign, 0.0), 0, bit_xor(load_shared(b, address), flip)));
    }
  sync_warp(b);
}
