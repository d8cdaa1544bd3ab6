#include "reduce.h"

#include "run.h"
#include "totals.h"

enum { LEAST_AT_ONCE = 4 }; // groups in a tile, for a vector loop to be worth trying

// Opens a loop for each axis. A tile has one sample. Returns what was open before.
static const nf_statement *for_each(nf_loop_builder *b, nf_axes axes, bool flat, nf_range range) {
  const nf_statement *outer = b->ir->open;
  NF_EACH_AXIS(axis, range == NF_OF_TILE ? axes & ~NF_SAMPLES : axes, flat)
    nf_loop_over(b, axis, range);
  return outer;
}

// ---- Within a tile

// Whether a group's members have a cell each. They share a frame, which the first holds.
static bool by_member(const nf_reduction *reduction) {
  return (reduction->cell_axes & ~reduction->node->axes) == NF_MEMBERS;
}

static const nf_statement *for_each_result(nf_loop_builder *b, const nf_reduction *reduction,
                                           bool flat, nf_at *at) {
  *at = by_member(reduction) ? (nf_at){.skip = NF_MEMBERS} : (nf_at){flat};
  return for_each(b, reduction->cell_axes & ~at->skip, at->flat, NF_OF_TILE);
}

static const nf_expr *terms_in_tile(const nf_loop_builder *b, const nf_reduction *reduction) {
  return nf_count(b, b->full & ~(reduction->node->axes | NF_SAMPLES), NF_OF_TILE);
}

static const nf_expr *tile_sums(const nf_loop_builder *b, const nf_reduction *moments, nf_at at) {
  const nf_expr *sums[2];
  for (int i = 0; i < 2; i++) {
    sums[i] = moments->cells[i] ? nf_item_at(b, moments->cells[i], at) : EXPR("0");
    if (moments->cells[i] && by_member(moments))
      sums[i] = EXPR("nf_total(&$, $)", sums[i], nf_count(b, NF_MEMBERS, NF_OF_PROBLEM));
  }
  return EXPR("<nf_sums>{$, $, $}", terms_in_tile(b, moments), sums[0], sums[1]);
}

static void clear_and_sum(nf_loop_builder *b, const nf_nest *nest) {
  NF_EACH(total, nest->totals) {
    if (total->cells->shape.shared || nf_fills_cells(b, nest, total)) continue;
    const nf_statement *outer = for_each(b, total->reduction->cell_axes, nest->at.flat, NF_OF_TILE);
    nf_set(b->ir, nf_item_at(b, total->cells, nest->at), "=", nf_identity(b, total->kind));
    nf_end_within(b->ir, outer);
  }
  if (nest->pass->domain == b->full || !nest->totals.count) {
    nf_build_cpu_nest(b, nest);
    return;
  }
  const nf_statement *outer = for_each(b, nest->pass->domain, false, NF_OF_TILE);
  nf_add_small_term(b, nest, nf_item_at(b, nest->totals.items->cells, nest->at));
  nf_end_within(b->ir, outer);
}

static void retry_until_accurate(nf_loop_builder *b, const nf_nest *nest,
                                 const nf_reduction *moments) {
  nf_at at;
  nf_open_attempts(b, NF_SERIAL);
  const nf_statement *attempts = for_each_result(b, moments, nest->at.flat, &at);
  nf_set(b->ir, EXPR("again"), "|=", nf_reframe(b, moments, tile_sums(b, moments, at), at));
  nf_end_within(b->ir, attempts);
  nf_break_if(b->ir, EXPR("!NF_UNLIKELY(again)"));
  if (by_member(moments)) {
    for_each_result(b, moments, nest->at.flat, &at);
    for (int i = 0; i < 2 && moments->frame[i]; i++)
      nf_do(b->ir, EXPR("nf_repeat_first(&$, $)", nf_item_at(b, moments->frame[i], at),
                        nf_count(b, NF_MEMBERS, NF_OF_PROBLEM)));
    nf_end_within(b->ir, attempts);
  }
  clear_and_sum(b, nf_retry_of(nest, moments));
  nf_end(b->ir);
}

static void conclude(nf_loop_builder *b, const nf_reduction *reduction) {
  bool moments = reduction->kind == NF_MOMENTS;
  if (reduction->split && !moments) return; // its cells are its partial result
  nf_at at;
  const nf_statement *outer = for_each_result(b, reduction, false, &at);
  if (moments)
    nf_let(b->ir, "nf_moments", "moments",
           nf_moments_of(b, reduction, tile_sums(b, reduction, at), at));
  const nf_expr *total = moments ? EXPR("moments") : nf_item_at(b, reduction->cells[0], at);
  if (reduction->split)
    nf_accumulate(b->ir, reduction->kind, NF_IN_ONE, nf_item_at(b, reduction->partial, at), total);
  else
    nf_set_results(b, reduction, total, at);
  nf_end_within(b->ir, outer);
}

// Where a tile has many groups side by side, a vector loop tries them all first. This gives the
// condition on which that failed, or null.
static const nf_expr *conclude_at_once(nf_loop_builder *b, const nf_reduction *moments) {
  nf_axes axes = moments->node->axes & ~NF_SAMPLES;
  int64_t most =
      (axes & NF_POSITIONS ? b->partition->tile : 1) * (axes & NF_GROUPS ? b->groups : 1);
  bool adjacent = !by_member(moments) && (b->channels_last || !b->grouped);
  if (moments->split || most < LEAST_AT_ONCE || !adjacent) return NULL;
  const char *to[NF_STATISTIC_COUNT] = {"0", "0", "0", "0", "0", "0", "0"};
  NF_EACH(value, moments->values) to[(*value)->statistic] = b->launch->home[(*value)->id]->name;
  nf_let(b->ir, "nf_statistics_at", "places",
         EXPR("{%s, %s, %s, %s, %s, %s, %s}", to[0], to[1], to[2], to[3], to[4], to[5], to[6]));
  return EXPR("NF_UNLIKELY(!nf_conclude_plainly(places, %s, %s, $, %l, $, $, $))",
              moments->cells[0] ? moments->cells[0]->name : "0", moments->cells[1]->name,
              nf_count(b, axes, NF_OF_TILE), most, terms_in_tile(b, moments),
              nf_divisor_of(b, moments), nf_eps_of(b, moments));
}

void nf_build_cpu_pass(nf_loop_builder *b, const nf_nest *nest) {
  clear_and_sum(b, nest);
  NF_EACH(term, nest->pass->terms) {
    bool moments = term->reduction->kind == NF_MOMENTS;
    const nf_statement *outer = b->ir->open;
    if (moments && nest->pass->terms.count > 1) nf_open(b->ir, (nf_statement){NF_SCOPE});
    nf_if(b->ir, moments ? conclude_at_once(b, term->reduction) : NULL);
    if (moments) retry_until_accurate(b, nest, term->reduction);
    conclude(b, term->reduction);
    nf_end_within(b->ir, outer);
  }
}

// ---- Across chunks

void nf_clear_cpu_partial(nf_loop_builder *b, const nf_reduction *reduction) {
  const nf_buffer *partial = reduction->partial;
  nf_point_at_partial(b, partial);
  const nf_statement *outer = for_each(b, partial->shape.axes, b->channels_last, NF_OF_CHUNK);
  nf_set(b->ir, nf_item_at(b, partial, (nf_at){b->channels_last}), "=",
         reduction->kind == NF_MOMENTS ? EXPR("<nf_moments>{0}") : nf_identity(b, reduction->kind));
  nf_end_within(b->ir, outer);
}

static void count_copies(nf_loop_builder *b, const nf_buffer *partial) {
  nf_let(b->ir, "int64_t", "size", nf_partial_size(b, partial->shape.axes));
  nf_let(b->ir, "int64_t", "copies", nf_partial_copies(b, partial->shape.axes));
}

void nf_build_cpu_gather(nf_loop_builder *b, const nf_reduction *reduction) {
  const nf_buffer *partial = reduction->partial;
  count_copies(b, partial);
  const nf_statement *outer = for_each(b, partial->shape.axes, false, NF_OF_TILE);
  nf_variable(b->ir, nf_item_type(partial), "total",
              reduction->kind == NF_MOMENTS ? EXPR("{0}") : nf_identity(b, reduction->kind));
  nf_loop(b->ir, NF_SERIAL, "int64_t", "copy", EXPR("0"), EXPR("copies"), NULL);
  nf_accumulate(
      b->ir, reduction->kind, NF_IN_ONE, EXPR("total"),
      EXPR("%s[copy * size + $]", partial->name, nf_buffer_index(b, partial, (nf_at){0})));
  nf_end(b->ir);
  nf_set_results(b, reduction, EXPR("total"), (nf_at){0});
  nf_end_within(b->ir, outer);
}

// Stores sums from index `at` on, while a condition holds.
static void store_sums(nf_loop_builder *b, const nf_finish *finish, nf_form form,
                       const nf_expr *condition) {
  const nf_expr *sum = EXPR("%s[at]", finish->reduction->partial->name);
  bool one = form == NF_ONE;
  nf_open(b->ir,
          (nf_statement){NF_LOOP, .condition = condition, .loop = one ? NF_SERIAL : NF_VECTORS});
  nf_store_value(b, finish->store, form, EXPR("to[0]"),
                 one ? EXPR("v_splat(<float>$)", sum)
                     : nf_access(b->arena, NF_VECTOR, "f64", sum, NULL, NULL),
                 NULL);
  nf_set(b->ir, EXPR("at"), "+=", EXPR(one ? "1" : "LANES"));
  nf_set(b->ir, EXPR("to"), "+=", EXPR(one ? "stretch.step" : "LANES"));
  nf_end(b->ir);
}

// Each task takes a share of a gradient's elements, and adds the copies into the first; only once,
// though several gradients may be the same sum.
void nf_build_cpu_finish(nf_loop_builder *b, const nf_finish *finish) {
  const nf_buffer *partial = finish->reduction->partial;
  int slot = finish->store.slot;
  bool folded = false;
  NF_EACH(other, b->program->finishes)
    folded |= other < finish && other->reduction == finish->reduction;
  nf_open(b->ir, (nf_statement){NF_SCOPE, .comment = TEXT("Write %s", b->slots[slot].name)});
  count_copies(b, partial);
  nf_let(b->ir, "int64_t", "first",
         EXPR("nf_share(size, work->first, work->total, NF_POSITION_QUANTUM)"));
  nf_let(b->ir, "int64_t", "end",
         EXPR("nf_share(size, work->last, work->total, NF_POSITION_QUANTUM)"));
  if (!folded) {
    nf_loop(b->ir, NF_SERIAL, "int64_t", "copy", EXPR("1"), EXPR("copies"), NULL);
    nf_do(b->ir, EXPR("nf_add_doubles(%s + first, %s + copy * size + first, end - first)",
                      partial->name, partial->name));
    nf_end(b->ir);
  }
  nf_variable(b->ir, "int64_t", "at", EXPR("first"));
  nf_open(b->ir, (nf_statement){NF_LOOP, .condition = EXPR("at < end")});
  nf_let(b->ir, "nf_stretch", "stretch",
         EXPR("nf_stretch_at(geometry, LAYOUT, %d, $, at, end)", slot,
              nf_axes_constant(b, partial->shape.axes)));
  nf_variable(b->ir, nf_pointer_type(b, slot), "to",
              EXPR("$ + stretch.offset", nf_tensor(b, slot)));
  store_sums(b, finish, NF_VECTOR, EXPR("stretch.step == 1 && at + LANES <= stretch.end"));
  store_sums(b, finish, NF_ONE, EXPR("at < stretch.end"));
  nf_end(b->ir);
  nf_end(b->ir);
}
