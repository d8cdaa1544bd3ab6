// The seed of a call with dropout, worked out on the host from the state of a GPU's generator.
#include "extension.h"

// The first 64 bits of Philox4x32-10 for a counter whose upper half is zero, first word highest.
static uint64_t philox(uint64_t key, uint64_t counter) {
  uint32_t a = (uint32_t)counter, b = (uint32_t)(counter >> 32), c = 0, d = 0;
  for (uint32_t round = 0; round < 10; round++) {
    uint64_t first = (uint64_t)a * 0xD2511F53, second = (uint64_t)c * 0xCD9E8D57;
    a = (uint32_t)(second >> 32) ^ b ^ ((uint32_t)key + round * 0x9E3779B9);
    b = (uint32_t)second;
    c = (uint32_t)(first >> 32) ^ d ^ ((uint32_t)(key >> 32) + round * 0xBB67AE85);
    d = (uint32_t)first;
  }
  return (uint64_t)a << 32 | b;
}

PyObject *nf_py_seed_at(PyObject *module, PyObject *arguments) {
  (void)module;
  unsigned long long key, offset;
  if (!PyArg_ParseTuple(arguments, "KK", &key, &offset)) return NULL;
  uint64_t seed = philox(key, offset / 4) % INT64_MAX; // an offset counts words, four to a block
  return PyBytes_FromStringAndSize((const char *)&seed, sizeof seed);
}
