// What the files that implement the driver's functions share: the lock, handles and contexts.
#ifndef NF_STANDIN_API_H
#define NF_STANDIN_API_H

#include "machine.h"

#define EXPORTED __attribute__((visibility("default")))
#define DECLARE(name, version, ...) EXPORTED int cu##name##version(__VA_ARGS__);
NF_CU_FUNCTIONS(DECLARE)
#undef DECLARE

// The runtime does not call this, but the programs that use it do.
EXPORTED int cuMemAllocAsync(nf_cu_pointer *pointer, size_t size, nf_cu_stream stream);

// Holds the library's one lock until the function returns.
#define LOCKED __attribute__((cleanup(unlock_library), unused)) int held = lock_library()
int lock_library(void);
void unlock_library(const int *held);

#define TRY(call)                                                                                  \
  do {                                                                                             \
    int tried = (call);                                                                            \
    if (tried != NF_CU_SUCCESS) return tried;                                                      \
  } while (0)

enum { DEFAULT_SHARED_LIMIT = 48 * 1024 };

typedef enum { MODULE, FUNCTION, STREAM, EVENT, GRAPH, EXECUTABLE_GRAPH } object_kind;

// The start of everything that a handle points to.
typedef struct object {
  struct object *next;
  object_kind kind;
  int device;
  uint64_t serial;                   // tells it from a later object at the same address
  void (*finish)(struct object *it); // frees what it owns; may be null
} object;

struct CUfunc_st {
  object base;
  const kernel *kernel;
  uint32_t dynamic_limit;
};

// api_devices.c
int current_device(int *device);
nf_cu_context context_of(int device);
int device_architecture(void);
uint32_t shared_limit_with_opt_in(void);
void *new_object(size_t size, object_kind kind, int device, void (*finish)(object *));
void destroy_object(object *it);
object *live_objects(void);
int check_handle(const void *handle, object_kind kind);
// Also checks that the object belongs to the current context.
int check_current(const void *handle, object_kind kind);

// A launch or a copy, which a stream runs or records.
typedef struct {
  nf_cu_function function; // null in a copy
  uint64_t function_serial;
  launch launch;
  nf_cu_pointer to, from;
  size_t size;
} task;

// api_streams.c
int submit(const task *work, nf_cu_stream stream);
// For calls that a capture would miss. `call` names it in the message.
int check_not_capturing(const char *call);
// For calls that also wait on the legacy stream.
int check_synchronous(const char *call);

// api_modules.c
int run_kernel(const task *work, nf_cu_stream stream);

// api_memory.c
int run_copy(const task *work);

#endif
