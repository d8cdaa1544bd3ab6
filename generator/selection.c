#include "selection.h"

#include "generator/graph/dtype.h"
#include "generator/print/emit.h"
#include "generator/print/template.h"

typedef struct {
  nf_dtype dtype;
  const nf_target *target;
  const char *symbol;
} request;

static void push_model(lua_State *L, const void *subject) {
  static const char *const infinities[] = {
      [NF_F32] = "0x7f800000", [NF_F16] = "0x7c00", [NF_BF16] = "0x7f80"};
  const request *wanted = subject;
  lua_newtable(L);
  nf_set_text(L, "symbol", wanted->symbol);
  nf_set_text(L, "target", wanted->target->name);
  nf_set_text(L, "dtype", nf_dtype_name(wanted->dtype));
  nf_set_text(L, "infinity", infinities[wanted->dtype]);
  nf_set_integer(L, "bits", INT64_C(8) * nf_dtype_bytes(wanted->dtype));
}

const char *nf_selection_symbol(nf_arena *arena, nf_dtype dtype, const nf_target *target) {
  return nf_format(arena, "select_%s_%s", nf_dtype_name(dtype), target->name);
}

const char *nf_emit_selection(nf_arena *arena, nf_dtype dtype, const nf_target *target) {
  request wanted = {dtype, target, nf_selection_symbol(arena, dtype, target)};
  const char *name = target->device == NF_CUDA ? "select.cu.in" : "select.c.in";
  return nf_expand_includes(arena, nf_render(arena, name, push_model, &wanted), &(nf_names){0});
}
