"""Choosing each variable's update."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from bayescore.mcmc._arrays.nodes import Node, leaf
from bayescore.mcmc._arrays.program import Call, Values
from bayescore.mcmc._gibbs import gaussian
from bayescore.mcmc._gibbs.carrying import rescaled, shifted
from bayescore.mcmc._gibbs.conjugate import conditional_law, conjugate
from bayescore.mcmc._gibbs.searches import Slices, enumerated, sliced
from bayescore.mcmc._gibbs.update import Update
from bayescore.mcmc._models.count_laws import Categorical
from bayescore.mcmc._models.laws import Law
from bayescore.mcmc._models.network import Factor, Network, by_leaf, unknowns
from bayescore.mcmc._models.predictive import forward
from bayescore.mcmc._models.starts import Starts
from bayescore.mcmc._models.supports import REAL

OwnUpdate = Callable[[dict[str, np.ndarray], np.random.Generator], Any]
Choices = Mapping[str, OwnUpdate | str] | None

_MOST_COUNTS = 64  # that are enumerated
_SMALL, _MOST_JOINED = 16, 64  # coordinates of a variable, and of several that are sliced together


class Updates(dict[str, str]):
    """Each unknown's name, and how it is drawn."""

    def __repr__(self) -> str:
        width = max(map(len, self), default=0)
        return "\n".join(f"{name:{width}}  {method}" for name, method in self.items())


def _checked(choices: Choices, named: dict[str, Factor]) -> dict[str, OwnUpdate | str]:
    if not isinstance(choices, Mapping | None):
        raise TypeError(f"updates must be a dict from names to functions; got {choices!r:.200}.")
    for name, choice in (choices or {}).items():
        if name not in named:
            raise ValueError(f"updates has {name!r}, which is not among {list(named)!r:.400}.")
        if not (callable(choice) or (isinstance(choice, str) and choice == "slice")):
            raise ValueError(
                f"The update of {name!r} must be 'slice', or a function (values, generator); got "
                f"{choice!r:.200}."
            )
    return dict(choices or {})


def _neighbours(members: list[Factor], touching: dict[Node, list[Factor]]) -> list[list[Factor]]:
    """Small variables that share a factor, and so may be correlated, are sliced together."""
    groups: list[list[Factor]] = []
    for own in members:
        if not own.discrete and own.leaf.size <= _SMALL:
            near = {x for f in touching[own.leaf] for x in f.leaves}
            linked = [
                g
                for g in groups
                if not g[0].discrete and g[0].leaf.size <= _SMALL and any(f.leaf in near for f in g)
            ]
            if (
                linked
                and sum(f.leaf.size for g in linked for f in g) + own.leaf.size <= _MOST_JOINED
            ):
                joined = {own, *(f for g in linked for f in g)}
                groups = [g for g in groups if g not in linked]
                groups.append([f for f in members if f in joined])
                continue
        groups.append([own])
    return groups


def _collapsible(
    group: list[Factor], laws: dict[Factor, Law], touching: dict[Node, list[Factor]]
) -> dict[Factor, Law]:
    """The conjugate children that a slice of the group can integrate out.

    That mixes better, and their draws may lie too near 0 or 1 for float64 to tell of their parents.
    """
    result: dict[Factor, Law] = {}
    leaves = {f.leaf for f in group}
    for child in dict.fromkeys(f for own in group for f in touching[own.leaf] if f in laws):
        law, below = laws[child], touching[child.leaf][1:]
        alike = isinstance(child.law, type(law)) and law.log_normalizer()
        tangled = any(f.leaf in law.leaves or child.leaf in laws[f].leaves for f in result)
        if alike and not tangled and not any(f.leaves & leaves for f in below):
            result[child] = law
    return result


class Plan:
    """``sweep`` moves the unknowns that the data inform. ``ahead`` then draws the others."""

    def __init__(self, network: Network, choices: Choices = None) -> None:
        self.named = {f.name: f for f in unknowns(network.factors)}
        if not self.named:
            raise ValueError("The model has no unknowns.")
        self.choices = _checked(choices, self.named)
        self.factors, rest = network.split(frozenset(self.named[k].leaf for k in self.choices))
        self.ahead = [self._forward(f) for f in rest]
        self.starts, self.rate = Starts(self.factors), leaf("rate", 1)
        self.callbacks: list[tuple[Factor, OwnUpdate]] = []
        touching, readings, searched, updates = by_leaf(self.factors), {}, [], []
        laws: dict[Factor, Law] = {}
        for own in unknowns(self.factors):
            factors, choice = touching[own.leaf], self.choices.get(own.name)
            if callable(choice):
                updates.append(
                    Update([own], "your function", [Call(own.leaf, len(self.callbacks))])
                )
                self.callbacks.append((own, choice))
            elif choice:
                searched.append(own)
            elif isinstance(own.law, Categorical) or (
                own.discrete and own.law.support.span[1] <= _MOST_COUNTS
            ):
                updates.append(enumerated(own, factors))
            elif law := conditional_law(own, factors):
                updates.append(conjugate(own, laws.setdefault(own, law)))
            elif terms := gaussian.read(own, factors):
                readings[own] = terms
            else:
                searched.append(own)
        blocks, left = gaussian.gaussian_updates(readings, cache(self._some_values))
        self.slices = self._slices({*searched, *left}, laws, touching)
        # Labels come last, so that the first sweep does not empty a group on an arbitrary start.
        updates += [each.update for each in self.slices]
        self.sweep = blocks + sorted(updates, key=lambda update: update.unknowns[0].discrete)

    def _slices(
        self, searched: set[Factor], laws: dict[Factor, Law], touching: dict[Node, list[Factor]]
    ) -> list[Slices]:
        members = [f for f in self.factors if f in searched]
        groups, rate = _neighbours(members, touching), self.rate
        result: list[Slices | None] = [
            sliced(group, touching, rate, collapsed=_collapsible(group, laws, touching))
            for group in groups
        ]
        free = dict.fromkeys(f for f in unknowns(self.factors) if f.name not in self.choices)
        large = [f for f in members if f in free and f.leaf.size > _SMALL and f.domain[0] == REAL]
        for group in groups:
            small = [f for f in group if f in free and f.leaf.size <= _SMALL]
            result += [shifted(small, levels, touching, rate) for levels in large]
        for own in free:
            children = [f for f in touching[own.leaf][1:] if f in free]
            result.append(rescaled(own, children, touching, rate))
        return list(filter(None, result))

    def _some_values(self) -> Values:
        return self.starts(np.random.default_rng(0), {})

    @staticmethod
    def _forward(own: Factor) -> Update:
        mean, shape = own.law.mean(), own.shape
        if isinstance(own.law, Categorical):
            rows = own.law.parameters[0]
            mean, shape = rows.flat(own.law.n), (*shape, rows.width)
        method = f"drawn from its {own.law.title}, as no data depend on it"
        statement = forward(own.name, own.leaf, own.law)
        return Update([own], method, [statement], {own.leaf: (mean, shape)} if mean else {})

    def described(self) -> Updates:
        methods: dict[str, dict[str, None]] = {name: {} for name in self.named}
        for update in self.sweep + self.ahead:
            for own in update.unknowns:
                methods[own.name][update.method] = None
        return Updates({name: "; then ".join(each) for name, each in methods.items()})
