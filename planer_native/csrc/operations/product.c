/* Direct convolution, with a row for each output pixel. A matrix product is the case of one tap. */
#include "arithmetic/multiply.h"
#include "operations/result.h"
#include "operations/windows.h"

typedef struct {
    view x;
    window windows[3];
    i64 depth, columns; /* the channels that one group reads and writes */
    i64 groups, x_group_stride, y_group_stride;
    place weights, bias;
    result out;
} product;

/* A block of rows is multiplied by one panel after another, a slice of the depth at a time. Its
   part of x then stays in the second-level cache, and the weights in the first. */
enum { BLOCK_ROWS = 72, SLICE_DEPTH = 1024, SMALLEST_BLOCK_CYCLES = 16000 };

static i64 tap_count(const product *p) { return window_taps(p->windows); }

/* Such a product needs no table. */
static bool is_plain(const product *p) { return is_one_to_one(p->windows); }

static i64 row_cycles(const product *p) {
    return (tap_count(p) * p->depth + 8) * divide_up(p->columns, LANES) / 2 * p->groups;
}

static i64 tallest_block(const product *p) {
    return round_up(most(BLOCK_ROWS, SMALLEST_BLOCK_CYCLES / row_cycles(p)), TILE_ROWS);
}

static partition split(const void *record, i64 threads) {
    const product *p = record;
    i64 rows = pixel_count(p->out.sizes), panels = p->groups * divide_up(p->columns, PANEL);
    i64 cycles = (rows + TILE_ROWS) * row_cycles(p) + result_cycles(&p->out);
    i64 tasks = task_count(cycles, threads), tiles = divide_up(rows, TILE_ROWS);
    i64 row_parts = divide_up(rows, tallest_block(p));
    /* Few weights are cheap to read again, and each thread then keeps to its own pixels. */
    if (tap_count(p) * p->depth * p->columns * p->groups <= 32768)
        row_parts = most(row_parts, least(tasks, tiles / 4));
    if (row_parts > 1) row_parts = round_up(row_parts, least(threads, row_parts));
    i64 column_parts = least(panels, divide_up(tasks, row_parts));
    row_parts = least(most(row_parts, tasks / column_parts), tiles);
    i64 pointers = is_plain(p) ? 0 : tap_count(p) * tallest_block(p);
    i64 zeros = is_plain(p) ? 0 : round_up(p->groups * p->depth, LINE_FLOATS);
    return (partition){row_parts, column_parts, cycles, zeros + 2 * pointers, 0};
}

/* Rows of the weights that are multiplied at once: whole taps, or a part of one. */
typedef struct {
    i64 first, taps, depth;
} slice;

static slice slice_from(const product *p, i64 first) {
    if (p->depth <= SLICE_DEPTH) {
        return (slice){first, least(SLICE_DEPTH / p->depth, tap_count(p) - first / p->depth),
                       p->depth};
    }
    i64 even = round_up(divide_up(p->depth, divide_up(p->depth, SLICE_DEPTH)), LINE_FLOATS);
    return (slice){first, 1, least(even, p->depth - first % p->depth)};
}

static const float *weights_of(const product *p, const task *t, i64 group, i64 column, slice s) {
    i64 before = (group * round_up(p->columns, LANES) + column) * tap_count(p) * p->depth;
    return address(t, p->weights) + before + s.first * panel_width(p->columns - column);
}

/* One run of pixels, and the given columns of one group. The table starts at the run. */
static void multiply_block(const product *p, const task *t, block b, i64 group,
                           const float *const *table, i64 table_stride) {
    const result *out = &p->out;
    const range columns = b.channels;
    const i64 total_depth = tap_count(p) * p->depth, first_channel = group * p->y_group_stride;
    const float *bias = address(t, p->bias);
    const step *first_step = steps_of(out);
    bool adds = adds_first(out);
    bounds clip = leading_clip(out, adds);

    b.channels.first = first_channel;
    matrix y = matrix_of(t, &out->y, &b),
           addend = adds ? matrix_of(t, &first_step->operand, &b) : y;
    multiplication m = {.rows = b.rows,
                        .x_stride = table ? table_stride : p->x.strides[b.axis],
                        .y_stride = y.row_stride,
                        .low = clip.low,
                        .high = clip.high};
    for (slice s = slice_from(p, 0), next; s.first < total_depth; s = next) {
        next = slice_from(p, s.first + s.taps * s.depth);
        bool is_first = s.first == 0, is_last = next.first == total_depth;
        m.taps = s.taps;
        m.depth = s.depth;
        m.table_offset = group * p->x_group_stride + s.first % p->depth;
        if (table) m.table = table + s.first / p->depth * table_stride;
        else m.x = pixel(t, &p->x, b.at) + m.table_offset;
        m.clamps = is_last && clip.next_step > adds;
        m.addend_stride = is_first ? addend.row_stride : y.row_stride;
        for (i64 c = columns.first; c < columns.end; c += PANEL) {
            m.columns = least(columns.end - c, PANEL);
            m.weights = weights_of(p, t, group, c, s);
            m.y = y.values + c;
            m.bias = is_first && bias ? bias + first_channel + c : NULL;
            m.addend = !is_first ? m.y : adds ? addend.values + c : NULL;
            if (c + PANEL < columns.end) m.upcoming = weights_of(p, t, group, c + PANEL, s);
            else if (!is_last) m.upcoming = weights_of(p, t, group, columns.first, next);
            else m.upcoming = weights_of(p, t, group, c, next); /* where the next task starts */
            m.upcoming_count = s.taps * s.depth * PANEL;
            multiply(&m);
        }
    }
    b.channels = (range){first_channel + columns.first, first_channel + columns.end};
    apply_steps(t, out, clip.next_step, &out->y, &b);
}

static void run(const void *record, const task *t) {
    const product *p = record;
    const i64 panels = divide_up(p->columns, PANEL);
    const range rows = task_rows(t, pixel_count(p->out.sizes), TILE_ROWS);
    const range all_panels = task_columns(t, p->groups * panels, 1);
    const runs even = even_runs(&p->out, is_plain(p) ? &p->x : NULL);
    const float **table = NULL;
    if (!is_plain(p)) {
        i64 zeros = round_up(p->groups * p->depth, LINE_FLOATS);
        clear(t->scratch, zeros);
        table = (const float **)(t->scratch + zeros);
        point_at_windows(t, &p->x, p->windows, p->out.sizes, rows, table, t->scratch);
    }
    for (i64 group = all_panels.first / panels; group * panels < all_panels.end; group++) {
        range columns = {most(all_panels.first - group * panels, 0) * PANEL,
                         least((all_panels.end - group * panels) * PANEL, p->columns)};
        for (i64 row = rows.first; row < rows.end;) {
            block b = block_from(&p->out, even, row, rows.end, columns);
            multiply_block(p, t, b, group, table ? table + (row - rows.first) : NULL,
                           rows.end - rows.first);
            row += b.rows;
        }
    }
}

const operation product_operation = {split, run};
