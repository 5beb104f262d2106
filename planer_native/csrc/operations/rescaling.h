/* What the operations on integers share: their inputs' grids, and the way from sums to results. */
#pragma once

#include "arithmetic/integers.h"
#include "operations/result.h"

/* A level stands for `(level - zero) * scale`. */
typedef struct {
    float scale;
    uint32_t zero;
} grid;

/* The grid that a `rounding` found. If that is NULL, levels count from `zero`, with the scale 1. */
typedef struct {
    place found;
    i64 zero;
} given_grid;

INLINE grid grid_of(const task *t, const given_grid *given) {
    const grid *found = bytes_at(t, given->found);
    return found ? *found : (grid){1, (uint32_t)given->zero};
}

enum item_kind { FLOAT_ITEMS, SUM_ITEMS, BYTE_ITEMS, SHORT_ITEMS };

INLINE i64 item_bytes(i64 kind) { return kind == BYTE_ITEMS ? 1 : kind == SHORT_ITEMS ? 2 : 4; }

/* In this order, each of which rounds as it would by itself:

       y = y * scales + biases                                  if there are scales
       y = rint(clamp(y, first_low, first_high)) * first_scale  if it `rounds_first`
       y += (addend - addend_zero) * addend_scale               if there is an addend, of bytes
       the result's steps
       y = rint(clamp(y / divisor, low, high)) + zero           if it `stores` bytes or shorts

   Bytes that come in are `(y - first_zero) * first_scale`. Sums are stored as they are. */
typedef struct {
    place scales, biases; /* both or neither */
    i64 rounds_first;
    number first_low, first_high, first_zero, first_scale;
    view addend;
    number addend_zero, addend_scale;
    i64 stores;
    number divisor, low, high;
    i64 zero;
} rescaling;

/* What an operation made for a block. `grid_scale` multiplies `scales`. `scratch` has room for the
   block, and may be the values. */
typedef struct {
    i64 kind;
    const void *values;
    i64 stride;
    float grid_scale;
    float *scratch;
    i64 scratch_stride;
} unscaled;

void rescale(const task *t, const rescaling *how, const result *out, const block *b,
             const unscaled *made);

/* `even_runs`, with the addend too. */
runs rescaled_runs(const rescaling *how, const result *out, const view *also);

INLINE void *block_start(const task *t, const view *v, const block *b, i64 itemsize) {
    return (char *)item_at(t, v, b->at, itemsize) + b->channels.first * itemsize;
}

/* This writes whole vectors, so it needs room beyond `count`. */
INLINE void fill_bytes(void *to, uint8_t byte, i64 count) {
    ROLLED for (i64 i = 0; i < count; i += 4 * LANES)
        store_bits((char *)to + i, 0x01010101u * byte + (bits){0});
}
