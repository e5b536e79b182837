"""Sparse Gaussian process regression on a greedily chosen active set."""

from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from bayescore._core.arrays import Vector
from bayescore._core.memory import require_memory
from bayescore._core.overflow import check_overflow
from bayescore._core.rows import Rows
from bayescore._core.scoring import any_stored, checked_parts, r_squared, weighted_sum
from bayescore._core.source import Block, open_source
from bayescore._core.validation import Seed, check_choice
from bayescore._core.workers import Workers, workers
from bayescore.distributions import NormalPredictive
from bayescore.gp._base import BaseGPRegressor, Outcome, Problem, require_density
from bayescore.gp._evidence import Evidence, Hyperparameters
from bayescore.gp._exact import ExactEvidence, require_exact_memory
from bayescore.gp._inducing import InducingEvidence
from bayescore.gp._learning import Learner
from bayescore.gp._long_table import LongTable, Survey
from bayescore.gp._moving import move_points
from bayescore.gp._search import PILOT_ROWS, Search
from bayescore.gp._sparse_options import given_points, make_plan
from bayescore.kernels import Kernel

_EVIDENCE_KINDS = {"vfe": "lower bound", "dtc": "DTC", "fitc": "FITC", "subset": "subset of data"}


class SparseGPRegressor(BaseGPRegressor):
    """The model of :class:`GPRegressor`, through d active points, in O(n d²) time.

    Points are chosen greedily from the rows, in turn with the learning of hyperparameters.
    Past 131,072 rows, both use a random sample of that many, and the posterior uses every row.
    Rows that the sample missed are looked for if the points cover the table badly.
    X, y and the other arguments of ``fit`` may be memory maps, columns of a table or Dask
    collections, and memory then does not grow with the rows.

    Parameters and attributes that are not listed here are those of :class:`GPRegressor`.

    Parameters
    ----------
    n_active : int or "auto"
        The number of active points, at most the number of rows. "auto" doubles the set, from 64,
        until a doubling raises the bound by less than 0.002 nats a row.
    max_active : int
        The cap on "auto".
    selection : {"information", "variance", "random"}
        The next point is the one whose marginal its own target changes most, in relative
        entropy; the one of most variance relative to its noise; or any.
    approximation : {"vfe", "dtc", "fitc", "subset"}
        The variational bound; projected latent variables; those with each row's left-over
        variance added to its noise; or an exact model of the active rows alone.
    inducing_points : array of shape (d, n_features), optional
        Points to use in place of a selection.
    move_points : bool
        Afterwards, move the points by gradient.
    selection_batch : int or "auto"
        Points chosen between updates of all the candidates; 1 is strictly greedy, and slower.
        "auto" is 64, and 128 once there are 256 points.
    memory_budget : int or "auto"
        Bytes for selection, which needs 8 for each candidate and point. If that is too few for
        every row, candidates are a sample; the posterior still uses every row. "auto" is 1 GiB,
        or past 131,072 rows 256 MiB for up to 2,048 points.
    n_learning_rows : int or "auto"
        Hyperparameters are learned on a sample of at most this many rows. "auto" is 16,384 for
        2,048 points, and more for fewer.
    tol : float or "auto"
        Learning ends when a step gains less than this many nats over all the rows; a sample gets
        its share. "auto" runs from 1e-6 a row where a pass is cheap to 5e-3 where it takes seconds.

    Attributes
    ----------
    inducing_points_ : ndarray of shape (n_active_, n_features)
    active_set_ : ndarray of int or None
        Their rows in X, in the order chosen; None for given or moved points.
    n_active_ : int
    log_evidence_ : float
        The approximation's evidence, for every row; under "subset", for the active rows.
    evidence_kind_ : {"lower bound", "DTC", "FITC", "subset of data"}
    history_ : ndarray
        The evidence of the learning rows at each step with the last size of set.
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        n_active: int | Literal["auto"] = "auto",
        max_active: int = 2048,
        selection: Literal["information", "variance", "random"] = "information",
        approximation: Literal["vfe", "dtc", "fitc", "subset"] = "vfe",
        inducing_points: ArrayLike | None = None,
        move_points: bool = False,
        selection_batch: int | Literal["auto"] = "auto",
        memory_budget: int | Literal["auto"] = "auto",
        n_learning_rows: int | Literal["auto"] = "auto",
        noise_variance: float | None = None,
        noise_bounds: tuple[float, float] | None = None,
        fixed_noise: bool = False,
        likelihood: str = "gaussian",
        optimize: bool = True,
        fit_intercept: bool = True,
        n_init: int = 3,
        max_iter: int = 300,
        tol: float | Literal["auto"] = "auto",
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.n_active = n_active
        self.max_active = max_active
        self.selection = selection
        self.approximation = approximation
        self.inducing_points = inducing_points
        self.move_points = move_points
        self.selection_batch = selection_batch
        self.memory_budget = memory_budget
        self.n_learning_rows = n_learning_rows
        self.noise_variance = noise_variance
        self.noise_bounds = noise_bounds
        self.fixed_noise = fixed_noise
        self.likelihood = likelihood
        self.optimize = optimize
        self.fit_intercept = fit_intercept
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _check_options(self) -> None:
        super()._check_options()
        check_choice("selection", self.selection, ("information", "variance", "random"))
        check_choice("approximation", self.approximation, _EVIDENCE_KINDS)
        check_choice("move_points", self.move_points, (True, False))
        if self.approximation == "subset" and (
            self.move_points or self.inducing_points is not None
        ):
            raise ValueError(
                'approximation="subset" needs points that are rows, with their targets. Drop '
                "inducing_points and move_points, or choose another approximation."
            )

    def _check_noise(self, known: Vector, noise: float) -> None:
        if noise == 0 and not known.all():
            raise ValueError(
                f'approximation="{self.approximation}" needs noise on every row. Give a small '
                "positive noise_variance, or use GPRegressor."
            )

    def _evidence(self, rows: Rows, hyperparameters: Hyperparameters, pool: Workers) -> Evidence:
        fitted = next(name for name, kind in _EVIDENCE_KINDS.items() if kind == self.evidence_kind_)
        if fitted == "subset":
            require_exact_memory(len(rows), 2)
            return ExactEvidence(rows, hyperparameters, pool)
        self._check_noise(rows.noise, hyperparameters.noise)
        points = self._posterior.points
        return InducingEvidence(rows, hyperparameters, points, fitted, pool)

    def _problem(
        self, arguments: tuple[Any, ...], pool: Workers, generator: np.random.Generator
    ) -> Problem:
        X, y, sample_weight, noise = arguments
        extra = ("row_noise_variance", noise, 0.0)
        source = open_source(self, X, y, sample_weight, extra, reset=True)
        n_columns, points = source.X.shape[1], given_points(self)
        make_plan(self, 1, 1.0, points, self.approximation)  # a bad option should not cost a pass
        survey = Survey.of(source, pool)
        n_rows = sum(survey.counts)
        plan = make_plan(self, n_rows, survey.targets.weight, points, self.approximation)
        size = min(plan.sample_rows(n_columns), n_rows)
        require_memory(
            size * (n_columns + 5.0),
            f"Learning from {size:,} rows",
            "Lower n_learning_rows, memory_budget, n_active or max_active.",
        )
        indices = source.sample(survey.counts, size, generator)
        rows = Rows(*source.read(slice(None) if size == len(source) else indices))
        if size == n_rows:
            self.intercept_ = self._intercept(rows)
            return Problem(rows, indices, rows.centred(self.intercept_))
        self.intercept_ = survey.targets.centre() if self.fit_intercept else 0.0
        centred = rows.centred(self.intercept_)
        table = LongTable(source, survey, self.intercept_, centred)
        return Problem(rows, indices, centred, table=table)

    def _fit(self, problem: Problem, search: Search) -> Outcome:
        rows, centred, table = problem.rows, problem.centred, problem.table
        points = given_points(self)
        plan = make_plan(self, len(table or rows), problem.weight, points, self.approximation)
        require_memory(
            (8 + search.workers.count) * float(plan.size) ** 2
            + (min(plan.memory_budget / 8, len(rows) * plan.size) if points is None else 0),
            f"A sparse Gaussian process on {plan.size:,} points",
            "Lower n_active, max_active or memory_budget.",
        )
        learner = Learner(centred, problem.lessons, plan, search)
        evidence: Evidence
        places = None
        if self.approximation == "subset":
            # Rows picked for their surprise would inflate the noise, so learn from random ones.
            learner.pilot(plan.n_learning_rows or max(plan.size, PILOT_ROWS))
            active = learner.select(centred, plan.size)
            fingerprint, places = rows[np.sort(active)].fingerprint, problem.indices[active]
            evidence = ExactEvidence(centred[active], learner.hyperparameters, search.workers)
        else:
            known = rows.noise if table is None else table.survey.noise.low
            self._check_noise(known, learner.hyperparameters.noise)
            if points is None:
                active = learner.active_set()
                points, places = rows.X[active], problem.indices[active]
            else:
                learner.learn_with(points)
            if self.move_points:
                points, places = move_points(learner, points), None
            fingerprint = rows.fingerprint
            if table is not None:
                fingerprint = search.workers.later(
                    partial(table.source.fingerprint, search.workers)
                )
            if table is None or places is None:
                evidence = learner.finish(points, table)
            else:
                evidence, places = learner.finish_long(active, problem.indices, table)
        self.active_set_ = places
        kind = _EVIDENCE_KINDS[self.approximation]
        return Outcome(evidence, kind, fingerprint(), learner.history, learner.converged)

    def _adopt(self, outcome: Outcome) -> None:
        super()._adopt(outcome)
        self.inducing_points_ = self._posterior.points.copy()
        self.n_active_ = len(self.inducing_points_)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the R² of the predicted means."""
        if not any_stored(X, y, sample_weight):
            return float(super().score(X, y, sample_weight))
        check_is_fitted(self)
        source = open_source(self, X, y, sample_weight, reset=False)

        def predicted(first: int, block: Block) -> tuple[Vector, Vector, Vector]:
            check_overflow(mean := self._posterior.mean(block.X, pool), first=first)
            return block.y, mean + self.intercept_, block.weight

        with workers(self.n_jobs) as pool:
            return r_squared(predicted(*part) for part in checked_parts(source))

    def log_likelihood(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        row_noise_variance: ArrayLike | None = None,
    ) -> float:
        """Return the total over the rows of the log predictive density of ``y``."""
        check_is_fitted(self)
        extra, total = ("row_noise_variance", row_noise_variance, 0.0), 0.0
        source = open_source(self, X, y, sample_weight, extra, reset=False)
        for first, block in checked_parts(source):
            mean, variance = self._latent(block.X, first=first)
            variance += self.noise_variance_ + block.extra
            require_density(predictive := NormalPredictive(mean, np.sqrt(variance)), first)
            total += weighted_sum(predictive.logpdf(block.y), block.weight)
        return total
