"""A joint draw for all the unknowns that enter linearly, under Gaussian factors.

Auxiliary draws make logit, probit and Student t factors Gaussian. They are drawn just before the
block and then forgotten, so every other update sees the factor itself.

The draw is a step from the present values, Q⁻¹g + noise, where g is the gradient. It thus needs
only residuals, and no sums of squares of raw data. A coordinate that rounding leaves undetermined
sits out that sweep, which is valid as Q does not depend on the block.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import spsolve_triangular

from bayescore.mcmc._arrays.algebra import added
from bayescore.mcmc._arrays.nodes import ZERO, Node, constant, each, random, take
from bayescore.mcmc._arrays.program import Assign, Formulas, Values
from bayescore.mcmc._arrays.structure import Term, linear
from bayescore.mcmc._gibbs.precision import (
    Rows,
    System,
    TooDense,
    curvatures,
    forces,
    gathered,
    slopes,
)
from bayescore.mcmc._gibbs.update import Update, listed
from bayescore.mcmc._models.laws import Flat
from bayescore.mcmc._models.network import Factor
from bayescore.mcmc._models.supports import Interval

Terms = dict[Factor, list[Term]]  # of one unknown
_SMALL = 32  # elements. Such a variable joins every part of a block that is split.
_WEAK = 1e-7  # a squared pivot, as a share of its diagonal element
_MOST_TURNS = 100
_FEWEST = 1000  # coordinates. If so few are too dense, that is down to labels, and no split helps.


def read(own: Factor, factors: list[Factor]) -> Terms | None:
    """How an unknown enters each factor, if its conditional is Gaussian."""
    support, result = own.domain[0], {}
    if not isinstance(support, Interval) or support.low or support.high:
        return None
    for factor in factors[isinstance(own.law, Flat) :]:
        form = factor.law.quadratic(factor.value)
        if form is None or any(own.leaf in node.leaves for node in form.given):
            return None
        if own.leaf in form.predictor.leaves:
            if (terms := linear(form.predictor, own.leaf)) is None:
                return None
            result[factor] = terms
    return result or None


def _improper(unknowns: list[Factor]) -> str:
    return (
        f"The data and priors do not determine {listed(unknowns)}: their precision matrix is "
        "singular or not finite. Replace flat or very vague priors, or drop a redundant term."
    )


class Block:
    """Some unknowns' elements, end to end, of which the ``active`` ones are drawn."""

    def __init__(self, readings: dict[Factor, Terms], active: np.ndarray | None = None) -> None:
        self.unknowns = list(readings)
        self._firsts = np.cumsum([0] + [f.leaf.size for f in readings]).tolist()
        self.size = self._firsts[-1]
        self._active = np.arange(self.size) if active is None else active
        terms: Terms = {}
        for own, first in zip(readings.values(), self._firsts, strict=False):
            for factor, found in own.items():
                moved = [replace(t, offsets=tuple(j + first for j in t.offsets)) for t in found]
                terms.setdefault(factor, []).extend(moved)
        self.rows = [
            Rows(form, gathered(found, f.law.size), f.law.size)
            for f, found in terms.items()
            if (form := f.law.quadratic(f.value))
        ]
        self._turned: dict[int, np.ndarray] = {}  # coordinates that move along other directions
        self.system = self._system()

    def _system(self) -> System:
        labels = np.full(self.size + len(self._turned), -1)
        labels[self._active] = np.arange(len(self._active))
        labels[self._active[list(self._turned)]], labels[self.size :] = -1, list(self._turned)
        turned = list(enumerate(map(constant, self._turned.values()), self.size))
        extended = []
        for rows in self.rows:
            new = [
                Term(ZERO, slopes(rows.terms, rows.n, direction), offsets=(j,))
                for j, direction in turned
            ]
            extended.append(rows._replace(terms=rows.terms + new))
        entries = ([e for rows in extended for e in kind(rows)] for kind in (curvatures, forces))
        return System(next(entries), next(entries), labels)

    def untangle(self, values: Values, generator: np.random.Generator) -> None:
        """Give each nearly redundant coordinate, such as a timestamp's weight beside an intercept,
        a direction that the others cannot mimic. Subtracting then comes before squaring."""
        original = None
        for _ in range(_MOST_TURNS):
            system, n = self.system, len(self.system.columns)
            matrix, factor = Formulas([(system.matrix, n), (system.factor(), n)])(values, generator)
            diagonal, pivots = matrix[system.starts[1:] - 1], factor[system.starts[1:] - 1] ** 2
            pivots[pivots == np.inf] = np.nan
            original = diagonal[system.rank] if original is None else original
            if not (diagonal > 0).all() or (pivots < 1e-27 * original[system.order]).any():
                raise ValueError(_improper(self.unknowns))
            if not len(weak := np.flatnonzero(~(pivots > _WEAK * diagonal))):
                return
            # SciPy 1.15 solves only with 32-bit indices.
            j, pattern = weak[0], (system.columns.astype(np.intc), system.starts.astype(np.intc))
            root = csr_array((factor, *pattern))[: j + 1, :j]
            step = np.zeros(system.size)
            step[j], step[:j] = (
                1,
                -spsolve_triangular(root[:j].T.tocsr(), root[[j]].toarray()[0], lower=False),
            )
            step = step[system.rank]
            direction = sum((step[k] * d for k, d in self._turned.items()), np.zeros(self.size))
            step[list(self._turned)] = 0
            direction[self._active] += step
            self._turned[int(system.order[j])] = direction
            self.system = self._system()

    def _moved(self, step: Node) -> dict[Node, Node]:
        places = np.full(self.size, -1)
        places[self._active] = self.system.rank
        places[self._active[list(self._turned)]] = -1
        result = {}
        for f, first, stop in zip(self.unknowns, self._firsts, self._firsts[1:], strict=False):
            own = places[first:stop]
            extra = (
                take(step, self.system.rank[k]) * d[first:stop] for k, d in self._turned.items()
            )
            result[f.leaf] = f.leaf + (
                each("weigh", own >= 0, take(step, own.clip(0))) + added(extra)
            )
        return result

    def update(self) -> Update:
        system, factor = self.system, self.system.factor()
        white = system.solved("forward", factor, system.gradient)
        means = self._moved(system.solved("backward", factor, white))
        draws = self._moved(
            system.solved("backward", factor, white + random("normal", system.size))
        )
        method = "conjugate normal"
        if len(self.unknowns) > 1:
            method += f", jointly for {listed(self.unknowns)}"
        if kinds := sorted({rows.quadratic.auxiliary for rows in self.rows} - {""}):
            method += f", with {' and '.join(kinds)} auxiliaries"
        whole = len(self._active) == self.size
        return Update(
            self.unknowns,
            method if whole else f"{method}, in parts",
            [Assign(draws, _improper(self.unknowns))],
            {f.leaf: (means[f.leaf], f.shape) for f in self.unknowns if whole},
        )


def _in_parts(readings: dict[Factor, Terms], active: np.ndarray) -> list[Block]:
    try:
        return [Block(readings, active)]
    except TooDense:
        if len(active) < _FEWEST:
            raise
    return [block for half in np.array_split(active, 2) for block in _in_parts(readings, half)]


def _affordable(readings: dict[Factor, Terms]) -> list[Block]:
    """One block if its factor is about as quick as its passes over the data, or else several."""
    large = [f for f in readings if f.leaf.size > _SMALL]
    if len(large) < 2:
        return _in_parts(readings, np.arange(sum(f.leaf.size for f in readings)))
    try:
        block = Block(readings)
        if block.system.cost <= 3e6 + 100 * sum(rows.n for rows in block.rows):
            return [block]
    except TooDense:
        pass
    parts = ({f: own for f, own in readings.items() if f is one or f not in large} for one in large)
    return [block for part in parts for block in _affordable(part)]


def gaussian_updates(
    readings: dict[Factor, Terms], start: Callable[[], Values]
) -> tuple[list[Update], list[Factor]]:
    """The blocks' updates, and the unknowns that fit in none."""
    groups: list[tuple[dict[Factor, Terms], set[Node], set[Node]]] = []
    for own, terms in readings.items():
        # Unknowns that multiply each other cannot be drawn together.
        uses = {x for found in terms.values() for t in found for n in t.nodes for x in n.leaves}
        fits = (g for g in groups if own.leaf not in g[2] and not uses & g[1])
        if (group := next(fits, None)) is None:
            groups.append(group := ({}, set(), set()))
        group[0][own] = terms
        group[1].add(own.leaf)
        group[2].update(uses)
    updates: list[Update] = []
    rest: list[Factor] = []
    for members, _, _ in groups:
        try:
            blocks = _affordable(members)
        except TooDense:
            rest += members
            continue
        for block in blocks:
            block.untangle(start(), np.random.default_rng(0))
            updates.append(block.update())
    return updates, rest
