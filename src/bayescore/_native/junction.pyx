"""Sum-product and max-product on the tree of cliques that an elimination order makes.

Clique c lists the variable that step c eliminates, then its neighbours in the order of their own
steps. Its message is over those neighbours, and goes to the clique of the first. Only messages
are kept: one buffer holds each clique's table in turn, on the way up and again on the way down.
"""

from cpython.object cimport PyObject
from libc.math cimport INFINITY, log

from bayescore._native.junction_tables cimport (
    ADD, ASSIGN, CHUNK, LONG_RUN, MULTIPLY, Odometer, Operation, add_axis, add_logs, advance,
    combine, exp_rows, max_rows, reset, sum_rows, widen,
)
from bayescore._native.layout cimport require
from bayescore._native.pacing cimport pace_polling
from bayescore._native.sums cimport sum_all

import numpy as np

cimport cython

include "junction_tree.pxi"

# Products stay exact to rounding while the inputs' least positive cells multiply to more than this.
cdef double SAFE = 1e-280

cdef enum Mode:
    SCALED, LOGS, MAXIMA


@cython.final
cdef class Query:
    """The memory of one thread's passes, under given evidence or more."""

    cdef Tree tree
    cdef Mode mode
    cdef bint collected, contiguous
    cdef object poll
    cdef double[::1] floats
    cdef Py_ssize_t[::1] integers
    cdef double *messages
    cdef double *table
    cdef double *run
    cdef double *lows
    cdef Py_ssize_t *given
    cdef Py_ssize_t *observed
    cdef Py_ssize_t *sizes
    cdef Py_ssize_t *strides
    cdef Py_ssize_t *message_starts
    cdef Py_ssize_t *picks
    cdef Py_ssize_t length, work
    cdef Odometer shared, lacking

    def __cinit__(self, Tree tree not None, const Py_ssize_t[::1] observed):
        cdef double cells[4]
        cdef Py_ssize_t v, n = tree.n
        tree.count(observed, cells)
        require(cells[0] < 1e15, "the cliques are too large")
        self.tree = tree
        self.floats = np.empty(<Py_ssize_t>(cells[1] + cells[2] + cells[3]) + n)
        self.integers = np.empty(<Py_ssize_t>cells[3] + 5 * n + 1, np.intp)
        self.lows = &self.floats[0]
        self.messages = self.lows + n
        self.table = self.messages + <Py_ssize_t>cells[1]
        self.run = self.table + <Py_ssize_t>cells[2]
        self.given = &self.integers[0]
        self.observed, self.sizes = self.given + n, self.given + 2 * n
        self.strides, self.message_starts = self.given + 3 * n, self.given + 4 * n
        self.picks = self.given + 5 * n + 1
        for v in range(n):
            self.given[v], self.strides[v] = observed[v], 0
        self.observe(self.given)

    def watch(self, poll):
        """Call ``poll`` now and then, which raises to stop the query."""
        self.poll = poll

    cdef inline int tick(self, Py_ssize_t work) except -1 nogil:
        return pace_polling(&self.work, work >> 3, <PyObject*>self.poll)

    cdef int observe(self, const Py_ssize_t* states) except -1 nogil:
        cdef Py_ssize_t v, c, i, width, state
        self.collected = False
        for v in range(self.tree.n):
            state = states[v]
            if state >= self.tree.sizes[v] or state < (-1 if self.given[v] < 0 else 0):
                with gil:
                    raise ValueError(f"variable {v} cannot be in state {state}")
        for v in range(self.tree.n):
            state = states[v]
            self.observed[v] = max(state, 0)
            self.sizes[v] = self.tree.sizes[v] if state < 0 else 1
        self.message_starts[0] = 0
        for c in range(self.tree.n):
            width = 1
            for i in range(self.tree.clique_starts[c] + 1, self.tree.clique_starts[c + 1]):
                width *= self.sizes[self.tree.cliques[i]]
            self.message_starts[c + 1] = self.message_starts[c] + width
        return 0

    cdef Py_ssize_t place(self, Py_ssize_t i) noexcept nogil:
        """Set the strides of an input's variables, and return where its first cell in use lies."""
        cdef Py_ssize_t j, v, n, stride = 1, start
        cdef const Py_ssize_t* members = self.tree.scope(i, &n)
        cdef bint factor = i < self.tree.n_factors
        start = self.tree.cell_starts[i] if factor else self.message_starts[i - self.tree.n_factors]
        for j in range(n - 1, -1, -1):
            v = members[j]
            self.strides[v] = stride
            start += stride * self.observed[v] if factor else 0
            stride *= self.tree.sizes[v] if factor else self.sizes[v]
        return start

    cdef inline double* store(self, Py_ssize_t i) noexcept nogil:
        if i >= self.tree.n_factors:
            return self.messages
        return &self.tree.scaled[0] if self.mode == SCALED else &self.tree.logs[0]

    cdef Py_ssize_t align(self, Py_ssize_t c, Py_ssize_t i) noexcept nogil:
        """Prepare to walk clique c beside input i, and return where the input begins."""
        cdef Py_ssize_t j, v, size, stride, state, p, n, cells = 1, start = self.place(i)
        cdef Py_ssize_t* picks = self.picks
        reset(&self.shared)
        reset(&self.lacking)
        picks[0], self.length, self.contiguous = 0, 1, True
        for j in range(self.tree.clique_starts[c + 1] - 1, self.tree.clique_starts[c] - 1, -1):
            v = self.tree.cliques[j]
            size, stride = self.sizes[v], self.strides[v]
            if size == 1:
                continue
            if cells == 1 or (cells == self.length and cells < 64 and cells * size <= LONG_RUN):
                for state in range(1, size):
                    for p in range(cells):
                        picks[state * cells + p] = picks[p] + state * stride
                self.contiguous = self.contiguous and stride == cells
                self.length = cells * size
            else:
                add_axis(&self.shared if stride else &self.lacking, size, cells, stride)
            cells *= size
        cdef const Py_ssize_t* members = self.tree.scope(i, &n)
        for j in range(n):
            self.strides[members[j]] = 0
        return start

    cdef int build(self, Py_ssize_t c) except -1 nogil:
        """The product of a clique's inputs, or the sum of their logs."""
        cdef Py_ssize_t p, i = self.tree.first_input[c]
        cdef Operation how = ASSIGN
        cdef const double *source
        cdef const double *run
        if i < 0:
            for p in range(self.sizes[self.tree.leader(c)] * self.width(c)):
                self.table[p] = 1 if self.mode == SCALED else 0
        while i >= 0:
            source = self.store(i) + self.align(c, i)
            while True:
                run = source + self.shared.there
                if not self.contiguous:
                    for p in range(self.length):
                        self.run[p] = run[self.picks[p]]
                    run = self.run
                while True:
                    p = self.shared.here + self.lacking.here
                    combine(how, self.table + p, run, self.length)
                    self.tick(self.length + 8)
                    if not advance(&self.lacking):
                        break
                if not advance(&self.shared):
                    break
            i, how = self.tree.next_input[i], MULTIPLY if self.mode == SCALED else ADD
        return 0

    cdef int project(self, Py_ssize_t c, Py_ssize_t i, double* out, double weight) except -1 nogil:
        """Sum the table down to the variables of input i, and add that to its place in `out`."""
        cdef Py_ssize_t p
        cdef const double* run
        out += self.align(c, i)
        while True:
            run = self.table + self.shared.here
            if self.lacking.n:
                combine(ASSIGN, self.run, run, self.length)
                while advance(&self.lacking):
                    combine(ADD, self.run, run + self.lacking.here, self.length)
                    self.tick(self.length)
                run = self.run
            if self.contiguous:
                for p in range(self.length):
                    out[self.shared.there + p] += weight * run[p]
            else:
                for p in range(self.length):
                    out[self.shared.there + self.picks[p]] += weight * run[p]
            self.tick(self.length)
            if not advance(&self.shared):
                return 0

    cdef inline Py_ssize_t width(self, Py_ssize_t c) noexcept nogil:
        return self.message_starts[c + 1] - self.message_starts[c]

    cdef bint may_underflow(self, Py_ssize_t c) noexcept nogil:
        cdef Py_ssize_t i = self.tree.first_input[c], n_factors = self.tree.n_factors
        cdef double low = 1
        while i >= 0:
            low *= self.tree.lows[i] if i < n_factors else self.lows[i - n_factors]
            i = self.tree.next_input[i]
        return low < SAFE

    cdef double send(self, Py_ssize_t c) except? 1e300 nogil:
        """Eliminate a clique's variable. Return the log of the scale taken out of its message."""
        cdef Py_ssize_t p, n, at = 0, width = self.width(c), k = self.sizes[self.tree.leader(c)]
        cdef double* message = self.messages + self.message_starts[c]
        cdef double scale, low = INFINITY, high = -INFINITY
        self.build(c)
        while at < width:
            n = min(<Py_ssize_t>CHUNK, width - at)
            if self.mode == SCALED:
                sum_rows(self.table + at, k, width, n, message + at)
            elif self.mode == MAXIMA:
                max_rows(self.table + at, k, width, n, message + at)
            else:
                exp_rows(self.table + at, k, width, n, message + at)
                sum_rows(self.table + at, k, width, n, self.run)
                add_logs(message + at, self.run, n)
            widen(message + at, n, &low, &high)
            self.tick(k * n)
            at += n
        if high == (0 if self.mode == SCALED else -INFINITY):
            return -INFINITY
        if self.mode != SCALED:
            for p in range(width):
                message[p] -= high
            return high
        scale = 1 / high
        self.lows[c] = low * scale
        for p in range(width):
            message[p] *= scale
        return log(high)

    cdef double upward(self, Mode mode) except? 1e300 nogil:
        cdef Py_ssize_t c
        cdef double total = self.tree.constant
        self.mode, self.collected = mode, False
        for c in range(self.tree.n):
            if mode == SCALED and self.may_underflow(c):
                # A state lost here could be the one that later factors favour.
                return self.upward(LOGS)
            total += self.send(c)
            if not total > -INFINITY:
                return -INFINITY
        self.collected = total > -INFINITY
        return total

    cdef int believe(self, Py_ssize_t c) except -1 nogil:
        """The clique's joint marginal, from that of its neighbours, which replaced its message."""
        cdef Py_ssize_t p, n, row, at = 0, width = self.width(c)
        cdef Py_ssize_t k = self.sizes[self.tree.leader(c)]
        cdef double* marginal = self.messages + self.message_starts[c]
        cdef double* run = self.run
        if width == 1:
            marginal[0] = 1
        self.build(c)
        while at < width:
            n = min(<Py_ssize_t>CHUNK, width - at)
            if self.mode != SCALED:
                exp_rows(self.table + at, k, width, n, run)
            sum_rows(self.table + at, k, width, n, run)
            for p in range(n):
                # A sum is 0 or above SAFE, so this changes none but a 0.
                run[p] = marginal[at + p] / (run[p] + 1e-305)
            for row in range(k):
                combine(MULTIPLY, self.table + row * width + at, run, n)
            self.tick(k * n)
            at += n
        return 0

    cdef int downward(self, double* marginals, double* counts, double weight) except -1 nogil:
        """Either output may be null."""
        cdef Py_ssize_t c, i, p, child, n_factors = self.tree.n_factors
        self.collected = False
        for c in range(self.tree.n, -1, -1):
            if c < self.tree.n:
                self.believe(c)
                if marginals != NULL:
                    self.read_marginal(c, marginals)
            i = self.tree.first_input[c]
            while i >= 0:
                child = i - n_factors
                if child >= 0 and self.width(child) > 1:
                    for p in range(self.message_starts[child], self.message_starts[child + 1]):
                        self.messages[p] = 0
                    self.project(c, i, self.messages, 1)
                elif child < 0 and counts != NULL and c < self.tree.n:
                    self.project(c, i, counts, weight)
                elif child < 0 and counts != NULL:
                    counts[self.tree.cell_starts[i]] += weight
                i = self.tree.next_input[i]
        return 0

    cdef void read_marginal(self, Py_ssize_t c, double* out) noexcept nogil:
        cdef Py_ssize_t state, v = self.tree.leader(c)
        cdef double total = 0
        out += self.tree.state_starts[v] + self.observed[v]
        for state in range(self.sizes[v]):
            out[state] = sum_all(self.table + state * self.width(c), self.width(c))
            total += out[state]
        for state in range(self.sizes[v]):
            out[state] /= total

    cdef int trace(self, const double* uniforms, Py_ssize_t* states) except -1 nogil:
        """Choose each variable given the later ones: at random, or the best if no uniforms."""
        cdef Py_ssize_t c, i, j, v, k, n, at, stride, choice
        cdef const Py_ssize_t* members
        cdef const double* source
        cdef double shift, left
        cdef double* line = self.run
        for v in range(self.tree.n):
            states[v] = 0
        for c in range(self.tree.n - 1, -1, -1):
            v, i = self.tree.leader(c), self.tree.first_input[c]
            k, choice = self.sizes[v], 0
            for j in range(k):
                line[j] = 1 if self.mode == SCALED else 0
            while i >= 0 and k > 1:
                at, members = self.place(i), self.tree.scope(i, &n)
                stride, self.strides[v] = self.strides[v], 0
                for j in range(n):
                    if self.sizes[members[j]] > 1:
                        at += self.strides[members[j]] * states[members[j]]
                    self.strides[members[j]] = 0
                source = self.store(i) + at
                for j in range(k):
                    if self.mode == SCALED:
                        line[j] *= source[j * stride]
                    else:
                        line[j] += source[j * stride]
                i = self.tree.next_input[i]
            if uniforms == NULL:
                for j in range(k):
                    choice = j if line[j] > line[choice] else choice
            else:
                if self.mode != SCALED:
                    exp_rows(line, k, 1, 1, &shift)
                left = uniforms[v] * sum_all(line, k)
                for j in range(k):
                    if line[j] > 0 and left >= 0:
                        choice, left = j, left - line[j]
            states[v] = self.observed[v] + choice
            self.tick(k + 32)
        return 0

    def collect(self):
        """Return the log partition function. `marginals` or `sample` may follow, unless -inf."""
        cdef double total
        with nogil:
            total = self.upward(SCALED)
        return total

    def marginals(self):
        """Every variable's probabilities, end to end."""
        require(self.collected and self.mode != MAXIMA, "collect must come first")
        result = np.zeros(self.tree.state_starts[self.tree.n])
        cdef double[::1] out = result
        with nogil:
            self.downward(&out[0], NULL, 0)
        return result

    def maximize(self, Py_ssize_t[::1] states):
        """Write the most probable states, and return the log of the product there."""
        cdef double total
        require(states.shape[0] == self.tree.n, "states must have an entry a variable")
        with nogil:
            total = self.upward(MAXIMA)
            if self.collected:
                self.trace(NULL, &states[0])
        return total

    def sample(self, const double[:, ::1] uniforms, Py_ssize_t[:, ::1] states):
        cdef Py_ssize_t row
        require(self.collected and self.mode != MAXIMA, "collect must come first")
        require(
            uniforms.shape[0] == states.shape[0]
            and uniforms.shape[1] == states.shape[1] == self.tree.n,
            "uniforms and states must have a column a variable",
        )
        with nogil:
            for row in range(states.shape[0]):
                self.trace(&uniforms[row, 0], &states[row, 0])

    def rows(
        self, const Py_ssize_t[:, ::1] rows, const double[::1] weights, double[::1] log_sums,
        double[::1] counts,
    ):
        """Write each row's log partition function. Given weights, add to the factors' counts."""
        cdef Py_ssize_t row, n = rows.shape[0]
        cdef bint counting = weights is not None
        require(rows.shape[1] == self.tree.n and log_sums.shape[0] == n, "shapes must agree")
        if counting:
            require(
                weights.shape[0] == n and counts.shape[0] == self.tree.logs.shape[0],
                "there must be a weight a row and a count a cell",
            )
        with nogil:
            for row in range(n):
                self.observe(&rows[row, 0])
                log_sums[row] = self.upward(SCALED)
                if counting and self.collected:
                    self.downward(NULL, &counts[0], weights[row])
