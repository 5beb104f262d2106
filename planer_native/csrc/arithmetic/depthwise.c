#include "arithmetic/depthwise.h"

#include "arithmetic/integers.h"

enum { MOST_TAPS = 7 };

INLINE vec input_at(const depthwise_span *s, const char *pixel, i64 offset, i64 lanes) {
    if (!s->has_bytes) return load_some((const float *)pixel + offset, lanes);
    return to_floats(widen_some_bytes((const uint8_t *)pixel + offset, lanes)) - s->zero;
}

INLINE void add_line(vec *sums, const char *const *pixels, i64 offset, const float *weights,
                     const depthwise_span *s, int taps, int step) {
    vec kernel[MOST_TAPS];
    UNROLLED for (int t = 0; t < taps; t++) kernel[t] = load(weights + t * s->channels);
    UNROLLED for (int i = 0; i < (SPAN - 1) * step + taps; i++) {
        vec input = input_at(s, pixels[i], offset, LANES);
        UNROLLED for (int t = 0; t < taps; t++) {
            int output = (i - t) / step;
            if (i >= t && (i - t) % step == 0 && output < SPAN) sums[output] += input * kernel[t];
        }
    }
}

/* For any window, and for channels that fill no vector. */
INLINE void add_any_line(vec *sums, const char *const *pixels, i64 offset, const float *weights,
                         const depthwise_span *s, i64 lanes) {
    for (i64 t = 0; t < s->taps; t++) {
        vec weight = load_some(weights + t * s->channels, lanes);
        UNROLLED for (int i = 0; i < SPAN; i++) {
            sums[i] += input_at(s, pixels[i * s->step + t], offset, lanes) * weight;
        }
    }
}

/* `taps` is 0 for a window that has no code of its own. */
INLINE void convolve_channels(const depthwise_span *span, bool bytes, i64 lanes, int taps,
                              int step) {
    depthwise_span s = *span; /* a copy, which no store can change */
    s.has_bytes = bytes;
    for (i64 next = 0; next < s.channels; next += LANES) {
        i64 c = least(next, s.channels - lanes); /* the last vector may overlap the one before it */
        vec sums[SPAN], bias = s.bias ? load_some(s.bias + c, lanes) : splat(0);
        UNROLLED for (int i = 0; i < SPAN; i++) sums[i] = bias;
        const char *const *pixels = s.table;
        ROLLED for (i64 line = 0; line < s.lines; line++, pixels += s.inputs) {
            const float *weights = s.weights[line] + c;
            if (taps) add_line(sums, pixels, s.offset + c, weights, &s, taps, step);
            else add_any_line(sums, pixels, s.offset + c, weights, &s, lanes);
        }
        UNROLLED for (int i = 0; i < SPAN; i++) {
            if (i >= s.outputs) break;
            vec y = bytes ? sums[i] : clamp(sums[i], s.low, s.high);
            store_some(s.y + i * s.y_stride + c, y, lanes);
        }
    }
}

INLINE void convolve_items(const depthwise_span *s, bool bytes) {
    if (s->channels < LANES) convolve_channels(s, bytes, s->channels, 0, 0);
    else if (s->taps == 3 && s->step == 1) convolve_channels(s, bytes, LANES, 3, 1);
    else if (s->taps == 3 && s->step == 2) convolve_channels(s, bytes, LANES, 3, 2);
    else if (s->taps == 5 && s->step == 1) convolve_channels(s, bytes, LANES, 5, 1);
    else if (s->taps == 5 && s->step == 2) convolve_channels(s, bytes, LANES, 5, 2);
    else if (s->taps == 7 && s->step == 1) convolve_channels(s, bytes, LANES, 7, 1);
    else convolve_channels(s, bytes, LANES, 0, 0);
}

void convolve_span(const depthwise_span *s) {
    if (s->has_bytes) convolve_items(s, true);
    else convolve_items(s, false);
}
