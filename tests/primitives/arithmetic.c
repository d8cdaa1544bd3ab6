// Arithmetic, masks and reductions, lane by lane against plain C.
#include NF_ISA_HEADER

#include "nf_kernel.h"
#include "support.h"

TestSuite(arithmetic, .init = require_instruction_set);

// Calls `check` on every pair of special values, in a lane that moves along.
static void for_special_pairs(void (*check)(float a, float b, vec va, vec vb, int at)) {
  for (int i = 0; i < SPECIAL_COUNT; i++)
    for (int j = 0; j < SPECIAL_COUNT; j++) {
      int at = (i + j) % LANES;
      check(special(i), special(j), in_lane(at, special(i), 5), in_lane(at, special(j), 7), at);
    }
}

#define CHECK_LANE(actual, expected)                                                               \
  CHECK(same(lane(actual, at), expected), "%s at %a, %a", #actual, a, b)

static void check_operations(float a, float b, vec va, vec vb, int at) {
  CHECK_LANE(v_add(va, vb), a + b);
  CHECK_LANE(v_sub(va, vb), a - b);
  CHECK_LANE(v_mul(va, vb), a * b);
  CHECK_LANE(v_div(va, vb), a / b);
  CHECK_LANE(v_neg(va), nf_from_bits(nf_bits(a) ^ NF_SIGN_BIT));
  CHECK_LANE(v_abs(va), fabsf(a));
  CHECK_LANE(v_sqrt(va), sqrtf(a));
  CHECK_LANE(v_floor(va), floorf(a));
  CHECK_LANE(v_copysign(va, vb), copysignf(a, b));
  CHECK_LANE(v_splat(a), a);
}

Test(arithmetic, operations_follow_ieee) { for_special_pairs(check_operations); }

static void check_extremes(float a, float b, vec va, vec vb, int at) {
  bool nan = isnan(a) || isnan(b);
  float least = nan ? NAN : b < a ? b : a, most = nan ? NAN : b > a ? b : a;
  float absmax = nan ? NAN : fmaxf(fabsf(a), fabsf(b));
  CHECK_LANE(v_min(va, vb), least);
  CHECK_LANE(v_max(va, vb), most);
  CHECK_LANE(v_absmax(v_abs(va), vb), absmax);
  CHECK(same(v_absmax_of(in_lane(at, a, -0.0f)), fabsf(a)), "v_absmax_of %a in lane %d", a, at);
  if (isnan(b)) return;
  CHECK_LANE(v_at_most(va, vb), least);
  CHECK_LANE(v_at_least(va, vb), most);
}

Test(arithmetic, extremes_keep_nan) { for_special_pairs(check_extremes); }

static void check_largest(float a, float b, vec va, vec vb, int at) {
  (void)va, (void)vb;
  float want = LANES == 1 ? a : isnan(a) || isnan(b) ? NAN : fmaxf(a, b);
  float got = v_max_of(in_lane(at, a, b));
  CHECK(got == want || same(got, want), "%a in lane %d among %a gives %a", a, at, b, got);
}

Test(arithmetic, the_largest_lane_is_found_whatever_the_signs) { for_special_pairs(check_largest); }

Test(arithmetic, a_binade_is_the_power_of_two_at_or_below_a_magnitude) {
  for (int i = 0; i < SPECIAL_COUNT; i++) {
    float a = special(i), want = isnormal(a) ? ldexpf(1, ilogbf(a)) : isfinite(a) ? 0 : fabsf(a);
    CHECK(same(lane(v_binade(in_lane(i % LANES, a, 3)), i % LANES), want), "%a", a);
  }
  for (int power = -126; power < 128; power++) {
    float least = ldexpf(1, power);
    CHECK(lane(v_binade(v_splat(least)), 0) == least, "2^%d", power);
    CHECK(lane(v_binade(v_splat(-0x1.fffffep0f * least)), 0) == least, "below 2^%d", power + 1);
  }
}

Test(arithmetic, counting_rounds_each_lane_once) {
  for (int power = 5; power < 40; power++)
    for (int64_t first = (INT64_C(1) << power) - 32, end = first + 300; first < end; first++)
      for (int at = 0; at < LANES; at++)
        CHECK(lane(v_count_from(first), at) == (float)(first + at), "%.0f + %d", (double)first, at);
}

static vec truth(mask m) { return v_where(m, v_splat(1), v_splat(0)); }

static void check_masks(float a, float b, vec va, vec vb, int at) {
  CHECK_LANE(truth(v_lt(va, vb)), a < b);
  CHECK_LANE(truth(v_le(va, vb)), a <= b);
  CHECK_LANE(truth(v_eq(va, vb)), a == b);
  CHECK_LANE(truth(v_ne(va, vb)), a != b);
  CHECK_LANE(truth(v_not(v_lt(va, vb))), !(a < b));
  CHECK_LANE(truth(v_and(v_le(va, vb), v_ne(va, vb))), a < b);
  CHECK_LANE(truth(v_or(v_lt(va, vb), v_eq(va, vb))), a <= b);
  CHECK_LANE(v_where(v_lt(va, vb), va, vb), a < b ? a : b);
  CHECK_LANE(v_where_else_zero(v_lt(va, vb), va), a < b ? a : 0.0f);
  CHECK_LANE(v_zero_where(v_ne(va, vb), vb), a != b ? 0.0f : b);
  CHECK(v_any(v_eq(va, vb)) == (a == b), "v_any in lane %d", at);
}

Test(arithmetic, masks_select_whole_values) { for_special_pairs(check_masks); }

Test(arithmetic, multiply_adds_have_the_right_signs) {
  for (int at = 0; at < LANES; at++) {
    vec a = in_lane(at, 3, 0), b = in_lane(at, 5, 0), c = in_lane(at, 7, 0);
    cr_assert_eq(lane(v_fma(a, b, c), at), 22);
    cr_assert_eq(lane(v_fms(a, b, c), at), 8);
    cr_assert_eq(lane(v_fnma(a, b, c), at), -8);
  }
}

Test(arithmetic, first_zeroes_the_other_lanes) {
  for (int n = 0; n <= LANES; n++)
    for (int at = 0; at < LANES; at++)
      CHECK(same(lane(v_first(v_splat(-NAN), n), at), at < n ? NAN : 0.0f), "lane %d of %d", at, n);
}

Test(arithmetic, wide_sums_keep_what_f32_would_drop) {
  wide sum = w_add(w_zero(), v_splat(0x1p40f));
  for (int at = 0; at < LANES; at++) sum = w_add(sum, in_lane(at, (float)(1 << at % 20), 0));
  double expected = 0x1p40 * LANES;
  for (int at = 0; at < LANES; at++) expected += 1 << at % 20;
  cr_assert_eq(w_total(sum), expected);
}

Test(arithmetic, square_root_of_a_double) {
  cr_assert_eq(nf_sqrt(0x1p600), 0x1p300);
  cr_assert(isnan(nf_sqrt(-1)));
}
