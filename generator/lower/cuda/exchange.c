#include "exchange.h"

#include "block.h"
#include "lines.h"

void nf_declare_line_results(nf_loop_builder *b) {
  nf_variable(b->ir, "int", "turn", EXPR("0"));
  NF_EACH(pass, b->launch->passes)
    NF_EACH(term, (*pass)->terms)
      NF_EACH(value, term->reduction->values)
        if (term->reduction->by_line)
          nf_variable(b->ir, "float", b->launch->home[(*value)->id]->name, NULL);
}

// Many cells would take as many registers, so then each thread reads one.
static void add_up_cells(nf_loop_builder *b, const nf_total *total, int warps) {
  const nf_expr *running = EXPR("%s_total", total->name);
  const nf_reducer *reducer = &nf_reducers[total->kind];
  if (warps > NF_FEW_WARPS) {
    nf_set(b->ir, running, "=",
           EXPR("threadIdx.x % WARP < %d ? %s_cells[threadIdx.x % WARP] : $", warps, total->name,
                nf_identity(b, total->kind)));
    nf_add(b->ir, (nf_statement){NF_SHUFFLE, running, .reducer = reducer});
    return;
  }
  nf_set(b->ir, running, "=", EXPR("%s_cells[0]", total->name));
  nf_loop(b->ir, NF_UNROLLED, "int", "warp", EXPR("1"), EXPR("%d", warps), NULL);
  nf_accumulate(b->ir, total->kind, reducer->exact ? NF_IN_LANES : NF_IN_ONE, running,
                EXPR("%s_cells[warp]", total->name));
  nf_end(b->ir);
}

// Each warp leaves its totals in shared memory, and after a barrier every thread adds up all of
// them. Exchanges take turns at two sets of cells: before one is written again, the barrier of the
// exchange between has shown that all have read it.
static void exchange(nf_loop_builder *b, const nf_nest *nest) {
  int warps = b->partition->block[0] / NF_WARP, cells = nf_cells_of_line(b->program);
  bool any = false;
  NF_EACH(total, nest->totals) {
    if (!total->reduction->by_line || warps <= 1) continue;
    any = true;
    nf_let(b->ir, TEXT("%s *", nf_item_type(total->cells)), TEXT("%s_cells", total->name),
           EXPR("%s + (turn * BLOCK_Y + $) * %d", total->cells->name,
                b->partition->block[1] > 1 ? EXPR("threadIdx.y") : NULL, cells));
    nf_if(b->ir, EXPR("threadIdx.x % WARP == 0"));
    nf_set(b->ir, EXPR("%s_cells[threadIdx.x / WARP]", total->name), "=",
           EXPR("%s_total", total->name));
    nf_end(b->ir);
    if (cells == warps) continue;
    nf_if(b->ir, EXPR("threadIdx.x < %d", cells - warps));
    nf_set(b->ir, EXPR("%s_cells[%d + threadIdx.x]", total->name, warps), "=", EXPR("0"));
    nf_end(b->ir);
  }
  if (!any) return;
  nf_barrier(b);
  NF_EACH(total, nest->totals)
    if (total->reduction->by_line) add_up_cells(b, total, warps);
  nf_set(b->ir, EXPR("turn"), "=", EXPR("1 - turn"));
}

// Summing again takes shuffles, or a barrier, so the lines that share those must all do it.
static void agree(nf_loop_builder *b, const nf_expr *flag) {
  const int32_t *threads = b->partition->block;
  if (threads[0] < NF_WARP) nf_add(b->ir, (nf_statement){NF_VOTE, flag});
  if (threads[0] > NF_WARP && threads[1] > 1) nf_barrier_any(b, flag);
}

// Whether its pass finishes nothing after it, and no later pass has moments.
static bool are_last_moments(const nf_loop_builder *b, const nf_nest *nest,
                             const nf_reduction *moments) {
  for (int i = nest->number; i < b->launch->passes.count; i++)
    if (b->launch->passes.items[i]->retries.count) return false;
  return nest->pass->terms.items[nest->pass->terms.count - 1].reduction == moments;
}

// A line that is not doubtful keeps its first statistics, whatever its neighbours make it do.
static void finish_moments(nf_loop_builder *b, const nf_nest *nest, const nf_reduction *moments,
                           nf_rest_builder *rest) {
  const nf_expr *count = nf_count(b, b->run, NF_OF_PROBLEM), *total = EXPR("total");
  const nf_expr *sum = moments->cells[0] ? EXPR("%s_total", moments->totals[0]) : NULL,
                *squares = EXPR("%s_total", moments->totals[1]), *again = EXPR("again");
  const nf_expr *sums = EXPR("{$, $, $}", count, sum ? sum : EXPR("0"), squares);
  const nf_nest *retry = nf_retry_of(nest, moments);
  nf_variable(b->ir, "nf_statistics", "statistics", NULL);
  nf_let(b->ir, "bool", "doubtful",
         EXPR("!nf_try_statistics(&statistics, $, $, $, $, $)", sum ? count : NULL, sum, squares,
              nf_divisor_of(b, moments), nf_eps_of(b, moments)));
  nf_variable(b->ir, "int", "any_doubt", EXPR("doubtful"));
  agree(b, EXPR("any_doubt"));
  nf_if(b->ir, EXPR("NF_UNLIKELY(any_doubt)"));
  nf_variable(b->ir, "nf_sums", "total", sums);
  for (int i = 0; i < 2 && moments->frame[i]; i++)
    nf_variable(b->ir, "float", moments->frame[i]->name, NULL);
  nf_open_attempts(b, NF_ROLLED);
  nf_set(b->ir, again, "=", nf_reframe(b, moments, total, (nf_at){0}));
  agree(b, again);
  nf_break_if(b->ir, EXPR("!again"));
  nf_build_cuda_nest(b, retry);
  exchange(b, retry);
  nf_set(b->ir, total, "=", sums);
  nf_end(b->ir);
  nf_if(b->ir, EXPR("doubtful"));
  nf_set(b->ir, EXPR("statistics"), "=",
         nf_statistics_of(b, moments, nf_moments_of(b, moments, total, (nf_at){0})));
  nf_end(b->ir);
  // With no mean to subtract, the unit would cost a multiplication. If the doubtful lines finish
  // here, it is 1 in all that go on.
  if (!moments->node->centred && are_last_moments(b, nest, moments) && nf_lines_are_apart(b)) {
    nf_set_statistics(b, moments, (nf_at){0});
    nf_loop_builder copy = *b;
    rest(&copy, nest);
    nf_add(b->ir, (nf_statement){NF_RETURN});
  }
  nf_end(b->ir);
  nf_set_statistics(b, moments, (nf_at){0});
}

void nf_finish_line_reductions(nf_loop_builder *b, const nf_nest *nest, nf_rest_builder *rest) {
  exchange(b, nest);
  NF_EACH(term, nest->pass->terms) {
    const nf_reduction *reduction = term->reduction;
    if (!reduction->by_line) continue;
    const nf_statement *outer = b->ir->open;
    if (nest->pass->retries.count > 1) nf_open(b->ir, (nf_statement){NF_SCOPE});
    if (reduction->kind == NF_MOMENTS)
      finish_moments(b, nest, reduction, rest);
    else
      nf_set(b->ir, nf_item_at(b, b->launch->home[reduction->node->id], (nf_at){0}), "=",
             EXPR("<float>%s_total", reduction->name));
    nf_end_within(b->ir, outer);
  }
}
