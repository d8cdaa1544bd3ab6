// See gpu_timing.h. Every run uses the same tensors, so data that fits in the L2 cache is timed
// warm, and so is the copy.
#include "gpu_timing.h"

#include <math.h>

#include "mirror.h"

enum { ROUNDS = 15, MOST_CALLS = 1000 };
typedef enum { KERNEL, COPY, CONTENDERS } contender;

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

static nf_status capture(race *r, contender who, int calls) {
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
static nf_status measure(const race *r, contender who, double *seconds) {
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

static nf_status calibrate(race *r, contender who, double graph_seconds) {
  double once = 0;
  nf_status status = capture(r, who, 1);
  if (!status) status = measure(r, who, &once);
  if (status) return status;
  return capture(r, who, (int)fmin(ceil(graph_seconds / fmax(once, 1e-7)), MOST_CALLS));
}

nf_status nf_gpu_race(nf_trial *trial, nf_direction direction, double seconds, nf_timing *timing,
                      nf_error *error) {
  race r = {&trial->gpu, &trial->plans[direction], .error = error,
            .copied_bytes = ((size_t)timing->bytes / 2 + 16) / 16 * 16};
  nf_mirror_call(trial, r.args, &r.execution);
  bool pushed;
  nf_status status = nf_gpu_enter(r.gpu, &pushed, error);
  if (status) return status;
  status = prepare(&r);
  double times[CONTENDERS][ROUNDS] = {0};
  for (contender who = 0; !status && who < CONTENDERS; who++)
    status = calibrate(&r, who, seconds / ROUNDS / 2);
  for (int round = 0; round < ROUNDS; round++)
    for (contender who = 0; !status && who < CONTENDERS; who++)
      status = measure(&r, who, &times[who][round]);
  timing->seconds = nf_median(times[KERNEL], ROUNDS);
  timing->copy_seconds = nf_median(times[COPY], ROUNDS);
  release(&r);
  nf_gpu_leave(r.gpu, pushed);
  return status;
}

nf_status nf_gpu_sample(const nf_trial *trial, const nf_plan *plan, double graph_seconds,
                        double *seconds, nf_error *error) {
  race r = {&trial->gpu, plan, .error = error};
  nf_mirror_call(trial, r.args, &r.execution);
  bool pushed;
  nf_status status = nf_gpu_enter(r.gpu, &pushed, error);
  if (status) return status;
  status = prepare(&r);
  if (!status) status = calibrate(&r, KERNEL, graph_seconds);
  if (!status) status = measure(&r, KERNEL, seconds);
  release(&r);
  nf_gpu_leave(r.gpu, pushed);
  return status;
}
