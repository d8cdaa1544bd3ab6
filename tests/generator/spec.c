// What a spec means: its slots, the many ways to write one thing, and the same result on every run.
#include <ctype.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

#include "generator/embedded.h"
#include "generator/graph/dtype.h"
#include "runtime/os/files.h"
#include "spec_support.h"

// Each as name:dtype:axes, with the axes as letters.
static const char *slots_of(const char *spec) {
  static char text[2048];
  const nf_signature *kernel = &spec_kernel(spec)->signature;
  char *end = text;
  for (const nf_slot *slot = kernel->slots; slot < kernel->slots + kernel->slot_count; slot++) {
    end += sprintf(end, "%s%s:%s:", end == text ? "" : " ", slot->name, nf_dtype_name(slot->dtype));
    for (int axis = 0; axis < NF_AXIS_COUNT; axis++)
      if (slot->axes >> axis & 1) *end++ = "spgm"[axis];
    *end = '\0';
  }
  return text;
}

Test(spec, slots_in_order_of_use) {
  cr_assert_str_eq(
      slots_of(KERNEL(
          "dtype = 'bf16', out_dtype = 'f16', param_dtype = 'f32', dropout, residual, layer_norm")),
      "x:bf16:spgm seed:u64: offset:u64: p:f32: residual:bf16:spgm mean:f32:sp rstd:f32:sp "
      "eps:f32: gamma:f32:gm beta:f32:gm y:f16:spgm");
}

Test(spec, gradients_follow_their_tensors) {
  cr_assert_str_eq(
      slots_of(KERNEL("backward = true, dtype = 'f16', scale { dtype = 'f8e4m3' }, output 'sum'")),
      "x:f16:spgm scale:f8e4m3:gm sum:f16:spgm y:f16:spgm grad_x:f16:spgm grad_scale:f32:gm "
      "grad_sum:f16:spgm grad_y:f16:spgm");
}

Test(spec, dtypes_of_single_inputs) {
  cr_assert_str_eq(
      slots_of(KERNEL("param_dtype = 'bf16', dtypes = { residual = 'half', bias = 'f8e5m2', own = "
                      "'f16' }, residual, bias, scale, scale { 'own', dtype = 'f32' }")),
      "x:f32:spgm residual:f16:spgm bias:f8e5m2:gm scale:bf16:gm own:f32:gm y:f32:spgm");
}

Test(spec, own_tensors_and_scalars) {
  cr_assert_str_eq(slots_of(STEP("return input('a', 'sample', 'channel', { dtype = 'half' }) * "
                                 "input 'b' + input 'b' * scalar('c', 2)")),
                   "x:f32:spgm a:f16:sgm b:f32: c:f32: y:f32:spgm");
}

Test(spec, settings) {
  const nf_definition *kernel = spec_kernel("\n" KERNEL(
      "layout = 'NCHW', channels = 12.0, invariant = false, shapes = { 2, 12, 5 }, group_norm(3)"));
  cr_expect(kernel->signature.layout == NF_CHANNELS_FIRST && !kernel->invariant &&
            kernel->line == 2);
  cr_expect(kernel->signature.channels == 12 && kernel->signature.groups == 3);
  cr_expect(kernel->shape_count == 1 && kernel->shapes->rank == 3 &&
            kernel->shapes->extent[2] == 5);
}

// ---- Specs as people save and type them

#define SAME(name, plain, other)                                                                   \
  Test(spec, name) { cr_assert(strcmp(spec_source(plain), spec_source(other)) == 0); }

SAME(byte_order_mark, KERNEL("relu()"), "\xef\xbb\xbf" KERNEL("relu()"))
SAME(crlf, KERNEL("relu()"), "-- é\r\nkernel 'k' {\r\n\trelu(); -- why\r\n}\r\n")
SAME(no_parentheses, KERNEL("bias(), layer_norm {}, gelu()"), KERNEL("bias, layer_norm, gelu"))
SAME(positional_options, KERNEL("dropout { p = 0.25 }, group_norm { groups = 4, eps = 1 }"),
     KERNEL("dropout(0.25), group_norm(4, { eps = 1 })"))
SAME(body_as_argument, KERNEL("relu"), "kernel('k', { relu })")
SAME(global_with_a_settings_name, KERNEL("channels = 8"),
     "channels = 8 " KERNEL("channels = channels"))
SAME(configuring_copies, KERNEL("rms_norm"), "local _ = rms_norm { eps = 1 } " KERNEL("rms_norm"))
SAME(math_on_traced_values, STEP("return max(exp(x), 0) + tanh(x)"),
     STEP("return math.max(math.exp(x), 0) + math.tanh(x)"))
SAME(maths_on_numbers, STEP("return x * 3"), STEP("return gt(2, 1) and x * sqrt(9)"))
SAME(swapped_comparison, STEP("return where(lt(1, x) | le(2, -x), x, 0)"),
     STEP("return where(gt(x, 1) | ge(-x, 2), x, 0)"))

Test(spec, spellings_of_dtypes) {
  static const struct {
    const char *text;
    nf_dtype dtype;
  } spellings[] = {{"BF16", NF_BF16},   {"bfloat16", NF_BF16}, {"torch.bfloat16", NF_BF16},
                   {"float16", NF_F16}, {"half", NF_F16},      {"FP16", NF_F16},
                   {"float32", NF_F32}, {"float", NF_F32}};
  for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++) {
    const char *text = spec_repeated("kernel 'k' { dtype = '", spellings[i].text, 1, "' }");
    cr_expect_eq(spec_kernel(text)->signature.slots[0].dtype, spellings[i].dtype, "%s", text);
  }
}

// ---- The same on every run

Test(spec, pairs_is_sorted) {
  spec_expect_refusal("local s = '' for k in pairs { q = 1, B = 1, a = 1, z = 1, [10] = 1, [9] = 1 "
                      "} do s = s .. k end error(s)",
                      1, "910Baqz");
}

Test(spec, sort_keeps_equal_items_in_order) {
  spec_kernel(
      "local t = {} for i = 1, 500 do t[i] = i end\n"
      "table.sort(t, function(a, b) return a % 2 < b % 2 end)\n"
      "for i = 1, 250 do assert(t[i] == 2 * i and t[250 + i] == 2 * i - 1) end kernel 'k' {}");
}

Test(spec, shows_no_address) {
  spec_expect_refusal(STEP("error(tostring({}) .. (', %s, %s, %s'):format(type, relu, x))"), 3,
                      "a table, a function, a step, a traced value");
}

// German has a decimal comma, and sorts "a" before "B". It is compiled from the system's sources.
Test(spec, locale_changes_no_byte) {
  const char *text =
      "for name in pairs { a = 1, B = 1 } do kernel(name) { rms_norm { eps = 2.5e-6 }, gelu_tanh,\n"
      "function(x) return x * tonumber '0.75' + ('%.1f' .. 0.5):format(1):byte(2) end } end";
  const char *plain = spec_source(text);
  char folder[] = "/tmp/normforge-locale-XXXXXX", command[128];
  cr_assert(mkdtemp(folder));
  snprintf(command, sizeof command, "localedef -i de_DE -f ISO-8859-1 %s/de_DE 2>/dev/null",
           folder);
  if (system(command) == 0) setenv("LOCPATH", folder, 1);
  bool found = setlocale(LC_ALL, "de_DE") || setlocale(LC_ALL, "de_DE.UTF-8");
  nf_remove_tree(folder);
  if (!found) cr_skip_test("no German locale; install the package locales");
  cr_expect(strcmp(spec_source(text), plain) == 0);
  cr_expect_str_eq(localeconv()->decimal_point, ",", "the host's locale was not put back");
}

Test(spec, a_declared_function_gives_its_step_and_its_value_a_name) {
  const char *text = "local function twice(x) return x + x end\n"
                     "function a(x) return x end kernel 'j' { function(x) return -x end }\n"
                     "kernel 'k' { twice, function(x) return x * x end }";
  cr_expect_str_eq(spec_kernel(text)->steps, "function");
  cr_expect_str_eq(spec_kernel(text)->next->steps, "twice, function");
  cr_expect(strstr(spec_source(text), "const vec twice_out = v_add(x_in, x_in);"));
}

// ---- Layout

Test(spec, long_lines_of_source_are_broken) {
  const char *source = spec_source(
      KERNEL("backward = true, layout = 'channels_first', dropout(), group_norm(4), gate(gelu), "
             "scale 'a_tensor_with_a_rather_long_name'"));
  for (; *source; source = strchr(source, '\n') + 1)
    cr_expect_leq(strcspn(source, "\n"), 100, "%.200s", source);
}

// ---- A new fusion is no code at all

static bool has_word(const char *text, const char *word) {
  size_t length = strlen(word);
  for (const char *at = text; (at = strcasestr(at, word)); at++)
    if ((at == text || !isalpha((unsigned char)at[-1])) && !isalpha((unsigned char)at[length]))
      return true;
  return false;
}

Test(spec, no_template_names_a_fusion_or_an_activation) {
  static const char *const words[] = {
      "relu",     "gelu",       "silu",          "swish",   "mish",       "elu",       "selu",
      "smelu",    "softplus",   "glu",           "swiglu",  "geglu",      "residual",  "drop_path",
      "modulate", "adaln",      "gate",          "gamma",   "layer_norm", "layernorm", "rms_norm",
      "rmsnorm",  "group_norm", "instance_norm", "quantize"};
  int templates = 0;
  for (const nf_file *file = nf_embedded_files; file->name; file++) {
    if (strstr(file->name, ".lua") || strchr(file->name, '/')) continue;
    templates++;
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
      cr_expect(!has_word(file->text, words[i]), "%s names %s", file->name, words[i]);
  }
  cr_assert_gt(templates, 10);
}
