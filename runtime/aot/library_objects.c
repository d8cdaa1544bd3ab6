// Runs the compilers for a library, on all processors: NVRTC for its CUDA modules, and then the C
// compiler, the linker and ar, in a temporary folder.
#include <elf.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "generator/print/emit.h"
#include "library_steps.h"
#include "runtime/compile/compiler.h"
#include "runtime/os/files.h"
#include "runtime/os/jobs.h"

// A job may not use the arena.
static void run_jobs(nf_arena *arena, nf_job *job, void *data, int count) {
  nf_error error;
  if (nf_run_jobs(job, data, count, &error)) nf_fail(arena, "%s", error.message);
}

// ---- CUDA

typedef struct {
  nf_manifest_module *module;
  const char *source;
} cuda_job;

static nf_status run_cuda_job(void *jobs, int index, int worker, nf_error *error) {
  (void)worker;
  const cuda_job *job = (const cuda_job *)jobs + index;
  return nf_cuda_compile(job->source, job->module->target->architecture, &job->module->code, error);
}

static void free_code(void *module) { free(((nf_manifest_module *)module)->code.bytes); }

void nf_compile_cuda_modules(nf_library *made) {
  nf_arena *arena = made->arena;
  NF_LIST(cuda_job) jobs = {0};
  for (int i = 0; i < made->manifest.kernels.count; i++)
    for (int j = 0; j < made->manifest.kernels.items[i].modules.count; j++) {
      nf_manifest_module *module = &made->manifest.kernels.items[i].modules.items[j];
      if (module->target->device != NF_CUDA) continue;
      const char *source = nf_expand_includes(arena, module->source, &(nf_names){0});
      nf_defer(arena, free_code, module);
      NF_APPEND(arena, jobs, ((cuda_job){module, source}));
    }
  run_jobs(arena, run_cuda_job, jobs.items, jobs.count);
}

// ---- C

typedef struct {
  nf_arena *arena;
  nf_compiler compiler;
  const char *folder;
  NF_LIST(const char *const *) commands;
} toolchain;

static void add_words(nf_arena *arena, nf_names *command, const char *words) {
  for (char *rest = nf_format(arena, "%s", words ? words : ""); rest;) {
    const char *word = strsep(&rest, " \t\n");
    if (*word) NF_APPEND(arena, *command, word);
  }
}

// The user's flags come first, so that ours prevail. `paths` are not split, and end with null.
static const char *const *compiler_command(toolchain *tools, const char *words,
                                           const char *const *paths) {
  nf_names command = {0};
  NF_APPEND(tools->arena, command, tools->compiler.path);
  add_words(tools->arena, &command, nf_setting("NORMFORGE_CFLAGS"));
  add_words(tools->arena, &command, words);
  do NF_APPEND(tools->arena, command, *paths);
  while (*paths++);
  return command.items;
}

static nf_status run_c_job(void *data, int index, int worker, nf_error *error) {
  (void)worker;
  const toolchain *tools = data;
  nf_process run;
  return nf_compiler_run(&tools->compiler, tools->commands.items[index], tools->folder, &run,
                         error);
}

static const char *run_compiler(toolchain *tools, const char *words, const char *const *paths) {
  nf_process run;
  nf_error error;
  if (nf_compiler_run(&tools->compiler, compiler_command(tools, words, paths), tools->folder, &run,
                      &error))
    nf_fail(tools->arena, "%s", error.message);
  return nf_format(tools->arena, "%.*s", (int)strcspn(run.output, "\n"), run.output);
}

static void remove_folder(void *folder) { nf_remove_tree(folder); }

static const char *make_folder(nf_arena *arena) {
  char *folder = NF_NEW(arena, char, PATH_MAX);
  for (int i = 0; !nf_make_temporary_folder(folder, nf_temporary_root(i)); i++)
    if (!nf_temporary_root(i + 1))
      nf_fail(arena, "no temporary folder will do for compiling (%s): set TMPDIR to a writable one",
              strerror(errno));
  nf_defer(arena, remove_folder, folder);
  return folder;
}

static const char *escaped_for_list(nf_arena *arena, const char *path) {
  char *text = NF_NEW(arena, char, 2 * strlen(path) + 1);
  for (char *to = text; *path; *to++ = *path++)
    if (strchr(" \t\n'\"\\", *path)) *to++ = '\\';
  return text;
}

// Gives the argument that stands for the objects, which may be too many for a command line.
static const char *compile_sources(toolchain *tools, const nf_library *made) {
  nf_arena *arena = tools->arena;
  nf_output scratch = {arena};
  const char *objects = "";
  for (int i = 0; i < made->sources.count; i++) {
    const nf_library_source *source = &made->sources.items[i];
    nf_add_text(&scratch, tools->folder, source->name, source->text);
    if (!source->flags) continue;
    const char *path = nf_format(arena, "%s/%s", tools->folder, source->name);
    const char *object = nf_format(arena, "%s.o", path);
    const char *words = nf_format(arena, "-std=c11 -O2 -fPIC -fno-lto -pipe %s -c", source->flags);
    NF_APPEND(arena, tools->commands,
              compiler_command(tools, words, (const char *[]){path, "-o", object, NULL}));
    objects = nf_format(arena, "%s%s\n", objects, escaped_for_list(arena, object));
  }
  nf_add_text(&scratch, tools->folder, "objects", objects);
  nf_write_output(&scratch);
  run_jobs(arena, run_c_job, tools, tools->commands.count);
  return nf_format(arena, "@%s/objects", tools->folder);
}

// A cross compiler knows which ar goes with it.
static void make_archive(toolchain *tools, const char *archive, const char *object) {
  const char *name = nf_setting("NORMFORGE_AR");
  if (!name) name = run_compiler(tools, "-print-prog-name=ar", (const char *[]){NULL});
  nf_compiler ar;
  nf_compiler_find(&ar, *name ? name : "ar");
  nf_process run;
  nf_process_run(&run, (const char *[]){ar.path, "rcsD", archive, object, NULL}, tools->folder,
                 ar.time_limit);
  if (ar.path[0] && run.end == NF_PROCESS_NOT_STARTED)
    nf_fail(tools->arena, "the archiver '%s' could not be started: %s", ar.path,
            strerror(run.code));
  if (run.end != NF_PROCESS_EXITED || run.code != 0)
    nf_fail(tools->arena, "the archiver '%s' %s. Set NORMFORGE_AR to a working ar.\n%s",
            ar.requested, ar.path[0] ? "failed" : "was not found", run.output);
}

static void collect(nf_output *out, const char *folder, const char *path, bool executable) {
  size_t size = 0;
  void *bytes = nf_read_file(path, &size);
  if (!bytes) nf_fail(out->arena, "cannot read %s: %s", path, strerror(errno));
  nf_defer(out->arena, free, bytes);
  nf_add_output(out, nf_format(out->arena, "%s/%s", folder, basename(path)), bytes, size,
                executable);
}

// A compiler may report success and write something else, which must not replace a good library.
static void check_linked(const toolchain *tools, const nf_output_file *shared) {
  static const char exported[] = "nf_plan_init";
  if (memmem(shared->bytes, shared->size, exported, sizeof exported) &&
      memcmp(shared->bytes, ELFMAG, SELFMAG) == 0)
    return;
  nf_fail(tools->arena,
          "the output of the C compiler '%s' is not the library. Set NORMFORGE_CC to a working gcc "
          "or clang, and check NORMFORGE_CFLAGS",
          tools->compiler.path);
}

// glibc 2.34 moved dlopen and more into libc, under new versions that an older system lacks. Linked
// without libc, the library names no versions, and finds those functions wherever they are. The
// libraries that used to hold them bring libc in. Another C library, or a sanitizer, needs the
// usual.
static void make_shared(toolchain *tools, const char *name, const char *shared,
                        const char *object) {
  const char *words = nf_format(tools->arena, "-shared -Wl,-soname,lib%s.so", name);
  const char *flags = nf_setting("NORMFORGE_CFLAGS");
  const char *const *for_any_glibc =
      compiler_command(tools, words,
                       (const char *[]){object, "-o", shared, "-nodefaultlibs",
                                        "-Wl,--no-as-needed", "-l:libdl.so.2", "-l:libpthread.so.0",
                                        "-lm", "-lc_nonshared", "-lgcc", NULL});
  nf_process run;
  nf_error error;
  nf_status status =
      flags && strstr(flags, "-fsanitize")
          ? NF_ERROR_COMPILE
          : nf_compiler_run(&tools->compiler, for_any_glibc, tools->folder, &run, &error);
  if (status == NF_ERROR_COMPILE)
    run_compiler(tools, words,
                 (const char *[]){object, "-o", shared, "-lm", "-ldl", "-lpthread", NULL});
  else if (status)
    nf_fail(tools->arena, "%s", error.message);
}

// The archive holds one object, which normforge_add_kernels takes out and links as its own.
void nf_compile_library(const nf_library *made, nf_output *out, const char *folder) {
  nf_arena *arena = made->arena;
  toolchain tools = {arena, .folder = make_folder(arena)};
  nf_compiler_find(&tools.compiler, NULL);
  const char *whole = nf_format(arena, "%s/%s.o", tools.folder, made->name);
  const char *archive = nf_format(arena, "%s/lib%s.a", tools.folder, made->name);
  const char *shared = nf_format(arena, "%s/lib%s.so", tools.folder, made->name);
  run_compiler(&tools, "-r -nostdlib -Wl,--build-id=none",
               (const char *[]){compile_sources(&tools, made), "-o", whole, NULL});
  make_archive(&tools, archive, whole);
  make_shared(&tools, made->name, shared, whole);
  collect(out, folder, archive, false);
  collect(out, folder, shared, true);
  check_linked(&tools, &out->files.items[out->files.count - 1]);
}
