// normforge prefix.
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"

int command_prefix(const options *given) {
  (void)given;
  char program[PATH_MAX], header[PATH_MAX + 32];
  if (!realpath("/proc/self/exe", program))
    return fail("cannot find this program's own file: %s", strerror(errno));
  const char *prefix = dirname(dirname(program));
  snprintf(header, sizeof header, "%s/include/normforge/normforge.h", prefix);
  if (access(header, F_OK) != 0)
    return fail("%s has no headers. Install normforge with pip or `cmake --install`, and run that "
                "copy",
                prefix);
  puts(prefix);
  return SUCCEEDED;
}
