/* Where an operation writes, and the steps that then change each block while it is in the cache. */
#pragma once

#include "arithmetic/pointwise.h"
#include "runtime/operation.h"

typedef struct {
    i64 function;
    number a, b;
    view operand; /* of the result's shape, with a channel stride of 1 or 0 */
} step;

/* It ends a record, and its steps follow it. */
typedef struct {
    i64 sizes[AXES];
    view y;
    i64 step_count;
} result;

INLINE const step *steps_of(const result *r) { return (const step *)(r + 1); }

/* Runs of `length` pixels are evenly spaced, in the result and in every operand, by the stride of
   `axis`. So each run is a matrix. `also` is another view for which this must hold, or NULL. */
typedef struct {
    i64 length, axis;
} runs;

runs even_runs(const result *r, const view *also);

/* `rows` pixels from `at` on, `spacing` apart along `axis`, and some of their channels. */
typedef struct {
    i64 at[CHANNEL];
    i64 axis, spacing, rows;
    range channels;
} block;

INLINE matrix matrix_of(const task *t, const view *v, const block *b) {
    float *first = pixel(t, v, b->at) + b->channels.first * v->strides[CHANNEL];
    return (matrix){first, v->strides[b->axis] * b->spacing, v->strides[CHANNEL]};
}

/* The block that starts at flat pixel `first`, and ends with its run or at `end`. */
INLINE block block_from(const result *r, runs even, i64 first, i64 end, range channels) {
    block b = {{0}, even.axis, 1, least(end - first, even.length - first % even.length), channels};
    unravel(b.at, first, r->sizes, CHANNEL);
    return b;
}

/* Whether the first step adds whole rows, which kernels do in registers. */
INLINE bool adds_first(const result *r) {
    return r->step_count && steps_of(r)->function == ADD && steps_of(r)->operand.strides[CHANNEL];
}

/* Kernels clamp in registers. These are the bounds if step `first` is a clip, and the next step. */
typedef struct {
    float low, high;
    i64 next_step;
} bounds;

INLINE bounds leading_clip(const result *r, i64 first) {
    const step *s = steps_of(r) + first;
    if (first < r->step_count && s->function == CLIP)
        return (bounds){s->a.value, s->b.value, first + 1};
    return (bounds){-INFINITE, INFINITE, first};
}

/* Apply the steps from `first` on. The first of them reads `source`, and the rest the result. */
void apply_steps(const task *t, const result *r, i64 first, const view *source, const block *b);

/* A guess at the cycles that the steps and the writing take. */
i64 result_cycles(const result *r);
