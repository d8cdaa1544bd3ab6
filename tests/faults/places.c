// Tuning and packs in real places that are odd, full, read-only, noexec or not private. tests/jit
// has the like for compiling.
#include <errno.h>
#include <fcntl.h>
#include <normforge/pack.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "inject.h"
#include "runtime/aot/export.h"
#include "runtime/compile/records.h"
#include "runtime/core/planned.h"
#include "runtime/jit/jit.h"
#include "runtime/os/files.h"
#include "runtime/pack/writer.h"
#include "tasks.h"

TestSuite(places, .init = tasks_enter, .fini = tasks_leave);

static void assert_fails(const task *chosen, nf_status status, const char *reason) {
  nf_error error;
  cr_assert_eq(chosen->attempt(&error), status, "%s", error.message);
  assert_mentions(error.message, reason);
}

static void remount(const char *folder, unsigned long flags) {
  cr_assert_eq(mount("none", folder, NULL, MS_REMOUNT | flags, NULL), 0);
}

Test(places, spaces_quotes_and_accents_from_spec_to_pack) {
  const char *spec = "l'été \"à\" $x;/ma 'spéc' %s.lua", *path = "l'été \"à\" $x;/\"ça\" va?.pack";
  cr_assert_eq(mkdir("l'été \"à\" $x;", 0700), 0);
  setenv("TMPDIR", fixture_path("l'été \"à\" $x;"), 1);
  setenv("NORMFORGE_CACHE", "l'été \"à\" $x;/mon `caché`", 1);
  unsetenv("NORMFORGE_CC");
  fixture_write(spec, SCALING);
  tuning.set_up();
  nf_export_options options = {&spec, NULL, (const char *[]){"scalar"}, .spec_count = 1,
                               .target_count = 1};
  SUCCEEDS(nf_export_pack(path, &options, &error));
  nf_pack *pack;
  nf_plan plan;
  nf_problem problem = scaling_problem(CHANNELS);
  SUCCEEDS(nf_pack_open(&pack, path, &error));
  SUCCEEDS(nf_plan_init(&plan, nf_pack_kernel_at(pack, 0), &problem, &error));
  cr_assert_eq(nf_planned_of(&plan)->module->partition.tile, 4);
  SUCCEEDS(scaling_run(nf_pack_kernel_at(pack, 0), CHANNELS, &error));
  nf_pack_close(pack);
}

Test(places, tuning_says_that_the_cache_is_full_or_read_only) {
  fixture_mount("cache", 0, "mode=700,size=4k");
  fixture_write("cache/filler", "x");
  open_scaling();
  assert_fails(&tuning, NF_ERROR_SYSTEM, "No space left");
  cr_assert_null(store_damage());
  remount("cache", MS_RDONLY);
  assert_fails(&tuning, NF_ERROR_SYSTEM, "Read-only");
  SUCCEEDS(compiling.attempt(&error));
}

// The task itself checks that the old pack is whole and alone.
Test(places, an_export_to_a_full_or_read_only_disk_keeps_the_old_pack) {
  cr_assert_eq(rmdir("out"), 0);
  fixture_mount("out", MS_NOEXEC, "mode=700");
  exporting.set_up();
  SUCCEEDS(nf_merge_packs(OUTPUT, (const char *[]){"old.pack"}, 1, &error));
  struct stat old;
  char size[32];
  cr_assert_eq(stat(OUTPUT, &old), 0);
  snprintf(size, sizeof size, "size=%lld", (long long)old.st_size + 4096);
  cr_assert_eq(mount("none", "out", NULL, MS_REMOUNT | MS_NOEXEC, size), 0);
  assert_fails(&exporting, NF_ERROR_SYSTEM, "No space left");
  remount("out", MS_RDONLY | MS_NOEXEC);
  assert_fails(&exporting, NF_ERROR_SYSTEM, "Read-only");
  nf_pack *pack;
  SUCCEEDS(nf_pack_open(&pack, OUTPUT, &error));
  SUCCEEDS(scaling_run(nf_pack_kernel_at(pack, 0), CHANNELS, &error));
  nf_pack_close(pack);
}

// A lack of descriptors stops root from reading too.
Test(places, a_file_that_cannot_be_read_is_not_taken_for_an_old_pack) {
  fixture_write("notes", "not a pack");
  nf_error error;
  struct rlimit usual;
  cr_assert_eq(getrlimit(RLIMIT_NOFILE, &usual), 0);
  cr_assert_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, usual.rlim_max}), 0);
  nf_status status = nf_check_pack_path("notes", &error);
  cr_assert_eq(setrlimit(RLIMIT_NOFILE, &usual), 0);
  cr_assert_eq(status, NF_ERROR_SYSTEM);
  assert_mentions(error.message, "Too many open files");
}

Test(places, where_others_can_write_records_are_kept_in_a_private_folder) {
  using_a_record.set_up();
  cr_assert_eq(chmod("cache", 0777), 0);
  nf_plan plan;
  nf_problem problem = scaling_problem(CHANNELS);
  SUCCEEDS(nf_plan_init(&plan, nf_spec_kernel_at(open_scaling(), 0), &problem, &error));
  cr_assert_neq(nf_planned_of(&plan)->module->partition.tile, 4);
  SUCCEEDS(tuning.attempt(&error));
  cr_assert_eq(system("test -f cache/user-*/tuning/*/*.txt"), 0);
  SUCCEEDS(nf_plan_init(&plan, nf_spec_kernel_at(open_scaling(), 0), &problem, &error));
  cr_assert_eq(nf_planned_of(&plan)->module->partition.tile, 4);
}

// The planted entries are sparse, and older than any that is written.
Test(places, a_plan_brings_the_cache_under_128_mebibytes) {
  cr_assert_eq(mkdir("cache", 0700), 0);
  for (int i = 0; i < 10; i++) {
    char path[PATH_MAX];
    cr_assert(nf_format_path(path, "cache/%032x.nfc", i));
    fixture_write(path, "");
    cr_assert_eq(truncate(path, 16 << 20), 0);
    cr_assert_eq(utimensat(AT_FDCWD, path, (struct timespec[]){{i, 0}, {i, 0}}, 0), 0);
  }
  const nf_cache *cache = &nf_spec_builder(open_scaling())->cache;
  SUCCEEDS(compiling.attempt(&error));
  nf_cache_tally kept;
  SUCCEEDS(nf_cache_count(cache, &kept, &error));
  cr_assert(kept.files == 8 && kept.bytes <= 128 << 20);
}

Test(places, at_the_limit_of_records_tuning_renews_the_old_and_refuses_the_new) {
  tuning.set_up();
  nf_spec *spec = open_scaling();
  ((nf_builder *)nf_spec_builder(spec))->cache.record_limit = 1;
  SUCCEEDS(tuning.attempt(&error));
  nf_tune_result result;
  nf_error error;
  cr_assert_eq(scaling_tune(nf_spec_kernel_at(spec, 0), CHANNELS + 1, &result, &error),
               NF_ERROR_SYSTEM);
  assert_mentions(error.message, "limit of 1 tuning records");
  cr_assert_eq(nf_count_records(&nf_spec_builder(spec)->cache).files, 1);
}

Test(places, a_compile_removes_only_abandoned_temporaries_of_ours) {
  static const char *const folders[] = {"tmp/" NF_TEMPORARY_PREFIX "old", "tmp/normforge-backup",
                                        "tmp/" NF_TEMPORARY_PREFIX "new", "linked"};
  const struct timespec long_ago[2] = {{0}};
  for (int i = 0; i < 4; i++) cr_assert_eq(mkdir(folders[i], 0700), 0);
  fixture_write("linked/notes", "mine");
  cr_assert_eq(symlink("../../linked", "tmp/" NF_TEMPORARY_PREFIX "old/link"), 0);
  for (int i = 0; i < 2; i++) cr_assert_eq(utimensat(AT_FDCWD, folders[i], long_ago, 0), 0);
  open_scaling();
  SUCCEEDS(compiling.attempt(&error));
  for (int i = 0; i < 4; i++) cr_assert_eq(access(folders[i], F_OK) == 0, i > 0, "%s", folders[i]);
  cr_assert_eq(fixture_count("linked"), 1);
}

Test(places, a_build_to_a_full_disk_keeps_the_old_library) {
  cr_assert_eq(rmdir("out"), 0);
  fixture_mount("out", 0, "mode=700,nr_blocks=4");
  building.set_up();
  building.reset();
  assert_fails(&building, NF_ERROR_SYSTEM, "No space left");
  cr_assert_null(building.damage());
  cr_assert_eq(fixture_count("out"), 3);
}

Test(places, a_header_that_cannot_be_read_is_not_taken_for_an_old_one) {
  building.set_up();
  building.reset();
  fixture_write("out/k.h", "int mine;");
  long spared = 0;
  for (bool struck = true; struck; spared++) {
    inject((fault){OPENS | OTHER, EIO}, spared);
    building.attempt(NULL);
    struck = inject_stop();
    cr_assert_str_eq(fixture_read("out/k.h"), "int mine;", "at call %ld", spared);
  }
  cr_assert_gt(spared, 2);
}

Test(places, a_spec_that_changes_at_equal_size_and_time_is_rebuilt) {
  struct stat before;
  fixture_write("k.lua", "kernel 'k' { function(x) return x * 3.75 end }");
  cr_assert_eq(stat("k.lua", &before), 0);
  open_scaling();
  assert_fails(&compiling, WRONG_VALUE, "y[1] is 3.75");
  fixture_write("k.lua", SCALING);
  cr_assert_eq(utimensat(AT_FDCWD, "k.lua", (struct timespec[]){before.st_atim, before.st_mtim}, 0),
               0);
  open_scaling();
  SUCCEEDS(compiling.attempt(&error));
}

// Each child tunes and then exports, all on one empty cache and to one file.
Test(places, processes_race_to_tune_and_export) {
  nf_export_options options = {(const char *[]){"k.lua"}, NULL, (const char *[]){"scalar"},
                               .spec_count = 1, .target_count = 1};
  enum { RACERS = 3 };
  fixture_compiler("quick-cc", "exec cc \"$@\" -O0");
  open_scaling();
  for (int i = 0; i < RACERS; i++)
    if (fork() == 0) _exit(tuning.attempt(NULL) || nf_export_pack("new.pack", &options, NULL));
  for (int i = 0, status; i < RACERS; i++) cr_assert(wait(&status) > 0 && status == 0);
  cr_assert_null(store_damage());
  SUCCEEDS(using_a_record.attempt(&error));
  SUCCEEDS(using_a_pack.attempt(&error));
}
