// A lifeline is a pipe that carries nothing, and both of whose ends this process alone holds. Each
// end is set to send SIGKILL to the group, in place of SIGIO, when the other end is closed. A
// process that ends closes them one after the other, so the first sets off the second.
//
// PR_SET_PDEATHSIG would not do: it reaches the compiler's driver, and not the passes that hang.
#include "lifeline.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

// A forked child would hold the pipes open after this process had ended, so it closes its copies.
static pthread_mutex_t listing = PTHREAD_MUTEX_INITIALIZER;
static nf_lifeline *open_lines;

static void lock_list(void) { pthread_mutex_lock(&listing); }
static void unlock_list(void) { pthread_mutex_unlock(&listing); }

static void close_ends(nf_lifeline *line) {
  for (int i = 0; i < 2; i++) {
    close(line->ends[i]);
    line->ends[i] = -1;
  }
}

static void close_inherited(void) {
  for (; open_lines; open_lines = open_lines->next) close_ends(open_lines);
  unlock_list();
}

__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(lock_list, unlock_list, close_inherited);
}

bool nf_lifeline_open(nf_lifeline *line) {
  lock_list();
  bool opened = pipe2(line->ends, O_CLOEXEC) == 0;
  if (opened) {
    line->next = open_lines;
    open_lines = line;
  }
  unlock_list();
  for (int i = 0; opened && i < 2; i++) {
    fcntl(line->ends[i], F_SETSIG, SIGKILL);
    fcntl(line->ends[i], F_SETFL, O_ASYNC);
  }
  return opened;
}

void nf_lifeline_tie(const nf_lifeline *line, pid_t group) {
  for (int i = 0; i < 2; i++) fcntl(line->ends[i], F_SETOWN, -group);
}

void nf_lifeline_close(nf_lifeline *line) {
  nf_lifeline_tie(line, 0);
  lock_list();
  nf_lifeline **place = &open_lines;
  while (*place && *place != line) place = &(*place)->next;
  if (*place) *place = line->next;
  close_ends(line);
  unlock_list();
}
