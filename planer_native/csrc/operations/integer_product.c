/* Convolution of integers, with a row for each output pixel. A matrix product is the case of one tap.

   The windows of a block of rows are copied side by side, unless they already lie that way. Raw
   levels are multiplied, and the terms of both zero points are taken off the sums. */
#include "arithmetic/integer_rows.h"
#include "operations/rescaling.h"

typedef struct {
    view x;
    i64 itemsize; /* unsigned bytes, or int16 */
    given_grid x_grid;
    window windows[3];
    i64 depth, columns, groups; /* the channels that one group reads and writes */
    i64 form;
    place weights;
    i64 is_packed; /* If not, `weights` has the address of the first row of each PANEL of rows. */
    /* An int32 for each column, of which `zero_points` may be NULL. Each ends with a spare vector. */
    place column_sums, offsets, zero_points;
    place float_offsets; /* or NULL. They become offsets when divided by the whole scale. */
    rescaling how;
    result out;
} integer_product;

/* The sums of a block's rows and a strip of columns stay in the first-level cache. */
enum { BLOCK_ROWS = 72, BLOCK_BYTES = 1 << 18, STRIP = 64, LINE = 64 };
enum { MOST_ROWS = 4 * BLOCK_ROWS }; /* in a block for which each panel has to be packed */

static i64 value_count(const integer_product *p) {
    return p->windows[0].kernel * p->windows[1].kernel * p->windows[2].kernel * p->depth;
}

static i64 level_bytes(const integer_product *p) { return p->form == QUADS ? 1 : 2; }
static i64 word_count(const integer_product *p) {
    return divide_up(value_count(p) * level_bytes(p), 4);
}

/* An odd number of lines, so that rows do not compete for cache sets. The last one is spare. */
static i64 copied_stride(const integer_product *p) {
    return ((divide_up(4 * word_count(p), LINE) + 1) | 1) * LINE;
}

static i64 tallest_block(const integer_product *p) {
    const i64 fitting = most(BLOCK_BYTES / copied_stride(p) / 12, 1) * 12;
    return p->is_packed ? least(BLOCK_ROWS, fitting) : least(MOST_ROWS, 2 * fitting);
}

static bool reads_in_place(const integer_product *p) {
    return is_one_to_one(p->windows) && p->itemsize == level_bytes(p) &&
           p->depth * p->itemsize % 4 == 0 && !p->zero_points.offset;
}

/* The scratch holds the sums, any copied windows, and from here on any panel that a task packs. */
static i64 panel_offset(const integer_product *p) {
    return tallest_block(p) * (STRIP + (reads_in_place(p) ? 0 : copied_stride(p) / 4));
}

static partition split(const void *record, i64 threads) {
    const integer_product *p = record;
    const i64 rows = pixel_count(p->out.sizes), panels = p->groups * divide_up(p->columns, PANEL);
    const i64 vectors = p->groups * divide_up(p->columns, LANES);
    const i64 cycles = (rows + 4) * vectors * (word_count(p) + 4) / 2 + result_cycles(&p->out);
    const i64 scratch = panel_offset(p) + (p->is_packed ? 0 : PANEL * word_count(p));
    if (!p->is_packed && rows <= FEW_INTEGER_ROWS) {
        const i64 all = cycles + streaming_cycles(p->columns * p->depth);
        return (partition){1, least(stream_count(all, threads), panels), all, scratch, 0};
    }
    const i64 tasks = task_count(cycles, threads), tiles = divide_up(rows, TILE_ROWS);
    i64 row_parts = least(divide_up(rows, tallest_block(p)), tasks);
    /* Few weights are cheap to read again, and each thread then keeps to its own pixels. */
    if (word_count(p) * vectors * LANES <= 32768) row_parts = most(row_parts, least(tasks, tiles / 4));
    if (row_parts > 1) row_parts = round_up(row_parts, least(threads, row_parts));
    /* Each part of the columns copies its rows again. */
    i64 column_parts = least(panels, divide_up(tasks, row_parts));
    if (!reads_in_place(p) && p->groups == 1)
        column_parts = least(column_parts, most(p->columns / 256, divide_up(threads, row_parts)));
    if (row_parts % threads && column_parts > threads) column_parts -= column_parts % threads;
    row_parts = least(most(row_parts, least(tasks, threads) / column_parts), tiles);
    return (partition){row_parts, column_parts, cycles, scratch, 0};
}

/* In pieces of `size` bytes, of which the last may overlap the one before it. */
#define COPY_IN_PIECES_OF(size)                                                                    \
    if (count >= size) {                                                                           \
        typedef uint8_t narrow __attribute__((vector_size(size), aligned(1), may_alias));          \
        typedef int16_t wide __attribute__((vector_size(2 * size), aligned(1), may_alias));        \
        ROLLED for (i64 next = 0; next < count; next += size) {                                    \
            i64 i = least(next, count - size);                                                     \
            narrow some = *(const narrow *)(from + i);                                             \
            if (widens) *(wide *)(to + 2 * i) = __builtin_convertvector(some, wide);               \
            else *(narrow *)(to + i) = some;                                                       \
        }                                                                                          \
        return;                                                                                    \
    }

/* `count` bytes, or that many of `padding` if `from` is NULL. It may write a vector more. */
INLINE void copy_levels(uint8_t *to, const uint8_t *from, i64 count, bits padding, bool widens) {
    if (!from) {
        ROLLED for (i64 i = 0; i < count << widens; i += 4 * LANES) store_bits(to + i, padding);
        return;
    }
    if (LANES == 16 && !widens) COPY_IN_PIECES_OF(64)
    if (LANES == 16 || (LANES == 8 && !widens)) COPY_IN_PIECES_OF(32)
    COPY_IN_PIECES_OF(16)
    COPY_IN_PIECES_OF(8)
    COPY_IN_PIECES_OF(2)
    COPY_IN_PIECES_OF(1)
}

/* Copy the windows of a block, a line of the result at a time. Each ends with a vector of zeros. */
INLINE void copy_windows_as(const integer_product *p, const task *t, range rows, i64 group,
                            uint32_t zero, uint8_t *copies, bool widens) {
    const window d = p->windows[0], h = p->windows[1], w = p->windows[2];
    const i64 tap = p->depth * p->itemsize, step = p->x.strides[WIDTH] * p->itemsize;
    const i64 stride = copied_stride(p), whole = w.dilation == 1 && step == tap ? w.kernel : 1;
    const bits padding = zero * (widens ? 0x00010001u : 0x01010101u) + (bits){0};
    for (i64 row = rows.first, count; row < rows.end; row += count, copies += count * stride) {
        i64 at[CHANNEL], done = 0;
        unravel(at, row, p->out.sizes, CHANNEL);
        count = least(rows.end - row, w.outputs - at[WIDTH]);
        for (i64 i = 0; i < d.kernel; i++) {
            for (i64 j = 0; j < h.kernel; j++, done += w.kernel * tap << widens) {
                i64 from[CHANNEL] = {at[BATCH], input_of(&d, at[DEPTH], i),
                                     input_of(&h, at[HEIGHT], j), 0};
                const uint8_t *line = NULL;
                if (is_inside(&d, from[DEPTH]) && is_inside(&h, from[HEIGHT]))
                    line = (uint8_t *)item_at(t, &p->x, from, p->itemsize) + group * tap;
                for (i64 r = 0, input = input_of(&w, at[WIDTH], 0); r < count;
                     r++, input += w.stride) {
                    uint8_t *to = copies + r * stride + done;
                    if (whole == w.kernel && line && input >= 0 && input + whole <= w.size) {
                        copy_levels(to, line + input * step, whole * tap, padding, widens);
                        continue;
                    }
                    for (i64 k = 0, n = input; k < w.kernel; k++, n += w.dilation) {
                        const uint8_t *levels = line && is_inside(&w, n) ? line + n * step : NULL;
                        copy_levels(to + (k * tap << widens), levels, tap, padding, widens);
                    }
                }
            }
        }
        for (i64 r = 0; r < count; r++) store_bits(copies + r * stride + done, (bits){0});
    }
}

static void copy_windows(const integer_product *p, const task *t, range rows, i64 group,
                         uint32_t zero, uint8_t *copies) {
    if (p->itemsize < level_bytes(p)) copy_windows_as(p, t, rows, group, zero, copies, true);
    else copy_windows_as(p, t, rows, group, zero, copies, false);
}

static uint32_t sum_of_levels(const integer_product *p, const uint8_t *row) {
    sums total = {0};
    for (i64 i = 0, end = 4 * word_count(p); i < end; i += 4 * LANES) {
        if (p->form == QUADS) total = dot_bytes(total, load_bits(row + i), 0x01010101u + (bits){0});
        else total = dot_pairs(total, load_bits(row + i), 0x00010001u + (bits){0});
    }
    uint32_t sum = 0;
    UNROLLED for (int i = 0; i < LANES; i++) sum += total[i];
    return sum;
}

static void subtract_products(uint32_t *totals, const uint32_t *by_row, i64 rows,
                              const uint32_t *by_column, i64 columns) {
    for (i64 c = 0; c < columns; c += LANES) {
        const bits factors = load_bits(by_column + c);
        for (i64 r = 0; r < rows; r++)
            store_bits(totals + r * STRIP + c, load_bits(totals + r * STRIP + c) - factors * by_row[r]);
    }
}

static const uint8_t *panel_at(const integer_product *p, const task *t, i64 group, i64 column) {
    if (!p->is_packed) return (void *)(uintptr_t)((i64 *)bytes_at(t, p->weights))[column / PANEL];
    i64 before = (group * round_up(p->columns, LANES) + column) * word_count(p);
    return (const uint8_t *)bytes_at(t, p->weights) + before * weight_bytes_per_word(p->form);
}

/* What the sums of a strip start from, if the levels that are multiplied count from `zero`. */
static void find_start(const integer_product *p, const task *t, range channels, uint32_t zero,
                       float grid_scale, uint32_t *start) {
    const uint32_t *offsets = bytes_at(t, p->offsets), *column_sums = bytes_at(t, p->column_sums);
    const float *floats = address(t, p->float_offsets);
    for (i64 c = channels.first; c < channels.end; c += LANES) {
        bits value = load_bits(offsets + c) - load_bits(column_sums + c) * zero;
        if (floats) {
            vec scale = load_some(address(t, p->how.scales) + c, channels.end - c) * grid_scale;
            vec exact = load_some(floats + c, channels.end - c) / scale;
            exact = limited(exact, splat(-0x1p31f), splat(0x1.fffffep30f));
            mask whole = __builtin_convertvector(exact, mask);
            value += (bits)(whole + (to_floats((sums)whole) > exact)); /* rounded down */
        }
        store_bits(start + c - channels.first, value);
    }
}

/* One run of pixels from `row` on, and the given columns of one group. */
static void multiply_block(const integer_product *p, const task *t, block b, i64 row, i64 group) {
    const range columns = b.channels;
    const grid g = grid_of(t, &p->x_grid);
    const uint32_t *zero_points = bytes_at(t, p->zero_points);
    uint32_t *totals = (uint32_t *)t->scratch, start[STRIP], row_sums[MOST_ROWS];
    integer_multiplication m = {.form = p->form, .rows = b.rows, .words = word_count(p), .y_stride = STRIP};
    if (reads_in_place(p)) {
        m.x = (uint8_t *)item_at(t, &p->x, b.at, p->itemsize) + group * p->depth * p->itemsize;
        m.x_stride = p->x.strides[b.axis] * p->itemsize;
    } else {
        uint8_t *copies = (uint8_t *)(totals + tallest_block(p) * STRIP);
        copy_windows(p, t, (range){row, row + b.rows}, group, g.zero, copies);
        m.x = copies, m.x_stride = copied_stride(p);
    }
    for (i64 r = 0; zero_points && r < b.rows; r++)
        row_sums[r] = sum_of_levels(p, m.x + r * m.x_stride) - g.zero * (uint32_t)value_count(p);
    for (i64 first = columns.first; first < columns.end; first += STRIP) {
        const i64 count = least(columns.end - first, STRIP), channel = group * p->columns + first;
        b.channels = (range){channel, channel + count};
        find_start(p, t, b.channels, g.zero - (p->form == QUADS ? BYTE_SHIFT : 0), g.scale, start);
        for (i64 c = 0; c < count; c += PANEL) {
            m.columns = least(count - c, PANEL), m.weights = panel_at(p, t, group, first + c);
            m.start = start + c, m.y = totals + c;
            if (p->is_packed) multiply_integers(&m);
            else multiply_integer_rows(&m, totals + panel_offset(p));
        }
        if (zero_points) subtract_products(totals, row_sums, b.rows, zero_points + channel, count);
        const unscaled made = {SUM_ITEMS, totals, STRIP, g.scale, t->scratch, STRIP};
        rescale(t, &p->how, &p->out, &b, &made);
    }
}

static void run(const void *record, const task *t) {
    const integer_product *p = record;
    const i64 panels = divide_up(p->columns, PANEL);
    const range rows = task_rows(t, pixel_count(p->out.sizes), TILE_ROWS);
    const range all_panels = task_columns(t, p->groups * panels, 1);
    const runs even = rescaled_runs(&p->how, &p->out, reads_in_place(p) ? &p->x : NULL);
    for (i64 row = rows.first; row < rows.end;) {
        const i64 height = divide_up(rows.end - row, divide_up(rows.end - row, tallest_block(p)));
        const i64 end = least(row + round_up(height, 12), rows.end);
        block b = block_from(&p->out, even, row, end, (range){0});
        for (i64 group = all_panels.first / panels; group * panels < all_panels.end; group++) {
            b.channels = (range){most(all_panels.first - group * panels, 0) * PANEL,
                                 least((all_panels.end - group * panels) * PANEL, p->columns)};
            multiply_block(p, t, b, row, group);
        }
        row += b.rows;
    }
}

const operation integer_product_operation = {split, run};
