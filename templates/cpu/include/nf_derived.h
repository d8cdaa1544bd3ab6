// The primitives that are written once, on top of an instruction set's own. Each instruction
// set's header ends by including this one. An NF_OWN_* macro says that it has a shorter way.
#ifndef NF_DERIVED_H
#define NF_DERIVED_H

// ---- Signs, extremes and rounding

NF_INLINE ivec v_sign_bit(vec a) { return i_and(v_bits(a), i_splat(NF_SIGN_BIT)); }
NF_INLINE vec v_xor_bits(vec a, ivec bits) { return v_from_bits(i_xor(v_bits(a), bits)); }
NF_INLINE vec v_abs(vec a) { return v_from_bits(i_and(v_bits(a), i_splat(~NF_SIGN_BIT))); }
NF_INLINE vec v_copysign(vec a, vec b) { return v_xor_bits(v_abs(a), v_sign_bit(b)); }

// NaN if either side is.
NF_INLINE vec v_min(vec a, vec b) { return v_nan_where(v_either_nan(a, b), v_at_most(a, b)); }
NF_INLINE vec v_max(vec a, vec b) { return v_nan_where(v_either_nan(a, b), v_at_least(a, b)); }

// The larger magnitude, given that `absmax` is one already. As integers, NaNs are the largest.
NF_INLINE vec v_absmax(vec absmax, vec a) {
  return v_from_bits(i_max(v_bits(absmax), v_bits(v_abs(a))));
}
NF_INLINE float v_absmax_of(vec a) { return nf_from_bits(i_max_of(v_bits(v_abs(a)))); }

// As integers, negative numbers are in reverse order unless their other bits are turned over.
NF_INLINE ivec i_ordered(ivec bits) { return i_xor(bits, i_shr(i_sar(bits, 31), 1)); }
NF_INLINE float v_max_of(vec a) {
  ivec largest = i_ordered(i_splat(i_max_of(i_ordered(v_bits(a)))));
  return v_any(v_ne(a, a)) ? nf_from_bits(0xffffffff) : v_lane0(v_from_bits(largest));
}

NF_INLINE vec v_binade(vec a) {
  return v_nan_where(v_ne(a, a), v_from_bits(i_and(v_bits(a), i_splat(NF_EXPONENT_BITS))));
}

// a * unit, for a unit that is the same in all lanes and nearly always 1.
NF_INLINE vec v_rescale(vec a, vec unit) {
  return NF_UNLIKELY(nf_bits(v_lane0(unit)) != nf_bits(1)) ? v_mul(a, unit) : a;
}

// Lanes from n on become +0.
NF_INLINE vec v_first(vec a, int n) { return v_where_else_zero(v_lanes_below(n), a); }

#if !defined(NF_HARDWARE_FORMS) && !defined(NF_OWN_ROUND_BF16)
// Rounds to bf16 and stays f32.
NF_INLINE vec v_round_bf16(vec a) { return v_from_bf16(v_to_bf16(a)); }
#endif

#ifndef NF_OWN_ROUND_QUIET_BF16
// The same for the result of arithmetic, which is never a signalling NaN.
NF_INLINE vec v_round_quiet_bf16(vec a) { return v_round_bf16(a); }
#endif

#ifdef NF_HARDWARE_FORMS
#define v_round_normalized_bf16 v_round_bf16
#else
// The same for a value that is not infinite, and whose sign does not matter if it rounds to zero.
// The product takes off a / 2^16, rounded to a's last place with ties to even, which is 8 bits.
NF_INLINE vec v_round_normalized_bf16(vec a) {
  return v_mul(v_sub(a, v_mul(a, v_splat(1 - 0x1p-16f))), v_splat(0x1p16f));
}
#endif

// ---- 8-bit formats, to and from sign-extended bytes

// An 8-bit float with the given fraction width and exponent bias, read as if all were finite.
NF_INLINE vec v_from_finite_f8(ivec bytes, int fraction, int bias) {
  ivec code = i_and(bytes, i_splat(0x7f));
  vec normal = v_from_bits(i_add(i_shl(code, 23 - fraction), i_splat((127 - bias) << 23)));
  vec count = v_from_int(code), unit = v_from_bits(i_splat((128 - bias - fraction) << 23));
  vec size = v_where(v_lt(count, v_splat((float)(1 << fraction))), v_mul(count, unit), normal);
  return v_xor_bits(size, i_and(bytes, i_splat(NF_SIGN_BIT)));
}

// The code that would be 480 is the only NaN, and there is no infinity.
NF_INLINE vec v_from_f8e4m3(ivec bytes) {
  vec a = v_from_finite_f8(bytes, 3, 7);
  return v_nan_where(v_eq(v_abs(a), v_splat(480.0f)), a);
}

// The top exponent holds infinities and NaNs, as f32's does.
NF_INLINE vec v_from_f8e5m2(ivec bytes) {
  vec a = v_from_finite_f8(bytes, 2, 15);
  vec special = v_from_bits(i_or(v_bits(a), i_splat(NF_EXPONENT_BITS)));
  return v_where(v_lt(v_abs(a), v_splat(0x1p16f)), a, special);
}

// The code of a magnitude in a format with the given fraction width and exponent bias. Only a NaN
// takes it past the code of `largest`, and then by far.
NF_INLINE ivec v_code_of(vec a, int fraction, int bias, float largest) {
  vec size = v_at_most(v_abs(a), v_splat(largest));
  vec least_normal = v_from_bits(i_splat((128 - bias) << 23));
  ivec binade = i_and(v_bits(v_at_least(size, least_normal)), i_splat(NF_EXPONENT_BITS));
  // So much higher up, floats are as far apart as the format's values: the sum rounds and counts.
  vec sum = v_add(size, v_from_bits(i_add(binade, i_splat((23 - fraction) << 23))));
  ivec steps = i_and(v_bits(sum), i_splat((4 << fraction) - 1));
  return i_add(i_sub(i_shr(binade, 23 - fraction), i_splat((128 - bias) << fraction)), steps);
}

NF_INLINE ivec v_to_f8(vec a, int fraction, int bias, float largest) {
  ivec code = i_min(v_code_of(a, fraction, bias, largest), i_splat(0x7f));
  return i_or(code, i_sar(v_sign_bit(a), 24));
}

// These saturate.
NF_INLINE ivec v_to_f8e4m3(vec a) { return v_to_f8(a, 3, 7, 448.0f); }
NF_INLINE ivec v_to_f8e5m2(vec a) { return v_to_f8(a, 2, 15, 57344.0f); }
NF_INLINE vec v_round_f8e4m3(vec a) { return v_from_f8e4m3(v_to_f8e4m3(a)); }

// For a power of two, or NaN.
NF_INLINE ivec v_to_f8e8m0(vec a) { return i_sar(i_shl(v_bits(a), 1), 24); }

// In the low four bits. NaN gives 0.
NF_INLINE ivec v_to_f4e2m1(vec a) {
  a = v_where_else_zero(v_eq(a, a), a);
  return i_or(v_code_of(a, 1, 1, 6.0f), i_shr(v_sign_bit(a), 28));
}

// NaN gives 0. The store saturates at the low end.
NF_INLINE ivec v_to_i8(vec a) {
  return i_nearest(v_where_else_zero(v_eq(a, a), v_at_most(a, v_splat(127.0f))));
}

#ifndef NF_OWN_BYTE_PARTS
// Few instruction sets can mask bytes, so parts go through a buffer. `volatile` keeps the
// copy from becoming a call, which would cost the loop around it its registers.
NF_INLINE void nf_copy_part(void *to, const void *from, int n) {
  for (int i = 0; i < n; i++) ((volatile char *)to)[i] = ((const char *)from)[i];
}

NF_INLINE ivec i_load_bytes_part(const void *p, int n) {
  int8_t bytes[LANES] = {0};
  nf_copy_part(bytes, p, n);
  return i_load_bytes(bytes);
}

NF_INLINE void i_store_bytes_part(void *p, ivec a, int n) {
  int8_t bytes[LANES];
  i_store_bytes(bytes, a);
  nf_copy_part(p, bytes, n);
}
#endif

NF_INLINE ivec i_load_byte(const void *p) { return i_splat((uint32_t)(*(const int8_t *)p)); }
NF_INLINE void i_store_byte(uint8_t *p, ivec a) { *p = (uint8_t)nf_bits(v_lane0(v_from_bits(a))); }

// ---- Loads and stores by dtype: a whole vec, its first n lanes, or one element
// The instruction set supplies the forms missing here, because it has a shorter way.

#ifndef NF_OWN_LANE_MOVES
// For a buffer that only these two touch, so that its elements may lie in any order.
NF_INLINE vec v_load_lanes(const float *p) { return v_load_f32(p); }
NF_INLINE void v_store_lanes(float *p, vec a) { v_store_f32(p, a); }
#endif

NF_INLINE vec v_load_f32_one(const float *p) { return v_splat(*p); }
NF_INLINE void v_store_f32_one(float *p, vec a) { *p = v_lane0(a); }

NF_INLINE vec v_load_f16_part(const uint16_t *p, int n) { return v_from_f16(h_load_part(p, n)); }
NF_INLINE vec v_load_f16_one(const uint16_t *p) { return v_from_f16(h_splat(*p)); }
NF_INLINE void v_store_f16_part(uint16_t *p, vec a, int n) { h_store_part(p, v_to_f16(a), n); }
NF_INLINE void v_store_f16_one(uint16_t *p, vec a) { *p = h_lane0(v_to_f16(a)); }

NF_INLINE vec v_load_bf16_part(const uint16_t *p, int n) { return v_from_bf16(h_load_part(p, n)); }
NF_INLINE vec v_load_bf16_one(const uint16_t *p) { return v_from_bits(i_shl(i_splat(*p), 16)); }
NF_INLINE void v_store_bf16(uint16_t *p, vec a) { h_store(p, v_to_bf16(a)); }
NF_INLINE void v_store_bf16_part(uint16_t *p, vec a, int n) { h_store_part(p, v_to_bf16(a), n); }
NF_INLINE void v_store_bf16_one(uint16_t *p, vec a) { *p = h_lane0(v_to_bf16(a)); }

// For the result of arithmetic, which is never a signalling NaN.
NF_INLINE void v_store_quiet_bf16(uint16_t *p, vec a) { h_store(p, v_to_quiet_bf16(a)); }

// For a value that came from v_round_bf16 or a bf16 load.
NF_INLINE void v_store_rounded_bf16(uint16_t *p, vec a) { h_store(p, v_to_rounded_bf16(a)); }

NF_INLINE vec v_load_u16_part(const uint16_t *p, int n) { return v_from_u16(h_load_part(p, n)); }
NF_INLINE vec v_load_u16_one(const uint16_t *p) { return v_splat((float)*p); }

NF_INLINE void v_store_i8(int8_t *p, vec a) { i_store_bytes(p, v_to_i8(a)); }
NF_INLINE void v_store_i8_part(int8_t *p, vec a, int n) { i_store_bytes_part(p, v_to_i8(a), n); }
NF_INLINE void v_store_i8_one(int8_t *p, vec a) { v_store_i8_part(p, a, 1); }

NF_INLINE vec v_load_f8e4m3(const uint8_t *p) { return v_from_f8e4m3(i_load_bytes(p)); }
NF_INLINE vec v_load_f8e4m3_part(const uint8_t *p, int n) {
  return v_from_f8e4m3(i_load_bytes_part(p, n));
}
NF_INLINE vec v_load_f8e4m3_one(const uint8_t *p) { return v_from_f8e4m3(i_load_byte(p)); }
NF_INLINE void v_store_f8e4m3(uint8_t *p, vec a) { i_store_bytes(p, v_to_f8e4m3(a)); }
NF_INLINE void v_store_f8e4m3_part(uint8_t *p, vec a, int n) {
  i_store_bytes_part(p, v_to_f8e4m3(a), n);
}
NF_INLINE void v_store_f8e4m3_one(uint8_t *p, vec a) { i_store_byte(p, v_to_f8e4m3(a)); }

NF_INLINE vec v_load_f8e5m2(const uint8_t *p) { return v_from_f8e5m2(i_load_bytes(p)); }
NF_INLINE vec v_load_f8e5m2_part(const uint8_t *p, int n) {
  return v_from_f8e5m2(i_load_bytes_part(p, n));
}
NF_INLINE vec v_load_f8e5m2_one(const uint8_t *p) { return v_from_f8e5m2(i_load_byte(p)); }
NF_INLINE void v_store_f8e5m2(uint8_t *p, vec a) { i_store_bytes(p, v_to_f8e5m2(a)); }
NF_INLINE void v_store_f8e5m2_part(uint8_t *p, vec a, int n) {
  i_store_bytes_part(p, v_to_f8e5m2(a), n);
}

NF_INLINE void v_store_f8e8m0(uint8_t *p, vec a) { i_store_bytes(p, v_to_f8e8m0(a)); }
NF_INLINE void v_store_f8e8m0_one(uint8_t *p, vec a) { i_store_byte(p, v_to_f8e8m0(a)); }

#endif
