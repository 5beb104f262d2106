/* Rescaling, which ends other operations, and is one by itself between floats and levels. */
#include "operations/rescaling.h"

/* The parts of a `rescaling` that one pass does. */
enum { SCALES = 1, BY_GRID = 2, ROUNDS_FIRST = 4, ADDS = 8, DIVIDES = 16 };

typedef struct {
    i64 parts, reads, stores, rows, columns;
    const char *x;
    char *y;
    const uint8_t *addend;
    i64 x_stride, y_stride, addend_stride; /* in bytes */
    const float *scales, *biases;
    float grid_scale;
    rescaling how;
    float nothing; /* -0, which the compiler cannot know */
} pass;

/* A product that is rounded before anything is added to it, although the compiler may fuse. */
INLINE vec times(const pass *p, vec a, vec b) { return a * b + p->nothing; }

INLINE vec rescaled(const pass *p, i64 row, i64 c, i64 lanes) {
    const rescaling *how = &p->how;
    const char *x = p->x + row * p->x_stride + c * item_bytes(p->reads);
    vec y;
    if (p->reads == BYTE_ITEMS) {
        y = to_floats(widen_some_bytes((const uint8_t *)x, lanes)) - how->first_zero.value;
        y = times(p, y, splat(how->first_scale.value));
    } else {
        y = load_some((const float *)x, lanes);
        if (p->reads == SUM_ITEMS && p->stores != SUM_ITEMS) y = to_floats((sums)y);
    }
    if (p->parts & SCALES) {
        vec scale = load_some(p->scales + c, lanes);
        if (p->parts & BY_GRID) scale *= p->grid_scale;
        y = times(p, y, scale) + load_some(p->biases + c, lanes);
    }
    if (p->parts & ROUNDS_FIRST) {
        y = limited(y, splat(how->first_low.value), splat(how->first_high.value));
        y = times(p, y + TO_WHOLE - TO_WHOLE, splat(how->first_scale.value));
    }
    if (p->parts & ADDS) {
        vec other = to_floats(widen_some_bytes(p->addend + row * p->addend_stride + c, lanes));
        y += times(p, other - how->addend_zero.value, splat(how->addend_scale.value));
    }
    if (p->parts & DIVIDES) y /= how->divisor.value;
    if (p->stores == SUM_ITEMS && p->reads != SUM_ITEMS)
        return (vec) __builtin_convertvector(y, mask);
    if (p->stores == FLOAT_ITEMS || p->stores == SUM_ITEMS) return y;
    return (vec)level_of(limited(y, splat(how->low.value), splat(how->high.value)),
                         (uint32_t)how->zero);
}

INLINE void run_pass_as(const pass *given, i64 parts, i64 reads, i64 stores) {
    pass p = *given; /* a copy, which no store can change */
    p.parts = parts, p.reads = reads, p.stores = stores;
    for (i64 row = 0; row < p.rows; row++) {
        char *y = p.y + row * p.y_stride;
        i64 c = 0;
        for (; stores != SHORT_ITEMS && c + 2 * LANES <= p.columns; c += 2 * LANES) {
            vec a = rescaled(&p, row, c, LANES);
            vec b = rescaled(&p, row, c + LANES, LANES);
            if (stores == BYTE_ITEMS) store_two_as_bytes((uint8_t *)y + c, (bits)a, (bits)b);
            else store((float *)y + c, a), store((float *)y + c + LANES, b);
        }
        for (; c < p.columns; c += LANES) {
            const i64 lanes = p.columns - c;
            vec a = rescaled(&p, row, c, lanes);
            if (stores == BYTE_ITEMS) store_bytes((uint8_t *)y + c, (bits)a, lanes);
            else if (stores == SHORT_ITEMS) store_shorts((int16_t *)y + c, (bits)a, lanes);
            else store_some((float *)y + c, a, lanes);
        }
    }
}

/* The common passes have code of their own. */
static void run_pass(const pass *p) {
#define IF_IT_IS(its_parts, read, stored)                                                          \
    if (p->parts == (its_parts) && p->reads == read##_ITEMS && p->stores == stored##_ITEMS)        \
        run_pass_as(p, its_parts, read##_ITEMS, stored##_ITEMS);                                   \
    else
    IF_IT_IS(SCALES, SUM, BYTE)
    IF_IT_IS(SCALES, FLOAT, BYTE)
    IF_IT_IS(SCALES | ROUNDS_FIRST | ADDS | DIVIDES, SUM, BYTE)
    IF_IT_IS(SCALES | BY_GRID, SUM, FLOAT)
    IF_IT_IS(SCALES | ROUNDS_FIRST, SUM, FLOAT)
    IF_IT_IS(DIVIDES, FLOAT, BYTE)
    IF_IT_IS(0, FLOAT, BYTE)
    IF_IT_IS(0, BYTE, FLOAT)
    IF_IT_IS(ADDS | DIVIDES, BYTE, BYTE)
    run_pass_as(p, p->parts, p->reads, p->stores);
}

void rescale(const task *t, const rescaling *how, const result *out, const block *b,
             const unscaled *made) {
    const i64 first = b->channels.first, itemsize = item_bytes(how->stores);
    const i64 last_parts = how->divisor.value != 1 ? DIVIDES : 0;
    char *const y = block_start(t, &out->y, b, itemsize);
    const i64 y_stride = out->y.strides[b->axis] * itemsize;
    pass p = {.parts = how->rounds_first ? ROUNDS_FIRST : 0,
              .reads = made->kind,
              .rows = b->rows,
              .columns = b->channels.end - first,
              .x = made->values,
              .x_stride = made->stride * item_bytes(made->kind),
              .grid_scale = made->grid_scale,
              .how = *how,
              .nothing = -0.f * (float)b->spacing};
    if (address(t, how->scales)) {
        p.parts |= SCALES | (made->grid_scale != 1 ? BY_GRID : 0);
        p.scales = address(t, how->scales) + first, p.biases = address(t, how->biases) + first;
    }
    if (how->addend.start.buffer) {
        p.parts |= ADDS;
        p.addend = block_start(t, &how->addend, b, 1), p.addend_stride = how->addend.strides[b->axis];
    }
    if (out->step_count) {
        matrix floats = {made->scratch, made->scratch_stride, 1};
        if (how->stores == FLOAT_ITEMS) floats = (matrix){(float *)y, y_stride / 4, 1};
        matrix x = {(float *)p.x, made->stride, 1};
        p.stores = FLOAT_ITEMS, p.y = (char *)floats.values, p.y_stride = 4 * floats.row_stride;
        if (p.parts || p.reads != FLOAT_ITEMS) run_pass(&p), x = floats;
        for (const step *s = steps_of(out); s < steps_of(out) + out->step_count; s++, x = floats) {
            matrix operand = s->function < FIRST_WITHOUT_OPERAND ? matrix_of(t, &s->operand, b) : x;
            apply_function(s->function, s->a.value, s->b.value, floats, x, operand, p.rows,
                           p.columns);
        }
        if (how->stores == FLOAT_ITEMS) return;
        p.parts = 0, p.reads = FLOAT_ITEMS, p.x = p.y, p.x_stride = p.y_stride;
    }
    p.parts |= last_parts, p.stores = how->stores, p.y = y, p.y_stride = y_stride;
    run_pass(&p);
}

runs rescaled_runs(const rescaling *how, const result *out, const view *also) {
    runs a = even_runs(out, also), b = even_runs(out, &how->addend);
    return a.length < b.length ? a : b;
}

typedef struct {
    view x;
    i64 reads; /* floats or bytes */
    rescaling how;
    result out;
} conversion;

enum { BLOCK_FLOATS = 2048 };

static partition split(const void *record, i64 threads) {
    const result *out = &((const conversion *)record)->out;
    i64 lines = divide_up(out->sizes[CHANNEL], 4 * LINE_FLOATS);
    partition parts = split_evenly(pixel_count(out->sizes), lines, result_cycles(out), threads);
    parts.scratch = BLOCK_FLOATS;
    return parts;
}

static void run(const void *record, const task *t) {
    const conversion *c = record;
    const runs even = rescaled_runs(&c->how, &c->out, &c->x);
    const range columns = task_columns(t, c->out.sizes[CHANNEL], 4 * LINE_FLOATS);
    const i64 width = least(columns.end - columns.first, BLOCK_FLOATS);
    for (range rows = task_rows(t, pixel_count(c->out.sizes), 1); rows.first < rows.end;) {
        i64 end = least(rows.end, rows.first + BLOCK_FLOATS / width);
        block b = block_from(&c->out, even, rows.first, end, columns);
        for (i64 first = columns.first; first < columns.end; first += width) {
            b.channels = (range){first, least(first + width, columns.end)};
            const void *x = block_start(t, &c->x, &b, item_bytes(c->reads));
            unscaled made = {c->reads, x, c->x.strides[b.axis], 1, t->scratch, width};
            rescale(t, &c->how, &c->out, &b, &made);
        }
        rows.first += b.rows;
    }
}

const operation conversion_operation = {split, run};
