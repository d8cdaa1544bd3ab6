// The shared set-up of the compiler's and the cache's tests.
#include "fixture.h"

#include <dirent.h>
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/os/files.h"

static char home[] = "/tmp/normforge-test-XXXXXX";
static char mounted[PATH_MAX];

void fixture_enter(void) {
  alarm(120); // turns a hang into a failure
  umask(022);
  cr_assert(mkdtemp(home) && chdir(home) == 0 && mkdir("tmp", 0700) == 0);
  setenv("TMPDIR", fixture_path("tmp"), 1);
  setenv("NORMFORGE_CACHE", fixture_path("cache"), 1);
  unsetenv("NORMFORGE_CC");
  unsetenv("NORMFORGE_JIT");
  unsetenv("NORMFORGE_LOG");
  unsetenv("XDG_CACHE_HOME");
  unsetenv("HOME");
}

void fixture_leave(void) {
  if (mounted[0]) umount2(mounted, MNT_DETACH);
  nf_remove_tree(home);
}

void fixture_skip(const char *reason) {
  int number = errno;
  fixture_leave();
  cr_skip_test("%s: %s", reason, strerror(number));
}

const char *fixture_path(const char *name) {
  static char path[PATH_MAX];
  cr_assert(nf_format_path(path, "%s/%s", home, name));
  return path;
}

void fixture_write(const char *path, const char *text) {
  FILE *file = fopen(path, "w");
  cr_assert(file && fputs(text, file) >= 0 && fclose(file) == 0, "cannot write %s", path);
}

const char *fixture_read(const char *path) {
  static char text[4096];
  FILE *file = fopen(path, "r");
  size_t size = file ? fread(text, 1, sizeof text - 1, file) : 0;
  cr_assert(file && fclose(file) == 0, "cannot read %s", path);
  text[size] = '\0';
  return text;
}

int fixture_count(const char *folder) {
  DIR *stream = opendir(folder);
  if (!stream) return 0;
  int count = 0;
  while (readdir(stream)) count++;
  closedir(stream);
  return count - 2;
}

void fixture_compiler(const char *name, const char *script) {
  char text[1024];
  snprintf(text, sizeof text,
           "#!/bin/sh\nfor word; do [ \"$last\" = -o ] && out=$word; last=$word; done\n%s\n",
           script);
  fixture_write(name, text);
  cr_assert_eq(chmod(name, 0700), 0);
  setenv("NORMFORGE_CC", fixture_path(name), 1);
}

void fixture_mount(const char *name, unsigned long flags, const char *options) {
  cr_assert_eq(mkdir(name, 0700), 0);
  if (unshare(CLONE_NEWNS) != 0 || mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
      mount("tmpfs", name, "tmpfs", flags, options) != 0)
    fixture_skip("this user cannot make a private mount");
  nf_format_path(mounted, "%s", fixture_path(name));
}

static void record_warning(void *data, const char *message) {
  fixture_client *client = data;
  client->warnings++;
  snprintf(client->warning.message, sizeof client->warning.message, "%s", message);
}

void fixture_open(fixture_client *client) {
  *client = (fixture_client){.warnings = 0};
  nf_jit_options options = {.warn = record_warning, .warn_data = client};
  cr_assert_eq(nf_builder_init(&client->builder, &options, NULL), NF_OK);
}

nf_build_job fixture_job(int answer) {
  static char source[64];
  int size = snprintf(source, sizeof source, "const int answer = %d;\n", answer);
  return (nf_build_job){.name = "tiny", .source = source, .size = (size_t)size};
}

int fixture_run(fixture_client *client, nf_build_job job) {
  nf_image image;
  nf_status status = nf_build(&client->builder, &job, &image, &client->error);
  if (status != NF_OK) return -(int)status;
  int answer = *(const int *)nf_image_symbol(&image, "answer");
  nf_image_close(&image);
  return answer;
}

int fixture_build(fixture_client *client, int answer) {
  return fixture_run(client, fixture_job(answer));
}
