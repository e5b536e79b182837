"""The covariances of Gaussian components: four structures, a floor, and an inverse Wishart prior.

Each structure is a stack of independent square *blocks*: one a component (full), one for them all
(tied), or a 1 × 1 block for each column (diag) or component (spherical). One set of formulas then
serves all four.
"""

import math
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.lapack import dtrtri
from scipy.special import digamma, multigammaln

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.validation import as_floats, check_choice
from bayescore.distributions._family import EMPTY, Immutable, Setting, shaped, share

LOG_TWO_PI = math.log(2 * math.pi)

# The least χ² in a draw, for a variance and for a matrix. With no rows and barely enough degrees of
# freedom for a proper prior, the one would overflow and the other be singular in float64.
_LEAST_CHI_SQUARES = 1e-30, 1e-10


def covariance_shape(kind: str, batch: tuple[int, ...], n_columns: int) -> tuple[int, ...]:
    """Tied covariances are shared along the last axis of ``batch``."""
    square = n_columns, n_columns
    shapes = {
        "diag": (*batch, n_columns),
        "full": (*batch, *square),
        "spherical": batch,
        "tied": (*batch[:-1], *square),
    }
    check_choice("covariance_type", kind, shapes)
    return shapes[kind]


def diagonal_covariances(kind: str, batch: tuple[int, ...], variances: Vector) -> Matrix:
    """The same variances for every component, in the structure's shape."""
    one: Any = {"diag": variances, "spherical": variances.mean()}.get(kind, np.diag(variances))
    return np.broadcast_to(one, covariance_shape(kind, batch, len(variances))).copy()


def raised_to_floor(blocks: Matrix, units: Matrix) -> tuple[Matrix, bool]:
    """With no eigenvalue of ``blocks / units`` under 1, and whether there was one."""
    values, vectors = np.linalg.eigh(blocks / units)
    lift = (vectors * np.maximum(1 - values, 0)[..., None, :]) @ vectors.mT
    return blocks + (lift + lift.mT) / 2 * units, bool(values.min() < 1)


def positive_definite(name: str, blocks: Matrix) -> Matrix:
    """Checked to be positive definite, and made exactly symmetric."""
    variances = np.diagonal(blocks, axis1=-2, axis2=-1)
    if variances.min() <= 0:
        raise ValueError(f"{name} must have positive variances; got {variances.min()}.")
    if blocks.shape[-1] == 1:
        return blocks
    scales = np.sqrt(variances)
    correlations = blocks / scales[..., None] / scales[..., None, :]
    lopsided = np.abs(correlations - correlations.mT).max() > 1e-6
    if lopsided or np.linalg.eigvalsh(correlations).min() <= 1e-15 * blocks.shape[-1]:
        raise ValueError(f"{name} must hold symmetric, positive definite matrices.")
    return (blocks + blocks.mT) / 2


class Covariances(Immutable):
    """After a variational update they are the inverses of the expected precisions."""

    floored = False

    def __init__(
        self,
        kind: str,
        batch: tuple[int, ...],
        n_columns: int,
        values: ArrayLike,
        setting: Setting,
        name: str = "covars",
    ) -> None:
        self.name = name
        self.kind, self._batch, self._n_columns = kind, batch, n_columns
        self._shape = covariance_shape(kind, batch, n_columns)
        self.dense, self._method = kind in ("full", "tied"), setting.method(name)
        self.shared = kind == "tied" and len(batch) == 1
        hint = f" for covariance_type={kind!r}"
        self._blocks = positive_definite(
            name, self._as_blocks(shaped(name, values, self._shape, hint))
        )
        self._size = self._blocks.shape[-1]
        self._posterior_dof: Matrix | None = None
        self._floor: Matrix | None = None
        if setting.variance_floor and self._method in ("ml", "map"):
            least = setting.variance_floor * setting.data.variance
            least = least.min(keepdims=True) if kind == "spherical" else least
            roots = np.sqrt(least[:, None] if kind == "diag" else least)
            self._floor = roots[..., None] * roots[..., None, :]
            self._blocks, _ = self._raised(self._blocks)  # or the first step could be a fall
        if setting.has_prior(name):
            self._read_prior(setting)

    def _as_blocks(self, values: Matrix) -> Matrix:
        return values if self.dense else values[..., None, None]

    def _read_prior(self, setting: Setting) -> None:
        option = f"{self.name}_prior"
        variances = setting.data.variance * setting.tightness / 2
        default = diagonal_covariances(self.kind, self._batch, variances)
        scale = setting.prior(option, default, self._shape)
        if self.dense and as_floats(option, setting.priors.get(option, default)).ndim < 2:
            scale = scale * np.eye(self._size)
        self._prior_scale = positive_definite(option, self._as_blocks(scale))
        shape = self._blocks.shape[:-2]
        self._prior_dof = setting.prior("dof_prior", self._size + 2, shape, above=self._size - 1)

    def _raised(self, blocks: Matrix) -> tuple[Matrix, bool]:
        """The most likely covariances with no eigenvalue under the floor, in the data's units."""
        if self._floor is None:
            return blocks, False
        if self._size == 1:
            return np.maximum(blocks, self._floor), bool((blocks < self._floor).any())
        return raised_to_floor(blocks, self._floor)

    @property
    def values(self) -> Matrix:
        return self._blocks.reshape(self._shape)

    def _per_column(self, values: Matrix) -> Matrix:
        """From a number for each block to one for each component and column."""
        copies = math.prod(self._batch) * self._n_columns // values.size
        return values.repeat(copies).reshape(-1, self._n_columns)

    @cached_property
    def matrices(self) -> Matrix:
        """A matrix for each component."""
        if not self.dense:
            return self.variances[:, :, None] * np.eye(self._n_columns)
        blocks = np.expand_dims(self._blocks, -3) if self.kind == "tied" else self._blocks
        square = blocks.shape[-2:]
        return np.broadcast_to(blocks, (*self._batch, *square)).reshape(-1, *square)

    @cached_property
    def variances(self) -> Matrix:
        if self.dense:
            return np.diagonal(self.matrices, axis1=1, axis2=2)
        return self._per_column(self.values)

    @cached_property
    def factors(self) -> Matrix:
        return np.asarray(np.linalg.cholesky(self.matrices), np.float64)

    @cached_property
    def whiteners(self) -> Matrix:
        """The inverse of each Cholesky factor."""
        return np.array([dtrtri(factor, lower=True)[0] for factor in self.factors])

    def _log_det_excess(self, dof: Matrix) -> Matrix:
        """E log|Σ| - log|inverse of E[Σ⁻¹]|, for each block."""
        halves = (dof[..., None] - np.arange(self._size)) / 2
        return self._size * np.log(dof / 2) - digamma(halves).sum(axis=-1)

    @cached_property
    def constants(self) -> Matrix:
        """Each component's (expected) log density at its mean, shared out among the columns."""
        pivots = np.diagonal(self.factors, axis1=1, axis2=2) ** 2 if self.dense else self.variances
        logs = np.log(pivots) + LOG_TWO_PI
        if self._posterior_dof is not None:
            logs += self._per_column(self._log_det_excess(self._posterior_dof) / self._size)
        return -logs / 2

    def squared_norm(self, gaps: Matrix) -> float:
        """The sum of g Σ⁻¹ g over ``gaps``, of shape (components, any, columns)."""
        white = gaps @ self.whiteners.mT if self.dense else gaps / np.sqrt(self.variances[:, None])
        return float((white**2).sum())

    def _pooled(self, values: Matrix) -> Matrix:
        """From sums for each component, and column unless dense, to sums for each block."""
        values = values.reshape(*self._batch, *values.shape[1:])
        axis = {"spherical": -1, "tied": len(self._batch) - 1}.get(self.kind, ())
        return values.sum(axis=axis)

    def updated(self, scatter: Matrix, counts: Matrix, n_means: int) -> Self:
        """Learn from ``scatter``, a matrix or its diagonal for each component.

        ``counts`` has its weight in each column. ``n_means`` is how many rows of means or
        coefficients a component has whose prior is scaled by its covariance.
        """
        if self._method == "fixed":
            return self
        if not self.dense and scatter.ndim == 3:
            scatter = np.diagonal(scatter, axis1=1, axis2=2)
        counts = counts + (n_means if self._method == "map" else 0)
        scale = self._as_blocks(self._pooled(scatter))
        dof = self._pooled(counts[:, 0] if self.dense else counts)
        if self._method != "ml":
            scale, dof = scale + self._prior_scale, dof + self._prior_dof
        weight = (dof + (self._size + 1 if self._method == "map" else 0))[..., None, None]
        blocks = np.where(weight > EMPTY, share((scale + scale.mT) / 2, weight), self._blocks)
        blocks, floored = self._raised(blocks)
        posterior = dof if self._method == "variational" else None
        return self.replaced(_blocks=blocks, floored=floored, _posterior_dof=posterior)

    def drawn(self, generator: np.random.Generator) -> Self:
        """A draw from the posterior that a variational update left."""
        if self._posterior_dof is None:
            return self
        dof = self._posterior_dof[..., None]
        squares = generator.chisquare(dof - np.arange(self._size))
        squares = np.maximum(squares, _LEAST_CHI_SQUARES[self._size > 1])
        if self._size == 1:
            blocks = self._blocks * (dof / squares)[..., None]
        else:
            # Bartlett: with scale C Cᵀ, the precision is C⁻ᵀ A Aᵀ C⁻¹ for this triangle A.
            triangle = np.tril(generator.standard_normal(self._blocks.shape), -1)
            triangle += np.sqrt(squares)[..., None] * np.eye(self._size)
            root = np.linalg.solve(triangle, np.linalg.cholesky(self._blocks * dof[..., None]).mT)
            blocks = root.mT @ root
            blocks = (blocks + blocks.mT) / 2
        return self.replaced(_blocks=blocks, _posterior_dof=None)

    def assumptions(self) -> list[Matrix]:
        """The fixed values, or else the prior's scale and degrees of freedom, by component."""
        arrays = [self._blocks] if self._method == "fixed" else [self._prior_scale, self._prior_dof]
        if self.kind != "tied":
            return arrays
        axis = len(self._batch) - 1
        return [np.stack([array] * self._batch[-1], axis=axis) for array in arrays]

    def _log_wishart(self, scale: Matrix, dof: Matrix) -> float:
        """The inverse Wishart log density at the covariances, or its expectation."""
        factor, root = np.linalg.cholesky(self._blocks), np.linalg.cholesky(scale)
        pivots, roots = (np.diagonal(f, axis1=-2, axis2=-1) for f in (factor, root))
        log_det = 2 * np.log(pivots).sum(axis=-1)
        if self._posterior_dof is not None:
            log_det = log_det + self._log_det_excess(self._posterior_dof)
        trace = (np.linalg.solve(factor / pivots[..., None], root / pivots[..., None]) ** 2).sum()
        constant = dof / 2 * np.log(roots**2 / 2).sum(axis=-1) - multigammaln(dof / 2, self._size)
        return float((constant - (dof + self._size + 1) / 2 * log_det).sum() - trace / 2)

    def penalty(self) -> float:
        if self._posterior_dof is not None:
            dof = self._posterior_dof
            own = self._log_wishart(self._blocks * np.expand_dims(dof, (-1, -2)), dof)
            return self._log_wishart(self._prior_scale, self._prior_dof) - own
        if self._method == "map":
            return self._log_wishart(self._prior_scale, self._prior_dof)
        return 0.0

    def expected_variances(self) -> Matrix:
        """The posterior mean of each variance; infinite where too few rows bear on it."""
        if self._posterior_dof is None:
            return self.variances
        dof = self._per_column(self._posterior_dof)
        spare = dof - self._size - 1
        return np.where(spare > 0, self.variances * share(dof, spare), np.inf)

    def posterior_dof(self) -> Matrix:
        """The variational posterior's degrees of freedom, for each component and column."""
        if self._posterior_dof is None:
            return np.full(self.variances.shape, np.inf)
        return self._per_column(self._posterior_dof)

    def like(self, kind: str, values: Matrix) -> Self:
        """Plain covariances for the same components."""
        return type(self)(kind, self._batch, self._n_columns, values, Setting(), self.name)

    def n_free(self) -> int:
        each = self._size * (self._size + 1) // 2
        return 0 if self._method == "fixed" else math.prod(self._blocks.shape[:-2]) * each

    def coloured(self, white: Matrix) -> Matrix:
        """Standard normals, of shape (components, any, columns), given these covariances."""
        return white @ self.factors.mT if self.dense else white * np.sqrt(self.variances[:, None])

    def noise(self, components: np.ndarray, generator: np.random.Generator) -> Matrix:
        """A zero-mean draw from each of ``components``."""
        draws = generator.standard_normal((len(components), self._n_columns))
        if not self.dense:
            return draws * np.sqrt(self.variances)[components]
        for k in np.unique(components):
            draws[components == k] @= self.factors[k].T
        return draws
