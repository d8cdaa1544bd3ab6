#include "run.h"

#include "band.h"
#include "blocks.h"
#include "generator/graph/dtype.h"
#include "generator/lower/parts.h"
#include "prefetch.h"
#include "totals.h"
#include "vector.h"

enum { BLOCK_VECTORS = 16 }; // NF_BLOCK of nf_kernel.h

// ---- Several vectors at a time

static void open_turns(nf_loop_builder *b, const nf_cpu_run *r, int count, const nf_expr *end) {
  nf_loop(b->ir, r->pass->batch ? NF_ROLLED : NF_UNROLLED, "int64_t", "turn", EXPR("0"),
          EXPR("%d", count), NULL);
  nf_let(b->ir, "int64_t", r->index->text, EXPR("next + turn * LANES"));
  if (end) nf_break_if(b->ir, EXPR("$ >= $", r->index, end));
}

// The codes of a format of four bits wait until they can be packed.
static void scale_blocks(nf_loop_builder *b, const nf_cpu_run *r, int count, const nf_expr *end) {
  nf_let(b->ir, "int", "taken",
         end ? EXPR("<int>nf_least(%d * LANES, $ - next)", count, end) : EXPR("%d * LANES", count));
  nf_build_cpu_scales(b, r->nest);
  NF_EACH(store, r->pass->stores) {
    if (nf_part_of_store(b->program, r->pass, *store) != NF_SCALED) continue;
    const nf_slot *slot = &b->slots[store->slot];
    nf_array(b->ir, "uint16_t", "codes", EXPR("%d * LANES / 2", count));
    open_turns(b, r, count, end);
    nf_compute_part(b, r, NF_SCALED);
    if (slot->packing)
      nf_do(b->ir, EXPR("v_store_f4e2m1_codes(<uint8_t *>codes + turn * LANES, %s)",
                        nf_name_of(b, store->value)));
    else
      nf_store_cpu_vector(b, r, *store, false);
    nf_end(b->ir);
    nf_if(b->ir, nf_given(b, store->slot));
    if (slot->packing)
      nf_do(b->ir, EXPR("nf_pack_codes(%s_at + next / 2, codes, taken / 2)", slot->name));
    nf_end(b->ir);
  }
}

// `end` is null if the count of vectors divides the run.
static void several_vectors(nf_loop_builder *b, const nf_cpu_run *r, int count,
                            const nf_expr *end) {
  NF_EACH(store, r->pass->stores)
    nf_array(b->ir, "hvec", TEXT("%s_waiting", b->slots[store->slot].name), EXPR("%d", count));
  unsigned parts = nf_declare_parts(b, r, count);
  if (!r->pass->batch) nf_fetch_next_tile(b, r->pass, EXPR("next"), count);
  for (nf_loop_part part = NF_HEAD; part <= NF_TAIL; part++) {
    if (!(parts >> part & 1)) continue;
    open_turns(b, r, count, end);
    nf_compute_part(b, r, part);
    if (part == NF_TAIL) nf_use_values(b, r, false, true);
    if (part == NF_TAIL && r->pass->batch) nf_fetch_next_tile(b, r->pass, r->index, 1);
    nf_end(b->ir);
  }
  if (r->pass->blocks) scale_blocks(b, r, count, end);
  NF_EACH(store, r->pass->stores) {
    if (!nf_store_waits(b, r, *store)) continue;
    const char *name = b->slots[store->slot].name;
    open_turns(b, r, count, end);
    const nf_expr *place =
        nf_access(b->arena, NF_STREAMED_BITS, "bits", EXPR("%s_at[$]", name, r->index),
                  EXPR("%s_route", name), NULL);
    nf_add(b->ir, (nf_statement){NF_STORE, place, EXPR("%s_waiting[turn]", name)});
    nf_end(b->ir);
  }
}

static void whole_vectors(nf_loop_builder *b, const nf_cpu_run *r, const nf_expr *first,
                          const nf_expr *end) {
  int count = r->pass->batch ? r->pass->batch : r->pass->unroll;
  if (b->lanes == 1 && !r->pass->blocks) count = 1;
  int64_t vectors = nf_known_length(b, r->axis) / b->lanes;
  nf_loop(b->ir, count == 1 ? NF_VECTORS : NF_SERIAL, "int64_t",
          count == 1 ? r->index->text : "next", first, end, EXPR("%d * LANES", count));
  if (count == 1) {
    nf_fetch_next_tile(b, r->pass, r->index, 1);
    nf_build_one_vector(b, r, false);
  } else {
    bool divides =
        vectors && vectors % count == 0 && (r->pass->blocks || BLOCK_VECTORS % count == 0);
    several_vectors(b, r, count, divides ? NULL : end);
  }
  nf_end(b->ir);
}

// ---- A run

// What is done once for a block: reading ahead, and saying where its elements go.
static void start_block(nf_loop_builder *b, const nf_cpu_run *r) {
  const nf_expr *count = EXPR("block_end - block");
  nf_start_block(b, r->nest);
  nf_drive_readers(b, r->pass, count);
  NF_EACH(store, r->pass->stores) {
    const char *name = b->slots[store->slot].name;
    if (nf_has_writer(b, *store))
      nf_let(b->ir, "float *", TEXT("%s_to", name),
             EXPR("nf_place(&%s_writer, %s_route, %s_at + block, $ * 4)", name, name, name, count));
  }
}

static void build_vectors(nf_loop_builder *b, const nf_cpu_run *r, const nf_expr *first,
                          const nf_expr *end) {
  if (r->pass->blocks || !nf_ends_in_part(b, r->axis)) {
    whole_vectors(b, r, first, end);
    return;
  }
  nf_let(b->ir, "int", "part", EXPR("<int>(<uint64_t>($ - $) % LANES)", end, first));
  nf_let(b->ir, "int64_t", "whole", EXPR("$ - part", end));
  whole_vectors(b, r, first, EXPR("whole"));
  nf_if(b->ir, EXPR("part"));
  nf_let(b->ir, "int64_t", r->index->text, EXPR("whole"));
  nf_build_one_vector(b, r, true);
  nf_end(b->ir);
}

static void build_blocks(nf_loop_builder *b, const nf_cpu_run *r, const nf_expr *first,
                         const nf_expr *end) {
  bool in_blocks = nf_sums_in_blocks(r->nest) || nf_drives_readers(b, r->pass);
  NF_EACH(store, r->pass->stores) in_blocks |= nf_has_writer(b, *store);
  if (!in_blocks) {
    build_vectors(b, r, first, end);
    return;
  }
  const nf_expr *step = r->pass->blocks ? EXPR("%d * LANES", r->pass->batch) : EXPR("NF_BLOCK");
  nf_loop(b->ir, NF_SERIAL, "int64_t", "block", first, end, step);
  nf_let(b->ir, "int64_t", "block_end", EXPR("nf_least(block + $, $)", step, end));
  start_block(b, r);
  build_vectors(b, r, EXPR("block"), EXPR("block_end"));
  nf_end_block(b, r->nest);
  nf_end(b->ir);
}

// A pass goes through a relay from start to end, a run at a time.
static void advance_relay(nf_loop_builder *b, const nf_cpu_run *r, const nf_buffer *buffer) {
  if (!buffer || !nf_is_relay(&buffer->shape)) return;
  const nf_expr *next = EXPR("%s_next%d", buffer->name, r->nest->number);
  nf_let(b->ir, "float *", TEXT("%s_here", buffer->name), next);
  nf_set(b->ir, next, "+=", nf_count(b, r->axis, NF_OF_TILE));
}

static void start_run(nf_loop_builder *b, nf_cpu_run *r) {
  NF_EACH(value, r->nest->values) {
    if (value->slot >= 0 && value->axes & r->axis) nf_point_at_run(b, r, value->slot);
    nf_array(b->ir, value->slot >= 0 ? nf_dtype_c_type(b->slots[value->slot].dtype) : "float",
             TEXT("%s_room", value->name), EXPR("LANES"));
  }
  NF_EACH(store, r->pass->stores) nf_point_at_run(b, r, store->slot);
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
  nf_cpu_run r = {nest, nest->pass, axis, nf_index(b, axis), axis};
  bool segmented = nf_is_segmented(b, nest);
  start_run(b, &r);
  nf_start_run(b, nest);
  build_blocks(b, &r, segmented ? EXPR("segment") : nf_first(b, axis, NF_OF_TILE),
               segmented ? EXPR("segment_end") : nf_stop(b, axis, NF_OF_TILE));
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
  if (counts_lines && nest->pass->band) {
    nf_build_bands(b, nest, axis);
    return;
  }
  nf_loop_over(b, axis, NF_OF_TILE)->movable = true;
  NF_EACH(bits, nest->pass->draws)
    if (counts_lines) draw_line(b, bits);
  build_loops(b, nest, axes & ~axis);
  if (counts_lines) nf_end_lines(b, nest, EXPR("1"));
  nf_end(b->ir);
}

void nf_build_cpu_nest(nf_loop_builder *b, const nf_nest *nest) {
  const nf_statement *outer = b->ir->open;
  nf_open_segments(b, nest);
  build_loops(b, nest, nest->pass->domain & ~NF_SAMPLES);
  nf_end_within(b->ir, outer);
}
