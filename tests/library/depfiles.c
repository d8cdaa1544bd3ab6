// normforge build --depfile, read by the real Make, with awkward characters in every path.
#include <stdlib.h>
#include <string.h>

#include "tests/cli/program.h"

TestSuite(depfiles, .init = enter_folder, .fini = leave_folder);

#define WRITE_SPEC "echo \"kernel 'k' { relu() }\" >\"$SPEC\"\n"
#define BUILD "$NF build \"$SPEC\" -o \"$OUT\" --name k --target scalar --sources --depfile k.d"

static void set_paths(const char *spec, const char *out) {
  setenv("SPEC", spec, 1);
  setenv("OUT", out, 1);
}

// The pattern gives the header a recipe without spelling its name, so `make -q` exits with 1 just
// when the depfile makes the header out of date. The files with X would match a wildcard. Make
// takes no name with a % as its default goal.
static void expect_make_follows(const char *spec, const char *out) {
  set_paths(spec, out);
  outcome result =
      shell("mkdir -p \"$(dirname \"$SPEC\")\" aXb a\n" WRITE_SPEC BUILD " >/dev/null\n"
            "printf 'include k.d\\n%%.h: ; false\\n' >Makefile\n"
            "case $OUT in *%*) goal=$OUT/k.h ;; esac\n"
            "ask() { make -q $goal >&2 && printf 0 || printf $?; }\n"
            "touch -d 2000-01-01 \"$SPEC\"; touch -d 2001-01-01 \"$OUT/k.h\"\n"
            "touch aXb/k.lua a/k.lua; ask\n"
            "touch \"$SPEC\"; ask\n"
            "rm \"$SPEC\"; ask");
  cr_expect_str_eq(result.out, "011", "%s into %s: %s %s", spec, out, result.out, result.err);
}

Test(depfiles, make_rebuilds_after_an_edit) {
  skip_unless(shell("command -v make").status == 0, "make is not installed");
  unsetenv("MAKEFLAGS");
  static const char *const paths[][2] = {
      {"a=b/k.lua", "c=d"},     {"a:b/k.lua", "c:d"},       {"a|b/k.lua", "c|d"},
      {"a%b/k.lua", "c%d"},     {"a*b/k.lua", "c*d"},       {"a?b/k.lua", "c?d"},
      {"[a]/k.lua", "[c]"},     {"a (b)/k(1).lua", "c(d)"}, {"~a/k.lua", "c~"},
      {"a#$b c/k.lua", "c#$d"}, {"a::= +=/k=", "c ?= :|"},  {"'a&\"`/é.lua", "{c},!<>^"},
  };
  for (size_t i = 0; i < sizeof paths / sizeof *paths; i++)
    expect_make_follows(paths[i][0], paths[i][1]);
}

Test(depfiles, a_slash_after_the_folder_is_not_part_of_the_target) {
  set_paths("k.lua", "out//");
  expect_exit(0, WRITE_SPEC BUILD "\ngrep '^out/k.h:' k.d");
}

Test(depfiles, what_make_cannot_read_is_refused_by_name) {
  static const char *const paths[][2] = {
      {"a;b", "out"}, {"a\\b", "out"}, {"a\tb", "out"}, {"a\nb", "out"},  {"a(b)", "out"},
      {"a&", "out"},  {"a ", "out"},   {"%*", "out"},   {"k.lua", "c;d"}, {"k.lua", ".//~"},
  };
  for (size_t i = 0; i < sizeof paths / sizeof *paths; i++) {
    set_paths(paths[i][0], paths[i][1]);
    outcome result = expect_exit(1, WRITE_SPEC BUILD);
    expect_part(result.err, "--depfile cannot list");
    expect_part(result.err, paths[i][strcmp(paths[i][1], "out") != 0]);
    expect_exit(0, "test ! -e k.d; test ! -e \"$OUT\"");
  }
}
