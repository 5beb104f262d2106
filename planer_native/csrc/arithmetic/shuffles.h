/* Moves between the lanes of vectors. */
#pragma once

#include "arithmetic/vector.h"

#define FOUR(F, i, size) F(i, size), F(i + 1, size), F(i + 2, size), F(i + 3, size)
#if LANES == 4
#define ALL_LANES(F, size) FOUR(F, 0, size)
#elif LANES == 8
#define ALL_LANES(F, size) FOUR(F, 0, size), FOUR(F, 4, size)
#else
#define ALL_LANES(F, size) FOUR(F, 0, size), FOUR(F, 4, size), FOUR(F, 8, size), FOUR(F, 12, size)
#endif
#define EVERY_OTHER(i, first) 2 * (i) + first

/* The even lanes of a and then of b, and likewise the odd ones. */
INLINE vec evens(vec a, vec b) { return __builtin_shufflevector(a, b, ALL_LANES(EVERY_OTHER, 0)); }
INLINE vec odds(vec a, vec b) { return __builtin_shufflevector(a, b, ALL_LANES(EVERY_OTHER, 1)); }

#define UPPER(i, size) ((i) & (size) ? LANES + (i) - (size) : (i))
#define LOWER(i, size) ((i) & (size) ? LANES + (i) : (i) + (size))

/* In each square of `2 * size`, exchange the two corners that are off the diagonal. */
#define EXCHANGE(x, size)                                                                          \
    UNROLLED for (int r = 0; r < LANES; r++) {                                                     \
        if (r & size) continue;                                                                    \
        vec a = x[r], b = x[r + size];                                                             \
        x[r] = __builtin_shufflevector(a, b, ALL_LANES(UPPER, size));                              \
        x[r + size] = __builtin_shufflevector(a, b, ALL_LANES(LOWER, size));                       \
    }

INLINE void transpose_square(vec *x) {
    EXCHANGE(x, 1)
    EXCHANGE(x, 2)
#if LANES >= 8
    EXCHANGE(x, 4)
#endif
#if LANES == 16
    EXCHANGE(x, 8)
#endif
}

/* Lane i has `from[which[i]]`, which is one of the first `count`. It may read a whole vector. */
INLINE vec picked(const float *from, mask which, int count) {
#if defined(__AVX512F__) && LANES == 16 && defined(__clang__)
    return (void)count, __builtin_ia32_permvarsf512(load(from), which);
#elif defined(__AVX2__) && LANES == 8
    if (count > 4) return __builtin_ia32_permvarsf256(load(from), which);
    const quad four = *(const quad *)from; /* which is twice as quick on AMD's processors */
    return __builtin_ia32_vpermilvarps256(__builtin_shufflevector(four, four, 0, 1, 2, 3, 0, 1, 2, 3),
                                          which);
#else
    vec x;
    UNROLLED for (int i = 0; i < LANES; i++) x[i] = from[count > 1 ? which[i] : 0];
    return x;
#endif
}

#define FOLDED(a, b)                                                                               \
    (__builtin_shufflevector(a, b, 0, 2, 4, 6) + __builtin_shufflevector(a, b, 1, 3, 5, 7))

/* Defines a function whose result has the sum of the lanes of x[c] in lane c. */
#define SUMS_OF_FOUR(name, whole, four)                                                            \
    INLINE four name(const whole *x) {                                                             \
        four q[4] = {0};                                                                           \
        UNROLLED for (int c = 0; c < 4; c++) {                                                     \
            UNROLLED for (int i = 0; i < LANES; i += 4)                                            \
                q[c] += (four){x[c][i], x[c][i + 1], x[c][i + 2], x[c][i + 3]};                    \
        }                                                                                          \
        const four low = FOLDED(q[0], q[1]), high = FOLDED(q[2], q[3]);                            \
        return FOLDED(low, high);                                                                  \
    }

typedef uint32_t word_quad __attribute__((vector_size(16), aligned(4), may_alias));
SUMS_OF_FOUR(sums_of_four, vec, quad)
SUMS_OF_FOUR(word_sums_of_four, bits, word_quad)
