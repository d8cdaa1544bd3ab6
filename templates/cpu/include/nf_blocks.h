// Quantising in blocks. Include it after nf_kernel.h.
#ifndef NF_BLOCKS_H
#define NF_BLOCKS_H

// The largest magnitude in some vectors, or NaN.
NF_INLINE float nf_absmax_of_all(const vec *vectors, int count) {
  vec largest = v_abs(vectors[0]);
  NF_UNROLL
  for (int i = 1; i < count; i++) largest = v_absmax(largest, vectors[i]);
  return v_absmax_of(largest);
}

// Values of four bits are first stored as a byte each.
NF_INLINE void v_store_f4e2m1_codes(uint8_t *codes, vec a) { i_store_bytes(codes, v_to_f4e2m1(a)); }

// From the two codes in each halfword to one byte, with its sign extended.
NF_INLINE ivec i_packed(vec pairs) {
  ivec bits = i_nearest(pairs);
  return i_sar(i_shl(i_or(bits, i_shr(bits, 4)), 24), 24);
}

NF_INLINE void nf_pack_codes(uint8_t *to, const uint16_t *pairs, int count) {
  const int part = count % LANES, whole = count - part;
  for (int i = 0; i < whole; i += LANES) i_store_bytes(to + i, i_packed(v_load_u16(pairs + i)));
  if (part) i_store_bytes_part(to + whole, i_packed(v_load_u16_part(pairs + whole, part)), part);
}

#endif
