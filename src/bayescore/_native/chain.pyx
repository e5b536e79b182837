"""Passes over a Markov chain that see only start, transitions and log likelihoods.

A ``Sweep`` works on one segment of rows at a time, and ``last`` marks the rows that end a
sequence. A forward pass takes and leaves a *carry*, so segments can follow one another or be
run again from a saved carry. The backward passes read only what the forward pass stored.
"""

import numpy as np

from libc.math cimport log
from libc.string cimport memcpy, memset

from bayescore._native.chain_max cimport _maximize, _trace_back
from bayescore._native.chain_rows cimport (
    CHUNK, LEAST_TRANSITION, NARROW, Evidence, Tables, Total, _banded, _copy, _exponentiate,
    _prepare, flag,
)
from bayescore._native.chain_sum cimport _filter, _sample, _smooth
from bayescore._native.layout cimport require
from bayescore._native.simd cimport LANES


cdef inline Tables _narrow(const Tables* c) noexcept nogil:
    cdef Tables narrow = c[0]
    narrow.width = NARROW
    return narrow


def _aligned(rows, width):
    """An empty matrix that starts on a cache line."""
    memory = np.empty(rows * width + 8)
    skip = -memory.ctypes.data % 64 // 8
    return memory[skip:skip + rows * width].reshape(rows, width)


cdef Py_ssize_t _width(Py_ssize_t states):
    cdef Py_ssize_t step = max(LANES, 2)
    return (states + step - 1) // step * step


cdef inline Py_ssize_t _chunk(Py_ssize_t width) noexcept nogil:
    """Few enough rows that they leave the first cache to the matrix."""
    return min(max(1024 // width, 4), CHUNK) if width < 48 else 4


cdef class Chain:
    """Start and transition probabilities, laid out for the passes. Threads may share one."""

    cdef Tables tables
    cdef object buffers  # keeps what `tables` points to alive
    cdef readonly object transitions  # those that the fast path uses

    def __cinit__(self, const double[::1] start not None, const double[:, ::1] matrix not None):
        cdef Py_ssize_t states = start.shape[0], width = _width(states), i, j, n_links = 0
        require(0 < states == matrix.shape[0] == matrix.shape[1], "one row a state is needed")
        stacked, links = _aligned(5 * width + 3, width), np.empty((states + 1) ** 2, np.intp)
        cdef double[:, ::1] rows = stacked
        cdef Py_ssize_t[::1] graph = links
        cdef double* forward = &rows[0, 0]
        cdef double* log_forward = &rows[width, 0]
        cdef double* backward = &rows[2 * width, 0]
        cdef double value, kept
        for j in range(width):
            if j < states:
                graph[j] = n_links
            for i in range(width):
                value = matrix[i, j] if i < states and j < states else 0.0
                kept = rows[3 * width + j, i] = value if value >= LEAST_TRANSITION else 0.0
                forward[_banded(i, j, width)] = backward[_banded(j, i, width)] = kept
                log_forward[_banded(i, j, width)] = rows[4 * width + j, i] = log(value)
                if value:
                    graph[states + 1 + n_links] = i
                    n_links += 1
            rows[5 * width, j] = start[j] if j < states else 1.0
            rows[5 * width + 1, j] = log(start[j] if j < states else 0.0)
            rows[5 * width + 2, j] = j >= states
        graph[states] = n_links
        self.buffers = stacked, links
        self.transitions = stacked[3 * width:3 * width + states, :states].T
        self.tables = Tables(
            states=states, width=width, start=&rows[5 * width, 0],
            log_start=&rows[5 * width + 1, 0], padding=&rows[5 * width + 2, 0], forward=forward,
            log_forward=log_forward, backward=backward, inward=&rows[3 * width, 0],
            log_inward=&rows[4 * width, 0], first_source=&graph[0], sources=&graph[states + 1],
        )

    def first_carry(self):
        """The carry before the first row of a sequence."""
        return self.buffers[0][5 * self.tables.width:][:2].copy()


cdef class Sweep:
    """One thread's room for segments of up to ``capacity`` rows."""

    cdef Chain chain  # that of the last forward pass
    cdef Py_ssize_t count  # its rows, if a backward pass may read them
    cdef Py_ssize_t states
    cdef double[:, ::1] rows, predicted, scratch
    cdef flag[::1] logged, last  # Viterbi keeps its pointers in `logged`
    cdef readonly object spare  # a matrix of capacity × states, for the caller

    def __cinit__(self, Py_ssize_t states, Py_ssize_t capacity):
        require(states > 0 and capacity > 0, "the states and the capacity must be positive")
        self.states = states
        # One allocation, which the C library then keeps for the next call.
        cdef Py_ssize_t width = _width(states)
        whole = _aligned(3 * capacity + 3 * _chunk(width), width)
        self.rows, self.predicted = whole[:capacity], whole[capacity:2 * capacity]
        self.spare = whole[2 * capacity:].reshape(-1)[:capacity * states].reshape(-1, states)
        self.scratch = whole[3 * capacity:]
        self.logged, self.last = np.zeros((2, capacity), np.uint8)

    def forward(
        self, Chain chain not None, const double[:, ::1] table not None,
        const Py_ssize_t[::1] index, const flag[::1] last not None, double[:, ::1] carry not None,
        bint best,
    ):
        """Filter, or if ``best`` run Viterbi's recursion.

        Row t's log likelihoods are ``table[index[t]]``, or ``table[t]`` if ``index`` is None.
        Return the segment's share of the log probability, and its first impossible row or -1.
        """
        cdef const Tables* c = &chain.tables
        cdef Py_ssize_t count = last.shape[0], kinds = table.shape[0], done, t
        cdef Total total = Total(0.0, 0.0)
        cdef Tables narrow = _narrow(c)
        require(
            table.shape[1] == c.states == self.states and count <= self.rows.shape[0]
            and count == (kinds if index is None else index.shape[0])
            and carry.shape[0] == 2 and carry.shape[1] == c.width,
            "the segment does not fit the sweep",
        )
        self.chain, self.count = chain, 0
        cdef double[:, ::1] room = self.scratch
        cdef const Py_ssize_t* picks = NULL
        cdef Py_ssize_t outside = 0, size = _chunk(c.width)
        if index is not None:
            picks = &index[0]
            if kinds > size:
                size, room = kinds, _aligned(3 * kinds, c.width)
        cdef Evidence e = Evidence(&room[0, 0], &room[size, 0], &room[2 * size, 0], picks)
        with nogil:
            if picks:
                for t in range(count):
                    outside |= picks[t] | (kinds - 1 - picks[t])
                _prepare(c, &table[0, 0], kinds, best, &e)
            if outside >= 0:
                memcpy(&self.last[0], &last[0], count)
                if c.width == NARROW:
                    done = _forward(self, &narrow, &table[0, 0], e, count, &carry[0, 0], best,
                                    &total)
                else:
                    done = _forward(self, c, &table[0, 0], e, count, &carry[0, 0], best, &total)
        require(outside >= 0, "the index must pick rows of the table")
        self.count = count if done == count else 0
        return total.value, -1 if done == count else done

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
                _copy(row, c.states, &out[t, 0])

    def smooth(self, const double[::1] later not None, double[:, ::1] out not None):
        """Write the smoothed probabilities, given those of the row after the segment.

        Return the expected counts of the transitions out of its rows. This uses up the pass.
        """
        self._check_rows(out)
        require(later.shape[0] == self.states, "later must have one probability a state")
        cdef const Tables* c = &self.chain.tables
        counts, pairs = np.zeros((c.states, c.states)), np.zeros((LANES, LANES))
        cdef double[:, ::1] sunk_counts = counts, lane_pairs = pairs
        cdef Tables narrow = _narrow(c)
        with nogil:
            memset(&self.scratch[2, 0], 0, c.width * sizeof(double))
            _copy(&later[0], c.states, &self.scratch[2, 0])
            if c.width == NARROW:
                _backward(self, &narrow, &out[0, 0], &sunk_counts[0, 0], &lane_pairs[0, 0])
            else:
                _backward(self, c, &out[0, 0], &sunk_counts[0, 0], &lane_pairs[0, 0])
        if c.width > LANES:
            pairs = np.asarray(self.rows)[:self.count].T @ np.asarray(self.predicted)[:self.count]
        self.count = 0
        return counts + self.chain.transitions * pairs[:c.states, :c.states]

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
        cdef const Tables* c = &self.chain.tables
        with nogil:
            _trace_back(c, &self.last[0], self.count, &self.rows[0, 0], &self.logged[0], later,
                        &out[0])


cdef inline Py_ssize_t _forward(
    Sweep sweep, const Tables* c, const double* table, Evidence e, Py_ssize_t count, double* carry,
    bint best, Total* total,
) noexcept nogil:
    """Return the first impossible row, or ``count``."""
    cdef const Py_ssize_t* index = e.index
    cdef Py_ssize_t in_order[CHUNK]
    cdef Py_ssize_t t = 0, size, done
    for done in range(CHUNK):
        in_order[done] = done
    while t < count:
        size = min(CHUNK if index else _chunk(c.width), count - t)
        if index:
            e.index = index + t
        else:
            e.index = in_order
            _prepare(c, table + t * c.states, size, best, &e)
        if best:
            done = _maximize(c, &e, &sweep.last[t], size, carry + c.width, &sweep.rows[t, 0],
                             &sweep.logged[t], total)
        else:
            done = _filter(c, &e, &sweep.last[t], size, carry, &sweep.rows[t, 0],
                           &sweep.predicted[t, 0], &sweep.logged[t], total)
        t += done
        if done < size:
            break
    return t


cdef inline void _backward(
    Sweep sweep, const Tables* c, double* out, double* counts, double* pairs,
) noexcept nogil:
    cdef Py_ssize_t stop = sweep.count, t
    while stop:
        t = max(stop - CHUNK, 0)
        _smooth(c, &sweep.last[t], stop - t, &sweep.logged[t], &sweep.rows[t, 0],
                &sweep.predicted[t, 0], &sweep.scratch[2, 0], out + t * c.states, counts, pairs,
                &sweep.scratch[0, 0])
        stop = t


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
