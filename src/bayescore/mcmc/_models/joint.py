"""A model with continuous unknowns, as a log density on one vector."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore.mcmc._arrays.algebra import added, summed
from bayescore.mcmc._arrays.gradient import gradient
from bayescore.mcmc._arrays.nodes import Node, leaf, substitute
from bayescore.mcmc._arrays.program import Formulas, Load, Program, Statement, stores
from bayescore.mcmc._models.laws import Flat
from bayescore.mcmc._models.network import Derived, Network, log_density, sized, unknowns
from bayescore.mcmc._models.predictive import forward, loads, over_rows
from bayescore.mcmc._models.starts import Starts
from bayescore.mcmc._models.supports import Interval
from bayescore.mcmc._names import Layout, as_bounds
from bayescore.mcmc._trace import Trace


class Joint:
    """Bounds see to intervals. A Dirichlet or a Wishart is replaced by its free coordinates."""

    def __init__(self, network: Network) -> None:
        self._factors = network.continuous()
        self._unknowns = unknowns(self._factors)
        for factor in self._unknowns:
            if factor.discrete:
                raise ValueError(
                    f"{factor.name!r} is discrete, so the model is not a log density on real "
                    "values. Use mcmc.gibbs."
                )
        if not self._unknowns:
            raise ValueError("The model has no continuous unknown, so it is not a log density.")
        self.improper = [f.name for f in self._unknowns if isinstance(f.law, Flat)]
        self.drawable = not (self.improper or any(f.has_data for f in self._unknowns))
        self.coordinates: list[Derived] = []
        self.bounds: dict[str, Any] = {}
        self._free: list[tuple[Node, int]] = []  # the coordinates, from the unknowns
        self._values: dict[Node, Node] = {}  # and back
        self._jacobian = []
        for f in self._unknowns:
            support, n = f.domain
            if isinstance(support, Interval):
                self.coordinates.append(Derived(f.name, f.shape, f.leaf))
                self._free.append((f.leaf, f.leaf.size))
                ends = zip((support.low, support.high), support.span, strict=False)
                self.bounds[f.name] = [x.value if x and x.known else end for x, end in ends]
                continue
            free = leaf(f"{f.name} (free)", n * support.free_width)
            batch = (n,) if f.imputed else f.shape[: -f.law.n_axes]
            self.coordinates.append(Derived(free.name, (*batch, support.free_width), free))
            self._free.append((support.free(f.leaf, n), free.size))
            self._values[f.leaf], parts = support.bound(free, n)
            self._jacobian += [summed(*part) for part in parts]
        leaves = {f.leaf for f in self._unknowns}
        self.reported = [d for d in network.reported().values() if d.node.leaves <= leaves]
        self.names = {each.name: each.shape for each in self.coordinates}
        self.size = sum(map(math.prod, self.names.values()))

    @cached_property
    def _loads(self) -> list[Statement]:
        firsts = np.cumsum([0] + [each.node.size for each in self.coordinates]).tolist()
        return [
            Load(each.node, first) for each, first in zip(self.coordinates, firsts, strict=False)
        ]

    @cached_property
    def programs(self) -> dict[str, Program]:
        prior = log_density([f for f in self._factors if not f.has_data])
        likelihood = log_density([f for f in self._factors if f.has_data])
        parts = {
            "log_prior": substitute(prior, self._values) + added(self._jacobian),
            "log_likelihood": substitute(likelihood, self._values),
        }
        leaves, sizes = zip(*sized(self.coordinates), strict=True)
        return {
            name: Program(
                self._loads, stores(zip(gradient(node, list(leaves)), sizes, strict=True)), node
            )
            for name, node in parts.items()
        }

    def sample_prior(self, generator: np.random.Generator, n: int) -> Matrix:
        body = [forward(f.name, f.leaf, f.law) for f in self._unknowns]
        return over_rows(Program(body, stores(self._free)), generator, n, self.size)

    @cached_property
    def _starts(self) -> tuple[Starts, Formulas]:
        return Starts(self._factors), Formulas(self._free)

    def start(self, given: Mapping[str, Any], generator: np.random.Generator) -> Vector:
        starts, free = self._starts
        return np.hstack(free(starts(generator, starts.checked(given))))

    @cached_property
    def layout(self) -> Layout:
        shapes = {each.name: each.shape for each in self.reported}
        limits = as_bounds({k: v for k, v in self.bounds.items() if k in shapes}, shapes)
        return Layout(shapes, limits, [name for name in shapes if name not in self.names])

    @cached_property
    def _report(self) -> Program:
        nodes = [(substitute(node, self._values), size) for node, size in sized(self.reported)]
        return Program(self._loads, stores(nodes))

    def report(self, points: Matrix) -> Matrix:
        """The variables and derived quantities at each point."""
        width = sum(size for _, size in sized(self.reported))
        return over_rows(self._report, None, len(points), width, points)

    def points(self, trace: Trace) -> Trace:
        """A trace of the variables, as one of the coordinates."""
        body = loads(trace, [Derived(f.name, f.shape, f.leaf) for f in self._unknowns])
        rows = trace.draws.reshape(-1, trace.draws.shape[2])
        points = over_rows(Program(body, stores(self._free)), None, len(rows), self.size, rows)
        result = Trace(points.reshape(*trace.draws.shape[:2], -1), self.names)
        jacobian = Program(self._loads, stores([(added(self._jacobian), 1)]))
        logs = over_rows(jacobian, None, len(rows), 1, points).reshape(trace.draws.shape[:2])
        result.stats = trace.stats | {"log_jacobian": logs}
        return result
