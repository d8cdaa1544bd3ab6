// Making a library of specs: a static and a shared one with a typed header, or its sources.
#ifndef NF_AOT_LIBRARY_H
#define NF_AOT_LIBRARY_H

#include "depfile.h"
#include "manifest.h"
#include "output.h"

typedef struct {
  nf_export_options contents;
  const char *folder;
  const char *name;    // null: that of the first spec
  const char *depfile; // or null
  nf_depfile_syntax depfile_syntax;
  bool sources; // write the sources, and compile no C
} nf_library_options;

// `out` starts with only an arena. It then lists what was written, or else nf_failure says why
// nothing was.
bool nf_build_library(nf_output *out, const nf_library_options *options);

#endif
