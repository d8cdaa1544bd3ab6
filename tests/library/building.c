// normforge build as a user runs it: what it writes, what links against that, and what it refuses.
#include <stdlib.h>
#include <string.h>

#include "tests/cli/program.h"

static void set_up(void) {
  enter_folder();
  setenv("ONE", NF_LIBRARY_ONE, 1);
  setenv("PROGRAMS", NF_SOURCE_DIR "/tests/library/programs", 1);
  setenv("NORMFORGE_CACHE", "cache", 1);
  setenv("STRICT", "-Wall -Wextra -Wpedantic -Werror -Wno-missing-field-initializers", 1);
}

TestSuite(building, .init = set_up, .fini = leave_folder);

Test(building, two_libraries_share_a_program_and_allocate_nothing) {
  expect_exit(0, "$NF build $PROGRAMS/two.lua -o two --target native\n"
                 "cc $STRICT -c $PROGRAMS/both.c -I$ONE -Itwo\n"
                 "cc both.o $ONE/libone.a two/libtwo.a -lm -ldl -lpthread -o static\n"
                 "cc both.o -L$ONE -Ltwo -lone -ltwo -Wl,-rpath,$ONE:two -o shared\n"
                 "cc both.o $ONE/libone.a -Ltwo -ltwo -Wl,-rpath,two -lm -ldl -lpthread -o mixed\n"
                 "env -i ./static; env -i ./shared; env -i ./mixed");
  expect_exit(2, "./static allocate");
}

Test(building, a_library_links_only_the_c_library_and_exports_only_its_interface) {
  outcome needed = expect_exit(0, "readelf -d $ONE/libone.so | grep '(NEEDED)'");
  cr_expect_eq(count_of(needed.out, "\n"),
               count_of(needed.out, "[libc.so") + count_of(needed.out, "[libm.so") +
                   count_of(needed.out, "[libdl.so") + count_of(needed.out, "[libpthread.so") +
                   count_of(needed.out, "[ld-linux"),
               "%s", needed.out);
  outcome strong = expect_exit(0, "nm -D --defined-only $ONE/libone.so | grep -v ' W nf_\\| _' | "
                                  "cut -d' ' -f3 | LC_ALL=C sort");
  cr_expect_str_eq(strong.out,
                   "one_norm_backward\none_norm_backward_workspace_bytes\none_norm_forward\n"
                   "one_norm_forward_workspace_bytes\none_norm_kernel\n");
}

// From glibc 2.38 on, fmodf and strtoll come under names that an older system lacks.
Test(building, a_library_and_a_pack_ask_for_no_glibc_after_2_28) {
  outcome versions = expect_exit(
      0, "echo 'kernel \"k\" { layer_norm(), function(x) return sin(x) % x end }' >k.lua\n"
         "$NF pack export k.lua --target native --target scalar -o k.pack >log\n"
         "cat k.pack $ONE/libone.so $ONE/libone.a >all\n"
         "grep -aoE 'GLIBC_2\\.[0-9]+|__isoc23|fmodf' all | sort -Vu | tail -n 1");
  cr_expect(strncmp(versions.out, "GLIBC_2.", 8) == 0 && strtol(versions.out + 8, NULL, 10) <= 28,
            "%s", versions.out);
}

Test(building, flags_that_need_the_usual_libraries_get_them) {
  expect_exit(0, "for flags in -fsanitize=undefined -Wl,--no-undefined; do\n"
                 "  NORMFORGE_CFLAGS=$flags $NF build $PROGRAMS/two.lua -o two --target scalar\n"
                 "  cc $PROGRAMS/two.c -Itwo -Ltwo -ltwo -Wl,-rpath,two -o app; ./app\n"
                 "done");
}

Test(building, the_output_is_reproducible) {
  expect_exit(0, "odd=\"l'été \\\"à\\\" \\$x;\"; mkdir \"$odd\"; cp $PROGRAMS/two.lua \"$odd\"\n"
                 "$NF build $PROGRAMS/two.lua -o first --target scalar\n"
                 "cd \"$odd\"; OMP_THREAD_LIMIT=1 TMPDIR=$PWD $NF build two.lua -o ../second "
                 "--target scalar\n"
                 "diff -r ../first ../second; test \"$(ls)\" = two.lua");
}

// The compilers would fuse products by default, and -march=native gives them the means everywhere.
static void expect_vendored_bits(const char *compiler) {
  setenv("VENDOR_CC", compiler, 1);
  skip_unless(shell("command -v $VENDOR_CC").status == 0, "the compiler is not installed");
  expect_exit(0, "export NORMFORGE_CC=$VENDOR_CC\n"
                 "compare() {\n"
                 "  rm -rf built sources\n"
                 "  $NF build $PROGRAMS/two.lua -o built --target $1\n"
                 "  $NF build $PROGRAMS/two.lua -o sources --sources --target $2\n"
                 "  (cd sources; $VENDOR_CC $STRICT -O2 $3 -c *.c)\n"
                 "  cc $PROGRAMS/two.c -Ibuilt built/libtwo.a -lm -ldl -lpthread -o wanted\n"
                 "  cc $PROGRAMS/two.c -Isources sources/*.o -lm -ldl -lpthread -o got\n"
                 "  ./wanted >wanted.txt; ./got >got.txt; cmp wanted.txt got.txt\n"
                 "}\n"
                 "compare native cpu; compare scalar scalar -march=native");
  expect_part(expect_exit(1, "$VENDOR_CC -ffast-math -c sources/*scalar*.c").err, "-fno-fast-math");
}

Test(building, sources_need_no_flags_with_gcc) { expect_vendored_bits("gcc"); }
Test(building, sources_need_no_flags_with_clang) { expect_vendored_bits("clang"); }

Test(building, sources_of_an_earlier_run_are_removed) {
  write_text("s.lua", "kernel 'a' { relu() } kernel 'b' { relu() }");
  expect_exit(0, "$NF build s.lua -o out --sources; ls out/s_b_*.c; touch out/mine.c\n"
                 "$NF build s.lua -o out --sources --kernel a; ls out/mine.c out/s_a_*.c");
  cr_expect_eq(count_of(shell("ls out").out, "s_b_"), 0);
}

Test(building, a_users_own_files_are_not_overwritten) {
  write_text("s.lua", "kernel 'a' { relu() }");
  write_text("s.h", "int mine;\n");
  expect_part(expect_exit(1, "$NF build s.lua -o .").err, "./s.h is in the way");
  expect_part(expect_exit(1, "mv s.h s.c; $NF build s.lua -o . --sources").err,
              "./s.c is in the way");
  cr_expect_str_eq(shell("ls; cat s.c").out, "s.c\ns.lua\nint mine;\n");
}

Test(building, awkward_names_compile_as_c_and_cpp) {
  write_text(
      "odd-names.lua",
      "kernel 'class' { channels = 8, layout = 'channels_first', group_norm { groups = 2 },\n"
      "  scale 'new', scale 'new_', scale 'threads', scale 'NULL', scale 'int64_t',\n"
      "  scale 'nf_args', scale 'linux', output 'restrict' }\n"
      "kernel 'odd_names_int' { quantize 'int8' }");
  outcome header = expect_exit(0, "$NF build odd-names.lua -o . --sources >/dev/null\n"
                                  "cc $STRICT -fsyntax-only odd_names.c; cat odd_names.h");
  expect_part(header.out, "odd_names_class_forward(const float *x");
  expect_part(header.out, "nf_status odd_names_int_forward(const float *x, ");
  expect_part(header.out, "int8_t *y");
  expect_part(header.out, "*new__,");
  expect_part(header.out, "[samples, 8, positions]");
  expect_part(header.out, "[samples, 2]");
  skip_unless(shell("command -v c++").status == 0, "there is no C++ compiler");
  expect_exit(0, "echo '#include \"odd_names.h\"' | c++ $STRICT -I. -fsyntax-only -xc++ -");
}

Test(building, typed_functions_take_states_tables_and_packed_tensors) {
  outcome header = expect_exit(0, "$NF build $PROGRAMS/steps.lua -o . --target native >/dev/null\n"
                                  "tr -s ' ' <steps.h");
  expect_part(header.out, "running_var f32 [channels] read and updated; null if not kept\n");
  expect_part(header.out, "in cos f32 [table_length, 1]\n");
  expect_part(header.out, "in position_ids i64 [samples, positions]\n");
  expect_part(header.out, "out grad_x f32 [samples, positions, 2 * channels]");
  expect_part(header.out, "out y f4e2m1 [samples, positions, channels / 2]");
  expect_part(header.out, "y_scale f8e4m3 [rows up to 128s, channels / 16 up to 4s] swizzled");
  outcome run =
      expect_exit(0, "cc $STRICT $PROGRAMS/steps.c -I. libsteps.a -lm -ldl -lpthread; ./a.out");
  cr_expect_str_eq(
      run.out,
      "batch: -1 1 1 -1\n"
      "running: 3 3 1.5 17\n"
      "batch: kernel 'batch' needs more than one value for each channel in training\n"
      "running: 3 3 1.5 17\n"
      "rope: -2 1 3 -5 4 6 nan nan nan nan nan nan\n"
      "rope: kernel 'rope' cannot have 1 channels in a group: its dim needs at least 2\n"
      "glu: 6 0\n"
      "grad_x: 30 0 20 0\n"
      "fp4: status 0, scales 40 30, padding 0, y 97 63 0f\n"
      "fp4: kernel 'fp4' cannot have 24 channels: its blocks need a multiple of 16\n",
      "%s", run.out);
}

Test(building, a_refusal_gives_the_reason_and_leaves_the_folder_as_it_was) {
  static const char *const cases[][2] = {
      {"$NF build s.lua s.lua -o out", "would both define s_a_forward"},
      {"$NF build s.lua clash.lua -o out", "clash.lua:1: kernel 's_a' and kernel 'a' (s.lua:1)"},
      {"$NF build s.lua none.lua -o out", "cannot open none.lua"},
      {"$NF build s.lua -o out --kernel b", "no kernel 'b'; the specs have a"},
      {"$NF build s.lua -o out --name 3d", "'3d' cannot name a library"},
      {"$NF build s.lua -o out --name math", "would hide the system's"},
      {"$NF build s.lua -o out --name nf_x", "prefix nf"},
      {"$NF build s.lua -o out --target mmx", "unknown target 'mmx'"},
      {"$NF build s.lua -o out --shape 4x9", "s.lua:1: kernel 'a' cannot have 9 channels"},
      {"$NF build s.lua -o out --sources --depfile s.lua/d", "cannot write s.lua/d"},
      {"$NF build s.lua -o out --sources --depfile ./s.lua", "it is a spec"},
      {"NORMFORGE_CC=false $NF build s.lua -o out/new", "failed with status 1"},
      {"NORMFORGE_CC=/none $NF build s.lua -o out", "was not found"},
      {"NORMFORGE_AR=false $NF build s.lua -o out --target scalar", "Set NORMFORGE_AR"},
#ifdef __x86_64__
      {"$NF build s.lua -o out --target neon", "neon"},
#endif
  };
  write_text("s.lua", "kernel 'a' { channels = 8, relu() }");
  write_text("clash.lua", "kernel 's_a' { relu() }");
  expect_exit(0, "mkdir out; echo '// Generated by normforge 0' >out/s.h");
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    outcome result = expect_exit(1, cases[i][0]);
    expect_part(result.err, cases[i][1]);
    cr_expect_str_eq(shell("ls out; cat out/s.h").out, "s.h\n// Generated by normforge 0\n",
                     "after %s", cases[i][0]);
  }
  expect_exit(2, "$NF build s.lua");
}
