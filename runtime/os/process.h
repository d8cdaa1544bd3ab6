// Running another program from inside a library: with a time limit, with no shell, and whatever
// the host program has done to its signals and descriptors. The program's process group is killed
// if this process ends first.
#ifndef NF_OS_PROCESS_H
#define NF_OS_PROCESS_H

typedef enum {
  NF_PROCESS_NOT_STARTED, // `code` is an errno
  NF_PROCESS_EXITED,      // `code` is its status; 0 if the host program took that, or ignores it
  NF_PROCESS_SIGNALLED,   // `code` is the signal
  NF_PROCESS_TIMED_OUT,   // it was killed, with its process group
  NF_PROCESS_INTERRUPTED, // likewise, because of nf_interrupted
} nf_process_end;

typedef struct {
  nf_process_end end;
  int code;
  char output[4096]; // the start of stdout and stderr, with '?' for all but printable ASCII
} nf_process;

// arguments[0] is the program's path. It gets this process's environment, with the C locale and
// with TMPDIR set to `temporary`.
void nf_process_run(nf_process *process, const char *const *arguments, const char *temporary,
                    double seconds);

// Seconds on a clock that never goes back.
double nf_monotonic_seconds(void);

#endif
