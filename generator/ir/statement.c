#include "statement.h"

// The running totals of moments are sums. Their own row serves their partial results.
const nf_reducer nf_reducers[] = {
    [NF_SUMS] = {.name = "sum",
                 .op = NF_SUM,
                 .identity = "0",
                 .combine = {"v_add", "w_add", NULL},
                 .over_warp = "nf_warp_sum",
                 .over_lanes = "w_total",
                 .flush = "nf_flush",
                 .flush_total = "nf_flush_total"},
    [NF_MAXIMA] = {.name = "maximum",
                   .op = NF_MAXIMUM,
                   .identity = "-NF_INFINITY",
                   .combine = {"v_max", NULL, "nf_larger"},
                   .exact = true,
                   .over_warp = "nf_warp_max",
                   .over_lanes = "v_max_of",
                   .flush = "nf_flush_maxima",
                   .flush_total = "nf_flush_maximum"},
    [NF_ABSMAXES] = {.name = "absmax",
                     .op = NF_ABSMAX,
                     .identity = "0",
                     .combine = {"v_absmax", NULL, "nf_larger"},
                     .exact = true,
                     .over_warp = "nf_warp_absmax",
                     .over_lanes = "v_absmax_of",
                     .flush = "nf_flush_absmaxes"},
    [NF_MOMENTS] = {.name = "moments",
                    .op = NF_STATISTIC_OF,
                    .identity = "0",
                    .combine = {NULL, NULL, "nf_merge"},
                    .in_place = true},
};

nf_ir nf_new_function(nf_arena *arena) {
  nf_statement *scope = NF_NEW(arena, nf_statement, 1);
  scope->kind = NF_SCOPE;
  return (nf_ir){arena, scope, &scope->body};
}

nf_statement *nf_add(nf_ir *ir, nf_statement statement) {
  nf_statement *added = NF_NEW(ir->arena, nf_statement, 1);
  *added = statement;
  added->parent = ir->open;
  NF_APPEND(ir->arena, *ir->into, added);
  return added;
}

nf_statement *nf_let(nf_ir *ir, const char *type, const char *name, const nf_expr *value) {
  return nf_add(
      ir, (nf_statement){NF_LET, .value = value, .type = type, .name = name, .constant = true});
}

nf_statement *nf_variable(nf_ir *ir, const char *type, const char *name, const nf_expr *value) {
  return nf_add(ir, (nf_statement){NF_LET, .value = value, .type = type, .name = name});
}

nf_statement *nf_array(nf_ir *ir, const char *type, const char *name, const nf_expr *size) {
  return nf_add(ir, (nf_statement){NF_LET, .type = type, .name = name, .sizes = {size}});
}

void nf_set(nf_ir *ir, const nf_expr *place, const char *op, const nf_expr *value) {
  nf_add(ir, (nf_statement){NF_SET, place, value, .name = op});
}

void nf_do(nf_ir *ir, const nf_expr *call) { nf_add(ir, (nf_statement){NF_DO, .value = call}); }

void nf_break_if(nf_ir *ir, const nf_expr *condition) {
  nf_if(ir, condition);
  nf_add(ir, (nf_statement){NF_BREAK});
  nf_end(ir);
}

void nf_accumulate(nf_ir *ir, nf_reduction_kind kind, nf_holder holder, const nf_expr *total,
                   const nf_expr *term) {
  nf_add(ir,
         (nf_statement){NF_COMBINE, total, term, .reducer = &nf_reducers[kind], .holder = holder});
}

nf_statement *nf_open(nf_ir *ir, nf_statement statement) {
  ir->open = nf_add(ir, statement);
  ir->into = &ir->open->body;
  return ir->open;
}

nf_statement *nf_if(nf_ir *ir, const nf_expr *condition) {
  return nf_open(ir, (nf_statement){NF_IF, .condition = condition});
}

nf_statement *nf_loop(nf_ir *ir, nf_loop_kind kind, const char *type, const char *name,
                      const nf_expr *first, const nf_expr *end, const nf_expr *step) {
  const nf_expr *condition = end ? nf_expression(ir->arena, "%s < $", name, end) : NULL;
  return nf_open(ir,
                 (nf_statement){NF_LOOP, NULL, first, condition, step, type, name, .loop = kind});
}

void nf_else(nf_ir *ir) { ir->into = &ir->open->otherwise; }

void nf_end(nf_ir *ir) {
  const nf_statement *ended = ir->open;
  ir->open = ended->parent;
  ir->into = ir->open->otherwise.count ? &ir->open->otherwise : &ir->open->body;
  if (ended->kind != NF_IF || ended->condition) return;
  ir->into->count--;
  NF_EACH(each, ended->body) NF_APPEND(ir->arena, *ir->into, *each);
}

void nf_end_within(nf_ir *ir, const nf_statement *outer) {
  while (ir->open != outer) nf_end(ir);
}
