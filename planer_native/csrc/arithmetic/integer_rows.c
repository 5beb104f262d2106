#include "arithmetic/integer_rows.h"

#include "arithmetic/shuffles.h"

enum { X_ROWS = TILE_VECTORS, W_ROWS = 4 };

/* The words of a row from `k` on. */
INLINE bits words_at(int form, const uint8_t *row, i64 k) {
    return (form == BYTE_PAIRS ? widen_pairs : load_bits)(row + k * weight_bytes_per_word(form));
}

INLINE const uint8_t *row_at(const integer_multiplication *m, int form, i64 column) {
    return m->weights + least(column, m->columns - 1) * m->words * weight_bytes_per_word(form);
}

/* Add the products of one vector of words, in the lanes that are `kept`. */
INLINE void accumulate(sums totals[][W_ROWS], int form, const uint8_t *const *row, const uint8_t *x,
                       i64 x_stride, int rows, i64 k, bits kept) {
    UNROLLED for (int c = 0; c < W_ROWS; c++) {
        const bits weights = words_at(form, row[c], k) & kept;
        UNROLLED for (int r = 0; r < rows; r++) {
            const bits levels = load_bits(x + r * x_stride + 4 * k);
            totals[r][c] = (form == QUADS ? dot_quads : dot_pairs)(totals[r][c], levels, weights);
        }
    }
}

INLINE void dot_tile(const integer_multiplication *m, int form, i64 first, i64 column, int rows) {
    const int step = W_ROWS * LANES * weight_bytes_per_word(form);
    const i64 words = m->words, stride = m->x_stride;
    const uint8_t *x = m->x + first * stride, *row[W_ROWS];
    sums totals[X_ROWS][W_ROWS] = {0};
    UNROLLED for (int c = 0; c < W_ROWS; c++) row[c] = row_at(m, form, column + c);
    uintptr_t upcoming = (uintptr_t)row[0] + most(words * step / LANES, STREAM_LEAD);
    i64 k = 0;
    ROLLED for (; k + LANES <= words; k += LANES, upcoming += step) {
        UNROLLED for (int i = 0; i < step; i += 64) stream(upcoming + i);
        accumulate(totals, form, row, x, stride, rows, k, ~(bits){0});
    }
    if (k < words) { /* the last vector overlaps the one before */
        UNROLLED for (int i = 0; i < step; i += 64) stream(upcoming + i);
        accumulate(totals, form, row, x, stride, rows, words - LANES,
                   ~(bits)first_lanes(k + LANES - words));
    }
    UNROLLED for (int r = 0; r < rows; r++) {
        *(word_quad *)(m->y + (first + r) * m->y_stride + column) =
            *(const word_quad *)(m->start + column) + word_sums_of_four(totals[r]);
    }
}

/* BYTE_PAIRS become SHORT_PAIRS. */
INLINE void pack_panel(const integer_multiplication *m, int form, uint32_t *panel) {
    const i64 width = round_up(m->columns, LANES), words = m->words;
    for (i64 c = 0; c < width; c += LANES) {
        const uint8_t *row[LANES];
        for (int i = 0; i < LANES; i++) row[i] = row_at(m, form, c + i);
        for (i64 next = 0; next < words; next += LANES) {
            const i64 k = least(next, words - LANES);
            vec square[LANES];
            UNROLLED for (int i = 0; i < LANES; i++) square[i] = (vec)words_at(form, row[i], k);
            transpose_square(square);
            UNROLLED for (int i = 0; i < LANES; i++)
                store_bits(panel + (k + i) * width + c, (bits)square[i]);
        }
    }
}

INLINE void multiply_in_form(integer_multiplication m, int form, uint32_t *panel) {
    if (m.rows > FEW_INTEGER_ROWS) {
        pack_panel(&m, form, panel);
        m.upcoming = m.weights + m.columns * m.words * weight_bytes_per_word(form);
        m.weights = (const uint8_t *)panel, m.form = form == QUADS ? QUADS : SHORT_PAIRS;
        multiply_integers(&m);
        return;
    }
    for (i64 c = 0; c < m.columns; c += W_ROWS) {
        for (i64 r = 0; r < m.rows;) {
            if (m.rows - r >= X_ROWS) dot_tile(&m, form, r, c, X_ROWS), r += X_ROWS;
            else if (m.rows - r >= 2) dot_tile(&m, form, r, c, 2), r += 2;
            else dot_tile(&m, form, r, c, 1), r++;
        }
    }
}

void multiply_integer_rows(const integer_multiplication *m, uint32_t *panel) {
    if (LARGEST_QUAD_WEIGHT && m->form == QUADS) multiply_in_form(*m, QUADS, panel);
    else multiply_in_form(*m, BYTE_PAIRS, panel);
}
