/* Elementary functions of vectors, within a few units of the last place. A NaN stays a NaN. */
#pragma once

#include "arithmetic/vector.h"

/* Adding this rounds to a whole number n, and leaves n + 127 in the lowest bits. */
#define ROUNDER (0x1.8p23f + 127)
#define LN2_HIGH 0.693359375f /* short, so that n times it is exact */
#define LN2_LOW -2.12194440e-4f

/* exp(x) is `power * (1 + rest)`. The power is 0 for x near -88, and infinite near 89. */
typedef struct {
    vec power, rest;
} exponential;

INLINE exponential split_exp(vec x, float extra_power) {
    vec rounded = x * 1.44269504f + ROUNDER, n = rounded - ROUNDER;
    vec r = x - n * LN2_HIGH - n * LN2_LOW;
    vec series =
        (((r * 1.39336e-3f + 8.36315e-3f) * r + 4.166646e-2f) * r + 0.16666576f) * r + 0.5f;
    return (exponential){(vec)((bits)(rounded + extra_power) << 23), series * (r * r) + r};
}

/* For x <= 0. It gives 0 in place of subnormal numbers, which are slow on many processors. */
INLINE vec exp_of_negative(vec x) {
    exponential e = split_exp(at_least(x, splat(-88)), 0);
    return e.power * (e.rest + 1);
}

/* For the denominator of a gate, where it does no harm to overflow a little early. */
INLINE vec one_plus_exp(vec x) {
    exponential e = split_exp(clamp(x, -80, 89), 0);
    return e.power * (e.rest + 1) + 1;
}

/* Over the whole range of floats. The last factor does the overflow or the gradual underflow. */
INLINE vec full_exp(vec x) {
    x = clamp(x, -110, 90);
    mask negative = x < 0;
    exponential small = split_exp(x, 64), large = split_exp(x, -64);
    vec scaled = choose(negative, small.power, large.power) * (small.rest + 1);
    return scaled * choose(negative, splat(0x1p-64f), splat(0x1p64f));
}

/* exp(x) - 1, for x up to 80. */
INLINE vec exp_minus_one(vec x) {
    exponential e = split_exp(clamp(x, -80, 80), 0);
    return e.power * e.rest + (e.power - 1);
}

INLINE vec sigmoid(vec x) { return 1 / one_plus_exp(-x); }

INLINE vec hyperbolic_tangent(vec x) {
    vec e = exp_minus_one(absolute(x) * 2);
    return with_sign_of(e / (e + 2), x);
}

/* The u for which the normal distribution function of x is sigmoid(2u), within 1e-7. This is the
   fit that the NumPy layers use. */
INLINE vec normal_half_logit(vec x) {
    vec s = x * x;
    vec high = ((s * 1.80936412e-09f - 1.33646905e-07f) * s + 3.9731138e-06f) * s - 5.52779459e-05f;
    return (((high * s - 3.29547466e-05f) * s + 0.0363339113f) * s + 0.797884493f) * x;
}

INLINE vec error_function(vec x) { return hyperbolic_tangent(normal_half_logit(x * 1.41421356f)); }
INLINE vec gelu(vec x) { return x / one_plus_exp(normal_half_logit(x) * -2); }
INLINE vec gelu_tanh(vec x) { return x / one_plus_exp((x * x * -0.0713548163f - 1.59576912f) * x); }

/* tanh(log(1 + e)) is n / (n + 2), with n = e * (e + 2). */
INLINE vec mish(vec x) {
    exponential parts = split_exp(clamp(x, -88, 40), 0);
    vec e = parts.power * (parts.rest + 1), n = e * (e + 2);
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
