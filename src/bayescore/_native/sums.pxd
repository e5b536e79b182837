# Sums of numbers, of products, and of numbers that are kept as logarithms.

from libc.math cimport INFINITY, exp, fabs, log, log1p

from bayescore._native.simd cimport LANES, vec, vload, vsplat, vsum


cdef inline double sum_all(const double* x, Py_ssize_t n) noexcept nogil:
    cdef vec first = vsplat(0.0), second = first
    cdef Py_ssize_t i = 0
    cdef double rest = 0.0
    while i + 2 * LANES <= n:
        first, second, i = first + vload(x + i), second + vload(x + i + LANES), i + 2 * LANES
    for i in range(i, n):
        rest += x[i]
    return vsum(first + second) + rest


cdef inline double dot(const double* x, const double* y, Py_ssize_t n) noexcept nogil:
    cdef vec sums = vsplat(0.0)
    cdef Py_ssize_t i = 0
    cdef double rest = 0.0
    while i + LANES <= n:
        sums, i = vload(x + i) * vload(y + i) + sums, i + LANES
    for i in range(i, n):
        rest += x[i] * y[i]
    return vsum(sums) + rest


cdef inline double log_add(double a, double b) noexcept nogil:
    """At most one of the two may be -inf."""
    return max(a, b) + log1p(exp(-fabs(a - b)))


cdef inline double log_sum(const double* x, Py_ssize_t n) noexcept nogil:
    cdef double top = -INFINITY, total = 0
    cdef Py_ssize_t k
    for k in range(n):
        top = max(top, x[k])
    if top == -INFINITY:
        return top
    for k in range(n):
        total += exp(x[k] - top)
    return top + log(total)
