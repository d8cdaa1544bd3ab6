// See timing.h.
#include "timing.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "floor.h"
#include "runtime/os/error.h"
#include "runtime/os/process.h"

enum { ROUNDS = 15, LINE = 64, PAGE = 4096 };

static double time_calls(const nf_contender *contender, int64_t calls) {
  double start = nf_monotonic_seconds();
  for (int64_t call = 0; call < calls; call++) contender->run(contender->data);
  return (nf_monotonic_seconds() - start) / (double)calls;
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double nf_median(double *values, int count) {
  qsort(values, (size_t)count, sizeof *values, ascending);
  return values[count / 2];
}

void nf_race(nf_contender *contenders, int count, double seconds) {
  int64_t calls[NF_MAX_CONTENDERS];
  double times[NF_MAX_CONTENDERS][ROUNDS];
  for (int i = 0; i < count; i++) {
    time_calls(&contenders[i], 1);
    for (calls[i] = 1;
         time_calls(&contenders[i], calls[i]) * (double)calls[i] < seconds / ROUNDS / 2;)
      calls[i] *= 2;
  }
  for (int round = 0; round < ROUNDS; round++)
    for (int i = 0; i < count; i++) {
      time_calls(&contenders[i], 1); // so that none pays for what the one before left in the caches
      times[i][round] = time_calls(&contenders[i], calls[i]);
    }
  for (int i = 0; i < count; i++) contenders[i].seconds = nf_median(times[i], ROUNDS);
}

// ---- A GPU, by events around a graph of many runs, so that the host's cost is left out. Every run
// uses the same tensors, so data that fits in the L2 cache is timed warm, and so is the copy.

enum { MOST_CALLS = 1000 };
typedef enum { KERNEL, COPY, CONTENDERS } runner;

typedef struct {
  const nf_gpu *gpu;
  const nf_plan *plan;
  nf_arg args[NF_MAX_SLOTS];
  nf_execution execution; // with a stream of the race's own
  nf_cu_event start, end;
  nf_cu_pointer from, to;
  size_t copied_bytes;
  nf_cu_graph_exec graphs[CONTENDERS];
  int calls[CONTENDERS]; // in each graph
  nf_error *error;
} race;

static nf_status status_of(const race *r, int result) {
  return nf_gpu_status(r->gpu, result, "timing", r->error);
}

static nf_status prepare(race *r) {
  const nf_driver *driver = r->gpu->driver;
  nf_cu_stream stream = NULL;
  int result = driver->StreamCreate(&stream, NF_CU_STREAM_NON_BLOCKING);
  r->execution.stream = stream;
  if (!result) result = driver->EventCreate(&r->start, NF_CU_EVENT_DEFAULT);
  if (!result) result = driver->EventCreate(&r->end, NF_CU_EVENT_DEFAULT);
  if (!r->copied_bytes) return status_of(r, result);
  if (!result) result = driver->MemAlloc(&r->from, r->copied_bytes);
  if (!result) result = driver->MemAlloc(&r->to, r->copied_bytes);
  if (!result) result = driver->MemsetD8(r->from, 0x3c, r->copied_bytes);
  if (!result) result = driver->StreamSynchronize(NULL);
  return status_of(r, result);
}

static void release(const race *r) {
  const nf_driver *driver = r->gpu->driver;
  for (int who = 0; who < CONTENDERS; who++)
    if (r->graphs[who]) driver->GraphExecDestroy(r->graphs[who]);
  if (r->from) driver->MemFree(r->from);
  if (r->to) driver->MemFree(r->to);
  if (r->start) driver->EventDestroy(r->start);
  if (r->end) driver->EventDestroy(r->end);
  if (r->execution.stream) driver->StreamDestroy(r->execution.stream);
}

static nf_status capture(race *r, runner who, int calls) {
  const nf_driver *driver = r->gpu->driver;
  nf_cu_stream stream = r->execution.stream;
  if (r->graphs[who]) driver->GraphExecDestroy(r->graphs[who]);
  r->graphs[who] = NULL;
  r->calls[who] = calls;
  nf_status status =
      status_of(r, driver->StreamBeginCapture(stream, NF_CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  if (status) return status;
  for (int call = 0; !status && call < calls; call++)
    status = who == KERNEL
                 ? nf_run(r->plan, r->args, &r->execution, r->error)
                 : status_of(r, driver->MemcpyDtoDAsync(r->to, r->from, r->copied_bytes, stream));
  nf_cu_graph graph = NULL;
  int result = driver->StreamEndCapture(stream, &graph);
  if (!status && !result) result = driver->GraphInstantiateWithFlags(&r->graphs[who], graph, 0);
  if (graph) driver->GraphDestroy(graph);
  return status ? status : status_of(r, result);
}

// The launch before the first event keeps the GPU busy while the host queues the timed one.
static nf_status measure(const race *r, runner who, double *seconds) {
  const nf_driver *driver = r->gpu->driver;
  nf_cu_stream stream = r->execution.stream;
  float milliseconds = 0;
  int result = driver->GraphLaunch(r->graphs[who], stream);
  if (!result) result = driver->EventRecord(r->start, stream);
  if (!result) result = driver->GraphLaunch(r->graphs[who], stream);
  if (!result) result = driver->EventRecord(r->end, stream);
  if (!result) result = driver->EventSynchronize(r->end);
  if (!result) result = driver->EventElapsedTime(&milliseconds, r->start, r->end);
  *seconds = milliseconds * 1e-3 / r->calls[who];
  return status_of(r, result);
}

static nf_status calibrate(race *r, runner who, double graph_seconds) {
  double once = 0;
  nf_status status = capture(r, who, 1);
  if (!status) status = measure(r, who, &once);
  if (status) return status;
  return capture(r, who, (int)fmin(ceil(graph_seconds / fmax(once, 1e-7)), MOST_CALLS));
}

// The median time of the kernel and, if it has bytes to move, of the copy. They take turns.
static nf_status run_race(const nf_trial *trial, race r, int rounds, double graph_seconds,
                          double *seconds) {
  nf_trial_device_arguments(trial, r.args, &r.execution);
  bool pushed;
  nf_status status = nf_gpu_enter(r.gpu, &pushed, r.error);
  if (status) return status;
  status = prepare(&r);
  double times[CONTENDERS][ROUNDS] = {0};
  runner count = r.copied_bytes ? CONTENDERS : COPY;
  for (runner who = 0; !status && who < count; who++) status = calibrate(&r, who, graph_seconds);
  for (int round = 0; round < rounds; round++)
    for (runner who = 0; !status && who < count; who++)
      status = measure(&r, who, &times[who][round]);
  for (runner who = 0; who < count; who++) seconds[who] = nf_median(times[who], rounds);
  release(&r);
  nf_gpu_leave(r.gpu, pushed);
  return status;
}

nf_status nf_gpu_race(nf_trial *trial, nf_direction direction, double seconds, nf_timing *timing,
                      nf_error *error) {
  race r = {&trial->gpu, &trial->plans[direction], .error = error,
            .copied_bytes = ((size_t)timing->bytes / 2 + 16) / 16 * 16};
  double medians[CONTENDERS] = {0};
  nf_status status = run_race(trial, r, ROUNDS, seconds / ROUNDS / 2, medians);
  *timing = (nf_timing){medians[KERNEL], timing->bytes, medians[COPY]};
  return status;
}

// ---- Trials

typedef struct {
  const nf_trial *trial;
  const nf_plan *plan;
} plan_call;

static void run_plan(void *data) {
  const plan_call *call = data;
  nf_run(call->plan, call->trial->data.args, &call->trial->execution, NULL);
}

nf_status nf_gpu_check_timeable(const nf_gpu *gpu, nf_error *error) {
  if (!gpu->simulated) return NF_OK;
  return NF_UNSUPPORTED(
      error, "the driver is a stand-in that interprets kernels, so there is nothing to time: "
             "unset NORMFORGE_LIBCUDA on a machine with a GPU");
}

static nf_status race_on_cpu(const nf_trial *trial, const nf_plan *plan, nf_arithmetic *arithmetic,
                             double seconds, nf_timing *timing, nf_error *error) {
  size_t lines = (size_t)(timing->bytes / 2 / LINE) + 1, room = (lines * LINE / PAGE + 2) * PAGE;
  char *memory = aligned_alloc(PAGE, 2 * room);
  if (!memory) return NF_REPORT(error, NF_ERROR_MEMORY, "no memory to measure the copy limit");
  memset(memory, 0x3c, 2 * room);

  // A small copy is fastest on one thread, as a small kernel is.
  const nf_trial_options *options = &trial->options;
  int threads = options->parallel_for && options->threads > 1 ? options->threads : 1;
  nf_copy copies[] = {
      {memory + room, memory, lines, threads, options->parallel_for, false, options->pool},
      {memory + room, memory, lines, threads, options->parallel_for, true, options->pool},
      {memory + room, memory, lines, 1}};
  nf_contender contenders[] = {{run_plan, &(plan_call){trial, plan}},
                               {nf_run_arithmetic, arithmetic},
                               {nf_run_copy, &copies[0]},
                               {nf_run_copy, &copies[1]},
                               {nf_run_copy, &copies[2]}};
  int count = threads > 1 && room < 1 << 20 ? 5 : 4;
  nf_race(contenders, count, seconds);
  free(memory);
  *timing = (nf_timing){contenders[0].seconds, timing->bytes, INFINITY, contenders[1].seconds};
  for (int i = 2; i < count; i++)
    timing->copy_seconds = fmin(timing->copy_seconds, contenders[i].seconds);
  return NF_OK;
}

nf_status nf_trial_time(nf_trial *trial, const nf_definition *kernel, nf_direction direction,
                        double seconds, nf_timing *timing, nf_error *error) {
  nf_status status = nf_gpu_check_timeable(&trial->gpu, error);
  if (!status) status = nf_trial_run(trial, direction, error);
  if (status) return status;
  timing->bytes = nf_trial_minimum_bytes(trial, direction);
  if (trial->options.device == NF_CUDA)
    return nf_gpu_race(trial, direction, seconds, timing, error);
  const nf_plan *plan = &trial->plans[direction];
  nf_arithmetic arithmetic;
  status = nf_arithmetic_for(&arithmetic, kernel, plan, &trial->execution, error);
  return status ? status : race_on_cpu(trial, plan, &arithmetic, seconds, timing, error);
}

nf_status nf_trial_sample(const nf_trial *trial, const nf_plan *plan, double *seconds,
                          nf_error *error) {
  const double SAMPLE_SECONDS = 1e-3, OUTLASTS_CACHES = 5e-3;
  if (trial->options.device == NF_CUDA)
    return run_race(trial, (race){&trial->gpu, plan, .error = error}, 1, SAMPLE_SECONDS / 2,
                    seconds);
  // The first call pays for what another plan left in the caches, which a long one does not feel.
  nf_contender contender = {run_plan, &(plan_call){trial, plan}, 0};
  *seconds = time_calls(&contender, 1);
  if (*seconds < OUTLASTS_CACHES)
    *seconds = time_calls(&contender, (int64_t)ceil(SAMPLE_SECONDS / fmax(*seconds, 1e-7)));
  return NF_OK;
}
