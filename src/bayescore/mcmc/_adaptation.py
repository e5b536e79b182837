"""What warm-up learns: the scale of each value, a covariance, and a ladder of temperatures.

A covariance is held as ``directions``: the transpose of a root, or one row for a diagonal root.
"""

import numpy as np
from scipy.special import erfinv

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.workers import blocks
from bayescore.mcmc._target import Density, total

_SCALES = 1e-150, 1e100  # an improper density would otherwise run to overflow


def probe_scales(
    density: Density, point: Vector, directions: Matrix | None = None, near: Vector | None = None
) -> Vector:
    """For each value alone, or each direction, about the step that bends the log density by one."""
    size, here = len(point), total(density.evaluate(point[None], False))[0]
    # Creeping up from small steps spares the user's function wild arguments.
    steps = 1e-7 * np.where(point == 0, 1.0, np.clip(np.abs(point), 1e-3, None))
    if directions is not None or near is not None:
        steps = np.ones(size) if near is None else near
    reach = 30 if directions is None and near is None else 2.5
    short, long, open_ = np.zeros(size), np.full(size, np.inf), np.arange(size)
    for _ in range(40):
        for block in blocks(len(open_), 2**18 // size + 1):
            axes = open_[block]
            points = np.tile(point, (2, len(axes), 1))
            moves = np.outer([1, -1], steps[axes])
            if directions is None:
                points[:, np.arange(len(axes)), axes] += moves
            else:
                points += moves[..., None] * directions[axes]
            with np.errstate(invalid="ignore"):
                changes = (
                    total(density.evaluate(points.reshape(-1, size), False)).reshape(2, -1) - here
                )
            inside = np.isfinite(changes)
            changes = np.where(inside, changes, 0.0)
            bend = np.abs(changes.sum(axis=0)) - 1e-14 * abs(here)
            beyond = (
                (bend > 1) | ~inside.any(axis=0) | (np.abs(changes).max(axis=0) > 1e3 + abs(here))
            )
            long[axes[beyond]], short[axes[~beyond]] = steps[axes[beyond]], steps[axes[~beyond]]
        known = (short > 0) & (long < np.inf)
        steps = np.where(short > 0, short * reach, long / reach)
        reach = min(reach**2, 30)
        steps[known] = np.sqrt(short[known]) * np.sqrt(long[known])
        if not len(open_ := np.flatnonzero(long > 3 * short)):
            break
    return np.maximum(steps, 4 * np.spacing(np.abs(point))) if directions is None else steps


def principal_directions(density: Density, point: Vector, directions: Matrix) -> Matrix:
    """Turn the directions to the axes of the curvature, which a random walk is slow to find."""
    first, second = np.tril_indices(len(point))
    moves = (directions[first] + directions[second]) / 2
    values = total(density.evaluate(point + np.vstack([0 * point, moves, -moves]), False))
    if not np.isfinite(values).all():
        return directions
    bends = np.empty(directions.shape)
    bends[first, second] = bends[second, first] = 2 * values[0] - sum(np.split(values[1:], 2))
    turned = (
        np.linalg.eigh(4 * bends - np.add.outer(np.diag(bends), np.diag(bends)))[1].T @ directions
    )
    return _rescaled(probe_scales(density, point, turned), turned) if len(point) > 1 else directions


def windows(n_steps: int, first: int) -> list[int]:
    """Lengths that add up to ``n_steps``: short ones to learn quickly, and a long one to end."""
    lengths: list[int] = []
    while sum(lengths) + first <= n_steps // 2:
        lengths.append(first)
        first += first // 4 + 1
    return [*lengths, n_steps - sum(lengths)] if n_steps else []


def _whitened(draws: Matrix, directions: Matrix) -> Matrix:
    gaps = draws - draws[0]
    gaps -= gaps.mean(axis=0)
    return gaps / directions if len(directions) == 1 else np.linalg.solve(directions.T, gaps.T).T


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
        rows = np.vstack([white * np.sqrt(weight / len(white)), np.sqrt(1 - weight) * np.eye(size)])
        return _rescaled(np.linalg.qr(rows, mode="r") * belief, directions)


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
