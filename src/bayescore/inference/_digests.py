"""Digests of rows, by which models of different families know that they saw the same data."""

import hashlib
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.workers import blocks
from bayescore.inference._views import AnyRows

_SHARED_ROWS, _DIGEST_CELLS = 2**22, 2**14


def has_blank_rows(pieces: Iterable[np.ndarray]) -> bool:
    return any(np.isnan(piece[np.isnan(piece[:, 0])]).all(axis=1).any() for piece in pieces)


def is_short_column(values: AnyRows) -> bool:
    """Whether it is worth a second digest, to be known as the targets of a regression."""
    return values.shape[1] == 1 and len(values) <= _SHARED_ROWS


def _seen(
    pieces: Iterable[np.ndarray], weight: AnyRows | None
) -> Iterator[tuple[Matrix, Vector | None]]:
    """The canonical rows that have a value and a weight, with their weights, a few at a time."""
    start = 0
    for piece in pieces:
        own = None if weight is None else weight[start : (start := start + len(piece))]
        for rows in blocks(len(piece), _DIGEST_CELLS // piece.shape[1] + 1):
            values = canonical(piece[rows], True)
            kept = ~np.isnan(values).all(axis=1)
            if own is not None:
                kept &= own[rows] > 0
            yield values if kept.all() else values[kept], None if own is None else own[rows][kept]


def seen_fingerprint(
    pieces: Iterable[np.ndarray] | Callable[[], Iterable[np.ndarray]], weight: AnyRows | None = None
) -> str:
    """A digest of the rows that have a value and a weight.

    It is that of a ``Table`` of those rows or, for one column, that of a regression on it.
    Given a function that yields the pieces, it reads them again and does not hold their weights.
    """
    digest, n_seen, width, weighted, held = hashlib.sha256(), 0, 0, False, []
    for values, own in _seen(pieces() if callable(pieces) else pieces, weight):
        digest.update(values.data)
        n_seen, width = n_seen + len(values), values.shape[1]
        weighted = weighted or (own is not None and bool((own != 1).any()))
        if not callable(pieces):
            held.append(own)
    if weighted:
        for own in (own for _, own in _seen(pieces(), weight)) if callable(pieces) else held:
            digest.update(canonical(np.asarray(own), False).data)
    elif width == 1:
        add_unit_weights(digest, n_seen)
    return digest.hexdigest()


def add_unit_weights(digest: "hashlib._Hash", n_rows: int) -> None:
    """What follows one column's values in the digest of a regression on it."""
    ones = np.ones(_DIGEST_CELLS, "<f8")
    for done in range(0, n_rows, _DIGEST_CELLS):
        digest.update(ones[: n_rows - done].data)


def canonical(values: np.ndarray, has_gaps: bool) -> Matrix:
    """The same bytes for the same numbers: adding zero drops the sign of -0.0."""
    values = np.add(values, 0.0, dtype=np.float64, order="C")
    if has_gaps:
        values[np.isnan(values)] = np.nan
    return values.astype("<f8", copy=False)
