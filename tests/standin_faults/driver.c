// The runtime's driver layer: what it says when there is no usable driver, and after a failure.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "fixture.h"
#include "runtime/os/files.h"

static char folder[] = "/tmp/normforge-test-XXXXXX";

static void enter_folder(void) { cr_assert(mkdtemp(folder) && chdir(folder) == 0); }

static void leave_folder(void) { nf_remove_tree(folder); }

TestSuite(driver_layer, .init = enter_folder, .fini = leave_folder);

static void expect_refusal(const char *file, const char *words) {
  nf_error error = {""};
  setenv("NORMFORGE_LIBCUDA", file, 1);
  cr_expect_eq(nf_driver_open(&driver, &error), NF_ERROR_UNSUPPORTED);
  cr_expect(!driver && strstr(error.message, words), "%s", error.message);
}

// A library with every function. Those that are not written out return `result`.
static const char *fake_driver(int version, int result) {
  FILE *source = fopen("fake.c", "w");
  cr_assert(source);
  fprintf(source, "int cuDriverGetVersion(int *v) { *v = %d; return %d; }\n", version,
          version ? 0 : result);
#define DEFINE(name, suffix, ...) "cu" #name #suffix,
  static const char *const names[] = {NF_CU_FUNCTIONS(DEFINE)};
  for (size_t i = 0; i < COUNT(names); i++)
    if (strcmp(names[i], "cuDriverGetVersion") != 0)
      fprintf(source, "int %s(void) { return %d; }\n", names[i], result);
  cr_assert(fclose(source) == 0 && system("cc -shared -fPIC fake.c -o fake.so") == 0);
  return "./fake.so";
}

Test(driver_layer, no_such_file) {
  expect_refusal("./absent.so", "names a file that does not load");
}

Test(driver_layer, another_library) { expect_refusal("libm.so.6", "libm.so.6 has no cuInit"); }

Test(driver_layer, too_old) {
  expect_refusal(fake_driver(11080, 0), "CUDA 11.8, and normforge needs 12.0: update");
}

Test(driver_layer, stub) {
  expect_refusal(fake_driver(0, NF_CU_ERROR_STUB_LIBRARY), "toolkit's stub");
}

Test(driver_layer, no_device) {
  expect_refusal(fake_driver(12000, NF_CU_ERROR_NO_DEVICE), "finds no GPU");
}

Test(driver_layer, a_count_of_zero) { expect_refusal(fake_driver(12000, 0), "finds no GPU"); }

Test(driver_layer, an_unknown_result) {
  expect_refusal(fake_driver(12000, 999), "did not start: unknown (unknown, 999)");
}

Test(driver_layer, a_failure_is_tried_again_and_a_success_is_kept) {
  setenv("NF_STANDIN_ARCH", "50", 1);
  expect_refusal(NF_STANDIN, "NF_STANDIN_ARCH");
  setenv("NF_STANDIN_ARCH", "86", 1);
  cr_assert_eq(nf_driver_open(&driver, NULL), NF_OK);
  const nf_driver *again;
  setenv("NORMFORGE_LIBCUDA", "./absent.so", 1);
  cr_assert(nf_driver_open(&again, NULL) == NF_OK && again == driver);
  char name[64] = "";
  int minor = 0;
  driver->DeviceGetName(name, sizeof name, 1);
  driver->DeviceGetAttribute(&minor, NF_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 1);
  cr_expect(driver->device_count == 2 && strstr(name, "stand-in") && minor == 6);
}

Test(driver_layer, a_result_becomes_a_status_and_a_message) {
  nf_error error;
  open_standin();
  int result = driver->MemAlloc(&output, (size_t)1 << 40);
  cr_expect_eq(nf_driver_failure(driver, result, "allocating", &error), NF_ERROR_MEMORY);
  cr_expect_str_eq(error.message,
                   "CUDA failed while allocating: there is no room for 1099511627776 bytes "
                   "(CUDA_ERROR_OUT_OF_MEMORY, 2); free some device memory");
  cr_expect_eq(nf_driver_failure(driver, 12345, "launching", &error), NF_ERROR_SYSTEM);
  cr_expect_str_eq(error.message, "CUDA failed while launching: unknown (unknown, 12345)");
}
