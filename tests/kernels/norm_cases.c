// The list of plain norms, and their specs.
#include "norm_cases.h"

#define LAST "channels_last"
#define FIRST "channels_first"
#define BOTH_LAYOUTS(name, grouped, dtype)                                                         \
  {name, grouped, LAST, dtype}, { name, grouped, FIRST, dtype }

const norm_case norm_cases[NORM_CASES] = {
    BOTH_LAYOUTS("layer_norm", false, "f32"),  BOTH_LAYOUTS("rms_norm", false, "f32"),
    BOTH_LAYOUTS("simple_norm", false, "f32"), BOTH_LAYOUTS("l2_norm", false, "f32"),
    BOTH_LAYOUTS("group_norm", true, "f32"),   BOTH_LAYOUTS("instance_norm", false, "f32"),
    BOTH_LAYOUTS("layer_norm", true, "f32"),   BOTH_LAYOUTS("rms_norm", true, "f32"),
    BOTH_LAYOUTS("layer_norm", false, "f16"),  BOTH_LAYOUTS("layer_norm", false, "bf16"),
    BOTH_LAYOUTS("rms_norm", false, "f16"),    BOTH_LAYOUTS("rms_norm", false, "bf16"),
    BOTH_LAYOUTS("group_norm", true, "f16"),   BOTH_LAYOUTS("group_norm", true, "bf16"),
    {"simple_norm", true, LAST, "bf16"},       {"l2_norm", true, FIRST, "f16"},
    {"instance_norm", false, LAST, "f16"},     {"instance_norm", false, FIRST, "bf16"},
};

const char *const compound_cases[COMPOUND_CASES] = {
    "backward = true, batch_norm()",
    "backward = true, layout = 'nchw', batch_norm(), softmax()",
    "backward = true, glu(relu), global_response_norm()",
    "dtype = 'bf16', backward = true, rms_norm { name = 'post' }, residual(), log_softmax()",
    "dtype = 'bf16', rms_norm { groups = 3, axes = 'member' }, rope { indexed = true }",
    "dtype = 'bf16', glu(silu), quantize { 'nvfp4', scale_layout = 'swizzled' }",
    "function(x) return x - reduce_max(x, 'sample', 'position') end, rms_norm(), quantize 'mxfp8'",
};

subject *open_norm(const norm_case *norm, const char *options) {
  return open_kernel(text("dtype = '%s', layout = '%s', backward = true, %s { %s%s }", norm->dtype,
                          norm->layout, norm->name,
                          norm->grouped ? text("groups = %d, ", NORM_GROUPS) : "", options));
}

bool is_centred(const norm_case *norm) {
  return strstr("layer_norm group_norm instance_norm", norm->name) != NULL;
}

const char *meaning_of(const norm_case *norm) {
  return text("%s times:gamma%s", norm->name, is_centred(norm) ? " add:beta" : "");
}

void make_neutral(subject *k) {
  if (has(k, "gamma")) fill(k, "gamma", 1);
  if (has(k, "beta")) fill(k, "beta", 0);
}

void fill_alternating(subject *k, double middle, double radius) {
  const int64_t *position = indices(k, NF_POSITIONS), *channel = indices(k, NF_CHANNELS);
  int64_t count = count_of(k, "x");
  double *x = doubles(count);
  for (int64_t i = 0; i < count; i++)
    x[i] = (position[i] + channel[i]) % 2 ? middle - radius : middle + radius;
  set(k, "x", x);
}
