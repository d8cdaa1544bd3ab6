// The steps that pair one channel with another: rope and glu.
#include "fixture.h"

typedef struct {
  int64_t groups, members, dim;
  bool interleaved;
  const char *ids; // their dtype, or null if the tables are not indexed
} rotation;

// Pairs that fill whole vectors, and pairs that straddle them and leave channels over.
static const rotation rotations[] = {
    {2, 64, 64, false, "i64"}, {3, 26, 20, true, "i32"}, {3, 27, 22, false, NULL}};

static subject *open_rope(const rotation *r) {
  subject *k = open_kernel(
      text("backward = true, %s rope { groups = %d, interleaved = %s, indexed = %s, %s }",
           r->ids ? text("dtypes = { position_ids = '%s' },", r->ids) : "", (int)r->groups,
           r->interleaved ? "true" : "false", r->ids ? "true" : "false",
           r->dim < r->members ? text("dim = %d", (int)r->dim) : ""));
  resize(k, (shape){2, 7, r->groups * r->members});
  return k;
}

// `sense` is 1 for the rotation, and -1 for its transpose.
static const double *rotated(subject *k, const rotation *r, const char *name, double sense) {
  const double *cosines = get(k, "cos"), *sines = get(k, "sin");
  const double *ids = r->ids ? get(k, "position_ids") : NULL;
  double length = ids ? (double)scalar_of(k, "table_length").u64 : 0, *values = get(k, name);
  for (int64_t head = 0; head < count_of(k, name) / r->members; head++) {
    double *v = values + head * r->members;
    int64_t row = head / r->groups, half = r->dim / 2;
    if (ids && (ids[row] < 0 || ids[row] >= length)) {
      for (int64_t i = 0; i < r->members; i++) v[i] = NAN;
      continue;
    }
    for (int64_t pair = 0; pair < half; pair++) {
      int64_t at = (ids ? (int64_t)ids[row] : row) * half + pair;
      int64_t i = r->interleaved ? 2 * pair : pair, j = i + (r->interleaved ? 1 : half);
      double a = v[i], b = v[j];
      v[i] = a * cosines[at] - sense * b * sines[at];
      v[j] = sense * a * sines[at] + b * cosines[at];
    }
  }
  return values;
}

static void expect_rotation(subject *k, const rotation *r) {
  const double *y = rotated(k, r, "x", 1);
  run(k, NF_FORWARD);
  expect_values(k, "y", y, count_of(k, "y"), 1e-6);
  expect_untouched_gaps(k);
}

KERNEL_TEST(pairs, rope_rotates_and_keeps_nan_in_its_pair) {
  for (const rotation *r = rotations; r < rotations + COUNT(rotations); r++) {
    subject *k = open_rope(r);
    double *x = get(k, "x");
    x[r->members - 1] = x[4 * r->members] = NAN;
    set(k, "x", x);
    expect_rotation(k, r);
    run(k, NF_BACKWARD);
    expect_values(k, "grad_x", rotated(k, r, "grad_y", -1), count_of(k, "x"), 1e-6);
  }
}

// The tables first end against a page that faults, and then begin against one.
KERNEL_TEST(pairs, an_id_outside_the_table_gives_nan_and_reads_nothing) {
  for (const rotation *r = rotations; r->ids; r++) {
    subject *k = open_rope(r);
    if (strcmp(r->ids, "i32") == 0)
      fill_cyclic(k, "position_ids",
                  LIST(0, -1, TABLE_ROWS - 1, TABLE_ROWS, INT32_MIN, 3, INT32_MAX));
    else // the low halves of the large ones are good ids
      fill_cyclic(k, "position_ids",
                  LIST(0, -1, TABLE_ROWS - 1, TABLE_ROWS, -0x1p63, 3, 0x1p32 + 1, 0x1p62));
    expect_rotation(k, r);
    move(k, "cos", NULL, 0);
    move(k, "sin", NULL, 0);
    expect_rotation(k, r);
    run(k, NF_BACKWARD);
    for (uint64_t length = 0; length <= 3; length += 3) {
      set_counter(k, "table_length", length);
      expect_rotation(k, r);
    }
  }
}

// As vLLM runs it: on the keys of a packed QKV, with cosines and sines in the halves of one table.
KERNEL_TEST(pairs, rope_in_place_on_a_slice) {
  for (const rotation *r = rotations; r < rotations + COUNT(rotations); r++) {
    subject *k = open_rope(r);
    int64_t width = r->groups * r->members, positions = k->extent[NF_POSITION];
    const nf_strides packed = {3 * width * positions, 3 * width, 1};
    const nf_strides table = {r->dim * positions, r->dim, 1};
    move(k, "x", &packed, width);
    move_into(k, "y", "x", &packed, 0);
    move_with_room(k, "cos", &table, r->dim / 2);
    move_into(k, "sin", "cos", &table, r->dim / 2);
    expect_rotation(k, r);
  }
}

static void expect_reglu(const char *settings) {
  enum { HALF = 42 };
  subject *k = open_kernel(text("backward = true, %s, glu(relu)", settings));
  resize(k, (shape){2, 19, HALF});
  int64_t count = count_of(k, "y");
  const double *x = get(k, "x"), *grad_y = get(k, "grad_y");
  double *y = doubles(count), *grad_x = doubles(2 * count);
  for (int64_t i = 0; i < count; i++) {
    int64_t gate = i + i / HALF * HALF, up = gate + HALF;
    if (x[gate] <= 0) continue;
    y[i] = round_to(NF_F32, x[gate] * x[up]);
    grad_x[gate] = round_to(NF_F32, grad_y[i] * x[up]);
    grad_x[up] = round_to(NF_F32, grad_y[i] * x[gate]);
  }
  run_both(k);
  expect_values(k, "y", y, count, 0);
  expect_values(k, "grad_x", grad_x, 2 * count, 0);
  expect_untouched_gaps(k);
}

KERNEL_TEST(pairs, glu_gates_the_second_half_by_the_first) {
  expect_reglu("layout = 'channels_last'");
  expect_reglu("layout = 'channels_first', groups = 3");
}
