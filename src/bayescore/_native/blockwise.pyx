"""Exact updates of one block of variables given the rest: Gibbs draws, mean field and ascent.

A block is solved by bucket elimination, as a ``Plan`` of ``graphical/_plan.py`` lays it out.
Indices come from that plan, so bounds are checked throughout.
"""

import numpy as np

cimport cython
from cpython.object cimport PyObject
from libc.math cimport INFINITY, exp, log

from bayescore._native.pacing cimport pace_polling
from bayescore._native.sampling cimport bitgen_t, random_standard_uniform, stream_of

cdef enum:  # the columns of `buckets`
    VARIABLE, SIZE, N_ROWS, CELL, ROW, PARENT, PARENT_MAP, TERM, GIVEN

cdef enum:  # the columns of `terms`
    FACTOR, MAP, LINK, PART, PART_MAP

cdef enum Source:  # what the variables outside a block contribute
    STATES, EXPECTATIONS


@cython.final
@cython.boundscheck(True)
cdef class Blocks:
    """Room to update the blocks of a plan. ``poll`` is called now and then, and may raise."""

    cdef const Py_ssize_t[::1] block_starts, maps, state_starts, cell_starts, sharer_starts, sharers
    cdef const Py_ssize_t[:, ::1] buckets, terms, given, links
    cdef const double[::1] cells
    cdef double[::1] tables, rows, parts, expected
    cdef double penalty
    cdef Py_ssize_t done
    cdef object poll

    def __init__(self, plan, poll=None):
        self.block_starts, self.buckets, self.terms = plan.block_starts, plan.buckets, plan.terms
        self.given, self.links, self.maps = plan.given, plan.links, plan.maps
        self.sharer_starts, self.sharers = plan.sharer_starts, plan.sharers
        self.state_starts, self.cell_starts = plan.state_starts, plan.cell_starts
        self.cells, self.poll = plan.cells, poll
        # The spare cells keep each chain's writes off the cache lines of the others.
        self.tables, self.rows = np.zeros((2, plan.n_cells + 16))
        self.parts, self.expected = np.zeros((2, plan.n_parts))

    cdef inline int pace(self, Py_ssize_t cells) except -1 nogil:
        return pace_polling(&self.done, cells, <PyObject*>self.poll)

    cdef int expect(self, Py_ssize_t term) except -1 nogil:
        """Average a log table over the other blocks. A zero that they can reach is ``penalty``."""
        cdef Py_ssize_t factor = self.terms[term, FACTOR], first = self.cell_starts[factor]
        cdef Py_ssize_t cell, i, other, part = self.terms[term, PART]
        cdef Py_ssize_t n = self.cell_starts[factor + 1] - first
        cdef double weight, share, value
        for i in range(part, self.terms[term + 1, PART]):
            self.expected[i] = 0
        for cell in range(n):
            weight = 1
            for i in range(self.sharer_starts[factor], self.sharer_starts[factor + 1]):
                other = self.sharers[i]
                if other != term:
                    share = self.parts[
                        self.terms[other, PART] + self.maps[self.terms[other, PART_MAP] + cell]
                    ]
                    if share == 0:
                        break
                    weight *= share
            else:
                value = self.cells[first + cell]
                if value == -INFINITY:
                    value = self.penalty
                i = part + self.maps[self.terms[term, PART_MAP] + cell]
                self.expected[i] += value if value == -INFINITY else weight * value
        return self.pace(n)

    cdef int collect(
        self, Py_ssize_t block, Source source, const Py_ssize_t[::1] states, bint maximize,
    ) except -1 nogil:
        """Make each bucket's table the distribution of its variable given the later ones."""
        cdef Py_ssize_t bucket, term, i, n, size, first, start, picks, row, parent
        cdef double peak, total
        for bucket in range(self.block_starts[block], self.block_starts[block + 1]):
            first = self.buckets[bucket, CELL]
            for i in range(self.buckets[bucket, SIZE] * self.buckets[bucket, N_ROWS]):
                self.tables[first + i] = 0
        for bucket in range(self.block_starts[block], self.block_starts[block + 1]):
            first, size = self.buckets[bucket, CELL], self.buckets[bucket, SIZE]
            n, parent = size * self.buckets[bucket, N_ROWS], self.buckets[bucket, PARENT]
            for term in range(self.buckets[bucket, TERM], self.buckets[bucket + 1, TERM]):
                picks = self.terms[term, MAP]
                if source == EXPECTATIONS:
                    self.expect(term)
                    start = self.terms[term, PART]
                    for i in range(n):
                        self.tables[first + i] += self.expected[start + self.maps[picks + i]]
                else:
                    start = self.cell_starts[self.terms[term, FACTOR]]
                    for i in range(self.terms[term, LINK], self.terms[term + 1, LINK]):
                        start += states[self.links[i, 0]] * self.links[i, 1]
                    for i in range(n):
                        self.tables[first + i] += self.cells[start + self.maps[picks + i]]
                self.pace(n)
            for row in range(self.buckets[bucket, N_ROWS]):
                start, peak, total = first + row * size, -INFINITY, 0
                for i in range(start, start + size):
                    peak = max(peak, self.tables[i])
                for i in range(start, start + size):
                    if self.tables[i] == -INFINITY:
                        self.tables[i] = 0
                    elif self.tables[i] == peak:
                        self.tables[i] = 1
                    else:
                        self.tables[i] = 0 if maximize else exp(self.tables[i] - peak)
                    total += self.tables[i]
                if total > 1:
                    for i in range(start, start + size):
                        self.tables[i] /= total
                    if parent >= 0 and not maximize:
                        peak += log(total)
                self.rows[self.buckets[bucket, ROW] + row] = peak
            if parent >= 0:
                first, picks = self.buckets[parent, CELL], self.buckets[bucket, PARENT_MAP]
                start = self.buckets[bucket, ROW]
                for i in range(self.buckets[parent, SIZE] * self.buckets[parent, N_ROWS]):
                    self.tables[first + i] += self.rows[start + self.maps[picks + i]]
            self.pace(n)
        return 0

    cdef int choose(
        self, Py_ssize_t block, Py_ssize_t[::1] states, bitgen_t* stream,
    ) except -1 nogil:
        """Draw the block's states, or without a stream take the first that are possible."""
        cdef Py_ssize_t bucket, i, start
        cdef double left
        for bucket in range(self.block_starts[block + 1] - 1, self.block_starts[block] - 1, -1):
            start = self.buckets[bucket, CELL]
            for i in range(self.buckets[bucket, GIVEN], self.buckets[bucket + 1, GIVEN]):
                start += states[self.given[i, 0]] * self.given[i, 1]
            left = random_standard_uniform(stream) if stream != NULL else 0
            for i in range(self.buckets[bucket, SIZE]):
                if self.tables[start + i] > 0:
                    states[self.buckets[bucket, VARIABLE]] = i
                    left -= self.tables[start + i]
                    if left < 0:
                        break
        return 0

    cdef int distribute(
        self, Py_ssize_t block, double[::1] marginals, double* entropy,
    ) except -1 nogil:
        """Turn the conditionals into joint marginals, and add each variable's to ``marginals``."""
        cdef Py_ssize_t bucket, i, first, start, picks, row, parent, size, place
        cdef double value, weight
        for bucket in range(self.block_starts[block + 1] - 1, self.block_starts[block] - 1, -1):
            start, parent = self.buckets[bucket, ROW], self.buckets[bucket, PARENT]
            for row in range(self.buckets[bucket, N_ROWS]):
                self.rows[start + row] = parent < 0
            if parent >= 0:
                first, picks = self.buckets[parent, CELL], self.buckets[bucket, PARENT_MAP]
                for i in range(self.buckets[parent, SIZE] * self.buckets[parent, N_ROWS]):
                    self.rows[start + self.maps[picks + i]] += self.tables[first + i]
            first, size = self.buckets[bucket, CELL], self.buckets[bucket, SIZE]
            place = self.state_starts[self.buckets[bucket, VARIABLE]]
            for row in range(self.buckets[bucket, N_ROWS]):
                weight = self.rows[start + row]
                for i in range(size):
                    value = self.tables[first + row * size + i]
                    if entropy != NULL and value > 0:
                        entropy[0] -= weight * value * log(value)
                    self.tables[first + row * size + i] = weight * value
                    marginals[place + i] += weight * value
            self.pace(size * self.buckets[bucket, N_ROWS])
        return 0

    cdef int publish(self, Py_ssize_t block, double* energy) except -1 nogil:
        """Keep the block's marginal on its part of each factor, for the other blocks."""
        cdef Py_ssize_t bucket, term, i, first, part, picks
        for bucket in range(self.block_starts[block], self.block_starts[block + 1]):
            first = self.buckets[bucket, CELL]
            for term in range(self.buckets[bucket, TERM], self.buckets[bucket + 1, TERM]):
                part, picks = self.terms[term, PART], self.terms[term, MAP]
                for i in range(part, self.terms[term + 1, PART]):
                    self.parts[i] = 0
                for i in range(self.buckets[bucket, SIZE] * self.buckets[bucket, N_ROWS]):
                    self.parts[part + self.maps[picks + i]] += self.tables[first + i]
                # A factor's expectation is final once the last of its blocks has moved.
                if term == self.sharers[self.sharer_starts[self.terms[term, FACTOR] + 1] - 1]:
                    for i in range(part, self.terms[term + 1, PART]):
                        if self.parts[i] > 0:
                            energy[0] += self.parts[i] * self.expected[i]
        return 0

    def sample(self, Py_ssize_t[::1] states, generator, Py_ssize_t n_sweeps, double[::1] sums):
        """Move ``states``. Add each block's conditional marginals to ``sums``, unless None."""
        cdef bitgen_t* stream = stream_of(generator)
        cdef Py_ssize_t block, _
        cdef bint record = sums is not None
        with nogil:
            for _ in range(n_sweeps):
                self.pace(0)  # there may be no blocks
                for block in range(self.block_starts.shape[0] - 1):
                    self.collect(block, STATES, states, False)
                    self.choose(block, states, stream)
                    if record:
                        self.distribute(block, sums, NULL)

    def climb(self, Py_ssize_t[::1] states):
        """Move each block in turn to its best states."""
        cdef Py_ssize_t block
        with nogil:
            for block in range(self.block_starts.shape[0] - 1):
                self.collect(block, STATES, states, True)
                self.choose(block, states, NULL)

    def start(self, const double[::1] marginals):
        """Begin mean field at a product of marginals."""
        cdef Py_ssize_t term, i, cell, stride, variable, size
        for term in range(self.terms.shape[0] - 1):
            for cell in range(self.terms[term + 1, PART] - self.terms[term, PART]):
                self.parts[self.terms[term, PART] + cell] = 1
                for i in range(self.terms[term, LINK], self.terms[term + 1, LINK]):
                    variable, stride = self.links[i, 0], max(self.links[i, 1], 1)
                    size = max(self.state_starts[variable + 1] - self.state_starts[variable], 1)
                    self.parts[self.terms[term, PART] + cell] *= marginals[
                        self.state_starts[variable] + cell // stride % size
                    ]
                self.pace(0)

    def improve(self, double[::1] marginals, double penalty):
        """One sweep of mean field. Add to ``marginals`` and return the bound.

        The log of a zero is taken as ``penalty``. If that is -inf, the start must avoid the zeros.
        """
        cdef Py_ssize_t block
        cdef double bound = 0
        cdef const Py_ssize_t[::1] no_states = np.zeros(0, np.intp)
        self.penalty = penalty
        with nogil:
            for block in range(self.block_starts.shape[0] - 1):
                self.collect(block, EXPECTATIONS, no_states, False)
                self.distribute(block, marginals, &bound)
                self.publish(block, &bound)
        return bound
