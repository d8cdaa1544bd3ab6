// The function of the kernel from_c.
float act(float x) { return x > 0 ? 2 * x : x / 4; }
