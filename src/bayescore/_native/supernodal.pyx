"""A sparse Cholesky factor L, its solves, and the diagonal of the inverse of L L'.

Adjacent columns with one pattern form a panel: a dense, column-major block whose rows are the
panel's own columns, then those below. The rows below a panel are a clique in L, so all that the
panel updates, and all that it needs of the inverse, lies in later panels.
"""

import numpy as np

from libc.limits cimport INT_MAX
from libc.math cimport sqrt
from scipy.linalg.cython_blas cimport dgemm, dsymm, dtrsm
from scipy.linalg.cython_lapack cimport dpotri

from bayescore._native.layout cimport require
from bayescore._native.pacing cimport pace

cdef enum:
    WIDEST = 64


cdef struct Panel:
    Py_ssize_t first, start  # its first column, and its place among the values
    int width, height
    Py_ssize_t* rows


cdef inline int breathe(Py_ssize_t* work, double operations) except -1 nogil:
    return pace(work, <Py_ssize_t>(operations / 10))


cdef class Factor:
    """The factor of matrices with one symmetric pattern, given by compressed columns.

    ``size`` counts its values. If they pass ``limit`` the count stops, and the factor is unusable.
    """

    cdef readonly Py_ssize_t size, tallest
    cdef Py_ssize_t n, n_panels
    cdef bint planned, ready
    cdef Py_ssize_t[::1] indptr, indices, firsts, owner, row_starts, rows, starts
    cdef double[::1] values

    def __cinit__(self, indptr, indices, double limit):
        pointers, entries = np.array(indptr, np.intp), np.array(indices, np.intp)
        self.indptr, self.indices, self.n = pointers, entries, len(pointers) - 1
        require(
            0 <= self.n < INT_MAX and pointers[0] == 0 and pointers[self.n] == len(entries)
            and (np.diff(pointers) >= 0).all() and ((entries >= 0) & (entries < self.n)).all(),
            "the pattern must be that of a square, compressed matrix",
        )
        parent, counts = np.full(self.n, -1, np.intp), np.ones(self.n, np.intp)
        self._count(parent, counts, limit)
        if self.size <= limit:
            self._plan(parent, counts)

    cdef int _count(self, Py_ssize_t[::1] parent, Py_ssize_t[::1] counts, double limit) except -1:
        """The elimination tree. Row i of L is what the matrix's row reaches on its way up to i."""
        cdef Py_ssize_t[::1] seen = np.empty(self.n, np.intp)
        cdef Py_ssize_t i, j, p, before
        cdef Py_ssize_t work = 0
        self.size = self.n
        with nogil:
            for i in range(self.n):
                seen[i], before = i, self.size
                for p in range(self.indptr[i], self.indptr[i + 1]):
                    j = self.indices[p]
                    while j < i and seen[j] != i:
                        if parent[j] < 0:
                            parent[j] = i
                        seen[j] = i
                        counts[j] += 1
                        self.size += 1
                        j = parent[j]
                if self.size > limit:
                    break
                breathe(&work, self.size - before)
        return 0

    cdef int _plan(self, Py_ssize_t[::1] parent, Py_ssize_t[::1] counts) except -1:
        cdef Py_ssize_t i, j, p, s = -1
        self.owner, self.firsts = np.empty(self.n, np.intp), np.empty(self.n + 1, np.intp)
        for j in range(self.n):
            if not (
                j and parent[j - 1] == j and counts[j - 1] == counts[j] + 1
                and j - self.firsts[s] < WIDEST
            ):
                s += 1
                self.firsts[s] = j
            self.owner[j] = s
        self.n_panels, self.firsts[s + 1] = s + 1, self.n
        firsts = np.asarray(self.firsts)[:s + 2]
        heights, widths = np.asarray(counts)[firsts[:s + 1]], np.diff(firsts)
        self.row_starts = np.r_[0, np.cumsum(heights)].astype(np.intp)
        self.starts = np.r_[0, np.cumsum(heights * widths)].astype(np.intp)
        self.size, self.tallest = self.starts[s + 1], heights.max(initial=0)
        self.rows = np.empty(self.row_starts[s + 1], np.intp)
        cdef Py_ssize_t[::1] ends = np.array(self.row_starts)
        with nogil:
            for i in range(self.n):
                s = self.owner[i]
                self.rows[ends[s]] = i
                ends[s] += 1
                for p in range(self.indptr[i], self.indptr[i + 1]):
                    j = self.indices[p]
                    while j < i and self.rows[ends[self.owner[j]] - 1] != i:
                        s = self.owner[j]
                        self.rows[ends[s]] = i
                        ends[s] += 1
                        j = parent[self.firsts[s + 1] - 1]
        self.planned = True
        return 0

    cdef inline Panel _panel(self, Py_ssize_t s) noexcept nogil:
        cdef Panel panel
        panel.first, panel.start = self.firsts[s], self.starts[s]
        panel.width = <int>(self.firsts[s + 1] - panel.first)
        panel.height = <int>(self.row_starts[s + 1] - self.row_starts[s])
        panel.rows = &self.rows[self.row_starts[s]]
        return panel

    def pattern(self):
        """Return the row and the column of each entry of L, or None if the factor is too large."""
        if not self.planned:
            return None
        cdef Py_ssize_t[:, ::1] found = np.empty((2, self.size), np.intp)
        cdef Py_ssize_t i, j, count = 0
        cdef Panel panel
        for j in range(self.n):
            panel = self._panel(self.owner[j])
            for i in range(j - panel.first, panel.height):
                found[0, count], found[1, count] = panel.rows[i], j
                count += 1
        return np.asarray(found)[:, :count]

    cdef int _locate(self, Panel panel, int top, Panel* later, Py_ssize_t* places) noexcept nogil:
        """Find the panel that has row ``top`` as a column, and the places there of rows from it on.

        Return how many of those rows are its columns.
        """
        later[0] = self._panel(self.owner[panel.rows[top]])
        cdef Py_ssize_t place = panel.rows[top] - later.first
        cdef int i, shared = 0
        for i in range(top, panel.height):
            while later.rows[place] != panel.rows[i]:
                place += 1
            places[i] = place
            shared += place < later.width
        return shared

    cdef void _fill(self, const double[::1] data) noexcept nogil:
        """Copy the upper triangle, which is what the pattern was read from, into the lower."""
        cdef Py_ssize_t i, j, p, low, high, middle
        cdef Panel panel
        for i in range(self.n):
            for p in range(self.indptr[i], self.indptr[i + 1]):
                j = self.indices[p]
                if j <= i:
                    panel = self._panel(self.owner[j])
                    low, high = 0, panel.height - 1
                    while low < high:
                        middle = (low + high) // 2
                        if panel.rows[middle] < i:
                            low = middle + 1
                        else:
                            high = middle
                    self.values[panel.start + (j - panel.first) * panel.height + low] += data[p]

    cdef int _eliminate(self, Panel panel, double shift, double* leaks) noexcept nogil:
        """Factor one panel. Return the column whose pivot is not positive, or -1."""
        cdef double* block = &self.values[panel.start]
        cdef double* column
        cdef double* earlier
        cdef double pivot, factor
        cdef Py_ssize_t i, j, k
        for j in range(panel.width):
            column = block + j * panel.height
            for k in range(j):
                earlier = block + k * panel.height
                factor = earlier[j]
                for i in range(j, panel.height):
                    column[i] -= factor * earlier[i]
            pivot = column[j] + shift
            if leaks:
                pivot = leaks[panel.first + j]
                for i in range(j + 1, panel.height):
                    pivot -= column[i]
                for i in range(j + 1, panel.height):
                    leaks[panel.rows[i]] -= column[i] / pivot * leaks[panel.first + j]
            if not pivot > 0:
                return <int>j
            column[j] = sqrt(pivot)
            factor = 1 / column[j]
            for i in range(j + 1, panel.height):
                column[i] *= factor
        return -1

    def factorize(self, const double[::1] data, double shift=0, row_sums=None):
        """Factor the matrix plus ``shift`` I. Return the column where that fails, or -1.

        A matrix with no positive value off its diagonal may come with non-negative ``row_sums``
        in place of that diagonal. The pivots are then sums, and nothing cancels.
        """
        require(self.planned and not self.ready, "the factor is too large, or already computed")
        require(data.shape[0] == self.indices.shape[0], "there must be a value for each index")
        cdef double[::1] sums = np.zeros(self.n) if row_sums is None else np.array(row_sums, float)
        require(sums.shape[0] == self.n, "there must be a sum for each row")
        cdef double* leaks = NULL if row_sums is None else &sums[0]
        cdef double[::1] product = np.empty(self.tallest * WIDEST)
        cdef Py_ssize_t[::1] places = np.empty(self.tallest, np.intp)
        cdef Py_ssize_t s, i, j
        cdef int top, shared, left, failed
        cdef double one = 1, zero = 0
        cdef Py_ssize_t work = 0
        cdef double* below
        cdef double* column
        cdef Panel panel, later
        self.values = np.zeros(self.size)
        with nogil:
            self._fill(data)
            for s in range(self.n_panels):
                panel = self._panel(s)
                failed = self._eliminate(panel, shift, leaks)
                if failed >= 0:
                    with gil:
                        return panel.first + failed
                top = panel.width
                while top < panel.height:
                    shared = self._locate(panel, top, &later, &places[0])
                    left, below = panel.height - top, &self.values[panel.start + top]
                    # product = L[top:] L[top:top + shared]'
                    dgemm("N", "T", &left, &shared, &panel.width, &one, below, &panel.height,
                          below, &panel.height, &zero, &product[0], &left)
                    for j in range(shared):
                        column = &self.values[later.start + places[top + j] * later.height]
                        for i in range(j, left):
                            column[places[top + i]] -= product[j * left + i]
                    top += shared
                    breathe(&work, <double>left * shared * panel.width)
                breathe(&work, <double>panel.height * panel.width * panel.width)
        self.ready = True
        return -1

    def diagonal(self):
        """Return the diagonal of L."""
        require(self.ready, "the factor has not been computed")
        return self._diagonal_of(self.values)

    cdef _diagonal_of(self, const double[::1] values):
        result = np.empty(self.n)
        cdef double[::1] out = result
        cdef Py_ssize_t j
        cdef Panel panel
        for j in range(self.n):
            panel = self._panel(self.owner[j])
            out[j] = values[panel.start + (j - panel.first) * (panel.height + 1)]
        return result

    def solve(self, double[:, ::1] sides, bint transposed):
        """Replace the columns of ``sides`` by their solutions under L, or under L'."""
        require(self.ready, "the factor has not been computed")
        require(sides.shape[0] == self.n, "the sides must have a row for each of the factor's")
        cdef Py_ssize_t step, j, i, k, own, count = sides.shape[1]
        cdef double* column
        cdef double* here
        cdef double* there
        cdef double value
        cdef Py_ssize_t work = 0
        cdef Panel panel
        with nogil:
            for step in range(self.n):
                j = self.n - 1 - step if transposed else step
                panel = self._panel(self.owner[j])
                own, here = j - panel.first, &sides[j, 0]
                column = &self.values[panel.start + own * panel.height]
                if transposed:
                    for i in range(own + 1, panel.height):
                        value, there = column[i], &sides[panel.rows[i], 0]
                        for k in range(count):
                            here[k] -= value * there[k]
                for k in range(count):
                    here[k] /= column[own]
                if not transposed:
                    for i in range(own + 1, panel.height):
                        value, there = column[i], &sides[panel.rows[i], 0]
                        for k in range(count):
                            there[k] -= value * here[k]
                breathe(&work, <double>panel.height * count)

    def inverse_diagonal(self):
        """Return the diagonal of Z = (L L')⁻¹, from its entries on the pattern of L alone.

        For a panel's columns S and the rows R below, with U = L[R, S] L[S, S]⁻¹, Takahashi's
        equations are Z[R, S] = -Z[R, R] U and Z[S, S] = (L[S, S] L[S, S]')⁻¹ - U' Z[R, S].
        """
        require(self.ready, "the factor has not been computed")
        cdef double[::1] inverse = np.array(self.values)
        cdef double[::1] clique = np.empty(self.tallest * self.tallest)
        cdef double[::1] solved = np.empty(self.tallest * WIDEST)
        cdef Py_ssize_t[::1] places = np.empty(self.tallest, np.intp)
        cdef Py_ssize_t s, i, j
        cdef int top, shared, below, info
        cdef double one = 1, minus = -1, zero = 0
        cdef Py_ssize_t work = 0
        cdef double* block
        cdef double* column
        cdef Panel panel, later
        with nogil:
            for s in range(self.n_panels - 1, -1, -1):
                panel = self._panel(s)
                block, below = &inverse[panel.start], panel.height - panel.width
                if panel.width == 1:
                    block[0] = 1 / (block[0] * block[0])
                else:
                    dpotri("L", &panel.width, block, &panel.height, &info)
                if not below:
                    continue
                top = panel.width
                while top < panel.height:
                    shared = self._locate(panel, top, &later, &places[0])
                    for j in range(top, top + shared):
                        column = &inverse[later.start + places[j] * later.height]
                        for i in range(j, panel.height):
                            clique[(j - panel.width) * below + i - panel.width] = column[places[i]]
                    top += shared
                for j in range(panel.width):
                    for i in range(below):
                        solved[j * below + i] = block[j * panel.height + panel.width + i]
                dtrsm("R", "L", "N", "N", &below, &panel.width, &one, &self.values[panel.start],
                      &panel.height, &solved[0], &below)
                dsymm("L", "L", &below, &panel.width, &minus, &clique[0], &below, &solved[0],
                      &below, &zero, block + panel.width, &panel.height)
                dgemm("T", "N", &panel.width, &panel.width, &below, &minus, &solved[0], &below,
                      block + panel.width, &panel.height, &one, block, &panel.height)
                breathe(&work, <double>panel.height * panel.height * panel.width)
        return self._diagonal_of(inverse)
