// Rule 4: the same bits for any thread count, batch, alignment, schedule and way of calling.
#include <sys/wait.h>
#include <unistd.h>

#include "norm_cases.h"

// Puts large values in some groups, which then take the rescaled path.
static void add_hard_groups(subject *k) {
  double *x = get(k, "x");
  for (int64_t i = 0, count = count_of(k, "x"); i < count; i++)
    x[i] = i == count / 2 ? 1e25 : i < count / 5 ? x[i] + 40 : x[i];
  if (tensor_named(k, "x")->dtype != NF_F16) set(k, "x", x);
}

static bool spans_positions(const norm_case *norm) {
  return !(group_axes(norm->name) & NF_POSITIONS);
}

// One norm for each way of walking memory.
static bool is_typical(const norm_case *norm) {
  return strcmp(norm->dtype, "f32") == 0 &&
         strcmp(norm->name, norm->grouped ? "group_norm" : "layer_norm") == 0;
}

static void expect_same_on_any_threads(subject *k, shape size) {
  void *mark = scratch_mark();
  resize(k, size);
  add_hard_groups(k);
  k->threads = 1;
  results alone = run_both(k);
  for (k->threads = 2; k->threads <= 7; k->threads += 5) {
    k->note = text("on %d threads", k->threads);
    expect_same_results(k, &alone);
    if (k->tasks < 2) FAIL(k, "%s", "too small to be divided");
  }
  k->note = "phase by phase";
  k->threads = 7;
  k->driver = PHASE_BY_PHASE;
  expect_same_results(k, &alone);
  k->driver = OWN_THREADS;
  k->note = "";
  scratch_release(mark);
}

CPU_TEST(invariance, threads_and_phases) {
  for (const norm_case *norm = norm_cases; norm < norm_cases + F32_NORM_CASES; norm++) {
    subject *k = open_norm(norm, "");
    expect_same_on_any_threads(k, (shape){3, 1001, NORM_WIDTH});
    if (is_typical(norm)) {
      expect_same_on_any_threads(k, (shape){1, 5003, NORM_WIDTH});
      expect_same_on_any_threads(k, (shape){1001, 3, NORM_WIDTH});
    }
    release(k);
  }
}

CPU_TEST(invariance, threads_in_fusions) {
  static const char *const bodies[] = {
      "bias(), dropout(0.25), residual(), output 'sum', layer_norm()",
      "layer_norm { affine = false }, output 'plain', modulate()",
      "layout = 'channels_first', residual(), group_norm(4), modulate(), gate(gelu_tanh)",
      "gate(silu), group_norm(4), gelu()", "bias(), clamp(-1, 2), mish(), dropout(0.5)"};
  for (int i = 0; i < COUNT(bodies); i++)
    expect_same_on_any_threads(open_kernel(text("backward = true, %s", bodies[i])),
                               (shape){3, 1001, NORM_WIDTH});
}

CPU_TEST(invariance, threads_in_compound_kernels) {
  for (int i = 0; i < COMPOUND_CASES; i++)
    expect_same_on_any_threads(open_kernel(compound_cases[i]), (shape){3, 701, COMPOUND_WIDTH});
}

// Blocks finish in any order, and the stand-in shuffles them.
CUDA_TEST(invariance, runs) {
  for (const norm_case *norm = norm_cases; norm < norm_cases + NORM_CASES; norm++) {
    if (!is_typical(norm)) continue;
    subject *k = open_norm(norm, "");
    resize(k, (shape){3, 1001, NORM_WIDTH});
    add_hard_groups(k);
    results first = run_both(k);
    expect_same_results(k, &first);
  }
}

static void expect_sample_unmoved(subject *k, int64_t positions, int64_t batch) {
  resize(k, (shape){batch, positions, NORM_WIDTH});
  add_hard_groups(k);
  k->threads = 2;
  results together = run_both(k);
  const double *x = get(k, "x"), *grad_y = get(k, "grad_y");
  resize(k, (shape){1, positions, NORM_WIDTH});
  for (int64_t sample = 0; sample < batch; sample += batch / 2) {
    set(k, "x", x + sample * count_of(k, "x"));
    set(k, "grad_y", grad_y + sample * count_of(k, "x"));
    results alone = run_both(k);
    for (int slot = 0; slot < k->signature->slot_count; slot++) {
      const tensor *t = &k->tensors[slot];
      if (alone.values[slot] && t->slot->axes & NF_SAMPLES &&
          !same_bits(alone.values[slot], together.values[slot] + sample * t->count, t->count))
        FAIL(k, "%s of sample %d differs in a batch of %d", t->slot->name, (int)sample, (int)batch);
    }
  }
  release(k);
}

KERNEL_TEST(invariance, batch) {
  for (const norm_case *norm = norm_cases; norm < norm_cases + NORM_CASES; norm++) {
    subject *k = open_norm(norm, "");
    expect_sample_unmoved(k, 21, 5);
    if (!spans_positions(norm)) expect_sample_unmoved(k, 1, 67);
    if (!spans_positions(norm) || !is_typical(norm)) continue;
    expect_sample_unmoved(k, scaled(5003), 3);
    expect_sample_unmoved(k, 301, scaled(67));
  }
}

static void expect_same_when_shifted(subject *k, shape size) {
  resize(k, size);
  for (const tensor *t = k->tensors; t < k->tensors + k->signature->slot_count; t++)
    if (t->slot) move(k, t->slot->name, NULL, 0);
  results aligned = run_both(k);
  for (const tensor *t = k->tensors; t < k->tensors + k->signature->slot_count; t++) {
    if (!t->slot) continue;
    k->note = text("with %s shifted", t->slot->name);
    move(k, t->slot->name, NULL, 1);
    expect_same_results(k, &aligned);
    expect_untouched_gaps(k);
    move(k, t->slot->name, NULL, 0);
  }
}

KERNEL_TEST(invariance, misalignment) {
  // On the CPU, streaming stores are the ones that care.
  expect_same_when_shifted(
      open_scheduled("dtype = 'f16', backward = true, residual(), layer_norm()",
                     on_cuda() ? NULL : "stream=always"),
      (shape){4, 1, 1024});
  for (const norm_case *norm = norm_cases; norm < norm_cases + NORM_CASES; norm++)
    expect_same_when_shifted(open_norm(norm, ""), (shape){2, 19, NORM_WIDTH});
}

// Compares with the default schedule's specialised kernel.
static void expect_same_as_usual(subject *usual, subject *other) {
  const shape shapes[] = {{2, 37, NORM_WIDTH}, {1, scaled(2003), NORM_WIDTH}};
  for (int i = 0; i < COUNT(shapes); i++) {
    resize(usual, shapes[i]);
    resize(other, shapes[i]);
    add_hard_groups(usual);
    add_hard_groups(other);
    results wanted = run_both(usual);
    expect_same_results(other, &wanted);
    expect_untouched_gaps(other);
  }
}

CPU_TEST(invariance, schedules) {
  static const char *const cases[][2] = {
      {"bias(), dropout(0.25), residual(), output 'sum', layer_norm()",
       "tile=3,unroll=2,keep=1000"},
      {"gate(silu), rms_norm { groups = 4 }", "tile=1,unroll=4,prefetch=0,stream=always,keep=0"},
      {"dtype = 'bf16', gate(silu), output 'gated', layer_norm(), gelu()",
       "batch=3,stream=always,keep=1000"},
      {"dtype = 'bf16', residual(), output 'sum', rms_norm()",
       "batch=0,unroll=1,stream=always,keep=0"},
      {"layout = 'channels_first', scale(), drop_path(0.4), residual(), layer_norm(), gelu()",
       "unroll=2,stream=always,keep=1000"},
      {"bias { axes = { 'sample', 'channel' } }, group_norm(4), silu()",
       "unroll=2,prefetch=2,stream=always,keep=0"},
      {"layout = 'channels_first', residual(), group_norm(4), modulate(), gate(gelu_tanh)",
       "unroll=3,stream=always,keep=1000"},
      {"layout = 'channels_last', group_norm(4), silu()", "band=0"},
      {"layout = 'channels_last', batch_norm()", "band=5,batch=0"},
      {"layout = 'channels_first', layer_norm()", "band=0"}};
  for (int i = 0; i < COUNT(cases); i++) {
    const char *body = text("backward = true, %s", cases[i][0]);
    expect_same_as_usual(open_kernel(body), open_scheduled(body, cases[i][1]));
  }
}

// With more than one row in a tile, backward takes wide rows a segment at a time. This width ends
// in a short one, and a chunk has enough rows to empty its running totals in mid-tile.
CPU_TEST(invariance, wide_rows_in_segments) {
  const char *body = "backward = true, invariant = false, residual(), layer_norm(), modulate()";
  subject *whole = open_scheduled(body, "tile=1,chunks=1");
  subject *segmented = open_scheduled(body, "tile=3,chunks=1");
  resize(whole, (shape){2, 70, 2064});
  resize(segmented, (shape){2, 70, 2064});
  results wanted = run_both(whole);
  expect_same_results(segmented, &wanted);
}

// Only where nothing is summed may `items` change without consent.
CUDA_TEST(invariance, block_schedules) {
  static const char *const cases[][3] = {
      {"bias(), dropout(0.25), residual(), output 'sum', layer_norm()", "hold=nowhere",
       "hold=shared"},
      {"dtype = 'bf16', rms_norm { groups = 4 }", "hold=nowhere", "hold=shared"},
      {"layout = 'channels_first', layer_norm()", "hold=nowhere"},
      {"residual(), dropout(0.5)", "items=1,chunks=3", "items=8,rows=3"},
      {"layout = 'channels_first', residual(), dropout(0.5)", "items=3"}};
  for (int i = 0; i < COUNT(cases); i++) {
    const char *body = text("backward = true, %s", cases[i][0]);
    for (int j = 1; j < COUNT(cases[i]) && cases[i][j]; j++)
      expect_same_as_usual(open_kernel(body), open_scheduled(body, cases[i][j]));
  }
}

static void expect_consent_needed(const char *body, const char *schedule, const char *meaning) {
  const shape size = {2, 2003, NORM_WIDTH};
  subject *k = open_scheduled(body, schedule);
  resize(k, size);
  nf_plan plan;
  nf_error error;
  cr_assert_neq(try_plan(k, NF_FORWARD, &plan, &error), NF_OK);
  cr_expect(strstr(error.message, "invariant = false"), "%s", error.message);

  k = open_scheduled(text("invariant = false, backward = true, %s", body), schedule);
  resize(k, size);
  expect_both(k, meaning);
}

KERNEL_TEST(invariance, a_schedule_that_reorders_sums_needs_consent) {
  const char *meaning = "group_norm times:gamma add:beta";
  expect_consent_needed("group_norm(4)", on_cuda() ? "chunks=3" : "tile=64,chunks=3", meaning);
  if (!on_cuda()) return;
  expect_consent_needed("group_norm(4)", "items=2", meaning);
  expect_consent_needed("layout = 'channels_first', group_norm(4)", "items=3,chunks=2", meaning);
  expect_consent_needed("rms_norm()", "items=1,hold=shared,chunks=7", "rms_norm times:gamma");
}

CPU_TEST(invariance, general_kernels) {
  for (const norm_case *norm = norm_cases; norm < norm_cases + NORM_CASES; norm++)
    if (is_typical(norm))
      expect_same_as_usual(open_norm(norm, ""), generalise(open_norm(norm, "")));
}

// A general module stands the neutral value in for an absent tensor.
KERNEL_TEST(invariance, an_absent_factor_is_like_ones) {
  const char *body = "backward = true, sigmoid(), scale()";
  subject *ones = open_kernel(body), *absent = open_kernel(body);
  set_flags(absent, "scale", NF_ABSENT);
  set_flags(absent, "grad_scale", NF_ABSENT);
  set_flags(ones, "grad_scale", NF_ABSENT);
  resize(ones, (shape){2, 5, NORM_WIDTH});
  resize(absent, (shape){2, 5, NORM_WIDTH});
  fill(ones, "scale", 1);
  results wanted = run_both(ones);
  expect_same_results(absent, &wanted);
}

static void expect_general_same_without(const char *steps, const char *absent) {
  const char *body = text("layout = 'channels_first', backward = true, %s", steps);
  subject *both[] = {open_kernel(body), generalise(open_kernel(body))};
  for (int i = 0; i < 2; i++) {
    set_flags(both[i], absent, NF_ABSENT);
    set_flags(both[i], text("grad_%s", absent), NF_ABSENT);
    resize(both[i], (shape){2, 100, 8});
  }
  results wanted = run_both(both[0]);
  expect_same_results(both[1], &wanted);
}

// In a plane, backward takes the norm's weight out of its sums, and must do so alike in both kinds.
CPU_TEST(invariance, a_general_kernel_without_a_parameter) {
  expect_general_same_without("group_norm(4), modulate()", "gamma");
  expect_general_same_without(
      "group_norm(4), function(x) return x * reduce_mean(x * x, 'position') end", "beta");
}

// A block's shape follows the width where that is known, so a general kernel adds in another order
// than a specialised one. It answers to the reference, and to its own bits.
CUDA_TEST(invariance, general_kernels_by_themselves) {
  for (const norm_case *norm = norm_cases; norm < norm_cases + NORM_CASES; norm++) {
    if (!is_typical(norm)) continue;
    subject *k = generalise(open_norm(norm, ""));
    resize(k, (shape){2, scaled(2003), NORM_WIDTH});
    add_hard_groups(k);
    expect_both(k, meaning_of(norm));
    expect_sample_unmoved(k, 21, 5);
    expect_same_when_shifted(k, (shape){2, 5, NORM_WIDTH});
  }
}

// The child reports by its exit status alone, and an alarm ends it if it hangs.
CPU_TEST(invariance, fork_after_an_openmp_call) {
  subject *k = open_norm(&norm_cases[0], "");
  k->threads = 2;
  k->driver = OPENMP;
  resize(k, (shape){4001, 1, NORM_WIDTH});
  run(k, NF_FORWARD);
  cr_assert(k->tasks == 2);
  const double *wanted = get(k, "y");
  pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(try_run(k, NF_FORWARD, NULL) || !same_bits(get(k, "y"), wanted, count_of(k, "y")));
  }
  int status = -1;
  cr_assert(child > 0 && waitpid(child, &status, 0) == child);
  cr_expect_eq(status, 0, "the child ended with status %#x", status);
}
