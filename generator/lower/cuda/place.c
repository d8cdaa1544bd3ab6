#include "place.h"

#include <string.h>

#include "block.h"
#include "carry.h"
#include "generator/lower/parts.h"

enum {
  // Rough instructions, once unrolled: of a pass, and of a launch that needs its loads early.
  LIGHT_PASS = 400,
  LIGHT_LAUNCH = 3000,
  // Of a thread's registers: for running totals; for those and what it holds; and for those and the
  // loads in flight. In a large block it has only 128, and so that many fewer.
  LANE_REGISTERS = 64,
  DATA_REGISTERS = 64,
  LOAD_REGISTERS = 88,
  LARGE_BLOCK = 384,
  LARGE_BLOCK_LOSS = 24,
  WIDE_REGISTERS = 32,  // for carried values that could have been narrower
  MOST_LANES = 1 << 22, // of a block, wherever they are
};

static int64_t elements_of_line(const nf_program *program) {
  return program->block.items * program->block.width;
}

static int threads_of(const nf_program *program) {
  return program->partition.block[0] * program->partition.block[1];
}

static int within_block(const nf_program *program, int registers) {
  return threads_of(program) > LARGE_BLOCK ? registers - LARGE_BLOCK_LOSS : registers;
}

// ---- Totals across lines

static bool may_have_lanes(const nf_program *program, const nf_reduction *reduction) {
  int64_t lanes = elements_of_line(program) * threads_of(program);
  return lanes && lanes <= MOST_LANES && !reduction->along && !reduction->small &&
         !(reduction->cell_axes & program->block.line_axes);
}

static bool has_lanes_in_registers(const nf_pass *pass) {
  NF_EACH(term, pass->terms)
    for (int i = 0; i < 2 && term->reduction->has_lanes; i++)
      if (term->reduction->cells[i] && !term->reduction->lanes[i]) return true;
  return false;
}

// A chunk leaves one copy of the lanes of a split sum, and in f32 if it is only a gradient.
static void stage(const nf_program *program, nf_reduction *reduction) {
  nf_buffer *partial = reduction->partial;
  reduction->staged = true;
  partial->shape.fan = 1;
  NF_EACH(finish, program->finishes) {
    if (finish->reduction != reduction) continue;
    partial->item = NF_ITEM_FLOAT;
    partial->shape.item_bytes = 4;
  }
}

// Returns the registers that they take. Where they are changes the order of no sum.
static int64_t give_lanes(nf_program *program, nf_launch *launch) {
  int64_t registers = 0, each = elements_of_line(program);
  int room = program->block.unrollable ? within_block(program, LANE_REGISTERS) : 0;
  bool staged = false;
  NF_EACH(pass, launch->passes)
    NF_EACH(term, (*pass)->terms) {
      nf_reduction *reduction = term->reduction;
      reduction->has_lanes = may_have_lanes(program, reduction);
      if (!reduction->has_lanes) continue;
      for (int i = 0; i < 2; i++)
        if (reduction->cells[i] && registers + each <= room)
          registers += each;
        else if (reduction->cells[i])
          reduction->lanes[i] = nf_new_buffer(program, launch, reduction->cells[i]->name, "room",
                                              NF_ITEM_FLOAT, 0, (int)each * threads_of(program));
      if (reduction->split && reduction->kind != NF_MOMENTS &&
          nf_vector_axis(program) != NF_POSITIONS)
        stage(program, reduction);
      staged |= reduction->staged &&
                (program->partition.block[1] > 1 || reduction->partial->item != NF_ITEM_FLOAT);
    }
  launch->staging_offset = launch->shared_bytes;
  if (staged) launch->shared_bytes += threads_of(program) * program->block.width * 4;
  return registers;
}

// ---- Unrolling

// Unrolling puts a batch of loads in flight, and lets a thread's vectors be in registers. A very
// heavy pass hides the latency by itself, and unrolled would be slow to compile. Returns whether
// every pass is unrolled.
static bool choose_unrolling(const nf_program *program, const nf_launch *launch) {
  const nf_block *block = &program->block;
  int batch = launch->walks ? nf_even_batch(launch->steps) : block->batch;
  int64_t vectors = block->unrollable && !launch->walks ? block->items : batch, total = 0;
  NF_EACH(pass, launch->passes)
    if ((*pass)->domain == program->computation.full) total += (*pass)->cost;
  bool is_eager = launch->preloads || (launch->walks && program->strategy == NF_PIXELS);
  bool light = total * block->width * vectors <= (is_eager ? LIGHT_LAUNCH : 2 * LIGHT_PASS);
  NF_EACH(each, launch->passes) {
    nf_pass *pass = *each;
    bool lanes = !launch->walks && has_lanes_in_registers(pass);
    pass->unroll = light || lanes || vectors * block->width * pass->cost <= LIGHT_PASS ? batch : 0;
    // Some group of pixels is often off centre, so there summing again is not rare.
    NF_EACH(retry, pass->retries)
      (*retry)->unroll = (is_eager || !launch->walks) && (light || lanes) ? batch : 0;
  }
  return light;
}

// ---- Loading first

// The tensors that a launch reads in vectors: the full-size ones, or the smaller.
static uint64_t inputs_of(const nf_program *program, const nf_launch *launch, bool full) {
  nf_axes run = nf_run_axes(program), all = program->computation.full;
  uint64_t slots = 0;
  NF_EACH(pass, launch->passes)
    NF_EACH(value, (*pass)->values) {
      const nf_node *node = value->node;
      if (node->op == NF_LOAD && !value->buffer && (*pass)->domain == all &&
          (node->axes & run) == run && (node->axes == all) == full)
        slots |= UINT64_C(1) << node->slot;
    }
  return slots;
}

static int64_t registers_for(const nf_program *program, uint64_t slots) {
  int64_t bytes = 0;
  for (; slots; slots &= slots - 1)
    bytes += nf_dtype_bytes(program->computation.slots[__builtin_ctzll(slots)].dtype);
  return bytes * elements_of_line(program) / 4;
}

static bool has_value(const nf_pass *pass, const nf_node *node) {
  NF_EACH(value, pass->values)
    if (value->node == node) return true;
  return false;
}

// With every input loaded already, an output may leave as soon as it is known, even in place.
static void store_early(const nf_program *program, nf_pass *first, nf_pass *last) {
  for (int i = 0; i < last->stores.count && last->stores.count > 1;)
    if (has_value(first, last->stores.items[i].value))
      nf_move_store(program->computation.graph->arena, last, i, first);
    else
      i++;
}

// Between two passes is a reduction, which no load would otherwise be issued across.
static void choose_preloading(const nf_program *program, nf_launch *launch, int64_t registers) {
  nf_pass *first = NULL, *last = NULL;
  NF_EACH(pass, launch->passes)
    if ((*pass)->domain == program->computation.full) last = *pass, first = first ? first : last;
  int64_t loaded = registers_for(program, inputs_of(program, launch, true));
  launch->preloads = first != last && launch->steps == 1 && program->block.unrollable &&
                     program->schedule.hold != NF_HOLD_NOWHERE &&
                     registers + loaded <= within_block(program, LOAD_REGISTERS) &&
                     launch->shared_bytes + loaded * 4 * threads_of(program) <=
                         program->computation.target->shared_bytes;
  if (launch->preloads) store_early(program, first, last);
}

// Parameters come too, in the order of the steps, while there are registers for them.
static void preload_parameters(const nf_program *program, nf_launch *launch, int64_t registers) {
  for (uint64_t rest = inputs_of(program, launch, false); rest; rest &= rest - 1)
    if (registers + registers_for(program, launch->held | (rest & -rest)) <= DATA_REGISTERS)
      launch->held |= rest & -rest;
}

// ----

// Where registers are plenty, a rounded value is not narrowed only to be widened again.
static void carry_in_f32(nf_launch *launch) {
  NF_EACH(buffer, launch->carried)
    if (strcmp((*buffer)->format, "u16") != 0)
      (*buffer)->format = "f32", (*buffer)->item = NF_ITEM_FLOAT;
}

// Gives each held input and carried value its place in shared memory.
static void hold_in_shared_memory(const nf_program *program, nf_launch *launch, int elements) {
  for (int slot = 0; slot < NF_MAX_SLOTS; slot++) {
    if (!(launch->held >> slot & 1)) continue;
    launch->held_offsets[slot] = launch->shared_bytes;
    launch->shared_bytes += elements * nf_dtype_bytes(program->computation.slots[slot].dtype);
  }
  NF_EACH(buffer, launch->carried) {
    (*buffer)->shared_offset = launch->shared_bytes;
    launch->shared_bytes += elements * (*buffer)->shape.item_bytes;
  }
}

void nf_place_held_values(nf_program *program, nf_launch *launch) {
  launch->steps = nf_steps_of(program);
  launch->walks = program->block.items == 1 && launch->steps != 1;
  if (launch->walks)
    launch->steps =
        nf_divide_up(launch->steps, nf_even_batch(launch->steps)) * nf_even_batch(launch->steps);
  int64_t lanes = give_lanes(program, launch);
  choose_preloading(program, launch, lanes);

  // For each thread
  uint64_t preloaded = launch->preloads ? inputs_of(program, launch, true) : 0;
  double elements = (double)elements_of_line(program) * (double)launch->steps;
  double room = (double)(program->computation.target->shared_bytes - launch->shared_bytes) /
                    threads_of(program) -
                4 * (double)registers_for(program, preloaded);
  bool holds = elements > 0 && program->schedule.hold != NF_HOLD_NOWHERE;
  double bytes = holds ? elements * nf_carry(program, launch, room / elements, preloaded) : 0;
  launch->held |= preloaded;
  NF_EACH(pass, launch->passes)
    if ((*pass)->blocks)
      nf_place_parts(program, *pass, (nf_loop_part[]){NF_TAIL, NF_TAIL}, (int[NF_LOOPS]){0});
  bool light = choose_unrolling(program, launch);
  if (bytes == 0 && !preloaded) return;

  if (program->schedule.hold == NF_HOLD_REGISTERS && light && program->block.unrollable &&
      launch->steps == 1 && bytes / 4 + (double)lanes <= DATA_REGISTERS) {
    launch->hold = NF_HOLD_REGISTERS;
    if (launch->preloads) preload_parameters(program, launch, lanes);
    if (!lanes && 2 * bytes <= 4 * WIDE_REGISTERS) carry_in_f32(launch);
  } else {
    launch->hold = NF_HOLD_SHARED;
    hold_in_shared_memory(program, launch, (int)(elements * threads_of(program)));
  }
}
