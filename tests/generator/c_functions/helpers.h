// A header beside the file that includes it.
#ifndef C_FUNCTIONS_HELPERS_H
#define C_FUNCTIONS_HELPERS_H

#define SQUARE(x) ((x) * (x))

static inline float blend(float from, float to, float share) { return from + (to - from) * share; }

#endif
