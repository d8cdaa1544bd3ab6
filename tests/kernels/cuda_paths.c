// Ways of running that only CUDA has. Each case states the way that it is meant to take, so that a
// change of defaults cannot leave one untested.
#include "generator/graph/specialise.h"
#include "norm_cases.h"
#include "runtime/core/planned.h"
#include "runtime/jit/jit.h"

typedef struct {
  subject *k;
  nf_direction direction;
  const char *words;
} lookup;

static void lower_again(nf_arena *arena, void *data) {
  static const char *const holds[] = {"unheld", "shared", "registers"};
  lookup *l = data;
  const nf_plan plan = plan_of(l->k, l->direction);
  const nf_planned *planned = nf_planned_of(&plan);
  const nf_definition *definition = nf_definition_of(nf_spec_kernel_at(l->k->spec, 0));
  const nf_program *program =
      nf_spec_lower(l->k->spec, nf_specialise(arena, definition, planned->module->variant));
  const nf_launch *launch = program->launches.items[0];
  l->words =
      text("%s %s %s %s %s %s", holds[launch->hold], launch->carried.count ? "values" : "inputs",
           launch->walks ? "walks" : "runs", launch->has_lanes ? "lanes" : "cells",
           planned->geometry.private_bytes ? "spills" : "fits",
           planned->stages[0].tasks < planned->geometry.chunks ? "loops" : "once");
}

// Of the first launch. `wanted` has any of these words, separated by spaces:
//
//   unheld, shared, registers   where inputs wait for a later pass
//   inputs, values              only inputs wait there, or values computed from them too
//   walks, runs                 a thread has one vector of many lines, or its batches lie along one
//   lanes, cells                totals across lines run in registers, or straight in their cells
//   fits, spills                its buffers are all in shared memory, or some in the workspace
//   once, loops                 each block takes one chunk, or some take several
static void expect_path(subject *k, nf_direction direction, const char *wanted) {
  lookup l = {k, direction};
  nf_arena *arena = nf_arena_new();
  cr_assert(arena && nf_protect(arena, lower_again, &l));
  nf_arena_free(arena);
  char word[16];
  for (int length; sscanf(wanted, "%15s%n", word, &length) == 1; wanted += length)
    if (!strstr(l.words, word))
      FAIL(k, "%s is '%s', not '%s'", direction ? "backward" : "forward", l.words, word);
}

typedef struct {
  const char *body, *meaning;
  shape size;
  const char *forward, *backward;
} path_case;

// The last sample's values send it round the statistics again, in a rescaled frame.
static void expect_paths(const path_case *cases, int count) {
  for (const path_case *c = cases; c < cases + count; c++) {
    subject *k = open_kernel(text("backward = true, %s", c->body));
    resize(k, c->size);
    expect_path(k, NF_FORWARD, c->forward);
    expect_path(k, NF_BACKWARD, c->backward);
    double *x = get(k, "x");
    x[count_of(k, "x") - 2] = 1e25;
    set(k, "x", x);
    expect_both(k, c->meaning);
    expect_untouched_gaps(k);
    release(k);
  }
}

#define LAYER_NORM "layer_norm times:gamma add:beta"
#define GROUP_NORM "group_norm times:gamma add:beta"

// What must be held fits in the 64 KB of the smallest GPU, and what must not fits in none.
CUDA_TEST(paths, wide_rows) {
  static const char plain[] = "dtype = 'bf16', layer_norm()";
  static const path_case cases[] = {
      {plain, LAYER_NORM, {5, 1, 12288}, "registers", "shared lanes"},
      {plain, LAYER_NORM, {2, 1, 16384}, "registers", "lanes"},
      {plain, LAYER_NORM, {2, 1, 20483}, "shared", "cells"},
      {"dtype = 'bf16', dropout(0.25), rms_norm(), silu()",
       "dropout:p rms_norm times:gamma silu",
       {2, 1, 16384},
       "shared",
       "lanes"},
      {"layer_norm()", LAYER_NORM, {2, 1, 65540}, "unheld", "unheld cells"},
  };
  expect_paths(cases, COUNT(cases));
}

CUDA_TEST(paths, buffers_in_the_workspace) {
  static const path_case cases[] = {
      {"group_norm(2)", GROUP_NORM, {2, 3, 8200}, "spills", "cells"},
      {"instance_norm()", "instance_norm times:gamma add:beta", {2, 5, 6007}, "spills", "spills"},
  };
  expect_paths(cases, COUNT(cases));
}

// The second draws by the lane, because its groups start anywhere in a block of Philox.
CUDA_TEST(paths, computed_values_wait_for_a_later_pass) {
  static const path_case cases[] = {
      {"dtype = 'bf16', dropout(0.25), layer_norm()",
       "dropout:p " LAYER_NORM,
       {2, 5, 768},
       "values",
       "values"},
      {"dropout(0.25), layer_norm { groups = 3 }",
       "dropout:p " LAYER_NORM,
       {2, 5, 39},
       "values",
       "values"},
  };
  expect_paths(cases, COUNT(cases));
}

// The last batch of lines is cut short, and a warp spans two lines.
CUDA_TEST(paths, threads_that_keep_to_their_channels) {
  static const path_case cases[] = {
      {"dtype = 'bf16', group_norm(4)", GROUP_NORM, {2, 75, 320}, "walks lanes", "walks lanes"},
  };
  expect_paths(cases, COUNT(cases));
}

// Vectors and the ends of tiles move with each line's alignment. The lines end just before, at and
// just after the end of a tile.
CUDA_TEST(paths, long_lines_at_every_alignment) {
  static const char *const dtypes[] = {"f16", "f32"};
  for (int i = 0; i < COUNT(dtypes); i++) {
    subject *k = open_kernel(
        text("dtype = '%s', layout = 'channels_first', backward = true, group_norm(8)", dtypes[i]));
    for (int64_t positions = 4095; positions <= 4097; positions++) {
      resize(k, (shape){1, positions, 8});
      expect_both(k, GROUP_NORM);
      results wanted = run_both(k);
      move(k, "x", NULL, 3);
      move(k, "grad_x", NULL, 1);
      move(k, "y", NULL, 2);
      expect_same_results(k, &wanted);
      expect_untouched_gaps(k);
    }
  }
}

// A general kernel's buffers over the channels have no known size, and so are in the workspace.
CUDA_TEST(paths, blocks_that_reuse_their_workspace) {
  subject *k = generalise(open_kernel("backward = true, group_norm(4)"));
  resize(k, (shape){300, 3, 12});
  expect_path(k, NF_FORWARD, "spills loops");
  expect_both(k, GROUP_NORM);
}

// A block's shape follows a known width: part of a warp, a warp, several, and ragged ends of each.
CUDA_TEST(paths, specialised_widths) {
  static const int64_t widths[] = {2, 13, 72, 130, 771, 2056};
  for (int i = 0; i < COUNT(widths); i++) {
    subject *k = open_kernel(
        text("dtype = '%s', backward = true, dropout(0.25), layer_norm()", i % 2 ? "f16" : "f32"));
    resize(k, (shape){2, 9, widths[i]});
    expect_both(k, "dropout:p " LAYER_NORM);
    expect_untouched_gaps(k);
  }
}

// A thread's f32 totals go to their cells every so many lines, which one chunk of many lines shows.
CUDA_TEST(paths, lanes_are_emptied_before_they_stall) {
  subject *k = open_scheduled("invariant = false, backward = true, bias()", "chunks=1");
  resize(k, (shape){20000, 1, 32});
  expect_path(k, NF_BACKWARD, "lanes");
  fill(k, "grad_y", 0.1);
  expect_both(k, "add:bias");
}
