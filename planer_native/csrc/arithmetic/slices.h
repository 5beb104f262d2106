/* The arithmetic of QuantizedDense: each slice of a row of x is rounded on a grid of its own, and
   multiplied in integers. The slices' sums are then added as floats. */
#pragma once

#include "arithmetic/integer_multiply.h"
#include "runtime/operation.h"

/* A level stands for `(level + minus_zero) * scale`, but for a power of two: see `round_slices`.
   The scale is NaN if a value was not finite. */
typedef struct {
    float scale;
    int32_t minus_zero;
} slice_grid;

/* A rounded row holds its levels, filled up to whole vectors, and then a grid for each slice. */
typedef struct {
    i64 form, depth, slice; /* the values in a row, and in each slice but the last */
    number longest;         /* the Euclidean length of a slice of SHORT_PAIRS */
    number headroom;        /* the power of two, which keeps sums of huge values finite */
} slicing;

INLINE i64 level_size(i64 form) { return form == QUADS ? 1 : 2; }
INLINE i64 slice_count(const slicing *s) { return divide_up(s->depth, s->slice); }
INLINE i64 words_in_row(const slicing *s) { return divide_up(s->depth * level_size(s->form), 4); }
INLINE i64 grids_offset(const slicing *s) { return round_up(s->depth, LANES) * level_size(s->form); }

/* The strides count floats. */
void round_slices(const slicing *s, const float *x, i64 x_stride, float *y, i64 y_stride, i64 rows);

/* y = clamp(x @ weights * scales + biases + addend), for one panel.

   Tap t of row r is the rounded row `table[t * rows + r]`. TILE_ROWS more entries must follow. */
typedef struct {
    slicing x;
    i64 rows, columns, taps;
    const float *const *table;
    const uint8_t *weights;
    const uint32_t *column_sums; /* for QUADS: PANEL of them for each slice of each tap */
    const float *scales, *biases; /* with room for whole vectors */
    const float *addend;          /* or NULL */
    float *y, *partial;           /* the latter has room for a tile */
    i64 addend_stride, y_stride;
    bool clamps;
    float low, high;
} sliced_multiplication;

void multiply_slices(const sliced_multiplication *m);
