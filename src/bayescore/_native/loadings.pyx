"""What a factor model does row by row when each row has gaps of its own.

Symmetric matrices are packed as in ``ldl.pxd``.
"""

import numpy as np

from libc.float cimport DBL_MIN

from bayescore._native.layout cimport require
from bayescore._native.ldl cimport below, factorize, invert, substitute
from bayescore._native.simd cimport LANES, vec, vload, vsplat, vstore, vsum

cdef enum:
    TILE = 256  # rows of a table that stay in the cache together


def standardise(
    const double[:, ::1] values, const double[::1] centre, const double[::1] factor,
    double[:, ::1] out,
):
    """out = (values - centre) factor."""
    cdef Py_ssize_t n = values.shape[0], d = values.shape[1], i, j
    require(
        out.shape[0] == n and out.shape[1] == centre.shape[0] == factor.shape[0] == d,
        "the centre, the factor and out must match the values",
    )
    with nogil:
        for i in range(n):
            for j in range(d):
                out[i, j] = (values[i, j] - centre[j]) * factor[j]


def deviations(const double[:, ::1] values, const double[::1] mean, double[:, ::1] out):
    """out = values - mean, with zero for NaN."""
    cdef Py_ssize_t n = values.shape[0], d = values.shape[1], i, j
    cdef double gap
    require(
        out.shape[0] == n and out.shape[1] == mean.shape[0] == d,
        "the mean and out must match the values",
    )
    with nogil:
        for i in range(n):
            for j in range(d):
                gap = values[i, j] - mean[j]
                out[i, j] = gap if gap == gap else 0.0


def blank(const double[:, ::1] values, double[:, ::1] out):
    """Put zero in out wherever values has NaN."""
    cdef Py_ssize_t n = values.shape[0], d = values.shape[1], i, j
    cdef double kept
    require(out.shape[0] == n and out.shape[1] == d, "out must match the values")
    with nogil:
        for i in range(n):
            for j in range(d):
                kept = out[i, j]
                out[i, j] = kept if values[i, j] == values[i, j] else 0.0


def row_squares(const double[:, ::1] values, const double[::1] weights):
    """values² @ weights."""
    cdef Py_ssize_t n = values.shape[0], d = values.shape[1], i, j, strip
    require(weights.shape[0] == d, "each column needs a weight")
    result = np.empty(n)
    cdef double[::1] out = result
    cdef vec total, value
    with nogil:
        for i in range(n):
            total = vsplat(0)
            for strip in range(d // LANES):
                value = vload(&values[i, strip * LANES])
                total += value * vload(&weights[strip * LANES]) * value
            out[i] = vsum(total)
            for j in range(d - d % LANES, d):
                out[i] += values[i, j] * weights[j] * values[i, j]
    return result


def column_squares(const double[:, ::1] values, const double[::1] weights):
    """weights @ values²."""
    cdef Py_ssize_t n = values.shape[0], d = values.shape[1], i, j
    require(weights.shape[0] == n, "each row needs a weight")
    result = np.zeros(d)
    cdef double[::1] out = result
    cdef double weight
    with nogil:
        for i in range(n):
            weight = weights[i]
            for j in range(d):
                out[j] += weight * values[i, j] * values[i, j]
    return result


cdef void _add_up(
    const double* table, Py_ssize_t width, const Py_ssize_t* rows, Py_ssize_t n, double* out,
) noexcept nogil:
    """out = the sum of the table's listed rows."""
    cdef Py_ssize_t first = 0, i, j
    cdef const double* row
    cdef vec a, b, c, d
    if width < 4 * LANES:
        for j in range(width):
            out[j] = 0
            for i in range(n):
                out[j] += table[rows[i] * width + j]
        return
    while first < width:
        first = min(first, width - 4 * LANES)  # the last strip overlaps the one before
        a = b = c = d = vsplat(0)
        for i in range(n):
            row = table + rows[i] * width + first
            a += vload(row)
            b += vload(row + LANES)
            c += vload(row + 2 * LANES)
            d += vload(row + 3 * LANES)
        vstore(out + first, a)
        vstore(out + first + LANES, b)
        vstore(out + first + 2 * LANES, c)
        vstore(out + first + 3 * LANES, d)
        first += 4 * LANES


cdef inline Py_ssize_t _find(
    const unsigned char* flags, Py_ssize_t stride, Py_ssize_t n, bint wanted, Py_ssize_t* out,
) noexcept nogil:
    cdef Py_ssize_t i, found = 0
    for i in range(n):
        out[found] = i
        found += (flags[i * stride] != 0) == wanted
    return found


def observed_sums(
    const unsigned char[:, :] observed, const double[:, ::1] table, Py_ssize_t n_positive,
):
    """observed @ table, for a matrix of zeros and ones.

    Where zeros are few, their rows are taken from the sum of all. The table's first ``n_positive``
    columns are not negative and bound the rest, so they show when that would lose digits.
    """
    cdef Py_ssize_t n = observed.shape[0], d = observed.shape[1], width = table.shape[1]
    require(table.shape[0] == d and 0 <= n_positive <= width, "the table must match the mask")
    result = np.zeros((n, width))
    cdef double[:, ::1] out = result, work = np.empty((2, width))
    cdef double* whole = &work[0, 0]
    cdef double* part = &work[1, 0]
    cdef Py_ssize_t[TILE] rows
    cdef Py_ssize_t tile, first, size, found, i, j, stride = observed.strides[1]
    cdef bint subtract
    with nogil:
        for tile in range((d + TILE - 1) // TILE):
            first = tile * TILE
            size = min(TILE, d - first)
            for i in range(size):
                rows[i] = i
            _add_up(&table[first, 0], width, rows, size, whole)
            for i in range(n):
                found = _find(&observed[i, first], stride, size, False, rows)
                subtract = 2 * found < size
                if subtract:
                    _add_up(&table[first, 0], width, rows, found, part)
                    for j in range(n_positive):
                        subtract &= part[j] <= 0.99 * whole[j]
                if subtract:
                    for j in range(width):
                        out[i, j] += whole[j] - part[j]
                else:
                    found = _find(&observed[i, first], stride, size, True, rows)
                    _add_up(&table[first, 0], width, rows, found, part)
                    for j in range(width):
                        out[i, j] += part[j]
    return result


def outer(const double[:, ::1] vectors):
    """The packed v v' of each row v."""
    cdef Py_ssize_t n = vectors.shape[0], k = vectors.shape[1], row, i, j
    result = np.empty((n, below(k, k)))
    cdef double[:, ::1] out = result
    with nogil:
        for row in range(n):
            for i in range(k):
                out[row, i] = vectors[row, i] * vectors[row, i]
                for j in range(i):
                    out[row, below(k, i) + j] = vectors[row, i] * vectors[row, j]
    return result


def solve(const double[:, :] matrices, const double[:, :] vectors, double least):
    """For each packed A and vector b: A⁻¹ b, the packed A⁻¹, and log det A.

    No eigenvalue of A is below ``least``, so a pivot that rounding puts there is raised.
    """
    cdef Py_ssize_t n = vectors.shape[0], k = vectors.shape[1], size = below(k, k)
    require(matrices.shape[0] == n and matrices.shape[1] == size, "each vector needs its matrix")
    results = np.empty((n, k)), np.empty((n, size)), np.empty(n)
    cdef double[:, ::1] solutions = results[0], inverses = results[1]
    cdef double[::1] log_dets = results[2], work = np.empty((size + 2 * k + 1) * LANES)
    cdef double* a = &work[0]
    cdef double* b = a + size * LANES
    cdef double* scratch = b + k * LANES
    cdef double* log_det = scratch + k * LANES
    cdef Py_ssize_t group, lane, row, i
    with nogil:
        for group in range((n + LANES - 1) // LANES):
            for lane in range(LANES):
                row = min(group * LANES + lane, n - 1)
                for i in range(size):
                    a[i * LANES + lane] = matrices[row, i]
                for i in range(k):
                    b[i * LANES + lane] = vectors[row, i]
            factorize(a, k, NULL, 0, NULL, max(least, DBL_MIN), scratch, log_det)
            substitute(a, k, b)
            invert(a, k, scratch)
            for lane in range(min(LANES, n - group * LANES)):
                row = group * LANES + lane
                log_dets[row] = log_det[lane]
                for i in range(size):
                    inverses[row, i] = a[i * LANES + lane]
                for i in range(k):
                    solutions[row, i] = b[i * LANES + lane]
    return results
