# Small positive definite systems A = L D Lᵀ, one in each lane, so that every number is a `vec`.
#
# A matrix is packed: its diagonal, then what lies below that, row after row. Scratch has room
# for one row.

from bayescore._native.simd cimport LANES, vec, vload, vlog, vmax, vsplat, vstore


cdef inline Py_ssize_t below(Py_ssize_t k, Py_ssize_t i) noexcept nogil:
    """Where row i starts in a packed matrix of order k. At i = k, that is its size."""
    return k + i * (i - 1) // 2


cdef inline vec at(const double* p, Py_ssize_t i) noexcept nogil:
    return vload(p + i * LANES)


cdef inline void put(double* p, Py_ssize_t i, vec value) noexcept nogil:
    vstore(p + i * LANES, value)


cdef inline void factorize(
    double* a, Py_ssize_t k, const double* square, Py_ssize_t width, const Py_ssize_t* picks,
    double least, double* scratch, double* log_det,
) noexcept nogil:
    """Write 1 / D and the unit triangle L to ``a``. ``log_det`` may be NULL.

    A is ``square[picks][:, picks]``, or without ``picks`` what ``a`` holds. A pivot that is under
    ``least``, or is only rounding, is raised.
    """
    cdef Py_ssize_t i, j, m
    cdef double* row = a + k * LANES
    cdef const double* given
    cdef const double* earlier
    cdef vec entry, diagonal, pivot, total = vsplat(0)
    for i in range(k):
        given, earlier = square + picks[i] * width * LANES if picks else row, a + k * LANES
        pivot = diagonal = at(given, picks[i]) if picks else at(a, i)
        for j in range(i):
            entry = at(given, picks[j] if picks else j)
            for m in range(j):
                entry -= at(scratch, m) * at(earlier, m)
            put(scratch, j, entry)  # the row of L D
            put(row, j, entry * at(a, j))
            pivot -= entry * at(row, j)
            earlier += j * LANES
        pivot = vmax(pivot, vmax(diagonal * 1e-15, vsplat(least)))
        put(a, i, vsplat(1) / pivot)
        if log_det != NULL:
            total += vlog(pivot)
        row += i * LANES
    if log_det != NULL:
        vstore(log_det, total)


cdef inline void substitute(const double* a, Py_ssize_t k, double* b) noexcept nogil:
    """Given the factors, replace b by A⁻¹ b."""
    cdef Py_ssize_t i, j
    cdef const double* row = a + k * LANES
    cdef vec entry
    for i in range(k):
        entry = at(b, i)
        for j in range(i):
            entry -= at(row, j) * at(b, j)
        put(b, i, entry)
        row += i * LANES
    for j in range(k - 1, -1, -1):
        entry, row = at(b, j) * at(a, j), a + below(k, k) * LANES
        for i in range(k - 1, j, -1):
            row -= i * LANES
            entry -= at(row, j) * at(b, i)
        put(b, j, entry)


cdef inline void invert(double* a, Py_ssize_t k, double* scratch) noexcept nogil:
    """Replace the factors by A⁻¹ = Mᵀ M / D, where M is the inverse of L."""
    cdef Py_ssize_t i, j, m
    cdef double* row
    cdef const double* other
    cdef vec entry, diagonal
    for i in range(k):
        row = a + below(k, i) * LANES
        for j in range(i):
            entry, other = -at(row, j), a + below(k, j + 1) * LANES
            for m in range(j + 1, i):
                entry -= at(row, m) * at(other, j)
                other += m * LANES
            put(row, j, entry)
    for i in range(k):
        row, diagonal = a + below(k, i) * LANES, at(a, i)
        other = row + i * LANES
        for m in range(i + 1, k):
            put(scratch, m, at(other, i) * at(a, m))
            diagonal += at(scratch, m) * at(other, i)
            other += m * LANES
        for j in range(i):
            entry, other = at(row, j) * at(a, i), row + i * LANES
            for m in range(i + 1, k):
                entry += at(scratch, m) * at(other, j)
                other += m * LANES
            put(row, j, entry)
        put(a, i, diagonal)
