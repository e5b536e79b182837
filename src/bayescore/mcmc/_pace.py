"""Cutting a chain's steps into short calls, between which it can be stopped or saved."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

from bayescore._core.progress import Progress

#: How far a group of chains has come, with its ``state``. Checkpoints hold it.
Place = dict[str, Any]

CALL_SECONDS = 0.05


def first_place(state: dict[str, Any], warming: bool) -> Place:
    counts = {"stage": 0, "step": 0, "n_steps": 0, "n_draws": 0}
    return {"state": state, "warming": warming, "notes": {}, **counts}


class Pace:
    """Cuts a stretch of steps into native calls of about a twentieth of a second.

    Between them Ctrl-C gets in, or another chain's failure. No draw depends on the cuts.

    A warm-up is a series of stages, each under ``if pace.stage():`` and with at most one stretch.
    One that was stopped is run again from the top, and skips to its stage and step. So what a stage
    does first it does under ``if not pace.step:``, and it hands on only the state and ``notes``.
    """

    #: Called wherever ``place`` is all that a warm-up needs to go on. It may raise.
    rest: Callable[[], None] | None = None

    def __init__(
        self,
        progress: Progress,
        stopped: threading.Event,
        n_chains: int,
        place: Place | None = None,
    ) -> None:
        self._progress, self._stopped, self._n_chains = progress, stopped, n_chains
        self._place = place or first_place({}, False)
        self._size, self._reached = 1, 0

    @property
    def notes(self) -> dict[str, Any]:
        """Plain data that last until the end of the warm-up."""
        return self._place["notes"]

    @property
    def step(self) -> int:
        """The steps of this stage that have been taken."""
        return self._place["step"]

    def stage(self) -> bool:
        """Come to the next stage, and return whether it is still to be finished."""
        self._reached += 1
        if self._reached > self._place["stage"]:
            self._place.update(stage=self._reached, step=0)
        return self._reached == self._place["stage"]

    def stepped(self, n_steps: int = 1) -> None:
        """Count steps of this stage, all of whose effects are in the state or the notes."""
        if self._place["warming"]:
            self._place["step"] += n_steps
            if self.rest is not None:
                self.rest()

    def check(self) -> None:
        if self._stopped.is_set():
            raise CancelledError

    def skip(self, n_steps: int) -> None:
        self._place["n_steps"] += n_steps * self._n_chains
        self._progress.advance(n_steps * self._n_chains)

    def __call__(self, n_steps: int, run: Callable[[int, int], None]) -> None:
        first = self.step
        while first < n_steps:
            self.check()
            stop, began = min(first + self._size, n_steps), time.perf_counter()
            run(first, stop)
            rate = (stop - first) / max(time.perf_counter() - began, 1e-7)
            if stop - first == self._size or CALL_SECONDS * rate < stop - first:
                self._size = max(min(int(CALL_SECONDS * rate), 16 * self._size), 1)
            self.skip(stop - first)
            self.stepped(stop - first)
            first = stop
