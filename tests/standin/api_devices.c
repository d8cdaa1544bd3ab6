// The driver's functions for errors, devices and contexts, and the list of live handles.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "api.h"

enum { DEVICES = 2, MULTIPROCESSORS = 4, DEEPEST_STACK = 64, DRIVER_VERSION = 13000 };

typedef struct {
  int architecture, shared_kilobytes, threads; // the last two for each multiprocessor
} model;

static const model models[] = {
    {75, 64, 1024},  {80, 164, 2048},  {86, 100, 1536},  {87, 164, 1536},  {89, 100, 1536},
    {90, 228, 2048}, {100, 228, 2048}, {103, 228, 2048}, {120, 100, 1536}, {121, 100, 1536},
};

struct CUctx_st {
  int references;
  unsigned long long id; // a new one each time that it is made
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const model *chosen; // null until cuInit
static struct CUctx_st contexts[DEVICES];
static object *objects;
static _Thread_local nf_cu_context stack[DEEPEST_STACK];
static _Thread_local int depth;

int lock_library(void) { return pthread_mutex_lock(&lock); }

void unlock_library(const int *held) {
  (void)held;
  pthread_mutex_unlock(&lock);
}

// ---- Handles

void *new_object(size_t size, object_kind kind, int device, void (*finish)(object *)) {
  static uint64_t serial;
  object *it = allocate_zeroed(size);
  *it = (object){objects, kind, device, ++serial, finish};
  return objects = it;
}

void destroy_object(object *it) {
  object **link = &objects;
  while (*link != it) link = &(*link)->next;
  *link = it->next;
  if (it->finish) it->finish(it);
  free(it);
}

object *live_objects(void) { return objects; }

static const char *const kind_names[] = {"module", "function", "stream",
                                         "event",  "graph",    "executable graph"};

int check_handle(const void *handle, object_kind kind) {
  for (const object *it = objects; it; it = it->next)
    if (it == handle && it->kind == kind) return NF_CU_SUCCESS;
  return FAIL(INVALID_HANDLE, "%p is not a live %s", handle, kind_names[kind]);
}

int check_current(const void *handle, object_kind kind) {
  int device;
  TRY(current_device(&device));
  TRY(check_handle(handle, kind));
  int owner = ((const object *)handle)->device;
  if (owner == device) return NF_CU_SUCCESS;
  return FAIL(INVALID_HANDLE, "the %s belongs to device %d, and the current context to device %d",
              kind_names[kind], owner, device);
}

// ---- Errors

int cuGetErrorName(nf_cu_enum result, const char **name) {
  switch (result) {
#define CASE(constant, value)                                                                      \
  case value: *name = "CUDA_" #constant; return NF_CU_SUCCESS;
    NF_CU_RESULTS(CASE)
    NF_STANDIN_RESULTS(CASE)
#undef CASE
  default: *name = NULL; return NF_CU_ERROR_INVALID_VALUE;
  }
}

int cuGetErrorString(nf_cu_enum result, const char **text) {
  TRY(cuGetErrorName(result, text));
  if (result != NF_CU_SUCCESS && (int)result == failure_result()) *text = failure_message();
  return NF_CU_SUCCESS;
}

// ---- Devices

int cuInit(unsigned flags) {
  LOCKED;
  if (flags) return FAIL(INVALID_VALUE, "cuInit takes no flags");
  const char *named = getenv("NF_STANDIN_ARCH");
  long architecture = named && *named ? strtol(named, NULL, 10) : 90;
  for (size_t i = 0; i < COUNT(models) && !chosen; i++)
    if (models[i].architecture == architecture) chosen = &models[i];
  if (chosen) return NF_CU_SUCCESS;
  return FAIL(INVALID_DEVICE, "NF_STANDIN_ARCH must be an architecture such as 80 or 120");
}

int cuDriverGetVersion(int *version) {
  *version = DRIVER_VERSION;
  return NF_CU_SUCCESS;
}

static int check_started(void) {
  return chosen ? NF_CU_SUCCESS : FAIL(NOT_INITIALIZED, "cuInit has not been called");
}

static int check_device(int device) {
  TRY(check_started());
  if (device >= 0 && device < DEVICES) return NF_CU_SUCCESS;
  return FAIL(INVALID_DEVICE, "there is no device %d", device);
}

int device_architecture(void) { return chosen->architecture; }

// From sm_80, a kilobyte of each block's share is reserved.
uint32_t shared_limit_with_opt_in(void) {
  return (uint32_t)(chosen->shared_kilobytes - (chosen->architecture >= 80)) * 1024;
}

int cuDeviceGetCount(int *count) {
  LOCKED;
  TRY(check_started());
  *count = DEVICES;
  return NF_CU_SUCCESS;
}

int cuDeviceGet(int *device, int ordinal) {
  LOCKED;
  TRY(check_device(ordinal));
  *device = ordinal;
  return NF_CU_SUCCESS;
}

int cuDeviceGetName(char *name, int size, int device) {
  LOCKED;
  TRY(check_device(device));
  if (size <= 0) return FAIL(INVALID_VALUE, "there is no room for the name");
  snprintf(name, (size_t)size, "normforge stand-in for sm_%d", chosen->architecture);
  return NF_CU_SUCCESS;
}

static int attribute_of_device(nf_cu_enum attribute) {
  switch (attribute) {
  case NF_CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return MOST_THREADS;
  case NF_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return DEFAULT_SHARED_LIMIT;
  case NF_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return MULTIPROCESSORS;
  case NF_CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 1 << 20;
  case NF_CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return chosen->threads;
  case NF_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return chosen->architecture / 10;
  case NF_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return chosen->architecture % 10;
  case NF_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
    return chosen->shared_kilobytes * 1024;
  case NF_CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return 65536;
  case NF_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    return (int)shared_limit_with_opt_in();
  default: return -1;
  }
}

int cuDeviceGetAttribute(int *value, nf_cu_enum attribute, int device) {
  LOCKED;
  TRY(check_device(device));
  *value = attribute_of_device(attribute);
  return *value >= 0 ? NF_CU_SUCCESS
                     : FAIL(INVALID_VALUE, "unknown device attribute %u", attribute);
}

// ---- Contexts. There are only the primary ones.

nf_cu_context context_of(int device) { return &contexts[device]; }

int current_device(int *device) {
  TRY(check_started());
  if (!depth) return FAIL(INVALID_CONTEXT, "this thread has no current context");
  if (!stack[depth - 1]->references)
    return FAIL(INVALID_CONTEXT, "the current context was released");
  *device = (int)(stack[depth - 1] - contexts);
  return NF_CU_SUCCESS;
}

int cuDevicePrimaryCtxRetain(nf_cu_context *context, int device) {
  LOCKED;
  TRY(check_device(device));
  *context = context_of(device);
  static unsigned long long last_id;
  if (!contexts[device].references++) contexts[device].id = ++last_id;
  return NF_CU_SUCCESS;
}

static object *object_of(int device) {
  object *it = objects;
  while (it && (it->device != device || it->kind == FUNCTION)) it = it->next;
  return it;
}

// The last release destroys everything in the context.
int cuDevicePrimaryCtxRelease_v2(int device) {
  LOCKED;
  TRY(check_device(device));
  if (!contexts[device].references) return FAIL(INVALID_CONTEXT, "the context is not retained");
  if (--contexts[device].references) return NF_CU_SUCCESS;
  for (object *it; (it = object_of(device));) destroy_object(it);
  free_allocations_of(device);
  return NF_CU_SUCCESS;
}

int cuCtxGetId(nf_cu_context context, unsigned long long *id) {
  LOCKED;
  if (!context || !context->references) return FAIL(INVALID_CONTEXT, "the context was released");
  *id = context->id;
  return NF_CU_SUCCESS;
}

int cuCtxGetCurrent(nf_cu_context *context) {
  LOCKED;
  TRY(check_started());
  *context = depth ? stack[depth - 1] : NULL;
  return NF_CU_SUCCESS;
}

int cuCtxPushCurrent_v2(nf_cu_context context) {
  LOCKED;
  int device = 0;
  while (device < DEVICES && context != &contexts[device]) device++;
  if (device == DEVICES || !context->references)
    return FAIL(INVALID_CONTEXT, "%p is not a retained context", (void *)context);
  if (depth == DEEPEST_STACK) return FAIL(INVALID_VALUE, "contexts are pushed and never popped");
  stack[depth++] = context;
  return NF_CU_SUCCESS;
}

int cuCtxPopCurrent_v2(nf_cu_context *context) {
  if (!depth) return FAIL(INVALID_CONTEXT, "this thread has no current context");
  depth--;
  if (context) *context = stack[depth];
  return NF_CU_SUCCESS;
}
