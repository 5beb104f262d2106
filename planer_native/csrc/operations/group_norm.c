/* The statistics of group and instance norm, as two operations on the same record. The first finds
   the moments of each channel in each piece of an image, and the second joins them. */
#include "runtime/operation.h"

typedef struct {
    i64 samples, pixels, channels, groups, piece_length;
    place x;
    i64 sample_stride, pixel_stride;
    place moments; /* (sample, piece, 2, channel): the mean, and the squared deviations from it */
    number eps;
    place gain;       /* may be NULL */
    place statistics; /* (sample, 2, channel): what to subtract, and what to multiply by */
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

/* The sum of x - centre down some rows, or of its square. */
INLINE vec deviations(const float *x, i64 stride, i64 rows, i64 lanes, vec centre, bool squared) {
    vec sums[2] = {splat(0), splat(0)};
    for (i64 r = 0; r < rows; r += 2) {
        UNROLLED for (int i = 0; i < 2; i++) {
            vec deviation =
                r + i < rows ? load_some(x + (r + i) * stride, lanes) - centre : splat(0);
            sums[i] += squared ? deviation * deviation : deviation;
        }
    }
    return sums[0] + sums[1];
}

static void find_moments(const void *record, const task *t) {
    const group_norm *g = record;
    const i64 each = piece_count(g), stride = g->pixel_stride;
    const range pieces = task_rows(t, g->samples * each, 1),
                channels = task_columns(t, g->channels, LINE_FLOATS);
    for (i64 index = pieces.first; index < pieces.end; index++) {
        const float *x = address(t, g->x) + index / each * g->sample_stride +
                         index % each * g->piece_length * stride;
        float *moments = address(t, g->moments) + index * 2 * g->channels;
        i64 rows = piece_pixels(g, index % each);
        for (i64 c = channels.first; c < channels.end; c += LANES) {
            /* Measured from the first value, the mean of a constant channel is exact. */
            i64 lanes = channels.end - c;
            vec mean = load_some(x + c, lanes);
            mean += deviations(x + c, stride, rows, lanes, mean, false) / (float)rows;
            store_some(moments + c, mean, lanes);
            store_some(moments + g->channels + c,
                       deviations(x + c, stride, rows, lanes, mean, true), lanes);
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
    const float *gain = address(t, g->gain);
    const range groups = task_rows(t, g->samples * g->groups, 1);
    for (i64 index = groups.first; index < groups.end; index++) {
        i64 sample = index / g->groups, first = index % g->groups * width;
        const float *moments = address(t, g->moments) + sample * pieces * 2 * g->channels + first;
        double origin = moments[0], sum = 0, squares = 0, count = (double)(g->pixels * width);
        for (i64 p = 0; p < pieces; p++) {
            const float *means = moments + p * 2 * g->channels;
            double weight = (double)piece_pixels(g, p);
            for (i64 c = 0; c < width; c++) {
                double offset = means[c] - origin;
                sum += weight * offset;
                squares += weight * offset * offset + means[g->channels + c];
            }
        }
        double shift = sum / count, variance = squares / count - shift * shift;
        float scale = 1 / __builtin_sqrtf((float)(variance < 0 ? 0 : variance) + g->eps.value);
        float *statistics = address(t, g->statistics) + sample * 2 * g->channels;
        for (i64 c = first; c < first + width; c++) {
            statistics[c] = (float)(origin + shift);
            statistics[g->channels + c] = gain ? scale * gain[c] : scale;
        }
    }
}

const operation moments_operation = {split_moments, find_moments};
const operation group_statistics_operation = {split_statistics, join_moments};
