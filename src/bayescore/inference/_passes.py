"""The passes over a chain, spread over threads, with the emissions given as a function."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.memory import require_memory
from bayescore._core.validation import Seed, as_generator, check_count
from bayescore._core.workers import Workers
from bayescore._native import chain as native
from bayescore.inference._sequences import Deferring, Emissions, Run, Sequences, exact_sum


@dataclass(frozen=True)
class Filtered:
    """The total log likelihood, and P(state at row t | the sequence up to row t)."""

    log_likelihood: float
    probabilities: Matrix


@dataclass(frozen=True)
class Smoothed:
    """The total log likelihood, and P(state at row t | the whole sequence).

    ``start_counts[i]`` is the expected number of sequences that start in state i, and
    ``transition_counts[i, j]`` the expected number of steps from i to j.
    """

    log_likelihood: float
    probabilities: Matrix
    start_counts: Vector
    transition_counts: Matrix


class BestPath(NamedTuple):
    """The log of the joint probability of the data and the most probable path, and that path."""

    log_probability: float
    states: Indices


class Expectations(NamedTuple):
    """What an E step gathers, or one path's counts. ``statistics`` are the emissions' own."""

    start_counts: Vector
    transition_counts: Matrix
    statistics: Any


def merger(merge: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Expectations]:
    return lambda a, b: Expectations(a[0] + b[0], a[1] + b[1], merge(a[2], b[2]))


class Passes:
    """One chain and its evidence. Probabilities need not sum to one, as in variational Bayes.

    ``deferring`` gives the same evidence, and only if every sequence fits a sweep.
    """

    def __init__(
        self,
        start: Vector,
        matrix: Matrix,
        emissions: Emissions,
        sequences: Sequences,
        pool: Workers,
        deferring: Deferring | None = None,
    ) -> None:
        self._tables, self._emissions = native.Chain(start, matrix), emissions
        self._sequences, self._pool, self._deferring = sequences, pool, deferring
        self._shape = sequences.n_rows, sequences.n_states

    def _total(
        self,
        function: Callable[[Run, int], Any],
        merge: Callable[[Any, Any], Any] = lambda a, b: None,
        *,
        best: bool = False,
    ) -> tuple[float, Any]:
        """The log probability, and the merge of what ``function`` makes of each group."""
        groups = self._sequences.groups
        shares = [0.0] * len(groups)

        def work(number: int) -> Any:
            run = Run(
                self._tables,
                self._emissions,
                self._sequences,
                groups[number],
                best=best,
                pool=self._pool,
            )
            result = function(run, number)
            shares[number] = run.log_probability
            return result

        # Sequences differ widely in length, and their results are small.
        merged = self._pool.total(work, merge, range(len(groups)), backlog=64)
        return exact_sum(shares), merged

    def _output(self) -> Matrix:
        remedy = "Pass fewer sequences at a time, or decode the best path instead."
        require_memory(math.prod(self._shape), "A probability for each row and state", remedy)
        return np.empty(self._shape)

    def log_likelihood(self) -> float:
        return self._total(lambda run, _: list(run.forward()))[0]

    def filter(self) -> Filtered:
        probabilities = self._output()

        def write(run: Run, number: int) -> None:
            for segment in run.forward():
                run.sweep.filtered(probabilities[segment])

        return Filtered(self._total(write)[0], probabilities)

    def expectations(
        self,
        statistics: Callable[[slice, Matrix], Any],
        merge: Callable[[Any, Any], Any],
        out: Matrix | None = None,
    ) -> tuple[float, Expectations]:
        """Smooth, and lend each segment's probabilities to ``statistics``."""
        both = merger(merge)

        def segments(run: Run) -> Iterator[Expectations]:
            for segment, weights, starts, counts in run.smoothed(out=out):
                yield Expectations(starts, counts, statistics(segment, weights))

        return self._total(lambda run, _: reduce(both, segments(run)), both)

    def path_counts(
        self,
        statistics: Callable[[slice, Indices, Matrix, np.random.Generator], Any],
        merge: Callable[[Any, Any], Any],
        generator: np.random.Generator,
    ) -> tuple[float, Expectations]:
        """Draw one path, and count its starts and transitions. The whole path is never held.

        ``statistics`` gets each segment, its states, room for rows × states, and a generator.
        """
        sequences, both, n = self._sequences, merger(merge), self._shape[1]
        several = len(sequences.groups) > 1
        entropy = generator.integers(2**63, size=2).tolist() if several else []

        def segments(run: Run, number: int) -> Iterator[Expectations]:
            stream, later = np.random.default_rng([*entropy, number]) if several else generator, 0
            for segment in run.backward():
                states = np.empty(segment.stop - segment.start + 1, np.intp)
                path, states[-1] = states[:-1], later
                run.sweep.sample(stream.random(len(path)), later, path)
                later, steps = int(path[0]), path * n + states[1:]
                steps[sequences.within(sequences.ends, segment, 1)] = n * n  # these lead nowhere
                firsts = path[sequences.within(sequences.starts, segment)]
                yield Expectations(
                    np.bincount(firsts, minlength=n).astype(float),
                    np.bincount(steps, minlength=n * n + 1)[:-1].reshape(n, n).astype(float),
                    statistics(segment, path, run.room(segment), stream),
                )

        return self._total(lambda run, number: reduce(both, segments(run, number)), both)

    def smooth(self) -> Smoothed:
        probabilities = self._output()
        total, counts = self.expectations(lambda *_: None, lambda *_: None, probabilities)
        return Smoothed(total, probabilities, counts.start_counts, counts.transition_counts)

    def viterbi(self) -> BestPath:
        sequences, deferring = self._sequences, self._deferring
        states = np.empty(sequences.n_rows, np.intp)
        if deferring:

            def decode(rows: slice) -> tuple:
                method = native.Sweep.decode
                return sequences.run_batch(method, self._tables, deferring, rows, states[rows])

            shares = self._pool.total(decode, add, sequences.batches, backlog=64)
            return BestPath(exact_sum(list(shares)), states)

        def trace(run: Run, number: int) -> None:
            later = 0
            for segment in run.backward():
                run.sweep.trace_back(later, states[segment])
                later = states[segment.start]

        return BestPath(self._total(trace, best=True)[0], states)

    def sample_paths(self, n_draws: int, random_state: Seed) -> Indices:
        shape = check_count("n_draws", n_draws), self._sequences.n_rows
        require_memory(math.prod(shape), f"{n_draws:,} paths", "Draw fewer at a time.")
        paths = np.empty(shape, np.intp)
        entropy = as_generator(random_state).integers(2**63, size=2).tolist()

        def draw(run: Run, number: int) -> None:
            generator = np.random.default_rng([*entropy, number])
            later = np.zeros(n_draws, np.intp)
            for segment in run.backward():
                for path, state in zip(paths[:, segment], later, strict=True):
                    run.sweep.sample(generator.random(len(path)), int(state), path)
                later = paths[:, segment.start]

        self._total(draw)
        return paths
