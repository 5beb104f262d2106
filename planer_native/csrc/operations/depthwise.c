/* Depthwise convolution, a line of the result at a time. The weights are (tap, channel). */
#include "arithmetic/depthwise.h"

#include "operations/result.h"

typedef struct {
    view x;
    window windows[3];
    place weights, bias;
    result out;
} depthwise;

/* Long lines are cut into strips, so that the next line finds its inputs in the cache. */
enum { STRIP_FLOATS = 16384, STRIP_UNIT = 8 };

static i64 strip_width(const depthwise *d) {
    return round_up(STRIP_FLOATS / d->out.sizes[CHANNEL] + 1, STRIP_UNIT);
}

static i64 line_count(const depthwise *d) {
    return pixel_count(d->out.sizes) / d->out.sizes[WIDTH];
}

static partition split(const void *record, i64 threads) {
    const depthwise *d = record;
    i64 lines = d->windows[0].kernel * d->windows[1].kernel;
    i64 vectors = pixel_count(d->out.sizes) * divide_up(d->out.sizes[CHANNEL], LANES);
    i64 cycles = vectors * lines * d->windows[2].kernel + result_cycles(&d->out);
    partition parts =
        split_evenly(line_count(d), divide_up(d->out.sizes[WIDTH], STRIP_UNIT), cycles, threads);
    parts.scratch = lines * (i64)(sizeof(depthwise_line) / sizeof(float));
    return parts;
}

/* The lines of input for the output line at `at`, without the padding. Returns their number. */
static i64 find_lines(const depthwise *d, const task *t, const i64 *at, depthwise_line *lines) {
    const window *deep = &d->windows[0], *high = &d->windows[1];
    const i64 row_weights = d->windows[2].kernel * d->out.sizes[CHANNEL];
    range planes = taps_inside(deep, at[DEPTH]), rows = taps_inside(high, at[HEIGHT]);
    i64 count = 0;
    for (i64 i = planes.first; i < planes.end; i++) {
        for (i64 j = rows.first; j < rows.end; j++) {
            i64 from[CHANNEL] = {at[BATCH],
                                 at[DEPTH] * deep->stride + i * deep->dilation - deep->before,
                                 at[HEIGHT] * high->stride + j * high->dilation - high->before, 0};
            const float *weights = address(t, d->weights) + (i * high->kernel + j) * row_weights;
            lines[count++] = (depthwise_line){pixel(t, &d->x, from), weights};
        }
    }
    return count;
}

static void run(const void *record, const task *t) {
    const depthwise *d = record;
    const window *w = &d->windows[2];
    const i64 channels = d->out.sizes[CHANNEL], strip = strip_width(d);
    const range lines = task_rows(t, line_count(d), 1),
                pixels = task_columns(t, w->outputs, STRIP_UNIT);
    const bounds clip = leading_clip(&d->out, 0);
    depthwise_line *inputs = (depthwise_line *)t->scratch;
    depthwise_row row = {
        .lines = inputs,
        .width = w->size,
        .taps = w->kernel,
        .stride = w->stride,
        .dilation = w->dilation,
        .channels = channels,
        .x_stride = d->x.strides[WIDTH],
        .weight_stride = channels,
        .y_stride = d->out.y.strides[WIDTH],
        .bias = address(t, d->bias),
        .low = clip.low,
        .high = clip.high,
    };
    for (i64 first = pixels.first; first < pixels.end; first += strip) {
        row.start = first * w->stride - w->before;
        row.outputs = least(strip, pixels.end - first);
        for (i64 line = lines.first; line < lines.end; line++) {
            block b = {{0}, WIDTH, 1, row.outputs, {0, channels}};
            unravel(b.at, line, d->out.sizes, WIDTH);
            b.at[WIDTH] = first;
            row.line_count = find_lines(d, t, b.at, inputs);
            row.y = pixel(t, &d->out.y, b.at);
            convolve_depthwise(&row);
            apply_steps(t, &d->out, clip.next_step, &d->out.y, &b);
        }
    }
}

const operation depthwise_operation = {split, run};
