"""Passes and jobs as Dask tasks, with their results taken in order."""

import pickle
import time
import weakref
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import reduce
from itertools import chain, count, groupby, islice
from typing import Any

import numpy as np

from bayescore._core.dask_connection import check_client
from bayescore._core.dask_parcel import LARGE_BYTES, leg_totals, one_job, pack, perform, unpack
from bayescore._core.dask_sources import Copies, Partitions, Streamed, checksum, identity
from bayescore._core.stored import Stored
from bayescore._core.workers import Workers

_EVERY_ROW = slice(0, 2**62)
_LEGS_A_TASK = 4  # at most, which bounds the totals that one result holds
_LOSSES = 8  # of one task, after which the cluster is taken to be broken


@dataclass
class _Task:
    action: Callable
    parcels: tuple[Any, Any]  # the function, and what it is applied to
    held: list  # what the parcels leave out
    sources: list  # and where workers get it
    span: slice
    lane: int  # tasks of one lane use one worker's copies
    n_shared: int  # held arrays beyond these are the task's own, to change as it likes
    future: Any = None


class _Workforce:
    """The workers that there are at the moment."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self.lanes: list[str] = []

    def call_roll(self) -> None:
        while not (threads := self._client.nthreads()):
            self._client.submit(int, pure=False).result()  # an adaptive cluster grows for a task
        self.lanes = [worker for worker in sorted(threads) for _ in range(threads[worker])]

    def place(self, lane: int) -> str:
        return self.lanes[lane % len(self.lanes)]

    def send(self, array: np.ndarray, lane: int) -> Any:
        return self._client.scatter(array, workers=[self.place(lane)], hash=False, timeout=2)


class Cluster:
    """A Dask client, with the rows that have been sent through it."""

    def __init__(self, client: Any) -> None:
        check_client(client)
        self.client, self._workforce = client, _Workforce(client)
        self._sources: dict[Any, tuple[weakref.ref, Any]] = {}

    @property
    def n_threads(self) -> int:
        """How many tasks run at once."""
        if not self._workforce.lanes:
            self._workforce.call_roll()
        return len(self._workforce.lanes)

    def release(self) -> None:
        """Free what was sent to the workers."""
        self._sources.clear()

    def fold(
        self, statistics: Callable, merge: Callable, runs: list[list[slice]], first: tuple = ()
    ) -> Any:
        """Merge the statistics of the runs' blocks in order, onto the total in ``first`` if any.

        A run is cut into legs where the rows' pieces meet. Workers total the legs and this process
        merges those, so the bits depend neither on the workers nor on how runs are handed in.
        """
        self._begin()
        shared = pack((statistics, merge), held := [])
        sources = [self._source(part) for part in held]
        lead = _lead(held, sources)
        bounds = [0] if lead is None else lead.bounds

        def home(rows: slice) -> int:
            return bisect_right(bounds, rows.start)

        legs = [list(leg) for run in runs for _, leg in groupby(run, home)]
        size = min(-(-len(legs) // (2 * self.n_threads)), _LEGS_A_TASK)
        anywhere = all(source.by_path for source in sources if isinstance(source, Partitions))
        parcel = _Parcel(shared)

        def tasks() -> Iterator[_Task]:
            lanes = count()
            for _, near in groupby(legs, lambda leg: anywhere or home(leg[0])):
                while group := list(islice(near, size)):
                    span = slice(group[0][0].start, group[-1][-1].stop)
                    parcels = (parcel, _Parcel(pickle.dumps(group)))
                    yield _Task(leg_totals, parcels, held, sources, span, next(lanes), len(held))

        totals = chain.from_iterable(self._results(tasks(), 8 * self.n_threads))
        return reduce(merge, totals, *first)

    def map(self, function: Callable, items: Iterable) -> Iterator:
        """Yield ``function(item)`` in order, each a task. Items are taken as they are needed.

        A job may run twice. It may change its item, but not the large arrays that ``function``
        holds, which are sent once and shared.
        """
        self._begin()
        parcel = _Parcel(pack(function, shared := []))
        common = [self._source(part) for part in shared]

        def tasks() -> Iterator[_Task]:
            for lane, item in enumerate(items):
                parcels = (parcel, _Parcel(pack(item, held := shared.copy())))
                sources = common + [self._source(part) for part in held[len(shared) :]]
                yield _Task(one_job, parcels, held, sources, _EVERY_ROW, lane, len(shared))

        return self._results(tasks(), 2 * self.n_threads)

    def _begin(self) -> None:
        self._check_connection()
        self._workforce.call_roll()
        self._sources = {key: kept for key, kept in self._sources.items() if kept[0]() is not None}

    def _check_connection(self) -> None:
        if self.client.status != "running":
            raise ConnectionError(
                "The connection to the Dask scheduler was lost. Restart it, and run the job again."
            ) from None

    def _source(self, part: Any) -> Any:
        if isinstance(part, Workers):
            return None
        if getattr(getattr(part, "cluster", None), "client", None) is self.client:
            return part.partitions
        key, life = identity(part)
        owner, source = self._sources.get(key, (life, None))
        team = self._workforce
        if isinstance(part, Stored):
            if source is None or owner() is None:
                source = Streamed(self.client, part, team.send)
        elif source is None or owner() is None or source.checksum != checksum(part):
            source = Copies(self.client, part, team.send, team.place)
        self._sources[key] = (life, source)
        return source

    def _order(self, task: _Task) -> tuple[bytes, list]:
        """The arguments of ``perform``."""
        recipes, lead = [], _lead(task.held, task.sources)
        inputs = [parcel.argument(self._workforce, task.lane) for parcel in task.parcels]
        for number, (part, source) in enumerate(zip(task.held, task.sources, strict=True)):
            recipe, futures = (Workers, (), 0), []
            if source is not None:
                recipe, futures = source.supply(part, number, task.span, task.lane, source is lead)
            own = isinstance(source, Copies) and number >= task.n_shared
            recipes.append((np.copy, (), 1) if own else recipe)
            inputs += futures
        return pickle.dumps((task.action, recipes)), inputs

    def _submit(self, tasks: list[_Task]) -> None:
        if tasks:
            arguments = zip(*map(self._order, tasks), strict=True)
            futures = self.client.map(perform, *arguments, key="bayescore", pure=False)
            for task, future in zip(tasks, futures, strict=True):
                task.future = future

    def _results(self, tasks: Iterator[_Task], ahead: int) -> Iterator:
        pending: deque[_Task] = deque()
        try:
            while True:
                if 2 * len(pending) <= ahead:
                    pending.extend(islice(tasks, ahead - len(pending)))
                if not pending:
                    return
                yield self._first_result(pending)
                pending.popleft().future = None
        finally:
            for task in pending:
                task.future = None  # which cancels it

    def _first_result(self, pending: deque[_Task]) -> Any:
        task, losses = pending[0], 0
        while True:
            try:
                if losses:
                    self._recover(pending)
                self._submit([other for other in pending if other.future is None])
                outcome, value = task.future.result()
            except Exception as error:
                losses += 1
                self._forgive(error, losses)
                task.future = None
                continue
            if outcome == "done":
                return unpack(value, task.held)
            if outcome == "failed":
                failure = unpack(value[0], task.held)
                failure.add_note(value[1])
                raise failure
            task.sources[value[0]].widen(task.span, *value[1:])
            for other in pending:
                other.future = None

    def _forgive(self, error: Exception, losses: int) -> None:
        """Raise, unless a lost worker explains the error and the task may be tried again."""
        self._check_connection()
        if type(error).__name__ == "KilledWorker":
            raise MemoryError(
                "Every Dask worker that ran one of this job's tasks died, most likely for lack of "
                "memory. Give each worker more, or use smaller partitions."
            ) from error
        if not isinstance(error, CancelledError | OSError):
            raise error
        if losses > _LOSSES:
            raise ConnectionError(
                f"The Dask cluster failed one task {losses} times: {error}".splitlines()[0]
            ) from error
        time.sleep(0.05 * losses**2)  # for word of all that was lost to arrive

    def _recover(self, pending: deque[_Task]) -> None:
        """Dask recomputes what a dead worker made, but what it was sent must be sent again."""
        self._workforce.call_roll()
        for _, source in self._sources.values():
            source.forget_lost()
        for task in pending:
            for source in filter(None, (*task.sources, *task.parcels)):
                source.forget_lost()
            if task.future is not None and task.future.status in ("cancelled", "error"):
                task.future = None


class _Parcel:
    """A pickle, which goes with each task if it is small, and otherwise ahead of them."""

    def __init__(self, data: bytes) -> None:
        self._data, self._future = data, None

    def argument(self, workforce: _Workforce, lane: int) -> Any:
        if len(self._data) < LARGE_BYTES:
            return self._data
        if self._future is None:
            self._future = workforce.send(np.frombuffer(self._data, np.uint8), lane)
        return self._future

    def forget_lost(self) -> None:
        if getattr(self._future, "status", None) != "finished":
            self._future = None


def _lead(held: list, sources: list) -> Partitions | None:
    """The widest stored rows, to whose pieces the tasks go."""
    stored = [i for i, source in enumerate(sources) if isinstance(source, Partitions)]
    return sources[max(stored, key=lambda i: held[i].size)] if stored else None
