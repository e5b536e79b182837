/* Primitives that only the passes over a chain need. */
#ifndef BAYESCORE_CHAIN_H
#define BAYESCORE_CHAIN_H

#include "simd.h"

PRIMITIVE double vfirst(vec a) { double x; memcpy(&x, &a, sizeof x); return x; }

/* The compiler takes these as they stand. It would otherwise fuse the wrong product of a sum, and
 * turn loads of single lanes into shuffles, which compete with the arithmetic. */
PRIMITIVE vec vsettled(vec a) {
#if LANES == 4
    __asm__("" : "+x"(a));
#endif
    return a;
}

PRIMITIVE void vspill(double *p, vec a) {
    vstore(p, a);
#if LANES == 4
    __asm__("" : "+m"(*(double(*)[LANES])p));
#endif
}

/* Lane j takes lane j ^ k. */
PRIMITIVE vec vswap(vec a, int k) {
#if LANES == 4
    if (k & 2) a = vsettled(_mm256_permute2f128_pd(a, a, 1));
    return k & 1 ? (vec)_mm256_permute_pd(a, 5) : a;
#elif LANES == 2
    return k & 1 ? (vec){a[1], a[0]} : a;
#else
    return a;
#endif
}

/* Ask for the memory that lies some bytes on, which need not exist. */
PRIMITIVE void prefetch(const void *p, ptrdiff_t bytes) {
#ifdef __GNUC__
    __builtin_prefetch((const void *)((uintptr_t)p + bytes));
#endif
}

/* The place of the lowest bit that is set. One must be. */
PRIMITIVE int lowest_bit(unsigned int set) {
#ifdef __GNUC__
    return __builtin_ctz(set);
#else
    int place = 0;
    while (!(set >> place & 1)) place++;
    return place;
#endif
}

/* Bits j and 4 + j of the index are a state. Byte j of the entry is 8 times that state, so that a
 * step back along a path waits on one shift. */
#define SOURCE(p, j) (((p) >> (j) & 1u) << 3 | ((p) >> (j) & 16u)) << 8 * (j)
#define SOURCES_1(p) SOURCE(p, 0) | SOURCE(p, 1) | SOURCE(p, 2) | SOURCE(p, 3)
#define SOURCES_4(p) SOURCES_1(p), SOURCES_1(p + 1), SOURCES_1(p + 2), SOURCES_1(p + 3)
#define SOURCES_16(p) SOURCES_4(p), SOURCES_4(p + 4), SOURCES_4(p + 8), SOURCES_4(p + 12)
#define SOURCES_64(p) SOURCES_16(p), SOURCES_16(p + 16), SOURCES_16(p + 32), SOURCES_16(p + 48)
static const uint32_t SOURCES[256] = {
    SOURCES_64(0), SOURCES_64(64), SOURCES_64(128), SOURCES_64(192),
};

#endif
