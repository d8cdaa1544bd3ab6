// Each task with each kind of fault, at each call in turn, until the task ends before the fault is
// due. A sweep prints how many faults it injected; `ctest -V -R faults` shows the lines.
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "inject.h"
#include "runtime/os/files.h"
#include "tasks.h"

TestSuite(allocation, .init = tasks_enter, .fini = tasks_leave);
TestSuite(on_a_gpu, .init = tasks_enter_with_gpu, .fini = tasks_leave);
TestSuite(with_libclang, .init = tasks_enter_with_libclang, .fini = tasks_leave);
TestSuite(file_error, .init = tasks_enter, .fini = tasks_leave);
TestSuite(killed, .init = tasks_enter, .fini = tasks_leave);

typedef struct {
  const task *task;
  fault fault;
  long spared;
} trial;

#define CHECK(t, condition, text)                                                                  \
  cr_assert(condition, "%s, %s%s at call %ld: %s", (t)->task->name,                                \
            (t)->fault.reason ? strerror((t)->fault.reason) : "killed",                            \
            (t)->fault.lasts ? " for good" : "", (t)->spared, text)

// Counts the temporaries outside the cache, and makes them look abandoned.
static size_t age_temporaries(void) {
  glob_t found = {0};
  glob("{tmp,out,out/*}/" NF_TEMPORARY_PREFIX "*", GLOB_BRACE, NULL, &found);
  size_t count = found.gl_pathc;
  for (size_t i = 0; i < count; i++)
    cr_assert_eq(utimensat(AT_FDCWD, found.gl_pathv[i], (struct timespec[]){{0}, {0}}, 0), 0);
  globfree(&found);
  return count;
}

static void check_recovery(const trial *t, bool again) {
  const char *damage = t->task->damage ? t->task->damage() : store_damage();
  CHECK(t, !damage, damage);
  nf_error error;
  if (again) CHECK(t, t->task->attempt(&error) == NF_OK, error.message);
}

// The result is right, or the error gives the cause; and then the same handles work again.
static bool survives_failure(const trial *t) {
  nf_error error = {""};
  inject(t->fault, t->spared);
  nf_status status = t->task->attempt(&error);
  if (!inject_stop()) {
    CHECK(t, status == NF_OK, error.message);
    return false;
  }
  if (status && t->fault.reason == ENOMEM)
    CHECK(t, status == NF_ERROR_MEMORY && strstr(error.message, "memory"), error.message);
  else if (status)
    CHECK(t, status != WRONG_VALUE && strstr(error.message, strerror(t->fault.reason)),
          error.message);
  CHECK(t, fixture_count("tmp") == 0 && age_temporaries() == 0, "a temporary is left");
  if (!t->task->uses_cache) return true;
  check_recovery(t, status && t->task->changes_spec);
  return true;
}

static bool survives_kill(const trial *t) {
  pid_t child = fork();
  if (child == 0) {
    inject(t->fault, t->spared);
    _exit(t->task->attempt(NULL));
  }
  int status = 0;
  cr_assert(child > 0 && waitpid(child, &status, 0) == child);
  if (status == 0) return false;
  CHECK(t, WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL, "it ended otherwise");
  age_temporaries();
  check_recovery(t, true);
  CHECK(t, age_temporaries() == 0, "the next attempt left an abandoned temporary");
  return true;
}

static void sweep_by(long step, const task *chosen, fault kind) {
  close_scaling();
  long held = allocations_held();
  int descriptors = open_descriptors();
  trial t = {chosen, kind};
  for (;; t.spared += step) {
    if (chosen->reset) chosen->reset();
    if (!(kind.reason ? survives_failure : survives_kill)(&t)) break;
    close_scaling();
    CHECK(&t, allocations_held() == held, "memory leaks");
    CHECK(&t, open_descriptors() == descriptors, "a descriptor leaks");
  }
  CHECK(&t, t.spared > 0, "no call was reached");
  printf("injected %ld: %s, %s%s\n", t.spared / step, chosen->name,
         kind.reason ? strerror(kind.reason) : "killed", kind.lasts ? " for good" : "");
  fflush(stdout);
}

static void sweep(const task *chosen, fault kind) { sweep_by(1, chosen, kind); }

// Where the calls are many or an attempt is slow. NORMFORGE_TEST_FULL=1 takes every call.
static void sample(long step, const task *chosen, fault kind) {
  sweep_by(nf_setting("NORMFORGE_TEST_FULL") ? 1 : step, chosen, kind);
}

static void starve(const task *chosen) {
  if (chosen->set_up) chosen->set_up();
  sweep(chosen, (fault){HEAP | SQLITE | DEVICE, ENOMEM});
}

// Lua meets one failure by collecting and asking again, so only a lasting one gets further.
static void starve_lua(const task *chosen, long step) {
  sample(step, chosen, (fault){LUA, ENOMEM, true});
}

Test(allocation, opening_a_spec) {
  starve(&opening);
  starve_lua(&opening, 7);
}

Test(allocation, compiling) {
  starve(&compiling);
  sweep(&compiling, (fault){HEAP, ENOMEM, true});
  starve_lua(&compiling, 151);
}

Test(allocation, selecting) { starve(&selecting); }
Test(allocation, using_a_record) { starve(&using_a_record); }
Test(allocation, tuning) { starve(&tuning); }
Test(allocation, using_a_pack) { starve(&using_a_pack); }

Test(allocation, merging) {
  merging.set_up();
  sweep(&merging, (fault){HEAP, ENOMEM});
  sample(13, &merging, (fault){SQLITE, ENOMEM});
}

// Merging covers the writer's use of SQLite, and is quicker.
Test(allocation, exporting) {
  exporting.set_up();
  sweep(&exporting, (fault){HEAP, ENOMEM});
}

Test(allocation, building) {
  building.set_up();
  sample(3, &building, (fault){HEAP, ENOMEM});
}

Test(on_a_gpu, running) { starve(&running_on_a_gpu); }
Test(on_a_gpu, using_a_pack) { starve(&using_a_pack_on_a_gpu); }

Test(on_a_gpu, tuning) {
  tuning_on_a_gpu.set_up();
  sweep(&tuning_on_a_gpu, (fault){DEVICE, ENOMEM});
  sample(3, &tuning_on_a_gpu, (fault){HEAP, ENOMEM});
}

Test(with_libclang, importing) {
  starve(&importing);
  starve_lua(&importing, 151);
  sweep(&importing, (fault){OTHER, EAGAIN});
}

// A passing fault of any call, a disk that fills and stays full, and a lack of descriptors.
static void break_files(const task *chosen, long step) {
  if (chosen->set_up) chosen->set_up();
  allow_untuned(true);
  sample(step, chosen, (fault){OPENS | WRITES | OTHER, EIO});
  sweep(chosen, (fault){WRITES, ENOSPC, true});
  sample(step, chosen, (fault){OPENS, EMFILE, true});
}

Test(file_error, compiling) { break_files(&compiling, 1); }
Test(file_error, using_a_record) { break_files(&using_a_record, 1); }
Test(file_error, tuning) { break_files(&tuning, 5); }
Test(file_error, using_a_pack) { break_files(&using_a_pack, 1); }
Test(file_error, exporting) { break_files(&exporting, 5); }
Test(file_error, merging) { break_files(&merging, 1); }
Test(file_error, building) { break_files(&building, 5); }

// Only these calls change the disk, so a kill at any other moment leaves what one of these does.
static void kill_at_each_change(const task *chosen) {
  if (chosen->set_up) chosen->set_up();
  sweep(chosen, (fault){WRITES | REMOVES});
}

Test(killed, compiling) { kill_at_each_change(&compiling); }
Test(killed, tuning) { kill_at_each_change(&tuning); }
Test(killed, retuning) { kill_at_each_change(&retuning); }
Test(killed, exporting) { kill_at_each_change(&exporting); }
Test(killed, merging) { kill_at_each_change(&merging); }

Test(killed, building) {
  building.set_up();
  sample(3, &building, (fault){WRITES | REMOVES});
}
