/* Packs the weights of a product: for each group, a matrix with a row for each (tap, channel). */
#include "runtime/operation.h"

enum { GROUP = 1, COLUMN, ROW, TAP }; /* the axes of the weights, after one of size 1 */

typedef struct {
    i64 sizes[AXES];
    view weights;
    place scale; /* a factor for each column of each group, or NULL */
    place packed;
} pack;

static i64 panel_count(const pack *p) { return divide_up(p->sizes[COLUMN], PANEL); }

static partition split(const void *record, i64 threads) {
    const pack *p = record;
    i64 cycles = 2 * pixel_count(p->sizes) * p->sizes[TAP];
    return split_evenly(p->sizes[GROUP] * panel_count(p), 1, cycles, threads);
}

static void pack_taps(const pack *p, float *panel, float *source, i64 columns) {
    const i64 *strides = p->weights.strides, rows = p->sizes[ROW], taps = p->sizes[TAP];
    i64 width = panel_width(columns);
    if (columns < width) {
        for (i64 r = 1; r <= rows * taps; r++) store(panel + r * width - LANES, splat(0));
    }
    for (i64 r = 0; r < rows; r++) {
        matrix from = {source + r * strides[ROW], strides[TAP], strides[COLUMN]};
        copy_matrix((matrix){panel + r * width, rows * width, 1}, from, taps, columns);
    }
}

static void scale_columns(float *panel, const float *scale, i64 rows, i64 columns) {
    i64 width = panel_width(columns);
    for (float *row = panel; row < panel + rows * width; row += width) {
        for (i64 c = 0; c < columns; c += LANES)
            store(row + c, load(row + c) * load_some(scale + c, columns - c));
    }
}

static void run(const void *record, const task *t) {
    const pack *p = record;
    const i64 *strides = p->weights.strides, depth = p->sizes[ROW] * p->sizes[TAP];
    const float *scale = address(t, p->scale);
    range panels = task_rows(t, p->sizes[GROUP] * panel_count(p), 1);
    for (i64 index = panels.first; index < panels.end; index++) {
        i64 group = index / panel_count(p),
            at[CHANNEL] = {0, group, index % panel_count(p) * PANEL, 0};
        i64 columns = least(p->sizes[COLUMN] - at[COLUMN], PANEL);
        float *source = pixel(t, &p->weights, at);
        float *panel = address(t, p->packed) +
                       (group * round_up(p->sizes[COLUMN], LANES) + at[COLUMN]) * depth;
        if (p->sizes[TAP] > 1) pack_taps(p, panel, source, columns);
        else pack_matrix(panel, (matrix){source, strides[ROW], strides[COLUMN]}, depth, columns);
        if (scale)
            scale_columns(panel, scale + group * p->sizes[COLUMN] + at[COLUMN], depth, columns);
    }
}

const operation pack_operation = {split, run};
