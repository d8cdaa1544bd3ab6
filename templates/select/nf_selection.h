// What the selection kernels and the runtime that plans them agree on.
#ifndef NF_SELECTION_H
#define NF_SELECTION_H

#ifndef __CUDACC__
#include <stdint.h>
#endif

enum {
  NF_SELECT_BATCH = 8, // the ranks that share a trip over a long row

  // The CPU's. Sizes count keys, and are whole numbers of the steps that any target's loops take.
  NF_SELECT_GROUP = 32,    // the most rows that are read side by side
  NF_SELECT_PADDING = 128, // of any array that is bisected
  NF_SELECT_TILE = 1024,   // of a long row, read at a time
  NF_SELECT_SLAB = 256,    // of the room for candidates, claimed by a task at a time
  NF_SELECT_DIGIT_BITS = 11,

  // CUDA's
  NF_SELECT_THREADS = 256,  // of a block, and the bins of a histogram
  NF_SELECT_WARP_ROW = 256, // the longest row that a warp keeps in registers
};

// The kernels see x as outer * inner rows.
typedef struct {
  int64_t outer, length, inner;
  int64_t outer_stride, stride, inner_stride;
} nf_select_shape;

// The CPU's one argument. A team is the tasks that work on one group of rows: either each task is a
// team, or all are one. Offsets and sizes are in bytes, and the rest counts keys.
typedef struct {
  nf_select_shape shape;
  int64_t teams, team_size, group;
  int64_t pitch;             // from one row's keys to the next, in a task's scratch
  int64_t samples, capacity; // of a row, and of a rank's candidates. No samples: rows are short
  int64_t scratch_bytes, team_bytes;
  int64_t sample_offset, candidates_offset, histogram_offset; // after the team's scratch

  const void *x;
  const int64_t *ranks;
  int64_t rank_count;
  void *values;
  int64_t *indices;
  char *workspace;
  void (*parallel_for)(void *pool, int count, void (*task)(void *data, int index), void *data);
  void *pool;
} nf_select_work;

// What is known of one rank's key: its leading digits, and its rank among the keys that share them.
typedef struct {
  int64_t rank;
  uint64_t prefix;
} nf_select_search;

// CUDA's one argument, for one batch of ranks.
typedef struct {
  nf_select_shape shape;
  int64_t chunks, step; // the pieces of a split row, and the length of each but the last
  const void *x;
  void *values;
  int64_t *indices;
  nf_select_search *searches; // [row][rank]
  int64_t *firsts;            // [row][rank][chunk]
  uint32_t *histograms;       // [row][rank][chunk][bin]
  int32_t rank_count, shift;  // `shift` is the place of this launch's digit
  int64_t ranks[NF_SELECT_BATCH];
} nf_select_launch;

#ifndef __CUDACC__
// One place in each of `samples` equal parts of a row, scattered so that no period lines up.
static inline int64_t nf_sample_place(int64_t index, int64_t samples, int64_t length) {
  uint64_t mixed = (uint64_t)(index + 1) * 0x9e3779b97f4a7c15u;
  mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93u;
  double within = (double)(int64_t)(mixed >> 40) * 0x1p-24;
  int64_t place = (int64_t)(((double)index + within) * ((double)length / (double)samples));
  return place < length ? place : length - 1;
}

// How far a bracket reaches each way in the sorted sample, given the deviation of a rank's place.
static inline double nf_bracket_reach(double deviation) { return 4 * deviation + 8; }
#endif

#endif
