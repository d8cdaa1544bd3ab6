// Finds libclang and opens it. It is never closed, since LLVM registers handlers that run at exit,
// and so opening it again is only a look-up.
#include "libclang.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "generator/spec/import_c.h"
#include "runtime/os/forks.h"

enum { OLDEST_RELEASE = 17, NEWEST_RELEASE = 40 };

#define INSTALL "install the package libclang-19-dev (Debian, Ubuntu) or clang-devel (Fedora)"

typedef enum { OPENED, ABSENT, UNSUITABLE } attempt;

static const struct {
  const char *name;
  size_t offset;
} functions[] = {
#define ROW(result, name, ...) {"clang_" #name, offsetof(nf_libclang, name)},
    NF_CX_FUNCTIONS(ROW)
#undef ROW
};

static bool try_resource_folder(nf_libclang *clang, const char *parent, long release) {
  char header[PATH_MAX + 32];
  int length = snprintf(clang->resource_folder, PATH_MAX, "%s/clang/%ld", parent, release);
  snprintf(header, sizeof header, "%s/include/float.h", clang->resource_folder);
  if (length < PATH_MAX && access(header, R_OK) == 0) return true;
  clang->resource_folder[0] = '\0';
  return false;
}

// libclang looks for its headers beside itself, which is not where distributions put them.
static void find_resource_folder(nf_libclang *clang, void *library) {
  const char *number = strstr(clang->version, "version ");
  long release = number ? strtol(number + strlen("version "), NULL, 10) : 0;
  char folder[PATH_MAX];
  Dl_info info;
  if (dladdr(dlsym(library, functions[0].name), &info) && realpath(info.dli_fname, folder)) {
    *strrchr(folder, '/') = '\0';
    if (try_resource_folder(clang, folder, release)) return;
  }
  snprintf(folder, sizeof folder, "/usr/lib/llvm-%ld/lib", release);
  if (!try_resource_folder(clang, folder, release)) try_resource_folder(clang, "/usr/lib", release);
}

// The functions that give an operator's kind came with release 17, so they tell an older one.
static attempt try_library(nf_libclang *clang, const char *file) {
  void *library = dlopen(file, RTLD_LAZY | RTLD_LOCAL);
  if (!library) return ABSENT;
  for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
    void *function = dlsym(library, functions[i].name);
    if (!function) return UNSUITABLE;
    memcpy((char *)clang + functions[i].offset, &function, sizeof function);
  }
  nf_cx_string version = clang->getClangVersion();
  snprintf(clang->version, sizeof clang->version, "%s", clang->getCString(version));
  clang->disposeString(version);
  find_resource_folder(clang, library);
  return OPENED;
}

static bool try_release(nf_libclang *clang, int release) {
  char files[4][64];
  snprintf(files[0], sizeof *files, "libclang-%d.so.1", release);
  snprintf(files[1], sizeof *files, "/usr/lib/llvm-%d/lib/libclang.so.1", release);
  snprintf(files[2], sizeof *files, "libclang.so.%d.1", release);
  snprintf(files[3], sizeof *files, "libclang.so.%d", release);
  for (size_t i = 0; i < sizeof files / sizeof *files; i++)
    if (try_library(clang, files[i]) == OPENED) return true;
  return false;
}

static bool open_named(nf_libclang *clang, const char *file, char *advice, size_t size) {
  attempt outcome = try_library(clang, file);
  if (outcome == OPENED) return true;
  snprintf(advice, size,
           "c_function needs libclang %d or later, and NORMFORGE_LIBCLANG names %s (%s): " INSTALL
           " and unset it",
           OLDEST_RELEASE,
           outcome == ABSENT ? "a file that does not load" : "an older or a different library",
           outcome == ABSENT ? dlerror() : file);
  return false;
}

static bool open_newest(nf_libclang *clang, char *advice, size_t size) {
  for (int release = NEWEST_RELEASE; release >= OLDEST_RELEASE; release--)
    if (try_release(clang, release)) return true;
  if (try_library(clang, "libclang.so") == OPENED) return true;
  snprintf(advice, size,
           "c_function needs libclang %d or later: " INSTALL
           ", or set NORMFORGE_LIBCLANG to the library's file",
           OLDEST_RELEASE);
  return false;
}

bool nf_libclang_open(nf_libclang *clang, char *advice, size_t size) {
  const char *named = getenv("NORMFORGE_LIBCLANG");
  nf_delay_forks();
  bool opened =
      named && *named ? open_named(clang, named, advice, size) : open_newest(clang, advice, size);
  nf_allow_forks();
  return opened;
}

bool nf_libclang_describe(char *text, size_t size) {
  nf_libclang clang;
  if (!nf_libclang_open(&clang, text, size)) return false;
  snprintf(text, size, "%s", clang.version);
  return true;
}
