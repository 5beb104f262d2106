/* The micro-kernel behind every product and convolution of integers. */
#pragma once

#include "arithmetic/integers.h"

/* A row of x is a series of words. For each word, a panel holds what each of its columns multiplies
   that word by. In QUADS, both are four bytes, and those of x are unsigned. Otherwise x is two int16,
   and the weights are two bytes in BYTE_PAIRS, or two int16 in SHORT_PAIRS. */
enum integer_form { QUADS, BYTE_PAIRS, SHORT_PAIRS };

INLINE i64 weight_bytes_per_word(i64 form) { return form == BYTE_PAIRS ? 2 : 4; }

/* y = start + x @ weights, for one panel, modulo 2^32. QUADS take BYTE_SHIFT off each byte of x. */
typedef struct {
    i64 form, rows, columns, words;
    const uint8_t *x, *weights;
    const uint8_t *upcoming; /* the next weights, or NULL if they follow this panel */
    const uint32_t *start; /* this and y have room for whole vectors */
    uint32_t *y;
    i64 x_stride, y_stride; /* in items */
} integer_multiplication;

void multiply_integers(const integer_multiplication *m);
