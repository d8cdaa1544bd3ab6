// Every code of every narrow format, loaded; and every rounding boundary, stored from both sides.
#include NF_ISA_HEADER

#include "formats.h"

TestSuite(conversions, .init = require_instruction_set);

static void check_load(const format *f, uint32_t code, int at) {
  elements in = {{0}};
  set_code(f, &in, at, code);
  float want = f->value(code);
  CHECK(same(lane(f->load(&in, LANES), at), want), "%s %#x", f->name, code);
  CHECK(same(lane(f->load(&in, at + 1), at), want), "%s %#x, ending a part", f->name, code);
  CHECK(same(lane(f->load((char *)&in + at * f->size, ONE), LANES - 1 - at), want), "%s %#x alone",
        f->name, code);
}

Test(conversions, every_code_loads_exactly) {
  for (const format *f = formats; f < formats + FORMAT_COUNT; f++)
    for (uint32_t code = 0; f->load && f->size < 4 && code < 1u << 8 * f->size; code++)
      check_load(f, code, (int)((code + code / LANES) % LANES));
}

static void check_store(int dtype, float x, float want, int at) {
  const format *f = &formats[dtype];
  vec a = in_lane(at, x, 1);
  elements out;
  f->store(&out, a, LANES);
  float got = value_at(f, &out, at);
  CHECK(same(got, want), "%s of %a: %a, not %a", f->name, x, got, want);
  CHECK(LANES == 1 || value_at(f, &out, at ^ 1) == 1, "%s of %a spilled over", f->name, x);
  if (dtype == F16) CHECK(same(lane(v_round_f16(a), at), want), "v_round_f16 of %a", x);
  if (dtype == F8E4M3) CHECK(same(lane(v_round_f8e4m3(a), at), want), "v_round_f8e4m3 of %a", x);
  if (dtype != BF16) return;
  CHECK(same(lane(v_round_bf16(a), at), want), "v_round_bf16 of %a", x);
  if (!isnan(x)) CHECK(same(lane(v_round_quiet_bf16(a), at), want), "v_round_quiet_bf16 of %a", x);
  float normalized = lane(v_round_normalized_bf16(a), at);
  CHECK(isinf(x) || normalized == want || (isnan(x) && isnan(normalized)),
        "v_round_normalized_bf16 of %a", x);
  v_store_rounded_bf16(out.u16, v_round_bf16(a));
  CHECK(same(value_at(f, &out, at), want), "v_store_rounded_bf16 of %a", x);
}

static void check_both_signs(int dtype, float x, float want, int at) {
  check_store(dtype, x, want, at);
  check_store(dtype, -x, -want, at);
}

// Walks up the finite codes. Whatever rounds past the last one must give `overflow`.
static void check_rounding(int dtype, int exponent_bits, int fraction_bits, float overflow) {
  float (*value)(uint32_t) = formats[dtype].value;
  for (uint32_t code = 0; isfinite(value(code)); code++) {
    float below = value(code), above = isfinite(value(code + 1)) ? value(code + 1) : overflow;
    float tie = (float)((below + finite_value(code + 1, exponent_bits, fraction_bits)) / 2);
    int at = (int)((code + code / LANES) % LANES);
    check_both_signs(dtype, below, below, at);
    check_both_signs(dtype, nextafterf(below, INFINITY), below, at);
    check_both_signs(dtype, nextafterf(below, 0), below, at);
    check_both_signs(dtype, nextafterf(tie, 0), below, at);
    check_both_signs(dtype, tie, code % 2 ? above : below, at);
    check_both_signs(dtype, nextafterf(tie, INFINITY), above, at);
  }
  for (int power = 1 + (1 << (exponent_bits - 1)); power < 128; power++)
    check_both_signs(dtype, ldexpf(1.3f, power), overflow, power % LANES);
  check_both_signs(dtype, FLT_MAX, overflow, 0);
  check_both_signs(dtype, INFINITY, overflow, 0);
}

Test(conversions, f16_rounds_to_nearest_even) { check_rounding(F16, 5, 10, INFINITY); }
Test(conversions, bf16_rounds_to_nearest_even) { check_rounding(BF16, 8, 7, INFINITY); }
Test(conversions, f8e4m3_rounds_to_nearest_even_and_saturates) {
  check_rounding(F8E4M3, 4, 3, 448);
}
Test(conversions, f8e5m2_rounds_to_nearest_even_and_saturates) {
  check_rounding(F8E5M2, 5, 2, 57344);
}

Test(conversions, f8e8m0_holds_every_power_of_two_and_nan) {
  for (int code = 0; code < 256 + SPECIAL_COUNT; code++) {
    float x = code < 255 ? ldexpf(1, code - 127) : special(code - 255);
    if (code >= 255 && !isnan(x)) continue;
    uint8_t all[LANES], one[2] = {0, 0x5a};
    v_store_f8e8m0(all, in_lane(code % LANES, x, 1));
    v_store_f8e8m0_one(one, v_splat(x));
    int want = isnan(x) ? 255 : code;
    for (int i = 0; i < LANES; i++)
      CHECK(all[i] == (i == code % LANES ? want : 127), "%a gives %#x in lane %d", x, all[i], i);
    CHECK(one[0] == want && one[1] == 0x5a, "%a alone gives %#x", x, one[0]);
  }
}

Test(conversions, i8_rounds_to_nearest_even_and_saturates) {
  for (int below = -128; below < 127; below++) {
    float tie = (float)below + 0.5f, low = (float)below, high = (float)(below + 1);
    int at = (below + 128) % LANES;
    check_store(I8, low, low, at);
    check_store(I8, nextafterf(tie, -INFINITY), low, at);
    check_store(I8, tie, below % 2 ? high : low, at);
    check_store(I8, nextafterf(tie, INFINITY), high, at);
  }
  const float large[] = {127.5f, 128.5f, 255, 256, 32768, 65536, 0x1p31f, 0x1p32f, INFINITY};
  for (int i = 0; i < COUNT(large); i++) {
    check_store(I8, large[i], 127, i % LANES);
    check_store(I8, -large[i], -128, i % LANES);
  }
}

// Truncation turns a payload in the low bits into infinity, and rounding carries out of a full one.
// Every upper half, with the lower halves at which rounding changes.
Test(conversions, the_quiet_bf16_store_is_the_plain_one_but_for_signalling_nans) {
  const uint32_t lower_halves[] = {0, 0x7fff, 0x8000, 0x8001, 0xffff};
  for (uint32_t upper = 0; upper < 0x10000; upper++)
    for (int i = 0; i < COUNT(lower_halves); i++) {
      float value = nf_from_bits(upper << 16 | lower_halves[i]);
      if (isnan(value) && !(upper & 0x40)) continue;
      uint16_t plain[LANES], quiet[LANES];
      v_store_bf16(plain, v_splat(value));
      v_store_quiet_bf16(quiet, v_splat(value));
      bool is_nan = (quiet[0] & 0x7fff) > 0x7f80;
      CHECK(isnan(value) ? is_nan : memcmp(plain, quiet, sizeof plain) == 0, "%a", value);
    }
}

Test(conversions, every_kind_of_nan_survives) {
  for (int bit = 0; bit < 23; bit++) {
    const uint32_t payloads[] = {1u << bit, (2u << bit) - 1, 0x800000 - (1u << bit)};
    for (int i = 0; i < 2 * COUNT(payloads); i++) {
      float nan = nf_from_bits((i % 2 ? NF_SIGN_BIT : 0) | NF_EXPONENT_BITS | payloads[i / 2]);
      check_store(F16, nan, NAN, bit % LANES);
      check_store(BF16, nan, NAN, bit % LANES);
      check_store(F8E4M3, nan, NAN, bit % LANES);
      check_store(F8E5M2, nan, NAN, bit % LANES);
      check_store(I8, nan, 0, bit % LANES);
    }
  }
}
