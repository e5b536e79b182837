"""Passes over a Markov chain that see only start, transitions and log likelihoods.

A ``Sweep`` works on one segment of rows at a time, and ``last`` marks the rows that end a
sequence. A forward pass takes and leaves a *carry*, so segments can follow one another or be
run again from a saved carry. The backward passes read only what the forward pass stored.
Given whole sequences, ``gather`` and ``decode`` run both ways over a few of them at a time, while
those are in cache.
"""

import numpy as np

from libc.string cimport memchr, memset
from scipy.linalg.cython_blas cimport dgemm

from bayescore._native.chain_max cimport Leader, _maximize, _trace_back
from bayescore._native.chain_max_glides cimport STRETCH, Glide, _glide
from bayescore._native.chain_rows cimport (
    CHUNK, HELD, Evidence, Tables, Total, _copy, _exponentiate, _prepare, _prepare_gaussians, flag,
)
from bayescore._native.chain_source cimport TALLIES, Source, _add_statistics, _later
from bayescore._native.chain_sum cimport _filter, _normalise, _sample, _smooth
from bayescore._native.layout cimport require
from bayescore._native.simd cimport LANES, vaccumulate, vload

include "chain_tables.pxi"

cdef enum:
    PIECE = 16384  # rows × width of whole sequences that are taken together
    FOLLOWED = 32  # the width from which a leader saves more than its mispredicted branches cost

cdef struct Sums:
    double* starts
    double* steps
    double* statistics


cdef inline Tables _of_width(const Tables* c, Py_ssize_t width) noexcept nogil:
    """A copy whose width the compiler knows, or at least knows to exceed HELD."""
    cdef Tables known = c[0]
    known.width = width
    return known


cdef Py_ssize_t _n_rows(const Py_ssize_t[::1] ends):
    return ends[ends.shape[0] - 1] if ends.shape[0] else 0


cdef inline Py_ssize_t _chunk(Py_ssize_t width) noexcept nogil:
    """Few enough rows that they leave the first cache to the matrix."""
    return min(max(1024 // width, 4), CHUNK) if width < 48 else 4


cdef class Sweep:
    """One thread's room for segments of up to ``capacity`` rows."""

    cdef Chain chain  # that of the last forward pass
    cdef Py_ssize_t count  # its rows, if a backward pass may read them
    cdef Py_ssize_t states
    cdef double[:, ::1] rows, predicted, scratch, weights, ratios, pairs, reaches
    cdef double[:, ::1] room  # for the evidence
    cdef Evidence evidence
    cdef flag[::1] logged, last, found  # Viterbi keeps its pointers in `logged`
    cdef object memory  # of `rows` and `predicted`
    cdef readonly object spare  # a matrix of capacity × states, for the caller

    def __cinit__(self, Py_ssize_t states, Py_ssize_t capacity):
        require(states > 0 and capacity > 0, "the states and the capacity must be positive")
        self.states = states
        # One allocation, which the C library then keeps for the next call.
        cdef Py_ssize_t width = _width(states), block = min(capacity, CHUNK)
        sizes = [capacity, capacity, capacity, 3 * _chunk(width), block, block, width]
        whole = _aligned(sum(sizes) + states, width)
        parts = np.split(whole, np.cumsum(sizes))
        self.rows, self.predicted, spare, self.scratch = parts[:4]
        self.weights, self.ratios, self.pairs, self.reaches = parts[4:]
        self.memory = whole[:2 * capacity].reshape(2, -1)
        self.spare = spare.reshape(-1)[:capacity * states].reshape(-1, states)
        self.logged, self.last = np.zeros((2, capacity), np.uint8)
        self.found = np.zeros(states, np.uint8)

    cdef Source _begin(
        self, Chain chain, const double[:, ::1] table, const Py_ssize_t[::1] index,
        const double[:, :, ::1] gaussians, Py_ssize_t count,
    ) except *:
        """Check the evidence for ``count`` rows, and make room for it."""
        cdef const Tables* c = &chain.tables
        cdef Source source = Source(&table[0, 0], table.shape[1], NULL, table.shape[0], NULL)
        cdef Py_ssize_t size = _chunk(c.width)
        require(
            c.states == self.states
            and 0 < count == (source.kinds if index is None else len(index)),
            "the segment does not fit the sweep",
        )
        if gaussians is None:
            require(source.columns == c.states, "the table must have a column a state")
        else:
            require(
                index is None and gaussians.shape[0] == (c.states + LANES - 1) // LANES
                and gaussians.shape[1] == 3 * source.columns + 1 and gaussians.shape[2] == LANES,
                "the Gaussians must match the states and the table",
            )
            source.gaussians = &gaussians[0, 0, 0]
        if chain is not self.chain:
            memset(&self.found[0], 0, c.states)
        self.chain, self.count, self.room = chain, 0, self.scratch
        if index is not None:
            # Smoothing uses the scratch, and the evidence of a table must outlast that.
            source.index, size = &index[0], max(source.kinds, 1)
            self.room = _aligned(3 * size, c.width)
        self.evidence = Evidence(
            &self.room[0, 0], &self.room[size, 0], &self.room[2 * size, 0], NULL, NULL, 0
        )
        return source

    cdef Py_ssize_t _advance(
        self, Source source, Py_ssize_t count, double* carry, bint best, Total* total, bint first,
    ) noexcept nogil:
        """Return the first impossible row, or ``count``, or -1 if the index leaves the table."""
        cdef const Tables* c = &self.chain.tables
        cdef Tables known
        cdef Py_ssize_t outside = 0, t
        if source.index:
            for t in range(count):
                outside |= source.index[t] | (source.kinds - 1 - source.index[t])
            if outside < 0:
                return -1
            if first:
                _prepare(c, source.table, source.kinds, best, &self.evidence)
        if c.width == LANES:
            known = _of_width(c, LANES)
            return _forward(self, &known, source, self.evidence, count, carry, best, total)
        if c.width == 2 * LANES:
            known = _of_width(c, 2 * LANES)
            return _forward(self, &known, source, self.evidence, count, carry, best, total)
        if c.width == 3 * LANES:
            known = _of_width(c, 3 * LANES)
            return _forward(self, &known, source, self.evidence, count, carry, best, total)
        if c.width == HELD:
            known = _of_width(c, HELD)
            return _forward(self, &known, source, self.evidence, count, carry, best, total)
        known = _of_width(c, max(c.width, HELD + 1))
        return _forward(self, &known, source, self.evidence, count, carry, best, total)

    cdef void _retreat(
        self, Py_ssize_t t, int size, double* out, Py_ssize_t stride, double* counts,
    ) noexcept nogil:
        """Smooth a chunk of rows from t on. The row after it is in ``scratch[2]``."""
        cdef const Tables* c = &self.chain.tables
        cdef Tables known
        cdef int width = c.width
        cdef double one = 1.0
        if width == LANES:
            known = _of_width(c, LANES)
            _backward(self, &known, t, size, out, stride, counts)
        elif width == 2 * LANES:
            known = _of_width(c, 2 * LANES)
            _backward(self, &known, t, size, out, stride, counts)
        elif width == 3 * LANES:
            known = _of_width(c, 3 * LANES)
            _backward(self, &known, t, size, out, stride, counts)
        elif width == HELD:
            known = _of_width(c, HELD)
            _backward(self, &known, t, size, out, stride, counts)
        else:
            known = _of_width(c, max(width, HELD + 1))
            _backward(self, &known, t, size, out, stride, counts)
        if width > LANES:
            # pairs += filtered.T @ ratios, while both are in cache
            dgemm("N", "T", &width, &width, &size, &one, &self.ratios[0, 0], &width,
                  &self.rows[t, 0], &width, &one, &self.pairs[0, 0], &width)

    cdef void _trace(self, Py_ssize_t count, Py_ssize_t later, Py_ssize_t* out) noexcept nogil:
        cdef const Tables* c = &self.chain.tables
        cdef Tables known = _of_width(c, HELD)
        if c.width == HELD:
            _trace_back(&known, &self.last[0], count, &self.rows[0, 0], &self.logged[0], later, out)
        else:
            _trace_back(c, &self.last[0], count, &self.rows[0, 0], &self.logged[0], later, out)

    cdef void _clear(self) noexcept nogil:
        cdef Py_ssize_t width = self.pairs.shape[0]
        memset(&self.pairs[0, 0], 0, width * width * sizeof(double))

    cdef void _count_pairs(self, double[:, ::1] counts) noexcept nogil:
        cdef const Tables* c = &self.chain.tables
        cdef Py_ssize_t width = c.width, i, j
        for i in range(c.states):
            for j in range(c.states):
                counts[i, j] += c.inward[j * width + i] * self.pairs[i, j]

    def forward(
        self, Chain chain not None, const double[:, ::1] table not None,
        const Py_ssize_t[::1] index, const flag[::1] last not None, double[:, ::1] carry not None,
        bint best, const double[:, :, ::1] gaussians=None,
    ):
        """Filter, or if ``best`` run Viterbi's recursion.

        Row t's log likelihoods are ``table[index[t]]``, or ``table[t]`` if ``index`` is None.
        Given the ``lanes`` of a diagonal ``families.Quadratic``, they are its values at that row.
        Return the segment's share of the log probability, and its first impossible row or -1.
        """
        cdef Py_ssize_t count = last.shape[0], done, t
        cdef Total total = Total(0.0, 0.0)
        cdef Source source = self._begin(chain, table, index, gaussians, count)
        cdef flag* flags = &self.last[0]
        cdef const flag* given = &last[0]
        require(
            count <= self.rows.shape[0] and carry.shape[0] == 2
            and carry.shape[1] == chain.tables.width,
            "the segment does not fit the sweep",
        )
        with nogil:
            for t in range(count):
                flags[t] = given[t] != 0
            done = self._advance(source, count, &carry[0, 0], best, &total, True)
        require(done >= 0, "the index must pick rows of the table")
        self.count = count if done == count else 0
        return total.value, -1 if done == count else done

    cdef Py_ssize_t _whole(
        self, Source source, const Py_ssize_t[::1] ends, Py_ssize_t* path, Sums* sums, Total* total,
    ) except -2:
        """Pass over sequences, for a ``path``, ``sums`` or neither. Return as ``forward`` does."""
        cdef const Tables* c = &self.chain.tables
        cdef Py_ssize_t capacity = self.rows.shape[0], most = min(PIECE // c.width, capacity)
        cdef Py_ssize_t n = ends.shape[0], first = 0, count = 0, done = 0, k = 0, j
        cdef double[:, ::1] carry = self.chain.first_carry()
        for j in range(n):
            require(
                first < ends[j] <= first + capacity, "a sequence must have rows that fit the sweep"
            )
            first = ends[j]
        first = 0
        with nogil:
            while k < n and done == count:
                first, j = first + count, k + 1
                while j < n and ends[j] - first <= most:
                    j += 1
                count = ends[j - 1] - first
                memset(&self.last[0], 0, count)
                for k in range(k, j):
                    self.last[ends[k] - first - 1] = 1
                k = j
                done = self._advance(
                    _later(source, first), count, &carry[0, 0], path != NULL, total, first == 0
                )
                if done == count and path:
                    self._trace(count, 0, path + first)
                elif done == count and sums:
                    self._add_up(_later(source, first), count, sums)
        require(done >= 0, "the index must pick rows of the table")
        return -1 if done == count else first + done

    cdef void _add_up(self, Source source, Py_ssize_t stop, Sums* sums) noexcept nogil:
        cdef Py_ssize_t width = self.rows.shape[1], size, t, r, q
        cdef const double* weights = &self.weights[0, 0]
        cdef const flag* last = &self.last[0]
        cdef const flag* end
        while stop:
            size = min(stop, CHUNK)
            t = stop - size
            self._retreat(t, size, &self.weights[0, 0], width, sums.steps)
            _add_statistics(_later(source, t), weights, size, self.states, width, sums.statistics)
            r = 0 if t == 0 or last[t - 1] else -1
            while True:
                for q in range(width // LANES if r >= 0 else 0):
                    vaccumulate(sums.starts + q * LANES, vload(weights + r * width + q * LANES))
                r = max(r, 0)
                end = <const flag*>memchr(last + t + r, 1, size - 1 - r)
                if not end:
                    break
                r = end + 1 - (last + t)
            stop = t

    def decode(
        self, Chain chain not None, const double[:, ::1] table not None,
        const Py_ssize_t[::1] index, const double[:, :, ::1] gaussians,
        const Py_ssize_t[::1] ends not None, Py_ssize_t[::1] out not None,
    ):
        """Write the best paths of the sequences that stop at ``ends``. Otherwise as ``forward``."""
        cdef Total total = Total(0.0, 0.0)
        cdef Source source = self._begin(chain, table, index, gaussians, _n_rows(ends))
        require(out.shape[0] == _n_rows(ends), "out must have a state a row")
        failed = self._whole(source, ends, &out[0], NULL, &total)
        return total.value, failed

    def gather(
        self, Chain chain not None, const double[:, ::1] table not None,
        const Py_ssize_t[::1] index, const double[:, :, ::1] gaussians,
        const Py_ssize_t[::1] ends not None, bint smooths,
    ):
        """Filter the sequences that stop at ``ends``. Return as ``forward`` does, and then None.

        If it ``smooths``, that last is the expected starts, the expected transitions, and what
        ``families.tally`` gives for the index or ``families.moments`` about the Gaussians' means.
        """
        cdef Total total = Total(0.0, 0.0)
        cdef Source source = self._begin(chain, table, index, gaussians, _n_rows(ends))
        cdef Py_ssize_t width = chain.tables.width, states = self.states, failed
        if not smooths:
            failed = self._whole(source, ends, NULL, NULL, &total)
            return total.value, failed, None
        require(source.index or source.gaussians, "a plain table has no statistics")
        starts, steps = np.zeros(width), np.zeros((states, states))
        if source.index:
            found = np.zeros((TALLIES if width == LANES else 1, source.kinds, width))
        else:
            found = np.zeros((gaussians.shape[0], 3 * source.columns, LANES))
        cdef double[::1] start_counts = starts
        cdef double[:, ::1] counts = steps
        cdef double[:, :, ::1] statistics = found
        cdef Sums sums = Sums(&start_counts[0], &counts[0, 0], &statistics[0, 0, 0])
        self._clear()
        failed = self._whole(source, ends, NULL, &sums, &total)
        self._count_pairs(counts)
        if source.index:
            found = np.add.reduce(found)[:, :states]
        else:
            found = found.transpose(0, 2, 1).reshape(-1, 3, source.columns)[:states]
        return total.value, failed, (starts[:states], steps, found)

    cdef int _check_rows(self, double[:, ::1] out) except -1:
        return require(
            0 < self.count == out.shape[0] and out.shape[1] == self.states,
            "out must match the segment",
        )

    cdef int _check_path(self, Py_ssize_t later, Py_ssize_t[::1] out) except -1:
        return require(
            0 < self.count == out.shape[0] and 0 <= later < self.states,
            "out must match the segment, and later must be a state",
        )

    def filtered(self, double[:, ::1] out not None):
        """Write the filtered probabilities."""
        self._check_rows(out)
        cdef const Tables* c = &self.chain.tables
        cdef const double* row
        cdef Py_ssize_t t
        with nogil:
            for t in range(self.count):
                row = &self.rows[t, 0]
                if self.logged[t]:
                    _exponentiate(row, 0.0, c.width, &self.scratch[0, 0])
                    row = &self.scratch[0, 0]
                elif c.width <= HELD:
                    _normalise(row, c.width, &self.scratch[0, 0])
                    row = &self.scratch[0, 0]
                _copy(row, c.states, &out[t, 0])

    def spent(self):
        """An ``out`` for ``smooth`` that lies over what it has just read, and so is in cache."""
        cdef Py_ssize_t width = self.rows.shape[1], end = self.count * width
        cells = self.memory[int(width > LANES), end - self.count * self.states:end]
        return cells.reshape(-1, self.states)

    def smooth(self, const double[::1] later not None, double[:, ::1] out not None):
        """Write the smoothed probabilities, given those of the row after the segment.

        Return the expected counts of the transitions out of its rows. This uses up the pass.
        """
        self._check_rows(out)
        require(later.shape[0] == self.states, "later must have one probability a state")
        cdef const Tables* c = &self.chain.tables
        cdef Py_ssize_t stop = self.count, t
        result = np.zeros((c.states, c.states))
        cdef double[:, ::1] counts = result
        with nogil:
            self._clear()
            memset(&self.scratch[2, 0], 0, c.width * sizeof(double))
            _copy(&later[0], c.states, &self.scratch[2, 0])
            while stop:
                t = max(stop - CHUNK, 0)
                self._retreat(t, stop - t, &out[t, 0], c.states, &counts[0, 0])
                stop = t
            self._count_pairs(counts)
        self.count = 0
        return result

    def sample(self, const double[::1] uniforms, Py_ssize_t later, Py_ssize_t[::1] out):
        """Draw a path, given the state of the row after the segment."""
        self._check_path(later, out)
        require(uniforms.shape[0] == self.count, "one uniform a row is needed")
        with nogil:
            _sample(&self.chain.tables, &self.last[0], self.count, &self.logged[0],
                    &self.rows[0, 0], &uniforms[0], later, &out[0], &self.scratch[0, 0])

    def trace_back(self, Py_ssize_t later, Py_ssize_t[::1] out not None):
        """Write the best path, given the state of the row after the segment."""
        self._check_path(later, out)
        with nogil:
            self._trace(self.count, later, &out[0])


cdef inline Py_ssize_t _forward(
    Sweep sweep, const Tables* c, Source source, Evidence e, Py_ssize_t count, double* carry,
    bint best, Total* total,
) noexcept nogil:
    """Return the first impossible row, or ``count``."""
    cdef const Py_ssize_t* index = source.index
    cdef Py_ssize_t in_order[CHUNK]
    cdef Py_ssize_t t = 0, columns = source.columns, size, done
    cdef Leader leader = Leader(0, &sweep.reaches[0, 0], &sweep.found[0], 0, 0)
    for done in range(CHUNK):
        in_order[done] = done
    e.row_bytes = sizeof(Py_ssize_t) if index else columns * sizeof(double)
    while t < count:
        size = (STRETCH if best else CHUNK) if index else _chunk(c.width)
        if best and source.gaussians and c.width <= HELD:
            t = _glide(c, Glide(source.table, columns, source.gaussians, e), True, &sweep.last[0],
                       t, count, carry + c.width, &sweep.rows[0, 0], &sweep.logged[0], total)
            if t == count:
                break
            if sweep.last[t]:
                size = 1
        size = min(size, count - t)
        if index:
            e.index, e.upcoming = index + t, <const char*>(index + t + size)
        else:
            e.index, e.upcoming = in_order, <const char*>(source.table + (t + size) * columns)
            if source.gaussians:
                _prepare_gaussians(c, source.table + t * columns, size, columns, source.gaussians,
                                   best, &e)
            else:
                _prepare(c, source.table + t * columns, size, best, &e)
        if best:
            done = _maximize(c, &e, &sweep.last[t], size, &leader if c.width >= FOLLOWED else NULL,
                             carry + c.width, &sweep.rows[t, 0], &sweep.logged[t], total)
        else:
            done = _filter(c, &e, &sweep.last[t], size, carry, &sweep.rows[t, 0],
                           &sweep.predicted[t, 0], &sweep.logged[t], total)
        t += done
        if done < size:
            break
    return t


cdef inline void _backward(
    Sweep sweep, const Tables* c, Py_ssize_t t, Py_ssize_t size, double* out, Py_ssize_t stride,
    double* counts,
) noexcept nogil:
    _smooth(c, &sweep.last[t], size, &sweep.logged[t], &sweep.rows[t, 0], &sweep.predicted[t, 0],
            &sweep.scratch[2, 0], out, stride, &sweep.ratios[0, 0], counts, &sweep.pairs[0, 0],
            &sweep.scratch[0, 0])


def walk(
    const double[:, ::1] cumulative not None, const double[::1] uniforms not None,
    const flag[::1] last not None, Py_ssize_t[::1] out not None,
):
    """Simulate states. ``cumulative`` has running sums of each state's row, then the start's."""
    cdef Py_ssize_t states = cumulative.shape[1], state = states, t, j
    cdef const double* row
    cdef double mass
    require(
        1 < cumulative.shape[0] == states + 1
        and uniforms.shape[0] == last.shape[0] == out.shape[0],
        "one row a state, and one uniform and flag a step, are needed",
    )
    with nogil:
        for t in range(out.shape[0]):
            row = &cumulative[state, 0]
            mass, state = uniforms[t] * row[states - 1], 0
            for j in range(states - 1):
                state += row[j] <= mass
            out[t] = state
            if last[t]:
                state = states
