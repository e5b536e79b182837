"""Rank-one changes to a lower Cholesky factor, in place and in O(d²).

Both sweeps take the rotations to a few rows at a time: memory is read in order, and the rows'
independent chains of multiply-adds overlap.
"""

import numpy as np

from libc.math cimport hypot, sqrt

from bayescore._native.layout cimport require, row_stride

cdef enum:
    BAND = 4


cdef inline void _rotate(double* entry, double* carry, double cosine, double sine) noexcept nogil:
    cdef double old = entry[0]
    entry[0] = cosine * old + sine * carry[0]
    carry[0] = cosine * carry[0] - sine * old


cdef void _update(
    double* factor, Py_ssize_t stride, Py_ssize_t size, const double* vector,
    double* cosine, double* sine,  # scratch
) noexcept nogil:
    # Rotation j mixes column j of [L v] with the last so as to zero v[j].
    cdef Py_ssize_t top = 0, shared, i, j
    cdef double carry[BAND]
    cdef double* row
    cdef double radius
    while top < size:
        for i in range(min(BAND, size - top)):
            carry[i] = vector[top + i]
        shared = top if top + BAND <= size else 0
        for j in range(shared):
            for i in range(BAND):
                _rotate(factor + (top + i) * stride + j, carry + i, cosine[j], sine[j])
        for i in range(min(BAND, size - top)):
            row = factor + (top + i) * stride
            for j in range(shared, top + i):
                _rotate(row + j, carry + i, cosine[j], sine[j])
            j = top + i
            radius = hypot(row[j], carry[i])
            cosine[j] = row[j] / radius
            sine[j] = carry[i] / radius
            row[j] = radius
        top += BAND


cdef bint _downdate(
    double* factor, Py_ssize_t stride, Py_ssize_t size, const double* solved,
    double* cosine, double* sine,  # scratch
) noexcept nogil:
    # With L p = v, the result is definite just when |p| < 1, which is known before any write.
    # The rotations that fold p into sqrt(1 - |p|²) then turn [L 0] into [L_new v].
    cdef Py_ssize_t top = 0, shared, i, j
    cdef double carry[BAND]
    cdef double* row
    cdef double rest = 1.0, radius
    for j in range(size):
        rest -= solved[j] * solved[j]
    # A remainder as small as the rounding of the sum is a singular matrix.
    if not rest > 2.3e-16 * (size + 1):
        return False
    rest = sqrt(rest)
    for j in range(size - 1, -1, -1):
        radius = hypot(rest, solved[j])
        cosine[j] = rest / radius
        sine[j] = -solved[j] / radius
        rest = radius
    while top < size:
        shared = top if top + BAND <= size else 0
        for i in range(min(BAND, size - top)):
            row = factor + (top + i) * stride
            carry[i] = 0.0
            for j in range(top + i, shared - 1, -1):
                _rotate(row + j, carry + i, cosine[j], sine[j])
        for j in range(shared - 1, -1, -1):
            for i in range(BAND):
                _rotate(factor + (top + i) * stride + j, carry + i, cosine[j], sine[j])
        top += BAND
    return True


cdef double[:, ::1] _scratch(const double[:, :] factor, const double[::1] vector):
    require(
        factor.shape[0] == factor.shape[1] == vector.shape[0],
        "the factor must be square and as long as the vector",
    )
    return np.empty((2, vector.shape[0] + 1))


def update(double[:, :] factor, const double[::1] vector):
    """Make ``factor`` the factor of L L' + v v'."""
    cdef Py_ssize_t stride = row_stride(factor)
    cdef double[:, ::1] scratch = _scratch(factor, vector)
    with nogil:
        _update(&factor[0, 0], stride, vector.shape[0], &vector[0], &scratch[0, 0], &scratch[1, 0])


def downdate(double[:, :] factor, const double[::1] solved):
    """Make ``factor`` the factor of L L' - v v', given the solution of L p = v.

    Return False, with the factor untouched, if the result is not positive definite.
    """
    cdef Py_ssize_t stride = row_stride(factor)
    cdef double[:, ::1] scratch = _scratch(factor, solved)
    cdef bint definite
    with nogil:
        definite = _downdate(
            &factor[0, 0], stride, solved.shape[0], &solved[0], &scratch[0, 0], &scratch[1, 0]
        )
    return definite
