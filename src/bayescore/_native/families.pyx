"""Log densities and weighted statistics of a block of rows, under many components at once.

Components lie along the lanes of a vector. Parameters come as (components, ...) arrays, and are
laid out here as [vector of components, parameter, lane].
"""

import numpy as np

from libc.string cimport memcpy

from bayescore._native.families_diagonal cimport (
    ROWS, _diagonal_block, _diagonal_sums, _has_gaps, _store_some,
)
from bayescore._native.layout cimport require
from bayescore._native.simd cimport LANES, vaccumulate, vec, vload, vsplat, vstore

cdef extern from *:
    # The flags and counts that callers give as constants must reach the loops.
    """
    #ifdef __GNUC__
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline))
    #endif
    """

cdef enum:
    FEW = 6  # sums that stay in registers
    CHUNK = 64  # rows that stay in the first cache while each vector of components visits them


cdef double[:, :, ::1] _in_lanes(const double[:, ::1] values):
    cdef Py_ssize_t k, j
    cdef double[:, :, ::1] out = np.zeros(
        ((values.shape[0] + LANES - 1) // LANES, values.shape[1], LANES)
    )
    for k in range(values.shape[0]):
        for j in range(values.shape[1]):
            out[k // LANES, j, k % LANES] = values[k, j]
    return out


cdef object _from_lanes(double[:, :, ::1] values, Py_ssize_t components):
    return np.asarray(values).transpose(0, 2, 1).reshape(-1, values.shape[1])[:components]


cdef inline vec _load_some(const double* p, const double* end) noexcept nogil:
    """Lanes past a row's end pick up the next row, and feed only sums that are thrown away."""
    cdef double lanes[LANES]
    if end - p >= LANES:
        return vload(p)
    vstore(lanes, vsplat(0.0))
    memcpy(lanes, p, (end - p) * sizeof(double))
    return vload(lanes)


cdef inline void _full_rows(
    const double* x, Py_ssize_t n_rows, Py_ssize_t columns, const double* p,
    Py_ssize_t components, double* out, const double* end, double* gaps,  # scratch
) noexcept nogil:
    # p has the means, the constant, and the rows of a lower triangle.
    cdef vec sums[ROWS]
    cdef vec z[ROWS]
    cdef const double* entry = p + (columns + 1) * LANES
    cdef Py_ssize_t r, i, j
    for r in range(n_rows):
        sums[r] = vload(p + columns * LANES)
    for i in range(columns):
        for r in range(n_rows):
            vstore(gaps + (i * ROWS + r) * LANES, x[r * columns + i] - vload(p + i * LANES))
            z[r] = vsplat(0.0)
        for j in range(i + 1):
            for r in range(n_rows):
                z[r] = vload(entry) * vload(gaps + (j * ROWS + r) * LANES) + z[r]
            entry += LANES
        for r in range(n_rows):
            sums[r] = sums[r] - z[r] * z[r]
    for r in range(n_rows):
        _store_some(out + r * components, sums[r], end)


cdef class Quadratic:
    """Log densities of the form constant - |scale (x - mean)|², for each component.

    A row of ``parameters`` has a component's means. If ``full``, its constant and the rows of a
    lower triangular scale follow. If not, each column's scale and constant follow, and then the
    sum of those constants; a NaN in x then leaves out its column.
    """

    cdef double[:, :, ::1] parameters
    cdef readonly object lanes  # the same, as an array
    cdef Py_ssize_t components, columns
    cdef bint full

    def __cinit__(self, const double[:, ::1] parameters not None, Py_ssize_t columns, bint full):
        cdef Py_ssize_t rest = columns * (columns + 1) // 2 if full else 2 * columns
        require(
            0 < columns < parameters.shape[1] == columns + 1 + rest and parameters.shape[0] > 0,
            "the parameters do not match the columns",
        )
        self.parameters, self.components = _in_lanes(parameters), parameters.shape[0]
        self.columns, self.full, self.lanes = columns, full, self.parameters.base

    def fill(self, const double[:, ::1] x not None, double[:, ::1] out not None):
        cdef Py_ssize_t n = x.shape[0], columns = self.columns, components = self.components
        require(
            x.shape[1] == columns and out.shape[0] == n and out.shape[1] == components,
            "x and out must match the parameters",
        )
        cdef double[::1] scratch = np.empty(columns * ROWS * LANES)
        cdef const double* end = &out[0, 0] + n * components
        cdef const double* p
        cdef Py_ssize_t vectors = self.parameters.shape[0], first = 0, stop, t, q
        with nogil:
            while first < n:
                stop = min(first + CHUNK, n)
                if self.full:
                    # The last vector goes first, so that the others overwrite what it spills.
                    for q in range(vectors - 1, -1, -1):
                        p, t = &self.parameters[q, 0, 0], first
                        while t + ROWS <= stop:
                            _full_rows(&x[t, 0], ROWS, columns, p, components, &out[t, q * LANES],
                                       end, &scratch[0])
                            t += ROWS
                        for t in range(t, stop):
                            _full_rows(&x[t, 0], 1, columns, p, components, &out[t, q * LANES],
                                       end, &scratch[0])
                else:
                    _diagonal_block(&x[first, 0], stop - first, columns, &self.parameters[0, 0, 0],
                                    vectors, components, &out[first, 0], end)
                first = stop


cdef inline void _product_sums(
    const double* x, const double* weights, Py_ssize_t n_rows, const double* centres, double* sums,
    Py_ssize_t columns, double* scratch,
) noexcept nogil:
    # Sums of w, w g[i] and w g[i] g[j], for j up to i. Rows are padded to a multiple of ROWS.
    cdef double* moved = scratch
    cdef double* gaps = scratch + CHUNK * LANES
    cdef Py_ssize_t padded = (n_rows + ROWS - 1) // ROWS * ROWS, t, r, i, j
    cdef vec parts[ROWS]
    cdef vec count = vsplat(0.0), first, gap
    for t in range(n_rows):
        count = count + vload(weights + t * LANES)
    for i in range(columns):
        first = vsplat(0.0)
        for t in range(padded):
            gap = x[t * columns + i] - vload(centres + i * LANES) if t < n_rows else vsplat(0.0)
            vstore(gaps + (i * CHUNK + t) * LANES, gap)
            vstore(moved + t * LANES, gap * vload(weights + min(t, n_rows - 1) * LANES))
            first = first + vload(moved + t * LANES)
        vaccumulate(sums + i * LANES, count)
        vaccumulate(sums + (columns + i) * LANES, first)
        for j in range(i + 1):
            for r in range(ROWS):
                parts[r] = vsplat(0.0)
            for t in range(padded // ROWS):
                for r in range(ROWS):
                    gap = vload(gaps + (j * CHUNK + t * ROWS + r) * LANES)
                    parts[r] = vload(moved + (t * ROWS + r) * LANES) * gap + parts[r]
            gap = (parts[0] + parts[1]) + (parts[2] + parts[3])
            vaccumulate(sums + ((2 + i) * columns + j) * LANES, gap)
            if j < i:
                vaccumulate(sums + ((2 + j) * columns + i) * LANES, gap)


def moments(
    const double[:, ::1] x not None, const double[:, ::1] weights not None,
    const double[:, ::1] centres not None, bint full,
):
    """For each component, sums over rows of w, w g and w g², where g = x - centre.

    The result has shape (components, 3, columns), and leaves out cells that are NaN. If ``full``,
    there must be none, and the rows of the sum of w g gᵀ stand in place of the squares.
    """
    cdef Py_ssize_t n = x.shape[0], columns = x.shape[1], components = centres.shape[0]
    require(
        weights.shape[0] == n and 0 < components == weights.shape[1]
        and 0 < columns == centres.shape[1],
        "x, weights and centres must match",
    )
    cdef double[:, :, ::1] means = _in_lanes(centres)
    cdef double[:, :, ::1] sums = np.zeros(
        (means.shape[0], (2 + (columns if full else 1)) * columns, LANES)
    )
    cdef double[::1] scratch = np.empty((columns + 1) * CHUNK * LANES if full else 1)
    cdef const double* end = &weights[0, 0] + n * components
    cdef double w[CHUNK * LANES]
    cdef Py_ssize_t first = 0, size, t, q
    cdef bint gaps
    with nogil:
        while first < n:
            size = min(CHUNK, n - first)
            gaps = not full and _has_gaps(&x[first, 0], size * columns)
            for q in range(means.shape[0]):
                for t in range(size):
                    vstore(w + t * LANES, _load_some(&weights[first + t, q * LANES], end))
                if full:
                    _product_sums(&x[first, 0], w, size, &means[q, 0, 0], &sums[q, 0, 0], columns,
                                  &scratch[0])
                else:
                    _diagonal_sums(&x[first, 0], w, LANES, size, columns, gaps, &means[q, 0, 0],
                                   &sums[q, 0, 0])
            first += size
    return _from_lanes(sums, components).reshape(components, -1, columns)


cdef inline void _tally_few(
    const Py_ssize_t* index, const double* weights, Py_ssize_t n, Py_ssize_t components,
    const double* end, double* sums,
) noexcept nogil:
    # Sums in memory would wait on each other, so each row is added to all, times one or zero.
    cdef double ones[2 * FEW]
    cdef vec parts[FEW]
    cdef vec row
    cdef Py_ssize_t t, k
    for k in range(FEW):
        ones[k], ones[FEW + k], parts[k] = 0.0, k == 0, vsplat(0.0)
    for t in range(n):
        row = _load_some(weights + t * components, end)
        for k in range(FEW):
            parts[k] = row * ones[FEW + k - index[t]] + parts[k]
    for k in range(FEW):
        vstore(sums + k * LANES, parts[k])


def tally(
    const Py_ssize_t[::1] index not None, const double[:, ::1] weights not None, Py_ssize_t kinds,
):
    """The sum of the rows of ``weights`` that have each index, with shape (kinds, components)."""
    cdef Py_ssize_t n = index.shape[0], components = weights.shape[1], outside = 0, t, q
    require(weights.shape[0] == n and components > 0 and kinds > 0, "one row an index is needed")
    cdef Py_ssize_t vectors = (components + LANES - 1) // LANES
    result = np.zeros((max(kinds, FEW), vectors * LANES))
    cdef double[:, ::1] sums = result
    cdef const double* end = &weights[0, 0] + n * components
    with nogil:
        for t in range(n):
            outside |= index[t] | (kinds - 1 - index[t])
        if outside >= 0 and vectors == 1 and kinds <= FEW:
            _tally_few(&index[0], &weights[0, 0], n, components, end, &sums[0, 0])
        elif outside >= 0:
            for t in range(n):
                for q in range(vectors):
                    vaccumulate(&sums[index[t], q * LANES], _load_some(&weights[t, q * LANES], end))
    require(outside >= 0, "an index is out of range")
    return result[:kinds, :components]
