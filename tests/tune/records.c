// Tuning records: their format, what damage does to them, and their use by plans.
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fixture.h"

TestSuite(records, .init = enter_folder, .fini = leave_folder);

#define NORM "kernel 'k' { backward = true, rms_norm() }"

static void store(nf_record record) {
  SUCCEEDS(nf_write_record(&cache, identity, &record, &error));
}

static int tile_for(int64_t rows) {
  return module_for((nf_problem){NF_FORWARD, rows, 1, 64})->partition.tile;
}

// This file, under this name, must open in every later release.
Test(records, version_1_opens) {
  strcpy(identity, "20fa22affa2f90176cebe9185bf390a9");
  cr_assert_eq(
      shell("mkdir -p -m 700 cache; mkdir -p cache/tuning/20fa22affa2f90176cebe9185bf390a9\n"
            "cd cache/tuning/*; cat >7d80256b1f78c092d67d655d2e5528f2.txt <<END\n"
            "normforge tuning record 1\nidentity 20fa22affa2f90176cebe9185bf390a9\n"
            "target avx2\ndirection forward\nchannels 768\nabsent 0\naccumulate 0\n"
            "rows 1024\nthreads 2\nmodel AMD EPYC\nkernel bert_norm\nschedule_2 later\n"
            "schedule tile=2,unroll=4\ndefault_ns 76881\ntuned_ns 66047\nend\nEND\n"),
      0);
  nf_records found = all_records();
  cr_assert_eq(found.count, 1);
  const nf_record *record = found.items;
  cr_expect_str_eq(record->target, "avx2");
  cr_expect_str_eq(record->schedule, "tile=2,unroll=4");
  cr_expect_str_eq(record->tuning.model, "AMD EPYC");
  cr_expect(record->variant.channels == 768 && record->tuning.rows == 1024 &&
            record->tuning.threads == 2);
  cr_expect(record->default_seconds == 76881e-9 && record->seconds == 66047e-9);
}

// The kernel's identity, which names the folder, must stay as it is too.
Test(records, a_frozen_record_still_applies_to_its_kernel) {
  setenv("FROZEN", NF_SOURCE_DIR "/tests/frozen", 1);
  cr_assert_eq(
      shell("mkdir -m 700 cache; cp -r \"$FROZEN/tuning\" cache; cat \"$FROZEN/format1.lua\""), 0);
  open_spec(output, (nf_jit_options){0});
  strcpy(identity, "cc1f2f1574091d1ed8c80c13a78e3bbd");
  nf_records found = all_records();
  cr_assert_eq(found.count, 1);
  cr_expect_str_eq(found.items->schedule, "tile=3");
  cr_assert_eq(
      shell("$NF pack export \"$FROZEN/format1.lua\" --kernel twice --target scalar -o a.pack"), 0);
  expect_part(output, "(1 tuned)");
}

// Users' records and packs hold these hashes.
Test(records, specs_with_one_meaning_share_a_folder) {
  open_spec("kernel 'a' { rms_norm { affine = false }, round 'bf16', scale 'gamma' }",
            (nf_jit_options){0});
  cr_expect_str_eq(identity, "3f26e501e616bc22c9197d5bb337a957");
  open_spec("kernel 'b' { function(x) return scale(round(rms_norm(x, { affine = false }), 'bf16'), "
            "'gamma') end }",
            (nf_jit_options){0});
  cr_expect_str_eq(identity, "3f26e501e616bc22c9197d5bb337a957");
}

Test(records, one_for_each_key_in_the_order_of_the_keys) {
  open_spec(NORM, (nf_jit_options){0});
  nf_record flagged = record_of(4, "");
  flagged.target = "sm_90";
  flagged.variant = (nf_variant){NF_BACKWARD, 64, UINT64_C(1) << 63, 0xa0};
  store(flagged);
  store(record_of(256, "tile=2"));
  store(record_of(16, "tile=3"));
  store(record_of(256, "tile=5"));
  nf_records found = all_records();
  cr_assert_eq(found.count, 3);
  cr_expect_str_eq(found.items[0].schedule, "tile=3");
  cr_expect_str_eq(found.items[1].schedule, "tile=5");
  cr_expect_str_eq(found.items[2].schedule, "");
  const nf_variant *variant = &found.items[2].variant;
  cr_expect(variant->device == NF_CUDA && variant->absent == flagged.variant.absent &&
            variant->accumulate == 0xa0);
}

Test(records, damage_and_newer_versions_are_misses) {
  static const char *const edits[] = {"s/record 1/record 2/", "s/record 1/record 10/", "$d",
                                      "s/rows 16/rows 64/",   "/^schedule/d",          "/^model/d",
                                      "s/forward/backward/",  "s/^end$/end\\nx/",      "d"};
  open_spec(NORM, (nf_jit_options){0});
  for (size_t i = 0; i < sizeof edits / sizeof *edits; i++) {
    store(record_of(16, "tile=3"));
    cr_assert_eq(all_records().count, 1);
    setenv("EDIT", edits[i], 1);
    cr_assert_eq(shell("sed -i \"$EDIT\" cache/tuning/*/*"), 0);
    cr_expect_eq(all_records().count, 0, "%s", edits[i]);
  }
  cr_assert_eq(shell("f=$(echo cache/tuning/*/*); rm $f; mkfifo $f"), 0);
  cr_expect_eq(tile_for(16), tile_for(64));
}

Test(records, concurrent_writers_leave_one_whole_record) {
  open_spec(NORM, (nf_jit_options){0});
  store(record_of(16, "tile=3"));
  for (int child = 0; child < 4; child++) {
    if (fork()) continue;
    nf_record record = record_of(16, child % 2 ? "tile=3" : "tile=12,unroll=2");
    int failures = 0;
    for (int i = 0; i < 50; i++) failures += nf_write_record(&cache, identity, &record, NULL) != 0;
    _exit(failures);
  }
  for (int i = 0; i < 200; i++) cr_assert_eq(all_records().count, 1);
  for (int status; wait(&status) > 0;) cr_expect_eq(status, 0);
}

Test(records, outlast_the_limit_and_clearing) {
  open_spec(NORM, (nf_jit_options){0});
  store(record_of(16, "tile=3"));
  cache.limit = 0;
  SUCCEEDS(nf_cache_prune(&cache, &(nf_cache_tally){0}, &error));
  cr_assert_eq(shell("$NF cache clear; $NF cache info"), 0);
  expect_part(output, "kept 1 tuning record; to forget them, remove /");
  expect_part(output, "tuning   1 record of 16384\n");
  cr_expect_eq(all_records().count, 1);
}

Test(records, a_plan_uses_only_the_one_with_its_key) {
  open_spec(NORM, (nf_jit_options){0});
  store(record_of(64, "tile=3"));
  store(record_of(1024, "tile=3"));
  store(record_of(4, ""));
  store(record_of(16, "tile=0"));
  store(record_of(4096, "unheard_of=1"));
  nf_record others[] = {record_of(256, "tile=5"), record_of(256, "tile=5"),
                        record_of(256, "tile=5"), record_of(256, "tile=5")};
  others[0].tuning.model = "another";
  others[1].tuning.threads = 2;
  others[2].target = "avx2";
  others[3].variant.direction = NF_BACKWARD;
  for (int i = 0; i < 4; i++) store(others[i]);
  int usual = tile_for(5000);
  for (int64_t rows = 0; rows <= 2000; rows++)
    cr_assert_eq(tile_for(rows),
                 (rows > 16 && rows <= 64) || (rows > 256 && rows <= 1024) ? 3 : usual);
  cr_expect_eq(builds(), 2, "buckets with one schedule share a module");

  cr_assert_eq(shell("rm -r cache"), 0);
  cr_expect_eq(tile_for(40), 3, "a known bucket reads no file");
}

static void expect_one_usable(nf_arena *arena, void *unused) {
  (void)unused;
  cr_expect_eq(nf_usable_records(arena, &cache, nf_definition_of(kernel)).count, 1);
}

Test(records, keys_that_no_tuner_writes_are_unusable) {
  open_spec(NORM, (nf_jit_options){0});
  nf_record good = record_of(64, ""), bad[] = {good, good, good, good, good};
  bad[0].target = "SM_80";
  bad[1].target = "native";
  bad[2].tuning.rows = -4;
  bad[3].tuning.threads = -1;
  bad[4].variant.channels = INT64_MAX;
  store(good);
  for (int i = 0; i < 5; i++) store(bad[i]);
  cr_assert_eq(all_records().count, 6);
  nf_arena *arena = nf_arena_new();
  cr_assert(arena && nf_protect(arena, expect_one_usable, NULL));
  nf_arena_free(arena);
}

Test(records, an_explicit_schedule_wins_and_a_forbidden_compile_falls_back) {
  open_spec(NORM, (nf_jit_options){0});
  int usual = tile_for(64);
  store(record_of(64, "tile=3"));
  open_spec(NORM, (nf_jit_options){.schedule = "unroll=1"});
  cr_expect_eq(tile_for(64), usual);
  setenv("NORMFORGE_JIT", "0", 1);
  open_spec(NORM, (nf_jit_options){0});
  cr_expect_eq(tile_for(64), usual);
}

Test(records, a_flexible_variant_has_a_module_of_its_own) {
  open_spec(NORM, (nf_jit_options){0});
  nf_request request = {{NF_FORWARD, 64}, 8, 1};
  const nf_module *fixed, *flexible;
  SUCCEEDS(kernel->find(kernel, &request, &fixed, &error));
  request.variant.flexible = UINT64_C(1) << nf_kernel_slot(kernel, "gamma");
  SUCCEEDS(kernel->find(kernel, &request, &flexible, &error));
  cr_expect_neq(fixed, flexible);
}
