// softmax and log_softmax: rows with -inf, huge values and NaN, beside ordinary ones.
#include "fixture.h"

enum { MEMBERS = 43 };
enum {
  PLAIN,
  MASKED,
  ALL_MASKED,
  FAR_FROM_ZERO,
  HUGE_SPREAD,
  LARGEST,
  ONE_NAN,
  ONE_INFINITY,
  KINDS
};

static double element_of(int64_t kind, int64_t member, double drawn) {
  switch (kind) {
  case MASKED: return member % 3 == 1 ? drawn : -INFINITY;
  case ALL_MASKED: return -INFINITY;
  case FAR_FROM_ZERO: return drawn - 1e6;
  case HUGE_SPREAD: return drawn < 0 ? -0x1p100 : 0x1p100;
  case LARGEST: return copysign(0x1.fffffep127, drawn);
  case ONE_NAN: return member == MEMBERS - 1 ? NAN : drawn;
  case ONE_INFINITY: return member == 20 ? INFINITY : drawn;
  default: return drawn;
  }
}

static void textbook_row(bool logarithm, const double *x, const double *grad_y, double *y,
                         double *grad_x) {
  double largest = -INFINITY, total = 0, pull = 0;
  for (int i = 0; i < MEMBERS; i++) largest = fmax(largest, x[i]);
  for (int i = 0; i < MEMBERS; i++) total += exp(x[i] - largest);
  for (int i = 0; i < MEMBERS; i++)
    pull += grad_y[i] * (logarithm ? 1 : exp(x[i] - largest) / total);
  for (int i = 0; i < MEMBERS; i++) {
    double share = exp(x[i] - largest) / total;
    y[i] = round_to(NF_F32, logarithm ? x[i] - largest - log(total) : share);
    grad_x[i] = logarithm ? grad_y[i] - share * pull : share * (grad_y[i] - pull);
  }
}

static void expect_textbook(bool logarithm, const char *layout, int groups) {
  subject *k = open_kernel(text("backward = true, layout = '%s', %s { %s }", layout,
                                logarithm ? "log_softmax" : "softmax",
                                groups > 1 ? text("groups = %d", groups) : ""));
  resize(k, (shape){2, 19, (int64_t)groups * MEMBERS});
  int64_t count = count_of(k, "x");
  double *drawn = get(k, "x"), *y = doubles(count), *grad_x = doubles(count);
  for (int64_t i = 0; i < count; i++)
    drawn[i] = element_of(i / MEMBERS % KINDS, i % MEMBERS, drawn[i]);
  set(k, "x", drawn);
  const double *x = get(k, "x"), *grad_y = get(k, "grad_y");
  for (int64_t i = 0; i < count; i += MEMBERS)
    textbook_row(logarithm, x + i, grad_y + i, y + i, grad_x + i);
  run_both(k);
  expect_values(k, "y", y, count, logarithm ? 2e-6 : 2e-7);
  expect_values(k, "grad_x", grad_x, count, logarithm ? 4e-6 : 4e-7);

  const double *got = get(k, "y");
  for (int64_t i = 0; !logarithm && i < count; i++)
    if (y[i] == 0 && got[i] != 0) FAIL(k, "y[%d] is %g, not exactly 0", (int)i, got[i]);
}

KERNEL_TEST(softmax, of_extreme_rows) {
  expect_textbook(false, "channels_last", 1);
  expect_textbook(true, "channels_first", 1);
}

KERNEL_TEST(softmax, of_extreme_groups) {
  expect_textbook(true, "channels_last", 3);
  expect_textbook(false, "channels_first", 3);
}
