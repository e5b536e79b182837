"""Gibbs chains whose state is a model of families, such as an HMM or a mixture."""

import dataclasses
from abc import abstractmethod
from typing import Any

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.validation import check_count
from bayescore.distributions._family import Immutable
from bayescore.mcmc._chains import Chain, Sampled, chain_generators
from bayescore.mcmc._checkpoints import Job
from bayescore.mcmc._names import Arrays
from bayescore.mcmc._pace import Pace
from bayescore.mcmc._run import run_chains
from bayescore.mcmc._trace import Trace

#: In rows × components. A smaller sweep is mostly Python, and threads would only fight for the GIL.
THREADED_CELLS = 2**15


def _is_part(value: Any) -> bool:
    return isinstance(value, Immutable) or dataclasses.is_dataclass(value)


def _changes(now: Any, start: Any) -> dict[str, Any]:
    """The attributes that sweeps have replaced: arrays, numbers, and the same of each part."""
    cached, before = getattr(now, "_cached", ()), vars(start)
    return {
        name: _changes(value, before[name]) if _is_part(value) else value
        for name, value in vars(now).items()
        if name not in cached and (name not in before or value is not before[name])
    }


def _changed(start: Any, changes: dict[str, Any]) -> Any:
    values = {
        name: _changed(part, value) if _is_part(part := vars(start).get(name)) else value
        for name, value in changes.items()
    }
    if isinstance(start, Immutable):
        return start.replaced(**values)
    return dataclasses.replace(start, **values)


class ParameterChain(Chain):
    """One chain from ``sampled.start``. Its state holds how ``model`` differs from that."""

    def __init__(
        self, sampled: Any, options: dict[str, Any], state: dict[str, Any], pace: Pace
    ) -> None:
        self.sampled, self.pace, (self.generator,) = sampled, pace, state["generators"]
        self._state, self.model = state, _changed(sampled.start, state.get("model", {}))

    @classmethod
    def records(cls, options: dict[str, Any]) -> dict[str, tuple[tuple[int, ...], type]]:
        return {"log_likelihood": ((), float)}

    @abstractmethod
    def sweep(self, out: Vector | None = None) -> float:
        """Write the model in any ``out``, move on, and return that model's log likelihood."""

    def _discard(self, first: int, stop: int) -> None:
        for _ in range(first, stop):
            self.sweep()

    def begin(self, starts: Any, n_warmup: int, /) -> None:
        if self.pace.stage():
            self.sweep()  # the start is no draw
            self.pace.skip(self.first_steps)
        if self.pace.stage():
            self.pace(n_warmup, self._discard)

    def record(self, thin: int, draws: Matrix, stats: Arrays) -> None:
        def run(first: int, stop: int) -> None:
            for step in range(first, stop):
                if (step + 1) % thin:
                    self.sweep()
                else:
                    stats["log_likelihood"][0, step // thin] = self.sweep(draws[0, step // thin])

        self.pace(draws.shape[1] * thin, run)

    def save(self) -> None:
        self._state["model"] = _changes(self.model, self.sampled.start)


class Schedule:
    """How many chains ``sample_posterior`` runs, and for how long."""

    def __init__(self, n_draws: int, n_warmup: int, n_chains: int, thin: int) -> None:
        self.n_draws = check_count("n_draws", n_draws)
        self.n_chains = check_count("n_chains", n_chains)
        self.n_warmup = check_count("n_warmup", n_warmup, 0)
        self.thin = check_count("thin", thin)

    def streams(self, generator: np.random.Generator) -> list[np.random.Generator]:
        return chain_generators(generator).spawn(self.n_chains)

    def run(
        self,
        kernel: type[ParameterChain],
        sampled: Sampled,
        streams: list[np.random.Generator],
        job: Job,
        estimator: Any,
    ) -> Trace:
        states = [{"generators": [stream]} for stream in streams]
        trace = run_chains(
            kernel,
            sampled,
            {"thin": self.thin, "options": {}, "states": states, "vectorized": False},
            job,
            n_draws=self.n_draws,
            n_jobs=estimator.n_jobs,
            verbose=estimator.verbose,
            starts=[None] * self.n_chains,
            n_warmup=self.n_warmup,
        )
        trace._run = None  # resume takes a log density, and these models give it none
        return trace
