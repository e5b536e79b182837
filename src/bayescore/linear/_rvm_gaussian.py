"""The exact posterior and evidence of a relevance vector machine with Gaussian noise."""

from dataclasses import dataclass, field

import numpy as np

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._native import dense
from bayescore.linalg._tiled import inverse_factor
from bayescore.linear._rvm_basis import Basis
from bayescore.linear._rvm_sequential import Fit

#: Targets have a variance of 1 here. Less noise than this would be fitted to rounding errors.
LEAST_NOISE = 1e-8


@dataclass
class Products:
    """Weighted sums of products over the rows, which no hyperparameter but the kernel changes."""

    basis: Basis
    _known: dict[int, Vector] = field(default_factory=dict)

    def __post_init__(self) -> None:
        rows = self.basis.rows
        (self.with_targets,) = self.basis.products((rows.weight * rows.y)[None])

    def with_functions(self, which: Indices) -> Matrix:
        """These rows of the Gram matrix. Only functions that enter the model ever need one."""
        wanted = which.tolist()
        if len(self._known) > 2 * len(wanted) + 64:
            self._known = {j: self._known[j].copy() for j in wanted if j in self._known}
        if new := [j for j in wanted if j not in self._known]:
            weighted = self.basis[np.array(new)] * self.basis.rows.weight
            self._known.update(zip(new, self.basis.products(weighted), strict=True))
        return np.array([self._known[j] for j in wanted]).reshape(len(wanted), len(self.basis))


@dataclass
class Design:
    """What fits with the same active functions share."""

    products: Products
    active: Indices

    def __post_init__(self) -> None:
        self.values = self.products.basis[self.active]
        self.cross = self.products.with_functions(self.active)
        self.gram = self.cross.take(self.active, axis=1)


class GaussianFit(Fit):
    n_outputs = 1

    def __init__(self, design: Design, variance: Vector, noise: float, learn_noise: bool) -> None:
        self._design, self._products = design, design.products
        self.basis, self.active, self.variance = design.products.basis, design.active, variance
        self.noise, self._learn_noise = noise, learn_noise
        rows = self.basis.rows
        precision = design.gram / noise
        precision.flat[:: len(variance) + 1] += 1 / variance
        self.root = inverse_factor(precision)
        self.mean = self.root @ self._products.with_targets[self.active] @ self.root / noise
        self.residual = rows.y - self.mean @ design.values
        self._misfit = float(rows.weight @ self.residual**2)
        self.value = float(
            np.log(self.root.diagonal()).sum()
            - 0.5 * (self.mean**2 / variance + np.log(variance)).sum()
            - 0.5 * (self._misfit / noise + rows.weight.sum() * np.log(2 * np.pi * noise))
        )

    @classmethod
    def empty(cls, basis: Basis, noise: float, learn_noise: bool) -> "GaussianFit":
        active = np.arange(int(basis.intercept))
        return cls(Design(Products(basis), active), np.ones(len(active)), noise, learn_noise)

    def moved(self, active: Indices, variance: Vector) -> "GaussianFit":
        same = np.array_equal(active, self.active)
        design = self._design if same else Design(self._products, active)
        return GaussianFit(design, variance, self.noise, self._learn_noise)

    def rebased(self, basis: Basis, active: Indices) -> "GaussianFit":
        design = Design(Products(basis), active)
        return GaussianFit(design, self.variance, self.noise, self._learn_noise)

    def retuned(self) -> "GaussianFit":
        if not self._learn_noise:
            return self
        total = self.basis.rows.weight.sum()
        determined = (1 - np.einsum("ij,ij->j", self.root, self.root) / self.variance).sum()
        # MacKay's fixed point is quick but may overshoot; EM's step is slow but never loses.
        quick = self._misfit / max(total - determined, 1e-3 * total)
        for noise in (quick, (self._misfit + self.noise * determined) / total):
            try:
                fit = GaussianFit(self._design, self.variance, max(noise, LEAST_NOISE), True)
            except np.linalg.LinAlgError:
                continue
            if fit.value >= self.value:
                return fit
        return self

    def survey(self) -> tuple[Matrix, Vector, Vector]:
        cross = self._design.cross
        diagonal = (self.basis.inverse_scales > 0) * self.basis.rows.weight.sum()
        slope = self._products.with_targets - self.mean @ cross
        return cross * (1 / self.noise), diagonal / self.noise, slope / self.noise

    def gram(self, which: Indices) -> Matrix:
        values, result = self.basis[which], np.zeros((len(which), len(which)))
        values *= np.sqrt(self.basis.rows.weight)
        dense.gram(values, result, alpha=1 / self.noise)
        return result

    def gradient(self) -> Vector:
        """With Φ one function a row, d/dΦ = (mean residual' - Σ Φ) weight / noise."""
        slopes = np.outer(self.mean, self.residual) - self.covariance() @ self._design.values
        return self.basis.kernel_gradient(self.active, slopes * self.basis.rows.weight / self.noise)
