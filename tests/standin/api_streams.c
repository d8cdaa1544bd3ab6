// The driver's functions for streams, capture, graphs and events. Work that is not captured runs
// at once, and no time is measured.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "api.h"

typedef struct {
  object base;
  task *tasks;
  size_t task_count;
} task_list;

struct CUgraph_st {
  task_list list;
};

struct CUgraphExec_st {
  task_list list;
};

struct CUstream_st {
  task_list captured;
  bool blocking;
  nf_cu_enum status, mode;
  pthread_t capturer;
};

struct CUevent_st {
  object base;
  bool recorded, captured;
};

static _Thread_local nf_cu_enum thread_mode = NF_CU_STREAM_CAPTURE_MODE_GLOBAL;

static void drop_tasks(object *it) {
  task_list *list = (task_list *)it;
  for (size_t i = 0; i < list->task_count; i++) free(list->tasks[i].launch.parameters);
  free(list->tasks);
  list->tasks = NULL;
  list->task_count = 0;
}

static void append_copy(task_list *list, task work) {
  size_t size = work.launch.parameter_size;
  if (work.function)
    work.launch.parameters = memcpy(allocate_zeroed(size), work.launch.parameters, size);
  APPEND(list->tasks, list->task_count, work);
}

static void *copy_tasks(const task_list *from, object_kind kind) {
  task_list *list = new_object(sizeof *list, kind, from->base.device, drop_tasks);
  for (size_t i = 0; i < from->task_count; i++) append_copy(list, from->tasks[i]);
  return list;
}

static int destroy_handle(void *handle, object_kind kind) {
  LOCKED;
  TRY(check_handle(handle, kind));
  destroy_object(handle);
  return NF_CU_SUCCESS;
}

// ---- What capture forbids

// Null and CU_STREAM_LEGACY. CU_STREAM_PER_THREAD, which is 2, is taken for the same stream.
static bool is_legacy(nf_cu_stream stream) { return (uintptr_t)stream <= 2; }

static bool is_capturing(nf_cu_stream stream) {
  return !is_legacy(stream) && stream->status != NF_CU_STREAM_CAPTURE_STATUS_NONE;
}

static bool forbids_unsafe_calls(nf_cu_stream stream) {
  if (thread_mode == NF_CU_STREAM_CAPTURE_MODE_RELAXED) return false;
  if (pthread_equal(stream->capturer, pthread_self()))
    return stream->mode != NF_CU_STREAM_CAPTURE_MODE_RELAXED;
  return thread_mode == NF_CU_STREAM_CAPTURE_MODE_GLOBAL &&
         stream->mode == NF_CU_STREAM_CAPTURE_MODE_GLOBAL;
}

static bool blocks_legacy_stream(nf_cu_stream stream) {
  int device;
  return stream->blocking && current_device(&device) == NF_CU_SUCCESS &&
         device == stream->captured.base.device;
}

static bool any_capture(bool (*conflicts)(nf_cu_stream), bool invalidate) {
  bool found = false;
  for (object *it = live_objects(); it; it = it->next) {
    if (it->kind != STREAM) continue;
    nf_cu_stream stream = (nf_cu_stream)it;
    if (!is_capturing(stream) || !conflicts(stream)) continue;
    if (invalidate) stream->status = NF_CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    found = true;
  }
  return found;
}

int check_not_capturing(const char *call) {
  if (!any_capture(forbids_unsafe_calls, true)) return NF_CU_SUCCESS;
  return FAIL(STREAM_CAPTURE_UNSUPPORTED, "%s during stream capture", call);
}

static int check_stream(nf_cu_stream stream, bool invalidate) {
  int device;
  if (!is_legacy(stream)) return check_current(stream, STREAM);
  TRY(current_device(&device));
  if (!any_capture(blocks_legacy_stream, invalidate)) return NF_CU_SUCCESS;
  return FAIL(STREAM_CAPTURE_IMPLICIT, "the legacy stream is used while a blocking one captures");
}

int check_synchronous(const char *call) {
  TRY(check_stream(NULL, true));
  return check_not_capturing(call);
}

// Some calls take a stream of any context.
static int check_any_stream(nf_cu_stream stream, bool invalidate) {
  return is_legacy(stream) ? check_stream(stream, invalidate) : check_handle(stream, STREAM);
}

// ---- Streams

static int run_task(const task *work, nf_cu_stream stream) {
  return work->function ? run_kernel(work, stream) : run_copy(work);
}

int submit(const task *work, nf_cu_stream stream) {
  TRY(check_stream(stream, true));
  if (!is_capturing(stream)) return run_task(work, stream);
  if (stream->status == NF_CU_STREAM_CAPTURE_STATUS_INVALIDATED)
    return FAIL(STREAM_CAPTURE_INVALIDATED, "an earlier call invalidated the capture");
  append_copy(&stream->captured, *work);
  return NF_CU_SUCCESS;
}

int cuStreamCreate(nf_cu_stream *stream, unsigned flags) {
  LOCKED;
  int device;
  TRY(current_device(&device));
  *stream = new_object(sizeof **stream, STREAM, device, drop_tasks);
  (*stream)->blocking = !(flags & NF_CU_STREAM_NON_BLOCKING);
  return NF_CU_SUCCESS;
}

int cuStreamDestroy_v2(nf_cu_stream stream) { return destroy_handle(stream, STREAM); }

static int check_runs_at_once(nf_cu_stream stream, const char *call) {
  if (!is_capturing(stream)) return NF_CU_SUCCESS;
  stream->status = NF_CU_STREAM_CAPTURE_STATUS_INVALIDATED;
  return FAIL(STREAM_CAPTURE_UNSUPPORTED, "%s on a capturing stream", call);
}

int cuStreamSynchronize(nf_cu_stream stream) {
  LOCKED;
  TRY(check_any_stream(stream, true));
  TRY(check_runs_at_once(stream, "cuStreamSynchronize"));
  return check_not_capturing("cuStreamSynchronize");
}

// ---- Capture and graphs

int cuMemAllocAsync(nf_cu_pointer *pointer, size_t size, nf_cu_stream stream) {
  LOCKED;
  int device;
  TRY(current_device(&device));
  TRY(check_stream(stream, true));
  if (!size) return FAIL(INVALID_VALUE, "an allocation cannot be empty");
  allocation *memory = new_allocation(size, device);
  if (!memory) return FAIL(OUT_OF_MEMORY, "there is no room for %zu bytes", size);
  memory->awaits_graph = is_capturing(stream);
  *pointer = memory->address;
  return NF_CU_SUCCESS;
}

static int check_mode(nf_cu_enum mode) {
  if (mode <= NF_CU_STREAM_CAPTURE_MODE_RELAXED) return NF_CU_SUCCESS;
  return FAIL(INVALID_VALUE, "unknown capture mode %u", mode);
}

int cuThreadExchangeStreamCaptureMode(nf_cu_enum *mode) {
  TRY(check_mode(*mode));
  nf_cu_enum previous = thread_mode;
  thread_mode = *mode;
  *mode = previous;
  return NF_CU_SUCCESS;
}

int cuStreamIsCapturing(nf_cu_stream stream, nf_cu_enum *status) {
  LOCKED;
  TRY(check_any_stream(stream, false));
  *status = is_legacy(stream) ? NF_CU_STREAM_CAPTURE_STATUS_NONE : stream->status;
  return NF_CU_SUCCESS;
}

int cuStreamBeginCapture_v2(nf_cu_stream stream, nf_cu_enum mode) {
  LOCKED;
  if (is_legacy(stream))
    return FAIL(STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot capture");
  TRY(check_handle(stream, STREAM));
  TRY(check_mode(mode));
  if (is_capturing(stream)) return FAIL(ILLEGAL_STATE, "the stream is already capturing");
  stream->status = NF_CU_STREAM_CAPTURE_STATUS_ACTIVE;
  stream->mode = mode;
  stream->capturer = pthread_self();
  return NF_CU_SUCCESS;
}

int cuStreamEndCapture(nf_cu_stream stream, nf_cu_graph *graph) {
  LOCKED;
  *graph = NULL;
  TRY(check_any_stream(stream, false));
  if (!is_capturing(stream)) return FAIL(ILLEGAL_STATE, "the stream is not capturing");
  if (stream->mode != NF_CU_STREAM_CAPTURE_MODE_RELAXED &&
      !pthread_equal(stream->capturer, pthread_self()))
    return FAIL(STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
  if (stream->status == NF_CU_STREAM_CAPTURE_STATUS_ACTIVE)
    *graph = copy_tasks(&stream->captured, GRAPH);
  drop_tasks(&stream->captured.base);
  stream->status = NF_CU_STREAM_CAPTURE_STATUS_NONE;
  if (*graph) return NF_CU_SUCCESS;
  return FAIL(STREAM_CAPTURE_INVALIDATED, "an earlier call invalidated the capture");
}

int cuGraphInstantiateWithFlags(nf_cu_graph_exec *executable, nf_cu_graph graph,
                                unsigned long long flags) {
  LOCKED;
  TRY(check_current(graph, GRAPH));
  if (flags) return FAIL(INVALID_VALUE, "unknown flags %llx", flags);
  *executable = copy_tasks(&graph->list, EXECUTABLE_GRAPH);
  return NF_CU_SUCCESS;
}

int cuGraphLaunch(nf_cu_graph_exec executable, nf_cu_stream stream) {
  LOCKED;
  TRY(check_current(executable, EXECUTABLE_GRAPH));
  TRY(check_stream(stream, true));
  TRY(check_runs_at_once(stream, "cuGraphLaunch"));
  back_graph_allocations();
  for (size_t i = 0; i < executable->list.task_count; i++)
    TRY(run_task(&executable->list.tasks[i], stream));
  return NF_CU_SUCCESS;
}

int cuGraphExecDestroy(nf_cu_graph_exec executable) {
  return destroy_handle(executable, EXECUTABLE_GRAPH);
}

int cuGraphDestroy(nf_cu_graph graph) { return destroy_handle(graph, GRAPH); }

// ---- Events

int cuEventCreate(nf_cu_event *event, unsigned flags) {
  LOCKED;
  int device;
  TRY(current_device(&device));
  if (flags != NF_CU_EVENT_DEFAULT) return FAIL(INVALID_VALUE, "unknown flags %x", flags);
  *event = new_object(sizeof **event, EVENT, device, NULL);
  return NF_CU_SUCCESS;
}

int cuEventDestroy_v2(nf_cu_event event) { return destroy_handle(event, EVENT); }

int cuEventRecord(nf_cu_event event, nf_cu_stream stream) {
  LOCKED;
  TRY(check_current(event, EVENT));
  TRY(check_stream(stream, true));
  event->recorded = true;
  event->captured = is_capturing(stream);
  return NF_CU_SUCCESS;
}

static int check_event(nf_cu_event event) {
  TRY(check_handle(event, EVENT));
  return event->captured ? FAIL(CAPTURED_EVENT, "the event was recorded in a capture")
                         : NF_CU_SUCCESS;
}

int cuEventSynchronize(nf_cu_event event) {
  LOCKED;
  TRY(check_event(event));
  return check_not_capturing("cuEventSynchronize");
}

int cuEventElapsedTime(float *milliseconds, nf_cu_event start, nf_cu_event end) {
  LOCKED;
  TRY(check_event(start));
  TRY(check_event(end));
  if (!start->recorded || !end->recorded)
    return FAIL(INVALID_HANDLE, "an event was never recorded");
  *milliseconds = 1;
  return NF_CU_SUCCESS;
}
