/* Makes the rows of rounded.h, for which each row of the result has room. */
#include "arithmetic/rounded.h"
#include "runtime/operation.h"

typedef struct {
    i64 sizes[AXES];
    view x, y;
    i64 block;
} block_rounding;

static partition split(const void *record, i64 threads) {
    const i64 *sizes = ((const block_rounding *)record)->sizes, rows = pixel_count(sizes);
    return split_evenly(rows, 1, rows * (60 + 2 * sizes[CHANNEL]), threads);
}

static void run(const void *record, const task *t) {
    const block_rounding *r = record;
    for (range rows = task_rows(t, pixel_count(r->sizes), 1); rows.first < rows.end; rows.first++) {
        i64 at[CHANNEL];
        unravel(at, rows.first, r->sizes, CHANNEL);
        round_row(pixel(t, &r->y, at), pixel(t, &r->x, at), r->sizes[CHANNEL], r->block);
    }
}

const operation block_rounding_operation = {split, run};
