#include "tools/attnc/measure.h"

#include "runtime/timing.h"

#include <stdlib.h>
#include <time.h>

enum { MOST_COPIES = 48, REPLAYS = 9, HOST_CALLS = 32, SAMPLED_TOKENS = 24 };
static const double cold_bytes = 200e6;
// Sustained load would meet the power limit, and lower the clocks.
static const struct timespec rest = {.tv_nsec = 30000000};

typedef struct {
  const attnc_kernel *kernel;
  const DriverTiming *timing;
  Timer *timer;
  Resident *copies;
  int count;
} Bench;

typedef attnc_status Call(const attnc_kernel *kernel, const attnc_call *call, attnc_error *error);

static int compare_times(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double times[REPLAYS]) {
  qsort(times, REPLAYS, sizeof *times, compare_times);
  return times[REPLAYS / 2];
}

static bool time_in_graph(const Bench *bench, Call *call, double *microseconds, attnc_error *error) {
  if (bench->timing->begin_capture(bench->timer, error))
    return false;
  bool done = true;
  for (int i = 0; done && i < bench->count; i++)
    done = !call(bench->kernel, &bench->copies[i].call, error);
  if (bench->timing->end_capture(bench->timer, done ? error : NULL) || !done)
    return false;
  double times[REPLAYS];
  for (int i = 0; i < REPLAYS; i++) {
    nanosleep(&rest, NULL);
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
static bool time_on_host(const Bench *bench, double *microseconds, attnc_error *error) {
  const attnc_call *call = &bench->copies->call;
  double times[REPLAYS];
  for (int i = 0; i < REPLAYS; i++) {
    double start = now_us();
    for (int j = 0; j < HOST_CALLS; j++)
      if (attnc_launch(bench->kernel, call, error))
        return false;
    times[i] = (now_us() - start) / HOST_CALLS;
    if (attnc_faults(bench->kernel, call, NULL, error))
      return false;
  }
  *microseconds = median(times);
  return true;
}

static bool check_sample(const Case *c, const Resident *resident, Measurement *measurement, FILE *complaints,
                         attnc_error *error) {
  bool *sampled = ARENA_NEW(c->arena, bool, c->tokens);
  int count = measurement->sampled_tokens = int_min(c->tokens, SAMPLED_TOKENS);
  for (int i = 0; i < count; i++)
    sampled[(int64_t)i * (c->tokens - 1) / int_max(count - 1, 1)] = true;
  Memory got;
  Reference reference;
  if (!case_download(c, resident, &got, error) ||
      !reference_on_stored_cache(c, &got, sampled, &reference, error))
    return false;
  return verify_rows(c, &got, &reference, sampled, &measurement->errors, complaints) ||
         FAIL(error, "the result is wrong, so its time means nothing");
}

bool measure(const Case *c, attnc_device *device, const attnc_kernel *kernel, Measurement *measurement,
             FILE *complaints, attnc_error *error) {
  *measurement = (Measurement){0};
  if (!case_workload(c, &measurement->workload, error))
    return false;
  int count = measurement->copies =
      (int)fmin(floor(cold_bytes / measurement->workload.bytes) + 1, MOST_COPIES);
  Bench bench = {kernel, device->driver->timing, NULL, ARENA_NEW(c->arena, Resident, count), count};
  if (bench.timing->open(device, &bench.timer, error))
    return false;
  bool done = true;
  for (Resident *copy = bench.copies; done && copy < bench.copies + count; copy++) {
    done = case_upload(c, device, kernel, copy, error);
    copy->call.stream = bench.timing->stream(bench.timer);
  }
  done = done && time_in_graph(&bench, attnc_prepare, &measurement->prepare_us, error) &&
         time_in_graph(&bench, attnc_launch, &measurement->launch_us, error) &&
         check_sample(c, &bench.copies[count - 1], measurement, complaints, error) &&
         time_on_host(&bench, &measurement->host_us, error);
  for (int i = 0; i < count; i++)
    resident_release(&bench.copies[i]);
  bench.timing->close(bench.timer);
  return done;
}
