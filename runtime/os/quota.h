// The processor time that control groups allow this process.
#ifndef NF_OS_QUOTA_H
#define NF_OS_QUOTA_H

// The tightest quota of this process's cgroups (v1 or v2) and their ancestors, in whole processors
// and at least 1; INT_MAX without one. `root` goes before every path: "" for the real system.
int nf_quota_threads(const char *root);

#endif
