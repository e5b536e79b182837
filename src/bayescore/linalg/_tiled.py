"""Cubic-cost linear algebra, cut into tiles for the block driver.

Tiles make ``n_jobs`` the one source of threads, keep the bits the same for every thread count,
and let Ctrl-C in between. Matrices are row-major; symmetric ones use their lower triangle.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.workers import Workers, blocks
from bayescore._native import dense

_EPS = np.finfo(float).eps
_LARGEST_JITTER = 1e-4
_SPREAD = 30  # of pivots, up to which a product with L⁻¹ is about as accurate as a solve


def _side(size: int) -> int:
    """Larger tiles suit BLAS better, once there are enough of them to share out."""
    return 384 if size > 2500 else 256


def tiles(size: int, start: int = 0) -> list[slice]:
    """Tiles from last to first: rows of a triangle, the longest first, share out evenly."""
    return blocks(size, _side(size), start)[::-1]


def _eliminate(matrix: Matrix, panel: slice, rows: slice) -> None:
    done = slice(panel.start)
    tile = matrix[rows, panel]
    dense.multiply(
        matrix[rows, done], matrix[panel, done], tile, transpose_b=True, alpha=-1, beta=1
    )
    dense.apply_triangle(matrix[panel, panel], tile, inverse=True, transpose=True, right=True)
    dense.gram(tile, matrix[rows, rows], alpha=-1, beta=1)


def factorize(matrix: Matrix, workers: Workers, known: int = 0) -> bool:
    """Replace a matrix by its Cholesky factor, of which the first ``known`` rows are in place.

    Return False if a pivot is negative, or so small that it is all rounding.
    """
    size, side = len(matrix), _side(len(matrix))
    floor = np.sqrt(4 * _EPS * np.abs(matrix.diagonal()[known:]))
    for panel in blocks(known, side) + blocks(size, side, known):
        if panel.start >= known:
            if not dense.factorize(matrix[panel, panel]):
                return False
            matrix[panel, panel] = np.tril(matrix[panel, panel])
        matrix[panel, max(panel.stop, known) :] = 0.0
        below = blocks(size, side, max(panel.stop, known))
        workers.each(partial(_eliminate, matrix, panel), below)
    pivots = matrix.diagonal()[known:]
    return bool(((pivots > floor) & np.isfinite(pivots)).all())


def factorize_with_jitter(
    fill: Callable[[Matrix], None],
    size: int,
    workers: Workers,
    jitter: float = 0.0,
    scale: Vector | None = None,
) -> tuple[Matrix, float]:
    """Factorize what ``fill`` writes, adding the least workable jitter * scale to its diagonal.

    The scale defaults to the diagonal itself.
    """
    matrix = np.empty((size, size))
    while jitter <= _LARGEST_JITTER:
        fill(matrix)
        diagonal(matrix)[:] += jitter * (diagonal(matrix) if scale is None else scale)
        # A point of no prior variance, as a linear kernel's origin, borrows the others' scale.
        diagonal(matrix)[diagonal(matrix) == 0] = jitter * (diagonal(matrix).max() or 1.0)
        if factorize(matrix, workers):
            return matrix, jitter
        jitter = max(10 * jitter, 1e-15)
    raise np.linalg.LinAlgError(
        f"The covariance matrix is not positive definite even with a relative jitter of "
        f"{_LARGEST_JITTER:g}. Check the kernel's hyperparameters against the scale of the data."
    )


def diagonal(matrix: Matrix) -> Vector:
    """A writable view of the diagonal."""
    return np.einsum("ii->i", matrix)


def substitute(factor: Matrix, b: Matrix, *, transpose: bool = False) -> None:
    """Replace ``b`` by L⁻¹ b, or L⁻ᵀ b, on the calling thread."""
    dense.apply_triangle(factor, b, inverse=True, transpose=transpose)


def solve(factor: Matrix, b: Matrix, workers: Workers, *, transpose: bool = False) -> Matrix:
    """Return L⁻¹ b, or L⁻ᵀ b."""
    result = np.array(b, order="C")
    columns = result.reshape(len(result), -1)
    workers.each(
        lambda tile: substitute(factor, columns[:, tile], transpose=transpose),
        blocks(columns.shape[1], solve_width(len(factor))),
    )
    return result


def solve_width(size: int) -> int:
    """Right-hand sides for one triangular solve: at most a few tenths of a second of work."""
    return int(np.clip(1e10 // size**2, 16, _side(size)))


def invert(factor: Matrix, workers: Workers) -> Matrix:
    """Return L⁻¹."""
    size = len(factor)
    inverse = np.zeros((size, size))

    def fill_rows(rows: slice) -> None:
        before = slice(rows.start)
        inverse[rows, : rows.stop] = factor[rows, : rows.stop]
        band = inverse[rows, before]
        dense.invert_triangle(inverse[rows, rows])
        dense.apply_triangle(inverse[rows, rows], band, alpha=-1)
        dense.apply_triangle(factor[before, before], band, inverse=True, right=True)

    workers.each(fill_rows, blocks(size, solve_width(size))[::-1])
    return inverse


def inverse_factor(matrix: Matrix) -> Matrix:
    """Return L⁻¹ for a small matrix L L', which is used up."""
    if not dense.factorize(matrix):
        raise np.linalg.LinAlgError("The matrix is not positive definite.")
    dense.invert_triangle(matrix)
    return np.tril(matrix)


def factorize_and_invert(matrix: Matrix, inverse: Matrix, workers: Workers) -> bool:
    """Replace a matrix by its factor L, and zeros by L⁻¹. Return whether it was positive definite.

    With the inverse in hand a triangular solve is a product, which is quicker. It loses digits
    as the pivots spread, and then substitution takes its place.
    """
    if len(matrix) <= 64:
        if positive := dense.factorize(matrix):
            inverse[:] = matrix[:] = np.tril(matrix)
            dense.invert_triangle(inverse)
        return positive
    half = len(matrix) // 16 * 8
    first, last = inverse[:half, :half], inverse[half:, half:]
    below, corner, mixed = matrix[half:, :half], matrix[half:, half:], inverse[half:, :half]
    if not factorize_and_invert(matrix[:half, :half], first, workers):
        return False
    pivots = matrix.diagonal()[:half]
    solves = bool(pivots.max() > _SPREAD * pivots.min())
    triangle = matrix[:half, :half] if solves else first

    def eliminate(rows: slice) -> None:
        dense.apply_triangle(triangle, below[rows], inverse=solves, right=True, transpose=True)
        mixed[rows] = below[rows]
        dense.apply_triangle(triangle, mixed[rows], inverse=solves, right=True)

    def update(rows: slice) -> None:
        if rows.start:
            before, band = below[: rows.start], corner[rows, : rows.start]
            dense.multiply(below[rows], before, band, transpose_b=True, alpha=-1, beta=1)
        dense.gram(below[rows], corner[rows, rows], alpha=-1, beta=1)

    matrix[:half, half:] = 0.0
    workers.each(eliminate, tiles(len(below)))
    workers.each(update, tiles(len(below)))
    if not factorize_and_invert(corner, last, workers):
        return False
    workers.each(lambda x: dense.apply_triangle(last, mixed[:, x], alpha=-1), tiles(half))
    return True


def precision_rows(inverse: Matrix, rows: slice) -> Matrix:
    """Given L⁻¹, return these rows of (L L')⁻¹ as far as the end of their diagonal tile."""
    before, rest = slice(rows.start), slice(rows.stop, len(inverse))
    band = inverse[rows, : rows.stop].copy()
    dense.apply_triangle(inverse[rows, rows], band[:, before], transpose=True)
    dense.multiply(
        inverse[rest, rows], inverse[rest, before], band[:, before], transpose_a=True, beta=1
    )
    dense.square_triangle(band[:, rows])
    dense.gram(inverse[rest, rows], band[:, rows], transpose=True, beta=1)
    dense.mirror(band[:, rows])
    return band


def precision(inverse: Matrix, workers: Workers) -> Matrix:
    """Given L⁻¹, return both triangles of (L L')⁻¹."""
    result = np.empty_like(inverse)

    def fill_rows(rows: slice) -> None:
        result[rows, : rows.stop] = precision_rows(inverse, rows)

    workers.each(fill_rows, tiles(len(inverse)))
    dense.mirror(result)
    return result


def multiply_triangle(triangle: Matrix, b: Matrix, workers: Workers, *, transpose: bool) -> Matrix:
    """Return T b, or T' b, for a lower triangular T."""
    result = np.array(b, order="C")
    workers.each(
        lambda tile: dense.apply_triangle(triangle, result[:, tile], transpose=transpose),
        blocks(result.shape[1], solve_width(len(triangle))),
    )
    return result


def congruence(triangle: Matrix, symmetric: Matrix, workers: Workers, *, transpose: bool) -> Matrix:
    """Return T S T', or T' S T, for a lower triangular T and both triangles of S."""
    result = multiply_triangle(triangle, symmetric, workers, transpose=transpose)
    size = len(result)

    # The result is symmetric, so each band of rows needs only the part that is cheap for it.
    def finish(rows: slice) -> None:
        part = slice(rows.start, size) if transpose else slice(rows.stop)
        dense.apply_triangle(
            triangle[part, part], result[rows, part], transpose=not transpose, right=True
        )

    workers.each(finish, tiles(size)[:: -1 if transpose else 1])
    if transpose:
        result = np.array(result.T, order="C")
    dense.mirror(result)
    return result
