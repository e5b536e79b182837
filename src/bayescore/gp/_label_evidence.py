"""The evidence of class labels through m inducing points, by EP on every row, in O(n m²) a round.

The function at row i is v_i' w plus a remainder of variance d_i (see ``_whitened``). As in FITC,
remainders are independent, so each is integrated into its own row's likelihood. With every row
among the points, this is the exact model's EP.

Two classes have one function. More have one each, for that class against the rest.
"""

from functools import partial
from typing import cast

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.workers import add_each
from bayescore._native import dense
from bayescore.gp._evidence import Gradient, Hyperparameters
from bayescore.gp._posterior import Posterior
from bayescore.gp._whitened import Inner, Whitened
from bayescore.inference._latent import Targets
from bayescore.inference._sites import expectation_propagation
from bayescore.kernels import Kernel
from bayescore.likelihoods._binary import Binary
from bayescore.linalg import _tiled


class Blurred(Binary):
    """A likelihood of u plus independent noise, of a given variance for each row."""

    def __init__(self, sharp: Binary, noise: Vector) -> None:
        self._sharp, self._noise = sharp, noise

    def _smoothed(self, mean: Vector, variance: Vector) -> tuple[Vector, Vector, Vector]:
        return self._sharp._smoothed(mean, variance + self._noise)

    def log_factor(self, y: Vector, u: Vector) -> Vector:
        return self._sharp.tilted(y, u, self._noise)[0]

    def derivatives(self, y: Vector, u: Vector) -> tuple[Vector, Vector]:
        return self._sharp.tilted(y, u, self._noise)[1:]

    def bend(self, y: Vector, u: Vector, variances: Vector) -> Vector:
        raise NotImplementedError("A blurred likelihood is for EP, which has no use for this.")


def indicators(y: Vector, n_classes: int) -> Matrix:
    """A row of binary targets for each function."""
    return (y == np.arange(n_classes == 2, n_classes)[:, None]).astype(float)


class LabelEvidence:
    """``targets`` has a row for each function, and ``sites`` a start for each, or None.

    The gradient is for ``kernel``. The prior's may have a fixed term after it, as the intercept is.
    """

    def __init__(
        self,
        kernel: Kernel,
        prior: Whitened,
        likelihood: Binary,
        targets: Matrix,
        weights: Vector,
        sites: list[Matrix] | None,
        tolerance: float,
    ) -> None:
        self._prior, self._weights, self.jitter = prior, weights, prior.jitter
        self.hyperparameters = Hyperparameters(kernel, 0.0)
        blurred = Blurred(likelihood, prior.left_over)
        self._fits = [
            expectation_propagation(
                prior, Targets(blurred, y, weights), sites and sites[c], tolerance=tolerance
            )
            for c, y in enumerate(targets)
        ]
        self._gaussians = [cast(Inner, fit.gaussian) for fit in self._fits]
        self.value = sum(fit.log_evidence for fit in self._fits)
        self.converged = all(fit.converged for fit in self._fits)
        self.sites = [fit.restart for fit in self._fits]

    def posteriors(self) -> list[Posterior]:
        pairs = zip(self._gaussians, self._fits, strict=True)
        return [gaussian.posterior(fit.point) for gaussian, fit in pairs]

    def gradient(self) -> Gradient:
        """At EP's fixed point the sites may be held still. For each function, let w ~ N(μ, Σ), and
        let row i have the site precision τ_i and shift ν_i. With e_i = ν_i - τ_i v_i' μ:

        dF/dd_i = t_i = weight_i (e_i² - τ_i + τ_i² v_i' Σ v_i) / 2
        dF/dv_i = weight_i (e_i μ - τ_i Σ v_i) - 2 t_i v_i, and dF/dk(Z, x_i) is L⁻ᵀ times that
        dF/dK(Z, Z) = L⁻ᵀ (I - Σ - μ μ' + 2 Σ_i t_i v_i v_i') L⁻¹ / 2
        """
        prior, workers = self._prior, self._prior.workers
        covariances = [_tiled.precision(gaussian.inverse, workers) for gaussian in self._gaussians]
        by_kernel, core = workers.total(partial(self._block, covariances), add_each, prior.blocks)
        core += core.T
        for covariance, fit in zip(covariances, self._fits, strict=True):
            core -= covariance + np.outer(fit.point, fit.point)
        _tiled.diagonal(core)[:] += len(covariances)
        inverse = _tiled.invert(prior.factor, workers)
        weights = _tiled.congruence(inverse, core, workers, transpose=True)
        _tiled.diagonal(weights)[:] *= 1 + self.jitter
        by_kernel += 0.5 * prior.kernel._contract(prior.points, prior.points, weights)[0]
        size = sum(self.hyperparameters.kernel._sizes().values())
        return Gradient(np.append(by_kernel[:size], 0.0))

    def _block(self, covariances: list[Matrix], rows: slice) -> tuple[Vector, Matrix]:
        """A block's share of the gradient, and of Σ_i t_i v_i v_i'."""
        prior, weight = self._prior, self._weights[rows]
        basis, X = prior.basis(rows), prior.X[rows]
        by_basis, by_left_over = np.zeros_like(basis), np.zeros(len(X))
        product = np.empty_like(basis)
        for covariance, fit in zip(covariances, self._fits, strict=True):
            precision, shift = fit.restart[:, rows]
            error = shift - precision * fit.latent[rows]
            dense.multiply(covariance, basis, product)
            variance = np.einsum("ij,ij->j", product, basis)
            by_left_over += weight * (error**2 - precision + precision**2 * variance) / 2
            product *= weight * precision
            by_basis -= product
            by_basis += np.outer(fit.point, weight * error, out=product)
        scaled, pulled = np.multiply(basis, by_left_over, out=product), np.empty_like(prior.factor)
        dense.multiply(scaled, basis, pulled, transpose_b=True)
        by_basis -= 2 * scaled
        _tiled.substitute(prior.factor, by_basis, transpose=True)
        by_kernel = prior.kernel._contract(prior.points, X, by_basis)[0]
        return by_kernel + prior.kernel._contract_diagonal(X, by_left_over), pulled
