"""What the generalised linear models share: scaled columns, a learned prior, and predictions."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.estimator import Estimator
from bayescore._core.memory import require_memory
from bayescore._core.overflow import check_overflow
from bayescore._core.progress import Progress
from bayescore._core.scale import Moments
from bayescore._core.scoring import each_block, new_inputs
from bayescore._core.validation import as_floats, check_choice, check_count, check_number
from bayescore._core.workers import Workers, workers
from bayescore.inference._centring import corrected_weights
from bayescore.inference._design import latent_variances, scatter
from bayescore.inference._linear_laplace import LinearLaplace
from bayescore.inference._linear_rows import LinearRows, largest_of_each
from bayescore.linear._glm_rows import Surveyed, scaled
from bayescore.linear._glm_search import Fit, Method, Search, weights_of

_INTERCEPT_WIDTH = 100.0  # its prior variance, in the likelihood's typical units
_LONG_STEP = 1e-2
_SEPARATION = (
    "The data show separation: some weights fit ever better as they grow, so under a flat or very "
    "wide prior there is no mode. Use the default prior, or a smaller prior_variance."
)


class BaseGLM(Estimator):
    _READ_AFTER_FIT = ("prior", "prior_variance", "noise_variance", "fit_intercept", "inference")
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

    @property
    def _scaled(self) -> Callable[[Matrix], Matrix]:
        return partial(scaled, self._centres, self._scales, self._has_intercept)

    def _measure(self, columns: Moments) -> np.ndarray:
        """Find each column's centre and scale. Return which columns vary."""
        names = getattr(self, "feature_names_in_", range(len(columns.origin)))
        self._has_intercept, centres, scales = bool(self.fit_intercept), [], []
        for j, name in enumerate(names):
            centres.append(columns.centre(j) if self.fit_intercept else 0.0)
            scales.append(columns.spread(f"Column {name!r} of X", centres[-1], j))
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
        table: Surveyed,
        method: Method | None,
        kind: str,
        pool: Workers,
        *,
        n_classes: int = 0,
        learn_noise: bool = False,
    ) -> Fit:
        """With no ``method``, by Laplace's. Any other has values for each row, and loads them."""
        (n, size), typical = table.source.X.shape, table.typical
        width = (size + 1.0) * max(n_classes, 1)
        require_memory(
            6 * width**2,
            f"A linear model with {width:,.0f} weights on {n:,} rows",
            "With more columns than rows, use a Gaussian process with a Linear kernel.",
        )
        if method is not None:
            require_memory(
                n * (2.0 * size + 40), f"{kind} inference on {n:,} rows", "Use inference='laplace'."
            )
        variances = self._start_variances(self._measure(table.columns), typical.variance)
        # An infinite scale makes a column zero, and its weight too.
        self._scales[variances == 0], variances[variances == 0] = np.inf, 1.0
        self._level = typical.centre if self.fit_intercept else 0.0
        if learn_noise and typical.noise:
            table = replace(table, likelihood=table.likelihood.with_variance(typical.noise))
        if self.fit_intercept:
            wide = np.inf if self.prior == "flat" else _INTERCEPT_WIDTH * typical.variance
            variances = np.append(variances, wide)
        free = self.prior != "flat" and self.prior_variance is None, learn_noise
        fingerprint = pool.later(partial(table.source.fingerprint, pool))
        rows = table.rows(self._scaled, self._level, n_classes, pool)
        with Progress(self.verbose) as progress:
            search = Search(method, rows, 1 / variances, size, progress)
            point, ascent = np.zeros(2), None
            if method is None and (pilot := table.pilot(width)):
                sample = pilot.rows(self._scaled, self._level, n_classes, pool)
                point = search.rehearse(sample, table.columns.weight, free, self.max_iter)
            try:
                if any(free):
                    point = (ascent := search.climb(point, free, self.tol, self.max_iter)).point
                if self.prior == "ard":
                    point = point.repeat([size, 1])
                    point = (ascent := search.climb(point, free, self.tol, self.max_iter)).point
                self._corrected = (fit := search.fit(point)).point
                if isinstance(fit, LinearLaplace):
                    if self.prior == "flat" and table.likelihood.variance is None:
                        self._refuse_separation(fit)
                    self._corrected = corrected_weights(fit)
            except np.linalg.LinAlgError:
                self._refuse_singular(rows)
        self.prior_variance_ = variances[:size] * np.exp(point[:-1]) / self._scales**2
        self._point, self._factor = fit.point, weights_of(fit).factor
        flat = self.prior == "flat"
        self.log_evidence_ = None if flat else fit.log_evidence
        self.evidence_kind_ = "none: a flat prior is improper" if flat else kind
        self.data_fingerprint_ = fingerprint()
        self.history_ = np.array(ascent.history if ascent else fit.history)
        self.n_iter_ = len(self.history_)
        self.converged_ = fit.converged and (ascent is None or ascent.converged)
        self._report_weights()
        return fit

    @staticmethod
    def _refuse_singular(rows: LinearRows) -> NoReturn:
        rows = replace(rows, n_classes=0)
        (gram,) = rows.total(lambda X, _: (scatter(X, np.ones(len(X))),))
        try:
            rows.gaussian(rows.prior(np.zeros(len(gram))), gram, lambda X, _: np.ones(len(X)))
        except np.linalg.LinAlgError:
            raise ValueError(
                "The columns of X, with any intercept, are linearly dependent, and the prior is "
                "too wide to settle their weights. Drop a column, or use the default prior."
            ) from None
        raise ValueError(_SEPARATION) from None

    @staticmethod
    def _refuse_separation(fit: LinearLaplace) -> None:
        """At a peak Newton's steps vanish. On a slope that only flattens, they stay long."""
        rows, step = fit.rows, fit.next_step()
        if rows.extents @ np.abs(step) > _LONG_STEP:
            (most,) = rows.total(lambda X, _: (np.abs(X @ step).max(),), largest_of_each)
            if most > _LONG_STEP:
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

    def _inputs(self, X: ArrayLike) -> Any:
        check_is_fitted(self)
        return new_inputs(self, X)

    def _latent(
        self,
        inputs: Any,
        then: Callable[..., Any] = lambda *x: x,
        corrected: bool = False,
        first: int = 0,
    ) -> list[np.ndarray]:
        """The arrays that ``then`` makes of the latent means and variances, a block at a time."""
        parts = {}

        def block(rows: slice, X: Matrix) -> None:
            with np.errstate(over="ignore", invalid="ignore"):
                X = self._scaled(X)
                mean = self._level + X @ (self._corrected if corrected else self._point)
                variance = latent_variances(X, self._factor)
            check_overflow(variance, first=first + rows.start, what="its prediction")
            parts[rows.start] = then(mean, variance)

        with workers(self.n_jobs) as pool:
            each_block(block, inputs, 2**17 // (self._factor.size // len(self._point)) + 1, pool)
        return [np.concatenate(each) for each in zip(*map(parts.pop, sorted(parts)), strict=True)]

    def predict_latent(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the sd of the linear predictor."""

        def moments(mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return mean, np.sqrt(variance.diagonal(0, 1, 2) if mean.ndim == 2 else variance)

        mean, std = self._latent(self._inputs(X), moments)
        return mean, std
