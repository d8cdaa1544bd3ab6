// normforge build.
#include "cli.h"

int command_build(const options *given) {
  (void)given;
  return fail("build is not written yet");
}
