/* A copy between any two layouts. The last two axes are those along which y and x are densest. */
#include "runtime/operation.h"

typedef struct {
    i64 sizes[AXES], itemsize; /* 1, 2, 4 or 8 bytes */
    view x, y;
} copy;

/* A transposition goes in blocks, of which both sides stay in the cache. */
enum { BLOCK_ROWS = 128 };

static i64 row_blocks(const copy *c) { return divide_up(c->sizes[WIDTH], LINE_FLOATS); }
static i64 matrices(const copy *c) { return c->sizes[BATCH] * c->sizes[DEPTH] * c->sizes[HEIGHT]; }

static partition split(const void *record, i64 threads) {
    const copy *c = record;
    i64 cycles = 2 * writing_cycles(pixel_count(c->sizes) * (c->sizes[CHANNEL] + 2));
    i64 lines = divide_up(c->sizes[CHANNEL], LINE_FLOATS);
    return split_evenly(matrices(c) * row_blocks(c), lines, cycles, threads);
}

static matrix matrix_at(const task *t, const view *v, const i64 *at, i64 column) {
    return (matrix){pixel(t, v, at) + column * v->strides[CHANNEL], v->strides[WIDTH],
                    v->strides[CHANNEL]};
}

INLINE void copy_items(const task *t, const copy *c, const i64 *at, i64 rows, range columns,
                       i64 size) {
    const i64 *from = c->x.strides, *to = c->y.strides, at_once = 32 / size;
    const i64 x_step = from[CHANNEL] * size, y_step = to[CHANNEL] * size;
    const bool is_dense = from[CHANNEL] == 1 && to[CHANNEL] == 1;
    for (i64 row = 0; row < rows; row++) {
        const char *x = (char *)item_at(t, &c->x, at, size) + row * from[WIDTH] * size;
        char *y = (char *)item_at(t, &c->y, at, size) + row * to[WIDTH] * size;
        i64 i = columns.first;
        for (; is_dense && i + at_once <= columns.end; i += at_once)
            __builtin_memcpy(y + i * size, x + i * size, 32);
        for (; i < columns.end; i++)
            __builtin_memcpy(y + i * y_step, x + i * x_step, (unsigned)size);
    }
}

static void run(const void *record, const task *t) {
    const copy *c = record;
    i64 each = row_blocks(c), at[CHANNEL];
    range blocks = task_rows(t, matrices(c) * each, 1);
    range columns = task_columns(t, c->sizes[CHANNEL], LINE_FLOATS);
    while (blocks.first < blocks.end) {
        unravel(at, blocks.first / each, c->sizes, WIDTH);
        at[WIDTH] = blocks.first % each * LINE_FLOATS;
        i64 rows = least(least((blocks.end - blocks.first) * LINE_FLOATS, BLOCK_ROWS),
                         c->sizes[WIDTH] - at[WIDTH]);
        switch (c->itemsize) {
        case 1: copy_items(t, c, at, rows, columns, 1); break;
        case 2: copy_items(t, c, at, rows, columns, 2); break;
        case 8: copy_items(t, c, at, rows, columns, 8); break;
        default:
            copy_matrix(matrix_at(t, &c->y, at, columns.first),
                        matrix_at(t, &c->x, at, columns.first), rows, columns.end - columns.first);
        }
        blocks.first += divide_up(rows, LINE_FLOATS);
    }
}

const operation copy_operation = {split, run};
