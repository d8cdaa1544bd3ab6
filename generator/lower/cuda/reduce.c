#include "reduce.h"

#include "exchange.h"
#include "lines.h"

// Opens a loop over the copies in a buffer's fan, and gives the current one's item.
static const nf_expr *for_each_copy(nf_loop_builder *b, const nf_buffer *buffer, nf_at at) {
  if (buffer->shape.fan > 1)
    nf_loop(b->ir, NF_SERIAL, "int", "copy", EXPR("0"), EXPR("%d", buffer->shape.fan), NULL);
  return nf_copy_at(b, buffer, at, EXPR("copy"));
}

static void clear(nf_loop_builder *b, nf_reduction_kind kind, const nf_buffer *buffer, bool flat,
                  nf_range range) {
  const nf_statement *outer = b->ir->open;
  nf_share_out(b, buffer->shape.axes, flat, range);
  nf_set(b->ir, for_each_copy(b, buffer, (nf_at){flat}), "=",
         kind == NF_MOMENTS ? EXPR("{}") : nf_identity(b, kind));
  nf_end_within(b->ir, outer);
}

static void clear_and_sum(nf_loop_builder *b, const nf_nest *nest) {
  bool cleared = false;
  NF_EACH(total, nest->totals) {
    if (total->cells->shape.shared || !nf_needs_clearing(b, total->reduction, total->cells))
      continue;
    clear(b, total->kind, total->cells, nest->at.flat, NF_OF_TILE);
    cleared = true;
  }
  if (cleared) nf_barrier(b);
  if (nf_writes_pairs(nest->pass) && !nf_has_one_tile(b)) nf_barrier_of_line(b);
  nf_build_cuda_nest(b, nest);
  if (nf_writes_pairs(nest->pass)) nf_barrier_of_line(b);
}

// Opens a loop that gives each result to a thread, which adds up its cells in `total`.
static void for_each_result(nf_loop_builder *b, const nf_reduction *reduction) {
  nf_axes axes = reduction->node->axes;
  bool moments = reduction->kind == NF_MOMENTS;
  nf_share_out(b, axes, false, NF_OF_TILE);
  const nf_statement *results = b->ir->open;
  const nf_expr *terms = nf_narrow_count(b, b->full & ~(axes | NF_SAMPLES),
                                         b->partition->whole & NF_GROUPS, NF_OF_TILE);
  nf_variable(b->ir, moments ? "nf_sums" : "double", "total",
              moments ? EXPR("{$, 0, 0}", terms) : nf_identity(b, reduction->kind));
  NF_EACH_AXIS(axis, reduction->cell_axes & ~axes, false) nf_loop_over(b, axis, NF_OF_TILE);
  const nf_statement *cells = b->ir->open;
  for (int i = 0; i < 2; i++) {
    if (!reduction->cells[i]) continue;
    nf_accumulate(b->ir, moments ? NF_SUMS : reduction->kind, NF_IN_ONE,
                  EXPR(!moments ? "total"
                       : i      ? "total.squares"
                                : "total.sum"),
                  for_each_copy(b, reduction->cells[i], (nf_at){0}));
    nf_end_within(b->ir, cells);
  }
  nf_end_within(b->ir, results);
}

// Unless the moments are split, this also writes the results of each frame that is settled.
static void retry_until_accurate(nf_loop_builder *b, const nf_nest *nest,
                                 const nf_reduction *moments) {
  const nf_expr *total = EXPR("total"), *again = EXPR("again");
  nf_open_attempts(b, NF_ROLLED);
  const nf_statement *attempts = b->ir->open;
  for_each_result(b, moments);
  nf_if(b->ir, nf_reframe(b, moments, total, (nf_at){0}));
  nf_set(b->ir, again, "=", EXPR("1"));
  nf_else(b->ir);
  if (!moments->split)
    nf_set_results(b, moments, nf_moments_of(b, moments, total, (nf_at){0}), (nf_at){0});
  nf_end_within(b->ir, attempts);
  nf_barrier_any(b, again);
  nf_break_if(b->ir, EXPR("!NF_UNLIKELY(again)"));
  clear_and_sum(b, nf_retry_of(nest, moments));
  nf_barrier(b);
  nf_end(b->ir);
}

static void conclude(nf_loop_builder *b, const nf_reduction *reduction) {
  const nf_at at = {0};
  for_each_result(b, reduction);
  if (reduction->kind == NF_MOMENTS)
    nf_accumulate(b->ir, NF_MOMENTS, NF_IN_ONE, nf_item_at(b, reduction->partial, at),
                  nf_moments_of(b, reduction, EXPR("total"), at));
  else
    nf_set_results(b, reduction, EXPR("total"), at);
  nf_end(b->ir);
}

// Each cell goes to a thread, which takes its share of that result's terms.
static void build_small_reduction(nf_loop_builder *b, const nf_nest *nest) {
  const nf_total *total = nest->totals.items;
  const nf_node *node = total->reduction->node;
  nf_axes kept = node->axes & ~nf_outer_axes(b), over = node->over & ~nf_outer_axes(b);
  int fan = total->cells->shape.fan;
  nf_loop(b->ir, NF_THREADS, "int64_t", "i", EXPR("thread"),
          EXPR("%d * $", fan, nf_narrow_count(b, kept, false, NF_OF_TILE)), EXPR("THREADS"));
  nf_let(b->ir, "int", "copy", EXPR("i % %d", fan));
  nf_split_index(b, EXPR("i / %d", fan), kept, false, NF_OF_TILE);
  const nf_expr *cell = nf_copy_at(b, total->cells, nest->at, EXPR("copy"));
  nf_variable(b->ir, "double", "total",
              total->reduction->split ? cell : nf_identity(b, total->kind));
  nf_loop(b->ir, NF_ROLLED, "int64_t", "term", EXPR("copy"),
          nf_narrow_count(b, over, false, NF_OF_TILE), EXPR("%d", fan));
  nf_split_index(b, EXPR("term"), over, false, NF_OF_TILE);
  nf_add_small_term(b, nest, EXPR("total"));
  nf_end(b->ir);
  nf_set(b->ir, cell, "=", EXPR("total"));
  nf_end(b->ir);
}

static void build_small_stores(nf_loop_builder *b, const nf_nest *nest) {
  if (nf_is_by_line(b, nest->pass)) {
    nf_find_own_line(b);
    nf_if(b->ir, EXPR("active && threadIdx.x == 0"));
  } else {
    nf_share_out(b, nest->pass->domain, false, NF_OF_TILE);
  }
  NF_EACH(value, nest->values)
    nf_let(b->ir, value->type, value->name, nf_uniform(b, value, (nf_at){0}));
  NF_EACH(store, nest->pass->stores)
    nf_store_one(b, *store, (nf_at){0}, EXPR("%s", nf_name_of(b, store->value)));
  nf_end(b->ir);
}

static void build_rest(nf_loop_builder *b, const nf_nest *after) {
  nf_nests rest = nf_nests_of(b);
  rest.items += after->number, rest.count -= after->number;
  nf_build_level(b, rest, NF_PER_TILE,
                 (nf_level_builders){nf_build_cuda_gather, nf_build_cuda_pass});
}

void nf_build_cuda_pass(nf_loop_builder *b, const nf_nest *nest) {
  if (nest->pass->domain == b->full)
    clear_and_sum(b, nest);
  else
    (nest->totals.count ? build_small_reduction : build_small_stores)(b, nest);
  nf_finish_line_reductions(b, nest, build_rest);
  bool waited = false, concluded = false;
  NF_EACH(term, nest->pass->terms) {
    const nf_reduction *reduction = term->reduction;
    bool moments = reduction->kind == NF_MOMENTS;
    if (reduction->by_line) continue;
    if (reduction->split && !moments) continue; // its cells are its partial result
    if (!waited) nf_barrier(b);
    waited = true;
    if (moments) retry_until_accurate(b, nest, reduction);
    if (moments && !reduction->split) continue;
    conclude(b, reduction);
    concluded = true;
  }
  if (concluded) nf_barrier(b);
}

void nf_open_cuda_partials(nf_loop_builder *b) {
  bool cleared = false;
  NF_EACH(reduction, b->launch->splits) {
    const nf_buffer *partial = (*reduction)->partial;
    nf_point_at_partial(b, partial);
    if (!nf_needs_clearing(b, *reduction, partial)) continue;
    clear(b, (*reduction)->kind, partial, b->channels_last && b->partition->whole & NF_GROUPS,
          NF_OF_CHUNK);
    cleared = true;
  }
  if (cleared) nf_barrier(b);
}

void nf_build_cuda_gather(nf_loop_builder *b, const nf_reduction *reduction) {
  const nf_buffer *partial = reduction->partial;
  const nf_at first = {.skip = partial->shape.axes & ~reduction->node->axes};
  nf_barrier(b);
  nf_share_out(b, reduction->node->axes, false, NF_OF_TILE);
  const nf_expr *folded = EXPR("%s[$]", partial->name, nf_buffer_index(b, partial, first));
  if (reduction->kind == NF_MOMENTS) {
    nf_let(b->ir, "nf_statistics", "statistics", EXPR("*<const nf_statistics *>&$", folded));
    nf_set_statistics(b, reduction, (nf_at){0});
  } else {
    nf_set_results(b, reduction, folded, (nf_at){0});
  }
  nf_end(b->ir);
  nf_barrier(b);
}
