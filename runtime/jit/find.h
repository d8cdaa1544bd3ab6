// Which module a spec's kernel gives to a plan.
#ifndef NF_JIT_FIND_H
#define NF_JIT_FIND_H

#include "module.h"
#include "records.h"

// The `find` of an nf_jit_kernel.
nf_status nf_jit_find(nf_kernel *base, const nf_request *request, const nf_module **module,
                      nf_error *error);

// Has the next such request look for its tuning record again.
void nf_jit_reconsider(nf_jit_kernel *kernel, const nf_request *request);

void nf_jit_release(nf_jit_kernel *kernel);

// The tuning record for a request, given a draft of its variant, and whether there is a usable one.
// If not, `record` has only its key. It is allocated in `arena`, under nf_protect.
bool nf_record_for(nf_arena *arena, const nf_cache *cache, const nf_built *draft,
                   const nf_request *request, nf_record *record);

#endif
