"""The evidence of a Gaussian process seen through m inducing points, in O(n m²).

With L L' = K(Z, Z) and v_i = L⁻¹ k(Z, x_i), the function is v_i' u with u ~ N(0, I), and
d_i = k(x_i, x_i) - |v_i|² is the variance left over. Row i has noise λ_i, which FITC alone
increases by d_i, and precision β_i = weight_i / λ_i. With B = I + Σ β_i v_i v_i' and
c = Σ β_i y_i v_i, the posterior of u is N(μ, B⁻¹) with μ = B⁻¹ c, and the evidence is

    -(Σ weight_i log(2π λ_i) + log|B| + Σ β_i y_i² - c' μ) / 2,

less Σ β_i d_i / 2 for the variational bound. One pass over the rows gives the value, and one
more the gradient.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.rows import Rows
from bayescore._core.workers import Workers, add_each, blocks
from bayescore._native import dense
from bayescore.gp._evidence import Gradient, Hyperparameters, contract_points, fill_lower
from bayescore.gp._inducing_sums import BlockSums
from bayescore.gp._long_table import LongTable
from bayescore.gp._posterior import Posterior, column_squares
from bayescore.linalg import _tiled

# Not a power of two, or the rows of a block would compete for the same places in the cache.
BLOCK_ROWS = 2040
# With less jitter than this for each point, K(Z, Z) may factorize on pivots that are rounding.
_LEAST_JITTER = 1e-15
_NOISE_ROUNDS = 30
# The worst-case rounding error, in nats a row, up to which sums may be whitened afterwards.
_LATE_WHITENING_ERROR = 1e-7
# A pass over fewer kernel values than this is not worth sending away, or keeping.
_SLIGHT = 2**23


class InducingEvidence:
    """With ``final``, these are all the rows of a fit, and a cluster takes even a slight pass."""

    def __init__(
        self,
        rows: Rows | LongTable,
        hyperparameters: Hyperparameters,
        points: Matrix,
        approximation: str,
        workers: Workers,
        *,
        final: bool = False,
    ) -> None:
        self.rows, self.hyperparameters, self.points = rows, hyperparameters, points
        self._kernel, self._approximation, self._workers = (
            hyperparameters.kernel,
            approximation,
            workers,
        )
        size = len(points)
        self._slight = not final and len(rows) * size < _SLIGHT
        self._weight = (
            float(rows.weight.sum()) if isinstance(rows, Rows) else rows.survey.targets.weight
        )
        self.factor, self.jitter = _tiled.factorize_with_jitter(
            lambda out: fill_lower(self._kernel, points, out, workers),
            size,
            workers,
            _LEAST_JITTER * size,
        )
        self._inverse = _tiled.invert(self.factor, workers)
        self._late = self._can_whiten_late(rows if isinstance(rows, Rows) else rows.sample)

        gram, projection, *self._sums = self._total(self._block_sums().statistics)
        # A sample may have missed rows that have very little noise.
        if self._late and not self._is_negligible(self._sums[-1] / self._weight / 10):
            self._late = False
            gram, projection, *self._sums = self._total(self._block_sums().statistics)
        dense.mirror(gram)
        if self._late:
            gram = _tiled.congruence(self._inverse, gram, workers, transpose=False)
            projection = self._inverse @ projection
        self._gram, self._projection = gram, projection
        self._condition()

    def _block_sums(self) -> BlockSums:
        factor = np.empty((0, 0)) if self._late else self.factor
        noise = self.hyperparameters.noise
        return BlockSums(self._kernel, noise, self.points, factor, self._approximation, self._late)

    @property
    def _block_rows(self) -> int:
        return int(np.clip(1e10 // len(self.points) ** 2, 256, BLOCK_ROWS))

    def _total(self, statistics: Callable[[Rows], tuple]) -> tuple:
        rows, workers, size = self.rows, self._workers, self._block_rows
        if isinstance(rows, LongTable):
            return rows.total(statistics, size, workers)
        run = workers.total if self._slight else partial(workers.scan, over=rows.X)
        return run(lambda block: statistics(rows[block]), add_each, blocks(len(rows), size))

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

    def left_over(self) -> float:
        """Σ β_i d_i / 2 for a unit of weight: what the bound pays for rows far from every point."""
        return max(self._sums[-1] - float(self._gram.trace()), 0.0) / 2 / self._weight

    def worst_covered(self, count: int) -> tuple[Indices, Rows]:
        """The places and the values of the rows of a long table that add most to that."""
        assert isinstance(self.rows, LongTable)
        sums = replace(self._block_sums(), factor=self.factor)
        return self.rows.highest(sums.left_over, count, self._block_rows, self._workers)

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
        total = self._weight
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

    def _can_whiten_late(self, rows: Rows) -> bool:
        """Whether to sum β k k' and whiten the sum, which saves 2 of the 5 products of n m².

        That squares the condition number of L, so it is done only where the error is negligible.
        """
        if self._approximation == "fitc" or len(self.rows) < 4 * len(self.points):
            return False
        signal_to_noise = sum(
            (part.weight / (self.hyperparameters.noise + part.noise))
            @ self._kernel._diagonal(part.X)
            for part in map(rows.__getitem__, blocks(len(rows), 65536))
        )
        return self._is_negligible(float(signal_to_noise / rows.weight.sum()))

    def _is_negligible(self, signal_to_noise: float) -> bool:
        conditioning = column_squares(self._inverse) @ self._kernel._diagonal(self.points)
        return bool(np.finfo(float).eps * conditioning * signal_to_noise < _LATE_WHITENING_ERROR)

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
            by_kernel, by_points, by_noise, pulled = self._total(
                partial(self._block_sums().fitc_gradient, core, self._mean)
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
            by_kernel, by_points, by_noise = self._total(
                partial(self._block_sums().gradient, mapping, self._coefficients)
            )
            del mapping
        if self._approximation == "vfe":
            core -= self._gram
        else:
            _tiled.diagonal(core)[:] += 1
        core -= np.outer(self._mean, self._mean)
        own = contract_points(self._kernel, self.points, self._inverse, core, self.jitter, workers)
        by_kernel += own[0]
        by_points += own[1]
        return Gradient(np.append(by_kernel, by_noise), by_points)
