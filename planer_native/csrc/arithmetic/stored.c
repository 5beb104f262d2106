#include "arithmetic/stored.h"

typedef uint16_t halves __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
typedef uint8_t octets __attribute__((vector_size(LANES), aligned(1), may_alias));
typedef uint32_t word __attribute__((aligned(1), may_alias));
typedef uint16_t half_word __attribute__((aligned(1), may_alias));

/* Rows of x and of the weights that are multiplied at once, and bytes that are fetched ahead. */
enum { X_ROWS = TILE_VECTORS, W_ROWS = 4, AHEAD = 4096 };

INLINE int bits_of(int form) {
    return form == FLOAT32 ? 32 : form <= FLOAT16 ? 16 : form == OCTETS ? 8 : 4;
}

/* Values that are read together: a cache line, or a part of one block. */
INLINE int span_of(int form) { return bits_of(form) == 16 || form == NIBBLES ? 32 : 16; }

INLINE vec to_floats(bits x) { return __builtin_convertvector((mask)x, vec); }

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
        words[i] = LANES == 4 ? *(const half_word *)from : ((const word *)from)[i / 8];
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
    if (form == OCTETS)
        return (to_floats(__builtin_convertvector(*(const octets *)from, bits)) - zero) * scale;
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

/* One tile. Where it has fewer than W_ROWS columns, the last one is computed again. */
INLINE void dot_tile(const stored *w, int form, i64 first, i64 columns, const float *x,
                     i64 x_stride, int rows, const float *bias, float *y, i64 y_stride) {
    const int span = span_of(form), step = W_ROWS * span * bits_of(form) / 8;
    vec sums[X_ROWS][W_ROWS] = {0};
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
                    sums[r][c] += weights * load(x + r * x_stride + k + i);
            }
        }
    }
    for (; k < w->depth; k += LANES) {
        UNROLLED for (int c = 0; c < W_ROWS; c++) {
            vec weights = widen_end(w, form, row[c], k);
            UNROLLED for (int r = 0; r < rows; r++)
                sums[r][c] += weights * load_some(x + r * x_stride + k, w->depth - k);
        }
    }
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int c = 0; c < W_ROWS; c++) {
            if (c < columns) y[r * y_stride + c] = sum_of_lanes(sums[r][c]) + (bias ? bias[c] : 0);
        }
    }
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

void multiply_stored(const stored *given, i64 first, i64 columns, const float *x, i64 x_stride,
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
