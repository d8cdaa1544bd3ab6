// The graph: which expressions are one node, what is simplified, and what must not be.
#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "generator/graph/graph.h"

static nf_arena *arena;
static nf_graph *graph;
static nf_node *x, *weight, *shift;

static void open_graph(void) {
  static const nf_slot slots[] = {{"x", NF_INPUT, NF_BF16, NF_ALL_AXES},
                                  {"weight", NF_INPUT, NF_F32, NF_CHANNELS},
                                  {"shift", NF_INPUT, NF_F32, NF_SAMPLES}};
  arena = nf_arena_new();
  graph = nf_graph_new(arena, 2000);
  x = nf_load(graph, slots, 0);
  weight = nf_load(graph, slots, 1);
  shift = nf_load(graph, slots, 2);
}

static void close_graph(void) { nf_arena_free(arena); }

TestSuite(graph, .init = open_graph, .fini = close_graph);

static nf_node *number(double value) { return nf_constant(graph, value); }
static nf_node *unary(nf_op op, nf_node *a) { return nf_unary(graph, op, a); }
static nf_node *binary(nf_op op, nf_node *a, nf_node *b) { return nf_binary(graph, op, a, b); }

Test(graph, equal_expressions_are_one_node) {
  cr_expect_eq(binary(NF_ADD, x, weight), binary(NF_ADD, weight, x));
  cr_expect_neq(binary(NF_SUB, x, weight), binary(NF_SUB, weight, x));
  cr_expect_neq(nf_round(graph, weight, NF_F16), nf_round(graph, weight, NF_BF16));
  cr_expect_neq(number(0.0), number(-0.0));
  cr_expect_eq(number(NAN), number(-NAN));
}

Test(graph, nodes_are_found_again_after_it_grows) {
  for (int i = 0; i < 1500; i++) number(i);
  int count = graph->count;
  for (int i = 0; i < 1500; i++) cr_assert_eq(graph->nodes[number(i)->id]->constant, i);
  cr_expect_eq(graph->count, count);
}

Test(graph, a_value_varies_over_the_axes_of_its_arguments) {
  cr_expect_eq(binary(NF_MUL, weight, shift)->axes, NF_SAMPLES | NF_CHANNELS);
  cr_expect_eq(nf_where(graph, shift, number(1), number(2))->axes, NF_SAMPLES);
}

Test(graph, folds_constants) {
  cr_expect_eq(unary(NF_SQRT, binary(NF_ADD, number(7), number(9))), number(4));
  cr_expect_eq(nf_round(graph, number(257), NF_BF16), number(256));
  cr_expect_eq(nf_where(graph, binary(NF_LT, number(1), number(2)), x, weight), x);
  cr_expect_eq(nf_where(graph, number(0), x, weight), weight);
  cr_expect_eq(nf_where(graph, number(0.25), x, weight), x);
}

Test(graph, drops_identities) {
  cr_expect_eq(binary(NF_ADD, number(0), x), x);
  cr_expect_eq(binary(NF_SUB, x, number(0)), x);
  cr_expect_eq(binary(NF_MUL, number(1), x), x);
  cr_expect_eq(binary(NF_DIV, x, number(1)), x);
  cr_expect_eq(unary(NF_NEG, unary(NF_NEG, x)), x);
  cr_expect_eq(nf_where(graph, shift, x, x), x);
}

Test(graph, keeps_what_nan_or_rounding_could_tell_apart) {
  cr_expect_eq(binary(NF_MUL, x, number(0))->op, NF_MUL);
  cr_expect_eq(binary(NF_SUB, x, x)->op, NF_SUB);
  cr_expect_eq(binary(NF_SUB, number(0), x)->op, NF_SUB);
  cr_expect_eq(binary(NF_DIV, x, x)->op, NF_DIV);
  cr_expect_eq(binary(NF_EQ, x, x)->op, NF_EQ);
  cr_expect_neq(binary(NF_ADD, binary(NF_ADD, x, number(1)), number(2)),
                binary(NF_ADD, x, number(3)));
}

Test(graph, multiplies_by_a_reciprocal_only_when_that_is_exact) {
  cr_expect_eq(binary(NF_DIV, x, number(-4)), binary(NF_MUL, x, number(-0.25)));
  cr_expect_eq(binary(NF_DIV, x, number(3))->op, NF_DIV);
  cr_expect_eq(binary(NF_DIV, x, number(0x1p-140))->op, NF_DIV);
  cr_expect_eq(binary(NF_DIV, x, number(0))->op, NF_DIV);
}

Test(graph, constant_powers_become_products_and_roots) {
  nf_node *square = binary(NF_MUL, x, x);
  cr_expect_eq(binary(NF_POW, x, number(0)), number(1));
  cr_expect_eq(binary(NF_POW, x, number(1)), x);
  cr_expect_eq(binary(NF_POW, x, number(5)), binary(NF_MUL, binary(NF_MUL, square, square), x));
  cr_expect_eq(binary(NF_POW, x, number(-2)), binary(NF_DIV, number(1), square));
  cr_expect_eq(binary(NF_POW, x, number(0.5)), unary(NF_SQRT, x));
  cr_expect_eq(binary(NF_POW, x, number(-0.5)), unary(NF_RSQRT, x));
  cr_expect_eq(binary(NF_POW, x, number(1.5))->op, NF_POW);
  cr_expect_eq(binary(NF_POW, x, number(1e10))->op, NF_POW);
}

Test(graph, rounds_only_what_may_change) {
  nf_node *half = nf_round(graph, x, NF_F16), *sum = binary(NF_ADD, x, weight);
  cr_expect_eq(half->op, NF_ROUND);
  cr_expect_eq(nf_round(graph, half, NF_F16), half);
  cr_expect_eq(nf_round(graph, x, NF_BF16), x);
  cr_expect_eq(nf_round(graph, sum, NF_F32), sum);
  cr_expect_eq(nf_round(graph, binary(NF_MUL, x, weight), NF_F32)->op, NF_ROUND);
}

Test(graph, conditions_and_numbers_convert) {
  nf_node *less = binary(NF_LT, x, weight), *negated = unary(NF_NOT, less);
  cr_expect_eq(unary(NF_EXP, less)->args[0], nf_where(graph, less, number(1), number(0)));
  cr_expect_eq(nf_where(graph, shift, x, weight)->args[0], binary(NF_NE, shift, number(0)));
  cr_expect_eq(unary(NF_NOT, negated), less);
  cr_expect_eq(nf_where(graph, negated, x, weight), nf_where(graph, less, weight, x));
  cr_expect_eq(binary(NF_AND, less, number(1)), less);
  cr_expect_eq(binary(NF_AND, less, number(0)), number(0));
  cr_expect_eq(binary(NF_OR, number(1), less), number(1));
  cr_expect_eq(binary(NF_OR, less, less), less);
}

static nf_node *drop_weight(nf_rewriter *rewriter, const nf_node *original, nf_node *copy) {
  (void)copy;
  return original == weight ? nf_constant(rewriter->graph, 1) : NULL;
}

Test(graph, rewriting_simplifies_again) {
  nf_node *sum = binary(NF_ADD, binary(NF_MUL, shift, weight), shift);
  nf_rewriter rewriter = {graph, drop_weight, NULL, NF_NEW(arena, nf_node *, graph->count)};
  nf_node *rewritten = nf_rewrite(&rewriter, sum);
  cr_expect_eq(rewritten, binary(NF_ADD, shift, shift));
  cr_expect_eq(rewritten->axes, NF_SAMPLES);
}

static void overfill(nf_arena *unused, void *data) {
  (void)unused, (void)data;
  for (int i = 0; i < 2000; i++) number(i);
}

Test(graph, refuses_more_nodes_than_its_limit) {
  cr_assert_not(nf_protect(arena, overfill, NULL));
  cr_expect(strstr(nf_failure(arena), "more than 2000 values"));
}

Test(graph, every_operation_has_a_name_of_its_own) {
  for (nf_op op = NF_CONSTANT; op < NF_OP_COUNT; op++)
    cr_expect_eq(nf_op_named(nf_ops[op].name), op);
  cr_expect_eq(nf_op_named("tan"), NF_OP_COUNT);
}
