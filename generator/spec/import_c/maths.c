// The functions and macros of math.h that c_function accepts, in terms of the graph's operations.
//
// Each form has to be accurate in f32, keep C's results at zeros, infinities and NaN, and give the
// right gradient. For the last, a smooth function avoids abs and copysign, which have none at 0.
//
// Nodes are numbered as they are made, and C leaves the order of a call's arguments open. So that
// every compiler gives the same graph, at most one argument of a call makes nodes.
#include "maths.h"

#include <math.h>
#include <string.h>

typedef nf_node *node;

static node with(nf_graph *g, node a, nf_op op, double b) {
  return nf_binary(g, op, a, nf_constant(g, b));
}

static node onto(nf_graph *g, double a, nf_op op, node b) {
  return nf_binary(g, op, nf_constant(g, a), b);
}

// ---- Classifying

static node is_nan(nf_graph *g, node x) { return nf_binary(g, NF_NE, x, x); }
static node is_infinite(nf_graph *g, node x) {
  return with(g, nf_unary(g, NF_ABS, x), NF_EQ, INFINITY);
}
static node is_finite(nf_graph *g, node x) {
  return with(g, nf_unary(g, NF_ABS, x), NF_LT, INFINITY);
}
static node sign_bit(nf_graph *g, node x) { return with(g, onto(g, 1, NF_COPYSIGN, x), NF_LT, 0); }

static node infinity_sign(nf_graph *g, node x) {
  node above = with(g, x, NF_EQ, INFINITY);
  return nf_binary(g, NF_SUB, above, with(g, x, NF_EQ, -INFINITY));
}

// ---- Rounding

nf_node *nf_c_truncate(nf_graph *graph, nf_node *value) {
  node whole = nf_unary(graph, NF_FLOOR, nf_unary(graph, NF_ABS, value));
  return nf_binary(graph, NF_COPYSIGN, whole, value);
}

static node ceiling(nf_graph *g, node x) {
  return nf_unary(g, NF_NEG, nf_unary(g, NF_FLOOR, nf_unary(g, NF_NEG, x)));
}

// floor(x + 0.5) would round twice; the fraction is exact.
static node nearest(nf_graph *g, node x, bool ties_to_even) {
  node size = nf_unary(g, NF_ABS, x), whole = nf_unary(g, NF_FLOOR, size);
  node fraction = nf_binary(g, NF_SUB, size, whole), up = onto(g, 0.5, NF_LE, fraction);
  if (ties_to_even) {
    node half = with(g, whole, NF_MUL, 0.5);
    node odd = nf_binary(g, NF_NE, half, nf_unary(g, NF_FLOOR, half));
    up = nf_binary(g, NF_AND, up, nf_binary(g, NF_OR, odd, onto(g, 0.5, NF_LT, fraction)));
  }
  return nf_binary(g, NF_COPYSIGN, nf_binary(g, NF_ADD, whole, up), x);
}

static node nearest_away(nf_graph *g, node x) { return nearest(g, x, false); }
static node nearest_even(nf_graph *g, node x) { return nearest(g, x, true); }

// ---- Powers and logarithms

static node power_of_two(nf_graph *g, node x) { return onto(g, 2, NF_POW, x); }

// floor(log2f(8)) has to be 3, so a result within its error of an integer moves there. The move
// passes through floor, which leaves its value alone at this scale and gives it no gradient.
static node logarithm(nf_graph *g, node x, double log_of_e) {
  node y = with(g, nf_unary(g, NF_LOG, x), NF_MUL, log_of_e);
  node gap = nf_binary(g, NF_SUB, nf_unary(g, NF_FLOOR, with(g, y, NF_ADD, 0.5)), y);
  node error = with(g, nf_unary(g, NF_ABS, y), NF_MUL, 0x1p-22);
  node near = nf_binary(g, NF_LT, nf_unary(g, NF_ABS, gap), error);
  node move = with(g, nf_unary(g, NF_FLOOR, with(g, gap, NF_MUL, 0x1p60)), NF_MUL, 0x1p-60);
  return nf_where(g, near, nf_binary(g, NF_ADD, y, move), y);
}

static node binary_logarithm(nf_graph *g, node x) { return logarithm(g, x, M_LOG2E); }
static node decimal_logarithm(nf_graph *g, node x) { return logarithm(g, x, M_LOG10E); }

// A Newton step makes up for the rounding of 1/3.
static node cube_root(nf_graph *g, node x) {
  node size = nf_unary(g, NF_ABS, x), guess = with(g, size, NF_POW, 1.0 / 3);
  node quotient = nf_binary(g, NF_DIV, size, nf_binary(g, NF_MUL, guess, guess));
  node step = with(g, nf_binary(g, NF_SUB, quotient, guess), NF_MUL, 1.0 / 3);
  node root = nf_binary(g, NF_COPYSIGN, nf_binary(g, NF_ADD, guess, step), x);
  return nf_where(g, is_nan(g, step), x, root);
}

// Scaled by the larger side, so that no square overflows.
static node hypotenuse(nf_graph *g, const node *args) {
  node a = nf_unary(g, NF_ABS, args[0]), b = nf_unary(g, NF_ABS, args[1]);
  node large = nf_binary(g, NF_MAX, a, b);
  node ratio = nf_binary(g, NF_DIV, nf_binary(g, NF_MIN, a, b), large);
  node root = nf_unary(g, NF_SQRT, onto(g, 1, NF_ADD, nf_binary(g, NF_MUL, ratio, ratio)));
  node length = nf_binary(g, NF_MUL, large, root);
  length = nf_where(g, with(g, large, NF_EQ, 0), large, length);
  length = nf_where(g, is_infinite(g, args[1]), b, length);
  return nf_where(g, is_infinite(g, args[0]), a, length);
}

// ---- Circular and hyperbolic functions

static node tangent(nf_graph *g, node x) {
  node sine = nf_unary(g, NF_SIN, x);
  return nf_binary(g, NF_DIV, sine, nf_unary(g, NF_COS, x));
}

static node arc_sine(nf_graph *g, node x) {
  node below = onto(g, 1, NF_SUB, x);
  node cosine = nf_unary(g, NF_SQRT, nf_binary(g, NF_MUL, below, onto(g, 1, NF_ADD, x)));
  return nf_unary(g, NF_ATAN, nf_binary(g, NF_DIV, x, cosine));
}

static node arc_cosine(nf_graph *g, node x) {
  node below = onto(g, 1, NF_SUB, x);
  node half_tangent = nf_unary(g, NF_SQRT, nf_binary(g, NF_DIV, below, onto(g, 1, NF_ADD, x)));
  return with(g, nf_unary(g, NF_ATAN, half_tangent), NF_MUL, 2);
}

// expm1(x / 2) plus or minus expm1(-x / 2). With half the angle, nothing overflows before the
// result does.
static node half_angle(nf_graph *g, node x, nf_op op) {
  node rising = nf_unary(g, NF_EXPM1, with(g, x, NF_MUL, 0.5));
  return nf_binary(g, op, rising, nf_unary(g, NF_EXPM1, with(g, x, NF_MUL, -0.5)));
}

static node hyperbolic_sine(nf_graph *g, node x) {
  node cosine = onto(g, 1, NF_ADD, with(g, half_angle(g, x, NF_ADD), NF_MUL, 0.5));
  return nf_binary(g, NF_MUL, half_angle(g, x, NF_SUB), cosine);
}

static node hyperbolic_cosine(nf_graph *g, node x) {
  node twice_sine = half_angle(g, x, NF_SUB);
  return onto(g, 1, NF_ADD, nf_binary(g, NF_MUL, with(g, twice_sine, NF_MUL, 0.5), twice_sine));
}

static node area_tangent(nf_graph *g, node x) {
  node rising = nf_unary(g, NF_LOG1P, x);
  node falling = nf_unary(g, NF_LOG1P, nf_unary(g, NF_NEG, x));
  return with(g, nf_binary(g, NF_SUB, rising, falling), NF_MUL, 0.5);
}

// 1 - erf(x) would lose the tail.
static node error_complement(nf_graph *g, node x) {
  return with(g, nf_unary(g, NF_NORMAL_CDF, with(g, x, NF_MUL, -M_SQRT2)), NF_MUL, 2);
}

// ---- Several arguments

// C gives the side that is not NaN.
static node extreme(nf_graph *g, nf_op op, node a, node b) {
  node result = nf_binary(g, op, a, b);
  result = nf_where(g, is_nan(g, a), b, result);
  return nf_where(g, is_nan(g, b), a, result);
}

static node minimum(nf_graph *g, const node *x) { return extreme(g, NF_MIN, x[0], x[1]); }
static node maximum(nf_graph *g, const node *x) { return extreme(g, NF_MAX, x[0], x[1]); }

static node positive_difference(nf_graph *g, const node *x) {
  node none = nf_binary(g, NF_LE, x[0], x[1]), difference = nf_binary(g, NF_SUB, x[0], x[1]);
  return nf_where(g, none, nf_constant(g, 0), difference);
}

static node multiply_add(nf_graph *g, const node *x) {
  return nf_binary(g, NF_ADD, nf_binary(g, NF_MUL, x[0], x[1]), x[2]);
}

// ---- The table

static double known_is_nan(double x) { return isnan(x) != 0; }
static double known_is_infinite(double x) { return isinf(x) != 0; }
static double known_infinity_sign(double x) { return isinf(x) ? copysign(1, x) : 0; }
static double known_is_finite(double x) { return isfinite(x) != 0; }
static double known_sign_bit(double x) { return signbit(x) != 0; }

struct nf_c_maths {
  const char *name;
  // Its value for known arguments, by arity
  double constant;
  double (*one)(double);
  double (*two)(double, double);
  double (*three)(double, double, double);
  // Its graph: a form, or else one operation
  node (*unary_form)(nf_graph *g, node x);
  node (*form)(nf_graph *g, const node *args);
  nf_op op;
  bool classifies;
};

static const nf_c_maths functions[] = {
    {"exp", .one = exp, .op = NF_EXP},
    {"exp2", .one = exp2, .unary_form = power_of_two},
    {"expm1", .one = expm1, .op = NF_EXPM1},
    {"log", .one = log, .op = NF_LOG},
    {"log2", .one = log2, .unary_form = binary_logarithm},
    {"log10", .one = log10, .unary_form = decimal_logarithm},
    {"log1p", .one = log1p, .op = NF_LOG1P},
    {"sqrt", .one = sqrt, .op = NF_SQRT},
    {"cbrt", .one = cbrt, .unary_form = cube_root},
    {"pow", .two = pow, .op = NF_POW},
    {"hypot", .two = hypot, .form = hypotenuse},
    {"sin", .one = sin, .op = NF_SIN},
    {"cos", .one = cos, .op = NF_COS},
    {"tan", .one = tan, .unary_form = tangent},
    {"asin", .one = asin, .unary_form = arc_sine},
    {"acos", .one = acos, .unary_form = arc_cosine},
    {"atan", .one = atan, .op = NF_ATAN},
    {"sinh", .one = sinh, .unary_form = hyperbolic_sine},
    {"cosh", .one = cosh, .unary_form = hyperbolic_cosine},
    {"tanh", .one = tanh, .op = NF_TANH},
    {"atanh", .one = atanh, .unary_form = area_tangent},
    {"erf", .one = erf, .op = NF_ERF},
    {"erfc", .one = erfc, .unary_form = error_complement},
    {"fabs", .one = fabs, .op = NF_ABS},
    {"fmin", .two = fmin, .form = minimum},
    {"fmax", .two = fmax, .form = maximum},
    {"fdim", .two = fdim, .form = positive_difference},
    {"fma", .three = fma, .form = multiply_add},
    {"floor", .one = floor, .op = NF_FLOOR},
    {"ceil", .one = ceil, .unary_form = ceiling},
    {"trunc", .one = trunc, .unary_form = nf_c_truncate},
    {"round", .one = round, .unary_form = nearest_away},
    {"rint", .one = rint, .unary_form = nearest_even},
    {"nearbyint", .one = rint, .unary_form = nearest_even},
    {"copysign", .two = copysign, .op = NF_COPYSIGN},
    // What the macros expand to
    {"isnan", .one = known_is_nan, .unary_form = is_nan, .classifies = true},
    {"isinf", .one = known_is_infinite, .unary_form = is_infinite, .classifies = true},
    {"isinf_sign", .one = known_infinity_sign, .unary_form = infinity_sign, .classifies = true},
    {"isfinite", .one = known_is_finite, .unary_form = is_finite, .classifies = true},
    {"signbit", .one = known_sign_bit, .unary_form = sign_bit, .classifies = true},
    {"inf", .constant = INFINITY},
    {"huge_val", .constant = INFINITY},
    {"nan", .constant = NAN},
};

const nf_c_maths *nf_c_maths_named(const char *name) {
  static const char prefix[] = "__builtin_";
  if (strncmp(name, prefix, sizeof prefix - 1) == 0) name += sizeof prefix - 1;
  for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
    size_t length = strlen(functions[i].name);
    if (strncmp(name, functions[i].name, length) != 0) continue;
    if (name[length] == '\0' || strcmp(name + length, "f") == 0) return &functions[i];
  }
  return NULL;
}

int nf_c_maths_arity(const nf_c_maths *function) {
  return function->one ? 1 : function->two ? 2 : function->three ? 3 : 0;
}

bool nf_c_maths_classifies(const nf_c_maths *function) { return function->classifies; }

double nf_c_maths_evaluate(const nf_c_maths *function, const double *args) {
  if (function->one) return function->one(args[0]);
  if (function->two) return function->two(args[0], args[1]);
  return function->three ? function->three(args[0], args[1], args[2]) : function->constant;
}

nf_node *nf_c_maths_build(const nf_c_maths *function, nf_graph *graph, nf_node *const *args) {
  if (function->unary_form) return function->unary_form(graph, args[0]);
  if (function->form) return function->form(graph, args);
  if (function->two) return nf_binary(graph, function->op, args[0], args[1]);
  return nf_unary(graph, function->op, args[0]);
}
