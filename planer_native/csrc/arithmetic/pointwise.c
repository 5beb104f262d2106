#include "arithmetic/pointwise.h"

#include "arithmetic/functions.h"

enum { AT_ONCE = 2 };

INLINE vec ramp(vec x, float slope, float offset) { return clamp(x * slope + offset, 0, 1); }

INLINE vec evaluate(enum function function, vec x, vec operand, float a, float b) {
    const vec zero = splat(0);
    switch (function) {
    case ADD: return x + operand;
    case SUBTRACT: return x - operand;
    case SUBTRACT_FROM: return operand - x;
    case MULTIPLY: return x * operand;
    case DIVIDE: return x / operand;
    case DIVIDE_INTO: return operand / x;
    case MAXIMUM: return maximum(x, operand);
    case MINIMUM: return minimum(x, operand);
    case PRELU: return choose(x < 0, x * operand, x);
    case CLIP: return clamp(x, a, b);
    case SATURATE: return clamp(choose(x == x, x, splat(a)), a, b);
    case AFFINE: return x * a + b;
    case LEAKY: return choose(x < 0, x * a, x);
    case HARD_SIGMOID: return ramp(x, a, b);
    case HARD_SWISH: return ramp(x, 1.f / 6, 0.5f) * x;
    case ABS: return absolute(x);
    case SQUARE: return x * x;
    case ROUND: return nearest_whole(x);
    case SIGMOID: return 1 / one_plus_exp(x, -1);
    case SILU: return x / one_plus_exp(x, -a);
    case TANH: return hyperbolic_tangent(x);
    case GELU: return gelu(x);
    case GELU_TANH: return gelu_tanh(x);
    case MISH: return mish(x);
    case ELU: return exp_minus_one(at_most(x, zero), b) * a + at_least(x, zero);
    case SOFTPLUS: return choose(x * a > b, x, softplus(x * a) / a);
    case ERF: return error_function(x);
    case EXP: return full_exp(x);
    case LOG: return logarithm(x);
    case SQRT: return square_root(x);
    case RSQRT: return 1 / square_root(x);
    case SIN: return sine(x, 0);
    case COS: return sine(x, 0.25);
    }
    return x;
}

/* `count` vectors at once, whose long chains of dependent instructions then overlap. */
INLINE void apply_to_vectors(enum function function, float a, float b, float *y, const float *x,
                             const float *operand, bool repeats, i64 c, int count, i64 lanes) {
    vec results[AT_ONCE];
    UNROLLED for (int i = 0; i < count; i++) {
        vec other = splat(0);
        if ((int)function < FIRST_WITHOUT_OPERAND) {
            other = repeats ? splat(*operand) : load_some(operand + c + i * LANES, lanes);
        }
        results[i] = evaluate(function, load_some(x + c + i * LANES, lanes), other, a, b);
    }
    UNROLLED for (int i = 0; i < count; i++) store_some(y + c + i * LANES, results[i], lanes);
}

INLINE void apply_to_rows(enum function function, float a, float b, matrix y, matrix x,
                          matrix operand, i64 rows, i64 columns) {
    bool repeats = !operand.column_stride;
    for (i64 r = 0; r < rows; r++) {
        float *to = y.values + r * y.row_stride;
        const float *from = x.values + r * x.row_stride;
        const float *other = operand.values + r * operand.row_stride;
        i64 c = 0;
        for (; c + AT_ONCE * LANES <= columns; c += AT_ONCE * LANES) {
            apply_to_vectors(function, a, b, to, from, other, repeats, c, AT_ONCE, LANES);
        }
        for (; c < columns; c += LANES) {
            apply_to_vectors(function, a, b, to, from, other, repeats, c, 1, columns - c);
        }
    }
}

void apply_function(i64 function, float a, float b, matrix y, matrix x, matrix operand, i64 rows,
                    i64 columns) {
    if (function >= FIRST_WITHOUT_OPERAND) operand = x;
    if (columns == 1) operand.column_stride = operand.row_stride != 0;
    bool one_row = y.row_stride == columns && x.row_stride == columns &&
                   operand.row_stride == columns * operand.column_stride;
    if (one_row) columns *= rows, rows = 1;
#define CASE(name)                                                                                 \
    case name: apply_to_rows(name, a, b, y, x, operand, rows, columns); break;
    switch ((enum function)function) { EACH_FUNCTION(CASE) }
}
