#include "arithmetic/stored.h"

#include "arithmetic/integers.h"

typedef uint16_t halves __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
typedef uint16_t half_word __attribute__((aligned(1), may_alias));

/* Rows of x and of the weights that are multiplied at once, and bytes that are fetched ahead. */
enum { X_ROWS = TILE_VECTORS, W_ROWS = 4, AHEAD = 4096 };

INLINE int bits_of(int form) {
    return form == FLOAT32 ? 32 : form <= FLOAT16 ? 16 : form == OCTETS ? 8 : 4;
}

/* Values that are read together: a cache line, or a part of one block. */
INLINE int span_of(int form) { return bits_of(form) == 16 || form == NIBBLES ? 32 : 16; }

INLINE vec from_float16(halves x) {
#if defined(__F16C__) || defined(__aarch64__)
    typedef _Float16 floats __attribute__((vector_size(2 * LANES)));
    return __builtin_convertvector((floats)x, vec);
#else
    bits wide = __builtin_convertvector(x, bits), size = wide & 0x7fff;
    bits normal = ((size << 13) + (112u << 23)) | ((bits)((mask)size >= 0x7c00) & 0x7f800000u);
    vec value = choose((mask)size < 0x400, to_floats(size) * 0x1p-24f, (vec)normal);
    return with_sign_of(value, (vec)(wide << 16));
#endif
}

/* The low four bits of each lane hold its level. */
INLINE mask spread_nibbles(const uint8_t *from) {
    bits words, shifts;
    UNROLLED for (int i = 0; i < LANES; i++) {
        words[i] = LANES == 4 ? *(const half_word *)from : ((const unaligned_word *)from)[i / 8];
        shifts[i] = i % 8 * 4;
    }
    if (LANES > 4) return (mask)(words >> shifts);
    /* SSE2 and WebAssembly cannot shift each lane by its own amount. */
    vec in_place = to_floats(words & ((bits){0} + 15) << shifts);
    return __builtin_convertvector(in_place * (vec)((127 - shifts) << 23), mask);
}

typedef struct {
    const uint8_t *values;
    const float *scales, *zeros;
} stored_row;

INLINE stored_row row_of(const stored *w, int form, i64 row) {
    const uint8_t *values = w->values + row * w->row_bytes;
    if (form <= FLOAT16) return (stored_row){values, NULL, NULL};
    const i64 block = row * w->blocks;
    return (stored_row){values, w->scales + block, w->zeros + (block & w->zero_mask)};
}

/* The values of a row from `k + within` on. A span's vectors share the work for its block. */
INLINE vec widen(const stored *w, int form, stored_row row, i64 k, int within) {
    const uint8_t *from = row.values + (uint64_t)k * bits_of(form) / 8 + within * bits_of(form) / 8;
    if (form == FLOAT32) return load((const float *)from);
    if (form == BFLOAT16) return (vec)(__builtin_convertvector(*(const halves *)from, bits) << 16);
    if (form == FLOAT16) return from_float16(*(const halves *)from);
    const i64 block = k >> w->block_shift;
    const float scale = row.scales[block], zero = row.zeros[block & w->zero_mask];
    if (form == OCTETS) return (to_floats(widen_bytes(from)) - zero) * scale;
#if defined(__AVX512F__) && LANES == 16 && defined(__clang__)
    vec table = (load(w->codes) - zero) * scale;
    __asm__("" : "+v"(table)); /* or the compiler would look up each factor by itself */
    return __builtin_ia32_permvarsf512(table, spread_nibbles(from));
#else
    if (form == NIBBLES) return (to_floats((bits)spread_nibbles(from) & 15) - zero) * scale;
    vec levels;
    UNROLLED for (int i = 0; i < LANES; i++) levels[i] = w->codes[from[i / 2] >> i % 2 * 4 & 15];
    return (levels - zero) * scale;
#endif
}

/* The same in the last span of a row, with zeros after its end. Blocks are stored whole. */
INLINE vec widen_end(const stored *w, int form, stored_row row, i64 k) {
    const i64 count = least(w->depth - k, LANES);
    if (form > FLOAT16) return choose(first_lanes(count), widen(w, form, row, k, 0), splat(0));
    if (form == FLOAT32) return load_some((const float *)row.values + k, count);
    uint16_t rest[LANES] = {0};
    ROLLED for (int i = 0; i < count; i++) rest[i] = ((const half_word *)row.values)[k + i];
    return widen(w, form, (stored_row){(const uint8_t *)rest, NULL, NULL}, 0, 0);
}

/* Lane c has the sum of the lanes of x[c]. */
INLINE quad sums_of_four(const vec *x) {
    quad q[W_ROWS] = {0};
    UNROLLED for (int c = 0; c < W_ROWS; c++) {
        UNROLLED for (int i = 0; i < LANES; i += 4)
            q[c] += (quad){x[c][i], x[c][i + 1], x[c][i + 2], x[c][i + 3]};
    }
#define FOLDED(a, b)                                                                               \
    (__builtin_shufflevector(a, b, 0, 2, 4, 6) + __builtin_shufflevector(a, b, 1, 3, 5, 7))
    const quad low = FOLDED(q[0], q[1]), high = FOLDED(q[2], q[3]);
    return FOLDED(low, high);
}

INLINE void store_results(float *y, quad found, const float *bias, i64 columns) {
    if (columns >= W_ROWS) *(quad *)y = bias ? found + *(const quad *)bias : found;
    else ROLLED for (int c = 0; c < columns; c++) y[c] = bias ? found[c] + bias[c] : found[c];
}

/* One tile. Where it has fewer than W_ROWS columns, the last one is computed again. */
INLINE void dot_tile(const stored *w, int form, i64 first, i64 columns, const float *x,
                     i64 x_stride, int rows, const float *bias, float *y, i64 y_stride) {
    const int span = span_of(form), step = W_ROWS * span * bits_of(form) / 8;
    vec totals[X_ROWS][W_ROWS] = {0};
    stored_row row[W_ROWS];
    i64 k = 0;
    UNROLLED for (int c = 0; c < W_ROWS; c++) row[c] = row_of(w, form, first + least(c, columns - 1));
    /* The processor cannot foresee several short rows, so those after them are fetched in order. */
    uintptr_t upcoming = (uintptr_t)w->values + (first + W_ROWS) * w->row_bytes + AHEAD;
    for (; k + span <= w->depth; k += span, upcoming += step) {
        UNROLLED for (int i = 0; i < step; i += 64) prefetch(upcoming + i);
        UNROLLED for (int c = 0; c < W_ROWS; c++) {
            UNROLLED for (int i = 0; i < span; i += LANES) {
                vec weights = widen(w, form, row[c], k, i);
                UNROLLED for (int r = 0; r < rows; r++)
                    totals[r][c] += weights * load(x + r * x_stride + k + i);
            }
        }
    }
    for (; k < w->depth; k += LANES) {
        UNROLLED for (int c = 0; c < W_ROWS; c++) {
            vec weights = widen_end(w, form, row[c], k);
            UNROLLED for (int r = 0; r < rows; r++)
                totals[r][c] += weights * load_some(x + r * x_stride + k, w->depth - k);
        }
    }
    UNROLLED for (int r = 0; r < rows; r++)
        store_results(y + r * y_stride, sums_of_four(totals[r]), bias, columns);
}

#define FOR_ITS_FORM(w, CALL)                                                                      \
    switch ((w)->form) {                                                                           \
    case FLOAT32: CALL(FLOAT32); break;                                                            \
    case BFLOAT16: CALL(BFLOAT16); break;                                                          \
    case FLOAT16: CALL(FLOAT16); break;                                                            \
    case OCTETS: CALL(OCTETS); break;                                                              \
    case NIBBLES: CALL(NIBBLES); break;                                                            \
    default: CALL(CODES);                                                                          \
    }

static void dot_rows(const stored *given, i64 first, i64 columns, const float *x, i64 x_stride,
                     i64 rows, const float *bias, float *y, i64 y_stride) {
    const stored w = *given; /* which no store can then change */
#define TILE(form, height)                                                                         \
    dot_tile(&w, form, first + c, columns - c, x + r * x_stride, x_stride, height,                 \
             bias ? bias + c : NULL, y + r * y_stride + c, y_stride)
#define TILES(form)                                                                                \
    for (i64 c = 0; c < columns; c += W_ROWS) {                                                    \
        for (i64 r = 0; r < rows;) {                                                               \
            if (rows - r >= X_ROWS) TILE(form, X_ROWS), r += X_ROWS;                               \
            else if (rows - r >= 2) TILE(form, 2), r += 2;                                         \
            else TILE(form, 1), r++;                                                               \
        }                                                                                          \
    }
    FOR_ITS_FORM(&w, TILES)
}

#define FOUR(F, i, size) F(i, size), F(i + 1, size), F(i + 2, size), F(i + 3, size)
#if LANES == 4
#define ALL_LANES(F, size) FOUR(F, 0, size)
#elif LANES == 8
#define ALL_LANES(F, size) FOUR(F, 0, size), FOUR(F, 4, size)
#else
#define ALL_LANES(F, size) FOUR(F, 0, size), FOUR(F, 4, size), FOUR(F, 8, size), FOUR(F, 12, size)
#endif
#define EVERY_OTHER(i, first) 2 * (i) + first

/* A single row of x cannot share the cost of widening, so it meets the levels as they are. Each
   lane takes a 32-bit word of them. A level is masked where it lies within a half of its word,
   and x is scaled to make up for that. The zero and the scale then apply once for each word. */
INLINE int shift_of(int form, int level) { return form == CODES ? 0 : level * bits_of(form) % 16; }

/* For each vector of words: the values of x that meet each level of a word, and then their sum
   times minus `zero`. */
INLINE void spread_row(float *spread, int form, const float *x, i64 depth, float zero) {
    const int levels = 32 / bits_of(form);
    for (i64 k = 0; k < depth; k += levels * LANES, spread += (levels + 1) * LANES) {
        vec v[8], before[8], total = splat(0);
        UNROLLED for (int n = 0; n < levels; n++) {
            const i64 at = k + n * LANES;
            v[n] = at < depth ? load_some(x + at, depth - at) : splat(0);
        }
        UNROLLED for (int round = 1; round < levels; round *= 2) {
            UNROLLED for (int n = 0; n < levels; n++) before[n] = v[n];
            UNROLLED for (int n = 0; n < levels / 2; n++) {
                const vec a = before[2 * n], b = before[2 * n + 1];
                v[n] = __builtin_shufflevector(a, b, ALL_LANES(EVERY_OTHER, 0));
                v[n + levels / 2] = __builtin_shufflevector(a, b, ALL_LANES(EVERY_OTHER, 1));
            }
        }
        UNROLLED for (int n = 0; n < levels; n++) {
            store(spread + n * LANES, v[n] * (1.0f / (1 << shift_of(form, n))));
            total += v[n];
        }
        store(spread + levels * LANES, total * -zero);
    }
}

/* Lane i has `from[which[i]]`, which is one of the first `count`. It may read a whole vector. */
INLINE vec picked(const float *from, mask which, int count) {
#if defined(__AVX512F__) && LANES == 16 && defined(__clang__)
    return (void)count, __builtin_ia32_permvarsf512(load(from), which);
#elif defined(__AVX2__) && LANES == 8
    if (count > 4) return __builtin_ia32_permvarsf256(load(from), which);
    const quad four = *(const quad *)from; /* which is twice as quick on AMD's processors */
    return __builtin_ia32_vpermilvarps256(__builtin_shufflevector(four, four, 0, 1, 2, 3, 0, 1, 2, 3),
                                          which);
#else
    vec x;
    UNROLLED for (int i = 0; i < LANES; i++) x[i] = from[count > 1 ? which[i] : 0];
    return x;
#endif
}

INLINE vec level_at(const stored *w, int form, bits words, int level) {
    const int shift = shift_of(form, level);
    words >>= level * bits_of(form) - shift;
    if (form != CODES) return to_floats(words & ((1u << bits_of(form)) - 1) << shift);
    if (LANES != 8) return picked(w->codes, (mask)(words & 15), 16);
    const mask which = (mask)(words & 7);
    return choose((mask)(words << 28) < 0, picked(w->codes + 8, which, 8),
                  picked(w->codes, which, 8));
}

/* The products of W_ROWS rows from `first` on. It reads up to a vector beyond each. */
INLINE void dot_words(vec *totals, const stored *w, int form, bool has_zeros, i64 first,
                      mask which, const float *spread) {
    const int levels = 32 / bits_of(form), most_blocks = LANES * levels / span_of(form);
    const stored_row row = row_of(w, form, first);
    uintptr_t upcoming = (uintptr_t)row.values + W_ROWS * w->row_bytes + AHEAD;
    const uint8_t *values = row.values;
    UNROLLED for (int c = 0; c < W_ROWS; c++) totals[c] = splat(0);
    ROLLED for (i64 k = 0; k < w->depth; k += LANES * levels) {
        const i64 block = k >> w->block_shift;
        UNROLLED for (int i = 0; i < W_ROWS * LANES * 4; i += 64) prefetch(upcoming + i);
        UNROLLED for (int c = 0; c < W_ROWS; c++) {
            const bits words = load_bits(values + c * w->row_bytes);
            const i64 own = block + c * w->blocks;
            vec sum = load(spread + levels * LANES);
            if (has_zeros) sum *= picked(row.zeros + own, which, most_blocks);
            UNROLLED for (int n = 0; n < levels; n++)
                sum += level_at(w, form, words, n) * load(spread + n * LANES);
            totals[c] += sum * picked(row.scales + own, which, most_blocks);
        }
        upcoming += W_ROWS * LANES * 4, values += LANES * 4, spread += (levels + 1) * LANES;
    }
}

INLINE void dot_levels(const stored *given, int form, bool has_zeros, i64 first, i64 columns,
                       const float *x, const float *bias, float *y, float *spread) {
    const stored w = *given;
    const i64 inner_rows = w.rows - divide_up(LANES, w.blocks); /* which may be read beyond */
    mask which;
    UNROLLED for (int i = 0; i < LANES; i++) which[i] = (i64)i * 32 / bits_of(form) >> w.block_shift;
    spread_row(spread, form, x, w.depth, has_zeros ? 1 : *w.zeros);
    for (i64 c = 0; c < columns; c += W_ROWS) {
        const float *shifts = bias ? bias + c : NULL;
        if (first + c + W_ROWS <= inner_rows) {
            vec totals[W_ROWS];
            const uintptr_t next = (first + c + W_ROWS) * w.blocks * sizeof(float) + AHEAD / 4;
            ROLLED for (i64 i = 0; i < W_ROWS * w.blocks * 4; i += 64) {
                prefetch((uintptr_t)w.scales + next + i);
                if (has_zeros) prefetch((uintptr_t)w.zeros + next + i);
            }
            dot_words(totals, &w, form, has_zeros, first + c, which, spread);
            const quad found = sums_of_four(totals), spoilt = found - found;
            store_results(y + c, found, shifts, columns - c);
            /* Only the widened weights tell an infinite result from NaN. */
            if ((spoilt[0] + spoilt[2]) + (spoilt[1] + spoilt[3]) == 0) continue;
        }
        dot_rows(given, first + c, least(columns - c, W_ROWS), x, 0, 1, shifts, y + c, 0);
    }
}

void multiply_stored(const stored *w, i64 first, i64 columns, const float *x, i64 x_stride,
                     i64 rows, const float *bias, float *y, i64 y_stride, float *scratch) {
#define LEVELS(form)                                                                               \
    (w->zero_mask ? dot_levels(w, form, true, first, columns, x, bias, y, scratch)                 \
                  : dot_levels(w, form, false, first, columns, x, bias, y, scratch))
    if (rows > 1 || w->form <= FLOAT16)
        dot_rows(w, first, columns, x, x_stride, rows, bias, y, y_stride);
    else w->form == OCTETS ? LEVELS(OCTETS) : w->form == NIBBLES ? LEVELS(NIBBLES) : LEVELS(CODES);
}

#define UPPER(i, size) ((i) & (size) ? LANES + (i) - (size) : (i))
#define LOWER(i, size) ((i) & (size) ? LANES + (i) : (i) + (size))

/* In each square of `2 * size`, exchange the two corners that are off the diagonal. */
#define EXCHANGE(x, size)                                                                          \
    UNROLLED for (int r = 0; r < LANES; r++) {                                                     \
        if (r & size) continue;                                                                    \
        vec a = x[r], b = x[r + size];                                                             \
        x[r] = __builtin_shufflevector(a, b, ALL_LANES(UPPER, size));                              \
        x[r + size] = __builtin_shufflevector(a, b, ALL_LANES(LOWER, size));                       \
    }

INLINE void transpose_square(vec *x) {
    EXCHANGE(x, 1)
    EXCHANGE(x, 2)
#if LANES >= 8
    EXCHANGE(x, 4)
#endif
#if LANES == 16
    EXCHANGE(x, 8)
#endif
}

INLINE void pack_panel(float *panel, const stored *w, int form, i64 first, i64 columns, i64 start,
                       i64 end) {
    const i64 width = round_up(columns, LANES);
    for (i64 c = 0; c < width; c += LANES) {
        stored_row row[LANES];
        for (int i = 0; i < LANES; i++) row[i] = row_of(w, form, first + least(c + i, columns - 1));
        for (i64 k = start; k < end; k += LANES) {
            vec square[LANES], edge[LANES];
            const uint64_t byte = (uint64_t)k * bits_of(form) / 8;
            if (byte % 64 == 0) {
                UNROLLED for (int i = 0; i < LANES; i++)
                    prefetch((uintptr_t)row[i].values + LANES * w->row_bytes + byte);
            }
            if (k + LANES <= end) {
                UNROLLED for (int i = 0; i < LANES; i++) square[i] = widen(w, form, row[i], k, 0);
            } else {
                ROLLED for (int i = 0; i < LANES; i++) edge[i] = widen_end(w, form, row[i], k);
                UNROLLED for (int i = 0; i < LANES; i++) square[i] = edge[i];
            }
            transpose_square(square);
            UNROLLED for (int i = 0; i < LANES; i++)
                store(panel + (k - start + i) * width + c, square[i]);
        }
    }
}

void pack_stored(float *panel, const stored *given, i64 first, i64 columns, i64 start, i64 end) {
    const stored w = *given;
#define PACK(form) pack_panel(panel, &w, form, first, columns, start, end)
    FOR_ITS_FORM(&w, PACK)
}
