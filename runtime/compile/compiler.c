// Finds the C compiler and runs it in a private temporary folder. Assumes gcc's or clang's options.
#include "compiler.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cache.h"
#include "runtime/os/files.h"
#include "runtime/os/interruption.h"
#include "runtime/os/lock.h"

const char *const nf_compiler_flags[] = {
    "-std=c11",
    "-O2",
    "-ffp-contract=off", // the source alone says where a product is fused
    "-fno-math-errno",
    "-fPIC",
    "-shared",
    "-pipe",
    "-Wl,-Bsymbolic", // a host's symbol of the same name must not replace a module's own
    NULL,
};

const char *const nf_compiler_libraries[] = {"-lm", NULL};

enum { TIME_LIMIT_SECONDS = 120, PROBE_SECONDS = 10, REST_SECONDS = 600, MAX_TARGET_FLAGS = 32 };

#define ADVICE "Set NORMFORGE_CC to the name or path of a working gcc or clang."

// ---- Finding it

static bool accept_program(nf_compiler *compiler, const char *path) {
  struct stat status;
  return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0 &&
         nf_absolute_path(compiler->path, path);
}

static bool search(nf_compiler *compiler, const char *name) {
  if (strchr(name, '/')) return accept_program(compiler, name);
  const char *folders = nf_setting("PATH");
  if (!folders) folders = "/usr/local/bin:/usr/bin:/bin";
  while (*folders) {
    // To a shell an empty entry means the working folder, but it is nearly always a slip.
    int length = (int)strcspn(folders, ":");
    char path[PATH_MAX];
    if (length > 0 && nf_format_path(path, "%.*s/%s", length, folders, name) &&
        accept_program(compiler, path))
      return true;
    folders += length + (folders[length] == ':');
  }
  return false;
}

void nf_compiler_find(nf_compiler *compiler, const char *name) {
  *compiler = (nf_compiler){.time_limit = TIME_LIMIT_SECONDS};
  if (!name || !*name) name = nf_setting("NORMFORGE_CC");
  if (name) {
    snprintf(compiler->requested, sizeof compiler->requested, "%s", name);
    search(compiler, name);
  } else if (!search(compiler, "cc") && !search(compiler, "gcc")) {
    search(compiler, "clang");
  }
}

// The name that it is called by counts too: ccache is one file behind links for many compilers.
void nf_compiler_identity(const nf_compiler *compiler, char *text, size_t size) {
  char resolved[PATH_MAX];
  struct stat status;
  text[0] = '\0';
  if (!realpath(compiler->path, resolved) || stat(resolved, &status) != 0) return;
  snprintf(text, size, "%lld %lld.%09ld %s %s", (long long)status.st_size,
           (long long)status.st_mtim.tv_sec, status.st_mtim.tv_nsec, basename(compiler->path),
           resolved);
}

// ---- Saying what went wrong

static nf_status report_missing(const nf_compiler *compiler, nf_error *error) {
  if (compiler->requested[0])
    return NF_REPORT(error, NF_ERROR_COMPILE,
                     "the C compiler '%s' was not found, or is not executable. " ADVICE,
                     compiler->requested);
  return NF_REPORT(error, NF_ERROR_COMPILE,
                   "no C compiler: none of cc, gcc and clang is on the PATH. Install one, or set "
                   "NORMFORGE_CC to its path.");
}

static bool succeeded(const nf_process *run) {
  return run->end == NF_PROCESS_EXITED && run->code == 0;
}

// The compiler's own words come last, where cutting the message short loses least.
static nf_status report_run(const nf_compiler *compiler, const nf_process *run, nf_error *error) {
  char event[128];
  if (run->end == NF_PROCESS_INTERRUPTED) return NF_INTERRUPTED(error);
  if (run->end == NF_PROCESS_NOT_STARTED && run->code == ENOMEM)
    return NF_REPORT(error, NF_ERROR_MEMORY, "out of memory for starting the C compiler");
  if (run->end == NF_PROCESS_NOT_STARTED)
    snprintf(event, sizeof event, "could not be started: %s", strerror(run->code));
  else if (run->end == NF_PROCESS_TIMED_OUT)
    snprintf(event, sizeof event, "did not finish within %g s", compiler->time_limit);
  else if (run->end == NF_PROCESS_SIGNALLED)
    snprintf(event, sizeof event, "was killed by signal %d (%s)", run->code, strsignal(run->code));
  else if (run->code != 0)
    snprintf(event, sizeof event, "failed with status %d", run->code);
  else
    snprintf(event, sizeof event, "produced nothing");
  int length = (int)strlen(run->output);
  while (length > 0 && run->output[length - 1] == '\n') length--;
  return NF_REPORT(error, NF_ERROR_COMPILE, "the C compiler '%s' %s. " ADVICE "%s%.*s",
                   compiler->path, event, length ? " It said:\n" : "", length, run->output);
}

// ---- Running it

typedef struct {
  const nf_compiler *compiler;
  const char *source;
  size_t source_size;
  const char *const *flags;
  void *object;
  size_t object_size;
  bool timed_out;
} compilation;

static size_t list_length(const char *const *list) {
  size_t length = 0;
  while (list && list[length]) length++;
  return length;
}

static const char **append(const char **end, const char *const *list) {
  while (list && *list) *end++ = *list++;
  return end;
}

static void invoke(nf_process *run, const compilation *work, const char *folder, const char *input,
                   const char *output) {
  enum { FIXED = (sizeof nf_compiler_flags + sizeof nf_compiler_libraries) / sizeof(char *) + 4 };
  const char *arguments[FIXED + MAX_TARGET_FLAGS] = {work->compiler->path};
  const char **end = append(arguments + 1, nf_compiler_flags);
  end = append(end, work->flags);
  end = append(end, (const char *[]){"-o", output, input, NULL});
  append(end, nf_compiler_libraries);
  nf_process_run(run, arguments, folder, work->compiler->time_limit);
}

static bool write_source(const compilation *work, const char *path) {
  int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  return file >= 0 &&
         nf_close_written(file, nf_write_all(file, 0, work->source, work->source_size));
}

static nf_status blame_folder(const char *root, int reason, nf_error *error) {
  return NF_REPORT(error, NF_ERROR_SYSTEM, "%s: %s", root, strerror(reason));
}

// NF_ERROR_SYSTEM means that another root may do better.
static nf_status compile_in(compilation *work, const char *root, const char *folder,
                            nf_error *error) {
  char input[PATH_MAX], output[PATH_MAX];
  if (!nf_format_path(input, "%s/kernel.c", folder) ||
      !nf_format_path(output, "%s/kernel.so", folder) || !write_source(work, input))
    return blame_folder(root, errno, error);
  nf_process run;
  invoke(&run, work, folder, input, output);
  work->timed_out = run.end == NF_PROCESS_TIMED_OUT;
  if (strstr(run.output, "No space left on device")) return blame_folder(root, ENOSPC, error);
  if (strstr(run.output, "quota exceeded")) return blame_folder(root, EDQUOT, error);
  if (!succeeded(&run)) return report_run(work->compiler, &run, error);
  if ((work->object = nf_read_file(output, &work->object_size))) return NF_OK;
  if (errno == ENOMEM) return NF_NO_MEMORY(error);
  return errno == ENOENT ? report_run(work->compiler, &run, error)
                         : blame_folder(root, errno, error);
}

static nf_status compile_under(compilation *work, const char *root, nf_error *error) {
  char folder[PATH_MAX];
  if (!nf_make_temporary_folder(folder, root)) return blame_folder(root, errno, error);
  nf_status status = compile_in(work, root, folder, error);
  nf_remove_tree(folder);
  return status;
}

static nf_status compile(compilation *work, nf_error *error) {
  nf_error first, later;
  nf_status status = compile_under(work, nf_temporary_root(0), &first);
  const nf_error *reason = status == NF_ERROR_SYSTEM ? &later : &first;
  for (int i = 1; status == NF_ERROR_SYSTEM && nf_temporary_root(i) && !nf_interrupted(); i++)
    status = compile_under(work, nf_temporary_root(i), &later);
  if (status == NF_OK) return NF_OK;
  if (nf_interrupted()) return NF_INTERRUPTED(error);
  if (status != NF_ERROR_SYSTEM) return NF_REPORT(error, status, "%s", reason->message);
  return NF_REPORT(error, NF_ERROR_COMPILE,
                   "no temporary folder will do for compiling (%s). Set TMPDIR to a writable "
                   "folder with free space.",
                   first.message);
}

// ---- Waiting for a hang only once
//
// A time-out may be the compiler's fault or a huge source's, and a one-line source tells which. A
// source is then refused for good. A compiler is refused for a while and then probed again, since
// what it waits for, such as a file server, may come back. Neither outlasts a change to its file.
// All specs and selectors share this memory, so that none of them waits for the same hang again.

// Each took minutes to learn of, so there are never many. The oldest gives way.
enum { MOST_HANGS = 64 };

typedef struct {
  nf_cache_key subject;
  double until;
} hang;

static nf_lock hangs_lock;
static hang hangs[MOST_HANGS];
static unsigned noted;

static hang *find_hang(nf_cache_key subject) {
  for (hang *each = hangs; each < hangs + MOST_HANGS; each++)
    if (memcmp(&each->subject, &subject, sizeof subject) == 0) return each;
  return NULL;
}

// `subject` is not to be tried before `until`, in nf_monotonic_seconds. 0 forgets it.
static void note_hang(nf_cache_key subject, double until) {
  nf_lock_take(&hangs_lock);
  hang *place = find_hang(subject);
  if (!place) place = &hangs[noted++ % MOST_HANGS];
  *place = (hang){subject, until};
  nf_lock_release(&hangs_lock);
}

static double hang_of(nf_cache_key subject) {
  nf_lock_take(&hangs_lock);
  const hang *found = find_hang(subject);
  double until = found ? found->until : 0;
  nf_lock_release(&hangs_lock);
  return until;
}

static nf_cache_key key_of(const nf_compiler *compiler) {
  char identity[2 * PATH_MAX];
  nf_compiler_identity(compiler, identity, sizeof identity);
  nf_cache_key key = {0};
  nf_cache_key_add(&key, identity, strlen(identity));
  return key;
}

// Whether it hangs on next to nothing.
static bool probe(const nf_compiler *compiler) {
  static const char source[] = "int probe;\n";
  nf_cache_key key = key_of(compiler);
  nf_compiler hurried = *compiler;
  hurried.time_limit = fmin(compiler->time_limit, PROBE_SECONDS);
  compilation work = {&hurried, source, sizeof source - 1};
  compile(&work, NULL);
  free(work.object);
  if (nf_interrupted()) return true;
  note_hang(key, work.timed_out ? nf_monotonic_seconds() + REST_SECONDS : 0);
  return work.timed_out;
}

static nf_status report_hang(const nf_compiler *compiler, nf_error *error) {
  if (nf_interrupted()) return NF_INTERRUPTED(error);
  return report_run(compiler, &(nf_process){NF_PROCESS_TIMED_OUT}, error);
}

static nf_status check_usable(const nf_compiler *compiler, nf_error *error) {
  if (!compiler->path[0]) return report_missing(compiler, error);
  double until = hang_of(key_of(compiler));
  bool stuck = until > 0 && (nf_monotonic_seconds() < until || probe(compiler));
  return stuck ? report_hang(compiler, error) : NF_OK;
}

nf_status nf_compile(const nf_compiler *compiler, const char *source, size_t source_size,
                     const char *const *flags, void **object, size_t *object_size,
                     nf_error *error) {
  *object = NULL;
  if (list_length(flags) > MAX_TARGET_FLAGS)
    return NF_REFUSE(error, "more than %d compiler flags", MAX_TARGET_FLAGS);
  nf_status status = check_usable(compiler, error);
  if (status) return status;
  nf_cache_key key = key_of(compiler);
  nf_cache_key_add(&key, source, source_size);
  if (hang_of(key) > 0) return report_hang(compiler, error);
  compilation work = {compiler, source, source_size, flags};
  status = compile(&work, error);
  if (work.timed_out && !probe(compiler)) note_hang(key, INFINITY);
  *object = work.object;
  *object_size = work.object_size;
  return status;
}

nf_status nf_compiler_run(const nf_compiler *compiler, const char *const *arguments,
                          const char *folder, nf_process *run, nf_error *error) {
  nf_status status = check_usable(compiler, error);
  if (status) return status;
  nf_process_run(run, arguments, folder, compiler->time_limit);
  if (run->end == NF_PROCESS_TIMED_OUT) probe(compiler);
  return succeeded(run) ? NF_OK : report_run(compiler, run, error);
}

nf_status nf_compiler_version(const nf_compiler *compiler, char *text, size_t size,
                              nf_error *error) {
  nf_process run;
  nf_status status = nf_compiler_run(compiler, (const char *[]){compiler->path, "--version", NULL},
                                     nf_temporary_root(0), &run, error);
  if (status) return status;
  if (!run.output[0]) return report_run(compiler, &run, error);
  snprintf(text, size, "%.*s", (int)strcspn(run.output, "\n"), run.output);
  return NF_OK;
}
