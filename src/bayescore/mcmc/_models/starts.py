"""Starting values: scattered about each prior's centre, with a positive density."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from bayescore.mcmc._arrays.algebra import added, repeat
from bayescore.mcmc._arrays.nodes import Node, each, leaf, random, take
from bayescore.mcmc._arrays.program import Assign, Formulas, Program, Store, Values
from bayescore.mcmc._arrays.structure import owners
from bayescore.mcmc._models.checks import as_value
from bayescore.mcmc._models.network import Factor, log_density, unknowns
from bayescore.mcmc._models.supports import Interval

_JITTERS = 1.0, 0.3, 0.1, 1e-2, 1e-4, 1e-8, 0.0


def _near_centre(factor: Factor, jitter: Node) -> Node:
    (support, n), law = factor.domain, factor.law
    if factor.discrete and (draw := law.draw()):
        # A wide search reaches the counts that the data may call for, however unlikely.
        u, most = random("uniform", n), support.span[1]
        if most == np.inf:
            return draw + each("floor", each("exp", each("maximum", jitter - 1, 0) * u)) - 1
        return each("where", each("less", 2, jitter), each("floor", u * (most + 1)), draw)
    centre, reach = law.typical()
    if factor.has_data:
        cells = np.flatnonzero(factor.value.inputs[1].value >= factor.value.inputs[0].size - n)
        centre, reach = take(centre, cells), take(reach, cells)
    noise = (2 * random("uniform", n * support.free_width) - 1) * jitter
    if isinstance(support, Interval) and not (support.low or support.high):
        noise = (each("exp", noise) - each("exp", -noise)) / 2
    return support.bound(support.free(centre, n) + noise * reach, n)[0]


class Starts:
    def __init__(self, factors: list[Factor]) -> None:
        self._factors, self._unknowns = factors, unknowns(factors)
        self._jitter = leaf("jitter", 1)
        self._redrawn = {f.leaf: leaf("redrawn", f.domain[1]) for f in self._unknowns}
        body = []
        for f in self._unknowns:
            mask = repeat(self._redrawn[f.leaf], f.domain[1], f.domain[0].width)
            new = each("where", mask, _near_centre(f, self._jitter), f.leaf)
            # One that fails keeps its value, and the density then says what is wrong.
            new = each("where", each("equal", new - new, 0), new, f.leaf)
            body.append(Assign({f.leaf: new}, ""))
        self._program = Program(body, [Store(log_density(factors), 1, 0)])

    def checked(self, x0: Mapping[str, Any]) -> Values:
        named = {f.name: f for f in self._unknowns}
        for name in [name for name in x0 if name not in named][:1]:
            raise ValueError(f"x0 has {name!r}, which is not among {list(named)!r:.400}.")
        return {named[k].leaf: as_value(f"x0[{k!r}]", v, named[k]) for k, v in x0.items()}

    def __call__(self, generator: np.random.Generator, given: Values) -> Values:
        values = {each: array.copy() for each, array in given.items()}
        for own, mask in self._redrawn.items():
            values[mask] = np.full(mask.size, float(own not in given))
        values[self._jitter], row = np.zeros(1), np.empty((1, 1))
        run = self._program.start(values)

        def height(jitter: float) -> float:
            values[self._jitter][0] = jitter
            run(generator, sink=row)
            return row[0, 0] if np.isfinite(row[0, 0]) else -np.inf

        # A unit step in the weight of a raw covariate may lead to an absurd place.
        floor = (centre := height(0.0)) - 100 * (abs(centre) + len(self._unknowns) + 1)
        if not any(height(jitter) > floor for jitter in _JITTERS):
            for only_counts in (True, False):
                for jitter in np.arange(1, 40, 0.25):
                    if not self._mark(values, given, only_counts):
                        break
                    height(jitter)
            if impossible := self._impossible(values):
                raise ValueError(
                    f"No start was found at which {impossible[0][0].name!r} has a positive "
                    f"density. {'Change' if given else 'Give'} x0, and check that the model can "
                    "produce the data."
                )
        return {f.leaf: values[f.leaf] for f in self._unknowns}

    @cached_property
    def _heights(self) -> Formulas:
        return Formulas([(added(f.parts), f.law.n) for f in self._factors])

    def _impossible(self, values: Values) -> list[tuple[Factor, np.ndarray]]:
        found = zip(self._factors, self._heights(values), strict=True)
        return [(f, ~np.isfinite(rows)) for f, rows in found if not np.isfinite(rows).all()]

    def _mark(self, values: Values, given: Values, only_counts: bool) -> bool:
        """Mark the events on which a density of zero depends. Return whether there are any."""
        impossible = self._impossible(values)
        for f in self._unknowns:
            mask = values[self._redrawn[f.leaf]]
            mask[:] = 0
            if f.leaf in given or (only_counts and not f.discrete):
                continue
            for factor, bad in impossible:
                if f.leaf in (heights := added(factor.parts)).leaves:
                    own = owners(heights, f.leaf, f.domain[0].width)
                    rows = (
                        Formulas([(own, len(bad))])(values)[0][bad] if own else np.arange(len(mask))
                    )
                    mask[rows[rows >= 0].astype(np.intp)] = 1
        return any(values[mask].any() for mask in self._redrawn.values())
