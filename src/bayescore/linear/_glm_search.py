"""The ascent of a generalised linear model's evidence over its prior variances and its noise."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from bayescore._core.arrays import Vector
from bayescore._core.progress import Progress
from bayescore.inference._ascent import Ascent, maximize
from bayescore.inference._design import Design, Weights
from bayescore.inference._latent import Approximation, Prior, Targets
from bayescore.inference._linear_laplace import LinearLaplace, linear_laplace
from bayescore.inference._linear_rows import LinearRows, largest_of_each

#: An approximation that keeps a site for each row.
Method = Callable[[Prior, Targets, Any], Approximation]
Fit = Approximation | LinearLaplace

_PRIOR_REACH, _NOISE_REACH = (1e-12, 1e8), (1e-12, 1e3)  # as multiples of their starts
# Past this variance of a logit, the intercept's prior would pin a boundary to the columns' mean.
_WIDEST_LINK = 1e3
# The evidence is flat at small prior variances, so a sample must not lead the search there.
_LEAST_FROM_PILOT = np.log(1e-4)


def weights_of(fit: Fit) -> Weights:
    assert isinstance(fit.gaussian, Weights)
    return fit.gaussian


class Search:
    """Fits at given hyperparameters, each from where the last ended, and the ascent among them.

    A point holds the logs of the factors on the prior variances, then of that on the noise.
    With no ``method`` a fit is Laplace's, by passes over the rows.
    """

    def __init__(
        self,
        method: Method | None,
        rows: LinearRows,
        precision: Vector,
        n_columns: int,
        progress: Progress,
    ) -> None:
        self._method, self._rows, self._precision = method, rows, precision
        self._noise = rows.likelihood.variance
        self._n_columns, self._progress = n_columns, progress
        self._restart: Any = None
        self._weight: float | None = None  # of the rows, after a rehearsal
        if method is not None:
            self._X, self._targets = rows.read(slice(0, rows.n_rows))

    def fit(self, point: Vector) -> Fit:
        rows, precision = self._rows, self._precision.copy()
        precision[: self._n_columns] /= np.exp(point[:-1])
        fit: Fit
        if self._method is None:
            rows = rows.with_variance(self._noise and self._noise * np.exp(point[-1]))
            fit = linear_laplace(rows, rows.prior(precision), self._restart)
        else:
            prior = Design(self._X, precision, rows.n_classes, rows.workers)
            fit = self._method(prior, self._targets, self._restart)
        self._restart = fit.restart
        self._progress.step(fit.log_evidence)
        return fit

    def rehearse(
        self, pilot: LinearRows, weight: float, free: tuple[bool, bool], max_iter: int
    ) -> Vector:
        """Find a point and a mode to start from on a sample, which saves most of the passes."""
        search = Search(
            None, replace(pilot, over=None), self._precision, self._n_columns, self._progress
        )
        point, self._weight, search._weight = np.zeros(2), weight, weight
        # A sample can be singular where the whole table is not.
        with suppress(np.linalg.LinAlgError):
            if any(free):
                point = search.climb(point, free, 1e-2, max_iter).point
            mode = search.fit(point).point
            # Where a sample separates, its mode is so far out that the way back takes many steps.
            (most,) = search._rows.total(lambda X, _: (np.abs(X @ mode).max(),), largest_of_each)
            self._restart = mode / max(most / pilot.likelihood.reach, 1.0)
        return np.array([max(point[0], _LEAST_FROM_PILOT), point[1]])

    def climb(self, start: Vector, free: tuple[bool, bool], tol: float, max_iter: int) -> Ascent:
        def gradient(fit: Fit) -> Vector:
            if isinstance(fit, LinearLaplace):
                slopes, noise = fit.slopes
            else:
                slopes, noise = weights_of(fit).prior_slopes(fit), 0.0
            shared = slopes[: self._n_columns].reshape(len(start) - 1, -1).sum(axis=1)
            return np.append(shared * free[0], noise if free[1] else 0.0)

        def objective(point: Vector) -> tuple[float, Callable[[], Vector]]:
            try:
                fit = self.fit(point)
            except np.linalg.LinAlgError:
                return -np.inf, lambda: point * np.nan
            return fit.log_evidence, lambda: gradient(fit)

        low, high = _PRIOR_REACH
        if self._noise is None:
            high = _WIDEST_LINK * (len(start) - 1)
        reaches = np.log([(low, high), _NOISE_REACH]) * np.array(free)[:, None]
        box = reaches.repeat([len(start) - 1, 1], axis=0).T
        curvature = None
        if self._weight is not None:
            # Near the peak, a weight adds about a half to the prior's, and a row to the noise's.
            shared = np.full(len(start) - 1, self._n_columns / (len(start) - 1))
            curvature = np.diag(np.append(shared, self._weight) / 2)
        return maximize(
            objective, start, box, tolerance=tol, max_iter=max_iter, curvature=curvature
        )
