"""Clusters of a sample of rows, from which a model with a latent class starts."""

import numpy as np
from scipy.cluster.vq import vq
from sklearn.cluster import kmeans_plusplus
from sklearn.utils.extmath import randomized_svd

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._native import families


def standardised(values: Matrix) -> Matrix:
    """Zero mean and unit variance in each column, with zero for a missing cell."""
    seen = ~np.isnan(values)
    counts = np.maximum(seen.sum(axis=0), 1)
    gaps = np.where(seen, values - np.nansum(values, axis=0) / counts, 0.0)
    spreads = np.sqrt((gaps**2).sum(axis=0) / counts)
    return gaps / np.where(spreads > 0, spreads, 1.0)


def filled(values: Matrix) -> Matrix:
    """With its column's mean for each missing cell, or zero if the column has no value."""
    seen = ~np.isnan(values)
    return np.where(seen, values, np.nansum(values, axis=0) / np.maximum(seen.sum(axis=0), 1))


def whitened(points: Matrix) -> Matrix:
    """Without correlations, which can hide a difference between states."""
    left, sizes, _ = np.linalg.svd(points, full_matrices=False)
    return left * np.minimum(sizes, 0.01 * np.sqrt(len(points)))


def projected(points: Matrix, n_directions: int, seed: int) -> Matrix:
    """Coordinates along the leading singular vectors, of points that may be sparse."""
    left, sizes, _ = randomized_svd(points, n_directions, n_iter=4, random_state=seed)
    return left * sizes


def cluster(
    points: Matrix,
    n_clusters: int,
    generator: np.random.Generator,
    weight: Vector | None = None,
    seen: np.ndarray | None = None,
) -> Indices:
    """k-means labels. scikit-learn's own loop runs OpenMP, which is not safe across a fork.

    Rows have frequencies ``weight``. Cells that are not ``seen`` bear on the seeds alone.
    """
    if len(points) <= n_clusters:
        return np.arange(len(points))
    points = np.ascontiguousarray(points)
    seed, trials = int(generator.integers(2**31)), 4 + 2 * int(np.log(n_clusters))
    # The fuller half of the rows gives the seeds, as a filled gap lies between the clusters.
    fullness = np.zeros(len(points)) if seen is None else seen.sum(axis=1)
    full = fullness >= np.sort(fullness)[-max(len(points) // 2, n_clusters)]
    candidates = points[full]
    # Two near rows tie exactly as seeds. Rounded, they do so the same way in any units.
    _, picks = kmeans_plusplus(
        candidates.astype(np.float32).astype(np.float64),
        n_clusters,
        sample_weight=None if weight is None else weight[full],
        random_state=seed,
        n_local_trials=trials,
    )
    centres = candidates[picks]
    masses = np.ones((len(points), 1)) if weight is None else weight[:, None]
    masses = np.ascontiguousarray(masses if seen is None else masses * seen)
    moments = points * masses
    for _ in range(10):
        if seen is None:
            labels = vq(points, centres, check_finite=False)[0].astype(np.intp)
        else:
            labels = (masses @ (centres**2).T - 2 * moments @ centres.T).argmin(axis=1)
        sizes, sums = (families.tally(labels, each, n_clusters) for each in (masses, moments))
        centres = np.where(sizes > 0, sums / np.where(sizes > 0, sizes, 1), centres)
    return labels
