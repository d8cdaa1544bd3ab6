// CUDA kernels in the disk cache.
#include <glob.h>
#include <stdlib.h>
#include <unistd.h>

#include "fixture.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/jit/jit.h"
#include "runtime/os/files.h"

#define SMALL "kernel 'k' { silu() }"

static char folder[] = "/tmp/normforge-test-XXXXXX";
static int warnings;

static void count_warning(void *data, const char *message) {
  (void)data, (void)message;
  warnings++;
}

static void open_cache(void) {
  open_gpu();
  cr_assert(mkdtemp(folder));
  options = (nf_jit_options){.cache = folder, .warn = count_warning};
}

static void remove_cache(void) {
  close_all();
  nf_remove_tree(folder);
}

TestSuite(cache, .fini = remove_cache);

// With a new spec, as a new process would.
static void expect_build(bool compiled) {
  open_spec(SMALL);
  open_tensors();
  SUCCEEDS(nf_run(&trial->plans[NF_FORWARD], args, &execution, &error));
  expect_right_values(NF_FORWARD);
  cr_expect_eq(nf_spec_builder(spec)->compiles, compiled);
  cr_expect_eq(nf_spec_builder(spec)->hits, !compiled);
}

Test(cache, a_second_spec_hits) {
  open_cache();
  expect_build(true);
  expect_build(false);
  cr_expect_eq(warnings, 0);
}

Test(cache, a_damaged_entry_is_replaced) {
  open_cache();
  expect_build(true);
  char pattern[PATH_MAX];
  glob_t entries;
  cr_assert(nf_format_path(pattern, "%s/*.nfc", folder) && glob(pattern, 0, NULL, &entries) == 0);
  cr_assert(entries.gl_pathc == 1 && truncate(entries.gl_pathv[0], 1000) == 0);
  globfree(&entries);
  expect_build(true);
  expect_build(false);
  cr_expect_eq(warnings, 1);
}

Test(cache, without_the_jit_a_miss_is_an_error) {
  open_cache();
  expect_build(true);
  setenv("NORMFORGE_JIT", "0", 1);
  expect_build(false);
  problem.channels++;
  expect_no_plan(NF_ERROR_NOT_FOUND, "NORMFORGE_JIT=0 forbids compiling it");
}

Test(cache, another_nvrtc_or_architecture_misses) {
  open_cache();
  expect_build(true);
  const nf_nvrtc *nvrtc;
  SUCCEEDS(nf_nvrtc_open(&nvrtc, 0, &error));
  ((nf_nvrtc *)nvrtc)->identity[0]++;
  expect_build(true);
  options.target = "sm_75";
  expect_build(gpu->architecture != 75);
}

static int refuse_to_compile(nf_nvrtc_program program, int count, const char *const *flags) {
  (void)program, (void)count, (void)flags;
  return 6; // NVRTC_ERROR_COMPILATION
}

Test(cache, a_failed_compile_leaves_nothing_behind) {
  open_cache();
  const nf_nvrtc *nvrtc;
  SUCCEEDS(nf_nvrtc_open(&nvrtc, 0, &error));
  nf_nvrtc working = *nvrtc;
  ((nf_nvrtc *)nvrtc)->CompileProgram = refuse_to_compile;
  open_spec(SMALL);
  expect_no_plan(NF_ERROR_COMPILE, "NVRTC_ERROR_COMPILATION");
  *(nf_nvrtc *)nvrtc = working;
  expect_build(true);
}
