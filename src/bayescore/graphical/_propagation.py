"""Loopy belief propagation on a reduced graph."""

from typing import Any

import numpy as np

from bayescore._core.arrays import Indices, Vector
from bayescore._core.validation import check_count, check_number
from bayescore._native import blockwise, loopy
from bayescore.graphical._blocking import Blocking
from bayescore.graphical._plan import Plan
from bayescore.graphical._reduced import Reduced, peaks_of

DAMPING, MAX_ITER, TOL = 0.5, 1000, 1e-8


def loopy_options(
    damping: float = DAMPING, max_iter: int = MAX_ITER, tol: float = TOL
) -> dict[str, Any]:
    """Those of a graph or a grid, checked."""
    if (damping := check_number("damping", damping, zero=True)) >= 1:
        raise ValueError(f"damping must be a share, below 1; got {damping}.")
    max_iter, tol = check_count("max_iter", max_iter), check_number("tol", tol, zero=True)
    return {"damping": damping, "max_iter": max_iter, "tol": tol}


class Propagation:
    """An iteration updates each factor on the way in to a root, and again on the way out.

    One iteration solves a tree, so only the components with loops are damped.
    """

    def __init__(
        self, graph: Reduced, damping: float, max_iter: int, tol: float, *, maximize: bool = False
    ) -> None:
        self._graph, packed = graph, graph.factors.packed
        self._messages = loopy.Messages(packed, graph.state_starts, maximize)
        _, outward, loops = graph.walk
        self.is_tree = not len(loops)
        single, dampings = np.diff(packed.member_starts) == 1, np.zeros(len(outward))
        # What a factor over one variable sends never changes.
        self._messages.sweep(np.flatnonzero(single), dampings)
        outward, dampings[loops] = outward[~single[outward]], damping
        order = np.r_[outward[::-1], outward]
        self.n_iter, self.converged = 0, False
        while self.n_iter < max_iter and not self.converged:
            self.change = self._messages.sweep(order, dampings)
            self.n_iter, self.converged = self.n_iter + 1, self.is_tree or self.change <= tol

    def log_beliefs(self) -> Vector:
        graph, totals = self._graph, np.asarray(self._messages.totals)
        logs = totals - graph.spread(peaks_of(totals, graph.state_starts))
        return logs - graph.spread(np.log(np.add.reduceat(np.exp(logs), graph.state_starts[:-1])))

    def bethe(self) -> float:
        """``sum_f (E log table_f + H_f) - sum_v (degree_v - 1) H_v``, with entropies H."""
        graph, logs = self._graph, self.log_beliefs()
        degrees = np.bincount(graph.factors.packed.members, minlength=len(graph.free))
        excess = float((graph.spread(degrees - 1) * np.exp(logs) * logs).sum())
        return graph.log_scale + self._messages.factor_terms() + excess

    def best_state(self) -> Indices:
        """Decode max-product's beliefs. With loops, mend what hits a zero, and then climb."""
        graph, states = self._graph, np.zeros(len(self._graph.free), np.intp)
        states[graph.factors.packed.members] = -1
        self._messages.decode(graph.walk[1], states)
        if self.is_tree:
            return states
        states = graph.possible_state(np.where(graph.indicators(states), 1, self.log_beliefs()))
        blocks = blockwise.Blocks(Plan(graph.factors, Blocking(graph.factors, 1024).cover()[0]))
        before = -np.inf
        while (value := graph.log_value(states)) > before:
            blocks.climb(states)
            before = value
        return states
