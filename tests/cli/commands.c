// Each command from end to end: what it prints, what it leaves behind, and how it exits.
#include <normforge/normforge.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "program.h"

static void set_up(void) {
  enter_folder();
  write_text("a.lua", "kernel 'a' { shapes = { 3, 20 }, rms_norm }");
  write_text("two.lua",
             "kernel 'a' { channels = 8, bias }\nkernel 'b' { backward = true, group_norm(4) }");
}

TestSuite(cli, .init = set_up, .fini = leave_folder);

// Says so on stderr, and prints nothing else.
static void expect_refusal(int status, const char *command, const char *cause) {
  outcome result = expect_exit(status, command);
  expect_part(result.err, cause);
  cr_expect_str_empty(result.out, "%s printed %s", command, result.out);
}

// ---- Options

Test(cli, version) {
  cr_assert_str_eq(expect_exit(0, "$NF --version").out, "normforge " NF_VERSION "\n");
}

Test(cli, help) {
  static const char *const parts[] = {"  gen ",   "  explain ", "  check ", "  bench ",
                                      "  cache ", "  doctor ",  "--json"};
  outcome all = expect_exit(0, "$NF --help");
  for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) expect_part(all.out, parts[i]);
  outcome one = expect_exit(0, "$NF gen -h");
  expect_part(one.out, "usage: normforge gen SPEC");
  cr_expect_eq(count_of(one.out, "--json"), 0);
}

Test(cli, misuse) {
  static const char *const cases[][2] = {
      {"$NF", "usage: normforge COMMAND"},
      {"$NF generate", "unknown command 'generate'"},
      {"$NF check", "usage: normforge check SPEC"},
      {"$NF check a.lua two.lua", "usage: normforge check SPEC"},
      {"$NF check a.lua --fast", "unknown option --fast"},
      {"$NF check a.lua -xy", "unknown option -x"},
      {"$NF check a.lua --json", "check does not take --json"},
      {"$NF check a.lua --kernel", "--kernel needs a value"},
      {"$NF check a.lua --shape 4x", "--shape needs 1 to 8 whole numbers"},
      {"$NF check a.lua --shape -4x8", "--shape needs"},
      {"$NF check a.lua --shape 99999999999999999999x8", "--shape needs"},
      {"$NF check a.lua --threads 0", "--threads needs a whole number"},
      {"$NF bench a.lua --seconds soon", "--seconds needs a number"},
      {"$NF gen a.lua", "gen needs a folder"},
      {"$NF gen a.lua -o out --shape 4x8 --shape 4x16", "gen takes one --shape"},
      {"$NF cache empty", "cache takes info, prune or clear"}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
    expect_refusal(2, cases[i][0], cases[i][1]);
}

Test(cli, wrong_choices) {
  static const char *const cases[][2] = {
      {"$NF check absent.lua", "cannot open absent.lua: No such file"},
      {"$NF check .", "cannot read .: Is a directory"},
      {"$NF check two.lua --kernel c", "two.lua has no kernel 'c'; it has a, b"},
      {"$NF check a.lua --target scalar --target z80", "unknown target 'z80'"},
      {"$NF check a.lua --schedule tiles=2", "cannot read 'tiles=2'"},
      {"$NF check a.lua --shape 9000000000x9000000000x8", "more elements than memory can hold"},
      {"$NF check two.lua --kernel a --shape 4x9", "has 8 channels"},
      {"$NF explain two.lua --shape 4x12",
       "two.lua:1: kernel 'a' has 8 channels, but --shape has 12"},
      {"$NF explain two.lua --kernel b --shape 4x9", "4 groups of kernel 'b' do not divide 9"},
      {"$NF explain a.lua >/dev/full", "cannot write the output"},
      {"NORMFORGE_CC=absent-cc $NF bench a.lua --json", "absent-cc"}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
    expect_refusal(1, cases[i][0], cases[i][1]);
}

Test(cli, wrong_spec) {
  static const char *const commands[] = {"$NF gen bad.lua -o out", "$NF explain bad.lua",
                                         "$NF check bad.lua", "$NF bench bad.lua --json"};
  write_text("bad.lua", "kernel 'good' { relu }\nkernel 'bad' { rleu }\n");
  for (size_t i = 0; i < sizeof commands / sizeof *commands; i++)
    expect_refusal(1, commands[i], "bad.lua:2: unknown name 'rleu'; did you mean 'relu'?");
  cr_expect(access("out", F_OK) != 0);
}

Test(cli, width_beyond_any_memory) {
  expect_refusal(1,
                 "$NF explain \"$SPECS/norms.lua\" --kernel rms_norm_f32 --target sm_80 --shape "
                 "1x9223372036854775807",
                 "channels are more than memory can hold");
}

// The spec is read, and its second kernel fails only when it is lowered.
// Each mean over the samples needs the one before it, and so a trip of its own.
Test(cli, too_many_nested_trips) {
  write_text("deep.lua",
             "for _, depth in ipairs { 7, 8 } do kernel('depth' .. depth) { function(x)\n"
             "for _ = 1, depth do x = abs(x - reduce_mean(x, 'sample')) end return x end } end");
  expect_exit(0, "$NF gen deep.lua --kernel depth7 -o out");
  expect_refusal(
      1, "$NF gen deep.lua --kernel depth8 -o out",
      "deep.lua:1: the kernel is too large: its nested reductions need more than 8 trips");
}

Test(cli, shapes_that_the_steps_do_not_suit) {
  write_text("s.lua",
             "kernel 'a' { glu() } kernel 'b' { quantize 'mxfp8' } kernel 'c' { batch_norm() }");
  expect_refusal(1, "$NF check s.lua --kernel a --shape 2x7", "its channels must be even");
  expect_refusal(1, "$NF gen s.lua --kernel b --shape 2x40 -o out", "blocks need a multiple of 32");
  expect_refusal(1, "$NF check s.lua --kernel c --shape 1x8",
                 "more than one value for each channel");
}

Test(cli, kernel_too_large_to_lower) {
  write_text("large.lua",
             "kernel 'small' { relu }\nkernel 'large' { backward = true,\n"
             "function(x) for i = 1, 40 do x = dropout(x, 0.1) end return x end, layer_norm }");
  expect_refusal(1, "$NF gen large.lua -o out", "large.lua:2: the kernel is too large");
  expect_refusal(1, "$NF explain large.lua", "large.lua:2: the kernel is too large");
  cr_expect(access("out", F_OK) != 0);
}

// ---- gen and explain

Test(cli, gen_lists_its_sources) {
  cr_expect_str_eq(
      expect_exit(0, "$NF gen two.lua -o new/out --target scalar").out,
      "new/out/a_forward_scalar.c\nnew/out/b_forward_scalar.c\nnew/out/b_backward_scalar.c\n");
  cr_expect_str_eq(
      expect_exit(0, "$NF gen two.lua -o out --kernel a --target avx2 --target scalar").out,
      "out/a_forward_avx2.c\nout/a_forward_scalar.c\n");
}

Test(cli, gen_depends_on_no_path) {
  expect_exit(0, "$NF gen two.lua -o first; cp two.lua copy.lua; $NF gen $PWD/copy.lua -o second; "
                 "diff -r first second");
}

Test(cli, failed_gen_changes_nothing) {
  expect_exit(0, "mkdir -p out/nf_kernel.h; echo old >out/a_forward_scalar.c");
  expect_refusal(1, "$NF gen two.lua -o out --target scalar", "cannot write out/nf_kernel.h");
  cr_expect_str_eq(expect_exit(0, "LC_ALL=C ls -A out; cat out/*.c").out,
                   "a_forward_scalar.c\nnf_kernel.h\nold\n");
  expect_refusal(1, "$NF gen a.lua -o a.lua/out", "Not a directory");
}

Test(cli, backward_of_a_row_norm_reads_memory_once) {
  write_text(
      "rows.lua",
      "kernel 'layer' { backward = true, layer_norm } kernel 'rms' { backward = true, rms_norm }");
  const char *reads =
      expect_exit(0, "$NF explain rows.lua | sed -n '/^kernel.*backward/,/^bytes/p' |\n"
                     "grep -e 'from memory' -e '^bytes' | sed 's/x, grad_y/grad_y, x/'")
          .out;
  cr_expect_eq(count_of(reads, "reads from memory"), 2, "%s", reads);
  cr_expect_eq(count_of(reads, "reads from memory: grad_y, x\n"), 2, "%s", reads);
  cr_expect_eq(count_of(reads, "bytes moved per element: 12 (the minimum is 12)"), 2, "%s", reads);
}

Test(cli, explain_shows_the_loops_when_asked) {
  write_text("wide.lua", "kernel 'wide' { channels = 4096, rms_norm }");
  cr_expect_null(strstr(expect_exit(0, "$NF explain wide.lua").out, "function launch"));
  const char *cpu = expect_exit(0, "$NF explain wide.lua --target avx2 --ir").out;
  expect_part(cpu, "function launch\n");
  expect_part(cpu, "load.vector.f32(&x_at[channel])");
  cr_expect_null(strstr(cpu, "barrier"), "%s", cpu);
  const char *cuda = expect_exit(0, "$NF explain wide.lua --target sm_90 --ir").out;
  expect_part(cuda, "shuffle.sum");
  expect_part(cuda, "barrier");
}

Test(cli, explain_tells_a_mean_from_a_sum) {
  write_text("means.lua",
             "kernel 'k' { function(x) return reduce_mean(x) * reduce_sum(x * x) end }");
  const char *out = expect_exit(0, "$NF explain means.lua").out;
  cr_expect_eq(count_of(out, "= sum("), 2, "%s", out);
  cr_expect_eq(count_of(out, "divided by the count\n"), 1, "%s", out);
}

Test(cli, prefix_needs_the_headers_beside_the_program) {
  expect_part(expect_exit(1, "mkdir bin; cp $NF bin/nf; bin/nf prefix").err, "has no headers");
  expect_exit(0, "mkdir -p include/normforge; touch include/normforge/normforge.h\n"
                 "ln -s bin/nf link; test \"$(./link prefix)\" = \"$(pwd -P)\"");
}

// ---- check and bench

Test(cli, check_finds_a_miscompiled_kernel) {
  write_text("sum.lua", "kernel 'sum' { shapes = { 3, 20 }, residual }");
  write_text(
      "bad-cc",
      "#!/bin/sh\nfor word; do case $word in *.c)\n"
      "  sed -i '/^#define LAYOUT/,$s/v_add(/v_sub(/' \"$word\"\nesac; done\nexec cc \"$@\"\n");
  expect_part(expect_exit(0, "$NF check sum.lua").out, "ok   sum");
  outcome result = expect_exit(
      1, "chmod +x bad-cc; NORMFORGE_CACHE=$PWD/own NORMFORGE_CC=$PWD/bad-cc $NF check sum.lua");
  expect_part(result.out, "FAIL sum");
  expect_part(result.out, "y: 60 of 60 wrong; at sample 0, position 0, channel 0");
}

static double field(const char *object, const char *key) {
  const char *at = strstr(object, key);
  return at ? strtod(at + strlen(key), NULL) : -1;
}

Test(cli, bench_json) {
  const char *out =
      expect_exit(0, "$NF bench a.lua --json --seconds 0.01 --threads 1 --shape 3x20 --shape 5x20")
          .out;
  cr_expect(out[0] == '[' && strcmp(strrchr(out, '}'), "}\n]\n") == 0 && count_of(out, "},\n") == 1,
            "%s", out);
  expect_part(out, "{\"kernel\": \"a\", \"shape\": \"3x20\", ");
  expect_part(out, "{\"kernel\": \"a\", \"shape\": \"5x20\", ");
  cr_expect(field(out, "\"threads\":") == 1 && field(out, "\"bytes\":") >= sizeof(float[2][60]),
            "%s", out);
  cr_expect(field(out, "\"seconds\":") > 0 && field(out, "\"copy_seconds\":") > 0, "%s", out);
  cr_expect(field(out, "\"arithmetic_seconds\":") > 0, "%s", out);
}

Test(cli, bench_table) {
  const char *out = expect_exit(0, "$NF bench a.lua --seconds 0.01").out;
  expect_part(out, "bound by    share of that floor");
  cr_expect_eq(count_of(out, "█") + count_of(out, "░"), 20, "%s", out);
}

// ---- The cache and the machine

Test(cli, cache_from_miss_to_clear) {
  setenv("NORMFORGE_CACHE", "own", 1);
  expect_exit(1, "NORMFORGE_JIT=0 $NF check a.lua");
  expect_exit(0, "$NF check a.lua; NORMFORGE_JIT=0 $NF check a.lua --shape 100x20");
  expect_part(expect_exit(0, "$NF cache info").out, "entries  1\n");
  expect_part(expect_exit(0, "$NF cache prune").out, "removed 0 files");
  expect_part(expect_exit(0, "echo >own/notes; $NF cache clear").out, "removed 1 files");
  cr_expect_str_eq(expect_exit(0, "ls own").out, "notes\n");
}

Test(cli, hostile_cache_warns_once) {
  static const char *const harms[] = {"for entry in own/*; do echo junk >$entry; done",
                                      "chmod 777 own; ln -s . own/user-$(id -u)",
                                      "rm -r own; echo >own"};
  const char *check = "$NF check copy.lua --target scalar --shape 2x3 --shape 2x5";
  setenv("NORMFORGE_CACHE", "own", 1);
  write_text("copy.lua", "kernel 'copy' {}");
  cr_expect_str_empty(expect_exit(0, check).err);
  for (size_t i = 0; i < sizeof harms / sizeof *harms; i++) {
    expect_exit(0, harms[i]);
    outcome result = expect_exit(0, check);
    cr_expect_eq(count_of(result.out, "ok "), 2, "%s", result.out);
    cr_expect(count_of(result.err, "warning: ") == 1 && count_of(result.err, "\n") == 1, "%s: %s",
              harms[i], result.err);
  }
}

Test(cli, doctor) {
  expect_part(expect_exit(0, "$NF doctor").out, "ok       kernels");
  outcome result = expect_exit(1, "NORMFORGE_CC=absent-cc NORMFORGE_LIBCUDA=absent.so $NF doctor");
  expect_part(result.out, "missing  compiler");
  expect_part(result.out, "missing  kernels");
}

Test(cli, without_libclang) {
  setenv("NORMFORGE_LIBCLANG", "/absent/libclang.so", 1);
  expect_refusal(1, "$NF explain \"$SPECS/custom.lua\"", "install the package libclang-19-dev");
  expect_exit(0, "$NF check a.lua");
  expect_part(expect_exit(0, "$NF doctor").out, "missing  libclang");
}

Test(cli, cache_and_doctor_show_the_private_folder_in_a_shared_one) {
  expect_exit(0, "mkdir -m 2775 volume; export NORMFORGE_CACHE=volume\n"
                 "$NF doctor | grep \"^ok *cache .*/volume/user-$(id -u)$\"\n"
                 "$NF cache info | grep \"^folder .*/volume/user-$(id -u)$\"\n"
                 "$NF cache clear | grep '^removed [1-9]'");
}
