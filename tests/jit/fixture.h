// A private folder, a clean environment and tiny modules, for tests of the compiler and the cache.
// Criterion gives each test a process of its own, so the state here belongs to one test.
#ifndef NF_TESTS_JIT_FIXTURE_H
#define NF_TESTS_JIT_FIXTURE_H

#include <criterion/criterion.h>
#include <string.h>
#include <sys/types.h>

#include "runtime/compile/builder.h"

// Makes the folder and enters it. TMPDIR is its "tmp" and NORMFORGE_CACHE its "cache".
void fixture_enter(void);
void fixture_leave(void);

// Skips the test, giving errno too. Criterion runs no tear-down after a skip, so this does.
void fixture_skip(const char *reason);

// The absolute form of a name in the folder. The next call overwrites it.
const char *fixture_path(const char *name);

void fixture_write(const char *path, const char *text);

// The start of a text file. The next call overwrites it.
const char *fixture_read(const char *path);

// The number of names in a folder.
int fixture_count(const char *folder);

// Makes a shell script, and points NORMFORGE_CC at it. In it, $out is the argument after -o.
void fixture_compiler(const char *name, const char *script);

// Mounts a tmpfs that only this test sees on a new folder, or skips the test.
void fixture_mount(const char *name, unsigned long flags, const char *options);

typedef struct {
  nf_builder builder;
  nf_error error, warning;
  int warnings;
} fixture_client;

void fixture_open(fixture_client *client);

// A module whose constant `answer` is the given number. The next call overwrites its source.
nf_build_job fixture_job(int answer);

// The `answer` of the built module, or minus the status. Asserts nothing, so a child may call it.
int fixture_run(fixture_client *client, nf_build_job job);
int fixture_build(fixture_client *client, int answer);

#define assert_mentions(text, part) cr_assert(strstr(text, part), "no '%s' in: %s", part, text)

#endif
