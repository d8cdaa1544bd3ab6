// The part of nf_avx2.h that knows which element is in which lane: formats, memory and sums.
//
// A module of bf16 data may define NF_PAIRED_LANES. The first register then has the even elements
// and the second the odd ones, so that bf16 widens and narrows with no shuffle, while other formats
// take four. No result depends on the order.
#ifndef NF_AVX2_MEMORY_H
#define NF_AVX2_MEMORY_H

// ---- The order of lanes

#ifdef NF_PAIRED_LANES
#define YMM_FIRST_ELEMENTS 0, 2, 4, 6, 8, 10, 12, 14
#define YMM_LAST_ELEMENTS 1, 3, 5, 7, 9, 11, 13, 15

// From the order in memory, and back to it.
NF_INLINE vec ymm_exchange_halves(vec a) {
  return (vec){__builtin_ia32_vperm2f128_ps256(a.lo, a.hi, 0x20),
               __builtin_ia32_vperm2f128_ps256(a.lo, a.hi, 0x31)};
}
NF_INLINE vec ymm_arrange(vec a) {
  a = ymm_exchange_halves(a);
  return (vec){__builtin_ia32_shufps256(a.lo, a.hi, 0x88),
               __builtin_ia32_shufps256(a.lo, a.hi, 0xdd)};
}
NF_INLINE vec ymm_restore(vec a) {
  return ymm_exchange_halves(
      (vec){(f32x8)ymm_shuffle(u32x8, a.lo, a.hi, 0, 8, 1, 9, 4, 12, 5, 13),
            (f32x8)ymm_shuffle(u32x8, a.lo, a.hi, 2, 10, 3, 11, 6, 14, 7, 15)});
}

// The halfwords of sixteen floats share a register, in an order that ymm_mix undoes.
NF_INLINE hvec ymm_mix(hvec h) { return h; }
NF_INLINE vec ymm_from_upper(hvec mixed) {
  return (vec){(f32x8)((u32x8)mixed << 16), (f32x8)((u32x8)mixed & 0xffff0000)};
}

NF_INLINE hvec ymm_alternate(u32x8 even, u32x8 odd) {
  return (hvec)ymm_shuffle(hvec, even, odd, 0, 17, 2, 19, 4, 21, 6, 23, 8, 25, 10, 27, 12, 29, 14,
                           31);
}
NF_INLINE hvec ymm_lower(vec a) { return ymm_alternate((u32x8)a.lo, (u32x8)a.hi << 16); }
NF_INLINE hvec ymm_upper(vec a) { return ymm_alternate((u32x8)a.lo >> 16, (u32x8)a.hi); }
NF_INLINE hvec ymm_narrow_mask(mask m) { return ymm_alternate((u32x8)m.lo, (u32x8)m.hi); }
NF_INLINE hvec v_to_rounded_bf16(vec a) { return (hvec)((u32x8)a.lo >> 16 | (u32x8)a.hi); }
#else
#define YMM_FIRST_ELEMENTS 0, 1, 2, 3, 4, 5, 6, 7
#define YMM_LAST_ELEMENTS 8, 9, 10, 11, 12, 13, 14, 15

NF_INLINE vec ymm_arrange(vec a) { return a; }
NF_INLINE vec ymm_restore(vec a) { return a; }

// Packs work within 128-bit halves, which leaves the middle quarters swapped.
NF_INLINE hvec ymm_mix(hvec h) { return (hvec)__builtin_ia32_permdi256((i64x4)h, 0xd8); }
NF_INLINE vec ymm_from_upper(hvec mixed) {
  hvec zero = {0};
  hvec lo =
      ymm_shuffle(hvec, zero, mixed, 0, 16, 1, 17, 2, 18, 3, 19, 8, 24, 9, 25, 10, 26, 11, 27);
  hvec hi =
      ymm_shuffle(hvec, zero, mixed, 4, 20, 5, 21, 6, 22, 7, 23, 12, 28, 13, 29, 14, 30, 15, 31);
  return (vec){(f32x8)lo, (f32x8)hi};
}

NF_INLINE i8x32 ymm_lower_first(f32x8 a) {
  const i8x32 picks = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15,
                       0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
  return __builtin_ia32_pshufb256((i8x32)a, picks);
}
NF_INLINE hvec ymm_lower(vec a) {
  return (hvec)ymm_shuffle(i64x4, ymm_lower_first(a.lo), ymm_lower_first(a.hi), 0, 4, 2, 6);
}
NF_INLINE hvec ymm_upper(vec a) {
  return (hvec)ymm_shuffle(i64x4, ymm_lower_first(a.lo), ymm_lower_first(a.hi), 1, 5, 3, 7);
}
NF_INLINE hvec ymm_narrow_mask(mask m) { return (hvec)__builtin_ia32_packssdw256(m.lo, m.hi); }
NF_INLINE hvec v_to_rounded_bf16(vec a) {
  ivec upper = i_shr(v_bits(a), 16);
  return ymm_mix((hvec)__builtin_ia32_packusdw256((i32x8)upper.lo, (i32x8)upper.hi));
}
#endif

NF_INLINE mask v_lanes_below(int n) {
  return (mask){(i32x8){YMM_FIRST_ELEMENTS} < n, (i32x8){YMM_LAST_ELEMENTS} < n};
}

// For masked moves, which are in the order of memory.
NF_INLINE i32x8 ymm_below(int n) { return (i32x8){0, 1, 2, 3, 4, 5, 6, 7} < n; }

// ---- 16-bit formats

NF_INLINE hvec h_splat(uint16_t x) { return (hvec){0} + x; }
NF_INLINE uint16_t h_lane0(hvec h) { return h[0]; }
NF_INLINE vec v_from_f16(hvec h) {
  return ymm_arrange((vec){ymm_from_f16(ymm_low(h)), ymm_from_f16(ymm_high(h))});
}

NF_INLINE vec v_from_bf16(hvec h) { return ymm_from_upper(ymm_mix(h)); }
NF_INLINE vec v_from_u16(hvec h) { return v_from_int(i_shr(v_bits(v_from_bf16(h)), 16)); }

NF_INLINE f32x4 ymm_to_f16(f32x8 a) {
  enum { NEAREST = 0 };
  return (f32x4)__builtin_ia32_vcvtps2ph256(a, NEAREST);
}

NF_INLINE hvec v_to_f16(vec a) {
  a = ymm_restore(a);
  return (hvec)ymm_join(ymm_to_f16(a.lo), ymm_to_f16(a.hi));
}
NF_INLINE vec v_round_f16(vec a) {
  return (vec){ymm_from_f16(ymm_to_f16(a.lo)), ymm_from_f16(ymm_to_f16(a.hi))};
}

// The top bit of the lower halfword rounds up. Taking one off where the upper is even sends ties
// to even.
NF_INLINE hvec ymm_carry(vec a) { return ymm_sub_or_zero(ymm_lower(a), ~ymm_upper(a) & 1) >> 15; }

// A quiet NaN stays one unless the carry wraps it, from 0x7fff or from 0xffff.
NF_INLINE hvec ymm_to_quiet_bf16(vec a) {
  return ymm_max16(ymm_upper(a), ymm_add_saturating(ymm_upper(a), ymm_carry(a)));
}
NF_INLINE hvec ymm_to_bf16(vec a) {
  return (ymm_upper(a) + ymm_carry(a)) | ymm_narrow_mask(v_ne(a, a));
}

NF_INLINE hvec v_to_bf16(vec a) { return ymm_mix(ymm_to_bf16(a)); }
NF_INLINE hvec v_to_quiet_bf16(vec a) { return ymm_mix(ymm_to_quiet_bf16(a)); }

#define NF_OWN_ROUND_BF16
#define NF_OWN_ROUND_QUIET_BF16
NF_INLINE vec v_round_bf16(vec a) { return ymm_from_upper(ymm_to_bf16(a)); }
NF_INLINE vec v_round_quiet_bf16(vec a) { return ymm_from_upper(ymm_to_quiet_bf16(a)); }

// ---- Memory

#define NF_OWN_LANE_MOVES
NF_INLINE vec v_load_lanes(const float *p) {
  return (vec){*(const any256 *)p, *(const any256 *)(p + 8)};
}
NF_INLINE void v_store_lanes(float *p, vec a) { *(any256 *)p = a.lo, *(any256 *)(p + 8) = a.hi; }

NF_INLINE vec v_load_f32(const float *p) { return ymm_arrange(v_load_lanes(p)); }
NF_INLINE void v_store_f32(float *p, vec a) { v_store_lanes(p, ymm_restore(a)); }

NF_INLINE vec v_load_f32_part(const float *p, int n) {
  return ymm_arrange((vec){__builtin_ia32_maskloadps256((const void *)p, ymm_below(n)),
                           __builtin_ia32_maskloadps256((const void *)(p + 8), ymm_below(n - 8))});
}

// An even number of bytes under 32, a piece for each bit of the count: a masked store takes some
// processors 18 cycles.
NF_INLINE void ymm_store_first(void *to, f32x8 a, int bytes) {
  char *p = to;
  f32x4 half = ymm_low(a);
  if (bytes & 16) *(any128 *)p = half, p += 16, half = ymm_high(a);
  uint64_t rest = ((u64x2)half)[0];
  if (bytes & 8) *(any64 *)p = rest, p += 8, rest = ((u64x2)half)[1];
  if (bytes & 4) *(any32 *)p = (uint32_t)rest, p += 4, rest >>= 32;
  if (bytes & 2) *(any16 *)p = (uint16_t)rest;
}

NF_INLINE void v_store_f32_part(float *p, vec a, int n) {
  a = ymm_restore(a);
  if (n & 8) *(any256 *)p = a.lo, p += 8, a.lo = a.hi;
  ymm_store_first(p, a.lo, 4 * (n & 7));
}

NF_INLINE vec v_load_f16(const uint16_t *p) {
  return ymm_arrange(
      (vec){ymm_from_f16(*(const any128 *)p), ymm_from_f16(*(const any128 *)(p + 8))});
}

NF_INLINE void v_store_f16(uint16_t *p, vec a) {
  a = ymm_restore(a);
  *(any128 *)p = ymm_to_f16(a.lo), *(any128 *)(p + 8) = ymm_to_f16(a.hi);
}

// Spreads elements over the lanes. `first` picks the bytes of lane 0, where 0x80 makes a zero,
// and each later lane's are `step` further on.
NF_INLINE u32x8 ymm_load_spread(const void *p, uint32_t first, uint32_t step) {
  u32x8 picks = first + step * (u32x8){0, 1, 2, 3, 4, 5, 6, 7};
  return (u32x8)__builtin_ia32_pshufb256(ymm_load_twice(p), (i8x32)picks);
}

#ifdef NF_PAIRED_LANES
NF_INLINE vec v_load_bf16(const uint16_t *p) { return v_from_bf16((hvec)(*(const any256 *)p)); }
NF_INLINE vec v_load_u16(const uint16_t *p) {
  u32x8 pairs = (u32x8)(*(const any256 *)p);
  return v_from_int((ivec){pairs & 0xffff, pairs >> 16});
}
#else
NF_INLINE vec v_load_bf16(const uint16_t *p) {
  return (vec){(f32x8)ymm_load_spread(p, 0x01008080, 0x02020000),
               (f32x8)ymm_load_spread(p + 8, 0x01008080, 0x02020000)};
}

NF_INLINE vec v_load_u16(const uint16_t *p) {
  return v_from_int(
      (ivec){ymm_load_spread(p, 0x80800100, 0x0202), ymm_load_spread(p + 8, 0x80800100, 0x0202)});
}
#endif

NF_INLINE void h_store(uint16_t *p, hvec h) { *(any256 *)p = (f32x8)h; }

// Masked moves take whole pairs, so the last element goes by itself.
NF_INLINE hvec h_load_part(const uint16_t *p, int n) {
  i32x8 pairs = ymm_below(n >> 1);
  return (hvec)__builtin_ia32_maskloadps256((const void *)p, pairs) |
         (h_splat(p[n - 1]) & (hvec)~pairs);
}

NF_INLINE void h_store_part(uint16_t *p, hvec h, int n) { ymm_store_first(p, (f32x8)h, 2 * n); }

NF_INLINE ivec i_load_bytes(const void *p) {
  ivec on_top = {ymm_load_spread(p, 0x00808080, 1 << 24), ymm_load_spread(p, 0x08808080, 1 << 24)};
  return i_sar(v_bits(ymm_arrange(v_from_bits(on_top))), 24);
}

NF_INLINE f32x4 ymm_pack_bytes(ivec a) {
  i16x16 halves = __builtin_ia32_packssdw256((i32x8)a.lo, (i32x8)a.hi);
  i32x8 bytes = (i32x8)__builtin_ia32_packsswb256(halves, halves);
#ifdef NF_PAIRED_LANES
  const i64x4 alternate = {0x0703060205010400, 0, 0x0703060205010400, 0};
  bytes = (i32x8)__builtin_ia32_pshufb256((i8x32)bytes, (i8x32)alternate);
  return ymm_low(__builtin_ia32_permdi256((i64x4)bytes, 0x08));
#else
  return ymm_low(__builtin_ia32_permvarsi256(bytes, (i32x8){0, 4, 1, 5}));
#endif
}

NF_INLINE void i_store_bytes(void *p, ivec a) { *(any128 *)p = ymm_pack_bytes(a); }

NF_INLINE void h_stream(uint16_t *p, hvec h) { ymm_stream256(p, (f32x8)h); }
NF_INLINE void v_stream_f32(float *p, vec a) {
  a = ymm_restore(a);
  ymm_stream256(p, a.lo), ymm_stream256(p + 8, a.hi);
}

NF_INLINE void nf_stream_line(char *to, const char *from) {
  ymm_stream256(to, *(const any256 *)from), ymm_stream256(to + 32, *(const any256 *)(from + 32));
}

NF_INLINE void nf_stream_fence(void) { __builtin_ia32_sfence(); }

// ---- Sums in f64

NF_INLINE wide w_zero(void) { return (wide){0}; }
NF_INLINE double w_total(wide sum) {
  f64x2 pairs = (f64x2){sum[0], sum[1]} + (f64x2){sum[2], sum[3]};
  return pairs[0] + pairs[1];
}

NF_INLINE wide w_add(wide sum, vec a) {
#ifdef NF_PAIRED_LANES
  // The same additions: element i with i + 8, and then with i + 4.
  f32x4 even = ymm_low(a.lo) + ymm_high(a.lo), odd = ymm_low(a.hi) + ymm_high(a.hi);
  return sum + (ymm_widen((f32x4)ymm_shuffle(i32x4, even, odd, 0, 4, 1, 5)) +
                ymm_widen((f32x4)ymm_shuffle(i32x4, even, odd, 2, 6, 3, 7)));
#else
  f32x8 pairs = a.lo + a.hi;
  return sum + (ymm_widen(ymm_low(pairs)) + ymm_widen(ymm_high(pairs)));
#endif
}

NF_INLINE f64x4 ymm_load_doubles(const double *p) { return (f64x4)(*(const any256 *)p); }

NF_INLINE void ymm_add_into(double *p, f32x4 a) {
  *(any256 *)p = (f32x8)(ymm_load_doubles(p) + ymm_widen(a));
}

NF_INLINE f32x8 ymm_narrow(f64x4 low, f64x4 high) {
  return ymm_join(__builtin_ia32_cvtpd2ps256(low), __builtin_ia32_cvtpd2ps256(high));
}

NF_INLINE vec v_load_f64(const double *p) {
  return ymm_arrange((vec){ymm_narrow(ymm_load_doubles(p), ymm_load_doubles(p + 4)),
                           ymm_narrow(ymm_load_doubles(p + 8), ymm_load_doubles(p + 12))});
}

NF_INLINE void v_add_into(double *cells, vec a) {
  a = ymm_restore(a);
  ymm_add_into(cells, ymm_low(a.lo));
  ymm_add_into(cells + 4, ymm_high(a.lo));
  ymm_add_into(cells + 8, ymm_low(a.hi));
  ymm_add_into(cells + 12, ymm_high(a.hi));
}

NF_INLINE void d_add_into(double *to, const double *from) {
  *(any256 *)to = (f32x8)(ymm_load_doubles(to) + ymm_load_doubles(from));
}

#endif
