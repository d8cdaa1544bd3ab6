// See copy_kernel.h.
#include "copy_kernel.h"

#include "runtime/os/error.h"
#include "runtime/tune/timing.h"

enum { THREADS = 256, VECTOR_BYTES = 16, CALLS = 50, ROUNDS = 9, PATTERN = 0x3c };

// Each thread copies one vector.
static const char code[] =
    ".version 7.0\n"
    ".target sm_75\n"
    ".address_size 64\n"
    ".visible .entry copy(.param .u64 to, .param .u64 from, .param .u64 bytes) {\n"
    "  .reg .pred %p<1>;\n"
    "  .reg .b32 %r<8>;\n"
    "  .reg .b64 %rd<4>;\n"
    "  ld.param.u64 %rd0, [to];\n"
    "  ld.param.u64 %rd1, [from];\n"
    "  ld.param.u64 %rd2, [bytes];\n"
    "  mov.u32 %r0, %ctaid.x;\n"
    "  mov.u32 %r1, %ntid.x;\n"
    "  mov.u32 %r2, %tid.x;\n"
    "  mad.lo.s32 %r3, %r0, %r1, %r2;\n"
    "  mul.wide.u32 %rd3, %r3, 16;\n"
    "  setp.ge.u64 %p0, %rd3, %rd2;\n"
    "  @%p0 bra done;\n"
    "  add.s64 %rd0, %rd0, %rd3;\n"
    "  add.s64 %rd1, %rd1, %rd3;\n"
    "  ld.global.v4.u32 {%r4, %r5, %r6, %r7}, [%rd1];\n"
    "  st.global.v4.u32 [%rd0], {%r4, %r5, %r6, %r7};\n"
    "done:\n"
    "  ret;\n"
    "}\n";

// Its functions give a result of the driver.
typedef struct {
  const nf_driver *driver;
  size_t bytes;
  int calls; // in the graph
  nf_cu_module module;
  nf_cu_pointer to, from;
  nf_cu_stream stream;
  nf_cu_event start, end;
  nf_cu_graph_exec graph;
} copier;

static int prepare(copier *c) {
  const nf_driver *driver = c->driver;
  int result = driver->ModuleLoadData(&c->module, code);
  if (!result) result = driver->MemAlloc(&c->to, c->bytes);
  if (!result) result = driver->MemAlloc(&c->from, c->bytes);
  if (!result) result = driver->MemsetD8(c->to, 0, c->bytes);
  if (!result) result = driver->MemsetD8(c->from, PATTERN, c->bytes);
  if (!result) result = driver->StreamSynchronize(NULL);
  if (!result) result = driver->StreamCreate(&c->stream, NF_CU_STREAM_NON_BLOCKING);
  if (!result) result = driver->EventCreate(&c->start, NF_CU_EVENT_DEFAULT);
  return result ? result : driver->EventCreate(&c->end, NF_CU_EVENT_DEFAULT);
}

static int capture(copier *c) {
  const nf_driver *driver = c->driver;
  unsigned blocks = (unsigned)((c->bytes / VECTOR_BYTES + THREADS - 1) / THREADS);
  nf_cu_function function;
  int result = driver->ModuleGetFunction(&function, c->module, "copy");
  if (!result)
    result = driver->StreamBeginCapture(c->stream, NF_CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  if (result) return result;
  for (int call = 0; !result && call < c->calls; call++)
    result = driver->LaunchKernel(function, blocks, 1, 1, THREADS, 1, 1, 0, c->stream,
                                  (void *[]){&c->to, &c->from, &c->bytes}, NULL);
  nf_cu_graph graph = NULL;
  int ended = driver->StreamEndCapture(c->stream, &graph);
  if (!result) result = ended ? ended : driver->GraphInstantiateWithFlags(&c->graph, graph, 0);
  if (graph) driver->GraphDestroy(graph);
  return result;
}

// The launch before the first event keeps the GPU busy while the host queues the timed one.
static int measure(const copier *c, double *seconds) {
  const nf_driver *driver = c->driver;
  float milliseconds = 0;
  int result = driver->GraphLaunch(c->graph, c->stream);
  if (!result) result = driver->EventRecord(c->start, c->stream);
  if (!result) result = driver->GraphLaunch(c->graph, c->stream);
  if (!result) result = driver->EventRecord(c->end, c->stream);
  if (!result) result = driver->EventSynchronize(c->end);
  if (!result) result = driver->EventElapsedTime(&milliseconds, c->start, c->end);
  *seconds = milliseconds * 1e-3 / c->calls;
  return result;
}

static void release(const copier *c) {
  const nf_driver *driver = c->driver;
  if (c->graph) driver->GraphExecDestroy(c->graph);
  if (c->end) driver->EventDestroy(c->end);
  if (c->start) driver->EventDestroy(c->start);
  if (c->stream) driver->StreamDestroy(c->stream);
  if (c->from) driver->MemFree(c->from);
  if (c->to) driver->MemFree(c->to);
  if (c->module) driver->ModuleUnload(c->module);
}

nf_status time_copy_kernel(const nf_gpu *gpu, double moved_bytes, double *seconds,
                           nf_error *error) {
  bool pushed;
  nf_status status = nf_gpu_enter(gpu, &pushed, error);
  if (status) return status;
  copier c = {gpu->driver, ((size_t)moved_bytes / 2 / VECTOR_BYTES + 1) * VECTOR_BYTES,
              gpu->simulated ? 1 : CALLS};
  double times[ROUNDS] = {0};
  unsigned char last = 0;
  int result = prepare(&c);
  if (!result) result = capture(&c);
  for (int round = 0; !result && round < ROUNDS; round++) result = measure(&c, &times[round]);
  if (!result) result = c.driver->MemcpyDtoH(&last, c.to + c.bytes - 1, 1);
  release(&c);
  nf_gpu_leave(gpu, pushed);
  *seconds = nf_median(times, ROUNDS);
  if (!result && last != PATTERN)
    return NF_REPORT(error, NF_ERROR_SYSTEM, "the copy kernel did not reach the end");
  return nf_gpu_status(gpu, result, "timing the copy kernel", error);
}
