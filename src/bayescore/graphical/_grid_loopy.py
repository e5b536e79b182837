"""Loopy belief propagation on a grid: sum-product for marginals, max-product for labels."""

import warnings
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bayescore._core.memory import require_memory
from bayescore._native import grid_messages
from bayescore.graphical._lattice import Floats, Labels, Lattice, compact
from bayescore.graphical._propagation import DAMPING, MAX_ITER, TOL


class Beliefs(NamedTuple):
    marginals: Floats  # (rows, columns, labels)
    log_partition: float  # The Bethe estimate.
    converged: bool
    n_iter: int


class Decoding(NamedTuple):
    labels: Labels
    converged: bool
    n_iter: int


def sum_product(
    lattice: Lattice, *, damping: float = DAMPING, max_iter: int = MAX_ITER, tol: float = TOL
) -> Beliefs:
    """Approximate the marginals and log Z. Both are exact on a single row or column.

    Each log message keeps the share ``damping`` of its old value. The run has converged when no
    log message would move by more than ``tol`` undamped.
    """
    run = _Run(lattice, damping, max_iter, tol, maximize=False)
    while not run.ended:
        run.sweep()
    run.warn_unless_converged("The marginals and log Z may be far off.")
    log_partition = run.messages.log_partition() + run.offset
    run.messages.marginals(run.unary)
    return Beliefs(run.unary, log_partition, run.converged, run.n_iter)


def ordered_log_partition(lattice: Lattice, *, damping: float, max_iter: int, tol: float) -> float:
    """Bethe's log Z where one label prevails though no field favours it, or else -inf.

    Uniform messages are then a fixed point too, but at strong couplings a far worse one.
    """
    fields = compact(lattice.fields)
    favoured = (fields != (0 if lattice.ising else fields[..., :1])).any()
    if favoured or not lattice.attractive or min(lattice.shape) == 1:
        return -np.inf
    run = _Run(lattice, damping, max_iter, tol, maximize=False)
    run.unary[..., 1:] = -np.inf
    run.messages.sweep(0.0)
    run.unary.fill(0.0)
    while not run.ended:
        run.sweep()
    return float(run.messages.log_partition() + run.offset) if run.converged else -np.inf


def max_product(
    lattice: Lattice, *, damping: float = DAMPING, max_iter: int = MAX_ITER, tol: float = TOL
) -> Decoding:
    """Find labels that no change of one pixel improves: the best, on a single row or column."""
    run = _Run(lattice, damping, max_iter, tol, maximize=True)
    best, latest = np.zeros(lattice.shape, np.uint8), np.zeros(lattice.shape, np.uint8)
    best_score = -np.inf
    while not run.ended:
        run.sweep()
        # On a frustrated grid the messages wander, and the last labels need not be the best.
        if (score := run.messages.decode(latest)) >= best_score:
            best, latest, best_score = latest, best, score
    run.warn_unless_converged("The labels are the best that it met.")
    while run.messages.polish(best):
        pass
    return Decoding(best, run.converged, run.n_iter)


class _Run:
    """Messages for the lattice as a Potts model, whose log weights are ``offset`` lower."""

    def __init__(
        self, lattice: Lattice, damping: float, max_iter: int, tol: float, *, maximize: bool
    ) -> None:
        self.max_iter, self.tol = max_iter, tol
        # One undamped sweep solves a chain.
        self.chain = min(lattice.shape) == 1
        self.damping = 0.0 if self.chain else damping
        self.n_iter, self.change = 0, np.inf

        (height, width), n_labels = lattice.shape, lattice.n_labels
        require_memory(
            height * width * (n_labels + 0.25)
            + grid_messages.floats_needed(height, width, n_labels),
            f"Belief propagation on {height:,} x {width:,} pixels with {n_labels} labels",
            "Run it in overlapping tiles, or sample.",
        )
        differ, agree = lattice.edge_terms
        self.unary = np.empty((height, width, n_labels))
        self.offset = differ * float(lattice.vertical.sum() + lattice.horizontal.sum())
        for rows in lattice.row_blocks():
            # Subtract first: a large constant in a pixel's terms would swallow its messages.
            terms = lattice.unary(rows)
            tops = terms.max(axis=-1, keepdims=True)
            np.subtract(terms, tops, out=self.unary[rows])
            self.offset += float(tops.sum())
        self.messages = grid_messages.Messages(
            self.unary, lattice.vertical, lattice.horizontal, agree - differ, maximize
        )

    @property
    def converged(self) -> bool:
        return self.change <= self.tol

    @property
    def ended(self) -> bool:
        return self.converged or self.n_iter == self.max_iter

    def sweep(self) -> None:
        change = self.messages.sweep(self.damping)
        self.n_iter, self.change = self.n_iter + 1, 0.0 if self.chain else change

    def warn_unless_converged(self, consequence: str) -> None:
        if not self.converged:
            warnings.warn(
                f"Belief propagation did not converge in max_iter={self.max_iter} sweeps: a log "
                f"message still moved by {self.change:.3g}, and tol={self.tol:g}. {consequence} "
                "Raise max_iter or damping.",
                ConvergenceWarning,
                stacklevel=4,
            )
