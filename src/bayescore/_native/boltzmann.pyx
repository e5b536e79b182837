"""Binary units: logistic draws, softplus sums and sequential Gibbs sweeps, one chain a row."""

import numpy as np

from libc.math cimport exp

from bayescore._native.layout cimport require
from bayescore._native.logistic cimport logistic_of, softplus_of
from bayescore._native.pacing cimport pace
from bayescore._native.sampling cimport bitgen_t, random_standard_uniform, stream_of
from bayescore._native.simd cimport LANES, vec, vload, vsplat, vstore, vsum


cdef inline vec padded(const double* values, Py_ssize_t count) noexcept nogil:
    """Up to LANES values. Spare lanes are so low that the logistic and softplus are zero."""
    cdef double lanes[8]
    cdef Py_ssize_t i
    if count >= LANES:
        return vload(values)
    for i in range(LANES):
        lanes[i] = values[i] if i < count else -1e300
    return vload(lanes)


cdef void squash(double* values, Py_ssize_t count) noexcept nogil:
    cdef double lanes[8]
    cdef Py_ssize_t i, whole = count - count % LANES
    for i in range(whole // LANES):
        vstore(values + i * LANES, logistic_of(vload(values + i * LANES)))
    vstore(lanes, logistic_of(padded(values + whole, count - whole)))
    for i in range(whole, count):
        values[i] = lanes[i - whole]


def logistic(double[:, ::1] fields):
    """Replace each x by 1 / (1 + exp(-x))."""
    with nogil:
        squash(&fields[0, 0], fields.shape[0] * fields.shape[1])


def draw(double[:, ::1] fields, generator):
    """Replace each x by 1 with probability 1 / (1 + exp(-x)), and otherwise by 0."""
    cdef bitgen_t* stream = stream_of(generator)
    cdef Py_ssize_t i, count = fields.shape[0] * fields.shape[1]
    cdef double* values = &fields[0, 0]
    with nogil:
        squash(values, count)
        for i in range(count):
            values[i] = random_standard_uniform(stream) < values[i]


def softplus_sums(const double[:, ::1] fields):
    """Return each row's sum of log(1 + exp(x))."""
    result = np.empty(fields.shape[0])
    cdef double[::1] sums = result
    cdef Py_ssize_t row, i, width = fields.shape[1]
    cdef vec total
    with nogil:
        for row in range(fields.shape[0]):
            total = vsplat(0.0)
            for i in range((width + LANES - 1) // LANES):
                total = total + softplus_of(padded(&fields[row, i * LANES], width - i * LANES))
            sums[row] = vsum(total)
    return result


def sweep(
    double[:, ::1] states,
    double[:, ::1] fields,
    const double[:, ::1] couplings,
    const double[::1] biases,
    double beta,
    generator,
):
    """Draw each unit in turn, with log odds ``biases + beta * fields``.

    ``fields`` is ``states @ couplings`` on entry and on return. Only a flip costs a pass over it.
    """
    cdef Py_ssize_t row, i, j, done = 0, size = states.shape[1]
    require(
        fields.shape[0] == states.shape[0]
        and size == fields.shape[1] == couplings.shape[0] == couplings.shape[1] == biases.shape[0],
        "the states, fields, couplings and biases must agree in shape",
    )
    cdef bitgen_t* stream = stream_of(generator)
    cdef double odds, change
    cdef double* field
    cdef const double* coupling
    with nogil:
        for row in range(states.shape[0]):
            field = &fields[row, 0]
            for i in range(size):
                odds = exp(-biases[i] - beta * field[i])
                change = (random_standard_uniform(stream) * (1 + odds) < 1) - states[row, i]
                if change:
                    states[row, i] += change
                    coupling = &couplings[i, 0]
                    for j in range(size):
                        field[j] += change * coupling[j]
            pace(&done, size + size * size // 16)
