// See output.h.
#include "output.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/os/files.h"

void nf_add_output(nf_output *out, const char *path, const void *bytes, size_t size,
                   bool executable) {
  for (int i = 0; i < out->files.count; i++)
    if (strcmp(out->files.items[i].path, path) == 0) return;
  NF_APPEND(out->arena, out->files, ((nf_output_file){path, NULL, bytes, size, executable}));
}

void nf_add_text(nf_output *out, const char *folder, const char *name, const char *text) {
  nf_add_output(out, nf_format(out->arena, "%s/%s", folder, name), text, strlen(text), false);
}

static void make_parents(nf_output *out, const char *path) {
  for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    const char *folder = nf_format(out->arena, "%.*s", (int)(slash - path), path);
    NF_APPEND(out->arena, out->made, folder);
    if (mkdir(folder, 0777) == 0) continue;
    out->made.count--;
    int reason = errno;
    if (access(folder, F_OK) != 0)
      nf_fail(out->arena, "cannot write %s: %s", path, strerror(reason));
  }
}

static void write_aside(nf_output *out, nf_output_file *each) {
  struct stat existing;
  if (stat(each->path, &existing) == 0 && S_ISDIR(existing.st_mode))
    nf_fail(out->arena, "cannot write %s: it is a folder", each->path);
  char *temporary = NF_NEW(out->arena, char, PATH_MAX);
  int file = nf_create_beside(temporary, each->path, each->executable ? 0777 : 0666);
  if (file >= 0) each->temporary = temporary;
  if (file < 0 || !nf_close_written(file, nf_write_all(file, 0, each->bytes, each->size)))
    nf_fail(out->arena, "cannot write %s: %s", each->path, strerror(errno));
}

static bool share_a_folder(const char *one, const char *other) {
  size_t length = (size_t)(basename(one) - one);
  return (size_t)(basename(other) - other) == length && strncmp(one, other, length) == 0;
}

void nf_write_output(nf_output *out) {
  nf_output_file *files = out->files.items;
  for (int i = 0; i < out->files.count; i++) {
    if (i && share_a_folder(files[i - 1].path, files[i].path)) continue;
    make_parents(out, files[i].path);
    nf_tidy_beside(files[i].path);
  }
  for (int i = 0; i < out->files.count; i++) write_aside(out, &files[i]);
  for (int i = out->files.count - 1; i >= 0; i--)
    if (rename(files[i].temporary, files[i].path) != 0)
      nf_fail(out->arena, "cannot write %s: %s", files[i].path, strerror(errno));
}

bool nf_protect_output(nf_output *out, void (*work)(nf_arena *arena, void *data), void *data) {
  if (nf_protect(out->arena, work, data)) return true;
  for (int i = 0; i < out->files.count; i++)
    if (out->files.items[i].temporary) unlink(out->files.items[i].temporary);
  while (out->made.count) rmdir(out->made.items[--out->made.count]);
  return false;
}
