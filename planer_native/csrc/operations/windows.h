/* Tables of the pixels in each window, with which a convolution needs no copy of them. */
#pragma once

#include "runtime/operation.h"

INLINE i64 window_taps(const window *w) { return w[0].kernel * w[1].kernel * w[2].kernel; }

/* For each tap, and for each of these rows of a result of `sizes`: a pixel of x, or `zeros`. */
void point_at_windows(const task *t, const view *x, const window *windows, const i64 *sizes,
                      range rows, const float **table, const float *zeros);
