// Runs a program through posix_spawn, which unlike fork copies none of a large host's memory.
#include "process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "files.h"
#include "interruption.h"

double nf_monotonic_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

// ---- A lifeline has the kernel kill a process group when this process ends, even by SIGKILL.
//
// It is a pipe that carries nothing, and both of whose ends this process alone holds. Each end is
// set to send SIGKILL to the group, in place of SIGIO, when the other end is closed. A process that
// ends closes them one after the other, so the first sets off the second.
//
// PR_SET_PDEATHSIG would not do: it reaches the compiler's driver, and not the passes that hang.

// It must stay at one address while it is open.
typedef struct lifeline {
  int ends[2];
  struct lifeline *next;
} lifeline;

// A forked child would hold the pipes open after this process had ended, so it closes its copies.
static pthread_mutex_t listing = PTHREAD_MUTEX_INITIALIZER;
static lifeline *open_lines;

static void lock_list(void) { pthread_mutex_lock(&listing); }
static void unlock_list(void) { pthread_mutex_unlock(&listing); }

static void close_ends(lifeline *line) {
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

// A failure leaves the reason in errno, and nothing to close.
static bool open_lifeline(lifeline *line) {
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

static void tie_lifeline(const lifeline *line, pid_t group) {
  for (int i = 0; i < 2; i++) fcntl(line->ends[i], F_SETOWN, -group);
}

// Spares the group, which may hold a daemon that is meant to stay, such as a compiler cache's.
static void close_lifeline(lifeline *line) {
  tie_lifeline(line, 0);
  lock_list();
  lifeline **place = &open_lines;
  while (*place && *place != line) place = &(*place)->next;
  if (*place) *place = line->next;
  close_ends(line);
  unlock_list();
}

// ---- The program

// The caller frees the array, but not its strings.
static const char **child_environment(const char *temporary_setting) {
  size_t count = 0, kept = 0;
  while (environ && environ[count]) count++;
  const char **settings = calloc(count + 3, sizeof *settings);
  if (!settings) return NULL;
  settings[kept++] = temporary_setting;
  settings[kept++] = "LC_ALL=C";
  for (size_t i = 0; i < count; i++)
    if (strncmp(environ[i], "TMPDIR=", 7) != 0 && strncmp(environ[i], "LC_ALL=", 7) != 0)
      settings[kept++] = environ[i];
  return settings;
}

// Ignored and blocked signals survive exec, and a compiler that ignores SIGCHLD cannot wait for its
// own passes. A process group of its own lets a time-out reach those passes too.
static void isolate(posix_spawnattr_t *attributes) {
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(attributes, &signals);
  posix_spawnattr_setflags(attributes,
                           POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);
}

// stdin comes last, since `output` is 0 when the host program has closed its standard streams.
static int redirect(posix_spawn_file_actions_t *actions, int output) {
  int failure = posix_spawn_file_actions_adddup2(actions, output, STDOUT_FILENO);
  if (!failure) failure = posix_spawn_file_actions_adddup2(actions, output, STDERR_FILENO);
  if (!failure)
    failure = posix_spawn_file_actions_addopen(actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  return failure;
}

// Returns an errno, or 0.
static int spawn(pid_t *child, const char *const *arguments, const char *temporary, int output) {
  char temporary_setting[PATH_MAX];
  if (!nf_format_path(temporary_setting, "TMPDIR=%s", temporary)) return ENAMETOOLONG;
  const char **settings = child_environment(temporary_setting);
  if (!settings) return ENOMEM;
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_t actions;
  posix_spawnattr_init(&attributes);
  posix_spawn_file_actions_init(&actions);
  isolate(&attributes);
  int failure = redirect(&actions, output);
  if (!failure)
    failure = posix_spawn(child, arguments[0], &actions, &attributes, (char *const *)arguments,
                          (char *const *)settings);
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  free(settings);
  return failure;
}

// Waits a little for output and keeps what fits. At the end of the stream it stops watching.
static void collect(nf_process *process, struct pollfd *stream, int milliseconds) {
  if (poll(stream, 1, milliseconds) <= 0) return;
  char piece[sizeof process->output];
  ssize_t count = TEMP_FAILURE_RETRY(read(stream->fd, piece, sizeof piece));
  if (count <= 0) stream->fd = -1;
  size_t length = strlen(process->output);
  for (ssize_t i = 0; i < count && length + 1 < sizeof process->output; i++) {
    bool printable = (piece[i] >= ' ' && piece[i] <= '~') || piece[i] == '\n';
    process->output[length++] = (char)(printable ? piece[i] : '?');
  }
}

// The end of the stream does not mark the end of the program: a daemon that it started may hold the
// pipe open, and it may close the pipe and then hang. So both are polled.
static void supervise(nf_process *process, pid_t child, int output, double seconds) {
  double deadline = nf_monotonic_seconds() + seconds;
  struct pollfd stream = {.fd = output, .events = POLLIN};
  int status = 0; // stays 0 when waitpid fails because the child was reaped for us
  while (waitpid(child, &status, WNOHANG) == 0) {
    bool late = nf_monotonic_seconds() > deadline;
    if (late || nf_interrupted()) {
      kill(-child, SIGKILL);
      kill(child, SIGKILL); // in case it left its group
      TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
      process->end = late ? NF_PROCESS_TIMED_OUT : NF_PROCESS_INTERRUPTED;
      return;
    }
    collect(process, &stream, stream.fd < 0 ? 1 : 20);
  }
  collect(process, &stream, 0);
  process->end = WIFSIGNALED(status) ? NF_PROCESS_SIGNALLED : NF_PROCESS_EXITED;
  process->code = WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status);
}

void nf_process_run(nf_process *process, const char *const *arguments, const char *temporary,
                    double seconds) {
  *process = (nf_process){.end = NF_PROCESS_NOT_STARTED};
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) {
    process->code = errno;
    return;
  }
  lifeline line;
  pid_t child = 0;
  bool opened = open_lifeline(&line);
  process->code = opened ? spawn(&child, arguments, temporary, ends[1]) : errno;
  if (process->code == 0) tie_lifeline(&line, child);
  close(ends[1]);
  if (process->code == 0) supervise(process, child, ends[0], seconds);
  if (opened) close_lifeline(&line);
  close(ends[0]);
}
