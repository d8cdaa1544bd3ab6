// normforge tune.
#include "cli.h"

int command_tune(const options *given) {
  (void)given;
  return fail("tune is not written yet");
}
