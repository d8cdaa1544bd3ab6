// See fixture.h. Criterion gives each test its own process, and so a fresh stand-in.
#include "fixture.h"

#include <stdio.h>
#include <stdlib.h>

const nf_driver *driver;
const nf_standin *standin;
nf_cu_pointer input, output;
nf_cu_module last_module;

void enter_device(int device) {
  nf_cu_context context;
  SUCCEEDS(driver->DevicePrimaryCtxRetain(&context, device));
  SUCCEEDS(driver->CtxPushCurrent(context));
}

void open_standin(void) {
  nf_error error;
  setenv("NORMFORGE_LIBCUDA", NF_STANDIN, 1);
  unsetenv("NF_STANDIN_ARCH");
  cr_assert_eq(nf_driver_open(&driver, &error), NF_OK, "%s", error.message);
  standin = nf_standin_of(driver);
  enter_device(0);
  uint32_t words[BUFFER_WORDS];
  for (uint32_t i = 0; i < BUFFER_WORDS; i++) words[i] = i;
  SUCCEEDS(driver->MemAlloc(&input, BUFFER_SIZE));
  SUCCEEDS(driver->MemAlloc(&output, BUFFER_SIZE));
  SUCCEEDS(driver->MemcpyHtoD(input, words, BUFFER_SIZE));
}

static const char opening[] = ".version 8.0\n.target sm_90\n.address_size 64\n"
                              ".extern .shared .align 16 .b8 dynamic[];\n"
                              ".visible .entry probe(.param .align 8 .b8 arguments[16])";

static const char prologue[] =
    ".reg .b32 %t, %b, %slot, %r<8>; .reg .b64 %in, %out, %from, %to, %d<8>; .reg .b16 %h<8>;"
    ".reg .f32 %f<8>; .reg .pred %p<8>; .shared .align 16 .b8 tile[256];"
    "mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; ld.param.v2.u64 {%in, %out}, [arguments];"
    "mad.wide.u32 %from, %t, 4, %in; mad.wide.u32 %to, %t, 4, %out;"
    "mov.u32 %slot, tile; mad.lo.u32 %slot, %t, 4, %slot;";

int try_kernel(const char *directives, const char *body, nf_cu_function *function) {
  char text[4096];
  snprintf(text, sizeof text, "%s %s {\n%s\n%s\nret;\n}\n", opening, directives, prologue, body);
  int result = driver->ModuleLoadData(&last_module, text);
  return result ? result : driver->ModuleGetFunction(function, last_module, "probe");
}

nf_cu_function kernel_of(const char *body) {
  nf_cu_function function = NULL;
  SUCCEEDS(try_kernel("", body, &function));
  return function;
}

int launch_on(nf_cu_stream stream, nf_cu_function function, unsigned blocks, unsigned threads,
              unsigned shared_bytes) {
  nf_cu_pointer arguments[] = {input, output};
  return driver->LaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream,
                              (void *[]){arguments}, NULL);
}

int run_body(const char *body, unsigned blocks, unsigned threads) {
  return launch_on(NULL, kernel_of(body), blocks, threads, 0);
}

uint32_t output_word(size_t index) {
  uint32_t word = 0;
  SUCCEEDS(driver->MemcpyDtoH(&word, output + 4 * index, 4));
  return word;
}

void expect_failure(const char *what, int result, int wanted, const char *words) {
  cr_expect(result == wanted && strstr(standin->failure(), words), "%s gave %d (%s), not %d (%s)",
            what, result, standin->failure(), wanted, words);
}
