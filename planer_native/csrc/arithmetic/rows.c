#include "arithmetic/rows.h"

#include <float.h>

#include "arithmetic/functions.h"

/* A long row is summed in runs, which keeps the rounding error from growing with its length. */
enum { RUN = 64 * LANES };

INLINE vec load_or(const float *x, i64 count, float filler) {
    if (count >= LANES) return load(x);
    return choose(first_lanes(count), load_part(x, count), splat(filler));
}

/* Without the NaNs, which reach the results through the sum. */
static float largest(const float *x, i64 count) {
    vec even = splat(-INFINITE), odd = even;
    i64 i = 0;
    for (; i + 2 * LANES <= count; i += 2 * LANES) {
        even = at_least(even, load(x + i));
        odd = at_least(odd, load(x + i + LANES));
    }
    for (; i < count; i += LANES) even = at_least(even, load_or(x + i, count - i, -INFINITE));
    return largest_lane(at_least(even, odd));
}

/* Write exp(x - peak), and return the sum. */
static float exponentiate(float *y, const float *x, i64 count, float peak) {
    vec total = splat(0);
    for (i64 first = 0; first < count; first += RUN) {
        vec sum = splat(0);
        for (i64 i = first; i < least(first + RUN, count); i += LANES) {
            vec term = exp_with_subnormals(load_or(x + i, count - i, -INFINITE) - peak);
            store_some(y + i, term, count - i);
            sum += term;
        }
        total += sum;
    }
    return sum_of_lanes(total);
}

void softmax(float *y, const float *x, i64 count) {
    float factor = 1 / exponentiate(y, x, count, largest(x, count));
    for (i64 i = 0; i < count; i += LANES) {
        store_some(y + i, load_some(y + i, count - i) * factor, count - i);
    }
}

void log_softmax(float *y, const float *x, i64 count) {
    /* The largest terms are 1, and are summed apart: they would swallow the small ones. */
    float peak = largest(x, count);
    vec small = splat(0), ones = splat(0);
    for (i64 first = 0; first < count; first += RUN) {
        vec sum = splat(0);
        for (i64 i = first; i < least(first + RUN, count); i += LANES) {
            vec shifted = load_or(x + i, count - i, -INFINITE) - peak;
            ones += choose(shifted == 0, splat(1), splat(0));
            sum += choose(shifted == 0, splat(0), exp_of_negative(shifted));
        }
        small += sum;
    }
    vec others = splat(sum_of_lanes(small) + (sum_of_lanes(ones) - 1));
    vec shift = others[0] < 1 ? twice_atanh(others / (others + 2)) : logarithm(others + 1);
    for (i64 i = 0; i < count; i += LANES) {
        store_some(y + i, load_some(x + i, count - i) - peak - shift, count - i);
    }
}

void attention_weights(float *scores, i64 stride, i64 rows, i64 count, float scale, float *peaks,
                       float *sums) {
    /* In two passes, so that no row waits for its own maximum. */
    for (i64 r = 0; r < rows; r++) peaks[r] = largest(scores + r * stride, count);
    for (i64 r = 0; r < rows; r++, scores += stride) {
        float peak = peaks[r] < -FLT_MAX ? 0 : peaks[r];
        vec sum = splat(0);
        for (i64 i = 0; i < count; i += LANES) {
            vec term = exp2_of_negative((load(scores + i) - peak) * (scale * LOG2_E));
            store(scores + i, term);
            sum += term;
        }
        sums[r] = sum_of_lanes(sum);
    }
}

typedef struct {
    float mean, mean_square;
} deviations;

/* One run's share in the `whole` row's. */
INLINE deviations of_one_run(const float *x, i64 count, float centre, float whole) {
    vec even = splat(0), odd = even, even_square = even, odd_square = even;
    i64 i = 0;
    for (; i + 2 * LANES <= count; i += 2 * LANES) {
        vec a = load(x + i) - centre, b = load(x + i + LANES) - centre;
        even += a, even_square += a * a;
        odd += b, odd_square += b * b;
    }
    for (; i < count; i += LANES) {
        vec a = load_or(x + i, count - i, centre) - centre;
        even += a, even_square += a * a;
    }
    return (deviations){sum_of_lanes(even + odd) / whole,
                        sum_of_lanes(even_square + odd_square) / whole};
}

/* Those of x - centre. What a caller does not use is not computed. */
INLINE deviations deviations_from(const float *x, i64 count, float centre) {
    if (count <= RUN) return of_one_run(x, count, centre, (float)count);
    double mean = 0, mean_square = 0;
    for (i64 first = 0; first < count; first += RUN) {
        deviations run = of_one_run(x + first, least(RUN, count - first), centre, (float)count);
        mean += run.mean, mean_square += run.mean_square;
    }
    return (deviations){(float)mean, (float)mean_square};
}

void normalize(float *y, const float *x, i64 count, bool centres, float eps, const float *gain,
               const float *bias) {
    /* Measured from the first value, the mean of a constant row is exact. It is rough if that
       value is an outlier or the row is far from zero, so the second pass finds the rest. */
    const float centre = centres ? x[0] + deviations_from(x, count, x[0]).mean : 0;
    const deviations found = deviations_from(x, count, centre);
    const float rest = centres ? found.mean : 0, variance = found.mean_square - rest * rest;
    const float scale = 1 / __builtin_sqrtf((variance < 0 ? 0 : variance) + eps);
    const float shift = centres ? rest * scale : 0;
    for (i64 i = 0; i < count; i += LANES) {
        vec value = (load_some(x + i, count - i) - centre) * scale - shift;
        if (gain) value *= load_some(gain + i, count - i);
        if (bias) value += load_some(bias + i, count - i);
        store_some(y + i, value, count - i);
    }
}
