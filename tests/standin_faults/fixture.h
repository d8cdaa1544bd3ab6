// Opens the stand-in through the runtime's driver layer, and wraps lines of PTX into kernels.
#ifndef NF_TESTS_STANDIN_FIXTURE_H
#define NF_TESTS_STANDIN_FIXTURE_H

#include <criterion/criterion.h>
#include <string.h>

#include "tests/standin/standin.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { BUFFER_SIZE = 4096, BUFFER_WORDS = BUFFER_SIZE / 4, BODY_LINE = 7 };

extern const nf_driver *driver;
extern const nf_standin *standin;
extern nf_cu_pointer input, output; // of BUFFER_SIZE bytes; word i of the input is i
extern nf_cu_module last_module;

// Leaves device 0 current.
void open_standin(void);
void enter_device(int device);

// The body starts on BODY_LINE. It has
//   %t, %b      the thread's and the block's x      %r0-7, %d0-7, %h0-7, %f0-7, %p0-7  scratch
//   %in, %out   the two parameters                  %from, %to   word %t of each
//   tile        256 bytes of shared memory          %slot        its word %t
//   dynamic     the dynamic shared memory
int try_kernel(const char *directives, const char *body, nf_cu_function *function);
nf_cu_function kernel_of(const char *body);

// Passes `input` and `output`.
int launch_on(nf_cu_stream stream, nf_cu_function function, unsigned blocks, unsigned threads,
              unsigned shared_bytes);
int run_body(const char *body, unsigned blocks, unsigned threads);
uint32_t output_word(size_t index);

#define SUCCEEDS(call) cr_assert_eq(call, NF_CU_SUCCESS, "%s: %s", #call, standin->failure())
#define FAILS(call, result, words) expect_failure(#call, call, NF_CU_ERROR_##result, words)
void expect_failure(const char *what, int result, int wanted, const char *words);

#endif
