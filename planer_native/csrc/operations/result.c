#include "operations/result.h"

static bool continues(const view *v, runs so_far, int axis) {
    return v->strides[axis] == v->strides[so_far.axis] * so_far.length;
}

runs even_runs(const result *r, const view *also) {
    runs found = {1, WIDTH};
    for (int axis = WIDTH; axis >= 0; axis--) {
        if (r->sizes[axis] == 1) continue;
        if (found.length == 1) found.axis = axis;
        bool even = continues(&r->y, found, axis) && (!also || continues(also, found, axis));
        for (i64 i = 0; i < r->step_count; i++)
            even &= continues(&steps_of(r)[i].operand, found, axis);
        if (!even) break;
        found.length *= r->sizes[axis];
    }
    return found;
}

void apply_steps(const task *t, const result *r, i64 first, const view *source, const block *b) {
    enum { FLOATS_AT_ONCE = 2048 }; /* which stay in the first-level cache between the steps */
    if (first >= r->step_count) return;
    i64 columns = b->channels.end - b->channels.first;
    i64 height = first + 1 == r->step_count ? b->rows : most(FLOATS_AT_ONCE / columns, 1);
    for (i64 row = 0; row < b->rows; row += height) {
        matrix y = matrix_of(t, &r->y, b), x = matrix_of(t, source, b);
        y.values += row * y.row_stride;
        x.values += row * x.row_stride;
        for (const step *s = steps_of(r) + first; s < steps_of(r) + r->step_count; s++, x = y) {
            matrix operand = x;
            if (s->function < FIRST_WITHOUT_OPERAND) {
                operand = matrix_of(t, &s->operand, b);
                operand.values += row * operand.row_stride;
            }
            apply_function(s->function, s->a.value, s->b.value, y, x, operand,
                           least(height, b->rows - row), columns);
        }
    }
}

i64 result_cycles(const result *r) {
    i64 each = 0, pixels = pixel_count(r->sizes);
    for (i64 i = 0; i < r->step_count; i++)
        each += steps_of(r)[i].function >= FIRST_COSTLY ? 12 : 2;
    i64 floats = pixels * round_up(r->sizes[CHANNEL], LANES);
    return writing_cycles(floats) + floats / LANES * each;
}
