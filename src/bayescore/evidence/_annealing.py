"""Annealed importance sampling and sequential Monte Carlo, from the prior to the posterior.

A pilot population chooses the temperatures and tunes the moves. The estimate comes from fresh runs
on that fixed plan, which are independent and unbiased, so their spread is an honest error.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp, softmax

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.memory import require_memory
from bayescore._core.progress import Progress
from bayescore._core.validation import Seed, as_finite, as_generator, check_count
from bayescore._core.workers import Workers, workers
from bayescore.evidence._proposals import Batches, Student
from bayescore.evidence._result import (
    Evidence,
    effective_size,
    from_weights,
    require_proper,
    within_share,
)
from bayescore.inference._resampling import resample
from bayescore.mcmc._density import BASE, TEMPERED, total
from bayescore.mcmc._posterior import Posterior
from bayescore.mcmc._target import Target, prior_draws

_DOF = 8.0
_KEPT = 0.7  # the share of the effective sample size that a change of temperature keeps
_MOST_STAGES, _MOST_MOVES = 2000, 100


class Stage(NamedTuple):
    beta: float
    shape: Student
    stride: float
    n_moves: int  # enough to forget where a point was


class Population:
    """Unconstrained points, with the parts of their log densities."""

    def __init__(self, points: Matrix, evaluate: Batches, generator: np.random.Generator) -> None:
        self.points, self.parts = points, evaluate(points)
        self._evaluate, self._generator = evaluate, generator

    def select(self, rows: np.ndarray) -> None:
        self.points, self.parts = self.points[rows], self.parts[rows]

    def move(self, beta: float, shape: Student, stride: float) -> float:
        """One Metropolis-Hastings step each. Return the share that was taken.

        The proposal leaves ``shape`` invariant. With a stride of 1 it is close to a fresh draw from
        it, and with a short one it is a random walk.
        """
        (n, size), generator, white = self.points.shape, self._generator, shape.whiten(self.points)
        squares = np.einsum("ij,ij->i", white, white)
        spreads = stride * np.sqrt((shape.dof + squares) / generator.chisquare(shape.dof + size, n))
        new = np.sqrt(1 - stride**2) * white + spreads[:, None] * generator.standard_normal(
            (n, size)
        )
        parts = self._evaluate(points := shape.mean + new @ shape.root)
        with np.errstate(invalid="ignore"):
            ratios = total(parts, beta) - total(self.parts, beta)
        ratios += shape.log_density(white) - shape.log_density(new)
        taken = ratios > -generator.standard_exponential(n)
        self.points[taken], self.parts[taken] = points[taken], parts[taken]
        return float(taken.mean())


def _next_beta(beta: float, logs: Vector) -> float:
    logs = logs[logs > -np.inf]
    logs = logs - logs.max()

    def excess(log_step: float) -> float:
        return effective_size(np.exp(log_step) * logs)[0] / len(logs) - _KEPT

    if excess(most := np.log1p(-beta)) >= 0:
        return 1.0
    return min(beta + np.exp(brentq(excess, -720.0, most, xtol=1e-3)), 1.0)


class _Annealer:
    def __init__(self, target: Target, random_state: Seed, name: str) -> None:
        require_proper(target)
        self._target, self._name, self.generator = (
            target,
            f"For evidence.{name}",
            as_generator(random_state),
        )
        self.posterior = Posterior(
            target, prior_draws(target, self.generator, 2, self._name).shape[1]
        )
        self.share = self.posterior.prior_share(self.generator)

    def population(self, n: int, pool: Workers) -> Population:
        require_memory(8 * n * self.posterior.size, f"{n:,} particles", "Use fewer.")
        batches: list[Matrix] = []
        while sum(map(len, batches)) < n:
            draws = prior_draws(self._target, self.generator, n, self._name)
            batches.append(
                self.posterior.inside(draws)
                if np.isfinite(self.posterior.limits).any()
                else as_finite("sample_prior's result", draws, 2)
            )
        points = np.vstack(batches)[:n]
        result = Population(points, Batches(self.posterior, pool), self.generator)
        for row in np.flatnonzero(result.parts[:, BASE] == -np.inf)[:1]:
            where = self.posterior.constrained(points[[row]])[0].tolist()
            raise ValueError(f"sample_prior drew {where!r:.300}, where log_prior is -inf.")
        return result

    def _check_prior(self, pilot: Population, pool: Workers) -> None:
        """If sample_prior draws from log_prior, a move is as likely to lead up as down."""
        fresh, shape = self.population(len(pilot.points), pool), Student.fitted(pilot.points, _DOF)
        before = fresh.parts[:, BASE].copy()
        for _ in range(4):
            fresh.move(0.0, shape, 0.7)
        signs = np.sign(fresh.parts[:, BASE] - before)
        if abs(signs.sum()) > 6 * np.sqrt(np.abs(signs).sum()):
            raise ValueError("sample_prior does not draw from the density that log_prior gives.")

    def plan(self, pool: Workers, progress: Progress) -> list[Stage]:
        progress.stage("pilot")
        size, beta, stride = self.posterior.size, 0.0, 1.0
        stages: list[Stage] = []
        pilot = self.population(max(1000, 30 * size), pool)
        if pilot.parts[:, TEMPERED].max() == -np.inf:
            raise ValueError(
                f"The likelihood is zero at all of {len(pilot.points)} draws from the prior."
            )
        self._check_prior(pilot, pool)
        while beta < 1:
            if len(stages) == _MOST_STAGES:
                raise ValueError(
                    f"{_MOST_STAGES} steps reached only beta = {beta:.3g}. Use evidence.bridge."
                )
            before, beta = beta, _next_beta(beta, pilot.parts[:, TEMPERED])
            logs = max(beta - before, 1e-320) * pilot.parts[:, TEMPERED]
            shape = Student.fitted(pilot.points, _DOF, softmax(logs))
            pilot.select(resample(logs[None], self.generator))
            origin, n_moves = shape.whiten(pilot.points), 0
            while n_moves < _MOST_MOVES:
                rate = pilot.move(beta, shape, stride)
                stride, n_moves = min(stride * np.exp(2 * (rate - 0.25)), 1.0), n_moves + 1
                # Unrelated points lie a mean square of 2 apart in each whitened value.
                if ((shape.whiten(pilot.points) - origin) ** 2).mean() > 1.6 * origin.var(
                    axis=0
                ).mean():
                    break
            stages.append(Stage(beta, shape, stride, n_moves))
            progress.step(beta)
        return stages


def annealed(
    target: Target,
    *,
    n_particles: int = 1000,
    n_moves: int | None = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Evidence:
    """Return the evidence by annealed importance sampling.

    Parameters
    ----------
    target : Target
        With ``sample_prior``.
    n_particles : int
        Independent paths from the prior to the posterior.
    n_moves : int, optional
        The small steps in temperature, each with a move, for every step of the pilot's. The default
        aims at log weights with a variance near one.
    """
    n = check_count("n_particles", n_particles, 2)
    given = None if n_moves is None else check_count("n_moves", n_moves)
    annealer = _Annealer(target, random_state, "annealed")
    with workers(annealer.posterior.threads(n_jobs)) as pool, Progress(verbose) as progress:
        stages, paths = annealer.plan(pool, progress), annealer.population(n, pool)
        progress.stage("annealing")
        logs, reached = np.zeros(n), 0.0
        for stage in stages:
            count = given or int(np.ceil(stage.n_moves * max(len(stages) / 2, 2)))
            spacing = np.geomspace if reached else np.linspace
            for beta in spacing(reached, stage.beta, count + 1)[1:]:
                logs += max(beta - reached, 1e-320) * paths.parts[:, TEMPERED]
                paths.move(reached := beta, stage.shape, stage.stride)
            progress.step(reached)
    draws = annealer.posterior.constrained(paths.points[resample(logs[None], annealer.generator)])
    result = from_weights(
        logs, "annealed importance sampling", "Raise n_moves or n_particles.", draws
    )
    return within_share(result, annealer.share)


def smc(
    target: Target,
    *,
    n_particles: int = 200,
    n_runs: int = 32,
    n_moves: int | None = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Evidence:
    """Return the evidence by sequential Monte Carlo: reweight, resample and move.

    Parameters
    ----------
    target : Target
        With ``sample_prior``.
    n_particles, n_runs : int
        The size of a population, and how many independent ones give the mean and its error.
    n_moves : int, optional
        The moves at each temperature. The default is three times what the pilot needed: with
        fewer, rare runs carry much of the mean, and the error comes out too small.
    """
    shape = (
        check_count("n_runs, for an honest error,", n_runs, 10),
        check_count("n_particles", n_particles, 2),
    )
    given = None if n_moves is None else check_count("n_moves", n_moves)
    annealer = _Annealer(target, random_state, "smc")
    with workers(annealer.posterior.threads(n_jobs)) as pool, Progress(verbose) as progress:
        stages = annealer.plan(pool, progress)
        progress.stage("runs")
        particles, logs, reached = (
            annealer.population(n_runs * n_particles, pool),
            np.zeros(n_runs),
            0.0,
        )
        for stage in stages:
            gains = max(stage.beta - reached, 1e-320) * particles.parts[:, TEMPERED].reshape(shape)
            with np.errstate(divide="ignore"):
                logs += logsumexp(gains, axis=1) - np.log(n_particles)
            particles.select(resample(gains, annealer.generator))
            for _ in range(given or 3 * stage.n_moves):
                particles.move(stage.beta, stage.shape, stage.stride)
            progress.step(reached := stage.beta)
    chosen = resample(logs.repeat(n_particles)[None], annealer.generator)
    draws = annealer.posterior.constrained(particles.points[chosen])
    result = from_weights(logs, "sequential Monte Carlo", "Raise n_particles or n_moves.", draws)
    return within_share(result, annealer.share)
