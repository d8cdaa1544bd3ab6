// Files that a command writes together. All are written under temporary names before any is
// replaced, so a failure leaves things as they were. The first is replaced last, so that a build
// system which watches it runs the command again if that was killed halfway.
#ifndef NF_AOT_OUTPUT_H
#define NF_AOT_OUTPUT_H

#include "generator/list.h"

typedef struct {
  const char *path, *temporary;
  const void *bytes;
  size_t size;
  bool executable;
} nf_output_file;

typedef struct {
  nf_arena *arena;
  NF_LIST(nf_output_file) files;
  nf_names made; // folders
} nf_output;

// These keep the pointer that they are given. Of two files with one path, the first counts.
void nf_add_output(nf_output *out, const char *path, const void *bytes, size_t size,
                   bool executable);
void nf_add_text(nf_output *out, const char *folder, const char *name, const char *text);

// Within a protected call.
void nf_write_output(nf_output *out);

// nf_protect, for work that calls nf_write_output. After a failure it removes what that left.
bool nf_protect_output(nf_output *out, void (*work)(nf_arena *arena, void *data), void *data);

#endif
