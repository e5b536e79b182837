"""What a Bayesian network answers once it has tables."""

from collections.abc import Mapping
from collections.abc import Set as AbstractSet
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.memory import require_memory
from bayescore._core.validation import row_weights
from bayescore._core.workers import workers
from bayescore.graphical import _dag
from bayescore.graphical._cells import decode, encode
from bayescore.graphical._columns import Codes, read_columns
from bayescore.graphical._factors import UNOBSERVED, Factors, Scope, Table
from bayescore.graphical._filling import with_gaps_filled
from bayescore.graphical._junction import JunctionTree
from bayescore.graphical._network_draws import draw_onward
from bayescore.graphical._network_rows import Layout, Sweep, joined, logs_of
from bayescore.graphical._queries import Queries
from bayescore.graphical._structure import Structure
from bayescore.graphical._variables import Name, Variables

HEAVIEST = 1e250  # a row's weight. Counts are never squared.


def _require_possible(log_values: Vector) -> None:
    for row in np.flatnonzero(log_values == -np.inf)[:1]:
        raise ValueError(
            f"Row {row} of X has probability 0 under the tables, so nothing follows from it. Drop "
            "the rows where score_samples is -inf, or fit with a prior."
        )


class NetworkQueries(Queries):
    n_jobs: int | None
    log_evidence_: float | None
    data_fingerprint_: str | None
    _families: list[Scope]
    _tables: list[Table]

    def _adopt(self, structure: Structure, tables: list[Table]) -> None:
        self._names, self._states, self._families = structure
        self._tables, self.n_features_in_ = tables, len(tables)
        vars(self).pop("feature_names_in_", None)
        if all(isinstance(name, str) for name in self._names):
            self.feature_names_in_ = np.array(self._names, dtype=object)
        self._changed()

    def __sklearn_is_fitted__(self) -> bool:
        return "_tables" in vars(self)

    def _check_fitted(self) -> None:
        if "_tables" not in vars(self):
            raise NotFittedError(
                "This BayesianNetwork has no tables yet. Call fit, or use from_parameters."
            )

    @property
    def _structure(self) -> Structure:
        self._check_fitted()
        return Structure(self._names, self._states, self._families)

    @property
    def _variables(self) -> Variables:
        self._check_fitted()
        return super()._variables

    def _factors(self) -> Factors:
        return self._structure.factors(self._tables)

    @property
    def parents_(self) -> dict[Name, tuple[Name, ...]]:
        """Each variable's parents, in the order of its table's axes."""
        names = self._structure.names
        return {names[v]: tuple(names[u] for u in up) for v, up in self._structure.arcs().items()}

    @property
    def tables_(self) -> dict[Name, Table]:
        """Each variable's probabilities, read-only, with an axis a parent and then its own."""
        pairs = zip(self._structure.names, self._tables, strict=True)
        return {name: np.broadcast_to(table, table.shape) for name, table in pairs}

    def _arcs(self) -> dict[Name, tuple[Name, ...]]:
        return self.parents_

    def _members(self, arcs: Mapping[Name, Any], argument: str, names: Any) -> set[Name]:
        lookup = Variables(list(arcs), [1] * len(arcs))
        names = list(names or ()) if isinstance(names, AbstractSet | None) else names
        return {lookup.names[v] for v in lookup.scope(names, argument)}

    def d_separated(self, first: Any, second: Any, given: Any = None) -> bool:
        """Whether the arcs alone make ``first`` independent of ``second``, given ``given``.

        Each is a variable or a collection of them.
        """
        arcs, named = self._arcs(), {"first": first, "second": second, "given": given}
        if first is None or second is None:
            raise ValueError("first and second must each be a variable or several; got None.")
        a, b, c = (self._members(arcs, argument, names) for argument, names in named.items())
        for name in (a & b) | (a & c) | (b & c):
            raise ValueError(f"{name!r} is in two of first, second and given. Keep it in one.")
        return _dag.d_separated(arcs, a, b, c)

    def markov_blanket(self, variable: Name) -> list[Name]:
        """The variable's parents, its children, and their other parents."""
        (name,) = self._members(arcs := self._arcs(), "variable", [variable])
        return _dag.markov_blanket(arcs, name)

    def _draw(self, observed: Indices, n_samples: int, generator: np.random.Generator) -> Indices:
        structure = self._structure
        require_memory(n_samples * len(observed), f"n_samples={n_samples}", "Draw in batches.")
        # Evidence bears only on its ancestors' tables. The rest follow from their parents.
        seen = np.flatnonzero(observed != UNOBSERVED).tolist()
        if drawn := _dag.with_ancestors(structure.arcs(), seen):
            whole, kept = self._factors(), sorted(drawn)
            scopes, tables = zip(
                *((whole.scopes[v], whole.log_tables[v]) for v in kept), strict=True
            )
            tree = JunctionTree(Factors(whole.sizes, scopes, tables), observed != UNOBSERVED)
            draws = tree.sample(observed, n_samples, generator)
        else:
            draws = np.zeros((n_samples, len(observed)), np.intp)
        draw_onward(structure, self._tables, draws, drawn, generator)
        return draws

    def _codes(self, X: Any, ignored: Name | None = None) -> Codes:
        columns, n_rows = read_columns(X, self.variables, ignored)
        return encode(columns, n_rows, self.states)

    def score_samples(self, X: Any) -> Vector:
        """The log probability of the seen cells of each row; -inf if they are impossible."""
        codes, logs = self._codes(X), logs_of(joined(self._tables))
        with workers(self.n_jobs) as team:
            return Sweep(Layout(self._structure), codes, None, team).log_probabilities(logs)

    def _weighted(self, X: Any, sample_weight: ArrayLike | None) -> tuple[float, float]:
        values = self.score_samples(X)
        weight = row_weights(sample_weight, len(values), HEAVIEST)
        return float((values[weight > 0] * weight[weight > 0]).sum()), float(weight.sum())

    def log_likelihood(self, X: Any, *, sample_weight: ArrayLike | None = None) -> float:
        """The total of :meth:`score_samples`."""
        return self._weighted(X, sample_weight)[0]

    def score(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """The mean of :meth:`score_samples`."""
        total, weight = self._weighted(X, sample_weight)
        return total / weight

    def predict_proba(self, X: Any, variable: Name) -> Matrix:
        """The probability of each state of ``variable``, given the other seen cells of each row."""
        v = self._variables.number(variable, "variable")
        codes, layout = self._codes(X, variable), Layout(self._structure)
        shape, logs = (codes.shape[1], layout.sizes[v]), logs_of(joined(self._tables))
        require_memory(shape[0] * int(shape[1]), "This prediction", "Give fewer rows at a time.")
        joint = np.empty(shape)
        with workers(self.n_jobs) as team:
            for state in range(shape[1]):
                codes[v] = state
                joint[:, state] = Sweep(layout, codes, None, team).log_probabilities(logs)
        _require_possible(top := joint.max(axis=1))
        joint -= top[:, None]
        np.exp(joint, out=joint)
        joint /= joint.sum(axis=1, keepdims=True)
        return joint

    def predict(self, X: Any, variable: Name) -> np.ndarray:
        """The most probable state of ``variable``, given the other seen cells of each row."""
        best = NetworkQueries.predict_proba(self, X, variable).argmax(axis=1)
        return decode(best, self.states[variable])

    def impute(self, X: Any) -> Any:
        """A copy of X with each row's gaps at their most probable joint state."""
        columns, n_rows = read_columns(X, self.variables)
        codes, logs = encode(columns, n_rows, self.states), logs_of(joined(self._tables))
        with workers(self.n_jobs) as team:
            filled, log_values = Sweep(Layout(self._structure), codes, None, team).completed(logs)
        _require_possible(log_values)
        return with_gaps_filled(X, columns, self.states, codes == UNOBSERVED, filled)
