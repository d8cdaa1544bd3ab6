// See tasks.h.
#include "tasks.h"

#include <normforge/select.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "generator/spec/import_c.h"
#include "inject.h"
#include "runtime/aot/export.h"
#include "runtime/compile/identity.h"
#include "runtime/compile/records.h"
#include "runtime/core/planned.h"
#include "runtime/jit/jit.h"
#include "runtime/os/error.h"
#include "runtime/os/files.h"
#include "runtime/pack/writer.h"

static nf_spec *spec;
static nf_cache cache;
static bool untuned_allowed, warned;

static void note_warning(void *data, const char *message) {
  (void)data, (void)message;
  warned = true;
}

static const nf_jit_options scalar = {.target = "scalar", .warn = note_warning};

void tasks_enter(void) {
  fixture_enter();
  alarm(600);
  inject_init();
  unsetenv("NORMFORGE_PACK");
  unsetenv("NORMFORGE_TUNE");
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  cr_assert_eq(sched_setaffinity(0, sizeof one, &one), 0);
  cr_assert(mkdir("made", 0700) == 0 && mkdir("out", 0700) == 0);
  fixture_write("k.lua", SCALING);
  fixture_compiler("remembering-cc", "made=\"${0%/*}/made/$(cksum <\"${out%.so}.c\")\"\n"
                                     "[ -e \"$made\" ] && exec cp \"$made\" \"$out\"\n"
                                     "cc \"$@\" -O0 && cp \"$out\" \"$made\"");
  nf_cache_init(&cache, NULL);
}

void tasks_enter_with_libclang(void) {
  char advice[512];
  if (!nf_libclang_describe(advice, sizeof advice)) cr_skip_test("%s", advice);
  tasks_enter();
}

void tasks_leave(void) {
  close_scaling();
  fixture_leave();
}

void close_scaling(void) {
  nf_spec_close(spec);
  spec = NULL;
}

nf_spec *open_scaling(void) {
  close_scaling();
  warned = false;
  SUCCEEDS(nf_spec_open(&spec, "k.lua", &scalar, &error));
  return spec;
}

void allow_untuned(bool allowed) { untuned_allowed = allowed; }
int open_descriptors(void) { return fixture_count("/proc/self/fd"); }

static nf_kernel *kernel(void) { return nf_spec_kernel_at(spec, 0); }
static void reopen(void) { open_scaling(); }

static void empty_the_cache(void) {
  nf_cache_init(&cache, NULL);
  nf_remove_tree(cache.folder);
}

static void start_cold(void) {
  empty_the_cache();
  reopen();
}

// ---- Specs and plans

static nf_status open_and_close(nf_error *error) {
  nf_spec *opened;
  nf_status status = nf_spec_open(&opened, "k.lua", &scalar, error);
  if (status) return status;
  const nf_kernel *first = nf_spec_kernel_at(opened, 0);
  if (!first || nf_kernel_slot(first, "y") < 0) status = NF_REPORT(error, WRONG_VALUE, "no kernel");
  nf_spec_close(opened);
  return status;
}

const task opening = {"opening a spec", NULL, NULL, open_and_close};

static nf_status plan_and_run(nf_error *error) { return scaling_run(kernel(), CHANNELS, error); }

const task compiling = {"compiling", NULL, start_cold, plan_and_run, true, true};

static nf_status import_and_run(nf_error *error) {
  nf_spec *opened;
  nf_status status = nf_spec_open(&opened, "c.lua", &scalar, error);
  if (!status) status = scaling_run(nf_spec_kernel_at(opened, 0), CHANNELS, error);
  nf_spec_close(opened);
  return status;
}

static void write_c_function(void) {
  fixture_write("f.c", "float f(float x) { return x * 3.25f; }");
  fixture_write("c.lua", "kernel 'k' { c_function('f.c', 'f') }");
  SUCCEEDS(import_and_run(&error));
}

const task importing = {"importing C", write_c_function, NULL, import_and_run, true};

static nf_status select_median(nf_error *error) {
  nf_selector *selector;
  nf_select_plan plan;
  float median = 0;
  static char workspace[1 << 16];
  nf_status status = nf_selector_open(&selector, &scalar, error);
  if (!status)
    status = nf_select_plan_init(&plan, selector,
                                 &(nf_select_problem){NF_F32, 1, 3, 1, .rank_count = 1}, error);
  if (!status)
    status = nf_select(&plan, (float[]){9, 4, 7}, &(int64_t){1}, &median, NULL,
                       &(nf_execution){workspace, sizeof workspace}, error);
  nf_selector_close(selector);
  return status || median == 7 ? status : NF_REPORT(error, WRONG_VALUE, "the median is %g", median);
}

const task selecting = {"selecting", NULL, empty_the_cache, select_median, true};

// ---- Tuning

static nf_status tune(nf_error *error) {
  nf_tune_result result;
  nf_status status = scaling_tune(kernel(), CHANNELS, &result, error);
  if (status || untuned_allowed || strcmp(result.schedule, "tile=4") == 0) return status;
  return NF_REPORT(error, WRONG_VALUE, "the winner is '%s'", result.schedule);
}

static void tune_once(void) {
  reopen();
  SUCCEEDS(tune(&error));
}

static void forget_records(void) {
  char folder[PATH_MAX];
  cr_assert(nf_format_path(folder, "%s/" NF_RECORDS_FOLDER, cache.folder));
  nf_remove_tree(folder);
  reopen();
}

const task tuning = {"tuning", tune_once, forget_records, tune, true};
const task retuning = {"tuning again", tune_once, reopen, tune, true};

static nf_status plan_tuned(nf_error *error) {
  nf_plan plan;
  nf_problem problem = scaling_problem(CHANNELS);
  nf_status status = nf_plan_init(&plan, kernel(), &problem, error);
  if (!status && !untuned_allowed && !warned && nf_planned_of(&plan)->module->partition.tile != 4)
    status = NF_REPORT(error, WRONG_VALUE, "the record was passed over in silence");
  return status ? status : scaling_run_plan(kernel(), &plan, CHANNELS, NULL, error);
}

const task using_a_record = {"using a tuning record", tune_once, reopen, plan_tuned, true, true};

// ---- Packs

static nf_status export_to(const char *path, nf_error *error) {
  nf_export_options options = {(const char *[]){"k.lua"}, NULL, (const char *[]){"scalar"},
                               .spec_count = 1, .target_count = 1};
  return nf_export_pack(path, &options, error);
}

// old.pack has general code, and new.pack tuned code too.
static void make_packs(void) {
  SUCCEEDS(export_to("old.pack", &error));
  tune_once();
  SUCCEEDS(export_to("new.pack", &error));
}

static bool is_copy_of(const char *path, const char *original) {
  FILE *files[] = {fopen(path, "rb"), fopen(original, "rb")};
  bool same = files[0] && files[1];
  for (int next = 0; same && next != EOF;)
    same = (next = getc_unlocked(files[0])) == getc_unlocked(files[1]);
  for (int i = 0; i < 2; i++)
    if (files[i]) fclose(files[i]);
  return same;
}

static void put_back_the_old_pack(void) {
  nf_remove_tree("out");
  cr_assert(mkdir("out", 0700) == 0 && link("kept.pack", OUTPUT) == 0);
}

// A link to old.pack itself would hide a write in place.
static void make_packs_and_a_spare(void) {
  SUCCEEDS(export_to("kept.pack", &error));
  make_packs();
}

static nf_status check_output(nf_status status, nf_error *error) {
  if (fixture_count("out") != 1 && status)
    return NF_REPORT(error, WRONG_VALUE, "a temporary file is left");
  bool old = is_copy_of(OUTPUT, "old.pack");
  if (status ? old : is_copy_of(OUTPUT, "new.pack") || (old && untuned_allowed)) return status;
  return NF_REPORT(error, WRONG_VALUE, "status %d, with the %s pack", status,
                   old ? "old" : "wrong");
}

static nf_status export_anew(nf_error *error) {
  return check_output(export_to(OUTPUT, error), error);
}

static nf_status merge_in_place(nf_error *error) {
  return check_output(nf_merge_packs(OUTPUT, (const char *[]){OUTPUT, "new.pack"}, 2, error),
                      error);
}

static void start_exporting(void) {
  put_back_the_old_pack();
  SUCCEEDS(nf_cache_clear(&cache, &(nf_cache_tally){0}, &error));
}

const task exporting = {"exporting", make_packs_and_a_spare, start_exporting, export_anew, true};
const task merging = {"merging", make_packs_and_a_spare, put_back_the_old_pack, merge_in_place};

static nf_status run_from_pack(nf_error *error) {
  nf_pack *pack;
  nf_status status = nf_pack_open(&pack, "new.pack", error);
  if (!status) status = scaling_run(nf_pack_kernel_at(pack, 0), CHANNELS, error);
  nf_pack_close(pack);
  return status;
}

const task using_a_pack = {"using a pack", make_packs, NULL, run_from_pack};

static nf_pack *shared;

static void reopen_the_pack(void) {
  nf_pack_close(shared);
  SUCCEEDS(nf_pack_open(&shared, "new.pack", &error));
}

static nf_status run_from_shared_pack(nf_error *error) {
  return scaling_run(nf_pack_kernel_at(shared, 0), CHANNELS, error);
}

const task sharing_a_pack = {"sharing a pack", make_packs, reopen_the_pack, run_from_shared_pack};

// ---- The stores

static void count_readable_records(nf_arena *arena, void *data) {
  *(int *)data = nf_usable_records(arena, &cache, nf_definition_of(kernel())).count;
}

static bool records_are_whole(void) {
  int readable = 0;
  if (!nf_count_records(&cache).files) return true;
  if (!spec) reopen();
  nf_arena *arena = nf_arena_new();
  bool whole = nf_protect(arena, count_readable_records, &readable) && readable == 1;
  nf_arena_free(arena);
  return whole;
}

const char *store_damage(void) {
  nf_cache_tally damaged;
  if (nf_cache_prune(&cache, &damaged, NULL) || damaged.files) return "a cache entry is damaged";
  if (!records_are_whole()) return "a tuning record is damaged";
  if (access("kept.pack", F_OK) == 0 && !is_copy_of(OUTPUT, "old.pack") &&
      !is_copy_of(OUTPUT, "new.pack"))
    return "the pack is neither the old one nor the new";
  return NULL;
}
