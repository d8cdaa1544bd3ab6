// normforge build.
#include <stdio.h>

#include "cli.h"
#include "runtime/aot/library.h"

int command_build(const options *given) {
  if (!given->output) return fail("build needs a folder: normforge build SPEC -o DIR"), MISUSED;
  static const char *const every_cpu[] = {"cpu"};
  nf_library_options wanted = {contents_of(given, given->files - 1, given->file_count + 1),
                               given->output,
                               given->name,
                               given->depfile,
                               given->depfile_syntax,
                               given->sources};
  if (given->default_target) wanted.contents.targets = every_cpu;
  nf_output out = {nf_arena_new()};
  if (!out.arena) return fail("out of memory");
  int result = nf_build_library(&out, &wanted) ? SUCCEEDED : fail("%s", nf_failure(out.arena));
  for (int i = 0; result == SUCCEEDED && i < out.files.count; i++) puts(out.files.items[i].path);
  nf_arena_free(out.arena);
  return result;
}
