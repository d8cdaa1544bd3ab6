// See tables.h. normforge/fields.h lists the fields, and one that is zero is left out.
#include "tables.h"

#include <inttypes.h>
#include <normforge/fields.h>
#include <string.h>

#include "describe.h"

enum { LONGEST_ROW = 80 };

// ---- Values. Each of these gives null for zero.

static const char *text_of_INTEGER(nf_arena *arena, int64_t value) {
  return value ? nf_format(arena, "%" PRId64, value) : NULL;
}

static const char *text_of_MASK(nf_arena *arena, uint64_t value) {
  return value ? nf_format(arena, "0x%" PRIx64, value) : NULL;
}

static const char *text_of_TEXT(nf_arena *arena, const char *value) {
  return value ? nf_format(arena, "\"%s\"", value) : NULL;
}

static const char *text_of_AXES(nf_arena *arena, nf_axes axes) {
  static const char *const names[] = {"NF_SAMPLES", "NF_POSITIONS", "NF_GROUPS", "NF_MEMBERS"};
  if (axes == NF_ALL_AXES) return "NF_ALL_AXES";
  if (axes == NF_CHANNELS) return "NF_CHANNELS";
  const char *text = NULL;
  for (int axis = 0; axis < NF_AXIS_COUNT; axis++)
    if (axes >> axis & 1)
      text = text ? nf_format(arena, "%s | %s", text, names[axis]) : names[axis];
  return text;
}

// ---- Initialisers

typedef struct {
  nf_arena *arena;
  nf_names members;
} initialiser;

static void set(initialiser *list, const char *member, const char *value) {
  if (!value) return;
  NF_APPEND(list->arena, list->members, nf_format(list->arena, ".%s = %s", member, value));
}

#define SET(member, kind) set(&list, #member, text_of_##kind(arena, row->member))
#define SET_FIELD(member, column, kind, ...) SET(member, kind);

// On one line if that is short, and otherwise with a line for each member.
static const char *in_braces(const initialiser *list, const char *indent) {
  nf_arena *arena = list->arena;
  const char *line = "", *lines = "";
  for (int i = 0; i < list->members.count; i++) {
    line = nf_format(arena, "%s%s%s", line, i ? ", " : "", list->members.items[i]);
    lines = nf_format(arena, "%s%s  %s,\n", lines, indent, list->members.items[i]);
  }
  return strlen(line) <= LONGEST_ROW ? nf_format(arena, "{%s}", line)
                                     : nf_format(arena, "{\n%s%s}", lines, indent);
}

const char *nf_print_slots(nf_arena *arena, const nf_signature *signature, const char *name) {
  static const char *const roles[] = {"INPUT",          "OUTPUT", "STATISTIC", "OUTPUT_GRADIENT",
                                      "INPUT_GRADIENT", "SCALAR", "STATE"};
  static const char *const dtypes[] = {"F32", "F16", "BF16", "F8E4M3", "F8E5M2",  "I8",
                                       "U64", "I32", "I64",  "F8E8M0", "F4E2M1X2"};
  const char *rows = "";
  for (int i = 0; i < signature->slot_count; i++) {
    const nf_slot *slot = &signature->slots[i];
    const char *range =
        slot->role == NF_SCALAR ? nf_format(arena, "{%s}, {%s}", nf_float_text(arena, slot->low),
                                            nf_float_text(arena, slot->high))
        : slot->packing
            ? nf_format(arena, "{.packing = 0x%x}, {.span = %d}", slot->packing, slot->span)
            : "{0}, {0}";
    const char *rest =
        nf_format(arena, "NF_%s, NF_%s, %s, %d, %d, %s, %s", roles[slot->role], dtypes[slot->dtype],
                  slot->axes ? text_of_AXES(arena, slot->axes) : "0", slot->optional, slot->primal,
                  nf_float_text(arena, slot->value), range);
    rows = nf_format(arena, "%s  {\"%s\",%s%s},\n", rows, slot->name,
                     strlen(slot->name) + strlen(rest) > LONGEST_ROW ? "\n   " : " ", rest);
  }
  return nf_format(arena,
                   "// Name, role, dtype, axes, optional, primal, value, and a range or a packing\n"
                   "static const nf_slot %s[] = {\n%s};",
                   name, rows);
}

const char *nf_print_signature(nf_arena *arena, const nf_signature *row, const char *slots) {
  initialiser list = {arena};
  SET(name, TEXT);
  set(&list, "layout", row->layout == NF_CHANNELS_LAST ? "NF_CHANNELS_LAST" : "NF_CHANNELS_FIRST");
  SET(backward, INTEGER);
  SET(channels, INTEGER);
  SET(groups, INTEGER);
  SET(slot_count, INTEGER);
  set(&list, "slots", slots);
  return in_braces(&list, "  ");
}

const char *nf_print_variant(nf_arena *arena, const nf_variant *row) {
  initialiser list = {arena};
  set(&list, "direction", row->direction == NF_FORWARD ? "NF_FORWARD" : "NF_BACKWARD");
  set(&list, "device", row->device == NF_CUDA ? "NF_CUDA" : NULL);
  SET(channels, INTEGER);
  SET(absent, MASK);
  SET(accumulate, MASK);
  SET(flexible, MASK);
  return in_braces(&list, "  ");
}

// ---- A module

static const char *print_buffers(nf_arena *arena, const nf_program *program,
                                 const nf_module *module) {
  const char *rows = "";
  for (int i = 0; i < module->buffer_count; i++) {
    const nf_buffer_shape *row = &module->buffers[i];
    initialiser list = {arena};
    NF_BUFFER_FIELDS(SET_FIELD)
    rows = nf_format(arena, "%s  // %s\n  %s,\n", rows, program->workspace.items[i]->name,
                     in_braces(&list, "  "));
  }
  return *rows ? nf_format(arena, "static const nf_buffer_shape buffers[] = {\n%s};\n\n", rows)
               : "";
}

static const char *print_phases(nf_arena *arena, const nf_program *program, const nf_module *module,
                                const char *symbol) {
  const char *rows = "";
  for (int i = 0; i < module->phase_count; i++) {
    const nf_phase *row = &module->phases[i];
    initialiser list = {arena};
    if (module->device == NF_CPU)
      set(&list, "run", nf_format(arena, "%s_%s", symbol, program->entries.items[i].name));
    NF_PHASE_FIELDS(SET_FIELD)
    rows = nf_format(arena, "%s  %s,\n", rows, in_braces(&list, "  "));
  }
  return *rows ? nf_format(arena, "static const nf_phase phases[] = {\n%s};\n\n", rows) : "";
}

const char *nf_print_tables(const nf_program *program) {
  nf_arena *arena = program->computation.graph->arena;
  const nf_module *row = nf_describe_module(program);
  const char *symbol = nf_module_symbol(&program->computation);
  initialiser list = {arena};
  set(&list, "abi_version", "NF_ABI_VERSION");
  set(&list, "device", row->device == NF_CUDA ? "NF_CUDA" : NULL);
  SET(features, MASK);
  set(&list, "signature", nf_print_signature(arena, &row->signature, "slots"));
  set(&list, "variant", nf_print_variant(arena, &row->variant));
  NF_MODULE_FIELDS(SET_FIELD)
  SET(buffer_count, INTEGER);
  set(&list, "buffers", row->buffer_count ? "buffers" : NULL);
  SET(phase_count, INTEGER);
  set(&list, "phases", row->phase_count ? "phases" : NULL);
  return nf_format(arena, "%s\n\n%s%sconst nf_module %s = %s;",
                   nf_print_slots(arena, &row->signature, "slots"),
                   print_buffers(arena, program, row), print_phases(arena, program, row, symbol),
                   symbol, in_braces(&list, ""));
}
