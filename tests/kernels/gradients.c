// Every affine mode and every step, forward and backward, against the reference and against finite
// differences; absent tensors, accumulation, and what backward reads.
#include "norm_cases.h"

static const shape usual = {5, 19, NORM_WIDTH};

static void expect_gradients(subject *k, const char *meaning) {
  resize(k, usual);
  expect_both(k, meaning);
  resize(k, (shape){3, 3, NORM_WIDTH});
  expect_finite_differences(k, meaning);
}

KERNEL_TEST(gradients, of_every_norm) {
  for (const norm_case *norm = norm_cases; norm < norm_cases + F32_NORM_CASES; norm++)
    expect_gradients(open_norm(norm, ""), meaning_of(norm));
}

// The cases come in pairs of layouts, and each mode takes them by turns.
static const norm_case *in_one_layout(int pair, int turn) {
  return &norm_cases[2 * pair + (pair + turn) % 2];
}

KERNEL_TEST(gradients, without_affine) {
  for (int pair = 0; pair < 6; pair++) {
    const norm_case *norm = in_one_layout(pair, 0);
    subject *k = open_norm(norm, "affine = false");
    cr_expect(!has(k, "gamma") && !has(k, "beta"));
    expect_gradients(k, norm->name);
  }
}

KERNEL_TEST(gradients, with_scale_only) {
  for (int pair = 0; pair < 6; pair++) {
    const norm_case *norm = in_one_layout(pair, 1);
    subject *k = open_norm(norm, "affine = 'scale'");
    cr_expect(!has(k, "beta"));
    expect_gradients(k, text("%s times:gamma", norm->name));
  }
}

KERNEL_TEST(gradients, zero_centered) {
  for (int pair = 0; pair < 6; pair++) {
    const norm_case *norm = in_one_layout(pair, 1);
    expect_gradients(open_norm(norm, "zero_centered = true"),
                     text("%s times1p:gamma%s", norm->name, is_centred(norm) ? " add:beta" : ""));
  }
}

// ---- Fusions

static subject *open_fusion(const char *body) {
  subject *k = open_kernel(text("backward = true, %s", body));
  if (has(k, "seed")) set_counter(k, "seed", 7);
  return k;
}

#define FUSION(name, body, meaning)                                                                \
  KERNEL_TEST(gradients, name) { expect_gradients(open_fusion(body), meaning); }

// These are names that the generator gives to values of its own.
FUSION(tensors_named_like_values,
       "scale 'g', scale 't1', scale 't2', bias 'draw', rms_norm(), dropout(0.25)",
       "times:g times:t1 times:t2 add:draw rms_norm times:gamma dropout:p")

// The sum of a row's gradients is beyond f32, though their mean is not.
KERNEL_TEST(gradients, of_huge_size) {
  subject *k = open_kernel("backward = true, channels = 4096, layer_norm { affine = false }");
  resize(k, (shape){2, 1, 4096});
  fill_random(k, "grad_y", 1e36, 5e35);
  expect_both(k, "layer_norm");
}

// With roundings inside, which have no finite differences.
#define ROUNDED_FUSION(name, body, meaning)                                                        \
  KERNEL_TEST(gradients, name) {                                                                   \
    subject *k = open_fusion(body);                                                                \
    resize_clear_of_ties(k, (shape){2, 5, NORM_WIDTH}, meaning);                                   \
    expect_both(k, meaning);                                                                       \
  }

#define ADD_NORM "bias(), dropout(0.25), residual(), output 'sum', layer_norm()"
#define ADD_NORM_MEANING                                                                           \
  "add:bias dropout:p add:residual output:sum layer_norm times:gamma add:beta"

FUSION(add_norm, ADD_NORM, ADD_NORM_MEANING)
FUSION(convnext,
       "layout = 'channels_first', scale(), drop_path(0.4), residual(), layer_norm(), gelu()",
       "times:scale drop_path:p add:residual layer_norm times:gamma add:beta gelu")
FUSION(modulate, "layer_norm { affine = false }, output 'plain', modulate()",
       "layer_norm output:plain times1p:mod_scale add:mod_shift")
FUSION(gated_groups, "gate(silu), rms_norm { groups = 4 }", "gate:silu rms_norm times:gamma")
FUSION(gamma_shared_by_heads,
       "rms_norm { groups = 4, axes = { 'member' } }, scale { axes = { 'group' } }, "
       "bias { axes = { 'position' } }",
       "rms_norm times:gamma times:scale add:bias")
FUSION(time_embedding, "bias { axes = { 'sample', 'channel' } }, group_norm(4), silu()",
       "add:bias group_norm times:gamma add:beta silu")
FUSION(
    modulated_planes,
    "layout = 'channels_first', residual(), group_norm(4), modulate(), gate(gelu_tanh)",
    "add:residual group_norm times:gamma add:beta times1p:mod_scale add:mod_shift gate:gelu_tanh")
// Their gradients are one and the same sum.
FUSION(two_biases, "bias(), bias { name = 'shift' }, rms_norm()",
       "add:bias add:shift rms_norm times:gamma")
FUSION(no_norm, "bias(), clamp(-1, 2), mish(), dropout(0.5)", "add:bias clamp mish dropout:p")

ROUNDED_FUSION(
    f32_stream,
    "dtype = 'bf16', residual { dtype = 'f32' }, output { 'sum', dtype = 'f32' }, rms_norm()",
    "add:residual output:sum rms_norm times:gamma")
ROUNDED_FUSION(round_params,
               "dtype = 'bf16', param_dtype = 'f32', out_dtype = 'f32', "
               "round_params = true, layer_norm()",
               "round_params layer_norm times:gamma add:beta")
ROUNDED_FUSION(fp8_parameters,
               "dtype = 'f16', param_dtype = 'f8e4m3', bias { dtype = 'f8e5m2' }, layer_norm()",
               "add:bias layer_norm times:gamma add:beta")
ROUNDED_FUSION(fp8_parameters_in_planes,
               "layout = 'channels_first', out_dtype = 'bf16', param_dtype = 'f8e5m2', "
               "bias { dtype = 'f8e4m3' }, instance_norm(), scale()",
               "add:bias instance_norm times:gamma add:beta times:scale")
ROUNDED_FUSION(rounded_stream,
               "dtype = 'bf16', param_dtype = 'f32', residual(), output 'sum', "
               "layer_norm { affine = false }, round(), scale()",
               "add:residual output:sum layer_norm round times:scale")

// ---- Absent tensors and accumulation

KERNEL_TEST(gradients, every_mix_of_absent_tensors) {
  static const char *const names[] = {"gamma", "beta", "grad_gamma", "grad_beta", "grad_x"};
  for (int absent = 0; absent < 1 << COUNT(names); absent++) {
    if (absent & 3 & ~(absent >> 2)) continue; // no gradient without its tensor
    subject *k = open_norm(&norm_cases[0], "");
    k->note = text("absent %#x", absent);
    for (int i = 0; i < COUNT(names); i++) set_flags(k, names[i], absent >> i & 1 ? NF_ABSENT : 0);
    resize(k, usual);
    expect_both(k, meaning_of(&norm_cases[0]));
    nf_plan plan = plan_of(k, NF_BACKWARD);
    for (int i = 2; i < COUNT(names); i++)
      cr_expect_eq(nf_plan_writes(&plan, nf_kernel_slot(k->kernel, names[i])), !(absent >> i & 1));
  }
}

// `names` is separated by spaces.
static subject *with_flags(subject *k, const char *names, unsigned flags) {
  char name[64];
  for (int length; sscanf(names, "%63s%n", name, &length) == 1; names += length)
    set_flags(k, name, flags);
  resize(k, usual);
  return k;
}

KERNEL_TEST(gradients, absent_tensors_elsewhere) {
  for (const norm_case *norm = norm_cases; norm < norm_cases + F32_NORM_CASES; norm++)
    if (strcmp(norm->name, "group_norm") == 0) {
      expect_both(with_flags(open_norm(norm, ""), "gamma grad_gamma", NF_ABSENT), meaning_of(norm));
      expect_both(with_flags(open_norm(norm, ""), "grad_x grad_beta", NF_ABSENT), meaning_of(norm));
    }
  expect_both(with_flags(open_norm(&norm_cases[2], "zero_centered = true"), "gamma", NF_ABSENT),
              "rms_norm");
  expect_both(with_flags(open_fusion(ADD_NORM), "bias sum grad_sum", NF_ABSENT), ADD_NORM_MEANING);
  expect_both(with_flags(open_fusion(ADD_NORM), "grad_y", NF_ABSENT), ADD_NORM_MEANING);
}

KERNEL_TEST(gradients, accumulate_in_f32) {
  for (const norm_case *norm = norm_cases; norm < norm_cases + NORM_CASES; norm++) {
    if (strcmp(norm->dtype, "bf16") != 0 || !is_centred(norm)) continue;
    subject *k = with_flags(open_norm(norm, ""), "grad_gamma", NF_ACCUMULATE);
    expect_both(k, meaning_of(norm));
    k->threads = 2;
    resize(k, (shape){3, scaled(1001), NORM_WIDTH});
    expect_both(k, meaning_of(norm));
    resize(k, (shape){0, 1, NORM_WIDTH});
    fill(k, "grad_gamma", 0.3F);
    run_both(k);
    expect_values(k, "grad_gamma", LIST(0.3F), 0);
  }
}

// ---- What backward costs

static void expect_reads(subject *k, const char *wanted) {
  nf_plan plan = plan_of(k, NF_BACKWARD);
  const char *names = "";
  for (int slot = 0; slot < k->signature->slot_count; slot++)
    if (nf_plan_reads(&plan, slot) && k->signature->slots[slot].role != NF_SCALAR)
      names = text("%s%s%s", names, *names ? " " : "", k->signature->slots[slot].name);
  if (strcmp(names, wanted) != 0) FAIL(k, "backward reads '%s', not '%s'", names, wanted);
}

KERNEL_TEST(gradients, backward_prefers_an_output_to_its_inputs) {
  expect_reads(with_flags(open_fusion(ADD_NORM), "", 0), "sum mean rstd gamma grad_sum grad_y");
  expect_reads(with_flags(open_fusion(ADD_NORM), "bias sum grad_sum", NF_ABSENT),
               "x residual mean rstd gamma grad_y");
}

KERNEL_TEST(gradients, unwanted_ones_cost_nothing) {
  expect_reads(with_flags(open_norm(&norm_cases[0], ""), "grad_x grad_gamma", NF_ABSENT), "grad_y");
  expect_reads(with_flags(open_norm(&norm_cases[0], ""), "grad_x", NF_ABSENT),
               "x mean rstd grad_y");

  subject *all = open_norm(&norm_cases[0], "");
  subject *only_x = with_flags(open_norm(&norm_cases[0], ""), "grad_gamma grad_beta", NF_ABSENT);
  only_x->extent[NF_SAMPLE] = 100000;
  memcpy(all->extent, only_x->extent, sizeof all->extent);
  nf_plan full = plan_of(all, NF_BACKWARD), lean = plan_of(only_x, NF_BACKWARD);
  cr_expect_lt(nf_plan_workspace_bytes(&lean), nf_plan_workspace_bytes(&full));
  cr_expect_eq(nf_plan_phases(&lean), 1);
}

// Plans only, so no tensor of these sizes is made.
KERNEL_TEST(gradients, workspace_is_bounded_in_the_row_count) {
  for (const norm_case *norm = norm_cases; norm < norm_cases + F32_NORM_CASES; norm++) {
    if (!(group_axes(norm->name) & NF_POSITIONS)) continue;
    subject *k = open_norm(norm, "");
    k->threads = 7;
    for (int variant = 0; variant < 4; variant++) {
      size_t bytes[2];
      resize(k, (shape){1, 1, NORM_WIDTH});
      for (int i = 0; i < 2; i++) {
        k->extent[variant / 2 ? NF_POSITION : NF_SAMPLE] = INT64_C(1) << (i ? 40 : 24);
        nf_plan plan = plan_of(k, variant % 2);
        bytes[i] = nf_plan_workspace_bytes(&plan);
      }
      if (bytes[1] > bytes[0]) FAIL(k, "workspace grew from %zu to %zu", bytes[0], bytes[1]);
    }
  }
}
