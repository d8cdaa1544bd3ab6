// The state of building one function's loop IR, and the names of what a function can reach: its
// indices and their bounds, and places in tensors and buffers.
//
// A spec may call a tensor anything, so a variable for one always has a suffix, such as _data or
// _at. No suffix may serve both for tensors and for values or buffers.
#ifndef NF_GENERATOR_LOWER_LOOPS_BUILDER_H
#define NF_GENERATOR_LOWER_LOOPS_BUILDER_H

#include "values.h"

typedef struct {
  nf_arena *arena;
  nf_ir *ir;
  nf_namer *namer;
  const nf_program *program;
  const nf_launch *launch; // null in a CPU's finish

  // Parts of the program that are needed everywhere
  const nf_slot *slots;
  const nf_partition *partition;
  nf_axes full, channel, vector, run; // `run` is the innermost loop of a full pass
  bool grouped, channels_last;
  int64_t channels, groups; // no channels: only the plan knows
  int lanes;

  // CUDA
  bool aligned;     // the function is its launch's aligned form: see NF_ALIGNED_SUFFIX
  bool all_active;  // the threads that have no line have left
  uint64_t fetched; // the held inputs that are loaded so far
} nf_loop_builder;

nf_loop_builder nf_new_loop_builder(nf_arena *arena, const nf_program *program);

// For functions that have a builder `b`.
#define EXPR(...) nf_expression(b->arena, __VA_ARGS__)
#define TEXT(...) nf_format(b->arena, __VA_ARGS__)

// Declares the extents, arguments and buffers, of which those that are not used are dropped later.
void nf_declare_arguments(nf_loop_builder *b);

// ---- Axes. A set of them stands for one loop index if it has one axis, or is all of `channel`.

// The first in memory order, or 0. With `flat`, group and member together count as one.
nf_axes nf_outermost(const nf_loop_builder *b, nf_axes axes, bool flat);

#define NF_EACH_AXIS(axis, axes, flat)                                                             \
  for (nf_axes rest = (axes), axis; ((axis) = nf_outermost(b, rest, flat)); rest &= ~(axis))

const char *nf_axis_name(const nf_loop_builder *b, nf_axes axis);
const nf_expr *nf_index(const nf_loop_builder *b, nf_axes axis);
const nf_expr *nf_axes_constant(const nf_loop_builder *b, nf_axes axes);

typedef enum {
  NF_OF_TILE,
  NF_OF_CHUNK,
  NF_OF_PROBLEM,
  NF_OF_BUFFER, // as the problem, but a whole tile's positions
} nf_range;

const nf_expr *nf_first(const nf_loop_builder *b, nf_axes axis, nf_range range);
const nf_expr *nf_stop(const nf_loop_builder *b, nf_axes axis, nf_range range);

// How many indices some axes have together.
const nf_expr *nf_count(const nf_loop_builder *b, nf_axes axes, nf_range range);

// The length of a loop over `axis`; 0 if only the plan knows it.
int64_t nf_known_length(const nf_loop_builder *b, nf_axes axis);

// Of indices and strides.
static inline const char *nf_index_type(const nf_loop_builder *b) {
  return b->aligned ? "int" : "int64_t";
}

// Opens a loop over one axis.
nf_statement *nf_loop_over(nf_loop_builder *b, nf_axes axis, nf_range range);

// ---- Places

// Which indices an address is made of.
typedef struct {
  bool flat;    // `channel`, in place of `group` and `member`
  nf_axes skip; // these stay at their first index
} nf_at;

const nf_expr *nf_tensor(const nf_loop_builder *b, int slot);
const nf_expr *nf_scalar(const nf_loop_builder *b, int slot);
const nf_expr *nf_stride(const nf_loop_builder *b, int slot, nf_axes axis);
const nf_expr *nf_offset(const nf_loop_builder *b, int slot, nf_at at);
const char *nf_pointer_type(const nf_loop_builder *b, int slot);

// A flexible tensor's flags come from the plan. Each of these is a condition, or null if it is
// fixed.
const nf_expr *nf_given(const nf_loop_builder *b, int slot);
const nf_expr *nf_adds(const nf_loop_builder *b, int slot);

const char *nf_item_type(const nf_buffer *buffer);

// Buffers are dense. A launch's own spans the positions of a tile, and a partial result all of
// them.
const nf_expr *nf_buffer_index(const nf_loop_builder *b, const nf_buffer *buffer, nf_at at);

// Of a partial result, this is in the current chunk's copy; of a relay, in the current run's
// stretch. With `copy`, it is in that one of the buffer's fan.
const nf_expr *nf_item_at(const nf_loop_builder *b, const nf_buffer *buffer, nf_at at);
const nf_expr *nf_copy_at(const nf_loop_builder *b, const nf_buffer *buffer, nf_at at,
                          const nf_expr *copy);

// Of a partial result: the items in one copy, the copies that chunks leave, and the current
// chunk's.
const nf_expr *nf_partial_size(const nf_loop_builder *b, nf_axes axes);
const nf_expr *nf_partial_copies(const nf_loop_builder *b, nf_axes axes);
const nf_expr *nf_own_copy(const nf_loop_builder *b, nf_axes axes);

#endif
