"""HMMs whose states are regressions on covariates, or on the series' own past."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Matrix, MaybeArray
from bayescore._core.validation import check_count
from bayescore.distributions._covariance import diagonal_covariances
from bayescore.distributions._family import Block, Columns, Family, Setting, shaped
from bayescore.distributions._regression import GaussianRegression, resolution
from bayescore.hmm._base import BaseHMM
from bayescore.hmm._data import Data
from bayescore.hmm._gaussian import WithCovariances
from bayescore.hmm._start import tightness
from bayescore.inference._poisson_regression import PoissonRegression
from bayescore.inference._starts import standardised


def _residuals(values: Matrix, covariates: Matrix, cut: float) -> tuple[Matrix, Matrix]:
    """Each column's least squares weights on [1, covariates], and its residuals."""
    design = np.column_stack([np.ones(len(values)), covariates])
    weights = np.zeros((design.shape[1], values.shape[1]))
    for d, column in enumerate(values.T):
        seen = ~np.isnan(column)
        weights[:, d] = np.linalg.lstsq(design[seen], column[seen], rcond=cut)[0]
    return weights, values - design @ weights


@dataclass(eq=False, repr=False, kw_only=True)
class _WithCoefficients(BaseHMM):
    coef_init: MaybeArray = None
    intercept_init: MaybeArray = None
    coef_prior: MaybeArray = None
    intercept_prior: MaybeArray = None
    coef_weight: float | None = None

    _LOCATION = ("coef", "intercept")

    def _summary(self, data: Data) -> dict[str, Any]:
        if not data.n_covariates:
            lags = ", or n_lags above 0" if hasattr(self, "n_lags") else ""
            raise ValueError(f"{type(self).__name__} needs covariates={lags}.")
        summary = super()._summary(data)
        covariates = data.covariate_columns()
        coef = np.zeros((data.n_columns, data.n_covariates))
        pooled = {"coef": coef, "level": summary["columns"].mean}
        return summary | {"covariates": covariates, "pooled": pooled}

    def _pooled(self, data: Data, setting: Setting, given: Mapping[str, Any]) -> dict[str, Matrix]:
        assert setting.covariates is not None
        coef = np.tile(setting.pooled["coef"], (self.n_components, 1, 1))
        if "coef" in given:
            coef = shaped("coef", given["coef"], coef.shape)
        return {"coef": coef, "intercept": setting.pooled["level"] - coef @ setting.covariates.mean}

    def _views(self, sample: Block, generator: np.random.Generator) -> list[Matrix]:
        """Residuals tell intercepts apart, and on average their size and slope tell more."""
        covariates = standardised(np.asarray(sample.covariates))
        values = sample.floats()
        levels = standardised(values)
        points = standardised(
            _residuals(np.where(np.isnan(values), np.nan, levels), covariates, 1e-6)[1]
        )
        slopes = (points[:, :, None] * covariates[:, None]).reshape(len(points), -1)
        trends = standardised(np.hstack([points, np.abs(points), slopes]))
        return [points, trends, levels, trends]


@dataclass(eq=False, repr=False, kw_only=True)
class GaussianRegressionHMM(_WithCoefficients, WithCovariances):
    """An HMM in which a row in state k is N(intercept_[k] + coef_[k] @ z, covars_[k]).

    z has the previous row of X, then the one before, up to ``n_lags``, and then the row of
    ``covariates``. A row that lacks any of its lags counts as missing.

    Parameters
    ----------
    n_lags : int
        The order of the autoregression.
    coef_init : array of shape (n_components, n_columns, length of z), optional
    intercept_init : array of shape (n_components, n_columns), optional
    coef_prior, intercept_prior : float or array, optional
        The prior's centre. The default is one least squares fit to the data.
    coef_weight : float, optional
        On a standardised z, each coefficient has prior covariance covars[k] / coef_weight.
    covariance_type, covars_init, covars_prior, dof_prior, variance_floor
        As for :class:`GaussianHMM`, but relative to the variance that the one fit leaves.
    """

    n_lags: int = 0

    _EMISSIONS = ("coef", "intercept", "covars")

    @classmethod
    def from_parameters(
        cls,
        *,
        startprob: ArrayLike,
        transmat: ArrayLike,
        coef: ArrayLike,
        intercept: ArrayLike,
        covars: ArrayLike,
        **options: Any,
    ) -> Self:
        """A model ready for use. With ``warm_start=True``, ``fit`` goes on from these values."""
        chain = {"startprob": startprob, "transmat": transmat}
        return cls._ready(options, **chain, coef=coef, intercept=intercept, covars=covars)

    def _n_lags(self) -> int:
        return check_count("n_lags", self.n_lags, 0)

    def _family(self, parameters: Mapping[str, Any], setting: Setting) -> Family:
        coef, intercept, covars = (parameters[name] for name in self._EMISSIONS)
        kind = self.covariance_type
        return GaussianRegression(self.n_components, kind, coef, intercept, covars, setting)

    def _summary(self, data: Data) -> dict[str, Any]:
        summary, rows = super()._summary(data), data.sample_rows()
        sample = data.sample
        (mean, variance), (origin, sizes) = summary["columns"], summary["covariates"]
        scaled = (sample.covariates - origin) / np.sqrt(sizes)
        weights, residuals = _residuals(
            sample.floats() - mean, scaled, resolution(summary["covariates"])
        )
        spare = (~np.isnan(residuals)).sum(axis=0) - len(weights)
        left = np.where(spare > 0, np.nansum(residuals**2, axis=0) / np.maximum(spare, 1), variance)
        left = np.maximum(left, 1e-10 * variance)  # keeps the floor above an exact fit's rounding
        return summary | {
            "columns": Columns(mean, left),
            "tightness": tightness(data, rows, residuals, left),
            "pooled": {"coef": weights[1:].T / np.sqrt(sizes), "level": mean + weights[0]},
        }

    def _pooled(self, data: Data, setting: Setting, given: Mapping[str, Any]) -> dict[str, Matrix]:
        kind, variances = self.covariance_type, setting.data.variance
        covars = diagonal_covariances(kind, (self.n_components,), variances)
        return super()._pooled(data, setting, given) | {"covars": covars}


@dataclass(eq=False, repr=False, kw_only=True)
class PoissonRegressionHMM(_WithCoefficients):
    """An HMM for counts, whose rates in state k are exp(intercept_[k] + coef_[k] @ covariates).

    Parameters
    ----------
    coef_init : array of shape (n_components, n_columns, n_covariates), optional
    intercept_init : array of shape (n_components, n_columns), optional
    coef_prior, intercept_prior : float or array, optional
        The Gaussian prior's centre. The default has no slopes, and each column's mean rate.
    coef_weight : float, optional
        The prior precision of each coefficient of the standardised covariates. The default is 0.1.
    """

    _EMISSIONS = ("coef", "intercept")

    @classmethod
    def from_parameters(
        cls,
        *,
        startprob: ArrayLike,
        transmat: ArrayLike,
        coef: ArrayLike,
        intercept: ArrayLike,
        **options: Any,
    ) -> Self:
        """A model ready for use. With ``warm_start=True``, ``fit`` goes on from these values."""
        chain = {"startprob": startprob, "transmat": transmat}
        return cls._ready(options, **chain, coef=coef, intercept=intercept)

    def _family(self, parameters: Mapping[str, Any], setting: Setting) -> Family:
        coef, intercept = parameters["coef"], parameters["intercept"]
        return PoissonRegression(self.n_components, coef, intercept, setting)

    def _check_values(self, data: Data, family: Any) -> None:
        data.require_counts()

    def _summary(self, data: Data) -> dict[str, Any]:
        summary = super()._summary(data)
        rates = np.maximum(summary["columns"].mean, 0.5 / data.n_observed)
        summary["pooled"]["level"] = np.log(rates)
        return summary

    def _views(self, sample: Block, generator: np.random.Generator) -> list[Matrix]:
        logs = sample._replace(values=np.log(sample.floats() + 0.5))
        return super()._views(logs, generator)
