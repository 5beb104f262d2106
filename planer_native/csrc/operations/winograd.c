/* Winograd's convolution, for stride 1, as two operations on the same record.

   It reads the packed weights of direct convolution and transforms them on each call. Transformed
   weights are up to 7 times as large, and take longer to fetch from memory than to make.

   The first operation transforms the smaller side into `shared`, and the tasks of the second
   transform the other side piece by piece, in their caches. On a large image the weights are
   shared, and a task is a block of tiles. On a small one the inputs are, and a task is a panel.

   Kernel axes that the form does not cover add to the depth: it is (outer tap, channel).

   The method's rounding error follows the largest input of the tile, and direct convolution's the
   largest of the window. So a tile in which those are far apart is computed directly. */
#include "arithmetic/winograd.h"

#include "arithmetic/multiply.h"
#include "operations/result.h"

typedef struct {
    view x;
    window windows[3];
    i64 channels, form, shares_weights;
    range tiles;
    i64 block_tiles, slice_depth; /* how many tiles, and how much of the depth, go together */
    place weights, bias, shared;
    result out;
} winograd;

/* In an even tile, no window is this many times below the top, and no transform can overflow. */
static const float WIDEST_RATIO = 32, LARGEST_TOP = 1e30f;

/* The sizes that follow from a record. */
typedef struct {
    const winograd_form *form;
    i64 planes, taps, depth;
    i64 sides[CHANNEL], counts[CHANNEL]; /* along each axis: a tile's outputs, and the tiles */
    i64 blocks, slices;
    i64 input_plane, product_plane;
    i64 input_size; /* of a block's slice: its planes, and one more for the tiles' magnitudes */
} layout;

/* Planes are an odd number of cache lines apart, or they would all evict each other. */
static i64 plane_stride(i64 floats) { return (divide_up(floats, LINE_FLOATS) | 1) * LINE_FLOATS; }

static layout layout_of(const winograd *w) {
    const winograd_form *form = &winograd_forms[w->form];
    layout l = {form, 1, 1, w->channels, {1, 1, 1, 1}, {w->out.sizes[BATCH]}, 0, 0, 0, 0, 0};
    for (int axis = DEPTH; axis <= WIDTH; axis++) {
        const window *along = &w->windows[axis - DEPTH];
        l.counts[axis] = along->outputs;
        if (axis < CHANNEL - form->rank) {
            l.depth *= along->kernel;
            continue;
        }
        /* With a dilation, that many tiles interleave. */
        l.sides[axis] = form->points - form->taps + 1;
        l.counts[axis] =
            divide_up(along->outputs, l.sides[axis] * along->dilation) * along->dilation;
        l.planes *= form->points;
        l.taps *= form->taps;
    }
    l.blocks = divide_up(w->tiles.end - w->tiles.first, w->block_tiles);
    l.slices = divide_up(l.depth, w->slice_depth);
    l.input_plane = plane_stride(w->block_tiles * w->slice_depth);
    l.input_size = (l.planes + 1) * l.input_plane;
    l.product_plane = plane_stride(w->block_tiles * PANEL);
    return l;
}

static range block_of(const winograd *w, i64 index) {
    i64 first = w->tiles.first + index * w->block_tiles;
    return (range){first, least(first + w->block_tiles, w->tiles.end)};
}

/* One of some nearly equal shares of a block. It may be empty. */
static range share_of(const winograd *w, i64 block, i64 unit, i64 share, i64 shares) {
    range all = block_of(w, block), part = piece(all.end - all.first, unit, share, shares);
    return (range){all.first + part.first, all.first + part.end};
}

static range slice_of(const winograd *w, const layout *l, i64 index) {
    return (range){index * w->slice_depth, least((index + 1) * w->slice_depth, l->depth)};
}

/* The position of a tile's first output. */
static void locate(const winograd *w, const layout *l, i64 tile, i64 *at) {
    unravel(at, tile, l->counts, CHANNEL);
    for (int axis = HEIGHT; axis <= WIDTH; axis++) {
        i64 dilation = w->windows[axis - DEPTH].dilation, side = l->sides[axis];
        at[axis] = dilation == 1 ? at[axis] * side
                                 : at[axis] / dilation * side * dilation + at[axis] % dilation;
    }
}

/* Which of `count` pixels, `dilation` apart from `start` on, are within `size`. */
static range within(i64 start, i64 count, i64 dilation, i64 size) {
    return taps_inside(&(window){size, count, 1, dilation, 0, 0}, start);
}

static patch input_patch(const winograd *w, const layout *l, const task *t, const i64 *at,
                         i64 outer_tap) {
    const window *deep = &w->windows[0], *high = &w->windows[1], *wide = &w->windows[2];
    bool flat = l->form->rank == 1;
    i64 plane_tap = flat ? outer_tap / high->kernel : outer_tap,
        row_tap = flat ? outer_tap % high->kernel : 0;
    i64 from[CHANNEL] = {at[BATCH], input_of(deep, at[DEPTH], plane_tap),
                         input_of(high, at[HEIGHT], row_tap), at[WIDTH] - wide->before};
    range rows = within(from[HEIGHT], flat ? 1 : l->form->points, high->dilation, high->size);
    range columns = within(from[WIDTH], l->form->points, wide->dilation, wide->size);
    if (!is_inside(deep, from[DEPTH]) || rows.first >= rows.end || columns.first >= columns.end) {
        return (patch){address(t, w->x.start), {0, 0}, {0, 0}, {0, 0}};
    }
    from[HEIGHT] += rows.first * high->dilation;
    from[WIDTH] += columns.first * wide->dilation;
    return (patch){pixel(t, &w->x, from),
                   {w->x.strides[HEIGHT] * high->dilation, w->x.strides[WIDTH] * wide->dilation},
                   {rows.first, columns.first},
                   {rows.end, columns.end}};
}

/* One slice of a block's inputs, as (plane, tile, depth). */
static void transform_inputs(const winograd *w, const layout *l, const task *t, range tiles,
                             range slice, float *to) {
    for (i64 tile = tiles.first; tile < tiles.end; tile++, to += w->slice_depth) {
        i64 at[CHANNEL];
        locate(w, l, tile, at);
        float *top = to + l->planes * l->input_plane;
        store(top, splat(0));
        for (i64 row = slice.first, count; row < slice.end; row += count) {
            patch x = input_patch(w, l, t, at, row / w->channels);
            x.origin += row % w->channels;
            count = least(slice.end - row, w->channels - row % w->channels);
            l->form->inputs(to + (row - slice.first), l->input_plane, &x, count, top);
        }
    }
}

/* The packed weights at one row of the depth, for the first of the form's taps. */
static const float *weights_at(const winograd *w, const layout *l, const task *t, i64 column,
                               i64 row) {
    i64 packed_row = row / w->channels * l->taps * w->channels + row % w->channels;
    return address(t, w->weights) + column * l->taps * l->depth +
           packed_row * panel_width(w->out.sizes[CHANNEL] - column);
}

static i64 weight_plane(const winograd *w, i64 column) {
    return plane_stride(w->slice_depth * panel_width(w->out.sizes[CHANNEL] - column));
}

/* Some rows of one panel's weights, as (plane, depth, column). */
static void transform_weights(const winograd *w, const layout *l, const task *t, i64 column,
                              range rows, float *to) {
    i64 width = panel_width(w->out.sizes[CHANNEL] - column);
    for (i64 row = rows.first, count; row < rows.end; row += count) {
        count = least(rows.end - row, w->channels - row % w->channels);
        l->form->weights(to + (row - rows.first) * width, weight_plane(w, column),
                         weights_at(w, l, t, column, row), w->channels * width, count * width);
    }
}

static float *shared_weights(const winograd *w, const layout *l, const task *t, i64 column) {
    return address(t, w->shared) + column / PANEL * l->planes * weight_plane(w, 0);
}

static float *shared_inputs(const winograd *w, const layout *l, const task *t, i64 block,
                            i64 slice) {
    return address(t, w->shared) + (block * l->slices + slice) * l->input_size;
}

static i64 panel_count(const winograd *w) { return divide_up(w->out.sizes[CHANNEL], PANEL); }

static partition split_weights(const void *record, i64 threads) {
    layout l = layout_of(record);
    i64 panels = panel_count(record);
    return split_evenly(panels, l.depth, panels * l.depth * l.planes * TILE_VECTORS * 2, threads);
}

static void share_weights(const void *record, const task *t) {
    const winograd *w = record;
    layout l = layout_of(w);
    range columns = task_rows(t, w->out.sizes[CHANNEL], PANEL), rows = task_columns(t, l.depth, 1);
    for (i64 c = columns.first; c < columns.end; c += PANEL) {
        i64 skipped = rows.first * panel_width(w->out.sizes[CHANNEL] - c);
        transform_weights(w, &l, t, c, rows, shared_weights(w, &l, t, c) + skipped);
    }
}

static partition split_inputs(const void *record, i64 threads) {
    const winograd *w = record;
    layout l = layout_of(w);
    i64 cycles = (w->tiles.end - w->tiles.first) * divide_up(l.depth, LANES) * l.planes * 4;
    return split_evenly(l.blocks * l.slices, w->block_tiles, cycles, threads);
}

static void share_inputs(const void *record, const task *t) {
    const winograd *w = record;
    layout l = layout_of(w);
    range pairs = task_rows(t, l.blocks * l.slices, 1);
    for (i64 pair = pairs.first; pair < pairs.end; pair++) {
        i64 block = pair / l.slices, slice = pair % l.slices;
        range tiles = share_of(w, block, 1, t->column_part, t->parts.column_parts);
        i64 skipped = (tiles.first - block_of(w, block).first) * w->slice_depth;
        float *to = shared_inputs(w, &l, t, block, slice) + skipped;
        transform_inputs(w, &l, t, tiles, slice_of(w, &l, slice), to);
    }
}

/* The outputs of the tile at `at` that exist, or of `count` tiles side by side. */
static patch output_patch(const winograd *w, const layout *l, const task *t, const i64 *at,
                          i64 count) {
    const window *high = &w->windows[1], *wide = &w->windows[2];
    const i64 *strides = w->out.y.strides;
    i64 rows = within(at[HEIGHT], l->sides[HEIGHT], high->dilation, high->outputs).end;
    i64 columns = within(at[WIDTH], count * l->sides[WIDTH], wide->dilation, wide->outputs).end;
    return (patch){pixel(t, &w->out.y, at),
                   {strides[HEIGHT] * high->dilation, strides[WIDTH] * wide->dilation},
                   {0, 0},
                   {columns > 0 ? rows : 0, columns}};
}

/* The channels of one of a patch's pixels, or NULL in the padding. */
static const float *pixel_of(const patch *x, i64 row, i64 column) {
    if (row < x->first[0] || row >= x->end[0] || column < x->first[1] || column >= x->end[1])
        return NULL;
    return x->origin + (row - x->first[0]) * x->strides[0] + (column - x->first[1]) * x->strides[1];
}

static i64 window_rows(const layout *l) { return l->form->rank == 2 ? l->form->taps : 1; }

/* A tile's outputs are a set of bits, MOST_POINTS for each row. These are the ones in a box. */
static uint64_t outputs_in(range rows, range columns) {
    uint64_t line = (1u << columns.end) - (1u << most(columns.first, 0)), found = 0;
    for (i64 row = most(rows.first, 0); row < rows.end; row++) found |= line << row * MOST_POINTS;
    return found;
}

/* Finds a pixel of an output's window that reaches `floor`, and returns all the outputs that read
   it. It starts at the far corner, which the most outputs after this one share. */
static uint64_t outputs_sharing(const winograd *w, const layout *l, const task *t, const i64 *at,
                                i64 output, float floor) {
    const i64 high = window_rows(l), wide = l->form->taps;
    const i64 top = output / MOST_POINTS, left = output % MOST_POINTS;
    for (i64 outer = 0; outer * w->channels < l->depth; outer++) {
        const patch x = input_patch(w, l, t, at, outer);
        for (i64 r = top + high - 1; r >= top; r--) {
            for (i64 c = left + wide - 1; c >= left; c--) {
                const float *values = pixel_of(&x, r, c);
                for (i64 i = 0; values && i < w->channels; i += LANES) {
                    vec some = absolute(load_some(values + i, w->channels - i));
                    if (largest_lane(some) < floor) continue;
                    return outputs_in((range){r - high + 1, r + 1}, (range){c - wide + 1, c + 1});
                }
            }
        }
    }
    return 0;
}

/* `tops` are the tile's magnitudes in its first slice. Most tiles need a look at 4 pixels. */
static bool is_even(const winograd *w, const layout *l, const task *t, i64 tile,
                    const float *tops) {
    vec largest = load(tops);
    for (i64 slice = 1; slice < l->slices; slice++)
        largest = raised(largest, load(tops + slice * l->input_size));
    const float top = largest_lane(choose(largest == largest, largest, splat(INFINITE)));
    if (top == 0 || top > LARGEST_TOP) return top == 0;
    /* Not 0, which every pixel reaches. */
    const float share = top / WIDEST_RATIO, floor = share > 0 ? share : top;
    i64 at[CHANNEL];
    locate(w, l, tile, at);
    const patch y = output_patch(w, l, t, at, 1);
    for (uint64_t left = outputs_in((range){0, y.end[0]}, (range){0, y.end[1]}), found; left;) {
        if (!(found = outputs_sharing(w, l, t, at, __builtin_ctzll(left), floor))) return false;
        left &= ~found;
    }
    return true;
}

/* What a task knows of its tiles, and its room for computing one directly. */
typedef struct {
    bool *even;
    const float *zeros, **table;
} fallback;

static i64 fallback_size(const winograd *w, const layout *l) {
    i64 pointers = l->depth / w->channels * l->taps * MOST_POINTS;
    i64 zeros = round_up(w->channels, LINE_FLOATS);
    return zeros + round_up(2 * pointers + w->block_tiles, LINE_FLOATS);
}

/* One panel of a tile, a row of outputs at a time. `m` has all but the rows and their inputs. */
static void convolve_directly(const winograd *w, const layout *l, const task *t, const i64 *at,
                              const patch *y, multiplication m, const fallback *f) {
    m.rows = m.x_stride = y->end[1];
    m.y_stride = y->strides[1];
    for (i64 row = 0; row < y->end[0]; row++) {
        const float **entry = f->table;
        for (i64 outer = 0; outer * w->channels < l->depth; outer++) {
            const patch x = input_patch(w, l, t, at, outer);
            for (i64 r = row; r < row + window_rows(l); r++) {
                for (i64 tap = 0; tap < l->form->taps; tap++) {
                    for (i64 c = tap; c < tap + m.rows; c++) {
                        const float *values = pixel_of(&x, r, c);
                        *entry++ = values ? values : f->zeros;
                    }
                }
            }
        }
        m.y = y->origin + row * y->strides[0];
        multiply(&m);
    }
}

static void write_outputs(const winograd *w, const layout *l, const task *t, range tiles,
                          i64 column, const float *products, const fallback *f) {
    const bounds clip = leading_clip(&w->out, 0);
    const float *bias = address(t, w->bias);
    i64 columns = least(w->out.sizes[CHANNEL] - column, PANEL), at[CHANNEL];
    const multiplication direct = {.columns = columns,
                                   .taps = l->depth / w->channels * l->taps,
                                   .depth = w->channels,
                                   .table = f->table,
                                   .weights = weights_at(w, l, t, column, 0),
                                   .bias = bias ? bias + column : NULL,
                                   .clamps = true,
                                   .low = clip.low,
                                   .high = clip.high};
    for (i64 tile = tiles.first; tile < tiles.end; tile++, products += PANEL) {
        locate(w, l, tile, at);
        patch y = output_patch(w, l, t, at, 1);
        y.origin += column;
        if (f->even[tile - tiles.first]) {
            l->form->outputs(&y, products, l->product_plane, columns, direct.bias, clip.low,
                             clip.high);
        } else {
            convolve_directly(w, l, t, at, &y, direct, f);
        }
    }
}

static void finish_tiles(const winograd *w, const layout *l, const task *t, range tiles,
                         range channels) {
    const i64 first_step = leading_clip(&w->out, 0).next_step, spacing = w->windows[2].dilation;
    if (first_step == w->out.step_count) return;
    for (i64 tile = tiles.first, count; tile < tiles.end; tile += count) {
        count =
            spacing > 1 ? 1 : least(tiles.end - tile, l->counts[WIDTH] - tile % l->counts[WIDTH]);
        block b = {{0}, WIDTH, spacing, 0, channels};
        locate(w, l, tile, b.at);
        patch y = output_patch(w, l, t, b.at, count);
        b.rows = y.end[1];
        for (i64 row = 0; row < y.end[0]; row++, b.at[HEIGHT] += w->windows[1].dilation) {
            apply_steps(t, &w->out, first_step, &w->out.y, &b);
        }
    }
}

/* One product for each plane, of one slice of the depth and one panel. */
static multiplication plane_product(const winograd *w, range tiles, i64 column, range slice) {
    return (multiplication){
        .rows = tiles.end - tiles.first,
        .columns = least(w->out.sizes[CHANNEL] - column, PANEL),
        .taps = 1,
        .depth = slice.end - slice.first,
        .x_stride = w->slice_depth,
        .addend_stride = PANEL,
        .y_stride = PANEL,
    };
}

static void multiply_shared_weights(const winograd *w, const layout *l, const task *t, range tiles,
                                    i64 column, const float *inputs, float *products) {
    multiplication m = plane_product(w, tiles, column, slice_of(w, l, 0));
    m.upcoming = shared_weights(w, l, t, column);
    m.upcoming_count = weight_plane(w, column);
    for (i64 plane = 0; plane < l->planes; plane++) {
        m.x = inputs + plane * l->input_plane;
        m.y = products + plane * l->product_plane;
        m.weights = m.upcoming;
        m.upcoming += m.upcoming_count;
        multiply(&m);
    }
}

static void multiply_shared_inputs(const winograd *w, const layout *l, const task *t, range tiles,
                                   i64 column, const float *inputs, float *weights,
                                   float *products) {
    const i64 width = panel_width(w->out.sizes[CHANNEL] - column);
    const i64 planes_for_tap = l->planes / l->taps;
    for (i64 index = 0; index < l->slices; index++, inputs += l->input_size) {
        range slice = slice_of(w, l, index);
        transform_weights(w, l, t, column, slice, weights);
        multiplication m = plane_product(w, tiles, column, slice);
        /* Meanwhile the next slice's weights are fetched, each tap's during a few planes. */
        const float *next = weights_at(w, l, t, column, slice.end);
        i64 share = divide_up(w->slice_depth * width, planes_for_tap);
        for (i64 plane = 0; plane < l->planes; plane++) {
            i64 tap = plane / planes_for_tap;
            m.x = inputs + plane * l->input_plane;
            m.y = products + plane * l->product_plane;
            m.addend = index ? m.y : NULL;
            m.weights = weights + plane * weight_plane(w, column);
            m.upcoming = next + tap * w->channels * width + plane % planes_for_tap * share;
            m.upcoming_count = tap < l->taps ? share : 0;
            multiply(&m);
        }
    }
}

static partition split(const void *record, i64 threads) {
    enum { FEWEST_TILES = 12, TASKS_FOR_EACH_THREAD = 4 };
    const winograd *w = record;
    const layout l = layout_of(w);
    const i64 vectors = divide_up(w->out.sizes[CHANNEL], LANES) + 1;
    partition parts = {.column_parts = 1, .scratch = l.planes * l.product_plane};
    parts.scratch += fallback_size(w, &l);
    parts.cycles = l.blocks * (w->block_tiles + 4) * l.planes * (l.depth + 8) * vectors / 2;
    i64 fewest_tasks = threads;
    if (w->shares_weights) {
        parts.scratch += l.input_size;
        if (threads > 1) fewest_tasks *= TASKS_FOR_EACH_THREAD;
    } else {
        parts.scratch += l.planes * weight_plane(w, 0);
        i64 tasks = task_count(parts.cycles, threads);
        parts.column_parts = least(panel_count(w), divide_up(tasks, l.blocks));
    }
    /* Blocks are cut further only if some threads would otherwise have little to do. */
    i64 shares = divide_up(fewest_tasks, l.blocks * parts.column_parts);
    parts.row_parts = l.blocks * least(shares, divide_up(w->block_tiles, FEWEST_TILES));
    return parts;
}

static void run(const void *record, const task *t) {
    const winograd *w = record;
    const layout l = layout_of(w);
    const i64 shares = t->parts.row_parts / l.blocks;
    const i64 block = t->row_part / shares;
    const range tiles = share_of(w, block, TILE_ROWS, t->row_part % shares, shares);
    const range columns = task_columns(t, w->out.sizes[CHANNEL], PANEL);
    if (tiles.first >= tiles.end) return;
    float *products = t->scratch + fallback_size(w, &l);
    float *own = products + l.planes * l.product_plane;
    const i64 skipped = (tiles.first - block_of(w, block).first) * w->slice_depth;
    const float *inputs = w->shares_weights ? own : shared_inputs(w, &l, t, block, 0) + skipped;
    if (w->shares_weights) transform_inputs(w, &l, t, tiles, slice_of(w, &l, 0), own);

    const i64 zeros = round_up(w->channels, LINE_FLOATS);
    const fallback f = {(bool *)(products - w->block_tiles), t->scratch,
                        (const float **)(t->scratch + zeros)};
    clear(t->scratch, zeros);
    bool any_even = false;
    for (i64 i = 0; i < tiles.end - tiles.first; i++) {
        const float *tops = inputs + l.planes * l.input_plane + i * w->slice_depth;
        any_even |= f.even[i] = is_even(w, &l, t, tiles.first + i, tops);
    }
    for (i64 c = columns.first; c < columns.end; c += PANEL) {
        if (any_even) {
            if (w->shares_weights) multiply_shared_weights(w, &l, t, tiles, c, inputs, products);
            else multiply_shared_inputs(w, &l, t, tiles, c, inputs, own, products);
        }
        write_outputs(w, &l, t, tiles, c, products, &f);
    }
    finish_tiles(w, &l, t, tiles, columns);
}

const operation winograd_weights_operation = {split_weights, share_weights};
const operation winograd_inputs_operation = {split_inputs, share_inputs};
const operation winograd_operation = {split, run};
