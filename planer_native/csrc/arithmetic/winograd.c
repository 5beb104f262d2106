/* The points are 0, pairs +p and -p, and infinity, in that order. Every coefficient follows from
   them, and the compiler works it out. */
#include "arithmetic/winograd.h"

INLINE int pair_count(int points) { return points / 2 - 1; }

/* These keep the rounding errors of float32 small. */
INLINE float point(int points, int pair) {
    if (points == 6) return pair == 0 ? 0.625f : 1.5f;
    return pair == 0 ? 1 : pair == 1 ? 2 : 0.5f;
}

INLINE float power(float base, int exponent) {
    float result = 1;
    UNROLLED for (int i = 0; i < MOST_POINTS; i++) result *= i < exponent ? base : 1;
    return result;
}

/* The product of s - p * p over all pairs but one, or over all if `skipped` is -1. */
INLINE float vanishing(int points, int skipped, float s) {
    float result = 1;
    UNROLLED for (int pair = 0; pair < pair_count(points); pair++) {
        if (pair != skipped) result *= s - power(point(points, pair), 2);
    }
    return result;
}

/* The coefficients of that polynomial in s, times every second value of x. */
INLINE vec weighted_by_vanishing(int points, int skipped, const vec *x) {
    float coefficients[MOST_POINTS / 2] = {1}; /* from the highest power */
    UNROLLED for (int pair = 0; pair < pair_count(points); pair++) {
        float root = pair == skipped ? 0 : power(point(points, pair), 2);
        UNROLLED for (int i = MOST_POINTS / 2 - 1; i > 0; i--)
            coefficients[i] -= root * coefficients[i - 1];
    }
    const int degree = pair_count(points) - (skipped >= 0);
    vec sum = x[2 * degree];
    UNROLLED for (int i = 1; i < MOST_POINTS / 2; i++) {
        if (i <= degree) sum += coefficients[i] * x[2 * (degree - i)];
    }
    return sum;
}

INLINE void transform_inputs(vec *to, const vec *x, int points) {
    to[0] = weighted_by_vanishing(points, -1, x);
    to[points - 1] = weighted_by_vanishing(points, -1, x + 1);
    UNROLLED for (int pair = 0; pair < pair_count(points); pair++) {
        vec odd = weighted_by_vanishing(points, pair, x + 1);
        vec even = weighted_by_vanishing(points, pair, x + 2);
        to[2 * pair + 1] = even + point(points, pair) * odd;
        to[2 * pair + 2] = even - point(points, pair) * odd;
    }
}

/* The kernel as a polynomial, at each point. `taps` is odd. */
INLINE void transform_weights(vec *to, const vec *w, int points, int taps) {
    to[0] = w[0];
    to[points - 1] = w[taps - 1];
    UNROLLED for (int pair = 0; pair < pair_count(points); pair++) {
        float p = point(points, pair);
        vec even = w[0], odd = w[1];
        UNROLLED for (int i = 2; i < taps; i += 2) even += power(p, i) * w[i];
        UNROLLED for (int i = 3; i < taps; i += 2) odd += power(p, i - 1) * w[i];
        to[2 * pair + 1] = even + p * odd;
        to[2 * pair + 2] = even - p * odd;
    }
}

/* Lagrange's denominators are applied here, where they cost nothing. */
INLINE void transform_outputs(vec *y, const vec *products, int points, int outputs) {
    UNROLLED for (int i = 0; i < outputs; i++) y[i] = splat(-0.f); /* adding to this is free */
    y[0] += products[0] * (1 / vanishing(points, -1, 0));
    y[outputs - 1] += products[points - 1];
    UNROLLED for (int pair = 0; pair < pair_count(points); pair++) {
        float p = point(points, pair), denominator = 2 * p * p * vanishing(points, pair, p * p);
        vec plus = products[2 * pair + 1], minus = products[2 * pair + 2];
        UNROLLED for (int i = 0; i < outputs; i++) {
            y[i] += power(p, i) / denominator * (i % 2 ? plus - minus : plus + minus);
        }
    }
}

/* With rank 1, a tile has one row. */
INLINE int rows_of(int rank, int columns) { return rank == 2 ? columns : 1; }

INLINE bool is_whole(const patch *p, int rank, int side) {
    return !p->first[0] && !p->first[1] && p->end[0] == rows_of(rank, side) && p->end[1] == side;
}

/* One vector of channels. A `whole` tile has no padding and fills the vector. */
INLINE void input_tile(float *to, i64 plane, const patch *x, i64 channel, i64 lanes, vec *top,
                       bool whole, int rank, int points) {
    vec half[MOST_POINTS][MOST_POINTS], line[MOST_POINTS], done[MOST_POINTS];
    const i64 stride = x->strides[1], first = whole ? 0 : x->first[1], end = x->end[1];
    ROLLED for (int r = 0; r < rows_of(rank, points); r++) {
        if (whole || (r >= x->first[0] && r < x->end[0])) {
            const float *row = x->origin + (r - x->first[0]) * x->strides[0] + channel;
            vec largest = splat(0);
            UNROLLED for (int c = 0; c < points; c++) {
                bool exists = whole || (c >= first && c < end);
                line[c] = exists ? load_some(row + (c - first) * stride, lanes) : splat(0);
                largest = c ? raised(largest, line[c]) : absolute(line[c]);
            }
            *top = raised(*top, largest);
            transform_inputs(half[r], line, points);
        } else {
            UNROLLED for (int c = 0; c < points; c++) half[r][c] = splat(0);
        }
    }
    ROLLED for (int c = 0; c < points; c++) {
        UNROLLED for (int r = 0; r < rows_of(rank, points); r++) done[r] = line[r] = half[r][c];
        if (rank == 2) transform_inputs(done, line, points);
        float *column = to + c * rows_of(rank, points) * plane + channel;
        UNROLLED for (int r = 0; r < rows_of(rank, points); r++)
            store_some(column + r * plane, done[r], lanes);
    }
}

INLINE void inputs(float *to, i64 plane, const patch *x, i64 channels, float *top, int rank,
                   int points) {
    vec largest = load(top);
    i64 c = 0;
    if (is_whole(x, rank, points)) {
        for (; c + LANES <= channels; c += LANES)
            input_tile(to, plane, x, c, LANES, &largest, true, rank, points);
    }
    for (; c + LANES <= channels; c += LANES)
        input_tile(to, plane, x, c, LANES, &largest, false, rank, points);
    if (c < channels) input_tile(to, plane, x, c, channels - c, &largest, false, rank, points);
    store(top, largest);
}

INLINE void weights(float *to, i64 plane, const float *from, i64 tap_stride, i64 count, int rank,
                    int points, int taps) {
    for (i64 i = 0; i < count; i += LANES) {
        vec half[MOST_POINTS][MOST_POINTS], line[MOST_POINTS], done[MOST_POINTS];
        UNROLLED for (int r = 0; r < rows_of(rank, taps); r++) {
            UNROLLED for (int c = 0; c < taps; c++)
                line[c] = load(from + (r * taps + c) * tap_stride + i);
            transform_weights(half[r], line, points, taps);
        }
        float *target = to + i;
        UNROLLED for (int c = 0; c < points; c++) {
            UNROLLED for (int r = 0; r < rows_of(rank, taps); r++) done[r] = line[r] = half[r][c];
            if (rank == 2) transform_weights(done, line, points, taps);
            UNROLLED for (int r = 0; r < rows_of(rank, points); r++, target += plane)
                store(target, done[r]);
        }
    }
}

INLINE void outputs(const patch *y, const float *from, i64 plane, i64 channels, const float *bias,
                    float low, float high, int rank, int points, int side) {
    const i64 stride = y->strides[1], columns = y->end[1];
    for (i64 channel = 0; channel < channels; channel += LANES) {
        vec half[MOST_POINTS][MOST_POINTS], line[MOST_POINTS], done[MOST_POINTS];
        ROLLED for (int c = 0; c < points; c++) {
            const float *column = from + c * rows_of(rank, points) * plane + channel;
            UNROLLED for (int r = 0; r < rows_of(rank, points); r++)
                done[r] = line[r] = load(column + r * plane);
            if (rank == 2) transform_outputs(done, line, points, side);
            UNROLLED for (int r = 0; r < rows_of(rank, side); r++) half[r][c] = done[r];
        }
        i64 lanes = channels - channel;
        vec shift = bias ? load_some(bias + channel, lanes) : splat(0);
        ROLLED for (int r = 0; r < y->end[0]; r++) {
            float *row = y->origin + r * y->strides[0] + channel;
            transform_outputs(done, half[r], points, side);
            UNROLLED for (int c = 0; c < side; c++) {
                if (c < columns)
                    store_some(row + c * stride, clamp(done[c] + shift, low, high), lanes);
            }
        }
    }
}

#define EACH_FORM(DO) DO(2, 4, 3) DO(2, 6, 3) DO(2, 8, 3) DO(2, 8, 5) DO(1, 8, 3) DO(1, 8, 5)

#define DEFINE(rank, points, taps)                                                                 \
    static void inputs_##rank##points##taps(float *to, i64 plane, const patch *x, i64 channels,    \
                                            float *top) {                                          \
        inputs(to, plane, x, channels, top, rank, points);                                         \
    }                                                                                              \
    static void weights_##rank##points##taps(float *to, i64 plane, const float *from,              \
                                             i64 tap_stride, i64 count) {                          \
        weights(to, plane, from, tap_stride, count, rank, points, taps);                           \
    }                                                                                              \
    static void outputs_##rank##points##taps(const patch *y, const float *from, i64 plane,         \
                                             i64 channels, const float *bias, float low,           \
                                             float high) {                                         \
        outputs(y, from, plane, channels, bias, low, high, rank, points, points - taps + 1);       \
    }
EACH_FORM(DEFINE)

#define LIST(r, p, t) {r, p, t, inputs_##r##p##t, weights_##r##p##t, outputs_##r##p##t},
const winograd_form winograd_forms[] = {EACH_FORM(LIST)};
