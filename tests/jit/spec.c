// Opening specs through the public interface, and when their kernels are compiled.
#include <normforge/jit.h>
#include <pthread.h>

#include "fixture.h"

enum { THREADS = 8 };

TestSuite(jit_spec, .init = fixture_enter, .fini = fixture_leave);

Test(jit_spec, status_tells_what_failed) {
  nf_spec *spec;
  nf_error error;
  cr_expect_eq(nf_spec_open(&spec, "absent.lua", NULL, &error), NF_ERROR_NOT_FOUND);
  cr_expect_eq(nf_spec_open(&spec, NULL, NULL, &error), NF_ERROR_ARGUMENT);
  cr_expect_eq(
      nf_spec_parse(&spec, "kernel 'k' {}", NULL, &(nf_jit_options){.target = "z80"}, NULL),
      NF_ERROR_ARGUMENT);
  cr_expect_eq(nf_spec_parse(&spec, "\nkernel 'k' { rleu }", "mine", NULL, &error), NF_ERROR_SPEC);
  assert_mentions(error.message, "mine:2: unknown name 'rleu'");
  cr_expect_null(spec);
  nf_jit_options unset = {.reserved = {&error}};
  cr_expect_eq(nf_spec_parse(&spec, "kernel 'k' {}", NULL, &unset, &error), NF_ERROR_ARGUMENT);
  assert_mentions(error.message, "nf_jit_options.reserved must be zero");
}

Test(jit_spec, statuses_and_the_release_have_names) {
  cr_expect_str_eq(nf_status_name(NF_OK), "NF_OK");
  cr_expect_str_eq(nf_status_name(NF_ERROR_SYSTEM), "NF_ERROR_SYSTEM");
  cr_expect_str_eq(nf_status_name((nf_status)(NF_ERROR_SYSTEM + 1)), "an unknown status");
  cr_expect_str_eq(nf_version(), NF_VERSION);
}

Test(jit_spec, finds_kernels_by_name) {
  nf_spec *spec;
  nf_kernel *kernel;
  nf_error error;
  cr_assert_eq(nf_spec_parse(&spec, "kernel 'a' {} kernel 'b' {}", NULL, NULL, NULL), NF_OK);
  cr_expect(nf_spec_kernel(spec, "b", &kernel, NULL) == NF_OK &&
            kernel == nf_spec_kernel_at(spec, 1));
  cr_expect_null(nf_spec_kernel_at(spec, 2));
  cr_expect_eq(nf_spec_kernel(spec, "c", &kernel, NULL), NF_ERROR_NOT_FOUND);
  cr_expect_eq(nf_spec_kernel(spec, NULL, &kernel, &error), NF_ERROR_ARGUMENT);
  assert_mentions(error.message, "name one of a, b");
  nf_spec_close(spec);
}

typedef struct {
  nf_kernel *kernel;
  pthread_barrier_t *start;
  int rows;
  float y;
} caller;

// Leaves y at 0 on a failure.
static void *plan_and_run(void *data) {
  caller *call = data;
  float x[THREADS] = {-2}, y[THREADS] = {0};
  nf_arg args[NF_MAX_SLOTS];
  nf_kernel_defaults(call->kernel, args);
  args[nf_kernel_slot(call->kernel, "x")].in = x;
  args[nf_kernel_slot(call->kernel, "y")].out = y;
  nf_plan plan;
  nf_problem problem = {.samples = call->rows, .positions = 1, .channels = 1};
  pthread_barrier_wait(call->start);
  if (!nf_plan_init(&plan, call->kernel, &problem, NULL)) nf_run(&plan, args, NULL, NULL);
  call->y = y[0];
  return NULL;
}

// The cache is unusable, so that it hides no second compile. Each thread has its own batch size.
Test(jit_spec, many_threads_compile_once) {
  fixture_compiler("counting-cc",
                   "[ -z \"$out\" ] || echo compile >>\"${0%/*}/log\"; exec cc \"$@\"");
  fixture_write("cache", "");
  nf_spec *spec;
  cr_assert_eq(nf_spec_parse(&spec, "kernel 'k' { abs }", NULL, NULL, NULL), NF_OK);
  pthread_barrier_t start;
  pthread_barrier_init(&start, NULL, THREADS);
  pthread_t threads[THREADS];
  caller calls[THREADS];
  for (int i = 0; i < THREADS; i++) {
    calls[i] = (caller){nf_spec_kernel_at(spec, 0), &start, i + 1};
    cr_assert_eq(pthread_create(&threads[i], NULL, plan_and_run, &calls[i]), 0);
  }
  for (int i = 0; i < THREADS; i++) {
    pthread_join(threads[i], NULL);
    cr_expect_eq(calls[i].y, 2);
  }
  cr_expect_str_eq(fixture_read("log"), "compile\n");
  pthread_barrier_destroy(&start);
  nf_spec_close(spec);
}
