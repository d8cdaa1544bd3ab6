// Choosing and running the C compiler, with shell scripts standing in for broken ones.
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#include "fixture.h"

TestSuite(jit_compiler, .init = fixture_enter, .fini = fixture_leave);

static fixture_client client;

static void assert_fails(const char *event) {
  cr_assert_eq(fixture_build(&client, 1), -NF_ERROR_COMPILE);
  assert_mentions(client.error.message, event);
  assert_mentions(client.error.message, "NORMFORGE_CC");
  cr_assert_eq(fixture_count("tmp"), 0);
  cr_assert_eq(fixture_count("cache"), 0);
}

static void assert_script_fails(const char *script, const char *event) {
  fixture_compiler("broken", script);
  fixture_open(&client);
  assert_fails(event);
}

static const char *chosen(const char *option) {
  cr_assert_eq(nf_builder_init(&client.builder, &(nf_jit_options){.compiler = option}, NULL),
               NF_OK);
  return client.builder.compiler.path;
}

static void need_spawn_errors(void) {
#ifdef NF_EMULATED
  cr_skip_test("under qemu-user, posix_spawn cannot say that a program failed to start");
#endif
}

Test(jit_compiler, code_gets_its_flags_and_the_maths_library) {
  const char *source = "float sinf(float);\nfloat wave(float x) { return GAIN * sinf(x); }\n";
  nf_build_job job = {"wave", source, strlen(source), (const char *[]){"-DGAIN=4", NULL}, 0};
  nf_image image;
  fixture_open(&client);
  cr_assert_eq(nf_build(&client.builder, &job, &image, NULL), NF_OK);
  const void *symbol = nf_image_symbol(&image, "wave");
  float (*wave)(float);
  memcpy(&wave, &symbol, sizeof wave);
  cr_assert_float_eq(wave(0.5F), 1.917702F, 1e-5);
  nf_image_close(&image);
  cr_assert_eq(fixture_count("tmp"), 0);
}

Test(jit_compiler, option_then_variable_then_cc_gcc_clang) {
  setenv("PATH", fixture_path(""), 1);
  const char *names[] = {"clang", "gcc", "cc"};
  for (int i = 0; i < 3; i++) {
    fixture_compiler(names[i], "");
    unsetenv("NORMFORGE_CC");
    cr_assert_str_eq(basename(chosen(NULL)), names[i]);
  }
  setenv("NORMFORGE_CC", "gcc", 1);
  cr_assert_str_eq(basename(chosen(NULL)), "gcc");
  cr_assert_str_eq(basename(chosen("clang")), "clang");
}

Test(jit_compiler, an_empty_path_entry_is_not_the_working_folder) {
  fixture_compiler("cc", "");
  setenv("PATH", ":tmp:", 1);
  cr_assert_str_empty(chosen("cc"));
}

Test(jit_compiler, odd_and_relative_paths_work) {
  const char *odd = "l'été \"à\" $HOME;";
  cr_assert_eq(mkdir(odd, 0700), 0);
  setenv("TMPDIR", fixture_path(odd), 1);
  fixture_compiler("my 'c' \"é\"", "exec cc \"$@\"");
  setenv("NORMFORGE_CC", "./my 'c' \"é\"", 1);
  setenv("NORMFORGE_CACHE", "ça va/'bien'", 1);
  fixture_open(&client);
  cr_assert_eq(chdir("tmp"), 0);
  cr_assert_eq(fixture_build(&client, 1), 1, "%s", client.error.message);
  cr_assert_eq(fixture_count(fixture_path("ça va/'bien'")), 1);
}

Test(jit_compiler, a_missing_one_is_named_and_not_replaced) {
  setenv("NORMFORGE_CC", "no-such-cc", 1);
  fixture_open(&client);
  assert_fails("'no-such-cc' was not found");
  unsetenv("NORMFORGE_CC");
  setenv("PATH", fixture_path("tmp"), 1);
  fixture_open(&client);
  assert_fails("none of cc, gcc and clang");
}

Test(jit_compiler, one_that_vanishes_is_reported) {
  need_spawn_errors();
  fixture_compiler("gone", "");
  fixture_open(&client);
  unlink("gone");
  assert_fails("could not be started");
}

Test(jit_compiler, each_way_of_failing_is_told_apart) {
  assert_script_fails("echo out of tea >&2; exit 3", "failed with status 3");
  assert_mentions(client.error.message, "out of tea");
  assert_script_fails("kill -KILL $$", "killed by signal 9");
  assert_script_fails("mkdir \"$TMPDIR/a\"; touch \"$TMPDIR/a/b\"", "produced nothing");
  assert_script_fails("echo rubbish > \"$out\"", "not a whole shared object");
  assert_script_fails("cc \"$@\"; truncate -s 5000 \"$out\"", "not a whole shared object");
}

Test(jit_compiler, garbage_is_cut_short_and_made_printable) {
  assert_script_fails("printf 'a\\033[2J\\000\\377z'; head -c 300000 /dev/zero; exit 1",
                      "a?[2J??z");
}

Test(jit_compiler, errors_in_the_source_are_passed_on) {
  const char *sources[] = {"int answer = absent;", "extern int absent; int *answer = &absent;"};
  fixture_open(&client);
  for (int i = 0; i < 2; i++) {
    nf_build_job job = {.name = "wrong", .source = sources[i], .size = strlen(sources[i])};
    cr_assert_eq(fixture_run(&client, job), -NF_ERROR_COMPILE);
    assert_mentions(client.error.message, "absent");
  }
  cr_assert_eq(fixture_count("cache"), 0);
}

Test(jit_compiler, a_hang_ends_with_the_whole_process_group) {
  const char *scripts[] = {"sleep 100 & wait", "exec >&- 2>&-; sleep 100", "yes"};
  for (int i = 0; i < 3; i++) {
    int ends[2]; // each descendant inherits these, so a hang-up means that none is left
    cr_assert_eq(pipe(ends), 0);
    fixture_compiler("stuck", scripts[i]);
    fixture_open(&client);
    client.builder.compiler.time_limit = 0.1;
    assert_fails("did not finish within 0.1 s");
    close(ends[1]);
    cr_assert_eq(poll(&(struct pollfd){.fd = ends[0]}, 1, 30000), 1, "%s", scripts[i]);
    close(ends[0]);
  }
}

Test(jit_compiler, a_daemon_that_keeps_its_output_open_is_not_awaited) {
  fixture_compiler("caching", "sleep 200 & echo $! > daemon; exec cc \"$@\"");
  fixture_open(&client);
  int answer = fixture_build(&client, 1);
  pid_t daemon = (pid_t)strtol(fixture_read("daemon"), NULL, 10);
  cr_assert(daemon > 1 && kill(daemon, SIGKILL) == 0);
  cr_assert_eq(answer, 1);
}

Test(jit_compiler, the_host_may_ignore_and_block_signals) {
  sigset_t signals;
  sigfillset(&signals);
  sigdelset(&signals, SIGALRM);
  pthread_sigmask(SIG_BLOCK, &signals, NULL);
  signal(SIGCHLD, SIG_IGN);
  signal(SIGTERM, SIG_IGN);
  assert_script_fails("echo out of tea; exit 1", "out of tea");
  assert_script_fails("kill -TERM $$; exec cc \"$@\"", "produced nothing");
  unsetenv("NORMFORGE_CC");
  fixture_open(&client);
  cr_assert_eq(fixture_build(&client, 1), 1, "%s", client.error.message);
}

static void do_nothing(int number) { (void)number; }

Test(jit_compiler, the_host_may_be_interrupted) {
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = do_nothing}, NULL);
  fixture_open(&client);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
  int answer = fixture_build(&client, 1);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL);
  cr_assert_eq(answer, 1, "%s", client.error.message);
}

Test(jit_compiler, the_host_may_have_closed_its_standard_streams) {
  int saved[3];
  fixture_compiler("broken", "cat; echo one; echo two >&2; exit 1");
  fixture_open(&client);
  for (int i = 0; i < 3; i++) saved[i] = fcntl(i, F_DUPFD_CLOEXEC, 3);
  for (int i = 0; i < 3; i++) close(i);
  fixture_build(&client, 1);
  for (int i = 0; i < 3; i++) dup2(saved[i], i);
  assert_mentions(client.error.message, "It said:\none\ntwo");
}

Test(jit_compiler, no_descriptor_leaks) {
  need_spawn_errors();
  int before = fixture_count("/proc/self/fd");
  assert_script_fails("exit 1", "status 1");
  unlink("broken");
  assert_fails("could not be started");
  unsetenv("NORMFORGE_CC");
  fixture_open(&client);
  for (int i = 0; i < 2; i++) cr_assert_eq(fixture_build(&client, 1), 1);
  cr_assert_eq(fixture_count("/proc/self/fd"), before);
}

Test(jit_compiler, an_unusable_temporary_folder_is_passed_over) {
  setenv("TMPDIR", fixture_path("absent"), 1);
  fixture_open(&client);
  cr_assert_eq(fixture_build(&client, 1), 1, "%s", client.error.message);
}

Test(jit_compiler, a_temporary_folder_that_fills_up_is_passed_over) {
  fixture_mount("small", 0, "size=4k"); // room for the source alone
  setenv("TMPDIR", fixture_path("small"), 1);
  fixture_open(&client);
  cr_assert_eq(fixture_build(&client, 1), 1, "%s", client.error.message);
  cr_assert_eq(fixture_count("small"), 0);
}

Test(jit_compiler, with_every_folder_full_the_message_says_so) {
  fixture_compiler("full", "echo \"$TMPDIR\" >> tried; echo No space left on device; exit 1");
  fixture_open(&client);
  cr_assert_eq(fixture_build(&client, 1), -NF_ERROR_COMPILE);
  assert_mentions(client.error.message, "No space left on device). Set TMPDIR");
  assert_mentions(fixture_read("tried"), "\n/tmp/.normforge-temporary-");
}

Test(jit_compiler, the_version_is_one_line) {
  char version[64];
  fixture_compiler("told", "echo \"toy $1 1.0\"; echo Copyright");
  fixture_open(&client);
  const nf_compiler *compiler = &client.builder.compiler;
  cr_assert_eq(nf_compiler_version(compiler, version, sizeof version, NULL), NF_OK);
  cr_assert_str_eq(version, "toy --version 1.0");
  fixture_compiler("told", "exit 1");
  cr_assert_eq(nf_compiler_version(compiler, version, sizeof version, NULL), NF_ERROR_COMPILE);
}
