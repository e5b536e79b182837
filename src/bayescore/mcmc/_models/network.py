"""A model's variables as they were declared, and its joint density as a list of factors."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayescore.mcmc._arrays.algebra import added, join, summed
from bayescore.mcmc._arrays.nodes import Node, constant, leaf, ordered, random, substitute, take
from bayescore.mcmc._arrays.program import Formulas
from bayescore.mcmc._models.laws import Law
from bayescore.mcmc._models.supports import REAL, Counts, Support
from bayescore.mcmc._names import Shape


class Variable(NamedTuple):
    """An observed variable has a leaf too, so that a prediction can stand in for its data."""

    name: str
    shape: Shape
    leaf: Node
    law: Law
    observed: np.ndarray | None


class Derived(NamedTuple):
    name: str
    shape: Shape
    node: Node


@dataclass(frozen=True, eq=False)
class Factor:
    """The density of ``value``, which is data, or the leaf of an unknown, or partly each."""

    name: str
    law: Law
    value: Node
    shape: Shape = ()  # of the unknown
    imputed: bool = False

    @property
    def leaf(self) -> Node:
        (only,) = self.value.leaves
        return only

    @property
    def has_data(self) -> bool:
        return self.value.op != "leaf"

    @property
    def domain(self) -> tuple[Support, int]:
        """The unknown's support, and its number of events."""
        return (REAL, self.leaf.size) if self.has_data else (self.law.support, self.law.n)

    @property
    def discrete(self) -> bool:
        return isinstance(self.law.support, Counts)

    def given(self, values: dict[Node, Node]) -> "Factor":
        return replace(self, law=self.law.given(values), value=substitute(self.value, values))

    @cached_property
    def parts(self) -> list[Node]:
        return self.law.log_parts(self.value)

    @cached_property
    def leaves(self) -> frozenset[Node]:
        return self.law.leaves | self.value.leaves


def log_density(factors: list[Factor]) -> Node:
    return added(summed(part, f.law.n) for f in factors for part in f.parts)


def unknowns(factors: list[Factor]) -> list[Factor]:
    return [f for f in factors if f.value.leaves]


def by_leaf(factors: list[Factor]) -> dict[Node, list[Factor]]:
    """The factors in which each unknown appears. Its own is the first."""
    result = defaultdict(list)
    for factor in factors:
        for each in factor.leaves:
            result[each].append(factor)
    return result


def factors_of(variable: Variable, law: Law) -> tuple[list[Factor], Node]:
    """A variable's factors, and its value. Its gaps make an unknown of their own."""
    name, shape, own, _, observed = variable
    if observed is None:
        return [Factor(name, law, own, shape)], own
    rows = observed.reshape(law.n, -1)
    if not (gaps := np.isnan(rows)).any():
        return [Factor(name, law, value := constant(rows))], value
    count, incomplete = int(gaps.sum()), gaps.any(axis=1)
    missing = leaf(f"{name}_missing", count, own.span)
    both = join([(constant(np.nan_to_num(rows)), rows.size), (missing, count)])
    cells = np.arange(rows.size).reshape(rows.shape)
    cells[gaps] = rows.size + np.arange(count)
    value = missing if gaps[incomplete].all() else take(both, cells[incomplete])
    factors = [Factor(missing.name, law.rows(np.flatnonzero(incomplete)), value, (count,), True)]
    if len(complete := np.flatnonzero(~incomplete)):
        factors.insert(0, Factor(name, law.rows(complete), constant(rows[complete])))
    return factors, take(both, cells)


@dataclass
class Network:
    variables: list[Variable] = field(default_factory=list)
    derived: list[Derived] = field(default_factory=list)
    factors: list[Factor] = field(default_factory=list)  # each after those of its parents
    data: dict[Node, Node] = field(default_factory=dict)  # for the leaves of observed variables
    names: dict[str, Shape] = field(default_factory=dict)  # of everything, in order

    def nodes(self) -> list[Node]:
        laws = [each.law for each in self.variables] + [each.law for each in self.factors]
        roots = [node for law in laws for node in law.nodes] + [d.node for d in self.derived]
        return ordered(roots, lambda _: True)

    def trial(self, node: Node) -> np.ndarray:
        """A formula at arbitrary values inside its variables' supports."""
        values = {
            v.leaf: v.law.support.bound(
                random("uniform", v.law.n * v.law.support.free_width), v.law.n
            )[0]
            for v in self.variables
            if v.leaf in node.leaves
        }
        return Formulas([(substitute(node, values), node.size)])({}, np.random.default_rng(0))[0]

    def split(self, needed: frozenset[Node] = frozenset()) -> tuple[list[Factor], list[Factor]]:
        """The factors that the data or the ``needed`` leaves inform, and the rest, which
        integrate to one."""
        wanted, informed, rest = set(needed), [], []
        for factor in reversed(self.factors):
            if factor.has_data or factor.leaf in wanted:
                wanted |= factor.leaves
                informed.append(factor)
            else:
                rest.append(factor)
        return informed[::-1], rest[::-1]

    def continuous(self) -> list[Factor]:
        """The factors of the joint density: all but the predictions of gaps and counts."""
        dropped: set[Node] = set()
        for factor in self.split()[1]:
            if factor.discrete or factor.imputed or factor.leaves & dropped:
                dropped.add(factor.leaf)
        return [f for f in self.factors if not f.leaves & dropped]

    def reported(self) -> dict[str, Derived]:
        """Everything that a trace can hold."""
        found = {f.name: Derived(f.name, f.shape, f.leaf) for f in unknowns(self.factors)}
        found |= {d.name: d._replace(node=substitute(d.node, self.data)) for d in self.derived}
        return {name: found[name] for name in self.names if name in found}


def sized(items: list[Derived]) -> list[tuple[Node, int]]:
    return [(item.node, math.prod(item.shape)) for item in items]
