#include "arithmetic/depthwise.h"

/* Neighbouring outputs that are summed at once. Each input is loaded once for all of them. */
enum { SPAN = 8, MOST_TAPS = 7 };

/* Bit i of `present` says whether the span's input i is within the line. */
INLINE void add_line(vec *sums, const depthwise_row *d, const float *x, const float *weights,
                     i64 start, uint32_t present, int taps, int stride) {
    vec kernel[MOST_TAPS];
    UNROLLED for (int t = 0; t < taps; t++) kernel[t] = load(weights + t * d->weight_stride);
    const i64 step = d->x_stride;
    i64 offset = start * step;
    UNROLLED for (int i = 0; i < (SPAN - 1) * stride + taps; i++, offset += step) {
        if (!(present >> i & 1)) continue;
        vec input = load(x + offset);
        UNROLLED for (int t = 0; t < taps; t++) {
            int output = (i - t) / stride;
            if (i >= t && (i - t) % stride == 0 && output < SPAN) sums[output] += input * kernel[t];
        }
    }
}

/* For any window, and for channels that fill no vector. */
INLINE void add_any_line(vec *sums, const depthwise_row *d, const float *x, const float *weights,
                         i64 start, i64 lanes) {
    for (i64 t = 0; t < d->taps; t++) {
        vec weight = load_some(weights + t * d->weight_stride, lanes);
        UNROLLED for (int i = 0; i < SPAN; i++) {
            i64 pixel = start + i * d->stride + t * d->dilation;
            if ((uint64_t)pixel < (uint64_t)d->width) {
                sums[i] += load_some(x + pixel * d->x_stride, lanes) * weight;
            }
        }
    }
}

/* One vector of channels of one span. `taps` is 0 for a window that has no code of its own. */
INLINE void convolve_vector(const depthwise_row *d, i64 first, i64 channel, i64 lanes,
                            uint32_t present, int taps, int stride) {
    vec sums[SPAN], bias = d->bias ? load_some(d->bias + channel, lanes) : splat(0);
    UNROLLED for (int i = 0; i < SPAN; i++) sums[i] = bias;
    const i64 start = d->start + first * d->stride, count = d->outputs - first, step = d->y_stride;
    for (const depthwise_line *line = d->lines; line < d->lines + d->line_count; line++) {
        const float *x = line->x + channel, *weights = line->weights + channel;
        if (taps) add_line(sums, d, x, weights, start, present, taps, stride);
        else add_any_line(sums, d, x, weights, start, lanes);
    }
    float *y = d->y + first * step + channel, low = d->low, high = d->high;
    UNROLLED for (int i = 0; i < SPAN; i++) {
        if (i < count) store_some(y + i * step, clamp(sums[i], low, high), lanes);
    }
}

static void convolve_any(const depthwise_row *d, i64 first) {
    i64 c = 0;
    for (; c + LANES <= d->channels; c += LANES) convolve_vector(d, first, c, LANES, 0, 0, 0);
    if (c < d->channels) convolve_vector(d, first, c, d->channels - c, 0, 0, 0);
}

INLINE void convolve_row(const depthwise_row *d, int taps, int stride) {
    const int inputs = (SPAN - 1) * stride + taps;
    const uint32_t all = (1u << inputs) - 1;
    const i64 last = d->channels - LANES; /* the last vector may overlap the one before it */
    for (i64 first = 0; first < d->outputs; first += SPAN) {
        i64 start = d->start + first * stride;
        i64 from = least(most(-start, 0), inputs), to = least(most(d->width - start, 0), inputs);
        uint32_t present = ((1u << to) - 1) >> from << from;
        for (i64 c = 0; c < d->channels; c += LANES) {
            if (present == all) convolve_vector(d, first, least(c, last), LANES, all, taps, stride);
            else convolve_vector(d, first, least(c, last), LANES, present, taps, stride);
        }
    }
}

void convolve_depthwise(const depthwise_row *d) {
    i64 stride = d->dilation == 1 && d->channels >= LANES ? d->stride : 0;
    if (d->taps == 3 && stride == 1) convolve_row(d, 3, 1);
    else if (d->taps == 3 && stride == 2) convolve_row(d, 3, 2);
    else if (d->taps == 5 && stride == 1) convolve_row(d, 5, 1);
    else if (d->taps == 5 && stride == 2) convolve_row(d, 5, 2);
    else if (d->taps == 7 && stride == 1) convolve_row(d, 7, 1);
    else
        for (i64 first = 0; first < d->outputs; first += SPAN) convolve_any(d, first);
}
