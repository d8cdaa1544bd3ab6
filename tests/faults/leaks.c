// A process that runs for weeks: calls allocate nothing, and closing gives everything back.
#include <stdio.h>
#include <stdlib.h>

#include "inject.h"
#include "runtime/cuda/gpu.h"
#include "tasks.h"

TestSuite(leaks, .init = tasks_enter, .fini = tasks_leave);
TestSuite(gpu_leaks, .init = tasks_enter_with_gpu, .fini = tasks_leave);
TestSuite(libclang_leaks, .init = tasks_enter_with_libclang, .fini = tasks_leave);

typedef struct {
  long blocks, gpu_modules;
  int descriptors, mappings;
  unsigned long anonymous_bytes; // since neighbours merge, their number would miss a leak
} holdings;

static holdings held_now(void) {
  holdings held = {allocations_held(), gpu_modules_loaded(), open_descriptors()};
  FILE *maps = fopen("/proc/self/maps", "r");
  cr_assert(maps);
  for (char line[2 * PATH_MAX], *dash; fgets(line, sizeof line, maps);) {
    unsigned long start = strtoul(line, &dash, 16);
    held.mappings += strchr(line, '/') != NULL;
    if (!strpbrk(line, "/[")) held.anonymous_bytes += strtoul(dash + 1, NULL, 16) - start;
  }
  fclose(maps);
  return held;
}

static void assert_holds(holdings before) {
  holdings after = held_now();
  cr_assert_eq(after.blocks, before.blocks);
  cr_assert_eq(after.gpu_modules, before.gpu_modules);
  cr_assert_eq(after.descriptors, before.descriptors);
  cr_assert_eq(after.mappings, before.mappings);
  // AddressSanitizer maps more and more, so as not to reuse what was freed.
  if (!NF_SANITIZED) cr_assert_leq(after.anonymous_bytes, before.anonymous_bytes);
}

Test(leaks, a_million_plans_and_runs_allocate_nothing) {
  nf_kernel *kernel = nf_spec_kernel_at(open_scaling(), 0);
  nf_error error;
  holdings unplanned = held_now();
  nf_status status = scaling_run(kernel, 1, &error);
  holdings before = held_now();
  cr_assert(before.blocks > unplanned.blocks && before.mappings > unplanned.mappings,
            "the counts miss a loaded module");
  long made = allocations_made();
  for (int i = 0; !status && i < 1000000; i++) status = scaling_run(kernel, 1, &error);
  cr_assert_eq(status, NF_OK, "%s", error.message);
  cr_assert_eq(allocations_made(), made);
  assert_holds(before);
}

static void repeat(nf_status (*cycle)(nf_error *error), int count) {
  nf_error error;
  nf_status status = cycle(&error); // compiles, and loads what stays for good
  holdings before = held_now();
  for (int i = 0; !status && i < count; i++) status = cycle(&error);
  cr_assert_eq(status, NF_OK, "%s", error.message);
  assert_holds(before);
}

static nf_status use_a_spec(nf_error *error) {
  nf_status status = scaling_run(nf_spec_kernel_at(open_scaling(), 0), CHANNELS, error);
  close_scaling();
  return status;
}

Test(leaks, a_thousand_specs) { repeat(use_a_spec, 1000); }
Test(leaks, a_thousand_selectors) { repeat(selecting.attempt, 1000); }

Test(leaks, two_thousand_packs) {
  using_a_pack.set_up();
  repeat(using_a_pack.attempt, 2000);
}

Test(libclang_leaks, twenty_imports) {
  importing.set_up();
  repeat(importing.attempt, 20);
}

Test(gpu_leaks, specs_and_packs_take_over_the_code_of_earlier_ones) {
  using_a_pack_on_a_gpu.set_up();
  repeat(running_on_a_gpu.attempt, 200);
  repeat(using_a_pack_on_a_gpu.attempt, 200);
  cr_assert_eq(gpu_modules_loaded(), 2);
}

Test(gpu_leaks, code_is_loaded_again_after_a_reset) {
  for (int loads = 1; loads <= 2; loads++) {
    SUCCEEDS(running_on_a_gpu.attempt(&error));
    cr_assert_eq(gpu_modules_loaded(), loads);
    reset_the_gpu();
    nf_gpu gpu;
    SUCCEEDS(nf_gpu_describe(&gpu, 0, &error));
    SUCCEEDS(nf_gpu_retain(&gpu, &error));
  }
}
