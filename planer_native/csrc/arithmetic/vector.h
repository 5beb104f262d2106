/* Vectors of floats. This is the only file of arithmetic that knows the instruction set. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A build's shapes are those of its instruction set, unless SHAPES_OF names another. That lets
   tests run any processor's vectors and tiles on the one at hand. */
#define SSE2 1 /* and WebAssembly */
#define AVX2 2
#define AVX512 3
#define NEON 4
#ifndef SHAPES_OF
#if defined(__AVX512F__)
#define SHAPES_OF AVX512
#elif defined(__AVX2__)
#define SHAPES_OF AVX2
#elif defined(__aarch64__)
#define SHAPES_OF NEON
#else
#define SHAPES_OF SSE2
#endif
#endif

/* The floats in a vector, and the tile of a product, which fills 12 of 16 registers or 24 of 32. */
#define LANES (SHAPES_OF == AVX512 ? 16 : SHAPES_OF == AVX2 ? 8 : 4)
#define TILE_ROWS 6
#define TILE_VECTORS (SHAPES_OF == AVX512 || SHAPES_OF == NEON ? 4 : 2)

enum { PANEL = TILE_VECTORS * LANES, LINE_FLOATS = 16 /* in a cache line */ };

/* Calls a template, with the vectors that these columns of a panel fill as a last argument. */
#define WITH_VECTORS(columns, function, ...)                                                       \
    ((columns) <= LANES                           ? function(__VA_ARGS__, 1)                       \
     : TILE_VECTORS > 2 && (columns) <= 2 * LANES ? function(__VA_ARGS__, 2)                       \
     : TILE_VECTORS > 3 && (columns) <= 3 * LANES ? function(__VA_ARGS__, 3)                       \
                                                  : function(__VA_ARGS__, TILE_VECTORS))

/* An INLINE function with constant arguments and UNROLLED loops is a template: each caller gets a
   copy that keeps its arrays of vectors in registers. */
#ifdef __OPTIMIZE__
#define INLINE static inline __attribute__((always_inline))
#else
#define INLINE static inline
#endif
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#define ROLLED _Pragma("clang loop unroll(disable)")
#else
#define UNROLLED
#define ROLLED
#endif

#define INFINITE __builtin_inff()

typedef int64_t i64;
typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t mask __attribute__((vector_size(4 * LANES))); /* what comparing vectors gives */
typedef uint32_t bits __attribute__((vector_size(4 * LANES)));
typedef float unaligned_vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));

INLINE i64 least(i64 a, i64 b) { return a < b ? a : b; }
INLINE i64 most(i64 a, i64 b) { return a > b ? a : b; }
INLINE i64 divide_up(i64 a, i64 b) { return (a + b - 1) / b; }
INLINE i64 round_up(i64 a, i64 unit) { return divide_up(a, unit) * unit; }

INLINE vec splat(float x) { return x - (vec){0}; }
INLINE vec load(const float *from) { return *(const unaligned_vec *)from; }
INLINE void store(float *to, vec x) { *(unaligned_vec *)to = x; }

INLINE mask first_lanes(i64 count) {
    mask lanes;
    UNROLLED for (int i = 0; i < LANES; i++) lanes[i] = i;
    return lanes < (int32_t)count;
}

#if __has_builtin(__builtin_masked_load)
#define HAS_MASKS 1
typedef bool flags __attribute__((ext_vector_type(LANES)));
typedef float maskable __attribute__((ext_vector_type(LANES)));

INLINE flags first_flags(i64 count) { return __builtin_convertvector(first_lanes(count), flags); }
#endif

INLINE vec load_part(const float *from, i64 count) {
#ifdef HAS_MASKS
    return __builtin_masked_load(first_flags(count), from, (maskable){0});
#else
    vec x = {0};
    for (int i = 0; i < count; i++) x[i] = from[i];
    return x;
#endif
}

INLINE void store_part(float *to, vec x, i64 count) {
#if defined(HAS_MASKS) && LANES == 16 /* AVX2 has masked stores too, but AMD's are very slow */
    __builtin_masked_store(first_flags(count), (maskable)x, to);
#else
    float lanes[LANES];
    const float *from = lanes;
    store(lanes, x);
    UNROLLED for (int size = LANES / 2; size; size /= 2) {
        if (!(count & size)) continue;
        __builtin_memcpy(to, from, size * sizeof(float));
        to += size, from += size;
    }
#endif
}

/* These two touch at most `count` floats, which is how every row ends. Other lanes load as 0. */
INLINE vec load_some(const float *from, i64 count) {
    return __builtin_expect(count >= LANES, 1) ? load(from) : load_part(from, count);
}

INLINE void store_some(float *to, vec x, i64 count) {
    if (__builtin_expect(count >= LANES, 1)) store(to, x);
    else store_part(to, x, count);
}

INLINE vec choose(mask where, vec yes, vec no) {
    return (vec)((where & (mask)yes) | (~where & (mask)no));
}

/* These keep a NaN in x, and ignore one in the bound. */
INLINE vec at_least(vec x, vec low) { return choose(low > x, low, x); }
INLINE vec at_most(vec x, vec high) { return choose(high < x, high, x); }
INLINE vec clamp(vec x, float low, float high) {
    return at_most(at_least(x, splat(low)), splat(high));
}

/* These keep a NaN on either side, as NumPy does. */
INLINE vec maximum(vec a, vec b) { return (vec)((mask)at_least(a, b) | (b != b)); }
INLINE vec minimum(vec a, vec b) { return (vec)((mask)at_most(a, b) | (b != b)); }

INLINE vec absolute(vec x) { return (vec)((bits)x & 0x7fffffffu); }
INLINE vec with_sign_of(vec size, vec x) { return (vec)((bits)size | ((bits)x & 0x80000000u)); }

INLINE vec square_root(vec x) {
    UNROLLED for (int i = 0; i < LANES; i++) x[i] = __builtin_sqrtf(x[i]);
    return x;
}

INLINE float sum_of_lanes(vec x) {
    quad sum = {0};
    UNROLLED for (int i = 0; i < LANES; i += 4) sum += (quad){x[i], x[i + 1], x[i + 2], x[i + 3]};
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

/* For a vector without NaNs. */
INLINE float largest_lane(vec x) {
    UNROLLED for (int half = LANES / 2; half; half /= 2) {
        vec other = x;
        UNROLLED for (int i = 0; i < LANES; i++) other[i] = x[i ^ half];
        x = at_least(x, other);
    }
    return x[0];
}

/* Starts to fetch a line into the second-level cache. The address need not be valid. */
INLINE void prefetch(uintptr_t address) { __builtin_prefetch((const void *)address, 0, 2); }

/* The same into the first level, for weights that are read once, STREAM_LEAD bytes later. */
enum { STREAM_LEAD = 5120 };
INLINE void stream(uintptr_t address) { __builtin_prefetch((const void *)address, 0, 3); }
