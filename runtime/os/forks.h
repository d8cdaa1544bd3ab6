// Keeps other threads from forking during a short call into SQLite or the dynamic loader. A child
// would inherit their locks held and their lists half made, and hang or abort when it used them.
#ifndef NF_OS_FORKS_H
#define NF_OS_FORKS_H

// Any number of threads may be between the two. They do not nest, and no lock is taken in between.
void nf_delay_forks(void);
void nf_allow_forks(void);

#endif
