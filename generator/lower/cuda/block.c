#include "block.h"

#include "carry.h"

enum {
  ACCESS_BYTES = 16,
  USUAL_THREADS = 128,
  MAX_THREADS = 512, // which leaves each of them 128 registers
  MAX_UNROLLED_ITEMS = 8,
  MAX_BATCH = 4,
  LIGHT_PASS = 400, // rough instructions, once unrolled
  // Of a thread's registers: for running totals, and for those and held inputs together.
  LANE_REGISTERS = 64,
  DATA_REGISTERS = 64,
};

static int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The widest full-size tensor moves in whole accesses. One that is absent counts too, so that
// leaving it out changes the order of no sum.
static int vector_width(const nf_computation *computation) {
  const nf_signature *signature = &computation->kernel->signature;
  int widest = 2;
  for (const nf_slot *slot = signature->slots; slot < signature->slots + signature->slot_count;
       slot++)
    if (slot->axes == NF_ALL_AXES && nf_dtype_bytes(slot->dtype) > widest)
      widest = nf_dtype_bytes(slot->dtype);
  return ACCESS_BYTES / widest;
}

// Whether the kernel, in any variant or direction, may reduce over all of `axes`.
static bool reduces_over(const nf_definition *kernel, nf_axes axes, bool absmax_only) {
  for (int id = 0; id < kernel->graph->count; id++) {
    const nf_node *node = kernel->graph->nodes[id];
    bool is_tensor = node->op == NF_LOAD && kernel->signature.slots[node->slot].role == NF_INPUT;
    nf_axes over = is_tensor && kernel->signature.backward ? ~node->axes : node->over;
    if ((over & axes) == axes && (!absmax_only || node->op == NF_ABSMAX)) return true;
  }
  return false;
}

// A sum along a line goes through shuffles, which need whole warps or even parts of one. Without
// them, a warp may span two short lines.
static int threads_along(int64_t vectors, int items, bool shuffles) {
  int64_t threads = divide_up(vectors, items);
  if (threads < 8) threads = vectors < 8 ? vectors : 8; // a warp should touch whole cache lines
  if (threads > MAX_THREADS) return MAX_THREADS;
  if (threads > (shuffles ? NF_WARP : USUAL_THREADS))
    return (int)divide_up(threads, NF_WARP) * NF_WARP;
  if (threads > NF_WARP) return (int)divide_up(threads, 8) * 8;
  int power = 1;
  while (power < threads) power *= 2;
  return shuffles || threads % 2 ? power : (int)threads;
}

// Idle items still take registers, so a thread has one fewer if that spares a quarter of them.
static int snug_threads_along(int64_t vectors, int items, bool shuffles) {
  int threads = threads_along(vectors, items, shuffles);
  if (items == 1 || vectors <= NF_WARP) return threads;
  int more = threads_along(vectors, items - 1, shuffles);
  bool spares = 4 * divide_up(vectors, more) * more <= 3 * divide_up(vectors, threads) * threads;
  return spares ? more : threads;
}

static void shape_for_channels(nf_program *program) {
  const nf_computation *computation = &program->computation;
  nf_partition *partition = &program->partition;
  int64_t run =
      computation->variant.channels / (partition->flat ? 1 : computation->kernel->signature.groups);
  int64_t vectors = divide_up(run, program->block.width);
  bool shuffles =
      !partition->flat || reduces_over(computation->kernel, nf_run_axes(program), false);
  int x = run               ? snug_threads_along(vectors, program->schedule.items, shuffles)
          : partition->flat ? NF_WARP
                            : USUAL_THREADS;
  int y = x < USUAL_THREADS ? USUAL_THREADS / x : 1;
  while (x > NF_WARP && x * y % NF_WARP) y++;
  partition->block[0] = x;
  partition->block[1] = y;
  partition->tile = partition->flat ? 16 * y : y;
  program->block.items = divide_up(vectors, x);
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
}

void nf_shape_block(nf_program *program) {
  const nf_computation *computation = &program->computation;
  nf_partition *partition = &program->partition;
  nf_block *block = &program->block;
  // With a block for each group, a thread meets the same channels on every line.
  if (computation->full & partition->whole & NF_GROUPS && !partition->flat &&
      !reduces_over(computation->kernel, NF_GROUPS, true)) {
    partition->whole &= ~NF_GROUPS;
    partition->single |= NF_GROUPS;
    partition->max_chunks =
        (int32_t)divide_up(partition->max_chunks, computation->kernel->signature.groups);
  }
  block->width = vector_width(computation);
  (nf_vector_axis(program) == NF_POSITIONS ? shape_for_positions : shape_for_channels)(program);

  block->batch = block->items && block->items < MAX_BATCH ? (int)block->items : MAX_BATCH;
  if (block->items > 2 && block->items % 2 == 0 && partition->block[0] == MAX_THREADS)
    block->batch = 2;
  block->items = divide_up(block->items, block->batch) * block->batch;
  block->unrollable = block->items && block->items <= MAX_UNROLLED_ITEMS;
  block->line_axes = computation->full & ~(NF_SAMPLES | partition->single | nf_run_axes(program));
  // Fewer large blocks fill a GPU, and each leaves a long line of partial sums.
  if (program->strategy == NF_ROWS)
    partition->max_chunks =
        (int32_t)divide_up(partition->max_chunks, divide_up(partition->block[0], USUAL_THREADS));
  // A chunk's partial sums take a line of f64, which a few lines could not pay for.
  bool few_lines = program->strategy == NF_ROWS || program->strategy == NF_COLUMNS;
  partition->min_lines = few_lines ? 4 * partition->tile : 0;
}

int nf_fan_of(const nf_program *program, const nf_reduction *reduction) {
  const int32_t *threads = program->partition.block;
  return (program->block.line_axes & ~reduction->cell_axes ? threads[1] : 1) *
         (reduction->along ? (int)divide_up(threads[0], NF_WARP) : 1);
}

// ---- What later passes need again

// The lines of a tile that one thread takes; 0 if the plan decides that.
static int64_t steps_of(const nf_program *program) {
  const nf_computation *computation = &program->computation;
  int64_t groups = computation->kernel->signature.groups;
  const int64_t extent[] = {1, program->partition.tile, groups,
                            computation->variant.channels / groups};
  if (program->block.line_axes & NF_CHANNELS & ~program->partition.whole) return 0;
  return divide_up(nf_product(extent, program->block.line_axes), program->partition.block[1]);
}

static bool may_have_lanes(const nf_program *program, const nf_reduction *reduction) {
  return !reduction->along && !(reduction->cell_axes & program->block.line_axes);
}

static int64_t lane_registers(const nf_program *program, const nf_pass *pass) {
  int64_t totals = 0;
  for (int i = 0; i < pass->terms.count; i++) {
    const nf_reduction *reduction = pass->terms.items[i].reduction;
    if (may_have_lanes(program, reduction))
      totals += (reduction->cells[0] != NULL) + (reduction->cells[1] != NULL);
  }
  return totals * program->block.items * program->block.width;
}

// Lanes on their way to the workspace meet in shared memory, so a chunk leaves one copy of them.
static void give_lanes(const nf_program *program, nf_launch *launch) {
  bool staged = false;
  for (int i = 0; i < launch->passes.count; i++)
    for (int j = 0; j < launch->passes.items[i]->terms.count; j++) {
      nf_reduction *reduction = launch->passes.items[i]->terms.items[j].reduction;
      reduction->has_lanes = may_have_lanes(program, reduction);
      reduction->staged = reduction->has_lanes && reduction->split &&
                          reduction->kind != NF_MOMENTS && nf_vector_axis(program) != NF_POSITIONS;
      if (reduction->staged) reduction->partial->shape.fan = 1;
      staged |= reduction->staged;
    }
  const int32_t *threads = program->partition.block;
  launch->staging_offset = launch->shared_bytes;
  if (staged) launch->shared_bytes += threads[0] * threads[1] * program->block.width * 4;
}

// Gives each held input and carried value its place in shared memory.
static void hold_in_shared_memory(const nf_program *program, nf_launch *launch, int elements) {
  for (int slot = 0; slot < NF_MAX_SLOTS; slot++) {
    if (!(launch->held >> slot & 1)) continue;
    launch->held_offsets[slot] = launch->shared_bytes;
    launch->shared_bytes += elements * nf_dtype_bytes(program->computation.slots[slot].dtype);
  }
  for (int i = 0; i < launch->carried.count; i++) {
    launch->carried.items[i]->shared_offset = launch->shared_bytes;
    launch->shared_bytes += elements * launch->carried.items[i]->shape.item_bytes;
  }
}

// As even as it can be, so that the last batch of lines is not mostly idle.
static int batch_of_lines(int64_t steps) {
  return steps ? (int)divide_up(steps, divide_up(steps, MAX_BATCH)) : MAX_BATCH;
}

// Unrolling puts a batch of loads in flight, which a light pass needs. A heavy one hides their
// latency by itself, and unrolled would be slow to compile and take more registers.
static bool choose_unrolling(const nf_program *program, const nf_launch *launch) {
  const nf_block *block = &program->block;
  int batch = launch->walks ? batch_of_lines(launch->steps) : block->batch;
  int64_t vectors = block->unrollable && !launch->walks ? block->items : batch, total = 0;
  for (int i = 0; i < launch->passes.count; i++)
    if (launch->passes.items[i]->domain == program->computation.full)
      total += launch->passes.items[i]->cost;
  bool light = total * block->width * vectors / 2 <= LIGHT_PASS;
  for (int i = 0; i < launch->passes.count; i++) {
    nf_pass *pass = launch->passes.items[i];
    bool lanes = launch->has_lanes && !launch->walks && lane_registers(program, pass);
    pass->unroll = light || lanes || vectors * block->width * pass->cost <= LIGHT_PASS ? batch : 0;
    if (pass->retry) pass->retry->unroll = !launch->walks && (light || lanes) ? batch : 0;
  }
  return light;
}

void nf_place_held_values(nf_program *program, nf_launch *launch) {
  const nf_block *block = &program->block;
  int64_t registers = 0;
  for (int i = 0; i < launch->passes.count; i++)
    registers += lane_registers(program, launch->passes.items[i]);
  launch->has_lanes = block->unrollable && registers <= LANE_REGISTERS;
  launch->steps = steps_of(program);
  launch->walks = block->items == 1 && launch->steps != 1;
  if (launch->walks)
    launch->steps =
        divide_up(launch->steps, batch_of_lines(launch->steps)) * batch_of_lines(launch->steps);
  if (launch->has_lanes) give_lanes(program, launch);

  double threads = program->partition.block[0] * program->partition.block[1];
  double elements = (double)block->width * (double)block->items * (double)launch->steps;
  double room = program->computation.target->shared_bytes - launch->shared_bytes;
  bool holds = elements > 0 && program->schedule.hold != NF_HOLD_NOWHERE;
  double thread_bytes = holds ? elements * nf_carry(program, launch, room / threads / elements) : 0;
  bool light = choose_unrolling(program, launch);
  if (thread_bytes == 0) return;

  if (program->schedule.hold == NF_HOLD_REGISTERS && light && block->unrollable &&
      launch->steps == 1 &&
      thread_bytes / 4 + (double)(launch->has_lanes ? registers : 0) <= DATA_REGISTERS) {
    launch->hold = NF_HOLD_REGISTERS;
  } else {
    launch->hold = NF_HOLD_SHARED;
    hold_in_shared_memory(program, launch, (int)(elements * threads));
  }
}
