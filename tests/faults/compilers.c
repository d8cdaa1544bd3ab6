// Whole tasks with a compiler that is broken or hangs. tests/jit/compiler.c has each way to fail.
#include <stdio.h>
#include <stdlib.h>

#include "inject.h"
#include "tasks.h"

TestSuite(compilers, .init = tasks_enter, .fini = tasks_leave);

// The last hangs. It keeps moving the clock on, since a deadline may be set after the first jump.
static const char *const breakages[] = {
    "exec no-such-cc",
    "head -c 5000 /dev/urandom | tee \"$out\"",
    "cp other.so \"$out\"",
    "head -c 999 other.so >\"$out\"",
    "while :; do : >hung; sleep 0.05; done",
};
enum { BREAKAGES = sizeof breakages / sizeof *breakages };

// The script stays the same, so whatever it leaves in the cache would be a hit after a repair.
static void use_a_changing_compiler(void) {
  cr_assert_eq(system("echo 'int other;' | cc -shared -fPIC -xc - -o other.so"), 0);
  fixture_compiler("changing-cc", ". ./behaviour");
  skip_ahead_at("hung");
}

// A compiler that hung is then tried again.
static void let_an_hour_pass(void) { fixture_write("hung", ""); }

static void assert_blames_the_compiler(const task *chosen, const char *breakage) {
  nf_error error;
  fixture_write("behaviour", breakage);
  open_scaling();
  cr_assert_eq(chosen->attempt(&error), NF_ERROR_COMPILE, "%s, with %s", chosen->name, breakage);
  remove("hung");
  assert_mentions(error.message, "NORMFORGE_CC");
  cr_assert_eq(fixture_count("tmp"), 0, "%s", breakage);
}

Test(compilers, a_broken_one_leaves_nothing_that_outlasts_its_repair) {
  const task *const tasks[] = {&compiling, &selecting, &tuning};
  use_a_changing_compiler();
  for (int i = 0; i < BREAKAGES; i++)
    for (int j = 0; j < 3; j++) {
      assert_blames_the_compiler(tasks[j], breakages[i]);
      cr_assert_eq(fixture_count("cache"), 0, "%s", breakages[i]);
    }
  fixture_write("behaviour", "exec cc \"$@\"");
  let_an_hour_pass();
  SUCCEEDS(compiling.attempt(&error));
}

Test(compilers, one_that_breaks_after_the_default_is_built_fails_the_tuning) {
  use_a_changing_compiler();
  fixture_write("behaviour", "exec cc \"$@\" -O0");
  open_scaling();
  SUCCEEDS(compiling.attempt(&error));
  for (int i = 0; i < BREAKAGES; i++) assert_blames_the_compiler(&tuning, breakages[i]);
  cr_assert_eq(fixture_count("cache"), 1);
}

// The task itself checks that the old pack is whole and alone.
Test(compilers, a_broken_one_replaces_no_pack) {
  exporting.set_up();
  exporting.reset();
  use_a_changing_compiler();
  for (int i = 0; i < BREAKAGES; i++) assert_blames_the_compiler(&exporting, breakages[i]);
  fixture_write("behaviour", "exec cc \"$@\" -O0");
  let_an_hour_pass();
  SUCCEEDS(exporting.attempt(&error));
}

Test(compilers, a_broken_one_replaces_no_library) {
  building.set_up();
  building.reset();
  use_a_changing_compiler();
  for (int i = 0; i < BREAKAGES; i++) {
    assert_blames_the_compiler(&building, breakages[i]);
    cr_assert_null(building.damage());
    cr_assert_eq(fixture_count("out"), 3);
  }
}

Test(compilers, one_that_still_hangs_later_is_given_only_a_probe) {
  nf_error error;
  use_a_changing_compiler();
  assert_blames_the_compiler(&compiling, breakages[BREAKAGES - 1]);
  fixture_write("behaviour", "cat \"${out%.so}.c\" >>given; while :; do : >hung; sleep 0.05; done");
  let_an_hour_pass();
  cr_assert_eq(selecting.attempt(&error), NF_ERROR_COMPILE);
  cr_assert_str_eq(fixture_read("given"), "int probe;\n");
}
