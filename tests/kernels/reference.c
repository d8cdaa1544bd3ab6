// The reference: each step's textbook value and derivative, and how it carries an error bound.
#include "reference.h"

#include <inttypes.h>
#include <stdlib.h>

#include "textbook.h"

enum { MAX_STEPS = 16 };

// Of one step of f32 arithmetic: an operation and a rounded operand such as 1 / (1 - p).
#define ARITHMETIC_ERROR 0x1p-23

// Exact values, and the errors allowed. Only the L2 norm of the latter over a group is binding.
typedef struct {
  double *value, *bound;
} estimate;

// What backward needs of a step.
typedef struct {
  bool is_norm, is_activation;
  double *slope;         // of the result, by x
  double *operand_slope; // and by the operand
  double *operand_scale; // what that slope's error is relative to, if not to itself
  const tensor *operand, *output;
} step;

typedef struct {
  subject *k;
  int64_t count;
  double *inputs[NF_MAX_SLOTS];
  estimate wanted[NF_MAX_SLOTS];
  bool smooth; // skip every rounding
  bool dry;    // the kernel has not run, so no output can be read
  bool near_tie, round_params;
  estimate x;   // as the steps change it
  bool in_norm; // x.bound still lacks the norm's own error, which covers gamma and beta too
  step steps[MAX_STEPS];
  int step_count, random_steps;
  // The norm. Without one, each row is a group.
  int64_t *group, groups;
  double *mean, *rstd, *conditioning, *norm_input, members, divisor;
  bool centred;
} chain;

static bool is(const char *a, const char *b) { return strcmp(a, b) == 0; }
static int slot_of(const chain *c, const tensor *t) { return (int)(t - c->k->tensors); }
static double at_least_one(double value) { return fabs(value) > 1 ? fabs(value) : 1; }

static double *copy(const double *values, int64_t count) {
  return memcpy(doubles(count), values, (size_t)count * sizeof *values);
}

static estimate *want(chain *c, const char *name) {
  return &c->wanted[slot_of(c, tensor_named(c->k, name))];
}

// ---- Norms

nf_axes group_axes(const char *norm) {
  if (is(norm, "instance_norm")) return NF_SAMPLES | NF_CHANNELS;
  return NF_SAMPLES | NF_GROUPS | (is(norm, "group_norm") ? 0 : NF_POSITIONS);
}

static void set_groups(chain *c, nf_axes axes) {
  c->group = indices(c->k, axes);
  c->groups = nf_product(c->k->extent, axes);
  c->members = (double)nf_product(c->k->extent, NF_ALL_AXES & ~axes);
  c->conditioning = doubles(c->groups);
}

static double *group_squares(const chain *c, const double *values, const double *centre) {
  double *sums = doubles(c->groups);
  for (int64_t i = 0; i < c->count; i++) {
    double term = values[i] - (centre ? centre[c->group[i]] : 0);
    sums[c->group[i]] += term * term;
  }
  return sums;
}

static void normalize(chain *c, const char *name) {
  bool about_mean = !is(name, "rms_norm") && !is(name, "l2_norm");
  c->centred = about_mean && !is(name, "simple_norm");
  c->divisor = is(name, "l2_norm") ? 1 : c->members - is(name, "simple_norm");
  double *x = c->x.value, eps = scalar_of(c->k, "eps").f32;
  c->norm_input = copy(x, c->count);
  c->mean = doubles(c->groups);
  c->rstd = doubles(c->groups);
  for (int64_t i = 0; about_mean && i < c->count; i++) c->mean[c->group[i]] += x[i];
  for (int64_t g = 0; g < c->groups; g++) c->mean[g] /= c->members;

  double *squares = group_squares(c, x, c->mean), *carried = group_squares(c, c->x.bound, NULL);
  estimate mean = {c->mean, doubles(c->groups)}, rstd = {c->rstd, doubles(c->groups)};
  for (int64_t g = 0; g < c->groups; g++) {
    double deviation = sqrt(squares[g] / c->members);
    carried[g] = sqrt(carried[g] / c->members);
    c->rstd[g] = 1 / sqrt(squares[g] / c->divisor + eps);
    c->conditioning[g] = deviation > 0 ? 2e-7 * fabs(c->mean[g]) / deviation : 0;
    mean.bound[g] = (1e-6 + c->conditioning[g]) * deviation + carried[g];
    rstd.bound[g] = (1e-6 + c->conditioning[g] + carried[g] * c->rstd[g]) * c->rstd[g];
  }
  if (about_mean) *want(c, "mean") = mean;
  *want(c, "rstd") = rstd;
  for (int64_t i = 0; i < c->count; i++) {
    int64_t g = c->group[i];
    x[i] = (x[i] - (c->centred ? c->mean[g] : 0)) * c->rstd[g];
    c->x.bound[i] = carried[g] * c->rstd[g];
  }
  c->in_norm = true;
}

static void leave_norm(chain *c) {
  for (int64_t i = 0; c->in_norm && i < c->count; i++)
    c->x.bound[i] += (1e-6 + c->conditioning[c->group[i]]) * fabs(c->x.value[i]);
  c->in_norm = false;
}

// With u = (x - shift) * rstd, where rstd depends on x through the squares of x - mean.
static void normalize_backward(const chain *c, double *gradient, double *magnitude) {
  double *sum = doubles(c->groups), *dot = doubles(c->groups);
  double *size = group_squares(c, magnitude, NULL);
  for (int64_t i = 0; i < c->count; i++) {
    int64_t g = c->group[i];
    sum[g] += c->centred ? gradient[i] : 0;
    dot[g] += gradient[i] * (c->norm_input[i] - (c->centred ? c->mean[g] : 0));
  }
  for (int64_t g = 0; g < c->groups; g++) {
    sum[g] /= c->members;
    dot[g] *= c->rstd[g] * c->rstd[g] / c->divisor;
    size[g] = c->rstd[g] * sqrt(size[g] / c->members);
  }
  for (int64_t i = 0; i < c->count; i++) {
    int64_t g = c->group[i];
    gradient[i] = c->rstd[g] * (gradient[i] - sum[g] - (c->norm_input[i] - c->mean[g]) * dot[g]);
    magnitude[i] = size[g];
  }
}

// ---- Pointwise steps

static void advance(chain *c, step *s, int64_t i, double value, double slope, double error) {
  c->x.value[i] = value;
  c->x.bound[i] = c->x.bound[i] * fabs(slope) + error;
  s->slope[i] = slope;
}

// An exact tie is no doubt when the f32 arithmetic that leads to it is exact too.
static double rounded(chain *c, nf_dtype dtype, double value, double bound) {
  if (c->smooth) return value;
  double nearest = round_to(dtype, value);
  double to_tie = last_place(dtype, value) / 2 - fabs(value - nearest);
  if (dtype != NF_F32 && to_tie > 0 && to_tie <= bound) c->near_tie = true;
  return nearest;
}

static nf_dtype dtype_of_x(const chain *c) { return tensor_named(c->k, "x")->dtype; }

static void combine(chain *c, step *s, const char *verb, const char *name) {
  const tensor *t = tensor_named(c->k, name);
  bool adds = is(verb, "add");
  double one = is(verb, "times1p"), error = c->in_norm ? 0 : ARITHMETIC_ERROR;
  if (t->flags == NF_ABSENT) return;
  const int64_t *at = indices(c->k, t->slot->axes);
  const double *operands = c->inputs[slot_of(c, t)];
  s->operand = t;
  s->slope = doubles(c->count);
  s->operand_slope = doubles(c->count);
  for (int64_t i = 0; i < c->count; i++) {
    double x = c->x.value[i], operand = operands[at[i]];
    if (c->round_params) operand = round_to(dtype_of_x(c), operand);
    double value = adds ? x + operand : x * (one + operand);
    advance(c, s, i, value, adds ? 1 : one + operand, error * fabs(value));
    s->operand_slope[i] = adds ? 1 : x;
  }
}

static void gate(chain *c, step *s, const function *f, bool rounds) {
  s->operand = tensor_named(c->k, "gate");
  s->is_activation = true;
  s->operand_slope = doubles(c->count);
  s->operand_scale = doubles(c->count);
  const double *gates = c->inputs[slot_of(c, s->operand)];
  for (int64_t i = 0; i < c->count; i++) {
    double x = c->x.value[i], factor = f->value(gates[i]), error = 1e-6 * at_least_one(factor);
    if (rounds) factor = rounded(c, dtype_of_x(c), factor, 1e-6 * fabs(factor)), error = 0;
    advance(c, s, i, x * factor, factor, fabs(x) * (error + ARITHMETIC_ERROR * fabs(factor)));
    s->operand_slope[i] = x * f->slope(gates[i]);
    s->operand_scale[i] = x * at_least_one(f->slope(gates[i]));
  }
}

static void activate(chain *c, step *s, const function *f) {
  s->is_activation = true;
  for (int64_t i = 0; i < c->count; i++) {
    double x = c->x.value[i], value = f->value(x);
    advance(c, s, i, value, f->slope(x), 1e-6 * at_least_one(value));
  }
}

static void drop(chain *c, step *s, bool per_sample, double p) {
  const bool *kept = kept_elements(c->k, c->random_steps++, per_sample, p);
  for (int64_t i = 0; i < c->count; i++) {
    double factor = kept[i] ? 1 / (1 - p) : 0, value = c->x.value[i] * factor;
    advance(c, s, i, value, factor, 2 * ARITHMETIC_ERROR * fabs(value));
  }
}

static void clamp(chain *c, step *s) {
  double low = scalar_of(c->k, "low").f32, high = scalar_of(c->k, "high").f32;
  for (int64_t i = 0; i < c->count; i++) {
    double x = c->x.value[i];
    advance(c, s, i, fmin(fmax(x, low), high), x >= low && x <= high, 0);
  }
}

static void round_here(chain *c, nf_dtype dtype) {
  for (int64_t i = 0; i < c->count; i++) {
    c->x.value[i] = rounded(c, dtype, c->x.value[i], c->x.bound[i]);
    if (dtype != NF_F32) c->x.bound[i] = 0;
  }
}

static void output(chain *c, step *s, const char *name) {
  s->output = tensor_named(c->k, name);
  if (s->output->flags != NF_ABSENT)
    *want(c, name) = (estimate){copy(c->x.value, c->count), copy(c->x.bound, c->count)};
  if (c->smooth || c->dry || s->output->flags == NF_ABSENT)
    round_here(c, s->output->dtype);
  else
    c->x = (estimate){get(c->k, name), doubles(c->count)};
}

static void apply(chain *c, step *s, const char *verb, const char *argument) {
  if (!is(argument, "gamma") && !is(argument, "beta")) leave_norm(c);
  if (strstr(verb, "_norm")) {
    s->is_norm = true;
    normalize(c, verb);
  } else if (is(verb, "add") || is(verb, "times") || is(verb, "times1p")) {
    combine(c, s, verb, argument);
  } else if (is(verb, "output")) {
    output(c, s, argument);
  } else if (is(verb, "round")) {
    round_here(c, dtype_of_x(c));
  } else if (is(verb, "round_params")) {
    c->round_params = true;
  } else {
    s->slope = doubles(c->count);
    if (is(verb, "gate") || is(verb, "rounded_gate"))
      gate(c, s, activation_named(argument), !is(verb, "gate"));
    else if (is(verb, "dropout") || is(verb, "drop_path"))
      drop(c, s, is(verb, "drop_path"), scalar_of(c->k, argument).f32);
    else if (is(verb, "clamp"))
      clamp(c, s);
    else
      activate(c, s, activation_named(verb));
  }
}

// ---- Chains

static chain *new_chain(subject *k, const char *meaning) {
  chain *c = scratch(1, sizeof *c);
  c->k = k;
  c->count = count_of(k, "x");
  for (int slot = 0; slot < k->signature->slot_count; slot++) {
    const nf_slot *s = &k->signature->slots[slot];
    if (s->role == NF_INPUT || s->role == NF_OUTPUT_GRADIENT) c->inputs[slot] = get(k, s->name);
  }
  set_groups(c, group_axes(strstr(meaning, "instance_norm") ? "instance_norm"
                           : strstr(meaning, "group_norm")  ? "group_norm"
                                                            : "layer_norm"));
  return c;
}

static void forward(chain *c, const char *meaning) {
  c->x =
      (estimate){copy(c->inputs[slot_of(c, tensor_named(c->k, "x"))], c->count), doubles(c->count)};
  char word[64];
  for (int length; sscanf(meaning, "%63s%n", word, &length) == 1; meaning += length) {
    char *colon = strchr(word, ':');
    if (colon) *colon = '\0';
    if (c->step_count == MAX_STEPS) abort();
    apply(c, &c->steps[c->step_count++], word, colon ? colon + 1 : "");
  }
  leave_norm(c);
  if (tensor_named(c->k, "y")->flags != NF_ABSENT) *want(c, "y") = c->x;
}

static const tensor *gradient_of(const chain *c, const tensor *t) {
  const tensor *gradient = tensor_named(c->k, text("grad_%s", t->slot->name));
  return gradient->flags == NF_ABSENT ? NULL : gradient;
}

static void receive(const chain *c, const tensor *t, double *gradient, double *magnitude) {
  const tensor *incoming = gradient_of(c, t);
  const double *values = incoming ? c->inputs[slot_of(c, incoming)] : NULL;
  for (int64_t i = 0; values && i < c->count; i++) {
    gradient[i] += values[i];
    magnitude[i] += fabs(values[i]);
  }
}

static void deliver(chain *c, const step *s, const double *gradient, const double *magnitude) {
  const tensor *t = gradient_of(c, s->operand);
  if (!t) return;
  estimate sum = c->wanted[slot_of(c, t)] = (estimate){doubles(t->count), doubles(t->count)};
  const int64_t *at = indices(c->k, t->slot->axes);
  const double *scale = s->operand_scale ? s->operand_scale : s->operand_slope;
  for (int64_t i = 0; i < c->count; i++) {
    sum.value[at[i]] += gradient[i] * (scale ? s->operand_slope[i] : 1);
    sum.bound[at[i]] +=
        (1e-5 + c->conditioning[c->group[i]]) * magnitude[i] * (scale ? fabs(scale[i]) : 1);
  }
  const double *balance = t->flags == NF_ACCUMULATE ? get(c->k, t->slot->name) : NULL;
  for (int64_t i = 0; balance && i < t->count; i++) sum.value[i] += balance[i];
}

// Call it before the kernel's backward, which changes the gradients that accumulate.
static void backward(chain *c) {
  double *gradient = doubles(c->count), *magnitude = doubles(c->count);
  receive(c, tensor_named(c->k, "y"), gradient, magnitude);
  for (int index = c->step_count - 1; index >= 0; index--) {
    const step *s = &c->steps[index];
    if (s->output) receive(c, s->output, gradient, magnitude);
    if (s->operand) deliver(c, s, gradient, magnitude);
    if (s->is_norm) normalize_backward(c, gradient, magnitude);
    for (int64_t i = 0; s->slope && i < c->count; i++) {
      gradient[i] *= s->slope[i];
      magnitude[i] *= s->is_activation ? at_least_one(s->slope[i]) : fabs(s->slope[i]);
    }
  }
  deliver(c, &(step){.operand = tensor_named(c->k, "x")}, gradient, magnitude);
}

// ---- Verdicts

// A full tensor is judged group by group, a statistic by element, and a parameter as a whole.
static void judge(const chain *c, const tensor *t, estimate wanted) {
  const double *got = get(c->k, t->slot->name);
  bool full = t->slot->axes == NF_ALL_AXES, each = t->slot->role == NF_STATISTIC;
  int64_t parts = each ? t->count : full ? c->groups : 1;
  double *errors = doubles(parts), *bounds = doubles(parts);
  for (int64_t i = 0; i < t->count; i++) {
    int64_t part = each ? i : full ? c->group[i] : 0;
    double error = fabs(got[i] - wanted.value[i]);
    if (isinf(got[i]) && got[i] == round_to(t->dtype, wanted.value[i])) continue;
    // Its one rounding: already within the bound in f32, unless the value is subnormal.
    error -= last_place(t->dtype, t->dtype == NF_F32 && !each ? 0 : wanted.value[i]) / 2;
    errors[part] += error < 0 ? 0 : error * error;
    bounds[part] += wanted.bound[i] * wanted.bound[i];
  }
  for (int64_t part = 0; part < parts; part++) {
    if (errors[part] <= bounds[part] && isfinite(bounds[part])) continue;
    FAIL(c->k, "the error of %s in group %" PRId64 " is %.3g, over its bound of %.3g",
         t->slot->name, part, sqrt(errors[part]), sqrt(bounds[part]));
    return;
  }
}

static void check(subject *k, const char *meaning, nf_direction last) {
  void *mark = scratch_mark();
  chain *c = new_chain(k, meaning);
  run(k, NF_FORWARD);
  forward(c, meaning);
  if (last == NF_BACKWARD) {
    backward(c);
    run(k, NF_BACKWARD);
  }
  for (int slot = 0; slot < k->signature->slot_count; slot++)
    if (c->wanted[slot].value) judge(c, &k->tensors[slot], c->wanted[slot]);
  scratch_release(mark);
}

void expect_forward(subject *k, const char *meaning) { check(k, meaning, NF_FORWARD); }
void expect_both(subject *k, const char *meaning) { check(k, meaning, NF_BACKWARD); }

void resize_clear_of_ties(subject *k, shape size, const char *meaning) {
  for (int attempt = 0; attempt < 1000; attempt++) {
    k->data_seed++;
    resize(k, size);
    void *mark = scratch_mark();
    chain *c = new_chain(k, meaning);
    c->dry = true;
    forward(c, meaning);
    bool clear = !c->near_tie;
    scratch_release(mark);
    if (clear) return;
  }
  cr_assert_fail("%s: every draw comes near a tie; use a smaller shape", describe(k));
}

// The sum of each output times its incoming gradient, with one input element moved.
static double loss(const chain *start, const char *meaning, double *element, double shift) {
  void *mark = scratch_mark();
  chain c = *start;
  double kept = *element, total = 0;
  *element += shift;
  forward(&c, meaning);
  *element = kept;
  for (int slot = 0; slot < c.k->signature->slot_count; slot++) {
    const tensor *t = &c.k->tensors[slot];
    if (!t->slot || t->slot->role != NF_OUTPUT_GRADIENT || t->flags == NF_ABSENT) continue;
    for (int64_t i = 0; i < t->count; i++)
      total += c.inputs[slot][i] * c.wanted[t->slot->primal].value[i];
  }
  scratch_release(mark);
  return total;
}

void expect_finite_differences(subject *k, const char *meaning) {
  const double shift = 1e-6, noise = 1e-7;
  results got = run_both(k);
  chain *start = new_chain(k, meaning), bounded = *start;
  start->smooth = true;
  forward(&bounded, meaning);
  backward(&bounded);
  for (int slot = 0; slot < k->signature->slot_count; slot++) {
    const tensor *t = &k->tensors[slot];
    if (!got.values[slot] || t->slot->role != NF_INPUT_GRADIENT) continue;
    for (int64_t i = t->count - 1; i >= 0; i -= t->count / 7 + 1) {
      double *element = &start->inputs[t->slot->primal][i];
      double slope =
          (loss(start, meaning, element, shift) - loss(start, meaning, element, -shift)) /
          (2 * shift);
      if (!(fabs(got.values[slot][i] - slope) <= bounded.wanted[slot].bound[i] + noise))
        FAIL(k, "%s[%" PRId64 "] is %.9g, but differences give %.9g", t->slot->name, i,
             got.values[slot][i], slope);
    }
  }
}
