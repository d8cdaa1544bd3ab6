// Schedules: their text form, and which are legal for which kernel.
#include "generator/lower/schedule.h"
#include "generator/graph/specialise.h"
#include "generator/spec/spec.h"

#include <criterion/criterion.h>
#include <string.h>

static nf_arena *arena;

static void open_arena(void) { arena = nf_arena_new(); }
static void close_arena(void) { nf_arena_free(arena); }

TestSuite(schedule, .init = open_arena, .fini = close_arena);

typedef struct {
  const char *text;
  nf_schedule schedule;
  const nf_definition *kernel;
} reading;

static void read_kernel(nf_arena *owner, void *data) {
  reading *r = data;
  r->kernel = nf_read_spec(owner, r->text, strlen(r->text), "spec");
}

static void read_schedule(nf_arena *owner, void *data) {
  reading *r = data;
  nf_schedule_parse(owner, r->text, &r->schedule);
}

static const nf_computation *computation_of(const char *body, nf_direction direction) {
  reading r = {nf_format(arena, "kernel 'k' { backward = true, %s }", body)};
  cr_assert(nf_protect(arena, read_kernel, &r), "%s", nf_failure(arena));
  return nf_specialise(arena, r.kernel, (nf_variant){direction, 64});
}

static nf_schedule changed(const nf_computation *computation, const char *text) {
  reading r = {text, nf_default_schedule(computation)};
  cr_assert(nf_protect(arena, read_schedule, &r), "%s", nf_failure(arena));
  return r.schedule;
}

static bool same(nf_schedule a, nf_schedule b) { return memcmp(&a, &b, sizeof a) == 0; }

// `fault` is part of the message, or null for a legal schedule.
static void expect_fault(const char *body, nf_direction direction, const char *text,
                         const char *fault) {
  const nf_computation *computation = computation_of(body, direction);
  nf_schedule schedule = changed(computation, text);
  const char *found = nf_schedule_fault(computation, &schedule);
  cr_expect(fault ? found && strstr(found, fault) : !found, "%s with %s: %s", body, text,
            found ? found : "legal");
}

#define FIRST "layout = 'channels_first', "

static const struct {
  const char *body;
  nf_strategy strategy;
} kernels[] = {
    {"layer_norm()", NF_ROWS},          {"silu()", NF_ROWS},
    {FIRST "rms_norm()", NF_COLUMNS},   {"group_norm(4)", NF_PIXELS},
    {FIRST "group_norm(4)", NF_PLANES}, {FIRST "instance_norm(), invariant = false", NF_PLANES},
    {FIRST "silu()", NF_PLANES},
};
enum { KERNEL_COUNT = sizeof kernels / sizeof *kernels };

Test(schedule, the_layout_and_the_norm_decide_the_strategy) {
  for (int i = 0; i < KERNEL_COUNT; i++)
    cr_expect_eq(nf_strategy_of(computation_of(kernels[i].body, NF_FORWARD)), kernels[i].strategy,
                 "%s", kernels[i].body);
}

Test(schedule, text_changes_only_what_it_names) {
  const nf_computation *computation = computation_of("layer_norm()", NF_FORWARD);
  nf_schedule wanted = nf_default_schedule(computation);
  cr_expect(same(changed(computation, ""), wanted));
  wanted.tile = 7;
  wanted.stream = 2;
  cr_expect(same(changed(computation, "tile=3, stream=always,tile=7,"), wanted));
  cr_expect(strstr(nf_schedule_text(arena, &wanted), "tile=7,"));
  cr_expect(strstr(nf_schedule_text(arena, &wanted), "stream=always"));
}

Test(schedule, bad_text_is_quoted_beside_an_example) {
  static const char *const words[] = {"tile",    "tile=",    "tile=4x",      "tiles=4", "=4",
                                      "tile=.5", "stream=1", "stream=maybe", "fast"};
  nf_schedule usual = nf_default_schedule(computation_of("silu()", NF_FORWARD));
  for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
    reading r = {nf_format(arena, "unroll=2,%s", words[i]), usual};
    cr_assert_not(nf_protect(arena, read_schedule, &r), "%s", words[i]);
    cr_expect(strstr(nf_failure(arena), nf_format(arena, "'%s'", words[i])));
    cr_expect(strstr(nf_failure(arena), nf_schedule_text(arena, &usual)));
  }
}

Test(schedule, choices_have_ranges) {
  expect_fault("silu()", NF_FORWARD, "tile=1,unroll=8,prefetch=0", NULL);
  expect_fault("silu()", NF_FORWARD, "tile=0", "tile must be from 1 to");
  expect_fault("silu()", NF_FORWARD, "tile=4294967297", "tile must be from 1 to");
  expect_fault("silu()", NF_FORWARD, "unroll=9", "unroll must be from 1 to 8");
  expect_fault("silu()", NF_FORWARD, "prefetch=-4294967296", "prefetch must be from 0 to");
}

Test(schedule, segments_end_where_blocks_of_a_sum_do) {
  expect_fault("layer_norm()", NF_BACKWARD, "segment=0,fetch=tiles", NULL);
  expect_fault("layer_norm()", NF_BACKWARD, "segment=1536", NULL);
  expect_fault("layer_norm()", NF_BACKWARD, "segment=1000", "segment must be a multiple of");
}

Test(schedule, changes_combine_and_print_alone) {
  const nf_computation *computation = computation_of("layer_norm()", NF_FORWARD);
  nf_schedule usual = nf_default_schedule(computation);
  nf_schedule both = nf_schedule_combine(changed(computation, "tile=3,unroll=2"), usual,
                                         changed(computation, "unroll=4,fetch=reader"));
  cr_expect_str_eq(nf_schedule_changes(arena, &both, &usual), "tile=3,unroll=4,fetch=reader");
  cr_expect_str_eq(nf_schedule_changes(arena, &usual, &usual), "");
}

Test(schedule, tiles_along_vectors_are_whole_quanta) {
  expect_fault(FIRST "silu()", NF_FORWARD, "tile=96", NULL);
  expect_fault(FIRST "silu()", NF_FORWARD, "tile=48", "multiple of 32");
  expect_fault(FIRST "rms_norm()", NF_FORWARD, "tile=48", "multiple of 32");
}

Test(schedule, reordering_a_sum_needs_permission) {
  expect_fault("layer_norm()", NF_FORWARD, "tile=3,chunks=3", NULL);
  expect_fault("layer_norm()", NF_BACKWARD, "tile=3", NULL);
  expect_fault("layer_norm()", NF_BACKWARD, "chunks=3", "invariant = false");
  expect_fault("group_norm(4)", NF_FORWARD, "tile=3", "invariant = false");
  expect_fault("group_norm(4), invariant = false", NF_BACKWARD, "tile=3,chunks=3", NULL);
}

Test(schedule, candidates_are_legal_and_distinct_and_survive_as_text) {
  for (int i = 0; i < 2 * KERNEL_COUNT; i++) {
    const nf_computation *computation = computation_of(kernels[i / 2].body, (nf_direction)(i % 2));
    nf_schedule usual = nf_default_schedule(computation);
    cr_expect_null(nf_schedule_fault(computation, &usual));
    int count;
    const nf_schedule *list = nf_schedule_candidates(computation, &count);
    cr_expect_gt(count, 4);
    for (int j = 0; j < count; j++) {
      cr_expect_null(nf_schedule_fault(computation, &list[j]));
      cr_expect(same(changed(computation, nf_schedule_text(arena, &list[j])), list[j]));
      cr_expect_not(same(list[j], usual));
      for (int k = 0; k < j; k++) cr_assert_not(same(list[j], list[k]));
    }
  }
}
