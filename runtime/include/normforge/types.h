// The words that describe a kernel and its arguments. normforge.h includes this.
#ifndef NORMFORGE_TYPES_H
#define NORMFORGE_TYPES_H

#include <stdint.h>

typedef enum {
  NF_F32,
  NF_F16,
  NF_BF16,
  NF_F8E4M3,
  NF_F8E5M2,
  NF_I8,
  NF_U64,
  NF_I32,
  NF_I64,
  NF_F8E8M0,   // 2^(byte - 127), or NaN for 255
  NF_F4E2M1X2, // an element is a byte of two values, the first in its low half
} nf_dtype;
typedef enum { NF_CHANNELS_LAST, NF_CHANNELS_FIRST } nf_layout;
typedef enum { NF_FORWARD, NF_BACKWARD } nf_direction;
typedef enum { NF_CPU, NF_CUDA } nf_device;

static inline int nf_dtype_bytes(nf_dtype dtype) {
  if (dtype == NF_U64 || dtype == NF_I64) return 8;
  return dtype == NF_F32 || dtype == NF_I32 ? 4 : dtype == NF_F16 || dtype == NF_BF16 ? 2 : 1;
}

// Channel c is member c % members of group c / members. A kernel without groups has one.
typedef enum { NF_SAMPLE, NF_POSITION, NF_GROUP, NF_MEMBER, NF_AXIS_COUNT } nf_axis;
typedef uint32_t nf_axes; // a set: bit (1 << axis)
enum {
  NF_SAMPLES = 1 << NF_SAMPLE,
  NF_POSITIONS = 1 << NF_POSITION,
  NF_GROUPS = 1 << NF_GROUP,
  NF_MEMBERS = 1 << NF_MEMBER,
  NF_CHANNELS = NF_GROUPS | NF_MEMBERS,
  NF_ALL_AXES = NF_SAMPLES | NF_POSITIONS | NF_CHANNELS,
};

// ---- What a kernel takes

enum { NF_MAX_SLOTS = 64 };

typedef enum {
  NF_INPUT,
  NF_OUTPUT,
  NF_STATISTIC,       // mean and rstd: forward writes them if given room, backward reads them
  NF_OUTPUT_GRADIENT, // read by backward
  NF_INPUT_GRADIENT,  // written by backward
  NF_SCALAR,          // passed by value
  NF_STATE,           // a running statistic: forward reads it and writes it back
} nf_role;

// A tensor's `packing`: how its extents depart from the problem's. Most have none of these.
enum {
  NF_DOUBLED = 1 << 0,    // it has twice the channels
  NF_PER_BLOCK = 1 << 1,  // it has an element for each `span` channels
  NF_BY_COLUMNS = 1 << 2, // and its rows, padded to a multiple of 4, are innermost
  NF_SWIZZLED = 1 << 3,   // or it lies in tiles of 128 rows by 4 blocks
  NF_PER_PAIR = 1 << 4,   // an element for each pair among `span` members; all of them if that is 0
  NF_INTERLEAVED = 1 << 5, // and a pair is two neighbours, not one from each half
  NF_INDEXED = 1 << 6,     // and it is a table, whose rows `position_ids` picks
};

typedef struct {
  const char *name;
  nf_role role;
  nf_dtype dtype;
  nf_axes axes;     // what a tensor varies over
  int32_t optional; // whether a plan may leave it out
  int32_t primal;   // of a gradient: the slot that it is the gradient of. Otherwise -1
  float value;      // a scalar's default; what an absent input stands for
  __extension__ union {
    float low;        // of a scalar's range
    uint32_t packing; // of a tensor
  };
  __extension__ union {
    float high;
    int32_t span;
  };
} nf_slot;

typedef struct {
  const char *name;
  nf_layout layout;
  int32_t backward; // whether it has gradient kernels
  int64_t channels; // 0: any
  int64_t groups;   // at least 1
  int32_t slot_count;
  const nf_slot *slots;
} nf_signature;

typedef union {
  const void *in; // a tensor that is read
  void *out;      // a tensor that is written
  float f32;
  uint64_t u64;
} nf_arg;

#endif
