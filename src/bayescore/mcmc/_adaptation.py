"""What warm-up learns: the scale of each value, a covariance, and a ladder of temperatures.

A covariance is held as ``directions``: the transpose of a root, or one row for a diagonal root.
"""

import math

import numpy as np
from scipy.linalg.lapack import dgeqrf
from scipy.special import erfinv

from bayescore._core.arrays import Matrix, Vector
from bayescore._native import probing
from bayescore.mcmc._density import Density, total

_SCALES = 1e-150, 1e100  # an improper density would otherwise run to overflow


def probe_scales(
    density: Density, point: Vector, directions: Matrix | None = None, near: Vector | None = None
) -> Vector:
    """For each value alone, or each direction, about the step that bends the log density by one."""
    point = np.ascontiguousarray(point)
    if directions is not None:
        steps = np.ones(len(point))
        probing.bracket_steps(density, point, np.ascontiguousarray(directions), steps, 2.5)
        return steps
    if near is None:
        # Creeping up from small steps spares the user's function wild arguments.
        steps = 1e-7 * np.where(point == 0, 1.0, np.maximum(np.abs(point), 1e-3))
    else:
        steps = np.array(near)
    probing.bracket_steps(density, point, None, steps, 30.0 if near is None else 2.5)
    return np.maximum(steps, 4 * np.spacing(np.abs(point)))


def principal_directions(density: Density, point: Vector, directions: Matrix) -> Matrix:
    """Turn the directions to the axes of the curvature, which a random walk is slow to find."""
    first, second = np.tri(len(point), dtype=bool).nonzero()
    moves = (directions[first] + directions[second]) / 2
    points = np.concatenate([point[None], point + moves, point - moves])
    values = total(density.evaluate(points, False))
    if not np.isfinite(values).all():
        return directions
    bends = np.empty(directions.shape)
    ups, downs = values[1:].reshape(2, -1)
    bends[first, second] = bends[second, first] = 2 * values[0] - (ups + downs)
    own = bends.diagonal()
    turned = np.linalg.eigh(4 * bends - (own[:, None] + own))[1].T @ directions
    return _rescaled(probe_scales(density, point, turned), turned) if len(point) > 1 else directions


def windows(n_steps: int, first: int) -> list[int]:
    """Lengths that add up to ``n_steps``: short ones to learn quickly, and a long one to end."""
    lengths: list[int] = []
    while sum(lengths) + first <= n_steps // 2:
        lengths.append(first)
        first += first // 4 + 1
    return [*lengths, n_steps - sum(lengths)] if n_steps else []


def _whitened(draws: Matrix, directions: Matrix) -> Matrix:
    gaps = np.subtract(draws, draws[0], order="F")  # rows are short, so loops run down columns
    gaps -= gaps.sum(axis=0) / len(gaps)
    if len(directions) == 1:
        return gaps / directions
    return (np.linalg.inv(directions.T) @ gaps.T).T


def _rescaled(change: Matrix, directions: Matrix) -> Matrix:
    """Apply a whitened change, a matrix or a diagonal, unless the result is out of range."""
    result = (
        change @ directions
        if change.ndim == 2
        else directions * (change if len(directions) == 1 else change[:, None])
    )
    sizes = np.abs(result).max(axis=0)
    return result if _SCALES[0] < sizes.min() and sizes.max() < _SCALES[1] else directions


def blended(draws: Matrix, directions: Matrix, belief: Vector, n_effective: float) -> Matrix:
    """The draws' covariance, shrunk towards sds of ``belief`` along the present directions."""
    size = draws.shape[1]
    with np.errstate(all="ignore"):
        white = _whitened(draws, directions) / belief
        weight = n_effective / (n_effective + (2 if len(directions) == 1 else 2 + size / 2))
        if len(directions) == 1:
            return _rescaled(
                belief * np.sqrt(weight * (white**2).mean(axis=0) + 1 - weight), directions
            )
        rows = np.zeros((len(white) + size, size), order="F")
        np.multiply(white, math.sqrt(weight / len(white)), out=rows[:-size])
        np.fill_diagonal(rows[-size:], math.sqrt(1 - weight))
        root = dgeqrf(rows, 64 * size, overwrite_a=True)[0][:size]
        return _rescaled(np.triu(root) * belief, directions)


def _power(matrix: Matrix, exponent: float) -> Matrix:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-14 * values[-1]) ** exponent) @ vectors.T


def matched(draws: Matrix, gradients: Matrix, directions: Matrix) -> Matrix:
    """The geometric mean of the draws' covariance and the inverse of their gradients'.

    For a Gaussian that is its covariance, from any few points, even those on the way in.
    """
    n, size = draws.shape
    with np.errstate(all="ignore"):
        white, forces = _whitened(draws, directions), gradients - gradients.mean(axis=0)
        forces = forces * directions if len(directions) == 1 else forces @ directions.T
        spreads, pulls = white.std(axis=0), forces.std(axis=0)
        # Where the density has no curvature, only the draws tell its width.
        scales = np.where(pulls * spreads > 1e-3, np.sqrt(spreads / pulls), spreads)
        scales = np.clip(np.where(spreads > 0, scales, 1.0), 1e-4, 1e4)
        if len(directions) == 1 or n < 2 * size or not np.isfinite([spreads, pulls]).all():
            return _rescaled(scales, directions)
        white, forces = white / scales, forces * scales
        ridge = size / n * 0.1 * np.eye(size)
        covariance, information = white.T @ white + ridge, forces.T @ forces + ridge
        flat = ~(pulls * spreads > 1e-3)
        information[flat, flat] += n
        root, inverse = _power(information, 0.5), _power(information, -0.5)
        return _rescaled(_power(root @ covariance @ root, 0.25) @ inverse * scales, directions)


def even_ladder(betas: Vector, swap_rates: Vector) -> Vector:
    """Move the rungs, from 1 down to 0, towards equal swap rates."""
    # Between Gaussian log likelihoods, the share of swaps refused is the erf of a distance.
    gaps = erfinv(np.clip(1 - swap_rates, 1e-3, 1 - 1e-4))
    distances = np.concatenate([[0], np.cumsum(gaps)])
    floor = betas[-2] / 30
    logs = np.log(betas + floor)
    moved = np.interp(np.linspace(0, distances[-1], len(betas)), distances, logs)
    result = np.exp(0.3 * logs + 0.7 * moved) - floor
    result[0], result[-1] = 1.0, 0.0
    return result
