#include "tools/attnc/measure.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MOST_COPIES = 48, REPLAYS = 9, HOST_CALLS = 32, SAMPLED_TOKENS = 24 };
static const double cold_bytes = 200e6;
// Sustained load would meet the power limit, and lower the clocks.
enum { REST_NS = 30000000, QUICK_REST_NS = 5000000 };

// One kernel's turn on a bench.
typedef struct {
  Bench *bench;
  const attnc_kernel *kernel;
  Resident buffers; // which serve every copy, as they would every layer
} Turn;

typedef attnc_status Call(const attnc_kernel *kernel, const attnc_call *call, attnc_error *error);

static int compare_times(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double times[REPLAYS]) {
  qsort(times, REPLAYS, sizeof *times, compare_times);
  return times[REPLAYS / 2];
}

static attnc_call call_on(const Turn *turn, int copy) {
  attnc_call call = turn->bench->copies[copy].call;
  call.work_list = turn->buffers.call.work_list;
  call.workspace = turn->buffers.call.workspace;
  call.stream = turn->bench->timing->stream(turn->bench->timer);
  return call;
}

static bool time_in_graph(const Turn *turn, Call *step, long rest_ns, double *microseconds,
                          attnc_error *error) {
  const Bench *bench = turn->bench;
  if (bench->timing->begin_capture(bench->timer, error))
    return false;
  bool done = true;
  for (int i = 0; done && i < bench->count; i++) {
    attnc_call call = call_on(turn, i);
    done = !step(turn->kernel, &call, error);
  }
  if (bench->timing->end_capture(bench->timer, done ? error : NULL) || !done)
    return false;
  double times[REPLAYS];
  for (int i = 0; i < REPLAYS; i++) {
    nanosleep(&(struct timespec){.tv_nsec = rest_ns}, NULL);
    if (bench->timing->replay(bench->timer, 1, &times[i], error))
      return false;
  }
  *microseconds = median(times) / bench->count;
  return true;
}

static double now_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

// In runs that are too short to fill the driver's queue.
static bool time_on_host(const Turn *turn, double *microseconds, attnc_error *error) {
  attnc_call call = call_on(turn, 0);
  double times[REPLAYS];
  for (int i = 0; i < REPLAYS; i++) {
    double start = now_us();
    for (int j = 0; j < HOST_CALLS; j++)
      if (attnc_launch(turn->kernel, &call, error))
        return false;
    times[i] = (now_us() - start) / HOST_CALLS;
    if (attnc_faults(turn->kernel, &call, NULL, error))
      return false;
  }
  *microseconds = median(times);
  return true;
}

static bool is_result(const Case *c, const CaseTensor *tensor) {
  return !strcmp(tensor->name, "out") || !strcmp(tensor->name, "lse") ||
         (c->fields->append && is_cache(tensor->name));
}

static bool copy_results(const Case *c, attnc_device *device, const Memory *to, const Memory *from,
                         attnc_error *error) {
  for (const CaseTensor *tensor = c->tensors; tensor < c->tensors + c->tensor_count; tensor++) {
    int block = tensor->block;
    if (is_result(c, tensor) &&
        attnc_device_copy(device, to->blocks[block], from->blocks[block], c->block_bytes[block], error))
      return false;
  }
  return true;
}

// The reference takes far longer than the timing, so it is computed once.
static bool compute_reference(Bench *bench, const Memory *got, attnc_error *error) {
  const Case *c = bench->c;
  bool *sampled = ARENA_NEW(c->arena, bool, c->tokens);
  int count = int_min(c->tokens, SAMPLED_TOKENS);
  for (int i = 0; i < count; i++)
    sampled[(int64_t)i * (c->tokens - 1) / int_max(count - 1, 1)] = true;
  if (!reference_on_stored_cache(c, got, sampled, &bench->reference, error))
    return false;
  bench->sampled = sampled;
  return true;
}

static bool check_sample(Bench *bench, const Resident *copy, Errors *errors, FILE *complaints,
                         attnc_error *error) {
  Arena scratch = {0};
  Case c = *bench->c;
  c.arena = &scratch;
  Memory got = c.memory;
  for (const CaseTensor *tensor = c.tensors; tensor < c.tensors + c.tensor_count; tensor++)
    if (is_result(&c, tensor))
      got.blocks[tensor->block] = arena_alloc(&scratch, c.block_bytes[tensor->block]);
  bool right = copy_results(&c, copy->device, &got, &copy->memory, error) &&
               (bench->sampled || compute_reference(bench, &got, error)) &&
               (verify_rows(&c, &got, &bench->reference, bench->sampled, errors, complaints) ||
                FAIL(error, "the result is wrong, so its time means nothing"));
  arena_free(&scratch);
  return right;
}

bool bench_open(const Case *c, attnc_device *device, Bench *bench, attnc_error *error) {
  *bench = (Bench){c, device->driver->timing};
  if (!case_workload(c, &bench->workload, error) || bench->timing->open(device, &bench->timer, error))
    return false;
  bench->count = (int)fmin(floor(cold_bytes / bench->workload.bytes) + 1, MOST_COPIES);
  bench->copies = ARENA_NEW(c->arena, Resident, bench->count);
  for (int i = 0; i < bench->count; i++)
    if (!case_upload(c, device, NULL, &bench->copies[i], error))
      return false;
  return true;
}

void bench_close(Bench *bench) {
  for (int i = 0; i < bench->count; i++)
    resident_release(&bench->copies[i]);
  if (bench->timer)
    bench->timing->close(bench->timer);
  *bench = (Bench){0};
}

bool bench_measure(Bench *bench, const attnc_kernel *kernel, bool quick, Measurement *measurement,
                   FILE *complaints, attnc_error *error) {
  const Case *c = bench->c;
  const Resident *last = &bench->copies[bench->count - 1];
  *measurement =
      (Measurement){bench->workload, bench->count, .sampled_tokens = int_min(c->tokens, SAMPLED_TOKENS)};
  Turn turn = {bench, kernel, {.device = last->device, .call = last->call}};
  // What an earlier kernel wrote must not pass for this one's result.
  bool done =
      copy_results(c, last->device, &last->memory, &c->memory, error) &&
      resident_add_buffers(&turn.buffers, kernel, 0xff, error) &&
      time_in_graph(&turn, attnc_prepare, 0, &measurement->prepare_us, error) &&
      time_in_graph(&turn, attnc_launch, quick ? QUICK_REST_NS : REST_NS, &measurement->launch_us, error) &&
      check_sample(bench, last, &measurement->errors, complaints, error) &&
      (quick || time_on_host(&turn, &measurement->host_us, error));
  resident_release(&turn.buffers);
  return done;
}

bool measure(const Case *c, attnc_device *device, const attnc_kernel *kernel, Measurement *measurement,
             FILE *complaints, attnc_error *error) {
  Bench bench;
  bool done = bench_open(c, device, &bench, error) &&
              bench_measure(&bench, kernel, false, measurement, complaints, error);
  bench_close(&bench);
  return done;
}
