#include "arithmetic/slices.h"

#include "arithmetic/shuffles.h"

#ifdef HAS_BYTE_DOT
#define BYTE_FORM QUADS
#else
#define BYTE_FORM BYTE_PAIRS
#endif

#define SMALLEST_SCALE 0x1p-126f
enum { BYTE_STEPS = 254 }; /* so that both ends fit a byte, however they round */

/* Compared as integers, with a sign and without, the largest bits of floats are their two ends.
   A NaN is then beyond either, and cannot get lost. */
enum measure { HIGHEST, LOWEST, SQUARES };

INLINE vec joined(enum measure what, vec a, vec b) {
    if (what == SQUARES) return a + b;
    return choose(what == HIGHEST ? (mask)a > (mask)b : (bits)a > (bits)b, a, b);
}

/* Lane r gets the measure of all lanes of x[r]. */
INLINE vec across_lanes(enum measure what, vec *x) {
    UNROLLED for (int count = LANES / 2; count; count /= 2) {
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            const vec a = x[2 * i], b = x[2 * i + 1];
            if (i < count) x[i] = joined(what, evens(a, b), odds(a, b));
        }
    }
    return x[0];
}

INLINE vec squares_of(const float *x, i64 count, float factor) {
    vec total = {0};
    i64 c = 0;
    ROLLED for (; c + LANES <= count; c += LANES) {
        const vec value = load(x + c) * factor;
        total += value * value;
    }
    const vec last = c < count ? load_part(x + c, count - c) * factor : splat(0);
    return total + last * last;
}

/* Each lane has the step of one row's grid. */
INLINE vec short_steps(const float *x, i64 stride, i64 rows, i64 count, float longest) {
    vec squares[LANES];
    ROLLED for (i64 r = 0; r < LANES; r++)
        squares[r] = r < rows ? squares_of(x + r * stride, count, 1) : splat(1);
    const vec sums = across_lanes(SQUARES, squares);
    vec steps = square_root(sums) / longest;
    const mask out_of_range = (sums < 0x1p-80f) | (sums == INFINITE);
    if (largest_lane(choose(out_of_range, splat(1), splat(0))) == 0) return steps;
    for (i64 r = 0; r < rows; r++) {
        if (!out_of_range[r]) continue;
        const float factor = sums[r] < 1 ? 0x1p80f : 0x1p-80f;
        const float sum = sum_of_lanes(squares_of(x + r * stride, count, factor));
        steps[r] = __builtin_sqrtf(sum) / longest / factor;
    }
    return steps;
}

INLINE vec byte_steps(const float *x, i64 stride, i64 rows, i64 count, vec *lowest) {
    vec highs[LANES], lows[LANES];
    ROLLED for (i64 r = 0; r < LANES; r++) {
        vec high = splat(0), low = splat(-0.f);
        i64 c = r < rows ? 0 : count;
        ROLLED for (; c + LANES <= count; c += LANES) {
            const vec value = load(x + r * stride + c);
            high = joined(HIGHEST, high, value), low = joined(LOWEST, low, value);
        }
        const vec last = c < count ? load_part(x + r * stride + c, count - c) : splat(0);
        highs[r] = joined(HIGHEST, high, last), lows[r] = joined(LOWEST, low, last);
    }
    *lowest = across_lanes(LOWEST, lows);
    return across_lanes(HIGHEST, highs) / (float)BYTE_STEPS - *lowest / (float)BYTE_STEPS;
}

INLINE void store_levels(int form, uint8_t *y, i64 c, vec levels) {
    if (form == QUADS) store_bytes(y + c, (bits)levels, LANES);
    else store_shorts((int16_t *)y + c, (bits)levels, LANES);
}

/* Up to LANES rows, whose grids are then found in one vector. */
INLINE void round_some(slicing s, int form, const float *x, i64 x_stride, float *y, i64 y_stride,
                       i64 rows) {
    for (i64 first = 0, grid = grids_offset(&s); first < s.depth;
         first += s.slice, grid += sizeof(slice_grid)) {
        const i64 count = least(s.slice, s.depth - first);
        vec low = {0};
        const vec exact = form == SHORT_PAIRS
                              ? short_steps(x + first, x_stride, rows, count, s.longest.value)
                              : byte_steps(x + first, x_stride, rows, count, &low);
        const vec steps = at_least(exact, splat(SMALLEST_SCALE)), inverse = 1 / steps;
        /* Zeros get the scale 0, since subnormal numbers are slow. Infinity gets NaN. */
        const vec scale = choose(exact == 0, exact, steps) * s.headroom.value + exact * 0;
        /* The quarter keeps the lowest value's level from rounding to -1. */
        const vec zero = form == QUADS ? 0.25f - low * inverse + TO_WHOLE : splat(TO_WHOLE);
        float scales[LANES], inverses[LANES], zeros[LANES];
        int32_t minus_zeros[LANES];
        store(scales, scale), store(inverses, inverse), store(zeros, zero);
        store_bits(minus_zeros, (bits)splat(TO_WHOLE + BYTE_SHIFT) - (bits)zero);
        ROLLED for (i64 r = 0; r < rows; r++) {
            const float *from = x + r * x_stride, factor = inverses[r], shift = zeros[r];
            uint8_t *to = (uint8_t *)(y + r * y_stride);
            i64 c = first;
            ROLLED for (; c + LANES <= first + count; c += LANES)
                store_levels(form, to, c, load(from + c) * factor + shift);
            if (c < first + count)
                store_levels(form, to, c, load_part(from + c, first + count - c) * factor + shift);
            __builtin_memcpy(to + grid, &(slice_grid){scales[r], minus_zeros[r]}, sizeof(slice_grid));
        }
    }
}

void round_slices(const slicing *s, const float *x, i64 x_stride, float *y, i64 y_stride, i64 rows) {
    for (i64 r = 0; r < rows; r += LANES) {
        const float *from = x + r * x_stride;
        float *to = y + r * y_stride;
        const i64 some = least(rows - r, LANES);
        if (s->form == SHORT_PAIRS) round_some(*s, SHORT_PAIRS, from, x_stride, to, y_stride, some);
        else round_some(*s, BYTE_FORM, from, x_stride, to, y_stride, some);
    }
}

typedef vec tile[TILE_ROWS][TILE_VECTORS];

/* What the tiles of one multiplication share. `upcoming` runs through the next panel. */
typedef struct {
    i64 row_bytes, slice_bytes, grids;
    uintptr_t upcoming, upcoming_step;
} progress;

/* The next `count` of a tile's rows are real. */
INLINE void store_tile(const sliced_multiplication *m, tile y, i64 first, i64 count, int rows,
                       int vectors, i64 last_lanes) {
    UNROLLED for (int v = 0; v < vectors; v++) {
        const vec scale = load(m->scales + v * LANES), bias = load(m->biases + v * LANES);
        UNROLLED for (int r = 0; r < rows; r++) y[r][v] = y[r][v] * scale + bias;
    }
    const i64 y_stride = m->y_stride, addend_stride = m->addend_stride;
    if (m->addend) {
        const float *addend = m->addend + first * addend_stride;
        UNROLLED for (int r = 0; r < rows; r++) {
            const float *row = addend + least(r, count - 1) * addend_stride;
            UNROLLED for (int v = 0; v < vectors; v++)
                y[r][v] += load_some(row + v * LANES, v < vectors - 1 ? LANES : last_lanes);
        }
    }
    if (m->clamps) {
        UNROLLED for (int r = 0; r < rows; r++) {
            UNROLLED for (int v = 0; v < vectors; v++) y[r][v] = clamp(y[r][v], m->low, m->high);
        }
    }
    float *to = m->y + first * y_stride;
    UNROLLED for (int r = 0; r < rows; r++) {
        if (r >= count) break;
        UNROLLED for (int v = 0; v < vectors; v++)
            store_some(to + r * y_stride + v * LANES, y[r][v], v < vectors - 1 ? LANES : last_lanes);
    }
}

/* Integer tiles end so soon that they would otherwise wait for these lines of a large array. */
INLINE void fetch_tile(const float *array, i64 stride, i64 first, int rows, int vectors) {
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int c = 0; c < vectors * LANES; c += LINE_FLOATS)
            stream((uintptr_t)array + (uintptr_t)((first + r) * stride + c) * sizeof(float));
    }
}

INLINE void multiply_tile(const sliced_multiplication *m, progress *p, i64 first, i64 count,
                          int form, int rows, int vectors) {
    const i64 width = LANES * weight_bytes_per_word(form);
    const uint8_t *weights = m->weights;
    const uint32_t *column_sums = m->column_sums;
    const float *const *entries = m->table + first;
    uintptr_t upcoming = p->upcoming;
    tile y;
    fetch_tile(m->y, m->y_stride, first, rows, vectors);
    if (m->addend) fetch_tile(m->addend, m->addend_stride, first, rows, vectors);
    for (i64 taps_left = m->taps, k = 0, grid = p->grids;; column_sums += PANEL * (form == QUADS)) {
        const uint8_t *x[TILE_ROWS];
        sums totals[TILE_ROWS][TILE_VECTORS];
        UNROLLED for (int r = 0; r < rows; r++) {
            x[r] = (const uint8_t *)entries[r];
            const bits zero = splat_word(x[r] + grid + offsetof(slice_grid, minus_zero));
            UNROLLED for (int v = 0; v < vectors; v++)
                totals[r][v] = form == QUADS ? load_bits(column_sums + v * LANES) * zero : (sums){0};
        }
        const i64 end = least(k + p->slice_bytes, p->row_bytes);
        const uintptr_t step = p->upcoming_step;
        const bool is_first = weights == m->weights;
        ROLLED do {
            bits row[TILE_VECTORS];
            prefetch(upcoming);
            upcoming += step;
            UNROLLED for (int v = 0; v < vectors; v++)
                row[v] = (form == BYTE_PAIRS ? widen_pairs : load_bits)(weights + v * width);
            UNROLLED for (int r = 0; r < rows; r++) {
                const bits word = splat_word(x[r] + k);
                UNROLLED for (int v = 0; v < vectors; v++) {
                    totals[r][v] =
                        (form == QUADS ? dot_shifted_bytes : dot_pairs)(totals[r][v], word, row[v]);
                }
            }
            weights += vectors * width;
        } while ((k += 4) < end);
        float *partial = m->partial;
        UNROLLED for (int r = 0; r < rows; r++) {
            const vec scale = (vec)splat_word(x[r] + grid);
            UNROLLED for (int v = 0; v < vectors; v++) y[r][v] = to_floats(totals[r][v]) * scale;
        }
        if (!is_first) {
            UNROLLED for (int r = 0; r < rows; r++) {
                UNROLLED for (int v = 0; v < vectors; v++)
                    y[r][v] += load(partial + r * PANEL + v * LANES);
            }
        }
        grid += sizeof(slice_grid);
        if (k == p->row_bytes) {
            if (!--taps_left) break;
            k = 0, grid = p->grids, entries += m->rows;
        }
        UNROLLED for (int r = 0; r < rows; r++) {
            UNROLLED for (int v = 0; v < vectors; v++) store(partial + r * PANEL + v * LANES, y[r][v]);
        }
    }
    p->upcoming = upcoming;
    const i64 last_lanes = m->columns - (vectors - 1) * LANES;
    if (last_lanes == LANES && count == rows) store_tile(m, y, first, rows, rows, vectors, LANES);
    else store_tile(m, y, first, count, rows, vectors, last_lanes);
}

INLINE void multiply_panel(const sliced_multiplication *m, int form, int vectors) {
    const i64 words = words_in_row(&m->x), width = vectors * LANES * weight_bytes_per_word(form);
    progress p = {4 * words, m->x.slice * level_size(form), grids_offset(&m->x),
                  (uintptr_t)m->weights + m->taps * words * width,
                  least(divide_up(width, divide_up(m->rows, TILE_ROWS)), 64)};
    for (i64 first = 0, count; first < m->rows; first += count) {
        count = least(m->rows - first, TILE_ROWS);
        if (count > 4) multiply_tile(m, &p, first, count, form, TILE_ROWS, vectors);
        else if (count > 2) multiply_tile(m, &p, first, count, form, 4, vectors);
        else multiply_tile(m, &p, first, count, form, 2, vectors);
    }
}

void multiply_slices(const sliced_multiplication *m) {
    if (m->x.form == SHORT_PAIRS) WITH_VECTORS(m->columns, multiply_panel, m, SHORT_PAIRS);
    else WITH_VECTORS(m->columns, multiply_panel, m, BYTE_FORM);
}
