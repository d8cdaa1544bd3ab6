#include "prefetch.h"

enum { CACHE_LINE = 64, SHARES = 8 };

// What a launch does, and one of its passes.
typedef struct {
  nf_slot_list readers, next_tiles;
  const nf_expr *reading; // the condition on which readers run
  int lead;               // their start, in tiles
  int share;              // the pass's part in driving them
} choice;

static const nf_expr *is_far(const nf_loop_builder *b, bool in_memory) {
  return EXPR(in_memory ? "geometry->distance == NF_IN_MEMORY"
                        : "geometry->distance != NF_IN_CORE");
}

static choice choose(const nf_loop_builder *b, const nf_pass *pass) {
  const nf_schedule *schedule = &b->program->schedule;
  nf_slot_list inputs = {0};
  const nf_pass *last = NULL;
  int passes = 0, total = 0, before = -1;
  NF_EACH(each, b->launch->passes) {
    if ((*each)->domain != b->full) continue;
    if (*each == pass) before = total;
    nf_add_streams(b, last = *each, &inputs);
    passes++, total += last->cost;
  }
  choice chosen = {0};
  if (!schedule->prefetch || b->lanes == 1 || !total) return chosen;
  bool by_tiles = passes > 1 && (!b->channels_last || schedule->fetch != NF_FETCH_READER);
  if (by_tiles && pass == last) chosen.next_tiles = inputs;
  if (!b->channels_last || (by_tiles && schedule->fetch == NF_FETCH_TILES)) return chosen;
  chosen.readers = inputs;
  chosen.reading = is_far(b, schedule->fetch != NF_FETCH_READER);
  chosen.lead = passes > 1 ? schedule->prefetch : 0;
  if (pass && before >= 0 && inputs.count)
    chosen.share = (SHARES * (before + pass->cost) + total / 2) / total -
                   (SHARES * before + total / 2) / total;
  return chosen;
}

static int bytes_of(const nf_loop_builder *b, int slot) {
  return nf_dtype_bytes(b->slots[slot].dtype);
}

// ---- Readers

void nf_start_readers(nf_loop_builder *b) {
  choice chosen = choose(b, NULL);
  NF_EACH(slot, chosen.readers) {
    const char *reader = TEXT("%s_reader", b->slots[*slot].name);
    const nf_expr *step = nf_stride(b, *slot, NF_POSITIONS);
    nf_variable(b->ir, "nf_reader", reader, EXPR("{0}"));
    nf_if(b->ir, EXPR("$ && $", chosen.reading, nf_given(b, *slot)));
    nf_set(b->ir, EXPR("%s", reader), "=",
           EXPR("nf_reader_at($ + sample * $ + chunk.first[NF_POSITION] * $, $, $, %d * TILE, %d)",
                nf_tensor(b, *slot), nf_stride(b, *slot, NF_SAMPLES), step,
                nf_count(b, b->channel, NF_OF_PROBLEM), step, chosen.lead, bytes_of(b, *slot)));
    nf_end(b->ir);
  }
}

bool nf_drives_readers(const nf_loop_builder *b, const nf_pass *pass) {
  return choose(b, pass).share > 0;
}

void nf_drive_readers(nf_loop_builder *b, const nf_pass *pass, const nf_expr *elements) {
  choice chosen = choose(b, pass);
  if (!chosen.share) return;
  NF_EACH(slot, chosen.readers) {
    nf_if(b->ir, EXPR("$ && $", chosen.reading, nf_given(b, *slot)));
    nf_do(b->ir, EXPR("nf_read_ahead(&%s_reader, $ * %d)", b->slots[*slot].name, elements,
                      chosen.share * bytes_of(b, *slot)));
    nf_end(b->ir);
  }
}

// ---- The next tile

void nf_point_at_next_tile(nf_loop_builder *b, const nf_nest *nest) {
  choice chosen = choose(b, nest->pass);
  nf_let(b->ir, "int", "fetches", is_far(b, b->channels_last))->movable = true;
  NF_EACH(slot, chosen.next_tiles)
    nf_let(b->ir, "uintptr_t", TEXT("%s_next", b->slots[*slot].name),
           EXPR("<uintptr_t>($ + $) + %d * TILE * $", nf_tensor(b, *slot),
                nf_offset(b, *slot, (nf_at){nest->at.flat, b->run}),
                b->program->schedule.prefetch * bytes_of(b, *slot),
                nf_stride(b, *slot, NF_POSITIONS)));
}

void nf_fetch_next_tile(nf_loop_builder *b, const nf_pass *pass, const nf_expr *index,
                        int vectors) {
  choice chosen = choose(b, pass);
  nf_if(b->ir, EXPR("fetches"));
  NF_EACH(slot, chosen.next_tiles)
    for (int bytes = bytes_of(b, *slot), at = 0; at < vectors * b->lanes * bytes;
         at += CACHE_LINE) {
      nf_if(b->ir, nf_given(b, *slot));
      nf_add(b->ir,
             (nf_statement){NF_PREFETCH, .value = EXPR("%s_next + $ * %d + %d",
                                                       b->slots[*slot].name, index, bytes, at)});
      nf_end(b->ir);
    }
  nf_end(b->ir);
}
