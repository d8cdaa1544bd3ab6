// A thread's vector of WIDTH elements on its way between memory and lanes. One that is whole and
// aligned moves in accesses of up to 16 bytes; any other, an element at a time, to the same effect.
#ifndef NF_VECTORS_H
#define NF_VECTORS_H

// Elements as they lie in memory.
template <typename T> struct alignas(sizeof(T) * WIDTH < 16 ? sizeof(T) * WIDTH : 16) nf_vector {
  enum { WORDS = sizeof(T) * WIDTH / 4, PER_WORD = 4 / sizeof(T), BITS = 8 * sizeof(T) };
  uint32_t word[WORDS];
};

template <int BYTES> struct nf_unsigned;
template <> struct nf_unsigned<1> { typedef uint8_t type; };
template <> struct nf_unsigned<2> { typedef uint16_t type; };
template <> struct nf_unsigned<4> { typedef uint32_t type; };

// How many of a vector's elements lie before the end of its line; 0 or less for none.
template <typename T> NF_INLINE int nf_count(T left) { return left < WIDTH ? (int)left : WIDTH; }

// How many elements lie between `p` and the aligned vector that holds it.
template <typename T> NF_INLINE int nf_skew(const T *p) {
  return (uint32_t)(uintptr_t)p % alignof(nf_vector<T>) / sizeof(T);
}

template <typename T> NF_INLINE bool nf_moves_whole(const T *p, int count) {
  return count == WIDTH && (uintptr_t)p % alignof(nf_vector<T>) == 0;
}

// CONSTANT promises that the kernel never writes there, so the load may pass its stores.
template <bool CONSTANT, typename T> NF_INLINE T nf_read(const T *p) {
  return CONSTANT ? __ldg(p) : *p;
}

// For a vector that is aligned, and whole unless `count` is 0 or less.
template <bool CONSTANT, typename T> NF_INLINE nf_vector<T> nf_load_aligned(const T *p, int count) {
  typedef nf_vector<T> vector;
  vector a = {};
  if (count <= 0) return a;
  if constexpr (vector::WORDS >= 4) {
    NF_UNROLL
    for (int i = 0; i < vector::WORDS; i += 4) {
      const uint4 four = nf_read<CONSTANT>((const uint4 *)p + i / 4);
      a.word[i] = four.x, a.word[i + 1] = four.y, a.word[i + 2] = four.z, a.word[i + 3] = four.w;
    }
  } else if constexpr (vector::WORDS == 2) {
    const uint2 two = nf_read<CONSTANT>((const uint2 *)p);
    a.word[0] = two.x, a.word[1] = two.y;
  } else {
    a.word[0] = nf_read<CONSTANT>((const uint32_t *)p);
  }
  return a;
}

template <bool CONSTANT, typename T> NF_INLINE nf_vector<T> nf_load(const T *p, int count) {
  typedef nf_vector<T> vector;
  if (!NF_UNLIKELY(!nf_moves_whole(p, count))) return nf_load_aligned<CONSTANT>(p, WIDTH);
  const auto *elements = (const typename nf_unsigned<sizeof(T)>::type *)p;
  vector a = {};
  NF_UNROLL
  for (int i = 0; i < WIDTH; i++)
    if (i < count)
      a.word[i / vector::PER_WORD] |= (uint32_t)nf_read<CONSTANT>(elements + i)
                                      << i % vector::PER_WORD * vector::BITS;
  return a;
}

// `inside` promises that the vectors before and after this one may be read too. A misaligned
// vector is then cut from the two aligned ones that it overlaps.
template <typename T> NF_INLINE nf_vector<T> nf_load_across(const T *p, int count, bool inside) {
  if constexpr (nf_vector<T>::WORDS == 4) {
    const uint32_t offset = (uintptr_t)p % 16;
    if (inside && offset) {
      const uint4 *const below = (const uint4 *)((const char *)p - offset);
      const uint4 low = below[0], high = below[1];
      uint32_t words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
      NF_UNROLL
      for (int i = 0; i < 6; i++) words[i] = offset & 8 ? words[i + 2] : words[i];
      NF_UNROLL
      for (int i = 0; i < 5; i++) words[i] = offset & 4 ? words[i + 1] : words[i];
      nf_vector<T> a;
      NF_UNROLL
      for (int i = 0; i < 4; i++)
        a.word[i] = sizeof(T) == 4 ? words[i] : __funnelshift_r(words[i], words[i + 1], 8 * offset);
      return a;
    }
  }
  return nf_load<false>(p, count);
}

template <typename T> NF_INLINE uint32_t nf_element(const nf_vector<T> &a, int lane) {
  return a.word[lane / nf_vector<T>::PER_WORD] >>
         lane % nf_vector<T>::PER_WORD * nf_vector<T>::BITS;
}

// These are spelt in PTX, or the compiler merges them with the narrow stores.
template <typename T> NF_INLINE void nf_store_aligned(T *p, const nf_vector<T> &a) {
  const uint32_t *const w = a.word;
  const uint64_t at = __cvta_generic_to_global(p);
  if constexpr (nf_vector<T>::WORDS >= 4) {
    NF_UNROLL
    for (int i = 0; i < nf_vector<T>::WORDS; i += 4)
      asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(at + 4 * i), "r"(w[i]),
                   "r"(w[i + 1]), "r"(w[i + 2]), "r"(w[i + 3])
                   : "memory");
  } else if constexpr (nf_vector<T>::WORDS == 2) {
    asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(at), "r"(w[0]), "r"(w[1]) : "memory");
  } else {
    asm volatile("st.global.b32 [%0], %1;" ::"l"(at), "r"(w[0]) : "memory");
  }
}

template <typename T> NF_INLINE void nf_store(T *p, const nf_vector<T> &a, int count) {
  typedef typename nf_unsigned<sizeof(T)>::type element;
  if (nf_moves_whole(p, count)) return nf_store_aligned(p, a);
  NF_UNROLL
  for (int i = 0; i < WIDTH; i++)
    if (i < count) ((element *)p)[i] = (element)nf_element(a, i);
}

// Asks for the line that holds `p` to be brought to the second-level cache.
NF_INLINE void nf_prefetch(const void *p) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(p)));
}

// ---- From a vector to one lane, and from all the lanes to a vector

NF_INLINE vec v_lane_f32(const nf_vector<float> &a, int lane) { return nf_from_bits(a.word[lane]); }
NF_INLINE vec v_lane_f16(const nf_vector<uint16_t> &a, int lane) {
  return v_from_f16((uint16_t)nf_element(a, lane));
}
NF_INLINE vec v_lane_bf16(const nf_vector<uint16_t> &a, int lane) {
  return nf_from_bits(nf_element(a, lane) << 16);
}
NF_INLINE vec v_lane_f8e4m3(const nf_vector<uint8_t> &a, int lane) {
  return v_from_f8e4m3((ivec)(int8_t)nf_element(a, lane));
}
NF_INLINE vec v_lane_f8e5m2(const nf_vector<uint8_t> &a, int lane) {
  return v_from_f8e5m2((ivec)(int8_t)nf_element(a, lane));
}

// `word` makes each word of a vector from the lanes that it holds.
template <typename T, typename F>
NF_INLINE nf_vector<T> nf_vector_by(const vec (&lanes)[WIDTH], F word) {
  nf_vector<T> a;
  NF_UNROLL
  for (int i = 0; i < nf_vector<T>::WORDS; i++)
    a.word[i] = word(lanes + i * nf_vector<T>::PER_WORD);
  return a;
}

NF_INLINE uint32_t nf_four_bytes(ivec a, ivec b, ivec c, ivec d) {
  return __byte_perm(__byte_perm(a, b, 0x40), __byte_perm(c, d, 0x40), 0x5410);
}

// The conversion saturates, and gives 0 for NaN.
NF_INLINE ivec nf_to_i8(vec a) {
  ivec byte;
  asm("cvt.rni.sat.s8.f32 %0, %1;" : "=r"(byte) : "f"(a));
  return byte;
}

NF_INLINE nf_vector<float> nf_vector_f32(const vec (&lanes)[WIDTH]) {
  return nf_vector_by<float>(lanes, [](const vec *v) { return nf_bits(v[0]); });
}
NF_INLINE nf_vector<uint16_t> nf_vector_f16(const vec (&lanes)[WIDTH]) {
  return nf_vector_by<uint16_t>(lanes, [](const vec *v) { return nf_pair_f16(v[0], v[1]); });
}
NF_INLINE nf_vector<uint16_t> nf_vector_bf16(const vec (&lanes)[WIDTH]) {
  return nf_vector_by<uint16_t>(lanes, [](const vec *v) { return nf_pair_bf16(v[0], v[1]); });
}
NF_INLINE nf_vector<uint16_t> nf_vector_u16(const vec (&lanes)[WIDTH]) {
  return nf_vector_by<uint16_t>(lanes,
                                [](const vec *v) { return (uint32_t)v[0] | (uint32_t)v[1] << 16; });
}
NF_INLINE nf_vector<int8_t> nf_vector_i8(const vec (&lanes)[WIDTH]) {
  return nf_vector_by<int8_t>(lanes, [](const vec *v) {
    return nf_four_bytes(nf_to_i8(v[0]), nf_to_i8(v[1]), nf_to_i8(v[2]), nf_to_i8(v[3]));
  });
}
NF_INLINE nf_vector<uint8_t> nf_vector_f8e4m3(const vec (&lanes)[WIDTH]) {
  return nf_vector_by<uint8_t>(lanes, [](const vec *v) {
    return nf_four_bytes(v_to_f8e4m3(v[0]), v_to_f8e4m3(v[1]), v_to_f8e4m3(v[2]),
                         v_to_f8e4m3(v[3]));
  });
}

NF_INLINE nf_vector<uint8_t> nf_vector_f8e5m2(const vec (&lanes)[WIDTH]) {
  return nf_vector_by<uint8_t>(lanes, [](const vec *v) {
    return nf_four_bytes(v_to_f8e5m2(v[0]), v_to_f8e5m2(v[1]), v_to_f8e5m2(v[2]),
                         v_to_f8e5m2(v[3]));
  });
}

// For a whole vector of 8, which makes one word.
NF_INLINE void nf_store_f4e2m1(uint8_t *p, const vec (&lanes)[WIDTH], bool aligned) {
  uint32_t word = 0;
  NF_UNROLL
  for (int lane = 0; lane < WIDTH; lane++) word |= v_to_f4e2m1(lanes[lane]) << 4 * lane;
  if (aligned || (uintptr_t)p % 4 == 0) {
    asm volatile("st.global.b32 [%0], %1;" ::"l"(__cvta_generic_to_global(p)), "r"(word)
                 : "memory");
    return;
  }
  NF_UNROLL
  for (int i = 0; i < 4; i++) p[i] = (uint8_t)(word >> 8 * i);
}

NF_INLINE void nf_accumulate(float *totals, vec (&lanes)[WIDTH], int count) {
  const nf_vector<float> before = nf_load<false>(totals, count);
  NF_UNROLL
  for (int lane = 0; lane < WIDTH; lane++) lanes[lane] += v_lane_f32(before, lane);
  nf_store(totals, nf_vector_f32(lanes), count);
}

#endif
