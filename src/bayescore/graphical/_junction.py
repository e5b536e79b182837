"""A junction tree with a clique for each variable: the one made by eliminating it."""

import math
from copy import copy

import numpy as np

from bayescore._core.arrays import Indices, Vector
from bayescore._core.memory import memory_limit, require_memory
from bayescore._core.workers import Workers, add_each, blocks
from bayescore._native import junction
from bayescore.graphical._elimination import HOPELESS, eliminate
from bayescore.graphical._factors import Factors, ImpossibleEvidenceError, Table, starts

# A query of this many cells takes a few seconds.
_BUDGET = 2**28
_REMEDY = 'Use method="loopy", "mean_field" or "gibbs", or observe more variables.'


def possible(log_value: float) -> float:
    if log_value == -math.inf:
        raise ImpossibleEvidenceError
    return log_value


class JunctionTree:
    """Compiled once, for any evidence that observes at least the variables marked in ``fixed``.

    A query cuts the cliques at its evidence, and has its own memory, so threads may share a tree.
    """

    def __init__(self, factors: Factors, fixed: np.ndarray | None = None) -> None:
        self.factors = factors
        free = factors.sizes if fixed is None else np.where(fixed, 1, factors.sizes)
        self._elimination = eliminate(factors.packed._replace(sizes=free))
        self.cells = self._elimination.cells
        bounds = starts(factors.sizes).tolist()
        self._parts = list(map(slice, bounds, bounds[1:]))
        self._tree = self._compile()

    def _compile(self) -> "junction.Tree | None":
        if self.cells >= HOPELESS:
            return None
        return junction.Tree(*self.factors.packed, *self._elimination[1:])

    def with_tables(self, log_tables: tuple[Table, ...]) -> "JunctionTree":
        """The same tree over other tables of the same shapes."""
        other = copy(self)
        other.factors = Factors(self.factors.sizes, self.factors.scopes, log_tables)
        other._tree = other._compile()
        return other

    def cost(self, observed: Indices) -> float:
        """The cells of all cliques, cut at the observed states."""
        return math.inf if self._tree is None else self._tree.measure(observed)[0]

    def is_affordable(self, observed: Indices) -> bool:
        """Whether a query is within the budget, and within half of the memory."""
        if self._tree is None:
            return False
        cells, room = self._tree.measure(observed)
        return cells <= _BUDGET and 16 * room <= memory_limit()

    def _query(self, observed: Indices, copies: int = 1) -> "junction.Query":
        if self._tree is None:
            raise MemoryError(
                f"Exact inference needs tables of over {HOPELESS:,.0f} cells. {_REMEDY}"
            )
        cells, room = self._tree.measure(observed)
        if 8 * copies * room > memory_limit():
            job = f"Exact inference, on tables of {cells:,.0f} cells,"
            require_memory(copies * room, job, _REMEDY)
        return junction.Query(self._tree, observed)

    def log_partition(self, observed: Indices) -> float:
        return self._query(observed).collect()

    def marginals(self, observed: Indices) -> list[Vector]:
        query = self._query(observed)
        possible(query.collect())
        flat = query.marginals()
        return [flat[part] for part in self._parts]

    def most_probable(self, observed: Indices) -> tuple[Indices, float]:
        states = np.empty(len(observed), np.intp)
        return states, possible(self._query(observed).maximize(states))

    def sample(self, observed: Indices, n_samples: int, generator: np.random.Generator) -> Indices:
        require_memory(n_samples * len(observed), f"n_samples={n_samples}", "Draw in batches.")
        query = self._query(observed)
        possible(query.collect())
        draws = np.empty((n_samples, len(observed)), np.intp)
        for rows in blocks(n_samples, 1 + 2**16 // (1 + len(observed))):
            query.sample(generator.random(draws[rows].shape), draws[rows])
        return draws

    def expected_counts(
        self, rows: Indices, weights: Vector | None = None, team: Workers | None = None
    ) -> tuple[list[Table], Vector]:
        """Each factor's joint marginal, weighted and summed over rows, and each row's log sum.

        ``rows`` has a column a variable, of states or ``UNOBSERVED``. An impossible row has log
        sum -inf, and adds no counts.
        """
        bounds = self.factors.packed.cell_starts
        frequencies = (
            np.ones(len(rows)) if weights is None else np.ascontiguousarray(weights, float)
        )
        counts, log_sums = self._over_rows(rows, frequencies, team or Workers())
        tables = zip(bounds, bounds[1:], self.factors.log_tables, strict=False)
        return [counts[a:b].reshape(table.shape) for a, b, table in tables], log_sums

    def log_partitions(self, rows: Indices, team: Workers | None = None) -> Vector:
        """The log sums of :meth:`expected_counts` alone."""
        return self._over_rows(rows, None, team or Workers())[1]

    def _over_rows(
        self, rows: Indices, weights: Vector | None, team: Workers
    ) -> tuple[Vector, Vector]:
        log_sums = np.empty(len(rows))
        n_cells = 0 if weights is None else len(self.factors.packed.cells)

        def statistics(block: slice) -> tuple[Vector]:
            part, counts = np.ascontiguousarray(rows[block], np.intp), np.zeros(n_cells)
            # Room for every variable that some row of the block leaves out.
            query = self._query(part.min(axis=0, initial=0), team.count)
            query.watch(team.check)
            query.rows(part, None if weights is None else weights[block], log_sums[block], counts)
            return (counts,)

        size = max(1, min(2048, int(1e8 / (1 + self.cells))))
        return team.total(statistics, add_each, blocks(max(len(rows), 1), size))[0], log_sums
