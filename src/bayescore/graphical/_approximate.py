"""Approximate inference on any factor graph. See docs/approximate-inference.md."""

import warnings
from collections.abc import Iterable, Sequence

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bayescore._core.arrays import Indices
from bayescore._core.validation import Seed, as_generator, check_count, check_number
from bayescore._core.workers import workers
from bayescore.graphical import _blocked_gibbs
from bayescore.graphical._blocking import Block, Blocking
from bayescore.graphical._factors import Beliefs, Factors
from bayescore.graphical._mean_field import MeanField
from bayescore.graphical._propagation import DAMPING, MAX_ITER, TOL, Propagation, loopy_options
from bayescore.graphical._reduced import Reduced
from bayescore.mcmc._diagnostics import SamplingWarning

_CALLER = 4  # the user's frame, above a query and its dispatch


def _propagate(
    factors: Factors, observed: Indices, damping: float, max_iter: int, tol: float, maximize: bool
) -> tuple[Reduced, Propagation]:
    damping, max_iter, tol = loopy_options(damping, max_iter, tol).values()
    graph = Reduced(factors, observed)
    run = Propagation(graph, damping, max_iter, tol, maximize=maximize)
    if not (run.is_tree or maximize):
        # Messages cannot see a contradiction that goes round a loop, but a short search often can.
        graph.search(run.log_beliefs(), n_rounds=8)
    if not run.converged:
        warnings.warn(
            f"Loopy belief propagation did not settle in {max_iter} iterations: a belief still "
            f"changes by {run.change:.2g}, and tol={tol:g}. Raise damping or max_iter, or use "
            "another method.",
            ConvergenceWarning,
            stacklevel=_CALLER + 1,
        )
    return graph, run


def loopy(
    factors: Factors,
    observed: Indices,
    *,
    damping: float = DAMPING,
    max_iter: int = MAX_ITER,
    tol: float = TOL,
) -> Beliefs:
    """Sum-product beliefs and the Bethe approximation to log Z. Both are exact on a tree."""
    graph, run = _propagate(factors, observed, damping, max_iter, tol, False)
    marginals = graph.restored(np.exp(run.log_beliefs()))
    return Beliefs(marginals, run.bethe(), run.converged, run.n_iter)


def loopy_most_probable(
    factors: Factors,
    observed: Indices,
    *,
    damping: float = DAMPING,
    max_iter: int = MAX_ITER,
    tol: float = TOL,
) -> Beliefs:
    """A possible joint state by max-product, which on a tree is the most probable.

    Each marginal is all on that state, and ``log_partition`` is the log of the product there.
    """
    graph, run = _propagate(factors, observed, damping, max_iter, tol, True)
    states = run.best_state()
    marginals = graph.restored(graph.indicators(states))
    return Beliefs(marginals, graph.log_value(states), run.converged, run.n_iter)


def _named_blocks(
    trees: Iterable[Sequence[int]], graph: Reduced, blocking: Blocking, max_cells: int
) -> list[Block]:
    numbers, homes = {v: i for i, v in enumerate(graph.free.tolist())}, dict[int, int]()
    # A true tree needs no table larger than its own factors, however large they are.
    blocks, room = [], int(np.diff(graph.factors.packed.cell_starts).max(initial=0))
    for position, tree in enumerate(trees):
        for variable in tree:
            if homes.setdefault(variable, position) != position:
                raise ValueError(
                    f"trees[{homes[variable]}] and trees[{position}] share a variable. Put each "
                    "variable in at most one tree."
                )
        free = {numbers[v] for v in tree if v in numbers}
        blocks.append(blocking.fit(free, room))
        if len(blocks[-1]) < len(free):
            raise ValueError(
                f"trees[{position}] has too many loops: it needs a table of more than "
                f"max_cells={max_cells:,}. Split it, or raise max_cells."
            )
    return blocks


def mean_field(
    factors: Factors,
    observed: Indices,
    *,
    trees: Iterable[Sequence[int]] | None = None,
    max_cells: int = 4096,
    n_init: int = 4,
    max_iter: int = 1000,
    tol: float = 1e-8,
    random_state: Seed = 0,
) -> Beliefs:
    """Marginals of the closest product of distributions, and a lower bound on log Z.

    ``trees`` lists the sets of variables that stay dependent. None ties those that share zeros,
    and an empty list is the fully factorised approximation.
    """
    max_cells, n_init = check_count("max_cells", max_cells), check_count("n_init", n_init)
    max_iter, tol = check_count("max_iter", max_iter), check_number("tol", tol, zero=True)
    generator, graph = as_generator(random_state), Reduced(factors, observed)
    blocking = Blocking(graph.factors, max_cells)
    named = None if trees is None else _named_blocks(trees, graph, blocking, max_cells)
    field = MeanField(graph, blocking.partition(named))
    (marginals, bounds, converged), gap = field.fit(n_init, max_iter, tol, generator)
    if not converged:
        warnings.warn(
            f"Mean field did not settle in {max_iter} sweeps with tol={tol:g}. Its bound still "
            "holds. Raise max_iter.",
            ConvergenceWarning,
            stacklevel=_CALLER,
        )
    if field.splits_zeros and (count := np.count_nonzero(marginals == 0)):
        warnings.warn(
            f"To avoid the tables' zeros, mean field gave probability 0 to {count:,} states that "
            "may be possible. Its bound still holds. Put the variables that share zeros in one of "
            'trees, raise max_cells, or use method="loopy".',
            UserWarning,
            stacklevel=_CALLER,
        )
    doubt = (
        f"Mean field's starts ended in different modes, where a probability differs by {gap:.2g}. "
        "These marginals describe one mode, and may be far from the true ones. Check them by "
        "another method, or join the strongly tied variables in trees."
        if gap > 0.5
        else None
    )
    return Beliefs(graph.restored(marginals), bounds[-1], converged, len(bounds), doubt=doubt)


def gibbs(
    factors: Factors,
    observed: Indices,
    *,
    n_draws: int = 1000,
    n_warmup: int = 200,
    n_chains: int = 4,
    max_cells: int | None = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
) -> Beliefs:
    """Rao-Blackwellised marginals with standard errors. A draw is a sweep over all blocks."""
    n_draws = check_count("n_draws", n_draws, _blocked_gibbs.N_BATCHES)
    n_warmup, n_chains = check_count("n_warmup", n_warmup, 0), check_count("n_chains", n_chains, 2)
    # Blocks for couplings only speed the mixing. Those for zeros decide whether it is right.
    usual, most = (256, 4096) if max_cells is None else (check_count("max_cells", max_cells),) * 2
    generator = as_generator(random_state)
    with workers(n_jobs) as team:
        graph = Reduced(factors, observed)
        blocks, irreducible = Blocking(graph.factors, usual).cover(most)
        found = _blocked_gibbs.sample(graph, blocks, n_draws, n_warmup, n_chains, generator, team)
    problems = []
    if not irreducible:
        problems.append(
            "Zeros in the tables can trap the chains: the variables that they tie do not fit in "
            f"one block with max_cells={most:,}. Raise max_cells, or compare with another method."
        )
    if found.rhat > _blocked_gibbs.MOST_RHAT:
        problems.append(
            f"The chains disagree (R-hat {found.rhat:.3g} on their batch means), so the marginals "
            "and their errors are unreliable. Raise n_draws, n_warmup or max_cells."
        )
    if problems:
        warnings.warn(" ".join(problems), SamplingWarning, stacklevel=_CALLER)
    errors = graph.restored(found.standard_errors, 0.0)
    return Beliefs(graph.restored(found.marginals), None, not problems, n_draws, errors)
