// Has the kernel kill a process group when this process ends, even by SIGKILL.
#ifndef NF_JIT_LIFELINE_H
#define NF_JIT_LIFELINE_H

#include <stdbool.h>
#include <sys/types.h>

// It must stay at one address while it is open.
typedef struct nf_lifeline {
  int ends[2];
  struct nf_lifeline *next;
} nf_lifeline;

// A failure leaves the reason in errno, and nothing to close.
bool nf_lifeline_open(nf_lifeline *line);

void nf_lifeline_tie(const nf_lifeline *line, pid_t group);

// Spares the group, which may hold a daemon that is meant to stay, such as a compiler cache's.
void nf_lifeline_close(nf_lifeline *line);

#endif
