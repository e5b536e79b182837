"""Blocked Gibbs sampling, with marginals averaged from each update's conditional distribution."""

from typing import NamedTuple

import numpy as np

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.memory import require_memory
from bayescore._core.workers import Workers
from bayescore._native import blockwise
from bayescore.graphical._blocking import Block
from bayescore.graphical._plan import Plan
from bayescore.graphical._reduced import Reduced
from bayescore.mcmc import _diagnostics as diagnostics
from bayescore.mcmc._chains import chain_generators

# A chain keeps only the means of this many stretches, so memory does not grow with its length.
N_BATCHES = 32
# R-hat is of only 32 means a chain, so chance alone takes it well above the usual 1.01.
MOST_RHAT = 1.2
_ROUNDING = 1e-12


class Estimate(NamedTuple):
    marginals: Vector
    standard_errors: Vector
    rhat: float  # the worst


def _standard_error(means: Matrix) -> float:
    if np.ptp(means) <= _ROUNDING * means.max():
        return 0.0
    if diagnostics.is_stuck(means):
        return diagnostics.std(means[:, 0]) / np.sqrt(len(means))
    return diagnostics.mcse(means)


def _worst_rhat(means: Matrix) -> float:
    # Where no two batches differ by a thousandth, disagreement is rounding or does not matter.
    means = means[:, :, np.ptp(means, axis=(0, 1)) > 1e-3].round(9)
    return max(
        (diagnostics.rhat(means[:, :, i]) for i in diagnostics.suspects(means, 8)), default=1
    )


def _solve_closed(graph: Reduced, blocks: list[Block]) -> tuple[Vector, list[Block]]:
    """A block that no factor leaves needs no chain. Return its marginals, and the other blocks."""
    reach: list[set[int]] = [set() for _ in graph.free]
    for scope in graph.factors.scopes:
        for variable in scope:
            reach[variable].update(scope)
    closed = [b for b in blocks if len(set(b).union(*(reach[v] for v in b))) == len(b)]
    marginals, states = np.zeros(graph.state_starts[-1]), np.zeros(len(reach), np.intp)
    solver = blockwise.Blocks(Plan(graph.factors, closed))
    solver.sample(states, np.random.default_rng(0), 1, marginals)
    solved = {v for block in closed for v in block}
    return marginals, [block for block in blocks if not solved.issuperset(block)]


def sample(
    graph: Reduced,
    blocks: list[Block],
    n_draws: int,
    n_warmup: int,
    n_chains: int,
    generator: np.random.Generator,
    team: Workers,
) -> Estimate:
    exact, blocks = _solve_closed(graph, blocks)
    plan, n_states = Plan(graph.factors, blocks), int(graph.state_starts[-1])
    needed = 3 * n_chains * N_BATCHES * n_states + 2 * min(team.count, n_chains) * plan.n_cells
    require_memory(needed, f"Sampling with {n_chains:,} chains", "Make n_chains smaller.")
    lengths = np.diff([n_draws * batch // N_BATCHES for batch in range(N_BATCHES + 1)])
    means, streams = np.zeros((n_chains, N_BATCHES, n_states)), chain_generators(generator)
    chains = [
        (batches, stream, graph.possible_state(stream.random(n_states), stream))
        for batches, stream in zip(means, streams.spawn(n_chains), strict=True)
    ]

    def run(chain: tuple[Matrix, np.random.Generator, Indices]) -> None:
        batches, stream, states = chain
        sampler = blockwise.Blocks(plan, team.check)
        sampler.sample(states, stream, n_warmup, None)
        for sums, length in zip(batches, lengths, strict=True):
            sampler.sample(states, stream, length, sums)
            sums[:] = graph.normalized(sums + exact)

    team.each(run, chains)
    errors = np.zeros(n_states)
    for first, size in zip(graph.state_starts.tolist(), graph.factors.sizes.tolist(), strict=False):
        if size == 2:
            rarer = first + means[0, 0, first : first + 2].argmin()
            errors[first : first + 2] = _standard_error(means[:, :, rarer])
        else:
            errors[first : first + size] = [
                _standard_error(means[:, :, i]) for i in range(first, first + size)
            ]
    marginals = np.average(means.mean(axis=0), axis=0, weights=lengths)
    return Estimate(marginals, errors, _worst_rhat(means))
