// See tuner.h. Each winner is recorded as soon as it is confirmed, so however a run ends, it keeps
// what it found.
#include "tuner.h"

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/compile/attempt.h"
#include "runtime/compile/identity.h"
#include "runtime/os/host.h"
#include "runtime/os/interruption.h"
#include "runtime/os/jobs.h"
#include "search.h"
#include "timing.h"
#include "verify.h"

// What the f64 evaluator is given, for each second of the budget and at most.
enum { ELEMENTS_PER_SECOND = 8192, MOST_ELEMENTS = 1 << 18 };

typedef struct {
  nf_built *built;
  nf_cache_key fingerprint;
  nf_plan plan;
} candidate_code;

// Candidates are built several at a time, on all the processors that are available.
typedef struct {
  nf_built *drafts[NF_BATCH];
  double deadline;      // no build starts that would end after it
  double build_seconds; // what one is expected to take
  double slowest[NF_MAX_WORKERS];
  atomic_bool compiler_failed;
  nf_error failure; // the first such
} build_pool;

typedef struct {
  const nf_source_kernel *kernel;
  const nf_request *request;
  nf_builder *builder;
  const nf_tune_options *options;
  const nf_clock *clock;
  nf_tune_result *result;
  nf_error *error;
  nf_status status; // the first failure, which ends the search
  double start, deadline;
  bool only_asks; // what it finds is not recorded

  nf_built *reference; // a draft that is never built: its arena and computation are the tuner's
  nf_built *forward;   // makes backward's statistics
  nf_record record;
  nf_schedule incumbent;
  build_pool pool;
  nf_verifier verifier;
  nf_search search;
  candidate_code code[NF_MAX_CANDIDATES];
} tuner;

bool nf_record_for(nf_arena *arena, const nf_cache *cache, const nf_built *draft,
                   const nf_request *request, nf_record *record) {
  const nf_definition *kernel = draft->computation->kernel;
  char model[sizeof draft->on_gpu.gpu.name];
  if (request->variant.device == NF_CPU)
    nf_host_name(model, sizeof model);
  else
    memcpy(model, draft->on_gpu.gpu.name, sizeof model);
  *record =
      (nf_record){draft->computation->target->name,
                  request->variant,
                  {nf_bucket_of(request->rows), request->threads, nf_format(arena, "%s", model)},
                  ""};
  return nf_read_usable_record(arena, cache, kernel, record);
}

// ---- What the search calls

static double now(void *data) {
  const nf_clock *clock = ((const tuner *)data)->clock;
  return clock ? clock->now(clock->data) : nf_monotonic_seconds();
}

static bool goes_on(void *data) {
  tuner *t = data;
  const nf_tune_options *options = t->options;
  t->result->stopped |= nf_interrupted();
  if (options->progress && !t->result->stopped)
    t->result->stopped =
        !options->progress(options->progress_data, fmin((now(t) - t->start) / options->seconds, 1));
  return !t->status && !t->result->stopped;
}

static double sample(void *data, int candidate) {
  tuner *t = data;
  const candidate_code *e = &t->code[candidate];
  if (t->clock) return t->clock->sample(t->clock->data, e->built);
  double seconds = 1;
  if (!t->status) t->status = nf_trial_sample(t->verifier.full, &e->plan, &seconds, t->error);
  return fmax(seconds, 1e-9);
}

// Where the floor cannot be found, the search goes on without it.
static double share_of_floor(void *data) {
  const double SECONDS = 0.02;
  tuner *t = data;
  nf_timing timing;
  if (nf_trial_time(t->verifier.full, t->kernel->definition, t->verifier.direction, SECONDS,
                    &timing, NULL))
    return 0;
  return nf_floor_of(&timing) / timing.seconds;
}

// A candidate that is lost for want of memory has no fault, so the search must not conclude.
static void run_out_of_memory(tuner *t) { t->status = NF_NO_MEMORY(t->error); }

// Null unless it gives new code, which a library could hold too.
static nf_built *draft_candidate(tuner *t, int index) {
  candidate_code *e = &t->code[index];
  const char *text = nf_schedule_text(t->reference->arena, &t->search.candidates[index].schedule);
  nf_status status = nf_module_draft(&e->built, t->kernel, t->request->variant, text, NULL);
  if (!status) status = nf_module_fingerprint(e->built, &e->fingerprint, NULL);
  if (!status) status = nf_module_check_exportable(e->built, NULL);
  if (status == NF_ERROR_MEMORY) run_out_of_memory(t);
  if (status) return NULL;
  for (int other = 0; other < index; other++)
    if (memcmp(&t->code[other].fingerprint, &e->fingerprint, sizeof e->fingerprint) == 0)
      return NULL;
  return e->built;
}

// A draft that fails, or for which there is no time, is only left without a module. Failing the job
// is how the batch is cut short.
static nf_status build_draft(void *data, int index, int worker, nf_error *error) {
  tuner *t = data;
  build_pool *pool = &t->pool;
  double start = now(t), *slowest = &pool->slowest[worker];
  if (start + fmax(pool->build_seconds, *slowest) > pool->deadline) return NF_ERROR_SYSTEM;
  nf_builder builder = *t->builder;
  builder.warn = NULL; // the host expects it once, and on its own thread
  nf_status status = nf_module_build(pool->drafts[index], &builder, error);
  if (status == NF_ERROR_MEMORY) return status;
  if (status == NF_ERROR_COMPILE && !atomic_exchange(&pool->compiler_failed, true))
    pool->failure = *error;
  *slowest = fmax(*slowest, now(t) - start);
  return worker || goes_on(t) ? NF_OK : NF_ERROR_SYSTEM;
}

static void build_drafts(tuner *t, int count) {
  build_pool *pool = &t->pool;
  memset(pool->slowest, 0, sizeof pool->slowest);
  if (nf_run_jobs(build_draft, t, count, NULL) == NF_ERROR_MEMORY) run_out_of_memory(t);
  double slowest = 0;
  for (int worker = 0; worker < NF_MAX_WORKERS; worker++)
    slowest = fmax(slowest, pool->slowest[worker]);
  // It falls slowly, since a batch of cache hits says nothing of the next compile.
  pool->build_seconds = fmax(slowest, pool->build_seconds) / 2 + slowest / 2;
}

static void verify(tuner *t, int index) {
  candidate_code *e = &t->code[index];
  nf_candidate *candidate = &t->search.candidates[index];
  bool spills = e->built->spilled_bytes > 0;
  if (!spills)
    t->status = nf_verifier_check(&t->verifier, e->built->module, &candidate->ready, t->error);
  candidate->dropped = !candidate->ready;
  t->result->spilled += spills;
  t->result->wrong += !spills && !t->status && !candidate->ready;
  e->plan = t->verifier.full->plans[t->verifier.direction];
}

static void prepare(void *data, int first, int count, double deadline) {
  tuner *t = data;
  int drafted = 0;
  for (int i = first; i < first + count; i++)
    if ((t->pool.drafts[drafted] = draft_candidate(t, i)))
      drafted++;
    else
      t->search.candidates[i].dropped = true;
  t->pool.deadline = deadline;
  if (drafted && !t->status) build_drafts(t, drafted);
  for (int i = first; i < first + count && goes_on(t) && now(t) < t->search.deadline; i++)
    if (t->code[i].built && t->code[i].built->module) verify(t, i);
}

static void describe(const tuner *t, const nf_candidate *winner) {
  nf_tune_result *result = t->result;
  snprintf(result->schedule, sizeof result->schedule, "%s",
           nf_schedule_changes(t->reference->arena, &winner->schedule,
                               &t->search.candidates[0].schedule));
  result->default_seconds = winner->default_seconds;
  result->seconds = winner->default_seconds * winner->ratio;
  result->noise = *result->schedule ? winner->bound - winner->ratio : 0;
}

// A record names every choice, so that it means the same when a default changes.
static void record(void *data) {
  tuner *t = data;
  nf_arena *arena = t->reference->arena;
  const nf_search *search = &t->search;
  if (t->status) return;
  describe(t, search->winner_index ? &search->winner : &search->candidates[0]);
  if (t->only_asks) return;
  t->record.schedule =
      search->winner_index ? nf_schedule_text(arena, &search->winner.schedule) : "";
  t->record.default_seconds = t->result->default_seconds;
  t->record.seconds = t->result->seconds;
  t->record.kernel = t->kernel->base.signature->name;
  t->status = nf_write_record(&t->builder->cache, nf_meaning_of(arena, t->kernel->definition),
                              &t->record, t->error);
  t->result->recorded |= !t->status;
}

// ---- A run

static void run_search(nf_arena *arena, void *data) {
  tuner *t = data;
  nf_search *search = &t->search;
  if (!nf_record_for(arena, &t->builder->cache, t->reference, t->request, &t->record))
    t->status = nf_check_room_for_record(&t->builder->cache, t->error);
  if (t->status) return;
  t->incumbent = nf_schedule_with(t->reference->computation, t->record.schedule);
  *search = (nf_search){.computation = t->reference->computation,
                        .incumbent = &t->incumbent,
                        .deadline = t->deadline,
                        .data = t,
                        .now = now,
                        .goes_on = goes_on,
                        .prepare = prepare,
                        .sample = sample,
                        .on_new_winner = record,
                        .share_of_floor = t->clock ? NULL : share_of_floor};
  nf_search_run(search);
  for (int i = 1; i < search->count; i++) t->result->timed += search->candidates[i].rounds > 0;
  if (search->winner_index) return;
  describe(t, &search->candidates[0]);
  if (search->concluded) record(t);
  if (!t->status && !t->result->timed && t->pool.compiler_failed)
    t->status = NF_REPORT(t->error, NF_ERROR_COMPILE, "no candidate was timed: %s",
                          t->pool.failure.message);
}

static nf_status build_forward(tuner *t) {
  const nf_signature *signature = t->kernel->base.signature;
  nf_variant variant = t->request->variant;
  variant.direction = NF_FORWARD;
  variant.accumulate = 0;
  for (int slot = 0; slot < signature->slot_count; slot++)
    if (signature->slots[slot].primal >= 0) variant.absent &= ~(UINT64_C(1) << slot);
  nf_status status = nf_module_draft(&t->forward, t->kernel, variant, "", t->error);
  return status ? status : nf_module_build(t->forward, t->builder, t->error);
}

static nf_status set_up(tuner *t) {
  candidate_code *usual = &t->code[0];
  nf_direction direction = t->request->variant.direction;
  double start = now(t);
  nf_status status = nf_module_draft(&usual->built, t->kernel, t->request->variant, "", t->error);
  if (!status) status = nf_module_fingerprint(usual->built, &usual->fingerprint, t->error);
  if (!status) status = nf_module_build(usual->built, t->builder, t->error);
  t->pool.build_seconds = now(t) - start;
  if (!status && direction == NF_BACKWARD) status = build_forward(t);
  if (status || !goes_on(t) || now(t) >= t->deadline) return status;
  const nf_module *modules[2] = {t->forward ? t->forward->module : NULL};
  modules[direction] = usual->built->module;
  int64_t elements = (int64_t)fmin(t->options->seconds * ELEMENTS_PER_SECOND, MOST_ELEMENTS);
  status = nf_verifier_open(&t->verifier, t->kernel, t->request, modules, t->options, elements,
                            t->error);
  if (!status) usual->plan = t->verifier.full->plans[direction];
  return status;
}

static nf_status tune(tuner *t) {
  nf_status status = set_up(t);
  if (!status && t->verifier.full)
    status = nf_attempt(t->reference->arena, run_search, t, NF_ERROR_SPEC, t->error);
  nf_verifier_close(&t->verifier);
  nf_module_release(t->forward);
  for (int i = 0; i < NF_MAX_CANDIDATES; i++) nf_module_release(t->code[i].built);
  return status ? status : t->status;
}

// Searches again as if the spec let sums be reordered, and reports what that would gain.
static nf_status ask_about_order(const tuner *first) {
  nf_definition definition = *first->kernel->definition;
  definition.invariant = false;
  nf_source_kernel kernel = *first->kernel;
  kernel.definition = &definition;
  nf_tune_result found = {0}, *result = first->result;
  tuner *t = calloc(1, sizeof *t);
  if (!t) return NF_NO_MEMORY(first->error);
  *t = (tuner){&kernel,          first->request,        first->builder,
               first->options,   first->clock,          &found,
               first->error,     .start = first->start, .deadline = first->deadline,
               .only_asks = true};
  nf_status status = nf_module_draft(&t->reference, &kernel, t->request->variant, "", t->error);
  if (!status) status = tune(t);
  const nf_candidate *winner = &t->search.winner;
  if (!status && t->search.winner_index &&
      nf_schedule_reorders(t->reference->computation, &winner->schedule) &&
      winner->bound * result->default_seconds < result->seconds) {
    result->reordered_seconds = winner->ratio * result->default_seconds;
    snprintf(result->reordered_schedule, sizeof result->reordered_schedule, "%.55s",
             found.schedule);
  }
  result->stopped |= found.stopped;
  result->wrong += found.wrong;
  nf_module_release(t->reference);
  free(t);
  return status;
}

// On a GPU the order of a sum goes with the shape of a block, which matters most of all.
static nf_status tune_and_ask(tuner *t) {
  nf_status status = tune(t);
  bool asks = t->kernel->definition->invariant && nf_has_sums(t->reference->computation) &&
              t->result->recorded && t->search.count > 1 && !t->result->stopped &&
              now(t) < t->deadline;
  return !status && asks ? ask_about_order(t) : status;
}

// Allocating and waiting would end a capture on another thread, unless this one's mode is relaxed.
static nf_status tune_on_gpu(tuner *t) {
  const nf_gpu *gpu = &t->reference->on_gpu.gpu;
  nf_cu_enum mode = NF_CU_STREAM_CAPTURE_MODE_RELAXED;
  nf_status status = t->clock ? NF_OK : nf_gpu_check_timeable(gpu, t->error);
  if (!status)
    status = nf_gpu_status(gpu, gpu->driver->ThreadExchangeStreamCaptureMode(&mode),
                           "relaxing stream capture", t->error);
  if (status) return status;
  status = tune_and_ask(t);
  gpu->driver->ThreadExchangeStreamCaptureMode(&mode);
  return status;
}

nf_status nf_run_tuner(const nf_source_kernel *kernel, const nf_request *request,
                       nf_builder *builder, const nf_tune_options *options, const nf_clock *clock,
                       nf_tune_result *result, nf_error *error) {
  if (request->threads > 1 && !options->parallel_for)
    return NF_REFUSE(error, "tuning for %d threads needs a parallel_for in the options",
                     request->threads);
  if (!builder->may_compile)
    return NF_REPORT(error, NF_ERROR_NOT_FOUND, "tuning compiles, which NORMFORGE_JIT=0 forbids");
  nf_error trouble;
  if (nf_cache_check(&builder->cache, &trouble))
    return NF_REPORT(error, NF_ERROR_SYSTEM,
                     "tuning needs a folder for its records, which NORMFORGE_CACHE can name: %s",
                     trouble.message);
  tuner *t = calloc(1, sizeof *t);
  if (!t) return NF_NO_MEMORY(error);
  t->kernel = kernel;
  t->request = request;
  t->builder = builder;
  t->options = options;
  t->clock = clock;
  t->result = result;
  t->error = error;
  t->start = now(t);
  t->deadline = t->start + options->seconds;
  nf_status status = nf_module_draft(&t->reference, kernel, request->variant, "", error);
  if (!status) status = request->variant.device == NF_CUDA ? tune_on_gpu(t) : tune(t);
  nf_module_release(t->reference);
  free(t);
  return status;
}
