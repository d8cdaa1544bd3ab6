#include "program.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/os/files.h"

enum { MAX_OUTPUT = 1 << 16 };

static char folder[] = "/tmp/normforge-cli-XXXXXX";

void enter_folder(void) {
  umask(022);
  cr_assert(mkdtemp(folder) && chdir(folder) == 0);
  setenv("NF", NF_PROGRAM, 1);
  setenv("SPECS", NF_SOURCE_DIR "/specs", 1);
  setenv("NORMFORGE_CACHE", "cache", 0);
  unsetenv("NORMFORGE_JIT");
  unsetenv("NORMFORGE_LOG");
}

void leave_folder(void) { nf_remove_tree(folder); }

void skip_unless(bool condition, const char *reason) {
  if (condition) return;
  leave_folder();
  cr_skip_test("%s", reason);
}

void write_text(const char *path, const char *text) {
  FILE *file = fopen(path, "w");
  cr_assert(file && fputs(text, file) >= 0 && fclose(file) == 0, "cannot write %s", path);
}

static const char *read_text(const char *path, char *text) {
  FILE *file = fopen(path, "r");
  size_t size = file ? fread(text, 1, MAX_OUTPUT - 1, file) : 0;
  cr_assert(file && fclose(file) == 0, "cannot read %s", path);
  text[size] = '\0';
  return text;
}

outcome shell(const char *command) {
  static char out[MAX_OUTPUT], err[MAX_OUTPUT];
  write_text(".script", command);
  int status = system("sh -e .script >.out 2>.err </dev/null");
  cr_assert(WIFEXITED(status));
  return (outcome){WEXITSTATUS(status), read_text(".out", out), read_text(".err", err)};
}

outcome expect_exit(int status, const char *command) {
  outcome result = shell(command);
  cr_assert_eq(result.status, status, "exit %d, not %d, from %s\n%s%s", result.status, status,
               command, result.out, result.err);
  return result;
}

int count_of(const char *text, const char *part) {
  int count = 0;
  for (; (text = strstr(text, part)); text++) count++;
  return count;
}
