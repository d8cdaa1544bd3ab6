// What nf_kernel.h and CUDA's nf_block.h have in common. Each includes it once it has the axes and
// nf_geometry.
#ifndef NF_COMMON_H
#define NF_COMMON_H

NF_INLINE int64_t nf_least(int64_t a, int64_t b) { return a < b ? a : b; }
NF_INLINE double nf_larger(double a, double b) { return a > b || a != a ? a : b; }
NF_INLINE double nf_reciprocal(int64_t count) { return 1 / (double)count; }

typedef struct {
  int64_t first[NF_AXIS_COUNT], end[NF_AXIS_COUNT];
  int64_t place[NF_AXIS_COUNT]; // in the grid of chunks
} nf_chunk;

// Which copy of a shared buffer over `axes` belongs to a chunk.
NF_INLINE int64_t nf_copy_of(const nf_geometry *geometry, const nf_chunk *chunk, nf_axes axes) {
  int64_t copy = 0;
  NF_UNROLL
  for (int axis = 0; axis < NF_AXIS_COUNT; axis++)
    if (!(axes >> axis & 1)) copy = copy * geometry->cuts[axis] + chunk->place[axis];
  return copy;
}

// ---- Pairs, among the first `dim` members of a group

// How far away a member's partner is. One that has none is its own.
NF_INLINE int64_t nf_to_partner(int64_t member, int64_t dim, int interleaved) {
  if (member >= dim) return 0;
  return interleaved ? (member ^ 1) - member : member < dim / 2 ? dim / 2 : -(dim / 2);
}

NF_INLINE int64_t nf_pair_of(int64_t member, int64_t dim, int interleaved) {
  return interleaved ? member >> 1 : member < dim / 2 ? member : member - dim / 2;
}

NF_INLINE int nf_is_within(int64_t id, uint64_t length) { return id >= 0 && (uint64_t)id < length; }

// ---- Swizzled scales lie in tiles of 128 rows by 4 blocks, with the rows of a tile in 4 columns

NF_INLINE int64_t nf_swizzled(int64_t row, int64_t block, int64_t blocks) {
  return ((row >> 7) * ((blocks + 3) >> 2) + (block >> 2)) * 512 + (row & 31) * 16 +
         (row >> 5 & 3) * 4 + (block & 3);
}

// Zeroes one scale's share of the padding: the same block of every `rows`-th row after it, and with
// a row's last block, the blocks after that too.
NF_INLINE void nf_pad_swizzled(void *scales, int bytes, int64_t row, int64_t rows, int64_t block,
                               int64_t blocks) {
  const int64_t all_rows = (rows + 127) & -128,
                end = block + 1 < blocks ? block + 1 : (blocks + 3) & -4;
  if (!NF_UNLIKELY(row + rows < all_rows || end > block + 1)) return;
  NF_ROLLED
  for (int64_t other = row; other < all_rows; other += rows) {
    NF_ROLLED
    for (int64_t each = block + (other == row); each < end; each++)
      for (int byte = 0; byte < bytes; byte++)
        ((char *)scales)[nf_swizzled(other, each, blocks) * bytes + byte] = 0;
  }
}

// Dropout's masks come from Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). The key is the
// seed and the counter is (block, offset), each low word first. Element i takes halfword i % 8 of
// block i / 8, and lines are padded to whole blocks.
#define NF_PHILOX_MULTIPLIER_0 0xd2511f53u
#define NF_PHILOX_MULTIPLIER_1 0xcd9e8d57u
#define NF_PHILOX_KEY_STEP_0 0x9e3779b9u
#define NF_PHILOX_KEY_STEP_1 0xbb67ae85u
enum { NF_PHILOX_ROUNDS = 10 };

#endif
