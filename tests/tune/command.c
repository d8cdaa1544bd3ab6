// normforge tune, as a user runs it. Nothing is asserted of which schedule wins.
#include <unistd.h>

#include "fixture.h"

TestSuite(command, .init = enter_folder, .fini = leave_folder);

#define WRITE_SPEC "echo \"kernel 'k' { backward = true, relu() }\" >k.lua\n"
#define TUNE "$NF tune k.lua --target scalar --shape 3x8192 --threads 1 "

Test(command, prints_a_table_or_json_and_no_bar_into_a_pipe) {
  cr_assert_eq(shell(WRITE_SPEC TUNE "--budget 600; $NF cache info"), 0, "%s", output);
  expect_part(output, "default (us)  tuned (us)");
  expect_part(output, "backward");
  expect_part(output, "tuning   2 records");
  cr_expect_null(strchr(output, '\r'));
  cr_assert_eq(shell(TUNE "--budget 0.000001 --json"), 0, "%s", output);
  expect_part(output, "[\n  {\"kernel\": \"k\", \"shape\": \"3x8192\"");
  expect_part(output, "\"recorded\": false}\n]\n");
}

// The compiler sends the signal, so it comes at a known point, and then hangs.
Test(command, a_signal_ends_it_after_the_table) {
  cr_expect_eq(
      shell(WRITE_SPEC
            "printf '#!/bin/sh\\nkill -TERM $PPID\\nsleep 20; : >woke\\n' >cc; chmod +x cc\n"
            "NORMFORGE_CC=./cc " TUNE),
      128 + 15, "%s", output);
  expect_part(output, "(interrupted)");
  cr_expect_null(strstr(output, "backward"));
  cr_expect_neq(access("woke", F_OK), 0);
  cr_expect_eq(nf_count_records(&cache).files, 0);
}
