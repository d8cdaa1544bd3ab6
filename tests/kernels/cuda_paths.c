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
  const char *totals = "cells";
  NF_EACH(pass, launch->passes)
    NF_EACH(term, (*pass)->terms)
      if (term->reduction->has_lanes)
        totals = term->reduction->lanes[0] || term->reduction->lanes[1] ? "memory" : "lanes";
  l->words =
      text("%s %s %s %s %s %s %s %s", holds[launch->hold],
           launch->carried.count ? "values" : "inputs", launch->walks ? "walks" : "runs", totals,
           launch->preloads ? "preloads" : "waits", planned->may_align ? "aligned" : "general",
           planned->geometry.private_bytes ? "spills" : "fits",
           planned->stages[0].tasks < planned->geometry.chunks ? "loops" : "once");
}

// Of the first launch. `wanted` has any of these words, separated by spaces:
//
//   unheld, shared, registers   where inputs wait for a later pass
//   inputs, values              only inputs wait there, or values computed from them too
//   walks, runs                 a thread has one vector of many lines, or its batches lie along one
//   lanes, memory, cells        totals across lines run in registers, in f32 memory, or in their
//   cells preloads, waits             all loads come before the first pass, or each with its own
//   aligned, general            the form that it takes if its pointers are aligned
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
      {plain, LAYER_NORM, {5, 1, 8192}, "registers", "lanes"},
      {plain, LAYER_NORM, {2, 1, 16384}, "registers", "memory"},
      {plain, LAYER_NORM, {2, 1, 20483}, "general", "memory"},
      {plain, LAYER_NORM, {9, 1, 18432}, "aligned", "memory"},
      {"dtype = 'bf16', dropout(0.25), rms_norm(), silu()",
       "dropout:p rms_norm times:gamma silu",
       {2, 1, 16384},
       "registers",
       "lanes"},
      {"layer_norm()", LAYER_NORM, {2, 1, 65540}, "unheld", "unheld memory spills"},
  };
  expect_paths(cases, COUNT(cases));
}

CUDA_TEST(paths, buffers_in_the_workspace) {
  static const path_case cases[] = {
      {"group_norm(2)", GROUP_NORM, {2, 3, 16400}, "spills", "memory"},
      {"instance_norm()", "instance_norm times:gamma add:beta", {2, 5, 16007}, "spills", "memory"},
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

// Lines that share a warp, a warp to a line, and several. Some lines are summed again beside others
// that are not, which must not notice.
CUDA_TEST(paths, both_forms_give_the_same_bits_beside_any_neighbour) {
  static const int64_t widths[] = {64, 1000, 2560};
  for (int i = 0; i < 2 * COUNT(widths); i++) {
    const char *norm = i % 2 ? "rms_norm" : "layer_norm";
    subject *k = open_kernel(
        text("dtype = 'bf16', backward = true, residual(), output 'total', %s()", norm));
    int64_t width = widths[i / 2];
    resize(k, (shape){3, 7, width});
    expect_path(k, NF_FORWARD, "aligned preloads registers");
    run(k, NF_FORWARD);
    const double *alone = get(k, "y");
    double *x = get(k, "x");
    for (int64_t channel = 0; channel < width; channel++)
      x[width + channel] *= 1e30, x[6 * width + channel] += 300;
    set(k, "x", x);
    results wanted = run_both(k);
    const double *beside = get(k, "y");
    for (int64_t at = 0; at < count_of(k, "y"); at++)
      if (at / width != 1 && at / width != 6 && beside[at] != alone[at])
        FAIL(k, "row %d depends on its neighbours", (int)(at / width));
    expect_both(k,
                text("add:residual output:total %s times:gamma%s", norm, i % 2 ? "" : " add:beta"));
    move(k, "x", NULL, 1);
    move(k, "grad_y", NULL, 1);
    expect_same_results(k, &wanted);
    expect_untouched_gaps(k);
    release(k);
  }
}

// Only a schedule asks for this. The lines then share their barriers, and so sum again together.
CUDA_TEST(paths, several_long_lines_in_a_block) {
  subject *k = open_scheduled("backward = true, layer_norm { affine = false }", "rows=3");
  resize(k, (shape){1, 7, 1280});
  double *x = get(k, "x");
  x[1280] = 1e25;
  set(k, "x", x);
  expect_both(k, "layer_norm");
}

// Too long to unroll, so its loads wait in shared memory.
CUDA_TEST(paths, a_heavy_kernel_loads_first_too) {
  static const path_case cases[] = {
      {"dtype = 'bf16', mish(), dropout(0.25), gelu(), layer_norm(), mish(), gelu()",
       "mish dropout:p gelu " LAYER_NORM " mish gelu",
       {2, 3, 2048},
       "shared preloads",
       "shared preloads"},
  };
  expect_paths(cases, COUNT(cases));
}

// A thread's f32 totals go to their cells every so many lines, and an f32 cell hands back what it
// cannot take. Here 64 lines of a block come to less than half of a cell's last place, and all of
// them to more than the bound. The blocks have two lines, and one.
CUDA_TEST(paths, no_total_stalls) {
  for (int lines = 1; lines <= 2; lines++) {
    subject *k = open_scheduled("invariant = false, backward = true, channels = 128, bias()",
                                text("chunks=1,items=1,rows=%d", lines));
    resize(k, (shape){INT64_C(16384) * lines, 1, 128});
    expect_path(k, NF_BACKWARD, "lanes");
    fill(k, "grad_y", 0.06 / lines);
    double *grad_y = get(k, "grad_y");
    grad_y[0] = 0x1p26;
    set(k, "grad_y", grad_y);
    expect_both(k, "add:bias");
    release(k);
  }
}
