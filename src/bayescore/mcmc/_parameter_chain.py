"""Gibbs chains whose state is a model of families, such as an HMM or a mixture."""

import dataclasses
from abc import abstractmethod
from typing import Any

from bayescore._core.arrays import Matrix, Vector
from bayescore.distributions._family import Immutable
from bayescore.mcmc._chains import Chain
from bayescore.mcmc._names import Arrays
from bayescore.mcmc._pace import Pace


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
