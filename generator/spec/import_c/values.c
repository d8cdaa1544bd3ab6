// C's conversions and operators, on values that are either known or traced.
#include "values.h"

#include <math.h>

#include "maths.h"

#define OP(name) NF_CXBinaryOperator_##name
#define FAIL(site, ...) nf_c_fail((site).graph->arena, (site).place, __VA_ARGS__)

#define EXACT 0x1p24 // f32 holds every integer up to this
#define INEXACT "this integer depends on the input and may pass 2^24, where f32 is not exact"

// ---- Making values

static bool is_real(nf_c_value value) { return value.type.kind == NF_C_REAL; }

static double lowest(nf_c_type type) { return type.is_signed ? -ldexp(1, type.bits - 1) : 0; }
static double beyond(nf_c_type type) { return ldexp(1, type.bits - type.is_signed); }

nf_c_value nf_c_integer(nf_c_type type, uint64_t integer) {
  uint64_t sign = (uint64_t)1 << (type.bits - 1);
  integer &= sign | (sign - 1);
  return (nf_c_value){.type = type, .integer = type.is_signed ? (integer ^ sign) - sign : integer};
}

nf_c_value nf_c_real(nf_c_type type, double real) {
  return (nf_c_value){.type = type, .real = type.bits == 32 ? (float)real : real};
}

nf_c_value nf_c_traced(nf_c_type type, nf_node *node) {
  bool real = type.kind == NF_C_REAL;
  if (node->op == NF_CONSTANT)
    return real ? nf_c_real(type, node->constant)
                : nf_c_integer(type, (uint64_t)(int64_t)node->constant);
  return (nf_c_value){.type = type,
                      .node = node,
                      .low = nf_is_condition(node) ? 0 : -1,
                      .high = 1,
                      .rounded = type.bits == 64 && real};
}

nf_c_value nf_c_condition(nf_node *condition) { return nf_c_traced(NF_C_INT, condition); }

// A known value in a real type, rounded once.
static double known_number(nf_c_value value, nf_c_type type) {
  if (is_real(value)) return nf_c_real(type, value.real).real;
  if (type.bits == 32)
    return value.type.is_signed ? (float)(int64_t)value.integer : (float)value.integer;
  return value.type.is_signed ? (double)(int64_t)value.integer : (double)value.integer;
}

nf_node *nf_c_node(nf_c_site site, nf_c_value value) {
  if (value.node) return value.node;
  double wide = known_number(value, NF_C_DOUBLE), narrow = known_number(value, NF_C_FLOAT);
  if ((isinf(narrow) && !isinf(wide)) || (narrow == 0 && wide != 0))
    FAIL(site, "%g is outside the range of float, in which kernels compute", wide);
  return nf_constant(site.graph, narrow);
}

// Any value in the form of a traced one.
static nf_c_value trace(nf_c_site site, nf_c_value value) {
  if (value.node) return value;
  double number = known_number(value, NF_C_DOUBLE);
  nf_node *node = nf_c_node(site, value);
  bool rounded = node->constant != number || (!is_real(value) && fabs(number) >= 0x1p53);
  return (nf_c_value){value.type, node, .low = number, .high = number, .rounded = rounded};
}

nf_node *nf_c_truth(nf_c_site site, nf_c_value value) {
  nf_graph *graph = site.graph;
  if (!value.node) return nf_constant(graph, is_real(value) ? value.real != 0 : value.integer != 0);
  if (nf_is_condition(value.node)) return value.node;
  return nf_binary(graph, NF_NE, value.node, nf_constant(graph, 0));
}

// ---- Conversions

// Integers have no negative zero.
static nf_node *unsigned_zero(nf_graph *graph, nf_node *node) {
  nf_node *zero = nf_constant(graph, 0);
  return nf_where(graph, nf_binary(graph, NF_EQ, node, zero), zero, node);
}

// Gives a traced integer a type. Where C leaves overflow undefined it is assumed not to happen.
static nf_c_value fit(nf_c_site site, nf_c_value value, nf_c_type type, bool wraps) {
  double highest = beyond(type) - 1;
  if (wraps && (value.low < lowest(type) || value.high > highest))
    FAIL(site, "this integer depends on the input and may wrap around, which is not supported");
  value.type = type;
  value.low = fmax(value.low, lowest(type));
  value.high = fmin(value.high, highest);
  return value;
}

static nf_c_value real_to_integer(nf_c_site site, nf_c_value value, nf_c_type type) {
  if (value.node) {
    nf_node *whole = unsigned_zero(site.graph, nf_c_truncate(site.graph, value.node));
    return fit(site, (nf_c_value){.node = whole, .low = -INFINITY, .high = INFINITY}, type, false);
  }
  double whole = trunc(value.real);
  if (!(whole >= lowest(type) && whole < beyond(type)))
    FAIL(site, "%g does not fit in this integer type", value.real);
  return nf_c_integer(type, whole < 0 ? (uint64_t)(int64_t)whole : (uint64_t)whole);
}

nf_c_value nf_c_convert(nf_c_site site, nf_c_value value, nf_c_type type) {
  if (type.kind == NF_C_VOID) return (nf_c_value){0};
  if (type.kind == NF_C_REAL) {
    if (!value.node) return nf_c_real(type, known_number(value, type));
    return (nf_c_value){type, value.node, .rounded = value.rounded && type.bits == 64};
  }
  if (type.bits == 1) return nf_c_traced(type, nf_c_truth(site, value));
  if (is_real(value)) return real_to_integer(site, value, type);
  return value.node ? fit(site, value, type, true) : nf_c_integer(type, value.integer);
}

// ---- Comparisons

static double magnitude(nf_c_value value) { return fmax(-value.low, value.high); }

static bool known_comparison(nf_op op, nf_c_value a, nf_c_value b) {
  if (is_real(a)) return nf_ops[op].evaluate((double[]){a.real, b.real}) != 0;
  bool less = a.type.is_signed ? (int64_t)a.integer < (int64_t)b.integer : a.integer < b.integer;
  return nf_ops[op].evaluate((double[]){a.integer == b.integer ? 0 : less ? -1 : 1, 0}) != 0;
}

// The float nearest to a known number on one side of it.
static nf_node *float_toward(nf_graph *graph, double number, float side) {
  float nearest = (float)number;
  bool right_side = side > 0 ? nearest >= number : nearest <= number;
  return nf_constant(graph, right_side ? nearest : nextafterf(nearest, side));
}

// A float against a double that lies between two floats. In x > 0.1, C takes 0.1f to be greater.
static nf_node *compare_between(nf_graph *graph, nf_op op, nf_c_value a, nf_c_value b) {
  if (op == NF_EQ || op == NF_NE) return nf_constant(graph, op == NF_NE);
  if (a.node) return nf_binary(graph, NF_LE, a.node, float_toward(graph, b.real, -INFINITY));
  return nf_binary(graph, NF_LE, float_toward(graph, a.real, INFINITY), b.node);
}

static bool is_between_floats(nf_c_value value) {
  return is_real(value) && !value.node && !isnan(value.real) && (float)value.real != value.real;
}

static nf_c_value compare(nf_c_site site, nf_op op, nf_c_value a, nf_c_value b) {
  if (!a.node && !b.node) return nf_c_integer(NF_C_INT, known_comparison(op, a, b));
  if ((is_between_floats(a) && !b.rounded) || (is_between_floats(b) && !a.rounded))
    return nf_c_condition(compare_between(site.graph, op, a, b));
  a = trace(site, a);
  b = trace(site, b);
  // Rounding keeps a large integer on its side of a small one.
  if (!is_real(a) && (a.rounded || b.rounded) && fmin(magnitude(a), magnitude(b)) >= EXACT)
    FAIL(site, INEXACT);
  return nf_c_condition(nf_binary(site.graph, op, a.node, b.node));
}

// ---- Arithmetic

static nf_op graph_op(unsigned op) {
  return op == OP(Add) ? NF_ADD : op == OP(Sub) ? NF_SUB : op == OP(Mul) ? NF_MUL : NF_DIV;
}

static uint64_t known_division(unsigned op, nf_c_value a, nf_c_value b) {
  if (!a.type.is_signed) return op == OP(Div) ? a.integer / b.integer : a.integer % b.integer;
  int64_t dividend = (int64_t)a.integer, divisor = (int64_t)b.integer;
  if (divisor == -1) return op == OP(Div) ? -a.integer : 0; // INT64_MIN / -1 would trap
  return (uint64_t)(op == OP(Div) ? dividend / divisor : dividend % divisor);
}

static uint64_t known_shift(nf_c_site site, unsigned op, nf_c_value a, nf_c_value b) {
  if (b.integer >= (uint64_t)a.type.bits) FAIL(site, "the shift count is out of range");
  if (op == OP(Shl)) return a.integer << b.integer;
  bool negative = a.type.is_signed && (int64_t)a.integer < 0;
  return negative ? ~(~a.integer >> b.integer) : a.integer >> b.integer;
}

static uint64_t known_integer(nf_c_site site, unsigned op, nf_c_value a, nf_c_value b) {
  switch (op) {
  case OP(Add): return a.integer + b.integer;
  case OP(Sub): return a.integer - b.integer;
  case OP(Mul): return a.integer * b.integer;
  case OP(And): return a.integer & b.integer;
  case OP(Xor): return a.integer ^ b.integer;
  case OP(Or): return a.integer | b.integer;
  case OP(Shl):
  case OP(Shr): return known_shift(site, op, a, b);
  default: return known_division(op, a, b);
  }
}

// A sum, difference or product. It may be rounded, but only once: its operands may not be.
static nf_c_value traced_ring(nf_c_site site, nf_op op, nf_c_value a, nf_c_value b) {
  nf_c_value result = {
      .node = nf_binary(site.graph, op, a.node, b.node), .low = INFINITY, .high = -INFINITY};
  for (int corner = 0; corner < 4; corner++) {
    double end =
        nf_ops[op].evaluate((double[]){corner & 1 ? a.low : a.high, corner & 2 ? b.low : b.high});
    result.low = fmin(result.low, end);
    result.high = fmax(result.high, end);
  }
  if (op == NF_MUL && (a.low < 0 || b.low < 0))
    result.node = unsigned_zero(site.graph, result.node);
  bool sign_only = op == NF_MUL && fmin(magnitude(a), magnitude(b)) <= 1;
  result.rounded = magnitude(result) > EXACT && !sign_only;
  return fit(site, result, a.type, !a.type.is_signed);
}

// The rounded quotient truncates to the right integer if the dividend is small, or if the divisor
// is a power of two.
static nf_c_value traced_division(nf_c_site site, unsigned op, nf_c_value a, nf_c_value b) {
  nf_graph *graph = site.graph;
  int exponent;
  bool by_power_of_two = b.low == b.high && fabs(frexp(b.low, &exponent)) == 0.5;
  if (!by_power_of_two && magnitude(a) >= EXACT) FAIL(site, INEXACT);
  nf_node *node = nf_c_truncate(graph, nf_binary(graph, NF_DIV, a.node, b.node));
  double bound = trunc(magnitude(a) / fmax(1, fmax(b.low, -b.high)));
  if (op == OP(Rem)) {
    node = nf_binary(graph, NF_SUB, a.node, nf_binary(graph, NF_MUL, node, b.node));
    bound = fmin(magnitude(a), magnitude(b) - 1);
  }
  return (nf_c_value){a.type, unsigned_zero(graph, node),
                      .low = a.low < 0 || b.low < 0 ? -bound : 0, .high = bound};
}

static nf_c_value traced_bitwise(nf_c_site site, unsigned op, nf_c_value a, nf_c_value b) {
  if (op == OP(Shl) || op == OP(Shr) || fmin(a.low, b.low) < 0 || fmax(a.high, b.high) > 1)
    FAIL(site, "the bits of an integer that depends on the input are not available");
  nf_op logical = op == OP(And) ? NF_AND : op == OP(Or) ? NF_OR : NF_NE;
  return nf_c_traced(a.type, nf_binary(site.graph, logical, a.node, b.node));
}

static nf_c_value integer_arithmetic(nf_c_site site, unsigned op, nf_c_value a, nf_c_value b) {
  bool divides = op == OP(Div) || op == OP(Rem);
  if (divides && !b.node && b.integer == 0) FAIL(site, "integer division by zero");
  if (!a.node && !b.node) return nf_c_integer(a.type, known_integer(site, op, a, b));
  a = trace(site, a);
  b = trace(site, b);
  if (!divides && op != OP(Add) && op != OP(Sub) && op != OP(Mul))
    return traced_bitwise(site, op, a, b);
  if (a.rounded || b.rounded) FAIL(site, INEXACT);
  return divides ? traced_division(site, op, a, b) : traced_ring(site, graph_op(op), a, b);
}

static nf_c_value real_arithmetic(nf_c_site site, nf_op op, nf_c_value a, nf_c_value b) {
  if (!a.node && !b.node) return nf_c_real(a.type, nf_ops[op].evaluate((double[]){a.real, b.real}));
  nf_node *left = nf_c_node(site, a), *right = nf_c_node(site, b);
  return nf_c_traced(a.type, nf_binary(site.graph, op, left, right));
}

nf_c_value nf_c_operate(nf_c_site site, unsigned op, nf_c_value a, nf_c_value b) {
  switch (op) {
  case OP(LT): return compare(site, NF_LT, a, b);
  case OP(GT): return compare(site, NF_LT, b, a);
  case OP(LE): return compare(site, NF_LE, a, b);
  case OP(GE): return compare(site, NF_LE, b, a);
  case OP(EQ): return compare(site, NF_EQ, a, b);
  case OP(NE): return compare(site, NF_NE, a, b);
  default:
    return is_real(a) ? real_arithmetic(site, graph_op(op), a, b)
                      : integer_arithmetic(site, op, a, b);
  }
}

nf_c_value nf_c_negate(nf_c_site site, nf_c_value value) {
  if (!value.node)
    return is_real(value) ? nf_c_real(value.type, -value.real)
                          : nf_c_integer(value.type, -value.integer);
  if (is_real(value))
    return (nf_c_value){value.type, nf_unary(site.graph, NF_NEG, value.node),
                        .rounded = value.rounded};
  nf_node *node = nf_binary(site.graph, NF_SUB, nf_constant(site.graph, 0), value.node);
  nf_c_value result = {
      .node = node, .low = -value.high, .high = -value.low, .rounded = value.rounded};
  return fit(site, result, value.type, !value.type.is_signed);
}

nf_c_value nf_c_choose(nf_c_site site, nf_node *condition, nf_c_value then, nf_c_value otherwise) {
  if (then.type.kind == NF_C_VOID || otherwise.type.kind == NF_C_VOID) return (nf_c_value){0};
  bool same_real = (then.real == otherwise.real || (isnan(then.real) && isnan(otherwise.real))) &&
                   !signbit(then.real) == !signbit(otherwise.real);
  if (!then.node && !otherwise.node && then.integer == otherwise.integer && same_real) return then;
  then = trace(site, then);
  otherwise = trace(site, otherwise);
  return (nf_c_value){then.type, nf_where(site.graph, condition, then.node, otherwise.node),
                      .low = fmin(then.low, otherwise.low), .high = fmax(then.high, otherwise.high),
                      .rounded = then.rounded || otherwise.rounded};
}
