"""Gibbs sampling of an HMM's parameters, by forward filtering and backward sampling."""

import copy
import math
import threading
from collections.abc import Callable, Collection
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Indices, Lookup, Matrix, Vector
from bayescore._core.memory import require_memory
from bayescore._core.progress import Progress
from bayescore._core.validation import Seed, as_generator, check_choice, check_count
from bayescore._core.workers import Workers, workers
from bayescore.distributions._family import Setting
from bayescore.hmm._data import Data
from bayescore.hmm._labels import Labels
from bayescore.hmm._model import PROBABILITIES, Model
from bayescore.hmm._queries import MaybeArray
from bayescore.inference._passes import Passes
from bayescore.mcmc._chains import Pace, warned
from bayescore.mcmc._names import Shapes, spans
from bayescore.mcmc._trace import Trace

if TYPE_CHECKING:
    from bayescore.hmm._base import BaseHMM

# In rows × states. A smaller sweep is mostly Python, and threads would only fight for the GIL.
_THREADED_CELLS = 2**15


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

    def evaluate(rows: slice, room: Matrix) -> Matrix | Lookup:
        check()
        return emissions(rows, room)

    def statistics(rows: slice, states: Indices, room: Matrix, stream: np.random.Generator) -> Any:
        keep(rows, states)
        return family.drawn_statistics(data.block(rows), states, room, stream)

    passes = Passes(model.start.values, model.transitions.values, evaluate, data.sequences, pool)
    log_likelihood, counts = passes.path_counts(statistics, family.merge, generator)
    return log_likelihood, model.drawn(counts, generator)


class _Chains:
    """Chains from one start. Each writes its own part of the draws."""

    def __init__(
        self, start: Model, data: Data, shapes: Shapes, fixed: Collection[str], labels: Labels
    ) -> None:
        self._start, self._data, self._labels = start, data, labels
        self._shapes, self._spans = shapes, spans(shapes)
        self._fixed = {name: start.parameters()[name] for name in fixed}

    def _recorded(
        self,
        model: Model,
        pool: Workers,
        generator: np.random.Generator,
        pace: Pace,
        out: Vector,
    ) -> tuple[float, Model]:
        """A sweep that writes ``model`` in ``out``, with the path that is drawn from it."""
        labels, sample = self._labels, np.empty_like(self._labels.rows)
        path = out[self._spans["states"]] if "states" in self._spans else None

        def keep(rows: slice, states: Indices) -> None:
            labels.pick(rows, states, sample)
            if path is not None:
                path[rows] = states

        result = sweep(model, self._data, pool, generator, keep=keep, check=pace.check)
        order = labels.order(sample)
        for name, values in (labels.parameters(model, order) | self._fixed).items():
            out[self._spans[name]] = values.ravel()
        if path is not None:
            path[:] = order.argsort()[path.astype(np.intp)]
        return result

    def run(
        self,
        generators: list[np.random.Generator],
        n_warmup: int,
        n_draws: int,
        thin: int,
        pool: Workers,
        verbose: bool,
    ) -> Trace:
        data, n_chains, stopped = self._data, len(generators), threading.Event()
        draws = np.empty((n_chains, n_draws, sum(map(math.prod, self._shapes.values()))))
        logs = np.empty((n_chains, n_draws))
        # The start is no draw, so the first sweep is never recorded.
        n_sweeps = 1 + n_warmup + n_draws * thin
        if data.n_rows * data.sequences.n_states < _THREADED_CELLS:
            pool = Workers()
        by_chain = n_chains >= min(pool.count, len(data.sequences.groups))
        outer, inner = (pool, Workers()) if by_chain else (Workers(), pool)

        def work(chain: int) -> None:
            model, generator, pace = self._start, generators[chain], Pace(progress, stopped, 1)
            try:
                for step in range(-n_warmup, n_sweeps - n_warmup):
                    if step > 0 and step % thin == 0:
                        at = chain, step // thin - 1
                        logs[at], model = self._recorded(model, inner, generator, pace, draws[at])
                    else:
                        _, model = sweep(model, data, inner, generator, check=pace.check)
                    pace.skip(1)
            except BaseException as error:
                if not (isinstance(error, CancelledError) and stopped.is_set()):
                    stopped.set()
                    raise

        with Progress(verbose, n_chains * n_sweeps) as progress:
            try:
                outer.total(work, lambda *_: None, range(n_chains), backlog=n_chains)
            finally:
                stopped.set()
        trace = Trace(draws, self._shapes)
        trace.stats = {"log_likelihood": logs}
        return trace


def _require_room(shapes: Shapes, n_draws: int) -> None:
    size = sum(map(math.prod, shapes.values()))
    remedy = "Lower n_draws, and raise thin."
    if "states" in shapes:
        remedy = "Leave keep_states off, or lower n_draws and raise thin."
    # A trace also names each value, and checking it takes a byte a draw.
    require_memory(1.125 * n_draws * (size + 1) + 20 * size, f"{n_draws:,} draws", remedy)


def _off_zero(
    fitted: dict[str, Matrix], pooled: dict[str, Matrix], setting: Setting
) -> dict[str, Matrix]:
    """Emissions under which what the fit never saw is possible, unless by structure it is not."""
    return {
        name: fitted[name] + 1e-9 * (setting.structure.get(name, pooled[name]) - fitted[name])
        for name in ("emissionprob", "lambdas")
        if name in fitted and name not in setting.fixed
    }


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

    Returns
    -------
    Trace
        With a variable for each parameter, such as ``"transmat"``, and
        ``stats["log_likelihood"]``, in which the states are summed out.
    """
    n_draws, n_chains = check_count("n_draws", n_draws), check_count("n_chains", n_chains)
    n_warmup, thin = check_count("n_warmup", n_warmup, 0), check_count("thin", thin)
    check_choice("keep_states", keep_states, (True, False))
    self._check_options()
    generator, twin = as_generator(self._seed(random_state)), copy.copy(self)
    twin.inference, twin.random_state = "variational", generator
    if fitted := self.__sklearn_is_fitted__():
        data = self._checked(self._fitted_model(), X, y, lengths, covariates)
    else:
        data = self._data(X, y, lengths, covariates)
    with workers(self.n_jobs) as pool:
        setting, parameters, given = twin._plan(data, fitted)
        shapes = {name: parameters[name].shape for name in self._names()}
        shapes |= {"states": (data.n_rows,)} if keep_states else {}
        _require_room(shapes, n_chains * n_draws)
        generators = np.random.default_rng(generator.integers(2**63, size=2)).spawn(n_chains)
        if fitted:
            parameters |= _off_zero(parameters, twin._pooled(data, setting, given), setting)
        else:
            with Progress(self.verbose) as progress:
                best = twin._search(data, setting, parameters, given, pool, progress)
            parameters = best.learner.model.parameters() | {n: given[n] for n in setting.fixed}
        start = twin._model(parameters, setting)
        chains = _Chains(start, data, shapes, setting.fixed, Labels(start, data, pool))
        trace = chains.run(generators, n_warmup, n_draws, thin, pool, self.verbose)
    # A probability rests if it is structural, alone in its row, or too near 0 or 1 for float64.
    trace._may_rest = [n for n in shapes if n in (*setting.fixed, *PROBABILITIES, "states")]
    return warned(trace)
