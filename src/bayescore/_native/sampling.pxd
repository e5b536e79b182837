# What the samplers share: the log density's entry point, random numbers and the accept rule.

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int64_t

cdef extern from "numpy/random/distributions.h" nogil:
    ctypedef struct bitgen_t:
        pass

    ctypedef struct binomial_t:
        int has_binomial

    double random_standard_uniform(bitgen_t* stream)
    double random_standard_normal(bitgen_t* stream)
    double random_chisquare(bitgen_t* stream, double dof)
    double random_standard_exponential(bitgen_t* stream)
    double random_standard_gamma(bitgen_t* stream, double shape)
    int64_t random_poisson(bitgen_t* stream, double rate)
    int64_t random_binomial(bitgen_t* stream, double chance, int64_t trials, binomial_t* cache)

# A point's PARTS. At inverse temperature beta, its log density is BASE + beta * TEMPERED.
cdef enum:
    BASE = 0  # the log prior and the transform's Jacobian, or else the reference's log density
    TEMPERED = 1
    PLAIN = 2  # the user's own log density
    PARTS = 3

# Evaluates `count` unconstrained points; a gradient may be asked for only if there is one point.
# If `strict`, a NaN is an error. +inf always is.
cdef struct Evaluator:
    int (*evaluate)(
        void* owner, Py_ssize_t count, const double* points, double* parts, double* gradient,
        bint strict,
    ) except -1 nogil
    void* owner
    Py_ssize_t size
    # NULL, or a quick bound that is never below a point's BASE + TEMPERED. It may be NaN.
    double (*ceiling)(void* owner, const double* point) noexcept nogil


cdef inline Evaluator* evaluator_of(density) except NULL:
    return <Evaluator*>PyCapsule_GetPointer(density.capsule, "bayescore.Evaluator")


cdef inline bitgen_t* stream_of(generator) except NULL:
    return <bitgen_t*>PyCapsule_GetPointer(generator.bit_generator.capsule, "BitGenerator")


cdef inline double tempered(const double* parts, double beta) noexcept nogil:
    return parts[BASE] + beta * parts[TEMPERED] if beta else parts[BASE]


cdef inline bint accepts(bitgen_t* stream, double log_ratio) noexcept nogil:
    """True with probability min(1, exp(log_ratio)), and never for NaN."""
    return log_ratio >= 0 or log_ratio > -random_standard_exponential(stream)
