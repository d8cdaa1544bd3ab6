// Running: each diagnostic, and the ways of calling a plan that must all give the same bits.
#include <criterion/criterion.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/tune/trial.h"
#include "runtime/tune/verify.h"

enum { THREADS = 3 };

static nf_spec *spec;
static nf_trial *trial;
static const nf_plan *plan;
static nf_arg *args;
static nf_execution execution;
static nf_region *y;

static nf_arg *arg(const char *name) { return &args[nf_kernel_slot(trial->kernel, name)]; }

// One large group, so that a run has a workspace, several phases and several tasks in each.
static void open_trial(void) {
  nf_error error;
  nf_trial_options options = {
      .samples = 1, .positions = 6000, .channels = 40, .threads = THREADS, .grain = 2};
  cr_assert(
      !nf_spec_parse(&spec, "kernel 'k' { dropout(0.1), group_norm(1) }", NULL, NULL, &error) &&
          !nf_trial_open(&trial, nf_spec_kernel_at(spec, 0), &options, &error),
      "%s", error.message);
  plan = &trial->plans[NF_FORWARD];
  args = trial->data.args;
  execution = trial->execution;
  y = &trial->regions[nf_kernel_slot(trial->kernel, "y")];
  cr_assert(nf_plan_workspace_bytes(plan) > 0 && nf_plan_phases(plan) > 1);
}

static void close_trial(void) {
  nf_trial_close(trial);
  nf_spec_close(spec);
}

TestSuite(run, .init = open_trial, .fini = close_trial);

// ---- Diagnostics

static bool is_blank(const char *bytes, size_t size) {
  return !size || (bytes[0] == (char)0xff && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static void expect_phase_refusal(int phase, int index, int count, const char *message) {
  nf_error error = {""};
  cr_expect_eq(nf_run_phase(plan, args, &execution, phase, index, count, &error),
               NF_ERROR_ARGUMENT);
  cr_expect(strstr(error.message, message), "'%s' lacks '%s'", error.message, message);
  cr_expect(is_blank(y->data, y->bytes) && is_blank(trial->workspace.data, trial->workspace.bytes));
}

static void expect_refusal(const char *message) {
  nf_error error = {""};
  cr_expect_eq(nf_run(plan, args, &execution, NULL), NF_ERROR_ARGUMENT);
  cr_expect_eq(nf_run(plan, args, &execution, &error), NF_ERROR_ARGUMENT);
  cr_expect(strstr(error.message, message), "'%s' lacks '%s'", error.message, message);
  expect_phase_refusal(0, 0, 1, message);
}

Test(run, refuses_a_null_or_zeroed_plan) {
  static const nf_plan zeroed;
  plan = &zeroed;
  expect_refusal("needs a plan from nf_plan_init");
  plan = NULL;
  expect_refusal("needs a plan from nf_plan_init");
}

Test(run, refuses_null_arguments) {
  args = NULL;
  expect_refusal("and arguments");
}

Test(run, refuses_a_null_tensor) {
  arg("beta")->in = NULL;
  expect_refusal("'beta' is null, but the plan does not have it as NF_ABSENT");
  arg("x")->in = NULL;
  expect_refusal("'x' is null");
}

Test(run, refuses_a_pointer_between_elements) {
  arg("rstd")->out = (char *)arg("rstd")->out + 2;
  expect_refusal("'rstd' is not aligned to its elements of 4 bytes");
}

Test(run, refuses_scalars_out_of_range) {
  arg("eps")->f32 = NAN;
  expect_refusal("'eps' must be from");
  arg("eps")->f32 = 0;
  arg("p")->f32 = 1.5F;
  expect_refusal("'p' must be from 0 to 1, not 1.5");
  arg("p")->f32 = NAN;
  expect_refusal("'p' must be from 0 to 1");
}

Test(run, refuses_too_little_workspace) {
  execution.workspace_bytes--;
  expect_refusal("bytes of workspace, but has");
  execution = (nf_execution){NULL, nf_plan_workspace_bytes(plan)};
  expect_refusal("bytes of workspace, but has 0");
  cr_expect_eq(nf_run(plan, args, NULL, NULL), NF_ERROR_ARGUMENT);
}

Test(run, refuses_a_reserved_field_that_is_set) {
  execution.reserved[1] = &execution;
  expect_refusal("nf_execution.reserved must be zero");
}

Test(run, refuses_an_unknown_flag) {
  execution.flags = NF_POINTERS_ON_DEVICE << 1;
  expect_refusal("nf_execution.flags must be 0 or NF_POINTERS_ON_DEVICE");
}

Test(run, refuses_a_phase_that_the_plan_lacks) {
  expect_phase_refusal(-1, 0, 1, "there is no phase -1");
  expect_phase_refusal(nf_plan_phases(plan), 0, 1, "there is no phase");
}

Test(run, refuses_a_thread_outside_the_team) {
  expect_phase_refusal(0, 2, 2, "there is no thread 2 among 2");
  expect_phase_refusal(0, -1, 2, "there is no thread -1 among 2");
  expect_phase_refusal(0, 0, 0, "there is no thread 0 among 0");
}

// ---- The same bits, however it is called

// Leaves the right result in y.
static void run_plainly(void) {
  nf_verdict verdicts[NF_MAX_SLOTS];
  int count;
  cr_assert_eq(nf_run(plan, args, &execution, NULL), NF_OK);
  cr_assert_eq(nf_trial_verify(trial, NF_FORWARD, verdicts, &count, NULL), NF_OK);
  for (int i = 0; i < count; i++) cr_assert_eq(verdicts[i].wrong, 0);
}

// A call with an output and a workspace of its own, and no room for statistics.
typedef struct {
  nf_arg args[NF_MAX_SLOTS];
  nf_execution execution;
  char *memory, *y;
  const nf_plan *plan;
  nf_status status;
} call;

enum { MARGIN = 128 };

static call new_call(size_t shift) {
  size_t workspace = nf_plan_workspace_bytes(plan), bytes = y->bytes + workspace + MARGIN;
  call c = {.memory = malloc(bytes), .plan = plan};
  if (!c.memory) abort();
  c.y = memset(c.memory, 0xff, bytes);
  c.execution = (nf_execution){c.y + y->bytes + shift, workspace};
  memcpy(c.args, args, sizeof c.args);
  c.args[arg("y") - args].out = c.y;
  c.args[arg("mean") - args].out = c.args[arg("rstd") - args].out = NULL;
  return c;
}

static void finish_call(call *c) {
  size_t shift = (size_t)((char *)c->execution.workspace - c->y) - y->bytes;
  cr_expect_eq(c->status, NF_OK);
  cr_expect_eq(memcmp(c->y, y->data, y->bytes), 0);
  cr_expect(is_blank(c->y + y->bytes, shift));
  cr_expect(is_blank(c->y + y->bytes + shift + c->execution.workspace_bytes, MARGIN - shift));
  free(c->memory);
}

static void *make_call(void *data) {
  call *c = data;
  c->status = nf_run(c->plan, c->args, &c->execution, NULL);
  return NULL;
}

Test(run, takes_a_workspace_at_any_alignment) {
  run_plainly();
  for (size_t shift = 0; shift <= 64; shift++) {
    call c = new_call(shift);
    make_call(&c);
    finish_call(&c);
  }
}

Test(run, threads_share_a_copied_plan) {
  run_plainly();
  nf_plan copy = *plan;
  memset(&trial->plans[NF_FORWARD], 0xff, sizeof copy);
  plan = &copy;
  call calls[4];
  pthread_t threads[4];
  for (int i = 0; i < 4; i++) calls[i] = new_call(0);
  for (int i = 0; i < 4; i++)
    cr_assert_eq(pthread_create(&threads[i], NULL, make_call, &calls[i]), 0);
  for (int i = 0; i < 4; i++) {
    pthread_join(threads[i], NULL);
    finish_call(&calls[i]);
  }
  plan = NULL;
}

Test(run, phases_suit_a_team_of_any_size) {
  run_plainly();
  for (int count = 1; count <= THREADS + 2; count++) {
    call c = new_call(0);
    for (int phase = 0; phase < nf_plan_phases(plan); phase++)
      for (int index = count - 1; !c.status && index >= 0; index--)
        c.status = nf_run_phase(plan, c.args, &c.execution, phase, index, count, NULL);
    finish_call(&c);
  }
}

static void note_most_tasks(void *pool, int count, nf_task *task, void *data) {
  int *most = pool;
  if (count > *most) *most = count;
  while (count--) task(data, count);
}

Test(run, gives_the_pool_as_many_tasks_as_the_plan_allows) {
  run_plainly();
  int most = 0;
  call c = new_call(0);
  c.execution.parallel_for = note_most_tasks;
  c.execution.pool = &most;
  make_call(&c);
  finish_call(&c);
  cr_expect_eq(most, THREADS);
}

Test(run, leaves_the_pool_alone_with_less_than_two_grains_of_work) {
  nf_plan coarse;
  nf_problem problem = {NF_FORWARD, 1, 6000, 40, THREADS, .grain = 1000};
  cr_assert_eq(nf_plan_init(&coarse, trial->kernel, &problem, NULL), NF_OK);
  int most = 0;
  size_t bytes = nf_plan_workspace_bytes(&coarse);
  nf_execution alone = {malloc(bytes), bytes, note_most_tasks, &most};
  cr_expect_eq(nf_run(&coarse, args, &alone, NULL), NF_OK);
  cr_expect_eq(most, 0);
  free(alone.workspace);
}

Test(run, an_empty_problem_needs_no_tensors) {
  nf_plan empty;
  nf_problem problem = {NF_FORWARD, .samples = 0, .positions = 5, .channels = 40};
  cr_assert_eq(nf_plan_init(&empty, trial->kernel, &problem, NULL), NF_OK);
  arg("x")->in = arg("y")->in = NULL;
  cr_expect_eq(nf_run(&empty, args, &execution, NULL), NF_OK);
}
