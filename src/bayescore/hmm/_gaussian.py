"""HMMs with Gaussian emissions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Matrix, MaybeArray
from bayescore._core.memory import require_memory
from bayescore._core.validation import as_floats, check_count, check_number
from bayescore.distributions._covariance import diagonal_covariances
from bayescore.distributions._family import Block, Family, Setting
from bayescore.distributions._gaussian import Gaussian
from bayescore.distributions._gaussian_mixture import GaussianMixtures
from bayescore.hmm._base import BaseHMM
from bayescore.hmm._data import Data
from bayescore.hmm._start import tightness
from bayescore.inference._starts import cluster, standardised


@dataclass(eq=False, repr=False, kw_only=True)
class WithCovariances(BaseHMM):
    covariance_type: str = "diag"
    covars_init: MaybeArray = None
    covars_prior: MaybeArray = None
    dof_prior: MaybeArray = None
    variance_floor: float = 1e-8

    def _summary(self, data: Data) -> dict[str, Any]:
        floor = check_number("variance_floor", self.variance_floor)
        if self.covariance_type in ("full", "tied"):
            if floor < 1e-13:
                raise ValueError(
                    "variance_floor must be at least 1e-13 for a full or tied covariance, or "
                    f"rounding could make it singular; got {floor}."
                )
            size = 16 * self.n_components * data.n_columns**2
            require_memory(size, "A covariance matrix a state", "Use covariance_type='diag'.")
        summary: dict[str, Any] = super()._summary(data) | {"variance_floor": floor}
        given = all(getattr(self, f"{name}_init") is not None for name in self._EMISSIONS)
        if given and self.inference == "ml":
            return summary  # only priors and guessed starts use the tightness
        rows = data.sample_rows()
        local = tightness(data, rows, data.sample.floats(), summary["columns"].variance)
        return summary | {"tightness": local}


@dataclass(eq=False, repr=False, kw_only=True)
class GaussianHMM(WithCovariances):
    """An HMM in which a row in state k is N(means_[k], covars_[k]).

    Parameters
    ----------
    covariance_type : "diag", "full", "tied" or "spherical"
        With K states and D columns, covariances have shape (K, D), (K, D, D), (D, D) or (K,).
    means_init, covars_init : array, optional
    means_prior, means_weight : float or array, optional
        The prior means[k] ~ N(means_prior, covars[k] / means_weight). By default it is centred
        on the data, and a few times as wide.
    covars_prior, dof_prior : float or array, optional
        The scale and degrees of freedom of an inverse Wishart prior. The defaults are half the
        variance from one step to the next, and D + 2 for a matrix or 3 for a variance.
    variance_floor : float
        The least variance, as a share of the column's. Variational Bayes needs none.
    """

    means_init: MaybeArray = None
    means_prior: MaybeArray = None
    means_weight: MaybeArray = None

    _EMISSIONS = ("means", "covars")

    @classmethod
    def from_parameters(
        cls,
        *,
        startprob: ArrayLike,
        transmat: ArrayLike,
        means: ArrayLike,
        covars: ArrayLike,
        **options: Any,
    ) -> Self:
        """A model ready for use. With ``warm_start=True``, ``fit`` goes on from these values."""
        return cls._ready(
            options, startprob=startprob, transmat=transmat, means=means, covars=covars
        )

    def _family(self, parameters: Mapping[str, Any], setting: Setting) -> Family:
        return _gaussians((self.n_components,), self.covariance_type, parameters, setting)

    def _pooled(self, data: Data, setting: Setting, given: Mapping[str, Any]) -> dict[str, Matrix]:
        return _alike((self.n_components,), self.covariance_type, setting)


def _gaussians(
    batch: tuple[int, ...], kind: str, parameters: Mapping[str, Any], setting: Setting
) -> Gaussian:
    return Gaussian(batch, kind, parameters["means"], parameters["covars"], setting)


def _alike(batch: tuple[int, ...], kind: str, setting: Setting) -> dict[str, Matrix]:
    mean, variance = setting.data
    return {
        "means": np.tile(mean, (*batch, 1)),
        "covars": diagonal_covariances(kind, batch, variance),
    }


@dataclass(eq=False, repr=False, kw_only=True)
class GMMHMM(WithCovariances):
    """An HMM in which a row in state k is Σ_m weights_[k, m] N(means_[k, m], covars_[k, m]).

    Parameters
    ----------
    n_mix : int
        The number M of Gaussians in a state.
    covariance_type : "diag", "full", "tied" or "spherical"
        Covariances have shape (K, M, D), (K, M, D, D), (K, D, D) or (K, M).
    weights_init, means_init, covars_init : array, optional
    weights_prior : float or array, optional
        Dirichlet concentrations.
    means_prior, means_weight, covars_prior, dof_prior, variance_floor
        As for :class:`GaussianHMM`.
    """

    n_mix: int = 1
    weights_init: MaybeArray = None
    weights_prior: MaybeArray = None
    means_init: MaybeArray = None
    means_prior: MaybeArray = None
    means_weight: MaybeArray = None

    _EMISSIONS = ("means", "covars", "weights")

    @classmethod
    def from_parameters(
        cls,
        *,
        startprob: ArrayLike,
        transmat: ArrayLike,
        weights: ArrayLike,
        means: ArrayLike,
        covars: ArrayLike,
        **options: Any,
    ) -> Self:
        """A model ready for use. With ``warm_start=True``, ``fit`` goes on from these values."""
        options = {"n_mix": as_floats("weights", weights, 2).shape[1], **options}
        chain = {"startprob": startprob, "transmat": transmat}
        return cls._ready(options, **chain, weights=weights, means=means, covars=covars)

    def _batch(self) -> tuple[int, int]:
        return self.n_components, check_count("n_mix", self.n_mix)

    def _family(self, parameters: Mapping[str, Any], setting: Setting) -> Family:
        gaussians = _gaussians(self._batch(), self.covariance_type, parameters, setting)
        return GaussianMixtures(self._batch(), parameters["weights"], gaussians, setting)

    def _pooled(self, data: Data, setting: Setting, given: Mapping[str, Any]) -> dict[str, Matrix]:
        weights = np.full(self._batch(), 1 / self.n_mix)
        return _alike(self._batch(), self.covariance_type, setting) | {"weights": weights}

    def _emissions_from(
        self,
        sample: Block,
        weights: Matrix,
        parameters: Mapping[str, Matrix],
        setting: Setting,
        generator: np.random.Generator,
    ) -> dict[str, Matrix]:
        points, shares = standardised(sample.floats()), np.zeros((len(weights), *self._batch()))
        for k, column in enumerate(weights.T):
            rows = np.flatnonzero(column)
            shares[rows, k, cluster(points[rows], self.n_mix, generator)] = 1.0
        gaussians = _gaussians(self._batch(), self.covariance_type, parameters, setting)
        statistics = gaussians.statistics(sample, shares.reshape(len(weights), -1))
        return gaussians.updated(statistics).parameters()
