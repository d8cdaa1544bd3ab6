#include "trace.h"

#include <math.h>
#include <string.h>

#include "derive.h"
#include "generator/graph/dtype.h"

enum { MAX_C_ARGUMENTS = 16 };

static const char VALUE[] = "traced value";

typedef struct {
  nf_node *node;
  const nf_definition *owner;
} traced;

static nf_tracer *tracer_of(lua_State *L) { return lua_touserdata(L, lua_upvalueindex(1)); }

static nf_graph *graph_of(lua_State *L) {
  nf_definition *open = tracer_of(L)->open;
  if (!open) nf_fail(tracer_of(L)->arena, "traced values exist only inside a step of a kernel");
  return open->graph;
}

// ---- Between Lua and C

static int push_node(lua_State *L, nf_node *node) {
  *(traced *)lua_newuserdatauv(L, sizeof(traced), 0) = (traced){node, tracer_of(L)->open};
  luaL_setmetatable(L, VALUE);
  return 1;
}

static double check_plain(lua_State *L, int index) {
  if (lua_isboolean(L, index)) return lua_toboolean(L, index);
  if (lua_istable(L, index) && luaL_getmetafield(L, index, "__call"))
    luaL_error(L, "a step is not a value; apply it, as in relu(x), or read a tensor with input()");
  if (lua_type(L, index) != LUA_TNUMBER)
    luaL_error(L, "expected a number or a traced value, not %s%s",
               lua_isnoneornil(L, index) ? "" : "a ", luaL_typename(L, index));
  return lua_tonumber(L, index);
}

static nf_node *check_node(lua_State *L, int index) {
  traced *value = luaL_testudata(L, index, VALUE);
  if (!value) return nf_constant(graph_of(L), check_plain(L, index));
  if (value->owner != tracer_of(L)->open)
    luaL_error(L, "this traced value belongs to another kernel");
  return value->node;
}

// Nil is that of x.
static nf_dtype check_dtype(lua_State *L, int index) {
  nf_dtype dtype = NF_LIKE_X;
  luaL_argcheck(L, lua_isnoneornil(L, index) || nf_dtype_named(luaL_checkstring(L, index), &dtype),
                index, "unknown dtype");
  return dtype;
}

// Each of these reads a field of the table at index 1.

static const char *string_field(lua_State *L, const char *key) {
  lua_getfield(L, 1, key);
  return nf_format(tracer_of(L)->arena, "%s", luaL_checkstring(L, -1));
}

static double number_field(lua_State *L, const char *key, double otherwise) {
  double number = lua_getfield(L, 1, key) == LUA_TNUMBER ? lua_tonumber(L, -1) : otherwise;
  lua_pop(L, 1);
  return number;
}

static bool flag_field(lua_State *L, const char *key) {
  lua_getfield(L, 1, key);
  return lua_toboolean(L, -1);
}

// The first of the names is the default.
static int option_field(lua_State *L, const char *key, const char *const *names) {
  lua_getfield(L, 1, key);
  return luaL_checkoption(L, -1, names[0], names);
}

// ---- Values

// The operation is the second upvalue. On plain numbers it gives a plain number or boolean.
static int apply(lua_State *L) {
  nf_node pattern = {.op = (nf_op)lua_tointeger(L, lua_upvalueindex(2))};
  const nf_op_info *info = &nf_ops[pattern.op];
  if (pattern.op != NF_NEG && lua_gettop(L) != info->arity) // Lua gives __unm its operand twice
    luaL_error(L, "'%s' takes %d value%s, not %d", info->name, info->arity,
               info->arity == 1 ? "" : "s", lua_gettop(L));
  bool plain = true;
  for (int i = 1; i <= info->arity; i++) plain &= !luaL_testudata(L, i, VALUE);
  if (!plain) {
    for (int i = 0; i < info->arity; i++) pattern.args[i] = check_node(L, i + 1);
    return push_node(L, nf_make(graph_of(L), pattern));
  }
  double args[3];
  for (int i = 0; i < info->arity; i++)
    args[i] = i < info->conditions ? check_plain(L, i + 1) != 0 : check_plain(L, i + 1);
  if (info->flags & NF_OP_CONDITION)
    lua_pushboolean(L, info->evaluate(args) != 0);
  else
    lua_pushnumber(L, info->evaluate(args));
  return 1;
}

static int is_value(lua_State *L) {
  lua_pushboolean(L, luaL_testudata(L, 1, VALUE) != NULL);
  return 1;
}

// is_condition(value)
static int is_condition(lua_State *L) {
  lua_pushboolean(L, nf_is_condition(((const traced *)luaL_checkudata(L, 1, VALUE))->node));
  return 1;
}

// axes_of(value): its axes, and whether it lacks some because it comes of a reduction
static int axes_of(lua_State *L) {
  const nf_node *node = check_node(L, 1);
  lua_pushinteger(L, node->axes);
  lua_pushboolean(L, nf_reduced_nodes(graph_of(L), NF_ALL_AXES)[node->id]);
  return 2;
}

// load(slot)
static int load(lua_State *L) {
  nf_graph *graph = graph_of(L);
  nf_node pattern = {.op = NF_LOAD, .slot = (int)luaL_checkinteger(L, 1), .dtype = NF_LIKE_X};
  pattern.axes = tracer_of(L)->slots[pattern.slot].axes;
  return push_node(L, nf_make(graph, pattern));
}

// second_half(slot), which doubles that tensor
static int second_half(lua_State *L) {
  nf_graph *graph = graph_of(L);
  nf_node pattern = {
      .op = NF_SECOND_HALF, .axes = NF_ALL_AXES, .slot = (int)luaL_checkinteger(L, 1)};
  tracer_of(L)->slots[pattern.slot].packing = NF_DOUBLED;
  return push_node(L, nf_make(graph, pattern));
}

// round(value, dtype)
static int round_to(lua_State *L) {
  return push_node(L, nf_round(graph_of(L), check_node(L, 1), check_dtype(L, 2)));
}

// node({ op, name, and any attributes of nf_node }, values...): one that is not pointwise
static int node(lua_State *L) {
  static const char *const divisors[] = {"one", "count", "count - 1", NULL};
  nf_node pattern = {0};
  for (int i = 0, count = lua_gettop(L) - 1; i < count; i++) pattern.args[i] = check_node(L, i + 2);
  pattern.op = nf_op_named(string_field(L, "op"));
  pattern.name = string_field(L, "name");
  pattern.axes = (nf_axes)number_field(L, "axes", 0);
  pattern.over = (nf_axes)number_field(L, "over", 0);
  pattern.counted = (nf_axes)number_field(L, "counted", 0);
  pattern.slot = (int)number_field(L, "slot", 0);
  pattern.saved = (int)number_field(L, "saved", 0);
  pattern.span = (int)number_field(L, "span", 0);
  pattern.divisor = (nf_divisor)option_field(L, "divisor", divisors);
  pattern.about_mean = flag_field(L, "about_mean");
  pattern.centred = flag_field(L, "centred");
  pattern.interleaved = flag_field(L, "interleaved");
  return push_node(L, nf_make(graph_of(L), pattern));
}

// statistic(normalized, name)
static int statistic(lua_State *L) {
  nf_statistic which = (nf_statistic)luaL_checkoption(L, 2, NULL, nf_statistic_names);
  return push_node(L, nf_statistic_of(graph_of(L), check_node(L, 1), which));
}

// import_c(file, name, values...)
static int import_c(lua_State *L) {
  nf_tracer *tracer = tracer_of(L);
  const char *file = luaL_checkstring(L, 1), *slash = strrchr(tracer->path, '/');
  int folder = slash && file[0] != '/' ? (int)(slash - tracer->path) + 1 : 0;
  int count = lua_gettop(L) - 2;
  if (count > MAX_C_ARGUMENTS)
    luaL_error(L, "a C function takes %d values at most", MAX_C_ARGUMENTS);
  nf_node *args[MAX_C_ARGUMENTS];
  for (int i = 0; i < count; i++) args[i] = check_node(L, i + 3);
  const char *path =
      lua_pushfstring(L, "%s%s", lua_pushlstring(L, tracer->path, (size_t)folder), file);
  double allowed = tracer->importer.milliseconds = nf_milliseconds_left(L);
  nf_node *result =
      nf_import_c(&tracer->importer, graph_of(L), path, luaL_checkstring(L, 2), args, count);
  nf_charge_milliseconds(L, allowed - tracer->importer.milliseconds);
  return push_node(L, result);
}

// name(value, hint): the value as a traced one, with a name for generated source
static int name(lua_State *L) {
  nf_node *node = check_node(L, 1);
  if (!node->name && nf_ops[node->op].arity)
    node->name = nf_format(tracer_of(L)->arena, "%s", luaL_checkstring(L, 2));
  return push_node(L, node);
}

// ---- Kernels

// open(again): `again` traces the last kernel once more, for its `evaluation`
static int open_kernel(lua_State *L) {
  nf_tracer *tracer = tracer_of(L);
  if (tracer->open) luaL_error(L, "a kernel cannot be defined inside a step of another");
  if (!lua_toboolean(L, 1) && tracer->count++ == NF_MAX_KERNELS)
    luaL_error(L, "a spec may define at most %d kernels", NF_MAX_KERNELS);
  tracer->open = NF_NEW(tracer->arena, nf_definition, 1);
  tracer->open->graph = nf_graph_new(tracer->arena, NF_MAX_VALUES);
  tracer->open->signature.slots = tracer->slots = NF_NEW(tracer->arena, nf_slot, NF_MAX_SLOTS);
  return 0;
}

// declare { name, role, dtype, axes, optional, of_norm, value, low, high, packing, span }
static int declare(lua_State *L) {
  static const char *const names[] = {"input", "output", "statistic", "scalar", "state", NULL};
  static const nf_role roles[] = {NF_INPUT, NF_OUTPUT, NF_STATISTIC, NF_SCALAR, NF_STATE};
  nf_tracer *tracer = tracer_of(L);
  int32_t *count = &tracer->open->signature.slot_count;
  if (*count >= NF_MAX_SLOTS)
    luaL_error(L, "a kernel may have at most %d tensors and scalars, gradients included",
               NF_MAX_SLOTS);
  nf_slot *slot = &tracer->slots[*count];
  slot->name = string_field(L, "name");
  slot->role = roles[option_field(L, "role", names)];
  lua_getfield(L, 1, "dtype");
  slot->dtype = check_dtype(L, -1);
  slot->axes = (nf_axes)number_field(L, "axes", 0);
  slot->optional = flag_field(L, "optional");
  slot->primal = -1;
  tracer->open->norm_parameters |= (uint64_t)flag_field(L, "of_norm") << *count;
  slot->value = (float)number_field(L, "value", 0);
  if (slot->role == NF_SCALAR) {
    slot->low = (float)number_field(L, "low", -INFINITY);
    slot->high = (float)number_field(L, "high", INFINITY);
  } else {
    slot->packing = (uint32_t)number_field(L, "packing", 0);
    slot->span = (int32_t)number_field(L, "span", 0);
  }
  lua_pushinteger(L, (*count)++);
  return 1;
}

// store(slot, value)
static int store(lua_State *L) {
  nf_node *value = nf_as_number(graph_of(L), check_node(L, 2));
  nf_definition *open = tracer_of(L)->open;
  open->stores[open->store_count++] = (nf_store){(int)luaL_checkinteger(L, 1), value, false};
  return 0;
}

static void read_shapes(lua_State *L, nf_definition *kernel) {
  lua_getfield(L, 1, "shapes");
  kernel->shape_count = (int)luaL_len(L, -1);
  kernel->shapes = NF_NEW(tracer_of(L)->arena, nf_shape, kernel->shape_count);
  for (int i = 0; i < kernel->shape_count; i++) {
    nf_shape *shape = &kernel->shapes[i];
    lua_geti(L, -1, i + 1);
    for (; shape->rank < NF_MAX_RANK && shape->rank < luaL_len(L, -1); shape->rank++) {
      lua_geti(L, -1, shape->rank + 1);
      shape->extent[shape->rank] = lua_tointeger(L, -1);
      lua_pop(L, 1);
    }
    lua_pop(L, 1);
  }
}

static void check_widths(nf_arena *arena, const nf_definition *kernel) {
  nf_check_width(arena, kernel, kernel->signature.channels);
  for (int i = 0; i < kernel->shape_count; i++)
    nf_check_width(arena, kernel, nf_channels_of(&kernel->signature, &kernel->shapes[i]));
}

// close { name, line, layout, channels, groups, backward, invariant, shapes, summary, body,
//         states_dtype, states_layout, plural, again }
static int close_kernel(lua_State *L) {
  static const char *const layouts[] = {"channels_last", "channels_first", NULL};
  nf_tracer *tracer = tracer_of(L);
  nf_definition *kernel = tracer->open;
  kernel->signature.name = string_field(L, "name");
  kernel->signature.layout = (nf_layout)option_field(L, "layout", layouts);
  kernel->signature.channels = (int64_t)number_field(L, "channels", 0);
  kernel->signature.groups = (int64_t)number_field(L, "groups", 1);
  kernel->signature.backward = flag_field(L, "backward");
  kernel->line = (int)number_field(L, "line", 1);
  kernel->invariant = flag_field(L, "invariant");
  kernel->steps = string_field(L, "summary");
  kernel->body = string_field(L, "body");
  kernel->states_dtype = flag_field(L, "states_dtype");
  kernel->states_layout = flag_field(L, "states_layout");
  kernel->plural = (nf_axes)number_field(L, "plural", 0);
  read_shapes(L, kernel);
  check_widths(tracer->arena, kernel);
  nf_settings settings = nf_settings_of(kernel);
  nf_definition *derived = nf_derive(tracer->arena, kernel, &settings);
  tracer->open = NULL;
  if (flag_field(L, "again")) {
    tracer->last_traced->evaluation = derived;
    return 0;
  }
  *(tracer->last ? &tracer->last->next : &tracer->first) = derived;
  tracer->last = derived;
  tracer->last_traced = kernel;
  return 0;
}

void nf_push_trace_module(lua_State *L, nf_tracer *tracer) {
  static const luaL_Reg functions[] = {
      {"is_value", is_value}, {"is_condition", is_condition}, {"axes_of", axes_of},
      {"load", load},         {"second_half", second_half},   {"round", round_to},
      {"node", node},         {"statistic", statistic},       {"import_c", import_c},
      {"name", name},         {"open", open_kernel},          {"declare", declare},
      {"store", store},       {"close", close_kernel},        {NULL, NULL}};
  lua_newtable(L);
  lua_pushlightuserdata(L, tracer);
  luaL_setfuncs(L, functions, 1);
  luaL_newmetatable(L, VALUE);
  lua_setfield(L, -2, "metatable");

  lua_newtable(L); // ops[name] = { apply, arity, public }
  for (int op = 0; op < NF_OP_COUNT; op++) {
    if (!nf_ops[op].evaluate) continue;
    lua_newtable(L);
    lua_pushlightuserdata(L, tracer);
    lua_pushinteger(L, op);
    lua_pushcclosure(L, apply, 2);
    lua_setfield(L, -2, "apply");
    lua_pushinteger(L, nf_ops[op].arity);
    lua_setfield(L, -2, "arity");
    lua_pushboolean(L, (nf_ops[op].flags & NF_OP_PUBLIC) != 0);
    lua_setfield(L, -2, "public");
    lua_setfield(L, -2, nf_ops[op].name);
  }
  lua_setfield(L, -2, "ops");
}
