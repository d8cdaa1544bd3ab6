// See output.h.
#include "output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/core/files.h"

void add_output(output *out, const char *path, const void *bytes, size_t size, bool executable) {
  for (int i = 0; i < out->files.count; i++)
    if (strcmp(out->files.items[i].path, path) == 0) return;
  const char *temporary = nf_format(out->arena, "%s.%d.tmp", path, getpid());
  NF_APPEND(out->arena, out->files, ((output_file){path, temporary, bytes, size, executable}));
}

void add_text(output *out, const char *folder, const char *name, const char *text) {
  add_output(out, nf_format(out->arena, "%s/%s", folder, name), text, strlen(text), false);
}

static void make_parents(output *out, const char *path) {
  for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    const char *folder = nf_format(out->arena, "%.*s", (int)(slash - path), path);
    if (mkdir(folder, 0777) == 0) NF_APPEND(out->arena, out->made, folder);
  }
}

static void write_aside(output *out, const output_file *each) {
  struct stat existing;
  if (stat(each->path, &existing) == 0 && S_ISDIR(existing.st_mode))
    nf_fail(out->arena, "cannot write %s: it is a folder", each->path);
  int file = open(each->temporary, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC,
                  each->executable ? 0777 : 0666);
  if (file < 0 || !nf_close_written(file, nf_write_all(file, 0, each->bytes, each->size)))
    nf_fail(out->arena, "cannot write %s: %s", each->path, strerror(errno));
}

void write_output(output *out) {
  const output_file *files = out->files.items;
  for (int i = 0; i < out->files.count; i++) make_parents(out, files[i].path);
  for (int i = 0; i < out->files.count; i++) write_aside(out, &files[i]);
  for (int i = 0; i < out->files.count; i++)
    if (rename(files[i].temporary, files[i].path) != 0)
      nf_fail(out->arena, "cannot write %s: %s", files[i].path, strerror(errno));
}

void discard_output(output *out) {
  for (int i = 0; i < out->files.count; i++) unlink(out->files.items[i].temporary);
  while (out->made.count) rmdir(out->made.items[--out->made.count]);
}
