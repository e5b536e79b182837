"""The part of independent Student t log densities that depends on the row."""

import numpy as np

from bayescore._native.layout cimport require
from bayescore._native.simd cimport LANES, vec, vload, vlog1p, vsplat, vsum, vwhere_less


def tails(
    const double[:, ::1] x not None, const double[:, ::1] centres not None,
    const double[:, ::1] scales not None, const double[:, ::1] powers not None,
):
    """Σ_d powers[k, d] log(1 + (scales[k, d] (x[i, d] - centres[k, d]))²), for each i and k.

    A NaN in x leaves out its column. A square that overflows makes the sum NaN.
    """
    cdef Py_ssize_t n = x.shape[0], columns = x.shape[1], components = centres.shape[0], i, k, d
    require(
        0 < columns == centres.shape[1] == scales.shape[1] == powers.shape[1]
        and components == scales.shape[0] == powers.shape[0],
        "x and the parameters must match",
    )
    cdef Py_ssize_t vectors = (columns + LANES - 1) // LANES
    padded = np.zeros((3, components, vectors * LANES))
    padded[:, :, :columns] = centres, scales, powers
    result = np.empty((n, components))
    cdef double[:, :, ::1] p = padded
    cdef double[:, ::1] out = result
    cdef double[:, ::1] row = np.zeros((2, vectors * LANES))  # its values, and 1 where seen
    cdef vec total, z
    with nogil:
        for i in range(n):
            for d in range(columns):
                row[0, d], row[1, d] = x[i, d], x[i, d] == x[i, d]
            for k in range(components):
                total = vsplat(0.0)
                for d in range(vectors):
                    z = vload(&row[0, d * LANES]) - vload(&p[0, k, d * LANES])
                    z = z * vload(&p[1, k, d * LANES])
                    z = vwhere_less(vsplat(0.0), vload(&row[1, d * LANES]), z * z, vsplat(0.0))
                    total = vload(&p[2, k, d * LANES]) * vlog1p(z) + total
                out[i, k] = vsum(total)
    return result
