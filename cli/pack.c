// normforge pack.
#include "cli.h"

int command_pack(const options *given) {
  (void)given;
  return fail("pack is not written yet");
}
