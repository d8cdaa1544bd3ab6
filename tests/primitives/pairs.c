// nf_pairs.h, for every start and length of a vector in groups of up to a few vectors.
#include NF_ISA_HEADER

#include "nf_kernel.h"
#include "support.h"

#include "nf_pairs.h"

enum { MOST = 70 }; // members

TestSuite(pairs, .init = require_instruction_set);

typedef struct {
  int members, dim, interleaved;
  int partner[MOST], pair[MOST]; // by member. One with no pair has itself, and -1
} pairing;

static void for_each_vector(void (*check)(const pairing *p, int member, int count)) {
  for (int members = 2; members <= MOST; members += members < 36 ? 1 : 17)
    for (int way = 0; way < members / 2 * 2; way++) {
      pairing p = {members, way / 2 * 2 + 2, way % 2};
      for (int i = 0; i < members; i++) p.partner[i] = i, p.pair[i] = -1;
      for (int i = 0; i < p.dim / 2; i++) {
        int first = p.interleaved ? 2 * i : i, second = first + (p.interleaved ? 1 : p.dim / 2);
        p.partner[first] = second, p.partner[second] = first;
        p.pair[first] = p.pair[second] = i;
      }
      for (int member = 0; member < members; member++)
        for (int count = 1; count <= LANES; count++) check(&p, member, count);
    }
}

#define PLACE "lane %d of %d from member %d of %d, dim %d, interleaved %d"

static float numbers[3 * MOST];

static void check_partners(const pairing *p, int member, int count) {
  float room[LANES];
  const float *got =
      nf_partners(room, numbers + member, member, count, p->members, p->dim, p->interleaved);
  for (int i = 0; i < count; i++) {
    int own = (member + i) % p->members;
    CHECK(got[i] == numbers[member + i - own + p->partner[own]], PLACE, i, count, member,
          p->members, p->dim, p->interleaved);
  }
}

Test(pairs, partners_are_found_across_the_ends_of_groups) {
  for (int i = 0; i < COUNT(numbers); i++) numbers[i] = (float)i;
  for_each_vector(check_partners);
}

static uint16_t halves[MOST];

static void check_elements(const pairing *p, int member, int count) {
  if (member + count > p->members) return;
  float wide_room[LANES];
  uint16_t room[LANES];
  const float *wide_got = nf_pairs_at(wide_room, numbers, 4, member, count, p->dim, p->interleaved);
  const uint16_t *got = nf_pairs_at(room, halves, 2, member, count, p->dim, p->interleaved);
  for (int i = 0; i < count; i++)
    CHECK(got[i] == p->pair[member + i] + 1 && wide_got[i] == (float)got[i], PLACE, i, count,
          member, p->members, p->dim, p->interleaved);
}

Test(pairs, each_member_gets_its_pairs_element_or_zero) {
  for (int i = 0; i < MOST; i++) numbers[i] = halves[i] = (uint16_t)(i + 1);
  for_each_vector(check_elements);
}

Test(pairs, an_id_is_within_a_table_only_from_zero_to_its_last_row) {
  cr_expect(nf_is_within(0, 1) && nf_is_within(4, 5) && nf_is_within(INT64_MAX, UINT64_MAX));
  cr_expect(!nf_is_within(0, 0) && !nf_is_within(5, 5) && !nf_is_within(INT64_C(1) << 32, 5));
  cr_expect(!nf_is_within(-2, UINT64_MAX) && !nf_is_within(INT64_MIN, UINT64_MAX));
}
