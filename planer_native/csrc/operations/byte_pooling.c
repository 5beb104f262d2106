/* The largest byte of each window. The padding counts as 0, which is the lowest. */
#include "operations/result.h"

typedef struct {
    view x;
    window windows[3];
    result out; /* without steps */
} byte_pooling;

static i64 line_count(const byte_pooling *p) {
    return pixel_count(p->out.sizes) / p->out.sizes[WIDTH];
}

static partition split(const void *record, i64 threads) {
    const byte_pooling *p = record;
    i64 cycles = pixel_count(p->out.sizes) * (2 + p->out.sizes[CHANNEL] / 16);
    for (const window *w = p->windows; w < p->windows + 3; w++) cycles *= least(w->kernel, w->size);
    return split_evenly(line_count(p), p->out.sizes[WIDTH], cycles, threads);
}

/* y = max(y, x), in pieces of `size` bytes, of which the last may overlap the one before it. */
#define IN_PIECES_OF(size)                                                                         \
    if (count >= size) {                                                                           \
        typedef uint8_t some __attribute__((vector_size(size), aligned(1), may_alias));            \
        ROLLED for (i64 next = 0; next < count; next += size) {                                    \
            i64 i = least(next, count - size);                                                     \
            some a = x ? *(const some *)(x + i) : (some){0};                                       \
            *(some *)(y + i) = x ? __builtin_elementwise_max(a, *(some *)(y + i)) : a;             \
        }                                                                                          \
        return;                                                                                    \
    }

/* Without x, it clears y. */
INLINE void raise_to(uint8_t *y, const uint8_t *x, i64 count) {
    IN_PIECES_OF(4 * LANES)
    IN_PIECES_OF(8)
    IN_PIECES_OF(1)
}

static void run(const void *record, const task *t) {
    const byte_pooling *p = record;
    const window *deep = &p->windows[0], *high = &p->windows[1], wide = p->windows[2];
    const range lines = task_rows(t, line_count(p), 1), pixels = task_columns(t, wide.outputs, 1);
    const i64 channels = p->out.sizes[CHANNEL];
    const i64 x_step = p->x.strides[WIDTH], y_step = p->out.y.strides[WIDTH];
    for (i64 line = lines.first, at[CHANNEL]; line < lines.end; line++) {
        unravel(at, line, p->out.sizes, WIDTH);
        uint8_t *y = item_at(t, &p->out.y, at, 1);
        for (i64 n = pixels.first; n < pixels.end; n++) raise_to(y + n * y_step, NULL, channels);
        const range planes = taps_inside(deep, at[DEPTH]), rows = taps_inside(high, at[HEIGHT]);
        for (i64 i = planes.first; i < planes.end; i++) {
            for (i64 j = rows.first; j < rows.end; j++) {
                i64 from[CHANNEL] = {at[BATCH], input_of(deep, at[DEPTH], i),
                                     input_of(high, at[HEIGHT], j), 0};
                const uint8_t *x = item_at(t, &p->x, from, 1);
                for (i64 n = pixels.first; n < pixels.end; n++) {
                    for (range taps = taps_inside(&wide, n); taps.first < taps.end; taps.first++)
                        raise_to(y + n * y_step, x + input_of(&wide, n, taps.first) * x_step, channels);
                }
            }
        }
    }
}

const operation byte_pooling_operation = {split, run};
