// A kernel is a signature and a way to get modules. Whatever provides one embeds this struct.
#ifndef NF_CORE_KERNEL_H
#define NF_CORE_KERNEL_H

#include <normforge/normforge.h>

struct nf_kernel {
  const nf_signature *signature;
  // May be called from several threads. The module lives as long as the kernel.
  nf_status (*find)(nf_kernel *kernel, nf_variant variant, const nf_module **module,
                    nf_error *error);
};

#endif
