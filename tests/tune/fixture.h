// A private cache, a spec, and a clock that moves only when something is measured. Criterion gives
// each test a process, so the state here belongs to one test.
#ifndef NF_TESTS_TUNE_FIXTURE_H
#define NF_TESTS_TUNE_FIXTURE_H

#include <criterion/criterion.h>
#include <string.h>

#include "runtime/compile/records.h"
#include "runtime/tune/tuner.h"

#define SUCCEEDS(call) cr_assert_eq(call, NF_OK, "%s", error.message)
#define expect_part(text, part) cr_expect(strstr(text, part), "no '%s' in: %s", part, text)

extern nf_error error;
extern nf_spec *spec;
extern nf_kernel *kernel;
extern nf_cache cache;
extern char identity[33];

void enter_folder(void);
void leave_folder(void);

// Closes the one before. The target is "scalar", which compiles fastest, unless one is given.
void open_spec(const char *text, nf_jit_options options);

const nf_module *module_for(nf_problem problem);
int64_t builds(void);

// The open kernel's records. The next call ends them.
nf_records all_records(void);
// For 64 channels on this processor and one thread.
nf_record record_of(int64_t rows, const char *schedule);

// Tunes by a clock on which `cost` gives each module's time.
nf_status tune_by_cost(double (*cost)(const nf_built *built), nf_problem problem,
                       nf_tune_options options, nf_tune_result *result);

// The exit status. The next call overwrites `output`, which has stdout and stderr.
int shell(const char *command);
extern char output[1 << 14];

#endif
