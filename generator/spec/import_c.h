// c_function: reads a scalar C function into the graph, through libclang.
//
// In import_c/, parse.c has clang read the file, syntax.c copies the result into plain trees, and
// run.c runs those on traced values, with the operators of values.c and the functions of maths.c.
#ifndef NF_GENERATOR_SPEC_IMPORT_C_H
#define NF_GENERATOR_SPEC_IMPORT_C_H

#include "generator/graph/definition.h"

// What the imports of one spec share, until the protected call ends. Each file is parsed once.
typedef struct {
  double milliseconds; // of processor time that clang may still take; each parse lowers it
  struct nf_c_file *files;
  int steps;
  const nf_path *read; // the files, and all that they include. These last as long as the arena
} nf_c_importer;

// The value of function `name` of the C file at `path`, for the given arguments. Fails with the
// file's line and column on what a graph cannot express. Opens libclang on first use.
nf_node *nf_import_c(nf_c_importer *importer, nf_graph *graph, const char *path, const char *name,
                     nf_node *const *args, int arg_count);

// Writes the version of the libclang that nf_import_c would use and returns true, or writes how to
// get one and returns false.
bool nf_libclang_describe(char *text, size_t size);

#endif
