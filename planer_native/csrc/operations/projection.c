/* A product with weights that were not packed beforehand, so that memory holds them only once. */
#include "arithmetic/rounded.h"
#include "operations/result.h"

/* Up to `few_rows` rows of x meet the weights as they lie. For more, each task packs one panel
   after another. The fields from `form` to `codes` are those of a `stored`. */
typedef struct {
    view x;
    i64 few_rows;
    i64 is_rounded; /* whether the rows of x are those of rounded.h, and the weights NIBBLES */
    i64 form, depth, row_bytes, block_shift, blocks, zero_mask;
    place values, scales, zeros, codes, bias;
    result out;
} projection;

enum { SLICE_DEPTH = 1024, TALLEST_BLOCK = 768 };

static partition split(const void *record, i64 threads) {
    const projection *p = record;
    const i64 rows = pixel_count(p->out.sizes), columns = p->out.sizes[CHANNEL];
    const i64 each = streaming_cycles(p->row_bytes) + rows * (p->depth + 8) / (2 * LANES);
    const i64 cycles = columns * each + result_cycles(&p->out), tasks = task_count(cycles, threads);
    if (rows <= p->few_rows) {
        const i64 parts = least(stream_count(cycles, threads), divide_up(columns, LINE_FLOATS));
        return (partition){1, parts, cycles, stored_scratch(p->depth), 0};
    }
    /* A part of the rows packs each panel again, so there are as few as keep the threads busy. */
    const i64 panels = divide_up(columns, PANEL);
    i64 row_parts = divide_up(rows, TALLEST_BLOCK);
    if (panels * row_parts < 4 * threads && panels * row_parts % threads)
        row_parts = least(row_parts * threads, divide_up(rows, 4 * TILE_ROWS));
    return (partition){row_parts, least(panels, divide_up(tasks, row_parts)), cycles,
                       PANEL * SLICE_DEPTH, 0};
}

/* One slice of the depth for one run of rows. `m` has the panel. */
static void multiply_run(const projection *p, const task *t, multiplication *m, const block *b,
                         i64 start) {
    const float *bias = address(t, p->bias);
    const matrix y = matrix_of(t, &p->out.y, b);
    m->rows = b->rows;
    m->x = pixel(t, &p->x, b->at) + start;
    m->x_stride = p->x.strides[b->axis];
    m->y = y.values;
    m->y_stride = m->addend_stride = y.row_stride;
    m->bias = bias && !start ? bias + b->channels.first : NULL;
    m->addend = start ? y.values : NULL;
    if (p->is_rounded) {
        m->x = planes_of(m->x - start, p->depth) + start / 8;
        multiply_nibbles(m, p->depth);
    } else {
        multiply(m);
    }
    if (start + m->depth == p->depth) apply_steps(t, &p->out, 0, &p->out.y, b);
}

static void run_by_panels(const projection *p, const task *t, const stored *w, runs even) {
    const range rows = task_rows(t, pixel_count(p->out.sizes), TILE_ROWS);
    const range columns = task_columns(t, p->out.sizes[CHANNEL], PANEL);
    const i64 slices = divide_up(p->depth, SLICE_DEPTH);
    const i64 depth = round_up(divide_up(p->depth, slices), 32);
    const i64 share = PANEL * p->row_bytes / slices; /* of the next panel, which a slice fetches */
    for (i64 c = columns.first; c < columns.end; c += PANEL) {
        const range own = {c, least(c + PANEL, columns.end)};
        uintptr_t upcoming = (uintptr_t)w->values + own.end * p->row_bytes;
        for (i64 start = 0; start < p->depth; start += depth, upcoming += share) {
            multiplication m = {.columns = own.end - c,
                                .taps = 1,
                                .depth = least(depth, p->depth - start),
                                .weights = t->scratch,
                                .upcoming = (const float *)(upcoming & ~(uintptr_t)3),
                                .upcoming_count = share / 4};
            (p->is_rounded ? pack_nibbles : pack_stored)(t->scratch, w, c, m.columns, start,
                                                         start + m.depth);
            for (i64 row = rows.first; row < rows.end; row += m.rows) {
                block b = block_from(&p->out, even, row, rows.end, own);
                multiply_run(p, t, &m, &b, start);
            }
        }
    }
}

static void run(const void *record, const task *t) {
    const projection *p = record;
    const stored w = {p->form,        p->out.sizes[CHANNEL], p->depth,
                      p->row_bytes,   bytes_at(t, p->values), p->block_shift,
                      p->blocks,      address(t, p->scales), address(t, p->zeros),
                      address(t, p->codes), p->zero_mask};
    const runs even = even_runs(&p->out, &p->x);
    const i64 rows = pixel_count(p->out.sizes);
    if (rows > p->few_rows) {
        run_by_panels(p, t, &w, even);
        return;
    }
    const range own = task_columns(t, p->out.sizes[CHANNEL], LINE_FLOATS);
    const float *bias = address(t, p->bias);
    for (i64 row = 0; row < rows;) {
        block b = block_from(&p->out, even, row, rows, own);
        matrix y = matrix_of(t, &p->out.y, &b);
        multiply_stored(&w, own.first, own.end - own.first, pixel(t, &p->x, b.at),
                        p->x.strides[b.axis], b.rows, p->is_rounded, bias ? bias + own.first : NULL,
                        y.values, y.row_stride, t->scratch);
        apply_steps(t, &p->out, 0, &p->out.y, &b);
        row += b.rows;
    }
}

const operation projection_operation = {split, run};
