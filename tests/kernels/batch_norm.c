// batch_norm: its values, and when its running statistics change.
#include "fixture.h"

enum { WIDTH = 21 };

typedef struct {
  double mean[WIDTH], variance[WIDTH];
} statistics;

static statistics running_of(subject *k) {
  statistics now;
  memcpy(now.mean, get(k, "running_mean"), sizeof now.mean);
  memcpy(now.variance, get(k, "running_var"), sizeof now.variance);
  return now;
}

static void expect_running(subject *k, const statistics *wanted, double tolerance) {
  expect_values(k, "running_mean", wanted->mean, WIDTH, tolerance);
  expect_values(k, "running_var", wanted->variance, WIDTH, tolerance);
}

static double rows_of(const subject *k) { return (double)nf_product(k->extent, ~NF_CHANNELS); }

static statistics of_the_batch(subject *k) {
  const double *x = get(k, "x");
  statistics batch = {0};
  int64_t count = count_of(k, "x");
  for (int64_t i = 0; i < count; i++) batch.mean[i % WIDTH] += x[i] / rows_of(k);
  for (int64_t i = 0; i < count; i++)
    batch.variance[i % WIDTH] += pow(x[i] - batch.mean[i % WIDTH], 2) / rows_of(k);
  return batch;
}

static void expect_normalized_by(subject *k, const statistics *by) {
  const double *gamma = get(k, "gamma"), *beta = get(k, "beta");
  double *y = get(k, "x");
  int64_t count = count_of(k, "x");
  for (int64_t i = 0, c = 0; i < count; i++, c = i % WIDTH)
    y[i] = (y[i] - by->mean[c]) / sqrt(by->variance[c] + 1e-5) * gamma[c] + beta[c];
  expect_values(k, "y", y, count, 4e-6);
}

static void expect_one_update(subject *k) {
  statistics wanted = running_of(k), batch = of_the_batch(k);
  for (int c = 0; c < WIDTH; c++) {
    double unbiased = batch.variance[c] * rows_of(k) / (rows_of(k) - 1);
    wanted.mean[c] += 0.25 * (batch.mean[c] - wanted.mean[c]);
    wanted.variance[c] += 0.25 * (unbiased - wanted.variance[c]);
  }
  run(k, NF_FORWARD);
  expect_running(k, &wanted, 1e-6);
  expect_normalized_by(k, &batch);
}

// The dropout does nothing, but gives a run a reason to be refused.
static void in_both_layouts(void (*check)(subject *k)) {
  for (int first = 0; first < 2; first++)
    check(open_kernel(
        text("backward = true, layout = '%s', batch_norm { momentum = 0.25 }, dropout(0)",
             first ? "channels_first" : "channels_last")));
}

// The larger shapes are cut into chunks, of which only one may store.
static void updates_once(subject *k) {
  const shape sizes[] = {{3, 1, WIDTH}, {1, 5, WIDTH}, {5, 1301, WIDTH}, {1301, 5, WIDTH}};
  for (int i = 0; i < COUNT(sizes); i++) {
    resize(k, sizes[i]);
    k->threads = 7;
    k->driver = OWN_THREADS;
    expect_one_update(k);
    k->driver = PHASE_BY_PHASE;
    expect_one_update(k);
  }
}

KERNEL_TEST(batch_norm, each_forward_run_updates_once) { in_both_layouts(updates_once); }

static void keeps_its_statistics(subject *k) {
  resize(k, (shape){3, 7, WIDTH});
  run(k, NF_FORWARD);
  statistics before = running_of(k);
  k->note = "after backward";
  run(k, NF_BACKWARD);
  expect_running(k, &before, 0);

  k->note = "after a refusal";
  set_scalar(k, "p", 2);
  cr_expect_eq(try_run(k, NF_FORWARD, NULL), NF_ERROR_ARGUMENT);
  expect_running(k, &before, 0);
  set_scalar(k, "p", 0);

  k->note = "";
  for (int64_t samples = 0; samples <= 3; samples += 3) {
    resize(k, (shape){samples, 3 - samples, WIDTH});
    before = running_of(k);
    run(k, NF_FORWARD);
    expect_running(k, &before, 0);
  }
}

KERNEL_TEST(batch_norm, backward_a_refusal_and_an_empty_batch_update_nothing) {
  in_both_layouts(keeps_its_statistics);
}

static void keeps_nan_in_its_channel(subject *k) {
  resize(k, (shape){3, 37, WIDTH});
  double *x = get(k, "x");
  x[50 * WIDTH + 9] = x[WIDTH - 1] = NAN;
  set(k, "x", x);
  expect_one_update(k);
}

KERNEL_TEST(batch_norm, nan_stays_in_its_channel) { in_both_layouts(keeps_nan_in_its_channel); }

static void refuses_one_value(subject *k) {
  resize(k, (shape){1, 1, WIDTH});
  for (nf_direction direction = NF_FORWARD; direction <= NF_BACKWARD; direction++) {
    nf_error error = {""};
    cr_expect_eq(try_plan(k, direction, &(nf_plan){0}, &error), NF_ERROR_ARGUMENT);
    cr_expect(strstr(error.message, "more than one value for each channel"), "%s", error.message);
  }
}

KERNEL_TEST(batch_norm, one_value_a_channel_is_refused) { in_both_layouts(refuses_one_value); }

KERNEL_TEST(batch_norm, evaluation_only_reads_the_statistics) {
  subject *k = open_kernel("training = false, batch_norm()");
  for (int64_t rows = 1; rows < 10; rows += 6) {
    resize(k, (shape){rows, 1, WIDTH});
    statistics before = running_of(k);
    run(k, NF_FORWARD);
    expect_normalized_by(k, &before);
    expect_running(k, &before, 0);
  }
}
