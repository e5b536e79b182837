"""The element-wise step of the sparse evidence gradient, in one pass over a block."""

import numpy as np

from bayescore._native.layout cimport require


cdef void _weigh_row(
    double* product, const double* cross, Py_ssize_t count, double coefficient,
    const double* residual, const double* precision, double* dots,  # added to
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        dots[j] += product[j] * cross[j]
        product[j] = (product[j] + coefficient * residual[j]) * precision[j]


def weigh(
    double[:, ::1] product, const double[:, ::1] cross, const double[::1] coefficients,
    const double[::1] residual, const double[::1] precision,
):
    """Turn P into (P + outer(coefficients, residual)) * precision.

    Return the column sums of P * cross, taken before the change.
    """
    cdef Py_ssize_t rows = product.shape[0], count = product.shape[1], i
    require(
        cross.shape[0] == coefficients.shape[0] == rows
        and cross.shape[1] == residual.shape[0] == precision.shape[0] == count,
        "the shapes do not fit the block",
    )
    result = np.zeros(count)
    cdef double[::1] dots = result
    with nogil:
        for i in range(rows):
            _weigh_row(&product[i, 0], &cross[i, 0], count, coefficients[i],
                       &residual[0], &precision[0], &dots[0])
    return result
