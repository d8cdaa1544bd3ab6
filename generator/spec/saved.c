// See saved.h. Writing and reading go through the same functions, so that they cannot disagree.
// Operations and dtypes go by name, and numbers are whole, which no locale changes.
#include "saved.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "derive.h"
#include "generator/graph/dtype.h"
#include "generator/list.h"

// Version 1 had one norm at most, and no packings, states or evaluation.
enum { VERSION = 2, MAX_SPAN = 1 << 24 };

typedef struct {
  nf_arena *arena;
  const char *unread; // null while writing
  nf_names written;
  int version;
} stream;

_Noreturn static void refuse(const stream *s) {
  nf_fail(s->arena, "the saved kernel is damaged, or comes from a later release of normforge");
}

// ---- Values. Each of these writes its value and returns it, or returns the one that it reads.

// `ending` is a space or a line feed, and must not be in the text.
static const char *text(stream *s, const char *value, char ending) {
  if (!s->unread) {
    NF_APPEND(s->arena, s->written, nf_format(s->arena, "%s%c", value, ending));
    return value;
  }
  const char *start = s->unread, *end = strchr(start, ending);
  if (!end) refuse(s);
  s->unread = end + 1;
  return nf_format(s->arena, "%.*s", (int)(end - start), start);
}

static uint64_t number(stream *s, uint64_t value, uint64_t most) {
  char *end;
  value = strtoull(text(s, nf_format(s->arena, "%" PRIx64, value), ' '), &end, 16);
  if (*end || value > most) refuse(s);
  return value;
}

static int small(stream *s, int64_t value, int most) {
  return (int)number(s, (uint64_t)value, (uint64_t)most);
}

static double real(stream *s, double value) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  bits = number(s, bits, UINT64_MAX);
  memcpy(&value, &bits, sizeof bits);
  return value;
}

static nf_dtype dtype(stream *s, nf_dtype value) {
  const char *word = text(s, value == NF_LIKE_X ? "x" : nf_dtype_name(value), ' ');
  if (strcmp(word, "x") == 0) return NF_LIKE_X;
  if (!nf_dtype_named(word, &value)) refuse(s);
  return value;
}

// One that ends its line, and may be empty. Names reach generated source.
static const char *name(stream *s, const char *value) {
  value = text(s, value, '\n');
  if (value[strspn(value, "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ")])
    refuse(s);
  return value;
}

static nf_node *reference(stream *s, const nf_graph *graph, const nf_node *value) {
  if (!graph->count) refuse(s);
  return graph->nodes[small(s, value ? value->id : 0, graph->count - 1)];
}

// ---- The parts of a kernel

static nf_slot slot_line(stream *s, nf_slot slot) {
  slot.role = (nf_role)small(s, slot.role, NF_STATE);
  slot.dtype = dtype(s, slot.dtype);
  slot.axes = (nf_axes)small(s, slot.axes, NF_ALL_AXES);
  slot.optional = small(s, slot.optional, 1);
  slot.primal = -1;
  slot.value = (float)real(s, slot.value);
  if (slot.role == NF_SCALAR || s->version == 1) {
    slot.low = (float)real(s, slot.low);
    slot.high = (float)real(s, slot.high);
    if (slot.role != NF_SCALAR) slot.packing = 0, slot.span = 0;
  } else {
    slot.packing = (uint32_t)small(s, slot.packing, 2 * NF_INDEXED - 1);
    slot.span = small(s, slot.span, MAX_SPAN);
  }
  slot.name = name(s, slot.name);
  return slot;
}

static void later_attributes(stream *s, const nf_signature *kernel, nf_node *node) {
  if (s->version == 1) {
    for (int slot = 0; node->op == NF_NORMALIZE && slot < kernel->slot_count; slot++)
      if (kernel->slots[slot].role == NF_STATISTIC) node->saved = slot;
    return;
  }
  node->statistic = (nf_statistic)small(s, node->statistic, NF_STATISTIC_COUNT - 1);
  node->saved = small(s, node->saved, kernel->slot_count - 1);
  node->counted = (nf_axes)small(s, node->counted, NF_ALL_AXES);
  node->span = small(s, node->span, MAX_SPAN);
  node->interleaved = small(s, node->interleaved, 1);
}

static nf_node node_line(stream *s, const nf_definition *kernel, nf_node node) {
  node.op = nf_op_named(text(s, nf_ops[node.op].name, ' '));
  if (node.op == NF_OP_COUNT) refuse(s);
  for (int i = 0; i < nf_ops[node.op].arity; i++)
    node.args[i] = reference(s, kernel->graph, node.args[i]);
  if (node.op == NF_CONSTANT) node.constant = real(s, node.constant);
  if (node.op != NF_CONSTANT && !nf_ops[node.op].evaluate) {
    node.axes = (nf_axes)small(s, node.axes, NF_ALL_AXES);
    node.slot = small(s, node.slot, kernel->signature.slot_count - 1);
    node.dtype = dtype(s, node.dtype);
    node.over = (nf_axes)small(s, node.over, NF_ALL_AXES);
    node.divisor = (nf_divisor)small(s, node.divisor, NF_BY_COUNT_LESS_ONE);
    node.about_mean = small(s, node.about_mean, 1);
    node.centred = small(s, node.centred, 1);
    later_attributes(s, &kernel->signature, &node);
    if (node.op == NF_NORMALIZE && !node.saved) refuse(s);
  }
  node.name = name(s, node.name ? node.name : "");
  if (!*node.name) node.name = NULL;
  return node;
}

static void heading(stream *s, nf_definition *kernel) {
  nf_signature *signature = &kernel->signature;
  const char *opening = text(s, nf_format(s->arena, "normforge kernel %d", VERSION), '\n');
  for (s->version = VERSION;
       strcmp(opening, nf_format(s->arena, "normforge kernel %d", s->version)) != 0;)
    if (!--s->version) refuse(s);
  signature->layout = (nf_layout)small(s, signature->layout, NF_CHANNELS_FIRST);
  signature->backward = small(s, signature->backward, 1);
  signature->channels = (int64_t)number(s, (uint64_t)signature->channels, INT64_MAX);
  signature->groups = (int64_t)number(s, (uint64_t)signature->groups, INT64_MAX);
  signature->slot_count = small(s, signature->slot_count, NF_MAX_SLOTS);
  kernel->store_count = small(s, kernel->store_count, NF_MAX_SLOTS);
  kernel->invariant = small(s, kernel->invariant, 1);
  kernel->states_dtype = small(s, kernel->states_dtype, 1);
  kernel->states_layout = small(s, kernel->states_layout, 1);
  kernel->norm_parameters = number(s, kernel->norm_parameters, UINT64_MAX);
  if (s->version > 1) kernel->plural = (nf_axes)small(s, kernel->plural, NF_ALL_AXES);
  signature->name = name(s, signature->name);
  kernel->steps = text(s, kernel->steps, '\n');
  kernel->body = text(s, kernel->body, '\n');
  if (!signature->groups || !signature->slot_count) refuse(s);
}

static void transfer(stream *s, nf_definition *kernel) {
  heading(s, kernel);
  nf_slot *slots = NF_NEW(s->arena, nf_slot, kernel->signature.slot_count);
  for (int i = 0; i < kernel->signature.slot_count; i++)
    slots[i] = slot_line(s, s->unread ? slots[i] : kernel->signature.slots[i]);
  kernel->signature.slots = slots;
  if (slots[NF_X].dtype > NF_BF16) refuse(s);

  nf_graph *graph = kernel->graph;
  for (int id = 0, count = small(s, graph->count, NF_MAX_VALUES); id < count; id++) {
    nf_node node = node_line(s, kernel, s->unread ? (nf_node){0} : *graph->nodes[id]);
    if (s->unread && nf_make(graph, node)->id != id) refuse(s);
  }
  for (nf_store *store = kernel->stores; store < kernel->stores + kernel->store_count; store++) {
    store->slot = small(s, store->slot, kernel->signature.slot_count - 1);
    store->value = reference(s, graph, store->value);
  }
}

// ---- A kernel, and then its evaluation if it has one

const char *nf_save(nf_arena *arena, const nf_definition *kernel) {
  stream s = {arena};
  nf_definition copy = *kernel->traced;
  transfer(&s, &copy);
  if (small(&s, copy.evaluation != NULL, 1)) {
    copy = *copy.evaluation->traced;
    transfer(&s, &copy);
  }
  return nf_joined(arena, &s.written, "");
}

static nf_definition *read_kernel(stream *s, bool is_evaluation) {
  nf_definition *traced = NF_NEW(s->arena, nf_definition, 1);
  *traced = (nf_definition){.line = 1, .graph = nf_graph_new(s->arena, NF_MAX_VALUES)};
  transfer(s, traced);
  if (!is_evaluation && s->version > 1 && small(s, 0, 1)) traced->evaluation = read_kernel(s, true);
  nf_settings settings = nf_settings_of(traced);
  return nf_derive(s->arena, traced, &settings);
}

nf_definition *nf_read_saved(nf_arena *arena, const char *text) {
  return read_kernel(&(stream){arena, text}, false);
}
