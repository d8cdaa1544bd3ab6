// See fixture.h. The reference orders doubles, and knows nothing of the kernels' keys.
#include "fixture.h"

#include <math.h>
#include <normforge/openmp.h>
#include <stdlib.h>
#include <string.h>

#include "generator/graph/dtype.h"
#include "runtime/select/selector.h"

nf_selector *selector;
const nf_gpu *gpu;
nf_error error;
int parallel_calls;

void open_on(const char *target) {
  close_selector();
  SUCCEEDS(nf_selector_open(&selector, &(nf_jit_options){.target = target}, &error));
}

void open_on_gpu(void) {
  gpu = need_gpu();
  cr_assert_eq(gpu->driver->CtxPushCurrent(gpu->context), 0);
  open_on("native");
}

void close_selector(void) {
  nf_selector_close(selector);
  selector = NULL;
}

void *to_gpu(const void *bytes, size_t size) {
  nf_cu_pointer pointer;
  cr_assert_eq(gpu->driver->MemAlloc(&pointer, size), 0);
  cr_assert_eq(gpu->driver->MemcpyHtoD(pointer, bytes, size), 0);
  return (void *)(uintptr_t)pointer; // NOLINT(performance-no-int-to-ptr)
}

void from_gpu(void *bytes, void *device, size_t size) {
  cr_assert_eq(gpu->driver->MemcpyDtoH(bytes, (uintptr_t)device, size), 0);
  cr_assert_eq(gpu->driver->MemFree((uintptr_t)device), 0);
}

typedef struct {
  char *bytes;
  size_t size;
} buffer;

enum { X, VALUES, INDICES, WORKSPACE, BUFFERS };

typedef struct {
  nf_select_problem problem;
  nf_select_strides strides;
  nf_select_plan plan;
  int64_t rows, origin; // `origin` is where the first element lies, given negative strides
  int64_t ranks[MOST_RANKS];
  buffer buffers[BUFFERS];
} trial;

static buffer dirty(size_t size) {
  char *bytes = malloc(size ? size : 1);
  if (!bytes) abort();
  return (buffer){memset(bytes, 0xa5, size), size};
}

static int64_t offset_of(const trial *t, int64_t row, int64_t place) {
  return t->origin + row / t->problem.inner * t->strides.outer + place * t->strides.length +
         row % t->problem.inner * t->strides.inner;
}

static uint64_t mixed(uint64_t n) {
  n = (n + 1) * 0x2545f4914f6cdd1du;
  return (n ^ n >> 29) * 0x94d049bb133111ebu >> 32;
}

static double value_at(pattern kind, int64_t row, int64_t place) {
  static const double specials[] = {0.0,  -0.0,    INFINITY, -INFINITY, NAN,
                                    -NAN, 0x1p-24, -0x1p-24, 0x1p-133,  -1};
  uint64_t random = mixed((uint64_t)(row << 32 | place));
  switch (kind) {
  case SPECIALS: return specials[random % 10];
  case ALL_EQUAL: return -2.5;
  case ALL_NAN: return random & 1 ? NAN : -NAN;
  case FEW_VALUES: return (double)(random % 3) - 1;
  case ASCENDING: return (double)(place - 1000) / 16;
  case DESCENDING: return (double)(1000 - place) / 16;
  case PERIODIC: return (double)(place % 64);
  default: return (double)random * 0x1p-29 - 4 + (double)(row % 3);
  }
}

static void fill_row(trial *t, int64_t row, pattern kind) {
  nf_dtype dtype = t->problem.dtype;
  size_t bytes = (size_t)nf_dtype_bytes(dtype);
  char *x = t->buffers[X].bytes;
  for (int64_t place = 0; place < t->problem.length; place++) {
    uint64_t bits = mixed((uint64_t)(row << 32 | place));
    if (kind == ANY_BITS)
      memcpy(x + (size_t)offset_of(t, row, place) * bytes, &bits, bytes);
    else
      nf_dtype_write(dtype, x, offset_of(t, row, place), value_at(kind, row, place));
  }
  if (kind < SAMPLES_LOW) return;
  int64_t samples = nf_select_planned_of(&t->plan)->work.samples;
  cr_assert(samples > 0, "these rows are too short to be sampled");
  for (int64_t i = 0; i < samples; i++)
    nf_dtype_write(dtype, x, offset_of(t, row, nf_sample_place(i, samples, t->problem.length)),
                   kind == SAMPLES_LOW || (kind == SAMPLES_APART && i % 2) ? -100 : 100);
}

static void prepare(trial *t, pattern kind) {
  const nf_select_problem *p = &t->problem;
  SUCCEEDS(nf_select_plan_init(&t->plan, selector, p, &error));
  t->rows = p->outer * p->inner;
  t->strides = p->strides ? *p->strides : (nf_select_strides){p->length * p->inner, p->inner, 1};
  int64_t span = 1;
  const int64_t reaches[] = {(p->outer - 1) * t->strides.outer, (p->length - 1) * t->strides.length,
                             (p->inner - 1) * t->strides.inner};
  for (int axis = 0; axis < 3; axis++) {
    span += llabs(reaches[axis]);
    if (reaches[axis] < 0) t->origin -= reaches[axis];
  }
  size_t bytes = (size_t)nf_dtype_bytes(p->dtype), results = (size_t)(t->rows * p->rank_count);
  size_t workspace = nf_select_plan_workspace_bytes(&t->plan);
  t->buffers[X] = dirty((size_t)span * bytes);
  t->buffers[VALUES] = dirty(results * bytes);
  t->buffers[INDICES] = dirty(results * sizeof(int64_t));
  t->buffers[WORKSPACE] = dirty(workspace + 1);
  for (int64_t row = 0; row < t->rows; row++) fill_row(t, row, kind);
  const int64_t usual[] = {p->length / 2, 0, p->length - 1};
  for (int k = 0; k < MOST_RANKS; k++)
    t->ranks[k] = k < 3 ? usual[k] : (int64_t)mixed((uint64_t)k) % p->length;
}

static void counted_parallel_for(void *pool, int count, nf_task *task, void *data) {
  parallel_calls++;
  nf_openmp_parallel_for(pool, count, task, data);
}

static void run(trial *t, bool with_indices) {
  char *at[BUFFERS];
  for (int i = 0; i < BUFFERS; i++)
    at[i] = gpu ? to_gpu(t->buffers[i].bytes, t->buffers[i].size) : t->buffers[i].bytes;
  nf_execution execution = {at[WORKSPACE] + 1, t->buffers[WORKSPACE].size - 1,
                            with_indices ? counted_parallel_for : NULL};
  SUCCEEDS(nf_select(&t->plan, at[X] + t->origin * nf_dtype_bytes(t->problem.dtype), t->ranks,
                     at[VALUES], with_indices ? (int64_t *)at[INDICES] : NULL, &execution, &error));
  for (int i = 0; gpu && i < BUFFERS; i++) from_gpu(t->buffers[i].bytes, at[i], t->buffers[i].size);
}

static int order(double a, double b) {
  if (isnan(a) || isnan(b)) return !isnan(b) - !isnan(a);
  return a != b ? (a > b) - (a < b) : !signbit(a) - !signbit(b);
}

// A value has a rank if no more than that many are below it, and more than that are not above it.
static void check_row(const trial *t, int64_t row, double *values) {
  const nf_select_problem *p = &t->problem;
  for (int64_t place = 0; place < p->length; place++)
    values[place] = nf_dtype_read(p->dtype, t->buffers[X].bytes, offset_of(t, row, place));
  for (int k = 0; k < p->rank_count; k++) {
    double got = nf_dtype_read(p->dtype, t->buffers[VALUES].bytes, k * t->rows + row);
    int64_t index = ((int64_t *)t->buffers[INDICES].bytes)[k * t->rows + row];
    int64_t below = 0, equal = 0, first = -1;
    for (int64_t place = 0; place < p->length; place++) {
      int sign = order(values[place], got);
      below += sign < 0;
      if (sign == 0 && !equal++) first = place;
    }
    if (below > t->ranks[k] || below + equal <= t->ranks[k] || index != first)
      cr_assert_fail("%s [%ld, %ld, %ld], row %ld, rank %ld: %g at %ld has %ld below it and %ld "
                     "equal, the first at %ld",
                     nf_dtype_name(p->dtype), p->outer, p->length, p->inner, row, t->ranks[k], got,
                     index, below, equal, first);
  }
}

static buffer copy_of(buffer original) {
  buffer copy = dirty(original.size);
  memcpy(copy.bytes, original.bytes, original.size);
  return copy;
}

void expect_exact(nf_select_problem problem, pattern kind) {
  trial t = {problem};
  t.problem.device = gpu ? NF_CUDA : NF_CPU;
  prepare(&t, kind);
  buffer x = copy_of(t.buffers[X]), row_values = dirty((size_t)problem.length * sizeof(double));
  run(&t, false);
  buffer alone = copy_of(t.buffers[VALUES]);
  memset(t.buffers[VALUES].bytes, 0x5a, alone.size);
  run(&t, true);
  cr_assert(memcmp(x.bytes, t.buffers[X].bytes, x.size) == 0, "x has changed");
  cr_assert(memcmp(alone.bytes, t.buffers[VALUES].bytes, alone.size) == 0,
            "the values depend on the threads, or on asking for indices");
  for (int64_t row = 0; row < t.rows; row++) check_row(&t, row, (double *)row_values.bytes);
  for (int i = 0; i < BUFFERS; i++) free(t.buffers[i].bytes);
  free(x.bytes), free(row_values.bytes), free(alone.bytes);
}
