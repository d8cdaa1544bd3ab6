// Rule 5: the masks of dropout and drop_path, forward and backward, and the ends of p's range.
#include "reference.h"
#include "textbook.h"

// From the known-answer vectors of Random123.
Test(dropout, the_reference_is_philox) {
  uint32_t words[] = {0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344};
  philox4x32_10(words, UINT64_C(0x299f31d0a4093822));
  const uint32_t wanted[] = {0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1};
  cr_expect_arr_eq(words, wanted, sizeof words);
}

static subject *open_three_steps(const char *layout) {
  subject *k = generalise(open_kernel(
      text("layout = '%s', backward = true, dropout(0.3), drop_path(0.25), dropout(0.5)", layout)));
  set_counter(k, "seed", UINT64_C(0xfedcba9876543210));
  set_counter(k, "offset", UINT64_C(0x1ffffffff)); // the second step carries into the high word
  return k;
}

static void expect_mask(subject *k) {
  static const char *const names[] = {"p", "p2", "p3"};
  fill(k, "x", 1);
  fill(k, "grad_y", 1);
  int64_t count = count_of(k, "x");
  double *wanted = get(k, "x"), largest = 1;
  for (int step = 0; step < COUNT(names); step++) {
    double p = scalar_of(k, names[step]).f32;
    const bool *kept = kept_elements(k, step, step == 1, p);
    for (int64_t i = 0; i < count; i++) wanted[i] = kept[i] ? wanted[i] / (1 - p) : 0;
    if (p < 1) largest /= 1 - p;
  }
  run_both(k);
  expect_values(k, "y", wanted, count, 1e-6 * largest);
  expect_values(k, "grad_x", wanted, count, 1e-6 * largest);
}

KERNEL_TEST(dropout, masks_at_ragged_widths) {
  static const int64_t widths[] = {1, 3, 7, 8, 9, 16, 17, 31, 40, 63, 64, 65, 127, 130, 257};
  for (int first = 0; first <= 1; first++) {
    subject *k = open_three_steps(first ? "channels_first" : "channels_last");
    for (int i = 0; i < COUNT(widths); i++) {
      resize(k, first ? (shape){11, widths[i], 3} : (shape){11, 3, widths[i]});
      expect_mask(k);
      resize(k, (shape){19, 1, widths[i]});
      expect_mask(k);
    }
    k->threads = 7;
    resize(k, (shape){3, scaled(9001), 5});
    expect_mask(k);
  }
}

// A known width and a 16-bit dtype each change how a thread's vectors fall on Philox's blocks.
// With p = 1/2 the values are exact.
CUDA_TEST(dropout, masks_of_specialised_kernels) {
  static const struct {
    const char *options;
    shape size;
  } cases[] = {{"dtype = 'f32'", {3, 5, 44}},
               {"dtype = 'f16'", {3, 5, 1031}},
               {"dtype = 'bf16'", {3, 5, 256}},
               {"dtype = 'bf16', layout = 'channels_first'", {3, 1031, 6}}};
  for (int i = 0; i < COUNT(cases); i++) {
    subject *k = open_kernel(
        text("%s, backward = true, dropout(0.5), drop_path(0), dropout(0.5)", cases[i].options));
    set_counter(k, "seed", UINT64_C(0xfedcba9876543210));
    resize(k, cases[i].size);
    expect_mask(k);
  }
}

// One halfword in 65536 equals the threshold, so this takes many elements.
KERNEL_TEST(dropout, threshold_is_p_rounded_to_65536ths) {
  static const double thresholds[] = {0.25, 0.5, 1, 1.25, 1.75, 65535.25, 65535.75};
  subject *k = open_three_steps("channels_last");
  set_scalar(k, "p2", 0);
  set_scalar(k, "p3", 0);
  resize(k, (shape){1, 1024, 256});
  for (int i = 0; i < COUNT(thresholds); i++) {
    k->note = text("p = %g / 65536", thresholds[i]);
    set_scalar(k, "p", thresholds[i] / 65536);
    const bool *kept = kept_elements(k, 0, false, thresholds[i] / 65536);
    run(k, NF_FORWARD);
    const double *y = get(k, "y");
    int wrong = 0;
    for (int64_t j = 0, count = count_of(k, "y"); j < count; j++) wrong += (y[j] != 0) != kept[j];
    if (wrong) FAIL(k, "%d elements have the wrong fate", wrong);
  }
}

// What is kept is scaled by the inverse of its chance, which near 1 is not 1 - p.
KERNEL_TEST(dropout, the_mean_is_kept_for_every_p_below_one) {
  static const double cases[][2] = {{0.99f, 1 / (1 - (double)0.99f)},
                                    {0.999, 65536.0 / 66},
                                    {0.9999, 65536.0 / 7},
                                    {0.99999, 65536},
                                    {0.999995, 65536},
                                    {1 - 0x1p-24, 65536}};
  subject *k = open_three_steps("channels_last");
  set_scalar(k, "p2", 0);
  set_scalar(k, "p3", 0);
  resize(k, (shape){1, 1024, 256});
  fill(k, "x", 1);
  fill(k, "grad_y", 1);
  int64_t count = count_of(k, "x");
  double *wanted = doubles(count);
  for (int i = 0; i < COUNT(cases); i++) {
    set_scalar(k, "p", cases[i][0]);
    const bool *kept = kept_elements(k, 0, false, cases[i][0]);
    cr_assert(memchr(kept, true, (size_t)count));
    for (int64_t j = 0; j < count; j++) wanted[j] = kept[j] * cases[i][1];
    run_both(k);
    expect_values(k, "y", wanted, count, 1e-6 * cases[i][1]);
    expect_values(k, "grad_x", wanted, count, 1e-6 * cases[i][1]);
  }
}

// Ten channels a group: a group starts in the middle of a Philox block.
KERNEL_TEST(dropout, masks_around_grouped_norms) {
  static const char *const cases[][2] = {{"channels_last", "rms_norm"},
                                         {"channels_first", "layer_norm"},
                                         {"channels_last", "group_norm"},
                                         {"channels_first", "group_norm"}};
  for (int i = 0; i < COUNT(cases); i++) {
    subject *k = open_kernel(text("layout = '%s', backward = true, dropout(0.2), "
                                  "%s { groups = 3, affine = false }, dropout(0.4)",
                                  cases[i][0], cases[i][1]));
    set_counter(k, "seed", 11);
    k->threads = 2;
    resize(k, (shape){2, 301, 30});
    expect_both(k, text("dropout:p %s dropout:p2", cases[i][1]));
  }
}

KERNEL_TEST(dropout, masks_do_not_repeat) {
  enum { ROWS = 64, WIDTH = 256 };
  subject *k = open_three_steps("channels_last");
  resize(k, (shape){ROWS, 1, WIDTH});
  fill(k, "x", 1);
  set_scalar(k, "p", 0);
  set_scalar(k, "p2", 0);
  const double *masks[2];
  for (int call = 0; call < 2; call++) {
    set_counter(k, "offset", UINT64_C(3) * call);
    run(k, NF_FORWARD);
    masks[call] = get(k, "y");
  }
  int agreed = 0, alike = 0;
  for (int i = 0; i < ROWS * WIDTH; i++) agreed += masks[0][i] == masks[1][i];
  cr_expect(fabs((double)agreed / (ROWS * WIDTH) - 0.5) <= 0.02, "%d agree", agreed);
  for (int64_t a = 0; a < INT64_C(2) * ROWS; a++)
    for (int64_t b = 0; b < a; b++)
      alike +=
          same_bits(masks[a / ROWS] + a % ROWS * WIDTH, masks[b / ROWS] + b % ROWS * WIDTH, WIDTH);
  cr_expect_eq(alike, 0);
}

static subject *open_sized(const char *body) {
  subject *k = open_kernel(text("backward = true, %s", body));
  resize(k, (shape){3, 19, 40});
  return k;
}

static void expect_same_tensor(subject *a, subject *b, const char *name) {
  if (!same_bits(get(a, name), get(b, name), count_of(a, name)))
    FAIL(a, "%s differs from that of %s", name, b->description);
}

KERNEL_TEST(dropout, p_at_its_ends) {
  static const char *const cases[][3] = {
      {"scale(), bias(),", "dropout(),", "residual(), layer_norm()"},
      {"layer_norm(), scale(),", "dropout(),", "residual()"},
      {"layout = 'channels_first', scale(),", "drop_path(0.4),",
       "residual(), layer_norm(), gelu()"}};
  for (int i = 0; i < COUNT(cases); i++) {
    subject *k = open_sized(text("%s %s %s", cases[i][0], cases[i][1], cases[i][2]));
    subject *without = open_sized(text("%s %s", cases[i][0], cases[i][2]));
    set_scalar(k, "p", 0);
    run_both(k);
    results all = run_both(without);
    for (int slot = 0; slot < without->signature->slot_count; slot++)
      if (all.values[slot]) expect_same_tensor(k, without, without->signature->slots[slot].name);

    set_scalar(k, "p", 1);
    fill(without, "scale", 0);
    if (has(without, "bias")) fill(without, "bias", 0);
    run_both(k);
    run_both(without);
    expect_same_tensor(k, without, "y");
    expect_same_tensor(k, without, "grad_residual");
    expect_values(k, "grad_x", LIST(0), 0);
    expect_values(k, "grad_scale", LIST(0), 0);
  }
}

KERNEL_TEST(dropout, dropped_values_become_0_even_if_not_finite) {
  subject *k = open_three_steps("channels_last");
  resize(k, (shape){2, 3, 17});
  set_scalar(k, "p", 1);
  fill_cyclic(k, "x", LIST(NAN, INFINITY, 1));
  fill_cyclic(k, "grad_y", LIST(NAN, INFINITY, 1));
  run_both(k);
  expect_values(k, "y", LIST(0), 0);
  expect_values(k, "grad_x", LIST(0), 0);
}

KERNEL_TEST(dropout, p_outside_its_range_is_refused) {
  static const double wrong[] = {-0.1, 1.5, NAN};
  subject *k = open_three_steps("channels_last");
  resize(k, (shape){2, 3, 17});
  for (int i = 0; i < COUNT(wrong); i++) {
    nf_error error;
    set_scalar(k, "p2", wrong[i]);
    cr_assert_eq(try_run(k, NF_FORWARD, &error), NF_ERROR_ARGUMENT);
    cr_expect(strstr(error.message, "'p2' must be from 0 to 1"), "%s", error.message);
  }
}
