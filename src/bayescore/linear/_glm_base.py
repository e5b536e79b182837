"""What the generalised linear models share: scaled columns, a learned prior, and predictions."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.memory import require_memory
from bayescore._core.progress import Progress
from bayescore._core.rows import Rows, check_inputs
from bayescore._core.scale import centre, spread
from bayescore._core.validation import as_floats, check_choice, check_count, check_number
from bayescore._core.workers import blocks, workers
from bayescore.inference._ascent import Ascent, maximize
from bayescore.inference._centring import corrected_mean
from bayescore.inference._design import Design, Weights, latent_variances
from bayescore.inference._laplace import Laplace
from bayescore.inference._latent import Approximation, Prior, Targets
from bayescore.likelihoods._regression import Gaussian, StudentT

Method = Callable[[Prior, Targets, Any], Approximation]

_INTERCEPT_WIDTH = 100.0  # its prior variance, in the likelihood's typical units
_PRIOR_REACH, _NOISE_REACH = (1e-12, 1e8), (1e-12, 1e3)  # as multiples of their starts
# Past this variance of a logit, the intercept's prior would pin a boundary to the columns' mean.
_WIDEST_LINK = 1e3
_SEPARATION = (
    "The data show separation: some weights fit ever better as they grow, so under a flat or very "
    "wide prior there is no mode. Use the default prior, or a smaller prior_variance."
)


def _weights(fit: Approximation) -> Weights:
    assert isinstance(fit.gaussian, Weights)
    return fit.gaussian


class _Search:
    """Fits at given hyperparameters, each from where the last ended, and the ascent among them.

    A point holds the logs of the factors on the prior variances, then of that on the noise.
    """

    def __init__(
        self, method: Method, design: Design, targets: Targets, n_columns: int, progress: Progress
    ) -> None:
        self._method, self._design, self._targets = method, design, targets
        self._n_columns, self._progress, self._restart = n_columns, progress, None

    def fit(self, point: Vector) -> Approximation:
        design, targets = self._design, self._targets
        precision = design.precision.ravel().copy()
        precision[: self._n_columns] /= np.exp(point[:-1])
        if noise := targets.likelihood.variance:
            likelihood = targets.likelihood.with_variance(noise * np.exp(point[-1]))
            targets = targets._replace(likelihood=likelihood)
        prior = Design(design.X, precision, design.n_classes, design.workers)
        fit = self._method(prior, targets, self._restart)
        self._restart = fit.restart  # type: ignore[assignment]
        self._progress.step(fit.log_evidence)
        return fit

    def climb(self, start: Vector, free: tuple[bool, bool], tol: float, max_iter: int) -> Ascent:
        def gradient(fit: Approximation) -> Vector:
            slopes = _weights(fit).prior_slopes(fit)[: self._n_columns]
            noise = fit.variance_slope() if free[1] and isinstance(fit, Laplace) else 0.0
            return np.append(slopes.reshape(len(start) - 1, -1).sum(axis=1) * free[0], noise)

        def objective(point: Vector) -> tuple[float, Callable[[], Vector]]:
            try:
                fit = self.fit(point)
            except np.linalg.LinAlgError:
                return -np.inf, lambda: point * np.nan
            return fit.log_evidence, lambda: gradient(fit)

        low, high = _PRIOR_REACH
        if self._targets.likelihood.variance is None:
            high = _WIDEST_LINK * (len(start) - 1)
        reaches = np.log([(low, high), _NOISE_REACH]) * np.array(free)[:, None]
        box = reaches.repeat([len(start) - 1, 1], axis=0).T
        return maximize(objective, start, box, tolerance=tol, max_iter=max_iter)


class BaseGLM(BaseEstimator):
    prior: str
    prior_variance: ArrayLike | None
    standardize: bool
    fit_intercept: bool
    max_iter: int
    tol: float
    n_jobs: int | None
    verbose: bool
    intercept_: Any
    intercept_std_: Any

    def _check_options(self) -> None:
        check_choice("prior", self.prior, ("ridge", "ard", "flat"))
        if self.prior != "ridge" and self.prior_variance is not None:
            raise ValueError(f"prior_variance goes with prior='ridge'; got prior={self.prior!r}.")
        for name in ("standardize", "fit_intercept"):
            check_choice(name, getattr(self, name), (True, False))
        check_count("max_iter", self.max_iter)
        check_number("tol", self.tol)

    def _scaled(self, X: Matrix) -> Matrix:
        result = np.ones((len(X), X.shape[1] + self._has_intercept))
        np.subtract(X, self._centres, out=(own := result[:, : X.shape[1]]))
        own /= self._scales
        return result

    def _measure(self, rows: Rows) -> np.ndarray:
        """Find each column's centre and scale. Return which columns vary."""
        names = getattr(self, "feature_names_in_", range(rows.X.shape[1]))
        self._has_intercept, centres, scales = bool(self.fit_intercept), [], []
        for name, column in zip(names, rows.X.T, strict=True):
            column = np.ascontiguousarray(column)
            centres.append(centre(column, rows.weight) if self.fit_intercept else 0.0)
            scales.append(spread(f"Column {name!r} of X", column, rows.weight, centres[-1]))
        self._centres = np.array(centres)
        # What varies in a constant column is rounding, which must stay that small.
        self._scales = np.array([s or abs(c) or 1.0 for s, c in zip(scales, centres, strict=True)])
        return np.array([scale is not None for scale in scales])

    def _start_variances(self, varying: np.ndarray, unit: float) -> Vector:
        """The prior variances of the scaled columns' weights. Zero leaves a column out."""
        size, squares = len(varying), self._scales**2
        if self.prior == "flat":
            return np.full(size, np.inf)
        if self.prior_variance is not None:
            given = as_floats("prior_variance", self.prior_variance)
            if given.shape not in [(), (size,)] or not (np.isfinite(given) & (given >= 0)).all():
                raise ValueError(
                    f"prior_variance must be a number from 0 up, or {size} of them; got "
                    f"{self.prior_variance!r}. For no prior, give prior='flat'."
                )
            return given * squares
        if self.standardize or self.prior == "ard" or not varying.any():
            return varying * unit / max(varying.sum(), 1)
        return unit * squares / squares[varying].sum()

    def _fit(
        self,
        rows: Rows,
        targets: Targets,
        method: Method,
        kind: str,
        *,
        n_classes: int = 0,
        learn_noise: bool = False,
    ) -> Approximation:
        (n, size), width = rows.X.shape, (rows.X.shape[1] + 1.0) * max(n_classes, 1)
        require_memory(
            n * (size + 12.0 * max(n_classes, 1)) + 6 * width**2,
            f"A linear model with {width:,.0f} weights on {n:,} rows",
            "With more columns than rows, use a Gaussian process with a Linear kernel.",
        )
        typical = targets.likelihood.typical(rows.y, rows.weight, targets.offset)
        variances = self._start_variances(self._measure(rows), typical.variance)
        # An infinite scale makes a column zero, and its weight too.
        self._scales[variances == 0], variances[variances == 0] = np.inf, 1.0
        self._level = typical.centre if self.fit_intercept else 0.0
        if isinstance(targets.likelihood, Gaussian | StudentT):
            # Subtract first: targets may be timestamps, whose rounding would stall the search.
            targets = targets._replace(y=targets.y - self._level)
        else:
            targets = targets._replace(offset=targets.offset + self._level)
        if learn_noise and typical.noise:
            targets = targets._replace(likelihood=targets.likelihood.with_variance(typical.noise))
        if self.fit_intercept:
            wide = np.inf if self.prior == "flat" else _INTERCEPT_WIDTH * typical.variance
            variances = np.append(variances, wide)
        free = self.prior != "flat" and self.prior_variance is None, learn_noise
        with workers(self.n_jobs) as pool, Progress(self.verbose) as progress:
            design = Design(self._scaled(rows.X), 1 / variances, n_classes, pool)
            search, point, ascent = (
                _Search(method, design, targets, size, progress),
                np.zeros(2),
                None,
            )
            try:
                if any(free):
                    point = (ascent := search.climb(point, free, self.tol, self.max_iter)).point
                if self.prior == "ard":
                    point = point.repeat([size, 1])
                    point = (ascent := search.climb(point, free, self.tol, self.max_iter)).point
                fit = search.fit(point)
                if self.prior == "flat":
                    self._refuse_separation(fit)
                self._corrected = corrected_mean(fit)
            except np.linalg.LinAlgError:
                self._refuse_singular(design)
        self.prior_variance_ = variances[:size] * np.exp(point[:-1]) / self._scales**2
        self._point, self._factor = fit.point, _weights(fit).factor
        flat = self.prior == "flat"
        self.log_evidence_ = None if flat else fit.log_evidence
        self.evidence_kind_ = "none: a flat prior is improper" if flat else kind
        self.data_fingerprint_ = rows.fingerprint()
        self.history_ = np.array(ascent.history if ascent else fit.history)
        self.n_iter_ = len(self.history_)
        self.converged_ = fit.converged and (ascent is None or ascent.converged)
        self._report_weights()
        return fit

    def _refuse_singular(self, design: Design) -> NoReturn:
        size = design.X.shape[1]
        try:
            Design(design.X, np.zeros(size)).given(np.ones(len(design.X)))
        except np.linalg.LinAlgError:
            raise ValueError(
                "The columns of X, with any intercept, are linearly dependent, and the prior is "
                "too wide to settle their weights. Drop a column, or use the default prior."
            ) from None
        raise ValueError(_SEPARATION) from None

    @staticmethod
    def _refuse_separation(fit: Approximation) -> None:
        """At a peak Newton's steps vanish. On a slope that only flattens, they stay long."""
        likelihood, y, _, _ = fit.targets
        slope = fit.targets.weighted(likelihood.derivatives(y, fit.latent)[0])
        change = fit.prior.moved(fit.gaussian.step(fit.point, slope))
        if likelihood.variance is None and np.abs(change).max() > 1e-2:
            raise ValueError(_SEPARATION)

    def _report_weights(self) -> None:
        """In the user's units, with a row for each class if there are several."""
        size, point = len(self._scales), self._point.reshape(len(self._point), -1)
        factor = self._factor.reshape(*point.shape, -1)
        coef, roots = (
            point[:size].T / self._scales,
            factor[:size].swapaxes(0, 1) / self._scales[:, None],
        )
        intercept, spreads = np.zeros(len(coef)), np.zeros((len(coef), 1))
        if self._has_intercept:
            intercept = self._level + point[size] - coef @ self._centres
            spreads = factor[size] - self._centres @ roots
        flat = roots.reshape(coef.size, -1)
        self.coef_, self.covariance_ = coef, flat @ flat.T
        self.intercept_, self.intercept_std_ = intercept, np.linalg.norm(spreads, axis=1)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_point")

    def _latent(
        self, X: ArrayLike, then: Callable[..., Any] = lambda *x: x, corrected: bool = False
    ) -> list[np.ndarray]:
        """The arrays that ``then`` makes of the latent means and variances, a block at a time."""
        check_is_fitted(self)
        inputs = check_inputs(self, X, reset=False)

        def block(rows: slice) -> Any:
            with np.errstate(over="ignore", invalid="ignore"):
                scaled = self._scaled(inputs[rows])
                mean, variance = (
                    self._level + scaled @ (self._corrected if corrected else self._point),
                    latent_variances(scaled, self._factor),
                )
            for row, *_ in np.argwhere(~np.isfinite(variance))[:1]:
                raise ValueError(f"Row {rows.start + row} of X is so large that it overflows.")
            return then(mean, variance)

        width = self._factor.size // len(self._point)
        with workers(self.n_jobs) as pool:
            parts = list(pool.map(block, blocks(len(inputs), 2**17 // width + 1)))
        return [np.concatenate(each) for each in zip(*parts, strict=True)]

    def predict_latent(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the sd of the linear predictor."""

        def moments(mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return mean, np.sqrt(variance.diagonal(0, 1, 2) if mean.ndim == 2 else variance)

        mean, std = self._latent(X, moments)
        return mean, std
