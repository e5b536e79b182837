"""The rows that an HMM is given: checked once, and converted a block at a time."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from operator import add, and_, or_
from typing import Any

import numpy as np

from bayescore._core.arrays import Indices
from bayescore._core.inputs import column_names
from bayescore._core.stored import Stored
from bayescore._core.validation import as_floats, check_finite
from bayescore._core.workers import Workers, blocks
from bayescore.distributions._family import Block, Columns
from bayescore.distributions._moments import Summary
from bayescore.inference._cells import Cells
from bayescore.inference._digests import (
    add_unit_weights,
    canonical,
    is_short_column,
    seen_fingerprint,
)
from bayescore.inference._sequences import Sequences
from bayescore.inference._views import AnyRows, Reshaped, as_matrix, stored_numbers, survey

_CELLS = 2**17
_SAMPLE_RUNS, _RUN_LENGTH = 100, 200


def _states(values: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), -1, values) if values.dtype.kind == "f" else values


def check_known_states(y: Any, n_rows: int, n_states: int) -> AnyRows | None:
    """One state a row, or else -1 or a stored NaN. None if no state is known."""
    if y is None:
        return None
    given: Any = stored_numbers("y", y)
    if given is None:
        given = np.asarray(y)
        if np.ma.isMaskedArray(y) or given.dtype.kind not in "iu":
            given = _states(as_floats("y", y))
    if given.shape not in [(n_rows,), (n_rows, 1)]:
        lengths = isinstance(given, np.ndarray) and given.sum() == n_rows
        raise ValueError(
            f"y must have a known state, or -1, for each of {n_rows} rows; got shape "
            f"{given.shape}.{' These look like lengths: pass lengths=...' if lengths else ''}"
        )
    known = Reshaped(given, (n_rows,)) if isinstance(given, Stored) else given.reshape(n_rows)

    def largest(rows: slice) -> int:
        states = _states(known[rows])
        if (bad := (states < -1) | (states >= n_states) | (states != states.round())).any():
            raise ValueError(
                f"y must hold states from 0 to {n_states - 1}, or -1 where unknown; got "
                f"{states[bad.argmax()]} at row {rows.start + bad.argmax()}."
            )
        return int(states.max())

    if survey(known, largest, max, blocks(n_rows, _CELLS)) < 0:
        return None
    return known if isinstance(known, Stored) else known.astype(np.min_scalar_type(-n_states))


def check_covariates(
    covariates: Any, n_rows: int, names: Any = None, name: str = "covariates"
) -> AnyRows:
    """A finite matrix of floats, which has no columns if there are no covariates."""
    if covariates is None:
        return np.empty((n_rows, 0))
    given, found = as_matrix(covariates, name), column_names(covariates)
    if names is not None and found is not None and list(found) != list(names):
        raise ValueError(f"{name} must have the columns {list(names)}; got {list(found)}.")
    table: AnyRows
    if isinstance(given, Stored):
        table = Reshaped(given, given.shape, np.float64)
    else:
        table = as_floats(name, given)
    if len(table) != n_rows:
        raise ValueError(f"{name} must have {n_rows} rows; got {len(table)}.")
    pieces = blocks(n_rows, _CELLS // table.shape[1] + 1)
    survey(
        table, lambda rows: check_finite(name, table[rows], found, first=rows.start), or_, pieces
    )
    return table


@dataclass
class Data(Cells):
    """``values`` keep their type, so that 10⁸ symbols of one byte are never 800 MB."""

    values: AnyRows
    covariates: AnyRows
    sequences: Sequences
    known: AnyRows | None = None
    n_lags: int = 0
    names: Any = None
    checked: bool = True  # if not, the rows are only good for a pass that finds infinities itself

    def __post_init__(self) -> None:
        self.n_rows, self.n_columns = self.values.shape
        self.n_covariates = self.n_lags * self.n_columns + self.covariates.shape[1]
        self.pieces = blocks(self.n_rows, _CELLS // self.n_columns + 1)
        if self.checked:
            self.check()

    def check(self) -> None:
        """Refuse an infinity, and set ``has_gaps``."""
        self.has_gaps = self._find_gaps()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "sample"}

    def positions(self, rows: Indices) -> tuple[Indices, Indices]:
        """Each row's step in its sequence, and that sequence's length."""
        which = self.sequences.ends.searchsorted(rows, side="right")
        starts = self.sequences.starts[which]
        return rows - starts, self.sequences.ends[which] - starts

    def block(self, rows: slice | Indices) -> Block:
        """A row that lacks any of its lags is blank."""
        if not self.n_lags:
            return Block(self.values[rows], self.covariates[rows] if self.n_covariates else None)
        near: AnyRows
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(self.n_rows)
            first = max(start - self.n_lags, 0)
            numbers, near = np.arange(start, stop), self.values[first:stop]
        else:
            numbers, near, first = rows, self.values, 0
        steps = near[np.maximum(numbers[:, None] - np.arange(self.n_lags + 1), 0) - first]
        values = steps[:, 0].astype(np.float64)
        lags = steps[:, 1:].reshape(len(numbers), -1).astype(np.float64)
        lags[self.positions(numbers)[0] < self.n_lags] = np.nan
        values[np.isnan(lags).any(axis=1)] = np.nan
        return Block(values, np.hstack([lags, self.covariates[rows]]))

    def states(self, rows: slice | Indices) -> np.ndarray | None:
        """The known states, and -1 for the rest."""
        if isinstance(self.known, Stored):
            return _states(self.known[rows]).astype(np.intp)
        return None if self.known is None else self.known[rows]

    def read(self, rows: slice) -> tuple[Block, np.ndarray | None]:
        return self.block(rows), self.states(rows)

    def all_known(self) -> bool:
        def part(rows: slice) -> bool:
            return bool(np.asarray(self.states(rows)).min() >= 0)

        return self.known is not None and survey(self.known, part, and_, self.pieces)

    def columns(self) -> Columns:
        total = self.survey(lambda rows: Summary.of(self.block(rows).floats()), Summary.merged)
        return total.columns(self.label)

    def covariate_columns(self) -> Columns:
        """Of the lags and covariates, in the rows that have a value."""

        def part(rows: slice) -> Summary:
            block = self.block(rows)
            return Summary.of(np.asarray(block.covariates)[~block.blank()])

        return self.survey(part, Summary.merged).columns("Covariate {}".format, borrow=False)

    def sample_rows(self) -> Indices:
        """Up to 20,000 rows, in runs spread evenly over the data."""
        if self.n_rows <= _SAMPLE_RUNS * _RUN_LENGTH:
            return np.arange(self.n_rows)
        firsts = np.linspace(0, self.n_rows - _RUN_LENGTH, _SAMPLE_RUNS).astype(np.intp)
        return (firsts[:, None] + np.arange(_RUN_LENGTH)).ravel()

    @cached_property
    def sample(self) -> Block:
        return self.block(self.sample_rows())

    @cached_property
    def n_observed(self) -> int:
        """The rows that bear on the likelihood."""
        if not (self.has_gaps or self.n_lags):
            return self.n_rows
        return self.n_rows - self.survey(lambda rows: int(self.block(rows).blank().sum()), add)

    def _contents(self, pool: Workers | None) -> Iterator[np.ndarray]:
        """On a spare thread of ``pool``, this ends when the fit does."""
        return (self.block(rows).values for rows in (pool or Workers()).while_wanted(self.pieces))

    def _digest(self, pool: Workers | None) -> "hashlib._Hash":
        digest = hashlib.sha256()
        for values in self._contents(pool):
            digest.update(canonical(values, self.has_gaps or self.n_lags > 0).data)
        for rows in self.pieces if self.known is not None else ():
            digest.update(np.asarray(self.states(rows), "<i8", order="C").data)
        return digest

    def fingerprint(self) -> str:
        """A digest of what the evidence is a density of: the values, and any known states."""
        return self._digest(None).hexdigest()

    def fingerprints(self, pool: Workers) -> Callable[[], tuple[str, str | None]]:
        """That, and the digest by which other families know these rows, if it may differ.

        A spare thread starts on them. Rows are counted first, as a checkpoint may record that pass.
        """
        return pool.later(partial(self._fingerprints, pool, self.n_observed < self.n_rows))

    def _fingerprints(self, pool: Workers, has_blanks: bool) -> tuple[str, str | None]:
        own = (digest := self._digest(pool)).hexdigest()
        if self.known is None and has_blanks:
            return own, seen_fingerprint(self._contents(pool))
        if self.known is None and is_short_column(self.values):
            add_unit_weights(digest, self.n_rows)
            return own, digest.hexdigest()
        return own, None
