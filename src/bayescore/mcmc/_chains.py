"""Running chains: threads, progress, interruption, and the state that lets a run go on."""

import copy
import math
import threading
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, ClassVar, Protocol

import numpy as np

from bayescore._core.arrays import Matrix
from bayescore._core.memory import require_memory
from bayescore._core.progress import Progress
from bayescore._core.workers import workers
from bayescore.mcmc._diagnostics import SamplingWarning
from bayescore.mcmc._names import Layout
from bayescore.mcmc._target import Posterior
from bayescore.mcmc._trace import Trace

Arrays = dict[str, np.ndarray]


def apart(array: np.ndarray) -> np.ndarray:
    """A copy with cache lines of its own. Two threads that share a line are slower than one."""
    result = np.empty(array.size + 32)[16:-16].reshape(array.shape)
    result[...] = array
    return result


class PCG64(np.random.PCG64):
    """The same for a generator's state, which lies at the end of its object."""

    __slots__ = tuple(f"margin{i}" for i in range(24))


def _streams(
    kind: type[np.random.PCG64], generators: list[np.random.Generator]
) -> list[np.random.Generator]:
    copies = [kind(0) for _ in generators]
    for new, old in zip(copies, generators, strict=True):
        new.state = old.bit_generator.state  # type: ignore[assignment]
    return list(map(np.random.Generator, copies))


class Pace:
    """Cuts a stretch of steps into native calls of about a twentieth of a second.

    Between them Ctrl-C gets in, or another chain's failure. No draw depends on the cuts.
    """

    def __init__(self, progress: Progress, stopped: threading.Event, n_chains: int) -> None:
        self._progress, self._stopped, self._n_chains = progress, stopped, n_chains
        self._size = 1

    def check(self) -> None:
        if self._stopped.is_set():
            raise CancelledError

    def skip(self, n_steps: int) -> None:
        self._progress.advance(n_steps * self._n_chains)

    def __call__(self, n_steps: int, run: Callable[[int, int], None]) -> None:
        first = 0
        while first < n_steps:
            self.check()
            stop, began = min(first + self._size, n_steps), time.perf_counter()
            run(first, stop)
            rate = (stop - first) / max(time.perf_counter() - began, 1e-7)
            if stop - first == self._size or rate < 20 * (stop - first):
                self._size = max(min(int(0.05 * rate), 16 * self._size), 1)
            self._progress.advance((stop - first) * self._n_chains)
            first = stop


class Sampled(Protocol):
    """What a run's chains share."""

    layout: Layout

    def threads(self, n_jobs: int | None) -> int: ...


class Chain(ABC):
    """Moves a group of chains. Its ``state`` is all that a later run needs, and can be saved."""

    @abstractmethod
    def __init__(
        self, sampled: Any, options: dict[str, Any], state: dict[str, Any], pace: Pace
    ) -> None: ...

    @classmethod
    @abstractmethod
    def records(cls, options: dict[str, Any]) -> dict[str, tuple[tuple[int, ...], type]]:
        """The shape and type of each thing that is kept with a draw."""

    @abstractmethod
    def begin(self, starts: Any, n_warmup: int, /) -> None:
        """Fill the state from a start for each chain, and warm up."""

    @abstractmethod
    def record(self, thin: int, draws: Matrix, stats: Arrays) -> None:
        """Write draws and their records."""

    @abstractmethod
    def info(self) -> Arrays:
        """A record of each chain."""


class Kernel(Chain):
    """Chains on a log density. They start from unconstrained points, and move among them."""

    #: Whether chains move together when the log density is vectorised.
    in_step: ClassVar[bool] = True

    def __init__(
        self, posterior: Posterior, options: dict[str, Any], state: dict[str, Any], pace: Pace
    ) -> None:
        self.posterior, self.options, self.state, self.pace = posterior, options, state, pace
        self.density = posterior.density()

    @abstractmethod
    def advance(self, thin: int, draws: Matrix, stats: Arrays) -> None:
        """Write unconstrained draws and their records."""

    def record(self, thin: int, draws: Matrix, stats: Arrays) -> None:
        reported = self.posterior.reported
        points = np.empty((*draws.shape[:2], self.posterior.size)) if reported else draws
        self.advance(thin, points, stats)
        for rows, out in zip(points, draws, strict=True):
            self.density.constrain(rows)
            if reported:
                out[:] = reported(rows)


def groups(kernel: type[Kernel], posterior: Posterior, n_chains: int) -> list[slice]:
    if posterior.vectorized and kernel.in_step:
        return [slice(0, n_chains)]
    return [slice(k, k + 1) for k in range(n_chains)]


def run_chains(
    kernel: type[Chain],
    sampled: Sampled,
    run: dict[str, Any],
    *,
    n_draws: int,
    n_jobs: int | None,
    verbose: bool,
    starts: Any = None,
    n_warmup: int = 0,
    earlier: Trace | None = None,
    extras: dict[str, Any] | None = None,
) -> Trace:
    """Begin at ``starts``, or go on from ``earlier``. ``extras`` are options never saved."""
    run, thin = copy.deepcopy(run), run["thin"]
    stops = np.cumsum([len(state["generators"]) for state in run["states"]]).tolist()
    n_before = 0 if earlier is None else earlier.draws.shape[1]
    shape, records = (stops[-1], n_before + n_draws), kernel.records(run["options"])
    size, remedy = sampled.layout.limits.shape[1], "Lower n_draws, and raise thin."
    width = size + sum(math.prod(each) for each, _ in records.values())
    remedy += " Or name fewer variables in keep=." if "keep" in run["options"] else ""
    require_memory(math.prod(shape) * width, f"{n_draws:,} draws", remedy)
    draws = np.empty((*shape, size))
    stats = {name: np.empty(shape + each, kind) for name, (each, kind) in records.items()}
    if earlier is not None:
        draws[:, :n_before] = earlier.draws
        for name, values in stats.items():
            values[:, :n_before] = earlier.stats[name]
    stopped = threading.Event()

    def work(number: int) -> list[Arrays]:
        state = run["states"][number]
        chains = slice(stops[number] - len(state["generators"]), stops[number])
        pace = Pace(progress, stopped, len(state["generators"]))
        try:
            state["generators"] = _streams(PCG64, state["generators"])
            mover = kernel(sampled, run["options"] | (extras or {}), state, pace)
            if starts is not None:
                mover.begin(starts[chains], n_warmup)
            new = np.s_[chains, n_before:]
            mover.record(thin, draws[new], {name: values[new] for name, values in stats.items()})
            state["generators"] = _streams(np.random.PCG64, state["generators"])
            return [mover.info()]
        except BaseException as error:
            if isinstance(error, CancelledError) and stopped.is_set():
                return []
            stopped.set()
            raise

    n_steps = stops[-1] * (n_warmup + n_draws * thin)
    with workers(sampled.threads(n_jobs)) as pool, Progress(verbose, n_steps) as progress:
        try:
            infos = pool.total(work, list.__add__, range(len(stops)), backlog=len(stops))
        finally:
            stopped.set()
    trace = Trace(draws, sampled.layout.shapes)
    _, trace._limits, trace._may_rest = sampled.layout
    trace.stats, trace._run = stats, run
    trace._vectorized, trace._prior_share = (
        run["vectorized"],
        run["options"].get("prior_share", (0.0, 0.0)),
    )
    trace.info = {name: np.concatenate([info[name] for info in infos]) for name in infos[0]}
    return trace


def chain_generators(generator: np.random.Generator) -> np.random.Generator:
    """A generator that can spawn one for each chain, whatever kind this one is."""
    return np.random.default_rng(generator.integers(2**63, size=2).tolist())


def warned(trace: Trace) -> Trace:
    if problems := trace.problems():
        warnings.warn(" ".join(problems), SamplingWarning, stacklevel=3)
    return trace
