"""The search for the highest of a factor model's maxima."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from bayescore._core.arrays import Indices
from bayescore._core.progress import Progress
from bayescore.inference._em import Climb, best_of, climb, restart
from bayescore.latent._factors import Factors
from bayescore.latent._likelihood import Likelihood, first_guess
from bayescore.latent._principal import saturated
from bayescore.latent._problem import Problem
from bayescore.latent._table import Table

_AGREEING_STARTS, _MOST_STARTS = 5, 16
_SAME_TOP = 1.0  # nats
_MOST_CELLS = 2**20  # of a table that gets more than one start unasked
_SAMPLE_CELLS, _SAMPLE_ROWS = 2**16, 1000  # a sample has at least as many
_SAMPLE_TOL, _SEEN_ROWS = 0.05, 50


def guesses(problem: Problem, n_factors: int, generator: np.random.Generator) -> Iterator[Factors]:
    """The principal axes, and then without end factors that each rest on a random column.

    Maxima differ in which columns the factors explain nearly in full, so these reach more of them
    than starts that load on all columns alike.
    """
    yield (first := first_guess(problem, n_factors))
    variance, d = problem.variance, len(problem.variance)
    while True:
        signal, noise = np.full(d, 1e-3), np.full(d, 0.9)
        anchors = generator.choice(d, n_factors, replace=False)
        signal[anchors], noise[anchors] = 0.99, 0.01
        loadings = generator.normal(size=(d, n_factors))
        loadings *= np.sqrt(variance * signal / n_factors)[:, None]
        noise = problem.ratio(variance * noise, np.ones(d))
        yield Factors(first.mean, loadings, np.maximum(noise, problem.floor))


def _leaves_only_chance(run: Climb, problem: Problem) -> bool:
    """Whether a likelihood-ratio test accepts the fit beside a free covariance, the highest top."""
    if (top := saturated(problem.table, problem.pool)) is None:
        return False
    d, k = run.learner.factors.loadings.shape
    spare = max((d - k) ** 2 - d - k, 0) / 2
    return 2 * (top + problem.log_jacobian - run.value) < spare + 3 * math.sqrt(2 * spare) + 1


def _agreed(tops: list[float]) -> bool:
    return len(tops) >= (_AGREEING_STARTS if np.ptp(tops) < _SAME_TOP else _MOST_STARTS)


def _enough(best: Climb, tops: list[float], problem: Problem) -> bool:
    """The rule of ``n_init="auto"``."""
    table = problem.table
    if len(tops) > 1:
        return _agreed(tops)
    if table.values.size > _MOST_CELLS or (problem.tied and not table.has_gaps):
        return True
    return _leaves_only_chance(best, problem)


def _first_seen(table: Table, columns: Indices) -> Indices:
    """The first few rows with a weight in which each of these columns has a value."""

    def part(rows: slice) -> list[Indices]:
        seen = ~np.isnan(table.values[rows][:, columns].T) & (table.weights(rows) > 0)
        return [rows.start + np.flatnonzero(each)[:_SEEN_ROWS] for each in seen]

    def merge(first: list[Indices], second: list[Indices]) -> list[Indices]:
        return [np.concatenate(pair)[:_SEEN_ROWS] for pair in zip(first, second, strict=True)]

    return np.concatenate(table.source.survey(part, merge))


def _sample(problem: Problem) -> Problem | None:
    """Some rows of a long table with gaps, among which every column has values."""
    table = problem.table
    size = max(_SAMPLE_CELLS // table.n_columns, _SAMPLE_ROWS)
    if not table.has_gaps or len(useful := table.source.telling_rows) < 4 * size:
        return None
    rows = useful[np.sort(np.random.default_rng(0).choice(len(useful), size, replace=False))]
    if len(rare := np.flatnonzero((~np.isnan(table.values[rows])).sum(axis=0) < _SEEN_ROWS)):
        rows = np.union1d(rows, _first_seen(table, rare))
    weights = table.weights(rows)
    few = Table.of(table.values[rows], weights / weights.mean())
    few = few.standardised(problem.centre, problem.scale)
    return replace(problem, table=few, tol=_SAMPLE_TOL, log_jacobian=0.0, n_values=few.values.size)


def _scouted(
    first: Factors, starts: Iterator[Factors], problem: Problem, max_iter: int
) -> Likelihood | None:
    """The most promising of the other maxima that a sample has, if it beats that near ``first``."""
    if (sample := _sample(problem)) is None or (second := next(starts, None)) is None:
        return None
    tops: list[float] = []
    found = []
    on_sample = partial(climb, tol=sample.tol, max_iter=max_iter, n_values=sample.n_values)
    for start in itertools.chain([first, second], starts):
        run = on_sample(Likelihood(start, sample), rival=max(tops, default=-math.inf))
        if all(abs(run.value - top) > _SAME_TOP for top in tops):
            found.append(run.learner.factors)
        tops.append(run.value)
        if _agreed(tops):
            break
    if len(found) == 1:
        return None
    # All the rows rank them, because a sample favours the maxima that suit its own noise.
    winner = max((Likelihood(each, problem) for each in found), key=Likelihood.objective)
    return None if winner.factors is found[0] else winner


def search(
    starts: Iterator[Factors],
    problem: Problem,
    n_init: int | None,
    max_iter: int,
    progress: Progress,
) -> Climb:
    """The best run from ``n_init`` starts, or without it from as many as the data call for."""
    limits: dict = {"tol": problem.tol, "max_iter": max_iter, "n_values": problem.n_values}
    if n_init is not None:
        learners = (Likelihood(start, problem) for start in itertools.islice(starts, n_init))
        return best_of(learners, progress=progress, **limits)
    best: Climb | None = None
    tops: list[float] = []

    def report(value: float) -> None:
        tops[-1] = value
        progress.step(value)

    def attempt(start: Likelihood) -> Climb:
        tops.append(-math.inf)
        progress.stage(f"start {len(tops)}")
        return restart(start, best, report=report, **limits)

    for start in starts:
        best = attempt(Likelihood(start, problem))
        if _enough(best, tops, problem):
            break
    assert best is not None
    if len(tops) == 1:
        other = _scouted(best.learner.factors, starts, problem, max_iter)
        best = best if other is None else attempt(other)
    return best
