"""What the exact and the sparse regressor share: options, starting values and predictions."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.copies import without_copies
from bayescore._core.estimator import Estimator, all_or_nothing, warn_unless_converged
from bayescore._core.memory import require_memory
from bayescore._core.overflow import check_overflow
from bayescore._core.progress import Progress
from bayescore._core.rows import Rows, check_rows, check_targets
from bayescore._core.scale import centre, spread
from bayescore._core.scoring import new_inputs, total_of_rows
from bayescore._core.validation import (
    Seed,
    as_generator,
    check_choice,
    check_count,
    check_number,
    per_row,
)
from bayescore._core.workers import Workers, workers
from bayescore.distributions import NormalPredictive, Predictive
from bayescore.gp._evidence import Evidence, EvidenceGradient, Hyperparameters, named_gradient
from bayescore.gp._long_table import LongTable
from bayescore.gp._options import check_search_options
from bayescore.gp._posterior import Posterior
from bayescore.gp._search import Search
from bayescore.gp._space import Space, make_space, noise_slot, warn_if_too_few_rows
from bayescore.kernels import Kernel
from bayescore.linalg import _tiled


@dataclass
class Problem:
    """The rows of a fit: as given, less the intercept, and as hyperparameters are learned from.

    If they are only a sample, ``table`` has them all.
    """

    rows: Rows
    indices: Indices  # of the rows in the user's table
    centred: Rows
    lessons: Rows | None = None
    table: LongTable | None = None

    @property
    def weight(self) -> float:
        """That of all the rows."""
        return self.table.survey.targets.weight if self.table else float(self.rows.weight.sum())

    def scale(self, origin: float | None = None) -> float | None:
        """The root mean square of the targets about ``origin``, or about their mean."""
        if self.table is not None:
            targets = self.table.survey.targets
            return targets.spread("y", targets.centre() if origin is None else origin)
        y, weight = (self.centred if origin is None else self.rows).y, self.rows.weight
        return spread("y", y, weight, centre(y, weight) if origin is None else origin)


@dataclass
class Outcome:
    """The end of a fit. ``fingerprint`` is that of the rows that the evidence covers."""

    evidence: Evidence
    kind: str
    fingerprint: str
    history: list[float]
    converged: bool


def require_density(predictive: Predictive, first: int = 0) -> None:
    if not (std := predictive.std()).all():
        raise ValueError(
            f"Row {first + np.argmin(std)} is predicted with no noise and no uncertainty, "
            "so it has no density. Give a positive noise_variance or row_noise_variance."
        )


class BaseGPRegressor(RegressorMixin, Estimator, ABC):
    _READ_AFTER_FIT = ("optimize", "fixed_noise", "approximation")
    kernel: Kernel | None
    noise_variance: float | None
    noise_bounds: tuple[float, float] | None
    fixed_noise: bool
    likelihood: str
    optimize: bool
    fit_intercept: bool
    n_init: int
    max_iter: int
    tol: Any
    random_state: Seed
    n_jobs: int | None
    verbose: bool
    noise_variance_: Any
    log_evidence_: Any
    _likelihoods: ClassVar[tuple[str, ...]] = ("gaussian",)

    @abstractmethod
    def _fit(self, problem: Problem, search: Search) -> Outcome:
        """Learn, if there are lessons, and condition on the rows."""

    @abstractmethod
    def _evidence(self, rows: Rows, hyperparameters: Hyperparameters, pool: Workers) -> Evidence:
        """The fitted model's kind of evidence, for centred rows."""

    def _check_options(self) -> None:
        check_search_options(self)
        if self.noise_variance is not None:
            check_number("noise_variance", self.noise_variance, zero=True)
        check_choice("likelihood", self.likelihood, self._likelihoods)
        check_choice("fixed_noise", self.fixed_noise, (True, False))

    def _intercept(self, rows: Rows) -> float:
        return centre(rows.y, rows.weight) if self.fit_intercept else 0.0

    def _problem(
        self, arguments: tuple[Any, ...], pool: Workers, generator: np.random.Generator
    ) -> Problem:
        """Check the arguments of ``fit``, and find the intercept."""
        rows, indices = check_rows(self, *arguments, reset=True)
        self.intercept_ = self._intercept(rows)
        return Problem(rows, indices, rows.centred(self.intercept_))

    def _space(self, problem: Problem, variance: float) -> Space:
        noise, rows = self.noise_variance, problem.centred
        if noise is None and rows.noise.any() and (self.fixed_noise or not self.optimize):
            noise = 0.0  # a guess that is never revised has no place beside known noise
        # Without an intercept, the targets' size says nothing about their noise.
        scatter = problem.scale()
        slot = noise_slot(self, noise, scatter**2 if scatter else variance)
        return make_space(self, rows, variance, slot)

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        row_noise_variance: ArrayLike | None = None,
    ) -> Self:
        """Learn the hyperparameters, unless ``optimize`` is False, and the posterior.

        Parameters
        ----------
        X : array or data frame of shape (n_rows, n_features)
        y : array of shape (n_rows,)
        sample_weight : array of shape (n_rows,), optional
            Frequencies: a weight of 3 counts as three equal rows.
        row_noise_variance : float or array of shape (n_rows,), optional
            Known noise of each row, added to the shared ``noise_variance_``. Construct with
            ``noise_variance=0`` if it is all the noise there is.
        """
        self._check_options()
        self._fit_gaussian(X, y, sample_weight, row_noise_variance)
        warn_unless_converged(self)
        return self

    def _fit_gaussian(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        row_noise_variance: ArrayLike | None,
    ) -> None:
        generator = as_generator(self.random_state)
        with all_or_nothing(self), workers(self.n_jobs) as pool, Progress(self.verbose) as progress:
            problem = self._problem((X, y, sample_weight, row_noise_variance), pool, generator)
            # A constant target has no scale to start from, and nothing to learn one from.
            scale, centred = problem.scale(self.intercept_), problem.centred
            space = self._space(problem, (scale or 1.0) ** 2)
            if self.optimize and scale is not None and space.free.any():
                noise_can_vanish = space.free[-1] and not centred.noise.all()
                problem.lessons = without_copies(centred) if noise_can_vanish else centred
                warn_if_too_few_rows(len(problem.lessons), len(space.start))
            search = Search(space, self.n_init, self.max_iter, pool, generator, progress)
            self._adopt(self._fit(problem, search))

    def _adopt(self, outcome: Outcome) -> None:
        evidence = outcome.evidence
        self._posterior = evidence.posterior()
        if not (np.isfinite(evidence.value) and np.isfinite(self._posterior.coefficients).all()):
            raise ValueError(
                f"The log evidence is {evidence.value} with {evidence.hyperparameters.kernel!r} "
                f"and noise_variance={evidence.hyperparameters.noise:g}. Give hyperparameters "
                "nearer the scale of the data, or leave them as None."
            )
        self.kernel_ = copy.deepcopy(evidence.hyperparameters.kernel)
        self.noise_variance_ = evidence.hyperparameters.noise
        self.jitter_ = evidence.jitter
        self.log_evidence_ = evidence.value
        self.evidence_kind_ = outcome.kind
        self.data_fingerprint_ = outcome.fingerprint
        self.history_ = np.array(outcome.history or [evidence.value])
        self.n_iter_ = len(self.history_)
        self.converged_ = outcome.converged

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_posterior")

    def _inputs(self, X: ArrayLike) -> Any:
        check_is_fitted(self)
        return new_inputs(self, X)

    def _latent(
        self, X: Any, *, full: bool = False, posterior: Posterior | None = None, first: int = 0
    ) -> tuple[Vector, Matrix]:
        """The latent means, with their variances or their covariance matrix."""
        posterior = posterior or self._posterior
        with workers(self.n_jobs) as pool:
            if full:
                require_memory(
                    len(X) * (len(X) + 3.0 * len(posterior.points)),
                    f"The covariance of {len(X):,} predictions",
                    "Ask for standard deviations, or for fewer rows.",
                )
                X = np.asarray(X)
                mean, second = posterior.mean(X, pool), posterior.covariance(X, pool)
            else:
                mean, second = posterior.marginals(X, pool)
        check_overflow(mean, second, first=first)
        mean += self.intercept_
        return mean, second

    def _noise(self, n_rows: int, row_noise_variance: ArrayLike | None) -> Vector | float:
        if row_noise_variance is None:
            return self.noise_variance_
        return self.noise_variance_ + per_row("row_noise_variance", row_noise_variance, n_rows, 0)

    def predict(
        self,
        X: ArrayLike,
        return_std: bool = False,
        return_cov: bool = False,
        *,
        row_noise_variance: ArrayLike | None = None,
    ) -> Any:
        """Return the mean of new targets, or the mean with their sds or their covariance.

        Both include the noise: the shared ``noise_variance_``, and ``row_noise_variance`` if the
        new rows have a known noise too. :meth:`predict_latent` leaves it out.
        """
        inputs = self._inputs(X)
        if return_std and return_cov:
            raise ValueError("Ask for return_std or return_cov, not both.")
        if not (return_std or return_cov):
            with workers(self.n_jobs) as pool:
                mean = self._posterior.mean(inputs, pool)
            check_overflow(mean)
            return mean + self.intercept_
        noise = self._noise(len(inputs), row_noise_variance)
        mean, second = self._latent(inputs, full=return_cov)
        (_tiled.diagonal(second) if return_cov else second)[:] += noise
        return mean, second if return_cov else np.sqrt(second, out=second)

    def predict_latent(self, X: ArrayLike, *, return_cov: bool = False) -> tuple[Vector, Matrix]:
        """Return the mean and the sd, or the covariance, of the function without noise."""
        mean, second = self._latent(self._inputs(X), full=return_cov)
        return mean, second if return_cov else np.sqrt(second, out=second)

    def predict_distribution(
        self, X: ArrayLike, *, row_noise_variance: ArrayLike | None = None
    ) -> Predictive:
        """Return the distribution of each new target, noise included."""
        moments = self.predict(X, return_std=True, row_noise_variance=row_noise_variance)
        return NormalPredictive(*moments)

    def log_likelihood(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        row_noise_variance: ArrayLike | None = None,
    ) -> float:
        """Return the total over the rows of the log predictive density of ``y``."""
        predictive = self.predict_distribution(X, row_noise_variance=row_noise_variance)
        require_density(predictive)
        return total_of_rows(
            predictive.logpdf(check_targets(self, y, len(predictive))), sample_weight
        )

    def sample_posterior(
        self, X: ArrayLike, n_draws: int = 1, *, noise: bool = False, random_state: Seed = None
    ) -> Matrix:
        """Draw functions jointly at the rows of X, as an array of shape (n_draws, n_rows).

        With ``noise``, draw new targets instead. The cost is cubic in the rows of X.
        """
        inputs, generator = self._inputs(X), as_generator(random_state)
        n_draws = check_count("n_draws", n_draws)
        require_memory(
            len(inputs) * (3.0 * len(inputs) + 2.0 * n_draws),
            f"Drawing jointly at {len(inputs):,} rows",
            "Draw at fewer rows, or row by row with predict_distribution(X).rvs().",
        )
        return self._sample(np.asarray(inputs), n_draws, noise, generator)

    def _sample(
        self, X: Matrix, n_draws: int, noise: bool, generator: np.random.Generator
    ) -> Matrix:
        variance = self.noise_variance_ if noise else 0.0
        return self._sample_from(self._posterior, X, n_draws, variance, generator)

    def _sample_from(
        self,
        posterior: Posterior,
        X: Matrix,
        n_draws: int,
        noise_variance: float,
        generator: np.random.Generator,
    ) -> Matrix:
        mean, covariance = self._latent(X, full=True, posterior=posterior)
        _tiled.diagonal(covariance)[:] += noise_variance
        with workers(self.n_jobs) as pool:
            # The covariance is singular, with rounding errors the size of the prior's.
            prior = posterior.kernel._diagonal(X)
            fill = partial(np.copyto, src=covariance)
            factor, _ = _tiled.factorize_with_jitter(fill, len(X), pool, scale=prior)
            white = generator.standard_normal((n_draws, len(X))).T
            return mean + _tiled.multiply_triangle(factor, white, pool, transpose=False).T

    def evidence_gradient(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        row_noise_variance: ArrayLike | None = None,
    ) -> EvidenceGradient:
        """Return the log evidence of these rows, and its gradient, at the fitted values.

        The intercept and any inducing points are the fitted ones too. The model is not changed.
        """
        check_is_fitted(self)
        rows, _ = check_rows(self, X, y, sample_weight, row_noise_variance, reset=False)
        fitted = Hyperparameters(self._posterior.kernel, self.noise_variance_)
        with workers(self.n_jobs) as pool:
            return named_gradient(self._evidence(rows.centred(self.intercept_), fitted, pool))
