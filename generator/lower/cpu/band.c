#include "band.h"

#include "prefetch.h"
#include "totals.h"
#include "vector.h"

// Data that is not in the core's own caches must be read nearly in the order that it lies in.
enum { FAR_BAND = 2 };

static bool is_relay(const nf_buffer *buffer) { return buffer && nf_is_relay(&buffer->shape); }

static const nf_expr *next_in_relay(const nf_loop_builder *b, const nf_cpu_run *r,
                                    const nf_buffer *buffer) {
  return EXPR("%s_next%d", buffer->name, r->nest->number);
}

typedef NF_LIST(const nf_buffer *) buffers;

static buffers relays_of(const nf_loop_builder *b, const nf_pass *pass) {
  buffers relays = {0};
  NF_EACH(value, pass->values)
    if (is_relay(value->buffer)) NF_APPEND(b->arena, relays, value->buffer);
  NF_EACH(keep, pass->keeps)
    if (is_relay(keep->buffer)) NF_APPEND(b->arena, relays, keep->buffer);
  return relays;
}

// Declares the uniform values, and the places of the tensors, that do or do not differ by line.
static void locate(nf_loop_builder *b, const nf_cpu_run *r, bool by_line) {
  NF_EACH(value, r->nest->values) {
    if (by_line != !!(value->axes & r->varying)) continue;
    if (!(value->axes & r->axis))
      nf_let(b->ir, value->type, value->name, nf_uniform(b, value, r->nest->at));
    else if (value->slot >= 0)
      nf_point_at_run(b, r, value->slot);
  }
}

static void open_lines(nf_loop_builder *b, const nf_cpu_run *r) {
  nf_loop(b->ir, NF_ROLLED, "int64_t", "turn", EXPR("0"), EXPR("lines"), NULL);
  nf_let(b->ir, "int64_t", nf_axis_name(b, r->varying), EXPR("band + turn"));
  locate(b, r, true);
  buffers relays = relays_of(b, r->pass);
  NF_EACH(relay, relays)
    nf_let(b->ir, "float *", TEXT("%s_here", (*relay)->name),
           EXPR("$ + turn * $", next_in_relay(b, r, *relay), nf_count(b, r->axis, NF_OF_TILE)));
}

static void go_down(nf_loop_builder *b, const nf_cpu_run *r, bool part) {
  nf_drive_readers(b, r->pass, EXPR("lines * $", EXPR(part ? "part" : "LANES")));
  NF_EACH(value, r->nest->values)
    if (value->axes & r->axis && !(value->axes & r->varying)) nf_declare_vector(b, r, value, part);
  nf_take_lanes(b, r->nest, part);
  open_lines(b, r);
  nf_build_one_vector(b, r, part);
  nf_end(b->ir);
  nf_return_lanes(b, r->nest, part);
}

static void go_across(nf_loop_builder *b, const nf_cpu_run *r) {
  const nf_expr *first = nf_first(b, r->axis, NF_OF_TILE), *end = nf_stop(b, r->axis, NF_OF_TILE);
  bool ragged = nf_ends_in_part(b, r->axis);
  nf_let(b->ir, "int", "part", EXPR("<int>(<uint64_t>($ - $) % LANES)", end, first));
  nf_let(b->ir, "int64_t", "whole", EXPR("$ - part", end));
  nf_loop(b->ir, NF_ROLLED, "int64_t", r->index->text, first, ragged ? EXPR("whole") : end,
          EXPR("LANES"));
  go_down(b, r, false);
  nf_end(b->ir);
  if (!ragged) return;
  nf_if(b->ir, EXPR("part"));
  nf_let(b->ir, "int64_t", r->index->text, EXPR("whole"));
  go_down(b, r, true);
  nf_end(b->ir);
}

void nf_build_bands(nf_loop_builder *b, const nf_nest *nest, nf_axes lines) {
  const nf_cpu_run r = {nest, nest->pass, b->run, nf_index(b, b->run), lines};
  const nf_expr *end = nf_stop(b, lines, NF_OF_TILE);
  locate(b, &r, false);
  int band = nest->pass->band;
  nf_let(b->ir, "int", "longest",
         band > FAR_BAND ? EXPR("geometry->distance == NF_IN_CORE ? %d : %d", band, FAR_BAND)
                         : EXPR("%d", band));
  nf_variable(b->ir, "int64_t", "band", nf_first(b, lines, NF_OF_TILE));
  nf_open(b->ir, (nf_statement){NF_LOOP, .condition = EXPR("band < $", end)});
  nf_let(b->ir, "int64_t", "lines",
         nf_lines_until_flush(b, nest, EXPR("nf_least($ - band, longest)", end)));
  go_across(b, &r);
  buffers relays = relays_of(b, nest->pass);
  NF_EACH(relay, relays)
    nf_set(b->ir, next_in_relay(b, &r, *relay),
           "+=", EXPR("lines * $", nf_count(b, r.axis, NF_OF_TILE)));
  nf_set(b->ir, EXPR("band"), "+=", EXPR("lines"));
  nf_let(b->ir, "int64_t", nf_axis_name(b, lines), EXPR("band - 1"));
  nf_end_lines(b, nest, EXPR("lines"));
  nf_end(b->ir);
}
