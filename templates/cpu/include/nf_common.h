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
  for (int axis = 0; axis < NF_AXIS_COUNT; axis++)
    if (!(axes >> axis & 1)) copy = copy * geometry->cuts[axis] + chunk->place[axis];
  return copy;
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
