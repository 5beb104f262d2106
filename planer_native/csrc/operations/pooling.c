/* The maximum or the mean of each window. The lines that a line of the result reads are first
   reduced to one, so that overlapping windows share that work. */
#include "operations/result.h"

typedef struct {
    view x;
    window windows[3];
    i64 function; /* MAXIMUM or ADD */
    /* A sum is divided by `divisor`. If that is 0, it is divided by the number of its taps that
       fall within `counted`, which is the input with or without its padding. */
    i64 divisor;
    range counted[3];
    result out;
} pooling;

enum { STRIP_FLOATS = 4096 };

static i64 line_count(const pooling *p) { return pixel_count(p->out.sizes) / p->out.sizes[WIDTH]; }

static i64 strip_width(const pooling *p) {
    return divide_up(STRIP_FLOATS, p->out.sizes[CHANNEL] * p->windows[2].stride);
}

static i64 reach(const window *w, i64 outputs) {
    return (outputs - 1) * w->stride + (w->kernel - 1) * w->dilation + 1;
}

static partition split(const void *record, i64 threads) {
    const pooling *p = record;
    const window *w = p->windows;
    i64 channels = p->out.sizes[CHANNEL],
        vectors = pixel_count(p->out.sizes) * divide_up(channels, LANES);
    i64 taps = least(w[0].kernel, w[0].size) * least(w[1].kernel, w[1].size) * w[2].stride +
               least(w[2].kernel, w[2].size);
    partition parts = split_evenly(line_count(p), w[2].outputs,
                                   2 * vectors * taps + result_cycles(&p->out), threads);
    parts.scratch = least(reach(&w[2], strip_width(p)), w[2].size) * channels;
    return parts;
}

static i64 counted_taps(const pooling *p, int axis, i64 output) {
    window w = p->windows[axis];
    w.before += p->counted[axis].first;
    w.size = p->counted[axis].end - p->counted[axis].first;
    range taps = taps_inside(&w, output);
    return most(taps.end - taps.first, 0);
}

/* Reduce the `inputs` of all lines that the line at `at` reads. No values if there is no line. */
static matrix reduce_lines(const pooling *p, const task *t, const i64 *at, range inputs) {
    const window *deep = &p->windows[0], *high = &p->windows[1];
    const i64 channels = p->out.sizes[CHANNEL];
    const range planes = taps_inside(deep, at[DEPTH]), rows = taps_inside(high, at[HEIGHT]);
    matrix so_far = {NULL, 0, 1}, scratch = {t->scratch, channels, 1};
    for (i64 i = planes.first; i < planes.end; i++) {
        for (i64 j = rows.first; j < rows.end; j++) {
            i64 from[CHANNEL] = {at[BATCH], input_of(deep, at[DEPTH], i),
                                 input_of(high, at[HEIGHT], j), inputs.first};
            matrix line = {pixel(t, &p->x, from), p->x.strides[WIDTH], 1};
            if (so_far.values)
                apply_function(p->function, 0, 0, scratch, so_far, line, inputs.end - inputs.first,
                               channels);
            so_far = so_far.values ? scratch : line;
        }
    }
    return so_far;
}

INLINE void pool_block(const pooling *p, const task *t, const block *b, bool sums) {
    const window *w = &p->windows[2];
    const i64 channels = p->out.sizes[CHANNEL], start = b->at[WIDTH] * w->stride - w->before;
    const range inputs = {most(start, 0), least(start + reach(w, b->rows), w->size)};
    const matrix x =
        inputs.first < inputs.end ? reduce_lines(p, t, b->at, inputs) : (matrix){NULL, 0, 1};
    const matrix y = matrix_of(t, &p->out.y, b);
    const i64 lines =
        sums ? counted_taps(p, 0, b->at[DEPTH]) * counted_taps(p, 1, b->at[HEIGHT]) : 0;
    for (i64 i = 0; i < b->rows; i++) {
        range taps = x.values ? taps_inside(w, b->at[WIDTH] + i) : (range){0, 0};
        i64 first = (start + i * w->stride - inputs.first) * x.row_stride,
            step = w->dilation * x.row_stride;
        float divisor =
            !sums ? 1
                  : (float)(p->divisor ? p->divisor : lines * counted_taps(p, 2, b->at[WIDTH] + i));
        for (i64 c = 0; c < channels; c += LANES) {
            vec total = splat(sums ? 0 : -INFINITE);
            ROLLED for (i64 tap = taps.first; tap < taps.end; tap++) {
                vec value = load_some(x.values + (first + tap * step + c), channels - c);
                total = sums ? total + value : maximum(total, value);
            }
            store_some(y.values + i * y.row_stride + c, sums ? total / divisor : total,
                       channels - c);
        }
    }
}

static void run(const void *record, const task *t) {
    const pooling *p = record;
    const i64 strip = strip_width(p);
    const range lines = task_rows(t, line_count(p), 1),
                pixels = task_columns(t, p->out.sizes[WIDTH], 1);
    for (i64 line = lines.first; line < lines.end; line++) {
        block b = {{0}, WIDTH, 1, 0, {0, p->out.sizes[CHANNEL]}};
        unravel(b.at, line, p->out.sizes, WIDTH);
        for (b.at[WIDTH] = pixels.first; b.at[WIDTH] < pixels.end; b.at[WIDTH] += strip) {
            b.rows = least(strip, pixels.end - b.at[WIDTH]);
            if (p->function == ADD) pool_block(p, t, &b, true);
            else pool_block(p, t, &b, false);
            apply_steps(t, &p->out, 0, &p->out.y, &b);
        }
    }
}

const operation pooling_operation = {split, run};
