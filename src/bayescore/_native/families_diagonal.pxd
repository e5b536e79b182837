# Gaussians with diagonal covariances: log densities and moments, for `families` and for `chain`.
#
# A vector of components has these parameters, a vector each: the columns' means, their scales,
# their constants, and the sum of those constants.

from libc.string cimport memcpy

from bayescore._native.simd cimport LANES, vaccumulate, vec, vload, vsplat, vstore

cdef enum:
    ROWS = 4  # rows that share a load of the parameters


cdef inline void _store_some(double* p, vec value, const double* end) noexcept nogil:
    """Lanes past a row's end spill into the next row, which must be written afterwards.

    Without an ``end``, rows are whole vectors.
    """
    cdef double lanes[LANES]
    if not end or end - p >= LANES:
        vstore(p, value)
    else:
        vstore(lanes, value)
        memcpy(p, lanes, (end - p) * sizeof(double))


cdef inline bint _has_gaps(const double* x, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, gaps = 0
    for i in range(count):
        gaps |= -<Py_ssize_t>(x[i] != x[i])
    return gaps != 0


cdef inline void _diagonal_rows(
    const double* x, Py_ssize_t n_rows, Py_ssize_t columns, bint gaps, const double* p,
    Py_ssize_t components, double* out, const double* end,
) noexcept nogil:
    cdef vec sums[ROWS]
    cdef vec mean, scale, z
    cdef Py_ssize_t r, d
    for r in range(n_rows):
        sums[r] = vsplat(0.0) if gaps else vload(p + 3 * columns * LANES)
    for d in range(columns):
        mean, scale = vload(p + d * LANES), vload(p + (columns + d) * LANES)
        for r in range(n_rows):
            z = (x[r * columns + d] - mean) * scale
            if not gaps:
                sums[r] = sums[r] - z * z
            elif x[r * columns + d] == x[r * columns + d]:
                sums[r] = sums[r] + (vload(p + (2 * columns + d) * LANES) - z * z)
    for r in range(n_rows):
        _store_some(out + r * components, sums[r], end)


cdef inline void _diagonal_block(
    const double* x, Py_ssize_t n_rows, Py_ssize_t columns, const double* parameters,
    Py_ssize_t vectors, Py_ssize_t stride, double* out, const double* end,
) noexcept nogil:
    """For rows that are few enough to stay in the first cache. A NaN leaves out its column."""
    cdef Py_ssize_t whole = 0 if _has_gaps(x, n_rows * columns) else n_rows // ROWS, q, t
    cdef const double* p
    # The last vector goes first, so that the others overwrite what it spills.
    for q in range(vectors - 1, -1, -1):
        p = parameters + q * (3 * columns + 1) * LANES
        for t in range(whole):
            _diagonal_rows(x + t * ROWS * columns, ROWS, columns, False, p, stride,
                           out + t * ROWS * stride + q * LANES, end)
        for t in range(whole * ROWS, n_rows):
            _diagonal_rows(x + t * columns, 1, columns, True, p, stride,
                           out + t * stride + q * LANES, end)


cdef inline void _column_sums(
    const double* x, const double* weights, Py_ssize_t stride, Py_ssize_t n_rows,
    Py_ssize_t n_columns, const double* centres, double* sums, Py_ssize_t columns, bint gaps,
) noexcept nogil:
    # Sums of w, w g and w g² for a few columns, where g = x - centre.
    cdef vec count[ROWS]
    cdef vec first[ROWS]
    cdef vec second[ROWS]
    cdef vec w, gap, moved
    cdef Py_ssize_t t, d
    for d in range(n_columns):
        count[d] = first[d] = second[d] = vsplat(0.0)
    for t in range(n_rows):
        w = vload(weights + t * stride)
        if gaps and x[t * columns] != x[t * columns]:
            continue
        count[0] = count[0] + w
        for d in range(n_columns):
            gap = x[t * columns + d] - vload(centres + d * LANES)
            moved = w * gap
            first[d], second[d] = first[d] + moved, moved * gap + second[d]
    for d in range(n_columns):
        vaccumulate(sums + d * LANES, count[0])
        vaccumulate(sums + (columns + d) * LANES, first[d])
        vaccumulate(sums + (2 * columns + d) * LANES, second[d])


cdef inline void _diagonal_sums(
    const double* x, const double* weights, Py_ssize_t stride, Py_ssize_t n_rows,
    Py_ssize_t columns, bint gaps, const double* centres, double* sums,
) noexcept nogil:
    """Add to a vector of components' sums of w, w g and w g², each with a vector a column."""
    cdef Py_ssize_t d = 0
    while not gaps and d + ROWS <= columns:
        _column_sums(x + d, weights, stride, n_rows, ROWS, centres + d * LANES, sums + d * LANES,
                     columns, False)
        d += ROWS
    for d in range(d, columns):
        _column_sums(x + d, weights, stride, n_rows, 1, centres + d * LANES, sums + d * LANES,
                     columns, True)
