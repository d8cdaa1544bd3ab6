#include "estimate.h"

#include <float.h>
#include <math.h>

#include "dtype.h"
#include "ops.h"

// The contract's figures: of a normalized group, of its mean over its deviation, and of a sum over
// the magnitudes of its terms.
#define NORM_ERROR 1e-6
#define MEAN_ERROR 2e-7
#define SUM_ERROR 1e-5

// Adds the error of computing `value` itself in f32 to the error that came from its arguments.
static nf_estimate with_error(double value, double inherited, double own) {
  if (!(inherited < INFINITY)) return (nf_estimate){value, INFINITY};
  if (!isfinite(value)) return (nf_estimate){value, 0};
  double bound = inherited + own;
  return (nf_estimate){value, fabs(value) + bound <= FLT_MAX || bound == 0 ? bound : INFINITY};
}

static double distance(double a, double b) {
  if (a == b || (isnan(a) && isnan(b))) return 0;
  return isnan(a - b) ? INFINITY : fabs(a - b);
}

// ---- Pointwise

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
  if (node->op == NF_DIV && b >= fabs(args[1].value) && b > 0) return INFINITY;
  if (nf_is_condition(node) && !nf_ops[node->op].conditions)
    return fabs(args[0].value - args[1].value) <= a + b;
  for (int corner = 0; corner < 1 << arity; corner++) {
    if ((corner & 1 && a == 0) || (corner & 2 && b == 0)) continue;
    double at[2] = {args[0].value + (corner & 1 ? a : -a),
                    arity > 1 ? args[1].value + (corner & 2 ? b : -b) : 0};
    double step = distance(apply(node, at), value);
    if (step > moved) moved = step;
  }
  return moved;
}

static nf_estimate select_branch(const nf_estimate *args) {
  nf_estimate taken = args[args[0].value ? 1 : 2], other = args[args[0].value ? 2 : 1];
  if (args[0].bound > 0)
    taken.bound = fmax(taken.bound, distance(taken.value, other.value) + other.bound);
  return taken;
}

nf_estimate nf_estimate_pointwise(const nf_node *node, const nf_estimate *args) {
  if (node->op == NF_WHERE) return select_branch(args);
  if (node->op == NF_ROUND && node->dtype == NF_F32) return args[0]; // its bound has that rounding
  const nf_op_info *info = &nf_ops[node->op];
  double value = apply(node, (double[]){args[0].value, info->arity > 1 ? args[1].value : 0});
  double inherited = sensitivity(node, args, value), relative = info->relative_error;
  if (node->op == NF_POW && value != 0) relative *= 1 + fabs(log(fabs(value))) / 2;
  return with_error(value, inherited, relative * (fabs(value) + inherited) + info->absolute_error);
}

// ---- Reductions

void nf_tally_add(const nf_node *reduction, nf_tally *tally, nf_estimate term) {
  tally->count++;
  if (reduction->op == NF_PEAK) {
    if (!(fabs(term.value) <= tally->total) && !isnan(tally->total))
      tally->total = fabs(term.value);
    tally->bounds = fmax(tally->bounds, fabs(term.value) + term.bound);
    tally->squares = fmax(tally->squares, fabs(term.value) - term.bound);
    return;
  }
  tally->bounds += term.bound;
  tally->bound_squares += term.bound * term.bound;
  if (reduction->op == NF_SUM) {
    tally->total += term.value;
    tally->squares += fabs(term.value);
  } else {
    double before = term.value - tally->total;
    if (reduction->about_mean) tally->total += before / tally->count;
    tally->squares += before * (term.value - tally->total);
  }
}

static double divisor_of(const nf_node *node, double count) {
  return node->divisor == NF_BY_ONE ? 1 : node->divisor == NF_BY_COUNT ? count : count - 1;
}

static nf_estimate estimate_norm(const nf_node *node, const nf_tally *tally,
                                 const nf_estimate *args) {
  double count = fmax(tally->count, 1), divisor = tally->count ? divisor_of(node, count) : 1;
  double mean = tally->total, mean_bound = tally->bounds / count;
  double rstd = 1 / sqrt(tally->squares / divisor + args[1].value);
  // The share of itself by which the errors of the terms can move rstd.
  double drift = tally->bounds == 0 || !isfinite(tally->squares)
                     ? 0
                     : rstd * rstd / divisor *
                           (2 * sqrt(tally->squares * tally->bound_squares) + tally->bound_squares);
  if (!(drift < 0.5) || tally->bounds == INFINITY) drift = INFINITY;

  if (node->op == NF_STATISTIC_OF && node->statistic == NF_MEAN) {
    if (isnan(tally->squares)) return (nf_estimate){mean, INFINITY}; // infinite or NaN
    double own = NORM_ERROR * sqrt(tally->squares / count) + MEAN_ERROR * fabs(mean);
    return with_error(mean, mean_bound, own + FLT_TRUE_MIN);
  }
  if (node->op == NF_STATISTIC_OF)
    return with_error(rstd, drift ? drift * rstd : 0, NORM_ERROR * rstd + FLT_TRUE_MIN);

  // The contract bounds a group's L2 error. Each element gets a share, and the shares add up to it.
  double u = (args[0].value - (node->centred ? mean : 0)) * rstd;
  double typical = (tally->squares / count + (node->centred ? 0 : mean * mean)) * rstd * rstd;
  double own = NORM_ERROR * sqrt((u * u + (rstd ? typical : 0)) / 2) +
               (node->centred ? MEAN_ERROR * fabs(mean) * rstd : 0);
  double moved = args[0].bound + (node->centred ? mean_bound : 0);
  double inherited = drift == INFINITY ? drift
                     : isfinite(u)     ? moved * rstd * (1 + drift) + fabs(u) * drift
                                       : 0;
  return with_error(u, inherited, own + FLT_TRUE_MIN);
}

nf_estimate nf_estimate_reduction(const nf_node *node, const nf_tally *tally,
                                  const nf_estimate *args) {
  if (node->op == NF_PEAK) {
    double moved =
        fmax(distance(tally->bounds, tally->total), distance(tally->squares, tally->total));
    return with_error(tally->total, isnan(tally->total) ? 0 : moved, 0);
  }
  if (node->op != NF_SUM) return estimate_norm(node, tally, args);
  double divisor = divisor_of(node, tally->count);
  double inherited =
      tally->squares > FLT_MAX && tally->squares < INFINITY ? INFINITY : tally->bounds;
  return with_error(tally->total / divisor, inherited ? inherited / divisor : 0,
                    SUM_ERROR * tally->squares / divisor + FLT_TRUE_MIN);
}
