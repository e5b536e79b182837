"""The mean of a graph's Gaussian field, given its labelled nodes."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.memory import require_memory
from bayescore._core.sparse import Sparse
from bayescore.graphical._sparse_cholesky import EPS, solve_laplacian

_FEW = 2000  # nodes, whose factor is quick even if it is dense
_ERROR = 1e-8
_MOST_STEPS, _CHECK_EVERY = 1000, 25


def _iterated(weights: Sparse, leaks: Vector, sides: Matrix) -> Matrix | None:
    """Conjugate gradients, if they soon come provably within ``_ERROR`` in every entry.

    The matrix A = D - weights has a non-negative inverse. So if A t ≥ D 1 / 2, a residual r means
    an error of at most 2 max(t) max(|r| / D). Such a t is solved for as one more column.
    """
    degrees = (leaks + weights.sum(axis=1))[:, None]
    matrix = sparse.csr_array(sparse.diags_array(degrees[:, 0]) - weights)
    sides = np.hstack([sides, degrees])
    solved, residual, direction = np.zeros_like(sides), sides.copy(), sides / degrees
    size, tiny = np.einsum("ij,ij->j", residual, direction), np.finfo(float).tiny
    for step in range(1, _MOST_STEPS + 1):
        image = matrix @ direction
        length = size / np.maximum(np.einsum("ij,ij->j", direction, image), tiny)
        solved += length * direction
        residual -= length * image
        scaled = residual / degrees
        last, size = size, np.einsum("ij,ij->j", residual, scaled)
        direction *= size / np.maximum(last, tiny)
        direction += scaled
        if step % _CHECK_EVERY == 0:
            left = (np.abs(sides - matrix @ solved) / degrees).max(axis=0) + 4 * EPS
            if left[-1] <= 0.5 and 2 * solved[:, -1].max() * left[:-1].max() <= _ERROR:
                return np.maximum(solved[:, :-1], 0)
    return None


def harmonic(graph: Sparse, counts: Matrix) -> tuple[Matrix, np.ndarray]:
    """Each node's chance that a walk from it first meets each class, and whether it meets any.

    ``counts`` has each node's weight of labels in each class. A node that no label reaches gets
    the classes' shares of all labels.
    """
    require_memory(8 * counts.size, f"Labelling {len(counts):,} nodes", "Use fewer classes.")
    labelled, parts = counts.any(axis=1), connected_components(graph, directed=False)[1]
    reached = np.isin(parts, parts[labelled])
    values = np.where(reached[:, None], counts, counts.sum(axis=0))
    values[labelled] /= values[labelled].sum(axis=1, keepdims=True)
    if (free := reached & ~labelled).any():
        edges = graph[free]
        inner, outer = edges[:, free], edges[:, labelled]
        system = inner, outer.sum(axis=1), outer @ values[labelled]
        # Graphs with large factors are well connected, which is just when iteration is quick.
        with np.errstate(all="ignore"):
            solved = _iterated(*system) if free.sum() > _FEW else None
        solved = solve_laplacian(*system) if solved is None else solved
        if solved is None or not np.allclose(solved.sum(axis=1), 1, atol=1e-4):
            raise ValueError(
                "The graph's weights span more than float64 can hold. Set the smallest to zero."
            )
        values[free] = solved
    return values / values.sum(axis=1, keepdims=True), reached


def normalized(values: Matrix, masses: Vector, proportions: Vector) -> Matrix:
    """Scale the columns to totals in these proportions, and then the rows to sum to one."""
    totals = masses @ values
    scaled = values / np.where(totals > 0, totals, 1) * (proportions / proportions.max())
    return scaled / scaled.sum(axis=1, keepdims=True)
