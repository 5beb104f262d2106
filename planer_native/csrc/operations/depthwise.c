/* Depthwise convolution, a line of the result at a time. The weights are (tap, channel). */
#include "arithmetic/depthwise.h"

#include "operations/rescaling.h"

typedef struct {
    view x;
    window windows[3];
    place weights, bias;
    result out;
} depthwise;

typedef struct {
    depthwise plain;
} float_depthwise;

/* The same on bytes, with whole weights and so few taps that floats hold the sums exactly. */
typedef struct {
    given_grid x_grid;
    rescaling how;
    depthwise plain;
} integer_depthwise;

/* Long lines are cut into strips, so that the next line finds its inputs in the cache. */
enum { STRIP_FLOATS = 16384 };

static i64 line_count(const depthwise *d) {
    return pixel_count(d->out.sizes) / d->out.sizes[WIDTH];
}
static i64 kernel_lines(const depthwise *d) { return d->windows[0].kernel * d->windows[1].kernel; }
static i64 zero_count(const depthwise *d) { return round_up(d->out.sizes[CHANNEL], LINE_FLOATS); }

/* The sums of bytes wait for their rescaling in the first-level cache. */
static i64 strip_width(const depthwise *d, bool has_bytes) {
    return round_up(STRIP_FLOATS / (has_bytes ? 4 : 1) / d->out.sizes[CHANNEL] + 1, SPAN);
}
static i64 totals_count(const depthwise *d) { return strip_width(d, true) * zero_count(d); }

/* A span's windows share their entries in the table where they overlap. */
static i64 table_step(const window *w) {
    return w->dilation == 1 ? least(w->stride, w->kernel) : w->kernel;
}
static i64 table_inputs(const window *w) { return (SPAN - 1) * table_step(w) + w->kernel; }

static partition split(const void *record, i64 threads) {
    const depthwise *d = record;
    i64 vectors = pixel_count(d->out.sizes) * divide_up(d->out.sizes[CHANNEL], LANES);
    i64 cycles = vectors * kernel_lines(d) * d->windows[2].kernel + result_cycles(&d->out);
    partition parts =
        split_evenly(line_count(d), divide_up(d->out.sizes[WIDTH], SPAN), cycles, threads);
    i64 pointers = kernel_lines(d) * (2 + table_inputs(&d->windows[2]));
    parts.scratch = zero_count(d) + 2 * pointers;
    return parts;
}

/* The lines of input for the output line at `at`, without the padding, and their weights. */
static i64 find_lines(const depthwise *d, const task *t, const i64 *at, i64 itemsize,
                      const char **lines, const float **weights) {
    const window *deep = &d->windows[0], *high = &d->windows[1];
    const i64 row_weights = d->windows[2].kernel * d->out.sizes[CHANNEL];
    range planes = taps_inside(deep, at[DEPTH]), rows = taps_inside(high, at[HEIGHT]);
    i64 count = 0;
    for (i64 i = planes.first; i < planes.end; i++) {
        for (i64 j = rows.first; j < rows.end; j++, count++) {
            i64 from[CHANNEL] = {at[BATCH], input_of(deep, at[DEPTH], i),
                                 input_of(high, at[HEIGHT], j), 0};
            lines[count] = item_at(t, &d->x, from, itemsize);
            weights[count] = address(t, d->weights) + (i * high->kernel + j) * row_weights;
        }
    }
    return count;
}

/* Point at the pixels of the span that starts at output `first`. */
static void fill_table(const depthwise *d, const depthwise_span *s, const char **table,
                       const char *const *lines, i64 first, const void *zeros) {
    const window *w = &d->windows[2];
    const i64 stride = d->x.strides[WIDTH] * (s->has_bytes ? 1 : 4);
    for (i64 i = 0, output = first, tap = 0; i < s->inputs; i++) {
        i64 input = input_of(w, output, tap), offset = input * stride;
        ROLLED for (i64 line = 0; line < s->lines; line++) {
            table[line * s->inputs + i] = is_inside(w, input) ? lines[line] + offset : zeros;
        }
        if (++tap == s->step) tap = 0, output++;
    }
}

/* `whole` is NULL for floats. */
INLINE void convolve(const depthwise *d, const integer_depthwise *whole, const task *t) {
    const window *w = &d->windows[2];
    const i64 channels = d->out.sizes[CHANNEL], strip = strip_width(d, whole);
    const range rows = task_rows(t, line_count(d), 1), pixels = task_columns(t, w->outputs, SPAN);
    const bounds clip = leading_clip(&d->out, 0);
    const char **lines = (const char **)(t->scratch + zero_count(d));
    const float **weights = (const float **)(lines + kernel_lines(d));
    const char **table = lines + 2 * kernel_lines(d);
    float *totals = t->scratch + t->parts.scratch - (whole ? totals_count(d) : 0);
    const grid g = whole ? grid_of(t, &whole->x_grid) : (grid){1, 0};
    depthwise_span s = {.table = table,
                        .weights = weights,
                        .inputs = table_inputs(w),
                        .taps = w->kernel,
                        .step = table_step(w),
                        .channels = channels,
                        .bias = address(t, d->bias),
                        .y_stride = whole ? zero_count(d) : d->out.y.strides[WIDTH],
                        .low = clip.low,
                        .high = clip.high,
                        .has_bytes = whole,
                        .zero = (float)g.zero};
    fill_bytes(t->scratch, (uint8_t)g.zero, 4 * zero_count(d));
    for (i64 start = pixels.first; start < pixels.end; start += strip) {
        block b = {{0}, WIDTH, 1, least(strip, pixels.end - start), {0, channels}};
        for (i64 row = rows.first; row < rows.end; row++) {
            unravel(b.at, row, d->out.sizes, WIDTH);
            b.at[WIDTH] = start;
            s.lines = find_lines(d, t, b.at, whole ? 1 : 4, lines, weights);
            s.y = whole ? totals : pixel(t, &d->out.y, b.at);
            bool was_inside = false;
            for (i64 first = start; first < start + b.rows;
                 first += SPAN, s.y += SPAN * s.y_stride) {
                /* Away from the padding, the last span's table serves again. */
                bool inside = input_of(w, first, 0) >= 0 &&
                              input_of(w, first + SPAN - 1, w->kernel - 1) < w->size;
                s.offset =
                    inside && was_inside ? s.offset + SPAN * w->stride * d->x.strides[WIDTH] : 0;
                if (!inside || !was_inside) fill_table(d, &s, table, lines, first, t->scratch);
                was_inside = inside;
                s.outputs = start + b.rows - first;
                convolve_span(&s);
            }
            unscaled made = {FLOAT_ITEMS, totals, s.y_stride, g.scale, totals, s.y_stride};
            if (whole) rescale(t, &whole->how, &d->out, &b, &made);
            else apply_steps(t, &d->out, clip.next_step, &d->out.y, &b);
        }
    }
}

static void run(const void *record, const task *t) { convolve(record, NULL, t); }

static partition split_integers(const void *record, i64 threads) {
    const depthwise *d = &((const integer_depthwise *)record)->plain;
    partition parts = split(d, threads);
    parts.scratch = round_up(parts.scratch, LINE_FLOATS) + totals_count(d);
    return parts;
}

static void run_integers(const void *record, const task *t) {
    const integer_depthwise *whole = record;
    convolve(&whole->plain, whole, t);
}

const operation float_depthwise_operation = {split, run};
const operation integer_depthwise_operation = {split_integers, run_integers};
