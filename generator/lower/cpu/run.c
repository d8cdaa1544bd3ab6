#include "run.h"

#include "blocks.h"
#include "generator/graph/dtype.h"
#include "generator/lower/loops/pairs.h"
#include "generator/lower/parts.h"
#include "prefetch.h"
#include "totals.h"

enum { BLOCK_VECTORS = 16 }; // NF_BLOCK of nf_kernel.h

typedef struct {
  const nf_nest *nest;
  const nf_pass *pass;
  nf_axes axis;
  const nf_expr *index;
  int streams; // its stores that may bypass the cache
} run;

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

// Several streams are slow unless each line leaves whole, so halfwords wait for the rest of theirs.
static bool waits(const nf_loop_builder *b, const run *r, nf_store store) {
  return r->streams > 1 && nf_may_stream(b, store) && !nf_has_writer(b, store) &&
         !nf_given(b, store.slot);
}

// ---- One vector, or the part of one that ends a run

static const nf_expr *load(nf_loop_builder *b, const char *format, const nf_expr *element,
                           bool part) {
  return nf_access(b->arena, part ? NF_PART : NF_VECTOR, format, element,
                   part ? EXPR("part") : NULL, NULL);
}

static const nf_expr *load_partners(nf_loop_builder *b, const run *r, const nf_binding *value,
                                    bool part) {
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

static const nf_expr *load_pairs(nf_loop_builder *b, const run *r, const nf_binding *value,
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

static const nf_expr *value_in_run(nf_loop_builder *b, const run *r, const nf_binding *value,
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

static void store_vector(nf_loop_builder *b, const run *r, nf_store store, bool part) {
  const char *name = b->slots[store.slot].name;
  bool streamed = !part && nf_may_stream(b, store);
  const nf_expr *element = !nf_has_writer(b, store) ? EXPR("%s_at[$]", name, r->index)
                           : part                   ? EXPR("%s_to[0]", name)
                                                    : EXPR("%s_to[$ - block]", name, r->index);
  nf_store_value(b, store,
                 part       ? NF_PART
                 : streamed ? NF_STREAMED
                            : NF_VECTOR,
                 element, EXPR("%s", nf_name_of(b, store.value)),
                 part       ? EXPR("part")
                 : streamed ? EXPR("%s_route", name)
                            : NULL);
}

// All loads come before this, for the sake of running in place.
static void use_values(nf_loop_builder *b, const run *r, bool part, bool in_turns) {
  NF_EACH(keep, r->pass->keeps)
    nf_add(b->ir, (nf_statement){NF_STORE, nf_buffer_access(b, keep->buffer, r->nest->at, part),
                                 EXPR("%s", nf_name_of(b, keep->node))});
  nf_add_terms(b, r->nest, part);
  NF_EACH(store, r->pass->stores) {
    if (nf_part_of_store(b->program, r->pass, *store) != NF_TAIL) continue;
    if (in_turns && waits(b, r, *store))
      nf_set(
          b->ir, EXPR("%s_waiting[turn]", b->slots[store->slot].name), "=",
          EXPR("v_to_%s(%s)", nf_stored_format(b, *store, NF_VECTOR), nf_name_of(b, store->value)));
    else
      store_vector(b, r, *store, part);
  }
}

static void one_vector(nf_loop_builder *b, const run *r, bool part) {
  NF_EACH(value, r->nest->values)
    if (value->axes & r->axis)
      nf_let(b->ir, value->type, value->name, value_in_run(b, r, value, part));
  use_values(b, r, part, false);
}

// ---- Several vectors at a time. Long arithmetic takes up to three loops over them, as arrange.c
// has chosen: a processor overlaps the turns of a short loop far better.

static void open_turns(nf_loop_builder *b, const run *r, int count, const nf_expr *end) {
  nf_loop(b->ir, r->pass->batch ? NF_ROLLED : NF_UNROLLED, "int64_t", "turn", EXPR("0"),
          EXPR("%d", count), NULL);
  nf_let(b->ir, "int64_t", r->index->text, EXPR("next + turn * LANES"));
  if (end) nf_break_if(b->ir, EXPR("$ >= $", r->index, end));
}

// What one of those loops takes from the loops before it, computes, and leaves for later ones.
static void compute_part(nf_loop_builder *b, const run *r, nf_loop_part part) {
  NF_EACH(value, r->nest->values)
    if (value->value.later_loops >> part & 1)
      nf_let(b->ir, value->type, value->name,
             value->value.loop == NF_SCALES ? nf_scale_of_turn(b, r->pass, value)
                                            : EXPR("%s_batch[turn]", value->name));
  NF_EACH(value, r->nest->values)
    if (value->axes & r->axis && (!r->pass->batch || value->value.loop == part))
      nf_let(b->ir, value->type, value->name, value_in_run(b, r, value, false));
  NF_EACH(value, r->nest->values)
    if (value->value.later_loops && value->value.loop == part)
      nf_set(b->ir, EXPR("%s_batch[turn]", value->name), "=", EXPR("%s", value->name));
}

// The codes of a format of four bits wait until they can be packed.
static void scale_blocks(nf_loop_builder *b, const run *r, int count, const nf_expr *end) {
  nf_let(b->ir, "int", "taken",
         end ? EXPR("<int>nf_least(%d * LANES, $ - next)", count, end) : EXPR("%d * LANES", count));
  nf_build_cpu_scales(b, r->nest);
  NF_EACH(store, r->pass->stores) {
    if (nf_part_of_store(b->program, r->pass, *store) != NF_SCALED) continue;
    const nf_slot *slot = &b->slots[store->slot];
    nf_array(b->ir, "uint16_t", "codes", EXPR("%d * LANES / 2", count));
    open_turns(b, r, count, end);
    compute_part(b, r, NF_SCALED);
    if (slot->packing)
      nf_do(b->ir, EXPR("v_store_f4e2m1_codes(<uint8_t *>codes + turn * LANES, %s)",
                        nf_name_of(b, store->value)));
    else
      store_vector(b, r, *store, false);
    nf_end(b->ir);
    nf_if(b->ir, nf_given(b, store->slot));
    if (slot->packing)
      nf_do(b->ir, EXPR("nf_pack_codes(%s_at + next / 2, codes, taken / 2)", slot->name));
    nf_end(b->ir);
  }
}

// `end` is null if the count of vectors divides the run.
static void several_vectors(nf_loop_builder *b, const run *r, int count, const nf_expr *end) {
  unsigned parts = 1U << NF_TAIL;
  NF_EACH(store, r->pass->stores)
    nf_array(b->ir, "hvec", TEXT("%s_waiting", b->slots[store->slot].name), EXPR("%d", count));
  NF_EACH(value, r->nest->values) {
    if (value->value.later_loops) parts |= 1U << value->value.loop;
    nf_array(b->ir, value->type, TEXT("%s_batch", value->name), EXPR("%d", count));
  }
  if (!r->pass->batch) nf_fetch_next_tile(b, r->pass, EXPR("next"), count);
  for (nf_loop_part part = NF_HEAD; part <= NF_TAIL; part++) {
    if (!(parts >> part & 1)) continue;
    open_turns(b, r, count, end);
    compute_part(b, r, part);
    if (part == NF_TAIL) use_values(b, r, false, true);
    if (part == NF_TAIL && r->pass->batch) nf_fetch_next_tile(b, r->pass, r->index, 1);
    nf_end(b->ir);
  }
  if (r->pass->blocks) scale_blocks(b, r, count, end);
  NF_EACH(store, r->pass->stores) {
    if (!waits(b, r, *store)) continue;
    const char *name = b->slots[store->slot].name;
    open_turns(b, r, count, end);
    const nf_expr *place =
        nf_access(b->arena, NF_STREAMED_BITS, "bits", EXPR("%s_at[$]", name, r->index),
                  EXPR("%s_route", name), NULL);
    nf_add(b->ir, (nf_statement){NF_STORE, place, EXPR("%s_waiting[turn]", name)});
    nf_end(b->ir);
  }
}

static void whole_vectors(nf_loop_builder *b, const run *r, const nf_expr *first,
                          const nf_expr *end) {
  int count = r->pass->batch ? r->pass->batch : r->pass->unroll;
  if (b->lanes == 1 && !r->pass->blocks) count = 1;
  int64_t vectors = nf_known_length(b, r->axis) / b->lanes;
  nf_loop(b->ir, count == 1 ? NF_VECTORS : NF_SERIAL, "int64_t",
          count == 1 ? r->index->text : "next", first, end, EXPR("%d * LANES", count));
  if (count == 1) {
    nf_fetch_next_tile(b, r->pass, r->index, 1);
    one_vector(b, r, false);
  } else {
    bool divides =
        vectors && vectors % count == 0 && (r->pass->blocks || BLOCK_VECTORS % count == 0);
    several_vectors(b, r, count, divides ? NULL : end);
  }
  nf_end(b->ir);
}

// ---- A run

// What is done once for some elements from `first` on: reading ahead, and saying where they go.
static void start_stretch(nf_loop_builder *b, const run *r, const char *first,
                          const nf_expr *count) {
  nf_drive_readers(b, r->pass, count);
  NF_EACH(store, r->pass->stores) {
    const char *name = b->slots[store->slot].name;
    if (nf_has_writer(b, *store))
      nf_let(b->ir, "float *", TEXT("%s_to", name),
             EXPR("nf_place(&%s_writer, %s_route, %s_at + %s, $ * 4)", name, name, name, first,
                  count));
  }
}

static void whole_blocks(nf_loop_builder *b, const run *r, const nf_expr *first,
                         const nf_expr *end) {
  bool in_blocks = nf_sums_in_blocks(r->nest) || nf_drives_readers(b, r->pass);
  NF_EACH(store, r->pass->stores) in_blocks |= nf_has_writer(b, *store);
  if (!in_blocks) {
    whole_vectors(b, r, first, end);
    return;
  }
  const nf_expr *step = r->pass->blocks ? EXPR("%d * LANES", r->pass->batch) : EXPR("NF_BLOCK");
  nf_loop(b->ir, NF_SERIAL, "int64_t", "block", first, end, step);
  nf_let(b->ir, "int64_t", "block_end", EXPR("nf_least(block + $, $)", step, end));
  nf_start_block(b, r->nest);
  start_stretch(b, r, "block", EXPR("block_end - block"));
  whole_vectors(b, r, EXPR("block"), EXPR("block_end"));
  nf_end_block(b, r->nest);
  nf_end(b->ir);
}

static void point_at_run(nf_loop_builder *b, const run *r, int slot) {
  nf_let(b->ir, nf_pointer_type(b, slot), TEXT("%s_at", b->slots[slot].name),
         b->slots[slot].packing & NF_PER_PAIR
             ? nf_pair_row(b, slot)
             : EXPR("$ + $", nf_tensor(b, slot),
                    nf_offset(b, slot, (nf_at){r->nest->at.flat, r->axis})));
}

// A pass goes through a relay from start to end, a run at a time.
static void advance_relay(nf_loop_builder *b, const run *r, const nf_buffer *buffer) {
  if (!buffer || !nf_is_relay(&buffer->shape)) return;
  const nf_expr *next = EXPR("%s_next%d", buffer->name, r->nest->number);
  nf_let(b->ir, "float *", TEXT("%s_here", buffer->name), next);
  nf_set(b->ir, next, "+=", nf_count(b, r->axis, NF_OF_TILE));
}

static void start_run(nf_loop_builder *b, run *r) {
  NF_EACH(value, r->nest->values) {
    if (value->slot >= 0 && value->axes & r->axis) point_at_run(b, r, value->slot);
    nf_array(b->ir, value->slot >= 0 ? nf_dtype_c_type(b->slots[value->slot].dtype) : "float",
             TEXT("%s_room", value->name), EXPR("LANES"));
  }
  NF_EACH(store, r->pass->stores) point_at_run(b, r, store->slot);
  NF_EACH(value, r->pass->values) advance_relay(b, r, value->buffer);
  NF_EACH(keep, r->pass->keeps) advance_relay(b, r, keep->buffer);
  nf_point_at_next_tile(b, r->nest);
  NF_EACH(store, r->pass->stores) {
    const nf_slot *slot = &b->slots[store->slot];
    r->streams += nf_may_stream(b, *store);
    nf_let(b->ir, "nf_route", TEXT("%s_route", slot->name),
           EXPR("nf_route_of(%s_at + $, $, %d, geometry->stream && $ && !$)", slot->name,
                nf_first(b, r->axis, NF_OF_TILE), nf_count(b, r->axis, NF_OF_TILE),
                nf_dtype_bytes(slot->dtype), nf_given(b, store->slot), nf_adds(b, store->slot)));
  }
}

static void build_run(nf_loop_builder *b, const nf_nest *nest, nf_axes axis) {
  run r = {nest, nest->pass, axis, nf_index(b, axis)};
  int64_t length = nf_known_length(b, axis);
  bool ragged = b->lanes > 1 && !nest->pass->blocks && (!length || length % b->lanes),
       segmented = nf_is_segmented(b, nest);
  const nf_expr *end = nf_stop(b, axis, NF_OF_TILE);
  start_run(b, &r);
  nf_let(b->ir, "int", "part", EXPR("<int>($ % LANES)", nf_count(b, axis, NF_OF_TILE)));
  nf_let(b->ir, "int64_t", "whole", EXPR("$ - part", end));
  nf_start_run(b, nest);
  whole_blocks(b, &r, segmented ? EXPR("segment") : nf_first(b, axis, NF_OF_TILE),
               segmented ? EXPR("segment_end")
               : ragged  ? EXPR("whole")
                         : end);
  if (ragged) {
    nf_if(b->ir, EXPR("part"));
    nf_let(b->ir, "int64_t", r.index->text, EXPR("whole"));
    start_stretch(b, &r, "whole", EXPR("<int64_t>part"));
    one_vector(b, &r, true);
    nf_end(b->ir);
  }
  nf_end_run(b, nest);
}

// ---- The nest

// Element i of dropout's padded numbering is halfword i % 8 of block i / 8.
static void draw_line(nf_loop_builder *b, const nf_value *bits) {
  nf_draw draw = nf_draw_of(b, bits->node);
  nf_axes line = nf_line_axis(b);
  nf_if(b->ir, EXPR("$ > 0", draw.p));
  nf_do(b->ir,
        EXPR("nf_draw(%s, $, nf_block_of($, $, $), $, $)", bits->buffer->name,
             nf_count(b, line, b->channels_last ? NF_OF_PROBLEM : NF_OF_TILE), nf_drawn_line(b),
             nf_drawn_length(b), nf_first(b, line, NF_OF_TILE), draw.offset, draw.seed));
  nf_end(b->ir);
}

// Values that a run does not vary are put just outside it, and hoisting takes them further out.
static void build_loops(nf_loop_builder *b, const nf_nest *nest, nf_axes axes) {
  nf_axes axis = nf_outermost(b, axes, nest->at.flat);
  if (!axis || axis & b->vector) {
    NF_EACH(value, nest->values)
      if (!(value->axes & axis))
        nf_let(b->ir, value->type, value->name, nf_uniform(b, value, nest->at))->movable = true;
    if (axis) build_run(b, nest, axis);
    NF_EACH(store, nest->pass->stores)
      if (!axis) nf_store_one(b, *store, nest->at, EXPR("%s", nf_name_of(b, store->value)));
    return;
  }
  bool counts_lines = axis == (b->channels_last ? NF_POSITIONS : NF_MEMBERS);
  nf_loop_over(b, axis, NF_OF_TILE)->movable = true;
  NF_EACH(bits, nest->pass->draws)
    if (counts_lines) draw_line(b, bits);
  build_loops(b, nest, axes & ~axis);
  if (counts_lines) nf_end_line(b, nest);
  nf_end(b->ir);
}

void nf_build_cpu_nest(nf_loop_builder *b, const nf_nest *nest) {
  const nf_statement *outer = b->ir->open;
  nf_open_segments(b, nest);
  build_loops(b, nest, nest->pass->domain & ~NF_SAMPLES);
  nf_end_within(b->ir, outer);
}
