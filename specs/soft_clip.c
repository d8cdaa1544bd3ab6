// An activation for custom.lua: the identity up to a knee, then a smooth approach to 1.
#include <math.h>

static const float knee = 0.5f;

float soft_clip(float x) {
  if (fabsf(x) <= knee) return x;
  float excess = (fabsf(x) - knee) / (1 - knee);
  return copysignf(knee + (1 - knee) * tanhf(excess), x);
}
