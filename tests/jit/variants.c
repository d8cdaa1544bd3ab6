// Variants of a kernel that has been read, and the limit on its widths.
#include <normforge/derive.h>

#include "fixture.h"
#include "runtime/compile/identity.h"
#include "runtime/core/planned.h"
#include "runtime/jit/find.h"
#include "runtime/jit/jit.h"

static nf_spec *specs[8];
static int spec_count;
static nf_error error;

static void leave(void) {
  while (spec_count) nf_spec_close(specs[--spec_count]);
  fixture_leave();
}

TestSuite(variants, .init = fixture_enter, .fini = leave);

static nf_kernel *kernel_of(const char *text) {
  nf_spec **spec = &specs[spec_count++];
  cr_assert_eq(nf_spec_parse(spec, text, NULL, &(nf_jit_options){.target = "scalar"}, &error),
               NF_OK, "%s", error.message);
  return nf_spec_kernel_at(*spec, 0);
}

static nf_kernel *derived(nf_kernel *kernel, nf_kernel_changes changes) {
  cr_assert_eq(nf_kernel_derive(&kernel, kernel, &changes, &error), NF_OK, "%s", error.message);
  return kernel;
}

static void compare(nf_arena *arena, void *data) {
  nf_kernel **pair = data;
  cr_expect_str_eq(nf_identity_of(arena, nf_definition_of(pair[0])),
                   nf_identity_of(arena, nf_definition_of(pair[1])));
  cr_expect_eq(nf_kernel_signature(pair[0])->slot_count, nf_kernel_signature(pair[1])->slot_count);
}

static void expect_as_written(nf_kernel *kernel, const char *text) {
  nf_arena *arena = nf_arena_new();
  cr_expect(nf_protect(arena, compare, (nf_kernel *[]){kernel, kernel_of(text)}));
  nf_arena_free(arena);
}

#define STEPS "round_params = true, round, residual, output 's', rms_norm, round 'f16', bias }"

Test(variants, one_is_the_kernel_that_its_settings_would_give) {
  nf_kernel *plain = kernel_of("kernel 'k' { " STEPS);
  nf_tensor_dtype dtypes[] = {{"x", NF_BF16}, {"gamma", NF_F8E4M3}};
  nf_layout first = NF_CHANNELS_FIRST;
  nf_kernel *narrow = derived(plain, (nf_kernel_changes){dtypes, 2});
  expect_as_written(narrow, "kernel 'k' { dtype = 'bf16', dtypes = { gamma = 'f8e4m3' }, " STEPS);
  nf_kernel *both = derived(narrow, (nf_kernel_changes){.layout = &first, .backward = true});
  expect_as_written(both, "kernel 'k' { dtype = 'bf16', dtypes = { gamma = 'f8e4m3' }, "
                          "layout = 'NCHW', backward = true, " STEPS);
  expect_as_written(derived(kernel_of("kernel 'k' { dtype = 'bf16', " STEPS),
                            (nf_kernel_changes){&(nf_tensor_dtype){"x", NF_F32}, 1}),
                    "kernel 'k' { " STEPS);

  cr_expect_eq(derived(plain, (nf_kernel_changes){dtypes, 2, &first, true}), both);
  cr_expect_eq(derived(plain, (nf_kernel_changes){0}), plain);
}

Test(variants, a_derived_gradient_runs) {
  nf_kernel *kernel = derived(kernel_of("kernel 'k' { function(x) return x * x end }"),
                              (nf_kernel_changes){.backward = true});
  float x = 3, grad_y = 2, grad_x = 0;
  nf_arg args[NF_MAX_SLOTS];
  nf_kernel_defaults(kernel, args);
  args[nf_kernel_slot(kernel, "x")].in = &x;
  args[nf_kernel_slot(kernel, "grad_y")].in = &grad_y;
  args[nf_kernel_slot(kernel, "grad_x")].out = &grad_x;
  nf_plan plan;
  cr_assert(!nf_plan_init(&plan, kernel, &(nf_problem){NF_BACKWARD, 1, 1, 1}, &error) &&
            !nf_run(&plan, args, NULL, &error));
  cr_expect_eq(grad_x, 12);
}

static void expect_refusal(nf_kernel *kernel, nf_kernel_changes changes, const char *words) {
  cr_expect_eq(nf_kernel_derive(&kernel, kernel, &changes, &error), NF_ERROR_ARGUMENT);
  assert_mentions(error.message, words);
}

Test(variants, wrong_changes_are_refused) {
  nf_kernel *kernel = kernel_of("kernel 'k' { bias, quantize }");
  expect_refusal(kernel, (nf_kernel_changes){.backward = true}, "'quantize' has no gradient");
  expect_refusal(kernel, (nf_kernel_changes){&(nf_tensor_dtype){"y"}, 1}, "has no input 'y'");
  expect_refusal(kernel, (nf_kernel_changes){&(nf_tensor_dtype){"x", NF_F8E4M3}, 1},
                 "'x' must be f32, f16 or bf16");
  expect_refusal(kernel, (nf_kernel_changes){&(nf_tensor_dtype){"bias", NF_I8}, 1}, "or f8e5m2");
  expect_refusal(kernel, (nf_kernel_changes){NULL, 1}, "may not be null");
  expect_refusal(kernel, (nf_kernel_changes){.layout = &(nf_layout){7}}, "the layout must be");
  expect_refusal(kernel, (nf_kernel_changes){.reserved = {&error}}, "must be zero");
  expect_refusal(NULL, (nf_kernel_changes){0}, "may not be null");
  expect_refusal(&(nf_kernel){nf_kernel_signature(kernel)}, (nf_kernel_changes){0},
                 "only a spec's kernel");
}

static const nf_module *run_at(nf_kernel *kernel, int width) {
  float x[4 * NF_MAX_WIDTHS] = {0}, y[4 * NF_MAX_WIDTHS] = {0};
  x[width - 1] = -2;
  nf_plan plan;
  cr_assert(!nf_plan_init(&plan, kernel, &(nf_problem){NF_FORWARD, 1, 1, width}, &error) &&
                !nf_run(&plan, (nf_arg[]){{.in = x}, {.out = y}}, NULL, &error),
            "%s", error.message);
  cr_expect_eq(y[width - 1], 2);
  return nf_planned_of(&plan)->module;
}

Test(variants, a_general_module_serves_after_64_widths) {
  nf_kernel *kernel = kernel_of("kernel 'k' { abs }");
  for (int width = 1; width <= 4 * NF_MAX_WIDTHS; width++)
    cr_assert_eq(run_at(kernel, width)->variant.channels, width <= 64 ? width : 0);
  cr_expect_eq(run_at(kernel, 64)->variant.channels, 64);
  cr_expect_eq(nf_spec_take_compiles(specs[0]), 65);
}
