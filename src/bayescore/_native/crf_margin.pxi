# The dual steps of max-margin training, on the patterns and scores of crf.pyx.

import numpy as np

from libc.math cimport INFINITY
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcmp, memcpy, memset

from bayescore._native.chain_max cimport _maximize, _trace_back
from bayescore._native.chain_rows cimport Evidence, Tables, Total, _banded, _prepare, _width, flag
from bayescore._native.layout cimport require


# The label paths among which one sequence's dual mass is shared.
cdef struct Support:
    Py_ssize_t count
    Py_ssize_t capacity
    int* paths
    double* shares


cdef class MarginDual:
    """The dual of the structured hinge loss with Hamming costs, for one thread.

    Sequence i has a distribution over paths, at first all on its true one, and
    ``weights = variances * sum of frequency[i] * (true counts - expected counts)``.
    The weights are those of the pairs and then all transitions.
    """

    cdef Pattern rows, pairs
    cdef const double[::1] values, frequency, variances
    cdef const Py_ssize_t[::1] bounds, in_order
    cdef const int[::1] truth
    cdef double[::1] weights, change
    cdef double[:, ::1] unary, room, links
    cdef Py_ssize_t[::1] traced, touched
    cdef int[::1] best
    cdef flag[::1] last, pointers, marked
    cdef Py_ssize_t states, width, n_sequences, n_touched
    cdef Support* supports

    def __cinit__(
        self, Pattern rows not None, const double[::1] values not None, Pattern pairs not None,
        ends, truth, const double[::1] frequency not None, const double[::1] variances not None,
    ):
        bounds, truth = np.array([0, *ends], np.intp), np.array(truth, np.intc)
        cdef Py_ssize_t states = pairs.width, width = _width(states), i
        cdef Py_ssize_t size = pairs.size + states * states, n = len(bounds) - 1
        require(
            0 < n == frequency.shape[0] and (np.diff(bounds) > 0).all()
            and bounds[n] == rows.height == len(truth) and values.shape[0] == rows.size
            and rows.width == pairs.height and variances.shape[0] == size
            and 0 <= truth.min() and truth.max() < states,
            "the rows, sequences, labels and variances must match",
        )
        cdef Py_ssize_t longest = np.diff(bounds).max()
        self.rows, self.values, self.pairs, self.bounds = rows, values, pairs, bounds
        self.truth, self.frequency, self.variances = truth, frequency, variances
        self.states, self.width = states, width
        self.weights, self.change = np.zeros((2, size))
        self.touched, self.marked = np.zeros(size, np.intp), np.zeros(size, np.uint8)
        self.unary, self.room = np.zeros((longest, states)), np.zeros((3, longest * width))
        self.in_order, self.traced = np.arange(longest, dtype=np.intp), np.zeros(longest, np.intp)
        self.best = np.zeros(longest, np.intc)
        self.last, self.pointers = np.zeros((2, longest), np.uint8)
        links = np.full((2 * width + 3, width), -np.inf)
        links[2 * width, :states] = links[2 * width + 1] = 0.0
        self.links = links
        self.supports = <Support*>calloc(n, sizeof(Support))
        if not self.supports:
            raise MemoryError("There is no memory left for the sequences' paths.")
        self.n_sequences = n
        for i in range(n):
            self._join(i, &self.truth[self.bounds[i]])
            self.supports[i].shares[0] = 1.0

    def __dealloc__(self):
        cdef Py_ssize_t i
        for i in range(self.n_sequences):
            free(self.supports[i].paths)
            free(self.supports[i].shares)
        free(self.supports)

    def point(self):
        """A copy of the weights."""
        return np.array(self.weights)

    def visit(self, const Py_ssize_t[::1] order not None, bint move):
        """Each listed sequence's hinge loss and share of the duality gap, before any move."""
        found = np.empty((2, order.shape[0]))
        cdef double[:, ::1] out = found
        cdef Py_ssize_t at
        for at in range(order.shape[0]):
            require(0 <= order[at] < self.n_sequences, "order must list sequences")
        with nogil:
            for at in range(order.shape[0]):
                self._visit(order[at], move, &out[0, at], &out[1, at])
        return found

    cdef Py_ssize_t _join(self, Py_ssize_t i, const int* path) except -1 nogil:
        """The path's place in the support, where it is put if it is new."""
        cdef Support* s = self.supports + i
        cdef Py_ssize_t length = self.bounds[i + 1] - self.bounds[i], k
        cdef void* paths
        cdef void* shares
        for k in range(s.count):
            if memcmp(s.paths + k * length, path, length * sizeof(int)) == 0:
                return k
        if s.count == s.capacity:
            k = 2 * s.capacity + 1
            paths = realloc(s.paths, k * length * sizeof(int))
            s.paths = <int*>paths if paths else s.paths
            shares = realloc(s.shares, k * sizeof(double))
            s.shares = <double*>shares if shares else s.shares
            if not (paths and shares):
                with gil:
                    raise MemoryError("There is no memory left for the sequences' paths.")
            s.capacity = k
        memcpy(s.paths + s.count * length, path, length * sizeof(int))
        s.shares[s.count] = 0.0
        s.count += 1
        return s.count - 1

    cdef void _decode(self, Py_ssize_t length) noexcept nogil:
        """The best path under ``unary``, by the chain's own Viterbi passes."""
        cdef Py_ssize_t states = self.states, width = self.width, i, j
        cdef const double* steps = &self.weights[self.pairs.size]
        cdef double* forward = &self.links[0, 0]
        cdef double* prior = &self.links[2 * width + 2, 0]
        cdef Total total = Total(0.0, 0.0)
        cdef Evidence e = Evidence(
            &self.room[0, 0], NULL, &self.room[1, 0], &self.in_order[0], NULL, 0
        )
        cdef Tables c
        for i in range(states):
            for j in range(states):
                forward[_banded(i, j, width)] = self.links[width + j, i] = steps[i * states + j]
        c.states, c.width, c.log_forward = states, width, forward
        c.log_inward, c.log_start = &self.links[width, 0], &self.links[2 * width, 0]
        c.padding = &self.links[2 * width + 1, 0]
        memcpy(prior, c.log_start, width * sizeof(double))
        self.last[length - 1] = 1
        _prepare(&c, &self.unary[0, 0], length, True, &e)
        memset(&self.traced[0], 0, length * sizeof(Py_ssize_t))
        if length == _maximize(
            &c, &e, &self.last[0], length, NULL, prior, &self.room[2, 0], &self.pointers[0], &total
        ):
            _trace_back(&c, &self.last[0], length, &self.room[2, 0], &self.pointers[0], 0,
                        &self.traced[0])
        self.last[length - 1] = 0
        for i in range(length):
            self.best[i] = <int>min(self.traced[i], states - 1)

    cdef double _value(self, const int* path, Py_ssize_t length) noexcept nogil:
        cdef const double* steps = &self.weights[self.pairs.size]
        cdef double total = self.unary[0, path[0]]
        cdef Py_ssize_t t
        for t in range(1, length):
            total += self.unary[t, path[t]] + steps[path[t - 1] * self.states + path[t]]
        return total

    cdef void _count(self, Py_ssize_t j, double amount) noexcept nogil:
        if not self.marked[j]:
            self.marked[j], self.touched[self.n_touched] = 1, j
            self.n_touched += 1
        self.change[j] += amount

    cdef double _difference(self, Py_ssize_t i, const int* to, const int* away) noexcept nogil:
        """Put one path's counts less another's in ``change``, and return its squared length."""
        cdef Py_ssize_t start = self.bounds[i], offset = self.pairs.size, t, at, j, feature
        cdef double squares = 0.0
        for t in range(self.bounds[i + 1] - start):
            if t and (to[t] != away[t] or to[t - 1] != away[t - 1]):
                self._count(offset + to[t - 1] * self.states + to[t], 1.0)
                self._count(offset + away[t - 1] * self.states + away[t], -1.0)
            if to[t] == away[t]:
                continue
            for at in range(self.rows.first[start + t], self.rows.first[start + t + 1]):
                feature = self.rows.index[at]
                for j in range(self.pairs.first[feature], self.pairs.first[feature + 1]):
                    if self.pairs.index[j] == to[t]:
                        self._count(j, self.values[at])
                    elif self.pairs.index[j] == away[t]:
                        self._count(j, -self.values[at])
        for at in range(self.n_touched):
            j = self.touched[at]
            squares += self.change[j] * self.change[j] * self.variances[j]
        return squares

    cdef int _visit(self, Py_ssize_t i, bint move, double* loss, double* gap) except -1 nogil:
        """Move mass from the support's worst path to the best of all, as far as gains."""
        cdef Py_ssize_t start = self.bounds[i], length = self.bounds[i + 1] - start
        cdef Py_ssize_t t, k, j, worst = 0
        cdef Support* s = self.supports + i
        cdef double top, value, lowest = INFINITY, step
        _score(self.rows, &self.values[0], self.pairs, &self.weights[0], start, length,
               &self.unary[0, 0])
        for t in range(length):
            self.unary[t, self.truth[start + t]] -= 1.0  # as if each wrong label gained 1
        self._decode(length)
        top, gap[0] = self._value(&self.best[0], length), 0.0
        loss[0] = self.frequency[i] * (top - self._value(&self.truth[start], length))
        for k in range(s.count):
            value = self._value(s.paths + k * length, length)
            gap[0] += self.frequency[i] * s.shares[k] * (top - value)
            if value < lowest:
                worst, lowest = k, value
        if not (move and top > lowest):
            return 0
        k = self._join(i, &self.best[0])
        value = self.frequency[i] * self._difference(i, &self.best[0], s.paths + worst * length)
        step = s.shares[worst]
        if top - lowest < step * value:
            step = (top - lowest) / value
        for t in range(self.n_touched):
            j = self.touched[t]
            self.weights[j] -= step * self.frequency[i] * self.variances[j] * self.change[j]
            self.change[j], self.marked[j] = 0.0, 0
        self.n_touched = 0
        s.shares[k] += step
        s.shares[worst] -= step
        if s.shares[worst] <= 0:
            s.count -= 1
            if worst < s.count:
                s.shares[worst] = s.shares[s.count]
                memcpy(s.paths + worst * length, s.paths + s.count * length, length * sizeof(int))
        return 0
