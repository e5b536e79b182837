"""The E step of a mixture: Bayes' rule on a block of log densities."""

import numpy as np

from libc.math cimport INFINITY

from bayescore._native.layout cimport require
from bayescore._native.simd cimport (
    LANES, vaccumulate, vec, vexp_each, vlargest, vload, vlog, vmax, vsplat, vstore, vsum,
)

cdef enum:
    CHUNK = 64  # rows that stay in the first cache
    FLOOR = -600  # a smaller log responsibility is zero, so that no product is subnormal


cdef inline double _lowered(
    const double* logs, const double* offsets, Py_ssize_t n, double* out
) noexcept nogil:
    """Write logs + offsets less their largest, and return that. NaN, from overflow, is -inf."""
    cdef Py_ssize_t whole = n // LANES, k
    cdef vec never = vsplat(-INFINITY), tops = never, v
    for k in range(whole):
        v = vmax(vload(logs + k * LANES) + vload(offsets + k * LANES), never)
        vstore(out + k * LANES, v)
        tops = vmax(v, tops)
    cdef double top = vlargest(tops), value
    for k in range(whole * LANES, n):
        value = logs[k] + offsets[k]
        out[k] = value = value if value > -INFINITY else -INFINITY
        top = max(value, top)
    value = top if top > -INFINITY else 0.0
    for k in range(whole):
        vstore(out + k * LANES, vload(out + k * LANES) - value)
    for k in range(whole * LANES, n):
        out[k] -= value
    return top


cdef inline double _shared_out(
    const double* terms, Py_ssize_t n, double weight, double* out, double* counts
) noexcept nogil:
    """Write ``weight`` in proportion to ``terms``, and return their sum, or 1 if that is 0."""
    cdef Py_ssize_t whole = n // LANES, k
    cdef vec v = vsplat(0.0)
    for k in range(whole):
        v = v + vload(terms + k * LANES)
    cdef double total = vsum(v)
    for k in range(whole * LANES, n):
        total += terms[k]
    total = max(total, 1.0)
    weight /= total
    for k in range(whole):
        v = vload(terms + k * LANES) * weight
        vstore(out + k * LANES, v)
        vaccumulate(counts + k * LANES, v)
    for k in range(whole * LANES, n):
        out[k] = terms[k] * weight
        counts[k] += out[k]
    return total


def normalise(
    double[:, ::1] logs not None, const double[::1] offsets not None, const double[::1] weights=None
):
    """Turn each row of ``logs`` into softmax(row + offsets), times the row's weight, in place.

    Return each row's log sum of exponentials, and the sum of the new rows. A row that is -inf
    throughout becomes zeros.
    """
    cdef Py_ssize_t n = logs.shape[0], width = logs.shape[1], first = 0, size, t, j
    cdef bint weighted = weights is not None
    require(
        0 < width == offsets.shape[0] and (not weighted or weights.shape[0] == n),
        "logs, offsets and weights must match",
    )
    cdef Py_ssize_t step = max(1, min(<Py_ssize_t>CHUNK, 1024 // width))
    densities, counts = np.empty(n), np.zeros(width)
    cdef double[::1] tops = densities, sums = counts, terms = np.zeros(step * width + 4 * LANES)
    cdef double totals[CHUNK + LANES]
    cdef vec four[4]
    with nogil:
        while first < n:
            size = min(step, n - first)
            for t in range(size):
                tops[first + t] = _lowered(
                    &logs[first + t, 0], &offsets[0], width, &terms[t * width]
                )
            for t in range(size * width, size * width + 4 * LANES):
                terms[t] = 0.0
            for t in range((size * width - 1) // (4 * LANES) + 1):
                for j in range(4):
                    four[j] = vload(&terms[(4 * t + j) * LANES])
                vexp_each(four, 4, FLOOR)
                for j in range(4):
                    vstore(&terms[(4 * t + j) * LANES], four[j])
            for t in range(size):
                totals[t] = _shared_out(
                    &terms[t * width], width, weights[first + t] if weighted else 1.0,
                    &logs[first + t, 0], &sums[0],
                )
            vstore(totals + size, vsplat(1.0))
            for t in range((size - 1) // LANES + 1):
                vstore(totals + t * LANES, vlog(vload(totals + t * LANES)))
            for t in range(size):
                tops[first + t] += totals[t]
            first += size
    return densities, counts
