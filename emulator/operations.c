#include "emulator/operations.h"

#include "emulator/scheduler.h"

#include <string.h>

static const struct {
  void (*run)(Thread *t);
  unsigned flags;
} steps[STEP_KIND_COUNT] = {
#define HW_OP(id, name, results, operands, flags, ...) [HW_##id] = {emulate_##name, flags},
#include "dialect/hw_ops.def"
#undef HW_OP
    [CHECK_SETTLED] = {check_settled, 0},
    [CHECK_DIVISION] = {check_division, 0},
};

void operation_step(Frame *frame, int site) {
  Thread *t = (Thread *)frame;
  t->site = &t->machine->program->sites[site];
  int kind = t->site->kind;
  if (steps[kind].flags & HW_WARP)
    thread_converge(t, steps[kind].run);
  else if (steps[kind].flags & HW_GUARDED && !frame->guard.p)
    memset(frame->words, 0, sizeof *frame->words * t->site->result_count);
  else
    steps[kind].run(t);
}
