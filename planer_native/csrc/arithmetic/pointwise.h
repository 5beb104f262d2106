/* Functions of each value of a matrix, alone or with the value of an operand. */
#pragma once

#include "arithmetic/matrix.h"

/* pointwise.c has each formula, with its a and b. */
#define EACH_FUNCTION(DO)                                                                          \
    DO(ADD) DO(SUBTRACT) DO(SUBTRACT_FROM) DO(MULTIPLY) DO(DIVIDE) DO(DIVIDE_INTO) DO(MAXIMUM)     \
    DO(MINIMUM) DO(PRELU) DO(CLIP) DO(SATURATE) DO(AFFINE) DO(LEAKY) DO(HARD_SIGMOID)              \
    DO(HARD_SWISH) DO(ABS) DO(SQUARE) DO(ROUND) DO(SIGMOID) DO(SILU) DO(TANH) DO(GELU)             \
    DO(GELU_TANH) DO(MISH) DO(ELU) DO(SOFTPLUS) DO(ERF) DO(EXP) DO(LOG) DO(SQRT) DO(RSQRT) DO(SIN) \
    DO(COS)

#define ENUMERATOR(name) name,
enum function { EACH_FUNCTION(ENUMERATOR) };
enum { FIRST_WITHOUT_OPERAND = CLIP, FIRST_COSTLY = SIGMOID };

/* y may be x. Both have a column stride of 1, and the operand's is 1 or 0. */
void apply_function(i64 function, float a, float b, matrix y, matrix x, matrix operand, i64 rows,
                    i64 columns);
