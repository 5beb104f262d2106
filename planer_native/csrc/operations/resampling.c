/* Resizing, by tables of the inputs that each output blends along each axis. The lines that a line
   of the result reads are first blended into one. */
#include "operations/result.h"

/* Both tables are (output, tap). The indices are 32-bit integers, all within the input. */
typedef struct {
    i64 taps;
    place indices, weights;
} taps;

typedef struct {
    view x;
    i64 width; /* of x */
    taps axes[3];
    result out;
} resampling;

static i64 line_count(const resampling *r) {
    return pixel_count(r->out.sizes) / r->out.sizes[WIDTH];
}

static const int32_t *indices_of(const task *t, const taps *axis, i64 output) {
    return (const int32_t *)address(t, axis->indices) + output * axis->taps;
}

static const float *weights_of(const task *t, const taps *axis, i64 output) {
    return address(t, axis->weights) + output * axis->taps;
}

static partition split(const void *record, i64 threads) {
    const resampling *r = record;
    i64 lines = r->axes[0].taps * r->axes[1].taps, channels = r->out.sizes[CHANNEL];
    i64 each =
        (lines * r->width + r->axes[2].taps * r->out.sizes[WIDTH]) * divide_up(channels, LANES);
    i64 cycles = 2 * line_count(r) * each + result_cycles(&r->out);
    partition parts =
        split_evenly(line_count(r), lines > 1 ? 1 : r->out.sizes[WIDTH], cycles, threads);
    parts.scratch = lines > 1 ? r->width * channels : 0;
    return parts;
}

static void add_line(float *sum, bool is_first, matrix x, float weight, i64 rows, i64 columns) {
    if (x.row_stride == columns) columns *= rows, rows = 1;
    for (i64 row = 0; row < rows; row++, sum += columns) {
        const float *from = x.values + row * x.row_stride;
        for (i64 c = 0; c < columns; c += LANES) {
            vec term = load_some(from + c, columns - c) * weight;
            store_some(sum + c, is_first ? term : term + load_some(sum + c, columns - c),
                       columns - c);
        }
    }
}

/* An axis with one tap has the weight 1. */
static matrix blend_lines(const resampling *r, const task *t, const i64 *at) {
    const taps *deep = &r->axes[0], *high = &r->axes[1];
    for (i64 i = 0; i < deep->taps; i++) {
        for (i64 j = 0; j < high->taps; j++) {
            i64 from[CHANNEL] = {at[BATCH], indices_of(t, deep, at[DEPTH])[i],
                                 indices_of(t, high, at[HEIGHT])[j], 0};
            matrix line = {pixel(t, &r->x, from), r->x.strides[WIDTH], 1};
            if (deep->taps * high->taps == 1) return line;
            float weight = weights_of(t, deep, at[DEPTH])[i] * weights_of(t, high, at[HEIGHT])[j];
            add_line(t->scratch, i + j == 0, line, weight, r->width, r->out.sizes[CHANNEL]);
        }
    }
    return (matrix){t->scratch, r->out.sizes[CHANNEL], 1};
}

INLINE void blend_pixels(matrix y, matrix x, const int32_t *indices, const float *weights,
                         i64 count, i64 outputs, i64 channels) {
    for (i64 i = 0; i < outputs; i++, indices += count, weights += count) {
        float *to = y.values + i * y.row_stride;
        if (channels < 4) { /* quicker than a vector that is mostly empty */
            ROLLED for (i64 c = 0; c < channels; c++) {
                float sum = x.values[indices[0] * x.row_stride + c] * weights[0];
                for (i64 tap = 1; tap < count; tap++)
                    sum += x.values[indices[tap] * x.row_stride + c] * weights[tap];
                to[c] = sum;
            }
            continue;
        }
        for (i64 c = 0; c < channels; c += LANES) {
            vec sum =
                load_some(x.values + indices[0] * x.row_stride + c, channels - c) * weights[0];
            for (i64 tap = 1; tap < count; tap++) {
                sum += load_some(x.values + indices[tap] * x.row_stride + c, channels - c) *
                       weights[tap];
            }
            store_some(to + c, sum, channels - c);
        }
    }
}

static void run(const void *record, const task *t) {
    const resampling *r = record;
    const taps *wide = &r->axes[2];
    const i64 channels = r->out.sizes[CHANNEL];
    const range lines = task_rows(t, line_count(r), 1),
                pixels = task_columns(t, r->out.sizes[WIDTH], 1);
    const int32_t *indices = indices_of(t, wide, pixels.first);
    const float *weights = weights_of(t, wide, pixels.first);
    for (i64 line = lines.first; line < lines.end; line++) {
        block b = {{0}, WIDTH, 1, pixels.end - pixels.first, {0, channels}};
        unravel(b.at, line, r->out.sizes, WIDTH);
        b.at[WIDTH] = pixels.first;
        matrix x = blend_lines(r, t, b.at), y = matrix_of(t, &r->out.y, &b);
        if (wide->taps == 1) blend_pixels(y, x, indices, weights, 1, b.rows, channels);
        else if (wide->taps == 2) blend_pixels(y, x, indices, weights, 2, b.rows, channels);
        else blend_pixels(y, x, indices, weights, wide->taps, b.rows, channels);
        apply_steps(t, &r->out, 0, &r->out.y, &b);
    }
}

const operation resampling_operation = {split, run};
