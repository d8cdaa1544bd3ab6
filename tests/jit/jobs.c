// The pool that compiles run on.
#include "runtime/os/jobs.h"

#include <criterion/criterion.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "runtime/os/error.h"

enum { JOBS = 5000 };

typedef struct {
  pthread_t caller;
  int first_failure;
  atomic_int runs[JOBS], misplaced;
} tally;

static nf_status count_run(void *data, int index, int worker, nf_error *error) {
  tally *t = data;
  sigset_t blocked;
  pthread_sigmask(SIG_SETMASK, NULL, &blocked);
  t->runs[index]++;
  t->misplaced += !worker != !!pthread_equal(pthread_self(), t->caller) ||
                  (worker && !sigismember(&blocked, SIGINT));
  return index < t->first_failure ? NF_OK : NF_REPORT(error, NF_ERROR_COMPILE, "job %d", index);
}

static int total_runs(const tally *t) {
  int once = 0;
  for (int i = 0; i < JOBS; i++) once += t->runs[i] == 1;
  return once;
}

Test(jobs, each_runs_once_and_only_the_caller_takes_signals) {
  tally t = {pthread_self(), JOBS};
  cr_expect_eq(nf_run_jobs(count_run, &t, 0, NULL), NF_OK);
  cr_expect_eq(nf_run_jobs(count_run, &t, JOBS, NULL), NF_OK);
  cr_expect_eq(total_runs(&t), JOBS);
  cr_expect_eq(t.misplaced, 0);
}

Test(jobs, the_first_failure_is_reported_and_ends_the_rest) {
  tally t = {pthread_self(), 4000};
  nf_error error;
  cr_expect_eq(nf_run_jobs(count_run, &t, JOBS, &error), NF_ERROR_COMPILE);
  cr_expect_str_eq(error.message, "job 4000");
  cr_expect(total_runs(&t) > 4000 && total_runs(&t) <= 4000 + NF_MAX_WORKERS);
}
