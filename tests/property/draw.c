// Draws specs that use the whole language and keep their values near 1, so that the evaluator's
// bounds stay tight.
#include "draw.h"

#include <criterion/criterion.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

int64_t roll(dice *d, int64_t low, int64_t high) {
  uint64_t z = d->state += 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return low + (int64_t)((z ^ z >> 31) % (uint64_t)(high - low + 1));
}

bool one_in(dice *d, int n) { return roll(d, 1, n) == 1; }

// ---- Specs

typedef struct {
  dice *d;
  drawn_spec spec;
  bool grouped, clamped, swaps;
  int names;
} writer;

static const char *const dtypes[] = {"f32", "f32", "f16", "bf16"};
static const char *const stored_dtypes[] = {"f32", "f16", "bf16", "f8e4m3", "f8e5m2"};

// In a pattern, $N is a new name, $T a new tensor, $S a new scalar, $A an activation, $D a dtype,
// $P a probability, $X a list of axes, $R one that is not empty, and $O some options of a tensor
// and $M a number of members that every group has.
static const char *const activations[] = {
    "relu",         "relu6",     "leaky_relu", "leaky_relu { slope = 0.2 }",
    "squared_relu", "star_relu", "smelu",      "smelu { beta = 0.5 }",
    "gelu",         "gelu_tanh", "quick_gelu", "silu",
    "softplus",     "mish",      "elu",        "elu { alpha = 0.5 }",
    "selu",         "sigmoid",   "tanh",       "hard_sigmoid",
    "hard_swish",
};

static const char *const built_in_steps[] = {
    "bias { name = $N$O }",
    "scale { name = $N$O }",
    "residual { name = $N$O }",
    "modulate { name = $N$O }",
    "gate { name = $N$O }",
    "gate { activation = $A, name = $N$O }",
    "$A",
    "$A",
    "dropout($P)",
    "dropout($P)",
    "drop_path($P)",
    "output($N)",
    "output($N, $D)",
    "round()",
    "round($D)",
};

// Their tensors have fixed names, so a kernel gets one at most.
static const char *const clamps[] = {"clamp()", "clamp(-0.75, 1.25)",
                                     "clamp { low = -1, high = 1, axes = { $X } }"};

static const char *const expressions[] = {
    "x * $T + $T",
    "x - $T * $T",
    "$T - x * $S",
    "x + sin(x * $T) ^ 2",
    "x * cos($T) + atan(x)",
    "x / (1 + $T ^ 2)",
    "x * exp(tanh($T + $T))",
    "x * rsqrt(1 + abs($T)) + erf(x)",
    "sqrt(x * x + 1) * $T",
    "log(1.5 + sin(x)) + $T",
    "(1.5 + tanh(x)) ^ tanh($T)",
    "max(x, $T)",
    "min(x, $S) + min($T, 0.5)",
    "copysign(x, $T) + floor($T)",
    "x + $T % 2",
    "x * gt($T, -1)",
    "where(gt(x, $T), x * $S, x - $T)",
    "where(lt($T, 0) & ge(x, -1), exp(-abs(x)), x)",
    "where(le($T, 0) | ~lt($T, 1), -x, x + 1)",
    "where(gt($S, 0), x, x + $T)",
    "where(gt(x, 0.5), log(x), x)",
    "where(eq(floor($T), 0), $T, x)",
    "$T + $T",
};

// Each has the number of its reductions first.
static const char *const reductions[] = {
    "1 x - reduce_mean(x, { $R })",
    "1 x * tanh(reduce_sum(x * $T, { $R }) / 64)",
    "1 x - reduce_max(x, { $R }) * 0.25",
    "1 x * sin(reduce_min(x, { $R }) + $T)",
    "1 x * rsqrt(reduce_mean(x * x, { $R }) + 1 + $T ^ 2)",
    "1 x + tanh(output(reduce_mean(x, { $R }), $N, 'f32'))",
    "1 x + 0 * size({ $R }) + 0.01 * tanh(output(reduce_sum($T, { $R }), $N, 'f32'))",
    "2 x - 0.125 * log_sum_exp(x, { $R })",
    "2 x * cos(reduce_mean(reduce_max(x, { $R }) * $T, { $R }))",
    "2 x + reduce_max(tanh(reduce_mean(x * $T, { $R })), { $R })",
    "2 x * tanh(reduce_mean(x, { $R })) + sin(reduce_min($T, { $R }))",
    "2 softmax(x) + x",
    "2 log_softmax(x) * 0.25",
    "2 global_response_norm(x, { name = $N })",
    "2 rms_norm(x, { name = $N }) * 0.5 + layer_norm(x * x, { name = $N, eps = 0.25 }) * 0.5",
    "3 x - reduce_mean(reduce_min(reduce_mean(x, { $R }), { $R }) + x, { $R })",
};

static const char *const swaps[] = {
    "swap 'halves'",
    "swap 'pairs'",
    "swap { 'halves', dim = $M }",
    "function(x) return x + swap(x * $T, 'pairs', { dim = $M }) end",
    "function(x) return x + sin(index 'channel') - cos(index 'position') end",
};

static const char *const ropes[] = {
    "rope()",
    "rope { dim = $M, indexed = true }",
    "rope { interleaved = true, indexed = true, dtype = $D }",
    "rope { interleaved = true, dim = $M, rounded = true }",
};

static const struct {
  const char *options;
  int64_t block;
} quantizations[] = {
    {"'int8'", 1},
    {"'f8e4m3'", 1},
    {"'f8e5m2', static = true", 1},
    {"'int8', block = 16, scale_layout = 'swizzled'", 16},
    {"'f8e4m3', block = 128, rule = 'rceil'", 128},
    {"'f8e4m3', block = 256, scale_layout = 'columns'", 256},
    {"'mxfp8', rule = 'rceil', scale_layout = 'columns'", 32},
    {"'mxfp4'", 32},
    {"'nvfp4', scale_layout = 'swizzled'", 16},
};
enum { WITHOUT_BLOCKS = 3 };

__attribute__((format(printf, 2, 3))) static void put(writer *w, const char *format, ...) {
  size_t used = strlen(w->spec.text), room = sizeof w->spec.text - used;
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(w->spec.text + used, room, format, arguments);
  va_end(arguments);
  if ((size_t)length >= room) cr_assert_fail("the drawn spec is too long");
}

static void put_axes(writer *w, bool some) {
  static const char *const names[] = {"sample", "position", "group", "member"};
  int64_t axes = roll(w->d, 0, NF_ALL_AXES);
  if (!w->grouped) axes = axes & NF_MEMBERS ? axes | NF_CHANNELS : axes & ~NF_CHANNELS;
  if (some && !axes) axes = NF_CHANNELS;
  for (int axis = 0; axis < NF_AXIS_COUNT; axis++) {
    if (axis == NF_GROUP && (axes & NF_CHANNELS) == NF_CHANNELS) {
      put(w, "'channel',");
      return;
    }
    if (axes >> axis & 1) put(w, "'%s',", names[axis]);
  }
}

static void put_pattern(writer *w, const char *pattern) {
  static const char *const probabilities[] = {"0", "0.1", "0.1", "0.25", "0.5", "0.5", "0.9", "1"};
  for (const char *at = pattern; *at; at++) {
    switch (*at == '$' ? *++at : 0) {
    case 'N': put(w, "'t%d'", ++w->names); break;
    case 'S': put(w, "scalar('s%d', %g)", ++w->names, (double)roll(w->d, -3, 4) / 2 - 0.25); break;
    case 'A': put(w, "%s", PICK(w->d, activations)); break;
    case 'D': put(w, "'%s'", PICK(w->d, dtypes)); break;
    case 'P': put(w, "%s", PICK(w->d, probabilities)); break;
    case 'X': put_axes(w, false); break;
    case 'R': put_axes(w, true); break;
    case 'M': put(w, "%" PRId64, w->spec.least_members); break;
    case 'T':
      put_pattern(w, "input($N, { $X");
      if (one_in(w->d, 4)) put(w, " dtype = '%s'", PICK(w->d, stored_dtypes));
      put(w, " })");
      break;
    case 'O':
      if (one_in(w->d, 3)) put_pattern(w, ", axes = { $X }");
      if (one_in(w->d, 4)) put(w, ", dtype = '%s'", PICK(w->d, stored_dtypes));
      break;
    default: put(w, "%c", *at);
    }
  }
}

static void put_steps(writer *w, int64_t count) {
  for (; count > 0; count--) {
    put(w, "  ");
    if (one_in(w->d, 3)) {
      put(w, "function(x) return ");
      put_pattern(w, PICK(w->d, expressions));
      put(w, " end");
    } else if (w->swaps && one_in(w->d, 2)) {
      put_pattern(w, PICK(w->d, swaps));
    } else if (!w->clamped && one_in(w->d, 12)) {
      w->clamped = true;
      put_pattern(w, PICK(w->d, clamps));
    } else {
      put_pattern(w, PICK(w->d, built_in_steps));
    }
    put(w, ",\n");
  }
}

static void put_norm(writer *w) {
  static const char *const norms[] = {"layer_norm",    "layer_norm",  "rms_norm",
                                      "l2_norm",       "simple_norm", "group_norm",
                                      "instance_norm", "batch_norm",  "batch_norm"};
  static const char *const epsilons[] = {"1e-5", "1e-5", "1e-6", "1e-3", "0.25"};
  static const char *const affines[] = {"false", "'scale'", "true", "true"};
  const char *norm = PICK(w->d, norms);
  put(w, "  %s { eps = %s", norm, PICK(w->d, epsilons));
  put_pattern(w, ", name = $N");
  if (*norm == 'g' || (w->grouped && *norm != 'i' && *norm != 'b' && !one_in(w->d, 4)))
    put(w, ", groups = %" PRId64, w->spec.groups);
  if (*norm == 'b') w->spec.several_rows = true;
  if (*norm == 'b' && one_in(w->d, 5)) put(w, ", training = false");
  if (strcmp(norm, "l2_norm") == 0 && one_in(w->d, 2)) put(w, ", clamp = true");
  const char *affine = PICK(w->d, affines);
  put(w, ", affine = %s", affine);
  if (strcmp(affine, "false") != 0 && one_in(w->d, 4)) put(w, ", zero_centered = true");
  put_pattern(w, "$O },\n");
}

// With up to two other steps before each.
static void put_reductions(writer *w, int64_t count) {
  while (count > 0) {
    put_steps(w, roll(w->d, 0, count > 1 ? 1 : 2));
    const char *pattern = one_in(w->d, 2) ? NULL : PICK(w->d, reductions);
    if (!pattern || *pattern - '0' > count) {
      put_norm(w);
      count--;
      continue;
    }
    put(w, "  function(x) return");
    put_pattern(w, pattern + 1);
    put(w, " end,\n");
    count -= *pattern - '0';
  }
}

static int64_t draw_any_width(dice *d, const drawn_spec *spec) {
  int64_t groups = spec->groups;
  // Rows that fill a block's threads exactly, outgrow their registers, or outgrow shared memory.
  switch (spec->wide_rows ? roll(d, 0, 6) : -1) {
  case 0: return groups * ((INT64_C(256) << roll(d, 0, 6)) / groups);
  case 1: return groups * 8 * (roll(d, 1100, 2048) / groups);
  case 2: return groups * (roll(d, 16385, 33000) / groups);
  default: break;
  }
  switch (roll(d, 0, 7)) {
  case 0: return groups * roll(d, 1, 4);
  case 1: return groups * 16 * roll(d, 1, 8);
  case 2: return groups * (roll(d, 300, 1100) / groups);
  case 3: return groups * (roll(d, 1100, 9000) / groups);
  case 4: return groups * roll(d, 5, 17);
  default: return groups * roll(d, 2, 2 + 130 / groups);
  }
}

int64_t draw_width(dice *d, const drawn_spec *spec) {
  int64_t members = draw_any_width(d, spec) / spec->groups;
  if (members < spec->least_members) members = spec->least_members;
  return spec->groups * ((members + spec->multiple - 1) & -spec->multiple);
}

drawn_spec draw_spec(dice *d, nf_device device) {
  static const int64_t group_counts[] = {1, 2, 3, 4, 7, 32}, dims[] = {2, 6, 32, 64};
  static const int64_t reduction_counts[] = {0, 1, 1, 1, 2, 2, 3, 3};
  writer w = {.d = d, .spec.wide_rows = device == NF_CUDA && !one_in(d, 3)};
  bool channels_first = device == NF_CUDA ? !w.spec.wide_rows : one_in(d, 2);
  int64_t reduction_count = PICK(d, reduction_counts);
  w.grouped = one_in(d, 2);
  w.spec.groups = w.grouped ? PICK(d, group_counts) : 1;
  w.swaps = one_in(d, 5);
  bool rotates = !channels_first && one_in(d, 5), quantizes = one_in(d, 6);
  int64_t quantization = roll(d, 0, (channels_first ? WITHOUT_BLOCKS : COUNT(quantizations)) - 1);
  w.spec.multiple = quantizes ? quantizations[quantization].block : 1;
  w.spec.least_members = w.swaps || rotates ? PICK(d, dims) : reduction_count ? 2 : 1;
  if ((w.swaps || rotates) && w.spec.multiple == 1) w.spec.multiple = 2;
  w.spec.least_positions = reduction_count && quantizes ? 2 : 1;
  w.spec.channels = draw_width(d, &w.spec);
  w.spec.any_width = !one_in(d, 3);

  put(&w, "kernel 'drawn' {\n  dtype = '%s', ", PICK(d, dtypes));
  put(&w, "layout = 'channels_%s',", channels_first ? "first" : "last");
  if (w.grouped) put(&w, " groups = %" PRId64 ",", w.spec.groups);
  if (!w.spec.any_width) put(&w, " channels = %" PRId64 ",", w.spec.channels);
  if (!quantizes && one_in(d, 4)) put_pattern(&w, " out_dtype = $D,");
  if (one_in(d, 3)) put(&w, " param_dtype = '%s',", PICK(d, stored_dtypes));
  if (one_in(d, 6)) put(&w, " round_params = true,");
  if (!quantizes && !one_in(d, 8)) put(&w, " backward = true,");
  // Most of CUDA's choices change the order of a sum.
  if (one_in(d, device == NF_CUDA ? 2 : 3)) put(&w, " invariant = false,");
  put(&w, "\n");
  if (one_in(d, 8)) put_pattern(&w, "  glu($A),\n");
  put_reductions(&w, reduction_count);
  if (rotates) put_pattern(&w, "  "), put_pattern(&w, PICK(d, ropes)), put(&w, ",\n");
  put_steps(&w, roll(d, 0, reduction_count ? 2 : 5));
  if (quantizes) put(&w, "  quantize { %s },\n", quantizations[quantization].options);
  put(&w, "}\n");
  return w.spec;
}

// ---- Shapes

enum { LEAST_ROWS = 6 }; // that the largest shape may have, however wide they are

static int64_t within(int64_t value, int64_t most) {
  return value <= most ? value : most > 1 ? most : 1;
}

void draw_shape(dice *d, shape_kind kind, int64_t most_elements, nf_trial_options *options) {
  int64_t most_rows = most_elements / (options->channels ? options->channels : 1);
  if (most_rows < LEAST_ROWS) most_rows = LEAST_ROWS;
  int64_t samples = roll(d, 1, 3), positions = roll(d, 1, 4), budget = most_rows / 8;
  switch (kind) {
  case SHAPE_RAGGED: positions = roll(d, 5, 70); break;
  case SHAPE_ONE_POSITION:
    positions = 1;
    samples = within(roll(d, 1, 200), budget);
    break;
  case SHAPE_EMPTY:
    options->samples = samples;
    options->positions = positions;
    *(one_in(d, 2) ? &options->samples : &options->positions) = 0;
    return;
  case SHAPE_SEVERAL_TILES:
    positions = one_in(d, 2) ? 64 * roll(d, 2, 10) : roll(d, 257, 9000);
    budget = most_rows / 4;
    break;
  case SHAPE_SEVERAL_CHUNKS:
    budget = roll(d, most_rows / 3, most_rows);
    positions = one_in(d, 3) ? roll(d, 1, 40) : budget;
    if (positions < budget) samples = budget / positions;
    break;
  default: break;
  }
  options->samples = samples;
  options->positions = within(positions, budget / samples);
}
