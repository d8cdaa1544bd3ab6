// See find.h. The first request for a variant, row bucket and thread count takes the spec's lock,
// reads its tuning record and builds the module if that is new. The answer is kept, so a later
// plan only walks a list.
#include "find.h"

#include <stdlib.h>
#include <string.h>

#include "from_pack.h"
#include "runtime/compile/attempt.h"
#include "runtime/os/interruption.h"
#include "runtime/tune/tuner.h"

typedef struct nf_answer {
  struct nf_answer *next;
  nf_request request; // its rows are the bucket's
  const nf_module *module;
  atomic_bool withdrawn;
  bool provisional; // given untuned during stream capture, and good only for then
} nf_answer;

static bool is_same_variant(const nf_variant *a, const nf_variant *b) {
  return a->direction == b->direction && a->channels == b->channels && a->absent == b->absent &&
         a->accumulate == b->accumulate && a->flexible == b->flexible && a->device == b->device &&
         a->device_index == b->device_index;
}

// ---- Modules, by variant and schedule

// Takes the draft.
static nf_status module_for(nf_jit_kernel *kernel, nf_built *draft, const nf_module **module,
                            nf_error *error) {
  for (const nf_built *has = kernel->modules; has; has = has->next)
    if (is_same_variant(&has->variant, &draft->variant) &&
        memcmp(&has->schedule, &draft->schedule, sizeof has->schedule) == 0) {
      nf_module_release(draft);
      *module = has->module;
      return NF_OK;
    }
  nf_status status = nf_module_build(draft, &kernel->spec->builder, error);
  if (status) {
    nf_module_release(draft);
    return status;
  }
  draft->next = kernel->modules;
  kernel->modules = draft;
  *module = draft->module;
  return NF_OK;
}

// ---- Tuned modules

typedef struct {
  const nf_cache *cache;
  const nf_built *draft;
  const nf_request *request;
  const char *schedule; // null if there is no record
} record_query;

static void query_record(nf_arena *arena, void *data) {
  record_query *query = data;
  nf_record record;
  if (nf_record_for(arena, query->cache, query->draft, query->request, &record))
    query->schedule = record.schedule;
}

static const char *recorded_schedule(nf_spec *spec, const nf_built *draft,
                                     const nf_request *request) {
  record_query query = {&spec->builder.cache, draft, request};
  nf_error trouble;
  if (!nf_attempt(draft->arena, query_record, &query, NF_ERROR_SYSTEM, &trouble))
    return query.schedule;
  nf_builder_warn(&spec->builder, &trouble, "no tuning record is used");
  return "";
}

static bool is_capturing(const nf_spec *spec, const nf_variant *variant) {
  return variant->device == NF_CUDA && spec->is_capturing &&
         spec->is_capturing(spec->capture_data, variant->device_index);
}

static void tune_on_first_call(nf_jit_kernel *kernel, nf_answer *answer,
                               const nf_request *request) {
  nf_spec *spec = kernel->spec;
  if (spec->tuning.seconds <= 0 || !spec->builder.may_compile || !request->rows ||
      !request->variant.channels)
    return;
  if ((answer->provisional = is_capturing(spec, &request->variant))) return;
  nf_error trouble;
  nf_status status =
      request->variant.device == NF_CUDA && !spec->is_capturing
          ? NF_REPORT(&trouble, NF_ERROR_ARGUMENT,
                      "tuning a GPU plan on first call needs nf_jit_options.is_capturing")
          : nf_run_tuner(&kernel->source, request, &spec->builder, &spec->tuning, NULL,
                         &(nf_tune_result){0}, &trouble);
  if (status) nf_builder_warn(&spec->builder, &trouble, "the kernel is not tuned");
}

// Whatever goes wrong here, the default schedule still serves.
static bool find_tuned(nf_jit_kernel *kernel, nf_answer *answer, const nf_request *request,
                       const nf_built *usual) {
  nf_spec *spec = kernel->spec;
  if (*spec->schedule || request->variant.flexible) return false;
  const char *schedule = recorded_schedule(spec, usual, request);
  if (!schedule && spec->tuning.seconds > 0) {
    tune_on_first_call(kernel, answer, request);
    schedule = recorded_schedule(spec, usual, request);
  }
  if (!schedule || !*schedule) return false;
  nf_built *draft;
  nf_error trouble;
  if (!nf_module_draft(&draft, &kernel->source, request->variant, schedule, &trouble) &&
      !module_for(kernel, draft, &answer->module, &trouble))
    return true;
  nf_builder_warn(&spec->builder, &trouble, "the default schedule replaces the tuned one");
  return false;
}

// ---- Packed modules

// A spec that is given a schedule wants that one, so it has no use for packs.
static nf_status find_packed(const nf_jit_kernel *kernel, const nf_request *request,
                             nf_packed_grade grade, const nf_module **module, nf_error *error) {
  const nf_spec *spec = kernel->spec;
  if (!spec->packs || *spec->schedule) return NF_ERROR_NOT_FOUND;
  return nf_packed_module_for(spec->packs, &kernel->source, request, grade, module, error);
}

// Damage to a pack is never passed over.
static bool settles(nf_status packed) { return packed == NF_OK || packed == NF_ERROR_ARGUMENT; }

// `error` says why no module could be built.
static nf_status fall_back(nf_jit_kernel *kernel, nf_answer *answer, const nf_request *request,
                           nf_status status, nf_error *error) {
  if (status != NF_ERROR_NOT_FOUND && status != NF_ERROR_COMPILE && status != NF_ERROR_UNSUPPORTED)
    return status;
  nf_builder *builder = &kernel->spec->builder;
  nf_error unbuilt = *error, unpacked = {""};
  if (!find_packed(kernel, request, NF_PACKED_GENERAL, &answer->module, &unpacked)) {
    if (builder->may_compile)
      nf_builder_warn(builder, &unbuilt, "a pack's code serves, and may be slower");
    return NF_OK;
  }
  if (!find_packed(kernel, request, NF_PACKED_OUTDATED, &answer->module, &(nf_error){""})) {
    nf_builder_warn(builder, &unbuilt,
                    "a pack of release 0.1.0 serves, whose % and // lose digits. Export it again");
    return NF_OK;
  }
  if (*unpacked.message) {
    *error = unpacked;
    nf_extend(error, ".\nNor can it be compiled: %s", unbuilt.message);
  }
  return status;
}

// ---- Answers, by request

// The sources of modules, in order of preference. `error` is not null.
static nf_status choose_module(nf_jit_kernel *kernel, nf_answer *answer, const nf_request *request,
                               nf_error *error) {
  if (kernel->spec->confined)
    return find_packed(kernel, request, NF_PACKED_GENERAL, &answer->module, error);
  nf_status status = find_packed(kernel, request, NF_PACKED_TUNED, &answer->module, error);
  if (settles(status)) return status;
  nf_built *usual = NULL;
  nf_status drafted =
      nf_module_draft(&usual, &kernel->source, request->variant, kernel->spec->schedule, error);
  if (!drafted && find_tuned(kernel, answer, request, usual)) {
    nf_module_release(usual);
    return NF_OK;
  }
  nf_error reason;
  status = find_packed(kernel, request, NF_PACKED_SPECIALISED, &answer->module, &reason);
  if (settles(status)) {
    if (!drafted) nf_module_release(usual);
    return status ? NF_REPORT(error, status, "%s", reason.message) : NF_OK;
  }
  status = drafted ? drafted : module_for(kernel, usual, &answer->module, error);
  return fall_back(kernel, answer, request, status, error);
}

// An empty problem is never tuned, so it must not answer for the smallest bucket.
static int64_t bucket_of(const nf_request *request) {
  return request->rows ? nf_bucket_of(request->rows) : 0;
}

static bool answers(const nf_answer *answer, const nf_request *request, int64_t bucket) {
  return answer->request.rows == bucket && answer->request.threads == request->threads &&
         is_same_variant(&answer->request.variant, &request->variant);
}

static const nf_module *look_up(nf_jit_kernel *kernel, const nf_request *request) {
  int64_t bucket = bucket_of(request);
  for (const nf_answer *answer = kernel->answers; answer; answer = answer->next)
    if (answers(answer, request, bucket) && !answer->withdrawn &&
        (!answer->provisional || is_capturing(kernel->spec, &request->variant)))
      return answer->module;
  return NULL;
}

static nf_status add_answer(nf_jit_kernel *kernel, const nf_request *request,
                            const nf_module **module, nf_error *error) {
  nf_answer *answer = calloc(1, sizeof *answer);
  if (!answer) return NF_NO_MEMORY(error);
  nf_error reason = {""};
  nf_status status = choose_module(kernel, answer, request, &reason);
  if (nf_interrupted()) status = NF_INTERRUPTED(&reason); // it may have settled for second best
  if (status) {
    free(answer);
    return NF_REPORT(error, status, "%s", reason.message);
  }
  answer->request = (nf_request){request->variant, bucket_of(request), request->threads};
  answer->next = kernel->answers;
  kernel->answers = answer;
  *module = answer->module;
  return NF_OK;
}

static bool has_width(nf_jit_kernel *kernel, int64_t channels) {
  for (int i = 0, count = kernel->width_count; i < count; i++)
    if (kernel->widths[i] == channels) return true;
  return !channels;
}

// Each width costs a compile and some mappings, and a program may meet new ones without end.
static void limit_width(nf_jit_kernel *kernel, nf_variant *variant) {
  if (kernel->width_count == NF_MAX_WIDTHS && !has_width(kernel, variant->channels))
    variant->channels = 0;
}

nf_status nf_jit_find(nf_kernel *base, const nf_request *given, const nf_module **module,
                      nf_error *error) {
  nf_jit_kernel *kernel = (nf_jit_kernel *)base;
  nf_request request = *given;
  nf_status status = NF_OK;
  limit_width(kernel, &request.variant);
  if ((*module = look_up(kernel, &request))) return status;
  nf_limits limits = nf_limits_of(kernel->source.definition);
  if (nf_check_limits(base->signature, &limits, given, error)) return NF_ERROR_ARGUMENT;
  if (!nf_lock_take_unless(&kernel->spec->building, nf_interrupted)) return NF_INTERRUPTED(error);
  limit_width(kernel, &request.variant); // another thread may have taken the last place
  if (!has_width(kernel, request.variant.channels)) {
    kernel->widths[kernel->width_count] = request.variant.channels;
    kernel->width_count++;
  }
  if (!(*module = look_up(kernel, &request))) status = add_answer(kernel, &request, module, error);
  nf_lock_release(&kernel->spec->building);
  return status;
}

void nf_jit_reconsider(nf_jit_kernel *kernel, const nf_request *request) {
  nf_lock_take(&kernel->spec->building);
  for (nf_answer *answer = kernel->answers; answer; answer = answer->next)
    if (answers(answer, request, bucket_of(request))) answer->withdrawn = true;
  nf_lock_release(&kernel->spec->building);
}

void nf_jit_release(nf_jit_kernel *kernel) {
  for (nf_built *built = kernel->modules, *next; built; built = next) {
    next = built->next;
    nf_module_release(built);
  }
  for (nf_answer *answer = kernel->answers, *next; answer; answer = next) {
    next = answer->next;
    free(answer);
  }
}
