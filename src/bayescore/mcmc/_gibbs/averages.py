"""Rao-Blackwellised means: the average of a conditional mean over a trace."""

import math

import numpy as np

from bayescore._core.workers import blocks
from bayescore.mcmc._arrays.program import Program, Search, Store
from bayescore.mcmc._gibbs.plan import Plan
from bayescore.mcmc._models.network import Network
from bayescore.mcmc._models.predictive import needed_loads
from bayescore.mcmc._trace import Trace


def rao_blackwell(
    network: Network, trace: Trace, name: str, generator: np.random.Generator
) -> np.ndarray:
    plan = Plan(network)
    if name not in plan.named:
        raise ValueError(f"{name!r} is not among the unknowns {list(plan.named)!r:.400}.")
    leaf = plan.named[name].leaf
    if not (update := next((u for u in plan.sweep + plan.ahead if leaf in u.means), None)):
        raise ValueError(
            f"The conditional mean of {name!r} is not known: its update is "
            f"{plan.described()[name]!r}. Use the mean of its draws."
        )
    (mean, shape), searches = (
        update.means[leaf],
        [s for s in update.statements if isinstance(s, Search)],
    )
    needed = mean.leaves.union(
        *(s.heights.leaves - ({leaf} if s.width == 1 else set()) for s in searches)
    )
    size = math.prod(shape)
    program = Program([*needed_loads(network, trace, needed), *searches], [Store(mean, size, 0)])
    run, total = program.start({}), np.zeros(size)
    source = np.ascontiguousarray(trace.draws).reshape(-1, trace.draws.shape[2])
    for rows in blocks(len(source), 2**20 // (program.size + size) + 1):
        sink = np.empty((rows.stop - rows.start, size))
        run(generator, 0, len(sink), source=source[rows], sink=sink)
        total += sink.sum(axis=0) / len(source)
    if not np.isfinite(total).all():
        raise ValueError(f"The conditional distribution of {name!r} has no finite mean.")
    return total.reshape(shape)
