// What every generated kernel needs around its arithmetic: finding its chunk, and moving sums from
// f32 to f64. Include it after an instruction set's header.
#ifndef NF_KERNEL_H
#define NF_KERNEL_H

#include "normforge/abi.h"

#include "nf_common.h"

#ifdef __GNUC__
#define NF_INFINITY __builtin_inff()
#define NF_NAN __builtin_nanf("")
#define nf_zero(p, bytes) __builtin_memset(p, 0, bytes)
#define nf_copy __builtin_memcpy
#else
#include <string.h>
// No parentheses: in an initialiser, tcc can negate only a finite number.
#define NF_INFINITY 1e30f * 1e30f
#define NF_NAN NAN
#define nf_zero(p, bytes) memset(p, 0, bytes)
#define nf_copy memcpy
#endif

enum { NF_LINE = 64 }; // bytes in a cache line

// How many terms an f32 total takes before it is added into an f64 one. Each can lose 2^-24 of the
// total, and a variance is allowed a tenth of the error of a gradient.
enum { NF_MOMENT_LINES = 16, NF_SUM_LINES = 64, NF_BLOCK = NF_MOMENT_LINES * LANES };

// Two running totals take terms in turn, so that a light loop need not wait for its last addition.
NF_INLINE vec nf_take_turns(vec total, vec *other) {
  vec next = *other;
  *other = total;
  return next;
}

// first, first + 1 and so on, each rounded once.
NF_INLINE vec v_count_from(int64_t first) {
  static const float steps[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const int64_t low = first & 0xffff;
  return v_add(v_splat((float)(first - low)), v_add(v_splat((float)low), v_load_f32(steps)));
}

// ---- Chunks

// Where piece `index` starts when `size` is cut into `count` near-equal multiples of `quantum`.
NF_INLINE int64_t nf_share(int64_t size, int64_t index, int64_t count, int64_t quantum) {
  int64_t quanta = (size + quantum - 1) / quantum;
  return nf_least((quanta / count * index + nf_least(index, quanta % count)) * quantum, size);
}

// Chunks are numbered in memory order, but with the `single` axes outermost: those that a chained
// phase needs together are consecutive.
NF_OUTLINE nf_chunk nf_chunk_at(const nf_geometry *geometry, nf_layout layout, nf_axes single,
                                int64_t index) {
  nf_chunk chunk = {{0}, {0}, {0}};
  for (int turn = 2 * NF_AXIS_COUNT - 1; turn >= 0; turn--) {
    nf_axis axis = nf_axis_at(layout, turn % NF_AXIS_COUNT);
    if ((single >> axis & 1) != (turn < NF_AXIS_COUNT)) continue;
    int64_t cuts = geometry->cuts[axis], size = geometry->extent[axis];
    chunk.end[axis] = size;
    if (cuts == 1) continue;
    int64_t quantum = layout == NF_CHANNELS_FIRST && axis == NF_POSITION ? NF_POSITION_QUANTUM : 1;
    int64_t place = chunk.place[axis] = index % cuts;
    index /= cuts;
    chunk.first[axis] = cuts == size && quantum == 1 ? place : nf_share(size, place, cuts, quantum);
    chunk.end[axis] =
        cuts == size && quantum == 1 ? place + 1 : nf_share(size, place + 1, cuts, quantum);
  }
  return chunk;
}

// The same, given the chunk before, if `index` is not the first. Where each chunk is all that there
// is of some indices of `single`, it usually just moves on by one.
NF_INLINE void nf_move_to_chunk(nf_chunk *chunk, const nf_work *work, nf_layout layout,
                                nf_axes single, nf_axis innermost, int64_t index) {
  const nf_geometry *const geometry = work->geometry;
  if (index == work->first || chunk->end[innermost] == geometry->extent[innermost] ||
      geometry->chunks != nf_product(geometry->cuts, single))
    *chunk = nf_chunk_at(geometry, layout, single, index);
  else
    chunk->place[innermost]++, chunk->first[innermost]++, chunk->end[innermost]++;
}

// Elements that are `step` apart in a tensor from `offset` on, up to dense index `end`.
typedef struct {
  int64_t offset, step, end;
} nf_stretch;

// The stretch of a tensor over `axes` that starts at dense index `at` and stops by `end`.
NF_OUTLINE nf_stretch nf_stretch_at(const nf_geometry *geometry, nf_layout layout, int slot,
                                    nf_axes axes, int64_t at, int64_t end) {
  nf_stretch stretch = {0, 0, end};
  int64_t rest = at, innermost = 1;
  for (int depth = NF_AXIS_COUNT - 1; depth >= 0; depth--) {
    nf_axis axis = nf_axis_at(layout, depth);
    if (!(axes >> axis & 1)) continue;
    int64_t size = geometry->extent[axis], index = rest % size;
    rest /= size;
    stretch.offset += index * geometry->stride[slot][axis];
    if (innermost) {
      stretch.step = geometry->stride[slot][axis];
      stretch.end = nf_least(end, at + size - index);
    }
    innermost = 0;
  }
  return stretch;
}

// ---- Cells

// Four sums side by side, since each addition waits for the last.
NF_INLINE double nf_total(const double *cells, int64_t count) {
  const int64_t whole = count & -4;
  double a = 0, b = 0, c = 0, d = 0;
  for (int64_t i = 0; i < whole; i += 4)
    a += cells[i], b += cells[i + 1], c += cells[i + 2], d += cells[i + 3];
  for (int64_t i = whole; i < count; i++) a += cells[i];
  return (a + b) + (c + d);
}

NF_INLINE void nf_add_doubles(double *to, const double *from, int64_t count) {
  int64_t whole = count & -D_LANES;
  for (int64_t i = 0; i < whole; i += D_LANES) d_add_into(to + i, from + i);
  for (int64_t i = whole; i < count; i++) to[i] += from[i];
}

NF_INLINE void nf_fill(float *values, int64_t count, float value) {
  for (int64_t i = 0; i < count; i++) values[i] = value;
}

NF_INLINE void nf_repeat_first(float *values, int64_t count) {
  for (int64_t i = 1; i < count; i++) values[i] = values[0];
}

// ---- Each of these empties `count` f32 totals into f64 cells.

NF_OUTLINE void nf_flush(double *cells, float *lanes, int64_t count) {
  const int64_t whole = count - count % LANES;
  for (int64_t i = 0; i < whole; i += LANES) {
    v_add_into(cells + i, v_load_lanes(lanes + i));
    v_store_lanes(lanes + i, v_splat(0));
  }
  for (int64_t i = whole; i < count; i++) cells[i] += lanes[i], lanes[i] = 0;
}

NF_OUTLINE void nf_flush_total(double *cell, float *lanes, int64_t count) {
  const int64_t whole = count - count % LANES;
  wide vectors = w_zero();
  for (int64_t i = 0; i < whole; i += LANES) {
    vectors = w_add(vectors, v_load_lanes(lanes + i));
    v_store_lanes(lanes + i, v_splat(0));
  }
  double total = w_total(vectors);
  for (int64_t i = whole; i < count; i++) total += lanes[i], lanes[i] = 0;
  *cell += total;
}

NF_OUTLINE void nf_flush_maxima(double *cells, float *lanes, int64_t count) {
  for (int64_t i = 0; i < count; i++)
    cells[i] = nf_larger(cells[i], lanes[i]), lanes[i] = -NF_INFINITY;
}

NF_OUTLINE void nf_flush_maximum(double *cell, float *lanes, int64_t count) {
  for (int64_t i = 0; i < count; i++) *cell = nf_larger(*cell, lanes[i]), lanes[i] = -NF_INFINITY;
}

NF_OUTLINE void nf_flush_absmaxes(double *cells, float *lanes, int64_t count) {
  for (int64_t i = 0; i < count; i++) cells[i] = nf_larger(cells[i], lanes[i]), lanes[i] = 0;
}

#endif
