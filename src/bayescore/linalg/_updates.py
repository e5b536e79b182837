"""Rank-one and one-row changes to a lower Cholesky factor L of a matrix A = L L'."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.validation import as_finite, check_count
from bayescore._native import cholesky


def _copy_of_factor(factor: ArrayLike) -> Matrix:
    given = as_finite("factor", factor, 2)
    if given.shape[0] != given.shape[1]:
        raise ValueError(f"factor must be square; got shape {given.shape}.")
    if any(row[index + 1 :].any() for index, row in enumerate(given)):
        raise ValueError("factor must be lower triangular; transpose an upper factor.")
    if (given.diagonal() <= 0).any():
        raise ValueError(f"factor must have a positive diagonal; got {given.diagonal().min()}.")
    return given.copy()


def _vector(name: str, values: ArrayLike, size: int) -> Vector:
    vector = as_finite(name, values, 1)
    if len(vector) != size:
        raise ValueError(f"{name} must have length {size}; got {len(vector)}.")
    return vector


def _solve(factor: Matrix, vector: Vector) -> Vector:
    if len(vector) == 0:
        return vector
    return solve_triangular(factor, vector, lower=True, check_finite=False)


def cholesky_update(factor: ArrayLike, vector: ArrayLike) -> Matrix:
    """Return the lower Cholesky factor of ``L @ L.T + outer(v, v)``.

    Parameters
    ----------
    factor : array of shape (d, d)
        L, lower triangular with a positive diagonal.
    vector : array of shape (d,)
        v.
    """
    result = _copy_of_factor(factor)
    cholesky.update(result, _vector("vector", vector, len(result)))
    return result


def cholesky_downdate(factor: ArrayLike, vector: ArrayLike) -> Matrix:
    """Return the lower Cholesky factor of ``L @ L.T - outer(v, v)``.

    The parameters are those of :func:`cholesky_update`.

    Raises
    ------
    numpy.linalg.LinAlgError
        If the difference is not positive definite.
    """
    result = _copy_of_factor(factor)
    if not cholesky.downdate(result, _solve(result, _vector("vector", vector, len(result)))):
        raise np.linalg.LinAlgError(
            "Removing this vector leaves a matrix that is not positive definite. "
            "The factor is unchanged."
        )
    return result


def cholesky_append(factor: ArrayLike, row: ArrayLike) -> Matrix:
    """Return the lower Cholesky factor of A with one more row and column at the end.

    Parameters
    ----------
    factor : array of shape (d, d)
        The lower factor of A; d may be 0.
    row : array of shape (d + 1,)
        The new last row of A, ending with its diagonal entry.

    Raises
    ------
    numpy.linalg.LinAlgError
        If the larger matrix is not positive definite.
    """
    old = _copy_of_factor(factor)
    entries = _vector("row", row, len(old) + 1)
    solved = _solve(old, entries[:-1])
    remainder = entries[-1] - solved @ solved
    if not remainder > np.finfo(float).eps * len(entries) * entries[-1]:
        raise np.linalg.LinAlgError(
            "Appending this row gives a matrix that is not positive definite: its diagonal "
            f"entry is {entries[-1]:.17g} and must exceed {solved @ solved:.17g}."
        )
    result = np.pad(old, (0, 1))
    result[-1] = np.append(solved, np.sqrt(remainder))
    return result


def cholesky_delete(factor: ArrayLike, index: int) -> Matrix:
    """Return the lower Cholesky factor of A without row and column ``index``.

    Parameters
    ----------
    factor : array of shape (d, d)
        The lower factor of A.
    index : int
        The row to delete; a negative one counts from the end.
    """
    old = _copy_of_factor(factor)
    if check_count("index", index, -len(old)) >= len(old):
        raise ValueError(f"index must be less than {len(old)}; got {index}.")
    index %= len(old)
    kept = np.delete(np.arange(len(old)), index)
    result = old[np.ix_(kept, kept)]
    # The later rows lose the deleted column's share of their Gram matrix; give it back.
    cholesky.update(result[index:, index:], old[index + 1 :, index].copy())
    return result
