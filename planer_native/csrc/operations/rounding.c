/* Rounds floats to levels, on grids that fit the values of this call. */
#include "operations/rescaling.h"

/* LIKE_ONNX is DynamicQuantizeLinear. The others are QuantizedDense's, with 8 and with 16 bits. */
enum rounding_rule { LIKE_ONNX, TO_BYTES, TO_SHORTS };

typedef struct {
    view x;
    i64 rule, taps; /* of the window whose length TO_SHORTS limits */
    grids made;
    place partials; /* room for MOST_PARTS of `extent` */
    result out;
} rounding;

/* Of the finite values. `longest` is the greatest Euclidean length of a row. */
typedef struct {
    float low, high, longest;
    int32_t lacks_finite_values;
} extent;

enum { MOST_PARTS = 64, LONGEST_ROW = 46000 };
#define SMALLEST_SCALE 0x1p-126f

static i64 grid_count(const rounding *r) { return pixel_count(r->out.sizes) / r->made.rows_each; }

/* The rows of a task are grids. Where several tasks share one, they measure in a first round. */
static partition split(const void *record, i64 threads) {
    const rounding *r = record;
    i64 vectors = pixel_count(r->out.sizes) * (2 + divide_up(r->out.sizes[CHANNEL], LANES));
    i64 cycles = vectors * (r->rule == TO_SHORTS ? 8 : 6);
    i64 parts = least(r->made.rows_each, most(least(MOST_PARTS, 2 * threads) / grid_count(r), 1));
    partition found = split_evenly(grid_count(r), parts, cycles, threads);
    found.repeats = found.column_parts > 1;
    return found;
}

INLINE float larger(float a, float b) { return a > b ? a : b; }
INLINE vec finite_part(vec x) { return choose(absolute(x) < INFINITE, x, splat(0)); }

/* Rows that lie end to end are taken as one, if they may be. */
typedef struct {
    const float *x;
    char *y;
    i64 rows, columns, x_stride, y_stride;
} stretch;

static stretch stretch_from(const rounding *r, const task *t, runs even, range *rows, bool joins) {
    const i64 columns = r->out.sizes[CHANNEL], itemsize = r->rule == TO_SHORTS ? 2 : 1;
    block b = block_from(&r->out, even, rows->first, rows->end, (range){0, columns});
    stretch s = {pixel(t, &r->x, b.at), item_at(t, &r->out.y, b.at, itemsize), b.rows, columns,
                 r->x.strides[b.axis],  r->out.y.strides[b.axis] * itemsize};
    rows->first += b.rows;
    if (joins && s.x_stride == columns && s.y_stride == columns * itemsize)
        s.columns *= s.rows, s.rows = 1;
    return s;
}

INLINE extent extent_of_row(const float *x, i64 count, bool skips) {
    vec low[2] = {0}, high[2] = {0}, zeros[2] = {0};
    for (i64 c = 0; c < count; c += 2 * LANES) {
        UNROLLED for (int i = 0; i < 2; i++) {
            if (c + i * LANES >= count) break;
            vec value = load_some(x + c + i * LANES, count - c - i * LANES);
            zeros[i] += value * 0;
            if (skips) value = finite_part(value);
            low[i] = at_most(low[i], value), high[i] = at_least(high[i], value);
        }
    }
    return (extent){-largest_lane(-at_most(low[0], low[1])),
                    largest_lane(at_least(high[0], high[1])), 0,
                    sum_of_lanes(zeros[0] + zeros[1]) != 0};
}

/* In units of LONGEST_ROW, so that it cannot overflow. */
static float length_of_row(const float *x, i64 count, extent e) {
    const float top = larger(larger(e.high, -e.low), SMALLEST_SCALE), factor = 1 / top;
    vec squares = {0};
    for (i64 c = 0; c < count; c += LANES) {
        vec value = finite_part(load_some(x + c, count - c)) * factor;
        squares += value * value;
    }
    return __builtin_sqrtf(sum_of_lanes(squares)) / LONGEST_ROW * top;
}

static extent joined(extent a, extent b) {
    return (extent){-larger(-a.low, -b.low), larger(a.high, b.high), larger(a.longest, b.longest),
                    a.lacks_finite_values | b.lacks_finite_values};
}

static extent measure(const rounding *r, const task *t, runs even, range rows) {
    extent all = {0, 0, 0, 0};
    while (rows.first < rows.end) {
        stretch s = stretch_from(r, t, even, &rows, r->rule != TO_SHORTS);
        for (i64 row = 0; row < s.rows; row++) {
            const float *x = s.x + row * s.x_stride;
            extent e = extent_of_row(x, s.columns, false);
            if (e.lacks_finite_values) e = extent_of_row(x, s.columns, true);
            if (r->rule == TO_SHORTS) e.longest = length_of_row(x, s.columns, e);
            all = joined(all, e);
        }
    }
    return all;
}

static grid grid_for(const rounding *r, extent e) {
    float scale = larger(e.high / 255 - e.low / 255, SMALLEST_SCALE);
    if (r->rule == TO_SHORTS) {
        float top = larger(e.high, -e.low) / 32767;
        scale = larger(larger(e.longest * __builtin_sqrtf((float)r->taps), top), SMALLEST_SCALE);
        return (grid){scale, 0, e.lacks_finite_values, 0};
    }
    if (r->rule == LIKE_ONNX) {
        scale = e.high == e.low ? 1 : (e.high - e.low) / 255;
        if (e.lacks_finite_values) scale = __builtin_nanf(""), e.lacks_finite_values = 0;
    }
    bits zero = level_of(limited(splat(-e.low / scale), splat(0), splat(255)), 0);
    return (grid){scale, (int32_t)zero[0], e.lacks_finite_values, 0};
}

INLINE bits levels_at(const float *x, i64 lanes, grid g, bool to_shorts) {
    const float low = to_shorts ? -32767.f : (float)-g.zero;
    vec value = load_some(x, lanes);
    if (g.lacks_finite_values) value = finite_part(value);
    value = limited(value / g.scale, splat(low), splat(to_shorts ? -low : low + 255));
    return level_of(value, (uint32_t)g.zero);
}

static void round_rows(const rounding *r, const task *t, runs even, range rows, grid g) {
    while (rows.first < rows.end) {
        const stretch s = stretch_from(r, t, even, &rows, true);
        for (i64 row = 0, c; row < s.rows; row++) {
            const float *x = s.x + row * s.x_stride;
            uint8_t *y = (uint8_t *)s.y + row * s.y_stride;
            if (r->rule == TO_SHORTS) {
                for (c = 0; c < s.columns; c += LANES) {
                    bits levels = levels_at(x + c, s.columns - c, g, true);
                    store_shorts((int16_t *)y + c, levels, s.columns - c);
                }
                continue;
            }
            for (c = 0; c + 2 * LANES <= s.columns; c += 2 * LANES) {
                store_two_as_bytes(y + c, levels_at(x + c, LANES, g, false),
                                   levels_at(x + c + LANES, LANES, g, false));
            }
            for (; c < s.columns; c += LANES)
                store_bytes(y + c, levels_at(x + c, s.columns - c, g, false), s.columns - c);
        }
    }
}

static void run(const void *record, const task *t) {
    const rounding *r = record;
    const runs even = even_runs(&r->out, &r->x);
    const i64 each = r->made.rows_each, parts = t->parts.column_parts;
    const range own = task_columns(t, each, 1), all = task_rows(t, grid_count(r), 1);
    extent *partials = bytes_at(t, r->partials);
    for (i64 index = all.first; index < all.end; index++) {
        const range rows = {index * each + own.first, index * each + own.end};
        extent e = t->round ? partials[index * parts] : measure(r, t, even, rows);
        if (t->round < t->parts.repeats) {
            partials[index * parts + t->column_part] = e;
            continue;
        }
        for (i64 part = 1; part < parts; part++) e = joined(e, partials[index * parts + part]);
        const grid g = grid_for(r, e);
        if (!t->column_part) ((grid *)bytes_at(t, r->made.found))[index] = g;
        round_rows(r, t, even, rows, g);
    }
}

const operation rounding_operation = {split, run};
