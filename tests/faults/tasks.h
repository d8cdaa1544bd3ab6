// The things that a user asks of the library, each of which can be done over and over from the
// same start. Criterion gives each test a process of its own, so the state here belongs to one.
#ifndef NF_TESTS_FAULTS_TASKS_H
#define NF_TESTS_FAULTS_TASKS_H

#include "scaling.h"
#include "tests/jit/fixture.h"

enum { CHANNELS = 8 };

#define SUCCEEDS(call)                                                                             \
  do {                                                                                             \
    nf_error error = {""};                                                                         \
    cr_assert_eq(call, NF_OK, "%s", error.message);                                                \
  } while (0)

typedef struct {
  const char *name;
  void (*set_up)(void); // once; may be null
  void (*reset)(void);  // before each attempt; may be null
  // Gives WRONG_VALUE for a wrong result. Asserts nothing, so a child may call it.
  nf_status (*attempt)(nf_error *error);
  bool uses_cache;
  bool changes_spec;           // the one that `reset` opened
  const char *(*damage)(void); // to a store of its own, as store_damage tells it; may be null
} task;

extern const task opening, compiling, selecting, using_a_record, tuning, retuning, using_a_pack,
    exporting, merging, importing, sharing_a_pack, building, running_on_a_gpu, tuning_on_a_gpu,
    using_a_pack_on_a_gpu;

// Enters a private folder that holds k.lua, and keeps to one processor so that calls come in one
// order. Its compiler remembers what it has made, since tests empty the cache hundreds of times.
void tasks_enter(void);
void tasks_leave(void);

// The same with the stand-in driver, or with libclang. Each may skip the test.
void tasks_enter_with_gpu(void);
void tasks_enter_with_libclang(void);

// As cudaDeviceReset does, destroys all that GPU 0 holds.
void reset_the_gpu(void);

// Of k.lua, for the tasks that start from an open spec.
nf_spec *open_scaling(void);
void close_scaling(void);

// Where `exporting` and `merging` write.
#define OUTPUT "out/k.pack"

// What is wrong with the cache, the tuning records or OUTPUT; null if nothing is.
const char *store_damage(void);

// Lets a task succeed with less speed than it was after, as it may when a file cannot be used.
void allow_untuned(bool allowed);

int open_descriptors(void);

#endif
