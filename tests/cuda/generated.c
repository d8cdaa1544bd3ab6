// The quality of generated CUDA: what ptxas makes of it, and how often it moves its tensors.
#include <criterion/criterion.h>
#include <criterion/parameterized.h>
#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/planned.h"
#include "tests/support/census.h"
#include "tests/support/gpu.h"

#define COUNT(list) (sizeof(list) / sizeof *(list))
#define MUST(call) cr_assert_eq(call, NF_OK, "%s", error.message)

static const char *name_of(int direction) {
  return direction == NF_FORWARD ? "forward" : "backward";
}

// Criterion copies a parameter to another process, so it holds no pointer.
typedef struct {
  char file[48], kernel[48];
  int64_t channels; // 0: any
} spec_case;

static nf_spec *open_spec(const char *file) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, NF_SOURCE_DIR "/specs/%s", file);
  nf_spec *spec;
  nf_error error;
  MUST(nf_spec_open(&spec, path, NULL, &error));
  return spec;
}

static nf_kernel *kernel_named(nf_spec *spec, const char *name) {
  nf_kernel *kernel;
  nf_error error;
  MUST(nf_spec_kernel(spec, name, &kernel, &error));
  return kernel;
}

// ---- Registers

static void expect_no_local_memory(const nf_kernel *kernel, int64_t channels, int architecture) {
  for (int direction = NF_FORWARD; direction <= nf_kernel_signature(kernel)->backward;
       direction++) {
    compile_census census;
    nf_error error;
    MUST(count_resources(kernel, (nf_variant){(nf_direction)direction, channels}, architecture,
                         &census, &error));
    cr_assert_gt(census.kernel_count, 0, "ptxas reported no kernel");
    for (const nf_kernel_usage *each = census.kernels; each < census.kernels + census.kernel_count;
         each++)
      cr_expect(
          each->registers > 0 && !each->spill_stores && !each->spill_loads && !each->local_bytes,
          "%s: %d registers, %d bytes of spill stores, %d of spill loads, %d of stack", each->name,
          each->registers, each->spill_stores, each->spill_loads, each->local_bytes);
  }
}

static int64_t width_of(const nf_definition *kernel, int shape) {
  nf_trial_options options = {.channels = kernel->signature.channels};
  if (shape < kernel->shape_count)
    nf_trial_set_shape(&options, &kernel->signature, &kernel->shapes[shape]);
  return options.channels;
}

// Usually just at the widest.
static void expect_none_at_any_shape(const nf_kernel *kernel, int architecture) {
  const nf_definition *definition = nf_definition_of(kernel);
  bool all = getenv("NORMFORGE_TEST_FULL");
  int shapes = definition->shape_count ? definition->shape_count : 1;
  for (int shape = 0; shape < shapes; shape++) {
    int64_t width = width_of(definition, shape);
    bool wanted = true;
    for (int other = 0; other < shapes; other++)
      wanted &= width_of(definition, other) == width ? other >= shape
                                                     : all || width_of(definition, other) < width;
    if (wanted) expect_no_local_memory(kernel, width, architecture);
  }
}

static void expect_none_in_file(const char *file, int architecture) {
  need_nvrtc();
  nf_spec *spec = open_spec(file);
  for (int i = 0; nf_spec_kernel_at(spec, i); i++)
    expect_none_at_any_shape(nf_spec_kernel_at(spec, i), architecture);
  nf_spec_close(spec);
}

static void free_cases(struct criterion_test_params *cases) { cr_free(cases->params); }

static struct criterion_test_params list_files(void) {
  glob_t found = {0};
  glob(NF_SOURCE_DIR "/specs/*.lua", GLOB_NOCHECK, NULL, &found); // so that no match is a failure
  size_t count = found.gl_pathc;
  spec_case *cases = cr_calloc(count, sizeof *cases);
  for (size_t i = 0; i < count; i++)
    snprintf(cases[i].file, sizeof cases[i].file, "%s", strrchr(found.gl_pathv[i], '/') + 1);
  globfree(&found);
  return cr_make_param_array(spec_case, cases, count, free_cases);
}

ParameterizedTestParameters(generated, no_spec_spills_on_sm_80) { return list_files(); }

ParameterizedTest(const spec_case *each, generated, no_spec_spills_on_sm_80) {
  if (!getenv("NORMFORGE_TEST_FULL"))
    cr_skip_test("set NORMFORGE_TEST_FULL for all of specs/ on sm_80, and not a sample");
  expect_none_in_file(each->file, 80);
}

ParameterizedTestParameters(generated, no_spec_spills_on_sm_90) { return list_files(); }

ParameterizedTest(const spec_case *each, generated, no_spec_spills_on_sm_90) {
  expect_none_in_file(each->file, 90);
}

// The widths at which a block is largest, and its totals fill its registers.
Test(generated, wide_norms_do_not_spill) {
  need_nvrtc();
  nf_spec *spec = open_spec("norms.lua");
  for (int64_t width = 8192; width <= 16384; width += getenv("NORMFORGE_TEST_FULL") ? 2048 : 8192) {
    expect_no_local_memory(kernel_named(spec, "rms_norm_bf16"), width, 90);
    expect_no_local_memory(kernel_named(spec, "layer_norm_bf16"), width, 90);
  }
  nf_spec_close(spec);
}

// One for each way of dividing the work, and for each conversion that depends on the architecture.
static const struct {
  const char *file, *kernel;
} sample[] = {
    {"bert.lua", "bert_output"},
    {"llama.lua", "llama_add_norm_int8"},
    {"glu.lua", "swiglu"},
    {"convnext.lua", "convnext_norm"},
    {"stable_diffusion.lua", "unet_block"},
    {"stable_diffusion.lua", "unet_time_block"},
};

static int architectures[] = {75, 80, 89, 100, 120};

ParameterizedTestParameters(generated, a_sample_does_not_spill_on_other_architectures) {
  return cr_make_param_array(int, architectures, COUNT(architectures));
}

ParameterizedTest(const int *architecture, generated,
                  a_sample_does_not_spill_on_other_architectures) {
  need_nvrtc();
  const nf_nvrtc *nvrtc;
  nf_error error;
  MUST(nf_nvrtc_open(&nvrtc, 0, &error));
  if (nf_nvrtc_newest(nvrtc, *architecture) != *architecture)
    cr_skip_test("NVRTC %d.%d does not know sm_%d", nvrtc->major, nvrtc->minor, *architecture);
  // Usually the architectures share the sample out, and each takes a third.
  size_t turn = 0, step = getenv("NORMFORGE_TEST_FULL") ? 1 : 3;
  while (architectures[turn] != *architecture) turn++;
  for (size_t i = turn % step; i < COUNT(sample); i += step) {
    nf_spec *spec = open_spec(sample[i].file);
    expect_none_at_any_shape(kernel_named(spec, sample[i].kernel), *architecture);
    nf_spec_close(spec);
  }
}

// ---- Traffic

static nf_trial *open_trial(nf_spec *spec, const spec_case *each, int64_t positions, double drift) {
  prefer_standin();
  need_gpu();
  nf_trial_options options = {2, positions, each->channels, .drift = drift, .device = NF_CUDA};
  nf_trial *trial;
  nf_error error;
  MUST(nf_trial_open(&trial, kernel_named(spec, each->kernel), &options, &error));
  return trial;
}

ParameterizedTestParameters(generated, row_norms_move_each_tensor_once) {
  static spec_case cases[] = {
      {"norms.lua", "layer_norm_f32", 64},
      {"norms.lua", "layer_norm_f32", 768},
      {"norms.lua", "layer_norm_f32", 16384},
      {"norms.lua", "layer_norm_bf16", 4096},
      {"norms.lua", "layer_norm_bf16", 16384},
      {"norms.lua", "rms_norm_f16", 12288},
      {"bert.lua", "bert_output", 768},
      {"llama.lua", "llama_add_norm", 16384},
      {"llama.lua", "llama_add_norm_int8", 16384},
      {"mamba2.lua", "mamba2_gated_norm", 5120},
      {"qwen3.lua", "qwen3_q_norm", 4096},
  };
  return cr_make_param_array(spec_case, cases, COUNT(cases));
}

// The first sample's rows are far off centre, so that summing them again is counted too.
ParameterizedTest(const spec_case *each, generated, row_norms_move_each_tensor_once) {
  nf_spec *spec = open_spec(each->file);
  nf_trial *trial = open_trial(spec, each, 3, 100);
  for (int direction = NF_FORWARD; direction <= nf_kernel_signature(trial->kernel)->backward;
       direction++) {
    run_census census;
    nf_error error;
    MUST(count_traffic(trial, (nf_direction)direction, &census, &error));
    double ratio = census.full / census.minimum;
    cr_expect(ratio >= 1 && ratio <= 1.05, "%s %s at width %" PRId64 " moves %.3f of the minimum",
              each->kernel, name_of(direction), each->channels, ratio);
  }
  nf_trial_close(trial);
  nf_spec_close(spec);
}

ParameterizedTestParameters(generated, split_group_norm_reads_its_input_twice) {
  static spec_case cases[] = {
      {"stable_diffusion.lua", "unet_block", 128}, {"stable_diffusion.lua", "unet_block", 320},
      {"stable_diffusion.lua", "vae_block", 128},  {"stable_diffusion.lua", "vae_block", 320},
      {"stable_diffusion.lua", "vae_block", 1280},
  };
  return cr_make_param_array(spec_case, cases, COUNT(cases));
}

ParameterizedTest(const spec_case *each, generated, split_group_norm_reads_its_input_twice) {
  nf_spec *spec = open_spec(each->file);
  nf_trial *trial = open_trial(spec, each, 400000 / each->channels / 8 * 8, 0);
  int x = nf_kernel_slot(trial->kernel, "x");
  for (int direction = NF_FORWARD; direction <= nf_kernel_signature(trial->kernel)->backward;
       direction++) {
    cr_assert_gt(nf_planned_of(&trial->plans[direction])->geometry.cuts[NF_POSITION], 1,
                 "the positions are not split");
    run_census census;
    nf_error error;
    MUST(count_traffic(trial, (nf_direction)direction, &census, &error));
    double reads = census.loaded[x] / (double)trial->regions[x].bytes;
    cr_expect(reads == 2, "%s %s at width %" PRId64 " reads x %.3f times", each->kernel,
              name_of(direction), each->channels, reads);
  }
  nf_trial_close(trial);
  nf_spec_close(spec);
}

static run_census census_of(const spec_case *each, int64_t positions, nf_direction direction) {
  nf_spec *spec = open_spec(each->file);
  nf_trial *trial = open_trial(spec, each, positions, 0);
  run_census census;
  nf_error error;
  if (direction == NF_BACKWARD) MUST(nf_trial_run(trial, NF_FORWARD, &error));
  MUST(count_traffic(trial, direction, &census, &error));
  nf_trial_close(trial);
  nf_spec_close(spec);
  return census;
}

Test(generated, misaligned_planes_move_in_wide_accesses) {
  run_census census =
      census_of(&(spec_case){"stable_diffusion.lua", "unet_block", 32}, 4095, NF_FORWARD);
  cr_expect_gt(census.wide, 0.98 * census.accessed);
}

// Two chunks, each of which writes a line of f32 for gamma and for beta, that the fold reads.
Test(generated, a_chunk_leaves_one_dense_line_of_partial_sums) {
  run_census census = census_of(&(spec_case){"norms.lua", "layer_norm_f32", 64}, 4, NF_BACKWARD);
  cr_expect_eq(census.workspace, sizeof(float) * 64 * 2 * 2 * 2);
}
