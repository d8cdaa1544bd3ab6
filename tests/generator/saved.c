// A kernel as text, and back.
#include "generator/spec/saved.h"

#include "generator/spec/derive.h"
#include "runtime/compile/identity.h"
#include "spec_support.h"

typedef struct {
  const nf_definition *kernel;
  const char *text;
} job;

static void save(nf_arena *arena, void *data) {
  job *j = data;
  j->text = nf_save(arena, j->kernel);
}

static void restore(nf_arena *arena, void *data) {
  job *j = data;
  j->kernel = nf_read_saved(arena, j->text);
}

static void expect_alike(nf_arena *arena, const nf_definition *restored,
                         const nf_definition *kernel) {
  cr_expect_str_eq(nf_identity_of(arena, restored), nf_identity_of(arena, kernel));
  cr_expect_str_eq(nf_spec_text(arena, restored), nf_spec_text(arena, kernel));
  cr_expect_str_eq(nf_save(arena, restored), nf_save(arena, kernel));
  cr_expect_eq(restored->signature.slot_count, kernel->signature.slot_count);
  cr_expect_str_eq(nf_meaning_of(arena, restored), nf_meaning_of(arena, kernel));
  for (int slot = 0; slot < kernel->signature.slot_count; slot++) {
    const nf_slot *a = &restored->signature.slots[slot], *b = &kernel->signature.slots[slot];
    cr_expect(a->role == b->role && a->packing == b->packing && a->span == b->span, "%s", b->name);
  }
  nf_limits limits[] = {nf_limits_of(restored), nf_limits_of(kernel)};
  cr_expect_arr_eq(&limits[0], &limits[1], sizeof *limits);
}

static void compare(nf_arena *arena, void *data) {
  const nf_definition *kernel = data;
  expect_alike(arena, nf_read_saved(arena, nf_save(arena, kernel)), kernel);

  const nf_definition *spelt = spec_kernel(nf_spec_text(arena, kernel));
  cr_expect_str_eq(nf_identity_of(arena, spelt), nf_identity_of(arena, kernel), "%s",
                   nf_spec_text(arena, kernel));
}

Test(saved, a_kernel_comes_back_whole_and_its_spec_text_means_the_same) {
  static const char *const specs[] = {
      KERNEL(""),
      KERNEL("dtype = 'bf16', param_dtype = 'f8e4m3', round_params = true, backward = true,\n"
             "dropout(0.1), residual { dtype = 'f32' }, output 'sum', simple_norm { eps = 1 / 3 }"),
      KERNEL("layout = 'NCHW', channels = 12, invariant = false, out_dtype = 'f16', drop_path,\n"
             "group_norm(3), scale { 's', axes = { 'sample', 'member' } }, clamp(-math.huge, 2)"),
      KERNEL(
          "gate(leaky_relu(0.5)), bias { axes = {} },\nfunction(x) return x % 0.1 ^ (0 / 0) end,\n"
          "quantize 'f8e4m3'"),
      KERNEL("backward = true, batch_norm { name = 'a', momentum = 0.5 }, global_response_norm,\n"
             "l2_norm { name = 'b', clamp = true }, log_softmax { groups = 2 }"),
      KERNEL("training = false, batch_norm"),
      KERNEL("groups = 4, dtypes = { position_ids = 'i32' }, swap 'pairs',\n"
             "rope { dim = 8, interleaved = true, indexed = true }"),
      KERNEL(
          "function(x) return x * index 'position' / size 'sample' - reduce_min(x, 'sample') end,\n"
          "quantize { 'mxfp8', rule = 'rceil', scale_layout = 'columns' }"),
      KERNEL("glu(gelu), quantize { 'nvfp4', scale_layout = 'swizzled' }")};
  nf_arena *arena = nf_arena_new();
  for (size_t i = 0; i < sizeof specs / sizeof *specs; i++)
    cr_expect(nf_protect(arena, compare, (void *)spec_kernel(specs[i])), "%s", nf_failure(arena));
  nf_arena_free(arena);
}

static void compare_evaluations(nf_arena *arena, void *data) {
  const nf_definition *restored = nf_read_saved(arena, nf_save(arena, data));
  const nf_definition *evaluation = restored->traced->evaluation;
  cr_assert(evaluation);
  expect_alike(arena, evaluation, ((const nf_definition *)data)->traced->evaluation);
  cr_expect_str_eq(nf_meaning_of(arena, evaluation),
                   nf_meaning_of(arena, spec_kernel(KERNEL("training = false, batch_norm, silu"))));
  cr_expect_str_neq(nf_meaning_of(arena, evaluation), nf_meaning_of(arena, restored));
}

Test(saved, an_evaluation_comes_back_with_its_kernel) {
  nf_arena *arena = nf_arena_new();
  cr_expect(nf_protect(arena, compare_evaluations, (void *)spec_kernel(KERNEL("batch_norm, silu"))),
            "%s", nf_failure(arena));
  nf_arena_free(arena);
}

Test(saved, text_that_is_cut_short_is_refused) {
  nf_arena *arena = nf_arena_new();
  job whole = {spec_kernel(KERNEL("dropout, batch_norm, rope"))};
  cr_assert(nf_protect(arena, save, &whole));
  for (int length = 0; whole.text[length]; length++) {
    job part = {NULL, nf_format(arena, "%.*s", length, whole.text)};
    cr_assert_not(nf_protect(arena, restore, &part), "%d bytes", length);
    cr_assert(strstr(nf_failure(arena), "damaged"));
  }
  nf_arena_free(arena);
}
