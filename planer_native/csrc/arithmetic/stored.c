#include "arithmetic/stored.h"

#include "arithmetic/rounded.h"
#include "arithmetic/shuffles.h"

typedef uint16_t halves __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
typedef uint16_t half_word __attribute__((aligned(1), may_alias));

/* Rows of x and of the weights that are multiplied at once. */
enum { X_ROWS = TILE_VECTORS, W_ROWS = 4 };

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

/* What the low four bits of each lane stand for. */
INLINE vec code_of(const stored *w, bits levels) {
    if (LANES != 8) return picked(w->codes, (mask)(levels & 15), 16);
    const mask which = (mask)(levels & 7);
    return choose((mask)(levels << 28) < 0, picked(w->codes + 8, which, 8),
                  picked(w->codes, which, 8));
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
    return (code_of(w, (bits)spread_nibbles(from)) - zero) * scale;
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
    uintptr_t upcoming = (uintptr_t)row[0].values + most(W_ROWS * w->row_bytes, STREAM_LEAD);
    for (; k + span <= w->depth; k += span, upcoming += step) {
        UNROLLED for (int i = 0; i < step; i += 64) stream(upcoming + i);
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
                v[n] = evens(before[2 * n], before[2 * n + 1]);
                v[n + levels / 2] = odds(before[2 * n], before[2 * n + 1]);
            }
        }
        UNROLLED for (int n = 0; n < levels; n++) {
            store(spread + n * LANES, v[n] * (1.0f / (1 << shift_of(form, n))));
            total += v[n];
        }
        store(spread + levels * LANES, total * -zero);
    }
}

INLINE vec level_at(const stored *w, int form, bits words, int level) {
    const int shift = shift_of(form, level);
    words >>= level * bits_of(form) - shift;
    return form == CODES ? code_of(w, words) : to_floats(words & ((1u << bits_of(form)) - 1) << shift);
}

/* The sums of `(level - zero) * x` in each word. `zero` serves unless `spread_row` has applied it. */
INLINE vec dot_spread(const stored *w, int form, bits words, const vec *zero, const float *spread) {
    const int levels = 32 / bits_of(form);
    vec sum = load(spread + levels * LANES);
    if (zero) sum *= *zero;
    UNROLLED for (int n = 0; n < levels; n++)
        sum += level_at(w, form, words, n) * load(spread + n * LANES);
    return sum;
}

/* The same for NIBBLES, from the planes of a rounded row. */
INLINE vec dot_rounded(bits words, vec zero, const float *planes, i64 plane) {
    sums sum = dot_nibbles((sums){0}, low_nibbles(words), load_bits(planes + EVEN * plane));
    sum = dot_nibbles(sum, high_nibbles(words), load_bits(planes + ODD * plane));
    return (nibble_total(sum) - zero * load(planes + SHARES * plane)) * load(planes + SCALES * plane);
}

/* The products of W_ROWS rows from `first` on, for each row of x. It reads up to a vector beyond. */
INLINE void dot_words(const stored *w, int form, bool is_rounded, bool has_zeros, i64 first,
                      mask which, const float *x, i64 x_stride, int rows, quad *found) {
    const int levels = 32 / bits_of(form), most_blocks = LANES * levels / span_of(form);
    const stored_row row = row_of(w, form, first);
    const uint8_t *values = row.values;
    const i64 plane = plane_length(w->depth);
    const vec shared_zero = splat(*w->zeros);
    uintptr_t upcoming = (uintptr_t)values + most(W_ROWS * w->row_bytes, STREAM_LEAD);
    vec totals[X_ROWS][W_ROWS] = {0};
    ROLLED for (i64 k = 0; k < w->depth; k += LANES * levels) {
        UNROLLED for (int i = 0; i < W_ROWS * LANES * 4; i += 64) stream(upcoming + i);
        UNROLLED for (int c = 0; c < W_ROWS; c++) {
            const bits words = load_bits(values + c * w->row_bytes);
            const i64 block = (k >> w->block_shift) + c * w->blocks;
            const vec zero = has_zeros ? picked(row.zeros + block, which, most_blocks) : shared_zero;
            const vec scale = picked(row.scales + block, which, most_blocks);
            UNROLLED for (int r = 0; r < rows; r++) {
                const vec sum = is_rounded ? dot_rounded(words, zero, x + r * x_stride, plane)
                                           : dot_spread(w, form, words, has_zeros ? &zero : NULL, x);
                totals[r][c] += sum * scale;
            }
        }
        upcoming += W_ROWS * LANES * 4, values += LANES * 4;
        x += is_rounded ? LANES : (levels + 1) * LANES;
    }
    UNROLLED for (int r = 0; r < rows; r++) found[r] = sums_of_four(totals[r]);
}

/* Only rounded rows of x come several at a time. They take turns while the weights are cached. */
INLINE void dot_levels(const stored *given, int form, bool is_rounded, bool has_zeros, i64 first,
                       i64 columns, const float *x, i64 x_stride, i64 rows, const float *bias,
                       float *y, i64 y_stride, float *scratch) {
    const stored w = *given;
    const i64 inner_rows = w.rows - divide_up(LANES, w.blocks); /* which may be read beyond */
    const float *prepared = is_rounded ? planes_of(x, w.depth) : scratch;
    mask which;
    UNROLLED for (int i = 0; i < LANES; i++)
        which[i] = (int32_t)((i64)i * 32 / bits_of(form) >> w.block_shift);
    if (!is_rounded) spread_row(scratch, form, x, w.depth, has_zeros ? 1 : *w.zeros);
    for (i64 c = 0; c < columns; c += W_ROWS) {
        const float *shifts = bias ? bias + c : NULL;
        const uintptr_t next = (first + c + W_ROWS) * w.blocks * sizeof(float) + STREAM_LEAD / 4;
        ROLLED for (i64 i = 0; i < W_ROWS * w.blocks * 4; i += 64) {
            stream((uintptr_t)w.scales + next + i);
            if (has_zeros) stream((uintptr_t)w.zeros + next + i);
        }
        const bool is_inner = first + c + W_ROWS <= inner_rows;
        ROLLED for (i64 r = 0; r < rows;) {
            const int height = rows - r >= X_ROWS ? X_ROWS : rows - r >= 2 ? 2 : 1;
            quad found[X_ROWS] = {0};
#define WORDS(count)                                                                               \
    dot_words(&w, form, is_rounded, has_zeros, first + c, which, prepared + r * x_stride,          \
              x_stride, count, found)
            if (is_inner) height == X_ROWS ? WORDS(X_ROWS) : height == 2 ? WORDS(2) : WORDS(1);
            ROLLED for (int n = 0; n < height; n++, r++) {
                float *to = y + r * y_stride + c;
                const quad spoilt = found[n] - found[n];
                /* Only the widened weights tell an infinite result from NaN. */
                if (is_inner && (spoilt[0] + spoilt[2]) + (spoilt[1] + spoilt[3]) == 0) {
                    store_results(to, found[n], shifts, columns - c);
                } else {
                    dot_rows(given, first + c, least(columns - c, W_ROWS), x + r * x_stride, 0, 1,
                             shifts, to, 0);
                }
            }
        }
    }
}

void multiply_stored(const stored *w, i64 first, i64 columns, const float *x, i64 x_stride,
                     i64 rows, bool is_rounded, const float *bias, float *y, i64 y_stride,
                     float *scratch) {
#define OPERANDS(rows) first, columns, x, x_stride, rows, bias, y, y_stride
#define LEVELS(form, rounded, rows)                                                                \
    (w->zero_mask ? dot_levels(w, form, rounded, true, OPERANDS(rows), scratch)                    \
                  : dot_levels(w, form, rounded, false, OPERANDS(rows), scratch))
    if (is_rounded) rows == 1 ? LEVELS(NIBBLES, true, 1) : LEVELS(NIBBLES, true, rows);
    else if (rows > 1 || w->form <= FLOAT16) dot_rows(w, OPERANDS(rows));
    else if (w->form == NIBBLES) LEVELS(NIBBLES, false, 1);
    else w->form == OCTETS ? LEVELS(OCTETS, false, 1) : LEVELS(CODES, false, 1);
}

INLINE void pack_panel(float *panel, const stored *w, int form, i64 first, i64 columns, i64 start,
                       i64 end) {
    const i64 width = round_up(columns, LANES);
    for (i64 c = 0; c < width; c += LANES) {
        stored_row row[LANES];
        for (int i = 0; i < LANES; i++) row[i] = row_of(w, form, first + least(c + i, columns - 1));
        i64 k = start;
        /* Pairs of bfloat16 change places as one, which halves the shuffles. */
        for (; form == BFLOAT16 && k + 2 * LANES <= end; k += 2 * LANES) {
            vec square[LANES];
            UNROLLED for (int i = 0; i < LANES; i++) {
                if (k % 32 == 0) prefetch((uintptr_t)row[i].values + LANES * w->row_bytes + 2 * k);
                square[i] = (vec)load_bits(row[i].values + 2 * k);
            }
            transpose_square(square);
            UNROLLED for (int i = 0; i < LANES; i++) {
                float *to = panel + (k - start + 2 * i) * width + c;
                store_bits(to, (bits)square[i] << 16);
                store_bits(to + width, (bits)square[i] & 0xffff0000u);
            }
        }
        for (; k < end; k += LANES) {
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
