#include "arithmetic/multiply.h"

/* The rows of weights between two prefetches. More would make the narrow builds spill their sums,
   and the widest would fetch too slowly for its speed. */
enum { UNROLLING = LANES == 4 ? 1 : LANES == 8 ? 4 : 2 };

typedef vec tile[TILE_ROWS][TILE_VECTORS];

/* What the tiles of one multiplication share. */
typedef struct {
    vec bias[TILE_VECTORS];
    uintptr_t upcoming, upcoming_step;
} progress;

/* Add the product of one column of x and one row of weights. */
INLINE void accumulate(tile sums, const float *const *x, i64 k, const float *weights, int rows,
                       int vectors) {
    vec row[TILE_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) row[v] = load(weights + v * LANES);
    UNROLLED for (int r = 0; r < rows; r++) {
        vec factor = splat(x[r][k]);
        UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] += factor * row[v];
    }
}

INLINE void store_tile(const multiplication *m, tile sums, i64 first, int rows, int vectors,
                       i64 last_lanes) {
    if (m->addend) {
        UNROLLED for (int r = 0; r < rows; r++) {
            const float *addend = m->addend + (first + r) * m->addend_stride;
            UNROLLED for (int v = 0; v < vectors; v++) {
                sums[r][v] += load_some(addend + v * LANES, v < vectors - 1 ? LANES : last_lanes);
            }
        }
    }
    if (m->clamps) {
        UNROLLED for (int r = 0; r < rows; r++) {
            UNROLLED for (int v = 0; v < vectors; v++)
                sums[r][v] = clamp(sums[r][v], m->low, m->high);
        }
    }
    i64 stride = m->y_stride;
    float *y = m->y + first * stride;
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            store_some(y + r * stride + v * LANES, sums[r][v],
                       v < vectors - 1 ? LANES : last_lanes);
        }
    }
}

INLINE void multiply_tile(const multiplication *m, progress *p, i64 first, int rows, int vectors) {
    tile sums;
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = p->bias[v];
    }
    const float *weights = m->weights;
    const i64 depth = m->depth, width = vectors * LANES;
    uintptr_t upcoming = p->upcoming, upcoming_step = p->upcoming_step;
    i64 tap = 0;
    do {
        const float *x[TILE_ROWS];
        if (m->table) {
            const float *const *pieces = m->table + tap * m->x_stride + first;
            UNROLLED for (int r = 0; r < rows; r++) x[r] = pieces[r] + m->table_offset;
        } else {
            UNROLLED for (int r = 0; r < rows; r++) x[r] = m->x + (first + r) * m->x_stride;
        }
        i64 k = 0;
        for (; k + UNROLLING <= depth; k += UNROLLING, weights += UNROLLING * width) {
            prefetch(upcoming);
            upcoming += upcoming_step;
            UNROLLED for (int i = 0; i < UNROLLING; i++) {
                accumulate(sums, x, k + i, weights + i * width, rows, vectors);
            }
        }
        for (; k < depth; k++, weights += width) accumulate(sums, x, k, weights, rows, vectors);
    } while (++tap < m->taps);
    p->upcoming = upcoming;
    i64 last_lanes = m->columns - (vectors - 1) * LANES;
    if (last_lanes == LANES) store_tile(m, sums, first, rows, vectors, LANES);
    else store_tile(m, sums, first, rows, vectors, last_lanes);
}

INLINE void multiply_panel(const multiplication *m, int vectors) {
    progress p = {.upcoming = (uintptr_t)(m->upcoming_count ? m->upcoming : m->weights)};
    UNROLLED for (int v = 0; v < vectors; v++) {
        p.bias[v] = m->bias ? load_some(m->bias + v * LANES, m->columns - v * LANES) : splat(0);
    }
    i64 fetches = divide_up(m->rows, TILE_ROWS) * m->taps * (m->depth / UNROLLING);
    if (m->upcoming_count && fetches) {
        p.upcoming_step = sizeof(float) * least(divide_up(m->upcoming_count, fetches), LINE_FLOATS);
    }
    for (i64 first = 0, rows; first < m->rows; first += rows) {
        /* A tile of few rows waits for its own sums, so the last two tiles share evenly. */
        i64 left = m->rows - first;
        rows = left <= TILE_ROWS ? left : left < TILE_ROWS + 4 ? (left + 1) / 2 : TILE_ROWS;
        if (rows == TILE_ROWS) multiply_tile(m, &p, first, TILE_ROWS, vectors);
        else if (rows == 5) multiply_tile(m, &p, first, 5, vectors);
        else if (rows == 4) multiply_tile(m, &p, first, 4, vectors);
        else if (rows == 3) multiply_tile(m, &p, first, 3, vectors);
        else if (rows == 2) multiply_tile(m, &p, first, 2, vectors);
        else multiply_tile(m, &p, first, 1, vectors);
    }
}

void multiply(const multiplication *m) { WITH_VECTORS(m->columns, multiply_panel, m); }
