#include "grid.h"

#include <stdlib.h>

#include "counts.h"

enum { MAX_GRID = 1 << 22, MAX_FOLD_GRID = 1024 };

// About two blocks for each multiprocessor of a large GPU. Chunks stay short until there are so
// many, and then grow to LONG_CHUNK times that length before there are more.
enum { FULL_GRID = 256, LONG_CHUNK = 8 };

// The aligned form's indices are ints, and those of idle threads run somewhat past the end.
enum { MOST_NARROW = INT32_MAX - (1 << 27) };

// ---- Cuts

// The least that a chunk has of an axis.
static int64_t unit_of(const nf_module *module, const int64_t *extent, nf_axis axis) {
  const nf_partition *partition = &module->partition;
  if (partition->whole >> axis & 1) return at_least_one(extent[axis]);
  if (axis == NF_POSITION) return module->quantum ? module->quantum : partition->tile;
  if (axis != NF_MEMBER || partition->single & NF_MEMBERS) return 1;
  int64_t fill = partition->tile / at_least_one(least(extent[NF_POSITION], partition->tile));
  return partition->block[1] * least(fill, 8) * (partition->fixed ? 4 : 1);
}

// How many chunks should share the sums of each index of the `single` axes.
static int64_t pieces_wanted(const nf_module *module, const int64_t *extent) {
  const nf_partition *partition = &module->partition;
  int64_t lines = nf_product(extent, (NF_SAMPLES | NF_POSITIONS) & ~partition->single);
  int64_t pieces = partition->max_chunks;
  if (partition->min_lines) {
    int64_t shortest = lines / partition->min_lines;
    pieces = least(pieces, most(least(shortest, FULL_GRID), shortest / LONG_CHUNK));
  }
  return at_least_one(pieces);
}

// Chunks of one sample and of two would make the launch twice as long as it need be. So where rows
// are shared out, a few long samples get chunks of their own. Otherwise samples are cut last.
static int64_t pieces_of_samples(const nf_module *module, const int64_t *extent,
                                 const int64_t *units, int64_t pieces) {
  const nf_partition *partition = &module->partition;
  if (!partition->min_lines)
    return at_least_one(pieces / nf_product(units, ~(partition->single | NF_SAMPLES)));
  bool apart = extent[NF_POSITION] / 4 >= partition->min_lines && units[NF_SAMPLE] < 4 * pieces;
  return apart ? units[NF_SAMPLE] : pieces;
}

static void cut_evenly(const nf_module *module, nf_geometry *geometry, nf_axis axis, int64_t units,
                       int64_t cuts) {
  int64_t unit = unit_of(module, geometry->extent, axis);
  geometry->cuts[axis] = module->quantum ? cuts : divide_up(units, divide_up(units, cuts));
  geometry->step[axis] = divide_up(units, cuts) * unit;
  geometry->short_step[axis] = units / cuts * unit;
  geometry->long_chunks[axis] = units % cuts;
  if (cuts > MAX_GRID) return;
  uint32_t shift = 0;
  while (INT64_C(1) << shift < cuts) shift++;
  geometry->shift[axis] = shift;
  geometry->reciprocal[axis] = (uint32_t)divide_up(INT64_C(1) << (31 + shift), cuts);
}

// Without partial results, a chunk is one unit of each axis.
static void cut_for_blocks(const nf_module *module, nf_geometry *geometry) {
  const nf_partition *partition = &module->partition;
  const int64_t *extent = geometry->extent;
  int64_t units[NF_AXIS_COUNT], pieces = pieces_wanted(module, extent);
  for (nf_axis axis = NF_SAMPLE; axis < NF_AXIS_COUNT; axis++)
    units[axis] = at_least_one(divide_up(extent[axis], unit_of(module, extent, axis)));
  for (int depth = 0; depth < NF_AXIS_COUNT; depth++) {
    nf_axis axis = nf_axis_at(module->signature.layout, depth);
    int64_t cuts = units[axis];
    if (partition->fixed && !(partition->single >> axis & 1)) {
      cuts = least(cuts, depth ? pieces : pieces_of_samples(module, extent, units, pieces));
      pieces = divide_up(pieces, cuts);
    }
    cut_evenly(module, geometry, axis, units[axis], cuts);
  }
  geometry->chunks = nf_product(geometry->cuts, NF_ALL_AXES);
}

void nf_choose_grids(const nf_module *module, nf_geometry *geometry, int blocks[NF_MAX_PHASES]) {
  cut_for_blocks(module, geometry);
  int64_t limit = MAX_GRID, results = 1;
  for (int i = 0; i < module->buffer_count; i++) {
    const nf_buffer_shape *buffer = &module->buffers[i];
    if (buffer->shared)
      results = most(results, nf_product(geometry->extent, buffer->axes));
    else
      limit = NF_MAX_BLOCKS_WITH_SCRATCH;
  }
  for (int i = 0; i < module->phase_count; i++) {
    const nf_phase *phase = &module->phases[i];
    blocks[i] = (int)(phase->finishing ? least(divide_up(results, phase->block[0]), MAX_FOLD_GRID)
                                       : least(geometry->chunks, limit));
  }
}

// ---- The aligned form

// `line` has the axes along which a tensor is dense.
static bool comes_in_vectors(const nf_slot *tensor, nf_axes line) {
  return (tensor->axes & line) == line && !nf_holds_scales(tensor);
}

static bool strides_suit(const nf_module *module, const nf_geometry *geometry, int slot,
                         nf_axes line) {
  const nf_slot *tensor = &module->signature.slots[slot];
  int64_t reach = 0;
  for (int axis = 0; axis < NF_AXIS_COUNT; axis++) {
    bool picked = nf_packing_of(tensor) & NF_INDEXED && axis == NF_POSITION;
    int64_t extent = picked ? 2 : nf_extent_of(tensor, geometry->extent, axis);
    int64_t stride = geometry->stride[slot][axis];
    if (extent == 1) continue;
    reach += llabs(stride) * (extent - 1);
    if (comes_in_vectors(tensor, line) && !(line >> axis & 1) && stride % module->vector)
      return false;
  }
  return reach < MOST_NARROW;
}

bool nf_suits_aligned_form(const nf_module *module, const nf_geometry *geometry, uint64_t tensors,
                           uint64_t *vectors) {
  nf_axes line = module->partition.flat && module->signature.groups > 1
                     ? NF_CHANNELS
                     : 1U << nf_axis_at(module->signature.layout, NF_AXIS_COUNT - 1);
  int64_t elements = nf_product(geometry->extent, NF_ALL_AXES);
  bool as_one_sample = module->partition.rows_alike && !module->partition.fixed;
  if (as_one_sample && geometry->extent[NF_SAMPLE] > 1) return false;
  if (!module->vector || !elements || elements >= MOST_NARROW ||
      nf_product(geometry->extent, line) % module->vector)
    return false;
  for (; tensors; tensors &= tensors - 1) {
    int slot = __builtin_ctzll(tensors);
    if (!strides_suit(module, geometry, slot, line)) return false;
    *vectors |= (uint64_t)comes_in_vectors(&module->signature.slots[slot], line) << slot;
  }
  return true;
}
