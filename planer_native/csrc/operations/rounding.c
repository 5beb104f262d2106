/* Rounds floats to bytes, on the grid that fits the values of this call: DynamicQuantizeLinear. */
#include "operations/rescaling.h"

typedef struct {
    view x;
    place made;     /* the grid */
    place partials; /* room for MOST_PARTS of `extent` */
    result out;
} rounding;

typedef struct {
    float low, high;
    float zero; /* NaN, if a value is not finite */
} extent;

enum { MOST_PARTS = 64 };

/* Where several tasks share the rows, they measure in a first round. */
static partition split(const void *record, i64 threads) {
    const result *out = &((const rounding *)record)->out;
    const i64 rows = pixel_count(out->sizes);
    const i64 cycles = 6 * rows * (2 + divide_up(out->sizes[CHANNEL], LANES));
    partition found = split_evenly(least(rows, least(MOST_PARTS, 2 * threads)), 1, cycles, threads);
    found.repeats = found.row_parts > 1;
    return found;
}

/* Rows that lie end to end are taken as one. */
typedef struct {
    const float *x;
    uint8_t *y;
    i64 rows, columns, x_stride, y_stride;
} stretch;

static stretch stretch_from(const rounding *r, const task *t, range *rows) {
    const i64 columns = r->out.sizes[CHANNEL];
    const runs even = even_runs(&r->out, &r->x);
    block b = block_from(&r->out, even, rows->first, rows->end, (range){0, columns});
    stretch s = {pixel(t, &r->x, b.at), item_at(t, &r->out.y, b.at, 1), b.rows, columns,
                 r->x.strides[b.axis],  r->out.y.strides[b.axis]};
    rows->first += b.rows;
    if (s.x_stride == columns && s.y_stride == columns) s.columns *= s.rows, s.rows = 1;
    return s;
}

static extent measure(const rounding *r, const task *t, range rows) {
    vec low[2] = {0}, high[2] = {0}, zeros[2] = {0};
    while (rows.first < rows.end) {
        const stretch s = stretch_from(r, t, &rows);
        for (i64 row = 0; row < s.rows; row++) {
            for (i64 c = 0; c < s.columns; c += 2 * LANES) {
                UNROLLED for (int i = 0; i < 2; i++) {
                    const i64 first = c + i * LANES;
                    if (first >= s.columns) break;
                    const vec value = load_some(s.x + row * s.x_stride + first, s.columns - first);
                    low[i] = at_most(low[i], value), high[i] = at_least(high[i], value);
                    zeros[i] += value * 0;
                }
            }
        }
    }
    return (extent){-largest_lane(-at_most(low[0], low[1])),
                    largest_lane(at_least(high[0], high[1])), sum_of_lanes(zeros[0] + zeros[1])};
}

static grid grid_for(const extent *parts, i64 count) {
    extent all = {0, 0, 0};
    for (const extent *e = parts; e < parts + count; e++) {
        all = (extent){e->low < all.low ? e->low : all.low, e->high > all.high ? e->high : all.high,
                       all.zero + e->zero};
    }
    const float scale = all.zero + (all.high == all.low ? 1 : (all.high - all.low) / 255);
    const bits zero = level_of(limited(splat(-all.low / scale), splat(0), splat(255)), 0);
    return (grid){scale, zero[0]};
}

INLINE bits levels_at(const float *x, i64 lanes, grid g) {
    const vec low = splat(-(float)g.zero);
    return level_of(limited(load_some(x, lanes) / g.scale, low, low + 255), g.zero);
}

static void round_rows(const rounding *r, const task *t, range rows, grid g) {
    while (rows.first < rows.end) {
        const stretch s = stretch_from(r, t, &rows);
        for (i64 row = 0, c; row < s.rows; row++) {
            const float *x = s.x + row * s.x_stride;
            uint8_t *y = s.y + row * s.y_stride;
            for (c = 0; c + 2 * LANES <= s.columns; c += 2 * LANES) {
                store_two_as_bytes(y + c, levels_at(x + c, LANES, g),
                                   levels_at(x + c + LANES, LANES, g));
            }
            for (; c < s.columns; c += LANES)
                store_bytes(y + c, levels_at(x + c, s.columns - c, g), s.columns - c);
        }
    }
}

static void run(const void *record, const task *t) {
    const rounding *r = record;
    const range rows = task_rows(t, pixel_count(r->out.sizes), 1);
    extent *partials = bytes_at(t, r->partials);
    if (!t->round) partials[t->row_part] = measure(r, t, rows);
    if (t->round < t->parts.repeats) return;
    const grid g = grid_for(partials, t->parts.row_parts);
    if (!t->row_part) *(grid *)bytes_at(t, r->made) = g;
    round_rows(r, t, rows, g);
}

const operation rounding_operation = {split, run};
