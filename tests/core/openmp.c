// The OpenMP adapter: every task once, on a steady thread, whatever the team and after a fork.
#include <criterion/criterion.h>
#include <normforge/openmp.h>
#include <omp.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/core/planned.h"
#include "runtime/tune/trial.h"

enum { MAX_TASKS = 9 };

typedef struct {
  atomic_int calls[MAX_TASKS];
  pid_t thread[MAX_TASKS];
} task_record;

static void record_task(void *data, int index) {
  task_record *record = data;
  record->calls[index]++;
  record->thread[index] = gettid();
}

static bool runs_each_once(task_record *record, int count) {
  *record = (task_record){.thread = {0}};
  nf_openmp_parallel_for(NULL, count, record_task, record);
  for (int i = 0; i < MAX_TASKS; i++)
    if (record->calls[i] != (i < count)) return false;
  return true;
}

static bool runs_on_this_thread(int count) {
  task_record record;
  if (!runs_each_once(&record, count)) return false;
  for (int i = 0; i < count; i++)
    if (record.thread[i] != gettid()) return false;
  return true;
}

static void use_team(int threads) {
  omp_set_dynamic(0);
  omp_set_num_threads(threads);
  if (omp_get_thread_limit() < threads) cr_skip_test("OMP_THREAD_LIMIT is too low");
}

Test(openmp_adapter, each_task_runs_once_whatever_the_team) {
  task_record record;
  for (int threads = 1; threads <= 3; threads++) {
    use_team(threads);
    for (int count = 0; count <= MAX_TASKS; count++)
      cr_assert(runs_each_once(&record, count), "%d tasks on %d threads", count, threads);
  }
}

Test(openmp_adapter, a_task_keeps_its_thread_across_smaller_calls) {
  task_record first, later;
  use_team(3);
  cr_assert(runs_each_once(&first, 3));
  cr_assert_eq(first.thread[0], gettid());
  for (int i = 0; i < 3; i++) cr_assert_neq(first.thread[i], first.thread[(i + 1) % 3]);
  for (int call = 0; call < 6; call++) {
    int count = 2 + call % 2;
    cr_assert(runs_each_once(&later, count));
    for (int i = 0; i < count; i++) cr_assert_eq(later.thread[i], first.thread[i]);
  }
}

static void call_again(void *data, int index) { ((bool *)data)[index] = runs_on_this_thread(5); }

Test(openmp_adapter, inside_a_parallel_region_it_is_serial) {
  bool serial[2] = {false, false};
  use_team(2);
  omp_set_max_active_levels(2);
  nf_openmp_parallel_for(NULL, 2, call_again, serial);
  cr_assert(serial[0] && serial[1]);
}

Test(openmp_adapter, a_forked_child_finishes_serially) {
  use_team(2);
  cr_assert_not(runs_on_this_thread(4));
  pid_t child = fork();
  if (child == 0) {
    alarm(30); // turns a hang into a failure
    _exit(runs_on_this_thread(4) ? 0 : 1);
  }
  int status;
  cr_assert(child > 0 && waitpid(child, &status, 0) == child);
  cr_assert_eq(status, 0);
  cr_assert_not(runs_on_this_thread(4), "the parent lost its threads");
}

Test(openmp_adapter, a_forked_child_gets_the_same_bits) {
  enum { ROWS = 512, WIDTH = 100 };
  use_team(2);
  nf_spec *spec;
  nf_trial *trial;
  nf_trial_options shape = {ROWS, 1, WIDTH, 2, nf_openmp_parallel_for, .seed = 1, .grain = 1};
  cr_assert_eq(nf_spec_parse(&spec, "kernel 'k' { layer_norm() }", NULL, NULL, NULL), NF_OK);
  cr_assert_eq(nf_trial_open(&trial, nf_spec_kernel_at(spec, 0), &shape, NULL), NF_OK);
  cr_assert_gt(nf_planned_of(&trial->plans[NF_FORWARD])->stages[0].tasks, 1);
  cr_assert_eq(nf_trial_run(trial, NF_FORWARD, NULL), NF_OK);
  const void *y = trial->regions[nf_kernel_slot(trial->kernel, "y")].data;
  static unsigned char in_parent[sizeof(float) * ROWS * WIDTH];
  memcpy(in_parent, y, sizeof in_parent);
  nf_trial_reset(trial, NF_FORWARD);
  pid_t child = fork();
  if (child == 0) {
    alarm(30);
    _exit(nf_trial_run(trial, NF_FORWARD, NULL) || memcmp(y, in_parent, sizeof in_parent) != 0);
  }
  int status;
  cr_assert(child > 0 && waitpid(child, &status, 0) == child);
  cr_assert_eq(status, 0);
  nf_trial_close(trial);
  nf_spec_close(spec);
}
