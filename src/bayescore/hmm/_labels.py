"""Numbering the states of each draw as the start numbers them."""

import numpy as np

from bayescore._core.arrays import Indices, Matrix
from bayescore._core.workers import Workers
from bayescore.distributions._labels import interchangeable, relabelling
from bayescore.hmm._data import Data
from bayescore.hmm._model import Model


def _alike(model: Model, data: Data) -> list[Indices]:
    """The sets of states that no prior, fixed value, structural zero or known state tells apart."""
    n = len(model.start.values)
    named = np.zeros(n + 1)
    for known in map(data.states, data.pieces):
        if known is not None:
            named[known] = known + 1.0
    arrays = [named[:n], model.start.assumption(), *model.family.assumptions()]
    traits = np.hstack([array.reshape(n, -1) for array in arrays])
    return interchangeable(traits, model.transitions.assumption())


class Labels:
    """Matches a drawn path to the start's state probabilities, on the data's sample of rows.

    It swaps only states whose swap leaves the posterior as it is.
    """

    def __init__(self, start: Model, data: Data, pool: Workers) -> None:
        self._start, self._sets = start, _alike(start, data)
        self.rows = data.sample_rows() if self._sets else np.empty(0, np.intp)
        self._probabilities = np.empty((len(self.rows), len(start.start.values)))
        if self._sets:
            start.passes(data, pool).expectations(
                lambda rows, weights: self.pick(rows, weights, self._probabilities), lambda *_: None
            )

    def pick(self, rows: slice, values: np.ndarray, out: np.ndarray) -> None:
        """From a value for each of ``rows``, copy the sample's to their places in ``out``."""
        places = slice(*self.rows.searchsorted((rows.start, rows.stop)))
        out[places] = values[self.rows[places] - rows.start]

    def order(self, states: Indices) -> Indices:
        """Which state of a draw takes each label, given its ``states`` at the sample's rows."""
        return relabelling(states, self._probabilities, self._sets)

    def parameters(self, model: Model, order: Indices) -> dict[str, Matrix]:
        return {
            "startprob": model.start.values[order],
            "transmat": model.transitions.values[order[:, None], order],
        } | model.family.relabelled(order, self._start.family)
