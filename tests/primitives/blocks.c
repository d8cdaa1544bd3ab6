// nf_blocks.h, and the places of swizzled scales.
#include NF_ISA_HEADER

#include <string.h>

#include "nf_kernel.h"
#include "support.h"

#include "nf_blocks.h"

enum { FILLER = 0x5a };

TestSuite(blocks, .init = require_instruction_set);

Test(blocks, the_largest_magnitude_is_found_in_any_lane_of_any_vector) {
  vec vectors[4];
  for (int count = 1; count <= COUNT(vectors); count++)
    for (int at = 0; at < count * LANES; at++)
      for (int i = 0; i < SPECIAL_COUNT; i++) {
        float a = special(i), want = isnan(a) || count * LANES == 1 ? fabsf(a) : fmaxf(fabsf(a), 2);
        for (int j = 0; j < COUNT(vectors); j++) vectors[j] = v_splat(j < count ? -2 : NAN);
        vectors[at / LANES] = in_lane(at % LANES, a, -2);
        CHECK(same(nf_absmax_of_all(vectors, count), want), "%a at %d of %d vectors", a, at, count);
      }
}

static void check_code(float x, int want) {
  for (int at = 0; at < LANES; at++) {
    uint8_t codes[LANES];
    v_store_f4e2m1_codes(codes, in_lane(at, x, 1));
    for (int i = 0; i < LANES; i++)
      CHECK(codes[i] == (i == at ? want : 2), "%a in lane %d gives %#x in lane %d", x, at, codes[i],
            i);
  }
}

static void check_both_signs(float x, int want) {
  check_code(x, want);
  check_code(-x, want | 8);
}

Test(blocks, f4e2m1_rounds_to_nearest_even_and_saturates) {
  static const float values[] = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6};
  for (int code = 0; code < 7; code++) {
    float tie = (values[code] + values[code + 1]) / 2;
    check_both_signs(values[code], code);
    check_both_signs(nextafterf(values[code], INFINITY), code);
    check_both_signs(nextafterf(tie, 0), code);
    check_both_signs(tie, code + code % 2);
    check_both_signs(nextafterf(tie, INFINITY), code + 1);
    check_both_signs(nextafterf(values[code + 1], 0), code + 1);
  }
  for (int power = 0; power <= 126; power++) check_both_signs(ldexpf(6, power), 7);
  for (int i = 0; i < SPECIAL_COUNT; i++)
    if (isnan(special(i))) check_code(special(i), 0);
}

Test(blocks, every_pair_of_codes_packs_into_a_byte_with_the_first_low) {
  enum { MOST = 256 + LANES };
  uint16_t pairs[MOST];
  for (int i = 0; i < MOST; i++)
    memcpy(&pairs[i], (uint8_t[]){(uint8_t)(i % 16), (uint8_t)(i / 16 % 16)}, 2);
  for (int count = 1; count < MOST; count++) {
    uint8_t bytes[MOST];
    memset(bytes, FILLER, sizeof bytes);
    nf_pack_codes(bytes, pairs, count);
    for (int i = 0; i < MOST; i++)
      CHECK(bytes[i] == (i < count ? i % 256 : FILLER), "byte %d of %d is %#x", i, count, bytes[i]);
  }
}

// Walks memory in order, as tiles of 32 lines that each hold four blocks of four rows.
static void check_swizzling(int rows, int blocks, int bytes) {
  static uint8_t scales[3 * 3 * 512 * 4 + 1];
  memset(scales, FILLER, sizeof scales);
  for (int row = 0; row < rows; row++)
    for (int block = 0; block < blocks; block++)
      nf_pad_swizzled(scales, bytes, row, rows, block, blocks);
  const uint8_t *next = scales;
  for (int top = 0; top < rows; top += 128)
    for (int left = 0; left < blocks; left += 4)
      for (int i = 0; i < 512; i++) {
        int row = top + i / 16 + i / 4 % 4 * 32, block = left + i % 4;
        CHECK(nf_swizzled(row, block, blocks) * bytes == next - scales, "row %d, block %d", row,
              block);
        for (int byte = 0; byte < bytes; byte++)
          CHECK(*next++ == (row < rows && block < blocks ? FILLER : 0),
                "row %d of %d, block %d of %d", row, rows, block, blocks);
      }
  while (next < scales + sizeof scales) CHECK(*next++ == FILLER, "past %d by %d", rows, blocks);
}

Test(blocks, swizzling_zeroes_the_padding_and_nothing_else) {
  static const int rows[] = {1, 3, 31, 64, 65, 127, 128, 129, 256, 300};
  for (int i = 0; i < COUNT(rows); i++)
    for (int blocks = 1; blocks <= 9; blocks++)
      for (int bytes = 1; bytes <= 4; bytes += 3) check_swizzling(rows[i], blocks, bytes);
}
