// Rules 3, 6 and 7: strides, slices, runs in place, far offsets, and how far a NaN reaches.
#include "norm_cases.h"

static bool is_last(const subject *k) { return k->signature->layout == NF_CHANNELS_LAST; }

// With `gap` unused elements after each innermost run, and as many again after each sample.
static nf_strides gapped(const subject *k, int64_t gap) {
  int64_t positions = k->extent[NF_POSITION], channels = nf_product(k->extent, NF_CHANNELS);
  if (is_last(k)) return (nf_strides){positions * (channels + gap) + gap, channels + gap, 1};
  return (nf_strides){channels * (positions + gap) + gap, 1, positions + gap};
}

// Each tensor gets strides of its own. The gaps hold NaN.
static void spread_out(subject *k) {
  for (int slot = 0; slot < k->signature->slot_count; slot++) {
    const nf_slot *s = &k->signature->slots[slot];
    nf_strides strides = gapped(k, 1 + slot);
    if (s->role != NF_SCALAR && s->axes == NF_ALL_AXES) move(k, s->name, &strides, 0);
  }
}

KERNEL_TEST(memory, gaps_are_neither_read_nor_written) {
  for (const norm_case *norm = norm_cases; norm < norm_cases + NORM_CASES; norm++)
    for (int64_t positions = 1; positions < 40; positions += 36) {
      subject *k = open_norm(norm, "");
      resize(k, (shape){8, positions, NORM_WIDTH});
      results dense = run_both(k);
      expect_untouched_gaps(k);
      spread_out(k);
      expect_same_results(k, &dense);
      expect_untouched_gaps(k);
    }
}

static void expect_contained(subject *k, const norm_case *norm, double poison) {
  resize(k, (shape){8, group_axes(norm->name) & NF_POSITIONS && is_last(k) ? 1 : 19, NORM_WIDTH});
  spread_out(k);
  results clean = run_both(k);
  const int64_t *group = indices(k, group_axes(norm->name));
  int64_t count = count_of(k, "x"), victim = count / 2 + 13;
  double *x = get(k, "x");
  x[victim] = poison;
  set(k, "x", x);
  k->note = text("with one %g", poison);
  results dirty = run_both(k);

  static const char *const names[] = {"y", "grad_x"};
  for (int n = 0; n < COUNT(names); n++) {
    int slot = nf_kernel_slot(k->kernel, names[n]);
    const double *got = dirty.values[slot];
    int64_t leaked = 0, lost = 0;
    for (int64_t i = 0; i < count; i++)
      if (group[i] != group[victim])
        leaked += !same_bits(got + i, clean.values[slot] + i, 1);
      else // beside an infinity, an uncentred norm may give x / inf
        lost += !isnan(got[i]) && (isnan(poison) || is_centred(norm) || i == victim);
    if (leaked) FAIL(k, "%d elements of %s changed in other groups", (int)leaked, names[n]);
    if (lost) FAIL(k, "%d elements of %s are not NaN in its group", (int)lost, names[n]);
  }
}

KERNEL_TEST(memory, nan_and_infinity_stay_in_their_group) {
  for (const norm_case *norm = norm_cases; norm < norm_cases + NORM_CASES; norm++) {
    subject *k = open_norm(norm, "");
    expect_contained(k, norm, NAN);
    expect_contained(k, norm, -INFINITY);
  }
}

// The four tensors share one sparse mapping.
KERNEL_TEST(memory, offsets_past_32_bits) {
  for (const norm_case *norm = norm_cases; norm < norm_cases + NORM_CASES; norm++) {
    if (strcmp(norm->dtype, "bf16") != 0) continue;
    subject *k = open_norm(norm, "");
    resize(k, (shape){3, group_axes(norm->name) & NF_POSITIONS ? 1 : 5, NORM_WIDTH});
    results dense = run_both(k);
    nf_strides far = gapped(k, 0);
    far.sample = INT64_C(1) << 31;
    static const char *const names[] = {"x", "y", "grad_y", "grad_x"};
    move_with_room(k, names[0], &far, 4096);
    for (int64_t i = 1; i < COUNT(names); i++) move_into(k, names[i], "x", &far, 1024 * i);
    expect_same_results(k, &dense);
    release(k);
  }
}

// ---- In place

// `pairs` lists each output and then the input that it replaces.
static void expect_same_in_place(subject *k, shape size, nf_direction direction,
                                 const char *const *pairs, int count) {
  k->threads = 2;
  resize(k, size);
  double *x = get(k, "x");
  x[count_of(k, "x") / 2] = 1e25; // such groups, and those with a large mean, are read again
  for (int64_t i = 0; i < count_of(k, "x") / 3; i++) x[i] += 40;
  set(k, "x", x);
  results apart = run_both(k);
  for (int i = 0; i < count; i += 2) move_into(k, pairs[i], pairs[i + 1], NULL, 0);
  run(k, direction);
  nf_plan plan = plan_of(k, direction);
  for (int slot = 0; slot < k->signature->slot_count; slot++) {
    const char *name = k->signature->slots[slot].name;
    if (nf_plan_writes(&plan, slot) &&
        !same_bits(get(k, name), apart.values[slot], count_of(k, name)))
      FAIL(k, "%s differs with %s in place of %s", name, pairs[0], pairs[1]);
  }
}

#define NAMES(...) (const char *[]){__VA_ARGS__}, COUNT(((const char *[]){__VA_ARGS__}))

KERNEL_TEST(memory, norms_in_place) {
  const shape size = {2, 301, NORM_WIDTH};
  for (const norm_case *norm = norm_cases; norm < norm_cases + F32_NORM_CASES; norm++) {
    subject *k = open_norm(norm, "");
    expect_same_in_place(k, size, NF_FORWARD, NAMES("y", "x"));
    expect_same_in_place(k, size, NF_BACKWARD, NAMES("grad_x", "grad_y"));
    expect_same_in_place(k, size, NF_BACKWARD, NAMES("grad_x", "x"));
  }
}

KERNEL_TEST(memory, fusions_in_place) {
  const shape size = {2, 301, NORM_WIDTH};
  subject *k =
      open_kernel("backward = true, bias(), dropout(0.25), residual(), output 'sum', layer_norm()");
  expect_same_in_place(k, size, NF_FORWARD, NAMES("sum", "residual", "y", "x"));
  expect_same_in_place(k, size, NF_FORWARD, NAMES("sum", "x", "y", "residual"));
  expect_same_in_place(k, size, NF_BACKWARD,
                       NAMES("grad_residual", "grad_sum", "grad_x", "grad_y"));
  expect_same_in_place(k, size, NF_BACKWARD, NAMES("grad_x", "grad_sum", "grad_residual", "sum"));

  k = open_kernel("backward = true, gate(silu), rms_norm { groups = 4 }");
  expect_same_in_place(k, size, NF_BACKWARD, NAMES("grad_x", "x", "grad_gate", "gate"));
  k = open_kernel("backward = true, layer_norm { affine = false }, output 'plain', modulate()");
  expect_same_in_place(k, size, NF_FORWARD, NAMES("plain", "x"));
  k = open_kernel("backward = true, layout = 'channels_first', residual(), group_norm(4), "
                  "modulate(), gate(gelu_tanh)");
  expect_same_in_place(k, size, NF_BACKWARD, NAMES("grad_gate", "grad_y", "grad_x", "x"));
  k = open_kernel("residual(), output 'sum', group_norm(4)");
  expect_same_in_place(k, size, NF_FORWARD, NAMES("sum", "residual", "y", "x"));
}

// ---- Slices of larger tensors

KERNEL_TEST(memory, heads_of_a_packed_qkv) {
  subject *k = open_kernel("backward = true, rms_norm { groups = 4, axes = { 'member' } }, "
                           "scale { axes = { 'group' } }, bias { axes = { 'position' } }");
  resize(k, (shape){2, 7, NORM_WIDTH});
  results dense = run_both(k);
  // [token][q, k, v][head], and then [token][head][q, k, v]
  const nf_strides packings[] = {{840, 120, 1}, {840, 120, 1, 30}};
  for (int i = 0; i < COUNT(packings); i++) {
    move(k, "x", &packings[i], i ? 10 : 40);
    move(k, "grad_x", &packings[i], i ? 10 : 40);
    expect_same_results(k, &dense);
    expect_untouched_gaps(k);
  }
}

KERNEL_TEST(memory, chunks_of_a_modulation_vector) {
  subject *k =
      open_kernel("backward = true, layer_norm { affine = false }, output 'plain', modulate()");
  for (int64_t positions = 1; positions < 10; positions += 6) {
    resize(k, (shape){3, positions, NORM_WIDTH});
    results dense = run_both(k);
    const nf_strides six_chunks = {.sample = INT64_C(6) * NORM_WIDTH, .channel = 1};
    move_with_room(k, "mod_shift", &six_chunks, NORM_WIDTH);
    move_into(k, "mod_scale", "mod_shift", &six_chunks, NORM_WIDTH);
    move_with_room(k, "grad_mod_shift", &six_chunks, NORM_WIDTH);
    move_into(k, "grad_mod_scale", "grad_mod_shift", &six_chunks, NORM_WIDTH);
    expect_same_results(k, &dense);
    expect_untouched_gaps(k);
  }
}

KERNEL_TEST(memory, halves_of_a_glu) {
  subject *k = open_from_specs("glu.lua", "swiglu");
  resize(k, (shape){9, 1, NORM_WIDTH});
  results dense = run_both(k);
  const nf_strides halves = {.sample = INT64_C(2) * NORM_WIDTH, .channel = 1};
  move_with_room(k, "gate", &halves, NORM_WIDTH);
  move_into(k, "x", "gate", &halves, NORM_WIDTH);
  move_with_room(k, "grad_gate", &halves, NORM_WIDTH);
  move_into(k, "grad_x", "grad_gate", &halves, NORM_WIDTH);
  expect_same_results(k, &dense);
  expect_untouched_gaps(k);
}
