// One function for each of nf_avx512.h's single instructions, for same_code.sh to compile.
#include "nf_avx512.h"

#define STATEMENT(name, ...)                                                                       \
  void emit_##name(mask m, uint32_t m32, vec a, vec b, vec c, f32x8 half, void *p) {               \
    i32x16 i = (i32x16)a, j = (i32x16)b, k = (i32x16)c;                                            \
    __VA_ARGS__;                                                                                   \
  }

#define EFFECT(name, ...) STATEMENT(name, zmm_##name(__VA_ARGS__))

// The empty statement takes the result in a register, as its bits, whatever its type.
#define VALUE(type, name, ...) STATEMENT(name, __asm__("# %0" ::"v"((type)zmm_##name(__VA_ARGS__))))
#define MASK(name, ...) STATEMENT(name, *(mask *)p = zmm_##name(__VA_ARGS__))
#define QUARTER __builtin_ia32_vextractf128_ps256(half, 0)

VALUE(vec, sqrt, b)
VALUE(vec, larger, a, b)
VALUE(vec, smaller, a, b)
VALUE(vec, fma, a, b, c)
VALUE(vec, round, b, 9)
MASK(compare, a, b, 1)
MASK(classify, b, 0x20)
VALUE(vec, select, m, a, b)

VALUE(i32x16, min, i, j)
VALUE(i32x16, max, i, j)
VALUE(i64x8, product, i, j)
MASK(test, m, i, j)
VALUE(i32x16, add_where, m, i, j, k)
VALUE(vec, fix_up, a, b, k)
VALUE(i64x8, logic, (i64x8)a, (i64x8)b, (i64x8)c, 0xca)

VALUE(f32x8, half, b, 1)
VALUE(f32x4, quarter, half, 1)
VALUE(vec, from_low, half)
VALUE(vec, with_high, b, half)
VALUE(vec, shuffle, a, b, 0x88)
VALUE(i32x16, shuffle_words, j, 0xb1)
VALUE(i16x32, pick_halfwords, m32, (i16x32)a, (i16x32)b)

VALUE(i32x16, to_int, b)
VALUE(vec, from_f16, (hvec)half)
VALUE(hvec, to_f16, b, 0)
VALUE(f64x8, widen, half)
VALUE(wide, widen_four, QUARTER)
VALUE(f32x8, narrow, (f64x8)b)
VALUE(i32x16, widen_bytes, (i8x16)QUARTER)
VALUE(i8x16, narrow_to_bytes, j)
STATEMENT(to_bf16, hvec h; zmm_to_bf16(h, b); __asm__("# %0" ::"v"(h)))

VALUE(i8x16, load_bytes, m, p)
VALUE(hvec, load_halfwords, m, p)
VALUE(vec, load_floats, m, p)
EFFECT(store_bytes, m, p, zmm_narrow_to_bytes(j))
EFFECT(store_halfwords, m, p, (hvec)half)
EFFECT(store_floats, m, p, b)
EFFECT(stream256, p, *(const any256 *)((char *)p + 64))
EFFECT(stream512, p, *(const any512 *)((char *)p + 64))
STATEMENT(fence, zmm_fence())
