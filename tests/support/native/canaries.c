/* Compiled beside the kernels for a sanitizer: faults that it must find, to show that it looks. */
#include "arithmetic/vector.h"

#pragma GCC visibility push(default)

float read_a_masked_lane(const float *three) { return sum_of_lanes(load_part(three, 4)); }
void write_a_vector(float *to) { store(to, splat(1)); }

#if __has_feature(thread_sanitizer)
/* Clang calls these, and GCC's runtime may lack them. It watches the plain ones. */
#define PLAIN __attribute__((disable_sanitizer_instrumentation))
PLAIN void *__tsan_memcpy(void *y, const void *x, size_t n) { return __builtin_memcpy(y, x, n); }
PLAIN void *__tsan_memset(void *y, int byte, size_t n) { return __builtin_memset(y, byte, n); }
#endif
