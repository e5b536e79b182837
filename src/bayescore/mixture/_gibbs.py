"""Gibbs sampling of a finite mixture: every row's component, then the parameters."""

import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Indices, Matrix, MaybeArray, Vector
from bayescore._core.files import FilePath
from bayescore._core.memory import require_memory
from bayescore._core.scoring import weighted_sum
from bayescore._core.validation import Seed, generator_for
from bayescore._core.workers import count_workers, workers
from bayescore.distributions._labels import relabelling
from bayescore.distributions._mixture_predictive import choose
from bayescore.inference._responsibilities import Mixture, Totals, require_possible
from bayescore.inference._table import Table
from bayescore.mcmc._chains import warned
from bayescore.mcmc._checkpoints import opened_for
from bayescore.mcmc._names import Layout, as_bounds
from bayescore.mcmc._pace import Pace
from bayescore.mcmc._parameter_chain import THREADED_CELLS, ParameterChain, Schedule
from bayescore.mcmc._trace import Trace

if TYPE_CHECKING:
    from bayescore.mixture._base import BaseMixture


class _Sweeps:
    """What the chains share: the rows, and the start that their labels are matched to."""

    def __init__(self, start: Mixture, table: Table, fixed: list[str]) -> None:
        self.start, self.table, self._sets = start, table, start.alike()
        shapes = {name: values.shape for name, values in start.parameters().items()}
        # A probability rests if it is structural, alone, or too near 0 or 1 for float64.
        may_rest = [name for name in shapes if name in (*fixed, "weights", "probabilities")]
        self.layout = Layout(shapes, as_bounds(None, shapes), may_rest)
        self._fixed = {name: start.parameters()[name] for name in fixed}
        sample = table.sample()
        self.rows = np.linspace(0, table.n_rows - 1, sample.n_rows).round().astype(np.intp)
        self._shares = start.assign(table.block(self.rows), table.weights(self.rows)).shares

    def threads(self, n_jobs: int | None) -> int:
        small = self.table.n_rows * self.table.n_components < THREADED_CELLS
        return 1 if small else count_workers(n_jobs)

    def flattened(self, model: Mixture, labels: Indices) -> Matrix:
        order = relabelling(labels, self._shares, self._sets)
        values = {"weights": model.weights.values[order]}
        values |= model.family.relabelled(order, self.start.family) | self._fixed
        return np.concatenate([values[name].ravel() for name in self.layout.shapes])


class _Chain(ParameterChain):
    def __init__(
        self, sweeps: _Sweeps, options: dict[str, Any], state: dict[str, Any], pace: Pace
    ) -> None:
        super().__init__(sweeps, options, state, pace)
        self._labels = np.empty_like(sweeps.rows)

    def _totals(self, rows: slice) -> Totals:
        self.pace.check()
        table, family, generator = self.sampled.table, self.model.family, self.generator
        block, weight = table.block(rows), table.weights(rows)
        log_densities, shares, _ = self.model.assign(block)
        require_possible(log_densities, table, rows)
        labels = choose(shares, generator.random(len(shares)))
        places = slice(*self.sampled.rows.searchsorted((rows.start, rows.stop)))
        self._labels[places] = labels[self.sampled.rows[places] - rows.start]
        if weight is None:
            counts = np.bincount(labels, minlength=table.n_components).astype(float)
            statistics = family.drawn_statistics(block, labels, shares, generator)
        else:
            # Each copy of a row draws its own component.
            shares = generator.multinomial(weight.astype(np.int64), shares).astype(float)
            counts, statistics = shares.sum(axis=0), family.statistics(block, shares)
        return Totals(weighted_sum(log_densities, weight), counts, statistics, family)

    def sweep(self, out: Vector | None = None) -> float:
        first, *rest = self.sampled.table.pieces
        totals = self._totals(first)
        for rows in rest:
            totals = totals.merged(self._totals(rows))
        if out is not None:
            out[:] = self.sampled.flattened(self.model, self._labels)
        self.model = self.model.drawn(totals, self.generator)
        return totals.log_likelihood


def _with_whole_weights(table: Table) -> Table:
    """Rows with gaps are repeated, as each copy draws its own values for them."""
    if (weight := table.weights(slice(None))) is None:
        return table
    if (bad := (weight % 1 > 0) | (weight > 2.0**53)).any():
        raise ValueError(
            f"sample_weight must hold whole numbers for Gibbs sampling; got {weight[bad][0]} "
            f"at row {table.row_number(int(bad.argmax()))}. Round it."
        )
    if not table.has_gaps:
        return table
    size = table.total_weight * (table.n_columns + 3)
    require_memory(size, "Repeating rows that have gaps", "Lower sample_weight.")
    copies = np.arange(table.n_rows).repeat(weight.astype(np.intp))
    return replace(table.take(copies), weight=None)


def sample_posterior(
    self: "BaseMixture",
    X: ArrayLike,
    *,
    sample_weight: MaybeArray = None,
    n_draws: int = 1000,
    n_warmup: int = 200,
    n_chains: int = 4,
    thin: int = 1,
    random_state: Seed = None,
    checkpoint: FilePath | None = None,
    client: Any = None,
) -> Trace:
    """Draw the parameters from their posterior by Gibbs sampling. The model is not changed.

    The priors are those of ``inference="variational"``, whatever ``inference`` is. Every chain
    starts from the fitted values, or else from a variational fit. Components that only the data
    tell apart are numbered in each draw as they are at that start.

    Parameters
    ----------
    X, sample_weight
        As for :meth:`fit`, but the weights must be whole numbers.
    n_draws : int
        The draws kept from each chain.
    n_warmup : int
        The sweeps that each chain discards first.
    n_chains : int
    thin : int
        Keep one sweep in this many.
    random_state : int or NumPy generator, optional
        The default is the model's.
    checkpoint : path, optional
    client : distributed.Client, optional
        As for :func:`bayescore.mcmc.metropolis`.

    Returns
    -------
    Trace
        With a variable for each parameter, such as ``"weights"``, and
        ``stats["log_likelihood"]``, in which the components are summed out.
    """
    with opened_for(self, locals()) as job:
        schedule = Schedule(n_draws, n_warmup, n_chains, thin)
        self._check_options()
        twin, fitted = copy.copy(self), self.__sklearn_is_fitted__()
        twin.inference, twin.random_state = "variational", generator_for(self, job.random_state)
        table = twin._table(X, sample_weight, reset=not fitted, load=True)
        table = _with_whole_weights(table.informative())
        setting, pooled, parameters = twin._plan(table, fitted)
        if not fitted:
            # Unpruned: draws are renumbered to match the start, where empty components are alike.
            with workers(self.n_jobs) as pool:
                found = twin._search(table, setting, pooled, parameters, pool).learner.model
            parameters = found.parameters() | {name: parameters[name] for name in setting.fixed}
        start = twin._opened(twin._model(parameters, setting), setting)
        twin._check_values(table, start.family)
        sweeps = _Sweeps(start, table, list(setting.fixed))
        trace = schedule.run(_Chain, sweeps, schedule.streams(twin.random_state), job, self)
        return warned(trace)
