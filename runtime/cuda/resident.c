// See resident.h. The list only grows, so it takes no lock. Threads that race each load a copy.
#include "resident.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "runtime/os/error.h"

typedef struct resident {
  struct resident *next;
  XXH128_hash_t key;
  nf_cu_context context;
  unsigned long long context_id;
  nf_cu_function functions[2][NF_MAX_PHASES];
} resident;

static void mix(XXH128_hash_t *key, const void *bytes, size_t size) {
  XXH128_hash_t pair[] = {*key, XXH3_128bits(bytes, size)};
  *key = XXH3_128bits(pair, sizeof pair);
}

// The CUBIN is made from the PTX. A function's limit of shared memory is set when it is loaded.
static XXH128_hash_t key_of(const nf_gpu_module *loaded, const char *ptx) {
  XXH128_hash_t key = XXH3_128bits(ptx, strlen(ptx));
  mix(&key, &loaded->gpu.index, sizeof loaded->gpu.index);
  mix(&key, &loaded->module.vector, sizeof loaded->module.vector);
  for (int i = 0; i < loaded->module.phase_count; i++) {
    const nf_phase *phase = &loaded->module.phases[i];
    mix(&key, phase->kernel, strlen(phase->kernel));
    mix(&key, &phase->shared_bytes, sizeof phase->shared_bytes);
  }
  return key;
}

// cudaDeviceReset destroys the code, and the context keeps its handle but not its id.
static bool is_alive(const resident *code, const nf_driver *driver) {
  unsigned long long id;
  return driver->CtxGetId(code->context, &id) == NF_CU_SUCCESS && id == code->context_id;
}

nf_status nf_gpu_load_resident(nf_gpu_module *loaded, const void *cubin, const char *ptx,
                               nf_error *error) {
  static _Atomic(resident *) residents;
  nf_gpu *gpu = &loaded->gpu;
  XXH128_hash_t key = key_of(loaded, ptx);
  for (const resident *code = residents; code; code = code->next) {
    if (!XXH128_isEqual(code->key, key) || !is_alive(code, gpu->driver)) continue;
    gpu->context = code->context;
    memcpy(loaded->functions, code->functions, sizeof code->functions);
    return NF_OK;
  }
  resident *added = malloc(sizeof *added);
  if (!added) return NF_NO_MEMORY(error);
  nf_status status = nf_gpu_load(loaded, cubin, ptx, error);
  *added = (resident){residents, key, gpu->context};
  if (status || gpu->driver->CtxGetId(gpu->context, &added->context_id) != NF_CU_SUCCESS) {
    free(added);
    return status;
  }
  memcpy(added->functions, loaded->functions, sizeof added->functions);
  while (!atomic_compare_exchange_weak(&residents, &added->next, added)) continue;
  return NF_OK;
}
