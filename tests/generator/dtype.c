// The storage formats: every code of the narrow ones, every tie between two codes, and the ends.
#include "generator/graph/dtype.h"

#include <criterion/criterion.h>
#include <float.h>
#include <math.h>

typedef struct {
  nf_dtype dtype;
  int fraction_bits, bias;
  int largest_code, sign_bit;
} narrow_format;

static const narrow_format narrow_formats[] = {
    {NF_F16, 10, 15, 0x7bff, 0x8000},
    {NF_BF16, 7, 127, 0x7f7f, 0x8000},
    {NF_F8E4M3, 3, 7, 0x7e, 0x80},
    {NF_F8E5M2, 2, 15, 0x7b, 0x80},
};
#define EACH_FORMAT(f)                                                                             \
  for (const narrow_format *(f) = narrow_formats; (f) < narrow_formats + 4; (f)++)

static double by_definition(const narrow_format *f, int code) {
  int exponent = code >> f->fraction_bits;
  double fraction = ldexp(code % (1 << f->fraction_bits), -f->fraction_bits);
  return exponent ? ldexp(1 + fraction, exponent - f->bias) : ldexp(fraction, 1 - f->bias);
}

static double decoded(nf_dtype dtype, int code) {
  uint16_t wide[4] = {0, (uint16_t)code};
  uint8_t narrow[8] = {0, (uint8_t)code};
  return nf_dtype_read(dtype, nf_dtype_bytes(dtype) == 2 ? (void *)wide : narrow, 1);
}

static int encoded(nf_dtype dtype, double value) {
  uint16_t wide[2] = {0};
  uint8_t narrow[2] = {0};
  nf_dtype_write(dtype, nf_dtype_bytes(dtype) == 2 ? (void *)wide : narrow, 1, value);
  return wide[1] | narrow[1];
}

static void require_goes_to(const narrow_format *f, double value, int code) {
  double wanted = by_definition(f, code);
  if (nf_dtype_round(f->dtype, value) != wanted || nf_dtype_round(f->dtype, -value) != -wanted ||
      !signbit(nf_dtype_round(f->dtype, -value)) || encoded(f->dtype, value) != code ||
      encoded(f->dtype, -value) != (code | f->sign_bit))
    cr_assert_fail("%s: %a does not go to %#x", nf_dtype_name(f->dtype), value, code);
}

Test(dtype, every_finite_code_reads_and_writes_exactly) {
  EACH_FORMAT(f) {
    for (int code = 0; code <= f->largest_code; code++) {
      double value = by_definition(f, code), negative = decoded(f->dtype, code | f->sign_bit);
      if (decoded(f->dtype, code) != value || negative != -value || !signbit(negative))
        cr_assert_fail("%s: %#x is not read as %a", nf_dtype_name(f->dtype), code, value);
      require_goes_to(f, value, code);
    }
  }
}

Test(dtype, rounds_once_to_nearest_with_ties_to_even) {
  EACH_FORMAT(f) {
    for (int code = 0; code < f->largest_code; code++) {
      double tie = (by_definition(f, code) + by_definition(f, code + 1)) / 2;
      require_goes_to(f, nextafter(tie, 0), code);
      require_goes_to(f, tie, code + code % 2);
      require_goes_to(f, nextafter(tie, INFINITY), code + 1);
    }
  }
}

Test(dtype, overflows_from_the_last_tie_unless_it_saturates) {
  EACH_FORMAT(f) {
    double tie = (by_definition(f, f->largest_code) + by_definition(f, f->largest_code + 1)) / 2;
    require_goes_to(f, nextafter(tie, 0), f->largest_code);
    double past = f->dtype == NF_F8E4M3 ? 448 : INFINITY;
    const double large[] = {tie, 2 * tie, DBL_MAX, INFINITY};
    for (int i = 0; i < 4; i++) {
      cr_expect_eq(nf_dtype_round(f->dtype, large[i]), past);
      cr_expect_eq(decoded(f->dtype, encoded(f->dtype, -large[i])), -past);
    }
  }
}

Test(dtype, nan_survives) {
  EACH_FORMAT(f) {
    cr_expect(isnan(nf_dtype_round(f->dtype, NAN)));
    cr_expect(isnan(decoded(f->dtype, encoded(f->dtype, NAN))));
    for (int code = f->largest_code + (f->dtype == NF_F8E4M3 ? 1 : 2); code < f->sign_bit; code++)
      if (!isnan(decoded(f->dtype, code)) || !isnan(decoded(f->dtype, code | f->sign_bit)))
        cr_assert_fail("%s: %#x is not NaN", nf_dtype_name(f->dtype), code);
  }
}

Test(dtype, f32_rounds_as_a_cast_does) {
  const double fractions[] = {1, 1 + 0x1p-24, 1 + 0x3p-24, 1 + 0x1p-24 + 0x1p-52, 1.1, 2 - 0x1p-25};
  for (int exponent = -155; exponent <= 130; exponent++)
    for (int i = 0; i < 6; i++) {
      double value = ldexp(fractions[i], exponent);
      if (nf_dtype_round(NF_F32, value) != (float)value) cr_assert_fail("%a", value);
    }
}

Test(dtype, int8_saturates_and_has_zero_for_nan) {
  const double cases[][2] = {{0.5, 0},     {1.5, 2},     {-2.5, -2},      {126.6, 127},
                             {127.5, 127}, {-300, -128}, {INFINITY, 127}, {NAN, 0}};
  for (int i = 0; i < 8; i++)
    cr_expect_eq(decoded(NF_I8, encoded(NF_I8, cases[i][0])), cases[i][1], "%g", cases[i][0]);
}

Test(dtype, f8e8m0_is_a_power_of_two_or_nan) {
  for (int code = 0; code < 255; code++)
    if (decoded(NF_F8E8M0, code) != ldexp(1, code - 127)) cr_assert_fail("%#x", code);
  cr_expect(isnan(decoded(NF_F8E8M0, 255)));
}

Test(dtype, f4e2m1_has_the_first_of_two_values_in_the_low_half) {
  const double sizes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  for (int code = 0; code < 16; code++) {
    const uint8_t bytes[] = {0, (uint8_t)(code | (code ^ 8) << 4)};
    double value = code < 8 ? sizes[code] : -sizes[code - 8];
    cr_expect_eq(nf_dtype_read(NF_F4E2M1X2, bytes, 2), value);
    cr_expect_eq(nf_dtype_read(NF_F4E2M1X2, bytes, 3), -value);
  }
  for (int code = 0; code < 7; code++)
    cr_expect_eq(nf_dtype_round(NF_F4E2M1X2, (sizes[code] + sizes[code + 1]) / 2),
                 sizes[code + code % 2]);
  cr_expect_eq(nf_dtype_round(NF_F4E2M1X2, -INFINITY), -6);
  cr_expect_eq(nf_dtype_round(NF_F4E2M1X2, NAN), 0);
}
