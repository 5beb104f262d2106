/* The micro-kernel behind every matrix product and convolution. */
#pragma once

#include "arithmetic/vector.h"

/* y = clamp(x @ weights + bias + addend), for one panel of packed weights.

   A row of x comes in `taps` pieces of `depth` floats. With a `table`, piece t of row r starts at
   `table[t * x_stride + r] + table_offset`, so that a convolution needs no copy of its windows.
   Without one there is one piece, at `x + r * x_stride`. */
typedef struct {
    i64 rows, columns, taps, depth;
    const float *x, *const *table;
    i64 x_stride, table_offset;
    const float *weights;
    const float *bias, *addend; /* either may be NULL, and the addend may be y */
    float *y;
    i64 addend_stride, y_stride;
    bool clamps;
    float low, high;
    /* Floats that will be needed next. They are fetched meanwhile, a little with each tile. */
    const float *upcoming;
    i64 upcoming_count;
} multiplication;

void multiply(const multiplication *m);
