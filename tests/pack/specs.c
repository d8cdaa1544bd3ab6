// A spec's kernels out of packs.
#include "fixture.h"
#include "runtime/jit/jit.h"

static nf_spec *spec;
static nf_jit_options options = {.cache = "own"};
static nf_error warning;

static void leave(void) {
  nf_spec_close(spec);
  leave_folder();
}

TestSuite(specs, .init = enter_folder, .fini = leave);

static void note(void *data, const char *message) { nf_describe(data, "%s", message); }

static nf_kernel *open_spec(const char *text) {
  nf_spec_close(spec);
  options.warn = note;
  options.warn_data = &warning;
  SUCCEEDS(nf_spec_parse(&spec, text, NULL, &options, &error));
  return nf_spec_kernel_at(spec, 0);
}

static int64_t builds(void) {
  return nf_spec_builder(spec)->compiles + nf_spec_builder(spec)->hits;
}

Test(specs, specialised_code_is_used_and_general_code_is_bettered) {
  export_pack("a", NORM, "");
  setenv("NORMFORGE_PACK", "a.pack", 1);
  nf_kernel *kernel = open_spec("kernel 'renamed' { backward = true, rms_norm() }");
  expect_norm(kernel, 64, true);
  cr_expect_eq(builds(), 0);
  expect_norm(kernel, 40, true);
  cr_expect_eq(builds(), 1);
  cr_expect_str_empty(warning.message);
}

Test(specs, general_code_serves_when_nothing_may_be_compiled) {
  export_pack("a", NORM, "");
  export_pack("b", TWICE, "");
  setenv("NORMFORGE_PACK", "a.pack", 1);
  options.packs = "b.pack";
  options.compiler = "absent";
  for (int allowed = 0; allowed < 2; allowed++) {
    setenv("NORMFORGE_JIT", allowed ? "1" : "0", 1);
    nf_kernel *kernel = open_spec(NORM);
    expect_norm(kernel, 40, true);
    expect_norm(kernel, 64, false);
    cr_expect_eq(factor_of(open_spec(TWICE)), 2);
    cr_expect_eq(count_of(warning.message, "'absent' was not found"), allowed, "%s",
                 warning.message);
    FAILS(plan_rows(&(nf_plan){0}, open_spec(THRICE), 1, 8, 1),
          allowed ? NF_ERROR_COMPILE : NF_ERROR_NOT_FOUND,
          "The nearest is 'k' of b.pack: it has the same tensors, but computes");
  }
}

Test(specs, a_kernel_with_backward_serves_one_without_but_not_the_reverse) {
  const char *forward_only = "kernel 'norm' { rms_norm() }";
  export_pack("a", NORM, "");
  export_pack("b", forward_only, "");
  setenv("NORMFORGE_JIT", "0", 1);
  options.packs = "a.pack";
  nf_plan plan;
  nf_kernel *kernel = open_spec(forward_only);
  expect_norm(kernel, 64, true);
  expect_norm(kernel, 40, false);
  FAILS(nf_plan_init(&plan, kernel, &(nf_problem){NF_BACKWARD, 1, 1, 64}, &error),
        NF_ERROR_ARGUMENT, "backward");
  options.packs = "b.pack";
  FAILS(plan_rows(&plan, open_spec(NORM), 1, 64, 1), NF_ERROR_NOT_FOUND, "it has no backward pass");
}

Test(specs, the_specs_own_choices_hold) {
  export_pack("a", NORM, "");
  setenv("NORMFORGE_PACK", "a.pack", 1);
  setenv("NORMFORGE_JIT", "0", 1);
  nf_plan plan;
  nf_arg args[NF_MAX_SLOTS];
  nf_kernel *kernel = open_spec("kernel 'norm' { backward = true, rms_norm { eps = 0.5 } }");
  SUCCEEDS(plan_rows(&plan, kernel, 1, 64, 1));
  nf_kernel_defaults(kernel, args);
  cr_expect_eq(args[nf_kernel_slot(kernel, "eps")].f32, 0.5);
  options.schedule = "stream=never";
  FAILS(plan_rows(&plan, open_spec(NORM), 1, 64, 1), NF_ERROR_NOT_FOUND, "not in the cache");
  if (strcmp(nf_spec_target(spec)->name, "scalar") == 0) return;
  options = (nf_jit_options){.target = "scalar", .cache = "own"};
  FAILS(plan_rows(&plan, open_spec(NORM), 1, 64, 1), NF_ERROR_NOT_FOUND,
        "with the target asked for");
}

Test(specs, a_bad_pack_stops_a_spec_from_opening) {
  write_text("a.pack", "not a pack");
  setenv("NORMFORGE_PACK", "a.pack", 1);
  FAILS(nf_spec_parse(&spec, TWICE, NULL, NULL, &error), NF_ERROR_ARGUMENT,
        "a.pack is not a normforge pack");
}

// ---- The same mathematics, written another way

static nf_status plan_from_pack(const char *text) {
  return plan_rows(&(nf_plan){0}, open_spec(text), 1, 64, 1);
}

#define LLAMA_LIST "dtype = 'bf16', rms_norm { affine = false }, round 'bf16', scale 'gamma'"

Test(specs, steps_may_be_divided_in_any_way) {
  setenv("SPECS", NF_SOURCE_DIR "/specs", 1);
  expect_exit(0, "$NF pack export \"$SPECS/llama.lua\" --kernel llama_norm -o a.pack");
  export_pack("b", "kernel 'b' { function(x) return 2 * abs(x) + input 'a' end }", "");
  setenv("NORMFORGE_JIT", "0", 1);
  options.packs = "a.pack:b.pack";
  SUCCEEDS(plan_from_pack("kernel 'k' { " LLAMA_LIST " }"));
  SUCCEEDS(plan_from_pack("kernel 'k' { abs, function(x) local a, _ = input 'a', sin(x) "
                          "return a + x * 2 end }"));
  // A product is rounded at the end of its step, so this one does not fuse into the sum.
  FAILS(plan_from_pack("kernel 'k' { function(x) return 2 * abs(x) end, "
                       "function(x) return x + input 'a' end }"),
        NF_ERROR_NOT_FOUND, "'b' of b.pack: it has the same tensors, but computes or rounds");
}

Test(specs, a_miss_gives_the_spec_to_export_and_the_nearest_kernel) {
  export_pack("a", NORM "kernel 'llama' { " LLAMA_LIST " }" TWICE, "");
  setenv("NORMFORGE_JIT", "0", 1);
  options.packs = "a.pack";
  const char *wanted = "kernel 'k' { param_dtype = 'f32', " LLAMA_LIST ", bias }";
  FAILS(
      plan_from_pack(wanted), NF_ERROR_NOT_FOUND,
      "no pack has this kernel:\n"
      "  kernel \"k\" { dtype = \"bf16\", dtypes = { gamma = \"f32\", bias = \"f32\" }, rms_norm { "
      "affine = false }, round { dtype = \"bf16\" }, scale { name = \"gamma\" }, bias() }\n"
      "The nearest is 'llama' of a.pack: its 'gamma' is bf16, not f32; it has no 'bias'.\n"
      "Nor can it be compiled: ");

  char *printed = strchr(error.message, '\n');
  *strchrnul(printed + 1, '\n') = '\0';
  unsetenv("NORMFORGE_JIT");
  export_pack("b", printed, "");
  setenv("NORMFORGE_JIT", "0", 1);
  options.packs = "b.pack";
  SUCCEEDS(plan_from_pack(wanted));
}
