"""Mixtures of Gaussians."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Matrix, MaybeArray, Vector
from bayescore._core.memory import require_memory
from bayescore._core.validation import check_choice, check_number
from bayescore.distributions._covariance import Covariances, diagonal_covariances
from bayescore.distributions._family import Setting
from bayescore.distributions._gaussian import Gaussian
from bayescore.distributions._student import Student
from bayescore.inference._responsibilities import Mixture
from bayescore.inference._starts import whitened
from bayescore.inference._table import Table
from bayescore.mixture._base import BaseMixture, Parameters

_LEVELS = (np.arange(16) + 0.5) / 16


def _tightness(sample: Table, variances: Vector) -> Vector:
    """The share of each variance that lies within clusters, judged by the gaps between quantiles.

    It depends on no seed and no number of components, so that evidences share one prior.
    """
    shares, weight = np.ones(len(variances)), sample.weight
    for j, column in enumerate(sample.block(slice(None)).floats().T):
        order = np.argsort(column)[: np.count_nonzero(column == column)]
        if len(order):
            sums = np.arange(1.0, len(order) + 1) if weight is None else weight[order].cumsum()
            steps = np.diff(column[order[sums.searchsorted(_LEVELS * sums[-1])]])
            # In two distinct Gaussians, the median gap is about 0.4 standard deviations.
            if len(steps := steps[steps > 0]):
                shares[j] = (np.median(steps) / 0.4) ** 2 / variances[j]
    return np.clip(shares, 1e-10, 1.0)


@dataclass(eq=False, repr=False, kw_only=True)
class GaussianMixture(BaseMixture):
    """p(x) = Σ_k weights_[k] N(x | means_[k], covariances_[k]).

    Parameters
    ----------
    covariance_type : "full", "tied", "diag" or "spherical"
        With K components and D columns, covariances have shape (K, D, D), (D, D), (K, D) or (K,).
    means_init, covariances_init : array, optional
    means_prior, means_weight : float or array, optional
        The prior means[k] ~ N(means_prior, covariances[k] / means_weight). By default it is centred
        on the data, and a few times as wide.
    covariances_prior, dof_prior : float or array, optional
        The scale and degrees of freedom of an inverse Wishart prior. The defaults are half a guess
        at the variance within a cluster, and D + 2 for a matrix or 3 for a variance.
    variance_floor : float
        The least variance, as a share of the column's. Variational Bayes needs none.
    """

    covariance_type: str = "full"
    means_init: MaybeArray = None
    covariances_init: MaybeArray = None
    means_prior: MaybeArray = None
    means_weight: MaybeArray = None
    covariances_prior: MaybeArray = None
    dof_prior: MaybeArray = None
    variance_floor: float = 1e-8

    _PARAMETERS = ("means", "covariances")

    @classmethod
    def from_parameters(
        cls, *, weights: ArrayLike, means: ArrayLike, covariances: ArrayLike, **options: Any
    ) -> Self:
        """A model ready for use. With ``warm_start=True``, ``fit`` goes on from these values."""
        return cls._ready(options, weights=weights, means=means, covariances=covariances)

    def _family(self, parameters: Mapping[str, Any], setting: Setting) -> Gaussian:
        values = parameters["means"], parameters["covariances"]
        return Gaussian((self.n_components,), self.covariance_type, *values, setting, "covariances")

    def _summary(self, table: Table) -> dict[str, Any]:
        floor = check_number("variance_floor", self.variance_floor)
        if self.covariance_type in ("full", "tied"):
            if floor < 1e-13:
                raise ValueError(
                    "variance_floor must be at least 1e-13 for a full or tied covariance, or "
                    f"rounding could make it singular; got {floor}."
                )
            size = 16 * self.n_components * table.n_columns**2
            require_memory(size, "A covariance matrix a component", "Use covariance_type='diag'.")
        columns = table.columns()
        local = _tightness(table.sample(), columns.variance)
        return {"columns": columns, "variance_floor": floor, "tightness": local}

    def _pooled(self, table: Table, setting: Setting, given: Mapping[str, Any]) -> Parameters:
        (mean, variance), n = setting.data, self.n_components
        covariances = diagonal_covariances(self.covariance_type, (n,), variance)
        return {"means": np.tile(mean, (n, 1)), "covariances": covariances}

    def _view(self, values: Matrix, attempt: int) -> tuple[Matrix, np.ndarray]:
        points, seen = super()._view(values, attempt)
        if attempt % 4 == 2 and self.covariance_type in ("full", "tied") and seen.all():
            points = whitened(points)
        return points, seen

    @property
    def precisions_cholesky_(self) -> Matrix:
        """Upper triangles U with U Uᵀ the precision, or else the precisions' square roots."""
        values, kind = self._parameters()["covariances"], self.covariance_type
        if kind not in ("full", "tied"):
            return values**-0.5
        batch = (self.n_components,)
        roots = Covariances(kind, batch, values.shape[-1], values, Setting()).whiteners.mT
        return roots[0] if kind == "tied" else roots

    @property
    def precisions_(self) -> Matrix:
        """The inverses of ``covariances_``."""
        roots = self.precisions_cholesky_
        return roots @ roots.mT if self.covariance_type in ("full", "tied") else roots**2


@dataclass(eq=False, repr=False, kw_only=True)
class BayesianGaussianMixture(GaussianMixture):
    """A :class:`GaussianMixture` by variational Bayes, which predicts with its whole posterior.

    Scores, labels, samples and imputations come from the posterior predictive distribution, a
    mixture of Student t's. ``covariances_`` are the inverses of the expected precisions.
    The posterior's other parameters are ``weight_concentration_``, ``mean_precision_`` and
    ``degrees_of_freedom_``. For "diag" and "spherical" the last two have a value for each column,
    as gaps make them differ. They are infinite for a parameter that is fixed or given.
    """

    inference: str = "variational"

    def _check_options(self) -> None:
        check_choice("inference", self.inference, ("variational",))
        super()._check_options()

    def _adopt(self, model: Mixture, structure: Mapping[str, Matrix]) -> None:
        super()._adopt(model, structure)
        assert isinstance(model.family, Gaussian)
        weight, dof = model.family.certainty()
        if self.covariance_type in ("full", "tied"):
            weight, dof = weight[:, 0], dof[:, 0]
        self.mean_precision_, self.degrees_of_freedom_ = weight.copy(), dof.copy()
        self.weight_concentration_ = model.weights.certainty().copy()

    def _predictor(self) -> Mixture:
        model = super()._predictor()
        assert isinstance(model.family, Gaussian)
        family = Student.around(model.family, self.mean_precision_, self.degrees_of_freedom_)
        return replace(model, family=family)
