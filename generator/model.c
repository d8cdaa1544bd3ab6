// The fields are named as in program.h. Sets of axes stay integers, nodes become the names of their
// values, and what several parts point to is one table.
#include "model.h"

#include "block.h"
#include "dtype.h"
#include "emit.h"
#include "ops.h"
#include "print.h"

typedef struct {
  lua_State *L;
  nf_arena *arena;
  const nf_program *program;
  nf_printer printer;
  int shared; // stack index of a table from address to table
} model;

// ---- Each of these sets a field of the table on top of the stack.

static void set_integer(model *m, const char *key, int64_t value) {
  lua_pushinteger(m->L, value);
  lua_setfield(m->L, -2, key);
}

static void set_flag(model *m, const char *key, bool value) {
  lua_pushboolean(m->L, value);
  lua_setfield(m->L, -2, key);
}

static void set_text(model *m, const char *key, const char *value) {
  lua_pushstring(m->L, value);
  lua_setfield(m->L, -2, key);
}

#define SET(m, key, push) (push, lua_setfield((m)->L, -2, key))

// `push` pushes the item whose index is `i`.
#define SET_LIST(m, key, count, push)                                                              \
  do {                                                                                             \
    lua_newtable((m)->L);                                                                          \
    for (int i = 0; i < (count); i++) (push), lua_rawseti((m)->L, -2, i + 1);                      \
    lua_setfield((m)->L, -2, key);                                                                 \
  } while (0)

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
  const nf_slot *declared = &m->program->computation.kernel->signature.slots[index];
  if (!push_shared(m, slot)) return;
  set_integer(m, "index", index);
  set_text(m, "name", slot->name);
  set_text(m, "role", roles[slot->role]);
  set_text(m, "dtype", nf_dtype_name(slot->dtype));
  set_integer(m, "bytes", nf_dtype_bytes(slot->dtype));
  set_integer(m, "axes", slot->axes);
  set_text(m, "declared_dtype", nf_dtype_name(declared->dtype));
  set_integer(m, "declared_axes", declared->axes);
  set_integer(m, "optional", slot->optional);
  set_flag(m, "flexible", nf_is_flexible(&m->program->computation, index));
  set_integer(m, "primal", slot->primal);
  set_text(m, "value", nf_float_text(m->arena, slot->value));
  set_text(m, "low", nf_float_text(m->arena, slot->low));
  set_text(m, "high", nf_float_text(m->arena, slot->high));
}

static void push_buffer(model *m, const nf_buffer *buffer) {
  static const char *const types[] = {"float", "double", "uint16_t", "nf_moments"};
  if (!push_shared(m, buffer)) return;
  set_text(m, "name", buffer->name);
  set_text(m, "type", types[buffer->item]);
  set_integer(m, "axes", buffer->shape.axes);
  set_integer(m, "item_bytes", buffer->shape.item_bytes);
  set_flag(m, "shared", buffer->shape.shared);
  set_flag(m, "relay", nf_is_relay(&buffer->shape));
  set_integer(m, "fan", buffer->shape.fan);
  if (buffer->index < 0) {
    set_integer(m, "near_items", buffer->near_items);
    set_integer(m, "chip_offset", buffer->chip_offset);
  } else {
    set_integer(m, "index", buffer->index);
  }
}

static void push_reduction(model *m, const nf_reduction *reduction) {
  static const char *const kinds[] = {"sum", "peak", "moments"};
  static const char *const divisors[] = {"one", "count", "count - 1"};
  if (!push_shared(m, reduction)) return;
  set_text(m, "name", reduction->name);
  set_text(m, "kind", kinds[reduction->kind]);
  set_integer(m, "axes", reduction->node->axes);
  set_integer(m, "over", reduction->node->over);
  set_text(m, "divisor", divisors[reduction->node->divisor]);
  set_flag(m, "split", reduction->split);
  set_flag(m, "along", reduction->along);
  set_integer(m, "cell_axes", reduction->cell_axes);
  SET_LIST(m, "cells", 2, push_buffer(m, reduction->cells[i]));
  SET_LIST(m, "lanes", 2, push_buffer(m, reduction->lanes[i]));
  SET_LIST(m, "frame", 2, push_buffer(m, reduction->frame[i]));
  SET(m, "partial", push_buffer(m, reduction->partial));
  if (reduction->kind == NF_MOMENTS) SET(m, "eps", push_slot(m, reduction->node->args[1]->slot));
}

// A reduction and the buffers that a launch has for its values, if any.
static void push_results(model *m, const nf_reduction *reduction, const nf_launch *launch) {
  lua_newtable(m->L);
  SET(m, "reduction", push_reduction(m, reduction));
  for (int i = 0; i < reduction->values.count; i++) {
    const nf_node *value = reduction->values.items[i];
    SET(m, reduction->kind == NF_MOMENTS ? value->name : "total",
        push_buffer(m, launch->home[value->id]));
  }
}

static void push_value(model *m, nf_value value) {
  const nf_node *node = value.node;
  lua_newtable(m->L);
  set_text(m, "name", m->printer.names[node->id]);
  set_integer(m, "axes", node->axes);
  set_integer(m, "over", node->over);
  set_text(m, "type", nf_is_condition(node) ? "mask" : "vec");
  SET(m, "buffer", push_buffer(m, value.buffer));
  set_integer(m, "loop", value.loop);
  set_integer(m, "later_loops", value.later_loops);
  if (node->op == NF_LOAD && !value.buffer) SET(m, "slot", push_slot(m, node->slot));
  if (node->op == NF_DRAW) {
    set_integer(m, "random_step", node->slot);
    SET(m, "p", push_slot(m, node->args[0]->slot));
  }
}

static void push_statement(model *m, nf_statement statement) {
  push_value(m, statement.value);
  set_text(m, "text", statement.text);
}

static void push_store(model *m, nf_store store) {
  const nf_node *value = store.value;
  lua_newtable(m->L);
  SET(m, "slot", push_slot(m, store.slot));
  set_text(m, "value", m->printer.names[value->id]);
  set_flag(m, "accumulate", store.accumulate);
  bool rounded = (value->op == NF_ROUND || value->op == NF_LOAD) &&
                 value->dtype == m->program->computation.slots[store.slot].dtype;
  set_text(m, "known", rounded ? "rounded" : nf_is_quiet(value) ? "quiet" : NULL);
}

static void push_term(model *m, nf_term term, const nf_launch *launch) {
  push_results(m, term.reduction, launch);
  SET_LIST(m, "factors", term.factors[1] ? 2 : 1,
           lua_pushstring(m->L, m->printer.names[term.factors[i]->id]));
}

static void push_pass(model *m, const nf_pass *pass, const nf_launch *launch) {
  nf_statements statements = nf_print_pass(&m->printer, pass);
  lua_newtable(m->L);
  set_text(m, "purpose", pass->purpose);
  set_integer(m, "domain", pass->domain);
  set_flag(m, "flat", pass->flat);
  set_integer(m, "cost", pass->cost);
  set_integer(m, "unroll", pass->unroll);
  set_integer(m, "batch", pass->batch);
  SET_LIST(m, "values", statements.count, push_statement(m, statements.items[i]));
  SET_LIST(m, "draws", pass->draws.count, push_value(m, pass->draws.items[i]));
  SET_LIST(m, "keeps", pass->keeps.count, push_value(m, pass->keeps.items[i]));
  SET_LIST(m, "terms", pass->terms.count, push_term(m, pass->terms.items[i], launch));
  SET_LIST(m, "stores", pass->stores.count, push_store(m, pass->stores.items[i]));
  if (pass->retry) SET(m, "retry", push_pass(m, pass->retry, launch));
}

static void push_launch(model *m, const nf_launch *launch) {
  lua_newtable(m->L);
  set_flag(m, "chained", launch->chained);
  set_integer(m, "chip_bytes", launch->chip_bytes);
  set_integer(m, "steps", launch->steps);
  set_flag(m, "has_lanes", launch->has_lanes);
  set_integer(m, "held", (int64_t)launch->held);
  set_flag(m, "held_in_registers", launch->hold == NF_HOLD_REGISTERS);
  set_integer(m, "held_offset", launch->held_offset);
  SET_LIST(m, "carried", launch->carried.count, push_buffer(m, launch->carried.items[i]));
  set_flag(m, "walks", launch->walks);
  set_integer(m, "staging_offset", launch->staging_offset);
  SET_LIST(m, "buffers", launch->buffers.count, push_buffer(m, launch->buffers.items[i]));
  SET_LIST(m, "gathers", launch->gathers.count, push_results(m, launch->gathers.items[i], launch));
  SET_LIST(m, "passes", launch->passes.count, push_pass(m, launch->passes.items[i], launch));
}

static void push_finish(model *m, nf_finish finish) {
  push_store(m, finish.store);
  SET(m, "reduction", push_reduction(m, finish.reduction));
}

static void push_partition(model *m, const nf_partition *partition) {
  lua_newtable(m->L);
  set_integer(m, "whole", partition->whole);
  set_integer(m, "single", partition->single);
  set_integer(m, "fixed", partition->fixed);
  set_integer(m, "max_chunks", partition->max_chunks);
  set_integer(m, "min_chunk", partition->min_chunk);
  set_integer(m, "min_lines", partition->min_lines);
  set_integer(m, "tile", partition->tile);
  set_integer(m, "flat", partition->flat);
  set_integer(m, "rows_alike", partition->rows_alike);
  set_integer(m, "cost", partition->cost);
  set_integer(m, "stream", partition->stream);
}

static void push_block(model *m, const nf_program *program) {
  lua_newtable(m->L);
  set_integer(m, "x", program->partition.block[0]);
  set_integer(m, "y", program->partition.block[1]);
  set_integer(m, "width", program->block.width);
  set_integer(m, "items", program->block.items);
  set_flag(m, "unrollable", program->block.unrollable);
  set_integer(m, "line_axes", program->block.line_axes);
  set_integer(m, "fold_warps", NF_FOLD_WARPS);
}

static void push_schedule(model *m, const nf_schedule *schedule) {
  lua_newtable(m->L);
  set_text(m, "text", nf_schedule_text(m->arena, schedule));
  set_integer(m, "prefetch", schedule->prefetch);
  set_text(m, "fetch", nf_fetch_name(schedule->fetch));
  set_integer(m, "segment", schedule->segment);
}

static void push_target(model *m, const nf_target *target) {
  int flags = 0;
  while (target->flags[flags]) flags++;
  lua_newtable(m->L);
  set_text(m, "name", target->name);
  set_text(m, "header", target->header);
  set_integer(m, "lanes", target->lanes);
  set_integer(m, "features", target->features);
  SET_LIST(m, "flags", flags, lua_pushstring(m->L, target->flags[i]));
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

void nf_push_model(lua_State *L, const nf_program *program, const nf_target *target,
                   const nf_computation *meaning) {
  static const char *const strategies[] = {"rows", "columns", "pixels", "planes"};
  const nf_computation *computation = &program->computation;
  const nf_signature *signature = &computation->kernel->signature;
  luaL_checkstack(L, 32, NULL);
  lua_newtable(L);
  model state = {L, computation->graph->arena, program, nf_new_printer(computation, false),
                 lua_gettop(L)};
  model *m = &state;
  lua_newtable(L);
  set_text(m, "name", signature->name);
  set_text(m, "symbol", nf_module_symbol(computation, target));
  set_text(m, "steps", computation->kernel->steps);
  set_text(m, "layout", signature->layout == NF_CHANNELS_LAST ? "channels_last" : "channels_first");
  set_text(m, "direction", computation->variant.direction == NF_FORWARD ? "forward" : "backward");
  set_text(m, "strategy", strategies[program->strategy]);
  set_flag(m, "paired", program->paired);
  set_integer(m, "backward", signature->backward);
  set_integer(m, "declared_channels", signature->channels);
  set_integer(m, "channels", computation->variant.channels);
  set_integer(m, "groups", signature->groups);
  set_integer(m, "full", computation->full);
  set_integer(m, "absent", (int64_t)computation->variant.absent);
  set_integer(m, "accumulate", (int64_t)computation->variant.accumulate);
  set_integer(m, "flexible", (int64_t)computation->variant.flexible);
  set_integer(m, "reads", (int64_t)program->reads);
  set_integer(m, "writes", (int64_t)program->writes);
  SET(m, "target", push_target(m, target));
  SET(m, "schedule", push_schedule(m, &program->schedule));
  SET(m, "partition", push_partition(m, &program->partition));
  SET_LIST(m, "slots", signature->slot_count, push_slot(m, i));
  SET_LIST(m, "workspace", program->workspace.count, push_buffer(m, program->workspace.items[i]));
  SET_LIST(m, "launches", program->launches.count, push_launch(m, program->launches.items[i]));
  SET_LIST(m, "finishes", program->finishes.count, push_finish(m, program->finishes.items[i]));
  if (nf_is_cuda(program)) SET(m, "block", push_block(m, program));
  if (meaning) SET(m, "graph", push_graph(m, meaning));
  lua_remove(L, state.shared);
}
