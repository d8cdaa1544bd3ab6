#include "estimate.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "generator/graph/dtype.h"

// The contract's figures: of a normalized group, of its mean over its deviation, and of a sum over
// the magnitudes of its terms.
#define NORM_ERROR 1e-6
#define MEAN_ERROR 2e-7
#define SUM_ERROR 1e-5

// Adds the error of computing `value` itself in f32 to the error that came from its arguments.
static inline nf_estimate with_error(double value, double inherited, double own) {
  if (!(inherited < INFINITY)) return (nf_estimate){value, INFINITY};
  if (!isfinite(value)) return (nf_estimate){value, 0};
  double bound = inherited + own;
  return (nf_estimate){value, fabs(value) + bound <= FLT_MAX || bound == 0 ? bound : INFINITY};
}

static double distance(double a, double b) {
  if (a == b || (isnan(a) && isnan(b))) return 0;
  return isnan(a - b) ? INFINITY : fabs(a - b);
}

static inline nf_estimate nth(nf_estimates list, int i) { return list.at[i * list.step]; }

// ---- Pointwise, for any operation and any values

static double apply(const nf_node *node, const double *args) {
  return node->op == NF_ROUND ? nf_dtype_round(node->dtype, args[0])
                              : nf_ops[node->op].evaluate(args);
}

// How far the result moves when the arguments move to the ends of their bounds. For a rounding,
// that is how either neighbour becomes right near a tie.
static double sensitivity(const nf_node *node, const nf_estimate *args, double value) {
  int arity = nf_ops[node->op].arity;
  double a = args[0].bound, b = arity > 1 ? args[1].bound : 0, moved = 0;
  if (a + b == 0) return 0;
  if (a + b == INFINITY) return nf_is_condition(node) ? 1 : INFINITY;
  if (node->op == NF_ADD || node->op == NF_SUB) return a + b;
  bool divides = node->op == NF_DIV || node->op == NF_MOD || node->op == NF_FLOORDIV;
  if (divides && b >= fabs(args[1].value) && b > 0) return INFINITY;
  if (nf_is_condition(node) && !nf_ops[node->op].conditions)
    return node->args[0] != node->args[1] && fabs(args[0].value - args[1].value) <= a + b;
  if (node->op == NF_MOD) { // which may be anything up to its divisor if its quotient is in doubt
    double quotient = nf_ops[NF_FLOORDIV].evaluate((double[]){args[0].value, args[1].value});
    if (sensitivity(&(nf_node){NF_FLOORDIV}, args, quotient) > 0)
      return fmax(fabs(value), fabs(args[1].value) + b - fabs(value));
  }
  for (int corner = 0; corner < 1 << arity; corner++) {
    if ((corner & 1 && a == 0) || (corner & 2 && b == 0)) continue;
    double at[2] = {args[0].value + (corner & 1 ? a : -a),
                    arity > 1 ? args[1].value + (corner & 2 ? b : -b) : 0};
    double step = distance(apply(node, at), value);
    if (step > moved) moved = step;
  }
  return moved;
}

static nf_estimate in_general(const nf_node *node, nf_estimate a, nf_estimate b) {
  const nf_op_info *info = &nf_ops[node->op];
  double value = apply(node, (double[]){a.value, b.value});
  double inherited = sensitivity(node, (nf_estimate[]){a, b}, value);
  double relative = info->relative_error;
  if (info->flags & NF_OP_EXPONENTIAL && value != 0) relative *= 1 + fabs(log(fabs(value))) / 2;
  return with_error(value, inherited, relative * (fabs(value) + inherited) + info->absolute_error);
}

static void select_branches(const nf_estimates *args, nf_estimate *out, int length) {
  for (int i = 0; i < length; i++) {
    nf_estimate condition = nth(args[0], i);
    int holds = condition.value != 0;
    out[i] = nth(args[2 - holds], i);
    if (!(condition.bound > 0)) continue;
    nf_estimate other = nth(args[1 + holds], i);
    out[i].bound = fmax(out[i].bound, distance(out[i].value, other.value) + other.bound);
  }
}

// ---- Pointwise, for common operations on finite values: the same bounds in closed form

// A monotonic function moves most when its argument moves towards where it is `steepest`.
static inline nf_estimate monotonic(const nf_node *node, nf_estimate a, double steepest) {
  double (*evaluate)(const double *) = nf_ops[node->op].evaluate;
  double value = evaluate(&a.value), moved = a.value + copysign(a.bound, steepest - a.value);
  if (a.bound == 0 || a.bound == INFINITY) return (nf_estimate){value, a.bound};
  return (nf_estimate){value, fabs(evaluate(&moved) - value)};
}

static inline nf_estimate rounded(nf_dtype dtype, nf_estimate a) {
  double low = nf_dtype_round(dtype, a.value - a.bound);
  if (low != nf_dtype_round(dtype, a.value + a.bound)) return (nf_estimate){NAN, 0};
  return (nf_estimate){copysign(low, a.value), 0};
}

static inline nf_estimate compared(bool holds, nf_estimate a, nf_estimate b) {
  double doubt = a.bound + b.bound;
  return (nf_estimate){holds, doubt == 0 || fabs(a.value - b.value) > doubt ? 0 : NAN};
}

// The value and its sensitivity; one of them is not finite if the closed form does not apply.
static inline nf_estimate closed_form(nf_op op, const nf_node *node, nf_estimate a, nf_estimate b) {
  switch (op) {
  case NF_ADD: return (nf_estimate){a.value + b.value, a.bound + b.bound};
  case NF_SUB: return (nf_estimate){a.value - b.value, a.bound + b.bound};
  case NF_MUL:
    return (nf_estimate){a.value * b.value,
                         fabs(a.value) * b.bound + (fabs(b.value) + b.bound) * a.bound};
  case NF_DIV: {
    double value = a.value / b.value, least = fabs(b.value) - b.bound;
    return (nf_estimate){value, least > 0 ? (a.bound + fabs(value) * b.bound) / least : NAN};
  }
  case NF_NEG: return (nf_estimate){-a.value, a.bound};
  case NF_LT: return compared(a.value < b.value, a, b);
  case NF_LE: return compared(a.value <= b.value, a, b);
  case NF_ROUND: return rounded(node->dtype, a);
  case NF_EXP: return monotonic(node, a, INFINITY);
  case NF_LOG: return monotonic(node, a, -INFINITY);
  case NF_TANH: return monotonic(node, a, 0);
  default: return (nf_estimate){NAN, 0};
  }
}

// Inlined, so that each `op` gets a loop with no dispatch in it. Exp, log and tanh stand for all
// the functions that are steepest where they are.
__attribute__((always_inline)) static inline void
each(nf_op op, const nf_node *node, const nf_estimates *args, nf_estimate *out, int length) {
  double relative = nf_ops[node->op].relative_error, absolute = nf_ops[node->op].absolute_error;
  nf_estimates as = args[0], bs = args[1];
  for (int i = 0; i < length; i++) {
    nf_estimate result = closed_form(op, node, nth(as, i), nth(bs, i));
    double reach = fabs(result.value) + result.bound;
    // These four round correctly, so they give any f32 that is their true result.
    bool exact = op >= NF_ADD && op <= NF_DIV && result.bound == 0 && reach < FLT_MAX &&
                 (float)result.value == result.value;
    if (!exact) result.bound += relative * reach + absolute;
    out[i] = reach < FLT_MAX / 2 ? result : in_general(node, nth(as, i), nth(bs, i));
  }
}

void nf_estimate_pointwise(const nf_node *node, const nf_estimates *args, nf_estimate *out,
                           int length) {
  switch (node->op) {
  case NF_ADD: each(NF_ADD, node, args, out, length); break;
  case NF_SUB: each(NF_SUB, node, args, out, length); break;
  case NF_MUL: each(NF_MUL, node, args, out, length); break;
  case NF_DIV: each(NF_DIV, node, args, out, length); break;
  case NF_NEG: each(NF_NEG, node, args, out, length); break;
  case NF_LT: each(NF_LT, node, args, out, length); break;
  case NF_LE: each(NF_LE, node, args, out, length); break;
  case NF_EXP:
  case NF_EXPM1: each(NF_EXP, node, args, out, length); break;
  case NF_LOG:
  case NF_LOG1P:
  case NF_SQRT:
  case NF_RSQRT: each(NF_LOG, node, args, out, length); break;
  case NF_TANH:
  case NF_SIGMOID:
  case NF_ERF:
  case NF_NORMAL_CDF:
  case NF_ATAN: each(NF_TANH, node, args, out, length); break;
  case NF_WHERE: select_branches(args, out, length); break;
  case NF_DETACH:
  case NF_ROUND:
    if (node->dtype != NF_F32)
      each(NF_ROUND, node, args, out, length);
    else // its argument's bound has that rounding
      memcpy(out, args[0].at, (size_t)length * sizeof *out);
    break;
  default:
    for (int i = 0; i < length; i++) out[i] = in_general(node, nth(args[0], i), nth(args[1], i));
  }
}

// ---- Tallies

static void add_to_absmax(nf_tally *tally, nf_estimate term) {
  double magnitude = fabs(term.value);
  if (!(magnitude <= tally->total) && !isnan(tally->total)) tally->total = magnitude;
  if (magnitude + term.bound > tally->bounds) tally->bounds = magnitude + term.bound;
  if (magnitude - term.bound > tally->squares) tally->squares = magnitude - term.bound;
}

static void add_to_maximum(nf_tally *tally, nf_estimate term) {
  if (!tally->count++)
    tally->total = tally->squares = tally->bounds = tally->bound_squares = -INFINITY;
  if (!(term.value <= tally->total) && !isnan(tally->total)) tally->total = term.value;
  double most = term.bound == INFINITY ? INFINITY : term.value + term.bound;
  tally->bound_squares = fmax(tally->bound_squares, fmin(most, tally->bounds));
  tally->bounds = fmax(tally->bounds, most);
  tally->squares = fmax(tally->squares, term.value - term.bound);
}

static inline void add_to_sum(nf_tally *tally, nf_estimates terms, int length) {
  double total = 0, magnitudes = 0, bounds = 0;
  for (int i = 0; i < length; i++) {
    total += nth(terms, i).value;
    magnitudes += fabs(nth(terms, i).value);
    bounds += nth(terms, i).bound;
  }
  tally->count += length;
  tally->total += total;
  tally->squares += magnitudes;
  tally->bounds += bounds;
}

// Takes the moments of the new terms about their own mean, and merges them.
static inline void add_to_moments(nf_tally *tally, bool about_mean, nf_estimates terms,
                                  int length) {
  double mean = 0, squares = 0, bounds = 0, bound_squares = 0;
  for (int i = 0; about_mean && i < length; i++) mean += nth(terms, i).value;
  mean /= length;
  for (int i = 0; i < length; i++) {
    nf_estimate term = nth(terms, i);
    squares += (term.value - mean) * (term.value - mean);
    bounds += term.bound;
    bound_squares += term.bound * term.bound;
  }
  double apart = mean - tally->total, share = length / (tally->count + length);
  tally->squares += squares + apart * apart * share * tally->count;
  tally->total += apart * share;
  tally->count += length;
  tally->bounds += bounds;
  tally->bound_squares += bound_squares;
}

void nf_tally_add(const nf_node *reduction, nf_tallies tallies, nf_estimates terms, int length) {
  bool sum = reduction->op == NF_SUM;
  if (nf_is_extreme(reduction)) {
    for (int i = 0; i < length; i++)
      (reduction->op == NF_MAXIMUM ? add_to_maximum : add_to_absmax)(&tallies.at[i * tallies.step],
                                                                     nth(terms, i));
  } else if (tallies.step) {
    for (int i = 0; i < length; i++, terms.at += terms.step)
      if (sum)
        add_to_sum(&tallies.at[i], terms, 1);
      else
        add_to_moments(&tallies.at[i], reduction->about_mean, terms, 1);
  } else if (sum) {
    add_to_sum(tallies.at, terms, length);
  } else {
    add_to_moments(tallies.at, reduction->about_mean, terms, length);
  }
}

// ---- The results of reductions

static double divisor_of(const nf_node *node, double count) {
  return node->divisor == NF_BY_ONE ? 1 : node->divisor == NF_BY_COUNT ? count : count - 1;
}

static void summarise(const nf_node *norm, nf_tally *tally, double eps) {
  double count = fmax(tally->count, 1), divisor = tally->count ? divisor_of(norm, count) : 1;
  double mean = tally->total, rstd = 1 / sqrt(tally->squares / divisor + eps);
  double drift = tally->bounds == 0 || !isfinite(tally->squares)
                     ? 0
                     : rstd * rstd / divisor *
                           (2 * sqrt(tally->squares * tally->bound_squares) + tally->bound_squares);
  tally->summarised = true;
  tally->rstd = rstd;
  tally->drift = drift < 0.5 && tally->bounds != INFINITY ? drift : INFINITY;
  tally->typical =
      rstd ? (tally->squares / count + (norm->centred ? 0 : mean * mean)) * rstd * rstd : 0;
}

// Below 2^-100, which eps hides, squares may have underflowed.
static nf_estimate estimate_variance(const nf_node *node, const nf_tally *tally) {
  double divisor = tally->count ? divisor_of(node, tally->count) : 1;
  double variance = tally->squares / divisor;
  double moved = 2 * sqrt(tally->squares * tally->bound_squares) + tally->bound_squares;
  return with_error(variance, tally->bounds == 0 ? 0 : moved / divisor,
                    2 * NORM_ERROR * variance + 0x1p-100);
}

static nf_estimate estimate_statistic(const nf_node *node, const nf_tally *tally) {
  double count = fmax(tally->count, 1), mean = tally->total;
  if (node->statistic == NF_VARIANCE) return estimate_variance(node, tally);
  if (node->statistic != NF_MEAN) {
    double value = node->statistic == NF_RSTD ? tally->rstd : 1 / tally->rstd;
    return with_error(value,
                      tally->drift == INFINITY ? INFINITY
                      : tally->drift           ? tally->drift * value
                                               : 0,
                      value == 0 && node->statistic != NF_RSTD ? 0
                                                               : NORM_ERROR * value + FLT_TRUE_MIN);
  }
  if (isnan(tally->squares)) return (nf_estimate){mean, INFINITY}; // infinite or NaN
  double own = NORM_ERROR * sqrt(tally->squares / count) + MEAN_ERROR * fabs(mean);
  return with_error(mean, tally->bounds / count, own + FLT_TRUE_MIN);
}

// The contract bounds a group's L2 error. Each element gets a share, and the shares add up to it.
static nf_estimate estimate_normalized(bool centred, const nf_tally *tally, nf_estimate x) {
  double mean = centred ? tally->total : 0, rstd = tally->rstd, drift = tally->drift;
  double u = (x.value - mean) * rstd;
  double own = NORM_ERROR * sqrt((u * u + tally->typical) / 2) + MEAN_ERROR * fabs(mean) * rstd;
  double moved = x.bound + (centred ? tally->bounds / tally->count : 0);
  double inherited = drift == INFINITY ? drift
                     : isfinite(u)     ? moved * rstd * (1 + drift) + fabs(u) * drift
                                       : 0;
  return with_error(u, inherited, own == 0 ? 0 : own + FLT_TRUE_MIN);
}

static nf_estimate estimate_extreme(const nf_node *node, const nf_tally *tally) {
  if (node->op == NF_MAXIMUM && !tally->count) return (nf_estimate){-INFINITY, 0};
  double moved =
      fmax(distance(tally->bounds, tally->total), distance(tally->squares, tally->total));
  return with_error(tally->total, isnan(tally->total) ? 0 : moved, 0);
}

static nf_estimate estimate_sum(const nf_node *node, const nf_tally *tally) {
  double divisor = divisor_of(node, tally->count);
  double inherited =
      tally->squares > FLT_MAX && tally->squares < INFINITY ? INFINITY : tally->bounds;
  return with_error(tally->total / divisor, inherited ? inherited / divisor : 0,
                    SUM_ERROR * tally->squares / divisor + FLT_TRUE_MIN);
}

void nf_estimate_reduction(const nf_node *node, nf_tallies tallies, const nf_estimates *args,
                           nf_estimate *out, int length) {
  for (int i = 0; i < length; i++) {
    nf_tally *tally = &tallies.at[i * tallies.step];
    if (node->op == NF_SUM || nf_is_extreme(node)) {
      out[i] = node->op == NF_SUM ? estimate_sum(node, tally) : estimate_extreme(node, tally);
      continue;
    }
    if (!tally->summarised) summarise(node, tally, args[1].at->value);
    out[i] = node->op == NF_NORMALIZE ? estimate_normalized(node->centred, tally, nth(args[0], i))
                                      : estimate_statistic(node, tally);
  }
}

void nf_settle_ties(nf_tallies maxima, nf_estimates terms, nf_estimate *below, int length) {
  for (int i = 0; i < length; i++) {
    nf_estimate term = nth(terms, i);
    if (term.value - term.bound > maxima.at[i * maxima.step].bound_squares) below[i].bound = 0;
  }
}
