// See fixture.h.
#include "fixture.h"

#include <fcntl.h>
#include <link.h>
#include <math.h>
#include <sqlite3.h>
#include <stdio.h>

#include "runtime/os/files.h"
#include "runtime/pack/writer.h"

nf_error error;

void export_pack(const char *name, const char *spec, const char *options) {
  char text[256];
  snprintf(text, sizeof text, "%s.lua", name);
  write_text(text, spec);
  snprintf(text, sizeof text, "$NF pack export %s.lua -o %s.pack %s", name, name, options);
  expect_exit(0, text);
}

enum { COUNT = 400 };

// Each module is padded to `least` bytes. A shared object still loads with zeros after it.
static void copy_kernel(const char *path, size_t least) {
  static nf_packed_kernel kernels[COUNT];
  static nf_pack_item items[COUNT];
  static char names[COUNT][16];
  nf_pack_file file;
  nf_packed_code code;
  export_pack("a", TWICE, "");
  SUCCEEDS(nf_pack_file_open(&file, "a.pack", true, &error));
  SUCCEEDS(nf_pack_file_code(&file, file.modules, &code, &error));
  char checksum[NF_CHECKSUM_SIZE];
  if (code.size < least) {
    void *padded = calloc(least, 1);
    cr_assert(padded);
    memcpy(padded, code.binary, code.size);
    free(code.binary);
    code.binary = padded;
    nf_pack_checksum(code.binary, code.size = least, checksum);
    file.modules->size = (int64_t)least;
    file.modules->checksum = checksum;
  }
  for (int i = 0; i < COUNT; i++) {
    snprintf(names[i], sizeof names[i], "k%03d", i);
    kernels[i] = file.kernels[0];
    kernels[i].signature.name = names[i];
    items[i] = (nf_pack_item){"a.pack", &kernels[i], file.modules[0], code};
  }
  cr_assert_gt(code.size * COUNT, NF_SMALL_PACK);
  SUCCEEDS(nf_write_pack(path, items, COUNT, &error));
  nf_packed_code_free(&code);
  nf_pack_file_close(&file);
}

void make_large_pack(const char *path) { copy_kernel(path, 0); }
void make_huge_pack(const char *path) { copy_kernel(path, NF_CHECKED_PACK / COUNT + 1); }

nf_pack *open_pack(const char *path) {
  nf_pack *pack;
  SUCCEEDS(nf_pack_open(&pack, path, &error));
  return pack;
}

nf_kernel *kernel_named(nf_pack *pack, const char *name) {
  nf_kernel *kernel;
  SUCCEEDS(nf_pack_kernel(pack, name, &kernel, &error));
  return kernel;
}

nf_status plan_rows(nf_plan *plan, nf_kernel *kernel, int64_t rows, int64_t channels, int threads) {
  return nf_plan_init(plan, kernel, &(nf_problem){NF_FORWARD, rows, 1, channels, threads}, &error);
}

float factor_of(nf_kernel *kernel) {
  nf_plan plan;
  float x[] = {1, 2, 3}, y[3];
  nf_arg args[NF_MAX_SLOTS];
  SUCCEEDS(plan_rows(&plan, kernel, 1, 3, 1));
  nf_kernel_defaults(kernel, args);
  args[nf_kernel_slot(kernel, "x")].in = x;
  args[nf_kernel_slot(kernel, "y")].out = y;
  SUCCEEDS(nf_run(&plan, args, NULL, &error));
  cr_assert_eq(y[2], 3 * y[0]);
  return y[0];
}

const nf_packed_module *chosen(nf_pack *pack, int64_t rows, int64_t channels, int threads) {
  nf_plan plan;
  SUCCEEDS(plan_rows(&plan, kernel_named(pack, NULL), rows, channels, threads));
  return nf_pack_origin(pack, nf_planned_of(&plan)->module);
}

void expect_norm(nf_kernel *kernel, int channels, bool with_gamma) {
  float x[128], gamma[128], y[128];
  double squares = 0;
  for (int i = 0; i < channels; i++) {
    x[i] = (float)(i % 7 - 2);
    gamma[i] = 1 + (float)i / 8;
    squares += x[i] * x[i];
  }
  nf_plan plan;
  nf_tensor_use use = {"gamma", with_gamma ? 0 : NF_ABSENT};
  SUCCEEDS(
      nf_plan_init(&plan, kernel, &(nf_problem){NF_FORWARD, 1, 1, channels, 1, &use, 1}, &error));
  nf_arg args[NF_MAX_SLOTS];
  nf_kernel_defaults(kernel, args);
  args[nf_kernel_slot(kernel, "x")].in = x;
  args[nf_kernel_slot(kernel, "gamma")].in = with_gamma ? gamma : NULL;
  args[nf_kernel_slot(kernel, "y")].out = y;
  nf_execution execution = {malloc(nf_plan_workspace_bytes(&plan) + 1),
                            nf_plan_workspace_bytes(&plan)};
  SUCCEEDS(nf_run(&plan, args, &execution, &error));
  free(execution.workspace);
  for (int i = 0; i < channels; i++) {
    double wanted = x[i] / sqrt(squares / channels + 1e-5) * (with_gamma ? gamma[i] : 1);
    cr_assert_leq(fabs(y[i] - wanted), 1e-6 * fabs(wanted), "y[%d] is %g, not %g", i, y[i], wanted);
  }
}

unsigned char *read_file(const char *path, size_t *size) {
  int file = open(path, O_RDONLY);
  unsigned char *bytes = nf_read_all(file, size);
  cr_assert(bytes && close(file) == 0, "cannot read %s", path);
  return bytes;
}

void write_file(const char *path, const void *bytes, size_t size) {
  int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
  cr_assert(nf_close_written(file, nf_write_all(file, 0, bytes, size)), "cannot write %s", path);
}

void flip_byte(const char *path, size_t offset) {
  unsigned char byte = 0;
  int file = open(path, O_RDWR);
  bool read = pread(file, &byte, 1, (off_t)offset) == 1;
  byte ^= (unsigned char)(1 << offset % 8);
  if (!nf_close_written(file, read && nf_write_all(file, offset, &byte, 1)))
    cr_assert_fail("cannot change %s", path);
}

void edit_pack(const char *path, const char *sql, bool sealed) {
  size_t size;
  unsigned char *bytes = read_file(path, &size);
  write_file("edited.pack", bytes, size);
  free(bytes);
  sqlite3 *database;
  cr_assert_eq(sqlite3_open("edited.pack", &database), SQLITE_OK);
  cr_assert_eq(sqlite3_exec(database, "PRAGMA synchronous = OFF", NULL, NULL, NULL), SQLITE_OK);
  cr_assert_eq(sqlite3_exec(database, sql, NULL, NULL, NULL), SQLITE_OK, "%s: %s", sql,
               sqlite3_errmsg(database));
  sqlite3_close(database);
  if (!sealed) return;
  bytes = read_file("edited.pack", &size);
  nf_seal_pack(bytes, size, size);
  write_file("edited.pack", bytes, size);
  free(bytes);
}

static int count_module(struct dl_phdr_info *object, size_t size, void *count) {
  (void)size;
  *(int *)count += strncmp(object->dlpi_name, "/proc/", 6) == 0;
  return 0;
}

int loaded_modules(void) {
  int count = 0;
  dl_iterate_phdr(count_module, &count);
  return count;
}
