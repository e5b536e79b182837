"""Processor detection, compiled for the baseline alone."""

cdef extern from *:
    """
    #ifdef BAYESCORE_HAS_AVX2
    #define RUNS_AVX2 (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    #else
    #define RUNS_AVX2 0
    #endif
    """
    bint RUNS_AVX2


def runs_avx2():
    """Whether the AVX2 build was compiled and this processor can run it."""
    return RUNS_AVX2
