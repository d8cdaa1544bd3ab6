// Many blocks of Philox at a time, numbered as nf_common.h says. Include it after nf_kernel.h.
#ifndef NF_PHILOX_H
#define NF_PHILOX_H

enum {
  // Each round waits for the one before, so it takes several states to fill the multipliers.
  NF_PHILOX_STATES = Q_LANES > 4 ? 2 : 1 + 2 * (Q_LANES > 1),
  NF_PHILOX_BLOCKS = NF_PHILOX_STATES * Q_LANES,
};

_Static_assert(8 * NF_PHILOX_BLOCKS <= 128, "nf_draw would write past its callers' buffers");

// The block of element `first` of a line.
NF_INLINE uint64_t nf_block_of(int64_t line, int64_t length, int64_t first) {
  return (uint64_t)line * (((uint64_t)length + 7) / 8) + (uint64_t)first / 8;
}

typedef struct {
  qvec a, b, c, d;
} nf_philox_state;

NF_INLINE nf_philox_state nf_philox_round(nf_philox_state s, const qvec key[2]) {
  qvec first = q_product(s.a, q_splat(NF_PHILOX_MULTIPLIER_0));
  qvec second = q_product(s.c, q_splat(NF_PHILOX_MULTIPLIER_1));
  return (nf_philox_state){q_xor(q_high(second), s.b, key[0]), second,
                           q_xor(q_high(first), s.d, key[1]), first};
}

// Writes at least `blocks` blocks, all with the first one's high word. With three of the four
// counter words fixed, the compiler lifts part of the early rounds out of the loop.
NF_INLINE void nf_draw_run(uint16_t *out, int64_t blocks, uint64_t block, uint64_t offset,
                           qvec keys[][2]) {
  nf_philox_state next = {q_add(q_splat((uint32_t)block), q_places()),
                          q_splat((uint32_t)(block >> 32)), q_splat((uint32_t)offset),
                          q_splat((uint32_t)(offset >> 32))};
  for (int64_t done = 0; done < blocks; done += NF_PHILOX_BLOCKS) {
    nf_philox_state s[NF_PHILOX_STATES];
    NF_UNROLL
    for (int i = 0; i < NF_PHILOX_STATES; i++) {
      s[i] = next;
      next.a = q_add(next.a, q_splat(Q_LANES));
    }
    NF_UNROLL
    for (int r = 0; r < NF_PHILOX_ROUNDS; r++) {
      NF_UNROLL
      for (int i = 0; i < NF_PHILOX_STATES; i++) s[i] = nf_philox_round(s[i], keys[r]);
    }
    NF_UNROLL
    for (int64_t i = 0; i < NF_PHILOX_STATES; i++)
      q_store_words(out + 8 * (done + i * Q_LANES), s[i].a, s[i].b, s[i].c, s[i].d);
  }
}

// Writes the halfwords of `count` elements, from 8 * block on, and up to 128 entries more.
NF_OUTLINE void nf_draw(uint16_t *out, int64_t count, uint64_t block, uint64_t offset,
                        uint64_t seed) {
  qvec keys[NF_PHILOX_ROUNDS][2];
  qvec key0 = q_splat((uint32_t)seed), key1 = q_splat((uint32_t)(seed >> 32));
  for (int r = 0; r < NF_PHILOX_ROUNDS; r++) {
    keys[r][0] = key0, key0 = q_add(key0, q_splat(NF_PHILOX_KEY_STEP_0));
    keys[r][1] = key1, key1 = q_add(key1, q_splat(NF_PHILOX_KEY_STEP_1));
  }
  for (int64_t left = (count + 7) / 8; left > 0;) {
    int64_t before_carry = ((int64_t)1 << 32) - (uint32_t)block;
    int64_t blocks = left < before_carry ? left : before_carry;
    nf_draw_run(out, blocks, block, offset, keys);
    out += 8 * blocks, block += (uint64_t)blocks, left -= blocks;
  }
}

// One element's halfword.
NF_OUTLINE float nf_draw_one(uint64_t element, uint64_t offset, uint64_t seed) {
  uint64_t block = element / 8;
  uint32_t words[4] = {(uint32_t)block, (uint32_t)(block >> 32), (uint32_t)offset,
                       (uint32_t)(offset >> 32)};
  uint32_t key0 = (uint32_t)seed, key1 = (uint32_t)(seed >> 32);
  for (int r = 0; r < NF_PHILOX_ROUNDS; r++) {
    uint64_t first = (uint64_t)words[0] * NF_PHILOX_MULTIPLIER_0;
    uint64_t second = (uint64_t)words[2] * NF_PHILOX_MULTIPLIER_1;
    words[0] = (uint32_t)(second >> 32) ^ words[1] ^ key0, words[1] = (uint32_t)second;
    words[2] = (uint32_t)(first >> 32) ^ words[3] ^ key1, words[3] = (uint32_t)first;
    key0 += NF_PHILOX_KEY_STEP_0, key1 += NF_PHILOX_KEY_STEP_1;
  }
  return (float)(uint16_t)(words[element % 8 / 2] >> 16 * (element % 2));
}

#endif
