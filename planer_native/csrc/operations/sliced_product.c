/* QuantizedConv, with a row for each output pixel. QuantizedDense is the case of one tap.

   If each result reads one pixel, a task rounds the rows that it multiplies. Otherwise a first
   round of the tasks rounds all of x. */
#include "arithmetic/slices.h"
#include "operations/result.h"
#include "operations/windows.h"

typedef struct {
    view x;
    window windows[3];
    slicing rows;
    view rounded; /* room for all of x, or NULL. Either way, it has the stride of a row. */
    place weights, column_sums, scales, biases;
    place filters; /* the address of each filter, as its layer holds it */
    result out;
} sliced_product;

/* A block's rounded rows, and a strip of its results, stay in the second-level cache. */
enum { BLOCK_ROWS = 96, BLOCK_FLOATS = 1 << 16, STRIP = 256, FEW_WEIGHTS = 1 << 18 /* bytes */ };

static i64 taps_of(const sliced_product *p) { return window_taps(p->windows); }
static i64 row_floats(const sliced_product *p) { return p->rounded.strides[WIDTH]; }
static bool rounds_first(const sliced_product *p) { return p->rounded.start.buffer; }

static i64 column_bytes(const sliced_product *p) {
    return taps_of(p) * words_in_row(&p->rows) * weight_bytes_per_word(p->rows.form);
}

static i64 tallest_block(const sliced_product *p) {
    return least(BLOCK_ROWS, most(BLOCK_FLOATS / row_floats(p) / 24, 1) * 24);
}

static i64 table_floats(const sliced_product *p) {
    return round_up(2 * (taps_of(p) * tallest_block(p) + TILE_ROWS), LINE_FLOATS);
}

static partition split(const void *record, i64 threads) {
    const sliced_product *p = record;
    const i64 rows = pixel_count(p->out.sizes), columns = p->out.sizes[CHANNEL];
    const i64 each = taps_of(p) * (words_in_row(&p->rows) + 3 * slice_count(&p->rows)) + 4;
    const i64 rounding = 8 + 2 * divide_up(p->rows.depth, LANES);
    const i64 cycles = (rows + 8) * divide_up(columns, LANES) * each / 2 + rows * rounding +
                       result_cycles(&p->out);
    const i64 tasks = task_count(cycles, threads), tiles = divide_up(rows, TILE_ROWS);
    i64 row_parts = least(divide_up(rows, tallest_block(p)), tasks);
    /* Few weights are cheap to read again, and each thread then keeps to its own pixels. */
    if (column_bytes(p) * columns <= FEW_WEIGHTS)
        row_parts = most(row_parts, least(tasks, most(tiles / 8, least(threads, tiles / 3))));
    if (row_parts > 1) row_parts = round_up(row_parts, least(threads, row_parts));
    i64 column_parts = least(divide_up(columns, PANEL), divide_up(tasks, row_parts));
    /* Each part of the columns rounds its rows again. */
    if (!rounds_first(p))
        column_parts = least(column_parts, most(columns / 768, divide_up(threads, row_parts)));
    if (row_parts % threads && column_parts > threads) column_parts -= column_parts % threads;
    row_parts = least(most(row_parts, least(tasks, threads) / column_parts), tiles);
    const i64 own_rows = round_up((rounds_first(p) ? 1 : tallest_block(p)) * row_floats(p), LANES);
    return (partition){row_parts, column_parts, cycles / (1 + rounds_first(p)),
                       TILE_ROWS * PANEL + table_floats(p) + own_rows, rounds_first(p)};
}

static void round_input(const sliced_product *p, const task *t) {
    const window *w = p->windows;
    const result all = {{p->out.sizes[BATCH], w[0].size, w[1].size, w[2].size, 1}, p->rounded, 0};
    const runs even = even_runs(&all, &p->x);
    const i64 across = t->parts.column_parts, part = t->row_part * across + t->column_part;
    range rows = piece(pixel_count(all.sizes), LANES, part, t->parts.row_parts * across);
    for (block b; rows.first < rows.end; rows.first += b.rows) {
        b = block_from(&all, even, rows.first, rows.end, (range){0});
        const matrix x = matrix_of(t, &p->x, &b), y = matrix_of(t, &p->rounded, &b);
        round_slices(&p->rows, x.values, x.row_stride, y.values, y.row_stride, b.rows);
    }
}

/* The two lowest integers are tiny numbers of either sign. */
static float weight_at(const sliced_product *p, const task *t, i64 column, i64 index) {
    const void *filter = (const void *)(uintptr_t)((const i64 *)bytes_at(t, p->filters))[column];
    const bool is_short = p->rows.form == SHORT_PAIRS;
    const float level = is_short ? ((const int16_t *)filter)[index] : ((const int8_t *)filter)[index];
    const float middle = is_short ? -32767.5f : -127.5f;
    return level < middle + 1 ? level - middle : level;
}

/* The results of a window that is not finite are all NaN so far. If it only has infinities, their
   products are the results. `window` has room for a pointer for each tap. */
static void multiply_infinities(const sliced_product *p, const task *t, i64 row, range columns,
                                const float **window) {
    const i64 taps = taps_of(p), depth = p->rows.depth;
    point_at_windows(t, &p->x, p->windows, p->out.sizes, (range){row, row + 1}, window, NULL);
    const block b = block_from(&p->out, (runs){1, WIDTH}, row, row + 1, columns);
    float *y = pixel(t, &p->out.y, b.at);
    i64 undecided = -1; /* the results that are not NaN, from the first infinity on */
    for (i64 tap = 0; tap < taps && undecided; tap++) {
        for (i64 k = 0; window[tap] && k < depth && undecided; k++) {
            const float x = window[tap][k];
            if (x - x == 0) continue;
            const bool is_first = undecided < 0;
            if (is_first && x != x) return;
            undecided = 0;
            for (i64 c = columns.first; c < columns.end; c++) {
                if (is_first) y[c] = address(t, p->biases)[c];
                if (y[c] != y[c]) continue;
                y[c] += x * weight_at(p, t, c, k * taps + tap) * address(t, p->scales)[c];
                undecided += y[c] == y[c];
            }
        }
    }
    if (undecided >= 0) apply_steps(t, &p->out, 0, &p->out.y, &b);
}

/* One run of pixels from `row` on. The table has their rounded windows, and is then overwritten. */
static void multiply_block(const sliced_product *p, const task *t, block b, i64 row,
                           const float **table) {
    const result *out = &p->out;
    const range columns = b.channels;
    const step *first_step = steps_of(out);
    const bool adds = adds_first(out);
    const bounds clip = leading_clip(out, adds);
    const i64 bytes = column_bytes(p), pieces = taps_of(p) * slice_count(&p->rows);
    b.channels.first = 0;
    const matrix y = matrix_of(t, &out->y, &b);
    const matrix addend = adds ? matrix_of(t, &first_step->operand, &b) : y;
    sliced_multiplication m = {.x = p->rows,
                               .rows = b.rows,
                               .taps = taps_of(p),
                               .table = table,
                               .partial = t->scratch,
                               .addend_stride = addend.row_stride,
                               .y_stride = y.row_stride,
                               .clamps = clip.next_step > adds,
                               .low = clip.low,
                               .high = clip.high};
    bool is_nan[BLOCK_ROWS];
    for (i64 c = columns.first, done = c; c < columns.end; c += PANEL) {
        m.columns = least(columns.end - c, PANEL);
        m.weights = (const uint8_t *)bytes_at(t, p->weights) + c * bytes;
        if (m.x.form == QUADS) m.column_sums = (const uint32_t *)bytes_at(t, p->column_sums) + c * pieces;
        m.scales = address(t, p->scales) + c, m.biases = address(t, p->biases) + c;
        m.addend = adds ? addend.values + c : NULL, m.y = y.values + c;
        multiply_slices(&m);
        for (i64 r = 0; c == columns.first && r < b.rows; r++)
            is_nan[r] = m.y[r * y.row_stride] != m.y[r * y.row_stride];
        const i64 end = c + m.columns;
        if (end < columns.end && least(end - done, columns.end - end) < STRIP) continue;
        b.channels = (range){done, end}, done = end;
        apply_steps(t, out, clip.next_step, &out->y, &b);
    }
    for (i64 r = 0; r < b.rows; r++) {
        if (is_nan[r]) multiply_infinities(p, t, row + r, columns, table);
    }
}

static void run(const void *record, const task *t) {
    const sliced_product *p = record;
    if (t->round < t->parts.repeats) {
        round_input(p, t);
        return;
    }
    const float **table = (const float **)(t->scratch + TILE_ROWS * PANEL);
    float *own = t->scratch + TILE_ROWS * PANEL + table_floats(p); /* its rows, or the padding */
    if (rounds_first(p)) clear(own, round_up(row_floats(p), LANES));
    const range columns = task_columns(t, p->out.sizes[CHANNEL], PANEL);
    const runs even = even_runs(&p->out, rounds_first(p) ? NULL : &p->x);
    range rows = task_rows(t, pixel_count(p->out.sizes), TILE_ROWS);
    for (block b; rows.first < rows.end; rows.first += b.rows) {
        const i64 left = rows.end - rows.first;
        const i64 height = round_up(divide_up(left, divide_up(left, tallest_block(p))), TILE_ROWS);
        b = block_from(&p->out, even, rows.first, rows.first + least(height, left), columns);
        if (rounds_first(p)) {
            const range some = {rows.first, rows.first + b.rows};
            point_at_windows(t, &p->rounded, p->windows, p->out.sizes, some, table, own);
        } else {
            const float *x = pixel(t, &p->x, b.at);
            round_slices(&p->rows, x, p->x.strides[b.axis], own, row_floats(p), b.rows);
            for (i64 r = 0; r < b.rows; r++) table[r] = own + r * row_floats(p);
        }
        for (i64 r = 0; r < TILE_ROWS; r++) table[taps_of(p) * b.rows + r] = own;
        multiply_block(p, t, b, rows.first, table);
    }
}

const operation sliced_product_operation = {split, run};
