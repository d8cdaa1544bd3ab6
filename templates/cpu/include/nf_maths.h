// Elementary functions, written once for every instruction set. Include it after the set's header.
//
// Each holds over the whole f32 range, with or without fused multiply-add. Unless it says otherwise
// its relative error is under 4e-7, or its absolute error under 2^-125. A lane's result never
// depends on another lane. The polynomials are minimax fits, rounded to f32 a coefficient at a
// time; the error beside each is the fit's alone.
#ifndef NF_MATHS_H
#define NF_MATHS_H

// A kernel with very many calls sets this to NF_OUTLINE, or it would take minutes to compile.
#ifndef NF_MATHS
#define NF_MATHS NF_INLINE
#endif

// ln 2 in two parts. The first is short, so its product with an exponent is exact.
#define NF_LN2_HIGH 0x1.62e4p-1f
#define NF_LN2_LOW 1.4286068e-6f

// Added to a small number, this rounds it to an integer, which appears in the sum's low bits.
#define NF_ROUNDER 0x1.8p23f

NF_INLINE vec v_infinity(void) { return v_from_bits(i_splat(NF_EXPONENT_BITS)); }
NF_INLINE vec v_horner(vec p, vec x, float next) { return v_fma(p, x, v_splat(next)); }
NF_INLINE vec v_clamp(vec x, float low, float high) {
  return v_at_most(v_at_least(x, v_splat(low)), v_splat(high));
}

NF_INLINE vec v_rsqrt(vec x) { return v_div(v_splat(1.0f), v_sqrt(x)); }

// ---- Division with a rest

NF_COLD void nf_far_rests(float *a, const float *b) {
  for (int i = 0; i < LANES; i++) a[i] = nf_fmod(a[i], b[i]);
}

// C's fmod, which is exact. Below 2^23 a rounded quotient is at most 1 too large, and a fused
// multiply-add, which every target of several lanes has, takes its multiple off with no error.
NF_INLINE vec v_fmod(vec a, vec b) {
  if (LANES == 1) return v_splat(nf_fmod(v_lane0(a), v_lane0(b)));
  vec size = v_abs(a), step = v_abs(b), quotient = v_floor(v_div(size, step));
  vec rest = v_fnma(quotient, step, size);
  if (NF_UNLIKELY(v_any(v_or(v_le(v_splat(0x1p23f), quotient), v_ne(rest, rest))))) {
    float as[LANES], bs[LANES];
    v_store_f32(as, a), v_store_f32(bs, b);
    nf_far_rests(as, bs);
    return v_load_f32(as);
  }
  return v_copysign(v_add(rest, v_where_else_zero(v_lt(rest, v_splat(0.0f)), step)), a);
}

// The exact rest with the sign of b, rounded once.
NF_MATHS vec v_mod(vec a, vec b) {
  vec rest = v_fmod(a, b);
  return v_where(v_lt(v_xor_bits(rest, v_sign_bit(b)), v_splat(0.0f)), v_add(rest, b), rest);
}

// A quotient that is whole only by being rounded up leaves at least half of b as its rest. Past
// 2^24, where not every whole number is an f32, it is left as it was rounded.
NF_MATHS vec v_floordiv(vec a, vec b) {
  vec quotient = v_div(a, b), whole = v_floor(quotient), rest = v_abs(v_mod(a, b));
  mask over = v_and(v_eq(whole, quotient), v_not(v_lt(rest, v_sub(v_abs(b), rest))));
  over = v_and(over, v_le(v_abs(whole), v_splat(0x1p24f)));
  return v_where(over, v_sub(whole, v_splat(1.0f)), whole);
}

// ---- Exponentials

// e^y = 2 * scale * e^rest, with |rest| <= ln(2) / 2. The factor 2 keeps `scale` finite for as long
// as e^y is. It is 0 from y = -87 to -87.6, and infinite from 89.1 to 89.7; y must go no further.
typedef struct {
  vec scale, rest;
} nf_exp_parts;

// Splits y = sign * x. The sign, 1 or -1, folds into the multiply-adds and costs nothing.
NF_INLINE nf_exp_parts v_exp_parts(vec x, float sign) {
  vec rounder = v_splat(NF_ROUNDER + 126); // The low bits become the biased exponent of `scale`.
  vec rounded = v_fma(x, v_splat(sign * 1.442695f), rounder), n = v_sub(rounded, rounder);
  vec rest = v_fma(n, v_splat(-NF_LN2_HIGH), sign > 0 ? x : v_neg(x));
  rest = v_fma(n, v_splat(-NF_LN2_LOW), rest);
  const nf_exp_parts parts = {v_from_bits(i_shl(v_bits(rounded), 23)), rest};
  return parts;
}

// 2 e^r for |r| <= ln(2) / 2: relative error 9.2e-8.
NF_INLINE vec v_twice_exp_near_zero(vec r) {
  vec p = v_horner(v_splat(0.016579302f), r, 0.0837964f);
  p = v_horner(p, r, 0.33335298f);
  p = v_horner(p, r, 0.99998295f);
  p = v_horner(p, r, 1.9999994f);
  return v_horner(p, r, 2.0f);
}

#ifndef NF_OWN_EXP
// Never subnormal: results below 2^-125.5 are 0.
NF_MATHS vec v_exp(vec x) {
  nf_exp_parts e = v_exp_parts(v_clamp(x, -87.5f, 89.5f), 1);
  return v_mul(v_twice_exp_near_zero(e.rest), e.scale);
}
#endif

#ifndef NF_OWN_SIGMOID
// Subnormal, and so slow on some processors, only from x = -87.3 to -89.1.
NF_MATHS vec v_sigmoid(vec x) {
  vec one = v_splat(1.0f);
  nf_exp_parts e = v_exp_parts(v_clamp(x, -89.5f, 87.5f), -1);
  return v_div(one, v_fma(v_twice_exp_near_zero(e.rest), e.scale, one));
}

// For use as a factor: relative error 5e-7 * (1 - ln(result) / 2), and 0 below 2^-123. It
// writes e^-x as 2^n times a quotient of quadratics, whose division a sigmoid has anyway.
NF_MATHS vec v_short_sigmoid(vec x) {
  x = v_clamp(x, -88.7f, 88.0f); // where 2^n becomes infinite, and 0
  vec rounder = v_splat(NF_ROUNDER + 127), rounded = v_fma(x, v_splat(-1.442695f), rounder);
  vec r = v_fma(v_sub(rounded, rounder), v_splat(0.6931472f), x);
  // e^-r for |r| <= ln(2) / 2: relative error 4.4e-7.
  vec below = v_horner(v_add(r, v_splat(6.0150414f)), r, 12.030158f);
  vec above = v_fma(r, v_splat(-2 * 6.0150414f), below);
  return v_div(below, v_fma(above, v_from_bits(i_shl(v_bits(rounded), 23)), below));
}
#endif

// (e^x - 1) / 2 for -87 <= x <= 89.
NF_INLINE vec v_half_expm1(vec x) {
  nf_exp_parts e = v_exp_parts(x, 1);
  // (e^r - 1) / r for |r| <= ln(2) / 2: relative error 1.4e-8.
  vec p = v_horner(v_splat(0.0013870675f), e.rest, 0.008366265f);
  p = v_horner(p, e.rest, 0.041667435f);
  p = v_horner(p, e.rest, 0.16666546f);
  p = v_horner(p, e.rest, 0.49999997f);
  p = v_horner(p, e.rest, 1.0f);
  return v_fma(v_mul(p, e.rest), e.scale, v_sub(e.scale, v_splat(0.5f)));
}

NF_MATHS vec v_expm1(vec x) {
  vec half = v_half_expm1(v_clamp(x, -20.0f, 89.0f));
  return v_copysign(v_add(half, half), x);
}

// With h = (e^-2|x| - 1) / 2, tanh |x| is -h / (1 + h).
NF_MATHS vec v_tanh(vec x) {
  vec half = v_half_expm1(v_mul(v_at_most(v_abs(x), v_splat(10.0f)), v_splat(-2.0f)));
  return v_copysign(v_div(half, v_add(half, v_splat(1.0f))), x);
}

// erf a = 1 - e^(ln erfc a), which expm1 keeps accurate down to 0.
NF_MATHS vec v_erf(vec x) {
  vec a = v_at_most(v_abs(x), v_splat(4.0f));
  // ln(erfc a) / a for 0 <= a <= 4: relative error in erf 5.2e-8.
  vec p = v_horner(v_splat(-3.4819648e-5f), a, 0.0003435139f);
  p = v_horner(p, a, -0.0011614542f);
  p = v_horner(p, a, -0.00030922037f);
  p = v_horner(p, a, 0.019379932f);
  p = v_horner(p, a, -0.10282924f);
  p = v_horner(p, a, -0.63661516f);
  p = v_horner(p, a, -1.1283792f);
  vec half = v_half_expm1(v_mul(p, a));
  return v_copysign(v_add(half, half), x);
}

// The standard normal distribution function, to an absolute 2e-7, and exactly 0 or 1 beyond 5.45.
// The tail's fourth root is smooth enough for a short polynomial, so no exponential is needed.
NF_MATHS vec v_normal_cdf(vec x) {
  vec a = v_at_most(v_abs(x), v_splat(5.45f)), half = v_splat(0.5f);
  // P(|X| > a)^(1/4) for 0 <= a <= 5.45: absolute error in the result 7e-8.
  vec p = v_horner(v_splat(-4.011379e-6f), a, 6.903792e-5f);
  p = v_horner(p, a, -0.0003633613f);
  p = v_horner(p, a, -4.7573612e-5f);
  p = v_horner(p, a, 0.0045213033f);
  p = v_horner(p, a, 0.0055246684f);
  p = v_horner(p, a, -0.05969435f);
  p = v_horner(p, a, -0.19947049f);
  p = v_horner(p, a, 1.0f);
  vec root = v_mul(p, p), within = v_fnma(root, root, v_splat(1.0f));
  return v_fma(within, v_xor_bits(half, v_sign_bit(x)), half);
}

#ifndef NF_OWN_NORMAL_PDF
// Its derivative: relative error 5e-7 * (1 - ln(result) / 2), and exactly 0 beyond 13.25.
NF_MATHS vec v_normal_pdf(vec x) {
  vec square = v_at_most(v_mul(x, x), v_splat(176.0f)), rate = v_splat(-0.72134751f);
  vec rounder = v_splat(NF_ROUNDER + 127), rounded = v_fma(square, rate, rounder);
  vec f = v_fma(square, rate, v_sub(rounder, rounded));
  // 2^f / sqrt(2 pi) for |f| <= 1 / 2: relative error 7.5e-8.
  vec p = v_horner(v_splat(0.0005296547f), f, 0.0038599828f);
  p = v_horner(p, f, 0.022144143f);
  p = v_horner(p, f, 0.09583439f);
  p = v_horner(p, f, 0.27652565f);
  p = v_horner(p, f, 0.3989423f);
  return v_mul(p, v_from_bits(i_shl(v_bits(rounded), 23)));
}
#endif

// ---- Logarithms and powers

// ln(x * 2^shift) for a positive, normal x.
NF_INLINE vec v_log_of_normal(vec x, vec shift) {
  // x = 2^n * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  ivec exponent = i_sar(i_sub(v_bits(x), v_bits(v_splat(0.70710677f))), 23);
  vec f = v_sub(v_from_bits(i_sub(v_bits(x), i_shl(exponent, 23))), v_splat(1.0f));
  vec n = v_add(v_from_int(exponent), shift);
  // (ln(1 + f) - f) / f^2 on that range: relative error in the logarithm 4.2e-9.
  vec p = v_horner(v_splat(-0.0762317f), f, 0.12914729f);
  p = v_horner(p, f, -0.132475f);
  p = v_horner(p, f, 0.14180596f);
  p = v_horner(p, f, -0.1660843f);
  p = v_horner(p, f, 0.20002013f);
  p = v_horner(p, f, -0.2500161f);
  p = v_horner(p, f, 0.33333325f);
  p = v_horner(p, f, -0.49999988f);
  vec small = v_fma(v_mul(p, f), f, v_mul(n, v_splat(NF_LN2_LOW)));
  return v_add(small, v_fma(n, v_splat(NF_LN2_HIGH), f));
}

// `log` where x is positive and finite, and ln x elsewhere.
NF_INLINE vec v_log_at_edges(vec x, vec log) {
  vec zero = v_splat(0.0f);
  log = v_where(v_lt(x, v_infinity()), log, x);
  return v_nan_where(v_lt(x, zero), v_where(v_eq(x, zero), v_neg(v_infinity()), log));
}

NF_MATHS vec v_log(vec x) {
  // A subnormal's bits count units of 2^-149.
  mask subnormal = v_lt(x, v_splat(0x1p-126f));
  vec normal = v_where(subnormal, v_from_int(v_bits(x)), x);
  vec shift = v_where_else_zero(subnormal, v_splat(-149.0f));
  return v_log_at_edges(x, v_log_of_normal(normal, shift));
}

// What rounding takes from 1 + x goes back in through the derivative.
NF_MATHS vec v_log1p(vec x) {
  vec one = v_splat(1.0f), sum = v_add(one, x), lost = v_sub(x, v_sub(sum, one));
  vec log = v_add(v_log_of_normal(sum, v_splat(0.0f)), v_div(lost, sum));
  return v_copysign(v_log_at_edges(sum, log), x);
}

// Relative error 2e-7 * (2 + |b ln a|). The special cases are those of C's powf.
NF_MATHS vec v_pow(vec a, vec b) {
  vec zero = v_splat(0.0f), one = v_splat(1.0f), half_b = v_mul(b, v_splat(0.5f));
  vec y = v_where(v_eq(v_abs(a), one), one, v_exp(v_mul(b, v_log(v_abs(a)))));
  mask whole = v_eq(v_floor(b), b), odd = v_and(whole, v_ne(v_floor(half_b), half_b));
  y = v_xor_bits(y, v_sign_bit(v_where_else_zero(odd, a)));
  mask finite_negative = v_and(v_lt(a, zero), v_lt(v_neg(v_infinity()), a));
  return v_where(v_eq(b, zero), one, v_nan_where(v_and(finite_negative, v_not(whole)), y));
}

// ---- Trigonometry

// Up to here, the multiples of pi / 2 that v_sine subtracts are exact.
#define NF_SINE_LIMIT 8192.0f

NF_COLD void nf_far_sines(float *y, const float *x, int quarter_turns) {
  for (int i = 0; i < LANES; i++)
    if (x[i] > NF_SINE_LIMIT || x[i] < -NF_SINE_LIMIT)
      y[i] = (float)(quarter_turns ? nf_libm_cos(x[i]) : nf_libm_sin(x[i]));
}

// sin(x + quarter_turns * pi / 2), for 0 or 1 turns. Away from x = 0 the error is absolute: 2e-7.
NF_INLINE vec v_sine(vec x, int quarter_turns) {
  vec rounder = v_splat(NF_ROUNDER + (float)quarter_turns);
  vec rounded = v_fma(x, v_splat(0.63661975f), rounder), n = v_sub(rounded, rounder);
  vec r = v_fnma(n, v_splat(0x1.92p0f), x);
  r = v_fnma(n, v_splat(0x1.fb4p-12f), r);
  r = v_fnma(n, v_splat(7.54979e-8f), r);
  vec square = v_mul(r, r);
  // sin(r) / r and cos(r) for |r| <= pi / 4: errors 4.2e-9 and 1.1e-10.
  vec sine = v_horner(v_splat(-0.00019507846f), square, 0.008332106f);
  sine = v_horner(sine, square, -0.16666654f);
  sine = v_horner(sine, square, 1.0f);
  vec cosine = v_horner(v_splat(2.4430661e-5f), square, -0.0013887301f);
  cosine = v_horner(cosine, square, 0.041666646f);
  cosine = v_horner(cosine, square, -0.5f);
  cosine = v_horner(cosine, square, 1.0f);
  // The quadrant's low bit picks the polynomial and its high bit the sign.
  ivec quadrant = v_bits(rounded);
  mask even = v_eq(v_from_int(i_and(quadrant, i_splat(1))), v_splat(0.0f));
  vec y = v_xor_bits(v_where(even, v_mul(sine, r), cosine), i_shl(i_shr(quadrant, 1), 31));
  if (NF_UNLIKELY(v_any(v_lt(v_splat(NF_SINE_LIMIT), v_abs(x))))) {
    float xs[LANES], ys[LANES];
    v_store_f32(xs, x), v_store_f32(ys, y);
    nf_far_sines(ys, xs, quarter_turns);
    y = v_load_f32(ys);
  }
  return y;
}

NF_MATHS vec v_sin(vec x) { return v_sine(x, 0); }
NF_MATHS vec v_cos(vec x) { return v_sine(x, 1); }

// Beyond 1, atan a = pi / 2 - atan(1 / a). The cap keeps 1 / a^2 from becoming subnormal.
NF_MATHS vec v_atan(vec x) {
  vec one = v_splat(1.0f), a = v_at_most(v_abs(x), v_splat(0x1p30f));
  vec t = v_div(v_at_most(a, one), v_at_least(a, one)), square = v_mul(t, t);
  // atan(t) / t for 0 <= t <= 1: relative error 1.1e-7.
  vec p = v_horner(v_splat(-0.004823059f), square, 0.024736002f);
  p = v_horner(p, square, -0.06020597f);
  p = v_horner(p, square, 0.09968682f);
  p = v_horner(p, square, -0.14041407f);
  p = v_horner(p, square, 0.19974229f);
  p = v_horner(p, square, -0.33332393f);
  p = v_horner(p, square, 1.0f);
  vec angle = v_sub(v_where_else_zero(v_lt(one, a), v_splat(1.5707964f)), v_mul(p, t));
  return v_copysign(angle, x);
}

#endif
