// The contract between generated code and the runtime that calls it, and all that the generator and
// the core share. Stored modules are compiled against these layouts and those of types.h, so no
// field may move: fields.h says how to add one. It is not for programs.
#ifndef NORMFORGE_ABI_H
#define NORMFORGE_ABI_H

#include "types.h"

enum { NF_ABI_VERSION = 3, NF_MAX_BUFFERS = 96, NF_MAX_PHASES = 16 };

// The axis at `depth` in memory order, from 0 for the outermost.
static inline nf_axis nf_axis_at(nf_layout layout, int depth) {
  if (layout == NF_CHANNELS_LAST || depth == 0) return (nf_axis)depth;
  return depth == 3 ? NF_POSITION : (nf_axis)(depth + 1);
}

// The value that a module is given for a scalar. Dropout compares 16 random bits with 65536 p, and
// scales what it keeps by 1 / (1 - p). Near 1 those two disagree unless p is a multiple of 2^-16,
// so it is made one. Only a probability has a range.
static inline float nf_scalar_as_run(const nf_slot *slot, float value) {
  if (slot->high != 1 || !(value > 0.99f && value < 1)) return value;
  int32_t dropped = (int32_t)(65536.0 * value + 0.5);
  return (float)(dropped < 65535 ? dropped : 65535) / 65536;
}

// What a module needs of a processor. Within a family, a better target has a larger sum of these.
enum {
  NF_CPU_AVX2 = 1 << 0,   // with FMA and F16C
  NF_CPU_AVX512 = 1 << 1, // F, BW, DQ and VL
  NF_CPU_AVX512_BF16 = 1 << 2,
  NF_CPU_NEON = 1 << 16, // of AArch64
};

// What a module is specialised on. The masks hold one bit for each slot.
typedef struct {
  nf_direction direction;
  int64_t channels;    // 0: any
  uint64_t absent;     // inputs that are not given, outputs that are not wanted
  uint64_t accumulate; // gradients that are added into an f32 tensor
  nf_device device;
  int32_t device_index; // CUDA: the GPU that it is loaded on. Generated code does not depend on it
  uint64_t flexible;    // slots whose flags are left to the plan, which the code branches on
} nf_variant;

// ---- The problems that a module takes

// 0 asks for nothing.
typedef struct {
  int32_t multiple; // of the members: 2 for pairs, and more for blocks
  int32_t least;    // of the members, if there are any
  nf_axes plural;   // these may not have just one index between them
  nf_axes nonempty; // a result that lacks these axes is found at their first index
} nf_limits;

// Null if a group may have so many members. Otherwise why not, in words that *number ends.
static inline const char *nf_width_fault(const nf_limits *limits, int64_t members, int *number) {
  *number = limits->least;
  if (members && members < limits->least) return "its dim needs at least";
  *number = limits->multiple;
  if (!limits->multiple || members % limits->multiple == 0) return 0;
  return limits->multiple == 2 ? "its pairs need a multiple of" : "its blocks need a multiple of";
}

// ---- The extents of tensors

static inline uint32_t nf_packing_of(const nf_slot *slot) {
  return slot->role == NF_SCALAR ? 0 : slot->packing;
}

// The scales of blocks, which are written one at a time and so may have any strides.
static inline int nf_holds_scales(const nf_slot *slot) {
  return nf_packing_of(slot) & NF_PER_BLOCK && slot->dtype != NF_F4E2M1X2;
}

// The axis along which the second half of a doubled tensor follows the first.
static inline nf_axis nf_doubled_axis(int64_t groups) { return groups > 1 ? NF_GROUP : NF_MEMBER; }

// A tensor's own extent along an axis of the problem. A table counts as one row.
static inline int64_t nf_extent_of(const nf_slot *slot, const int64_t *extent, int axis) {
  uint32_t packing = nf_packing_of(slot);
  if (!(slot->axes >> axis & 1) || (packing & NF_INDEXED && axis != NF_MEMBER)) return 1;
  if (packing & NF_DOUBLED && axis == (int)nf_doubled_axis(extent[NF_GROUP]))
    return 2 * extent[axis];
  if (axis != NF_MEMBER || !extent[axis]) return extent[axis];
  if (packing & NF_PER_PAIR) return (slot->span ? slot->span : extent[axis]) / 2;
  return packing & NF_PER_BLOCK && slot->span ? extent[axis] / slot->span : extent[axis];
}

// The rows that a tensor of scales has room for.
static inline int64_t nf_padded_rows(const nf_slot *slot, int64_t rows) {
  int64_t multiple = slot->packing & NF_SWIZZLED ? 128 : slot->packing & NF_BY_COLUMNS ? 4 : 1;
  return (rows + multiple - 1) & -multiple;
}

// The elements that a dense tensor spans, padding included.
static inline int64_t nf_elements_of(const nf_slot *slot, const int64_t *extent) {
  int64_t rows = nf_extent_of(slot, extent, NF_SAMPLE) * nf_extent_of(slot, extent, NF_POSITION);
  int64_t width = nf_extent_of(slot, extent, NF_GROUP) * nf_extent_of(slot, extent, NF_MEMBER);
  if (!nf_holds_scales(slot)) return rows * width;
  return nf_padded_rows(slot, rows) * (slot->packing & NF_SWIZZLED ? (width + 3) & -4 : width);
}

// ---- How a module's work is divided

// The runtime cuts the four axes into a grid of chunks; a task takes a run of them.
typedef struct {
  nf_axes whole;      // never cut
  nf_axes single;     // cut into one index for each chunk
  int32_t fixed;      // chunks leave partial results, so the shape alone decides the other cuts
  int32_t max_chunks; // with `fixed`: the most pieces that those cuts make; on CUDA, roughly
  int64_t min_chunk;  // with `fixed`: the elements that pay for each piece after the first
  int32_t min_lines;  // with `fixed`: the fewest rows in a piece; on a CPU, for each piece made
  int32_t tile;       // positions that a pass covers before the next pass starts
  int32_t flat;       // loops run across group boundaries, so groups must be adjacent
  int32_t rows_alike; // nothing tells a sample from a position
  int32_t cost;       // rough instructions for each element: decides what is worth a thread
  int32_t stream;     // bypass the cache: 0 never, 1 once the data outgrows it, 2 always
  int32_t block[2];   // CUDA: a block's threads along the vector axis, and across lines
} nf_partition;

// A piece of the workspace, with one item for each index of `axes`. A shared one has a copy for
// each chunk along the other axes; a private one belongs to a task, or to a CUDA block, and spans
// one tile. Either is repeated `fan` times, for threads of a block that would otherwise collide.
typedef struct {
  nf_axes axes;
  int32_t item_bytes;
  int32_t shared;
  int32_t fan;
} nf_buffer_shape;

// A relay goes from the first of two launches to the second: it has an item for each element that a
// task takes between them.
static inline int nf_is_relay(const nf_buffer_shape *buffer) {
  return !buffer->shared && buffer->axes == NF_ALL_AXES;
}

// Where a problem's tensors fit: in the cores' own caches, in the one that they share, or neither.
enum { NF_IN_CORE, NF_IN_CACHE, NF_IN_MEMORY };

// All that a plan decides. A CUDA kernel gets it as NF_CUDA_ARGUMENT in fields.h lays it out.
typedef struct {
  int64_t extent[NF_AXIS_COUNT];
  int64_t cuts[NF_AXIS_COUNT]; // chunks along each axis
  int64_t step[NF_AXIS_COUNT]; // CUDA: the extent of the longest chunk
  int64_t chunks;              // the product of `cuts`
  int64_t shared_bytes, private_bytes;
  uint64_t indirect; // the slots of seed and offset, where they hold a pointer to the value
  uint64_t absent, accumulate; // the plan's flags, which a module reads for its flexible slots
  int32_t stream;              // whether stores bypass the cache
  int32_t distance;            // NF_IN_CORE and so on
  int64_t offset[NF_MAX_BUFFERS];
  int64_t stride[NF_MAX_SLOTS][NF_AXIS_COUNT]; // in elements
  // CUDA: along an axis, `long_chunks` have the extent `step` and the rest have `short_step`. The
  // last ends with the problem.
  int64_t long_chunks[NF_AXIS_COUNT], short_step[NF_AXIS_COUNT];
  // CUDA: n / cuts is n * 2 * reciprocal >> (32 + shift), for n below 2^31.
  uint32_t reciprocal[NF_AXIS_COUNT], shift[NF_AXIS_COUNT];
} nf_geometry;

// The product of `counts` over some axes.
static inline int64_t nf_product(const int64_t counts[NF_AXIS_COUNT], nf_axes axes) {
  return (axes & NF_SAMPLES ? counts[NF_SAMPLE] : 1) *
         (axes & NF_POSITIONS ? counts[NF_POSITION] : 1) *
         (axes & NF_GROUPS ? counts[NF_GROUP] : 1) * (axes & NF_MEMBERS ? counts[NF_MEMBER] : 1);
}

// A chunk along positions in channels_first starts on a multiple of this.
enum { NF_POSITION_QUANTUM = 32 };

// Items [first, last) of `total`. Unless the phase is `finishing`, the items are the chunks.
typedef struct {
  const nf_geometry *geometry;
  const nf_arg *args;
  char *shared, *scratch; // the workspace's shared part, and this task's own
  int64_t first, last, total;
} nf_work;

typedef struct {
  void (*run)(const nf_work *work); // null for CUDA
  int32_t finishing;                // adds up partial gradients: any `total` will do
  int32_t chained; // needs from earlier phases only the chunks at the same `single` indices
  // CUDA: the kernel's name, its block and its dynamic shared memory. Any grid along x will do.
  const char *kernel;
  int32_t block[2], shared_bytes;
} nf_phase;

typedef struct {
  int32_t abi_version;
  nf_device device;
  uint32_t features; // NF_CPU_* that its code needs
  nf_signature signature;
  nf_variant variant;
  uint64_t reads, writes; // slots
  nf_partition partition;
  int32_t buffer_count, phase_count;
  const nf_buffer_shape *buffers;
  const nf_phase *phases;

  // CUDA
  int32_t vector;  // the elements of one, if launches have an aligned form; otherwise 0
  int32_t quantum; // chunks hold a multiple of so many positions; 0 for tiles, in equal chunks

  nf_limits limits;
} nf_module;

// Each CUDA kernel that is not `finishing` may have a twin, with this after its name. The twin
// takes one chunk for each block, indexes with 32 bits, and moves only whole, aligned vectors. If
// rows are alike and not `fixed`, it takes only one sample.
#define NF_ALIGNED_SUFFIX "_aligned"

#endif
