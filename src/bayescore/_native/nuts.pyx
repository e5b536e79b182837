"""The no-U-turn sampler, with multinomial choice along the trajectory (Betancourt 2017).

Momenta are in whitened units: with a root R of the metric's inverse, whose columns are the rows of
``directions``, a leapfrog step moves the point by ε R p and the momentum by ε Rᵀ gradient. One row
alone is the diagonal of R.
"""

import numpy as np

from libc.math cimport INFINITY, exp, log, pow, sqrt
from libc.string cimport memcpy, memset

from bayescore._native.layout cimport require
from bayescore._native.sampling cimport (
    PARTS, PLAIN, Evaluator, accepts, bitgen_t, evaluator_of, random_standard_normal,
    random_standard_uniform, stream_of, tempered,
)
from bayescore._native.sums cimport log_add

cdef enum:
    DEEPEST = 20
    DIVERGENCE = 1000  # an error in the energy that no sound step makes

# A stretch of trajectory. Its `choice` is a state: point, momentum, force, gradient, parts, energy.
cdef struct Tree:
    double* choice
    double* first  # the momenta at its ends, and the sum over it
    double* last
    double* total
    double log_weight


cdef inline bint _straight(
    const double* first, const double* last, const double* some, const double* more, Py_ssize_t n,
) noexcept nogil:
    """Whether both ends still move along the summed momentum, some + more."""
    cdef double a = 0.0, b = 0.0
    cdef Py_ssize_t j
    for j in range(n):
        a += first[j] * (some[j] + more[j])
        b += last[j] * (some[j] + more[j])
    return a > 0 and b > 0


cdef class Nuts:
    """Moves one chain's ``point`` in place, and tunes its ``step``."""

    cdef object density, generator, memory
    cdef Evaluator* target
    cdef bitgen_t* stream
    cdef Py_ssize_t size, length, n_leaps
    cdef double[::1] point
    cdef double[::1] step  # its size, the log of its running average, the mean miss, and the centre
    cdef const double[:, ::1] directions
    cdef Tree trees[DEEPEST + 2]
    cdef double* edges
    cdef double energy, accepted
    cdef bint diverged

    def __cinit__(
        self, density, generator, double[::1] point not None,
        const double[:, ::1] directions not None, double[::1] step not None,
    ):
        self.density, self.generator = density, generator
        self.target, self.stream = evaluator_of(density), stream_of(generator)
        cdef Py_ssize_t n = self.target.size, length = 4 * n + PARTS + 1, k
        require(
            point.shape[0] == n == directions.shape[1] and directions.shape[0] in (1, n)
            and step.shape[0] == 4, "the state does not fit the density",
        )
        self.point, self.directions, self.step = point, directions, step
        self.size, self.length = n, length
        self.memory = np.empty((DEEPEST + 8, length + 3 * n))[2:]
        cdef double[:, ::1] rows = self.memory
        for k in range(DEEPEST + 2):
            self.trees[k] = Tree(
                &rows[k, 0], &rows[k, length], &rows[k, length + n], &rows[k, length + 2 * n], 0.0
            )
        self.edges = &rows[DEEPEST + 2, 0]

    cdef int _locate(self, double* state) except -1 nogil:
        """Fill in a state's parts, gradient and force."""
        cdef Py_ssize_t n = self.size, i, j
        cdef const double* gradient = state + 3 * n
        cdef const double* root = &self.directions[0, 0]
        cdef double total
        self.target.evaluate(self.target.owner, 1, state, state + 4 * n, state + 3 * n, False)
        for i in range(n):
            if self.directions.shape[0] == 1:
                total = root[i] * gradient[i]
            else:
                total = 0.0
                for j in range(n):
                    total += root[i * n + j] * gradient[j]
            state[2 * n + i] = total
        return 0

    cdef double _energy(self, double* state) noexcept nogil:
        cdef double kinetic = 0.0
        cdef Py_ssize_t j
        for j in range(self.size, 2 * self.size):
            kinetic += state[j] * state[j]
        state[self.length - 1] = kinetic / 2 - tempered(state + 4 * self.size, 1.0)
        return state[self.length - 1]

    cdef int _leap(self, double* state, double step) except -1 nogil:
        cdef Py_ssize_t n = self.size, i, j
        cdef double* momentum = state + n
        cdef double* shift = state + 3 * n  # summed apart, so that a large point is rounded once
        cdef const double* root = &self.directions[0, 0]
        memset(shift, 0, n * sizeof(double))
        for i in range(n):
            momentum[i] += step / 2 * state[2 * n + i]
            if self.directions.shape[0] == 1:
                shift[i] = momentum[i] * root[i]
            else:
                for j in range(n):
                    shift[j] += momentum[i] * root[i * n + j]
        for i in range(n):
            state[i] += step * shift[i]
        self._locate(state)
        for i in range(n):
            momentum[i] += step / 2 * state[2 * n + i]
        return 0

    cdef void _plant(self, Tree* tree, const double* state, double log_weight) noexcept nogil:
        memcpy(tree.choice, state, self.length * sizeof(double))
        memcpy(tree.first, state + self.size, self.size * sizeof(double))
        memcpy(tree.last, tree.first, self.size * sizeof(double))
        memcpy(tree.total, tree.first, self.size * sizeof(double))
        tree.log_weight = log_weight

    cdef bint _join(self, Tree* tree, const Tree* more, bint eager) noexcept nogil:
        """Add ``more`` after the last end. Return whether the whole has yet to turn."""
        cdef Py_ssize_t n = self.size, j
        cdef double old = tree.log_weight, new = more.log_weight
        tree.log_weight = log_add(old, new)
        if accepts(self.stream, new - (old if eager else tree.log_weight)):
            memcpy(tree.choice, more.choice, self.length * sizeof(double))
        # The last two tests catch a turn that lies across the seam.
        cdef bint straight = (
            _straight(tree.first, more.last, tree.total, more.total, n)
            and _straight(tree.first, more.first, tree.total, more.first, n)
            and _straight(tree.last, more.last, tree.last, more.total, n)
        )
        for j in range(n):
            tree.total[j] += more.total[j]
            tree.last[j] = more.last[j]
        return straight

    cdef int _grow(self, Tree* tree, int depth, double* edge, double step) except -1 nogil:
        """Take 2^depth steps from ``edge``. Return 0 if they turn or diverge."""
        cdef double gain
        if depth:
            return (
                self._grow(tree, depth - 1, edge, step)
                and self._grow(&self.trees[depth - 1], depth - 1, edge, step)
                and self._join(tree, &self.trees[depth - 1], False)
            )
        self._leap(edge, step)
        self.n_leaps += 1
        gain = self.energy - self._energy(edge)
        if not -<double>DIVERGENCE < gain < INFINITY:
            self.diverged = True
            return 0
        self.accepted += exp(min(gain, 0.0))
        self._plant(tree, edge, gain)
        return 1

    cdef int _transition(self, int max_depth) except -1 nogil:
        """Replace the whole tree's choice with the next state, and return the depth reached."""
        cdef Tree* whole = &self.trees[DEEPEST]
        cdef Tree* more = &self.trees[DEEPEST + 1]
        cdef int depth, side, facing = 0
        cdef Py_ssize_t j
        memcpy(self.edges, whole.choice, self.length * sizeof(double))
        for j in range(self.size):
            self.edges[self.size + j] = random_standard_normal(self.stream)
        self.energy = self._energy(self.edges)
        memcpy(self.edges + self.length, self.edges, self.length * sizeof(double))
        self._plant(whole, self.edges, 0.0)
        self.n_leaps, self.accepted, self.diverged = 0, 0.0, False
        for depth in range(max_depth):
            side = random_standard_uniform(self.stream) < 0.5
            if side != facing:
                whole.first, whole.last, facing = whole.last, whole.first, side
            if not self._grow(more, depth, self.edges + side * self.length,
                              -self.step[0] if side else self.step[0]):
                return depth
            if not self._join(whole, more, True):
                return depth + 1
        return max_depth

    cdef void _tune(self, double count, double miss) noexcept nogil:
        """Hoffman and Gelman's dual averaging."""
        self.step[2] += (miss - self.step[2]) / (count + 10)
        cdef double log_step = self.step[3] - sqrt(count) / 0.1 * self.step[2]
        self.step[0] = exp(min(max(log_step, -200.0), 200.0))
        self.step[1] += (log(self.step[0]) - self.step[1]) * pow(count, -0.75)

    def run(
        self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t thin, int max_depth, double aim,
        double[:, ::1] draws not None, double[:, ::1] gradients, double[:, :] records not None,
    ):
        """Take steps ``first`` to ``stop`` of a stretch, and keep the last of every ``thin``.

        Unless ``aim`` is 0, the step size adapts to that acceptance rate. The rows of ``records``
        get the log density, energy and acceptance rate, and over the steps since the last that was
        kept, the greatest depth, the leapfrog steps and the divergences. They must start at zero.
        """
        cdef Py_ssize_t n = self.size, step, row
        cdef bint keep_gradients = gradients is not None
        cdef double* state = self.trees[DEEPEST].choice
        cdef int depth
        require(
            0 <= first <= stop and thin > 0 and 0 < max_depth <= DEEPEST and draws.shape[1] == n
            and stop <= thin * draws.shape[0] and np.shape(records) == (6, draws.shape[0])
            and (not keep_gradients or np.shape(gradients) == np.shape(draws)),
            "the outputs do not fit the steps",
        )
        with nogil:
            memcpy(state, &self.point[0], n * sizeof(double))
            self._locate(state)
            for step in range(first, stop):
                depth, row = self._transition(max_depth), step // thin
                if aim:
                    self._tune(step + 1, aim - self.accepted / self.n_leaps)
                memcpy(&draws[row, 0], state, n * sizeof(double))
                if keep_gradients:
                    memcpy(&gradients[row, 0], state + 3 * n, n * sizeof(double))
                records[0, row], records[1, row] = state[4 * n + PLAIN], state[self.length - 1]
                records[2, row] = self.accepted / self.n_leaps
                records[3, row] = max(records[3, row], depth)
                records[4, row] += self.n_leaps
                records[5, row] += self.diverged
            memcpy(&self.point[0], state, n * sizeof(double))
