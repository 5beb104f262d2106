/* Rows whose blocks are rounded to signed bytes, and their integer products with NIBBLES. */
#pragma once

#include "arithmetic/integers.h"
#include "arithmetic/multiply.h"
#include "arithmetic/stored.h"

/* A rounded row is its floats, and then four planes with an item for each eight of them: a word of
   the bytes at even places, one of those at odd places, the scale, and a quarter of the sum of its
   GROUP's bytes. So the planes line up with the words of a row of NIBBLES. Padding is zero. */
enum { EVEN, ODD, SCALES, SHARES };
enum { GROUP = 32, GROUP_WORDS = GROUP / 8 };

INLINE i64 plane_length(i64 depth) { return round_up(depth, 128) / 8; }
INLINE float *planes_of(const float *row, i64 depth) { return (float *)row + 8 * plane_length(depth); }

INLINE bits low_nibbles(bits words) { return words & 0x0f0f0f0fu; }
INLINE bits high_nibbles(bits words) { return words >> 4 & 0x0f0f0f0fu; }

#if !defined(HAS_BYTE_DOT) && defined(__AVX512BW__) && LANES == 16
#define BYTES_TO_SHORTS __builtin_ia32_pmaddubsw512
#elif defined(__AVX2__) && LANES == 8
#define BYTES_TO_SHORTS __builtin_ia32_pmaddubsw256
#endif

/* Adds the products of levels below 16 with signed bytes. Eight calls still fit x86's 16 bits. */
INLINE sums dot_nibbles(sums total, bits levels, bits x) {
#ifdef BYTES_TO_SHORTS
    typedef char bytes __attribute__((vector_size(4 * LANES)));
    return (sums)((shorts)total + BYTES_TO_SHORTS((bytes)levels, (bytes)x));
#else
    return dot_shifted_bytes(total, levels ^ BYTE_SHIFT * 0x01010101u, x);
#endif
}

INLINE vec nibble_total(sums total) {
#ifdef BYTES_TO_SHORTS
    total = dot_pairs((sums){0}, total, (bits){0} + 0x00010001u);
#endif
    return to_floats(total);
}

/* Make the rounded row y from x, as RoundBlocks does. `block` is a multiple of GROUP. */
void round_row(float *y, const float *x, i64 depth, i64 block);

/* As `pack_stored` and `multiply`. `m->x` is within the first plane, of rows of this `depth`. */
void pack_nibbles(float *panel, const stored *w, i64 first, i64 columns, i64 start, i64 end);
void multiply_nibbles(const multiplication *m, i64 depth);
