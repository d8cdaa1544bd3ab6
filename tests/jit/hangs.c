// A compiler that hangs is waited for once, and does not outlive the process that started it.
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fixture.h"

TestSuite(jit_hangs, .init = fixture_enter, .fini = fixture_leave);

static fixture_client client;

// With a new builder, as another spec would have.
static void assert_times_out(int answer, double limit) {
  fixture_open(&client);
  client.builder.compiler.time_limit = limit;
  cr_assert_eq(fixture_build(&client, answer), -NF_ERROR_COMPILE);
  assert_mentions(client.error.message, "did not finish within");
}

static void assert_builds(int answer) {
  fixture_open(&client);
  cr_assert_eq(fixture_build(&client, answer), answer, "%s", client.error.message);
}

Test(jit_hangs, a_compiler_is_not_started_again_until_it_changes) {
  fixture_compiler("stuck", "[ -e freed ] && exec cc \"$@\"; sleep 100");
  assert_times_out(1, 0.1);
  fixture_write("freed", ""); // so that it would succeed if it were started
  assert_times_out(2, 100);
  char version[64];
  cr_assert_eq(nf_compiler_version(&client.builder.compiler, version, sizeof version, NULL),
               NF_ERROR_COMPILE);
  unsetenv("NORMFORGE_CC");
  assert_builds(3);
  fixture_compiler("stuck", "exec cc \"$@\"");
  assert_builds(4);
}

Test(jit_hangs, one_slow_source_is_refused_and_the_others_compile) {
  fixture_compiler("choosy", "[ -e freed ] && exec cc \"$@\"\n"
                             "grep -q answer \"${out%.so}.c\" && sleep 100");
  assert_times_out(1, 2);
  fixture_write("freed", "");
  assert_builds(2);
  assert_times_out(1, 100);
}

// ---- When the host is killed

// The host's descendants inherit this pipe, so a hang-up means that none is left.
static int ends[2];

// As a data loader's worker does, the child outlives the host and never calls exec.
static void fork_and_die(int number) {
  (void)number;
  if (fork() != 0) raise(SIGKILL);
  close(ends[1]);
  while (access("tmp", F_OK) == 0) poll(NULL, 0, 10); // until the test ends
  _exit(0);
}

// The output fills the pipe, so the signal comes only when the host has begun to read it.
Test(jit_hangs, the_compiler_and_its_passes_die_with_the_host) {
  fixture_compiler("stuck", "trap '' HUP INT TERM IO; sleep 30 &\n"
                            "head -c 200000 /dev/zero; kill -\"$SIGNAL\" $PPID; wait");
  fixture_open(&client);
  const char *signals[] = {"KILL", "TERM", "USR1"};
  for (int i = 0; i < 3; i++) {
    int status;
    setenv("SIGNAL", signals[i], 1);
    cr_assert_eq(pipe(ends), 0);
    pid_t host = fork();
    if (host == 0) {
      sigaction(SIGUSR1, &(struct sigaction){.sa_handler = fork_and_die}, NULL);
      signal(SIGTERM, SIG_DFL);
      _exit(fixture_build(&client, 1));
    }
    close(ends[1]);
    cr_assert(host > 0 && waitpid(host, &status, 0) == host && WIFSIGNALED(status));
    cr_expect(poll(&(struct pollfd){.fd = ends[0]}, 1, 10000) == 1, "the compiler outlived SIG%s",
              signals[i]);
    close(ends[0]);
  }
}
