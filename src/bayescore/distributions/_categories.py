"""The family of independent columns of symbols."""

import numpy as np
from scipy.sparse import csr_array

from bayescore._core.arrays import Indices, Matrix
from bayescore.distributions._discrete import Outcomes
from bayescore.distributions._family import Block
from bayescore.distributions._mixture_predictive import MixturePredictive, categorical, choose


class Categories(Outcomes):
    """P(x[d] = s | k) = probabilities[k, d, s]. Structural zeros pad a column of fewer symbols."""

    @property
    def n_columns(self) -> int:  # type: ignore[override]
        return self._probabilities.values.shape[1]

    @property
    def n_symbols(self) -> int:
        return self._probabilities.values.shape[2]

    def _one_hot(self, block: Block) -> csr_array:
        seen = block.values == block.values
        cells = (block.floats() + self.n_symbols * np.arange(self.n_columns))[seen].astype(np.intp)
        starts = np.concatenate([[0], seen.sum(axis=1).cumsum()])
        shape = len(seen), self.n_columns * self.n_symbols
        return csr_array((np.ones(len(cells)), cells, starts), shape)

    def log_density(self, block: Block, out: Matrix) -> Matrix:
        out[:] = self._one_hot(block) @ self._logs.reshape(len(self._logs), -1).T
        return out

    def statistics(self, block: Block, weights: Matrix) -> Matrix:
        return (self._one_hot(block).T @ weights).T.reshape(self._logs.shape)

    def marginal(self, weights: Matrix, covariates: Matrix, column: int) -> MixturePredictive:
        return categorical(weights @ self._probabilities.values[:, column])

    def missing(self, block: Block, weights: Matrix) -> MixturePredictive:
        columns, chances = block.gaps()[1], np.empty((len(weights), self.n_symbols))
        for j in np.unique(columns):
            chances[columns == j] = weights[columns == j] @ self._probabilities.values[:, j]
        return categorical(chances)

    def sample(
        self, components: Indices, covariates: Matrix, generator: np.random.Generator
    ) -> np.ndarray:
        tables = self._probabilities.values.transpose(1, 0, 2)
        return np.column_stack(
            [choose(each[components], generator.random(len(components))) for each in tables]
        )
