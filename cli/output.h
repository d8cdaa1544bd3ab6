// Files that a command writes together. All are written under temporary names before any is
// replaced, so a failure leaves things as they were. The first is replaced last, so that a build
// system which watches it runs the command again if that was killed halfway.
#ifndef NF_CLI_OUTPUT_H
#define NF_CLI_OUTPUT_H

#include "generator/lower/program.h"

typedef struct {
  const char *path, *temporary;
  const void *bytes;
  size_t size;
  bool executable;
} output_file;

typedef struct {
  nf_arena *arena;
  NF_LIST(output_file) files;
  nf_names made; // folders
} output;

// These keep the pointer that they are given. Of two files with one path, the first counts.
void add_output(output *out, const char *path, const void *bytes, size_t size, bool executable);
void add_text(output *out, const char *folder, const char *name, const char *text);

// Within a protected call. If that fails, discard_output removes what it left.
void write_output(output *out);
void discard_output(output *out);

#endif
