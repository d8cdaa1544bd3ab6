// What every generated CUDA kernel needs around its arithmetic: its argument, its chunk, sums over
// a warp and random bits. Include it after defining BLOCK_X, BLOCK_Y, WIDTH, SLOTS and BUFFERS.
#ifndef NF_BLOCK_H
#define NF_BLOCK_H

#include "nf_vectors.h"
#include "normforge/fields.h"

// ---- What normforge/abi.h says of a kernel's argument. NVRTC cannot compile that header.

enum { NF_SAMPLE, NF_POSITION, NF_GROUP, NF_MEMBER, NF_AXIS_COUNT };
typedef int nf_axes;
enum {
  NF_SAMPLES = 1 << NF_SAMPLE,
  NF_POSITIONS = 1 << NF_POSITION,
  NF_GROUPS = 1 << NF_GROUP,
  NF_MEMBERS = 1 << NF_MEMBER,
  NF_CHANNELS = NF_GROUPS | NF_MEMBERS,
  NF_ALL_AXES = NF_SAMPLES | NF_POSITIONS | NF_CHANNELS,
};

union nf_arg {
  const void *in;
  void *out;
  float f32;
  uint64_t u64;
};

// One struct serves as both.
typedef struct nf_work {
#define NF_MEMBER_OF_ARGUMENT(type, name, extents, value) type name extents;
  NF_CUDA_ARGUMENT(NF_MEMBER_OF_ARGUMENT)
} nf_geometry;

NF_INLINE int64_t nf_product(const int64_t (&counts)[NF_AXIS_COUNT], nf_axes axes) {
  return (axes & 1 ? counts[0] : 1) * (axes & 2 ? counts[1] : 1) * (axes & 4 ? counts[2] : 1) *
         (axes & 8 ? counts[3] : 1);
}

#include "nf_common.h"

// ---- The block

enum { THREADS = BLOCK_X * BLOCK_Y, WARP = 32 };

// Blocks that take no dynamic shared memory never touch it.
extern __shared__ __align__(16) char shared_memory[];

NF_INLINE int nf_column() {
  __builtin_assume(threadIdx.x < BLOCK_X);
  return (int)threadIdx.x;
}

// The same, which the compiler must read again each time.
NF_INLINE int nf_fresh_column() {
  int x;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(x));
  __builtin_assume(x >= 0 && x < BLOCK_X);
  return x;
}

// A thread's vectors in shared memory. A vector lies in pieces of up to 16 bytes, with the same
// piece of all threads side by side, so that no two of a warp's accesses want one bank.
template <typename T> struct nf_shared_vectors {
  enum { WORDS = alignof(nf_vector<T>) / 4, PIECES = nf_vector<T>::WORDS / WORDS };
  struct alignas(4 * WORDS) piece {
    uint32_t word[WORDS];
  };

  struct place {
    piece *pieces;

    __device__ __forceinline__ void operator=(const nf_vector<T> &a) const {
      NF_UNROLL
      for (int i = 0; i < PIECES; i++) {
        piece part;
        NF_UNROLL
        for (int j = 0; j < WORDS; j++) part.word[j] = a.word[i * WORDS + j];
        pieces[i * THREADS] = part;
      }
    }

    __device__ __forceinline__ operator nf_vector<T>() const {
      nf_vector<T> a;
      NF_UNROLL
      for (int i = 0; i < PIECES; i++) {
        const piece part = pieces[i * THREADS];
        NF_UNROLL
        for (int j = 0; j < WORDS; j++) a.word[i * WORDS + j] = part.word[j];
      }
      return a;
    }
  };

  piece *own;
  __device__ nf_shared_vectors(char *memory, int thread) : own((piece *)memory + thread) {}
  __device__ place operator[](int index) const { return {own + index * PIECES * THREADS}; }
};

// A thread's totals across lines, for COUNT vectors.
template <int COUNT> struct nf_lanes_in_registers {
  vec lanes[COUNT][WIDTH];
  __device__ __forceinline__ nf_lanes_in_registers(float start) {
    NF_UNROLL
    for (int lane = 0; lane < COUNT * WIDTH; lane++) lanes[lane / WIDTH][lane % WIDTH] = start;
  }
  __device__ __forceinline__ vec *operator[](int index) { return lanes[index]; }
};

// The same, where registers have no room. The same lane of all threads lies side by side.
struct nf_lanes_in_memory {
  struct item {
    float *first;
    __device__ float &operator[](int lane) const { return first[lane * THREADS]; }
  };

  float *own;
  __device__ nf_lanes_in_memory(float *memory, int thread, int items, float start)
      : own(memory + thread) {
    NF_ROLLED
    for (int lane = 0; lane < items * WIDTH; lane++) own[lane * THREADS] = start;
  }
  __device__ item operator[](int index) const { return {own + index * WIDTH * THREADS}; }
};

// The part of `given` that a sum did not take; none once the sum is not finite.
template <typename T> NF_INLINE float nf_left_over(T given, T taken) {
  const float rest = (float)(given - taken);
  return v_abs(rest) < NF_INFINITY ? rest : 0;
}

// A vector from member `first` on, of a row that has an element for each pair among `dim`. Members
// with no pair get 0, and if a table has no such row, all get NaN.
template <typename T>
NF_INLINE nf_vector<T> nf_load_pairs(const T *row, int64_t first, int count, int64_t dim,
                                     bool interleaved, bool indexed, bool aligned) {
  typedef nf_vector<T> vector;
  const bool missing = indexed && !row;
  const int paired = missing                ? 0
                     : first + count <= dim ? count
                     : first < dim          ? (int)(dim - first)
                                            : 0;
  vector a = {};
  if (!interleaved && dim / 2 % WIDTH == 0) {
    const T *p = row + nf_pair_of(first, dim, false);
    a = aligned ? nf_load_aligned<true>(p, paired) : nf_load<true>(p, paired);
  } else {
    const auto *elements = (const typename nf_unsigned<sizeof(T)>::type *)row;
    NF_UNROLL
    for (int i = 0; i < WIDTH; i++)
      if (i < paired)
        a.word[i / vector::PER_WORD] |=
            (uint32_t)__ldg(elements + nf_pair_of(first + i, dim, interleaved))
            << i % vector::PER_WORD * vector::BITS;
  }
  NF_UNROLL
  for (int i = 0; i < vector::WORDS; i++) a.word[i] |= missing ? ~0u : 0;
  return a;
}

// ---- Chunks

NF_INLINE int nf_over_cuts(const nf_geometry *geometry, int axis, int index) {
  return __umulhi(2 * index, geometry->reciprocal[axis]) >> geometry->shift[axis];
}

NF_INLINE int64_t nf_over_cuts(const nf_geometry *geometry, int axis, int64_t index) {
  return index < geometry->cuts[axis] ? 0 : (uint64_t)index / geometry->cuts[axis];
}

// Chunks are numbered in memory order. Only the axes in `cut` have more than one. Along those in
// `single` a chunk has one index, and along those in `uneven` chunks have two lengths. `positions`
// is their step, if that is known.
template <typename Index>
NF_INLINE nf_chunk nf_chunk_at(const nf_geometry *geometry, bool channels_last, nf_axes cut,
                               nf_axes single, nf_axes uneven, int positions, Index index) {
  nf_chunk chunk;
  NF_UNROLL
  for (int depth = NF_AXIS_COUNT - 1; depth >= 0; depth--) {
    const int axis = channels_last || depth == 0 ? depth : depth == 3 ? NF_POSITION : depth + 1;
    const bool is_cut = cut >> axis & 1;
    cut &= ~(1 << axis);
    const Index outer = !is_cut ? index : cut ? nf_over_cuts(geometry, axis, index) : 0;
    const Index place = is_cut ? index - outer * (Index)geometry->cuts[axis] : 0;
    Index step = axis == NF_POSITION && positions ? positions : (Index)geometry->step[axis];
    if (single >> axis & 1) step = 1;
    Index first = place * step;
    const Index short_chunks = place - (Index)geometry->long_chunks[axis];
    if (uneven >> axis & 1 && short_chunks >= 0) {
      first -= short_chunks * (step - (Index)geometry->short_step[axis]);
      step = (Index)geometry->short_step[axis];
    }
    chunk.place[axis] = place;
    chunk.first[axis] = first;
    chunk.end[axis] = first + min(step, (Index)geometry->extent[axis] - first);
    index = outer;
  }
  return chunk;
}

// ---- Over the threads of a warp that share a line. All of the warp must call these.

template <typename T> NF_INLINE T nf_warp_sum(T total) {
  NF_UNROLL
  for (int apart = 1; apart < BLOCK_X && apart < WARP; apart *= 2)
    total += __shfl_xor_sync(~0u, total, apart);
  return total;
}

NF_INLINE float nf_warp_absmax(float absmax) {
  NF_UNROLL
  for (int apart = 1; apart < BLOCK_X && apart < WARP; apart *= 2)
    absmax = v_absmax(absmax, __shfl_xor_sync(~0u, absmax, apart));
  return absmax;
}

NF_INLINE float nf_warp_max(float largest) {
  NF_UNROLL
  for (int apart = 1; apart < BLOCK_X && apart < WARP; apart *= 2)
    largest = v_max(largest, __shfl_xor_sync(~0u, largest, apart));
  return largest;
}

// Over just the `threads` neighbours that share a block of channels, who must all call it.
NF_INLINE float nf_block_absmax(float absmax, int threads) {
  const int first = (threadIdx.y * BLOCK_X + threadIdx.x) % WARP & -threads;
  NF_UNROLL
  for (int apart = 1; apart < threads; apart *= 2)
    absmax = v_absmax(absmax, __shfl_xor_sync(~0u >> (WARP - threads) << first, absmax, apart));
  return absmax;
}

NF_INLINE int nf_warp_any(int flag) { return __any_sync(~0u, flag); }

// ---- Philox, numbered as nf_common.h says

NF_INLINE uint4 nf_philox(uint64_t block, uint64_t offset, uint64_t seed) {
  uint4 c = {(uint32_t)block, (uint32_t)(block >> 32), (uint32_t)offset, (uint32_t)(offset >> 32)};
  NF_UNROLL
  for (uint32_t round = 0; round < NF_PHILOX_ROUNDS; round++) {
    const uint64_t first = (uint64_t)NF_PHILOX_MULTIPLIER_0 * c.x;
    const uint64_t second = (uint64_t)NF_PHILOX_MULTIPLIER_1 * c.z;
    c = {(uint32_t)(second >> 32) ^ c.y ^ ((uint32_t)seed + round * NF_PHILOX_KEY_STEP_0),
         (uint32_t)second,
         (uint32_t)(first >> 32) ^ c.w ^ ((uint32_t)(seed >> 32) + round * NF_PHILOX_KEY_STEP_1),
         (uint32_t)first};
  }
  return c;
}

// The number of an element of a line.
NF_INLINE uint64_t nf_number_of(int64_t line, int64_t length, int64_t index) {
  return (uint64_t)line * ((length + 7) & -8) + index;
}

NF_INLINE float nf_halfword(uint32_t word, int half) {
  return (float)(uint16_t)(word >> 16 * half);
}

NF_INLINE float nf_draw_one(uint64_t element, uint64_t offset, uint64_t seed) {
  const uint4 c = nf_philox(element / 8, offset, seed);
  return nf_halfword(element & 4 ? element & 2 ? c.w : c.z : element & 2 ? c.y : c.x, element & 1);
}

// The halfwords of a vector that starts at a multiple of WIDTH. None are drawn at p = 0.
NF_INLINE nf_vector<uint16_t> nf_draw(float p, uint64_t element, uint64_t offset, uint64_t seed) {
  const uint4 c = p > 0 ? nf_philox(element / 8, offset, seed) : uint4{};
  const bool second_half = WIDTH == 4 && element & 4;
  const uint32_t words[] = {second_half ? c.z : c.x, second_half ? c.w : c.y, c.z, c.w};
  nf_vector<uint16_t> bits;
  NF_UNROLL
  for (int i = 0; i < WIDTH / 2; i++) bits.word[i] = words[i];
  return bits;
}

NF_INLINE vec v_lane_u16(const nf_vector<uint16_t> &a, int lane) {
  return nf_halfword(a.word[lane / 2], lane % 2);
}

#endif
