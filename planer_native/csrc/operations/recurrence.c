/* The time steps of an RNN, a GRU or an LSTM, one in each round. A product has already found the
   input's share of the gates. A task is some samples and some units, in one direction. */
#include "arithmetic/multiply.h"
#include "arithmetic/pointwise.h"
#include "runtime/operation.h"

enum { RNN_GATES = 1, GRU_GATES = 3, LSTM_GATES = 4 };

typedef struct {
    i64 function;
    number a, b;
} activation;

/* (time, sample, features), with the directions side by side in the features. */
typedef struct {
    place start;
    i64 time_stride, sample_stride;
} sequence;

typedef struct {
    i64 times, samples, units, gates, directions;
    i64 first_backward; /* the directions from this one on go back in time */
    i64 is_quantized;   /* whether the outputs are rounded to bytes before they are fed back */
    activation activations[3];
    place weights, bias; /* a group for each (direction, gate) */
    sequence drives, y;
    place first_outputs, cells; /* (direction, sample, unit). The cells change in place. */
} recurrence;

enum { BLOCK_SAMPLES = 48 };

static partition split(const void *record, i64 threads) {
    const recurrence *r = record;
    i64 blocks = r->directions * divide_up(r->samples, BLOCK_SAMPLES);
    i64 vectors = r->directions * r->gates * divide_up(r->units, LANES);
    i64 cycles = vectors * (r->samples + 3) * (r->units + 32) / 2;
    i64 tasks = least(task_count(cycles, threads), most(threads, task_count(cycles, 1)));
    i64 column_parts = least(divide_up(r->units, PANEL), divide_up(tasks, blocks));
    i64 scratch = (r->gates + r->is_quantized) * least(r->samples, BLOCK_SAMPLES) * r->units;
    return (partition){blocks, column_parts, cycles, scratch, r->times - 1};
}

/* The part of each matrix that one task works on. */
typedef struct {
    i64 rows, columns;
    matrix gates[LSTM_GATES], drives[LSTM_GATES], previous, cell, y;
} state;

static matrix part_of(const task *t, const sequence *s, i64 time, i64 sample, i64 feature) {
    float *first = address(t, s->start) + time * s->time_stride + sample * s->sample_stride;
    return (matrix){first + feature, s->sample_stride, 1};
}

static void combine(const state *s, enum function function, matrix y, matrix x, matrix operand) {
    apply_function(function, 0, 0, y, x, operand, s->rows, s->columns);
}

static void activate(const state *s, const activation *a, matrix y, matrix x) {
    apply_function(a->function, a->a.value, a->b.value, y, x, x, s->rows, s->columns);
}

static void finish_gru(const state *s, const activation *activations) {
    matrix reset = s->gates[0], update = s->gates[1], fresh = s->gates[2];
    activate(s, &activations[0], reset, reset);
    activate(s, &activations[0], update, update);
    combine(s, MULTIPLY, fresh, fresh, reset);
    combine(s, ADD, fresh, fresh, s->drives[2]);
    activate(s, &activations[1], fresh, fresh);
    combine(s, SUBTRACT, reset, s->previous, fresh);
    combine(s, MULTIPLY, reset, reset, update);
    combine(s, ADD, s->y, reset, fresh);
}

static void finish_lstm(const state *s, const activation *activations) {
    matrix write = s->gates[0], keep = s->gates[1], fresh = s->gates[2], show = s->gates[3];
    for (int g = 0; g < LSTM_GATES; g++)
        activate(s, &activations[g == 2], s->gates[g], s->gates[g]);
    combine(s, MULTIPLY, keep, keep, s->cell);
    combine(s, MULTIPLY, write, write, fresh);
    combine(s, ADD, s->cell, keep, write);
    activate(s, &activations[2], fresh, s->cell);
    combine(s, MULTIPLY, s->y, fresh, show);
}

/* y is x, rounded to the 256 levels that fit 0 and `whole`, which has x among its `count` rows. */
static void round_to_bytes(matrix y, matrix x, i64 rows, i64 columns, matrix whole, i64 count) {
    vec lows = {0}, highs = {0}, zeros = {0}; /* which stay so unless a value is not finite */
    for (i64 row = 0; row < count; row++) {
        for (i64 c = 0; c < columns; c += LANES) {
            vec value = load_some(whole.values + row * whole.row_stride + c, columns - c);
            lows = at_most(lows, value), highs = at_least(highs, value), zeros += value * 0;
        }
    }
    float low = -largest_lane(-lows), high = largest_lane(highs);
    float scale = (high == low ? 1 : (high - low) / 255) + sum_of_lanes(zeros);
    float zero = clamp(splat(-low / scale), 0, 255)[0];
    const matrix divisor = {&scale, 0, 0}, level = {&zero, 0, 1};
    apply_function(ROUND, 0, 0, level, level, level, 1, 1);
    apply_function(DIVIDE, 0, 0, y, x, divisor, rows, columns);
    apply_function(ROUND, 0, 0, y, y, y, rows, columns);
    apply_function(CLIP, -zero, 255 - zero, y, y, y, rows, columns);
    apply_function(MULTIPLY, 0, 0, y, y, divisor, rows, columns);
}

/* Odd rounds go backwards through the weights, and so begin with those that are in the cache. */
static void feed_back(const recurrence *r, const task *t, const state *s, i64 direction,
                      range units) {
    const i64 panels = divide_up(s->columns, PANEL), count = r->gates * panels;
    multiplication m = {.rows = s->rows,
                        .taps = 1,
                        .depth = r->units,
                        .x = s->previous.values - units.first,
                        .x_stride = s->previous.row_stride,
                        .addend_stride = r->drives.sample_stride,
                        .y_stride = s->columns};
    for (i64 i = 0; i < count; i++) {
        i64 index = t->round % 2 ? count - 1 - i : i, gate = index / panels,
            c = index % panels * PANEL;
        i64 group = direction * r->gates + gate;
        m.columns = least(s->columns - c, PANEL);
        m.weights = address(t, r->weights) +
                    (group * round_up(r->units, LANES) + units.first + c) * r->units;
        m.bias = address(t, r->bias) + group * r->units + units.first + c;
        m.addend = r->gates == GRU_GATES && gate == 2 ? NULL : s->drives[gate].values + c;
        m.y = s->gates[gate].values + c;
        multiply(&m);
    }
}

static void run(const void *record, const task *t) {
    const recurrence *r = record;
    const i64 blocks = t->parts.row_parts / r->directions, direction = t->row_part / blocks;
    const range samples = piece(r->samples, 1, t->row_part % blocks, blocks),
                units = task_columns(t, r->units, PANEL);
    const bool backward = direction >= r->first_backward;
    const i64 time = backward ? r->times - 1 - t->round : t->round;
    const i64 feature = direction * r->units + units.first;
    const i64 in_state = (direction * r->samples + samples.first) * r->units + units.first;

    state s = {.rows = samples.end - samples.first, .columns = units.end - units.first};
    s.y = part_of(t, &r->y, time, samples.first, feature);
    if (t->round)
        s.previous = part_of(t, &r->y, backward ? time + 1 : time - 1, samples.first, feature);
    else s.previous = (matrix){address(t, r->first_outputs) + in_state, r->units, 1};
    s.cell = (matrix){address(t, r->cells) + in_state, r->units, 1};
    for (i64 g = 0; g < r->gates; g++) {
        s.gates[g] = (matrix){t->scratch + g * s.rows * s.columns, s.columns, 1};
        s.drives[g] = part_of(t, &r->drives, time, samples.first,
                              (direction * r->gates + g) * r->units + units.first);
    }
    if (r->is_quantized) {
        matrix own = s.previous, rounded = {t->scratch + r->gates * s.rows * r->units, r->units, 1};
        own.values -= units.first;
        matrix all = {own.values - samples.first * own.row_stride, own.row_stride, 1};
        round_to_bytes(rounded, own, s.rows, r->units, all, r->samples);
        s.previous = (matrix){rounded.values + units.first, r->units, 1};
    }
    feed_back(r, t, &s, direction, units);
    if (r->gates == LSTM_GATES) finish_lstm(&s, r->activations);
    else if (r->gates == GRU_GATES) finish_gru(&s, r->activations);
    else activate(&s, &r->activations[0], s.y, s.gates[0]);
}

const operation recurrence_operation = {split, run};

/* Rounds a quantised layer's input in the same way, in place. */
typedef struct {
    place values;
    i64 count;
} sequence_rounding;

static partition one_task(const void *record, i64 threads) {
    return split_evenly(1, 1, ((const sequence_rounding *)record)->count, threads);
}

static void round_sequence(const void *record, const task *t) {
    const sequence_rounding *r = record;
    const matrix all = {address(t, r->values), 0, 1};
    round_to_bytes(all, all, 1, r->count, all, 1);
}

const operation sequence_rounding_operation = {one_task, round_sequence};
