#include "arithmetic/integer_multiply.h"

/* Without one instruction for bytes, AVX2 needs two more registers for them. */
INLINE int tile_rows(int form) { return form == QUADS && LANES == 8 ? 4 : TILE_ROWS; }

/* `upcoming` runs through the next panel, which is fetched a little with each tile. */
INLINE void multiply_tile(const integer_multiplication *m, uintptr_t *upcoming, uintptr_t step,
                          i64 first, int form, int rows, int vectors) {
    const i64 width = LANES * weight_bytes_per_word(form);
    const uint8_t *x[TILE_ROWS], *weights = m->weights;
    sums totals[TILE_ROWS][TILE_VECTORS];
    UNROLLED for (int r = 0; r < rows; r++) {
        x[r] = m->x + (first + r) * m->x_stride;
        UNROLLED for (int v = 0; v < vectors; v++) totals[r][v] = load_bits(m->start + v * LANES);
    }
    uintptr_t fetched = *upcoming;
    ROLLED for (i64 k = 0, end = 4 * m->words; k < end; k += 4, weights += vectors * width) {
        bits row[TILE_VECTORS];
        prefetch(fetched);
        fetched += step;
        UNROLLED for (int v = 0; v < vectors; v++)
            row[v] = (form == BYTE_PAIRS ? widen_pairs : load_bits)(weights + v * width);
        UNROLLED for (int r = 0; r < rows; r++) {
            bits word = splat_word(x[r] + k);
            UNROLLED for (int v = 0; v < vectors; v++)
                totals[r][v] = (form == QUADS ? dot_quads : dot_pairs)(totals[r][v], word, row[v]);
        }
    }
    *upcoming = fetched;
    const i64 stride = m->y_stride;
    uint32_t *y = m->y + first * stride;
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < vectors; v++)
            store_bits(y + r * stride + v * LANES, totals[r][v]);
    }
}

INLINE void multiply_panel(const integer_multiplication *m, int form, int vectors) {
    const int tall = tile_rows(form);
    const i64 row_bytes = vectors * LANES * weight_bytes_per_word(form);
    const uintptr_t step = least(divide_up(row_bytes, divide_up(m->rows, tall)), 64);
    uintptr_t upcoming = (uintptr_t)(m->upcoming ? m->upcoming : m->weights + m->words * row_bytes);
    for (i64 first = 0, rows; first < m->rows; first += rows) {
        /* A tile of few rows waits for its own sums, so the last two tiles share evenly. */
        i64 left = m->rows - first;
        rows = left <= tall ? left : left < 2 * tall - 2 ? (left + 1) / 2 : tall;
        if (rows == tall) multiply_tile(m, &upcoming, step, first, form, tall, vectors);
        else if (tall > 5 && rows == 5) multiply_tile(m, &upcoming, step, first, form, 5, vectors);
        else if (tall > 4 && rows == 4) multiply_tile(m, &upcoming, step, first, form, 4, vectors);
        else if (rows == 3) multiply_tile(m, &upcoming, step, first, form, 3, vectors);
        else if (rows == 2) multiply_tile(m, &upcoming, step, first, form, 2, vectors);
        else multiply_tile(m, &upcoming, step, first, form, 1, vectors);
    }
}

void multiply_integers(const integer_multiplication *m) {
    if (LARGEST_QUAD_WEIGHT && m->form == QUADS) WITH_VECTORS(m->columns, multiply_panel, m, QUADS);
    else if (m->form == BYTE_PAIRS) WITH_VECTORS(m->columns, multiply_panel, m, BYTE_PAIRS);
    else WITH_VECTORS(m->columns, multiply_panel, m, SHORT_PAIRS);
}
