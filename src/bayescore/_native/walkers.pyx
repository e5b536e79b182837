"""Metropolis-Hastings, parallel tempering and slice sampling.

A walker is one rung of one chain's ladder; without tempering a chain has one rung. Walkers move
together, so that a vectorised log density sees them all at once. Each chain has its own stream of
random numbers, so it does not matter which others it moves with.

Row j of a walker's ``directions`` is a column of a root of its covariance. One row alone is the
diagonal of such a root.

If the density has a ceiling, a lone untempered walker refuses what the ceiling refuses, and does
not ask the density. It draws the same random numbers either way, so its chain is the same.
"""

import numpy as np

from libc.math cimport INFINITY, exp, fabs, log, pow, sqrt
from libc.string cimport memcpy

from bayescore._native.layout cimport require
from bayescore._native.sampling cimport (
    PARTS, PLAIN, TEMPERED, Evaluator, accepts, bitgen_t, evaluator_of, random_chisquare,
    random_standard_exponential, random_standard_normal, random_standard_uniform, stream_of,
    tempered,
)
from bayescore._native.simd cimport LANES, vec, vload, vstore

cdef enum Move:
    JOINT, AXES, FITTED, SLICE, CUSTOM

cdef enum:
    MOST_STEPS_OUT = 32

MOVES = {"joint": JOINT, "axes": AXES, "fitted": FITTED, "slice": SLICE, "custom": CUSTOM}


cdef inline void _exchange(double* a, double* b, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        a[j], b[j] = b[j], a[j]


cdef inline double _chance(double log_ratio) noexcept nogil:
    return 1.0 if log_ratio >= 0 else exp(log_ratio) if log_ratio < 0 else 0.0


cdef class Walkers:
    """Moves the arrays of ``state`` in place. Their first axis runs over chains, then rungs."""

    cdef object density, generators, proposal
    cdef Evaluator* target
    cdef Move move
    cdef bint strict, screened
    cdef Py_ssize_t count, rungs, size
    cdef size_t[::1] streams
    cdef double[:, ::1] points, parts, scales, tallies, trials, trial_parts
    cdef const double[:, :, ::1] directions, whiteners
    cdef const double[:, ::1] centres
    cdef const double[::1] betas
    cdef double[::1] corrections, white

    def __cinit__(self, density, list generators not None, dict state not None, str move, proposal,
                  bint strict):
        self.density, self.generators, self.proposal = density, list(generators), proposal
        self.target, self.move, self.strict = evaluator_of(density), MOVES[move], strict
        self.points, self.parts, self.betas = state["points"], state["parts"], state["betas"]
        self.directions, self.scales = state["directions"], state["scales"]
        self.tallies = state["tallies"]  # moves taken and tried; swap chances and swaps tried
        self.count, self.size = self.points.shape[0], self.target.size
        require(0 < len(generators) <= self.count and self.count % len(generators) == 0,
                "each chain needs a generator and a whole ladder")
        shapes = [np.shape(state[name]) for name in ("points", "scales", "parts", "tallies")]
        require(
            shapes == [(self.count, n) for n in (self.size, self.size, PARTS, 4)]
            and np.shape(state["betas"]) == (self.count,)
            and np.shape(self.directions) in [(self.count, n, self.size) for n in (1, self.size)],
            "the state does not fit the walkers",
        )
        self.rungs = self.count // len(generators)
        self.streams = np.array(
            [<size_t>stream_of(each) for each in generators], np.uintp
        ).repeat(self.rungs)
        self.trials = np.empty((self.count + 16, self.size))[8:]
        self.trial_parts = np.empty((self.count + 8, PARTS))[4:]
        self.corrections = np.zeros(self.count + 16)[8:]
        self.white = np.empty(self.size + 16)[8:]
        self.screened = self.target.ceiling != NULL and self.count == 1 and self.betas[0] == 1
        if self.move == FITTED:
            self.centres = state["centres"]
            require(np.shape(self.centres) == shapes[0], "each walker needs a centre")
            self.whiteners = np.ascontiguousarray(np.linalg.inv(self.directions).mT)

    cdef inline bitgen_t* _stream(self, Py_ssize_t walker) noexcept nogil:
        return <bitgen_t*>self.streams[walker]

    cdef inline void _push(self, Py_ssize_t i, Py_ssize_t axis, double length) noexcept nogil:
        """Move a trial point along one of its directions."""
        cdef double* trial = &self.trials[i, 0]
        cdef const double* direction = &self.directions[i, 0, 0]
        cdef Py_ssize_t j
        if self.directions.shape[1] == 1:
            trial[axis] += length * direction[axis]
        else:
            for j in range(self.size):
                trial[j] += length * direction[axis * self.size + j]

    cdef inline void _stride(self, Py_ssize_t i, const double* start) noexcept nogil:
        """Put a trial at ``start``, moved along every direction by its length in ``white``."""
        cdef double* trial = &self.trials[i, 0]
        cdef const double* directions = &self.directions[i, 0, 0]
        cdef const double* lengths = &self.white[0]
        cdef Py_ssize_t size = self.size, block, first, j
        cdef vec total
        if self.directions.shape[1] == 1 or size < LANES:
            memcpy(trial, start, size * sizeof(double))
            for j in range(size):
                self._push(i, j, lengths[j])
            return
        for block in range((size + LANES - 1) // LANES):
            first = min(block * LANES, size - LANES)  # the last may overlap the one before
            total = vload(start + first)
            for j in range(size):
                total = vload(directions + j * size + first) * lengths[j] + total
            vstore(trial + first, total)

    cdef inline void _take(self, Py_ssize_t i) noexcept nogil:
        memcpy(&self.points[i, 0], &self.trials[i, 0], self.size * sizeof(double))
        memcpy(&self.parts[i, 0], &self.trial_parts[i, 0], PARTS * sizeof(double))
        self.tallies[i, 0] += 1

    cdef void _from_student(self, Py_ssize_t i) noexcept nogil:
        """A proposal that leaves a fitted Student t invariant.

        With a stride of 1 it is close to a fresh draw, and with a short one it is a random walk.
        """
        cdef bitgen_t* stream = self._stream(i)
        cdef double dof = 10.0 + self.size, before = dof, after = dof, value
        cdef double stride = self.scales[i, 0], kept = sqrt(1 - stride * stride)
        cdef Py_ssize_t j, k
        for j in range(self.size):
            value = 0.0
            for k in range(self.size):
                value += self.whiteners[i, j, k] * (self.points[i, k] - self.centres[i, k])
            self.white[j] = value
            before += value * value
        stride *= sqrt(before / random_chisquare(stream, dof + self.size))
        for j in range(self.size):
            self.white[j] = kept * self.white[j] + stride * random_standard_normal(stream)
            after += self.white[j] * self.white[j]
        self._stride(i, &self.centres[i, 0])
        self.corrections[i] = (dof + self.size) / 2 * log(after / before)

    cdef int _ask(self, Py_ssize_t i) except -1:
        point = np.array(self.points[i])
        result = self.proposal(point, self.generators[i // self.rungs])
        if not (isinstance(result, tuple) and len(result) == 2 and np.size(result[1]) == 1
                and np.size(result[0]) == self.size):
            raise ValueError(
                f"proposal(x, generator) must return a new point of {self.size} values and "
                f"log q(x | new) - log q(new | x); got {result!r:.200}."
            )
        trial, correction = np.ravel(result[0]), np.ravel(result[1])[0]
        if np.isnan(trial).any() or not correction < INFINITY:
            raise ValueError(f"proposal returned {result!r:.200} from {list(self.points[i])}.")
        np.asarray(self.trials)[i], self.corrections[i] = trial, correction
        return 0

    cdef inline int _propose(self, Py_ssize_t i, Py_ssize_t axis) except -1 nogil:
        cdef bitgen_t* stream = self._stream(i)
        cdef double scale = self.scales[i, axis]
        cdef Py_ssize_t j
        if self.move == JOINT:
            for j in range(self.size):
                self.white[j] = scale * random_standard_normal(stream)
            self._stride(i, &self.points[i, 0])
        elif self.move == AXES:
            memcpy(&self.trials[i, 0], &self.points[i, 0], self.size * sizeof(double))
            self._push(i, axis, scale * random_standard_normal(stream))
        elif self.move == FITTED:
            self._from_student(i)
        else:
            with gil:
                self._ask(i)
        return 0

    cdef inline int _evaluate(self, Py_ssize_t first, Py_ssize_t count) except -1 nogil:
        return self.target.evaluate(self.target.owner, count, &self.trials[first, 0],
                                    &self.trial_parts[first, 0], NULL, self.strict)

    cdef inline double _ceiling(self) noexcept nogil:
        return self.target.ceiling(self.target.owner, &self.trials[0, 0])

    cdef inline double _log_ratio(self, Py_ssize_t i, double height) noexcept nogil:
        return height - tempered(&self.parts[i, 0], self.betas[i]) + self.corrections[i]

    cdef int _screened_metropolis(self, Py_ssize_t axis) except -1 nogil:
        """A ceiling below the point shows that ``accepts`` would draw a level. Draw it first."""
        cdef double ratio, level = 0.0
        self._propose(0, axis)
        self.tallies[0, 1] += 1
        ratio = self._log_ratio(0, self._ceiling())
        cdef bint falls = ratio < 0
        if falls:
            level = -random_standard_exponential(self._stream(0))
            if ratio <= level:
                return 0
        self._evaluate(0, 1)
        ratio = self._log_ratio(0, tempered(&self.trial_parts[0, 0], 1.0))
        if ratio > level if falls else accepts(self._stream(0), ratio):
            self._take(0)
        return 0

    cdef int _metropolis(self, Py_ssize_t axis, double gain) except -1 nogil:
        cdef double aim = 0.44 if self.move == AXES else 0.234 + 0.206 / self.size, ratio
        cdef Py_ssize_t i
        for i in range(self.count):
            self._propose(i, axis)
        self._evaluate(0, self.count)
        for i in range(self.count):
            ratio = self._log_ratio(i, tempered(&self.trial_parts[i, 0], self.betas[i]))
            if accepts(self._stream(i), ratio):
                self._take(i)
            self.tallies[i, 1] += 1
            if gain:
                self.scales[i, axis] *= exp(gain * (_chance(ratio) - aim))
                if self.move == FITTED:
                    self.scales[i, 0] = min(self.scales[i, 0], 1.0)
        return 0

    cdef void _swap(self, Py_ssize_t parity) noexcept nogil:
        """Even and odd pairs take turns, which carries a point steadily along the ladder."""
        cdef Py_ssize_t i
        cdef double ratio
        for i in range(self.count):
            if i % self.rungs % 2 == parity and (i + 1) % self.rungs:
                ratio = self.parts[i + 1, TEMPERED] - self.parts[i, TEMPERED]
                ratio *= self.betas[i] - self.betas[i + 1]
                self.tallies[i, 2] += _chance(ratio)
                self.tallies[i, 3] += 1
                if accepts(self._stream(i), ratio):
                    _exchange(&self.points[i, 0], &self.points[i + 1, 0], self.size)
                    _exchange(&self.parts[i, 0], &self.parts[i + 1, 0], PARTS)

    cdef int _within(self, Py_ssize_t i, Py_ssize_t axis, double at, double level) except -1 nogil:
        memcpy(&self.trials[i, 0], &self.points[i, 0], self.size * sizeof(double))
        self._push(i, axis, at)
        if self.screened and self._ceiling() < level:
            return False
        self._evaluate(i, 1)
        return tempered(&self.trial_parts[i, 0], self.betas[i]) >= level

    cdef int _slice(self, Py_ssize_t i, Py_ssize_t axis, double gain) except -1 nogil:
        """Neal's stepping out and shrinkage."""
        cdef bitgen_t* stream = self._stream(i)
        cdef double level = tempered(&self.parts[i, 0], self.betas[i])
        level -= random_standard_exponential(stream)
        cdef double width = self.scales[i, axis], left = -width * random_standard_uniform(stream)
        cdef double right = left + width, at = 0.0
        cdef int leftwards = <int>(MOST_STEPS_OUT * random_standard_uniform(stream))
        cdef int rightwards = MOST_STEPS_OUT - 1 - leftwards, _
        while leftwards and self._within(i, axis, left, level):
            left, leftwards = left - width, leftwards - 1
        while rightwards and self._within(i, axis, right, level):
            right, rightwards = right + width, rightwards - 1
        # The bracket closes on the point itself, unless the density is not a function of it.
        for _ in range(400):
            at = left + (right - left) * random_standard_uniform(stream)
            if self._within(i, axis, at, level):
                self._take(i)
                break
            left, right = (at, right) if at < 0 else (left, at)
        self.tallies[i, 1] += 1
        if gain and 0 < fabs(at) < 1e100:
            self.scales[i, axis] *= pow(4 * fabs(at) / width, min(sqrt(gain), 1.0) / 2)
        return 0

    def run(
        self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t clock, Py_ssize_t thin, double adapt,
        double[:, :, :] draws not None, double[:, :] log_density, double[:, :, :] by_rung,
    ):
        """Take steps ``first`` to ``stop`` of a stretch that follows ``clock`` earlier ones.

        The last of every ``thin`` is kept. ``draws`` has a row for each walker or for each chain,
        and the other outputs, which may be None, one for each chain. Scales adapt at the rate
        ``adapt``, which wanes over the stretch.
        """
        cdef Py_ssize_t chains = self.count // self.rungs, step, axis, i, row
        require(
            0 <= first <= stop and thin > 0 and clock >= 0 and stop // thin <= draws.shape[1]
            and draws.shape[0] in (chains, self.count) and draws.shape[2] == self.size
            and (log_density is None or np.shape(log_density) == (chains, draws.shape[1]))
            and (by_rung is None or np.shape(by_rung) == (chains, draws.shape[1], self.rungs)),
            "the outputs do not fit the steps",
        )
        cdef Py_ssize_t axes = self.size if self.move == AXES or self.move == SLICE else 1
        cdef Py_ssize_t stride = self.count // draws.shape[0]
        cdef bint logs = log_density is not None, ladders = by_rung is not None
        cdef double gain = 0.0
        with nogil:
            for step in range(first, stop):
                if adapt:
                    gain = adapt * pow(step + 10.0, -0.6)
                for axis in range(axes):
                    if self.move == SLICE:
                        for i in range(self.count):
                            self._slice(i, axis, gain)
                    elif self.screened and not gain:  # adapting needs the ratio itself
                        self._screened_metropolis(axis)
                    else:
                        self._metropolis(axis, gain)
                    if self.rungs > 1:
                        self._swap(((clock + step) * axes + axis) % 2)
                if thin > 1 and (step + 1) % thin:
                    continue
                row = step // thin if thin > 1 else step
                for i in range(draws.shape[0]):
                    for axis in range(self.size):
                        draws[i, row, axis] = self.points[i * stride, axis]
                for i in range(chains if logs else 0):
                    log_density[i, row] = self.parts[i * self.rungs, PLAIN]
                for i in range(self.count if ladders else 0):
                    by_rung[i // self.rungs, row, i % self.rungs] = self.parts[i, TEMPERED]
