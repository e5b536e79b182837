"""Updates that need only the conditional density: enumeration and slice sampling.

Rows of a variable that are independent given the rest are searched at once, so that each pass over
the data serves them all.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from bayescore.mcmc._adaptation import blended
from bayescore.mcmc._arrays.algebra import Stack, added, apply, join, summed
from bayescore.mcmc._arrays.nodes import ONE, ZERO, Node, constant, leaf, substitute, take
from bayescore.mcmc._arrays.program import Assign, Search, Statement, Values
from bayescore.mcmc._arrays.structure import owners
from bayescore.mcmc._gibbs.conjugate import conjugate
from bayescore.mcmc._gibbs.update import Update, failure, listed
from bayescore.mcmc._models.count_laws import Categorical
from bayescore.mcmc._models.laws import Law
from bayescore.mcmc._models.network import Factor
from bayescore.mcmc._models.supports import Parts

_MOST_TURNED = 100  # coordinates whose covariance warm-up learns


def _conditional(parts: Parts, moved: Node, unknowns: list[Factor], width: int) -> tuple[Node, int]:
    """The log density of each of the narrowest rows that are independent, and their width."""
    parts, first = [(part, n) for part, n in parts if moved in part.leaves], unknowns[0]
    last_axis = first.shape[-1:] if not first.law.n_axes else ()
    for each in [*([width, *last_axis] if len(unknowns) == 1 else []), moved.size]:
        found = [(part, n, own) for part, n in parts if (own := owners(part, moved, each))]
        if len(found) == len(parts):
            break
    return added(summed(part, n, own, moved.size // each) for part, n, own in found), each


def enumerated(own: Factor, factors: list[Factor]) -> Update:
    count, size = int(own.law.support.span[1]) + 1, own.leaf.size
    parts = [(part, f.law.n) for f in factors for part in f.parts]
    heights, width = _conditional(parts, own.leaf, [own], 1)
    if width == 1:
        # All the rows try the same value at once, so whatever it picks is one number.
        heights = substitute(heights, {own.leaf: take(own.leaf, 0)})
    chances = leaf("chances", size * count)
    message = f"No value of {own.name!r} has a positive density, given the other variables."
    if isinstance(own.law, Categorical):
        mean = chances, (*own.shape, count)
    else:
        mean = (
            apply(Stack(constant(np.arange(count)), 1, count, ZERO), chances, size, count),
            own.shape,
        )
    search = Search("enumerate", own.leaf, heights, width, (chances,), message)
    method = "enumeration" + (", one element at a time" if width > 1 else "")
    return Update([own], method, [search], {own.leaf: mean})


@dataclass
class Slices:
    """The leaves of a slice update that warm-up tunes."""

    update: Update
    coordinates: Node
    widths: Node
    directions: Node  # ONE for the axes

    def begin(self, values: Values) -> None:
        values[self.widths][:] = 1.0
        if self.directions is not ONE:
            values[self.directions][:] = np.eye(self.coordinates.size).ravel()

    def learn(self, values: Values, draws: np.ndarray) -> None:
        """Turn the directions so that these draws of the coordinates are uncorrelated in them."""
        directions, widths = (
            values[self.directions].reshape(draws.shape[1], -1),
            values[self.widths],
        )
        turned = blended(draws, directions, widths / 3, len(draws))
        if turned is not directions:
            directions[:], widths[:] = turned, 3.0


def sliced(
    unknowns: list[Factor],
    touching: dict[Node, list[Factor]],
    rate: Node,
    *,
    collapsed: Mapping[Factor, Law] | None = None,
    carried: tuple[Factor, Callable[[dict[Node, Node]], Node]] | None = None,
) -> Slices:
    """``rate`` is how fast the widths adapt.

    The ``collapsed`` unknowns are integrated out, and then drawn from these conditional laws. One
    that is ``carried`` is shifted by a linear function of the others' changes.
    """
    free = [
        (support.free(f.leaf, n), n * support.free_width)
        for f in unknowns
        for support, n in [f.domain]
    ]
    moved, first = leaf("coordinates", sum(size for _, size in free)), 0
    values: dict[Node, Node] = {}
    parts: Parts = []
    for f, (_, size) in zip(unknowns, free, strict=True):
        value, jacobian = f.domain[0].bound(take(moved, first + np.arange(size)), f.domain[1])
        parts += [(substitute(part, values), n) for part, n in jacobian]
        values[f.leaf], first = substitute(value, values), first + size
    name, collapsed = unknowns[0].name, collapsed or {}
    if carried:
        values[carried[0].leaf], name = carried[1](values), f"{name} with {carried[0].name}"
    for f in dict.fromkeys(f for own in values for f in touching[own]):
        laws = [law.given(values) for law in (collapsed[f], f.law)] if f in collapsed else []
        own = [law.log_normalizer() or ZERO for law in laws]
        parts += [(part, f.law.n) for part in ([own[0], -own[1]] if own else f.given(values).parts)]
    heights, width = _conditional(parts, moved, unknowns, unknowns[0].domain[0].free_width)
    turned = 1 < width == moved.size <= _MOST_TURNED and not unknowns[0].discrete
    widths = leaf(f"widths of {name}", moved.size)
    directions = leaf(f"directions of {name}", width**2) if turned else ONE
    method = "slice sampling"
    if turned:
        method += " along learned directions"
        method += f", jointly for {listed(unknowns)}" if len(unknowns) > 1 else ""
    elif width > 1:
        method += ", one element at a time"
    method += f", with {listed(list(collapsed))} integrated out" if collapsed else ""
    statements: list[Statement] = [
        Assign({moved: join(free)}, failure(unknowns)),
        Search("slice", moved, heights, width, (widths, directions, rate), ""),
        Assign(values, failure(unknowns)),
        *(step for f, law in collapsed.items() for step in conjugate(f, law).statements),
    ]
    method = f"a slice that shifts {carried[0].name!r}" if carried else method
    update = Update(unknowns, method, statements, carried=(*collapsed, *(carried or ())[:1]))
    return Slices(update, moved, widths, directions)
