"""A polynomial that lies above a GLM's log posterior everywhere, and close to it near the mode.

Let w(u) be a row's curvature, and (log w)'' ≥ -k. Then w(u + t) ≥ w + w't - k w t² / 2, as
exp(s) ≥ 1 + s. Integrated twice, the row's log likelihood is at most its cubic Taylor polynomial
plus k w t⁴ / 24. In whitened values t = z · v, and t⁴ ≤ t² |z|² |v|² makes a quadratic form of the
rows' sum. So the cost does not grow with the rows.
"""

import numpy as np
from scipy.linalg import solve_triangular

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.workers import blocks
from bayescore._native import glm
from bayescore.likelihoods._likelihood import Likelihood

#: k for each link. The logit's log w has second derivative -2w, and the probit's least is -1.083.
NARROWING = {"logit": 0.5, "probit": 1.1, "poisson": 0.0, "gaussian": 0.0}
_ROUNDING = 2.0**-40  # allowed for, as a share of the size of all that the density adds up
_LOOSEST = 4.0  # nats above the density at a typical proposal, past which it refuses too few

#: The arguments of ``glm.Ceiling``.
Terms = tuple[Vector, Matrix, float, Vector, np.ndarray, Vector]


def is_cheap(n_rows: int, size: int) -> bool:
    """Whether a ceiling costs under about a quarter of the density."""
    return size <= glm.WIDEST and size**3 / 6 + 2 * size**2 + 400 < n_rows * (size + 20) / 4


def ceiling_terms(
    link: str,
    likelihood: Likelihood,
    data: tuple[Matrix, Vector, Vector],
    prior: tuple[Vector, Vector],
    centre: Vector,
    root: Matrix,
) -> Terms | None:
    """From X, y and offsets, and the prior's means and variances. None if it would be too loose.

    ``root`` is upper triangular, and ``root.T @ root`` is the posterior's curvature at ``centre``.
    """
    (X, y, offset), (mean, variance), size = data, prior, len(centre)
    inverse = solve_triangular(root, np.eye(size), check_finite=False)
    reach = np.abs(centre) + np.linalg.norm(inverse, axis=1)
    pull = (mean - centre) / variance
    terms = np.array([pull * (mean - centre), np.log(2 * np.pi * variance)]) / -2
    height, slope = terms.sum(), pull @ inverse
    bulk = np.abs(terms).sum() + (np.abs(pull) + variance**-0.5) @ reach
    cubic, quartic = np.zeros((size, size, size)), np.zeros((size, size))
    for rows in blocks(len(y), 2**16 // size):
        Z, u = inverse.T @ X[rows].T, X[rows] @ centre + offset[rows]
        terms = np.array([likelihood.log_factor(y[rows], u), likelihood.log_constant(y[rows])])
        slopes, curvatures = likelihood.derivatives(y[rows], u)
        height, slope = height + terms.sum(), slope + Z @ slopes
        bent = Z * likelihood.bend(y[rows], u, np.full(len(u), -1 / 6))
        for j in range(size):
            cubic[j, j:, j:] += (Z[j:] * bent[j]) @ Z[j:].T
        quartic += (Z * (NARROWING[link] / 24 * curvatures * (Z * Z).sum(axis=0))) @ Z.T
        extents = np.abs(X[rows]) @ reach + np.abs(offset[rows])
        bulk += (1 + np.abs(terms)).sum() + (np.abs(slopes) + np.sqrt(curvatures)) @ extents
    margin, typical = _ROUNDING * bulk, size + 2.38**2
    if not (np.trace(quartic) / size + margin) * typical**2 < _LOOSEST:
        return None
    # On its own axes the quadratic form has no cross terms.
    weights, axes = np.linalg.eigh(quartic)
    turned = cubic[tuple(np.sort(np.indices(cubic.shape), axis=0))]  # the rest, by symmetry
    for _ in range(3):
        turned = np.tensordot(turned, axes, (0, 0))
    return centre, axes.T @ root, height + margin, slope @ axes, turned, weights + margin
