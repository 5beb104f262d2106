/* The transforms of Winograd's convolution, along one axis or two.

   Along an axis, a tile of `points` inputs and a kernel of `taps` weights are each transformed
   into `points` values. Their products, summed over the channels, transform back into
   `points - taps + 1` outputs. The transformed values at one point are a `plane` apart from those
   at the next, so that each point is one matrix product. */
#pragma once

#include "arithmetic/vector.h"

enum { MOST_POINTS = 8 };

/* The pixels of a tile, each a run of channels. Only those from `first` to before `end`, as
   (row, column), exist, and `origin` is the first of them. Other inputs count as zeros. */
typedef struct {
    float *origin;
    i64 strides[2], first[2], end[2];
} patch;

/* The larger of a magnitude and x's. As integers they keep their order, with NaN above all. */
INLINE vec raised(vec top, vec x) {
    return choose((mask)absolute(x) > (mask)top, absolute(x), top);
}

typedef struct {
    i64 rank, points, taps;
    /* It also raises the vector at `top` to the inputs' magnitudes. */
    void (*inputs)(float *to, i64 plane, const patch *x, i64 channels, float *top);
    /* `count` is a multiple of LANES. The kernel's weights are `tap_stride` apart. */
    void (*weights)(float *to, i64 plane, const float *from, i64 tap_stride, i64 count);
    /* `from` has whole vectors. `bias` may be NULL. */
    void (*outputs)(const patch *y, const float *from, i64 plane, i64 channels, const float *bias,
                    float low, float high);
} winograd_form;

/* In the order of `FORMS` in winograd.py. */
extern const winograd_form winograd_forms[];
