/* Weights that are read as the model stores them, a row for each output, and widened on the way. */
#pragma once

#include "arithmetic/vector.h"

enum weight_form { FLOAT32, BFLOAT16, FLOAT16, OCTETS, NIBBLES, CODES };

/* With the last three forms, a value is `(level - zero) * scale`, and each block of a row has its
   own zero and scale. Blocks hold 2^block_shift values: 32 or more of NIBBLES, and else 16 or more.
   A byte's low four bits come first. With CODES, they pick the level from `codes`. */
typedef struct {
    i64 form, rows, depth, row_bytes;
    const uint8_t *values;
    i64 block_shift, blocks;
    const float *scales, *zeros, *codes;
    i64 zero_mask; /* 0 if all blocks share one zero, and else -1 */
} stored;

/* y = x @ weights[first : first + columns].T + bias, for a few rows of x. `bias` may be NULL.
   If x `is_rounded`, its rows are those of rounded.h. */
void multiply_stored(const stored *w, i64 first, i64 columns, const float *x, i64 x_stride,
                     i64 rows, bool is_rounded, const float *bias, float *y, i64 y_stride,
                     float *scratch);

/* The floats of scratch that this takes. */
INLINE i64 stored_scratch(i64 depth) { return round_up(depth, 8 * LANES) / 4 * 5; }

/* Make a panel of `columns` rows from `first` on, and of their values from `start` to `end`.
   `start` is a multiple of 32, and the panel has room up to the next such multiple after `end`. */
void pack_stored(float *panel, const stored *w, i64 first, i64 columns, i64 start, i64 end);
