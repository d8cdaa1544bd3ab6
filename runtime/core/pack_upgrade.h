// Brings the compiled tables of a stored CPU module into this release's layout.
#ifndef NF_CORE_PACK_UPGRADE_H
#define NF_CORE_PACK_UPGRADE_H

#include <normforge/abi.h>

// A copy in which the fields that are newer than `stored` have their defaults. It points into the
// same image, and is one allocation, for `free`. Null when memory is short.
nf_module *nf_upgrade_module(const nf_module *stored);

#endif
