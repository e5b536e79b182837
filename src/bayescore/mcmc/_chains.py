"""What a kind of chain must do, so that one loop can run, stop, save and move them all."""

import warnings
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Protocol

import numpy as np

from bayescore._core.arrays import Matrix
from bayescore.mcmc._density import BASE, PLAIN
from bayescore.mcmc._diagnostics import SamplingWarning
from bayescore.mcmc._names import Arrays, Layout
from bayescore.mcmc._pace import Pace
from bayescore.mcmc._posterior import Posterior
from bayescore.mcmc._trace import Trace


def apart(array: np.ndarray) -> np.ndarray:
    """A copy with cache lines of its own. Two threads that share a line are slower than one."""
    memory = np.empty(array.size + 40)
    first = 16 + -memory.ctypes.data % 64 // 8
    result = memory[first : first + array.size].reshape(array.shape)
    result[...] = array
    return result


class Sampled(Protocol):
    """What a run's chains share. It pickles, for Dask's workers."""

    layout: Layout

    def threads(self, n_jobs: int | None) -> int: ...


class Chain(ABC):
    """Moves a group of chains. Its ``state`` is all that a later run needs, and can be saved."""

    #: The draws are cut only at multiples of this.
    stride: ClassVar[int] = 1
    #: Steps before the warm-up that the progress bar counts.
    first_steps: ClassVar[int] = 0

    @abstractmethod
    def __init__(
        self, sampled: Any, options: dict[str, Any], state: dict[str, Any], pace: Pace
    ) -> None: ...

    @classmethod
    @abstractmethod
    def records(cls, options: dict[str, Any]) -> dict[str, tuple[tuple[int, ...], type]]:
        """The shape and type of each thing that is kept with a draw."""

    @classmethod  # noqa: B027
    def prepare(cls, sampled: Any, options: dict[str, Any]) -> None:
        """Do slow work that all chains need: once, and in the thread that Ctrl-C reaches."""

    @abstractmethod
    def begin(self, starts: Any, n_warmup: int, /) -> None:
        """Fill the state from a start for each chain, and warm up in the pace's stages."""

    @abstractmethod
    def record(self, thin: int, draws: Matrix, stats: Arrays) -> None:
        """Write the next draws and their records, which must not depend on how they are cut."""

    def save(self) -> None:  # noqa: B027
        """Bring the state up to date, if the chain does not work in it."""

    @classmethod
    def finish(cls, options: dict[str, Any], state: dict[str, Any], stats: Arrays) -> Arrays:
        """Take in the records of all of a run's draws, and return a record of each chain."""
        return {}

    @classmethod
    def spot(cls, state: dict[str, Any]) -> Any:
        """Where the chains are, if a checkpoint must know their density by its ``readings``."""
        return None

    @classmethod
    def readings(cls, sampled: Any, options: dict[str, Any], spot: Any) -> list[np.ndarray]:
        """What the density, and any other function that moves the chains, gives at a spot."""
        return []


class Kernel(Chain):
    """Chains on a log density. They start from unconstrained points, and move among them."""

    #: Whether chains move together when the log density is vectorised.
    in_step: ClassVar[bool] = True

    def __init__(
        self, posterior: Posterior, options: dict[str, Any], state: dict[str, Any], pace: Pace
    ) -> None:
        self.posterior, self.options, self.state, self.pace = posterior, options, state, pace
        self.density = posterior.density()
        self.density.set_poll(pace.check)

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

    @classmethod
    def spot(cls, state: dict[str, Any]) -> Matrix:
        return state["points"][:4]

    @classmethod
    def readings(cls, sampled: Posterior, options: dict[str, Any], spot: Any) -> list[np.ndarray]:
        if spot.shape[1] != sampled.size:
            return []
        density, points = sampled.density(), sampled.constrained(spot)
        found = list(density.evaluate(spot, False)[:, [BASE, PLAIN]])
        if sampled.reported:
            found.append(sampled.reported(points))
        if callable(proposal := options.get("proposal")):
            found += map(np.ravel, proposal(points[0], np.random.default_rng(0)))
        return found


def groups(kernel: type[Kernel], posterior: Posterior, n_chains: int) -> list[slice]:
    if posterior.vectorized and kernel.in_step:
        return [slice(0, n_chains)]
    return [slice(k, k + 1) for k in range(n_chains)]


def chain_generators(generator: np.random.Generator) -> np.random.Generator:
    """A generator that can spawn one for each chain, whatever kind this one is."""
    return np.random.default_rng(generator.integers(2**63, size=2).tolist())


def warned(trace: Trace, *preface: str) -> Trace:
    if problems := trace.problems():
        warnings.warn(" ".join([*preface, *problems]), SamplingWarning, stacklevel=3)
    return trace
