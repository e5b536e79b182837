"""Greedy inclusion of rows in a Gaussian process, by rank-one updates of every marginal.

The posterior covariance is K - F' F, with one row of F for each included point. Including
point i, of noise s, appends f = (K[i] - F[:, i]' F) / p, where p² = variance[i] + s. That
lowers each variance by f², and each residual by f * residual[i] / p.

``state`` has a column for each candidate, and the rows that ``Row`` names.

A class label takes part as its EP site: the target and noise that would give its marginal the
moments that a probit likelihood does. Such a state has the rows of ``SiteRow`` too, and its sites
are matched anew whenever the marginals change.
"""

import numpy as np

from libc.math cimport M_PI, M_SQRT1_2, copysign, erfc, exp, fabs, sqrt
from libc.string cimport memcpy
from scipy.linalg.cython_blas cimport dgemv

from bayescore._native.layout cimport require, row_stride
from bayescore._native.simd cimport LANES, vec, vload, vlog1p, vmax, vsplat, vstore

cdef enum Row:
    RESIDUAL, VARIANCE, NOISE, PRIOR, CEILING, SCORE, ROWS

# LABEL is the row's weight, negative for class 0. P(class 1) is Φ(u / √BLUR).
cdef enum SiteRow:
    TARGET = 6, LABEL, BLUR, SITE_ROWS

cdef extern from *:
    # A score never exceeds its ceiling, which marks repeated inputs and included rows.
    """
    #define REPEATED (-1.0)
    #define INCLUDED (-2.0)
    """
    const double REPEATED, INCLUDED


cdef inline void _score_lanes(
    const double* residual, const double* variance, const double* noise, bint information,
    double* out,
) noexcept nogil:
    cdef vec spread = vmax(vload(variance), vsplat(0.0)), total, share, error
    cdef vec score = spread / vload(noise)
    if information:
        # Twice KL(marginal after inclusion || marginal before).
        total = spread + vload(noise)
        share = spread / total
        error = vload(residual)
        score = vmax(vlog1p(score) - share + share * (error * error / total), vsplat(0.0))
    vstore(out, score)


cdef void _match_sites(double* state, Py_ssize_t stride, Py_ssize_t count) noexcept nogil:
    cdef double* own
    cdef double mean, variance, scale, z, hazard, gap
    cdef Py_ssize_t j
    for j in range(count):
        own = state + j
        mean = own[TARGET * stride] - own[RESIDUAL * stride]
        variance = max(own[VARIANCE * stride], 0.0)
        scale = copysign(sqrt(variance + own[BLUR * stride]), own[LABEL * stride])
        # Past 20 a label says nothing, and its noise would overflow.
        z = min(mean / scale, 20.0)
        if z < -30:  # erfc is about to underflow
            gap = (2 / (z * z) - 1) / z
            hazard = gap - z
        else:
            hazard = sqrt(2 / M_PI) * exp(-z * z / 2) / erfc(-z * M_SQRT1_2)
            gap = hazard + z
        own[RESIDUAL * stride] = scale / gap
        own[TARGET * stride] = mean + scale / gap
        own[NOISE * stride] = max(
            (scale * scale / (hazard * gap) - variance) / fabs(own[LABEL * stride]),
            1e-10 * own[PRIOR * stride],
        )


cdef void _score(
    double* state, Py_ssize_t stride, Py_ssize_t count, bint information, bint labelled,
) noexcept nogil:
    cdef double* score = state + SCORE * stride
    cdef double tail[4][8]
    cdef Py_ssize_t whole = count - count % LANES, group, j, row
    if labelled:
        _match_sites(state, stride, count)
    for group in range(count // LANES):
        j = group * LANES
        _score_lanes(state + RESIDUAL * stride + j, state + VARIANCE * stride + j,
                     state + NOISE * stride + j, information, score + j)
    if whole < count:
        for row in range(3):
            for j in range(LANES):
                tail[row][j] = state[row * stride + min(whole + j, count - 1)]
        _score_lanes(tail[<int>RESIDUAL], tail[<int>VARIANCE], tail[<int>NOISE], information,
                     tail[3])
        memcpy(score + whole, tail[3], (count - whole) * sizeof(double))
    for j in range(count):
        score[j] = min(score[j], state[CEILING * stride + j])


cdef void _absorb(
    double* state, Py_ssize_t stride, Py_ssize_t count, const double* row, double innovation,
) noexcept nogil:
    cdef double* residual = state + RESIDUAL * stride
    cdef double* variance = state + VARIANCE * stride
    cdef Py_ssize_t j
    for j in range(count):
        residual[j] -= row[j] * innovation
        variance[j] -= row[j] * row[j]


cdef void _mark_repeats(
    double* state, Py_ssize_t stride, Py_ssize_t count, const double* covariance, double prior,
) noexcept nogil:
    # Two inputs are the same to the kernel when the prior variance of their difference is 0.
    cdef const double* priors = state + PRIOR * stride
    cdef double* ceiling = state + CEILING * stride
    cdef double limit
    cdef Py_ssize_t j
    for j in range(count):
        limit = REPEATED if (priors[j] + prior) * (0.5 - 1e-13) <= covariance[j] else 1e308
        ceiling[j] = min(ceiling[j], limit)


cdef Py_ssize_t _choose(
    double* state, Py_ssize_t stride, int count, const Py_ssize_t* places, const double* prior,
    const double* posterior, double* rows, int step, int batch, bint information, bint distinct,
    bint labelled, Py_ssize_t* chosen, double* pivots, double* innovations,  # out
) noexcept nogil:
    cdef const double* score = state + SCORE * stride
    cdef double* row
    cdef double one = 1.0, minus_one = -1.0, scale
    cdef int unit = 1
    cdef Py_ssize_t best, j
    while step < batch:
        best = 0
        for j in range(count):
            if score[j] > score[best]:
                best = j
        if places[best] < 0:
            break
        if distinct:
            _mark_repeats(state, stride, count, prior + places[best] * count,
                          state[PRIOR * stride + best])
        row = rows + <Py_ssize_t>step * count
        memcpy(row, posterior + places[best] * count, count * sizeof(double))
        # row -= F' F[:, best], for the rows of this batch
        dgemv("N", &count, &step, &minus_one, rows, &count, rows + best, &count, &one, row, &unit)
        chosen[step] = best
        pivots[step] = sqrt(max(row[best], 0.0) + state[NOISE * stride + best])
        scale = 1.0 / pivots[step]
        innovations[step] = state[RESIDUAL * stride + best] * scale
        for j in range(count):
            row[j] *= scale
        state[CEILING * stride + best] = INCLUDED
        _absorb(state, stride, count, row, innovations[step])
        _score(state, stride, count, information, labelled)
        step += 1
    return step


cdef Py_ssize_t _state_stride(const double[:, :] state, Py_ssize_t count) except -1:
    require(
        (state.shape[0] == ROWS or state.shape[0] == SITE_ROWS) and state.shape[1] == count,
        "the state has the wrong shape",
    )
    return row_stride(state)


def initial_state(residual, prior, noise, bint information, labels=None):
    """The state before any inclusion.

    With ``labels``, the targets are 0 until sites are matched, and ``noise`` is the probit's.
    """
    cdef bint labelled = labels is not None
    array = np.empty((<int>SITE_ROWS if labelled else <int>ROWS, len(residual)))
    array[RESIDUAL], array[NOISE], array[CEILING] = residual, noise, 1e308
    array[VARIANCE] = array[PRIOR] = prior
    if labelled:
        array[TARGET], array[LABEL], array[BLUR] = 0.0, labels, noise
    cdef double[:, ::1] state = array
    with nogil:
        _score(&state[0, 0], state.shape[1], state.shape[1], information, labelled)
    return array


def scores(state):
    """Each candidate's score. It is negative for repeated inputs and included rows."""
    return state[SCORE]


def choose(
    double[:, :] state, const Py_ssize_t[::1] places, const double[:, ::1] prior,
    const double[:, ::1] posterior, double[:, ::1] rows, Py_ssize_t[::1] chosen,
    double[::1] pivots, double[::1] innovations, Py_ssize_t step, bint information, bint distinct,
):
    """Go on with a batch from ``step``, each time with the best candidate of a pool.

    Row ``places[j]`` of ``prior`` and of ``posterior`` is candidate j's covariance with the pool,
    before any inclusion and before this batch. Stop at a candidate whose place is negative, and
    return the step reached. With ``distinct``, a repeat of an included input comes last.
    Each step writes its row of F, its position in the pool, its pivot p and residual / p.
    """
    cdef int count = row_stride(rows)
    cdef Py_ssize_t stride = _state_stride(state, count), batch = rows.shape[0], j
    require(
        rows.shape[1] == places.shape[0] == prior.shape[1] == posterior.shape[1] == count
        and chosen.shape[0] == pivots.shape[0] == innovations.shape[0] == batch
        and 0 <= step <= batch <= count,
        "the pool's arrays do not fit the batch",
    )
    for j in range(count):
        require(places[j] < min(prior.shape[0], posterior.shape[0]), "a place has no row")
    with nogil:
        step = _choose(&state[0, 0], stride, count, &places[0], &prior[0, 0], &posterior[0, 0],
                       &rows[0, 0], step, batch, information, distinct,
                       state.shape[0] == SITE_ROWS, &chosen[0], &pivots[0], &innovations[0])
    return step


def mark_included(state, positions):
    """Keep these candidates from being chosen again."""
    state[CEILING, positions] = state[SCORE, positions] = INCLUDED


def mark_repeats(double[:, :] state, const double[:, :] covariance, const double[::1] priors):
    """Put last each candidate that repeats a new point, given k(new, all) and k(new, new)."""
    cdef Py_ssize_t count = covariance.shape[1], stride = _state_stride(state, count), i
    row_stride(covariance)
    require(priors.shape[0] == covariance.shape[0], "one prior variance a new point is needed")
    with nogil:
        for i in range(priors.shape[0]):
            _mark_repeats(&state[0, 0], stride, count, &covariance[i, 0], priors[i])


def absorb(
    double[:, :] state, const double[:, :] rows, const double[::1] innovations, bint information,
):
    """Bring marginals and scores up to date with new rows of F."""
    cdef Py_ssize_t count = rows.shape[1], stride = _state_stride(state, count), i
    row_stride(rows)
    require(innovations.shape[0] == rows.shape[0], "one innovation a row is needed")
    with nogil:
        for i in range(rows.shape[0]):
            _absorb(&state[0, 0], stride, count, &rows[i, 0], innovations[i])
        _score(&state[0, 0], stride, count, information, state.shape[0] == SITE_ROWS)
