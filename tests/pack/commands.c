// normforge pack, and --pack.
#include "fixture.h"

TestSuite(commands, .init = enter_folder, .fini = leave_folder);

#define NO_COMPILER "export NORMFORGE_CC=absent NORMFORGE_JIT=0 NORMFORGE_CACHE=unused; "

Test(commands, export_is_reproducible) {
  write_text("a.lua", "kernel 'b' { relu }");
  write_text("b.lua", TWICE);
  expect_exit(0,
              "mkdir -p far/tmp; cp a.lua far/other.lua; export NORMFORGE_CACHE=one\n"
              "$NF pack export a.lua b.lua --target scalar --target native -o cold.pack\n"
              "NORMFORGE_JIT=0 $NF pack export b.lua a.lua a.lua --target native --target scalar "
              "--target scalar -o warm.pack\n"
              "cd far; TMPDIR=$PWD/tmp $NF pack export other.lua ../b.lua --target scalar "
              "--target native -o far.pack\n"
              "cmp ../cold.pack ../warm.pack; cmp ../cold.pack far.pack");
}

Test(commands, merge_ignores_order_and_repeats) {
  export_pack("a", TWICE, "--target scalar");
  export_pack("b", TWICE, "--shape 2x32");
  export_pack("c", NORM, "");
  edit_pack("b.pack", "UPDATE module SET schedule = 'another'", true);
  expect_exit(
      0,
      "$NF pack merge a.pack b.pack c.pack edited.pack -o one.pack\n"
      "$NF pack merge edited.pack c.pack b.pack a.pack b.pack -o two.pack; cmp one.pack two.pack\n"
      "$NF pack merge c.pack c.pack -o same.pack; cmp c.pack same.pack\n"
      "chmod 640 a.pack; ln -s a.pack link.pack\n"
      "$NF pack merge a.pack one.pack -o link.pack; cmp a.pack one.pack\n"
      "test -L link.pack; test $(stat -c %a a.pack) = 640; test $(stat -c %a one.pack) = 644");
  expect_part(expect_exit(0, "$NF pack verify one.pack").out, "2 kernels");
}

Test(commands, namesakes_that_differ_do_not_merge) {
  export_pack("a", NORM, "");
  static const char *const edits[][2] = {
      {"UPDATE kernel SET meaning = 'other'", "differ in what they compute"},
      {"UPDATE kernel SET channels = 64", "differ in their channels"},
      {"UPDATE slot SET value = 0.5 WHERE name = 'eps'", "such as eps"}};
  for (size_t i = 0; i < sizeof edits / sizeof *edits; i++) {
    edit_pack("a.pack", edits[i][0], true);
    outcome result = expect_exit(1, "$NF pack merge a.pack edited.pack -o out.pack");
    expect_part(result.err, edits[i][1]);
    expect_part(result.err, "edited.pack");
  }
  write_text("b.lua", "kernel 'norm' { rms_norm() }");
  expect_part(expect_exit(1, NO_COMPILER "$NF pack export a.lua b.lua -o out.pack").err,
              "having a backward pass");
  expect_exit(0, "test ! -e out.pack");
}

Test(commands, a_failure_leaves_the_old_file_whole) {
  export_pack("a", TWICE, "");
  export_pack("b", THRICE, "");
  write_text("bad.lua", "kernel 'k' { no_such_step }");
  write_text("junk.sh", "#!/bin/sh\nwhile [ \"$1\" != -o ]; do shift; done; echo junk >\"$2\"\n");
  expect_exit(0,
              "chmod +x junk.sh; mkdir out; cp a.pack out/a.pack; head -c 20000 b.pack >cut.pack");
  static const char *const failures[][2] = {
      {"$NF pack export b.lua bad.lua -o out/a.pack", "no_such_step"},
      {"$NF pack export absent.lua -o out/a.pack", "absent.lua"},
      {"$NF pack export b.lua --kernel j -o out/a.pack", "no kernel 'j'; it has k"},
      {"$NF pack export b.lua --target vax -o out/a.pack", "unknown target"},
      {"NORMFORGE_CC=absent $NF pack export b.lua -o out/a.pack", "'absent' was not found"},
      {"NORMFORGE_CC=./junk.sh $NF pack export b.lua -o out/a.pack", "no shared object"},
      {"ulimit -f 16; $NF pack export b.lua -o out/a.pack", "File too large"},
      {"ulimit -f 16; $NF pack merge b.pack -o out/a.pack", "File too large"},
      {"$NF pack merge out/a.pack b.pack -o out/a.pack", "differ in what they compute"},
      {"$NF pack merge cut.pack -o out/a.pack", "truncated"},
      {"$NF pack export b.lua -o out", "it is a folder"},
      {"$NF pack export b.lua -o b.lua", "it is no pack, and would be lost"},
      {"$NF pack export -o a.lua b.lua", "it is no pack"},
      {"$NF pack merge b.pack -o junk.sh", "it is no pack"},
      {"$NF pack merge b.pack -o absent/a.pack", "cannot write absent/a.pack"},
  };
  for (size_t i = 0; i < sizeof failures / sizeof *failures; i++) {
    expect_part(expect_exit(1, failures[i][0]).err, failures[i][1]);
    cr_expect_str_eq(expect_exit(0, "cmp a.pack out/a.pack; ls -A out").out, "a.pack\n");
  }
}

Test(commands, a_damaged_pack_or_an_empty_file_is_replaced) {
  export_pack("a", TWICE, "");
  expect_exit(0, "for size in 0 9 5000; do head -c $size a.pack >b.pack\n"
                 "$NF pack merge a.pack -o b.pack; cmp a.pack b.pack; done");
}

Test(commands, misuse) {
  static const char *const commands[] = {
      "$NF pack list a",          "$NF pack export a.lua",
      "$NF pack export -o a",     "$NF pack info",
      "$NF pack info a b",        "$NF pack verify a -o b",
      "$NF pack merge a b",       "$NF pack merge a -o b --target native",
      "$NF pack verify a --json", "$NF check a.lua --pack a --schedule tile=2"};
  for (size_t i = 0; i < sizeof commands / sizeof *commands; i++)
    expect_part(expect_exit(2, commands[i]).err, "pack");
}

Test(commands, info_and_verify) {
  export_pack("a", NORM, "");
  outcome result = expect_exit(0, "rm a.lua; " NO_COMPILER "$NF pack info a.pack");
  expect_part(result.out, "a.pack: format 1, 1 kernel, 4 modules (0 tuned)");
  expect_part(result.out, "norm (channels_last, x f32)");
  cr_expect_eq(count_of(result.out, "any width, general\n"), 2);
  cr_expect_eq(count_of(result.out, " 64 channels\n"), 2);
  cr_expect_eq(count_of(expect_exit(0, "$NF pack info a.pack --json").out, "\"general\": true"), 2);
  expect_part(expect_exit(0, NO_COMPILER "$NF pack verify a.pack").out,
              "4 modules intact, 4 loaded\n");
}

Test(commands, check_and_bench_run_the_packs_code) {
  export_pack("a", NORM, "");
  outcome result = expect_exit(
      0, NO_COMPILER "$NF check a.lua --pack a.pack --shape 3x64 --shape 5x7x33; test ! -e unused");
  cr_expect_eq(count_of(result.out, "ok   norm"), 4);
  export_pack("b", TWICE, "--target scalar");
  expect_part(expect_exit(0, NO_COMPILER "$NF bench b.lua --pack b.pack --seconds 0.01 --json").out,
              "\"target\": \"scalar\"");

  // With a compiler at hand, nothing is compiled in place of what the pack lacks or gets wrong.
  expect_part(expect_exit(1, "$NF check b.lua --pack a.pack").err,
              "The nearest is 'norm' of a.pack: it also has 'rstd'");
  expect_part(expect_exit(1, "$NF check a.lua --pack a.pack --target sm_80").err, "it holds ");
  export_pack("c", THRICE, "--target scalar");
  expect_part(expect_exit(1, "$NF check b.lua --pack c.pack").err, "computes or rounds otherwise");
  edit_pack("c.pack",
            "ATTACH 'b.pack' AS b; UPDATE main.kernel SET meaning = (SELECT meaning FROM b.kernel)",
            true);
  expect_part(expect_exit(1, "$NF check b.lua --pack edited.pack").out, "FAIL k");
}

#ifdef __x86_64__
Test(commands, a_cross_compiler_makes_modules_for_its_processor) {
  skip_unless(shell("command -v aarch64-linux-gnu-gcc").status == 0, "no aarch64 cross compiler");
  export_pack("a", TWICE, "--target scalar");
  expect_exit(
      0, "NORMFORGE_CC=aarch64-linux-gnu-gcc $NF pack export a.lua --target scalar -o arm.pack");
  expect_part(expect_exit(1, "$NF check a.lua --pack arm.pack").err, "it holds scalar (aarch64)");
  outcome result = expect_exit(0, "$NF pack merge a.pack arm.pack -o both.pack; $NF pack verify "
                                  "both.pack; $NF check a.lua --pack both.pack");
  expect_part(result.out, "aarch64 1 module intact, 0 loaded: this processor is x86_64");
  expect_part(result.out, "x86_64  1 module intact, 1 loaded");
}

Test(commands, targets_follow_the_compilers_family) {
  write_text("a.lua", TWICE);
  expect_part(expect_exit(1, "$NF pack export a.lua --target neon -o a.pack").err,
              "another processor family");
  outcome result =
      expect_exit(0, "$NF pack export a.lua --target cpu -o a.pack; $NF pack info a.pack");
  expect_part(result.out, "4 modules");
  expect_part(result.out, "avx512_bf16");
  skip_unless(shell("command -v aarch64-linux-gnu-gcc").status == 0, "no aarch64 cross compiler");
  setenv("NORMFORGE_CC", "aarch64-linux-gnu-gcc", 1);
  result = expect_exit(0, "$NF pack export a.lua --target cpu -o a.pack; $NF pack info a.pack");
  expect_part(result.out, "2 modules");
  expect_part(result.out, "neon");
}
#endif
