// Loading shared objects from memory, and the fall-back to a temporary file.
#include <criterion/criterion.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/os/files.h"
#include "runtime/os/image.h"

static char folder[] = "/tmp/normforge-test-XXXXXX";
static char *object;
static size_t object_size;

static void enter_folder(void) { cr_assert(mkdtemp(folder) && chdir(folder) == 0); }

static void leave_folder(void) {
  free(object);
  nf_remove_tree(folder);
}

TestSuite(image_loader, .init = enter_folder, .fini = leave_folder);

static void compile(const char *source, const char *flags) {
  char command[256];
  snprintf(command, sizeof command, "echo '%s' | cc -x c - -shared -fPIC %s -o a.so", source,
           flags);
  cr_assert_eq(system(command), 0);
  int file = open("a.so", O_RDONLY);
  object = nf_read_all(file, &object_size);
  cr_assert(object && close(file) == 0);
}

// The label can be changed in the bytes, which makes many objects from one compile.
static void compile_labelled(const char *flags) {
  compile("const char label[] = \"label:0000\";", flags);
}

static nf_image load_labelled(int number) {
  char *label = memmem(object, object_size, "label:", 6);
  snprintf(label, 11, "label:%04u", (unsigned)number % 10000);
  nf_image image;
  nf_error error;
  cr_assert_eq(nf_image_load(&image, object, object_size, &error), NF_OK, "%s", error.message);
  return image;
}

static long label_of(const nf_image *image) {
  return strtol((const char *)nf_image_symbol(image, "label") + 6, NULL, 10);
}

static bool was_loaded_from(const nf_image *image, const char *prefix) {
  Dl_info place;
  return dladdr(nf_image_symbol(image, "label"), &place) &&
         strncmp(place.dli_fname, prefix, strlen(prefix)) == 0;
}

Test(image_loader, symbols_are_found_until_it_is_closed) {
  compile_labelled("");
  nf_image image = load_labelled(7);
  memset(object, 0, object_size);
  cr_assert_eq(label_of(&image), 7);
  cr_assert_null(nf_image_symbol(&image, "absent"));
  cr_assert_null(dlsym(RTLD_DEFAULT, "label"));
  nf_image_close(&image);
  cr_assert_null(nf_image_symbol(&image, "malloc"));
  nf_image_close(&image);
}

// Each load here reuses the descriptor of the one before.
Test(image_loader, more_images_than_descriptors_stay_distinct) {
  enum { DESCRIPTORS = 64, IMAGES = 100 };
  compile_labelled("");
  cr_assert_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTORS, DESCRIPTORS}), 0);
  nf_image images[IMAGES];
  for (int i = 0; i < IMAGES; i++) images[i] = load_labelled(i);
  for (int i = 0; i < IMAGES; i++) {
    cr_assert_eq(label_of(&images[i]), i);
    cr_assert(was_loaded_from(&images[i], "/proc/"));
    nf_image_close(&images[i]);
  }
}

Test(image_loader, one_that_never_unloads_does_not_come_back) {
  compile_labelled("-Wl,-z,nodelete");
  for (int i = 0; i < 3; i++) {
    nf_image image = load_labelled(i);
    cr_assert_eq(label_of(&image), i);
    nf_image_close(&image);
  }
}

Test(image_loader, an_object_cut_short_is_refused) {
  compile_labelled("");
  nf_image image;
  for (size_t size = 0; size < object_size; size += 61)
    cr_assert_eq(nf_image_load(&image, object, size, NULL), NF_ERROR_ARGUMENT, "%zu bytes", size);
  object[1] = 'e';
  cr_assert_eq(nf_image_load(&image, object, object_size, NULL), NF_ERROR_ARGUMENT);
  cr_assert_null(image.handle);
}

Test(image_loader, an_undefined_symbol_is_named_at_load) {
  compile("int absent(void); int call(void) { return absent(); }", "");
  nf_image image;
  nf_error error;
  cr_assert_eq(nf_image_load(&image, object, object_size, &error), NF_ERROR_SYSTEM);
  cr_assert_str_eq(error.message, "cannot load the code: undefined symbol: absent");
}

// Makes this test's process look like one on a kernel without the call.
static void withhold_memfd(void) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_memfd_create, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) != 0 ||
      prctl(PR_SET_SECCOMP, (long)SECCOMP_MODE_FILTER, &program) != 0) {
    leave_folder(); // Criterion runs no tear-down after a skip
    cr_skip_test("seccomp filters are not available");
  }
}

Test(image_loader, without_memfd_a_temporary_file_stands_in) {
  compile_labelled("");
  cr_assert_eq(unlink("a.so"), 0);
  setenv("TMPDIR", folder, 1);
  withhold_memfd();
  nf_image first = load_labelled(1);
  cr_assert(was_loaded_from(&first, folder));
  cr_assert_eq(rmdir(folder), 0, "the file was left behind");
  nf_image second = load_labelled(2); // TMPDIR is now unusable too
  cr_assert(label_of(&first) == 1 && label_of(&second) == 2);
  nf_image_close(&first);
  nf_image_close(&second);
}
