/* The statistics of group and instance norm, as two operations on the same record. The first finds
   the moments of each channel in each piece of an image, and the second joins them. */
#include "runtime/operation.h"

typedef struct {
    i64 samples, pixels, channels, groups, piece_length;
    place x;
    i64 sample_stride, pixel_stride;
    /* (sample, piece, 3, channel): a rough mean, the sum of deviations from it, and of squares */
    place moments;
    number eps;
    place gain, bias; /* may be NULL */
    place statistics; /* (sample, 3, channel): what to subtract, to multiply by, and to add */
} group_norm;

static i64 piece_count(const group_norm *g) { return divide_up(g->pixels, g->piece_length); }

static i64 piece_pixels(const group_norm *g, i64 index) {
    return least(g->piece_length, g->pixels - index * g->piece_length);
}

static partition split_moments(const void *record, i64 threads) {
    const group_norm *g = record;
    i64 cycles = g->samples * g->pixels * divide_up(g->channels, LANES) * 6;
    return split_evenly(g->samples * piece_count(g), divide_up(g->channels, LINE_FLOATS), cycles,
                        threads);
}

typedef struct {
    vec sum, squares;
} deviations;

/* Those of x - centre down some rows. What a caller does not use is not computed. */
INLINE deviations deviations_from(const float *x, i64 stride, i64 rows, i64 lanes, vec centre) {
    vec sums[2] = {splat(0), splat(0)}, squares[2] = {splat(0), splat(0)};
    for (i64 r = 0; r < rows; r += 2) {
        UNROLLED for (int i = 0; i < 2; i++) {
            vec deviation =
                r + i < rows ? load_some(x + (r + i) * stride, lanes) - centre : splat(0);
            sums[i] += deviation;
            squares[i] += deviation * deviation;
        }
    }
    return (deviations){sums[0] + sums[1], squares[0] + squares[1]};
}

INLINE void store_moments(const group_norm *g, float *moments, const float *x, i64 rows,
                          i64 lanes) {
    /* Measured from the first value, the mean of a constant channel is exact. */
    vec centre = load_some(x, lanes);
    centre += deviations_from(x, g->pixel_stride, rows, lanes, centre).sum / (float)rows;
    deviations found = deviations_from(x, g->pixel_stride, rows, lanes, centre);
    store_some(moments, centre, lanes);
    store_some(moments + g->channels, found.sum, lanes);
    store_some(moments + 2 * g->channels, found.squares, lanes);
}

static void find_moments(const void *record, const task *t) {
    const group_norm *g = record;
    const i64 each = piece_count(g), stride = g->pixel_stride;
    const range pieces = task_rows(t, g->samples * each, 1),
                channels = task_columns(t, g->channels, LINE_FLOATS);
    for (i64 index = pieces.first; index < pieces.end; index++) {
        const float *x = address(t, g->x) + index / each * g->sample_stride +
                         index % each * g->piece_length * stride;
        float *moments = address(t, g->moments) + index * 3 * g->channels;
        i64 rows = piece_pixels(g, index % each);
        for (i64 c = channels.first; c < channels.end; c += LANES) {
            if (c + LANES <= channels.end) store_moments(g, moments + c, x + c, rows, LANES);
            else store_moments(g, moments + c, x + c, rows, channels.end - c);
        }
    }
}

static partition split_statistics(const void *record, i64 threads) {
    const group_norm *g = record;
    return split_evenly(g->samples * g->groups, 1, g->samples * g->channels * piece_count(g) * 10,
                        threads);
}

static void join_moments(const void *record, const task *t) {
    const group_norm *g = record;
    const i64 pieces = piece_count(g), width = g->channels / g->groups;
    const float *gain = address(t, g->gain), *bias = address(t, g->bias);
    const range groups = task_rows(t, g->samples * g->groups, 1);
    for (i64 index = groups.first; index < groups.end; index++) {
        i64 sample = index / g->groups, first = index % g->groups * width;
        const float *moments = address(t, g->moments) + sample * pieces * 3 * g->channels + first;
        double origin = moments[0], sum = 0, squares = 0, count = (double)(g->pixels * width);
        for (i64 p = 0; p < pieces; p++) {
            const float *centres = moments + p * 3 * g->channels;
            double weight = (double)piece_pixels(g, p);
            for (i64 c = 0; c < width; c++) {
                double offset = centres[c] - origin, own_sum = centres[g->channels + c];
                sum += weight * offset + own_sum;
                squares += (weight * offset + 2 * own_sum) * offset + centres[2 * g->channels + c];
            }
        }
        double shift = sum / count, variance = squares / count - shift * shift;
        float scale = 1 / __builtin_sqrtf((float)(variance < 0 ? 0 : variance) + g->eps.value);
        float mean = (float)(origin + shift), rounding = (float)(mean - origin - shift);
        float *statistics = address(t, g->statistics) + sample * 3 * g->channels;
        for (i64 c = first; c < first + width; c++) {
            float factor = gain ? scale * gain[c] : scale;
            statistics[c] = mean;
            statistics[g->channels + c] = factor;
            statistics[2 * g->channels + c] = rounding * factor + (bias ? bias[c] : 0);
        }
    }
}

const operation moments_operation = {split_moments, find_moments};
const operation group_statistics_operation = {split_statistics, join_moments};
