// The threaded paths, for ThreadSanitizer, under which Criterion's runner does not start. It works
// in the current folder; run.sh gives it an empty one.
#include <normforge/select.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/aot/export.h"
#include "runtime/jit/jit.h"
#include "runtime/select/selector.h"
#include "tests/faults/scaling.h"

enum { THREADS = 8, CHANNELS = 8 };

static const nf_jit_options scalar = {.target = "scalar"};

// The loader orders its own allocations by a lock that the sanitizer cannot see.
const char *__tsan_default_suppressions(void) { return "called_from_lib:ld-linux*\n"; }

static void require(bool condition, const char *what, const char *detail) {
  if (condition) return;
  fprintf(stderr, "failed: %s %s\n", what, detail);
  exit(1);
}

#define SUCCEEDS(call)                                                                             \
  do {                                                                                             \
    nf_error error = {""};                                                                         \
    require((call) == NF_OK, #call, error.message);                                                \
  } while (0)

// ---- Teams

typedef struct {
  nf_task *task;
  void *data;
  int index;
  pthread_barrier_t *start;
  pthread_t thread;
} member;

static void *take_part(void *data) {
  const member *m = data;
  pthread_barrier_wait(m->start);
  m->task(m->data, m->index);
  return NULL;
}

// An nf_parallel_for that gives each task a thread, and starts them together.
static void together(void *pool, int count, nf_task *task, void *data) {
  (void)pool;
  pthread_barrier_t start;
  member members[THREADS];
  pthread_barrier_init(&start, NULL, (unsigned)count);
  for (int i = 0; i < count; i++) {
    members[i] = (member){task, data, i, &start};
    require(!pthread_create(&members[i].thread, NULL, take_part, &members[i]), "a thread", "");
  }
  for (int i = 0; i < count; i++) pthread_join(members[i].thread, NULL);
  pthread_barrier_destroy(&start);
}

// ---- Specs

static nf_spec *open_spec(const char *text) {
  nf_spec *spec;
  SUCCEEDS(nf_spec_parse(&spec, text, NULL, &scalar, &error));
  return spec;
}

static void run_one_of_two_widths(void *kernel, int index) {
  for (int i = 0; i < 20; i++) SUCCEEDS(scaling_run(kernel, CHANNELS + (index + i) % 2, &error));
}

static void a_cold_kernel_compiles_once(void) {
  nf_spec *spec = open_spec(SCALING);
  together(NULL, THREADS, run_one_of_two_widths, nf_spec_kernel_at(spec, 0));
  const nf_builder *builder = nf_spec_builder(spec);
  require(builder->compiles == 2 && builder->hits == 0, "one build for each width", "");
  nf_spec_close(spec);
}

static void use_a_spec_of_its_own(void *data, int index) {
  (void)data;
  nf_spec *spec = open_spec(SCALING);
  SUCCEEDS(scaling_run(nf_spec_kernel_at(spec, 0), index < 2 ? 3 : CHANNELS, &error));
  nf_spec_close(spec);
}

static void tune_or_run(void *kernel, int index) {
  nf_tune_result result = {.recorded = true};
  if (index < 2)
    SUCCEEDS(scaling_tune(kernel, CHANNELS, &result, &error));
  else
    for (int i = 0; i < 50; i++) run_one_of_two_widths(kernel, index);
  require(result.recorded, "a tuning record", "");
  run_one_of_two_widths(kernel, index);
}

static void tuning_goes_on_beside_plans(void) {
  nf_spec *spec = open_spec(SCALING);
  together(NULL, 4, tune_or_run, nf_spec_kernel_at(spec, 0));
  nf_spec_close(spec);
}

// ---- One plan, many callers, each with a team

enum { ROWS = 1024, WIDTH = 256, TEAM = 4 };

typedef struct {
  nf_kernel *kernel;
  nf_plan plan;
} shared_plan;

static void count_and_share(void *pool, int count, nf_task *task, void *data) {
  *(int *)pool += count;
  together(NULL, count, task, data);
}

// With x and grad_y all ones, each row adds 1 to the gradient of gamma.
static void sum_gradients(void *data, int index) {
  (void)index;
  const shared_plan *shared = data;
  const size_t elements = (size_t)ROWS * WIDTH, bytes = nf_plan_workspace_bytes(&shared->plan);
  float *ones = malloc(2 * elements * sizeof *ones + bytes), grad_gamma[WIDTH];
  require(ones != NULL, "memory", "");
  for (size_t i = 0; i < elements; i++) ones[i] = 1;
  nf_arg args[NF_MAX_SLOTS];
  nf_kernel_defaults(shared->kernel, args);
  for (int slot = 0; slot < nf_kernel_signature(shared->kernel)->slot_count; slot++)
    if (!args[slot].in && nf_plan_reads(&shared->plan, slot)) args[slot].in = ones;
  args[nf_kernel_slot(shared->kernel, "grad_x")].out = ones + elements;
  args[nf_kernel_slot(shared->kernel, "grad_gamma")].out = grad_gamma;
  int tasks = 0;
  nf_execution execution = {ones + 2 * elements, bytes, count_and_share, &tasks};
  SUCCEEDS(nf_run(&shared->plan, args, &execution, &error));
  require(tasks > 1, "a run on several threads", "");
  for (int i = 0; i < WIDTH; i++) require(grad_gamma[i] == ROWS, "the gradient of gamma", "");
  free(ones);
}

static void a_plan_is_shared(void) {
  nf_spec *spec = open_spec("kernel 'k' { backward = true, rms_norm() }");
  shared_plan shared = {nf_spec_kernel_at(spec, 0)};
  nf_problem problem = {NF_BACKWARD, ROWS, 1, WIDTH, TEAM, .grain = 1};
  SUCCEEDS(nf_plan_init(&shared.plan, shared.kernel, &problem, &error));
  together(NULL, 3, sum_gradients, &shared);
  nf_spec_close(spec);
}

// ---- Packs and selectors

static void use_a_pack_of_its_own(void *path, int index) {
  nf_pack *pack;
  SUCCEEDS(nf_pack_open(&pack, path, &error));
  run_one_of_two_widths(nf_pack_kernel_at(pack, 0), index);
  nf_pack_close(pack);
}

static void packs_are_shared(void) {
  FILE *file = fopen("k.lua", "w");
  require(file && fputs(SCALING, file) >= 0 && fclose(file) == 0, "writing k.lua", "");
  nf_export_options options = {(const char *[]){"k.lua"}, NULL, (const char *[]){"scalar"},
                               .spec_count = 1, .target_count = 1};
  SUCCEEDS(nf_export_pack("k.pack", &options, &error));
  nf_pack *pack;
  SUCCEEDS(nf_pack_open(&pack, "k.pack", &error));
  together(NULL, THREADS, run_one_of_two_widths, nf_pack_kernel_at(pack, 0));
  nf_pack_close(pack);
  together(NULL, THREADS, use_a_pack_of_its_own, "k.pack");
}

static void plan_a_selection(void *selector, int index) {
  nf_select_plan plan;
  nf_select_problem problem = {NF_F32, 1, index + 1, 1, .rank_count = 1};
  SUCCEEDS(nf_select_plan_init(&plan, selector, &problem, &error));
}

static void a_selector_compiles_once(void) {
  nf_selector *selector;
  SUCCEEDS(nf_selector_open(&selector, &scalar, &error));
  together(NULL, THREADS, plan_a_selection, selector);
  require(nf_selector_take_compiles(selector) == 1, "one compile for a selector", "");
  nf_selector_close(selector);
}

int main(void) {
  puts("started");
  fflush(stdout);
  a_cold_kernel_compiles_once();
  together(NULL, THREADS, use_a_spec_of_its_own, NULL);
  tuning_goes_on_beside_plans();
  a_plan_is_shared();
  packs_are_shared();
  a_selector_compiles_once();
  return 0;
}
