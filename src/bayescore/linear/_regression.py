"""The linear model with Gaussian noise."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.estimator import Estimator, all_or_nothing, warn_unless_converged
from bayescore._core.memory import require_memory
from bayescore._core.overflow import check_overflow
from bayescore._core.progress import Progress
from bayescore._core.scoring import any_stored, each_block, long_parts, r_squared, weighted_sum
from bayescore._core.source import Values, fingerprint, open_amounts
from bayescore._core.validation import check_choice, check_count, check_number, require_weight
from bayescore._core.workers import workers
from bayescore.distributions import NormalPredictive, Predictive
from bayescore.distributions._student_predictive import StudentPredictive
from bayescore.linear import _regression_inputs as inputs
from bayescore.linear._regression_conjugate import NormalInverseGamma, per_column
from bayescore.linear._regression_design import BLOCK_CELLS, densified
from bayescore.linear._regression_learning import Limits
from bayescore.linear._regression_posterior import Outcome
from bayescore.linear._regression_problem import Problem
from bayescore.linear._regression_statistics import Statistics, gather, merge
from bayescore.linear._regression_update import Settings, update

# The options that each prior can use, of those that only some can.
_PRIORS = {
    "ridge": ("prior_variance", "noise_variance", "groups"),
    "ard": ("noise_variance",),
    "student_t": ("prior_variance", "noise_variance"),
    "flat": ("noise_variance",),
}
_EVIDENCE_KINDS = {"student_t": "lower bound", "flat": "none: the flat prior is improper"}
FEW_COLUMNS = 12


class BayesianLinearRegression(MultiOutputMixin, RegressorMixin, Estimator):
    """y = intercept + X @ coef + Gaussian noise, with the weights integrated out.

    A fit reads the rows once, and costs O(n p min(n, p)) for n rows and p columns. Several outputs
    are independent models, and every fitted array then has the outputs as its first axis.
    X, y and the weights may be memory maps, columns of a table or Dask collections, and memory then
    does not grow with the rows.

    Parameters
    ----------
    prior : {"ridge", "ard", "student_t", "flat"} or NormalInverseGamma
        "ridge" has one prior variance for all weights, or one for each of ``groups``; "ard" has
        one for each column, and drops those that do not raise the evidence. "student_t" gives the
        weights' mode under heavy tails. "flat" is Jeffreys' prior, and gives least squares.
    prior_variance : float or array of shape (n_features,), optional
        In the data's units; for "student_t", the squared scale. None learns it from the evidence.
    noise_variance : float or array of shape (n_outputs,), optional
        None learns it, or integrates it out under the flat and normal-inverse-gamma priors.
    groups : array of shape (n_features,), optional
        A label for each column. Columns with the same label share a learned variance.
    prior_df : float
        The degrees of freedom of "student_t". Fewer favour sparser weights.
    standardize : bool
        Whether a learned variance is shared by the weights of columns scaled to unit variance (to
        unit mean square, without an intercept), or by the weights as they are.
    fit_intercept : bool
        The function's value at the mean of X has the prior N(mean of y, 100 × variance of y).
    max_iter : int
    tol : float
        Learning ends when an iteration gains less log evidence than this.
    n_jobs : int, optional
        Threads. None is every core.
    verbose : bool

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
    intercept_, intercept_std_ : float
    covariance_ : ndarray of shape (n_features, n_features)
    noise_variance_ : float
        Where it is integrated out, the reciprocal of its reciprocal's posterior mean.
    prior_variance_ : ndarray of shape (n_features,)
        Zero for a dropped column, and infinite under the flat prior.
    df_ : float
        The degrees of freedom of predictions: infinite, unless the noise is integrated out.
    log_evidence_ : float or None
        The total over the outputs. ``evidence_kind_`` says what it is, or why there is none.
    evidence_kind_, data_fingerprint_ : str
    history_ : ndarray
    n_iter_ : int
    converged_ : bool
    """

    _READ_AFTER_FIT = ("prior", "prior_variance", "noise_variance", "fit_intercept")

    def __init__(
        self,
        prior: str | NormalInverseGamma = "ridge",
        *,
        prior_variance: ArrayLike | None = None,
        noise_variance: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        prior_df: float = 3.0,
        standardize: bool = True,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.prior = prior
        self.prior_variance = prior_variance
        self.noise_variance = noise_variance
        self.groups = groups
        self.prior_df = prior_df
        self.standardize = standardize
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_posteriors")

    def _check_options(self) -> None:
        for name in ("standardize", "fit_intercept"):
            check_choice(name, getattr(self, name), (True, False))
        check_number("prior_df", self.prior_df)
        check_number("tol", self.tol)
        check_count("max_iter", self.max_iter)
        usable: tuple[str, ...] = ()
        if not isinstance(self.prior, NormalInverseGamma):
            check_choice("prior, unless a NormalInverseGamma,", self.prior, _PRIORS)
            usable = _PRIORS[self.prior]
        elif self.prior.intercept_mean is not None and not self.fit_intercept:
            raise ValueError("The prior has an intercept_mean. Drop it, or set fit_intercept=True.")
        for name in _PRIORS["ridge"]:
            if name not in usable and getattr(self, name) is not None:
                raise ValueError(f"{name} has no use with prior={self.prior!r}. Leave it as None.")
        if self.groups is not None and self.prior_variance is not None:
            raise ValueError("groups has no use with a given prior_variance. Leave one as None.")

    def _settings(self, outputs: tuple[int, ...]) -> Settings:
        n_features, n_outputs = self.n_features_in_, outputs[0] if outputs else 1
        variances = None
        if self.prior_variance is not None:
            variances = per_column("prior_variance", self.prior_variance, n_features)
            check_number("prior_variance", float(variances.min()), zero=True)
        noise: list[float | None] = [None] * n_outputs
        if self.noise_variance is not None:
            given = np.asarray(self.noise_variance, dtype=object)
            if given.shape not in ((), (n_outputs,)):
                raise ValueError(
                    f"noise_variance must be a number, or one for each of {n_outputs} outputs; got "
                    f"shape {given.shape}."
                )
            noise = [check_number("noise_variance", v) for v in np.broadcast_to(given, n_outputs)]
        return Settings(
            prior=self.prior,
            prior_variance=variances,
            noise=noise,
            groups=None if self.groups is None else inputs.check_groups(self.groups, n_features),
            prior_df=float(self.prior_df),
            standardize=bool(self.standardize),
            intercept=bool(self.fit_intercept),
            labels=inputs.column_labels(self, outputs),
        )

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the variances that are not given, and the posterior.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_rows, n_features)
        y : array of shape (n_rows,) or (n_rows, n_outputs)
        sample_weight : array of shape (n_rows,), optional
            Frequencies: a weight of 3 counts as three equal rows.
        """
        return self._fit(X, y, sample_weight, reset=True)

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add rows. The result is that of one fit to all the rows so far, variances included."""
        return self._fit(X, y, sample_weight, reset=not self.__sklearn_is_fitted__())

    def _outputs(self, y: ArrayLike, n_rows: int) -> Values:
        """Targets with the outputs that the model has."""
        Y, fitted = inputs.check_outputs(self, y, n_rows), len(self._posteriors)
        if (given := Y.size // n_rows) != fitted:
            raise ValueError(f"y has {given} outputs, but the model was fitted to {fitted}.")
        return Y

    @property
    def _names(self) -> Any:
        return getattr(self, "feature_names_in_", None)

    def _fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None, *, reset: bool) -> Self:
        self._check_options()
        with (
            all_or_nothing(self, adding=not reset),
            workers(self.n_jobs) as pool,
            Progress(self.verbose) as progress,
        ):
            X = inputs.check_table(self, X, reset=reset)
            n_rows = X.shape[0]
            Y = inputs.check_outputs(self, y, n_rows) if reset else self._outputs(y, n_rows)
            outputs = Y.shape[1:] if reset else self.coef_.shape[:-1]
            weights = open_amounts("sample_weight", sample_weight, n_rows, 1.0)
            settings = self._settings(outputs)
            digest = pool.later(partial(fingerprint, Y, weights, pool))
            batch = gather(X, Y, weights, self._names, pool)
            total = merge(None if reset else self._statistics, batch)
            require_weight(total is not None)
            assert total is not None
            self._statistics: Statistics = total
            earlier = None if reset else self.data_fingerprint_
            self.data_fingerprint_: str = inputs.chained(digest(), earlier)
            limits = Limits(self.tol, self.max_iter, progress)
            self._adopt(*update(total, settings, limits), outputs)
        self._warn()
        return self

    def _adopt(self, problem: Problem, outcomes: list[Outcome], outputs: tuple[int, ...]) -> None:
        def gathered(values: list[Any]) -> Any:
            array = np.array(values if outputs else values[0], dtype=np.float64)
            return array if array.ndim else float(array)

        self._posteriors = posteriors = [outcome.posterior for outcome in outcomes]
        self._centre = problem.centre
        self._design = problem.design if any(p.active is None for p in posteriors) else None
        self.coef_: Matrix = gathered([p.coef for p in posteriors])
        self.intercept_ = gathered([p.level - problem.centre @ p.coef for p in posteriors])
        self.noise_variance_ = gathered([p.noise for p in posteriors])
        self.prior_variance_ = gathered([outcome.prior_variance for outcome in outcomes])
        self.df_ = float(posteriors[0].df)
        histories = [outcome.history for outcome in outcomes]
        length = max(map(len, histories))
        self.history_ = np.sum([h + h[-1:] * (length - len(h)) for h in histories], axis=0)
        self.log_evidence_ = float(self.history_[-1]) if length else None
        self.evidence_kind_ = _EVIDENCE_KINDS.get(str(self.prior), "exact")
        self.n_iter_ = max(length, 1)
        self.converged_ = all(outcome.converged for outcome in outcomes)
        if not (np.isfinite(self.coef_).all() and np.isfinite(self.history_).all()):
            raise ValueError(
                "The posterior overflows. Give a prior and a noise_variance nearer the scale of "
                "the data, or leave them to be learned."
            )

    def _warn(self) -> None:
        warn_unless_converged(self, depth=2)
        kept, n_rows = np.count_nonzero(self.coef_, axis=-1).max(), self._statistics.weight
        learned = self.noise_variance is None
        if self.prior == "ard" and learned and kept > max(FEW_COLUMNS, n_rows / 2):
            warnings.warn(
                f"prior='ard' kept {kept} columns for {n_rows:g} rows, so it has probably fitted "
                "the noise, and its error bars are too narrow. Give noise_variance, or use "
                "prior='student_t' or prior='ridge'.",
                UserWarning,
                stacklevel=4,
            )

    @property
    def covariance_(self) -> Matrix:
        """The posterior covariance of ``coef_`` at ``noise_variance_``, built on each request."""
        check_is_fitted(self)
        size = self.n_features_in_
        require_memory(
            2.0 * self.coef_.size * size,
            f"The covariance of {size:,} weights",
            "predict_latent gives the sd of any combination of them without it.",
        )
        matrices = [posterior.covariance(self._design) for posterior in self._posteriors]
        return np.array(matrices) if self.coef_.ndim == 2 else matrices[0]

    @property
    def intercept_std_(self) -> Any:
        """The posterior sd of ``intercept_`` at ``noise_variance_``."""
        check_is_fitted(self)
        stds = np.sqrt(
            [p.variances(-self._centre[None], self._design)[0] for p in self._posteriors]
        )
        return stds if self.coef_.ndim == 2 else float(stds[0])

    def _table(self, X: ArrayLike) -> Any:
        check_is_fitted(self)
        return inputs.check_table(self, X, reset=False)

    def _moments(self, X: Any, *, spread: bool = True, first: int = 0) -> tuple[Matrix, Matrix]:
        """The function's means and variances, with a column for each output."""
        posteriors = self._posteriors
        coef = np.column_stack([p.coef for p in posteriors])
        means = np.empty((X.shape[0], len(posteriors)))
        variances = np.empty_like(means) if spread else means[:0]

        def fill(rows: slice, block: Any) -> None:
            inputs.check_values(block, self._names, first + rows.start)
            with np.errstate(over="ignore", invalid="ignore"):
                # Some BLAS kernels round a product differently in each layout.
                gaps = np.subtract(densified(block), self._centre, order="C")
                means[rows] = gaps @ coef + [p.level for p in posteriors]
                for j, posterior in enumerate(posteriors if spread else ()):
                    variances[rows, j] = posterior.variances(gaps, self._design)

        if sparse.issparse(X) and not spread:
            inputs.check_values(X, self._names, first)
            means = X @ coef + self.intercept_
        else:
            with workers(self.n_jobs) as pool:
                each_block(fill, X, max(BLOCK_CELLS // 4 // len(coef), 16), pool)
        check_overflow(means, variances, first=first, what="its prediction")
        return means, variances

    def _distribution(self, means: Vector, variances: Vector) -> Predictive:
        if np.isinf(self.df_):
            return NormalPredictive(means, np.sqrt(variances))
        return StudentPredictive(self.df_, means, np.sqrt(variances))

    def _shaped(self, columns: Matrix) -> Matrix:
        return columns if self.coef_.ndim == 2 else columns[:, 0]

    def _mean_and_std(self, X: ArrayLike, *, noise: bool) -> tuple[Matrix, Matrix]:
        means, variances = self._moments(self._table(X))
        variances += noise * self.noise_variance_
        stds = self._distribution(means.ravel(), variances.ravel()).std()
        return self._shaped(means), self._shaped(stds.reshape(means.shape))

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Return the mean of new targets, or the mean and the sd, which includes the noise.

        The sd is infinite if ``df_`` is 2 or less; intervals exist all the same.
        """
        if return_std:
            return self._mean_and_std(X, noise=True)
        return self._shaped(self._moments(self._table(X), spread=False)[0])

    def predict_latent(self, X: ArrayLike) -> tuple[Matrix, Matrix]:
        """Return the mean and the sd of the function without noise."""
        return self._mean_and_std(X, noise=False)

    def predict_distribution(self, X: ArrayLike, *, column: int | None = None) -> Predictive:
        """Return the distribution of each new target. With several outputs, say which."""
        means, variances = self._moments(self._table(X))
        count = means.shape[1]
        if column is None and count == 1:
            column = 0
        if column is None or check_count("column", column, 0) >= count:
            raise ValueError(f"column must be one of y's, 0 to {count - 1}; got {column!r}.")
        noise = self._posteriors[column].noise
        return self._distribution(means[:, column], variances[:, column] + noise)

    def _in_parts(
        self, X: Any, y: Any, sample_weight: Any, *, spread: bool
    ) -> Iterator[tuple[Matrix, Matrix, Matrix, Vector]]:
        """Each part's latent means and variances, targets and weights."""
        Y = self._outputs(y, X.shape[0])
        weights = open_amounts("sample_weight", sample_weight, len(Y), 1.0)
        for rows in long_parts(X):
            moments = self._moments(X[rows], spread=spread, first=rows.start)
            yield *moments, *inputs.read_outputs(Y, weights, rows)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the R² of the predicted means, averaged over the outputs."""
        if not any_stored(X, y, sample_weight):
            return float(super().score(X, y, sample_weight))
        parts = self._in_parts(self._table(X), y, sample_weight, spread=False)
        return r_squared((Y, means, weights) for means, _, Y, weights in parts)

    def log_likelihood(
        self, X: ArrayLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the total over the rows and outputs of the log predictive density of ``y``."""
        table, total = self._table(X), 0.0
        if not np.all(self.noise_variance_):
            raise ValueError(
                "The fit is exact, so new targets have no density. Give a noise_variance."
            )
        for means, variances, Y, weights in self._in_parts(table, y, sample_weight, spread=True):
            found = self._distribution(means.ravel(), (variances + self.noise_variance_).ravel())
            total += weighted_sum(found.logpdf(Y.ravel()).reshape(Y.shape).sum(axis=1), weights)
        return total
