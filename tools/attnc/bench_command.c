#include "runtime/timing.h"
#include "tools/attnc/batches.h"
#include "tools/attnc/device.h"
#include "tools/attnc/measure.h"

#include <stdlib.h>

// Measured on an H100 SXM: a kernel that only reads reaches 3.18 of its rated 3.35 TB/s, and cuBLAS 783
// TFLOP/s on 132 multiprocessors. An f32 product takes six times as long.
static const double reachable_bandwidth = 3.18 / 3.35, hopper_tflops_per_sm = 783.0 / 132, f32_slowdown = 6;

typedef struct {
  DeviceOptions device;
  const char *kernel;
  Batches batches;
  double terabytes, tflops; // each second; 0: unknown
} Request;

static void print_measurement(const Request *request, const Case *c, const Measurement *result) {
  const Workload *work = &result->workload;
  double tflops = request->tflops / (c->fields->dtype == DTYPE_F32 ? f32_slowdown : 1);
  double memory_us = work->bytes / request->terabytes / 1e6,
         compute_us = tflops > 0 ? work->flops / tflops / 1e6 : 0;
  double floor_us = fmax(memory_us, compute_us);
  printf("%s, batch %s\n", c->fields->name, case_batch_text(c));
  printf("  launch   %9.2f us   %.0f%% of the floor's speed; %.2f TB/s, %.1f TFLOP/s\n", result->launch_us,
         100 * floor_us / result->launch_us, work->bytes / result->launch_us / 1e6,
         work->flops / result->launch_us / 1e6);
  printf("  floor    %9.2f us   set by %s; %.2f MB, %.3f GFLOP\n", floor_us,
         compute_us > memory_us ? "arithmetic" : "memory", work->bytes / 1e6, work->flops / 1e9);
  printf("  prepare  %9.2f us   once for all layers\n", result->prepare_us);
  printf("  host     %9.2f us   for one attnc_launch\n", result->host_us);
  printf("  error    %9.2e      on %d tokens (bound %.0e); %d %s in the graph\n", result->errors.call,
         result->sampled_tokens, reference_tolerance(c->fields), result->copies,
         result->copies == 1 ? "call" : "calls");
  fflush(stdout);
}

static bool bench_batches(Request *request, const Description *description, attnc_device *device,
                          const attnc_kernel *kernel, attnc_error *error) {
  if (request->terabytes <= 0)
    request->terabytes = reachable_bandwidth * device->driver->timing->peak_bytes_per_second(device) / 1e12;
  if (request->tflops <= 0 && device->sm == 90)
    request->tflops = hopper_tflops_per_sm * device->sm_count;
  printf("timing on %s; the floor assumes %.2f TB/s", attnc_device_name(device), request->terabytes);
  if (request->tflops > 0)
    printf(" and %.0f TFLOP/s\n", request->tflops);
  else
    puts(" and, without --tflops, no limit on arithmetic");
  bool done = true;
  for (int i = 0; done && i < request->batches.texts.count; i++) {
    Arena arena = {0};
    const Case *c = batches_case(&arena, &request->batches, i, description);
    Measurement result;
    done = measure(c, device, kernel, &result, stdout, error);
    if (done)
      print_measurement(request, c, &result);
    arena_free(&arena);
  }
  return done;
}

static bool bench(Arena *arena, const Program *program, Request *request, attnc_error *error) {
  const Description *description;
  attnc_device *device;
  if (!program_find(program, request->kernel, &description, error) ||
      !batches_suit(&request->batches, description, error))
    return false;
  if (!device_open(&request->device, &device, error))
    return FAIL(error, "timing needs a GPU: %s", error->message);
  Loaded loaded;
  bool done = kernel_load(arena, program, description, &request->device, device, &loaded, NULL, error) &&
              bench_batches(request, description, device, loaded.kernel, error);
  kernel_unload(&loaded);
  attnc_device_close(device);
  return done;
}

int bench_command(Arena *arena, int argc, char **argv) {
  Request request = {.device = {.kind = DEVICE_CUDA}};
  const Option options[] = {
      BATCH_OPTIONS(request.batches),
      {"kernel", "NAME", "which description, if the file has several", .text = &request.kernel},
      CODE_OPTIONS(request.device),
      {"bandwidth", "TB/S", "for the floor (default: 95% of the GPU's rated bandwidth)",
       .real = &request.terabytes},
      {"tflops", "X", "for the floor, in 16 bits (default on sm_90: 783 for 132 multiprocessors)",
       .real = &request.tflops},
  };
  const Syntax syntax = {
      "FILE --batch SPEC [OPTIONS]",
      "Times a description or a bundle on the GPU with a cold L2 cache, checks a sample of the\n"
      "result, and compares the time with the floor that memory and arithmetic set.",
      options,
      COUNT_OF(options),
      1,
      1};
  Words files;
  int status;
  attnc_error error;
  if (!parse_command_line(arena, &syntax, argc, argv, &files, &status))
    return status;
  if (!batches_parse(arena, &request.batches, &error))
    return usage_error(argv[0], "%s", error.message);
  Program program;
  bool done =
      program_open(arena, files.items[0], &program, &error) && bench(arena, &program, &request, &error);
  program_close(&program);
  return done ? EXIT_SUCCESS : report_error(&error);
}
