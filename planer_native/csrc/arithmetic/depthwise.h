/* The micro-kernel of depthwise convolution. */
#pragma once

#include "arithmetic/vector.h"

/* Neighbouring outputs that are summed at once, so that each input is loaded once for them all. */
enum { SPAN = 8 };

/* Up to SPAN outputs of one line, from `lines` lines of input.

   For each of those, `table` points to `inputs` pixels, to which `offset` is added, and `weights`
   to one row of the kernel, as (tap, channel). Output i reads the pixels `i * step + tap`. */
typedef struct {
    const char *const *table;
    const float *const *weights;
    i64 lines, inputs, offset, taps, step;
    i64 outputs, channels;
    const float *bias; /* may be NULL */
    float *y;
    i64 y_stride;
    float low, high;
    bool has_bytes; /* in place of floats. They count from `zero`, and `offset` counts items */
    float zero;
} depthwise_span;

void convolve_span(const depthwise_span *s);
