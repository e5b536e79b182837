"""A regressor's predictions under any likelihood, and over any draws of its hyperparameters."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import r2_score

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.cluster import loaded
from bayescore._core.rows import Rows, check_targets
from bayescore._core.scoring import total_of_rows
from bayescore._core.validation import per_row
from bayescore._core.workers import workers
from bayescore.distributions import Predictive
from bayescore.distributions._averaged_predictive import AveragedPredictive
from bayescore.gp._base import BaseGPRegressor
from bayescore.gp._exact import ExactEvidence
from bayescore.gp._integration import HyperparameterDraws
from bayescore.gp._mixed_moments import MixedMoments
from bayescore.gp._other_likelihoods import check_known_noise
from bayescore.gp._posterior import Posterior
from bayescore.inference._latent_predictive import predictive
from bayescore.likelihoods._likelihood import Likelihood
from bayescore.likelihoods._named import check_supported, named
from bayescore.linalg import _tiled
from bayescore.mcmc import Trace


class GeneralGPRegressor(BaseGPRegressor):
    # A model that was saved without these is Gaussian, with one set of hyperparameters.
    _likelihood_name, _df = "gaussian", 4.0
    _draws: HyperparameterDraws | None = None
    _amounts: Sequence[str] = ()  # which of exposure and trials the fit had
    _rows: Rows
    trace_: Trace | None

    @property
    def _plain(self) -> bool:
        return self._likelihood_name == "gaussian" and self._draws is None

    def _posteriors(self) -> Iterator[tuple[Posterior, float]]:
        """The posterior and the noise variance of each draw."""
        fitted, draws = self._posterior, self._draws
        if draws is None:
            yield fitted, self.noise_variance_
            return
        with workers(self.n_jobs) as pool:
            if self._likelihood_name != "gaussian":
                posteriors = draws.posteriors(fitted.kernel, fitted.points, pool)
                yield from zip(posteriors, draws.values[:, -1], strict=True)
                return
            rows = self._rows.centred(self.intercept_)
            for drawn in draws.hyperparameters(fitted.kernel):
                yield ExactEvidence(rows, drawn, pool).posterior(), drawn.noise

    def _likelihood(self, n_rows: int, noise: float, **extras: Any) -> tuple[Likelihood, Vector]:
        return named(self._likelihood_name, n_rows, variance=noise, df=self._df, **extras)

    def _known_noise(self, n_rows: int, given: ArrayLike | None) -> Vector:
        known = per_row("row_noise_variance", given, n_rows, 0.0)
        check_known_noise(self._likelihood_name, known)
        return known

    def _moments(self, X: Matrix, full: bool, known: Vector | None = None) -> tuple[Vector, Matrix]:
        """Of the function or, given the rows' ``known`` noise, of Gaussian targets."""
        moments = MixedMoments()
        for posterior, noise in self._posteriors():
            mean, second = self._latent(X, full=full, posterior=posterior)
            if known is not None:
                (_tiled.diagonal(second) if full else second)[:] += noise + known
            moments.add(mean, second)
        second = moments.second
        return moments.mean, second if full else np.sqrt(second, out=second)

    def predict(
        self,
        X: ArrayLike,
        return_std: bool = False,
        return_cov: bool = False,
        *,
        row_noise_variance: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        trials: ArrayLike | None = None,
    ) -> Any:
        """Return the mean of new targets, or the mean with their sds or their covariance.

        Both include the noise, and ``row_noise_variance`` if the new rows have a known noise too.
        :meth:`predict_latent` leaves it out. Only Gaussian targets have ``return_cov``.
        ``exposure`` and ``trials`` are those of the new rows, and default to 1.
        """
        name, known = self._likelihood_name, row_noise_variance
        if return_std and return_cov:
            raise ValueError("Ask for return_std or return_cov, not both.")
        if name == "gaussian":
            self._likelihood(0, 1.0, exposure=exposure, trials=trials)  # refuses both
            if self._plain:
                return super().predict(X, return_std, return_cov, row_noise_variance=known)
            inputs = self._inputs(X)
            both = self._moments(inputs, return_cov, self._known_noise(len(inputs), known))
            return both if return_std or return_cov else both[0]
        if return_cov:
            raise ValueError(
                f"return_cov goes with likelihood='gaussian'; this is {name!r}. Use "
                "predict_latent(X, return_cov=True), or sample_posterior(X, noise=True)."
            )
        found = self.predict_distribution(
            X, row_noise_variance=known, exposure=exposure, trials=trials
        )
        return (found.mean(), found.std()) if return_std else found.mean()

    def predict_latent(self, X: ArrayLike, *, return_cov: bool = False) -> tuple[Vector, Matrix]:
        """Return the mean and the sd, or the covariance, of intercept + f, before any link.

        Under Laplace's method the mean is the mode: the penalised-likelihood kernel estimate.
        """
        return self._moments(self._inputs(X), return_cov)

    def predict_distribution(
        self,
        X: ArrayLike,
        *,
        row_noise_variance: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        trials: ArrayLike | None = None,
    ) -> Predictive:
        """Return the distribution of each new target, noise included."""
        inputs, parts = self._inputs(X), []
        size, known = len(inputs), self._known_noise(len(inputs), row_noise_variance)
        for posterior, noise in self._posteriors():
            likelihood, offset = self._likelihood(size, noise, exposure=exposure, trials=trials)
            mean, variance = self._latent(inputs, posterior=posterior)
            parts.append(partial(predictive, likelihood, mean + offset, variance + known))
        if len(parts) == 1:
            return parts[0]()
        discrete = self._likelihood_name in ("poisson", "binomial")
        return AveragedPredictive([*parts], discrete=discrete)

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        exposure: ArrayLike | None = None,
        trials: ArrayLike | None = None,
    ) -> float:
        """Return the R² of the predicted means."""
        predicted = self.predict(X, exposure=exposure, trials=trials)
        return float(r2_score(loaded(y), predicted, sample_weight=loaded(sample_weight)))

    def log_likelihood(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        row_noise_variance: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        trials: ArrayLike | None = None,
    ) -> float:
        """Return the total over the rows of the log predictive density of ``y``."""
        extras: dict[str, Any] = {"exposure": exposure, "trials": trials}
        likelihood, offset = self._likelihood(len(self._inputs(X)), 1.0, **extras)
        if self._likelihood_name == "gaussian":
            return super().log_likelihood(
                X, y, sample_weight=sample_weight, row_noise_variance=row_noise_variance
            )
        targets = check_targets(self, y, len(offset))
        check_supported(self._likelihood_name, likelihood, targets)
        found = self.predict_distribution(X, row_noise_variance=row_noise_variance, **extras)
        return total_of_rows(found.logpdf(targets), sample_weight)

    def _sample(
        self, X: Matrix, n_draws: int, noise: bool, generator: np.random.Generator
    ) -> Matrix:
        """New counts have an exposure, or trials, of 1."""
        if self._plain:
            return super()._sample(X, n_draws, noise, generator)
        picks = generator.integers(len(self._draws or [None]), size=n_draws)
        result = np.empty((n_draws, len(X)))
        for number, (posterior, variance) in enumerate(self._posteriors()):
            if count := int(np.count_nonzero(mine := picks == number)):
                drawn = self._sample_from(posterior, X, count, 0.0, generator)
                if noise:
                    likelihood, zeros = self._likelihood(len(X), variance)
                    for row in drawn:
                        row[:] = predictive(likelihood, row, zeros).rvs(random_state=generator)
                result[mine] = drawn
        return result
