"""The Cholesky factor of a matrix that may be singular."""

import numpy as np
from scipy.linalg.lapack import dpstrf

from bayescore._core.arrays import Matrix


def pivoted_root(
    matrix: Matrix, tol: float = -1.0, *, lower: bool, overwrite: bool = False
) -> Matrix:
    """R with R'R = matrix, of which one triangle is read. R has as many rows as the rank.

    A pivot up to ``tol`` counts as zero. By default that is the rounding of the largest.
    """
    factor, order, rank, _ = dpstrf(matrix, tol=tol, lower=lower, overwrite_a=overwrite)
    return np.triu((factor.T if lower else factor)[:rank])[:, np.argsort(order)]
