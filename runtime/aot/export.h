// Making a pack of specs. On failure the output file is untouched.
#ifndef NF_AOT_EXPORT_H
#define NF_AOT_EXPORT_H

#include "manifest.h"

// Compiles on all the processors that it may use.
nf_status nf_export_pack(const char *path, const nf_export_options *options, nf_error *error);

// Whether the path can be written and the targets are known. It compiles and writes nothing.
nf_status nf_check_export(const char *path, const nf_export_options *options, nf_error *error);

#endif
