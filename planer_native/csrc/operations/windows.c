#include "operations/windows.h"

/* Point at what one tap reads for `count` outputs of a line. `line` is NULL in the padding. */
static void point_along_line(const float **entries, i64 count, const float *line, i64 input,
                             const window *w, i64 stride, const float *zeros) {
    for (i64 i = 0; i < count; i++, input += w->stride) {
        entries[i] = line && is_inside(w, input) ? line + input * stride : zeros;
    }
}

void point_at_windows(const task *t, const view *x, const window *windows, const i64 *sizes,
                      range rows, const float **table, const float *zeros) {
    const window *d = &windows[0], *h = &windows[1], *w = &windows[2];
    for (i64 row = rows.first, count; row < rows.end; row += count) {
        i64 at[CHANNEL];
        unravel(at, row, sizes, CHANNEL);
        count = least(rows.end - row, w->outputs - at[WIDTH]);
        const float **entries = table + (row - rows.first);
        for (i64 i = 0; i < d->kernel; i++) {
            for (i64 j = 0; j < h->kernel; j++) {
                i64 from[CHANNEL] = {at[BATCH], input_of(d, at[DEPTH], i),
                                     input_of(h, at[HEIGHT], j), 0};
                bool inside = is_inside(d, from[DEPTH]) && is_inside(h, from[HEIGHT]);
                const float *line = inside ? pixel(t, x, from) : NULL;
                for (i64 k = 0; k < w->kernel; k++, entries += rows.end - rows.first) {
                    i64 input = input_of(w, at[WIDTH], k);
                    point_along_line(entries, count, line, input, w, x->strides[WIDTH], zeros);
                }
            }
        }
    }
}
