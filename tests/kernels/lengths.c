// The norms that divide by a length, where it is 0 or its square is beyond f32: the clamped l2_norm
// and global_response_norm.
#include "fixture.h"

enum { SAMPLES = 2, POSITIONS = 19, WIDTH = 21, TOTAL = SAMPLES * POSITIONS * WIDTH };

static const char *const layouts[] = {"channels_last", "channels_first"};
static const double sizes[] = {0, 1e-30, 1e-15, 1, 1e30};

// Channel 5 is all zeros.
static const double *draw_x(subject *k, double size) {
  k->note = text("with values near %g", size);
  resize(k, (shape){SAMPLES, POSITIONS, WIDTH});
  double *x = get(k, "x");
  for (int i = 0; i < TOTAL; i++) x[i] *= i % WIDTH == 5 ? 0 : size;
  set(k, "x", x);
  return get(k, "x");
}

static void expect_clamped(subject *k, double size) {
  const double *x = draw_x(k, size), *grad_y = get(k, "grad_y"), eps = 1e-12;
  double y[TOTAL], grad_x[TOTAL];
  for (int row = 0; row < TOTAL; row += WIDTH) {
    double length = 0, along = 0;
    for (int i = row; i < row + WIDTH; i++) length = hypot(length, x[i]);
    for (int i = row; i < row + WIDTH; i++) y[i] = x[i] / fmax(length, eps);
    for (int i = row; i < row + WIDTH && length > eps; i++) along += grad_y[i] * y[i];
    for (int i = row; i < row + WIDTH; i++)
      grad_x[i] = (grad_y[i] - y[i] * along) / fmax(length, eps);
  }
  run_both(k);
  expect_values(k, "y", y, TOTAL, 1e-6 * fmin(size / eps, 1));
  expect_values(k, "grad_x", grad_x, TOTAL, 1e-6 / fmax(size, eps));
}

KERNEL_TEST(lengths, clamped_l2_norm) {
  for (int i = 0; i < COUNT(layouts); i++) {
    subject *k = open_kernel(text(
        "backward = true, layout = '%s', l2_norm { clamp = true, affine = false }", layouts[i]));
    for (int j = 0; j < COUNT(sizes); j++) expect_clamped(k, sizes[j]);
  }
}

typedef struct {
  const double *x, *gamma, *beta, *grad_y;
  double y[TOTAL], grad_x[TOTAL], grad_gamma[WIDTH];
} response;

// Of the sample whose elements begin at `first`.
static void textbook_response(response *r, int first) {
  const int end = first + POSITIONS * WIDTH;
  double length[WIDTH] = {0}, along[WIDTH] = {0}, mean = 1e-6, grad_mean = 0;
  for (int i = first; i < end; i++) {
    length[i % WIDTH] = hypot(length[i % WIDTH], r->x[i]);
    along[i % WIDTH] += r->grad_y[i] * r->x[i];
  }
  for (int c = 0; c < WIDTH; c++) mean += length[c] / WIDTH;
  for (int c = 0; c < WIDTH; c++) {
    r->grad_gamma[c] += along[c] * length[c] / mean;
    grad_mean -= r->gamma[c] * along[c] * length[c] / (mean * mean);
  }
  for (int i = first; i < end; i++) {
    int c = i % WIDTH;
    double factor = 1 + r->gamma[c] * length[c] / mean;
    double grad_length = r->gamma[c] * along[c] / mean + grad_mean / WIDTH;
    r->y[i] = r->x[i] * factor + r->beta[c];
    r->grad_x[i] = r->grad_y[i] * factor + (length[c] > 0 ? grad_length * r->x[i] / length[c] : 0);
  }
}

static void expect_response(subject *k, double size) {
  const double *x = draw_x(k, size);
  response r = {x, get(k, "gamma"), get(k, "beta"), get(k, "grad_y")};
  for (int first = 0; first < TOTAL; first += POSITIONS * WIDTH) textbook_response(&r, first);
  run_both(k);
  expect_values(k, "y", r.y, TOTAL, 4e-6 * fmax(size, 1));
  expect_values(k, "grad_x", r.grad_x, TOTAL, 4e-6);
  expect_values(k, "grad_gamma", r.grad_gamma, WIDTH, 2e-5 * size);
}

KERNEL_TEST(lengths, global_response_norm) {
  for (int i = 0; i < COUNT(layouts); i++) {
    subject *k =
        open_kernel(text("backward = true, layout = '%s', global_response_norm()", layouts[i]));
    for (int j = 0; j < COUNT(sizes); j++) expect_response(k, sizes[j]);
  }
}
