#include "run.h"

#include "generator/graph/dtype.h"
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
  return b->partition->stream && b->lanes > 1 && !store.accumulate && slot->axes == b->full &&
         nf_dtype_bytes(slot->dtype) > 1;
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

static const nf_expr *value_in_run(nf_loop_builder *b, const run *r, const nf_binding *value,
                                   bool part) {
  if (value->expr) return value->expr;
  if (value->value.buffer) return nf_buffer_access(b, value->value.buffer, r->nest->at, part);
  const nf_slot *slot = &b->slots[value->slot];
  return nf_or_neutral(b, value->slot,
                       nf_access(b->arena, part ? NF_PART : NF_VECTOR, nf_dtype_name(slot->dtype),
                                 EXPR("%s_at[$]", slot->name, r->index), part ? EXPR("part") : NULL,
                                 NULL));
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
      nf_let(b->ir, value->type, value->name, EXPR("%s_batch[turn]", value->name));
  NF_EACH(value, r->nest->values)
    if (value->axes & r->axis && (!r->pass->batch || value->value.loop == part))
      nf_let(b->ir, value->type, value->name, value_in_run(b, r, value, false));
  NF_EACH(value, r->nest->values)
    if (value->value.later_loops && value->value.loop == part)
      nf_set(b->ir, EXPR("%s_batch[turn]", value->name), "=", EXPR("%s", value->name));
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
  int count = b->lanes == 1 ? 1 : r->pass->batch ? r->pass->batch : r->pass->unroll;
  int64_t vectors = nf_known_length(b, r->axis) / b->lanes;
  nf_loop(b->ir, count == 1 ? NF_VECTORS : NF_SERIAL, "int64_t",
          count == 1 ? r->index->text : "next", first, end, EXPR("%d * LANES", count));
  if (count == 1) {
    nf_fetch_next_tile(b, r->pass, r->index, 1);
    one_vector(b, r, false);
  } else {
    several_vectors(b, r, count,
                    vectors && vectors % count == 0 && BLOCK_VECTORS % count == 0 ? NULL : end);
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
  nf_loop(b->ir, NF_SERIAL, "int64_t", "block", first, end, EXPR("NF_BLOCK"));
  nf_let(b->ir, "int64_t", "block_end", EXPR("nf_least(block + NF_BLOCK, $)", end));
  nf_start_block(b, r->nest);
  start_stretch(b, r, "block", EXPR("block_end - block"));
  whole_vectors(b, r, EXPR("block"), EXPR("block_end"));
  nf_end_block(b, r->nest);
  nf_end(b->ir);
}

static void point_at_run(nf_loop_builder *b, const run *r, int slot) {
  nf_let(b->ir, nf_pointer_type(b, slot), TEXT("%s_at", b->slots[slot].name),
         EXPR("$ + $", nf_tensor(b, slot), nf_offset(b, slot, (nf_at){r->nest->at.flat, r->axis})));
}

// A pass goes through a relay from start to end, a run at a time.
static void advance_relay(nf_loop_builder *b, const run *r, const nf_buffer *buffer) {
  if (!buffer || !nf_is_relay(&buffer->shape)) return;
  const nf_expr *next = EXPR("%s_next%d", buffer->name, r->nest->number);
  nf_let(b->ir, "float *", TEXT("%s_here", buffer->name), next);
  nf_set(b->ir, next, "+=", nf_count(b, r->axis, NF_OF_TILE));
}

static void start_run(nf_loop_builder *b, run *r) {
  NF_EACH(value, r->nest->values)
    if (value->slot >= 0 && value->axes & r->axis) point_at_run(b, r, value->slot);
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
  bool ragged = b->lanes > 1 && (!length || length % b->lanes),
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
