// Running a selection. It allocates nothing, and on a GPU waits for nothing.
#include <inttypes.h>
#include <string.h>

#include "runtime/core/planned.h"
#include "runtime/os/error.h"
#include "selector.h"

enum { DIGIT_BITS = 8, MOST_BLOCKS = 1 << 20 };

typedef struct {
  const nf_gpu_module *loaded;
  nf_cu_stream stream;
  nf_select_launch argument;
  int result; // the first failure, after which nothing is launched
} queue;

static void launch(queue *q, nf_select_kernel kernel, int64_t blocks) {
  if (q->result) return;
  q->result = q->loaded->gpu.driver->LaunchKernel(
      q->loaded->functions[0][kernel], blocks < MOST_BLOCKS ? (unsigned)blocks : MOST_BLOCKS, 1, 1,
      NF_SELECT_THREADS, 1, 1, 0, q->stream, (void *[]){&q->argument}, NULL);
}

static void launch_batch(queue *q, int bits) {
  nf_select_launch *a = &q->argument;
  int64_t rows = a->shape.outer * a->shape.inner, warps = NF_SELECT_THREADS / 32;
  if (a->shape.length <= NF_SELECT_WARP_ROW) {
    launch(q, NF_SELECT_SHORT, (rows + warps - 1) / warps);
  } else if (a->chunks == 1) {
    launch(q, NF_SELECT_WHOLE, rows);
  } else {
    for (a->shift = bits - DIGIT_BITS; a->shift >= 0; a->shift -= DIGIT_BITS) {
      launch(q, NF_SELECT_COUNT, rows * a->chunks);
      launch(q, NF_SELECT_CHOOSE, rows * a->rank_count);
    }
    if (a->indices) launch(q, NF_SELECT_LOCATE, rows * a->chunks);
    launch(q, NF_SELECT_FINISH, rows * a->rank_count);
  }
}

static int launch_batches(const nf_select_planned *plan, const nf_select_work *work, void *stream) {
  queue q = {&plan->code->on_gpu, stream, {work->shape, plan->chunks, plan->step, work->x}};
  nf_select_launch *a = &q.argument;
  if (work->workspace) {
    a->searches = (nf_select_search *)work->workspace;
    a->firsts = (int64_t *)(work->workspace + plan->firsts_offset);
    a->histograms = (uint32_t *)(work->workspace + plan->histograms_offset);
  }
  int64_t rows = work->shape.outer * work->shape.inner;
  int bytes = nf_dtype_bytes(plan->code->dtype);
  for (int64_t first = 0; first < work->rank_count; first += NF_SELECT_BATCH) {
    int64_t left = work->rank_count - first;
    a->rank_count = left < NF_SELECT_BATCH ? (int32_t)left : NF_SELECT_BATCH;
    memcpy(a->ranks, work->ranks + first, (size_t)a->rank_count * sizeof *a->ranks);
    a->values = (char *)work->values + first * rows * bytes;
    a->indices = work->indices ? work->indices + first * rows : NULL;
    launch_batch(&q, 8 * bytes);
  }
  return q.result;
}

static nf_status run_on_gpu(const nf_select_planned *plan, const nf_select_work *work,
                            const nf_execution *execution, nf_error *error) {
  const nf_gpu *gpu = &plan->code->on_gpu.gpu;
  const void *const pointers[] = {work->x, work->values, work->indices, work->workspace};
  const char *const names[] = {"x", "values", "indices", NULL};
  nf_cu_stream stream = execution->stream;
  bool pushed, checks = !(execution->flags & NF_POINTERS_ON_DEVICE);
  nf_status status = nf_gpu_enter(gpu, &pushed, error);
  for (size_t i = 0; !status && checks && i < sizeof names / sizeof *names; i++)
    if (pointers[i]) status = nf_gpu_check_pointer(gpu, stream, pointers[i], names[i], error);
  if (!status)
    status = nf_gpu_status(gpu, launch_batches(plan, work, stream), "launching a kernel", error);
  nf_gpu_leave(gpu, pushed);
  return status;
}

static nf_status check_tensor(const void *tensor, const char *name, size_t bytes, nf_error *error) {
  if (!tensor) return NF_REFUSE(error, "'%s' is null", name);
  if ((uintptr_t)tensor % bytes)
    return NF_REFUSE(error, "'%s' is not aligned to its elements of %zu bytes", name, bytes);
  return NF_OK;
}

nf_status nf_select(const nf_select_plan *public_plan, const void *x, const int64_t *ranks,
                    void *values, int64_t *indices, const nf_execution *execution,
                    nf_error *error) {
  const nf_select_planned *plan = nf_select_planned_of(public_plan);
  if (!plan || !plan->code || !ranks)
    return NF_REFUSE(error, "a selection needs a plan from nf_select_plan_init, and ranks");
  if (nf_check_execution(execution, error)) return NF_ERROR_ARGUMENT;
  nf_select_work work = plan->work;
  for (int64_t k = 0; k < work.rank_count; k++)
    if (ranks[k] < 0 || ranks[k] >= work.shape.length)
      return NF_REFUSE(error, "ranks[%" PRId64 "] must be from 0 to %" PRId64 ", not %" PRId64, k,
                       work.shape.length - 1, ranks[k]);
  if (!work.shape.outer || !work.shape.inner) return NF_OK;
  size_t bytes = (size_t)nf_dtype_bytes(plan->code->dtype);
  nf_status status = check_tensor(x, "x", bytes, error);
  if (!status) status = check_tensor(values, "values", bytes, error);
  if (!status && indices) status = check_tensor(indices, "indices", sizeof *indices, error);
  if (status) return status;
  nf_execution given = execution ? *execution : (nf_execution){0};
  size_t room = given.workspace ? given.workspace_bytes : 0;
  if (room < plan->workspace_bytes)
    return NF_REFUSE(error, "the plan needs %zu bytes of workspace, but has %zu",
                     plan->workspace_bytes, room);
  if (plan->workspace_bytes)
    work.workspace = (char *)given.workspace + -(uintptr_t)given.workspace % NF_WORKSPACE_ALIGNMENT;
  work.x = x, work.ranks = ranks, work.values = values, work.indices = indices;
  work.parallel_for = given.parallel_for, work.pool = given.pool;
  if (plan->code->device == NF_CUDA) return run_on_gpu(plan, &work, &given, error);
  plan->code->run(&work);
  return NF_OK;
}
