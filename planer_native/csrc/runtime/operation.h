/* What every operation is made of.

   Python writes a table of records, all of whose fields are 64-bit. Each record is one operation,
   and shared_records.py makes Python's side of it from its struct.

   Its `split` function cuts it into tasks, which may run in any order on any thread, and they all
   end before the next operation starts. No result depends on how an operation is cut. */
#pragma once

#include "arithmetic/matrix.h"

typedef union {
    i64 bits;
    float value;
} number;

/* An address, as an offset in bytes from one of the call's buffers. Buffer 0 starts at address 0,
   so it reaches the weights, and (0, 0) is NULL. */
typedef struct {
    i64 buffer, offset;
} place;

/* An array has five axes. For an image they are these, and the channels' stride is 1. */
enum { BATCH, DEPTH, HEIGHT, WIDTH, CHANNEL, AXES };

/* The strides count items, whose size the operation knows. */
typedef struct {
    place start;
    i64 strides[AXES];
} view;

/* Along one axis, output i reads the inputs `i * stride + tap * dilation - before`. */
typedef struct {
    i64 size, kernel, stride, dilation, before, outputs;
} window;

/* How an operation is cut: each task has one part of the rows and one part of the columns,
   whatever the operation takes those to be. */
typedef struct {
    i64 row_parts, column_parts;
    i64 cycles;  /* a rough guess for all the tasks together, on one core */
    i64 scratch; /* floats that each thread needs */
    i64 repeats; /* further rounds of all the tasks, each of which waits for the one before */
} partition;

typedef struct {
    const i64 *buffers;
    partition parts;
    i64 round, row_part, column_part;
    float *scratch;
} task;

typedef struct {
    partition (*split)(const void *record, i64 threads);
    void (*run)(const void *record, const task *t);
} operation;

INLINE void *bytes_at(const task *t, place p) {
    return (void *)(uintptr_t)(t->buffers[p.buffer] + p.offset);
}

INLINE float *address(const task *t, place p) { return bytes_at(t, p); }

/* The first channel at a position along the other four axes, for items of `itemsize` bytes. */
INLINE void *item_at(const task *t, const view *v, const i64 *at, i64 itemsize) {
    const i64 *s = v->strides, skipped = at[0] * s[0] + at[1] * s[1] + at[2] * s[2] + at[3] * s[3];
    return (char *)bytes_at(t, v->start) + skipped * itemsize;
}

INLINE float *pixel(const task *t, const view *v, const i64 *at) {
    return item_at(t, v, at, sizeof(float));
}

/* The position of a flat index along the first `count` axes. It is 0 along the others. */
INLINE void unravel(i64 *at, i64 index, const i64 *sizes, int count) {
    UNROLLED for (int axis = CHANNEL - 1; axis >= 0; axis--) {
        at[axis] = 0;
        if (axis < count && index && sizes[axis] > 1) {
            at[axis] = index % sizes[axis];
            index /= sizes[axis];
        }
    }
}

INLINE i64 pixel_count(const i64 *sizes) { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }

typedef struct {
    i64 first, end;
} range;

/* One of `parts` nearly equal pieces of `count` things, cut at multiples of `unit`. */
INLINE range piece(i64 count, i64 unit, i64 part, i64 parts) {
    i64 units = divide_up(count, unit);
    return (range){units * part / parts * unit, least(units * (part + 1) / parts * unit, count)};
}

INLINE range task_rows(const task *t, i64 count, i64 unit) {
    return piece(count, unit, t->row_part, t->parts.row_parts);
}

INLINE range task_columns(const task *t, i64 count, i64 unit) {
    return piece(count, unit, t->column_part, t->parts.column_parts);
}

INLINE i64 input_of(const window *w, i64 output, i64 tap) {
    return output * w->stride + tap * w->dilation - w->before;
}

INLINE bool is_inside(const window *w, i64 input) { return (uint64_t)input < (uint64_t)w->size; }

/* Whether pixel i of the result reads pixel i of the input alone, for the windows of three axes. */
INLINE bool is_one_to_one(const window *windows) {
    for (const window *w = windows; w < windows + 3; w++) {
        if (w->kernel > 1 || w->stride > 1 || w->before || w->outputs > w->size) return false;
    }
    return true;
}

/* The taps of an output that are within the input. */
INLINE range taps_inside(const window *w, i64 output) {
    i64 start = input_of(w, output, 0);
    if (w->dilation == 1) return (range){most(-start, 0), least(w->kernel, w->size - start)};
    return (range){divide_up(most(-start, 0), w->dilation),
                   least(w->kernel, divide_up(most(w->size - start, 0), w->dilation))};
}

/* A large array is often fresh memory, whose pages the system must first supply. */
INLINE i64 writing_cycles(i64 floats) { return floats < 1 << 22 ? floats / 2 : floats * 8; }

/* Enough tasks for idle threads to take over from slow ones, none so short that handing it out
   matters, and none so long that it holds up Ctrl-C. */
INLINE i64 task_count(i64 cycles, i64 threads) {
    enum { SHORTEST = 8000, LONGEST = 10000000, FOR_EACH_THREAD = 24 };
    i64 count = least(cycles / SHORTEST, threads > 1 ? threads * FOR_EACH_THREAD : 1);
    if (count > threads) count -= count % threads;
    return most(count, 1 + cycles / LONGEST);
}

/* The cycles in which a core reads weights that no cache holds. */
INLINE i64 streaming_cycles(i64 bytes) { return bytes / 6; }

/* Fewer tasks for an operation that is bound by this, since each has to get its stream going. */
INLINE i64 stream_count(i64 cycles, i64 threads) {
    return least(task_count(cycles, threads), round_up(cycles / 60000 + 1, threads));
}

/* Cut the rows, and the columns too if there are few rows. */
INLINE partition split_evenly(i64 rows, i64 columns, i64 cycles, i64 threads) {
    i64 tasks = task_count(cycles, threads), row_parts = least(rows, tasks);
    return (partition){row_parts, least(columns, tasks / row_parts), cycles, 0, 0};
}
