// Small packs, made by the program in the test's own folder and read through the public interface.
#ifndef NF_TESTS_PACK_FIXTURE_H
#define NF_TESTS_PACK_FIXTURE_H

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/core/planned.h"
#include "runtime/pack/set.h"
#include "tests/cli/program.h"

// Specs. The first two have one module each, and the same symbol.
#define TWICE "kernel 'k' { function(x) return x * 2 end }"
#define THRICE "kernel 'k' { function(x) return x * 3 end }"
#define NORM "kernel 'norm' { backward = true, shapes = { { 3, 64 } }, rms_norm() }"

extern nf_error error;

#define SUCCEEDS(call) cr_assert((call) == NF_OK, "%s: %s", #call, error.message)
#define FAILS(call, status, words)                                                                 \
  do {                                                                                             \
    cr_expect_eq(call, status, "%s: %s", #call, error.message);                                    \
    expect_part(error.message, words);                                                             \
  } while (0)

// Writes NAME.lua, and exports it as NAME.pack.
void export_pack(const char *name, const char *spec, const char *options);

// Exports TWICE as a.pack, and copies its kernel under enough names to make `path` a large pack.
// The kernels are k000 to k399.
void make_large_pack(const char *path);
// The same, but too large for its code to be checked on opening.
void make_huge_pack(const char *path);

nf_pack *open_pack(const char *path);
nf_kernel *kernel_named(nf_pack *pack, const char *name);

// What an elementwise kernel multiplies by.
float factor_of(nf_kernel *kernel);

// Plans forward on the CPU.
nf_status plan_rows(nf_plan *plan, nf_kernel *kernel, int64_t rows, int64_t channels, int threads);

// The module that such a plan gets.
const nf_packed_module *chosen(nf_pack *pack, int64_t rows, int64_t channels, int threads);

// Runs NORM's kernel forward, and holds it against the formula.
void expect_norm(nf_kernel *kernel, int channels, bool with_gamma);

unsigned char *read_file(const char *path, size_t *size);
void write_file(const char *path, const void *bytes, size_t size);
void flip_byte(const char *path, size_t offset);

// Changes a copy of a pack with SQL, as edited.pack. With `sealed`, its seal is made to fit.
void edit_pack(const char *path, const char *sql, bool sealed);

// The modules in the process that came from memory.
int loaded_modules(void);

#endif
