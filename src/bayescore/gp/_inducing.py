"""The evidence of a Gaussian process seen through m inducing points, in O(n m²).

With L L' = K(Z, Z) and v_i = L⁻¹ k(Z, x_i), the function is v_i' u with u ~ N(0, I), and
d_i = k(x_i, x_i) - |v_i|² is the variance left over. Row i has noise λ_i, which FITC alone
increases by d_i, and precision β_i = weight_i / λ_i. With B = I + Σ β_i v_i v_i' and
c = Σ β_i y_i v_i, the posterior of u is N(μ, B⁻¹) with μ = B⁻¹ c, and the evidence is

    -(Σ weight_i log(2π λ_i) + log|B| + Σ β_i y_i² - c' μ) / 2,

less Σ β_i d_i / 2 for the variational bound. One pass over the rows gives the value, and one
more the gradient.
"""

from dataclasses import replace

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.rows import Rows
from bayescore._core.workers import Workers, add_each, blocks
from bayescore._native import dense, inducing
from bayescore.gp._evidence import Gradient, Hyperparameters, fill_lower
from bayescore.gp._posterior import Posterior, column_squares
from bayescore.linalg import _tiled

BLOCK_ROWS = 2048
# With less jitter than this for each point, K(Z, Z) may factorize on pivots that are rounding.
_LEAST_JITTER = 1e-15
_NOISE_ROUNDS = 30
# The worst-case rounding error, in nats a row, up to which sums may be whitened afterwards.
_LATE_WHITENING_ERROR = 1e-7


class InducingEvidence:
    def __init__(
        self,
        rows: Rows,
        hyperparameters: Hyperparameters,
        points: Matrix,
        approximation: str,
        workers: Workers,
    ) -> None:
        self.rows, self.hyperparameters, self.points = rows, hyperparameters, points
        self._kernel, self._approximation, self._workers = (
            hyperparameters.kernel,
            approximation,
            workers,
        )
        size = len(points)
        self._blocks = blocks(len(rows), int(np.clip(1e10 // size**2, 256, BLOCK_ROWS)))
        self.factor, self.jitter = _tiled.factorize_with_jitter(
            lambda out: fill_lower(self._kernel, points, out, workers),
            size,
            workers,
            _LEAST_JITTER * size,
        )
        self._inverse = _tiled.invert(self.factor, workers)
        self._late = self._can_whiten_late()

        gram, projection, *self._sums = workers.total(self._statistics, add_each, self._blocks)
        dense.mirror(gram)
        if self._late:
            gram = _tiled.congruence(self._inverse, gram, workers, transpose=False)
            projection = self._inverse @ projection
        self._gram, self._projection = gram, projection
        self._condition()

    def _condition(self) -> None:
        """Get the posterior and the value from the sums over the rows."""
        workers, (log_noise, squares, prior) = self._workers, self._sums

        def fill_inner(out: Matrix) -> None:
            out[:] = self._gram
            _tiled.diagonal(out)[:] += 1

        self._inner, _ = _tiled.factorize_with_jitter(fill_inner, len(self.points), workers)
        self._inner_inverse: Matrix | None = None
        solved = _tiled.solve(self._inner, self._projection, workers)
        self._mean = _tiled.solve(self._inner, solved, workers, transpose=True)
        self._coefficients = _tiled.solve(self.factor, self._mean, workers, transpose=True)

        gains = 0.5 * solved**2 - np.log(self._inner.diagonal())
        #: Entry j is the evidence with the first j + 1 points alone, except under FITC.
        self.by_size = np.cumsum(gains) - 0.5 * (log_noise + squares)
        self._misfit = squares - solved @ solved - self._mean @ self._mean
        if self._approximation == "vfe":
            left_over = np.maximum(prior - np.cumsum(self._gram.diagonal()), 0)
            self.by_size -= 0.5 * left_over
            self._misfit += left_over[-1]
        self.value = float(self.by_size[-1])

    def _inverse_of_inner(self) -> Matrix:
        if self._inner_inverse is None:
            self._inner_inverse = _tiled.invert(self._inner, self._workers)
        return self._inner_inverse

    def fit_noise(self, limits: Vector, tolerance: float) -> None:
        """Move the noise to its best value within limits, with no pass over the rows.

        Every sum must be proportional to 1 / noise, which rules out FITC and known noise. The
        evidence is stationary when Σ β_i (e_i² + d_i) = Σ weight_i - m + trace(B⁻¹), with d_i
        under the bound alone. Solving that for the β outside B converges in a few rounds.
        """
        total = self.rows.weight.sum()
        for _ in range(_NOISE_ROUNDS):
            freedom = total - len(self.points) + column_squares(self._inverse_of_inner()).sum()
            noise = self.hyperparameters.noise
            better = float(np.clip(noise * self._misfit / max(freedom, 1e-9), *limits))
            ratio = noise / better
            if total * np.log(ratio) ** 2 / 4 < tolerance:
                return
            self.hyperparameters = replace(self.hyperparameters, noise=better)
            self._gram *= ratio
            self._projection *= ratio
            log_noise, squares, prior = self._sums
            self._sums = [log_noise - total * np.log(ratio), squares * ratio, prior * ratio]
            self._condition()

    def _can_whiten_late(self) -> bool:
        """Whether to sum β k k' and whiten the sum, which saves 2 of the 5 products of n m².

        That squares the condition number of L, so it is done only where the error is negligible.
        """
        rows = self.rows
        if self._approximation == "fitc" or len(rows) < 4 * len(self.points):
            return False
        conditioning = column_squares(self._inverse) @ self._kernel._diagonal(self.points)
        signal_to_noise = sum(
            (part.weight / self._noise(part)) @ self._kernel._diagonal(part.X)
            for part in map(rows.__getitem__, blocks(len(rows), 65536))
        )
        error = np.finfo(float).eps * conditioning * signal_to_noise
        return bool(error < _LATE_WHITENING_ERROR * rows.weight.sum())

    def _noise(self, rows: Rows) -> Vector:
        return self.hyperparameters.noise + rows.noise

    def _fitc_noise(self, rows: Rows, whitened: Matrix) -> Vector:
        left_over = self._kernel._diagonal(rows.X) - column_squares(whitened)
        return self._noise(rows) + np.maximum(left_over, 0)

    def _whiten(self, block: Matrix) -> Matrix:
        _tiled.substitute(self.factor, block)
        return block

    def _statistics(self, block: slice) -> tuple[Matrix, Vector, float, float, float]:
        rows = self.rows[block]
        basis = self._kernel._block(self.points, rows.X)
        if not self._late:
            self._whiten(basis)
        noise = (
            self._fitc_noise(rows, basis) if self._approximation == "fitc" else self._noise(rows)
        )
        precision = rows.weight / noise
        projection = basis @ (precision * rows.y)
        uniform = precision.min() == precision.max()
        if not uniform:
            basis *= np.sqrt(precision)
        gram = np.zeros((len(basis), len(basis)))
        dense.gram(basis, gram, alpha=precision[0] if uniform else 1.0, beta=1)
        return (
            gram,
            projection,
            float(rows.weight @ np.log(2 * np.pi * noise)),
            float(precision @ rows.y**2),
            float(precision @ self._kernel._diagonal(rows.X)),
        )

    def posterior(self) -> Posterior:
        return Posterior(self._kernel, self.points, self._coefficients, self.factor, self._inner)

    def gradient(self) -> Gradient:
        """With e_i = y_i - v_i' μ, h_i = v_i' B⁻¹ v_i and t_i = dF/dd_i:

        dF/dλ_i = (β_i (e_i² + h_i) - weight_i) / (2 λ_i)
        dF/dv_i = β_i (e_i μ - B⁻¹ v_i) - 2 t_i v_i, and dF/dk(Z, x_i) is L⁻ᵀ times that
        dF/dK(Z, Z) = L⁻ᵀ (I - B⁻¹ - μ μ' + 2 Σ t_i v_i v_i') L⁻¹ / 2

        t_i is -β_i / 2 for the bound, 0 for DTC and dF/dλ_i for FITC.
        """
        workers = self._workers
        core = _tiled.precision(self._inverse_of_inner(), workers)
        core *= -1
        if self._approximation == "fitc":
            by_kernel, by_points, by_noise, pulled = workers.total(
                lambda block: self._fitc_block(core, self.rows[block]), add_each, self._blocks
            )
            core += pulled
            core += pulled.T
        else:
            if self._approximation == "vfe":
                _tiled.diagonal(core)[:] += 1
            mapping = (
                _tiled.congruence(self._inverse, core, workers, transpose=True)
                if self._late
                else _tiled.multiply_triangle(self._inverse, core, workers, transpose=True)
            )
            by_kernel, by_points, by_noise = workers.total(
                lambda block: self._block(mapping, self.rows[block]), add_each, self._blocks
            )
            del mapping
        if self._approximation == "vfe":
            core -= self._gram
        else:
            _tiled.diagonal(core)[:] += 1
        core -= np.outer(self._mean, self._mean)
        weights = _tiled.congruence(self._inverse, core, workers, transpose=True)
        _tiled.diagonal(weights)[:] *= 1 + self.jitter

        def contract(tile: slice) -> tuple[Vector, Matrix]:
            return self._kernel._contract(self.points[tile], self.points, weights[tile])

        parts = list(workers.map(contract, _tiled.tiles(len(weights))))[::-1]
        by_kernel += 0.5 * sum(part[0] for part in parts)
        # A point stands in a row and in a column of K(Z, Z), which cancels the half.
        by_points += np.vstack([part[1] for part in parts])
        return Gradient(np.append(by_kernel, by_noise), by_points)

    def _block(self, mapping: Matrix, rows: Rows) -> tuple[Vector, Matrix, float]:
        """A block's share of the gradient of the bound or of DTC."""
        cross = self._kernel._block(self.points, rows.X)
        weights = np.empty_like(cross)
        dense.multiply(mapping, cross if self._late else self._whiten(cross.copy()), weights)
        noise = self._noise(rows)
        precision = rows.weight / noise
        residual = rows.y - self._coefficients @ cross
        # This is h_i for DTC. For the bound it is h_i - |v_i|², and the prior makes it h_i + d_i.
        spread = -inducing.weigh(weights, cross, self._coefficients, residual, precision)
        by_kernel, by_points = self._kernel._contract(self.points, rows.X, weights)
        if self._approximation == "vfe":
            spread += self._kernel._diagonal(rows.X)
            by_kernel += self._kernel._contract_diagonal(rows.X, -0.5 * precision)
        by_log_noise = 0.5 * (precision * (residual**2 + spread) - rows.weight)
        return by_kernel, by_points, float(by_log_noise @ (self.hyperparameters.noise / noise))

    def _fitc_block(self, core: Matrix, rows: Rows) -> tuple[Vector, Matrix, float, Matrix]:
        """A block's share of FITC's gradient, and of Σ t_i v_i v_i'. ``core`` is -B⁻¹."""
        whitened = self._whiten(self._kernel._block(self.points, rows.X))
        weights = np.empty_like(whitened)
        dense.multiply(core, whitened, weights)
        noise = self._fitc_noise(rows, whitened)
        precision = rows.weight / noise
        residual = rows.y - self._mean @ whitened
        spread = -inducing.weigh(weights, whitened, self._mean, residual, precision)
        by_noise = 0.5 * (precision * (residual**2 + spread) - rows.weight) / noise
        scaled = whitened * by_noise
        pulled = np.empty_like(core)
        dense.multiply(scaled, whitened, pulled, transpose_b=True)
        scaled *= 2
        weights -= scaled
        _tiled.substitute(self.factor, weights, transpose=True)
        by_kernel, by_points = self._kernel._contract(self.points, rows.X, weights)
        by_kernel += self._kernel._contract_diagonal(rows.X, by_noise)
        return by_kernel, by_points, self.hyperparameters.noise * by_noise.sum(), pulled
