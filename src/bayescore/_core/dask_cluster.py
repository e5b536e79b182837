"""Passes and jobs as Dask tasks, with their results taken in order."""

import pickle
import time
import weakref
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain, groupby, islice, starmap
from typing import Any

import numpy as np

from bayescore._core.dask_connection import check_client, check_workers
from bayescore._core.dask_parcel import (
    LARGE_BYTES,
    add_legs,
    one_job,
    pack,
    pack_pass,
    perform,
    unpack,
)
from bayescore._core.dask_sources import Copies, Partitions, Streamed, checksum, identity
from bayescore._core.stored import Stored
from bayescore._core.workers import Workers

_EVERY_ROW = slice(0, 2**62)
_RUNS_A_JOB = 4  # at most, which bounds the totals that one result holds
_LOSSES = 8  # of one task, after which the cluster is taken to be broken


@dataclass
class _Job:
    """A chain of tasks, of which each hands its result to the next."""

    action: Callable
    function: "_Parcel"
    steps: Callable[[], list[tuple[slice, "_Parcel"]]]  # each task's rows and argument
    held: list  # what the parcels leave out
    sources: list  # and where workers get it
    lane: int  # jobs of one lane use one worker's copies
    n_shared: int  # held arrays beyond these are the job's own, to change as it likes
    future: Any = None


class _Workforce:
    """The workers that there are at the moment."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self.lanes: list[str] = []

    def call_roll(self) -> None:
        while not (threads := self._client.nthreads()):
            self._client.submit(int, pure=False).result()  # an adaptive cluster grows for a task
        check_workers(self._client, threads)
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
        self.collections: list[Stored] = []  # kept until the job ends, to be computed once

    @property
    def n_threads(self) -> int:
        """How many tasks run at once."""
        if not self._workforce.lanes:
            self._workforce.call_roll()
        return len(self._workforce.lanes)

    def release(self) -> None:
        """Free what was sent to the workers."""
        self._sources.clear()
        self.collections.clear()

    def fold(
        self, statistics: Callable, merge: Callable, runs: list[list[slice]], first: tuple = ()
    ) -> Any:
        """Merge the statistics of the runs' blocks in order, onto the total in ``first`` if any.

        Workers total each run from left to right, and this process merges those totals. So the
        bits depend neither on the workers nor on the partitions.
        """
        self._begin()
        held: list = []
        packed, reads = pack_pass((statistics, merge), held)
        function, sources = _Parcel(packed), [self._source(part) for part in held]
        size = min(-(-len(runs) // (2 * self.n_threads)), _RUNS_A_JOB)
        size = 1 if _lead(held, sources) else size

        def job(lane: int, start: int) -> _Job:
            steps = partial(_steps, runs[start : start + size], reads, held, sources)
            return _Job(add_legs, function, steps, held, sources, lane, len(held))

        jobs = starmap(job, enumerate(range(0, len(runs), size)))
        return reduce(merge, chain.from_iterable(self._results(jobs, 8 * self.n_threads)), *first)

    def map(self, function: Callable, items: Iterable) -> Iterator:
        """Yield ``function(item)`` in order, each a task. Items are taken as they are needed.

        A job may run twice. It may change its item, but not the large arrays that ``function``
        holds, which are sent once and shared.
        """
        self._begin()
        shared: list = []
        parcel = _Parcel(pack(function, shared))
        common = [self._source(part) for part in shared]

        def job(lane: int, item: Any) -> _Job:
            step = (_EVERY_ROW, _Parcel(pack(item, held := shared.copy())))
            sources = common + [self._source(part) for part in held[len(shared) :]]
            return _Job(one_job, parcel, lambda: [step], held, sources, lane, len(shared))

        return self._results(starmap(job, enumerate(items)), 2 * self.n_threads)

    def gather(self, function: Callable, *arguments: list) -> list:
        """``function`` of futures that Dask can remake by itself."""
        self._check_connection()
        futures = self.client.map(function, *arguments, pure=False)
        try:
            return self.client.gather(futures)
        except Exception as error:
            self._explain(error)
            raise
        finally:
            # The client keeps a future's error, whose traceback would keep the future for good.
            for future in futures:
                future.release()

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

    def _order(self, job: _Job, span: slice, argument: "_Parcel") -> tuple[bytes, list]:
        """What ``perform`` needs for the job's next task."""
        recipes, lead = [], _lead(job.held, job.sources)
        inputs = [
            job.future,
            *(p.sent(self._workforce, job.lane) for p in (job.function, argument)),
        ]
        for number, (part, source) in enumerate(zip(job.held, job.sources, strict=True)):
            recipe, futures = (Workers, (), 0), []
            if source is not None:
                recipe, futures = source.supply(part, number, span, job.lane, source is lead)
            own = isinstance(source, Copies) and number >= job.n_shared
            recipes.append((np.copy, (), 1) if own else recipe)
            inputs += futures
        return pickle.dumps((job.action, span, recipes, np.geterr())), inputs

    def _submit(self, jobs: list[_Job]) -> None:
        """One message takes the first task of every job, the next their second, and so on."""
        chains = [(job, deque(job.steps())) for job in jobs]
        try:
            while chains := [(job, steps) for job, steps in chains if steps]:
                orders = [self._order(job, *steps.popleft()) for job, steps in chains]
                arguments = zip(*orders, strict=True)
                futures = self.client.map(perform, *arguments, key="bayescore", pure=False)
                for (job, _), future in zip(chains, futures, strict=True):
                    job.future = future
        except BaseException:
            _withdraw(jobs)  # half a chain must not pass for the whole
            raise

    def _results(self, jobs: Iterator[_Job], ahead: int) -> Iterator:
        pending: deque[_Job] = deque()
        try:
            while True:
                if 2 * len(pending) <= ahead:
                    pending.extend(islice(jobs, ahead - len(pending)))
                if not pending:
                    return
                yield self._first_result(pending)
                _withdraw([pending.popleft()])
        finally:
            _withdraw(pending)

    def _first_result(self, pending: deque[_Job]) -> Any:
        job, losses, lost = pending[0], 0, False
        while True:
            try:
                if lost:
                    self._recover(pending)
                self._submit([other for other in pending if other.future is None])
                (outcome, value), lost = job.future.result(), False
            except Exception as error:
                losses, lost = losses + 1, True
                self._forgive(error, losses)
                _withdraw([job])
                continue
            if outcome != "done" or len(pending) == 1:
                for source in job.sources:
                    if isinstance(source, Partitions):
                        source.check()
            if outcome == "done":
                return unpack(value, job.held)
            if outcome == "failed":
                failure = unpack(value[0], job.held)
                failure.add_note(value[1])
                raise failure
            span, number, *rows = value
            job.sources[number].widen(span, *rows)
            _withdraw(pending)

    def _explain(self, error: Exception) -> None:
        self._check_connection()
        if type(error).__name__ == "KilledWorker":
            raise MemoryError(
                "Every Dask worker that ran one of this job's tasks died, most likely for lack of "
                "memory. Give each worker more, or use smaller partitions."
            ) from error

    def _forgive(self, error: Exception, losses: int) -> None:
        """Raise, unless a lost worker explains the error and the task may be tried again."""
        self._explain(error)
        if not isinstance(error, CancelledError | OSError):
            raise error
        if losses > _LOSSES:
            raise ConnectionError(
                f"The Dask cluster failed one task {losses} times: {error}".splitlines()[0]
            ) from error
        time.sleep(0.05 * losses**2)  # for word of all that was lost to arrive

    def _recover(self, pending: deque[_Job]) -> None:
        """Dask recomputes what a dead worker made, but what it was sent must be sent again."""
        self._workforce.call_roll()
        for source in {source for job in pending for source in job.sources if source is not None}:
            source.forget_lost()
        failed = ("cancelled", "error")
        _withdraw([job for job in pending if getattr(job.future, "status", None) in failed])


class _Parcel:
    """A pickle, which goes with each task if it is small, and otherwise ahead of them."""

    def __init__(self, data: bytes) -> None:
        self._data, self._future = data, None

    def sent(self, workforce: _Workforce, lane: int) -> Any:
        if len(self._data) < LARGE_BYTES:
            return self._data
        if getattr(self._future, "status", None) != "finished":
            self._future = workforce.send(np.frombuffer(self._data, np.uint8), lane)
        return self._future


def _withdraw(jobs: Iterable[_Job]) -> None:
    for job in jobs:
        job.future = None  # Dask drops a task that nothing refers to


def _lead(held: list, sources: list) -> Partitions | None:
    """The widest of the rows that lie in pieces on the workers. Tasks go to its pieces."""
    placed = [i for i, s in enumerate(sources) if isinstance(s, Partitions) and not s.by_path]
    return sources[max(placed, key=lambda i: held[i].size)] if placed else None


def _steps(
    runs: list[list[slice]], reads: Callable, held: list, sources: list
) -> list[tuple[slice, _Parcel]]:
    """Cut runs where pieces meet, so that a total travels from piece to piece, and rows do not."""
    bounds = getattr(_lead(held, sources), "bounds", [0])

    def home(rows: slice) -> int:
        return bisect_right(bounds, reads(rows).start)

    legs = [
        (piece, (i > 0, list(leg)))
        for run in runs
        for i, (piece, leg) in enumerate(groupby(run, home))
    ]
    steps = [[leg for _, leg in near] for _, near in groupby(legs, lambda pair: pair[0])]
    return [
        (reads(slice(step[0][1][0].start, step[-1][1][-1].stop)), _Parcel(pickle.dumps(step)))
        for step in steps
    ]
