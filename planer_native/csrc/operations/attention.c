/* Scaled dot-product attention. A task packs one head's keys and values, and then takes a few
   queries at a time from scores to result, so that the scores never leave the cache. */
#include "arithmetic/multiply.h"
#include "arithmetic/pointwise.h"
#include "arithmetic/rows.h"
#include "runtime/operation.h"

/* Three axes of heads, then a matrix. Rows of q and y are in one piece, as are those of the masks
   unless they repeat along them. */
enum { ROW = WIDTH, COLUMN = CHANNEL };

typedef struct {
    i64 heads[3], queries, keys, key_size, value_size;
    view q, k, v, mask;
    view hidden; /* NULL, or not zero where the mask replaces a score, even a NaN */
    view y;
    number scale, empty; /* the second is the result where every score is minus infinity */
    i64 causal;
    i64 clears; /* whether weights that are NaN become zeros */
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

static partition split(const void *record, i64 threads) {
    const attention *a = record;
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
    multiplication m = {.rows = rows,
                        .taps = 1,
                        .depth = depth,
                        .x = x.values,
                        .x_stride = x.row_stride,
                        .y_stride = y.row_stride};
    for (i64 c = 0; c < columns; c += PANEL) {
        m.columns = least(packed_columns - c, PANEL);
        m.weights = packed + c * packed_rows;
        m.y = y.values + c;
        multiply(&m);
    }
}

INLINE vec mask_at(const view *v, const float *row, i64 i, i64 count) {
    return v->strides[COLUMN] ? load_some(row + i, count - i) : splat(*row);
}

/* For the query that is `r` after `at`. */
static void add_mask(const attention *a, const task *t, const i64 *at, i64 r, float *scores,
                     i64 count) {
    const float scale = a->scale.value;
    const view added = a->mask, hidden = a->hidden;
    const float *shifts = pixel(t, &added, at) + r * added.strides[ROW];
    const float *marks =
        address(t, hidden.start) ? pixel(t, &hidden, at) + r * hidden.strides[ROW] : NULL;
    for (i64 i = 0; i < count; i += LANES) {
        vec shift = mask_at(&added, shifts, i, count), sum = load(scores + i) * scale + shift;
        store(scores + i, marks ? choose(mask_at(&hidden, marks, i, count) != 0, shift, sum) : sum);
    }
}

/* The queries from `at` on. */
static void attend(const attention *a, const task *t, const i64 *at, i64 rows) {
    const float *keys = t->scratch, *values = keys + packed_keys(a);
    const matrix scores = {t->scratch + packed_keys(a) + packed_values(a), score_stride(a), 1};
    const matrix y = matrix_at(t, &a->y, at);
    const bool masked = address(t, a->mask.start);
    const i64 seen = a->causal ? least(at[ROW] + rows, a->keys) : a->keys;
    float factors[QUERIES_AT_ONCE];

    multiply_packed(scores, matrix_at(t, &a->q, at), rows, keys, a->key_size, a->key_size, seen,
                    round_up(a->keys, LANES));
    for (i64 r = 0; r < rows; r++) {
        float *row = scores.values + r * scores.row_stride;
        i64 count = a->causal ? least(at[ROW] + r + 1, seen) : seen;
        if (masked) add_mask(a, t, at, r, row, count);
        for (i64 i = count / LANES * LANES; i < seen; i += LANES) {
            store(row + i, choose(first_lanes(count - i), load(row + i), splat(-INFINITE)));
        }
    }
    attention_weights(scores.values, scores.row_stride, rows, round_up(seen, LANES),
                      masked ? 1 : a->scale.value, factors);
    for (i64 r = 0; r < rows; r++) {
        if (a->clears && factors[r] != factors[r]) {
            for (i64 i = 0; i < seen; i += LANES)
                store(scores.values + r * scores.row_stride + i, splat(0));
            factors[r] = 0;
        }
        factors[r] = factors[r] == 0 ? a->empty.value : 1 / factors[r];
    }
    multiply_packed(y, scores, rows, values, seen, a->keys, a->value_size, a->value_size);
    apply_function(MULTIPLY, 0, 0, y, y, (matrix){factors, 1, 0}, rows, a->value_size);
}

static void run(const void *record, const task *t) {
    const attention *a = record;
    range heads = task_rows(t, head_count(a), 1),
          queries = task_columns(t, a->queries, QUERIES_AT_ONCE);
    for (i64 head = heads.first; head < heads.end; head++) {
        i64 at[CHANNEL];
        unravel(at, head, a->heads, ROW);
        pack_matrix(t->scratch, transposed(matrix_at(t, &a->k, at)), a->key_size, a->keys);
        pack_matrix(t->scratch + packed_keys(a), matrix_at(t, &a->v, at), a->keys, a->value_size);
        for (at[ROW] = queries.first; at[ROW] < queries.end; at[ROW] += QUERIES_AT_ONCE) {
            attend(a, t, at, least(QUERIES_AT_ONCE, queries.end - at[ROW]));
        }
    }
}

const operation attention_operation = {split, run};
