// The disk cache: its key, its place, its upkeep, and right results whatever happens to it.
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "fixture.h"
#include "runtime/compile/entry.h"
#include "runtime/os/files.h"
#include "runtime/os/host.h"

TestSuite(jit_cache, .init = fixture_enter, .fini = fixture_leave);

static fixture_client client;
static nf_cache *const cache = &client.builder.cache;

#define TEMPORARY(digit) "cache/0123456789abcdef0123456789abcdef.000000000000000" digit ".tmp"

static nf_cache_key key_of(int answer) {
  nf_build_job job = fixture_job(answer);
  return nf_build_key(&client.builder, &job);
}

// The next call overwrites it.
static const char *entry_of(int answer) {
  static char path[PATH_MAX];
  nf_entry_name name = nf_entry_name_of(key_of(answer));
  nf_format_path(path, "%s/%s", cache->folder, name.text);
  return path;
}

static bool exists(const char *path) { return access(path, F_OK) == 0; }

static off_t size_of(const char *path) {
  struct stat status;
  cr_assert_eq(stat(path, &status), 0);
  return status.st_size;
}

static void set_time(const char *path, time_t when) {
  cr_assert_eq(utimensat(AT_FDCWD, path, (struct timespec[]){{when, 0}, {when, 0}}, 0), 0);
}

static time_t days_ago(time_t days) { return time(NULL) - days * 86400; }

// An intact entry that holds no code.
static void plant(int answer, time_t when) {
  cr_assert_eq(nf_cache_write(cache, key_of(answer), "payload", 7, NULL), NF_OK);
  set_time(entry_of(answer), when);
}

// Builds with a new builder, as a new process would, and says whether it had to compile.
static bool compiles(int answer) {
  fixture_open(&client);
  cr_assert_eq(fixture_build(&client, answer), answer, "%s", client.error.message);
  return client.builder.compiles == 1;
}

static void assert_right_with_one_warning(const char *reason) {
  cr_assert(compiles(1));
  cr_assert_eq(fixture_build(&client, 2), 2);
  cr_assert_eq(client.warnings, 1);
  assert_mentions(client.warning.message, reason);
}

// ---- Hits and keys

Test(jit_cache, a_hit_starts_no_process) {
  fixture_compiler("counting", "echo run >> runs; exec cc \"$@\"");
  cr_assert(compiles(1));
  cr_assert_not(compiles(1));
  cr_assert_eq(client.builder.hits, 1);
  cr_assert_eq(client.warnings, 0);
  cr_assert_str_eq(fixture_read("runs"), "run\n");
}

Test(jit_cache, the_key_covers_source_flags_and_features) {
  fixture_open(&client);
  nf_build_job jobs[6];
  for (int i = 0; i < 6; i++) jobs[i] = fixture_job(1);
  jobs[1].source = "const int answer = 2;\n";
  jobs[2].flags = (const char *[]){"-DA", "-DB", NULL};
  jobs[3].flags = (const char *[]){"-DA-DB", NULL};
  jobs[4].flags = (const char *[]){"-DB", "-DA", NULL};
  jobs[5].features = NF_CPU_AVX2;
  nf_cache_key keys[6];
  for (int i = 0; i < 6; i++) {
    keys[i] = nf_build_key(&client.builder, &jobs[i]);
    for (int j = 0; j < i; j++) cr_assert_arr_neq(&keys[i], &keys[j], sizeof *keys, "%d %d", i, j);
  }
}

Test(jit_cache, a_changed_compiler_or_source_is_rebuilt) {
  fixture_compiler("real", "exec cc \"$@\"");
  set_time("real", 1000);
  cr_assert_eq(symlink("real", "link"), 0);
  setenv("NORMFORGE_CC", "./link", 1);
  cr_assert(compiles(1));
  cr_assert(compiles(2), "a source of the same name and length");
  set_time("real", 2000);
  cr_assert(compiles(1), "another time");
  fixture_compiler("real", "exec  cc \"$@\"");
  set_time("real", 2000);
  setenv("NORMFORGE_CC", "./link", 1);
  cr_assert(compiles(1), "another size");
  cr_assert(rename("real", "other") == 0 && symlink("other", "real") == 0);
  cr_assert(compiles(1), "another file behind the link");
  cr_assert_not(compiles(1));
}

Test(jit_cache, an_entry_from_a_better_processor_is_not_loaded) {
  void *object;
  size_t size;
  cr_assert(compiles(1));
  cr_assert_eq(nf_cache_read(cache, key_of(1), &object, &size, NULL), NF_OK);
  nf_build_job job = fixture_job(1);
  job.features = nf_host_features() | 1U << 30;
  nf_cache_key key = nf_build_key(&client.builder, &job);
  cr_assert_eq(nf_cache_write(cache, key, object, size, NULL), NF_OK);
  free(object);
  cr_assert_eq(fixture_run(&client, job), -NF_ERROR_UNSUPPORTED);
}

Test(jit_cache, a_moved_cache_still_hits) {
  cr_assert(compiles(1));
  cr_assert_eq(rename("cache", "moved"), 0);
  setenv("NORMFORGE_CACHE", "moved", 1);
  cr_assert_not(compiles(1));
}

Test(jit_cache, with_the_jit_off_only_hits_succeed) {
  cr_assert(compiles(1));
  setenv("NORMFORGE_JIT", "0", 1);
  cr_assert_not(compiles(1));
  cr_assert_eq(fixture_build(&client, 2), -NF_ERROR_NOT_FOUND);
  assert_mentions(client.error.message, "NORMFORGE_JIT=0");
}

// What a compile, a hit and a warning print.
static const char *log_with(const char *setting, int answer) {
  int saved = dup(STDERR_FILENO), file = open("log", O_WRONLY | O_CREAT | O_TRUNC, 0600);
  setenv("NORMFORGE_LOG", setting, 1);
  fixture_open(&client);
  plant(answer, time(NULL));
  dup2(file, STDERR_FILENO);
  for (int i = 0; i < 2; i++) fixture_build(&client, answer);
  dup2(saved, STDERR_FILENO);
  close(saved);
  close(file);
  return fixture_read("log");
}

Test(jit_cache, only_the_log_prints) {
  cr_assert_str_empty(log_with("", 1));
  cr_assert_str_empty(log_with("0", 2));
  const char *text = log_with("1", 3);
  assert_mentions(text, "normforge: warning: ");
  assert_mentions(text, "\nnormforge: compiled tiny in ");
  assert_mentions(text, "\nnormforge: cache hit for tiny in ");
}

// ---- Damage

static void assert_repaired(const char *reason) {
  cr_assert(compiles(1));
  cr_assert_eq(client.warnings, 1);
  assert_mentions(client.warning.message, reason);
  cr_assert_not(compiles(1));
}

Test(jit_cache, a_short_entry_is_rebuilt) {
  cr_assert(compiles(1));
  off_t size = size_of(entry_of(1)), lengths[] = {0, size / 2, size - 1};
  for (int i = 0; i < 3; i++) {
    cr_assert_eq(truncate(entry_of(1), lengths[i]), 0);
    assert_repaired("damaged");
  }
}

Test(jit_cache, a_change_to_any_byte_is_noticed) {
  fixture_open(&client);
  plant(1, time(NULL));
  int file = open(entry_of(1), O_RDWR);
  for (off_t offset = 0; offset < size_of(entry_of(1)); offset++) {
    unsigned char byte = 0;
    void *payload;
    size_t size;
    cr_assert_eq(pread(file, &byte, 1, offset), 1);
    cr_assert_eq(pwrite(file, &(unsigned char){byte ^ 1}, 1, offset), 1);
    cr_assert_eq(nf_cache_read(cache, key_of(1), &payload, &size, NULL), NF_ERROR_SYSTEM);
    cr_assert_eq(pwrite(file, &byte, 1, offset), 1);
  }
  close(file);
}

Test(jit_cache, an_entry_under_another_key_is_rebuilt) {
  cr_assert(compiles(2));
  cr_assert(rename(entry_of(2), "held") == 0 && rename("held", entry_of(1)) == 0);
  assert_repaired("damaged");
}

Test(jit_cache, what_is_not_code_is_replaced) {
  fixture_open(&client);
  plant(1, time(NULL));
  assert_repaired("not a whole shared object");
  cr_assert(unlink(entry_of(1)) == 0 && mkfifo(entry_of(1), 0600) == 0);
  assert_repaired("damaged");
}

// ---- Races

static pid_t start_builder(const int gate[2], bool stalls) {
  pid_t child = fork();
  cr_assert_geq(child, 0);
  if (child > 0) return child;
  alarm(100);
  close(gate[1]);
  if (stalls) setenv("STALL", "yes", 1);
  if (!stalls && read(gate[0], &(char){0}, 1) != 0) _exit(2);
  _exit(fixture_build(&client, 7) == 7 && client.warnings == 0 ? 0 : 1);
}

Test(jit_cache, eight_processes_race_and_one_is_killed_while_compiling) {
  fixture_compiler("stalling", "[ \"$STALL\" ] || exec cc \"$@\"\n"
                               "echo half > \"$out\"; echo $$ > stalled; exec sleep 100");
  fixture_open(&client);
  int gate[2] = {-1, -1}, status;
  cr_assert(mkfifo("stalled", 0600) == 0 && pipe2(gate, O_CLOEXEC) == 0);
  pid_t children[8];
  for (int i = 0; i < 8; i++) children[i] = start_builder(gate, i == 0);
  pid_t compiler = (pid_t)strtol(fixture_read("stalled"), NULL, 10);
  close(gate[1]);
  cr_assert(compiler > 1 && kill(children[0], SIGKILL) == 0 && kill(compiler, SIGKILL) == 0);
  for (int i = 0; i < 8; i++) {
    cr_assert_eq(waitpid(children[i], &status, 0), children[i]);
    cr_assert(i == 0 ? WIFSIGNALED(status) : status == 0, "process %d: status %d", i, status);
  }
  cr_assert_not(compiles(7));
  cr_assert_eq(fixture_count("cache"), 1);
}

// ---- The folder

static const char *folder_for(const char *option) {
  cr_assert_eq(nf_builder_init(&client.builder, &(nf_jit_options){.cache = option}, NULL), NF_OK);
  return cache->folder;
}

Test(jit_cache, option_then_variable_then_xdg_then_home) {
  setenv("NORMFORGE_CACHE", "/variable", 1);
  setenv("XDG_CACHE_HOME", "/xdg", 1);
  setenv("HOME", "/home", 1);
  cr_assert_str_eq(folder_for("/option"), "/option");
  cr_assert_str_eq(folder_for(NULL), "/variable");
  setenv("NORMFORGE_CACHE", "", 1);
  cr_assert_str_eq(folder_for(NULL), "/xdg/normforge");
  setenv("XDG_CACHE_HOME", "relative", 1);
  cr_assert_str_eq(folder_for(NULL), "/home/.cache/normforge");
}

Test(jit_cache, the_folder_is_created_private) {
  struct stat status;
  umask(0);
  folder_for("a/b/");
  cr_assert_eq(nf_cache_check(cache, NULL), NF_OK);
  cr_assert(stat("a/b", &status) == 0 && (status.st_mode & 0777) == 0700);
}

Test(jit_cache, an_unset_or_unusable_home_costs_one_warning) {
  unsetenv("NORMFORGE_CACHE");
  assert_right_with_one_warning("HOME");
  cr_assert_neq(nf_cache_check(cache, NULL), NF_OK);
  fixture_write("file", "");
  setenv("HOME", fixture_path("file"), 1);
  assert_right_with_one_warning("Not a directory");
}

Test(jit_cache, a_read_only_cache_still_hits) {
  if (geteuid() == 0) fixture_mount("cache", 0, "mode=700"); // root ignores permissions
  cr_assert(compiles(3));
  set_time(entry_of(3), days_ago(1));
  cr_assert_eq(geteuid() == 0 ? mount("none", "cache", NULL, MS_REMOUNT | MS_RDONLY, NULL)
                              : chmod("cache", 0500),
               0);
  cr_assert_not(compiles(3));
  cr_assert_eq(client.warnings, 0);
  assert_right_with_one_warning("cannot write to");
  cr_assert_eq(nf_cache_check(cache, NULL), NF_ERROR_SYSTEM);
  chmod("cache", 0700);
}

Test(jit_cache, a_folder_that_is_opened_to_others_while_in_use_is_left_alone) {
  const mode_t modes[] = {0770, 01707};
  for (int i = 0; i < 2; i++) {
    chmod("cache", 0700);
    cr_assert_eq(compiles(1), i == 0);
    int64_t compiled = client.builder.compiles;
    cr_assert_eq(chmod("cache", modes[i]), 0);
    cr_assert(fixture_build(&client, 1) == 1 && fixture_build(&client, 2) == 2);
    cr_assert(client.builder.compiles == compiled + 2 && client.warnings == 1);
    assert_mentions(client.warning.message, "other users can write");
    cr_assert_eq(nf_cache_clear(cache, &(nf_cache_tally){0}, NULL), NF_ERROR_SYSTEM);
    cr_assert_eq(fixture_count("cache"), 1);
  }
}

// Others can write to such a file in a folder that they may only enter, and can forge its seal.
Test(jit_cache, an_entry_that_others_can_write_is_replaced) {
  cr_assert(compiles(1));
  const mode_t modes[] = {0660, 0606};
  for (int i = 0; i < 2; i++) {
    cr_assert_eq(chmod(entry_of(1), modes[i]), 0);
    assert_repaired("other users can write");
  }
}

Test(jit_cache, another_users_folder_is_left_alone) {
  cr_assert(compiles(1));
  if (chown("cache", geteuid() + 1, (gid_t)-1) != 0) fixture_skip("only root can give files away");
  assert_right_with_one_warning("belongs to another user");
  cr_assert_eq(fixture_count("cache"), 1);
}

Test(jit_cache, a_file_size_limit_costs_one_warning) {
  cr_assert(compiles(3));
  struct rlimit saved;
  getrlimit(RLIMIT_FSIZE, &saved);
  rlim_t all_but_the_seal = (rlim_t)size_of(entry_of(3)) - 1;
  cr_assert_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){all_but_the_seal, saved.rlim_max}), 0);
  assert_right_with_one_warning("File too large");
  setrlimit(RLIMIT_FSIZE, &saved);
  cr_assert_eq(fixture_count("cache"), 1);
}

Test(jit_cache, a_full_disk_costs_one_warning) {
  fixture_mount("cache", 0, "mode=700,size=4k");
  fixture_write("cache/filler", "x");
  assert_right_with_one_warning("No space left");
  cr_assert_eq(fixture_count("cache"), 1);
}

Test(jit_cache, a_noexec_mount_costs_nothing) {
  fixture_mount("cache", MS_NOEXEC, "mode=700");
  setenv("TMPDIR", fixture_path("cache"), 1);
  cr_assert(compiles(1));
  cr_assert_not(compiles(1));
  cr_assert_eq(client.warnings, 0);
}

// ---- Upkeep

Test(jit_cache, the_least_recently_used_go_first) {
  fixture_open(&client);
  for (int i = 1; i <= 3; i++) plant(i, days_ago(10 - i));
  void *payload;
  size_t size;
  cr_assert_eq(nf_cache_read(cache, key_of(1), &payload, &size, NULL), NF_OK);
  free(payload);
  cache->limit = 3 * size_of(entry_of(1));
  plant(4, time(NULL));
  for (int i = 1; i <= 4; i++) cr_assert_eq(exists(entry_of(i)), i != 2, "entry %d", i);
}

Test(jit_cache, prune_removes_the_damaged_the_abandoned_and_the_excess) {
  fixture_open(&client);
  for (int i = 1; i <= 4; i++) plant(i, days_ago(i));
  fixture_write(entry_of(1), "bad");
  fixture_write(TEMPORARY("1"), "in progress");
  fixture_write(TEMPORARY("2"), "left");
  set_time(TEMPORARY("2"), days_ago(1));
  off_t size = size_of(entry_of(2));
  cache->limit = 2 * size;
  nf_cache_tally tally;
  cr_assert_eq(nf_cache_count(cache, &tally, NULL), NF_OK);
  cr_assert(tally.files == 4 && tally.bytes == 3 * size + 3);
  cr_assert_eq(nf_cache_prune(cache, &tally, NULL), NF_OK);
  cr_assert(tally.files == 3 && tally.bytes == 3 + 4 + size);
  cr_assert(exists(entry_of(2)) && exists(entry_of(3)) && exists(TEMPORARY("1")));
}

Test(jit_cache, clear_removes_only_our_files) {
  nf_cache_tally tally;
  fixture_open(&client);
  cr_assert(nf_cache_clear(cache, &tally, NULL) == NF_OK && tally.files == 0 && !exists("cache"));
  for (int i = 0; i < 100; i++) plant(i, days_ago(1));
  fixture_write(TEMPORARY("1"), "");
  const char *foreign[] = {"cache/notes.nfc", "cache/0123456789abcdef0123456789abcdef",
                           "cache/0123456789abcdef0123456789abcdef.nfc.bak",
                           "cache/0123456789abcdef0123456789abcdef.tmp"};
  for (int i = 0; i < 4; i++) fixture_write(foreign[i], "mine");
  cr_assert_eq(mkdir(entry_of(100), 0700), 0);
  cr_assert(nf_cache_clear(cache, &tally, NULL) == NF_OK && tally.files == 101);
  cr_assert_eq(fixture_count("cache"), 5);
}
