"""The exact evidence log N(y | 0, A), with A = K + diag(noise / weight).

A row of weight w stands for w equal rows. Those have the posterior of one row with 1/w of the
noise, and an evidence that differs from its by a term in the noise alone.
"""

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.memory import require_memory
from bayescore._core.rows import Rows
from bayescore._core.workers import Workers, add_each
from bayescore._native import dense
from bayescore.gp._evidence import Gradient, Hyperparameters, contract_band, fill_lower
from bayescore.gp._posterior import Posterior
from bayescore.linalg import _tiled


def require_exact_memory(n_rows: int, n_matrices: int) -> None:
    require_memory(
        n_matrices * float(n_rows) ** 2,
        f"An exact Gaussian process on {n_rows:,} rows",
        "Use SparseGPRegressor.",
    )


class ExactEvidence:
    """``earlier`` is the factor and jitter of the first rows, if they are known."""

    def __init__(
        self,
        rows: Rows,
        hyperparameters: Hyperparameters,
        workers: Workers,
        earlier: tuple[Matrix, float] | None = None,
    ) -> None:
        self.rows, self.hyperparameters, self._workers = rows, hyperparameters, workers
        self._noise = hyperparameters.noise + rows.noise
        grown = None if earlier is None else self._grow(*earlier)
        self.factor, self.jitter = grown or _tiled.factorize_with_jitter(
            self._fill, len(rows), workers
        )
        self._whitened = _tiled.solve(self.factor, rows.y, workers)
        # Repeats of a noiseless row add nothing.
        self._repeats = np.where(self._noise > 0, rows.weight - 1, 0.0)
        noisy = self._noise > 0
        self.value = float(
            -0.5 * self._whitened @ self._whitened
            - np.log(self.factor.diagonal()).sum()
            - 0.5 * len(rows) * np.log(2 * np.pi)
            - 0.5 * self._repeats[noisy] @ np.log(2 * np.pi * self._noise[noisy])
            - 0.5 * np.log(rows.weight[noisy]).sum()
        )

    def _fill(self, out: Matrix, start: int = 0) -> None:
        fill_lower(self.hyperparameters.kernel, self.rows.X, out, self._workers, start)
        _tiled.diagonal(out)[start:] += (self._noise / self.rows.weight)[start:]

    def _grow(self, factor: Matrix, jitter: float) -> tuple[Matrix, float] | None:
        """Append rows to a factor, or return None if they need more jitter than it has."""
        known = len(factor)
        grown = np.empty((len(self.rows), len(self.rows)))
        grown[:known, :known] = factor
        self._fill(grown, known)
        _tiled.diagonal(grown)[known:] *= 1 + jitter
        return (grown, jitter) if _tiled.factorize(grown, self._workers, known) else None

    def _coefficients(self) -> Vector:
        return _tiled.solve(self.factor, self._whitened, self._workers, transpose=True)

    def posterior(self) -> Posterior:
        kernel = self.hyperparameters.kernel
        alpha = self._coefficients()
        # Jitter is for rounding. Where it explains the targets, the model given cannot.
        explained = np.abs(self.jitter * kernel._diagonal(self.rows.X) * alpha)
        if explained.max() > 1e-3 * np.abs(self.rows.y).max():
            raise ValueError(
                f"With noise_variance={self.hyperparameters.noise:g}, no function of this kernel "
                f"passes through the targets near the input {self.rows.X[explained.argmax()]}. "
                "Give a larger noise_variance, or leave it as None."
            )
        return Posterior(kernel, self.rows.X, alpha, self.factor)

    def gradient(self) -> Gradient:
        """d/dθ = sum(W * dA/dθ), with W = (α α' - A⁻¹) / 2 and α = A⁻¹ y, a band at a time."""
        kernel, X = self.hyperparameters.kernel, self.rows.X
        alpha = self._coefficients()
        inverse = _tiled.invert(self.factor, self._workers)

        def contract(rows: slice) -> tuple[Vector, float]:
            band = _tiled.precision_rows(inverse, rows)
            dense.multiply(alpha[rows, None], alpha[None, : rows.stop], band, alpha=-1, beta=1)
            on_diagonal = _tiled.diagonal(band[:, rows])
            on_diagonal *= 1 + self.jitter
            by_noise = -0.5 * float(on_diagonal @ (1 / self.rows.weight[rows]))
            return -contract_band(kernel, X, rows, band), by_noise

        by_kernel, by_noise = self._workers.total(contract, add_each, _tiled.tiles(len(X)))
        noise = self.hyperparameters.noise
        by_repeats = -0.5 * self._repeats @ (noise / self._noise) if noise else 0.0
        return Gradient(np.append(by_kernel, noise * by_noise + by_repeats))
