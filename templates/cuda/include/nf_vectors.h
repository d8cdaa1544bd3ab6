// A thread's vector of WIDTH elements on its way between memory and lanes. One that is whole and
// aligned moves in accesses of up to 16 bytes; any other, an element at a time, to the same effect.
#ifndef NF_VECTORS_H
#define NF_VECTORS_H

// Elements as they lie in memory.
template <typename T> struct alignas(sizeof(T) * WIDTH < 16 ? sizeof(T) * WIDTH : 16) nf_pack {
  enum { WORDS = sizeof(T) * WIDTH / 4, PER_WORD = 4 / sizeof(T), BITS = 8 * sizeof(T) };
  uint32_t word[WORDS];
};

template <int BYTES> struct nf_unsigned;
template <> struct nf_unsigned<1> { typedef uint8_t type; };
template <> struct nf_unsigned<2> { typedef uint16_t type; };
template <> struct nf_unsigned<4> { typedef uint32_t type; };

// How many of a vector's elements lie before the end of its line; 0 or less for none.
NF_INLINE int nf_count(int64_t left) { return left < WIDTH ? (int)left : WIDTH; }

template <typename T> NF_INLINE bool nf_moves_whole(const T *p, int count) {
  return count == WIDTH && (uintptr_t)p % alignof(nf_pack<T>) == 0;
}

// CONSTANT promises that the kernel never writes there, so the load may pass its stores.
template <bool CONSTANT, typename T> NF_INLINE T nf_read(const T *p) {
  return CONSTANT ? __ldg(p) : *p;
}

template <bool CONSTANT, typename T> NF_INLINE nf_pack<T> nf_load(const T *p, int count) {
  typedef nf_pack<T> pack;
  pack a = {};
  if (NF_UNLIKELY(!nf_moves_whole(p, count))) {
    const auto *elements = (const typename nf_unsigned<sizeof(T)>::type *)p;
    NF_UNROLL
    for (int i = 0; i < WIDTH; i++)
      if (i < count)
        a.word[i / pack::PER_WORD] |= (uint32_t)nf_read<CONSTANT>(elements + i)
                                      << i % pack::PER_WORD * pack::BITS;
  } else if constexpr (pack::WORDS >= 4) {
    NF_UNROLL
    for (int i = 0; i < pack::WORDS; i += 4) {
      const uint4 four = nf_read<CONSTANT>((const uint4 *)p + i / 4);
      a.word[i] = four.x, a.word[i + 1] = four.y, a.word[i + 2] = four.z, a.word[i + 3] = four.w;
    }
  } else if constexpr (pack::WORDS == 2) {
    const uint2 two = nf_read<CONSTANT>((const uint2 *)p);
    a.word[0] = two.x, a.word[1] = two.y;
  } else {
    a.word[0] = nf_read<CONSTANT>((const uint32_t *)p);
  }
  return a;
}

template <typename T> NF_INLINE uint32_t nf_element(const nf_pack<T> &a, int lane) {
  return a.word[lane / nf_pack<T>::PER_WORD] >> lane % nf_pack<T>::PER_WORD * nf_pack<T>::BITS;
}

// The wide stores are spelt in PTX, or the compiler merges them with the narrow ones.
template <typename T> NF_INLINE void nf_store(T *p, const nf_pack<T> &a, int count) {
  typedef typename nf_unsigned<sizeof(T)>::type element;
  if (NF_UNLIKELY(!nf_moves_whole(p, count))) {
    NF_UNROLL
    for (int i = 0; i < WIDTH; i++)
      if (i < count) ((element *)p)[i] = (element)nf_element(a, i);
  } else if constexpr (nf_pack<T>::WORDS >= 4) {
    NF_UNROLL
    for (int i = 0; i < nf_pack<T>::WORDS; i += 4)
      __stwb((uint4 *)p + i / 4,
             make_uint4(a.word[i], a.word[i + 1], a.word[i + 2], a.word[i + 3]));
  } else if constexpr (nf_pack<T>::WORDS == 2) {
    __stwb((uint2 *)p, make_uint2(a.word[0], a.word[1]));
  } else {
    __stwb((uint32_t *)p, a.word[0]);
  }
}

// ---- From a pack to one lane, and from all the lanes to a pack

NF_INLINE vec v_lane_f32(const nf_pack<float> &a, int lane) { return nf_from_bits(a.word[lane]); }
NF_INLINE vec v_lane_f16(const nf_pack<uint16_t> &a, int lane) {
  return v_from_f16((uint16_t)nf_element(a, lane));
}
NF_INLINE vec v_lane_bf16(const nf_pack<uint16_t> &a, int lane) {
  return nf_from_bits(nf_element(a, lane) << 16);
}
NF_INLINE vec v_lane_f8e4m3(const nf_pack<uint8_t> &a, int lane) {
  return v_from_f8e4m3((ivec)(int8_t)nf_element(a, lane));
}
NF_INLINE vec v_lane_f8e5m2(const nf_pack<uint8_t> &a, int lane) {
  return v_from_f8e5m2((ivec)(int8_t)nf_element(a, lane));
}

// `word` makes each word of a pack from the lanes that it holds.
template <typename T, typename F>
NF_INLINE nf_pack<T> nf_pack_by(const vec (&lanes)[WIDTH], F word) {
  nf_pack<T> a;
  NF_UNROLL
  for (int i = 0; i < nf_pack<T>::WORDS; i++) a.word[i] = word(lanes + i * nf_pack<T>::PER_WORD);
  return a;
}

NF_INLINE uint32_t nf_four_bytes(ivec a, ivec b, ivec c, ivec d) {
  return __byte_perm(__byte_perm(a, b, 0x40), __byte_perm(c, d, 0x40), 0x5410);
}

NF_INLINE ivec nf_to_i8(vec a) { return i_max(v_to_i8(a), (ivec)-128); }

NF_INLINE nf_pack<float> nf_pack_f32(const vec (&lanes)[WIDTH]) {
  return nf_pack_by<float>(lanes, [](const vec *v) { return nf_bits(v[0]); });
}
NF_INLINE nf_pack<uint16_t> nf_pack_f16(const vec (&lanes)[WIDTH]) {
  return nf_pack_by<uint16_t>(lanes, [](const vec *v) { return nf_pair_f16(v[0], v[1]); });
}
NF_INLINE nf_pack<uint16_t> nf_pack_bf16(const vec (&lanes)[WIDTH]) {
  return nf_pack_by<uint16_t>(lanes, [](const vec *v) { return nf_pair_bf16(v[0], v[1]); });
}
NF_INLINE nf_pack<int8_t> nf_pack_i8(const vec (&lanes)[WIDTH]) {
  return nf_pack_by<int8_t>(lanes, [](const vec *v) {
    return nf_four_bytes(nf_to_i8(v[0]), nf_to_i8(v[1]), nf_to_i8(v[2]), nf_to_i8(v[3]));
  });
}
NF_INLINE nf_pack<uint8_t> nf_pack_f8e4m3(const vec (&lanes)[WIDTH]) {
  return nf_pack_by<uint8_t>(lanes, [](const vec *v) {
    return nf_four_bytes(v_to_f8e4m3(v[0]), v_to_f8e4m3(v[1]), v_to_f8e4m3(v[2]),
                         v_to_f8e4m3(v[3]));
  });
}

NF_INLINE void nf_accumulate(float *totals, vec (&lanes)[WIDTH], int count) {
  const nf_pack<float> before = nf_load<false>(totals, count);
  NF_UNROLL
  for (int lane = 0; lane < WIDTH; lane++) lanes[lane] += v_lane_f32(before, lane);
  nf_store(totals, nf_pack_f32(lanes), count);
}

#endif
