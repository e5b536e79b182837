# The checked tree of cliques and its scaled tables, which all the queries of junction.pyx share.

import numpy as np

cimport cython
from libc.math cimport INFINITY, exp

from bayescore._native.junction_tables cimport LONG_RUN
from bayescore._native.layout cimport require


cdef int check_runs(
    const Py_ssize_t[::1] starts, const Py_ssize_t[::1] items, Py_ssize_t bound
) except -1:
    cdef Py_ssize_t i, n = starts.shape[0] - 1
    require(n >= 0 and starts[0] == 0 and starts[n] == items.shape[0], "runs must cover the items")
    for i in range(n):
        require(starts[i] <= starts[i + 1], "runs must be in order")
    for i in range(items.shape[0]):
        require(0 <= items[i] < bound, "a variable is out of range")
    return 0


@cython.final
cdef class Tree:
    """Inputs to cliques are numbered: the factors first, then each clique's message."""

    cdef Py_ssize_t n, n_factors
    cdef const Py_ssize_t[::1] sizes, member_starts, members, cell_starts, clique_starts, cliques
    cdef Py_ssize_t[::1] first_input, next_input, state_starts
    cdef double[::1] logs, scaled, lows
    cdef double constant

    def __cinit__(self, sizes, member_starts, members, cell_starts, cells, clique_starts, cliques):
        self.sizes, self.member_starts = np.array(sizes), np.array(member_starts)
        self.members, self.cell_starts = np.array(members), np.array(cell_starts)
        self.clique_starts, self.cliques = np.array(clique_starts), np.array(cliques)
        self.logs = np.array(cells)
        self.n, self.n_factors = self.sizes.shape[0], self.member_starts.shape[0] - 1
        check_runs(self.member_starts, self.members, self.n)
        check_runs(self.clique_starts, self.cliques, self.n)
        require(self.clique_starts.shape[0] == self.n + 1, "there must be a clique a variable")
        require(self.cell_starts.shape[0] == self.n_factors + 1, "there must be a table a factor")
        self.state_starts = np.zeros(self.n + 1, np.intp)
        cdef Py_ssize_t v
        for v in range(self.n):
            require(0 < self.sizes[v] < 2.0 ** 62 - self.state_starts[v], "a size is out of range")
            self.state_starts[v + 1] = self.state_starts[v] + self.sizes[v]
        self.scale_tables()
        self.link()

    cdef int scale_tables(self) except -1:
        cdef Py_ssize_t f, i, start, stop
        cdef double cells, high, low
        self.scaled, self.lows = np.empty(self.logs.shape[0]), np.empty(self.n_factors)
        for f in range(self.n_factors):
            start, stop, cells = self.cell_starts[f], self.cell_starts[f + 1], 1
            for i in range(self.member_starts[f], self.member_starts[f + 1]):
                cells *= self.sizes[self.members[i]]
            require(
                0 <= start < stop <= self.logs.shape[0] and stop - start == cells,
                "a table must have a cell for each state of its variables",
            )
            high, low = -INFINITY, 0
            for i in range(start, stop):
                require(self.logs[i] < INFINITY, "a log table must not hold NaN or +inf")
                high = max(high, self.logs[i])
            self.constant += high
            for i in range(start, stop):
                if self.logs[i] > -INFINITY:
                    self.logs[i] -= high
                    low = min(low, self.logs[i])
                self.scaled[i] = exp(self.logs[i])
            self.lows[f] = exp(low)
        return 0

    cdef int link(self) except -1:
        """Give each input to the clique of its first variable to be eliminated."""
        cdef Py_ssize_t c, i, j, home, n_members
        cdef const Py_ssize_t* members
        cdef Py_ssize_t[::1] step = np.full(self.n, -1, np.intp)
        for c in range(self.n):
            i = self.clique_starts[c]
            require(
                i < self.clique_starts[c + 1] and step[self.cliques[i]] < 0,
                "each variable must lead one clique",
            )
            step[self.cliques[i]] = c
        for c in range(self.n):
            for i in range(self.clique_starts[c] + 1, self.clique_starts[c + 1]):
                require(step[self.cliques[i - 1]] < step[self.cliques[i]], "a clique is unordered")
        # Inputs without variables go to a last list, which belongs to no clique.
        self.first_input = np.full(self.n + 1, -1, np.intp)
        self.next_input = np.empty(self.n_factors + self.n, np.intp)
        for i in range(self.n_factors + self.n):
            members, home = self.scope(i, &n_members), self.n
            for j in range(n_members):
                home = min(home, step[members[j]])
            self.next_input[i] = self.first_input[home]
            self.first_input[home] = i
        return 0

    cdef inline const Py_ssize_t* scope(self, Py_ssize_t i, Py_ssize_t* n) noexcept nogil:
        if i < self.n_factors:
            n[0] = self.member_starts[i + 1] - self.member_starts[i]
            return &self.members[self.member_starts[i]]
        i -= self.n_factors
        n[0] = self.clique_starts[i + 1] - self.clique_starts[i] - 1
        return &self.cliques[self.clique_starts[i] + 1]

    cdef inline Py_ssize_t leader(self, Py_ssize_t c) noexcept nogil:
        return self.cliques[self.clique_starts[c]]

    cdef int count(self, const Py_ssize_t[::1] observed, double* out) except -1:
        """The cells of: all cliques, all messages, the largest clique, and a run."""
        cdef Py_ssize_t c, i, v
        cdef double width, k
        require(observed.shape[0] == self.n, "observed must have an entry a variable")
        out[0], out[1], out[2], out[3] = 0, 0, 1, LONG_RUN
        for c in range(self.n):
            width, v = 1, self.leader(c)
            k = self.sizes[v] if observed[v] < 0 else 1
            for i in range(self.clique_starts[c] + 1, self.clique_starts[c + 1]):
                if observed[self.cliques[i]] < 0:
                    width *= self.sizes[self.cliques[i]]
            out[0] += k * width
            out[1] += width
            out[2], out[3] = max(out[2], k * width), max(out[3], k)
        return 0

    def measure(self, const Py_ssize_t[::1] observed):
        """Return the cells of all cliques under this evidence, and the floats a query holds."""
        cdef double cells[4]
        self.count(observed, cells)
        return cells[0], cells[1] + cells[2] + 2 * cells[3] + self.state_starts[self.n]
