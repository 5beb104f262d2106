/* The micro-kernel of depthwise convolution. */
#pragma once

#include "arithmetic/vector.h"

/* Some outputs of one line, from `line_count` lines of input. Each line has the weights of one row
   of the kernel, as (tap, channel). Output i reads pixel `start + i * stride + tap * dilation`, and
   pixels outside 0 to `width` are left out. */
typedef struct {
    const float *x, *weights;
} depthwise_line;

typedef struct {
    const depthwise_line *lines;
    i64 line_count, width, start, taps, stride, dilation;
    i64 outputs, channels, x_stride, weight_stride, y_stride;
    const float *bias; /* may be NULL */
    float *y;
    float low, high;
} depthwise_row;

void convolve_depthwise(const depthwise_row *d);
