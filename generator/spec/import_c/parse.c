// Runs clang on a C file, in a child process.
//
// A few kilobytes of C can overflow clang's stack, expand without end, or make it print or abort,
// and libclang installs signal handlers for the whole process. The host, which may be a training
// job, is kept from all of that: the child has limits, no descriptors, and one way to answer.
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "runtime/os/interruption.h"
#include "syntax.h"

enum {
  MAX_FILE_BYTES = 1 << 20,
  ANSWER_BYTES = 16 << 20,
  CHILD_BYTES = 1 << 30,
  CHILD_SECONDS = 30,
};

typedef struct nf_c_file {
  const char *path;
  const nf_c_function *functions;
  struct nf_c_file *next;
} nf_c_file;

// #embed and `#pragma clang module` could read any file, and leave no inclusion to check.
#define PRELUDE_PATH "/normforge-prelude.h"
#define PRELUDE "#pragma GCC poison embed module\n"

void nf_c_fail(nf_arena *arena, nf_c_place place, const char *format, ...) {
  char cause[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(cause, sizeof cause, format, arguments);
  va_end(arguments);
  cause[strcspn(cause, "\r\n")] = '\0';
  if (!place.line) nf_fail(arena, "%s: %s", place.file, cause);
  nf_fail(arena, "%s:%u:%u: %s", place.file, place.line, place.column, cause);
}

// ---- Which files may be read

static bool has_c_ending(const char *path) {
  const char *ending = strrchr(path, '.');
  return ending && (strcmp(ending, ".c") == 0 || strcmp(ending, ".h") == 0);
}

// Why `path` may not be read, or null. Clang's messages quote words from what it reads.
static const char *objection_to(const char *path) {
  char target[PATH_MAX];
  struct stat status;
  if (!has_c_ending(path)) return "the name of a C file must end in .c or .h";
  if (!realpath(path, target) || stat(target, &status) != 0 || access(target, R_OK) != 0)
    return strerror(errno);
  if (!S_ISREG(status.st_mode)) return "a C file must be a regular file";
  if (!has_c_ending(target)) return "a link to a C file must lead to a name that ends in .c or .h";
  return status.st_size > MAX_FILE_BYTES ? "a C file may have at most 1 MiB" : NULL;
}

// ---- The child

static void check_inclusion(void *file, nf_cx_location *stack, unsigned depth, void *data) {
  nf_c_reader *reader = data;
  const char *path = nf_c_keep(reader, reader->clang->getFileName(file));
  if (strcmp(path, PRELUDE_PATH) == 0) return;
  nf_c_note_file(reader, path);
  if (depth == 0 || !objection_to(path)) return;
  nf_c_give_up(reader, nf_c_place_of(reader, stack[0]),
               "an included file must be a regular .c or .h file of at most 1 MiB");
}

static void check_diagnostics(nf_c_reader *reader, nf_cx_unit *unit) {
  const nf_libclang *clang = reader->clang;
  for (unsigned i = 0; i < clang->getNumDiagnostics(unit); i++) {
    void *diagnostic = clang->getDiagnostic(unit, i);
    if (clang->getDiagnosticSeverity(diagnostic) < NF_CXDiagnostic_Error) continue;
    nf_c_give_up(reader, nf_c_place_of(reader, clang->getDiagnosticLocation(diagnostic)),
                 nf_c_keep(reader, clang->getDiagnosticSpelling(diagnostic)));
  }
}

static nf_cx_unit *parse(const nf_libclang *clang, const char *path) {
  const char *options[] = {"-xc",
                           "-std=gnu17",
                           "-w",
                           "-fno-spell-checking",
                           "-ferror-limit=1",
                           "-include",
                           PRELUDE_PATH,
                           "-resource-dir",
                           clang->resource_folder};
  int count = (int)(sizeof options / sizeof *options) - (clang->resource_folder[0] ? 0 : 2);
  nf_cx_unsaved_file prelude = {PRELUDE_PATH, PRELUDE, sizeof PRELUDE - 1};
  return clang->parseTranslationUnit(clang->createIndex(0, 0), path, options, count, &prelude, 1,
                                     0);
}

static void lower_limit(int resource, rlim_t value) {
  struct rlimit limit;
  if (getrlimit(resource, &limit) != 0 || limit.rlim_cur < value) return;
  limit.rlim_cur = value;
  setrlimit(resource, &limit);
}

// The limit on memory counts what the child inherits.
static void limit_memory(void) {
  char pages[32] = {0};
  int file = open("/proc/self/statm", O_RDONLY);
  if (file < 0) return;
  if (read(file, pages, sizeof pages - 1) > 0)
    lower_limit(RLIMIT_AS, strtoull(pages, NULL, 10) * (rlim_t)getpagesize() + CHILD_BYTES);
  close(file);
}

// The signal comes when the thread that forked ends, and that thread waits for this child. In a
// group of its own, the child leaves it to the host whether Ctrl-C stops anything.
static void follow(pid_t parent) {
  prctl(PR_SET_PDEATHSIG, (long)SIGKILL);
  if (getppid() != parent) _exit(1);
  setpgid(0, 0);
}

static void confine(double milliseconds) {
  sigset_t none;
  sigemptyset(&none);
  for (int number = 1; number < NSIG; number++) signal(number, SIG_DFL);
  sigprocmask(SIG_SETMASK, &none, NULL);
  alarm(CHILD_SECONDS);
  long microseconds = milliseconds > 1 ? (long)(milliseconds * 1000) : 1000;
  struct itimerval timer = {.it_value = {microseconds / 1000000, microseconds % 1000000}};
  setitimer(ITIMER_PROF, &timer, NULL); // its signal kills
  limit_memory();
  prctl(PR_SET_DUMPABLE, 0L); // a core file would be as large as the host

  int nowhere = open("/dev/null", O_RDWR);
  for (int file = 0; file < 3; file++)
    if (nowhere < 0 || dup2(nowhere, file) < 0) close(file);
#ifdef SYS_close_range
  syscall(SYS_close_range, 3U, ~0U, 0U);
#endif
}

static _Noreturn void answer_in_child(nf_c_reader *reader, const char *path, double milliseconds) {
  confine(milliseconds);
  nf_cx_unit *unit = parse(reader->clang, path);
  if (!unit) _exit(1);
  reader->clang->getInclusions(unit, check_inclusion, reader);
  check_diagnostics(reader, unit);
  reader->answer->functions = nf_c_read(reader, unit);
  reader->answer->milliseconds = (double)clock() * 1000 / CLOCKS_PER_SEC;
  reader->answer->complete = true;
  _exit(0);
}

// ---- The parent

static void unmap_answer(void *answer) { munmap(answer, ANSWER_BYTES); }

static nf_c_answer *map_answer(nf_arena *arena) {
  nf_c_answer *answer = mmap(NULL, ANSWER_BYTES, PROT_READ | PROT_WRITE,
                             MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (answer == MAP_FAILED) nf_fail_memory(arena);
  nf_defer(arena, unmap_answer, answer);
  answer->capacity = (ANSWER_BYTES - sizeof *answer) / sizeof(max_align_t);
  return answer;
}

// The exit status is no guide: a host that reaps or ignores its children takes it.
static void await_child(nf_arena *arena, pid_t child) {
  while (waitpid(child, NULL, WNOHANG) == 0) {
    if (nf_interrupted()) {
      kill(child, SIGKILL);
      TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
      nf_fail(arena, "interrupted");
    }
    usleep(1000);
  }
}

static const nf_c_function *read_file(nf_c_importer *importer, nf_arena *arena, const char *path) {
  nf_c_place whole_file = {.file = path};
  const char *objection = objection_to(path);
  if (objection) nf_c_fail(arena, whole_file, "%s", objection);

  char advice[768];
  nf_libclang *clang = NF_NEW(arena, nf_libclang, 1);
  if (!nf_libclang_open(clang, advice, sizeof advice)) nf_fail(arena, "%s", advice);

  if (path[0] == '-' || path[0] == '@') path = nf_format(arena, "./%s", path); // not an option
  nf_c_answer *answer = map_answer(arena);
  pid_t parent = getpid(), child = fork();
  if (child < 0) nf_c_fail(arena, whole_file, "cannot start clang: %s", strerror(errno));
  if (child == 0) {
    follow(parent);
    answer_in_child(&(nf_c_reader){.clang = clang, .answer = answer}, path, importer->milliseconds);
  }
  await_child(arena, child);

  if (answer->failure)
    nf_c_fail(arena, answer->place.file ? answer->place : whole_file, "%s", answer->failure);
  if (!answer->complete)
    nf_c_fail(arena, whole_file, "clang crashed on this file, or ran out of time or memory");
  importer->milliseconds -= answer->milliseconds;
  for (const nf_path *each = answer->read; each; each = each->next) {
    nf_path *copy = NF_NEW(arena, nf_path, 1);
    *copy = (nf_path){nf_format(arena, "%s", each->text), importer->read};
    importer->read = copy;
  }
  return answer->functions;
}

const nf_c_function *nf_c_find(nf_c_importer *importer, nf_arena *arena, const char *path,
                               const char *name) {
  nf_c_file *file = importer->files;
  while (file && strcmp(file->path, path) != 0) file = file->next;
  if (!file) {
    file = NF_NEW(arena, nf_c_file, 1);
    file->path = nf_format(arena, "%s", path);
    file->functions = read_file(importer, arena, file->path);
    file->next = importer->files;
    importer->files = file;
  }
  for (const nf_c_function *function = file->functions; function; function = function->next)
    if (strcmp(function->name, name) == 0) return function;
  nf_c_fail(arena, (nf_c_place){.file = path}, "there is no function '%s'", name);
}
