/* Matrices within larger arrays, and copies of them. */
#pragma once

#include "arithmetic/vector.h"

/* Strides count floats, and may be 0 or negative. */
typedef struct {
    float *values;
    i64 row_stride, column_stride;
} matrix;

INLINE matrix transposed(matrix m) { return (matrix){m.values, m.column_stride, m.row_stride}; }

/* `count` is a multiple of LANES. */
INLINE void clear(float *values, i64 count) {
    for (i64 i = 0; i < count; i += LANES) store(values + i, splat(0));
}

void copy_matrix(matrix to, matrix from, i64 rows, i64 columns);

/* Packed weights are a matrix cut into panels of PANEL columns, one panel after another. Each is
   stored row by row. The last one is narrower, and is filled to whole vectors with zeros. */
INLINE i64 panel_width(i64 columns_left) { return round_up(least(columns_left, PANEL), LANES); }

void pack_matrix(float *packed, matrix from, i64 rows, i64 columns);
