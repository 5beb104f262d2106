/* Scaled dot-product attention, in two ways.

   For many queries, a task packs one head's keys and values, and then takes a few queries at a
   time from scores to result, so that the scores never leave the cache.

   For a few, packing would cost more than the arithmetic. A task then reads a piece of the keys
   and values where they lie, for all the heads that share them, and a last round blends the
   pieces' results. */
#include "arithmetic/functions.h"
#include "arithmetic/multiply.h"
#include "arithmetic/pointwise.h"
#include "arithmetic/rows.h"
#include "runtime/operation.h"

/* Three axes of heads, then a matrix. Rows of q and y are in one piece, as are those of masks of
   floats unless they repeat along them, and those of k and v that are read in place. */
enum { ROW = WIDTH, COLUMN = CHANNEL };

typedef struct {
    i64 heads[3], queries, keys, key_size, value_size;
    view q, k, v, mask;
    view hidden; /* NULL, or not zero where the mask replaces a score, even a NaN */
    view y;
    number scale, empty; /* the second is the result where every score is minus infinity */
    i64 causal;
    i64 clears; /* whether weights that are NaN become zeros */
    i64 mask_is_boolean;
    i64 piece_length; /* of the keys that are read in place, in whole vectors; or 0 to pack them */
    place partials;   /* for each head, query and piece: the peak, the sum and the blended values */
} attention;

enum { QUERIES_AT_ONCE = 24, FEWEST_QUERIES = 2 * QUERIES_AT_ONCE };

static i64 head_count(const attention *a) { return a->heads[0] * a->heads[1] * a->heads[2]; }
static i64 packed_keys(const attention *a) { return round_up(a->keys, LINE_FLOATS) * a->key_size; }
static i64 packed_values(const attention *a) {
    return round_up(a->value_size, LINE_FLOATS) * a->keys;
}
static i64 score_stride(const attention *a) {
    return (divide_up(a->keys, LINE_FLOATS) | 1) * LINE_FLOATS;
}

static i64 piece_count(const attention *a) { return divide_up(a->keys, a->piece_length); }

/* How many heads in a row have the same keys and values. */
static i64 sharers(const attention *a) {
    return a->k.strides[2] || a->v.strides[2] ? 1 : a->heads[2];
}

static partition split(const void *record, i64 threads) {
    const attention *a = record;
    if (a->piece_length) {
        i64 floats = head_count(a) * (a->keys + LANES) * (a->key_size + a->value_size);
        i64 pieces = head_count(a) / sharers(a) * piece_count(a);
        i64 cycles = floats * (a->queries + 1) / LANES + floats / sharers(a); /* and the fetching */
        partition parts = split_evenly(pieces, 1, cycles, threads);
        parts.scratch = a->piece_length, parts.repeats = piece_count(a) > 1;
        return parts;
    }
    i64 each = (a->key_size + a->value_size + 32) / 2;
    i64 cycles = head_count(a) * (a->queries + 8) * divide_up(a->keys, LANES) * each;
    partition parts =
        split_evenly(head_count(a), divide_up(a->queries, FEWEST_QUERIES), cycles, threads);
    parts.scratch = packed_keys(a) + packed_values(a) + QUERIES_AT_ONCE * score_stride(a);
    return parts;
}

static matrix matrix_at(const task *t, const view *v, const i64 *at) {
    return (matrix){pixel(t, v, at), v->strides[ROW], v->strides[COLUMN]};
}

/* y = x @ packed, for the first `depth` of its `packed_rows` and the first `columns` of its
   `packed_columns`, rounded up to a panel. */
static void multiply_packed(matrix y, matrix x, i64 rows, const float *packed, i64 depth,
                            i64 packed_rows, i64 columns, i64 packed_columns) {
    enum { SLICE_DEPTH = 128 }; /* of a panel, which all the rows then find in the nearest cache */
    multiplication m = {.rows = rows, .taps = 1, .x_stride = x.row_stride};
    m.y_stride = m.addend_stride = y.row_stride;
    for (i64 c = 0; c < columns; c += PANEL) {
        m.columns = least(packed_columns - c, PANEL), m.y = y.values + c;
        const i64 width = round_up(m.columns, LANES);
        for (i64 k = 0; k < depth; k += SLICE_DEPTH) {
            m.depth = least(depth - k, SLICE_DEPTH), m.addend = k ? m.y : NULL;
            m.x = x.values + k, m.weights = packed + c * packed_rows + k * width;
            m.upcoming_count = m.depth * width, m.upcoming = m.weights + m.upcoming_count;
            multiply(&m);
        }
    }
}

INLINE vec mask_at(const view *v, const float *row, i64 i, i64 count) {
    return v->strides[COLUMN] ? load_some(row + i, count - i) : splat(*row);
}

typedef signed char octets __attribute__((vector_size(LANES), aligned(1), may_alias));
typedef uint64_t eight_flags __attribute__((aligned(1), may_alias));

INLINE mask booleans_at(const char *first, i64 stride, i64 count) {
    if (stride == 1 && count >= LANES)
        return __builtin_convertvector(*(const octets *)first, mask) != 0;
    mask found = {0};
    for (int i = 0; i < least(count, LANES); i++) found[i] = first[i * stride];
    return found != 0;
}

/* For the query at `at`, and `count` keys from `first` on. */
static void add_mask(const attention *a, const task *t, const i64 *at, i64 first, float *scores,
                     i64 count) {
    const float scale = a->scale.value;
    const view added = a->mask, hidden = a->hidden;
    const i64 stride = added.strides[COLUMN];
    if (a->mask_is_boolean) {
        const char *seen = (const char *)item_at(t, &added, at, 1) + first * stride;
        for (i64 i = 0; i < count; i += LANES) {
            mask kept = booleans_at(seen + i * stride, stride, count - i);
            store(scores + i, choose(kept, load(scores + i) * scale, splat(-INFINITE)));
        }
        return;
    }
    const float *shifts = pixel(t, &added, at) + first * stride;
    const float *marks =
        address(t, hidden.start) ? pixel(t, &hidden, at) + first * hidden.strides[COLUMN] : NULL;
    for (i64 i = 0; i < count; i += LANES) {
        vec shift = mask_at(&added, shifts, i, count), sum = load(scores + i) * scale + shift;
        store(scores + i, marks ? choose(mask_at(&hidden, marks, i, count) != 0, shift, sum) : sum);
    }
}

/* What the scores still have to be multiplied by, once any mask is added. */
static float remaining_scale(const attention *a, const task *t) {
    return address(t, a->mask.start) ? 1 : a->scale.value;
}

/* Make the scores of the queries from `at` on, for these keys, into `attention_weights`. */
static void weigh(const attention *a, const task *t, const i64 *at, i64 rows, range keys,
                  matrix scores, float *peaks, float *sums) {
    const i64 all = keys.end - keys.first;
    for (i64 r = 0; r < rows; r++) {
        float *row = scores.values + r * scores.row_stride;
        const i64 own[] = {at[0], at[1], at[2], at[ROW] + r};
        const i64 count = a->causal ? least(most(own[ROW] + 1 - keys.first, 0), all) : all;
        if (address(t, a->mask.start)) add_mask(a, t, own, keys.first, row, count);
        for (i64 i = count / LANES * LANES; i < all; i += LANES) {
            store(row + i, choose(first_lanes(count - i), load(row + i), splat(-INFINITE)));
        }
    }
    attention_weights(scores.values, scores.row_stride, rows, round_up(all, LANES),
                      remaining_scale(a, t), peaks, sums);
    for (i64 r = 0; r < rows; r++) {
        if (a->clears && sums[r] != sums[r])
            clear(scores.values + r * scores.row_stride, round_up(all, LANES));
    }
}

/* What makes blended values into the result, given the sum of their weights. */
static float normalizer(const attention *a, float sum) {
    return sum == 0 || (a->clears && sum != sum) ? a->empty.value : 1 / sum;
}

/* The queries from `at` on, with the first `seen` keys. */
static void attend(const attention *a, const task *t, const i64 *at, i64 rows, i64 seen) {
    const float *keys = t->scratch, *values = keys + packed_keys(a);
    const matrix scores = {t->scratch + packed_keys(a) + packed_values(a), score_stride(a), 1};
    const matrix y = matrix_at(t, &a->y, at);
    float peaks[QUERIES_AT_ONCE], factors[QUERIES_AT_ONCE];

    multiply_packed(scores, matrix_at(t, &a->q, at), rows, keys, a->key_size, a->key_size, seen,
                    round_up(a->keys, LANES));
    weigh(a, t, at, rows, (range){0, seen}, scores, peaks, factors);
    for (i64 r = 0; r < rows; r++) factors[r] = normalizer(a, factors[r]);
    multiply_packed(y, scores, rows, values, seen, a->keys, a->value_size, a->value_size);
    apply_function(MULTIPLY, 0, 0, y, y, (matrix){factors, 1, 0}, rows, a->value_size);
}

static bool are_finite(const float *x, i64 count) {
    mask spoilt = {0};
    for (i64 i = 0; i < count; i += LANES) spoilt |= ~(absolute(load(x + i)) < INFINITE);
    return sum_of_lanes(choose(spoilt, splat(1), splat(0))) == 0;
}

/* How many of the keys the queries from `at` on need: those after them get no weight. */
static i64 keys_needed(const attention *a, const task *t, const i64 *at, i64 rows) {
    const i64 end = a->causal ? least(at[ROW] + rows, a->keys) : a->keys;
    if (!a->mask_is_boolean || a->mask.strides[COLUMN] != 1) return end;
    i64 needed = 1;
    for (i64 r = rows - 1; r >= 0; r--) {
        const char *seen = (const char *)item_at(t, &a->mask, at, 1) + r * a->mask.strides[ROW];
        i64 count = end;
        while (count - 8 >= needed && !*(const eight_flags *)(seen + count - 8)) count -= 8;
        needed = most(needed, count);
    }
    return needed;
}

static void run_packed(const attention *a, const task *t) {
    range heads = task_rows(t, head_count(a), 1),
          queries = task_columns(t, a->queries, QUERIES_AT_ONCE);
    float *values = t->scratch + packed_keys(a);
    bool skips_future = false;
    for (i64 head = heads.first; head < heads.end; head++) {
        i64 at[CHANNEL];
        unravel(at, head, a->heads, ROW);
        if (head == heads.first || head % sharers(a) == 0) {
            pack_matrix(t->scratch, transposed(matrix_at(t, &a->k, at)), a->key_size, a->keys);
            pack_matrix(values, matrix_at(t, &a->v, at), a->keys, a->value_size);
            /* A weight of 0 does not hide a value that is infinite or NaN. */
            skips_future = (a->causal || a->mask_is_boolean) &&
                           are_finite(values, round_up(a->value_size, LANES) * a->keys);
        }
        for (at[ROW] = queries.first; at[ROW] < queries.end; at[ROW] += QUERIES_AT_ONCE) {
            i64 rows = least(QUERIES_AT_ONCE, queries.end - at[ROW]);
            attend(a, t, at, rows, skips_future ? keys_needed(a, t, at, rows) : a->keys);
        }
    }
}

/* Lane i has the sum of the lanes of x[i]. */
INLINE vec sums_of_lanes(vec *x) {
    UNROLLED for (int half = LANES / 2; half; half /= 2) {
        UNROLLED for (int n = 0; n < LANES / 2; n++) {
            if (n >= half) continue;
            vec own = x[n], other = x[n];
            UNROLLED for (int i = 0; i < LANES; i++) {
                own[i] = i & half ? x[n + half][i] : x[n][i];
                other[i] = i & half ? x[n + half][i ^ half] : x[n][i ^ half];
            }
            x[n] = own + other;
        }
    }
    return x[0];
}

/* The products of q with up to LANES keys. */
INLINE vec scores_of(const float *q, const float *keys, i64 stride, i64 count, i64 size) {
    vec sums[LANES];
    UNROLLED for (int n = 0; n < LANES; n++) sums[n] = splat(0);
    for (i64 c = 0; c < size; c += LANES) {
        const vec part = load_some(q + c, size - c);
        UNROLLED for (int n = 0; n < LANES; n++) {
            if (n < count) sums[n] += part * load_some(keys + n * stride + c, size - c);
        }
    }
    return sums_of_lanes(sums);
}

/* Rows of keys or values that are needed next. Memory is the limit, so it must never be idle:
   each query of a piece fetches its share of them as it goes. */
typedef struct {
    uintptr_t row;
    i64 stride, size, left;
} upcoming;

INLINE void fetch(upcoming *u, i64 rows) {
    ROLLED for (; rows && u->left; rows--, u->left--, u->row += u->stride * sizeof(float)) {
        ROLLED for (i64 c = 0; c < u->size; c += LINE_FLOATS) stream(u->row + c * sizeof(float));
    }
}

enum { BLENDED = 4 }; /* vectors at once */

/* y = weights @ values, for up to BLENDED vectors of columns. */
INLINE void blend(float *y, const float *weights, const float *values, i64 stride, i64 count,
                  i64 columns, upcoming *next, i64 fetched) {
    vec sums[BLENDED] = {{0}};
    for (i64 first = 0; first < count; first += LANES) {
        fetch(next, fetched);
        for (i64 n = first, end = least(first + LANES, count); n < end; n++) {
            UNROLLED for (int i = 0; i < BLENDED; i++) {
                if (i * LANES >= columns) continue;
                sums[i] += weights[n] * load_some(values + n * stride + i * LANES, columns - i * LANES);
            }
        }
    }
    UNROLLED for (int i = 0; i < BLENDED; i++) {
        if (i * LANES < columns) store_some(y + i * LANES, sums[i], columns - i * LANES);
    }
}

enum { PEAK, SUM, VALUES }; /* in a partial result */

static float *partial(const attention *a, const task *t, i64 query, i64 piece) {
    return address(t, a->partials) + (query * piece_count(a) + piece) * (VALUES + a->value_size);
}

/* The keys or the values of a piece. `number` counts through all the heads' pieces. */
static upcoming rows_of(const attention *a, const task *t, const view *v, i64 size, i64 number) {
    const i64 head = number / piece_count(a) * sharers(a);
    const i64 first = number % piece_count(a) * a->piece_length;
    if (head == head_count(a)) return (upcoming){0};
    i64 at[CHANNEL];
    unravel(at, head, a->heads, ROW);
    at[ROW] = first;
    const i64 count = least(a->piece_length, a->keys - first);
    return (upcoming){(uintptr_t)pixel(t, v, at), v->strides[ROW], size, count};
}

/* `query` counts through all the heads. */
static void attend_to_piece(const attention *a, const task *t, i64 query, i64 piece,
                            upcoming *next_keys, upcoming *next_values) {
    i64 at[CHANNEL];
    unravel(at, query / a->queries, a->heads, ROW);
    const i64 first = piece * a->piece_length, count = least(a->piece_length, a->keys - first);
    const i64 k_stride = a->k.strides[ROW], v_stride = a->v.strides[ROW], size = a->key_size;
    const float *k = pixel(t, &a->k, at) + first * k_stride;
    const float *v = pixel(t, &a->v, at) + first * v_stride;
    at[ROW] = query % a->queries;
    const float *q = pixel(t, &a->q, at);
    float *scores = t->scratch, *y = partial(a, t, query, piece);
    const i64 share = divide_up(LANES, sharers(a) * a->queries);
    const i64 smaller_share = divide_up(share, divide_up(a->value_size, BLENDED * LANES));
    for (i64 n = 0; n < count; n += LANES) {
        const float *keys = k + n * k_stride;
        fetch(next_keys, share);
        store(scores + n, count - n >= LANES && size % LANES == 0
                              ? scores_of(q, keys, k_stride, LANES, size & -LANES)
                              : scores_of(q, keys, k_stride, count - n, size));
    }
    weigh(a, t, at, 1, (range){first, first + count}, (matrix){scores, 0, 1}, y + PEAK, y + SUM);
    for (i64 c = 0; c < a->value_size; c += BLENDED * LANES) {
        const i64 left = a->value_size - c;
#define BLEND(columns)                                                                             \
    blend(y + VALUES + c, scores, v + c, v_stride, count, columns, next_values, smaller_share)
        left < BLENDED * LANES ? BLEND(left) : BLEND(BLENDED * LANES);
    }
}

static void join_pieces(const attention *a, const task *t, i64 query) {
    i64 at[CHANNEL];
    unravel(at, query / a->queries, a->heads, ROW);
    at[ROW] = query % a->queries;
    const i64 pieces = piece_count(a), size = a->value_size, stride = VALUES + size;
    float *parts = partial(a, t, query, 0), *y = pixel(t, &a->y, at), peak = -INFINITE, sum = 0;
    for (i64 n = 0; n < pieces; n++) {
        if (parts[n * stride + PEAK] > peak) peak = parts[n * stride + PEAK];
    }
    for (float *part = parts; part < parts + pieces * stride; part += stride) {
        const float below = part[PEAK] == peak ? 0 : part[PEAK] - peak;
        part[PEAK] = exp2_of_negative(splat(below * (remaining_scale(a, t) * LOG2_E)))[0];
        sum += part[PEAK] * part[SUM];
    }
    for (i64 c = 0; c < size; c += LANES) {
        vec total = splat(0);
        for (const float *part = parts; part < parts + pieces * stride; part += stride) {
            total += part[PEAK] * load_some(part + VALUES + c, size - c);
        }
        store_some(y + c, total * normalizer(a, sum), size - c);
    }
}

static void run(const void *record, const task *t) {
    const attention *a = record;
    if (!a->piece_length) {
        run_packed(a, t);
    } else if (t->round) {
        range queries = task_rows(t, head_count(a) * a->queries, 1);
        for (i64 query = queries.first; query < queries.end; query++) join_pieces(a, t, query);
    } else {
        const i64 pieces = piece_count(a), each = sharers(a) * a->queries;
        range own = task_rows(t, head_count(a) / sharers(a) * pieces, 1);
        upcoming keys = rows_of(a, t, &a->k, a->key_size, own.first);
        upcoming values = rows_of(a, t, &a->v, a->value_size, own.first);
        for (i64 n = own.first; n < own.end; n++) {
            fetch(&keys, keys.left), fetch(&values, values.left);
            keys = rows_of(a, t, &a->k, a->key_size, n + 1);
            values = rows_of(a, t, &a->v, a->value_size, n + 1);
            for (i64 i = 0, query = n / pieces * each; i < each; i++, query++) {
                attend_to_piece(a, t, query, n % pieces, &keys, &values);
                if (pieces == 1) join_pieces(a, t, query);
            }
        }
    }
}

const operation attention_operation = {split, run};
