"""Gibbs sampling of an HMM's parameters, by forward filtering and backward sampling."""

import copy
import math
from collections.abc import Callable, Collection
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Indices, Matrix, MaybeArray, Vector
from bayescore._core.files import FilePath
from bayescore._core.memory import require_memory
from bayescore._core.progress import Progress
from bayescore._core.validation import Seed, check_choice, generator_for
from bayescore._core.workers import Workers, workers
from bayescore.hmm._data import Data
from bayescore.hmm._labels import Labels
from bayescore.hmm._model import PROBABILITIES, Model
from bayescore.inference._options import off_zero
from bayescore.inference._passes import Passes
from bayescore.inference._sequences import Evidence
from bayescore.mcmc._chains import warned
from bayescore.mcmc._checkpoints import opened_for
from bayescore.mcmc._names import Layout, Shapes, as_bounds, spans
from bayescore.mcmc._parameter_chain import THREADED_CELLS, ParameterChain, Schedule
from bayescore.mcmc._trace import Trace

if TYPE_CHECKING:
    from bayescore.hmm._base import BaseHMM


def sweep(
    model: Model,
    data: Data,
    pool: Workers,
    generator: np.random.Generator,
    *,
    keep: Callable[[slice, Indices], None] = lambda rows, states: None,
    check: Callable[[], None] = lambda: None,
) -> tuple[float, Model]:
    """Draw a path and then the parameters. Return the log likelihood of ``model``, and the next.

    ``keep`` is shown each segment of the path, and ``check`` may raise before any segment.
    """
    family, emissions = model.family, model.emissions(data)

    def evaluate(rows: slice, room: Matrix) -> Evidence:
        check()
        return emissions(rows, room)

    def statistics(rows: slice, states: Indices, room: Matrix, stream: np.random.Generator) -> Any:
        keep(rows, states)
        return family.drawn_statistics(data.block(rows), states, room, stream)

    passes = Passes(model.start.values, model.transitions.values, evaluate, data.sequences, pool)
    log_likelihood, counts = passes.path_counts(statistics, family.merge, generator)
    return log_likelihood, model.drawn(counts, generator)


class _Sweeps:
    """What the chains share. The threads go to the chains, or else to the sequences of each."""

    def __init__(
        self,
        start: Model,
        data: Data,
        shapes: Shapes,
        fixed: Collection[str],
        pool: Workers,
        n_chains: int,
    ) -> None:
        self.start, self.data, self.labels = start, data, Labels(start, data, pool)
        self.spans, self.fixed = spans(shapes), {name: start.parameters()[name] for name in fixed}
        # A probability rests if it is structural, alone in its row, or too near 0 or 1 for float64.
        may_rest = [name for name in shapes if name in (*fixed, *PROBABILITIES, "states")]
        self.layout = Layout(shapes, as_bounds(None, shapes), may_rest)
        if data.n_rows * data.sequences.n_states < THREADED_CELLS:
            pool = Workers()
        by_chain = n_chains >= min(pool.count, len(data.sequences.groups))
        self._n_threads, self.pool = (pool.count, Workers()) if by_chain else (1, pool)

    def threads(self, n_jobs: int | None) -> int:
        return self._n_threads


class _Chain(ParameterChain):
    first_steps = 1

    def sweep(self, out: Vector | None = None) -> float:
        """A draw is written with the path that is drawn from it."""
        shared, model = self.sampled, self.model
        move = partial(
            sweep, model, shared.data, shared.pool, self.generator, check=self.pace.check
        )
        if out is None:
            log_likelihood, self.model = move()
            return log_likelihood
        labels, sample = shared.labels, np.empty_like(shared.labels.rows)
        path = out[shared.spans["states"]] if "states" in shared.spans else None

        def keep(rows: slice, states: Indices) -> None:
            labels.pick(rows, states, sample)
            if path is not None:
                path[rows] = states

        log_likelihood, self.model = move(keep=keep)
        order = labels.order(sample)
        for name, values in (labels.parameters(model, order) | shared.fixed).items():
            out[shared.spans[name]] = values.ravel()
        if path is not None:
            path[:] = order.argsort()[path.astype(np.intp)]
        return log_likelihood


def _require_room(shapes: Shapes, n_draws: int) -> None:
    size = sum(map(math.prod, shapes.values()))
    remedy = "Lower n_draws, and raise thin."
    if "states" in shapes:
        remedy = "Leave keep_states off, or lower n_draws and raise thin."
    # A trace also names each value, and checking it takes a byte a draw.
    require_memory(1.125 * n_draws * (size + 1) + 20 * size, f"{n_draws:,} draws", remedy)


def sample_posterior(
    self: "BaseHMM",
    X: ArrayLike,
    y: MaybeArray = None,
    *,
    lengths: MaybeArray = None,
    covariates: MaybeArray = None,
    n_draws: int = 1000,
    n_warmup: int = 200,
    n_chains: int = 4,
    thin: int = 1,
    keep_states: bool = False,
    random_state: Seed = None,
    checkpoint: FilePath | None = None,
    client: Any = None,
) -> Trace:
    """Draw the parameters from their posterior by Gibbs sampling. The model is not changed.

    The priors are those of ``inference="variational"``, whatever ``inference`` is. Every chain
    starts from the fitted values, or else from a variational fit. States that only the data tell
    apart are numbered in each draw as they are at that start.

    Parameters
    ----------
    X, y, lengths, covariates
        As for :meth:`fit`.
    n_draws : int
        The draws kept from each chain.
    n_warmup : int
        The sweeps that each chain discards first.
    n_chains : int
    thin : int
        Keep one sweep in this many.
    keep_states : bool
        Keep each draw's path too, as ``"states"``.
    random_state : int or NumPy generator, optional
        The default is the model's.
    checkpoint : path, optional
    client : distributed.Client, optional
        As for :func:`bayescore.mcmc.metropolis`.

    Returns
    -------
    Trace
        With a variable for each parameter, such as ``"transmat"``, and
        ``stats["log_likelihood"]``, in which the states are summed out.
    """
    with opened_for(self, locals()) as job:
        schedule = Schedule(n_draws, n_warmup, n_chains, thin)
        check_choice("keep_states", keep_states, (True, False))
        self._check_options()
        generator, twin = generator_for(self, job.random_state), copy.copy(self)
        twin.inference, twin.random_state = "variational", generator
        if fitted := self.__sklearn_is_fitted__():
            data = self._checked(self._fitted_model(), X, y, lengths, covariates)
        else:
            data = self._data(X, y, lengths, covariates)
        with workers(self.n_jobs) as pool:
            setting, parameters, given = twin._plan(data, fitted)
            shapes = {name: parameters[name].shape for name in self._names()}
            shapes |= {"states": (data.n_rows,)} if keep_states else {}
            _require_room(shapes, schedule.n_chains * schedule.n_draws)
            if twin._family(parameters, setting).draws_from_rows:
                size = 4 * data.n_rows * (data.n_columns + data.n_covariates + 2)
                require_memory(size, "A sweep, which holds every row,", "Use fewer rows.")
            streams = schedule.streams(generator)
            if fitted:
                pooled = twin._pooled(data, setting, given)
                usual = {n: pooled[n] for n in pooled.keys() & {"emissionprob", "lambdas"}}
                parameters = off_zero(parameters, usual, setting)
            else:
                with Progress(self.verbose) as progress:
                    best = twin._search(data, setting, parameters, given, pool, progress)
                parameters = best.learner.model.parameters() | {n: given[n] for n in setting.fixed}
            start = twin._model(parameters, setting)
            sweeps = _Sweeps(start, data, shapes, setting.fixed, pool, schedule.n_chains)
            trace = schedule.run(_Chain, sweeps, streams, job, self)
        return warned(trace)
