"""The evidence of class labels through m inducing points, by EP on every row, in O(n m²) a round.

The function at row i is v_i' w plus a remainder of variance d_i (see ``_whitened``). As in FITC,
remainders are independent, so each is integrated into its own row's likelihood. With every row
among the points, this is the exact model's EP.

Two classes have one function. More have one each, for that class against the rest.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.rows import Rows
from bayescore._core.workers import add_each
from bayescore._native import dense
from bayescore.gp._evidence import Gradient, Hyperparameters, contract_points
from bayescore.gp._whitened import Inner, Whitened
from bayescore.inference._latent import Targets
from bayescore.inference._sites import expectation_propagation, first_sites
from bayescore.likelihoods._binary import Binary, Logit, probit_of_share
from bayescore.linalg import _tiled


class Blurred(Binary):
    """A likelihood of u plus noise. Each row of y holds a label and its own noise's variance."""

    def __init__(self, sharp: Binary) -> None:
        self._sharp = sharp

    def _smoothed(self, mean: Vector, variance: Vector) -> tuple[Vector, Vector, Vector]:
        return self._sharp._smoothed(mean, variance)

    def tilted(self, y: Matrix, mean: Vector, variance: Vector) -> tuple[Vector, Vector, Vector]:
        return self._sharp.tilted(y[:, 0], mean, variance + y[:, 1])

    def tilted_power(
        self, y: Matrix, mean: Vector, variance: Vector, power: Vector
    ) -> tuple[Vector, Vector, Vector]:
        return self._sharp.tilted_power(y[:, 0], mean, variance + y[:, 1], power)

    def log_factor(self, y: Matrix, u: Vector) -> Vector:
        return self.tilted(y, u, np.zeros_like(u))[0]

    def derivatives(self, y: Matrix, u: Vector) -> tuple[Vector, Vector]:
        return self.tilted(y, u, np.zeros_like(u))[1:]

    def bend(self, y: Vector, u: Vector, variances: Vector) -> Vector:
        raise NotImplementedError("A blurred likelihood is for EP, which has no use for this.")


@dataclass(frozen=True)
class Labels:
    """How the classes, numbered from 0, depend on the functions."""

    likelihood: Binary
    n_classes: int
    fit_intercept: bool

    def indicators(self, rows: Rows) -> Matrix:
        """A row of binary targets for each function."""
        classes = np.arange(int(self.n_classes == 2), self.n_classes)
        return (rows.y == classes[:, None]).astype(float)

    def intercepts(self, rows: Rows) -> Vector:
        """The link of each function's share of the rows, with half a row added to each side."""
        targets = self.indicators(rows)
        if not self.fit_intercept:
            return np.zeros(len(targets))
        yes, no = targets @ rows.weight + 0.5, (1 - targets) @ rows.weight + 0.5
        if isinstance(self.likelihood, Logit):
            return np.log(yes) - np.log(no)
        return probit_of_share(yes, no)


class LabelEvidence:
    """``sites`` are where EP starts for each function. The value's error is about tolerance²."""

    def __init__(
        self,
        prior: Whitened,
        rows: Rows,
        labels: Labels,
        intercepts: Vector,
        tolerance: float,
        sites: list[Matrix] | None = None,
    ) -> None:
        self._prior, self._weights, self.jitter = prior, rows.weight, prior.jitter
        self.hyperparameters, self.intercepts = Hyperparameters(prior.kernel, 0.0), intercepts
        blurred = Blurred(labels.likelihood)
        self._fits = [
            expectation_propagation(
                prior,
                Targets(
                    blurred, np.column_stack([y, prior.left_over]), rows.weight, intercepts[number]
                ),
                first_sites(Targets(labels.likelihood, y, rows.weight), None)
                if sites is None
                else sites[number],
                tolerance=tolerance,
            )
            for number, y in enumerate(labels.indicators(rows))
        ]
        self._gaussians = [cast(Inner, fit.gaussian) for fit in self._fits]
        self.value = sum(fit.log_evidence for fit in self._fits)
        self.converged = all(fit.converged for fit in self._fits)
        self.sites = [fit.restart for fit in self._fits]

    def posterior(self) -> Any:
        """A list, with a :class:`Posterior` for each function."""
        pairs = zip(self._gaussians, self._fits, strict=True)
        return [gaussian.posterior(fit.point) for gaussian, fit in pairs]

    def gradient(self) -> Gradient:
        """At EP's fixed point the sites may be held still. For each function, let w ~ N(μ, Σ), and
        let row i have the site precision τ_i and shift ν_i. With e_i = ν_i - τ_i E[u_i]:

        dF/dd_i = t_i = weight_i (min(weight_i, 1) (e_i² + τ_i² v_i' Σ v_i) - τ_i) / 2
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
        own, _ = contract_points(prior.kernel, prior.points, inverse, core, self.jitter, workers)
        by_kernel += own
        return Gradient(np.append(by_kernel, 0.0))

    def _block(self, covariances: list[Matrix], rows: slice) -> tuple[Vector, Matrix]:
        """A block's share of the gradient, and of Σ_i t_i v_i v_i'."""
        prior, weight = self._prior, self._weights[rows]
        basis, X = prior.basis(rows), prior.X[rows]
        by_basis, by_left_over = np.zeros_like(basis), np.zeros(len(X))
        product, power = np.empty_like(basis), np.minimum(weight, 1)
        for covariance, fit in zip(covariances, self._fits, strict=True):
            precision, shift = fit.restart[:, rows]
            error = shift - precision * fit.latent[rows]
            dense.multiply(covariance, basis, product)
            variance = np.einsum("ij,ij->j", product, basis)
            by_left_over += weight * (power * (error**2 + precision**2 * variance) - precision) / 2
            product *= weight * precision
            by_basis -= product
            by_basis += np.outer(fit.point, weight * error, out=product)
        scaled, pulled = np.multiply(basis, by_left_over, out=product), np.empty_like(prior.factor)
        dense.multiply(scaled, basis, pulled, transpose_b=True)
        by_basis -= 2 * scaled
        _tiled.substitute(prior.factor, by_basis, transpose=True)
        by_kernel = prior.kernel._contract(prior.points, X, by_basis)[0]
        return by_kernel + prior.kernel._contract_diagonal(X, by_left_over), pulled
