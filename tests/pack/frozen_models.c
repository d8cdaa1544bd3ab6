// Real kernels that release 0.1.0 exported for avx2 and sm_90. See frozen/models/models.lua.
#include "fixture.h"
#include "generator/spec/import_c.h"
#include "runtime/os/host.h"
#include "tests/support/gpu.h"

#define MODELS NF_SOURCE_DIR "/tests/frozen/models"
#define FROM_PACK "$NF check \"$MODELS/models.lua\" --pack \"$MODELS/models.pack\" "

static void enter(bool on_cpu) {
  char advice[512];
  if (!nf_libclang_describe(advice, sizeof advice)) cr_skip_test("%s", advice);
  if (on_cpu && !(nf_host_features() & NF_CPU_AVX2)) cr_skip_test("this processor lacks AVX2");
  enter_folder();
  setenv("MODELS", MODELS, 1);
}

TestSuite(frozen_models, .fini = leave_folder);

static void check_all(const char *command, const char *target) {
  setenv(
      "KERNELS",
      "--kernel bert_train --kernel bert_eval --kernel llama_list --kernel llama_step --kernel "
      "resnet_channels_first --kernel resnet_channels_last --kernel add_norm_int8 --kernel from_c",
      1);
  outcome result = expect_exit(0, command);
  cr_expect_eq(count_of(result.out, "ok "), 2 * 13, "%s", result.out);
  cr_expect_eq(count_of(result.out, target), 2 * 13);
}

Test(frozen_models, every_kernel_is_found_and_right) {
  enter(true);
  check_all(FROM_PACK "$KERNELS --shape 5x64 --shape 2x12x20", " avx2 ");
}

Test(frozen_models, every_kernel_is_found_and_right_on_the_stand_in) {
  prefer_standin();
  need_gpu();
  enter(false);
  check_all(FROM_PACK "$KERNELS --shape 5x64 --shape 3x1372x20 --target cuda", " sm_90 ");
}

Test(frozen_models, a_program_runs_it_with_only_the_core) {
  enter(true);
  nf_pack *pack = open_pack(MODELS "/models.pack");
  nf_kernel *kernel = kernel_named(pack, "wrapped");
  float x[] = {7, -1}, y[2] = {0};
  nf_plan plan;
  SUCCEEDS(plan_rows(&plan, kernel, 1, 2, 1));
  SUCCEEDS(nf_run(&plan, (nf_arg[]){{.in = x}, {.out = y}}, NULL, &error));
  cr_expect(y[0] == 1 + 3 && y[1] == 2 - 1);
  nf_pack_close(pack);
}

// Its % loses digits, so anything else comes first.
Test(frozen_models, an_outdated_kernel_serves_only_where_nothing_can_be_compiled) {
  enter(true);
  setenv("NORMFORGE_PACK", MODELS "/models.pack", 1);
  setenv("NORMFORGE_CACHE", "own", 1);
  setenv("NORMFORGE_LOG", "1", 1);
  const char *command = "$NF check \"$MODELS/models.lua\" --kernel wrapped --shape 3x8";
  expect_part(expect_exit(0, command).err, "compiled wrapped");
  setenv("NORMFORGE_CC", "absent", 1);
  expect_part(expect_exit(0, command).err, "a pack of release 0.1.0 serves");
}

Test(frozen_models, its_record_is_found_and_it_merges_with_a_new_export) {
  enter(true);
  setenv("NORMFORGE_CACHE", "own", 1);
  outcome result =
      expect_exit(0, "mkdir -m 700 own; cp -r \"$MODELS/tuning\" own; $NF pack export "
                     "\"$MODELS/models.lua\" --kernel llama_list --target avx2 -o a.pack");
  expect_part(result.out, "(1 tuned)");
  result = expect_exit(0, "$NF pack merge \"$MODELS/models.pack\" a.pack -o b.pack");
  expect_part(result.out, "9 kernels, 38 modules"); // each ABI keeps its own
  expect_exit(0, "$NF check \"$MODELS/models.lua\" --pack b.pack --kernel llama_list --kernel "
                 "llama_step --shape 5x64");
}
