"""Rows to resample: checking them, cutting them into splits, and fitting a model to each."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import model_selection
from sklearn.base import is_classifier

from bayescore._core.arrays import Indices, Vector
from bayescore._core.sparse import check_indices
from bayescore._core.validation import (
    check_count,
    check_finite,
    row_weights,
    unmasked,
)
from bayescore.selection._clones import fit_keywords
from bayescore.selection._models import is_sequence_model, last_step, learner, lists_sequences
from bayescore.selection._scores import (
    Loss,
    check_loss,
    check_params,
    count_rows,
    labels,
    row_losses,
    sequence_lengths,
    take,
)

# Each piece of a sequence's future costs one pass over its past.
_PIECES = 20


class Split(NamedTuple):
    train: Indices
    test: Indices


def in_time_order(splits: list[Split]) -> bool:
    return all(train.max() < test.min() for train, test in splits)


def _numbered(names: np.ndarray) -> Indices:
    """Labels as numbers in order of appearance, which may be time's."""
    seen: dict[Any, int] = {}
    return np.array([seen.setdefault(name, len(seen)) for name in names.tolist()])


@contextmanager
def _renumbered(rows: Indices) -> Iterator[None]:
    """Say which rows an error's row numbers count."""
    try:
        yield
    except ValueError as error:
        listed = np.array2string(rows, threshold=12)
        error.add_note(f"Row numbers count within these {len(rows)} rows of the data: {listed}.")
        raise


class Sample:
    """A data set and a loss. ``units`` numbers the sets of rows that must stay together."""

    def __init__(
        self,
        model: Any,
        X: Any,
        y: Any,
        loss: Loss,
        groups: ArrayLike | None,
        sample_weight: ArrayLike | None,
        params: Mapping[str, Any] | None,
    ) -> None:
        check_loss(loss)
        check_indices("X", X)
        self.model, self.loss, self.y = model, loss, unmasked(y)
        self.X = X.tocsr() if sparse.issparse(X) else unmasked(X)
        self.params = check_params(params)
        n_rows = count_rows(X)
        if n_rows < 2:
            raise ValueError(f"X must have at least 2 rows to be split; got {n_rows}.")
        self.sequences: Indices | None = None
        if is_sequence_model(model) and not lists_sequences(model, y):
            lengths = sequence_lengths(self.params.pop("lengths", None), n_rows)
            self.sequences = np.repeat(np.arange(len(lengths)), lengths)
        if "sample_weight" in self.params:
            raise ValueError("params has sample_weight. Give it as sample_weight= instead.")
        for name, value in self.params.items():
            self.params[name] = np.full(n_rows, value) if np.isscalar(value) else value
        for name, value in {"y": y, "groups": groups, **self.params}.items():
            if value is not None and count_rows(value) != n_rows:
                raise ValueError(
                    f"{name} must have one value for each of {n_rows} rows; got "
                    f"{count_rows(value)}."
                )
        self._unlabelled = None
        if y is not None and not lists_sequences(model, y):
            if (values := np.asarray(self.y)).dtype.kind == "f":
                check_finite("y", values)
            if values.size == n_rows and values.dtype.kind in "if":
                self._unlabelled = values.reshape(-1) == -1
        self.weights = row_weights(sample_weight, n_rows)
        if self.sequences is not None:
            changes = (np.diff(self.weights) != 0) & (np.diff(self.sequences) == 0)
            if changes.any():
                raise ValueError(
                    f"sample_weight changes within a sequence, at row {changes.argmax() + 1}. Give "
                    "every row its sequence's weight."
                )
        self._weighted, self.rows = sample_weight is not None, np.flatnonzero(self.weights)
        self.grouped = groups is not None or (self.sequences is not None and self.sequences[-1] > 0)
        self.units = np.arange(n_rows) if self.sequences is None else self.sequences
        if groups is not None:
            self.units = _numbered(labels(groups, "groups"))

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def is_one_series(self) -> bool:
        return self.sequences is not None and not self.grouped

    @property
    def classes(self) -> Indices | None:
        """Each row's class as a number, if classes are to be kept in proportion."""
        wanted = self.y is not None and not self.grouped and self.sequences is None
        return _numbered(labels(self.y)) if wanted and is_classifier(self.model) else None

    def strata(self) -> Indices | None:
        """The classes of the rows of some weight. A class of one row joins the commonest."""
        if (classes := self.classes) is None:
            return None
        counts = np.bincount(own := classes[self.rows])
        return np.where(counts[own] > 1, own, counts.argmax())

    def members(self, method: str) -> list[Indices]:
        """The rows of each unit, for a method that needs units to be exchangeable."""
        if self.is_one_series:
            raise ValueError(
                f"{method} needs independent sequences, and X is one. Give "
                "params={'lengths': ...}, or use k_fold, which keeps time order."
            )
        rows = self.rows[np.argsort(self.units[self.rows], kind="stable")]
        found = np.split(rows, np.flatnonzero(np.diff(self.units[rows])) + 1)
        if len(found) < 2:
            raise ValueError(f"{method} needs at least 2 groups or rows of some weight; got 1.")
        return found

    def _folds(self, count: int, seed: int) -> list[Any]:
        """Of the rows of some weight, so that no fold is empty."""
        rows, strata, units = self.rows, self.strata(), self.units[self.rows]
        most = len(rows) - 1 if self.is_one_series else len(np.unique(units))
        if count > most:
            raise ValueError(
                f"cv={count} is more folds than the {most} {'groups' if self.grouped else 'rows'} "
                "that can be tested. Lower cv."
            )
        shuffled = {"shuffle": True, "random_state": seed}
        if self.is_one_series:
            folds = model_selection.TimeSeriesSplit(count).split(rows)
        elif self.grouped:
            folds = model_selection.GroupKFold(count, **shuffled).split(rows, groups=units)
        elif strata is not None and np.bincount(strata).max() >= count:
            folds = model_selection.StratifiedKFold(count, **shuffled).split(rows, strata)
        else:
            folds = model_selection.KFold(count, **shuffled).split(rows)
        return [(rows[train], rows[test]) for train, test in folds]

    def splits(self, cv: Any, generator: np.random.Generator) -> list[Split]:
        """From a number of folds, a splitter, or pairs of training and test positions."""
        if isinstance(cv, type):
            raise ValueError(f"cv is the class {cv.__name__}. Give an instance: {cv.__name__}().")
        with warnings.catch_warnings():
            # The standard error uses groups if the splitter won't, and mean_loss reports a class
            # that was too rare to be seen.
            warnings.filterwarnings("ignore", "The groups parameter is ignored|The least populated")
            if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
                count = check_count("cv, unless a splitter or a list of splits,", cv, 2)
                cv = self._folds(count, int(generator.integers(2**31)))
            elif hasattr(cv, "split"):
                cv = cv.split(self.X, self.y, self.units if self.grouped else None)
            pairs = list(cv)
        for pair in pairs:
            if not isinstance(pair, Sized) or len(pair) != 2:
                raise ValueError(f"cv must list pairs of (train, test) positions; got {pair!r}.")
        splits = [Split(*map(self._positions, pair)) for pair in pairs]
        splits = [split for split in splits if len(split.test)]
        if not splits or not all(len(split.train) for split in splits):
            raise ValueError("cv must give splits with training and test rows of some weight.")
        ordered = in_time_order(splits)
        for number, split in enumerate(splits):
            self._check_apart(number, split, ordered)
        return splits

    def _positions(self, given: ArrayLike) -> Indices:
        rows = np.asarray(given)
        if rows.dtype == bool and rows.shape == (len(self),):
            rows = np.flatnonzero(rows)
        if rows.size and (
            rows.ndim != 1
            or rows.dtype.kind not in "iu"
            or rows.min() < 0
            or rows.max() >= len(self)
        ):
            raise ValueError(f"cv must give row positions from 0 to {len(self) - 1}; got {rows}.")
        rows = np.sort(rows.astype(np.intp))
        return rows[self.weights[rows] > 0]

    def _check_apart(self, number: int, split: Split, ordered: bool) -> None:
        """Only time order excuses a group or a sequence that lies on both sides."""
        train, test = split
        if len(shared := test[np.isin(test, train)]):
            raise ValueError(f"Split {number} of cv both trains and tests on row {shared[0]}.")
        for kind, ids, remedy in (
            ("sequence", self.sequences, "Give params={'lengths': ...} and keep each whole"),
            ("group", self.units, "Use GroupKFold"),
        ):
            if ids is not None and not ordered and len(cut := test[np.isin(ids[test], ids[train])]):
                raise ValueError(
                    f"Split {number} of cv puts the {kind} of row {cut[0]} on both sides, which "
                    f"flatters the model. {remedy}, or use TimeSeriesSplit for time order."
                )

    def _runs(self, rows: Indices) -> list[Indices]:
        assert self.sequences is not None
        breaks = (np.diff(rows) != 1) | (np.diff(self.sequences[rows]) != 0)
        return np.split(rows, np.flatnonzero(breaks) + 1)

    def params_of(self, rows: Indices) -> dict[str, Any]:
        params = {name: take(values, rows) for name, values in self.params.items()}
        if self.sequences is not None:
            params["lengths"] = [len(run) for run in self._runs(rows)]
        return params

    def fit(self, model: Any, rows: Indices) -> Any:
        params = self.params_of(rows)
        if self._weighted:  # a sequence has one weight
            firsts = rows if self.sequences is None else [run[0] for run in self._runs(rows)]
            params["sample_weight"] = self.weights[firsts]
        if self.sequences is not None and len(params["lengths"]) == 1:
            del params["lengths"]  # a search could not cut it with the rows
        elif self.sequences is not None and learner(model) is not last_step(model):
            raise ValueError(
                "A scikit-learn search cannot keep several sequences apart. Give the model itself, "
                "and call this function for each setting."
            )
        keywords = fit_keywords(model, params, self.units[rows] if self.grouped else None)
        with _renumbered(rows):
            return model.fit(take(self.X, rows), take(self.y, rows), **keywords)

    def _require_labels(self, fitted: Any, rows: Indices) -> None:
        """Semi-supervised models read -1 as no label, which is nothing to be right about."""
        states = self.sequences is not None and self.loss == "zero_one"
        if self._unlabelled is None or not (states or hasattr(fitted, "classes_")):
            return
        if -1 not in list(getattr(fitted, "classes_", ())) and self._unlabelled[rows].any():
            raise ValueError(
                f"y is -1 at row {rows[self._unlabelled[rows]][0]}, which is not a class of the "
                "fit. If it means no label, use k_fold with splits that test only labelled rows."
            )

    def losses(self, fitted: Any, rows: Indices, inputs: Indices | None = None) -> Vector:
        """Of the rows, or of their targets beside the inputs of other rows."""
        X, y = take(self.X, rows if inputs is None else inputs), take(self.y, rows)
        params = self.params_of(rows)
        self._require_labels(last_step(fitted), rows)
        if self.loss != "log":  # a point prediction has no use for the noise
            params.pop("row_noise_variance", None)
        with _renumbered(rows):
            return row_losses(fitted, X, y, loss=self.loss, params=params)

    def pieces(self, split: Split) -> list[Indices]:
        """Short runs of the test rows, if they go on from a training sequence."""
        ids = self.sequences
        if ids is None or not np.isin(ids[split.test], ids[split.train]).any():
            return []
        runs = self._runs(split.test)
        return [piece for run in runs for piece in np.array_split(run, min(_PIECES, len(run)))]

    def test_losses(self, fitted: Any, split: Split) -> Vector:
        """The test rows' losses. A piece of a sequence is judged given all that came before it."""
        if self.loss != "log" or not (pieces := self.pieces(split)):
            return self.losses(fitted, split.test)
        if not hasattr(last_step(fitted), "predict_distribution"):
            raise ValueError(
                f"{type(last_step(fitted)).__name__} judges whole sequences, and cv cuts one. Give "
                "params={'lengths': ...} with several sequences, and keep each whole."
            )
        assert self.sequences is not None
        totals: dict[tuple[int, int], float] = {}
        found = []
        for piece in pieces:
            first = int(np.searchsorted(self.sequences, self.sequences[piece[0]]))
            spans = [(first, int(piece[0])), (first, int(piece[-1]) + 1)]
            for span in set(spans) - set(totals):
                totals[span] = self.losses(fitted, np.arange(*span)).sum() if span[1] > first else 0
            before, after = (totals[span] for span in spans)
            found.append(np.full(len(piece), after if np.isinf(after) else after - before))
            found[-1] /= len(piece)
        return np.concatenate(found)

    def error_units(self, splits: list[Split]) -> Indices:
        """The sets of rows whose losses the standard error takes together."""
        if not self.is_one_series:
            return self.units
        units = np.arange(len(self))
        for piece in (piece for split in splits for piece in self.pieces(split)):
            units[piece] = piece[0]
        return units


def bootstrap_splits(sample: Sample, count: int, generator: np.random.Generator) -> Iterator[Split]:
    """Whole units drawn with replacement, and the rows that each draw leaves out."""
    members = sample.members("The bootstrap")
    rows, sizes = np.concatenate(members), np.fromiter(map(len, members), np.intp)
    for _ in range(count):
        drawn = np.sort(generator.integers(len(sizes), size=len(sizes)))
        shifts = np.cumsum(sizes)[drawn] - np.cumsum(sizes[drawn])
        train = rows[np.arange(sizes[drawn].sum()) + np.repeat(shifts, sizes[drawn])]
        left = np.bincount(drawn, minlength=len(sizes)) == 0
        yield Split(train, np.sort(rows[np.repeat(left, sizes)]))
