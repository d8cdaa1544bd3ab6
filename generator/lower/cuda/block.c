#include "block.h"

enum {
  ACCESS_BYTES = 16,
  USUAL_THREADS = 128,
  MAX_THREADS = 512, // which leaves each of them 128 registers
  MAX_UNROLLED_ITEMS = 8,
  MAX_SUMMING_LINES = 8, // of a block that adds up rows, so that a few thousand make enough blocks
  FOLD_THREADS = 256,
};

// The widest full-size tensor moves in whole accesses. One that is absent counts too, so that
// leaving it out changes the order of no sum. With blocks, the widest vector keeps each within a
// warp, and makes a word of four-bit values.
static int vector_width(const nf_computation *computation) {
  if (nf_uses(computation->kernel, NF_BLOCK_ABSMAX)) return ACCESS_BYTES / 2;
  const nf_signature *signature = &computation->kernel->signature;
  int widest = 2;
  for (const nf_slot *slot = signature->slots; slot < signature->slots + signature->slot_count;
       slot++)
    if (slot->axes == NF_ALL_AXES && nf_dtype_bytes(slot->dtype) > widest)
      widest = nf_dtype_bytes(slot->dtype);
  return ACCESS_BYTES / widest;
}

// Whether the kernel, in any variant or direction, may reduce over all of `axes` and none of
// `kept`. Gradients count only if `gradients`.
static bool reduces_over(const nf_definition *kernel, nf_axes axes, nf_axes kept, bool gradients) {
  for (int id = 0; id < kernel->graph->count; id++) {
    const nf_node *node = kernel->graph->nodes[id];
    bool is_tensor = node->op == NF_LOAD && kernel->signature.slots[node->slot].role == NF_INPUT;
    nf_axes over = is_tensor && gradients && kernel->signature.backward ? ~node->axes : node->over;
    if ((over & axes) == axes && !(over & kept)) return true;
  }
  return false;
}

// A sum along a line goes through shuffles, which need whole warps or even parts of one. Without
// them, a warp may span two short lines.
static int threads_along(int64_t vectors, int items, bool shuffles) {
  int64_t threads = nf_divide_up(vectors, items);
  if (threads < 8) threads = vectors < 8 ? vectors : 8; // a warp should touch whole cache lines
  if (threads > MAX_THREADS) return MAX_THREADS;
  if (threads > (shuffles ? NF_WARP : USUAL_THREADS))
    return (int)nf_divide_up(threads, NF_WARP) * NF_WARP;
  if (threads > NF_WARP) return (int)nf_divide_up(threads, 8) * 8;
  int power = 1;
  while (power < threads) power *= 2;
  return shuffles || threads % 2 ? power : (int)threads;
}

static int64_t room_of(int64_t vectors, int threads) {
  return nf_divide_up(vectors, threads) * threads;
}

// Idle items still take registers. So a thread has one fewer if that spares a quarter of them, and
// where the line is too long for `items`, up to two more if that spares any.
static int snug_threads_along(int64_t vectors, int items, bool shuffles) {
  int threads = threads_along(vectors, items, shuffles);
  int64_t fewest = nf_divide_up(vectors, MAX_THREADS);
  if (fewest > items) {
    for (int64_t tried = fewest; tried <= fewest + 2 && tried <= MAX_UNROLLED_ITEMS; tried++) {
      int fewer = threads_along(vectors, (int)tried, shuffles);
      if (room_of(vectors, fewer) < room_of(vectors, threads)) threads = fewer;
    }
    return threads;
  }
  if (items == 1 || vectors <= NF_WARP) return threads;
  int more = threads_along(vectors, items - 1, shuffles);
  return 4 * room_of(vectors, more) <= 3 * room_of(vectors, threads) ? more : threads;
}

// Lines that take several warps wait for each other at a barrier, so each has a block to itself.
static int lines_of_block(const nf_program *program, int x) {
  bool rows = program->strategy == NF_ROWS;
  int y = rows && x > NF_WARP ? 1 : x < USUAL_THREADS ? USUAL_THREADS / x : 1;
  if (rows && program->computation.variant.direction == NF_BACKWARD && y > MAX_SUMMING_LINES)
    y = MAX_SUMMING_LINES;
  if (program->schedule.rows)
    y = program->schedule.rows;
  else if (x <= NF_WARP)
    return y;
  int whole = 1; // the fewest lines that make whole warps
  while (x * whole % NF_WARP) whole *= 2;
  y = (int)nf_divide_up(y, whole) * whole;
  while (y > whole && x * y > MAX_THREADS) y -= whole;
  return y;
}

// A chunk of pixels is one tile, and so reduces once, unless some result needs room for each
// position.
static void choose_tile_of_pixels(nf_program *program) {
  int y = program->partition.block[1];
  bool is_short = nf_reach_of(&program->computation).has_positions ||
                  reduces_over(program->computation.kernel, NF_MEMBERS, NF_POSITIONS, true) ||
                  reduces_over(program->computation.kernel, NF_GROUPS, NF_POSITIONS, true);
  program->partition.tile = (is_short ? 16 : 1024) * y;
  program->block.quantum = (is_short ? 16 : 8) * y;
}

static void shape_for_channels(nf_program *program) {
  const nf_computation *computation = &program->computation;
  nf_partition *partition = &program->partition;
  int64_t run =
      computation->variant.channels / (partition->flat ? 1 : computation->kernel->signature.groups);
  int64_t vectors = nf_divide_up(run, program->block.width);
  int block_threads = program->limits.multiple / program->block.width;
  bool shuffles = !partition->flat || block_threads ||
                  reduces_over(computation->kernel, nf_run_axes(program), 0, true);
  int x = run               ? snug_threads_along(vectors, program->schedule.items, shuffles)
          : partition->flat ? NF_WARP
                            : USUAL_THREADS;
  partition->block[0] = x = x < block_threads ? block_threads : x;
  partition->tile = partition->block[1] = lines_of_block(program, x);
  if (partition->flat) choose_tile_of_pixels(program);
  program->block.items = nf_divide_up(vectors, x);
  program->block.has_aligned_form = run % program->block.width == 0;
}

static void shape_for_positions(nf_program *program) {
  nf_partition *partition = &program->partition;
  int64_t members =
      program->computation.variant.channels / program->computation.kernel->signature.groups;
  bool columns = program->strategy == NF_COLUMNS;
  int y = columns ? 16 : partition->single & NF_MEMBERS || members % 2 ? 1 : members % 4 ? 2 : 4;
  partition->block[0] = columns ? 16 : USUAL_THREADS / y;
  partition->block[1] = y;
  program->block.items = columns ? 1 : program->schedule.items;
  partition->tile = partition->block[0] * (int)program->block.items * program->block.width;
  program->block.has_aligned_form = true;
}

// How a split sum is cut into chunks and folded. A chunk that leaves a result for each channel
// needs some lines to pay for that. One that leaves the moments of a few groups can be short, which
// keeps it in the second-level cache in case it must be summed again.
static void shape_chunks(nf_program *program) {
  const nf_computation *computation = &program->computation;
  nf_partition *partition = &program->partition;
  int y = partition->block[1], threads = partition->block[0] * y, results = 8;
  if (program->strategy == NF_ROWS) {
    int halves = threads < USUAL_THREADS ? 4 : threads == USUAL_THREADS ? 2 : 1;
    partition->max_chunks = (int32_t)nf_divide_up((int64_t)partition->max_chunks * halves, 2);
    partition->min_lines = 4;
  } else if (program->strategy == NF_PIXELS) {
    bool few = computation->variant.direction == NF_FORWARD &&
               !(nf_reach_of(computation).kept & NF_MEMBERS);
    partition->max_chunks *= few ? 4 : 1;
    partition->min_lines = (few ? 2 : 8) * y;
    results = few ? 1 : results;
  } else {
    partition->min_lines = program->strategy == NF_COLUMNS ? partition->tile : 0;
    results = program->strategy == NF_COLUMNS ? results : NF_WARP;
  }
  program->block.fold[0] = results;
  program->block.fold[1] = FOLD_THREADS / results;
  if (!program->block.quantum) program->block.quantum = partition->tile;
}

void nf_shape_block(nf_program *program) {
  const nf_computation *computation = &program->computation;
  nf_partition *partition = &program->partition;
  nf_block *block = &program->block;
  // With a block for each group, a thread meets the same channels on every line.
  if (computation->full & partition->whole & NF_GROUPS && !partition->flat &&
      !reduces_over(computation->kernel, NF_GROUPS, 0, false)) {
    partition->whole &= ~NF_GROUPS;
    partition->single |= NF_GROUPS;
    partition->max_chunks =
        (int32_t)nf_divide_up(partition->max_chunks, computation->kernel->signature.groups);
  }
  block->width = vector_width(computation);
  (nf_vector_axis(program) == NF_POSITIONS ? shape_for_positions : shape_for_channels)(program);

  block->batch = nf_even_batch(block->items);
  if (block->items > 2 && block->items % 2 == 0 && partition->block[0] == MAX_THREADS)
    block->batch = 2;
  block->items = nf_divide_up(block->items, block->batch) * block->batch;
  block->unrollable = block->items && block->items <= MAX_UNROLLED_ITEMS;
  block->line_axes = computation->full & ~(NF_SAMPLES | partition->single | nf_run_axes(program));
  shape_chunks(program);
}

int64_t nf_steps_of(const nf_program *program) {
  const nf_computation *computation = &program->computation;
  int64_t groups = computation->kernel->signature.groups;
  const int64_t extent[] = {1, program->partition.tile, groups,
                            computation->variant.channels / groups};
  if (program->block.line_axes & NF_CHANNELS & ~program->partition.whole) return 0;
  return nf_divide_up(nf_product(extent, program->block.line_axes), program->partition.block[1]);
}

// Of a few, the compiler reads up to four at a time, whether or not it needs them all.
int nf_cells_of_line(const nf_program *program) {
  int warps = (int)nf_divide_up(program->partition.block[0], NF_WARP);
  return warps <= 2 || warps > NF_FEW_WARPS ? warps : (int)nf_divide_up(warps, 4) * 4;
}

// A small reduction's threads are not those of the lines, so it finds its terms in buffers.
static bool has_reduction_over(const nf_graph *graph, nf_axes domain) {
  for (int id = 0; id < graph->count; id++)
    if (graph->nodes[id]->over && nf_domain_of(graph->nodes[id]) == domain) return true;
  return false;
}

void nf_choose_scope(const nf_program *program, nf_reduction *reduction) {
  const int32_t *threads = program->partition.block;
  nf_axes lines = program->computation.full & ~nf_run_axes(program);
  reduction->by_line = !reduction->split && nf_steps_of(program) == 1 && reduction->along &&
                       reduction->node->axes == lines &&
                       !has_reduction_over(program->computation.graph, lines);
  if (reduction->small)
    reduction->fan = reduction->split || !(reduction->node->over & NF_MEMBERS) ? 1 : NF_WARP;
  else if (reduction->by_line)
    reduction->fan = threads[0] > NF_WARP ? 2 * threads[1] * nf_cells_of_line(program)
                                          : 1; // exchange.c takes two sets in turn
  else
    reduction->fan = (program->block.line_axes & ~reduction->cell_axes ? threads[1] : 1) *
                     (reduction->along ? (int)nf_divide_up(threads[0], NF_WARP) : 1);
}

nf_item nf_line_total_of(const nf_program *program, const nf_reduction *reduction) {
  return program->block.unrollable || nf_reducers[reduction->kind].exact ? NF_ITEM_FLOAT
                                                                         : NF_ITEM_DOUBLE;
}
