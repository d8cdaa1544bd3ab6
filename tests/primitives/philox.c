// nf_philox.h against Random123's known answers, and its vector form against its scalar one.
#include NF_ISA_HEADER

#include "nf_kernel.h"
#include "nf_philox.h"
#include "support.h"

TestSuite(philox, .init = require_instruction_set);

enum { MOST = 400, SLACK = 128, UNTOUCHED = 0xa5a5 };

// The philox4x32-10 rows of Random123's tests/kat_vectors.
static const struct {
  uint64_t block, offset, seed;
  uint32_t words[4];
} known[] = {
    {0, 0, 0, {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}},
    {UINT64_MAX, UINT64_MAX, UINT64_MAX, {0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}},
    {0x85a308d3243f6a88,
     0x0370734413198a2e,
     0x299f31d0a4093822,
     {0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}},
};

static uint16_t halfword(const uint32_t *words, int h) {
  return (uint16_t)(words[h / 2] >> 16 * (h % 2));
}

Test(philox, known_answers_at_every_place_in_a_draw) {
  uint16_t out[MOST + SLACK];
  for (int k = 0; k < COUNT(known); k++)
    for (int64_t place = 0; place < MOST / 8; place++) {
      nf_draw(out, MOST, known[k].block - place, known[k].offset, known[k].seed);
      for (int h = 0; h < 8; h++)
        CHECK(out[8 * place + h] == halfword(known[k].words, h), "answer %d, block %d, halfword %d",
              k, (int)place, h);
    }
}

// The other answers' blocks lie beyond the last 64-bit element number.
Test(philox, known_answer_one_at_a_time) {
  for (int h = 0; h < 8; h++) cr_assert_eq(nf_draw_one(h, 0, 0), halfword(known[0].words, h));
}

static void check_draw(int count, uint64_t block) {
  const uint64_t offset = 0x0123456789abcdef, seed = 0xfedcba9876543210;
  uint16_t buffer[1 + MOST + 2 * SLACK], *out = buffer + 1;
  for (int i = 0; i < COUNT(buffer); i++) buffer[i] = UNTOUCHED;
  nf_draw(out, count, block, offset, seed);
  for (int i = 0; i < count; i++)
    CHECK(out[i] == nf_draw_one(8 * block + i, offset, seed), "element %d of %d", i, count);
  for (int i = count + SLACK; i < MOST + 2 * SLACK; i++)
    CHECK(out[i] == UNTOUCHED, "a draw of %d wrote entry %d", count, i);
  CHECK(buffer[0] == UNTOUCHED, "a draw of %d wrote before its buffer", count);
}

Test(philox, every_count) {
  for (int count = 0; count <= MOST; count++) check_draw(count, 12345);
}

Test(philox, the_low_counter_word_carries) {
  for (int before = 0; before <= MOST / 8; before++) {
    check_draw(MOST, (7ull << 32) - before);
    check_draw(MOST, (1ull << 31) - before);
  }
}
