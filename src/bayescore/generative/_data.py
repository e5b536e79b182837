"""The rows that a generative classifier is given: in groups of columns, and partly labelled."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from bayescore._core.arrays import Indices, Vector
from bayescore._core.inputs import validated
from bayescore._core.labels import places_among
from bayescore._core.sparse import canonical_csr, entry_row
from bayescore._core.validation import (
    check_finite,
    place,
    require_one_a_row,
    require_target,
    unmasked,
)
from bayescore._core.workers import blocks
from bayescore.inference._digests import canonical

_CELLS = 2**17
_LEAST_ROWS, _SPARSE_ROWS = 256, 8192
_SPARSE_KINDS = ("bernoulli", "multinomial", "poisson")
# Evidences can be compared only if each column has a density, or a probability, in both.
_MEASURES = {"gaussian": 1, "multinomial": 2, "bernoulli": 3, "categorical": 3, "poisson": 3}


class Group(NamedTuple):
    """Columns that one family describes. The values are float64, dense or CSR."""

    kind: str
    columns: Indices
    values: Any

    def block(self, rows: slice) -> Any:
        """The rows, left sparse only if the family can take them so."""
        values = self.values[rows]
        if issparse(values) and (self.kind not in _SPARSE_KINDS or np.isnan(values.data).any()):
            return values.toarray()
        return values

    def cells(self) -> np.ndarray:
        return self.values.data if issparse(self.values) else self.values

    def pieces(self) -> list[slice]:
        sparse = issparse(self.values) and self.kind in _SPARSE_KINDS
        size = _SPARSE_ROWS if sparse and not self.has_gaps() else _CELLS // len(self.columns)
        return blocks(self.values.shape[0], max(size, _LEAST_ROWS))

    def has_gaps(self) -> bool:
        return bool(np.isnan(self.cells().sum()))

    def has_partial_rows(self, rows: np.ndarray) -> bool:
        """Whether any of the marked rows has both a value and a gap."""
        for piece in self.pieces() if self.has_gaps() else ():
            if not issparse(values := self.block(piece)):
                gaps = np.isnan(values[rows[piece]])
                if (gaps.any(axis=1) & ~gaps.all(axis=1)).any():
                    return True
        return False


def pieces(groups: list[Group], n_rows: int, n_classes: int) -> list[slice]:
    """Blocks of rows that are small enough for every group."""
    sizes = [group.pieces()[0].stop for group in groups]
    return blocks(n_rows, min([*sizes, max(_CELLS // n_classes, _SPARSE_ROWS)]))


def check_numbers(estimator: Any, X: Any, *, reset: bool, sparse: bool) -> Any:
    """A float64 table, dense or CSR, in which NaN is a missing cell."""
    formats = "csr" if sparse else False
    table = validated(estimator, X, reset=reset, accept_sparse=formats, dtype=np.float64, order="C")
    names = getattr(estimator, "feature_names_in_", None)
    if not issparse(table):
        check_finite("X", table, names, gaps=True)
        return table
    table = csr_array(table)
    if not (table.has_canonical_format and table.data.all()):
        table = canonical_csr("X", table)
    refuse(Group("", np.arange(table.shape[1]), table), np.isinf(table.data), names, "be finite")
    return table


def refuse(group: Group, bad: np.ndarray, names: Any, rule: str, opening: str = "") -> None:
    """Name the first of the group's ``cells`` that is marked."""
    if not bad.any():
        return
    first, values = int(bad.argmax()), group.values
    if issparse(values):
        row, column = entry_row(values, first), values.indices[first]
    else:
        row, column = divmod(first, values.shape[1])
    where = place(row, group.columns[column], names)
    raise ValueError(
        f"{opening}X has {values[row, column]:g} at {where}, which must {rule}, or NaN if missing."
    )


def is_missing(values: np.ndarray) -> np.ndarray:
    """Which values are NaN or None."""
    return (values != values) | (values == None if values.dtype == object else False)  # noqa: E711


def read_labels(estimator: Any, y: ArrayLike | None, n_rows: int) -> tuple[np.ndarray, ...]:
    """The labels, which of them are missing, and which are the mark of an unlabelled row."""
    require_target(estimator, y)
    given: Any = unmasked(y)
    if hasattr(given, "iloc") and np.asarray(given.isna()).any():
        given = given.astype(object).to_numpy(object, na_value=None)
    elif isinstance(given, list | tuple) and np.asarray(given).dtype.kind == "U":
        given = np.array(given, dtype=object)  # or a NaN would become the class "nan"
    labels, mark = column_or_1d(given, warn=True), estimator.unlabeled_value
    require_one_a_row(labels, n_rows)
    if np.ndim(mark):
        raise ValueError(f"unlabeled_value must be one label, or None; got {mark!r}.")
    if labels.dtype.kind == "f":
        check_finite("y", labels, gaps=True)
    marked = np.zeros(n_rows, bool)
    if mark is not None:
        marked |= labels == mark
        if labels.dtype.kind in "UO":
            marked |= labels == str(mark)
    return labels, is_missing(labels), marked


def learn_classes(estimator: Any, y: ArrayLike | None, weight: Vector) -> Indices:
    """Set ``classes_``, and return each row's place in it, or -1."""
    labels, unknown, marked = read_labels(estimator, y, len(weight))
    others = labels[~(unknown | marked)]
    # Labels of -1 and 1 are two classes.
    if not (estimator.unlabeled_value == -1 and (others == 1).all() and len(others)):
        unknown = unknown | marked
    known = labels[~unknown]
    if not weight[~unknown].any():
        raise ValueError(
            "y has no labelled row of positive weight: each is NaN, None or unlabeled_value="
            f"{estimator.unlabeled_value!r}. Label at least one row of each class."
        )
    if known.dtype == object:
        strings = {isinstance(label, str) for label in known}
        if len(strings) > 1:
            raise ValueError("y has both strings and numbers as labels. Make them all one kind.")
        known = known if True in strings else np.array(known.tolist())
    check_classification_targets(known)
    codes = np.full(len(labels), -1)
    estimator.classes_, codes[~unknown] = np.unique(known, return_inverse=True)
    if not np.ptp(present := codes[~unknown & (weight > 0)]):
        raise ValueError(
            f"y has only one class, {estimator.classes_[present[0]]}. A classifier needs labelled "
            f"rows of two or more; unlabeled_value={estimator.unlabeled_value!r} is no class."
        )
    return codes


def known_classes(estimator: Any, y: ArrayLike, n_rows: int) -> Indices:
    """Each row's place in the fitted ``classes_``, or -1."""
    labels, unknown, marked = read_labels(estimator, y, n_rows)
    codes = places_among(estimator.classes_, labels.tolist())
    for row in np.flatnonzero((codes < 0) & ~unknown & ~marked)[:1]:
        known = estimator.classes_.tolist()
        raise ValueError(f"y has {labels[row]} at row {row}, which is not among {known}.")
    return codes


@dataclass
class Data:
    """``codes`` has each row's class, or -1."""

    groups: list[Group]
    codes: Indices
    weight: Vector
    n_classes: int
    names: Any

    def _digested(self, table: Any) -> Iterator[np.ndarray]:
        kept, measures = self.weight > 0, np.zeros(table.shape[1])
        for group in self.groups:
            measures[group.columns] = _MEASURES[group.kind]
        yield from (measures, self.codes[kept], self.weight[kept])
        # The values choose the form, so that a sparse table and its dense copy agree.
        n_stored = table.nnz if issparse(table) else np.count_nonzero(table)
        mostly_zero = 4 * n_stored < table.shape[0] * table.shape[1]
        size = _SPARSE_ROWS if mostly_zero else _CELLS // table.shape[1] + 1
        for rows in blocks(len(kept), size):
            part = table[rows] if kept[rows].all() else table[rows][kept[rows]]
            if mostly_zero:
                part = csr_array(part)
                yield from (part.indptr, part.indices, part.data)
            else:
                yield part.toarray() if issparse(part) else part

    def fingerprint(self, table: Any) -> str:
        """A digest of what the evidence is a density of: the table and the labels together."""
        digest = hashlib.sha256(b"inputs and labels")
        for array in self._digested(table):
            digest.update(canonical(array, True).tobytes())
        return digest.hexdigest()
