"""Gaussians given a row's seen cells: their densities, expected moments and gaps."""

import numpy as np

from libc.math cimport M_PI, log
from libc.stdint cimport uint64_t

from bayescore._native.layout cimport require
from bayescore._native.ldl cimport at, below, factorize, invert, put, substitute
from bayescore._native.simd cimport LANES, vaccumulate, vec, vload, vsplat, vstore

cdef enum:
    ROWS = 4  # rows that share a load of the parameters
    CHUNK = 64  # rows that stay in the first cache


cdef class Patterns:
    """The rows of x that have a value, in runs whose gaps are in the same columns."""

    cdef double[:, ::1] values  # in the order of the runs
    cdef Py_ssize_t[::1] rows  # where each came from
    cdef Py_ssize_t[::1] places  # where it is listed in a table of the gaps, row by row
    cdef Py_ssize_t[::1] firsts  # each run's first row, and the end
    cdef Py_ssize_t[::1] starts  # the same in ``columns``
    cdef Py_ssize_t[::1] columns
    cdef Py_ssize_t n_rows, n_runs, n_gaps, most

    def __cinit__(self, const double[:, ::1] x not None):
        cdef Py_ssize_t n = x.shape[0], width = x.shape[1], t, d, row, size, used = 0, before = 0
        require(0 < width < 2**24, "x must have columns")
        keys = np.empty(n, np.uint64)
        cdef uint64_t[::1] key = keys
        cdef uint64_t digest, gap
        cdef bint same
        self.n_rows, self.places = n, np.empty(n, np.intp)
        self.values = np.array(x)
        with nogil:
            for t in range(n):
                digest = size = 0
                for d in range(width):
                    gap = self.values[t, d] != self.values[t, d]
                    digest, size = (digest + gap) * 0x9E3779B97F4A7C15ULL, size + gap
                # Equally many gaps come together, so that the loops' lengths are predicted.
                key[t], self.places[t] = (<uint64_t>size << 40) | (digest >> 24), self.n_gaps
                self.n_gaps += size
        # A stable order, as the sums must not depend on how NumPy sorts on this processor.
        order = np.argsort(keys, kind="stable")[:np.count_nonzero(keys >> 40 < width)]
        self.rows, self.values = order, np.take(self.values, order, axis=0)
        self.firsts, self.starts = np.zeros(n + 1, np.intp), np.zeros(n + 1, np.intp)
        self.columns = np.empty(self.n_gaps + 1, np.intp)
        with nogil:
            for row in range(self.rows.shape[0]):
                size = 0
                for d in range(width):
                    self.columns[used + size] = d
                    size += self.values[row, d] != self.values[row, d]
                same = row > 0 and size == before
                for d in range(size if same else 0):
                    same &= self.columns[used + d] == self.columns[used - size + d]
                if not same:
                    self.n_runs, used, before = self.n_runs + 1, used + size, size
                    self.starts[self.n_runs], self.most = used, max(self.most, size)
                self.firsts[self.n_runs] = row + 1


# One vector of components, one in each lane, as it goes through the runs.
cdef struct Walk:
    Py_ssize_t width, size  # columns, and the gaps among them
    const Py_ssize_t* gaps
    const double* means
    const double* precision
    const double* whitener
    double* factor  # of the gaps' precision, until `invert` makes it their covariance
    double* work


cdef inline void _residual(Walk* w, const double* x, double* out) noexcept nogil:
    """Write x - mean, with its expectation in each gap."""
    cdef Py_ssize_t i, d
    cdef const double* row
    cdef vec v
    for d in range(w.width):
        put(out, d, x[d] - at(w.means, d))
    for i in range(w.size):
        put(out, w.gaps[i], vsplat(0.0))
    for i in range(w.size):
        row, v = w.precision + w.gaps[i] * w.width * LANES, vsplat(0.0)
        for d in range(w.width):
            v = v - at(row, d) * at(out, d)
        put(w.work, i, v)
    substitute(w.factor, w.size, w.work)
    for i in range(w.size):
        put(out, w.gaps[i], at(w.work, i))


cdef inline void _subtract_squares(Walk* w, const double* residuals, double* sums) noexcept nogil:
    """Take |whitener × residual|² / 2 from each of ROWS sums."""
    cdef vec z[ROWS]
    cdef const double* entry
    cdef Py_ssize_t r, i, j
    for i in range(w.width):
        entry = w.whitener + i * w.width * LANES
        for r in range(ROWS):
            z[r] = vsplat(0.0)
        for j in range(i + 1):
            for r in range(ROWS):
                z[r] = vload(entry) * vload(residuals + (r * w.width + j) * LANES) + z[r]
            entry += LANES
        for r in range(ROWS):
            vaccumulate(sums + r * LANES, z[r] * z[r] * -0.5)


cdef inline void _add_products(
    const double* residuals, const double* weights, Py_ssize_t n, Py_ssize_t width, double* sums
) noexcept nogil:
    """Add w g to the first row of ``sums``, and w g gᵀ to the lower triangle under it.

    Up to ROWS - 1 entries past the diagonal are written too, and their residuals read.
    """
    cdef vec parts[ROWS]
    cdef vec moved, total
    cdef const double* row
    cdef Py_ssize_t i, j, t, r
    for i in range(width):
        for j in range(i // ROWS + 1):
            total = vsplat(0.0)
            for r in range(ROWS):
                parts[r] = total
            for t in range(n):
                row = residuals + t * width * LANES
                moved = vload(weights + t * LANES) * vload(row + i * LANES)
                total = total + moved
                for r in range(ROWS):
                    parts[r] = moved * vload(row + (j * ROWS + r) * LANES) + parts[r]
            for r in range(ROWS):
                vaccumulate(sums + ((1 + i) * (width + ROWS) + j * ROWS + r) * LANES, parts[r])
        vaccumulate(sums + i * LANES, total)


cdef class Conditionals:
    """Gaussians N(means[k], inverse of Wᵀ W), with W = whiteners[k] lower, given some cells.

    With precision P, the missing cells m have covariance C, the inverse of P[m, m], and mean
    -C (P r)[m], where the residual r is zero in them. Each run factorises one P[m, m].
    """

    cdef double[:, :, ::1] parameters  # [vector of components, parameter, lane]
    cdef Py_ssize_t components, width

    def __cinit__(
        self, const double[:, ::1] means not None, const double[:, :, ::1] whiteners not None
    ):
        cdef Py_ssize_t n = means.shape[0], width = means.shape[1]
        require(
            0 < n == whiteners.shape[0] and 0 < width == whiteners.shape[1] == whiteners.shape[2],
            "means and whiteners must match",
        )
        roots = np.asarray(whiteners)
        flat = np.hstack([means, (roots.mT @ roots).reshape(n, -1), roots.reshape(n, -1)])
        padded = flat.take(range((n + LANES - 1) // LANES * LANES), axis=0, mode="clip")
        self.parameters = np.ascontiguousarray(padded.reshape(-1, LANES, flat.shape[1]).mT)
        self.components, self.width = n, width

    cdef double[::1] _scratch(self, Patterns x):
        require(x.values.shape[1] == self.width, "x must match the parameters")
        return np.empty((x.most + below(x.most, x.most)) * LANES + 1)

    cdef inline Walk _walk(
        self, Patterns x, Py_ssize_t q, Py_ssize_t run, double* scratch, double* log_det
    ) noexcept nogil:
        """Begin a run, with its gaps' precision factorized. ``log_det`` may be NULL."""
        cdef Walk w
        w.width, w.size = self.width, x.starts[run + 1] - x.starts[run]
        w.gaps, w.means = &x.columns[x.starts[run]], &self.parameters[q, 0, 0]
        w.precision = w.means + w.width * LANES
        w.whitener = w.precision + w.width * w.width * LANES
        w.work, w.factor = scratch, scratch + x.most * LANES
        factorize(w.factor, w.size, w.precision, w.width, w.gaps, 0.0, w.work, log_det)
        return w

    def fill(self, Patterns x not None, const double[::1] peaks not None,
             double[:, ::1] out not None):
        """Write the seen cells' log density, given a whole row's at the mean. Skip blank rows."""
        require(
            out.shape[0] == x.n_rows and out.shape[1] == self.components == peaks.shape[0],
            "peaks and out must match the parameters",
        )
        cdef double[::1] scratch = self._scratch(x), residuals = np.zeros(ROWS * self.width * LANES)
        cdef double log_det[LANES]
        cdef double[::1] sums = np.zeros(ROWS * LANES)
        cdef Py_ssize_t last = x.rows.shape[0] - 1, q, run, t, r, k, slot
        cdef Walk w
        with nogil:
            for q in range(self.parameters.shape[0]):
                for run in range(x.n_runs):
                    w = self._walk(x, q, run, &scratch[0], log_det)
                    for t in range(x.firsts[run], x.firsts[run + 1]):
                        slot = t % ROWS
                        _residual(&w, &x.values[t, 0], &residuals[slot * w.width * LANES])
                        vstore(&sums[slot * LANES], (w.size * log(2 * M_PI) - vload(log_det)) * 0.5)
                        if slot < ROWS - 1 and t < last:
                            continue
                        _subtract_squares(&w, &residuals[0], &sums[0])
                        for r in range(slot + 1):
                            for k in range(q * LANES, min((q + 1) * LANES, self.components)):
                                out[x.rows[t - slot + r], k] = sums[(r - q) * LANES + k] + peaks[k]

    def moments(self, Patterns x not None, const double[:, ::1] weights not None, centres=None):
        """For each component, the expected sums of w, w g and w g gᵀ over rows that have a value.

        g is x - mean, less the component's row of ``centres``. The result is as ``families``'.
        """
        cdef Py_ssize_t width = self.width, vectors = self.parameters.shape[0]
        require(
            weights.shape[0] == x.n_rows and weights.shape[1] == self.components,
            "weights must match x and the parameters",
        )
        cdef double[::1] scratch = self._scratch(x)
        cdef double[::1] residuals = np.zeros((CHUNK * width + ROWS) * LANES)
        cdef double[::1] chunk = np.zeros(CHUNK * LANES)
        cdef bint shifted = centres is not None
        padded = np.zeros((vectors * LANES, width))
        padded[:self.components] = centres if shifted else 0.0
        cdef double[:, :, ::1] shifts = np.ascontiguousarray(padded.reshape(-1, LANES, width).mT)
        totals = np.zeros((vectors, 2 + width, width + ROWS, LANES))
        cdef double[:, :, :, ::1] sums = totals
        cdef Py_ssize_t last = x.rows.shape[0] - 1, q, run, t, k, i, j, slot
        cdef double* own
        cdef vec count
        cdef Walk w
        with nogil:
            for q in range(vectors):
                for run in range(x.n_runs):
                    w, count = self._walk(x, q, run, &scratch[0], NULL), vsplat(0.0)
                    for t in range(x.firsts[run], x.firsts[run + 1]):
                        slot = t % CHUNK
                        for k in range(min(<Py_ssize_t>LANES, self.components - q * LANES)):
                            chunk[slot * LANES + k] = weights[x.rows[t], q * LANES + k]
                        own = &residuals[slot * width * LANES]
                        _residual(&w, &x.values[t, 0], own)
                        for i in range(width if shifted else 0):
                            vaccumulate(own + i * LANES, -vload(&shifts[q, i, 0]))
                        count = count + vload(&chunk[slot * LANES])
                        if slot == CHUNK - 1 or t == last:
                            _add_products(&residuals[0], &chunk[0], slot + 1, width,
                                          &sums[q, 1, 0, 0])
                    vaccumulate(&sums[q, 0, 0, 0], count)
                    invert(w.factor, w.size, w.work)
                    for i in range(w.size):
                        own = &sums[q, 2 + w.gaps[i], 0, 0]
                        vaccumulate(own + w.gaps[i] * LANES, count * at(w.factor, i))
                        for j in range(i):
                            vaccumulate(own + w.gaps[j] * LANES,
                                        count * at(w.factor, below(w.size, i) + j))
        result = np.moveaxis(totals[:, :, :width], 3, 1).reshape(-1, 2 + width, width)
        result = result[:self.components]
        result[:, 0] = result[:, 0, :1]
        result[:, 2:] = np.tril(result[:, 2:]) + np.tril(result[:, 2:], -1).mT
        return result

    def gaps(self, Patterns x not None):
        """The mean less the component's, and the variance, of each gap under each component.

        The gaps are listed row by row. Those of blank rows are left as NaN.
        """
        cdef double[::1] scratch = self._scratch(x), residual = np.empty(self.width * LANES)
        result = np.full((2, x.n_gaps, self.parameters.shape[0] * LANES), np.nan)
        cdef double[:, :, ::1] out = result
        cdef Py_ssize_t q, run, t, i
        cdef Walk w
        with nogil:
            for q in range(self.parameters.shape[0]):
                for run in range(x.n_runs):
                    w = self._walk(x, q, run, &scratch[0], NULL)
                    for t in range(x.firsts[run], x.firsts[run + 1]):
                        _residual(&w, &x.values[t, 0], &residual[0])
                        for i in range(w.size):
                            put(&out[0, x.places[x.rows[t]] + i, 0], q, at(w.work, i))
                    invert(w.factor, w.size, w.work)
                    for t in range(x.firsts[run], x.firsts[run + 1]):
                        for i in range(w.size):
                            put(&out[1, x.places[x.rows[t]] + i, 0], q, at(w.factor, i))
        return result[:, :, :self.components]
