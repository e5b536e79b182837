"""What the exact and the sparse evidence share."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.workers import Workers
from bayescore.gp._posterior import Posterior
from bayescore.kernels import Kernel
from bayescore.linalg import _tiled


@dataclass(frozen=True)
class Hyperparameters:
    kernel: Kernel
    noise: float


class Gradient(NamedTuple):
    """For the logs of the kernel's hyperparameters and then the noise, and for inducing points."""

    values: Vector
    points: Matrix | None = None


class Evidence(Protocol):
    """A log evidence at given hyperparameters, with what it took to compute it."""

    hyperparameters: Hyperparameters
    value: float
    jitter: float

    def gradient(self) -> Gradient: ...

    def posterior(self) -> Posterior: ...


@dataclass(frozen=True)
class EvidenceGradient:
    """A log evidence and its derivatives.

    Attributes
    ----------
    log_evidence : float
    hyperparameters : dict
        The derivative with respect to the logarithm of each hyperparameter, as an array of its
        values, under its name in ``set_params``: ``"kernel__length_scale"``, ``"noise_variance"``.
    inducing_points : ndarray of shape (m, n_features) or None
        The derivative with respect to the inducing points, where there are any.
    """

    log_evidence: float
    hyperparameters: dict[str, Vector]
    inducing_points: Matrix | None


def spans(kernel: Kernel) -> dict[str, slice]:
    """Each hyperparameter's place among all their values, by its name in ``set_params``."""
    sizes = {f"kernel__{name}": size for name, size in kernel._sizes().items()}
    sizes["noise_variance"] = 1
    ends = np.cumsum(list(sizes.values()))
    return {name: slice(end - sizes[name], end) for name, end in zip(sizes, ends, strict=True)}


def named_gradient(evidence: Evidence, *, noise: bool = True) -> EvidenceGradient:
    values, points = evidence.gradient()
    by_name = {name: values[span] for name, span in spans(evidence.hyperparameters.kernel).items()}
    if not noise:
        del by_name["noise_variance"]
    return EvidenceGradient(evidence.value, by_name, points)


def fill_lower(kernel: Kernel, X: Matrix, out: Matrix, workers: Workers, start: int = 0) -> None:
    """Write the lower triangle of kernel(X, X), from row ``start`` on."""

    def fill_rows(rows: slice) -> None:
        kernel._fill(X[rows], X[: rows.stop], out[rows, : rows.stop])

    workers.each(fill_rows, _tiled.tiles(len(X), start))


def contract_band(kernel: Kernel, X: Matrix, rows: slice, band: Matrix) -> Vector:
    """These rows' share of the gradient of sum(W * kernel(X, X)) / 2, for a symmetric W.

    ``band`` holds them as far as the end of their diagonal tile, and is used up.
    """
    # Entries left of the diagonal tile stand for their mirror images too.
    band[:, rows] *= 0.5
    return kernel._contract(X[rows], X[: rows.stop], band)[0]


def contract_points(
    kernel: Kernel, points: Matrix, inverse: Matrix, core: Matrix, jitter: float, workers: Workers
) -> tuple[Vector, Matrix]:
    """The gradient through K(Z, Z) = L L', where dF/dK(Z, Z) = L⁻ᵀ core L⁻¹ / 2."""
    weights = _tiled.congruence(inverse, core, workers, transpose=True)
    _tiled.diagonal(weights)[:] *= 1 + jitter

    def contract(tile: slice) -> tuple[Vector, Matrix]:
        return kernel._contract(points[tile], points, weights[tile])

    by_kernel, by_points = zip(*workers.map(contract, _tiled.tiles(len(points))[::-1]), strict=True)
    # A point stands in a row and in a column, which cancels the half.
    return 0.5 * np.sum(by_kernel, axis=0), np.vstack(by_points)
