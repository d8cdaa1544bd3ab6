// normforge gen. Everything is generated before anything is written, and written under temporary
// names before anything is replaced, so a failure leaves the folder as it was.
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli.h"
#include "generator/embedded.h"
#include "generator/emit.h"

typedef struct {
  const char *name, *text;
  char *path, *temporary;
} file;

typedef struct {
  nf_arena *arena;
  const char *folder;
  NF_LIST(file) files;
  nf_names headers;
  nf_names made; // folders
  int sources;
} output;

static void add_file(output *out, const char *name, const char *text) {
  for (int i = 0; i < out->files.count; i++)
    if (strcmp(out->files.items[i].name, name) == 0)
      return; // as when native and avx2 are both asked for
  char *path = nf_format(out->arena, "%s/%s", out->folder, name);
  NF_APPEND(out->arena, out->files,
            ((file){name, text, path, nf_format(out->arena, "%s.%d.tmp", path, getpid())}));
}

static void add_program(const selection *chosen, const nf_computation *meaning,
                        const nf_program *program) {
  output *out = chosen->data;
  const nf_target *target = meaning->target;
  const char *source = nf_emit(program, target);
  add_file(out,
           nf_format(out->arena, "%s.%s", nf_module_symbol(meaning, target),
                     target->device == NF_CUDA ? "cu" : "c"),
           source);
  nf_expand_includes(out->arena, source, &out->headers);
}

static int add_kernel(const selection *chosen) {
  return for_each_program(chosen, ((output *)chosen->data)->arena, add_program);
}

static void make_parents(output *out, const char *path) {
  for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    const char *folder = nf_format(out->arena, "%.*s", (int)(slash - path), path);
    if (mkdir(folder, 0777) == 0) NF_APPEND(out->arena, out->made, folder);
  }
}

static void write_files(nf_arena *arena, void *data) {
  output *out = data;
  out->sources = out->files.count;
  for (int i = 0; i < out->headers.count; i++)
    add_file(out, out->headers.items[i], nf_embedded(out->headers.items[i])->text);
  for (const file *each = out->files.items; each < out->files.items + out->files.count; each++) {
    make_parents(out, each->path);
    struct stat existing;
    if (stat(each->path, &existing) == 0 && S_ISDIR(existing.st_mode))
      nf_fail(arena, "cannot write %s: it is a folder", each->path);
    FILE *stream = fopen(each->temporary, "wbe");
    bool written = stream && fputs(each->text, stream) >= 0;
    if (!stream || fclose(stream) != 0 || !written)
      nf_fail(arena, "cannot write %s: %s", each->path, strerror(errno));
  }
  for (const file *each = out->files.items; each < out->files.items + out->files.count; each++)
    if (rename(each->temporary, each->path) != 0)
      nf_fail(arena, "cannot write %s: %s", each->path, strerror(errno));
}

int command_gen(const options *given) {
  if (!given->output) return fail("gen needs a folder: normforge gen SPEC -o DIR"), MISUSED;
  if (given->shape_count > 1) return fail("gen takes one --shape, for its width"), MISUSED;
  output out = {.arena = nf_arena_new(), .folder = given->output};
  int result = for_each_kernel(given, add_kernel, &out);
  if (result == SUCCEEDED && !nf_protect(out.arena, write_files, &out)) {
    result = fail("%s", nf_failure(out.arena));
    for (int i = 0; i < out.files.count; i++) unlink(out.files.items[i].temporary);
    while (out.made.count) rmdir(out.made.items[--out.made.count]);
  }
  for (int i = 0; result == SUCCEEDED && i < out.sources; i++) puts(out.files.items[i].path);
  nf_arena_free(out.arena);
  return result;
}
