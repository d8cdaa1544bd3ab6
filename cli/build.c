// normforge build: chooses a library's kernels, targets and modules, and writes the result.
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli.h"
#include "generator/spec/spec.h"
#include "library.h"
#include "runtime/core/files.h"
#include "runtime/jit/targets.h"

typedef struct {
  const options *given;
  library made;
  nf_target_list targets;
  nf_names read; // the specs and their C files
  output out;
} build;

static bool has_name(const char *const *names, int count, const char *name) {
  for (int i = 0; i < count; i++)
    if (strcmp(names[i], name) == 0) return true;
  return false;
}

// ---- What it holds

static const char *name_of_spec(nf_arena *arena, const char *path) {
  char *name = nf_format(arena, "%s", basename(path)), *ending = strrchr(name, '.');
  if (ending) *ending = '\0';
  for (char *at = name; (at = strpbrk(at, "-. "));) *at = '_';
  return name;
}

static void note_read(build *b, const char *name) {
  char path[PATH_MAX];
  if (!nf_absolute_path(path, name)) nf_fail(b->made.arena, "the path of %s is too long", name);
  if (!has_name(b->read.items, b->read.count, path))
    NF_APPEND(b->made.arena, b->read, nf_format(b->made.arena, "%s", path));
}

static void read_spec(build *b, const char *path, nf_names *known) {
  const options *given = b->given;
  nf_arena *arena = b->made.arena;
  const nf_definition *first = nf_read_spec_file(arena, path);
  note_read(b, path);
  for (const nf_path *file = first->c_files; file; file = file->next) note_read(b, file->text);
  for (const nf_definition *each = first; each; each = each->next) {
    NF_APPEND(arena, *known, each->signature.name);
    if (!given->kernel_count || has_name(given->kernels, given->kernel_count, each->signature.name))
      NF_APPEND(arena, b->made.kernels, ((library_kernel){each, path}));
  }
}

static void read_specs(build *b) {
  const options *given = b->given;
  nf_arena *arena = b->made.arena;
  nf_names known = {0};
  read_spec(b, given->operand, &known);
  for (int i = 0; i < given->file_count; i++) read_spec(b, given->files[i], &known);
  for (int i = 0; i < given->kernel_count; i++) {
    if (has_name(known.items, known.count, given->kernels[i])) continue;
    const char *list = "";
    for (int j = 0; j < known.count; j++)
      list = nf_format(arena, "%s%s%s", list, j ? ", " : "", known.items[j]);
    nf_fail(arena, "there is no kernel '%s'; the specs have %s", given->kernels[i], list);
  }
}

static void blame_kernel(void *data, const char *cause, char *message, size_t size) {
  const library_kernel *kernel = data;
  snprintf(message, size, "%s:%d: %s", kernel->spec, kernel->definition->line, cause);
}

static void add_modules(const build *b, library_kernel *kernel) {
  nf_arena *arena = b->made.arena;
  nf_cache cache;
  nf_cache_init(&cache, NULL);
  nf_set_locator(arena, blame_kernel, kernel);
  for (int i = 0; i < b->targets.count; i++) {
    nf_order order = {kernel->definition, b->targets.items[i], b->given->shapes,
                      b->given->shape_count, &cache};
    nf_shipment shipment = nf_ship(arena, &order);
    for (int j = 0; j < shipment.count; j++)
      NF_APPEND(arena, kernel->modules, ((library_module){shipment.items[j]}));
  }
  nf_set_locator(arena, NULL, NULL);
}

// ---- What is written

// To Make, out//k.h is another file than out/k.h, and `-o $(dir $@)` ends in a slash.
static void add_depfile(build *b) {
  nf_arena *arena = b->made.arena;
  const options *given = b->given;
  int length = (int)strlen(given->output);
  while (length > 0 && given->output[length - 1] == '/') length--;
  const char *header = nf_format(arena, "%.*s/%s.h", length, given->output, b->made.name);
  const char *text = depfile_text(arena, given->depfile_syntax, header, &b->read);
  add_output(&b->out, given->depfile, text, strlen(text), false);
}

// The C files that an earlier run listed and this one does not write, which *.c would still match.
static nf_names stale_sources(const build *b) {
  nf_arena *arena = b->made.arena;
  const char *folder = b->given->output;
  nf_names stale = {0};
  nf_lines list;
  if (!nf_lines_open(&list, nf_format(arena, "%s/%s.flags", folder, b->made.name))) return stale;
  for (char name[NAME_MAX + 1]; nf_lines_next(&list, name, sizeof name);) {
    name[strcspn(name, " /")] = '\0';
    const char *ending = strrchr(name, '.');
    bool keep = !ending || strcmp(ending, ".c") != 0;
    for (int i = 0; i < b->made.sources.count; i++)
      keep |= strcmp(b->made.sources.items[i].name, name) == 0;
    if (!keep) NF_APPEND(arena, stale, nf_format(arena, "%s/%s", folder, name));
  }
  nf_lines_close(&list);
  return stale;
}

static bool is_same_file(const char *one, const char *other) {
  struct stat a, b;
  return stat(one, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static bool holds_other_work(nf_arena *arena, const char *path) {
  nf_lines lines;
  bool blank = true, generated = false, opened = nf_lines_open(&lines, path);
  if (opened) errno = 0;
  for (char line[256]; opened && !generated && nf_lines_next(&lines, line, sizeof line);
       blank &= !*line)
    generated = strstr(line, "// Generated by normforge ") == line;
  int reason = errno;
  if (opened) nf_lines_close(&lines);
  if (reason && reason != ENOENT) nf_fail(arena, "cannot write %s: %s", path, strerror(reason));
  return !blank && !generated;
}

// model.lua gives model.h and model.c, which are just what a user would call files of their own.
static void refuse_to_overwrite(const build *b) {
  nf_arena *arena = b->made.arena;
  const char *header = nf_format(arena, "%s/%s.h", b->given->output, b->made.name);
  const char *source = nf_format(arena, "%s/%s.c", b->given->output, b->made.name);
  for (int i = 0; i < b->out.files.count; i++) {
    const char *path = b->out.files.items[i].path;
    for (int j = 0; j < b->read.count; j++)
      if (is_same_file(path, b->read.items[j]))
        nf_fail(arena, "cannot write %s: it is a spec, or a spec reads it", path);
    if ((strcmp(path, header) == 0 || strcmp(path, source) == 0) && holds_other_work(arena, path))
      nf_fail(arena,
              "%s is in the way, and normforge did not write it: remove it, or give another "
              "--name or -o",
              path);
  }
}

static void write_library(build *b) {
  const options *given = b->given;
  for (int i = 0; i < b->made.sources.count; i++) {
    const library_source *source = &b->made.sources.items[i];
    if (given->sources || source->public)
      add_text(&b->out, given->output, source->name, source->text);
  }
  if (given->depfile) add_depfile(b);
  refuse_to_overwrite(b);
  if (!given->sources) compile_library(&b->made, &b->out, given->output);
  nf_names stale = given->sources ? stale_sources(b) : (nf_names){0};
  write_output(&b->out);
  for (int i = 0; i < stale.count; i++) unlink(stale.items[i]);
}

static void make_library(nf_arena *arena, void *data) {
  build *b = data;
  const options *given = b->given;
  b->made.name = given->name ? given->name : name_of_spec(arena, given->operand);
  // "cpu" takes the targets of every processor family. The compiler makes nothing of the others'.
  for (int i = 0; i < given->target_count; i++)
    nf_add_targets(arena, &b->targets, given->default_target ? "cpu" : given->targets[i],
                   UINT32_MAX);
  read_specs(b);
  for (int i = 0; i < b->made.kernels.count; i++) add_modules(b, &b->made.kernels.items[i]);
  compile_cuda_modules(&b->made);
  write_library_sources(&b->made);
  write_library(b);
}

int command_build(const options *given) {
  if (!given->output) return fail("build needs a folder: normforge build SPEC -o DIR"), MISUSED;
  nf_arena *arena = nf_arena_new();
  if (!arena) return fail("out of memory");
  build b = {given, {arena}, .out = {arena}};
  int result = SUCCEEDED;
  if (!nf_protect(arena, make_library, &b)) {
    result = fail("%s", nf_failure(arena));
    discard_output(&b.out);
  }
  for (int i = 0; result == SUCCEEDED && i < b.out.files.count; i++)
    puts(b.out.files.items[i].path);
  nf_arena_free(arena);
  return result;
}
