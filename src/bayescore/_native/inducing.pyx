"""The element-wise step of the sparse evidence gradient, in one pass over a block."""

import numpy as np

from scipy.linalg.cython_blas cimport dgemm

from bayescore._native.layout cimport require, row_stride

cdef enum:
    BAND = 16  # rows that stay in the cache until their moments are taken


cdef void _weigh_row(
    double* product, const double* cross, Py_ssize_t count, double coefficient,
    const double* residual, const double* precision, double* dots,  # added to
    double* out,  # NULL to weigh in place
) noexcept nogil:
    cdef Py_ssize_t j
    cdef double weight
    for j in range(count):
        dots[j] += product[j] * cross[j]
        weight = (product[j] + coefficient * residual[j]) * precision[j]
        if out == NULL:
            product[j] = weight
        else:
            out[j] = weight * cross[j]


def weigh(
    double[:, ::1] product, const double[:, ::1] cross, const double[::1] coefficients,
    const double[::1] residual, const double[::1] precision, const double[:, ::1] powers=None,
):
    """Return the column sums of P * cross, and W = (P + outer(coefficients, residual)) * precision.

    W takes the place of P. With ``powers``, return (W * cross) @ powers instead of W.
    """
    cdef Py_ssize_t rows = product.shape[0], first = 0, i
    cdef int count = row_stride(product), band, width = 0
    cdef bint moments = powers is not None
    cdef double one = 1.0, zero = 0.0
    require(
        cross.shape[0] == coefficients.shape[0] == rows
        and product.shape[1] == cross.shape[1] == residual.shape[0] == precision.shape[0] == count
        and (not moments or (powers.shape[0] == count and powers.shape[1] > 0)),
        "the shapes do not fit the block",
    )
    if moments:
        width = row_stride(powers)
    result = np.zeros(count), np.empty((rows, width)) if moments else np.asarray(product)
    cdef double[::1] dots = result[0]
    cdef double[:, ::1] out = result[1], scratch = np.empty((BAND if moments else 1, count))
    with nogil:
        while first < rows:
            band = min(<Py_ssize_t>BAND, rows - first)
            for i in range(first, first + band):
                _weigh_row(&product[i, 0], &cross[i, 0], count, coefficients[i], &residual[0],
                           &precision[0], &dots[0], &scratch[i - first, 0] if moments else NULL)
            if moments:  # out' = powers' scratch'
                dgemm("N", "N", &width, &band, &count, &one, <double*>&powers[0, 0], &width,
                      &scratch[0, 0], &count, &zero, &out[first, 0], &width)
            first += band
    return result
