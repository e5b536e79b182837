"""The family in which each component is itself a mixture of Gaussians."""

from functools import cached_property, reduce
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Indices, Matrix
from bayescore._core.workers import blocks
from bayescore.distributions._dirichlet import Probabilities
from bayescore.distributions._family import Block, Family, Setting, shaped, share
from bayescore.distributions._gaussian import Gaussian
from bayescore.distributions._labels import interchangeable, matched
from bayescore.distributions._mixture_predictive import MixturePredictive, choose
from bayescore.distributions._moments import Moments

_CELLS = 2**15  # rows × Gaussians at a time


class GaussianMixtures(Family):
    """p(x | k) = Σ_m weights[k, m] N(x | means[k, m], covars[k, m])."""

    def __init__(
        self, batch: tuple[int, int], weights: ArrayLike, gaussians: Gaussian, setting: Setting
    ) -> None:
        self._weights = Probabilities("weights", shaped("weights", weights, batch), setting)
        self._batch, self._gaussians, self.n_columns = batch, gaussians, gaussians.n_columns

    def parameters(self) -> dict[str, Matrix]:
        return {"weights": self._weights.values} | self._gaussians.parameters()

    def _terms(self, values: Matrix) -> tuple[Matrix, Matrix]:
        """exp(log term - shift), with shape (terms, components, rows), and each sum's shift."""
        logs = np.empty((len(values), self._weights.values.size))
        self._gaussians.log_density(Block(values), logs)
        # Rows go last, so that NumPy's inner loops are long.
        logs = np.add(
            logs.reshape(-1, *self._batch).T, self._weights.logs().T[..., None], order="C"
        )
        shifts = np.maximum(logs.max(axis=0), -np.finfo(float).max)
        logs -= shifts
        return np.exp(logs, out=logs), shifts

    def _pieces(self, block: Block) -> list[slice]:
        return blocks(len(block.values), _CELLS // self._weights.values.size + 1)

    def log_density(self, block: Block, out: Matrix) -> Matrix:
        for rows in self._pieces(block):
            terms, shifts = self._terms(block.values[rows])
            with np.errstate(divide="ignore"):
                out[rows] = (np.log(terms.sum(axis=0)) + shifts).T
        out[block.blank()] = 0.0
        return out

    def statistics(self, block: Block, weights: Matrix) -> tuple[Matrix, Moments]:
        total = None
        for rows in self._pieces(block):
            piece = Block(block.values[rows])
            terms, _ = self._terms(piece.values)
            terms *= share(weights[rows].T, terms.sum(axis=0))
            terms[..., piece.blank()] = 0.0
            flat = np.ascontiguousarray(terms.T).reshape(len(piece.values), -1)
            part = terms.sum(axis=2).T, self._gaussians.statistics(piece, flat)
            total = part if total is None else self.merge(total, part)
        assert total is not None
        return total

    def merge(
        self, first: tuple[Matrix, Moments], second: tuple[Matrix, Moments]
    ) -> tuple[Matrix, Moments]:
        return first[0] + second[0], first[1].merged(second[1])

    def updated(self, statistics: tuple[Matrix, Moments]) -> Self:
        weights, gaussians = (
            self._weights.updated(statistics[0]),
            self._gaussians.updated(statistics[1]),
        )
        return self.replaced(_weights=weights, _gaussians=gaussians, floored=gaussians.floored)

    def drawn_statistics(
        self, block: Block, components: Indices, room: Matrix, generator: np.random.Generator
    ) -> tuple[Matrix, Moments]:
        size, n_terms = self._weights.values.size, self._batch[1]

        def gather(rows: slice) -> tuple[Matrix, Moments]:
            piece, owners = Block(block.values[rows]), components[rows]
            chances = self._terms(piece.values)[0][:, owners, np.arange(len(owners))].T
            picks = owners * n_terms + choose(chances, generator.random(len(owners)))
            counts = np.bincount(picks[~piece.blank()], minlength=size).reshape(self._batch)
            spare = np.empty((len(picks), size))
            return counts.astype(float), self._gaussians.drawn_statistics(
                piece, picks, spare, generator
            )

        return reduce(self.merge, map(gather, self._pieces(block)))

    def drawn(self, statistics: tuple[Matrix, Moments], generator: np.random.Generator) -> Self:
        return self.replaced(
            _weights=self._weights.drawn(statistics[0], generator),
            _gaussians=self._gaussians.drawn(statistics[1], generator),
        )

    def assumptions(self) -> list[Matrix]:
        return [self._weights.assumption(), *self._gaussians.assumptions()]

    @cached_property
    def _alike(self) -> list[list[Indices]]:
        """For each mixture, the sets of its terms that only the data tell apart."""
        arrays = self.assumptions()
        rows = np.concatenate([array.reshape(*self._batch, -1) for array in arrays], axis=2)
        return [interchangeable(each) for each in rows]

    def relabelled(self, order: Indices, like: Self) -> dict[str, Matrix]:
        terms = np.arange(self._weights.values.size).reshape(self._batch)
        inner = np.empty_like(terms)
        for k, source in enumerate(order):
            logs = like._gaussians.expected_logs(self._gaussians, terms[k], terms[source])
            # Weighted, so that a term with no rows, which may be anywhere, takes what is left.
            inner[k] = matched(logs * self._weights.values[source], like._alike[k])
        tied = self._gaussians.tied
        return {
            name: values[order] if tied and name == "covars" else values[order[:, None], inner]
            for name, values in self.parameters().items()
        }

    def penalty(self) -> float:
        return self._weights.penalty() + self._gaussians.penalty()

    def n_free(self) -> int:
        return self._weights.n_free() + self._gaussians.n_free()

    def posterior_std(self) -> dict[str, Matrix]:
        return {"weights": self._weights.std()} | self._gaussians.posterior_std()

    def marginal(self, weights: Matrix, covariates: Matrix, column: int) -> MixturePredictive:
        joint = (weights[:, :, None] * self._weights.values).reshape(len(weights), -1)
        return self._gaussians.marginal(joint, covariates, column)

    def sample(
        self, components: Indices, covariates: Matrix, generator: np.random.Generator
    ) -> Matrix:
        terms = choose(self._weights.values[components], generator.random(len(components)))
        return self._gaussians.sample(components * self._batch[1] + terms, covariates, generator)
