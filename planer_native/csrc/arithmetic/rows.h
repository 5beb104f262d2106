/* Functions of a whole row of `count` floats, which is at least 1. y may be x. */
#pragma once

#include "arithmetic/vector.h"

void softmax(float *y, const float *x, i64 count);
void log_softmax(float *y, const float *x, i64 count);

/* Make rows of scores, in place, into exp(scale * (score - largest)), and give each row's largest
   score and its sum. A row that is minus infinity throughout becomes zeros. Rows are whole
   vectors, and `scale` is positive. */
void attention_weights(float *scores, i64 stride, i64 rows, i64 count, float scale, float *peaks,
                       float *sums);

/* Layer norm, or RMS norm if it does not centre. `gain` and `bias` may be NULL. */
void normalize(float *y, const float *x, i64 count, bool centres, float eps, const float *gain,
               const float *bias);
