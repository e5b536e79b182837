# Where a pass finds its rows, and the statistics of those rows that it adds up.

from bayescore._native.families_diagonal cimport _diagonal_sums, _has_gaps
from bayescore._native.simd cimport LANES, vaccumulate, vload

cdef enum:
    TALLIES = 4  # narrow rows take turns at these, as each sum in memory waits on the last

# Row t's log likelihoods are table[t], or table[index[t]], or those of the Gaussians at table[t].
cdef struct Source:
    const double* table
    Py_ssize_t columns
    const Py_ssize_t* index
    Py_ssize_t kinds  # the table's rows
    const double* gaussians


cdef inline Source _later(Source source, Py_ssize_t rows) noexcept nogil:
    if source.index:
        source.index += rows
    else:
        source.table += rows * source.columns
    return source


cdef inline void _add_statistics(
    Source source, const double* weights, Py_ssize_t count, Py_ssize_t states, Py_ssize_t width,
    double* sums,
) noexcept nogil:
    cdef Py_ssize_t columns = source.columns, t, q
    cdef bint gaps
    if source.gaussians:
        gaps = _has_gaps(source.table, count * columns)
        for q in range((states + LANES - 1) // LANES):
            _diagonal_sums(source.table, weights + q * LANES, width, count, columns, gaps,
                           source.gaussians + q * (3 * columns + 1) * LANES,
                           sums + q * 3 * columns * LANES)
    elif width == LANES:
        for t in range(count):
            vaccumulate(sums + ((t & (TALLIES - 1)) * source.kinds + source.index[t]) * LANES,
                        vload(weights + t * LANES))
    else:
        for t in range(count):
            for q in range(width // LANES):
                vaccumulate(sums + source.index[t] * width + q * LANES,
                            vload(weights + t * width + q * LANES))
