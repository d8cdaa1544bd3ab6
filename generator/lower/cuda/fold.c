#include "fold.h"

static void take(nf_loop_builder *b, const nf_reduction *reduction, const nf_expr *part) {
  nf_accumulate(b->ir, reduction->kind, NF_IN_ONE, EXPR("total"), part);
}

// Takes `batch` copies at a time, all loaded before any is added, while that many are left.
static void take_batches(nf_loop_builder *b, const nf_reduction *reduction, int batch) {
  const char *count = TEXT("%d", batch);
  nf_open(b->ir, (nf_statement){NF_LOOP, .condition = EXPR("left > %d * FOLD_Y", batch - 1),
                                .loop = NF_ROLLED});
  nf_array(b->ir, nf_item_type(reduction->partial), "terms", EXPR("%s", count));
  if (batch > 1) nf_unrolled(b, "i", count);
  if (batch > 1)
    nf_set(b->ir, EXPR("terms[i]"), "=", EXPR("*next"));
  else
    take(b, reduction, EXPR("*next"));
  nf_set(b->ir, EXPR("next"), "+=", EXPR("FOLD_Y * size"));
  if (batch > 1) {
    nf_end(b->ir);
    nf_unrolled(b, "i", count);
    take(b, reduction, EXPR("terms[i]"));
    nf_end(b->ir);
  }
  nf_set(b->ir, EXPR("left"), "-=", EXPR("%d * FOLD_Y", batch));
  nf_end(b->ir);
}

// A thread's share of the copies of one result, which may have a cell for each index of `spare`.
static void take_share(nf_loop_builder *b, const nf_reduction *reduction, nf_axes spare) {
  const nf_buffer *partial = reduction->partial;
  const nf_expr *index = nf_buffer_index(b, partial, (nf_at){0});
  const nf_statement *outer = b->ir->open;
  if (spare) {
    nf_loop(b->ir, NF_ROLLED, "int64_t", "copy", EXPR("threadIdx.y"), EXPR("copies"),
            EXPR("FOLD_Y"));
    nf_loop_over(b, spare, NF_OF_PROBLEM);
    take(b, reduction, EXPR("%s[copy * size + $]", partial->name, index));
    nf_end_within(b->ir, outer);
    return;
  }
  nf_variable(b->ir, TEXT("const %s *", nf_item_type(partial)), "next",
              EXPR("&%s[threadIdx.y * size + $]", partial->name, index));
  nf_variable(b->ir, "int64_t", "left", EXPR("copies - threadIdx.y"));
  take_batches(b, reduction, reduction->kind == NF_MOMENTS ? 4 : 8);
  take_batches(b, reduction, 1);
}

// A total that is no finishing sum takes the place of its first copy; moments do as their
// statistics.
static void store_total(nf_loop_builder *b, const nf_reduction *reduction, nf_axes spare) {
  bool finished = false;
  NF_EACH(finish, b->program->finishes) {
    if (finish->reduction != reduction) continue;
    nf_store_one(b, finish->store, (nf_at){0}, EXPR("<float>total"));
    finished = true;
  }
  if (finished) return;
  // If the spare axis is empty, the results are all 0 and have one place between them.
  nf_if(b->ir, spare ? EXPR("size > 0 || result == 0") : NULL);
  const nf_expr *first = EXPR("%s[$]", reduction->partial->name,
                              nf_buffer_index(b, reduction->partial, (nf_at){.skip = spare}));
  if (reduction->kind == NF_MOMENTS)
    nf_set(b->ir, EXPR("*<nf_statistics *>&$", first), "=",
           nf_statistics_of(b, reduction, EXPR("total")));
  else
    nf_set(b->ir, first, "=", EXPR("total"));
  nf_end(b->ir);
}

// A block takes FOLD_X results. Each of its FOLD_Y lines of threads adds a share of their copies,
// and then the shares meet in pairs.
static void fold(nf_loop_builder *b, const nf_reduction *reduction) {
  const nf_buffer *partial = reduction->partial;
  const char *type = reduction->kind == NF_MOMENTS ? "nf_moments" : "double";
  nf_axes axes = reduction->node->axes, spare = partial->shape.axes & ~axes;
  nf_let(b->ir, "int64_t", "size", nf_partial_size(b, partial->shape.axes));
  nf_let(b->ir, "int64_t", "results", nf_partial_size(b, axes));
  nf_let(b->ir, "int64_t", "copies",
         EXPR("$ * %d", nf_partial_copies(b, partial->shape.axes), partial->shape.fan));
  nf_loop(b->ir, NF_BLOCKS, "int64_t", "first", EXPR("blockIdx.x * <int64_t>FOLD_X"),
          EXPR("results"), EXPR("gridDim.x * <int64_t>FOLD_X"));
  nf_let(b->ir, "int64_t", "result", EXPR("nf_least(first + threadIdx.x, results - 1)"));
  nf_split_index(b, EXPR("result"), axes, false, NF_OF_PROBLEM);
  nf_variable(b->ir, type, "total",
              reduction->kind == NF_MOMENTS ? EXPR("{}") : nf_identity(b, reduction->kind));
  take_share(b, reduction, spare);
  nf_let(b->ir, TEXT("%s *", type), "mine",
         EXPR("<%s *>shares + threadIdx.y * FOLD_X + threadIdx.x", type));
  nf_loop(b->ir, NF_ROLLED, "int", "apart", EXPR("1"), EXPR("FOLD_Y"), EXPR("apart"));
  nf_let(b->ir, "int", "place", EXPR("threadIdx.y & 2 * apart - 1"));
  nf_if(b->ir, EXPR("place == apart"));
  nf_set(b->ir, EXPR("*mine"), "=", EXPR("total"));
  nf_end(b->ir);
  nf_barrier(b);
  nf_if(b->ir, EXPR("place == 0"));
  take(b, reduction, EXPR("mine[apart * FOLD_X]"));
  nf_end(b->ir);
  nf_end(b->ir);
  nf_if(b->ir, EXPR("threadIdx.y == 0 && first + threadIdx.x < results"));
  store_total(b, reduction, spare);
  nf_end(b->ir);
  nf_barrier(b);
  nf_end(b->ir);
}

void nf_build_fold(nf_loop_builder *b) {
  bool moments = false;
  NF_EACH(reduction, b->launch->splits) moments |= (*reduction)->kind == NF_MOMENTS;
  nf_array(b->ir, moments ? "nf_moments" : "double", "shares", EXPR("FOLD_X * FOLD_Y"))->space =
      NF_SHARED_MEMORY;
  NF_EACH(reduction, b->launch->splits) {
    nf_open(b->ir,
            (nf_statement){NF_SCOPE, .comment = TEXT("Fold %s", (*reduction)->partial->name)});
    fold(b, *reduction);
    nf_end(b->ir);
  }
}
