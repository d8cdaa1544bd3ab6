// The third stage: a computation lowered to launches, passes and buffers.
//
// A launch is one trip over the data, cut into chunks that run in parallel. A chunk is walked one
// tile at a time, and a tile one pass at a time; a pass is a loop nest in memory order. A reduction
// that fits in a tile is ready for the next pass. One that does not is `split`: each chunk leaves a
// partial result, and a later launch gathers them in a fixed order.
//
// lower/ makes a program; lower/lower.c lists the steps.
#ifndef NF_GENERATOR_LOWER_PROGRAM_H
#define NF_GENERATOR_LOWER_PROGRAM_H

#include "generator/ir/statement.h"
#include "schedule.h"

typedef NF_LIST(const nf_node *) nf_nodes;

typedef enum { NF_ITEM_FLOAT, NF_ITEM_DOUBLE, NF_ITEM_HALFWORD, NF_ITEM_MOMENTS } nf_item;

typedef struct {
  const char *name;
  nf_item item;
  nf_buffer_shape shape;
  nf_space space;
  bool kept;           // it takes a value of every element from one pass or launch to a later one
  int index;           // in the workspace: among its buffers
  int64_t items;       // on the stack: its size
  int shared_offset;   // in shared memory: its place
  const char *format;  // of a value that CUDA carries between passes: a dtype, or u16 for a draw
  const nf_node *swap; // the buffer is read at each member's partner, for this node; or null
} nf_buffer;

typedef struct {
  const char *name;
  nf_reduction_kind kind;
  const nf_node *node; // for moments, one of the statistics
  nf_nodes values;     // the nodes that it gives
  bool split;
  bool small; // its terms lack some axes, so it has a pass of its own, which takes one at a time
  bool along; // its terms lie along the vector loop; otherwise each lane has a total of its own
  const char *totals[2]; // the names of its running totals, as for `cells`

  nf_axes cell_axes;   // what the totals of one tile vary over
  int fan;             // copies of each cell; if `by_line`, all the cells that warps exchange by
  nf_buffer *cells[2]; // those totals: the sum, then for moments the squares
  nf_buffer *lanes[2]; // if not `along`: f32 totals of a few lines, on their way to the cells. On
                       // CUDA there are none where registers have room for them
  nf_buffer *frame[2]; // for moments: the unit and the centre that the terms are taken in
  nf_buffer *partial;  // if split

  // CUDA
  bool by_line;   // each line has one result, which all of its threads hold in registers
  bool has_lanes; // its totals across lines run in f32 lanes, not straight in their cells
  bool staged;    // and those go to the workspace as one line for the whole block
} nf_reduction;

// The parts of a vector loop. A CPU may cut it before and after its long chains of arithmetic. With
// blocks it goes on, on either device: once for each block, and then again for each element.
typedef enum { NF_HEAD, NF_CHAINS, NF_TAIL, NF_SCALES, NF_SCALED, NF_LOOPS } nf_loop_part;

// A value in a pass: read from a buffer if it has one, otherwise computed or loaded from a tensor.
typedef struct {
  const nf_node *node;
  const nf_buffer *buffer;
  nf_loop_part loop;    // in a pass with a batch or blocks: the loop that has it
  unsigned later_loops; // a bit for each other loop that uses it
} nf_value;

typedef struct {
  nf_reduction *reduction;
  const nf_node *factors[2]; // the second is null unless the term is a product
  const nf_node *weight;     // if not null, what a CPU multiplies the total of each run by
} nf_term;

typedef struct nf_pass nf_pass;
struct nf_pass {
  const char *purpose;
  nf_axes domain;
  bool flat;                // one loop covers the channels, whatever their groups
  NF_LIST(nf_value) values; // each after its arguments
  NF_LIST(nf_value) draws;  // buffers to fill with random bits, a line at a time
  NF_LIST(nf_value) keeps;  // values to write to buffers
  NF_LIST(nf_term) terms;
  NF_LIST(nf_store) stores;
  int cost;   // rough instructions for each vector
  int unroll; // on CUDA: the batch, or 0 for a plain loop over vectors
  int batch;  // vectors that go through one part of the loop before the next; 0 if it is not cut
  int band;   // on a CPU: lines that go through one vector before the next; 0 for the usual order
  const nf_node *blocks; // the largest magnitudes of blocks, if the pass finds those
  // For each of its moments: a pass that sums them again in a better frame, when the first try is
  // not accurate.
  NF_LIST(nf_pass *) retries;
};

// What a pass is for: the factors of its terms, and the values that it stores or keeps.
nf_nodes nf_results_of(nf_arena *arena, const nf_pass *pass);

// Gives a pass's store to an earlier one. The stores after it move up.
void nf_move_store(nf_arena *arena, nf_pass *from, int index, nf_pass *to);

typedef struct {
  NF_LIST(nf_buffer *) buffers;
  NF_LIST(const nf_reduction *) gathers; // the split reductions that it needs
  NF_LIST(const nf_reduction *) splits;  // those that it leaves partial results of
  NF_LIST(nf_pass *) passes;
  const nf_buffer **home; // by node: the buffer that holds it in this launch, or null
  bool chained;           // as in nf_phase

  // CUDA
  int shared_bytes; // of shared memory
  int64_t steps;    // the lines of a tile that a thread takes; 0 if the plan decides
  bool walks;       // a thread has one vector of many lines, so a batch is of lines
  uint64_t held;    // the inputs that a pass finds in registers or shared memory
  nf_hold hold;     // where
  bool preloads;    // they are all loaded before the first pass, and not by the first to use them
  int held_offsets[NF_MAX_SLOTS]; // in shared memory
  NF_LIST(nf_buffer *) carried;   // computed values that are held there too
  int staging_offset; // in shared memory: where lanes meet on their way to the workspace
} nf_launch;

enum { NF_WARP = 32 };

// How the threads of a CUDA block cover a line.
typedef struct {
  int width;       // elements in a vector
  int64_t items;   // vectors for each thread; 0 if the plan decides
  int batch;       // vectors that are loaded before the first is used
  bool unrollable; // so that what a thread has for each item can be in registers
  nf_axes line_axes;
  int32_t fold[2];       // a folding block's threads: along the results, and along their copies
  bool has_aligned_form; // see NF_ALIGNED_SUFFIX
  int quantum;           // as in nf_module
} nf_block;

// A gradient that is a split sum and nothing more. A last phase adds up its partials.
typedef struct {
  nf_store store;
  const nf_reduction *reduction;
} nf_finish;

// A function or kernel of the module: one for each nf_phase. On a CPU one last function finishes
// all the gradients; on CUDA a kernel folds a launch's partial results straight after it.
typedef struct {
  const char *name;        // what its symbol ends with
  const nf_launch *launch; // that it runs or folds; null for a CPU's finish
  bool finishing;
} nf_entry;

typedef struct {
  nf_computation computation; // with norms spelt out and products fused into sums
  nf_schedule schedule;
  nf_strategy strategy;
  nf_partition partition;
  nf_block block;
  bool paired; // lanes are in the order that suits bf16, where a target has one
  NF_LIST(nf_launch *) launches;
  NF_LIST(nf_finish) finishes;
  NF_LIST(nf_entry) entries; // in the order that they run
  NF_LIST(const nf_buffer *) workspace;
  nf_names names; // of its buffers and accumulators
  uint64_t reads, writes;
  nf_limits limits;
} nf_program;

nf_program *nf_lower(const nf_computation *computation, const nf_schedule *schedule);

// The axis that vectors lie along.
static inline nf_axes nf_vector_axis(const nf_program *program) {
  return 1U << nf_axis_at(program->computation.kernel->signature.layout, NF_AXIS_COUNT - 1);
}

// The axes of the innermost loop of a full pass.
static inline nf_axes nf_run_axes(const nf_program *program) {
  return program->partition.flat ? program->computation.full & NF_CHANNELS
                                 : nf_vector_axis(program);
}

// Whether the partners of a vector's members are a vector too. `members` is 0 if it is not known.
static inline bool nf_swaps_whole_vectors(const nf_node *swap, int64_t members, int lanes) {
  return !swap->interleaved && members && members % lanes == 0 &&
         (swap->span ? swap->span : members) / 2 % lanes == 0;
}

static inline bool nf_is_cuda(const nf_program *program) {
  return program->computation.target->device == NF_CUDA;
}

// A buffer that a launch has to itself or, with a null `launch`, that all chunks share.
nf_buffer *nf_new_buffer(nf_program *program, nf_launch *launch, const char *owner,
                         const char *role, nf_item item, nf_axes axes, int fan);

// One f32 that each thread of a CUDA block has for itself.
nf_buffer *nf_new_register(nf_program *program, const char *owner, const char *role);

// A buffer that takes a value of every element from one launch to the next: see nf_buffer_shape.
nf_buffer *nf_new_relay(nf_program *program, const char *owner);

#endif
