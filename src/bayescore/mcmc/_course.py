"""Taking a group of chains from one place to a later one, in this process or on a Dask worker."""

import pickle
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bayescore._core.progress import Progress
from bayescore.mcmc._chains import Chain, Sampled
from bayescore.mcmc._names import Arrays
from bayescore.mcmc._pace import Pace, Place

if TYPE_CHECKING:
    from bayescore._core.dask_cluster import Cluster

#: Draws of shape (chains, draws, size), and their records.
Batch = tuple[np.ndarray, Arrays]

PIECE_SECONDS = 0.1  # of draws, between the places where a chain can be saved
LEG_SECONDS = 1.0, 60.0  # a worker's task is a tenth of the time so far, within these
_LEG_BYTES = 2**26


class PCG64(np.random.PCG64):
    """Gives cache lines of its own to a generator's state, which lies at the end of its object."""

    __slots__ = tuple(f"margin{i}" for i in range(24))


def _streams(
    kind: type[np.random.PCG64], generators: list[np.random.Generator]
) -> list[np.random.Generator]:
    copies = [kind(0) for _ in generators]
    for new, old in zip(copies, generators, strict=True):
        new.state = old.bit_generator.state  # type: ignore[assignment]
    return list(map(np.random.Generator, copies))


class _Paused(BaseException):
    """A leg has had its time."""


@dataclass
class Course:
    """What a run asks of each group of chains. ``groups`` has the numbers of their chains."""

    kernel: type[Chain]
    sampled: Sampled
    options: dict[str, Any]
    groups: list[slice]
    starts: Any
    n_warmup: int
    n_draws: int
    thin: int

    def room(self, n_chains: int, n_draws: int) -> Batch:
        shape, records = (n_chains, n_draws), self.kernel.records(self.options).items()
        stats: Arrays = {name: np.empty(shape + each, kind) for name, (each, kind) in records}
        return np.empty((*shape, self.sampled.layout.limits.shape[1])), stats

    def travel(
        self,
        number: int,
        place: Place,
        pace: Pace,
        room: Callable[[int, int], Batch],
        rest: Callable[[Chain], None] | None,
    ) -> None:
        """Move a group's place to the end. ``room(first, stop)`` gives where those draws go.

        ``rest`` is called wherever the group could stop, once its chain is told to ``save``.
        """
        state = place["state"]
        state["generators"] = _streams(PCG64, state["generators"])
        try:
            mover = self.kernel(self.sampled, self.options, state, pace)
            if place["warming"]:
                pace.rest = None if rest is None else lambda: rest(mover)
                mover.begin(self.starts[self.groups[number]], self.n_warmup)
                place.update(warming=False, step=0, notes={})
            size = mover.stride if rest else self.n_draws
            while (first := place["n_draws"]) < self.n_draws:
                stop, began = min(first + size, self.n_draws), time.perf_counter()
                mover.record(self.thin, *room(first, stop))
                place["n_draws"] = stop
                growth = min(PIECE_SECONDS / max(time.perf_counter() - began, 1e-7), 16)
                size = max(int(size * growth) // mover.stride, 1) * mover.stride
                if rest and stop < self.n_draws:
                    rest(mover)
            mover.save()
        finally:
            pace.rest = None
            state["generators"] = _streams(np.random.PCG64, state["generators"])

    def leg(self, order: tuple[int, Place, float]) -> tuple[Place, list[Batch]]:
        """Take a group on for some seconds. Return its new place, and the draws on the way."""
        number, place, seconds = order
        n_chains, end = len(place["state"]["generators"]), time.monotonic() + seconds
        batches: list[Batch] = []

        def room(first: int, stop: int) -> Batch:
            batches.append(self.room(n_chains, stop - first))
            return batches[-1]

        def rest(mover: Chain) -> None:
            if time.monotonic() >= end or sum(draws.nbytes for draws, _ in batches) > _LEG_BYTES:
                mover.save()
                raise _Paused

        with suppress(_Paused):
            pace = Pace(Progress(False), threading.Event(), n_chains, place)
            self.travel(number, place, pace, room, rest)
        return place, batches

    def spread(
        self, places: list[Place], cluster: "Cluster"
    ) -> Iterator[tuple[int, Place, list[Batch]]]:
        """Each leg's group and result, for the caller to put in ``places``, until all are done.

        Legs are short, so a lost worker costs little, and a stopped run soon frees the others.
        """
        began = time.monotonic()
        while going := [k for k, place in enumerate(places) if place["n_draws"] < self.n_draws]:
            # Those that are furthest on sit out a round that would leave some workers idle.
            going.sort(key=lambda k: places[k]["n_steps"])
            going = going[: len(going) - len(going) % cluster.n_threads or None]
            seconds = float(np.clip((time.monotonic() - began) / 10, *LEG_SECONDS))
            try:
                results = cluster.map(self.leg, [(k, places[k], seconds) for k in going])
            except (pickle.PicklingError, TypeError, ValueError, NotImplementedError) as error:
                raise TypeError(
                    f"These chains cannot be sent to Dask workers ({error}). Their functions must "
                    "pickle, which a LowLevelCallable, a lock or an open file does not. Change "
                    "them, or drop client= and use n_jobs."
                ) from None
            for number, (place, batches) in zip(going, results, strict=True):
                yield number, place, batches
