"""Finding how far a log density reaches along each of some directions."""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memcpy

from bayescore._native.layout cimport require
from bayescore._native.sampling cimport PARTS, Evaluator, evaluator_of, tempered

cdef enum:
    MOST_ROUNDS = 40


cdef inline bint _is_beyond(double here, double up, double down) noexcept nogil:
    """Whether the changes either way show that a step is too long."""
    if not (fabs(up) < INFINITY or fabs(down) < INFINITY):
        return True
    up, down = up if fabs(up) < INFINITY else 0.0, down if fabs(down) < INFINITY else 0.0
    return fabs(up + down) - 1e-14 * fabs(here) > 1 or max(fabs(up), fabs(down)) > 1e3 + fabs(here)


def bracket_steps(
    density, const double[::1] point not None, const double[:, ::1] directions,
    double[::1] steps not None, double reach,
):
    """Move each step to within a factor of 3 of the one that bends the log density by one.

    Steps are along the rows of ``directions``, or along the axes if that is None. They grow or
    shrink by ``reach`` at first. A vectorised density sees many of them at once.
    """
    cdef Evaluator* target = evaluator_of(density)
    cdef Py_ssize_t size = target.size, most = min(size, 2**18 // size + 1)
    cdef bint turned = directions is not None
    require(point.shape[0] == steps.shape[0] == size
            and (not turned or directions.shape[0] == directions.shape[1] == size),
            "one step and one direction a value are needed")
    cdef double[:, ::1] trials = np.empty((2 * most, size)), parts = np.empty((2 * most, PARTS))
    cdef double[::1] short_ = np.zeros(size), long_ = np.full(size, INFINITY)
    cdef Py_ssize_t[::1] open_ = np.arange(size, dtype=np.intp)
    cdef Py_ssize_t n_open = size, first, count, axis, i, j, _
    cdef double here, step
    with nogil:
        target.evaluate(target.owner, 1, &point[0], &parts[0, 0], NULL, False)
    here = tempered(&parts[0, 0], 1.0)
    for _ in range(MOST_ROUNDS):
        for first in range(0, n_open, most):
            count = min(most, n_open - first)
            for i in range(2 * count):
                axis = open_[first + i % count]
                step = steps[axis] if i < count else -steps[axis]
                memcpy(&trials[i, 0], &point[0], size * sizeof(double))
                if turned:
                    for j in range(size):
                        trials[i, j] += step * directions[axis, j]
                else:
                    trials[i, axis] += step
            with nogil:
                target.evaluate(target.owner, 2 * count, &trials[0, 0], &parts[0, 0], NULL, False)
            PyErr_CheckSignals()
            for i in range(count):
                axis = open_[first + i]
                if _is_beyond(here, tempered(&parts[i, 0], 1.0) - here,
                              tempered(&parts[count + i, 0], 1.0) - here):
                    long_[axis] = steps[axis]
                else:
                    short_[axis] = steps[axis]
        n_open = 0
        for axis in range(size):
            if not short_[axis] > 0:
                steps[axis] = long_[axis] / reach
            elif long_[axis] < INFINITY:
                steps[axis] = sqrt(short_[axis]) * sqrt(long_[axis])
            else:
                steps[axis] = short_[axis] * reach
            if long_[axis] > 3 * short_[axis]:
                open_[n_open], n_open = axis, n_open + 1
        if not n_open:
            break
        reach = min(reach * reach, 30.0)
