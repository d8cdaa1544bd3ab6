// The fields are named as in program.h. Sets of axes stay integers, nodes become the names of their
// values, and what several parts point to is one table.
#include "model.h"

#include "emit.h"
#include "generator/graph/dtype.h"
#include "generator/graph/ops.h"
#include "print.h"
#include "tables.h"

typedef struct {
  lua_State *L;
  nf_arena *arena;
  const nf_program *program;
  nf_printer printer;
  int shared; // stack index of a table from address to table
} model;

// Pushes the table for an object, or nil for null. True if it is new and must be filled in.
static bool push_shared(model *m, const void *object) {
  if (lua_rawgetp(m->L, m->shared, object) != LUA_TNIL || !object) return false;
  lua_pop(m->L, 1);
  lua_newtable(m->L);
  lua_pushvalue(m->L, -1);
  lua_rawsetp(m->L, m->shared, object);
  return true;
}

// ---- The parts

static void push_slot(model *m, int index) {
  static const char *const roles[] = {"NF_INPUT",           "NF_OUTPUT",         "NF_STATISTIC",
                                      "NF_OUTPUT_GRADIENT", "NF_INPUT_GRADIENT", "NF_SCALAR"};
  const nf_slot *slot = &m->program->computation.slots[index];
  if (!push_shared(m, slot)) return;
  nf_set_integer(m->L, "index", index);
  nf_set_text(m->L, "name", slot->name);
  nf_set_text(m->L, "role", roles[slot->role]);
  nf_set_text(m->L, "dtype", nf_dtype_name(slot->dtype));
  nf_set_text(m->L, "type", nf_dtype_c_type(slot->dtype));
  nf_set_integer(m->L, "bytes", nf_dtype_bytes(slot->dtype));
  nf_set_integer(m->L, "axes", slot->axes);
  nf_set_integer(m->L, "optional", slot->optional);
  nf_set_flag(m->L, "flexible", nf_is_flexible(&m->program->computation, index));
  nf_set_text(m->L, "value", nf_float_text(m->arena, slot->value));
}

static void push_buffer(model *m, const nf_buffer *buffer) {
  static const char *const types[] = {"float", "double", "uint16_t", "nf_moments"};
  if (!push_shared(m, buffer)) return;
  nf_set_text(m->L, "name", buffer->name);
  nf_set_text(m->L, "type", types[buffer->item]);
  nf_set_integer(m->L, "axes", buffer->shape.axes);
  nf_set_integer(m->L, "item_bytes", buffer->shape.item_bytes);
  nf_set_flag(m->L, "shared", buffer->shape.shared);
  nf_set_flag(m->L, "relay", nf_is_relay(&buffer->shape));
  nf_set_integer(m->L, "fan", buffer->shape.fan);
  if (buffer->index < 0) {
    nf_set_integer(m->L, "near_items", buffer->near_items);
    nf_set_integer(m->L, "chip_offset", buffer->chip_offset);
  } else {
    nf_set_integer(m->L, "index", buffer->index);
  }
}

static void push_reduction(model *m, const nf_reduction *reduction) {
  static const char *const kinds[] = {"sum", "peak", "moments"};
  static const char *const divisors[] = {"one", "count", "count - 1"};
  if (!push_shared(m, reduction)) return;
  nf_set_text(m->L, "name", reduction->name);
  nf_set_text(m->L, "kind", kinds[reduction->kind]);
  nf_set_integer(m->L, "axes", reduction->node->axes);
  nf_set_integer(m->L, "over", reduction->node->over);
  nf_set_text(m->L, "divisor", divisors[reduction->node->divisor]);
  nf_set_flag(m->L, "split", reduction->split);
  nf_set_flag(m->L, "along", reduction->along);
  nf_set_flag(m->L, "has_lanes", reduction->has_lanes);
  nf_set_flag(m->L, "staged", reduction->staged);
  nf_set_integer(m->L, "cell_axes", reduction->cell_axes);
  NF_SET_LIST(m->L, "cells", 2, push_buffer(m, reduction->cells[i]));
  NF_SET_LIST(m->L, "lanes", 2, push_buffer(m, reduction->lanes[i]));
  NF_SET_LIST(m->L, "frame", 2, push_buffer(m, reduction->frame[i]));
  NF_SET(m->L, "partial", push_buffer(m, reduction->partial));
  if (reduction->kind == NF_MOMENTS)
    NF_SET(m->L, "eps", push_slot(m, reduction->node->args[1]->slot));
}

// A reduction and the buffers that a launch has for its values, if any.
static void push_results(model *m, const nf_reduction *reduction, const nf_launch *launch) {
  lua_newtable(m->L);
  NF_SET(m->L, "reduction", push_reduction(m, reduction));
  for (int i = 0; i < reduction->values.count; i++) {
    const nf_node *value = reduction->values.items[i];
    NF_SET(m->L, reduction->kind == NF_MOMENTS ? value->name : "total",
           push_buffer(m, launch->home[value->id]));
  }
}

static void push_value(model *m, nf_value value) {
  const nf_node *node = value.node;
  lua_newtable(m->L);
  nf_set_text(m->L, "name", m->printer.names[node->id]);
  nf_set_integer(m->L, "axes", node->axes);
  nf_set_integer(m->L, "over", node->over);
  nf_set_text(m->L, "type", nf_is_condition(node) ? "mask" : "vec");
  NF_SET(m->L, "buffer", push_buffer(m, value.buffer));
  nf_set_integer(m->L, "loop", value.loop);
  nf_set_integer(m->L, "later_loops", value.later_loops);
  if (node->op == NF_LOAD && !value.buffer) NF_SET(m->L, "slot", push_slot(m, node->slot));
  if (node->op == NF_DRAW) {
    nf_set_integer(m->L, "random_step", node->slot);
    NF_SET(m->L, "p", push_slot(m, node->args[0]->slot));
  }
}

static void push_statement(model *m, nf_statement statement) {
  push_value(m, statement.value);
  nf_set_text(m->L, "text", statement.text);
}

static void push_store(model *m, nf_store store) {
  const nf_node *value = store.value;
  lua_newtable(m->L);
  NF_SET(m->L, "slot", push_slot(m, store.slot));
  nf_set_text(m->L, "value", m->printer.names[value->id]);
  nf_set_flag(m->L, "accumulate", store.accumulate);
  bool rounded = (value->op == NF_ROUND || value->op == NF_LOAD) &&
                 value->dtype == m->program->computation.slots[store.slot].dtype;
  nf_set_text(m->L, "known", rounded ? "rounded" : nf_is_quiet(value) ? "quiet" : NULL);
}

static void push_term(model *m, nf_term term, const nf_launch *launch) {
  push_results(m, term.reduction, launch);
  NF_SET_LIST(m->L, "factors", term.factors[1] ? 2 : 1,
              lua_pushstring(m->L, m->printer.names[term.factors[i]->id]));
}

static void push_pass(model *m, const nf_pass *pass, const nf_launch *launch) {
  nf_statements statements = nf_print_pass(&m->printer, pass);
  lua_newtable(m->L);
  nf_set_text(m->L, "purpose", pass->purpose);
  nf_set_integer(m->L, "domain", pass->domain);
  nf_set_flag(m->L, "flat", pass->flat);
  nf_set_integer(m->L, "cost", pass->cost);
  nf_set_integer(m->L, "unroll", pass->unroll);
  nf_set_integer(m->L, "batch", pass->batch);
  NF_SET_LIST(m->L, "values", statements.count, push_statement(m, statements.items[i]));
  NF_SET_LIST(m->L, "draws", pass->draws.count, push_value(m, pass->draws.items[i]));
  NF_SET_LIST(m->L, "keeps", pass->keeps.count, push_value(m, pass->keeps.items[i]));
  NF_SET_LIST(m->L, "terms", pass->terms.count, push_term(m, pass->terms.items[i], launch));
  NF_SET_LIST(m->L, "stores", pass->stores.count, push_store(m, pass->stores.items[i]));
  if (pass->retry) NF_SET(m->L, "retry", push_pass(m, pass->retry, launch));
}

static void push_launch(model *m, const nf_launch *launch) {
  if (!push_shared(m, launch)) return;
  nf_set_flag(m->L, "chained", launch->chained);
  nf_set_integer(m->L, "steps", launch->steps);
  nf_set_integer(m->L, "held", (int64_t)launch->held);
  nf_set_flag(m->L, "held_in_registers", launch->hold == NF_HOLD_REGISTERS);
  NF_SET_LIST(m->L, "held_offsets", m->program->computation.kernel->signature.slot_count,
              lua_pushinteger(m->L, launch->held_offsets[i]));
  NF_SET_LIST(m->L, "carried", launch->carried.count, push_buffer(m, launch->carried.items[i]));
  nf_set_flag(m->L, "walks", launch->walks);
  nf_set_integer(m->L, "staging_offset", launch->staging_offset);
  NF_SET_LIST(m->L, "buffers", launch->buffers.count, push_buffer(m, launch->buffers.items[i]));
  NF_SET_LIST(m->L, "gathers", launch->gathers.count,
              push_results(m, launch->gathers.items[i], launch));
  NF_SET_LIST(m->L, "splits", launch->splits.count, push_reduction(m, launch->splits.items[i]));
  NF_SET_LIST(m->L, "passes", launch->passes.count, push_pass(m, launch->passes.items[i], launch));
}

static void push_finish(model *m, nf_finish finish) {
  push_store(m, finish.store);
  NF_SET(m->L, "reduction", push_reduction(m, finish.reduction));
}

static void push_entry(model *m, nf_entry entry) {
  lua_newtable(m->L);
  nf_set_text(m->L, "name", entry.name);
  nf_set_flag(m->L, "finishing", entry.finishing);
  NF_SET(m->L, "launch", push_launch(m, entry.launch));
}

static void push_partition(model *m, const nf_partition *partition) {
  lua_newtable(m->L);
  nf_set_integer(m->L, "whole", partition->whole);
  nf_set_integer(m->L, "single", partition->single);
  nf_set_integer(m->L, "fixed", partition->fixed);
  nf_set_integer(m->L, "tile", partition->tile);
  nf_set_integer(m->L, "flat", partition->flat);
  nf_set_integer(m->L, "cost", partition->cost);
  nf_set_integer(m->L, "stream", partition->stream);
}

static void push_block(model *m, const nf_program *program) {
  lua_newtable(m->L);
  nf_set_integer(m->L, "x", program->partition.block[0]);
  nf_set_integer(m->L, "y", program->partition.block[1]);
  nf_set_integer(m->L, "width", program->block.width);
  nf_set_integer(m->L, "items", program->block.items);
  nf_set_flag(m->L, "unrollable", program->block.unrollable);
  nf_set_integer(m->L, "line_axes", program->block.line_axes);
  nf_set_integer(m->L, "fold_warps", NF_FOLD_WARPS);
}

static void push_schedule(model *m, const nf_schedule *schedule) {
  lua_newtable(m->L);
  nf_set_text(m->L, "text", nf_schedule_text(m->arena, schedule));
  nf_set_integer(m->L, "prefetch", schedule->prefetch);
  nf_set_text(m->L, "fetch", nf_fetch_name(schedule->fetch));
  nf_set_integer(m->L, "segment", schedule->segment);
}

static void push_target(model *m, const nf_target *target) {
  int flags = 0;
  while (target->flags[flags]) flags++;
  lua_newtable(m->L);
  nf_set_text(m->L, "name", target->name);
  nf_set_text(m->L, "header", target->header);
  nf_set_integer(m->L, "lanes", target->lanes);
  NF_SET_LIST(m->L, "flags", flags, lua_pushstring(m->L, target->flags[i]));
}

// The whole graph as one pass, for people to read.
static void push_graph(model *m, const nf_computation *meaning) {
  nf_pass pass = {.purpose = "graph"};
  const bool *live = nf_live_nodes(meaning);
  for (int i = 0; i < meaning->store_count; i++)
    NF_APPEND(m->arena, pass.stores, meaning->stores[i]);
  for (int id = 0; id < meaning->graph->count; id++)
    if (live[id]) NF_APPEND(m->arena, pass.values, ((nf_value){meaning->graph->nodes[id], NULL}));
  m->printer = nf_new_printer(meaning, true);
  push_pass(m, &pass, NULL);
}

static void set_kernel(model *m, const nf_computation *computation) {
  const nf_signature *signature = &computation->kernel->signature;
  nf_set_text(m->L, "name", signature->name);
  nf_set_text(m->L, "steps", computation->kernel->steps);
  nf_set_text(m->L, "layout",
              signature->layout == NF_CHANNELS_LAST ? "channels_last" : "channels_first");
  nf_set_integer(m->L, "backward", signature->backward);
  nf_set_integer(m->L, "groups", signature->groups);
  NF_SET_LIST(m->L, "slots", signature->slot_count, push_slot(m, i));
  nf_set_integer(m->L, "full", computation->full);
  nf_set_text(m->L, "direction",
              computation->variant.direction == NF_FORWARD ? "forward" : "backward");
  nf_set_integer(m->L, "channels", computation->variant.channels);
  nf_set_integer(m->L, "absent", (int64_t)computation->variant.absent);
  nf_set_integer(m->L, "accumulate", (int64_t)computation->variant.accumulate);
  nf_set_integer(m->L, "flexible", (int64_t)computation->variant.flexible);
}

void nf_push_model(lua_State *L, const void *subject) {
  static const char *const strategies[] = {"rows", "columns", "pixels", "planes"};
  const nf_subject *wanted = subject;
  const nf_program *program = wanted->program;
  const nf_computation *computation = &program->computation;
  luaL_checkstack(L, 32, NULL);
  lua_newtable(L);
  model state = {L, computation->graph->arena, program, nf_new_printer(computation, false),
                 lua_gettop(L)};
  model *m = &state;
  lua_newtable(L);
  set_kernel(m, computation);
  nf_set_text(m->L, "symbol", nf_module_symbol(computation));
  nf_set_text(m->L, "tables", nf_print_tables(program));
  nf_set_text(m->L, "strategy", strategies[program->strategy]);
  nf_set_flag(m->L, "paired", program->paired);
  nf_set_integer(m->L, "reads", (int64_t)program->reads);
  nf_set_integer(m->L, "writes", (int64_t)program->writes);
  NF_SET(m->L, "target", push_target(m, computation->target));
  NF_SET(m->L, "schedule", push_schedule(m, &program->schedule));
  NF_SET(m->L, "partition", push_partition(m, &program->partition));
  NF_SET_LIST(m->L, "workspace", program->workspace.count,
              push_buffer(m, program->workspace.items[i]));
  NF_SET_LIST(m->L, "launches", program->launches.count,
              push_launch(m, program->launches.items[i]));
  NF_SET_LIST(m->L, "finishes", program->finishes.count,
              push_finish(m, program->finishes.items[i]));
  NF_SET_LIST(m->L, "entries", program->entries.count, push_entry(m, program->entries.items[i]));
  if (nf_is_cuda(program)) NF_SET(m->L, "block", push_block(m, program));
  if (wanted->meaning) NF_SET(m->L, "graph", push_graph(m, wanted->meaning));
  lua_remove(L, state.shared);
}
