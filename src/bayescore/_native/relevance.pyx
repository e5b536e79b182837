"""Sequential maximisation of a sparse linear model's evidence (Tipping and Faul, 2003).

Each weight has its own prior variance, which is 0 while its basis function is out of the model.
With B the weighted Gram matrix of a pool of basis functions and Σ the posterior covariance of
those that are in, the *table* is B swept on these:

    in, in: -Σ        in, out: Σ B        out, out: B - B Σ B

The *score* is the posterior mean of a weight that is in, and the log evidence's slope in one that
is out. Adding, deleting and re-estimating are each a rank-one update of the two. A step needs only
one row and the diagonal, so updates wait, and reach the table as one matrix product.
"""

import numpy as np

from libc.string cimport memcpy, memset
from scipy.linalg.cython_blas cimport dgemm, dgemv

from bayescore._native.layout cimport require
from bayescore._native.simd cimport LANES, vec, vload, vlog, vmax, vmin, vsplat, vstore, vwhere_less

cdef enum:
    WAITING = 32

cdef enum Row:
    VARIANCE, LEAST, FLOOR, DIAGONAL, SCORE, PROPOSAL, GAIN, ROWS

cdef struct Pool:
    int size
    int stride  # of the state's rows, which are padded to whole vectors
    int n_waiting
    double* state
    double* table
    double* left  # the table is short of left' right
    double* right


cdef inline double* _row(Pool* pool, Row row) noexcept nogil:
    return pool.state + <Py_ssize_t>row * pool.stride


cdef inline void _propose_lanes(Pool* pool, Py_ssize_t j) noexcept nogil:
    """Each weight's best prior variance given the others', and twice what it would gain."""
    cdef vec zero = vsplat(0.0), one = vsplat(1.0), tiny = vsplat(1e-300)
    cdef vec variance = vload(_row(pool, VARIANCE) + j), score = vload(_row(pool, SCORE) + j)
    cdef vec diagonal = vload(_row(pool, DIAGONAL) + j), floor = vload(_row(pool, FLOOR) + j)
    cdef vec inverse = one / vwhere_less(zero, variance, variance, vmax(diagonal, tiny))
    cdef vec signal = score * score * inverse
    # Out: the signal is q² / s, and the best variance (q² - s) / s².
    cdef vec excess = vwhere_less(floor, diagonal, vmax(signal - one, zero), zero)
    # In: with a = Σ / variance, these forms never subtract two large evidences.
    cdef vec a = vmin(vmax((zero - diagonal) * inverse, tiny), vsplat(1 - 1e-12))
    cdef vec ratio = vmax(
        (signal - a * (one - a)) / ((one - a) * (one - a)), vload(_row(pool, LEAST) + j) * inverse
    )
    cdef vec blend = ratio * (one - a) + a
    cdef vec gain = vwhere_less(zero, variance, (ratio - one) * signal / blend, excess)
    gain = gain - vlog(vwhere_less(zero, variance, blend, excess + one))
    variance = vwhere_less(zero, variance, ratio * variance, excess * inverse)
    vstore(_row(pool, PROPOSAL) + j, variance)
    vstore(_row(pool, GAIN) + j, gain)


cdef Py_ssize_t _choose(Pool* pool, double tolerance) noexcept nogil:
    """The best deletion, or else the best step that gains the tolerance, or else -1."""
    cdef const double* gain = _row(pool, GAIN)
    cdef const double* proposal = _row(pool, PROPOSAL)
    cdef Py_ssize_t j, best = -1, deletion = -1
    cdef double most = 2 * tolerance, most_deleted = 0.0
    for j in range(pool.stride // LANES):
        _propose_lanes(pool, j * LANES)
    for j in range(pool.size):
        if gain[j] > most:
            best, most = j, gain[j]
        if (proposal[j] == 0) & (gain[j] > most_deleted):
            deletion, most_deleted = j, gain[j]
    return best if deletion < 0 else deletion


cdef void _flush(Pool* pool) noexcept nogil:
    cdef double one = 1.0
    # table += left' right, which is symmetric
    dgemm("N", "T", &pool.size, &pool.size, &pool.n_waiting, &one, pool.left, &pool.size,
          pool.right, &pool.size, &one, pool.table, &pool.size)
    pool.n_waiting = 0


cdef void _step(Pool* pool, Py_ssize_t j) noexcept nogil:
    """Give weight j its proposed variance."""
    cdef Py_ssize_t size = pool.size, i
    cdef double* diagonal = _row(pool, DIAGONAL)
    cdef double* score = _row(pool, SCORE)
    cdef double* row = pool.left + pool.n_waiting * size
    cdef double* scaled = pool.right + pool.n_waiting * size
    cdef double old = _row(pool, VARIANCE)[j], new = _row(pool, PROPOSAL)[j]
    cdef double pivot = diagonal[j], innovation = score[j], one = 1.0, factor
    cdef int unit = 1
    memcpy(row, pool.table + j * size, size * sizeof(double))
    # row += left' right[:, j]
    dgemv("N", &pool.size, &pool.n_waiting, &one, pool.left, &pool.size, pool.right + j,
          &pool.size, &one, row, &unit)
    if old > 0 and new > 0:
        row[j] = pivot
        factor = (old - new) / (old * new - (old - new) * pivot)
    else:
        # A sweep replaces row and column j: clear them, and let the update write them anew.
        memset(pool.table + j * size, 0, size * sizeof(double))
        for i in range(size):
            pool.table[i * size + j] = 0.0
        for i in range(pool.n_waiting):
            pool.left[i * size + j] = pool.right[i * size + j] = 0.0
        score[j] = 0.0
        if new > 0:
            row[j], diagonal[j], factor = -1.0, 0.0, -new / (1 + new * pivot)
        else:
            row[j], diagonal[j], factor = 1.0, -1 / old, -1 / pivot
    for i in range(size):
        scaled[i] = factor * row[i]
        diagonal[i] += scaled[i] * row[i]
        score[i] += scaled[i] * innovation
    _row(pool, VARIANCE)[j] = new
    pool.n_waiting += 1


cdef _state(Pool* pool, variance, least, floor, diagonal, score):
    """Point the pool at a new state, which the caller must keep alive."""
    require(0 < len(variance) < 2**30, "the pool is empty or too large")
    pool.size = len(variance)
    pool.stride = (pool.size + LANES - 1) // LANES * LANES
    array = np.zeros((ROWS, pool.stride))
    for row, values in enumerate([variance, least, floor, diagonal, score]):
        array[row, :pool.size] = values
    cdef double[:, ::1] state = array
    pool.state = &state[0, 0]
    return array


def propose(variance, least, floor, diagonal, score):
    """Return each weight's best prior variance given the others', and the nats that it gains.

    No variance falls below ``least``. A basis function stays out unless its entry in the table's
    diagonal is above ``floor``.
    """
    cdef Pool pool
    state = _state(&pool, variance, least, floor, diagonal, score)
    with nogil:
        _choose(&pool, 0.0)
    return state[PROPOSAL, :pool.size], state[GAIN, :pool.size] / 2


def ascend(variance, least, floor, double[:, ::1] table, score, double tolerance, int max_steps):
    """Take the best step while it gains ``tolerance`` nats. Return the variances and the steps.

    The table is used up. The other arguments are as for :func:`propose`.
    """
    cdef Pool pool
    cdef Py_ssize_t chosen
    cdef int n_steps = 0
    require(table.shape[0] == table.shape[1] == len(variance), "the table must match the pool")
    state = _state(&pool, variance, least, floor, np.diagonal(table), score)
    cdef double[:, :, ::1] waiting = np.empty((2, WAITING, pool.size))
    pool.table, pool.left, pool.right = &table[0, 0], &waiting[0, 0, 0], &waiting[1, 0, 0]
    pool.n_waiting = 0
    with nogil:
        while n_steps < max_steps:
            chosen = _choose(&pool, tolerance)
            if chosen < 0:
                break
            if pool.n_waiting == WAITING:
                _flush(&pool)
            _step(&pool, chosen)
            n_steps += 1
    return state[VARIANCE, :pool.size], n_steps
