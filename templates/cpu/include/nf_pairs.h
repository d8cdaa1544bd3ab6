// Vectors that go by pairs of members. Include it after nf_kernel.h.
//
// Each function is for `count` lanes from `member` on, and gives a pointer to their elements: in
// place if those lie side by side, and otherwise in `room`, which holds LANES of them.
#ifndef NF_PAIRS_H
#define NF_PAIRS_H

// The partners of the elements at `own`, which may run on into the next group of `members`.
NF_INLINE const float *nf_partners(float *room, const float *own, int64_t member, int count,
                                   int64_t members, int64_t dim, int interleaved) {
  const int64_t end = member + count, away = nf_to_partner(member, dim, interleaved);
  if (end <= members && away == nf_to_partner(end - 1, dim, interleaved) && (!interleaved || !away))
    return own + away;
  if (LANES > 1 && interleaved && away == 1 && end <= dim && count == LANES) {
    for (int i = 0; i < LANES; i += 2) room[i] = own[i + 1], room[i + 1] = own[i];
    return room;
  }
  NF_ROLLED
  for (int i = 0; i < count; i++, member = member + 1 < members ? member + 1 : 0)
    room[i] = own[i + nf_to_partner(member, dim, interleaved)];
  return room;
}

// The members' elements of a row that has one for each pair. Members with no pair get 0.
NF_INLINE const void *nf_pairs_at(void *room, const void *row, int64_t bytes, int64_t member,
                                  int count, int64_t dim, int interleaved) {
  const int64_t end = member + count;
  const char *first =
      (const char *)row + (member < dim ? nf_pair_of(member, dim, interleaved) : 0) * bytes;
  if (!interleaved && end <= (member < dim / 2 ? dim / 2 : dim)) return first;
  if (interleaved && member % 2 == 0 && end <= dim && count == LANES) {
    for (int i = 0; i < LANES; i++) nf_copy((char *)room + i * bytes, first + i / 2 * bytes, bytes);
    return room;
  }
  nf_zero(room, LANES * bytes);
  const int64_t paired = nf_least(count, dim - member);
  NF_ROLLED
  for (int i = 0; i < paired; i++)
    nf_copy((char *)room + i * bytes,
            (const char *)row + nf_pair_of(member + i, dim, interleaved) * bytes, bytes);
  return room;
}

#endif
