// Planning a selection: checks the problem, divides it and lays out the workspace.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/planned.h"
#include "runtime/os/error.h"
#include "selector.h"

// Elements, of x and of the results. No size in bytes that follows from them can overflow.
#define MOST_ELEMENTS 0x1p52

enum {
  CACHE_LINE = 64,
  SHORT_ROW = 1 << 15,     // the longest whose keys a task keeps whole
  SHORT_GROUP = 1 << 18,   // keys, of all the short rows that it keeps at once
  TASK_ELEMENTS = 1 << 14, // fewer are not worth a thread
  MOST_SAMPLES = 1 << 22,
  BLOCK_ELEMENTS = 1 << 13,      // fewer are not worth a block of their own
  MOST_BLOCK_ELEMENTS = 1 << 30, // a block counts in 32 bits
  BLOCKS_PER_MULTIPROCESSOR = 4,
};

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
static int64_t pieces(int64_t total, int64_t size) { return (total + size - 1) / size; }
static int64_t round_up(int64_t total, int64_t unit) { return pieces(total, unit) * unit; }

static double reach_of(int64_t extent, int64_t stride) {
  return extent > 1 ? (double)(extent - 1) * fabs((double)stride) : 0;
}

static nf_status check(const nf_select_problem *p, nf_error *error) {
  if (p->dtype != NF_F32 && p->dtype != NF_F16 && p->dtype != NF_BF16)
    return NF_REFUSE(error, "selection takes NF_F32, NF_F16 or NF_BF16, not dtype %d",
                     (int)p->dtype);
  if (p->device != NF_CPU && p->device != NF_CUDA)
    return NF_REFUSE(error, "the device must be NF_CPU or NF_CUDA, not %d", (int)p->device);
  if (p->outer < 0 || p->inner < 0 || p->threads < 0)
    return NF_REFUSE(error, "outer, inner and threads may not be negative");
  if (p->length < 1)
    return NF_REFUSE(error, "the length must be at least 1: an empty row has no ranks");
  if (p->rank_count < 1)
    return NF_REFUSE(error, "rank_count must be at least 1, not %d", p->rank_count);
  if (NF_CHECK_RESERVED(p, nf_select_problem, error)) return NF_ERROR_ARGUMENT;
  double rows = (double)most(p->outer, 1) * (double)most(p->inner, 1);
  if (rows * (double)most(p->length, p->rank_count) > MOST_ELEMENTS)
    return NF_REFUSE(error, "x and the results may each have at most 2^52 elements");
  const nf_select_strides *s = p->strides;
  if (s &&
      reach_of(p->outer, s->outer) + reach_of(p->length, s->length) + reach_of(p->inner, s->inner) >
          MOST_ELEMENTS)
    return NF_REFUSE(error, "the strides reach over more than 2^52 elements");
  return NF_OK;
}

// Rows are grouped along `inner`, so with one level of rows that is the level.
static nf_select_shape shape_of(const nf_select_problem *p) {
  nf_select_strides s =
      p->strides ? *p->strides : (nf_select_strides){p->length * p->inner, p->inner, 1};
  if (p->outer <= 1) s.outer = 0;
  if (p->length == 1) s.length = 1;
  if (p->inner <= 1) return (nf_select_shape){p->inner, p->length, p->outer, 0, s.length, s.outer};
  return (nf_select_shape){p->outer, p->length, p->inner, s.outer, s.length, s.inner};
}

// ---- The CPU

// The rows that share a line of the cache.
static int64_t group_of(const nf_select_shape *shape, int64_t bytes) {
  int64_t apart = llabs(shape->inner_stride);
  if (llabs(shape->stride) <= apart || shape->stride == 1) return 1;
  int64_t group = least(CACHE_LINE / bytes / most(apart, 1), least(shape->inner, NF_SELECT_GROUP));
  return most(shape->length > SHORT_ROW ? group : least(group, SHORT_GROUP / shape->length), 1);
}

// A sample costs its size, and leaves candidates in proportion to length / sqrt(size) for each
// rank. Their room is four deviations above the widest bracket's, and a slab for each task.
static int64_t lay_out_brackets(nf_select_work *w, int64_t bytes) {
  int64_t ranks = least(w->rank_count, NF_SELECT_BATCH);
  double length = (double)w->shape.length, side = cbrt(length * (double)ranks);
  w->samples = round_up(least((int64_t)(side * side / 2), MOST_SAMPLES), NF_SELECT_PADDING);
  double width = 2 * nf_bracket_reach(sqrt((double)w->samples) / 2) + 1;
  double candidates = (width + 4 * sqrt(width)) * length / (double)w->samples;
  w->capacity = round_up((int64_t)candidates, NF_SELECT_SLAB) + w->team_size * NF_SELECT_SLAB;
  w->sample_offset = (int64_t)sizeof(int64_t) << NF_SELECT_DIGIT_BITS;
  w->candidates_offset = w->sample_offset + w->samples * bytes;
  return w->candidates_offset + w->group * ranks * w->capacity * bytes;
}

static int64_t divide_for_cpu(nf_select_work *w, int64_t bytes, int threads) {
  const nf_select_shape *shape = &w->shape;
  bool is_long = shape->length > SHORT_ROW;
  w->group = group_of(shape, bytes);
  int64_t groups = shape->outer * pieces(shape->inner, w->group);
  int64_t worthwhile = pieces(shape->outer * shape->inner * shape->length, TASK_ELEMENTS);
  int64_t tasks = least(most(threads, 1), worthwhile);
  int64_t helpers = least(tasks, shape->length * w->group / TASK_ELEMENTS);
  // Tasks share each row if that is at least a tenth quicker than leaving some of them idle.
  bool shared = is_long && 10 * groups < 9 * helpers * pieces(groups, tasks);
  w->teams = shared ? 1 : least(tasks, groups);
  w->team_size = shared ? helpers : 1;
  // The extra line keeps a group's rows out of each other's sets of the cache.
  w->pitch = round_up(is_long ? NF_SELECT_TILE : shape->length, NF_SELECT_PADDING);
  w->pitch += CACHE_LINE / bytes;
  w->scratch_bytes = w->group * w->pitch * bytes;
  w->team_bytes = w->team_size * w->scratch_bytes + (is_long ? lay_out_brackets(w, bytes) : 0);
  return w->teams * w->team_bytes;
}

// ---- CUDA

static int64_t divide_for_gpu(nf_select_planned *plan) {
  const nf_select_shape *shape = &plan->work.shape;
  int64_t rows = shape->outer * shape->inner;
  int64_t blocks = (int64_t)BLOCKS_PER_MULTIPROCESSOR * plan->code->on_gpu.gpu.multiprocessors;
  int64_t chunks = most(least(blocks / rows, shape->length / BLOCK_ELEMENTS),
                        pieces(shape->length, MOST_BLOCK_ELEMENTS));
  plan->step = round_up(pieces(shape->length, chunks), NF_SELECT_THREADS);
  plan->chunks = pieces(shape->length, plan->step);
  if (plan->chunks == 1) return 0;
  int64_t searches = rows * least(plan->work.rank_count, NF_SELECT_BATCH);
  int64_t cells = searches * plan->chunks;
  plan->firsts_offset = searches * (int64_t)sizeof(nf_select_search);
  plan->histograms_offset =
      round_up(plan->firsts_offset + cells * (int64_t)sizeof(int64_t), CACHE_LINE);
  return plan->histograms_offset + cells * NF_SELECT_THREADS * (int64_t)sizeof(uint32_t);
}

// ----

nf_status nf_select_plan_init(nf_select_plan *plan, nf_selector *selector,
                              const nf_select_problem *problem, nf_error *error) {
  if (!plan || !selector || !problem)
    return NF_REFUSE(error, "the plan, the selector and the problem may not be null");
  nf_select_planned planned = {0};
  nf_status status = check(problem, error);
  if (!status) status = nf_selector_code(selector, problem, &planned.code, error);
  if (status) return status;
  planned.work = (nf_select_work){shape_of(problem), .rank_count = problem->rank_count};
  int64_t bytes = 0;
  if (problem->outer && problem->inner)
    bytes = problem->device == NF_CUDA
                ? divide_for_gpu(&planned)
                : divide_for_cpu(&planned.work, nf_dtype_bytes(problem->dtype), problem->threads);
  planned.workspace_bytes = bytes ? (size_t)bytes + NF_WORKSPACE_ALIGNMENT - 1 : 0;
  *plan = (nf_select_plan){0};
  memcpy(plan, &planned, sizeof planned);
  return NF_OK;
}

size_t nf_select_plan_workspace_bytes(const nf_select_plan *plan) {
  return plan ? nf_select_planned_of(plan)->workspace_bytes : 0;
}
