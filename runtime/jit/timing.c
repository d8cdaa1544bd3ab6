// See timing.h.
#include "timing.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "gpu_timing.h"
#include "process.h"
#include "runtime/core/error.h"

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

// ---- The copy limit

static void stream_lines(char *to, const char *from, size_t lines) {
#ifdef __SSE2__
  for (size_t line = 0; line < lines; line++, to += LINE, from += LINE) {
    __builtin_prefetch(from + PAGE, 0, 2);
    for (int i = 0; i < LINE / 16; i++)
      _mm_stream_si128((__m128i *)to + i, _mm_load_si128((const __m128i *)from + i));
  }
  _mm_sfence();
#else
  memcpy(to, from, lines * LINE);
#endif
}

static void copy_share(void *data, int index) {
  const nf_copy *c = data;
  size_t first = c->lines * (size_t)index / (size_t)c->threads;
  size_t lines = c->lines * (size_t)(index + 1) / (size_t)c->threads - first;
  if (c->streams)
    stream_lines(c->to + first * LINE, c->from + first * LINE, lines);
  else
    memcpy(c->to + first * LINE, c->from + first * LINE, lines * LINE);
}

void nf_run_copy(void *data) {
  const nf_copy *c = data;
  if (c->threads > 1)
    c->parallel_for(NULL, c->threads, copy_share, data);
  else
    copy_share(data, 0);
}

typedef struct {
  nf_trial *trial;
  nf_direction direction;
} kernel_call;

static void run_kernel(void *data) {
  const kernel_call *call = data;
  nf_trial_run(call->trial, call->direction, NULL);
}

nf_status nf_gpu_check_timeable(const nf_gpu *gpu, nf_error *error) {
  if (!gpu->simulated) return NF_OK;
  return NF_REPORT(error, NF_ERROR_UNSUPPORTED,
                   "the driver is a stand-in that interprets kernels, so there is nothing to time: "
                   "unset NORMFORGE_LIBCUDA on a machine with a GPU");
}

nf_status nf_trial_time(nf_trial *trial, nf_direction direction, nf_contender *peers,
                        int peer_count, double seconds, nf_timing *timing, nf_error *error) {
  nf_status status = nf_gpu_check_timeable(&trial->gpu, error);
  if (!status) status = nf_trial_run(trial, direction, error);
  if (status) return status;
  timing->bytes = nf_trial_minimum_bytes(trial, direction);
  if (trial->options.device == NF_CUDA)
    return nf_gpu_race(trial, direction, seconds, timing, error);
  size_t lines = (size_t)(timing->bytes / 2 / LINE) + 1, room = (lines * LINE / PAGE + 2) * PAGE;
  char *memory = aligned_alloc(PAGE, 2 * room);
  if (!memory) return NF_REPORT(error, NF_ERROR_MEMORY, "no memory to measure the copy limit");
  memset(memory, 0x3c, 2 * room);

  // A small copy is fastest on one thread, as a small kernel is.
  int threads =
      trial->options.parallel_for && trial->options.threads > 1 ? trial->options.threads : 1;
  nf_copy copies[] = {{memory + room, memory, lines, threads, trial->options.parallel_for, false},
                      {memory + room, memory, lines, threads, trial->options.parallel_for, true},
                      {memory + room, memory, lines, 1, NULL, false}};
  int copy_count = threads > 1 && room < 1 << 20 ? 3 : 2, count = 0;
  nf_contender contenders[NF_MAX_CONTENDERS];
  kernel_call call = {trial, direction};
  for (int i = 0; i < peer_count; i++) contenders[count++] = peers[i];
  contenders[count++] = (nf_contender){run_kernel, &call, 0};
  for (int i = 0; i < copy_count; i++)
    contenders[count++] = (nf_contender){nf_run_copy, &copies[i], 0};
  nf_race(contenders, count, seconds);
  free(memory);

  for (int i = 0; i < peer_count; i++) peers[i] = contenders[i];
  timing->seconds = contenders[peer_count].seconds;
  timing->copy_seconds = INFINITY;
  for (int i = peer_count + 1; i < count; i++)
    timing->copy_seconds = fmin(timing->copy_seconds, contenders[i].seconds);
  return NF_OK;
}

// ---- One sample

typedef struct {
  const nf_trial *trial;
  const nf_plan *plan;
} plan_call;

static void run_plan(void *data) {
  const plan_call *call = data;
  nf_run(call->plan, call->trial->data.args, &call->trial->execution, NULL);
}

nf_status nf_trial_sample(const nf_trial *trial, const nf_plan *plan, double *seconds,
                          nf_error *error) {
  const double SAMPLE_SECONDS = 1e-3, OUTLASTS_CACHES = 5e-3;
  if (trial->options.device == NF_CUDA)
    return nf_gpu_sample(trial, plan, SAMPLE_SECONDS / 2, seconds, error);
  // The first call pays for what another plan left in the caches, which a long one does not feel.
  nf_contender contender = {run_plan, &(plan_call){trial, plan}, 0};
  *seconds = time_calls(&contender, 1);
  if (*seconds < OUTLASTS_CACHES)
    *seconds = time_calls(&contender, (int64_t)ceil(SAMPLE_SECONDS / fmax(*seconds, 1e-7)));
  return NF_OK;
}
