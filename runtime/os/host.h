// Facts about the processor that this process runs on.
#ifndef NF_OS_HOST_H
#define NF_OS_HOST_H

#include <normforge/abi.h>
#include <normforge/normforge.h>

// The NF_CPU_* that both the processor and the operating system support. Cheap after one call.
uint32_t nf_host_features(void);

// For messages: the most basic of these NF_CPU_*, such as "AVX-512 (F, BW, DQ and VL)".
const char *nf_features_name(uint32_t features);

// The processor's model, cut to fit. Cheap after one call.
void nf_host_name(char *text, size_t size);

// The size of one cache of level 2 or 3, or a typical size when the system does not say. Cheap
// after one call.
int64_t nf_host_cache_bytes(int level);

// The tightest quota of this process's cgroups (v1 or v2) and their ancestors, in whole processors
// and at least 1; INT_MAX without one. `root` goes before every path: "" for the real system.
int nf_quota_threads(const char *root);

#endif
