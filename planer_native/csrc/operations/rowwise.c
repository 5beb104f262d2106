/* Softmax and the norms along the last axis. */
#include "arithmetic/rows.h"
#include "operations/result.h"

/* In the order of `RowFunction` in table.py. */
enum row_function { SOFTMAX, LOG_SOFTMAX, LAYER_NORM, RMS_NORM };

typedef struct {
    view x, addend; /* the function is of their sum, unless the addend is NULL */
    i64 function;
    number eps;
    place gain, bias;
    result out;
} rowwise;

enum { BLOCK_FLOATS = 4096 };

static partition split(const void *record, i64 threads) {
    const result *out = &((const rowwise *)record)->out;
    i64 rows = pixel_count(out->sizes);
    return split_evenly(rows, 1, rows * (60 + out->sizes[CHANNEL]) + result_cycles(out), threads);
}

static void run(const void *record, const task *t) {
    const rowwise *r = record;
    const i64 count = r->out.sizes[CHANNEL], height = divide_up(BLOCK_FLOATS, count);
    const float *gain = address(t, r->gain), *bias = address(t, r->bias);
    const runs even = even_runs(&r->out, &r->x), for_addend = even_runs(&r->out, &r->addend);
    for (range rows = task_rows(t, pixel_count(r->out.sizes), 1); rows.first < rows.end;) {
        block b = block_from(&r->out, for_addend.length < even.length ? for_addend : even,
                             rows.first, least(rows.first + height, rows.end), (range){0, count});
        matrix x = matrix_of(t, &r->x, &b), y = matrix_of(t, &r->out.y, &b);
        if (address(t, r->addend.start)) {
            apply_function(ADD, 0, 0, y, x, matrix_of(t, &r->addend, &b), b.rows, count);
            x = y;
        }
        for (i64 i = 0; i < b.rows; i++) {
            float *to = y.values + i * y.row_stride, *from = x.values + i * x.row_stride;
            if (r->function == SOFTMAX) softmax(to, from, count);
            else if (r->function == LOG_SOFTMAX) log_softmax(to, from, count);
            else normalize(to, from, count, r->function == LAYER_NORM, r->eps.value, gain, bias);
        }
        apply_steps(t, &r->out, 0, &r->out.y, &b);
        rows.first += b.rows;
    }
}

const operation rowwise_operation = {split, run};
