// How problems are spread over blocks. Nothing is compiled: a module's tables are all that it
// takes.
#include <criterion/criterion.h>
#include <inttypes.h>

#include "generator/graph/specialise.h"
#include "generator/print/describe.h"
#include "generator/spec/spec.h"
#include "runtime/core/grid.h"
#include "runtime/core/planned.h"

typedef struct {
  const char *steps;
  nf_variant variant;
  const nf_module *module;
} request;

static nf_arena *arena;

static void open_arena(void) { arena = nf_arena_new(); }
static void close_arena(void) { nf_arena_free(arena); }

TestSuite(grids, .init = open_arena, .fini = close_arena);

static void describe(nf_arena *unused, void *data) {
  (void)unused;
  request *r = data;
  nf_computation *computation =
      nf_specialise(arena, nf_read_steps(arena, r->steps, "spec", "k"), r->variant);
  computation->target = nf_target_named(arena, "sm_90", 0);
  nf_schedule schedule = nf_default_schedule(computation);
  r->module = nf_describe_module(nf_lower(computation, &schedule));
}

static const nf_module *module_of(const char *steps, nf_direction direction, int64_t channels) {
  request r = {steps, {direction, channels, .device = NF_CUDA}};
  cr_assert(nf_protect(arena, describe, &r), "%s", nf_failure(arena));
  return r.module;
}

static nf_geometry cut(const nf_module *module, int64_t samples, int64_t positions) {
  int64_t groups = module->signature.groups;
  nf_geometry geometry = {
      .extent = {samples, positions, groups, module->variant.channels / groups}};
  nf_merge_rows(module, &geometry);
  nf_choose_grids(module, &geometry, (int[NF_MAX_PHASES]){0});
  return geometry;
}

// Partial sums are written once and read once.
static double share_of_partial_sums(const nf_module *module, const nf_geometry *geometry) {
  double partial = 0, full = 0;
  for (int i = 0; i < module->buffer_count; i++)
    partial +=
        2.0 * module->buffers[i].item_bytes * module->buffers[i].fan * (double)geometry->chunks;
  for (int slot = 0; slot < module->signature.slot_count; slot++) {
    const nf_slot *tensor = &module->signature.slots[slot];
    if ((module->reads | module->writes) >> slot & 1 && tensor->axes == NF_ALL_AXES)
      full += nf_dtype_bytes(tensor->dtype) * (double)geometry->extent[NF_POSITION];
  }
  return partial / (partial + full);
}

static void expect_even_grids(const char *steps, int64_t width) {
  const nf_module *module = module_of(steps, NF_BACKWARD, width);
  for (int64_t rows = 1, before = 0; rows <= 40000; rows++) {
    const nf_geometry geometry = cut(module, rows, 1);
    cr_assert(10 * geometry.chunks >= 9 * before && (rows < 2048 || geometry.chunks >= 256),
              "%s at %" PRId64 "x%" PRId64 ": %" PRId64 " blocks", steps, rows, width,
              geometry.chunks);
    if (rows >= 4096 && share_of_partial_sums(module, &geometry) >= 0.15)
      cr_assert_fail("%s at %" PRId64 "x%" PRId64 ": too many partial sums", steps, rows, width);
    before = geometry.chunks;
  }
}

Test(grids, backward_fills_a_gpu_at_any_row_count_with_few_partial_sums) {
  static const int64_t widths[] = {128, 256, 768, 1024, 4096, 8192};
  for (size_t i = 0; i < sizeof widths / sizeof *widths; i++) {
    expect_even_grids("dtype = 'bf16', backward = true, layer_norm()", widths[i]);
    expect_even_grids("backward = true, residual(), output 'sum', rms_norm()", widths[i]);
  }
}

// A block with two of these samples would run twice as long as the rest.
Test(grids, long_samples_are_not_shared_out_unevenly) {
  const nf_module *module = module_of("backward = true, rms_norm()", NF_BACKWARD, 4096);
  cr_expect_eq(cut(module, 300, 512).step[NF_SAMPLE], 1);
  cr_expect_eq(cut(module, 3000, 2).chunks, 256);
}

Test(grids, a_row_within_a_warp_takes_no_room_for_its_sums) {
  for (int64_t width = 4; width <= 512; width *= 2) {
    const nf_module *module = module_of("layer_norm()", NF_FORWARD, width);
    cr_expect(module->phases[0].shared_bytes <= 32 && !module->buffer_count, "%" PRId64, width);
  }
}

Test(grids, a_chunk_of_pixels_is_one_tile) {
  for (int direction = NF_FORWARD; direction <= NF_BACKWARD; direction++) {
    const nf_module *module = module_of("dtype = 'bf16', backward = true, group_norm(32), silu()",
                                        (nf_direction)direction, 128);
    const nf_geometry geometry = cut(module, 1, INT64_C(1024) * 1024);
    cr_expect(geometry.chunks >= 256 && geometry.step[NF_POSITION] <= module->partition.tile);
  }
}

Test(grids, a_reciprocal_divides_every_block_number) {
  const nf_module *module = module_of("rms_norm(), drop_path(0.1)", NF_FORWARD, 4096);
  for (int64_t cuts = 1; cuts <= 1 << 22; cuts += 1 + cuts / 50) {
    const nf_geometry geometry = cut(module, 1, cuts);
    cr_assert_eq(geometry.cuts[NF_POSITION], cuts);
    int64_t last = (1 << 22) / cuts * cuts;
    const int64_t numbers[] = {0, cuts - 1, cuts, last - 1, last};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
      cr_assert_eq(2 * numbers[i] * geometry.reciprocal[NF_POSITION] >>
                       (32 + geometry.shift[NF_POSITION]),
                   numbers[i] / cuts);
  }
}

Test(grids, the_aligned_form_needs_whole_vectors_and_narrow_offsets) {
  const nf_module *module = module_of("dtype = 'bf16', rms_norm()", NF_FORWARD, 64);
  static const struct {
    int64_t rows, stride;
    bool suits;
  } cases[] = {{5, 64, true},  {5, 192, true},         {5, -64, true},
               {5, 68, false}, {1, 68, true},          {5, 1 << 29, false},
               {0, 64, false}, {5, -(1 << 29), false}, {1 << 25, 0, false}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    nf_geometry geometry = cut(module, cases[i].rows, 1);
    geometry.stride[0][NF_POSITION] = cases[i].stride;
    uint64_t vectors = 0;
    cr_expect_eq(nf_suits_aligned_form(module, &geometry, 1, &vectors), cases[i].suits, "case %zu",
                 i);
  }
}
