// Reads specs from strings, as "s.lua", for the tests of the spec reader.
#ifndef NF_TESTS_GENERATOR_SPEC_SUPPORT_H
#define NF_TESTS_GENERATOR_SPEC_SUPPORT_H

#include <criterion/criterion.h>
#include <string.h>

#include "generator/spec/spec.h"

// What these return lasts until the test ends.

// The failure, or "".
const char *spec_failure(const char *text);
const char *spec_failure_of_bytes(const char *bytes, size_t size);

// The first kernel; a failure fails the test.
const nf_definition *spec_kernel(const char *text);

// The source of every kernel and direction, for the scalar target.
const char *spec_source(const char *text);

// `head`, `count` times `piece`, then `tail`.
const char *spec_repeated(const char *head, const char *piece, int count, const char *tail);

// Expects a failure whose first line starts with s.lua:LINE and holds `cause`.
void spec_expect_refusal(const char *text, int line, const char *cause);

#define REFUSES(suite, name, text, line, cause)                                                    \
  Test(suite, name) { spec_expect_refusal(text, line, cause); }

// A kernel whose body is on line 2, and one whose only step is a function with its body on line 3.
#define KERNEL(body) "kernel 'k' {\n" body "\n}"
#define STEP(body) KERNEL("function(x)\n" body "\nend")

#endif
