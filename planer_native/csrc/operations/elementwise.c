/* One step or more, applied to an array. */
#include "operations/result.h"

typedef struct {
    view x;
    result out;
} elementwise;

enum { WIDEST_BLOCK = 2048 };

static partition split(const void *record, i64 threads) {
    const result *out = &((const elementwise *)record)->out;
    i64 lines = divide_up(out->sizes[CHANNEL], LINE_FLOATS);
    return split_evenly(pixel_count(out->sizes), lines, result_cycles(out), threads);
}

static void run(const void *record, const task *t) {
    const elementwise *e = record;
    runs even = even_runs(&e->out, &e->x);
    range rows = task_rows(t, pixel_count(e->out.sizes), 1);
    range columns = task_columns(t, e->out.sizes[CHANNEL], LINE_FLOATS);
    while (rows.first < rows.end) {
        block b = block_from(&e->out, even, rows.first, rows.end, columns);
        for (i64 c = columns.first; c < columns.end; c += WIDEST_BLOCK) {
            b.channels = (range){c, least(c + WIDEST_BLOCK, columns.end)};
            apply_steps(t, &e->out, 0, &e->x, &b);
        }
        rows.first += b.rows;
    }
}

const operation elementwise_operation = {split, run};
