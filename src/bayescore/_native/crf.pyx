"""A linear-chain CRF's sparse products.

Each feature has weights for only some labels. ``pairs`` lists those labels, feature by feature,
and the weights lie in that order.
"""

import numpy as np

from libc.limits cimport INT_MAX
from libc.string cimport memset

from bayescore._native.chain_rows cimport _copy
from bayescore._native.layout cimport require
from bayescore._native.simd cimport LANES, vec, vload, vsplat, vstore


cdef class Pattern:
    """Where a sparse matrix has entries: row i at ``index[first[i]:first[i + 1]]``, ascending."""

    cdef const Py_ssize_t[::1] first
    cdef const int[::1] index
    cdef Py_ssize_t height, width, size

    def __cinit__(self, first, index, Py_ssize_t width):
        cdef Py_ssize_t i, at
        cdef bint sound = True
        require(0 <= width <= INT_MAX, "a sparse matrix may have at most 2**31 - 1 columns")
        # Copies, so that what is checked stays true.
        self.first, self.index = np.array(first, np.intp), np.array(index, np.intc)
        self.height, self.width, self.size = self.first.shape[0] - 1, width, self.index.shape[0]
        require(self.height >= 0 and self.first[0] == 0, "the rows must start at entry 0")
        for i in range(self.height):
            require(self.first[i] <= self.first[i + 1] <= self.size, "the rows must be in order")
            for at in range(self.first[i], self.first[i + 1]):
                sound &= (self.index[at - 1] if at > self.first[i] else -1) < self.index[at] < width
        require(sound, "each row's columns must ascend within the width")


cdef inline void _score(
    Pattern rows, const double* values, Pattern pairs, const double* weights, Py_ssize_t start,
    Py_ssize_t count, double* out,
) noexcept nogil:
    cdef const Py_ssize_t* first = &pairs.first[0]
    cdef const int* labels = &pairs.index[0]
    cdef const int* features = &rows.index[0]
    cdef Py_ssize_t states = pairs.width, t, at, j, low, high
    cdef double value
    memset(out, 0, count * states * sizeof(double))
    for t in range(start, start + count):
        for at in range(rows.first[t], rows.first[t + 1]):
            value, low, high = values[at], first[features[at]], first[features[at] + 1]
            if high - low == states:
                for j in range(states):
                    out[j] += value * weights[low + j]
            else:
                for j in range(low, high):
                    out[labels[j]] += value * weights[j]
        out += states


def scores(
    Pattern rows not None, const double[::1] values not None, Pattern pairs not None,
    const double[::1] weights not None, Py_ssize_t start, double[:, ::1] out not None,
):
    """out = X[start:start + len(out)] @ W."""
    require(
        values.shape[0] == rows.size and rows.width == pairs.height
        and weights.shape[0] == pairs.size and out.shape[1] == pairs.width
        and 0 <= start <= rows.height - out.shape[0],
        "the rows, the weights and out must match",
    )
    with nogil:
        _score(rows, &values[0], pairs, &weights[0], start, out.shape[0], &out[0, 0])


cdef inline void _mix(
    const double* values, const int* features, Py_ssize_t count, const double* table,
    Py_ssize_t width, Py_ssize_t vectors, double* out,
) noexcept nogil:
    cdef vec sums[4]
    cdef Py_ssize_t at, q
    for q in range(vectors):
        sums[q] = vsplat(0.0)
    for at in range(count):
        for q in range(vectors):
            sums[q] = vload(table + features[at] * width + q * LANES) * values[at] + sums[q]
    for q in range(vectors):
        vstore(out + q * LANES, sums[q])


def dense_scores(
    Pattern rows not None, const double[::1] values not None, const double[:, ::1] table not None,
    Py_ssize_t start, double[:, ::1] out not None,
):
    """As ``scores``, from all of W, with its rows padded to a multiple of four."""
    cdef Py_ssize_t states = out.shape[1], width = table.shape[1], t, k
    require(
        values.shape[0] == rows.size and rows.width == table.shape[0]
        and width == (states + 3) // 4 * 4 and 0 <= start <= rows.height - out.shape[0],
        "the rows, the table and out must match",
    )
    cdef double[::1] padded = np.empty(width)
    cdef const double* these
    cdef const int* features
    cdef Py_ssize_t count
    with nogil:
        for t in range(out.shape[0]):
            these, features = &values[rows.first[start + t]], &rows.index[rows.first[start + t]]
            count, k = rows.first[start + t + 1] - rows.first[start + t], 0
            while k + 4 * LANES <= width:
                _mix(these, features, count, &table[0, k], width, 4, &padded[k])
                k += 4 * LANES
            while k < width:
                _mix(these, features, count, &table[0, k], width, 1, &padded[k])
                k += LANES
            _copy(&padded[0], states, &out[t, 0])


def totals(
    Pattern columns not None, const double[::1] values not None, Pattern pairs not None,
    const double[:, ::1] table not None, Py_ssize_t start, Py_ssize_t stop,
    double[::1] out not None,
):
    """Write X.T @ table at the pairs of the features from ``start`` to ``stop``."""
    cdef Py_ssize_t states = pairs.width, feature, at, j, k, low, high, begin, end
    require(
        values.shape[0] == columns.size and columns.height == pairs.height
        and table.shape[0] == columns.width and table.shape[1] == states
        and out.shape[0] == pairs.size and 0 <= start <= stop <= pairs.height,
        "the columns, the table and out must match",
    )
    cdef const int* rows = &columns.index[0]
    cdef const int* labels = &pairs.index[0]
    cdef const double* cells = &table[0, 0]
    cdef const double* row
    cdef double lanes[2 * LANES]
    cdef double total
    cdef vec left, right
    with nogil:
        for feature in range(start, stop):
            low, high = pairs.first[feature], pairs.first[feature + 1]
            begin, end = columns.first[feature], columns.first[feature + 1]
            j = low
            while j < high:
                k = min(labels[j], states - 2 * LANES)
                if k >= 0 and j + 1 < high and labels[j + 1] < k + 2 * LANES:
                    # Labels that lie close share one walk down the column.
                    left = right = vsplat(0.0)
                    for at in range(begin, end):
                        row = cells + rows[at] * states + k
                        left = vload(row) * values[at] + left
                        right = vload(row + LANES) * values[at] + right
                    vstore(lanes, left)
                    vstore(lanes + LANES, right)
                    while j < high and labels[j] < k + 2 * LANES:
                        out[j] = lanes[labels[j] - k]
                        j += 1
                else:
                    total, row = 0.0, cells + labels[j]
                    for at in range(begin, end):
                        total += values[at] * row[rows[at] * states]
                    out[j] = total
                    j += 1


include "crf_margin.pxi"
