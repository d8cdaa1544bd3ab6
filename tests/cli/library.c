// Every kernel in specs/ gives right results, and generated source suits other compilers.
#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "generator/spec/import_c.h"
#include "program.h"
#include "runtime/tune/trial.h"
#include "tests/support/gpu.h"

TestSuite(library, .init = enter_folder, .fini = leave_folder);

static bool has_libclang(void) { return nf_libclang_describe((char[512]){0}, 512); }

// The kernel's first shape with its own width, but few samples and positions.
static void check_reduced(const char *path, const nf_definition *kernel, const char *target) {
  nf_trial_options shape = {.samples = 2, .positions = 19, .channels = 64};
  if (kernel->shape_count) nf_trial_set_shape(&shape, &kernel->signature, kernel->shapes);
  int64_t positions = shape.positions == 1 ? 1 : shape.channels > 1024 ? 3 : 37;
  bool last = kernel->signature.layout == NF_CHANNELS_LAST;
  char command[PATH_MAX + 256];
  snprintf(command, sizeof command,
           "$NF check '%s' --kernel %s --target %s --shape 3x%" PRId64 "x%" PRId64, path,
           kernel->signature.name, target, last ? positions : shape.channels,
           last ? shape.channels : positions);
  outcome result = shell(command);
  cr_expect(result.status == 0 && count_of(result.out, "ok ") == 1 + kernel->signature.backward,
            "%s\n%s%s", command, result.out, result.err);
}

static void check_library(const char *target) {
  glob_t files;
  cr_assert_eq(glob(NF_SOURCE_DIR "/specs/*.lua", 0, NULL, &files), 0);
  for (char **path = files.gl_pathv; *path; path++) {
    nf_spec *spec;
    nf_error error;
    if (nf_spec_open(&spec, *path, NULL, &error))
      cr_expect(!has_libclang() && count_of(error.message, "needs libclang"), "%s", error.message);
    for (int i = 0; nf_spec_kernel_at(spec, i); i++)
      check_reduced(*path, nf_definition_of(nf_spec_kernel_at(spec, i)), target);
    nf_spec_close(spec);
  }
  globfree(&files);
}

Test(library, passes_check_on_native) { check_library("native"); }

Test(library, passes_check_on_scalar) {
  skip_unless(getenv("NORMFORGE_TEST_FULL"), "set NORMFORGE_TEST_FULL for all of specs/ on scalar");
  check_library("scalar");
}

// ---- Other compilers

// Writes the source of every spec into out/.
static void generate_library(const char *target) {
  setenv("TARGET", target, 1);
  setenv("LEFT_OUT", has_libclang() ? "" : "c_function", 1);
  expect_exit(0, "for spec in \"$SPECS\"/*.lua; do\n"
                 "  [ -n \"$LEFT_OUT\" ] && grep -q \"$LEFT_OUT\" \"$spec\" || $NF gen \"$spec\" "
                 "-o out --target $TARGET\n"
                 "done");
}

// Some warnings come only from the optimiser, which is too slow to run on every file.
static void expect_no_warnings(const char *compiler, const char *target, const char *flags) {
  setenv("COMPILER", compiler, 1);
  setenv("FLAGS", flags, 1);
  skip_unless(shell("$COMPILER $FLAGS -c -xc /dev/null").status == 0,
              "no such compiler for this target");
  generate_library(target);
  expect_exit(0, "cd out; $COMPILER -std=c11 -Wall -Wextra -Werror $FLAGS -fsyntax-only *.c\n"
                 "$COMPILER -std=c11 -Wall -Wextra -Werror $FLAGS -O2 -c bert_output_*.c");
}

#define AVX2_FLAGS "-mavx2 -mfma -mf16c -Werror"

Test(library, gcc_scalar) { expect_no_warnings("gcc", "scalar", ""); }
Test(library, gcc_avx2) { expect_no_warnings("gcc", "avx2", AVX2_FLAGS); }
Test(library, clang_scalar) { expect_no_warnings("clang", "scalar", ""); }
Test(library, clang_avx2) { expect_no_warnings("clang", "avx2", AVX2_FLAGS); }

#define AVX512_FLAGS "-mavx512f -mavx512bw -mavx512dq -mavx512vl -Werror"

Test(library, gcc_avx512) { expect_no_warnings("gcc", "avx512", AVX512_FLAGS); }
Test(library, clang_avx512_bf16) {
  expect_no_warnings("clang", "avx512_bf16", AVX512_FLAGS " -mavx512bf16");
}

Test(library, tcc_scalar) {
  skip_unless(shell("command -v tcc").status == 0, "tcc is not installed");
  generate_library("scalar");
  expect_exit(0, "cd out; for source in *.c; do tcc -Wall -Werror -c $source; done");
}

// An output that is kept for its store alone, a ragged table on the stack, and lone cells.
Test(library, gcc_avx2_beyond_the_specs) {
  skip_unless(shell("gcc " AVX2_FLAGS " -c -xc /dev/null").status == 0, "no GCC for AVX2");
  write_text("k.lua",
             "kernel 'a' { gate(silu), output 'gated', gelu(), rms_norm() }\n"
             "kernel 'b' { dtype = 'bf16', param_dtype = 'f16', channels = 21, rms_norm }\n"
             "kernel 'c' { layout = 'nchw', gate(gelu), tanh, group_norm(2) }");
  expect_exit(0, "$NF gen k.lua -o out --target avx2\n"
                 "gcc -std=c11 -Wall -Wextra " AVX2_FLAGS " -O2 -c out/*.c");
}

// ---- Names

static void check_awkward_names(const char *target) {
  setenv("TARGET", target, 1);
  write_text(
      "names.lua",
      "local function named(x)\n"
      "  for _, name in ipairs { 'int', 'sample', 'kept', 'main', 'nf_run', 'nf_chunk', 'TILE', "
      "'x_in' } do\n"
      "    x = x + input(name, 'channel')\n"
      "  end\n"
      "  return x * scalar('while', 2)\n"
      "end\n"
      "kernel 'int' { backward = true, dropout, named, output 'g', residual 'work', layer_norm }\n"
      "kernel 'main' { backward = true, bias 'nf_chunk', output 'channel', group_norm(2), scale "
      "'float' }\n"
      "kernel 'nf_run' { layout = 'nchw', bias 'position', output 'bias', instance_norm }\n"
      "kernel 'chip' { bias 'draw', dropout, output 'norm_sums', group_norm(2) }\n");
  cr_expect_eq(
      count_of(expect_exit(0, "$NF check names.lua --shape 2x10x10 --target $TARGET").out, "ok "),
      6);
}

// Equal sums are one node of the graph. The shapes are large enough to be cut into chunks.
static void check_equal_gradients(const char *target) {
  setenv("TARGET", target, 1);
  write_text("rows.lua",
             "kernel 'rows' { backward = true, shapes = { 1100, 64 }, layer_norm, bias }\n"
             "kernel 'planes' { backward = true, layout = 'nchw', shapes = { 4, 8, 5 },\n"
             "                  group_norm(2), bias, bias 'second' }\n");
  cr_expect_eq(count_of(expect_exit(0, "$NF check rows.lua --target $TARGET").out, "ok "), 4);
}

Test(library, names_that_mean_something_in_c) { check_awkward_names("native"); }
Test(library, parameters_with_one_gradient) { check_equal_gradients("native"); }

Test(library, names_that_mean_something_in_cuda) {
  need_gpu();
  check_awkward_names("cuda");
}

Test(library, parameters_with_one_gradient_on_cuda) {
  need_gpu();
  check_equal_gradients("cuda");
}

// Its sums run along a row, so a row's threads must be a whole part of a warp.
Test(library, one_group_in_channels_last_on_cuda) {
  need_gpu();
  write_text("one.lua", "kernel 'one' { backward = true, group_norm(1) }");
  expect_exit(0, "$NF check one.lua --target cuda --shape 2x5x80");
}

Test(library, code_for_an_older_gpu_fits_this_ones_shared_memory) {
  setenv("NF_STANDIN_ARCH", "120", 1);
  prefer_standin();
  need_gpu();
  write_text("wide.lua", "kernel 'wide' { backward = true, layer_norm }");
  expect_exit(0, "$NF check wide.lua --target sm_90 --shape 2x16384");
  const char *explained =
      expect_exit(0, "$NF explain wide.lua --target sm_120 --shape 2x16384").out;
  cr_expect(strstr(explained, "bytes moved per element: 20 (the minimum is 12)"), "%s", explained);
}
