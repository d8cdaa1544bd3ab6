#include "threads.h"

#include <math.h>

enum { MOST_NARROW = 1 << 30 };

nf_axes nf_outer_axes(const nf_loop_builder *b) { return NF_SAMPLES | b->partition->single; }

// 32-bit arithmetic is much the cheaper, and will do where the width is known to be small.
static bool is_narrow(const nf_loop_builder *b, nf_axes axes) {
  return !axes || b->aligned ||
         (b->channels && b->channels < MOST_NARROW && !(axes & (NF_SAMPLES | NF_POSITIONS)));
}

static const char *index_type(const nf_loop_builder *b, nf_axes axes) {
  return is_narrow(b, axes) ? "int" : "int64_t";
}

const char *nf_counter_type(const nf_loop_builder *b, nf_axes axes) {
  axes &= ~nf_outer_axes(b);
  bool large = !b->aligned && axes & NF_POSITIONS && axes & NF_CHANNELS &&
               (double)b->channels * b->partition->tile >= MOST_NARROW;
  return large ? "int64_t" : index_type(b, axes & ~NF_POSITIONS);
}

static const nf_expr *size_of(const nf_loop_builder *b, nf_axes axis, nf_range range) {
  if (axis == NF_POSITIONS && range == NF_OF_TILE) return EXPR("length");
  const nf_expr *size = EXPR("$ - $", nf_stop(b, axis, range), nf_first(b, axis, range));
  return size->kind == NF_INFIX && !b->aligned && is_narrow(b, axis) ? EXPR("<int>$", size) : size;
}

const nf_expr *nf_narrow_count(const nf_loop_builder *b, nf_axes axes, bool flat, nf_range range) {
  const nf_expr *count = EXPR("1");
  NF_EACH_AXIS(axis, axes, flat) count = EXPR("$ * $", count, size_of(b, axis, range));
  return count;
}

void nf_split_index(nf_loop_builder *b, const nf_expr *flattened, nf_axes axes, bool flat,
                    nf_range range) {
  nf_axes order[NF_AXIS_COUNT];
  int depth = 0;
  NF_EACH_AXIS(axis, axes, flat) order[depth++] = axis;
  while (depth--) {
    nf_axes axis = order[depth];
    const nf_expr *size = size_of(b, axis, range);
    nf_let(b->ir, index_type(b, axis), nf_axis_name(b, axis),
           EXPR("$ + $ % $", nf_first(b, axis, range), flattened, depth ? size : NULL));
    flattened = EXPR("$ / $", flattened, size);
  }
}

// The most indices that some axes can have in a tile.
static double most_in_tile(const nf_loop_builder *b, nf_axes axes) {
  double members = b->channels ? (double)b->channels / (double)b->groups : INFINITY;
  return (axes & NF_POSITIONS ? b->partition->tile : 1) *
         (axes & NF_GROUPS ? (double)b->groups : 1) * (axes & NF_MEMBERS ? members : 1);
}

void nf_share_out(nf_loop_builder *b, nf_axes axes, bool flat, nf_range range) {
  if (range == NF_OF_TILE) axes &= ~nf_outer_axes(b);
  bool once = range == NF_OF_TILE &&
              most_in_tile(b, axes) <= b->partition->block[0] * b->partition->block[1];
  const char *type = once ? "int" : (range == NF_OF_TILE ? nf_counter_type : index_type)(b, axes);
  nf_loop(b->ir, NF_THREADS, type, "i", EXPR("thread"), nf_narrow_count(b, axes, flat, range),
          EXPR("THREADS"))
      ->once = once;
  nf_split_index(b, EXPR("i"), axes, flat, range);
}

void nf_unrolled(nf_loop_builder *b, const char *name, const char *end) {
  nf_loop(b->ir, NF_UNROLLED, "int", name, EXPR("0"), EXPR("%s", end), NULL);
}

void nf_barrier(nf_loop_builder *b) { nf_barrier_any(b, NULL); }

void nf_barrier_any(nf_loop_builder *b, const nf_expr *flag) {
  nf_add(b->ir, (nf_statement){NF_BARRIER, flag});
}

static bool is_line_within_warp(const nf_loop_builder *b) {
  return b->channels_last && NF_WARP % b->partition->block[0] == 0;
}

void nf_barrier_of_line(nf_loop_builder *b) {
  if (is_line_within_warp(b))
    nf_do(b->ir, EXPR("__syncwarp()"));
  else
    nf_barrier(b);
}

bool nf_writes_pairs(const nf_pass *pass) {
  NF_EACH(keep, pass->keeps)
    if (!keep->buffer->kept) return true;
  return false;
}

bool nf_is_by_line(const nf_loop_builder *b, const nf_pass *pass) {
  return b->launch->steps == 1 && b->channels_last && pass->domain == (b->full & ~b->run);
}

bool nf_lines_are_apart(const nf_loop_builder *b) {
  const int32_t *threads = b->partition->block;
  bool apart = nf_has_one_tile(b) && b->launch->steps == 1 && b->channels_last;
  NF_EACH(pass, b->launch->passes) {
    apart &= (*pass)->domain == b->full || nf_is_by_line(b, *pass);
    apart &= !nf_writes_pairs(*pass) || is_line_within_warp(b) || threads[1] == 1;
    NF_EACH(term, (*pass)->terms)
      apart &= term->reduction->by_line && (threads[0] <= NF_WARP || threads[1] == 1);
  }
  return apart;
}
