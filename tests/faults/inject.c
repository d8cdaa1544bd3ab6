// See inject.h.
#include "inject.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <lua.h>
#include <signal.h>
#include <spawn.h>
#include <sqlite3.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static fault armed;
static long to_spare, made, held, modules;
static bool struck;
static unsigned allocating = HEAP;

void inject(fault chosen, long spared) {
  armed = chosen;
  to_spare = spared;
  struck = false;
}

bool inject_stop(void) {
  armed.calls = 0;
  return struck;
}

long allocations_made(void) { return made; }
long allocations_held(void) { return held; }
long gpu_modules_loaded(void) { return modules; }

static bool is_due(unsigned kinds) {
  return armed.calls & kinds && to_spare == 0 && (!struck || armed.lasts);
}

static bool fails(unsigned kinds) {
  if (!is_due(kinds)) {
    if (armed.calls & kinds && to_spare > 0) to_spare--;
    return false;
  }
  struck = true;
  if (armed.pause) {
    armed.pause();
    return false;
  }
  if (!armed.reason) raise(SIGKILL);
  errno = armed.reason;
  return true;
}

// Declares the real function and opens the definition of its stand-in.
#define WRAP(type, name, parameters)                                                               \
  type __real_##name parameters;                                                                   \
  type __wrap_##name parameters

// ---- Memory

static void *counted(void *block) {
  made += block != NULL;
  held += block != NULL;
  return block;
}

#define ALLOCATOR(name, parameters, arguments)                                                     \
  WRAP(void *, name, parameters) { return fails(HEAP) ? NULL : counted(__real_##name arguments); }

ALLOCATOR(malloc, (size_t size), (size))
ALLOCATOR(calloc, (size_t count, size_t size), (count, size))
ALLOCATOR(aligned_alloc, (size_t alignment, size_t size), (alignment, size))
ALLOCATOR(strdup, (const char *text), (text))
ALLOCATOR(strndup, (const char *text, size_t size), (text, size))

WRAP(void *, realloc, (void *block, size_t size)) {
  if (fails(allocating)) return NULL;
  return block ? __real_realloc(block, size) : counted(__real_realloc(block, size));
}

WRAP(void, free, (void *block)) {
  held -= block != NULL;
  __real_free(block);
}

WRAP(void *, mmap, (void *at, size_t size, int access, int flags, int file, off_t offset)) {
  void *mapping = fails(HEAP) ? MAP_FAILED : __real_mmap(at, size, access, flags, file, offset);
  return mapping == MAP_FAILED ? mapping : counted(mapping);
}

WRAP(int, munmap, (void *mapping, size_t size)) {
  held--;
  return __real_munmap(mapping, size);
}

WRAP(DIR *, fdopendir, (int folder)) { return fails(HEAP) ? NULL : __real_fdopendir(folder); }

static lua_Alloc lua_allocator;

static void *allocate_for_lua(void *data, void *block, size_t old_size, size_t size) {
  allocating = LUA;
  block = lua_allocator(data, block, old_size, size);
  allocating = HEAP;
  return block;
}

WRAP(lua_State *, lua_newstate, (lua_Alloc allocator, void *data)) {
  lua_allocator = allocator;
  return __real_lua_newstate(allocate_for_lua, data);
}

static sqlite3_mem_methods sqlite_methods;

static void *allocate_for_sqlite(int size) {
  return fails(SQLITE) ? NULL : counted(sqlite_methods.xMalloc(size));
}

static void *resize_for_sqlite(void *block, int size) {
  return fails(SQLITE) ? NULL : sqlite_methods.xRealloc(block, size);
}

static void free_for_sqlite(void *block) {
  held--;
  sqlite_methods.xFree(block);
}

void inject_init(void) {
  sqlite3_config(SQLITE_CONFIG_GETMALLOC, &sqlite_methods);
  sqlite3_mem_methods methods = sqlite_methods;
  methods.xMalloc = allocate_for_sqlite;
  methods.xRealloc = resize_for_sqlite;
  methods.xFree = free_for_sqlite;
  sqlite3_config(SQLITE_CONFIG_MALLOC, &methods);
  sqlite3_initialize();
}

// ---- A GPU's memory

static nf_driver real_driver;

static int allocate_on_gpu(nf_cu_pointer *pointer, size_t size) {
  int result = fails(DEVICE) ? NF_CU_ERROR_OUT_OF_MEMORY : real_driver.MemAlloc(pointer, size);
  held += !result;
  return result;
}

static int free_on_gpu(nf_cu_pointer pointer) {
  held--;
  return real_driver.MemFree(pointer);
}

static int make_context(nf_cu_context *context, int device) {
  return fails(DEVICE) ? NF_CU_ERROR_OUT_OF_MEMORY
                       : real_driver.DevicePrimaryCtxRetain(context, device);
}

// Each module that loads keeps one block for good: see runtime/cuda/resident.h.
static int load_on_gpu(nf_cu_module *module, const void *code) {
  int result = fails(DEVICE) ? NF_CU_ERROR_OUT_OF_MEMORY : real_driver.ModuleLoadData(module, code);
  modules += !result;
  held -= !result;
  return result;
}

void inject_into_driver(const nf_driver *driver) {
  nf_driver *table = (nf_driver *)driver;
  real_driver = *table;
  table->MemAlloc = allocate_on_gpu;
  table->MemFree = free_on_gpu;
  table->DevicePrimaryCtxRetain = make_context;
  table->ModuleLoadData = load_on_gpu;
}

// ---- Files

#define CALL(kinds, type, name, parameters, arguments)                                             \
  WRAP(type, name, parameters) { return fails(kinds) ? -1 : __real_##name arguments; }

CALL(OPENS, int, pipe2, (int *ends, int flags), (ends, flags))
CALL(OPENS, int, memfd_create, (const char *name, unsigned flags), (name, flags))
CALL(OPENS | WRITES, int, mkostemp, (char *path, int flags), (path, flags))
CALL(WRITES, int, mkdir, (const char *path, mode_t mode), (path, mode))
CALL(WRITES, int, mkdirat, (int folder, const char *path, mode_t mode), (folder, path, mode))
CALL(WRITES, int, fsync, (int file), (file))
CALL(WRITES, int, rename, (const char *from, const char *to), (from, to))
CALL(WRITES, int, renameat, (int source, const char *from, int target, const char *to),
     (source, from, target, to))
CALL(REMOVES, int, remove, (const char *path), (path))
CALL(REMOVES, int, unlink, (const char *path), (path))
CALL(REMOVES, int, unlinkat, (int folder, const char *path, int flags), (folder, path, flags))
CALL(OTHER, ssize_t, read, (int file, void *bytes, size_t size), (file, bytes, size))
CALL(OTHER, ssize_t, pread, (int file, void *bytes, size_t size, off_t at), (file, bytes, size, at))

CALL(OTHER, pid_t, fork, (void), ())

WRAP(void *, dlopen, (const char *path, int flags)) {
  fails(LOADS);
  return __real_dlopen(path, flags);
}

WRAP(char *, mkdtemp, (char *path)) { return fails(WRITES) ? NULL : __real_mkdtemp(path); }

WRAP(int, openat, (int folder, const char *path, int flags, ...)) {
  va_list rest;
  va_start(rest, flags);
  mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return fails(flags & O_CREAT ? OPENS | WRITES : OPENS) ? -1
                                                         : __real_openat(folder, path, flags, mode);
}

WRAP(int, open, (const char *path, int flags, ...)) {
  va_list rest;
  va_start(rest, flags);
  mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return __wrap_openat(AT_FDCWD, path, flags, mode);
}

WRAP(ssize_t, pwrite, (int file, const void *bytes, size_t size, off_t at)) {
  if (is_due(WRITES) && __real_pwrite(file, bytes, size / 2, at) < 0) return -1;
  return fails(WRITES) ? -1 : __real_pwrite(file, bytes, size, at);
}

// As on Linux, the descriptor is gone even if it fails.
WRAP(int, close, (int file)) {
  int result = __real_close(file);
  return fails(OTHER) ? -1 : result;
}

WRAP(int, posix_spawn,
     (pid_t * child, const char *path, const posix_spawn_file_actions_t *actions,
      const posix_spawnattr_t *attributes, char *const *arguments, char *const *settings)) {
  if (fails(OTHER)) return errno;
  return __real_posix_spawn(child, path, actions, attributes, arguments, settings);
}

// ---- Time

static const char *cue;
static _Atomic time_t skipped;

void skip_ahead_at(const char *path) { cue = path; }

WRAP(int, clock_gettime, (clockid_t clock, struct timespec *now)) {
  int result = __real_clock_gettime(clock, now);
  if (cue && __real_unlink(cue) == 0) skipped += 3600;
  if (clock == CLOCK_MONOTONIC) now->tv_sec += skipped;
  return result;
}
