/* Functions of a whole row of `count` floats, which is at least 1. y may be x. */
#pragma once

#include "arithmetic/vector.h"

void softmax(float *y, const float *x, i64 count);
void log_softmax(float *y, const float *x, i64 count);

/* Make scores, in place, into exp(scale * (score - largest)), and return their sum.
   A row that is minus infinity throughout becomes zeros. `scale` is positive. */
float attention_weights(float *scores, i64 count, float scale);

/* Layer norm, or RMS norm if it does not centre. `gain` and `bias` may be NULL. */
void normalize(float *y, const float *x, i64 count, bool centres, float eps, const float *gain,
               const float *bias);
