#include "vector.h"

#include "blocks.h"
#include "generator/graph/dtype.h"
#include "generator/lower/loops/pairs.h"
#include "generator/lower/parts.h"
#include "totals.h"

bool nf_may_stream(const nf_loop_builder *b, nf_store store) {
  const nf_slot *slot = &b->slots[store.slot];
  // A writer has room for 16 vectors, and a loop over blocks takes 256 elements at a time.
  int least_lanes = nf_uses(b->program->computation.kernel, NF_BLOCK_ABSMAX) ? 16 : 2;
  return b->partition->stream && b->lanes >= least_lanes && !store.accumulate &&
         slot->axes == b->full && nf_dtype_bytes(slot->dtype) > 1 && !nf_holds_scales(slot);
}

bool nf_has_writer(const nf_loop_builder *b, nf_store store) {
  return nf_may_stream(b, store) && b->slots[store.slot].dtype == NF_F32;
}

bool nf_store_waits(const nf_loop_builder *b, const nf_cpu_run *r, nf_store store) {
  return r->streams > 1 && nf_may_stream(b, store) && !nf_has_writer(b, store) &&
         !nf_given(b, store.slot);
}

void nf_point_at_run(nf_loop_builder *b, const nf_cpu_run *r, int slot) {
  nf_let(b->ir, nf_pointer_type(b, slot), TEXT("%s_at", b->slots[slot].name),
         b->slots[slot].packing & NF_PER_PAIR
             ? nf_pair_row(b, slot)
             : EXPR("$ + $", nf_tensor(b, slot),
                    nf_offset(b, slot, (nf_at){r->nest->at.flat, r->axis})));
}

static const nf_expr *load(nf_loop_builder *b, const char *format, const nf_expr *element,
                           bool part) {
  return nf_access(b->arena, part ? NF_PART : NF_VECTOR, format, element,
                   part ? EXPR("part") : NULL, NULL);
}

static const nf_expr *load_partners(nf_loop_builder *b, const nf_cpu_run *r,
                                    const nf_binding *value, bool part) {
  const nf_buffer *buffer = value->value.buffer;
  const nf_node *swap = buffer->swap;
  nf_at at = r->nest->at;
  if (!b->channels_last || b->lanes == 1 ||
      nf_swaps_whole_vectors(swap, b->channels / b->groups, b->lanes))
    return load(b, part ? "f32" : "lanes", nf_item_to_read(b, buffer, at), part);
  return load(b, "f32",
              EXPR("*nf_partners(%s_room, &$, $, $, $, $, %d)", value->name,
                   nf_item_at(b, buffer, at), nf_member_at(b, at), EXPR(part ? "part" : "LANES"),
                   nf_count(b, NF_MEMBERS, NF_OF_PROBLEM), nf_paired_members(b, swap->span),
                   swap->interleaved),
              part);
}

static const nf_expr *load_pairs(nf_loop_builder *b, const nf_cpu_run *r, const nf_binding *value,
                                 bool part) {
  const nf_slot *slot = &b->slots[value->slot];
  const nf_expr *row = EXPR("%s_at", slot->name);
  const nf_expr *element =
      EXPR("*<%s>nf_pairs_at(%s_room, $, %d, $, $, $, %d)", nf_pointer_type(b, value->slot),
           value->name, row, nf_dtype_bytes(slot->dtype), r->index, EXPR(part ? "part" : "LANES"),
           nf_paired_members(b, slot->span), (slot->packing & NF_INTERLEAVED) != 0);
  return EXPR("$ ? $ : v_splat(NF_NAN)", slot->packing & NF_INDEXED ? row : NULL,
              load(b, nf_dtype_name(slot->dtype), element, part));
}

static const nf_expr *value_in_run(nf_loop_builder *b, const nf_cpu_run *r, const nf_binding *value,
                                   bool part) {
  const nf_buffer *buffer = value->value.buffer;
  if (value->expr) return value->expr;
  if (buffer && buffer->swap) return load_partners(b, r, value, part);
  if (buffer) return nf_buffer_access(b, buffer, r->nest->at, part);
  if (value->value.node->op == NF_INDEX) return EXPR("v_count_from($)", r->index);
  const nf_slot *slot = &b->slots[value->slot];
  if (slot->packing & NF_PER_PAIR) return load_pairs(b, r, value, part);
  return nf_or_neutral(
      b, value->slot,
      load(b, nf_dtype_name(slot->dtype), EXPR("%s_at[$]", slot->name, r->index), part));
}

void nf_declare_vector(nf_loop_builder *b, const nf_cpu_run *r, const nf_binding *value,
                       bool part) {
  nf_let(b->ir, value->type, value->name, value_in_run(b, r, value, part));
}

static bool is_innermost(const nf_cpu_run *r, const nf_binding *value) {
  return value->axes & r->axis && value->axes & r->varying;
}

void nf_store_cpu_vector(nf_loop_builder *b, const nf_cpu_run *r, nf_store store, bool part) {
  const char *name = b->slots[store.slot].name;
  bool streamed = !part && nf_may_stream(b, store);
  const nf_expr *element =
      EXPR(nf_has_writer(b, store) ? "%s_to[$ - block]" : "%s_at[$]", name, r->index);
  nf_store_value(b, store,
                 part       ? NF_PART
                 : streamed ? NF_STREAMED
                            : NF_VECTOR,
                 element, EXPR("%s", nf_name_of(b, store.value)),
                 part       ? EXPR("part")
                 : streamed ? EXPR("%s_route", name)
                            : NULL);
}

void nf_use_values(nf_loop_builder *b, const nf_cpu_run *r, bool part, bool in_turns) {
  NF_EACH(keep, r->pass->keeps)
    nf_add(b->ir, (nf_statement){NF_STORE, nf_buffer_access(b, keep->buffer, r->nest->at, part),
                                 EXPR("%s", nf_name_of(b, keep->node))});
  nf_add_terms(b, r->nest, part);
  NF_EACH(store, r->pass->stores) {
    if (nf_part_of_store(b->program, r->pass, *store) != NF_TAIL) continue;
    if (in_turns && nf_store_waits(b, r, *store))
      nf_set(
          b->ir, EXPR("%s_waiting[turn]", b->slots[store->slot].name), "=",
          EXPR("v_to_%s(%s)", nf_stored_format(b, *store, NF_VECTOR), nf_name_of(b, store->value)));
    else
      nf_store_cpu_vector(b, r, *store, part);
  }
}

void nf_build_one_vector(nf_loop_builder *b, const nf_cpu_run *r, bool part) {
  NF_EACH(value, r->nest->values)
    if (is_innermost(r, value)) nf_declare_vector(b, r, value, part);
  nf_use_values(b, r, part, false);
}

unsigned nf_declare_parts(nf_loop_builder *b, const nf_cpu_run *r, int count) {
  unsigned parts = 1U << NF_TAIL;
  NF_EACH(value, r->nest->values) {
    if (!is_innermost(r, value)) continue;
    if (value->value.later_loops) parts |= 1U << value->value.loop;
    nf_array(b->ir, value->type, TEXT("%s_batch", value->name), EXPR("%d", count));
  }
  return parts;
}

void nf_compute_part(nf_loop_builder *b, const nf_cpu_run *r, nf_loop_part part) {
  NF_EACH(value, r->nest->values)
    if (is_innermost(r, value) && value->value.later_loops >> part & 1)
      nf_let(b->ir, value->type, value->name,
             value->value.loop == NF_SCALES ? nf_scale_of_turn(b, r->pass, value)
                                            : EXPR("%s_batch[turn]", value->name));
  NF_EACH(value, r->nest->values)
    if (is_innermost(r, value) && (!r->pass->batch || value->value.loop == part))
      nf_declare_vector(b, r, value, false);
  NF_EACH(value, r->nest->values)
    if (is_innermost(r, value) && value->value.later_loops && value->value.loop == part)
      nf_set(b->ir, EXPR("%s_batch[turn]", value->name), "=", EXPR("%s", value->name));
}
