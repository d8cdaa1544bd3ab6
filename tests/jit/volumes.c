// A cache in a folder that others can write to, such as a volume that Kubernetes mounts.
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fixture.h"
#include "runtime/os/files.h"

static fixture_client client;
static char own[PATH_MAX];

static void name_own_folder(void) { nf_format_path(own, "cache/user-%u", (unsigned)geteuid()); }

static void make_volume(void) {
  fixture_enter();
  cr_assert(mkdir("cache", 0) == 0 && chmod("cache", 02775) == 0);
  name_own_folder();
}

TestSuite(jit_volumes, .init = make_volume, .fini = fixture_leave);

// Builds with a new builder, as a new process would, and says whether it had to compile.
static bool compiles(int warnings) {
  fixture_open(&client);
  cr_assert_eq(fixture_build(&client, 1), 1, "%s", client.error.message);
  cr_assert_eq(client.warnings, warnings, "%s", client.warning.message);
  return client.builder.compiles == 1;
}

static void assert_cached_privately(void) {
  struct stat status;
  cr_assert(compiles(0));
  cr_assert_not(compiles(0));
  cr_assert_eq(fixture_count(own), 1);
  cr_assert(lstat(own, &status) == 0 && (status.st_mode & 01777) == 0700);
}

// A cache of this user's with an entry in it, which others could move about in the volume.
static void fill(const char *folder) {
  setenv("NORMFORGE_CACHE", folder, 1);
  cr_assert(compiles(0));
  setenv("NORMFORGE_CACHE", "cache", 1);
}

Test(jit_volumes, a_private_folder_inside_is_used) {
  const mode_t modes[] = {02775, 01777, 0770};
  umask(0);
  for (int i = 0; i < 3; i++) {
    cr_assert_eq(chmod("cache", modes[i]), 0);
    assert_cached_privately();
    nf_remove_tree(own);
  }
}

Test(jit_volumes, it_may_belong_to_root) {
  if (geteuid() != 0 || chown("cache", 0, 1234) != 0) fixture_skip("only root can change its user");
  cr_assert(chmod("cache", 02775) == 0 && chmod(".", 0755) == 0 && chmod("tmp", 0777) == 0);
  assert_cached_privately();
  cr_assert(setegid(1234) == 0 && seteuid(4321) == 0);
  name_own_folder();
  assert_cached_privately();
  cr_assert(seteuid(0) == 0 && setegid(0) == 0);
  cr_assert_eq(fixture_count("cache"), 2);
}

Test(jit_volumes, entries_in_the_volume_itself_are_left_alone) {
  cr_assert_eq(chmod("cache", 0700), 0);
  cr_assert(compiles(0));
  cr_assert_eq(chmod("cache", 02775), 0);
  assert_cached_privately();
  cr_assert_eq(nf_cache_clear(&client.builder.cache, &(nf_cache_tally){0}, NULL), NF_OK);
  cr_assert(fixture_count("cache") == 2 && fixture_count(own) == 0);
}

Test(jit_volumes, a_link_in_its_place_is_not_followed) {
  fill("elsewhere");
  cr_assert_eq(symlink("../elsewhere", own), 0);
  cr_assert(compiles(1));
  assert_mentions(client.warning.message, own);
  nf_remove_tree("elsewhere");
  cr_assert(compiles(1));
  cr_assert_neq(access("elsewhere", F_OK), 0);
}

Test(jit_volumes, another_users_folder_in_its_place_is_left_alone) {
  assert_cached_privately();
  if (chown(own, geteuid() + 1, (gid_t)-1) != 0) fixture_skip("only root can give files away");
  cr_assert(compiles(1));
  assert_mentions(client.warning.message, "belongs to another user");
}

Test(jit_volumes, a_folder_that_was_renamed_into_its_place_loses_its_entries) {
  fill("cache/other");
  cr_assert(chmod("cache/other", 0755) == 0 && rename("cache/other", own) == 0);
  assert_cached_privately();
}

// As Kubernetes does for fsGroup each time that a pod starts.
Test(jit_volumes, it_is_made_private_again_after_a_mount_opens_it) {
  assert_cached_privately();
  cr_assert_eq(system("chmod -R g+rwXs cache"), 0);
  assert_cached_privately();
}
