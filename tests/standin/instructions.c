// Turns each row of instructions.def into a loop over a warp and an entry of the table.
//
// Every lane is computed and only the active ones are kept, so a meaning must be defined for any
// input.
#include <float.h>
#include <math.h>

#include "machine.h"
#include "numbers.h"

typedef uint64_t integer;
typedef double real;
__extension__ typedef unsigned __int128 wide_integer;

// ---- Meanings too long for a row

static bool below(integer a, integer b, type t) {
  integer flip = (integer)(t.encoding == SIGNED) << 63;
  return (a ^ flip) < (b ^ flip);
}

static integer high_product(integer a, integer b, type t) {
  if (t.bits < 64) return a * b >> t.bits;
  integer high = (integer)((wide_integer)a * b >> 64);
  return high - (below(a, 0, t) ? b : 0) - (below(b, 0, t) ? a : 0);
}

// The ISA leaves division by zero unspecified.
static integer quotient(integer a, integer b, type t) {
  if (b == 0) return UINT64_MAX;
  bool a_negative = below(a, 0, t), b_negative = below(b, 0, t);
  integer magnitude = (a_negative ? -a : a) / (b_negative ? -b : b);
  return a_negative != b_negative ? -magnitude : magnitude;
}

static integer shift_right(integer a, integer count, type t) {
  integer fill = below(a, 0, t) ? UINT64_MAX : 0;
  return count < 64 ? ((a ^ fill) >> count) ^ fill : fill;
}

static integer extract_field(integer a, integer start, integer length, type t) {
  type field = {(uint8_t)(length < 64 ? length : 64), t.encoding};
  return length ? extend(shift_right(a, start, t), field) : 0;
}

static integer insert_field(integer field, integer into, integer start, integer length) {
  if (start >= 64) return into;
  integer mask = low_bits(length) << start;
  return (into & ~mask) | (field << start & mask);
}

static int bit_length(integer a) { return a ? 64 - __builtin_clzll(a) : 0; }

static integer reverse_bits(integer a, type t) {
  integer result = 0;
  for (int i = 0; i < t.bits; i++) result = result << 1 | (a >> i & 1);
  return result;
}

static integer look_up_bits(integer a, integer b, integer c, integer table) {
  integer result = 0;
  for (int row = 0; row < 8; row++)
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return result;
}

static integer permute_bytes(integer bytes, integer selectors) {
  integer result = 0;
  for (int i = 0; i < 4; i++, selectors >>= 4) {
    integer byte = bytes >> 8 * (selectors & 7) & 255;
    if (selectors & 8) byte = byte & 128 ? 255 : 0;
    result |= byte << 8 * i;
  }
  return result;
}

// Passes over a NaN, and puts -0 below +0.
static real minimum(real a, real b) { return isnan(b) || a < b || (a == b && signbit(a)) ? a : b; }

static real off_by_ratio(real exact, real power_of_two, real input) {
  return off_by(exact, fabs(exact) * exp2(power_of_two), input);
}

// What the coarse f64 reciprocal keeps of its source and of its result.
static real upper_word(real a) {
  return fabs(a) < DBL_MIN ? copysign(0, a) : double_of(bits_of_double(a) >> 32 << 32);
}

static real sine_bound(real angle) { return exp2(fabs(angle) <= 2 * M_PI ? -20.5 : -14.7); }

static real approximate_tanh(real a) {
  if (!isnormal((float)a)) return isinf(a) ? tanh(a) : a;
  return fmax(-1, fmin(off_by_ratio(tanh(a), -11, a), 1));
}

// A long double holds any integer, so the value is rounded only once.
static real real_of_integer(integer a, const type types[2]) {
  long double exact = types[1].encoding == SIGNED ? (long double)(int64_t)a : (long double)a;
  return types[0].bits == 32 ? (float)exact : (double)exact;
}

static integer integer_of_real(real a, const type types[2]) {
  type t = types[0];
  integer largest = low_bits(t.bits - (t.encoding == SIGNED));
  if (isnan(a)) return t.bits == 64 || types[1].bits == 64 ? extend(~low_bits(t.bits - 1u), t) : 0;
  real whole = rint(a), limit = ldexp(1, t.bits - (t.encoding == SIGNED));
  if (whole >= limit) return largest;
  if (whole >= 0) return (integer)whole;
  if (t.encoding != SIGNED) return 0;
  return whole < -limit ? ~largest : (integer)(int64_t)whole;
}

static integer pack_halves(real high, real low, encoding format) {
  type half = {16, (uint8_t)format};
  return encode_real(high, half) << 16 | encode_real(low, half);
}

static integer window(state_space space) {
  return space == SHARED ? SHARED_WINDOW : space == PARAMETER ? PARAMETER_WINDOW : 0;
}

// ---- Operands

// One launch runs at a time.
static integer integer_sources[MOST_SOURCES][LANES];
static real real_sources[MOST_SOURCES][LANES];

static void read_integer(const warp *w, const instruction *op, integer (*restrict in)[LANES]) {
  for (int i = 0; i < op->source_count; i++) {
    operand source = op->sources[i];
    const uint64_t *bits = w->slots[source.slot];
    EVERY_LANE(lane) in[i][lane] = extend(bits[lane] ^ source.negated, source.type);
  }
}

static void read_real(const warp *w, const instruction *op, real (*in)[LANES]) {
  for (int i = 0; i < op->source_count; i++)
    decode_reals(in[i], w->slots[op->sources[i].slot], op->sources[i].type, op->flags);
}

static void write_integer(warp *w, const instruction *op, const integer *out, uint32_t lanes) {
  write_lanes(w, op->results[0], out, lanes);
}

static void write_real(warp *w, const instruction *op, real *out, uint32_t lanes) {
  uint64_t bits[LANES];
  encode_reals(bits, out, op->results[0].type, op->flags);
  write_lanes(w, op->results[0], bits, lanes);
}

// Joins the sources, lowest first, and splits them among the results.
static void run_move(warp *w, const instruction *op, uint32_t lanes) {
  integer whole[LANES] = {0}, part[LANES];
  for (int i = 0; i < op->source_count; i++) {
    operand source = op->sources[i];
    integer mask = low_bits(source.type.bits);
    EVERY_LANE(lane) whole[lane] |= (w->slots[source.slot][lane] & mask) << i * source.type.bits;
  }
  for (int i = 0; i < op->result_count; i++) {
    EVERY_LANE(lane) part[lane] = whole[lane] >> i * op->results[i].type.bits;
    write_lanes(w, op->results[i], part, lanes);
  }
}

// ---- The table. A row's function is named for its line.

#define JOIN(a, b) a##b
#define ROW_FUNCTION(line) JOIN(run_line_, line)
#define INTEGER(...) COMPUTED(integer, integer, __VA_ARGS__)
#define REAL(...) COMPUTED(real, real, __VA_ARGS__)
#define TO_INTEGER(...) COMPUTED(real, integer, __VA_ARGS__)
#define TO_REAL(...) COMPUTED(integer, real, __VA_ARGS__)
#define A (in[0][lane])
#define B (in[1][lane])
#define C (in[2][lane])
#define D (in[3][lane])
#define TYPE (op->types[0])

#define COMPUTED(from, to, name, types, modifiers, operands, meaning)                              \
  static void ROW_FUNCTION(__LINE__)(warp * w, const instruction *op, uint32_t lanes) {            \
    to out[LANES];                                                                                 \
    from(*in)[LANES] = from##_sources;                                                             \
    read_##from(w, op, in);                                                                        \
    EVERY_LANE(lane) out[lane] = (to)(meaning);                                                    \
    write_##to(w, op, out, lanes);                                                                 \
  }
#define ACTION(...)
#define STEERING(...)
#include "instructions.def"
#undef COMPUTED
#undef ACTION
#undef STEERING

#define COMPUTED(from, to, name, types, modifiers, operands, meaning)                              \
  {name, types, modifiers, operands, ROW_FUNCTION(__LINE__)},
#define ACTION(...) {__VA_ARGS__},
#define STEERING(...) {__VA_ARGS__, true},

const instruction_form *instruction_forms(void) {
  static const instruction_form forms[] = {
#include "instructions.def"
      {NULL},
  };
  return forms;
}
