"""The posterior predictive of Gaussian components, as a family that is only evaluated."""

from typing import Self

import numpy as np
from scipy import stats

from bayescore._core.arrays import Indices, Matrix
from bayescore.distributions._compound import independent_student
from bayescore.distributions._counts import log_rising
from bayescore.distributions._family import Block
from bayescore.distributions._gaussian import Gaussian
from bayescore.distributions._mixture_predictive import MixturePredictive

_KNOWN = 1e15  # degrees of freedom that stand for infinitely many


class Student(Gaussian):
    """A multivariate t for each component, or for "diag" a t for each column.

    The Gaussian that it extends has its centres and scale matrices.
    """

    _degrees: Matrix  # for each component and column
    _separate: bool

    @classmethod
    def around(cls, gaussian: Gaussian, weight: Matrix, dof: Matrix) -> Self:
        """With the posterior's ``certainty``, given for each component or each column too."""
        self, covariances, shape = object.__new__(cls), gaussian._covariances, gaussian._means.shape
        weight, dof = (np.broadcast_to(np.reshape(x, (shape[0], -1)), shape) for x in (weight, dof))
        dof = np.minimum(dof, _KNOWN)
        degrees = dof - (shape[1] - 1) * covariances.dense
        stretch = (1 + 1 / weight) * dof / degrees
        if covariances.dense:
            kind, scales = "full", covariances.matrices * stretch[:, :1, None]
        else:
            kind, scales = "diag", covariances.variances * stretch
        vars(self).update(vars(gaussian.replaced(_covariances=covariances.like(kind, scales))))
        self._degrees, self._separate = degrees, covariances.kind == "diag"
        return self

    def _terms(self, values: Matrix) -> tuple[Matrix, Matrix, Indices]:
        """The Gaussian's log peak and squared distance for the seen cells, and how many."""
        missing, shape = np.isnan(values), (len(values), len(self._means))
        # Centred on zero, a row of zeros is at every peak.
        origin, peaks = self.replaced(_means=np.zeros_like(self._means)), np.empty(shape)
        if missing.any():
            Gaussian.log_density(origin, Block(np.where(missing, np.nan, 0.0)), peaks)
        else:
            peaks[:] = self._covariances.constants.sum(axis=1)
        squares = 2 * (peaks - Gaussian.log_density(self, Block(values), np.empty(shape)))
        return peaks, np.maximum(squares, 0), self.n_columns - missing.sum(axis=1)

    @property
    def defers(self) -> bool:
        return False

    def log_density(self, block: Block, out: Matrix) -> Matrix:
        if self._separate:
            parts = self._means, self._covariances.variances, np.full(1, np.inf), self._degrees
            out[:] = independent_student(*parts)(block.floats())
            return out
        (peaks, squares, n_seen), degrees = self._terms(block.floats()), self._degrees[:, 0]
        halves = np.arange(self.n_columns + 1)[:, None] / 2
        lifts = log_rising(degrees / 2, halves) - halves * np.log(degrees / 2)
        tails = (degrees + n_seen[:, None]) / 2 * np.log1p(squares / degrees)
        return np.subtract(peaks + lifts[n_seen], tails, out=out)

    def missing(self, block: Block, weights: Matrix) -> MixturePredictive:
        (rows, columns), values = block.gaps(), block.floats()
        (means, variances), degrees = self.gap_moments(values), self._degrees.T[columns]
        if not self._separate:
            _, squares, n_seen = self._terms(values)
            variances = variances * (degrees + squares[rows]) / (degrees + n_seen[rows, None])
            degrees = degrees + n_seen[rows, None]
        if (degrees <= 1).any():
            raise ValueError(
                "A component has so few rows that a gap has no mean under it. Raise dof_prior."
            )
        return MixturePredictive(weights, stats.t, degrees, means, np.sqrt(variances))

    def sample(
        self, components: Indices, covariates: Matrix, generator: np.random.Generator
    ) -> Matrix:
        degrees = self._degrees[components, : None if self._separate else 1]
        noise = self._covariances.noise(components, generator)
        return self._means[components] + noise * np.sqrt(degrees / generator.chisquare(degrees))
