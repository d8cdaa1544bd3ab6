#include "vectors.h"

#include "generator/graph/dtype.h"
#include "generator/lower/loops/pairs.h"

bool nf_is_ragged(const nf_loop_builder *b) {
  int64_t length = nf_known_length(b, b->run);
  return !b->aligned && (!length || length % b->program->block.width);
}

bool nf_comes_in_vectors(const nf_loop_builder *b, const nf_binding *value) {
  return value->slot >= 0 && (value->axes & b->run) == b->run;
}

const nf_expr *nf_run_index(const nf_loop_builder *b, const nf_expr *offset) {
  return b->run == NF_POSITIONS ? EXPR("start + $", offset) : offset;
}

static const nf_expr *line_length(const nf_loop_builder *b) {
  return nf_narrow_count(b, b->run, true, NF_OF_TILE);
}

// In a loop, the compiler would work out every address that follows from it beforehand, and keep
// them all in registers.
void nf_declare_column(nf_loop_builder *b) {
  nf_let(b->ir, "int", "column",
         EXPR(nf_has_one_tile(b) ? "nf_column() * WIDTH" : "nf_fresh_column() * WIDTH"));
}

void nf_locate_vector(nf_loop_builder *b, const nf_expr *number, bool shifted) {
  const nf_expr *onward = EXPR("$ * BLOCK_X * WIDTH", number);
  if (shifted) {
    nf_let(b->ir, "int", "place", EXPR("$ + column - skew", onward));
    nf_let(b->ir, "int", "first", EXPR("start == 0 && place < 0 ? 0 : place"));
    nf_let(b->ir, "int", "onward", EXPR("first - column"));
    nf_let(b->ir, "int", "count", EXPR("nf_count(reach - place) - (first - place)"));
    return;
  }
  const nf_block *block = &b->program->block;
  bool exact = block->items &&
               nf_known_length(b, b->run) == block->items * b->partition->block[0] * block->width;
  nf_let(b->ir, nf_counter_type(b, b->run), "onward", onward);
  nf_let(b->ir, nf_counter_type(b, b->run), "first", EXPR("column + onward"));
  nf_let(b->ir, "int", "count",
         EXPR(exact             ? "WIDTH"
              : nf_is_ragged(b) ? "nf_count($ - first)"
                                : "first < $ ? WIDTH : 0",
              line_length(b)));
}

void nf_point_at_line(nf_loop_builder *b, int slot, nf_at at) {
  const nf_slot *tensor = &b->slots[slot];
  const nf_expr *column = EXPR(tensor->dtype == NF_F4E2M1X2 ? "column / 2" : "column");
  nf_let(b->ir, nf_pointer_type(b, slot), TEXT("%s_at", tensor->name),
         tensor->packing & NF_PER_PAIR
             ? nf_pair_row(b, slot)
             : EXPR("&$[$ + $]", nf_tensor(b, slot), nf_offset(b, slot, (nf_at){at.flat, b->run}),
                    nf_run_index(b, column)));
}

const char *nf_vector_type(const nf_loop_builder *b, const char *element) {
  return TEXT("nf_vector<%s>", element);
}

static const char *type_of(const nf_loop_builder *b, int slot) {
  return nf_vector_type(b, nf_dtype_c_type(b->slots[slot].dtype));
}

// ---- A launch's

static void declare_held(nf_loop_builder *b, const char *name, const char *element, int offset) {
  if (b->launch->hold == NF_HOLD_REGISTERS)
    nf_array(b->ir, nf_vector_type(b, element), name, EXPR("ITEMS"));
  else
    nf_let(b->ir, TEXT("nf_shared_vectors<%s>", element), name,
           EXPR("{shared_memory + %d, thread}", offset))
        ->space = NF_SHARED_MEMORY;
}

void nf_declare_held(nf_loop_builder *b) {
  for (int slot = 0; slot < NF_MAX_SLOTS; slot++)
    if (b->launch->held >> slot & 1)
      declare_held(b, TEXT("%s_held", b->slots[slot].name), nf_dtype_c_type(b->slots[slot].dtype),
                   b->launch->held_offsets[slot]);
  NF_EACH(buffer, b->launch->carried)
    declare_held(b, (*buffer)->name, nf_item_type(*buffer), (*buffer)->shared_offset);
}

const nf_expr *nf_held_place(const nf_loop_builder *b, const char *name) {
  if (b->launch->steps == 1) return EXPR("%s[base + item]", name);
  return EXPR(b->launch->walks ? "%s[step + item]" : "%s[step * ITEMS + base + item]", name);
}

// ---- Loads and stores

nf_form nf_vector_form(const nf_loop_builder *b) { return b->aligned ? NF_VECTOR : NF_PART; }

static void load(nf_loop_builder *b, const nf_expr *into, int slot, const nf_expr *lanes,
                 const nf_expr *inside) {
  const nf_slot *tensor = &b->slots[slot];
  if (tensor->packing & NF_PER_PAIR) {
    nf_set(b->ir, into, "=",
           EXPR("nf_load_pairs(%s_at, first, $, $, %d, %d, %d)", tensor->name, lanes,
                nf_paired_members(b, tensor->span), (tensor->packing & NF_INTERLEAVED) != 0,
                (tensor->packing & NF_INDEXED) != 0, b->aligned));
    return;
  }
  const nf_expr *element = EXPR("%s_at[onward]", b->slots[slot].name);
  nf_form form = inside                           ? NF_OVERLAPPING
                 : b->slots[slot].axes == b->full ? nf_vector_form(b)
                 : b->aligned                     ? NF_CONSTANT_VECTOR
                                                  : NF_CONSTANT_PART;
  nf_set(
      b->ir, into, "=",
      EXPR("$ ? $ : %s()", nf_given(b, slot),
           nf_access(b->arena, form, nf_dtype_name(b->slots[slot].dtype), element, lanes, inside),
           type_of(b, slot)));
}

void nf_load_parameters(nf_loop_builder *b, nf_slot_list slots, nf_at at) {
  NF_EACH(slot, slots) {
    const char *name = b->slots[*slot].name;
    bool held = b->launch->held >> *slot & 1;
    nf_point_at_line(b, *slot, at);
    nf_variable(b->ir, type_of(b, *slot), TEXT("%s_vector", name),
                held ? nf_held_place(b, TEXT("%s_held", name)) : NULL);
    if (!held) load(b, EXPR("%s_vector", name), *slot, EXPR(b->aligned ? "WIDTH" : "count"), NULL);
  }
}

// The order of loads. Tables come last, since the place of their row may itself have to be loaded.
typedef enum { STREAMS, PARAMETERS, TABLES, TURNS } turn;

static turn turn_of(const nf_loop_builder *b, int slot) {
  if (b->slots[slot].packing & NF_PER_PAIR) return TABLES;
  return b->slots[slot].axes == b->full ? STREAMS : PARAMETERS;
}

void nf_preload(nf_loop_builder *b, nf_slot_list slots) {
  bool direct = b->launch->hold == NF_HOLD_REGISTERS;
  NF_EACH(slot, slots)
    if (turn_of(b, *slot) != TABLES) nf_point_at_line(b, *slot, (nf_at){0});
  NF_EACH(slot, slots)
    nf_array(b->ir, type_of(b, *slot), TEXT("%s_vectors", b->slots[*slot].name), EXPR("ITEMS"));
  for (turn now = STREAMS; now < TURNS; now++) {
    NF_EACH(slot, slots)
      if (now == TABLES && turn_of(b, *slot) == TABLES) nf_point_at_line(b, *slot, (nf_at){0});
    nf_unrolled(b, "item", "ITEMS");
    nf_locate_vector(b, EXPR("item"), false);
    NF_EACH(slot, slots)
      if (turn_of(b, *slot) == now)
        load(b, EXPR("%s_%s[item]", b->slots[*slot].name, direct ? "held" : "vectors"), *slot,
             EXPR(b->slots[*slot].axes == b->full ? "active ? count : 0" : "count"), NULL);
    nf_end(b->ir);
  }
  nf_unrolled(b, "item", "ITEMS");
  NF_EACH(slot, slots) {
    const char *name = b->slots[*slot].name;
    if (!direct) nf_set(b->ir, EXPR("%s_held[item]", name), "=", EXPR("%s_vectors[item]", name));
  }
  nf_end(b->ir);
  b->fetched = b->launch->held;
}

// The first pass to read a held input puts its batch away, and later ones take it out.
static void exchange_held(nf_loop_builder *b, int slot) {
  const char *name = b->slots[slot].name;
  const nf_expr *places[] = {EXPR("%s_vectors[item]", name),
                             nf_held_place(b, TEXT("%s_held", name))};
  bool fetched = b->fetched >> slot & 1;
  nf_unrolled(b, "item", "BATCH");
  nf_set(b->ir, places[!fetched], "=", places[fetched]);
  nf_end(b->ir);
  b->fetched |= UINT64_C(1) << slot;
}

void nf_load_batch(nf_loop_builder *b, const nf_nest *nest, nf_item_locator *locate) {
  nf_slot_list inputs = {0}, unread = {0};
  nf_add_inputs(b, nest->pass, &inputs);
  NF_EACH(slot, inputs) {
    nf_array(b->ir, type_of(b, *slot), TEXT("%s_vectors", b->slots[*slot].name), EXPR("BATCH"));
    if (!(b->fetched >> *slot & 1)) NF_APPEND(b->arena, unread, *slot);
  }
  // A pass may read its neighbours' elements, even in place, if a launch ends before any is
  // written.
  bool overlaps = nf_is_ragged(b);
  NF_EACH(pass, b->launch->passes) overlaps &= !(*pass)->stores.count;
  const nf_expr *inside = EXPR("active && first > 0 && first + 2 * WIDTH <= $", line_length(b));
  nf_unrolled(b, "item", "BATCH");
  locate(b, nest);
  NF_EACH(slot, unread)
    load(b, EXPR("%s_vectors[item]", b->slots[*slot].name), *slot, EXPR("active ? count : 0"),
         overlaps ? inside : NULL);
  nf_end(b->ir);
  NF_EACH(slot, inputs)
    if (b->launch->held >> *slot & 1) exchange_held(b, *slot);
}

void nf_store_vector(nf_loop_builder *b, nf_store store) {
  const char *name = b->slots[store.slot].name, *format = nf_dtype_name(b->slots[store.slot].dtype);
  const nf_expr *element = EXPR("%s_at[onward]", name), *staged = EXPR("%s_staged", name),
                *count = EXPR("count");
  if (b->slots[store.slot].dtype == NF_F4E2M1X2) {
    nf_if(b->ir, nf_given(b, store.slot));
    nf_do(b->ir, EXPR("nf_store_f4e2m1(&%s_at[onward / 2], $, %d)", name, staged, b->aligned));
    nf_end(b->ir);
    return;
  }
  nf_store_by_flags(b, store,
                    (nf_statement){NF_STORE,
                                   nf_access(b->arena, NF_ADDED, "f32",
                                             nf_as_total(b, store.slot, element), count, NULL),
                                   staged},
                    (nf_statement){NF_STORE,
                                   nf_access(b->arena, nf_vector_form(b), format, element,
                                             b->aligned ? NULL : count, NULL),
                                   EXPR("nf_vector_%s($)", format, staged)});
}
