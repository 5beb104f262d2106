/* Elementary functions of vectors, to nearly the precision of float32. A NaN stays a NaN. */
#pragma once

#include "arithmetic/vector.h"

/* Adding this rounds to a whole number n, and leaves n + 127 in the lowest bits. */
#define ROUNDER (0x1.8p23f + 127)
#define LN2_HIGH 0.693359375f /* short, so that n times it is exact */
#define LN2_LOW -2.12194440e-4f
#define LOG2_E 1.44269504f

/* 2^t is `power * rest`. The power is 0 for t near -127, and infinite near 128. */
typedef struct {
    vec power, rest;
} exponential;

INLINE vec power_in(vec rounded) { return (vec)((bits)rounded << 23); }

/* (2^f - 1) / f, for f from -1/2 to 1/2. */
INLINE vec exp2_slope(vec f) {
    vec high = (f * 1.32647461e-3f + 9.67152039e-3f) * f + 5.55073377e-2f;
    return (high * f + 0.24022242f) * f + 0.693146978f;
}

INLINE exponential split_exp2(vec t) {
    vec rounded = t + ROUNDER, f = t - (rounded - ROUNDER);
    return (exponential){power_in(rounded), exp2_slope(f) * f + 1};
}

/* 2^t for t <= 0, with 0 in place of subnormal numbers, which are slow on many processors. */
INLINE vec exp2_of_negative(vec t) {
    exponential e = split_exp2(at_least(t, splat(-127)));
    return e.power * e.rest;
}

/* exp(x) for x <= 0, down to the smallest float. The power wraps, and the sum wraps back. */
INLINE vec exp_with_subnormals(vec x) {
    exponential e = split_exp2(at_least(x * LOG2_E, splat(-160)));
    return (vec)((bits)e.power + (64u << 23)) * e.rest * 0x1p-64f;
}

/* 1 + exp(slope * x), for the denominator of a gate. It may overflow a little early. */
INLINE vec one_plus_exp(vec x, float slope) {
    exponential e = split_exp2(clamp(x * (slope * LOG2_E), -100, 128));
    return e.power * e.rest + 1;
}

/* Over the whole range of floats. The last factor does the overflow or the gradual underflow. */
INLINE vec full_exp(vec x) {
    x = clamp(x, -110, 90);
    vec rounded = x * LOG2_E + ROUNDER, n = rounded - ROUNDER;
    vec f = (x - n * LN2_HIGH - n * LN2_LOW) * LOG2_E;
    vec power = power_in(rounded + choose(x < 0, splat(64), splat(-64)));
    return power * (exp2_slope(f) * f + 1) * choose(x < 0, splat(0x1p-64f), splat(0x1p64f));
}

/* exp(slope * x) - 1 */
INLINE vec exp_minus_one(vec x, float slope) {
    vec t = clamp(x * (slope * LOG2_E), -60, 127);
    vec rounded = t + ROUNDER, f = t - (rounded - ROUNDER), power = power_in(rounded);
    return power * f * exp2_slope(f) + (power - 1);
}

INLINE vec exp_of_negative(vec x) { return exp2_of_negative(x * LOG2_E); }

INLINE vec hyperbolic_tangent(vec x) {
    vec e = exp_minus_one(-absolute(x), 2);
    return with_sign_of(absolute(e) / (e + 2), x);
}

/* tanh of an odd polynomial, within 2e-7. This is the fit that the NumPy layers use. */
INLINE vec error_function(vec x) {
    vec z = x * 1.41421356f, s = z * z;
    vec high = ((s * 1.80936412e-09f - 1.33646905e-07f) * s + 3.9731138e-06f) * s - 5.52779459e-05f;
    vec low = ((high * s - 3.29547466e-05f) * s + 0.0363339113f) * s + 0.797884493f;
    return hyperbolic_tangent(low * z);
}

/* The normal distribution's tail is a polynomial to the power -16, which needs no exponential.
   The coefficients are a minimax fit, which leaves the result within 4e-7. */
INLINE vec gelu(vec x) {
    vec a = absolute(x), p = (a * 1.15002133e-6f - 4.94352229e-6f) * a + 8.78457854e-5f;
    p = (p * a - 2.16391742e-5f) * a + 3.47342437e-3f;
    p = ((p * a + 2.20577366e-2f) * a + 5.20777849e-2f) * a + 1.04427378f;
    UNROLLED for (int i = 0; i < 4; i++) p *= p;
    vec tail = 1 / p;
    return x * choose((mask)x < 0, tail, 1 - tail);
}

INLINE vec gelu_tanh(vec x) { return x / one_plus_exp((x * x * 0.044715f + 1) * x, -1.59576912f); }

/* tanh(log(1 + e)) is n / (n + 2), with n = e * (e + 2). */
INLINE vec mish(vec x) {
    exponential parts = split_exp2(clamp(x * LOG2_E, -127, 60));
    vec e = parts.power * parts.rest, n = e * (e + 2);
    return n / (n + 2) * x;
}

/* log((1 + s) / (1 - s)), for s up to 1/3. */
INLINE vec twice_atanh(vec s) {
    vec q = s * s, high = (q * (2.f / 13) + 2.f / 11) * q + 2.f / 9;
    return ((((high * q + 2.f / 7) * q + 2.f / 5) * q + 2.f / 3) * q + 2) * s;
}

INLINE vec softplus(vec x) {
    vec e = exp_of_negative(-absolute(x));
    return twice_atanh(e / (e + 2)) + at_least(x, splat(0));
}

INLINE vec logarithm(vec x) {
    mask subnormal = x < 0x1p-126f;
    bits pattern = (bits)choose(subnormal, x * 0x1p32f, x);
    /* x is 2^n * m, with m between the roots of 1/2 and of 2. */
    mask n = (mask)(pattern - 0x3f3504f3u) >> 23;
    vec m = (vec)(pattern - ((bits)n << 23));
    vec whole = __builtin_convertvector(n - (subnormal & 32), vec);
    vec y = twice_atanh((m - 1) / (m + 1)) + whole * LN2_LOW + whole * LN2_HIGH;
    y = choose(x == 0, splat(-INFINITE), choose(x == INFINITE, x, y));
    return (vec)((mask)y | ~(x >= 0)); /* all bits set is a NaN */
}

/* Ties go to the even number. From 2^23 on, every float is whole. */
INLINE vec nearest_whole(vec x) {
    vec size = absolute(x);
    return with_sign_of(choose(size < 0x1p23f, size + 0x1p23f - 0x1p23f, size), x);
}

/* How far a number below 2^51 is from the nearest whole one. */
INLINE double fraction(double x) { return x - (x + 0x1.8p52 - 0x1.8p52); }

/* x / (2 pi), less whole turns. These parts of 1 / (2 pi) are so short that no product rounds. */
static inline double turns_of_huge(float x) {
    static const double parts[] = {0x517cc1bp-29,   0xe4e4415p-58,  0x53f84eap-87,
                                   0x1f47d4d3p-116, 0xee06db1p-145, 0x95993c4p-174};
    double turns = x - x;
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        double product = x * parts[i], size = __builtin_fabs(product);
        double whole = size < 0x1p52 ? size + 0x1p52 - 0x1p52 : size;
        turns += product < 0 ? whole - size : size - whole;
    }
    return turns;
}

/* sin(x + 2 pi phase). The angle is reduced to a quarter turn in double precision. */
static inline vec sine(vec x, double phase) {
    double turns[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) turns[i] = x[i] * 0.15915494309189535;
    if (largest_lane(at_least(splat(0), absolute(x))) > 1e6f) {
        ROLLED for (int i = 0; i < LANES; i++) turns[i] = turns_of_huge(x[i]);
    }
    vec angle;
    UNROLLED for (int i = 0; i < LANES; i++) {
        double part = fraction(turns[i] + phase), size = __builtin_fabs(part);
        angle[i] =
            (float)(__builtin_copysign(size > 0.25 ? 0.5 - size : size, part) * 6.283185307179586);
    }
    vec s = angle * angle, high = (s * -2.3889859e-8f + 2.7525562e-6f) * s - 1.9840874e-4f;
    return ((high * s + 8.3333310e-3f) * s - 0.16666667f) * s * angle + angle;
}
