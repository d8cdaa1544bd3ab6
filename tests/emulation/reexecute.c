// Criterion runs each test by executing its own program again. Under qemu-user that takes a
// binfmt_misc handler, which a container seldom has, so this execve puts the emulator in front.
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

// qemu answers readlink for the guest, and stat for itself.
static bool is_this_program(const char *path, char *self, size_t size) {
  ssize_t length = readlink("/proc/self/exe", self, size - 1);
  if (length < 0) return false;
  self[length] = '\0';
  struct stat wanted, own;
  return strcmp(path, "/proc/self/exe") == 0 ||
         (stat(path, &wanted) == 0 && stat(self, &own) == 0 && wanted.st_dev == own.st_dev &&
          wanted.st_ino == own.st_ino);
}

int execve(const char *path, char *const arguments[], char *const environment[]) {
  enum { MOST = 64 };
  char self[4096], *command[MOST + 3] = {NF_EMULATOR, self};
  if (!is_this_program(path, self, sizeof self))
    return (int)syscall(SYS_execve, path, arguments, environment);
  for (int i = 1; arguments[i]; i++) {
    if (i > MOST) abort();
    command[i + 1] = arguments[i];
  }
  return (int)syscall(SYS_execve, NF_EMULATOR, command, environment);
}
