"""Generalised linear regression."""

import warnings
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.estimator import all_or_nothing, warn_unless_converged
from bayescore._core.scoring import any_stored, checked_parts, r_squared, weighted_sum
from bayescore._core.source import Block, Source, open_source
from bayescore._core.validation import check_choice, check_number
from bayescore._core.workers import workers
from bayescore.distributions import Predictive
from bayescore.inference._design import latent_variances
from bayescore.inference._latent import Targets
from bayescore.inference._latent_predictive import predictive
from bayescore.inference._linear_laplace import LinearLaplace
from bayescore.likelihoods._likelihood import Likelihood
from bayescore.likelihoods._named import NAMES, check_supported, named
from bayescore.linear._glm_base import BaseGLM
from bayescore.linear._glm_rows import survey
from bayescore.linear._regression import FEW_COLUMNS

_FAR_TOO_HIGH = np.log(10)


def _mean(found: Predictive, first: int = 0) -> Vector:
    with np.errstate(over="ignore"):
        mean = found.mean()
    for row in np.flatnonzero(np.isinf(mean))[:1]:
        raise ValueError(f"Row {first + row} of X is so far from the data that its mean overflows.")
    return mean


class BayesianGLM(RegressorMixin, BaseGLM):
    """y ~ likelihood(intercept + X coef), with a Gaussian prior and Laplace's approximation.

    Each Newton step is one pass over the rows. The arguments of ``fit`` may be memory maps, columns
    of a table or Dask collections, and memory then does not grow with the rows.

    Parameters
    ----------
    likelihood : {"poisson", "gamma", "binomial", "logit", "probit", "student_t", "gaussian"}
        The first two have a log link, and the binomial a logit.
    prior : {"ridge", "ard", "flat"}
        One prior variance for all the weights, one for each, or no prior.
    prior_variance : float or array of shape (n_features,), optional
        In the user's units. None learns it from the evidence.
    noise_variance : float, optional
        The Gaussian's variance, the t's squared scale, or the gamma's variance over its squared
        mean. None learns it.
    df : float
        The t's degrees of freedom.
    standardize : bool
        Whether a learned ridge prior is on the weights of columns scaled to unit variance.
    fit_intercept : bool
    max_iter : int
        The most steps of the ascent of the evidence.
    tol : float
        It ends when a step gains less than this many nats.
    n_jobs : int, optional
        Threads. The default is every usable core. The results do not depend on it.
    verbose : bool
        Show progress on standard error.

    Attributes
    ----------
    coef_, covariance_ : ndarray
        The posterior mode of the weights, and their covariance.
    intercept_, intercept_std_ : float
    prior_variance_ : ndarray of shape (n_features,)
    noise_variance_ : float or None
    log_evidence_ : float or None
        Given the learned variances. If it is None, ``evidence_kind_`` says why.
    evidence_kind_, data_fingerprint_, history_, n_iter_, converged_
    """

    def __init__(
        self,
        likelihood: str = "poisson",
        *,
        prior: str = "ridge",
        prior_variance: ArrayLike | None = None,
        noise_variance: float | None = None,
        df: float = 4.0,
        standardize: bool = True,
        fit_intercept: bool = True,
        max_iter: int = 300,
        tol: float = 1e-4,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.likelihood = likelihood
        self.prior = prior
        self.prior_variance = prior_variance
        self.noise_variance = noise_variance
        self.df = df
        self.standardize = standardize
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.likelihood in ("poisson", "gamma")
        return tags

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        exposure: ArrayLike | None = None,
        trials: ArrayLike | None = None,
    ) -> Self:
        """Learn the variances that were not given, and the posterior.

        Parameters
        ----------
        X : array or data frame of shape (n_rows, n_features)
        y : array of shape (n_rows,)
        sample_weight : array of shape (n_rows,), optional
            Frequencies: a weight of 3 counts as three equal rows.
        exposure, trials : float or array of shape (n_rows,), optional
            What multiplies each Poisson rate, and each binomial's trials. Both default to 1.
        """
        self._check_options()
        check_choice("likelihood", name := self.likelihood, NAMES)
        noise, df = self.noise_variance, check_number("df", self.df)
        noise = None if noise is None else check_number("noise_variance", noise)
        amounts = {"exposure": exposure, "trials": trials}
        with all_or_nothing(self), workers(self.n_jobs) as pool:
            self._name, self._df = name, df
            source = self._source(X, y, sample_weight, amounts, reset=True)
            likelihood, _ = named(name, 0, variance=noise, df=df)
            if likelihood.variance is None and noise is not None:
                raise ValueError(f"likelihood={name!r} has no noise_variance; leave it as None.")
            table = survey(source, name, likelihood, pool)
            kind = "exact" if name == "gaussian" else "Laplace"
            learn_noise = noise is None and likelihood.variance is not None
            fit = self._fit(table, None, kind, pool, learn_noise=learn_noise)
            assert isinstance(fit, LinearLaplace)
            if not table.whole:
                self.log_evidence_ = None
                self.evidence_kind_ = "none: y has values that are not whole numbers"
            self._amounts = [key for key, value in amounts.items() if value is not None]
            self.noise_variance_ = fit.restart.variance
            too_high = name == "poisson" and self._too_high(fit)
            self.coef_ = self.coef_[0]
            self.intercept_, self.intercept_std_ = (
                self.intercept_.item(),
                self.intercept_std_.item(),
            )
        warn_unless_converged(self, "it")
        self._warn_if_misleading(too_high, table.columns.weight)
        return self

    def _source(self, X: Any, y: Any, weight: Any, amounts: dict, *, reset: bool) -> Source:
        given = {key: value for key, value in amounts.items() if value is not None}
        ones: dict[str, Any] = dict.fromkeys(given, 1.0)
        named(self._name, 0, **ones)  # refuses one that does not belong
        argument, values = next(iter(given.items()), ("", None))
        return open_source(self, X, y, weight, (argument, values, 1.0), reset=reset)

    def _too_high(self, fit: LinearLaplace) -> bool:
        """The mean of exp(u) is exp(variance / 2) times its value at the centre."""
        factor, centre = self._factor, self._corrected

        def count(X: Matrix, targets: Targets) -> tuple:
            growth = latent_variances(X, factor) / 2
            logs = targets.offset + X @ centre + growth
            return (np.count_nonzero((targets.y == 0) & (growth > _FAR_TOO_HIGH) & (logs > 0)),)

        return fit.rows.variance_bound(factor) / 2 > _FAR_TOO_HIGH and fit.rows.total(count)[0] > 0

    def _warn_if_misleading(self, too_high: bool, n_rows: float) -> None:
        if too_high:
            warnings.warn(
                "Some rates rest on counts of zero alone, where Laplace's approximation makes "
                "the predicted means and sds far too large. Use a smaller prior_variance, or "
                "the medians and intervals of predict_distribution.",
                UserWarning,
                stacklevel=3,
            )
        elif self.prior == "ard" and self.noise_variance is None and self.noise_variance_:
            used = self.prior_variance_ > 0
            kept = (1 - self.covariance_.diagonal()[used] / self.prior_variance_[used]).sum()
            if kept > max(FEW_COLUMNS, n_rows / 2):
                warnings.warn(
                    f"prior='ard' kept about {kept:.0f} columns for {n_rows:g} rows, so it has "
                    "probably fitted the noise, and its error bars are too narrow. Give "
                    "noise_variance, or use prior='ridge'.",
                    UserWarning,
                    stacklevel=3,
                )

    def _given(
        self, inputs: Any, first: int = 0, **amounts: Any
    ) -> tuple[Likelihood, Vector, Vector]:
        mean, variance = self._latent(inputs, corrected=True, first=first)
        likelihood, offset = named(
            self._name,
            len(mean),
            variance=self.noise_variance_,
            df=self._df,
            first=first,
            **amounts,
        )
        return likelihood, mean + offset, variance

    def _in_parts(self, source: Source) -> Iterator[tuple[int, Block, Likelihood, Predictive]]:
        for first, block in checked_parts(source):
            amounts = {source.extra_name: block.extra} if source.extra_name else {}
            given = self._given(block.X, first, **amounts)
            yield first, block, given[0], predictive(*given)

    def predict_distribution(
        self, X: ArrayLike, *, exposure: ArrayLike | None = None, trials: ArrayLike | None = None
    ) -> Predictive:
        """Return the distribution of each new target, averaged over the posterior."""
        return predictive(*self._given(self._inputs(X), exposure=exposure, trials=trials))

    def predict(
        self,
        X: ArrayLike,
        return_std: bool = False,
        *,
        exposure: ArrayLike | None = None,
        trials: ArrayLike | None = None,
    ) -> Any:
        """Return the mean of new targets, or that and their sd, which includes the noise."""
        found = self.predict_distribution(X, exposure=exposure, trials=trials)
        with np.errstate(over="ignore"):
            return (_mean(found), found.std()) if return_std else _mean(found)

    def _require_amounts(self, **amounts: Any) -> None:
        check_is_fitted(self)
        for name in self._amounts:
            if amounts[name] is None:
                raise ValueError(
                    f"The model was fitted with {name}, so y cannot be judged without it. Give "
                    f"{name}=, which may be 1. In cross-validation, use scikit-learn's metadata "
                    f"routing and set_score_request({name}=True)."
                )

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
        self._require_amounts(**(amounts := {"exposure": exposure, "trials": trials}))
        if any_stored(X, y, sample_weight, exposure, trials):
            parts = self._in_parts(self._source(X, y, sample_weight, amounts, reset=False))
            return r_squared(
                (block.y, _mean(found, first), block.weight) for first, block, _, found in parts
            )
        predicted = self.predict(X, exposure=exposure, trials=trials)
        return float(r2_score(y, predicted, sample_weight=sample_weight))

    def log_likelihood(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        trials: ArrayLike | None = None,
    ) -> float:
        """Return the total over the rows of the log predictive density of ``y``."""
        self._require_amounts(**(amounts := {"exposure": exposure, "trials": trials}))
        source, total = self._source(X, y, sample_weight, amounts, reset=False), 0.0
        for first, block, likelihood, found in self._in_parts(source):
            check_supported(self._name, likelihood, block.y, first + np.arange(len(block.y)))
            total += weighted_sum(found.logpdf(block.y), block.weight)
        return total
