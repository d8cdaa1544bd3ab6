#include "vectors.h"

#include "generator/graph/dtype.h"

static bool is_never_regular(const nf_loop_builder *b) {
  return nf_known_length(b, b->run) % b->program->block.width;
}

bool nf_is_ragged(const nf_loop_builder *b) {
  return !nf_known_length(b, b->run) || is_never_regular(b);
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

void nf_locate_vector(nf_loop_builder *b, const nf_expr *number, bool shifted) {
  const nf_expr *place = EXPR("($ * BLOCK_X + column) * WIDTH", number);
  if (shifted) {
    nf_let(b->ir, "int", "place", EXPR("$ - skew", place));
    nf_let(b->ir, "int", "first", EXPR("start == 0 && place < 0 ? 0 : place"));
    nf_let(b->ir, "int", "count", EXPR("nf_count(reach - place) - (first - place)"));
    return;
  }
  const nf_block *block = &b->program->block;
  bool exact = block->items &&
               nf_known_length(b, b->run) == block->items * b->partition->block[0] * block->width;
  nf_let(b->ir, nf_counter_type(b, b->run), "first", place);
  nf_let(b->ir, "int", "count",
         EXPR(exact             ? "WIDTH"
              : nf_is_ragged(b) ? "nf_count($ - first)"
                                : "first < $ ? WIDTH : 0",
              line_length(b)));
}

void nf_point_at_line(nf_loop_builder *b, int slot, nf_at at) {
  nf_let(b->ir, nf_pointer_type(b, slot), TEXT("%s_at", b->slots[slot].name),
         EXPR("&$[$ + $]", nf_tensor(b, slot), nf_offset(b, slot, (nf_at){at.flat, b->run}),
              nf_run_index(b, EXPR("0"))));
}

const char *nf_vector_type(const nf_loop_builder *b, const char *element) {
  return TEXT("nf_vector<%s>", element);
}

static const char *type_of(const nf_loop_builder *b, int slot) {
  return nf_vector_type(b, nf_dtype_c_type(b->slots[slot].dtype));
}

// ---- A launch's

// One test for the whole launch spares each access its own.
static const nf_expr *regularity(const nf_loop_builder *b, nf_nests nests) {
  const nf_expr *skews = NULL,
                *counts = nf_is_ragged(b) ? nf_count(b, b->run, NF_OF_PROBLEM) : NULL;
  uint64_t seen = 0;
  NF_EACH(nest, nests) {
    if ((*nest)->pass->domain != b->full) continue;
    nf_slot_list slots = {0};
    NF_EACH(value, (*nest)->values)
      if (nf_comes_in_vectors(b, value)) NF_APPEND(b->arena, slots, value->slot);
    NF_EACH(store, (*nest)->pass->stores) NF_APPEND(b->arena, slots, store->slot);
    NF_EACH(slot, slots) {
      if (seen >> *slot & 1) continue;
      seen |= UINT64_C(1) << *slot;
      skews = EXPR("$ | nf_skew($)", skews, nf_tensor(b, *slot));
      NF_EACH_AXIS(axis, b->slots[*slot].axes & ~b->vector & ~((*nest)->at.flat ? b->run : 0),
                   false)
        counts = EXPR("$ | $", counts, nf_stride(b, *slot, axis));
    }
  }
  if (counts) skews = EXPR("$ | <uint32_t>$ % WIDTH", skews, counts);
  return skews && !is_never_regular(b) ? EXPR("!$", skews) : EXPR("false");
}

static void declare_held(nf_loop_builder *b, const char *name, const char *element, int offset) {
  if (b->launch->hold == NF_HOLD_REGISTERS)
    nf_array(b->ir, nf_vector_type(b, element), name, EXPR("ITEMS"));
  else
    nf_let(b->ir, TEXT("nf_shared_vectors<%s>", element), name,
           EXPR("{shared_memory + %d, thread}", offset))
        ->space = NF_SHARED_MEMORY;
}

void nf_declare_vectors(nf_loop_builder *b, nf_nests nests) {
  b->fetched = 0;
  for (int slot = 0; slot < NF_MAX_SLOTS; slot++)
    if (b->launch->held >> slot & 1)
      declare_held(b, TEXT("%s_held", b->slots[slot].name), nf_dtype_c_type(b->slots[slot].dtype),
                   b->launch->held_offsets[slot]);
  NF_EACH(buffer, b->launch->carried)
    declare_held(b, (*buffer)->name, nf_item_type(*buffer), (*buffer)->shared_offset);
  nf_let(b->ir, "bool", "regular", regularity(b, nests));
}

const nf_expr *nf_held_place(const nf_loop_builder *b, const char *name) {
  if (b->launch->hold == NF_HOLD_REGISTERS) return EXPR("%s[base + item]", name);
  return EXPR(b->launch->walks ? "%s[step + item]" : "%s[step * ITEMS + base + item]", name);
}

// ---- Loads and stores

static void load(nf_loop_builder *b, const nf_expr *into, int slot, nf_form form,
                 const nf_expr *lanes, const nf_expr *inside) {
  const nf_expr *element = EXPR("%s_at[first]", b->slots[slot].name);
  nf_set(
      b->ir, into, "=",
      EXPR("$ ? $ : %s()", nf_given(b, slot),
           nf_access(b->arena, form, nf_dtype_name(b->slots[slot].dtype), element, lanes, inside),
           type_of(b, slot)));
}

// Loads come in an aligned and a general form. This opens the branch of each in turn, and ends with
// -1: for (int aligned = first_form(b); aligned >= 0; aligned = next_form(b, aligned)).
static int first_form(nf_loop_builder *b) {
  nf_if(b->ir, is_never_regular(b) ? NULL : EXPR("regular"));
  return !is_never_regular(b);
}

static int next_form(nf_loop_builder *b, int aligned) {
  (aligned ? nf_else : nf_end)(b->ir);
  return aligned - 1;
}

void nf_load_parameters(nf_loop_builder *b, nf_slot_list slots, nf_at at) {
  NF_EACH(slot, slots) nf_point_at_line(b, *slot, at);
  NF_EACH(slot, slots)
    nf_variable(b->ir, type_of(b, *slot), TEXT("%s_vector", b->slots[*slot].name), NULL);
  for (int aligned = first_form(b); aligned >= 0; aligned = next_form(b, aligned))
    NF_EACH(slot, slots)
      load(b, EXPR("%s_vector", b->slots[*slot].name), *slot,
           aligned ? NF_CONSTANT_VECTOR : NF_CONSTANT_PART, EXPR(aligned ? "WIDTH" : "count"),
           NULL);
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
  // A pass that writes nothing may read its neighbours' elements, even in place.
  nf_form general = nf_is_ragged(b) && !nest->pass->stores.count ? NF_OVERLAPPING : NF_PART;
  const nf_expr *inside = EXPR("active && first > 0 && first + 2 * WIDTH <= $", line_length(b));
  for (int aligned = first_form(b); aligned >= 0; aligned = next_form(b, aligned)) {
    nf_form form = aligned ? NF_VECTOR : general;
    nf_unrolled(b, "item", "BATCH");
    locate(b, nest);
    NF_EACH(slot, unread)
      load(b, EXPR("%s_vectors[item]", b->slots[*slot].name), *slot, form,
           EXPR("active ? count : 0"), form == NF_OVERLAPPING ? inside : NULL);
    nf_end(b->ir);
  }
  NF_EACH(slot, inputs)
    if (b->launch->held >> *slot & 1) exchange_held(b, *slot);
}

void nf_store_vector(nf_loop_builder *b, nf_store store) {
  const char *name = b->slots[store.slot].name, *format = nf_dtype_name(b->slots[store.slot].dtype);
  const nf_expr *element = EXPR("%s_at[first]", name), *staged = EXPR("%s_staged", name),
                *count = EXPR("count");
  nf_store_by_flags(
      b, store,
      (nf_statement){
          NF_STORE,
          nf_access(b->arena, NF_ADDED, "f32", nf_as_total(b, store.slot, element), count, NULL),
          staged},
      (nf_statement){NF_STORE,
                     nf_access(b->arena, NF_PART, format, element, count, EXPR("regular")),
                     EXPR("nf_vector_%s($)", format, staged)});
}
