"""Labelled sequences in any of their forms, as one sparse matrix with a row a position."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from itertools import chain, pairwise
from numbers import Integral, Real
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse, vstack

from bayescore._core.arrays import Indices, Vector
from bayescore._core.cluster import loaded
from bayescore._core.inputs import column_names
from bayescore._core.sparse import entry_row, real_csr
from bayescore._core.validation import as_floats
from bayescore._native import items as native

_LISTS = (list, tuple, set, frozenset, np.ndarray)


class PerSequence(list[Any]):
    """A list that NumPy takes as a vector, so that ``cross_val_predict`` can join ragged folds."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.fromiter(self, object) if dtype in (None, object) else np.array(self[:], dtype)


@dataclass(frozen=True)
class Items:
    """``form`` is how they came: as "dicts", one "matrix", or "matrices", one a sequence."""

    X: csr_array
    lengths: Indices
    form: str
    names: list[str] | None

    @property
    def ends(self) -> Indices:
        """Where the sequences that have rows stop."""
        return np.cumsum(self.lengths[self.lengths > 0])

    def place(self, row: int) -> str:
        ends = np.cumsum(self.lengths)
        number = int(ends.searchsorted(row, side="right"))
        return f"position {row - ends[number] + self.lengths[number]} of sequence {number}"

    def split(self, rows: Any) -> list[Any]:
        bounds = pairwise([0, *np.cumsum(self.lengths).tolist()])
        return PerSequence(rows[a:b] for a, b in bounds)

    def rows_of(self, sequences: Indices) -> Indices:
        lengths = self.lengths[sequences]
        shifts = np.cumsum(self.lengths)[sequences] - np.cumsum(lengths)
        return np.arange(lengths.sum()) + np.repeat(shifts, lengths)


def _text(name: Any) -> str:
    if not isinstance(name, str | bytes):
        raise ValueError(
            f"a feature's name must be a string; got {name!r}. A list holds names, so give "
            "numbers as a dict with a string key for each"
        )
    return name.decode() if isinstance(name, bytes) else str(name)


def _flatten(item: Any, prefix: str = "") -> Iterator[tuple[str, float]]:
    """The names and values that python-crfsuite makes of an item."""
    if isinstance(item, Mapping):
        for key, value in item.items():
            name = prefix + _text(key)
            if isinstance(value, str | bytes):
                yield f"{name}:{_text(value)}", 1.0
            elif isinstance(value, (Mapping, *_LISTS)) and getattr(value, "ndim", True):
                yield from _flatten(value, name + ":")
            elif hasattr(value, "__float__") and not isinstance(value, np.complexfloating):
                yield name, float(value)
            else:
                raise ValueError(
                    f"{name!r} is {value!r}. Give a string, a number, a list of strings or a "
                    "dict, or leave the feature out"
                )
    elif isinstance(item, _LISTS):
        names = [prefix + _text(name) for name in item]
        # A set's order changes from one process to the next, and the sums' rounding with it.
        for name in sorted(names) if isinstance(item, set | frozenset) else names:
            yield name, 1.0
    else:
        raise ValueError(
            f"an item must be a dict or a list of strings; got {item!r}. X is a list of "
            "sequences, each a list of items, or a matrix with lengths="
        )


def _refuse_gap(feature: object, value: float) -> NoReturn:
    raise ValueError(
        f"{feature!r} is {'NaN' if np.isnan(value) else value}. "
        "Fill in the value, or leave the feature out there, which counts as 0"
    )


def _from_dicts(sequences: list[Any], known: dict[str, int] | None) -> Items:
    vocabulary = {} if known is None else known
    encoder, bounds = native.Encoder(vocabulary, known is None, _flatten, _refuse_gap), [0]
    for number, sequence in enumerate(sequences):
        if type(sequence) is not list and not _is_listlike(sequence):
            raise ValueError(
                f"Sequence {number} of X must be a list of items; got {sequence!r:.60}. "
                "Put a single sequence in a list of its own."
            )
        try:
            encoder.extend(sequence)
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            position = encoder.n_rows - bounds[-1]
            raise ValueError(
                f"X is wrong at position {position} of sequence {number}: {error}."
            ) from None
        bounds.append(encoder.n_rows)
    X = csr_array(encoder.arrays(), shape=(bounds[-1], len(vocabulary)))
    X.sum_duplicates()
    return Items(X, np.diff(bounds), "dicts", list(vocabulary) if known is None else None)


def _is_listlike(value: Any) -> bool:
    """Sets are left out, as they have no order."""
    return hasattr(value, "__iter__") and not isinstance(value, str | bytes | Mapping | Set)


def _is_matrix(X: Any) -> bool:
    if isinstance(X, np.ndarray):
        return X.ndim == 2 and X.dtype.kind not in "OUS"
    return issparse(X) or hasattr(X, "columns")


def _as_sparse(X: Any, name: str) -> csr_array:
    if hasattr(X, "iloc") and all(dtype.kind in "biuf" for dtype in np.atleast_1d(X.dtypes)):
        X = X.to_numpy(float, na_value=np.nan)
    return real_csr(name, X)


def _column_names(X: Any) -> list[str] | None:
    return None if (names := column_names(X)) is None else names.tolist()


def _check_lengths(lengths: ArrayLike | None, n_rows: int) -> Indices:
    given = as_floats("lengths", [n_rows] if lengths is None else lengths, 1)
    for at in np.flatnonzero(~((given >= 0) & (given == given.round())))[:1]:
        raise ValueError(
            f"lengths must be whole numbers from 0; got {given[at]} for sequence {at}."
        )
    if given.sum() != n_rows:
        raise ValueError(f"lengths add up to {given.sum():.0f}, but X has {n_rows} rows.")
    return given.astype(np.intp)


def _from_matrices(matrices: list[Any]) -> Items:
    parts = [_as_sparse(X, f"Sequence {i} of X") for i, X in enumerate(matrices)]
    names = _column_names(matrices[0])
    for i, part in enumerate(parts):
        if part.shape[1] != parts[0].shape[1] or _column_names(matrices[i]) != names:
            raise ValueError(
                f"Sequence {i} of X must have the {parts[0].shape[1]} columns of sequence 0, in "
                f"their order; got {_column_names(matrices[i]) or part.shape[1]}."
            )
    lengths = np.array([part.shape[0] for part in parts], np.intp)
    return Items(vstack(parts, format="csr"), lengths, "matrices", names)


def read_items(X: Any, lengths: ArrayLike | None, known: dict[str, int] | None = None) -> Items:
    """Features outside ``known``, if that is given, are dropped from dicts."""
    if not _is_matrix(X := loaded(X)):
        if not _is_listlike(X):
            raise ValueError(f"X must be a list of sequences, or a matrix; got {X!r:.60}.")
        X = list(X)
        if lengths is not None and X and isinstance(X[0], Mapping):
            raise ValueError("lengths= cuts a matrix. Give dicts as a list for each sequence.")
    if lengths is None and isinstance(X, list):
        items = _from_matrices(X) if X and _is_matrix(X[0]) else _from_dicts(X, known)
    else:
        matrix = _as_sparse(X, "X" if lengths is None else "With lengths=, X")
        items = Items(matrix, _check_lengths(lengths, matrix.shape[0]), "matrix", _column_names(X))
    for at in np.flatnonzero(~np.isfinite(items.X.data))[:1]:
        row = entry_row(items.X, at)
        column, value = int(items.X.indices[at]), items.X.data[at]
        raise ValueError(
            f"X has {'NaN' if np.isnan(value) else value} for column "
            f"{items.names[column] if items.names else column!r} at {items.place(row)}. "
            "Fill in the value, or put 0 to leave the feature out there."
        )
    return items


def read_labels(y: Any, items: Items) -> list[Any]:
    """One label a row."""
    if not _is_listlike(y := loaded(y)):
        raise ValueError(f"y must hold a label for each position of X; got {y!r:.60}.")
    if hasattr(y, "columns"):
        y = np.asarray(y)  # A frame would iterate over its columns' names.
    if items.form == "matrix" and getattr(y, "shape", None) == (items.X.shape[0], 1):
        y = y[:, 0]
    given = y.tolist() if hasattr(y, "tolist") else list(y)
    if items.form == "matrix" and not (given and isinstance(given[0], _LISTS)):
        if len(given) != items.X.shape[0]:
            raise ValueError(
                f"X has {items.X.shape[0]} rows and y has {len(given)} labels; they must be "
                "equal. The sequences' lengths are passed as lengths=."
            )
    else:
        if len(given) != len(items.lengths):
            raise ValueError(
                f"X has {len(items.lengths)} sequences and y has {len(given)}; they must be equal."
            )
        for i, (labels, length) in enumerate(zip(given, items.lengths.tolist(), strict=True)):
            if not (_is_listlike(labels) and hasattr(labels, "__len__")):
                raise ValueError(f"Sequence {i} of y must be a list of labels; got {labels!r}.")
            if len(labels) != length:
                raise ValueError(
                    f"Sequence {i} has {length} items in X and {len(labels)} labels in y, so "
                    f"position {min(length, len(labels))} has only one of the two."
                )
        given = list(chain.from_iterable(given))
    if not all(issubclass(kind, str) for kind in set(map(type, given))):
        words = isinstance(given[0], str)
        for row, label in enumerate(given):
            whole = isinstance(label, Integral | np.bool_) or (
                isinstance(label, Real) and float(label).is_integer()
            )
            if not (isinstance(label, str) if words else whole):
                raise ValueError(
                    f"y has {label!r} at {items.place(row)}. Every position needs a label, and "
                    "they must be all strings or all whole numbers."
                )
    return given


def distinct_labels(labels: list[Any]) -> np.ndarray:
    """Sorted. NumPy's own types would round huge numbers, and drop a string's trailing NUL."""
    found = sorted(set(labels))
    classes = np.array(found)
    return classes if classes.tolist() == found else np.array(found, object)


def read_frequency(sample_weight: ArrayLike | None, items: Items) -> Vector:
    """One weight a sequence."""
    n = len(items.lengths)
    given = as_floats("sample_weight", 1.0 if sample_weight is None else sample_weight)
    if given.shape not in ((), (n,)):
        raise ValueError(
            f"sample_weight must have one value for each of the {n} sequences; got {given.shape}."
        )
    weights = np.full(n, given)
    for i in np.flatnonzero(~((weights >= 0) & (weights <= 1e100)))[:1]:
        raise ValueError(
            f"sample_weight must be from 0 to 1e100; got {weights[i]} for sequence {i}."
        )
    return weights
