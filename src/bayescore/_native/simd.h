/* Vector primitives. A `vec` holds LANES doubles and takes the usual arithmetic operators.
 * Compilers without GNU vector types get one lane. Loads and stores need no alignment. */
#ifndef BAYESCORE_SIMD_H
#define BAYESCORE_SIMD_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if !defined(__GNUC__) || defined(BAYESCORE_ONE_LANE)
#define LANES 1
#define PRIMITIVE static inline
typedef double vec;
typedef uint64_t bits;
#define MASK(comparison) (-(uint64_t)(comparison))
#else
#ifdef __AVX2__
#define LANES 4
#else
#define LANES 2
#endif
#define PRIMITIVE static inline __attribute__((always_inline))
typedef double vec __attribute__((vector_size(8 * LANES)));
typedef uint64_t bits __attribute__((vector_size(8 * LANES)));
#define MASK(comparison) ((bits)(comparison))
#endif

PRIMITIVE vec vload(const double *p) { vec v; memcpy(&v, p, sizeof v); return v; }
PRIMITIVE void vstore(double *p, vec v) { memcpy(p, &v, sizeof v); }
PRIMITIVE void vaccumulate(double *p, vec v) { vstore(p, vload(p) + v); }
PRIMITIVE vec vsplat(double x) { vec zero = {0}; return x - zero; }
PRIMITIVE bits to_bits(vec v) { bits b; memcpy(&b, &v, sizeof b); return b; }
PRIMITIVE vec from_bits(bits b) { vec v; memcpy(&v, &b, sizeof v); return v; }

/* x < y ? a : b */
PRIMITIVE vec vwhere_less(vec x, vec y, vec a, vec b) {
    bits mask = MASK(x < y);
    return from_bits((to_bits(a) & mask) | (to_bits(b) & ~mask));
}

/* vmax and vmin return b where a is NaN. */
#if LANES == 4
#include <immintrin.h>
PRIMITIVE vec vmax(vec a, vec b) { return _mm256_max_pd(a, b); }
PRIMITIVE vec vmin(vec a, vec b) { return _mm256_min_pd(a, b); }
PRIMITIVE vec vsqrt(vec a) { return _mm256_sqrt_pd(a); }
#else
PRIMITIVE vec vmax(vec a, vec b) { return vwhere_less(b, a, a, b); }
PRIMITIVE vec vmin(vec a, vec b) { return vwhere_less(a, b, a, b); }
PRIMITIVE vec vsqrt(vec a) {
    double lane[LANES];
    vstore(lane, a);
    for (int i = 0; i < LANES; i++) lane[i] = sqrt(lane[i]);
    return vload(lane);
}
#endif

PRIMITIVE vec vabs(vec a) { return from_bits(to_bits(a) & 0x7fffffffffffffffULL); }

PRIMITIVE double vsum(vec a) {
    double lane[LANES];
    vstore(lane, a);
    for (int half = LANES / 2; half; half /= 2)
        for (int i = 0; i < half; i++) lane[i] += lane[i + half];
    return lane[0];
}

PRIMITIVE double vlargest(vec a) {
#if LANES == 4
    __m128d half = _mm_max_pd(_mm256_castpd256_pd128(a), _mm256_extractf128_pd(a, 1));
    return _mm_cvtsd_f64(_mm_max_sd(half, _mm_unpackhi_pd(half, half)));
#else
    double lane[LANES];
    vstore(lane, a);
    return lane[LANES - 1] > lane[0] ? lane[LANES - 1] : lane[0];
#endif
}

/* Lane i in every lane. */
PRIMITIVE vec vlane(vec a, int i) {
#if LANES == 1
    return a;
#elif LANES == 4
    /* On AMD processors these two shuffles are quicker than one across the halves. */
    vec half = i < 2 ? _mm256_permute2f128_pd(a, a, 0x00) : _mm256_permute2f128_pd(a, a, 0x11);
    __asm__("" : "+x"(half));
    return i % 2 ? _mm256_unpackhi_pd(half, half) : _mm256_unpacklo_pd(half, half);
#else
    return vsplat(a[i]);
#endif
}

/* table[index] in each lane, for indices from 0 to under 2^31. */
PRIMITIVE vec vgather(const double *table, vec index) {
#if LANES == 4
    return _mm256_i32gather_pd(table, _mm256_cvttpd_epi32(index), 8);
#elif LANES == 2
    return (vec){table[(int)index[0]], table[(int)index[1]]};
#else
    return table[(int)index];
#endif
}

/* Bit i says whether a < b in lane i. */
#define ALL_LANES ((1 << LANES) - 1)
PRIMITIVE int vless(vec a, vec b) {
#if LANES == 4
    return _mm256_movemask_pd((vec)MASK(a < b));
#elif LANES == 2
    return (a[0] < b[0]) | (a[1] < b[1]) << 1;
#else
    return a < b;
#endif
}

/* Adding 1.5 * 2^52 rounds to an integer and leaves it in the low bits. */
#define ROUNDER 6755399441055744.0
#define LN2_HIGH 6.93147180369123816490e-01
#define LN2_LOW 1.90821492927058770002e-10

/* exp(x) in place for n <= 4 vectors, with x <= 709, and 0 where x < floor. The floor must be at
 * least -708. Each line serves all the vectors, as one alone would mostly wait on itself. */
#define EACH for (int i = 0; i < n; i++)
PRIMITIVE void vexp_each(vec *x, int n, double floor) {
    /* The degree 11 Chebyshev interpolant on |r| <= log(2) / 2, in even and odd halves. */
    static const double terms[5][2] = {
        {2.7620088445409746e-07, 2.510038549551032e-08},
        {2.4801521295954376e-05, 2.7557268459997064e-06},
        {0.0013888888917213717, 0.00019841269863053618},
        {0.04166666666662413, 0.008333333333330062},
        {0.5000000000000001, 0.16666666666666669},
    };
    vec shifted[4], r[4], s[4], even[4], odd[4];
    EACH shifted[i] = x[i] * 1.44269504088896340736 + ROUNDER;
    EACH r[i] = x[i] - (shifted[i] - ROUNDER) * LN2_HIGH;
    EACH r[i] = r[i] - (shifted[i] - ROUNDER) * LN2_LOW;
    EACH s[i] = r[i] * r[i], even[i] = vsplat(terms[0][0]), odd[i] = vsplat(terms[0][1]);
    for (int k = 1; k < 5; k++)
        EACH even[i] = even[i] * s[i] + terms[k][0], odd[i] = odd[i] * s[i] + terms[k][1];
    EACH odd[i] = odd[i] * r[i] + even[i];
    EACH odd[i] = (odd[i] * s[i] + r[i]) + 1.0;
    EACH x[i] = from_bits((to_bits(odd[i]) + (to_bits(shifted[i]) << 52)) & ~MASK(x[i] < floor));
}
#undef EACH

PRIMITIVE vec vexp(vec x, double floor) {
    vexp_each(&x, 1, floor);
    return x;
}

/* exp(x) = above / below for |x| <= 700, with `below` within a fifth of 1. A product of these needs
 * one division, and each takes half the work of vexp. It is Pade's [5/5] form of 2^r, |r| <= 1/2. */
PRIMITIVE void vexp_ratio(vec x, vec *above, vec *below) {
    const double c = 0.69314718055994530942, c2 = c * c, biased = ROUNDER + 1023.0;
    vec twos = x * 1.44269504088896340736, shifted = twos + biased;
    vec r = twos - (shifted - biased), s = r * r;
    vec even = (s * (c2 * c2 / 1008) + c2 / 9) * s + 1.0;
    vec odd = (s * (c2 * c2 * c / 30240) + c2 * c / 72) * s + c / 2;
    *below = even - odd * r;
    *above = (even + odd * r) * from_bits(to_bits(shifted) << 52);
}

/* log(x) for positive, normal, finite x. */
PRIMITIVE vec vlog(vec x) {
    /* x = 2^e m with m in [sqrt(1/2), sqrt(2)), and log m = 2 atanh((m - 1) / (m + 1)). */
    const uint64_t root_half = 0x3fe6a09e667f3bcdULL;
    bits moved = to_bits(x) + (0x3ff0000000000000ULL - root_half);
    vec e = from_bits((moved >> 52) | 0x4330000000000000ULL) - (4503599627370496.0 + 1023.0);
    vec m = from_bits((moved & 0x000fffffffffffffULL) + root_half);
    vec t = (m - 1.0) / (m + 1.0), s = t * t;
    vec p = vsplat(2.0 / 21);
    for (int k = 19; k > 0; k -= 2) p = p * s + 2.0 / k;
    return e * LN2_HIGH + (p * t + e * LN2_LOW);
}

/* log(1 + x) for finite x >= 0. The second term restores what rounding 1 + x lost. */
PRIMITIVE vec vlog1p(vec x) {
    vec u = x + 1.0;
    return vlog(u) + (x - (u - 1.0)) / u;
}

/* x less the nearest integer. The clamp matters only past 2^51, where x has no fraction. */
PRIMITIVE vec vfraction(vec x) {
    return vmin(vmax(x - ((x + ROUNDER) - ROUNDER), vsplat(-0.5)), vsplat(0.5));
}

/* sin(pi x) for |x| <= 1/2, by its Taylor series. */
PRIMITIVE vec vsinpi(vec x) {
    vec t = x * 3.14159265358979323846, s = t * t;
    double term = 1.0 / 51090942171709440000.0; /* 1 / 21! */
    vec p = vsplat(term);
    for (int k = 21; k > 3; k -= 2) {
        term *= -k * (k - 1);
        p = p * s + term;
    }
    return p * s * t + t;
}

#endif
