#include "ops.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

// A condition counts as true above one half, so that the evaluator can vary a doubtful one.
#define TRUE(value) ((value) > 0.5)
#define FORM(name, value)                                                                          \
  static double name##_of(const double *x) { return value; }

static double mod_of(const double *x) {
  double rest = fmod(x[0], x[1]);
  return rest != 0 && (rest < 0) != (x[1] < 0) ? rest + x[1] : rest;
}

// A quotient that is whole only by being rounded up leaves nearly all of the divisor as its rest.
static double floordiv_of(const double *x) {
  double quotient = x[0] / x[1];
  return floor(quotient) - (floor(quotient) == quotient && 2 * fabs(mod_of(x)) >= fabs(x[1]));
}

static double binade_of(const double *x) {
  return !isfinite(x[0]) ? fabs(x[0]) : fabs(x[0]) < 0x1p-126 ? 0 : ldexp(1, ilogb(x[0]));
}

// clang-format off
FORM(add, x[0] + x[1])
FORM(sub, x[0] - x[1])
FORM(mul, x[0] * x[1])
FORM(div, x[0] / x[1])
FORM(neg, -x[0])
FORM(abs, fabs(x[0]))
FORM(min, x[0] < x[1] || isnan(x[0]) ? x[0] : x[1])
FORM(max, x[0] > x[1] || isnan(x[0]) ? x[0] : x[1])
FORM(floor, floor(x[0]))
FORM(copysign, copysign(x[0], x[1]))
FORM(sqrt, sqrt(x[0]))
FORM(rsqrt, 1 / sqrt(x[0]))
FORM(pow, pow(x[0], x[1]))
FORM(exp, exp(x[0]))
FORM(expm1, expm1(x[0]))
FORM(log, log(x[0]))
FORM(log1p, log1p(x[0]))
FORM(tanh, tanh(x[0]))
FORM(sigmoid, 1 / (1 + exp(-x[0])))
FORM(erf, erf(x[0]))
FORM(normal_cdf, erfc(-x[0] * M_SQRT1_2) / 2)
FORM(normal_pdf, exp(x[0] * x[0] / -2) * M_SQRT1_2 * M_2_SQRTPI / 2)
FORM(sin, sin(x[0]))
FORM(cos, cos(x[0]))
FORM(atan, atan(x[0]))
FORM(detach, x[0])
FORM(lt, x[0] < x[1])
FORM(le, x[0] <= x[1])
FORM(eq, x[0] == x[1])
FORM(ne, x[0] != x[1])
FORM(and, TRUE(x[0]) && TRUE(x[1]))
FORM(or, TRUE(x[0]) || TRUE(x[1]))
FORM(not, !TRUE(x[0]))
FORM(where, TRUE(x[0]) ? x[1] : x[2])
FORM(fma, x[0] * x[1] + x[2])
FORM(fms, x[0] * x[1] - x[2])
FORM(fnma, x[2] - x[0] * x[1])

#define ROW(name, arity) #name, arity, name##_of
#define ROUNDED 0x1p-24, 0x1p-149
#define FITTED 5e-7, 0x1p-125
enum { PUBLIC = NF_OP_PUBLIC, CONDITION = NF_OP_CONDITION, EITHER_WAY = NF_OP_COMMUTATIVE };

// At kinks the derivatives are PyTorch's: a tie splits the gradient, and |0| has none.
const nf_op_info nf_ops[NF_OP_COUNT] = {
    [NF_CONSTANT] = {"constant"},
    [NF_LOAD] = {"load", .cost = 1},
    [NF_SECOND_HALF] = {"second_half"},
    [NF_INDEX] = {"index", .cost = 2},
    [NF_EXTENT] = {"extent"},

    [NF_ADD] = {ROW(add, 2), 1, EITHER_WAY, {"g", "g"}, ROUNDED},
    [NF_SUB] = {ROW(sub, 2), 1, 0, {"g", "neg(g)"}, ROUNDED},
    [NF_MUL] = {ROW(mul, 2), 1, EITHER_WAY, {"mul(g, b)", "mul(g, a)"}, ROUNDED},
    [NF_DIV] = {ROW(div, 2), 8, 0, {"div(g, b)", "neg(mul(div(g, b), r))"}, ROUNDED},
    [NF_NEG] = {ROW(neg, 1), 1, 0, {"neg(g)"}},
    [NF_ABS] = {ROW(abs, 1), 1, PUBLIC, {"where(eq(a, 0), 0, mul(g, copysign(1, a)))"}},
    [NF_MIN] = {ROW(min, 2), 3, PUBLIC | EITHER_WAY,
                {"where(lt(b, a), 0, where(eq(a, b), mul(g, 0.5), g))",
                 "where(lt(a, b), 0, where(eq(a, b), mul(g, 0.5), g))"}},
    [NF_MAX] = {ROW(max, 2), 3, PUBLIC | EITHER_WAY,
                {"where(lt(a, b), 0, where(eq(a, b), mul(g, 0.5), g))",
                 "where(lt(b, a), 0, where(eq(a, b), mul(g, 0.5), g))"}},
    [NF_FLOOR] = {ROW(floor, 1), 2, PUBLIC},
    [NF_MOD] = {ROW(mod, 2), 24, 0, {"g", "neg(mul(g, floordiv(a, b)))"}, ROUNDED},
    [NF_FLOORDIV] = {ROW(floordiv, 2), 40, 0, {0}, 0x1p-23},
    [NF_COPYSIGN] = {ROW(copysign, 2), 3, PUBLIC,
                     {"where(eq(a, 0), 0, mul(g, mul(copysign(1, a), copysign(1, b))))"}},
    [NF_SQRT] = {ROW(sqrt, 1), 10, PUBLIC, {"div(g, add(r, r))"}, ROUNDED},
    [NF_RSQRT] = {ROW(rsqrt, 1), 18, PUBLIC, {"mul(mul(mul(mul(g, -0.5), r), r), r)"}, FITTED},
    [NF_POW] = {ROW(pow, 2), 60, PUBLIC | NF_OP_EXPONENTIAL,
                {"where(eq(b, 0), 0, mul(g, mul(b, pow(a, sub(b, 1)))))",
                 "where(and(eq(a, 0), le(0, b)), 0, mul(g, mul(r, log(a))))"}, FITTED},
    [NF_EXP] = {ROW(exp, 1), 14, PUBLIC, {"mul(g, r)"}, FITTED},
    [NF_EXPM1] = {ROW(expm1, 1), 16, PUBLIC, {"mul(g, add(r, 1))"}, FITTED},
    [NF_LOG] = {ROW(log, 1), 22, PUBLIC, {"div(g, a)"}, FITTED},
    [NF_LOG1P] = {ROW(log1p, 1), 28, PUBLIC, {"div(g, add(a, 1))"}, FITTED},
    [NF_TANH] = {ROW(tanh, 1), 22, PUBLIC, {"mul(g, sub(1, mul(r, r)))"}, FITTED},
    [NF_SIGMOID] = {ROW(sigmoid, 1), 18, PUBLIC, {"mul(g, mul(r, sub(1, r)))"}, FITTED},
    [NF_ERF] = {ROW(erf, 1), 26, PUBLIC,
                {"mul(g, mul(1.1283791670955126, exp(neg(mul(a, a)))))"}, FITTED},
    [NF_NORMAL_CDF] = {ROW(normal_cdf, 1), 15, PUBLIC, {"mul(g, normal_pdf(a))"}, 0, 2e-7},
    [NF_SIN] = {ROW(sin, 1), 20, PUBLIC, {"mul(g, cos(a))"}, 0, 2e-7},
    [NF_COS] = {ROW(cos, 1), 20, PUBLIC, {"neg(mul(g, sin(a)))"}, 0, 2e-7},
    [NF_ATAN] = {ROW(atan, 1), 24, PUBLIC, {"div(g, add(mul(a, a), 1))"}, FITTED},
    [NF_BINADE] = {ROW(binade, 1), 3},
    [NF_DETACH] = {ROW(detach, 1), 0, PUBLIC},
    [NF_NORMAL_PDF] = {ROW(normal_pdf, 1), 12, NF_OP_EXPONENTIAL, {0}, FITTED},
    [NF_SHORT_SIGMOID] = {"short_sigmoid", 1, sigmoid_of, 14, NF_OP_EXPONENTIAL,
                          {"mul(g, mul(r, sub(1, r)))"}, 5e-7, 0x1p-123},

    [NF_LT] = {ROW(lt, 2), 1, PUBLIC | CONDITION},
    [NF_LE] = {ROW(le, 2), 1, PUBLIC | CONDITION},
    [NF_EQ] = {ROW(eq, 2), 1, PUBLIC | CONDITION | EITHER_WAY},
    [NF_NE] = {ROW(ne, 2), 1, PUBLIC | CONDITION | EITHER_WAY},
    [NF_AND] = {ROW(and, 2), 1, CONDITION | EITHER_WAY, .conditions = 2},
    [NF_OR] = {ROW(or, 2), 1, CONDITION | EITHER_WAY, .conditions = 2},
    [NF_NOT] = {ROW(not, 1), 1, CONDITION, .conditions = 1},
    [NF_WHERE] = {ROW(where, 3), 2, PUBLIC, .conditions = 1},

    [NF_ROUND] = {"round", 1, .cost = 5, .derivative = {"g"}},
    [NF_DRAW] = {"draw", 1, .cost = 20},
    [NF_NORMALIZE] = {"normalize", 2, .cost = 2, .flags = NF_OP_REDUCTION},
    [NF_SUM] = {"sum", 1, .cost = 1, .flags = NF_OP_REDUCTION},
    [NF_MAXIMUM] = {"maximum", 1, .cost = 3, .flags = NF_OP_REDUCTION},
    // Stored packs and records are found by a hash that has this name in it.
    [NF_ABSMAX] = {"peak", 1, .cost = 2, .flags = NF_OP_REDUCTION},
    [NF_STATISTIC_OF] = {"statistic", 2, .cost = 2, .flags = NF_OP_REDUCTION},
    [NF_BLOCK_ABSMAX] = {"block_absmax", 1, .cost = 4},
    [NF_SWAP] = {"swap", 1, .cost = 2},

    [NF_FMA] = {ROW(fma, 3), 1, 0, {0}, ROUNDED},
    [NF_FMS] = {ROW(fms, 3), 1, 0, {0}, ROUNDED},
    [NF_FNMA] = {ROW(fnma, 3), 1, 0, {0}, ROUNDED},
    [NF_RESCALE] = {"rescale", 2, mul_of},
};
// clang-format on

nf_op nf_op_named(const char *name) {
  nf_op op = NF_CONSTANT;
  while (op < NF_OP_COUNT && strcmp(nf_ops[op].name, name) != 0) op++;
  return op;
}
