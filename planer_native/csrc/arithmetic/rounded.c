#include "arithmetic/rounded.h"

#include "arithmetic/shuffles.h"

INLINE vec values_at(const float *x, i64 k, i64 depth) {
    return k < depth ? load_some(x + k, depth - k) : splat(0);
}

/* It is NaN unless all the values are finite. */
INLINE float scale_of(const float *x, i64 start, i64 end) {
    vec top = splat(0x1p-100f), spoilt = splat(0);
    for (i64 k = start; k < end; k += LANES) {
        const vec part = load_some(x + k, end - k);
        top = at_least(top, absolute(part)), spoilt += part - part;
    }
    return largest_lane(top) / 127 + sum_of_lanes(spoilt);
}

void round_row(float *y, const float *x, i64 depth, i64 block) {
    const i64 plane = plane_length(depth);
    float *planes = planes_of(y, depth), scale = 0;
    /* In two passes, so that the processor need not wait for each scale. */
    for (i64 k = 0, next = 0; k < 8 * plane; k += GROUP) {
        if (k >= depth) scale = 0;
        else if (k == next) scale = scale_of(x, k, least(next += block, depth));
        *(quad *)(planes + SCALES * plane + k / 8) = scale - (quad){0};
    }
    for (i64 k = 0; k < 8 * plane; k += GROUP, planes += GROUP_WORDS) {
        const vec own = splat(planes[SCALES * plane]);
        vec sum = splat(0), pair[2];
        UNROLLED for (int i = 0; i < GROUP; i += 2 * LANES) {
            UNROLLED for (int n = 0; n < 2; n++) {
                const i64 at = k + i + n * LANES;
                /* The lowest byte of this sum is the rounded number. */
                pair[n] = choose(own > 0, values_at(x, at, depth) / own, splat(0)) + 0x1.8p23f;
                const vec whole = pair[n] - 0x1.8p23f;
                store(y + at, whole * own);
                sum += whole;
            }
            uint8_t *bytes = (uint8_t *)planes + i / 2;
            store_bytes(bytes + 4 * EVEN * plane, (bits)evens(pair[0], pair[1]), LANES);
            store_bytes(bytes + 4 * ODD * plane, (bits)odds(pair[0], pair[1]), LANES);
        }
        *(quad *)(planes + SHARES * plane) = sum_of_lanes(sum) / GROUP_WORDS - (quad){0};
    }
}

/* For each GROUP, a panel has these rows: the low and the high levels of each word, the scales,
   and the zeros times GROUP_WORDS. The last column fills it up. */
enum { SCALE_ROW = 2 * GROUP_WORDS, ZERO_ROW, GROUP_FLOATS = (ZERO_ROW + 1) * PANEL };

INLINE vec gathered(const float *from, const i64 *places) {
    vec x;
    UNROLLED for (int i = 0; i < LANES; i++) x[i] = from[places[i]];
    return x;
}

void pack_nibbles(float *panel, const stored *given, i64 first, i64 columns, i64 start, i64 end) {
    const stored w = *given;
    const i64 groups = divide_up(end - start, GROUP);
    for (i64 c = 0; c < PANEL; c += LANES) {
        const uint8_t *rows[LANES];
        i64 blocks[LANES];
        for (int i = 0; i < LANES; i++) {
            const i64 row = first + least(c + i, columns - 1);
            rows[i] = w.values + row * w.row_bytes + start / 2, blocks[i] = row * w.blocks;
        }
        const uintptr_t next = (uintptr_t)(blocks[0] + PANEL * w.blocks) * sizeof(float);
        for (i64 i = 0; !start && i < LANES * w.blocks * 4; i += 64) {
            prefetch((uintptr_t)w.scales + next + i);
            if (w.zero_mask) prefetch((uintptr_t)w.zeros + next + i);
        }
        for (i64 g = 0; g < groups; g += LANES / GROUP_WORDS) {
            const i64 count = least(groups - g, LANES / GROUP_WORDS);
            vec square[LANES], edge[LANES];
            if (count == LANES / GROUP_WORDS) {
                UNROLLED for (int i = 0; i < LANES; i++) square[i] = (vec)load_bits(rows[i] + g * 16);
            } else {
                ROLLED for (int i = 0; i < LANES; i++) {
                    edge[i] = splat(0);
                    ROLLED for (int n = 0; n < count; n++)
                        __builtin_memcpy((char *)&edge[i] + n * 16, rows[i] + (g + n) * 16, 16);
                }
                UNROLLED for (int i = 0; i < LANES; i++) square[i] = edge[i];
            }
            transpose_square(square);
            UNROLLED for (int i = 0; i < LANES; i++) { /* the panel has room for a few more */
                float *to = panel + (g + i / GROUP_WORDS) * GROUP_FLOATS + i % GROUP_WORDS * 2 * PANEL;
                store_bits(to + c, low_nibbles((bits)square[i]));
                store_bits(to + PANEL + c, high_nibbles((bits)square[i]));
            }
        }
        for (i64 g = 0; g < groups; g++) {
            const i64 block = (start + g * GROUP) >> w.block_shift;
            const vec zeros = w.zero_mask ? gathered(w.zeros + block, blocks) : splat(*w.zeros);
            float *to = panel + g * GROUP_FLOATS + c;
            store(to + SCALE_ROW * PANEL, gathered(w.scales + block, blocks));
            store(to + ZERO_ROW * PANEL, zeros * (float)GROUP_WORDS);
        }
    }
}

/* Compilers would reorder the integer sums, and then run out of registers. */
#ifdef BYTES_TO_SHORTS
#define KEEP_IN_ORDER(sum) __asm__("" : "+v"(sum))
#else
#define KEEP_IN_ORDER(sum)
#endif

/* With each GROUP it fetches `lines` more from `upcoming` on, and it returns where they end. */
INLINE uintptr_t multiply_tile(const multiplication *m, i64 plane, i64 first, int rows,
                               uintptr_t upcoming, i64 lines) {
    const i64 stride = m->x_stride, groups = divide_up(m->depth, GROUP);
    const float *x = m->x + first * stride, *panel = m->weights;
    vec totals[TILE_ROWS][TILE_VECTORS];
    vec(*volatile hidden)[TILE_VECTORS] = totals; /* the integer sums need all the registers */
    vec(*in_memory)[TILE_VECTORS] = hidden;
    UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
        const i64 left = m->columns - v * LANES;
        UNROLLED for (int r = 0; r < rows; r++) {
            const float *from = m->addend ? m->addend + (first + r) * m->addend_stride : m->bias;
            in_memory[r][v] = from && left > 0 ? load_some(from + v * LANES, left) : splat(0);
        }
    }
    for (i64 g = 0; g < groups; g++, x += GROUP_WORDS, panel += GROUP_FLOATS) {
        sums found[TILE_ROWS][TILE_VECTORS] = {0};
        ROLLED for (i64 i = 0; i < lines; i++, upcoming += 64) prefetch(upcoming);
        UNROLLED for (int i = 0; i < 2 * GROUP_WORDS; i++) {
            UNROLLED for (int r = 0; r < rows; r++) {
                const bits bytes = splat_word(x + r * stride + i % 2 * plane + i / 2);
                UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
                    const bits levels = load_bits(panel + i * PANEL + v * LANES);
                    found[r][v] = dot_nibbles(found[r][v], levels, bytes);
                    KEEP_IN_ORDER(found[r][v]);
                }
            }
        }
        UNROLLED for (int r = 0; r < rows; r++) {
            const float *own = x + r * stride, scale = own[SCALES * plane], share = own[SHARES * plane];
            UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
                const float *column = panel + v * LANES;
                const vec sum = nibble_total(found[r][v]) - load(column + ZERO_ROW * PANEL) * share;
                in_memory[r][v] += sum * (load(column + SCALE_ROW * PANEL) * scale);
            }
        }
    }
    for (int r = 0; r < rows; r++) {
        for (i64 c = 0; c < m->columns; c += LANES)
            store_some(m->y + (first + r) * m->y_stride + c, in_memory[r][c / LANES], m->columns - c);
    }
    return upcoming;
}

void multiply_nibbles(const multiplication *m, i64 depth) {
    const i64 plane = plane_length(depth), steps = divide_up(m->rows, TILE_ROWS) * divide_up(m->depth, GROUP);
    const i64 lines = divide_up(m->upcoming_count, steps * LINE_FLOATS);
    uintptr_t upcoming = (uintptr_t)m->upcoming;
    for (i64 first = 0; first < m->rows;) {
#define TILE(rows) upcoming = multiply_tile(m, plane, first, rows, upcoming, lines), first += rows
        const i64 left = m->rows - first;
        if (left >= TILE_ROWS) TILE(TILE_ROWS);
        else if (left >= 4) TILE(4);
        else if (left >= 2) TILE(2);
        else TILE(1);
    }
}
