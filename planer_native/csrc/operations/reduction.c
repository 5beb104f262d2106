/* The sum, maximum or minimum of each piece of a long axis. Python reduces the pieces again. */
#include "arithmetic/pointwise.h"
#include "runtime/operation.h"

/* x is three outer axes, the reduced one, and channels. In y, the pieces take the fourth axis.
   Either the channels are in one piece, or there is one and the reduced axis is. */
typedef struct {
    i64 sizes[AXES], piece_length;
    i64 function; /* ADD, MAXIMUM or MINIMUM */
    number divisor; /* a product with its reciprocal would leave the mean of ones below 1 */
    view x, y;
} reduction;

enum { ROWS_AT_ONCE = 16 };

INLINE vec combine(i64 function, vec a, vec b) {
    return function == ADD ? a + b : function == MAXIMUM ? maximum(a, b) : minimum(a, b);
}

INLINE vec neutral(i64 function) {
    return splat(function == ADD ? 0 : function == MAXIMUM ? -INFINITE : INFINITE);
}

INLINE void reduce_row(i64 function, float *y, const float *x, i64 count, float divisor) {
    vec total = neutral(function);
    i64 i = 0;
    for (; i + LANES <= count; i += LANES) total = combine(function, total, load(x + i));
    if (i < count) {
        vec rest = choose(first_lanes(count - i), load_part(x + i, count - i), neutral(function));
        total = combine(function, total, rest);
    }
    vec all = total;
    UNROLLED for (int lane = 1; lane < LANES; lane++)
        all = combine(function, all, splat(total[lane]));
    *y = all[0] / divisor;
}

INLINE void reduce_columns(i64 function, float *y, const float *x, i64 stride, i64 rows,
                           range columns, float divisor) {
    for (i64 first = 0; first < rows; first += ROWS_AT_ONCE) {
        i64 end = least(first + ROWS_AT_ONCE, rows);
        for (i64 c = columns.first; c < columns.end; c += LANES) {
            i64 lanes = columns.end - c;
            vec total = neutral(function);
            for (i64 r = first; r < end; r++)
                total = combine(function, total, load_some(x + r * stride + c, lanes));
            if (first) total = combine(function, total, load_some(y + c, lanes));
            store_some(y + c, end == rows ? total / divisor : total, lanes);
        }
    }
}

static i64 piece_count(const reduction *r) { return divide_up(r->sizes[WIDTH], r->piece_length); }
static i64 outer_count(const reduction *r) { return r->sizes[0] * r->sizes[1] * r->sizes[2]; }

static partition split(const void *record, i64 threads) {
    const reduction *r = record;
    i64 pieces = outer_count(r) * piece_count(r);
    i64 cycles = pixel_count(r->sizes) * r->sizes[CHANNEL] * 3 / LANES + pieces * 50;
    return split_evenly(pieces, divide_up(r->sizes[CHANNEL], 4 * LINE_FLOATS), cycles, threads);
}

INLINE void reduce_pieces(const reduction *r, const task *t, i64 function) {
    const i64 each = piece_count(r), stride = r->x.strides[WIDTH];
    const range pieces = task_rows(t, outer_count(r) * each, 1);
    const range columns = task_columns(t, r->sizes[CHANNEL], 4 * LINE_FLOATS);
    for (i64 index = pieces.first; index < pieces.end; index++) {
        i64 at[CHANNEL];
        unravel(at, index / each, r->sizes, WIDTH);
        at[WIDTH] = index % each;
        float *y = pixel(t, &r->y, at);
        at[WIDTH] *= r->piece_length;
        const float *x = pixel(t, &r->x, at);
        i64 count = least(r->piece_length, r->sizes[WIDTH] - at[WIDTH]);
        if (r->sizes[CHANNEL] == 1 && stride == 1)
            reduce_row(function, y, x, count, r->divisor.value);
        else reduce_columns(function, y, x, stride, count, columns, r->divisor.value);
    }
}

static void run(const void *record, const task *t) {
    const reduction *r = record;
    if (r->function == ADD) reduce_pieces(r, t, ADD);
    else if (r->function == MAXIMUM) reduce_pieces(r, t, MAXIMUM);
    else reduce_pieces(r, t, MINIMUM);
}

const operation reduction_operation = {split, run};
