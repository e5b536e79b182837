"""The block driver: work on blocks in threads, and take the results in order.

Blocks and their order never depend on the number of threads, so neither do the results.
"""

import operator
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from functools import cache, partial, reduce
from numbers import Integral
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (loads the BLAS that threadpoolctl must find)
from threadpoolctl import ThreadpoolController

from bayescore._core.checkpoint import checkpointing, kind_of, next_step, recording, unrecorded
from bayescore._core.cluster import cluster_for
from bayescore._core.passes import Pass

Block = TypeVar("Block")
Result = TypeVar("Result")


def blocks(stop: int, size: int, start: int = 0) -> list[slice]:
    """Cut ``range(start, stop)`` into slices of at most ``size``."""
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]


def stints(items: list[slice]) -> list[list[slice]]:
    """Runs of blocks: the tasks of a cluster's workers."""
    size = min(sum(rows.stop - rows.start for rows in items) // 16, 2**21)
    runs: list[list[slice]] = []
    for rows in items:
        if not runs or rows.start - runs[-1][0].start >= size:
            runs.append([])
        runs[-1].append(rows)
    return runs


def add_each(first: tuple, second: tuple) -> tuple:
    """Merge two tuples of sums, in place where they are arrays or lists."""
    return tuple(operator.iadd(a, b) for a, b in zip(first, second, strict=True))


def count_workers(n_jobs: int | None) -> int:
    """Threads for ``n_jobs``: None is every usable core, or one inside another pool's worker."""
    if n_jobs is None:
        return 1 if _inside_worker() else _usable_cores()
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a non-zero integer; got {n_jobs!r}.")
    return int(n_jobs) if n_jobs > 0 else max(_usable_cores() + 1 + int(n_jobs), 1)


@cache
def _usable_cores() -> int:
    from joblib import cpu_count  # honours affinity and container quotas

    return int(cpu_count())


def _inside_worker() -> bool:
    # A library that was never imported cannot have started this worker.
    if joblib := sys.modules.get("joblib"):
        backend, _ = joblib.parallel.get_active_backend()
        if backend.nesting_level:
            return True
    if distributed := sys.modules.get("distributed"):
        try:
            distributed.get_worker()
        except ValueError:
            return False
        return True
    return False


class _SingleThreadedBlas:
    """The limit is process-wide, so the last of several concurrent users restores it."""

    def __init__(self) -> None:
        self._controller: Any = None
        self._limit: Any = None
        self._forget_users()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_users)

    def _forget_users(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._controller = self._controller or ThreadpoolController()
                self._limit = self._controller.limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._limit.restore_original_limits()


_single_threaded_blas = _SingleThreadedBlas()


class _Fold:
    """Threads take the next block and merge what is due themselves, so none waits to be woken."""

    def __init__(
        self, statistics: Callable, merge: Callable, items: list, ahead: int, first: tuple
    ) -> None:
        self._statistics, self._merge, self._items, self._ahead = statistics, merge, items, ahead
        self._taken, self._merged, self._limit = 0, 0, len(items)
        self._waiting: dict[int, Any] = {}
        self._errors: dict[int, BaseException] = {}
        self._total = first
        self._changed = threading.Condition()

    def _take(self) -> int | None:
        with self._changed:
            while self._merged + self._ahead <= self._taken < self._limit:
                self._changed.wait()
            self._taken += 1
            return self._taken - 1 if self._taken <= self._limit else None

    def _finish(self, number: int, result: Any) -> None:
        with self._changed:
            self._waiting[number] = result
            while self._merged in self._waiting:
                result = self._waiting.pop(self._merged)
                self._total = (self._merge(*self._total, result) if self._total else result,)
                self._merged += 1
            self._changed.notify_all()

    def work(self) -> None:
        while (number := self._take()) is not None:
            try:
                self._finish(number, self._statistics(self._items[number]))
            except BaseException as error:
                self._errors[number] = error
                self.stop()
                if not isinstance(error, Exception):
                    raise

    def stop(self) -> None:
        with self._changed:
            self._limit = 0
            self._changed.notify_all()

    def result(self) -> Any:
        if self._errors:
            raise self._errors[min(self._errors)]  # the one that a single thread would meet
        return self._total[0]


class Workers:
    """Runs functions of blocks. Get one from :func:`workers`; a bare one is serial."""

    def __init__(self, count: int = 1, pool: ThreadPoolExecutor | None = None) -> None:
        self.count = count
        self._pool = pool
        self.ended = False

    def map(self, function: Callable[[Block], Result], items: Iterable[Block]) -> Iterator[Result]:
        """Yield results in order, holding only a few at a time."""
        function = unrecorded(function)
        if self._pool is None:
            yield from map(function, items)
            return
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(self._pool.submit(function, item))
            if len(pending) > self.count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def each(self, function: Callable[[Block], object], items: list[Block]) -> None:
        """Run a function that writes to its own part of an output."""
        spread = self._pool.map if self._pool and len(items) > 1 else map
        deque(spread(unrecorded(function), items), maxlen=0)

    def total(
        self,
        statistics: Callable[[Block], Result],
        merge: Callable[[Result, Result], Result],
        items: Iterable[Block],
        *,
        backlog: int = 1,
        first: tuple[Result, ...] = (),
    ) -> Result:
        """Merge the statistics of the blocks in order, onto the total in ``first`` if any.

        Up to ``backlog`` results wait for a slow block before the other threads do.
        """
        items, statistics = list(items), unrecorded(statistics)
        if self._pool is None or len(items) < 2:
            return reduce(merge, map(statistics, items), *first)
        fold = _Fold(statistics, merge, items, self.count + backlog, first)
        helpers = [self._pool.submit(fold.work) for _ in range(min(self.count, len(items)) - 1)]
        try:
            fold.work()
            wait(helpers)
        finally:
            fold.stop()
        return fold.result()

    def scan(
        self,
        statistics: Callable[[slice], Result],
        merge: Callable[[Result, Result], Result],
        items: list[slice],
        *,
        over: object,
        inputs: Any = None,
        backlog: int = 1,
    ) -> Result:
        """The ``total`` of consecutive blocks of the rows ``over``, as a pass of a fit.

        A cluster may run it, and a checkpoint may hold it. So both functions must pickle, read no
        rows but those near their block, and have no effect but their result. ``inputs``, if given,
        are plain data that decide the result, and spare a resumed fit the first block.
        With ``over=None`` the pass stays in this process.
        """
        cluster = None if over is None else cluster_for(over)
        if len(items) == 1 and not (cluster or checkpointing()):
            return statistics(items[0])  # small fits make thousands of these
        # To check a lone block would be to compute it.
        keeps = checkpointing() and len(items) > (inputs is None)
        step = next_step(f"{kind_of(statistics)} {len(items)}") if keeps else None
        job = Pass(statistics, merge, stints(items), step, inputs)
        with recording(None):
            return job.on(cluster) if cluster else job.here(partial(self.total, backlog=backlog))

    def __reduce__(self) -> tuple[type, tuple]:
        return Workers, ()  # threads stay in their process

    def check(self) -> None:
        """Stop a thread's long job if the call that began it has ended, as at Ctrl-C."""
        if self.ended:
            raise CancelledError

    def while_wanted(self, items: Iterable[Block]) -> Iterator[Block]:
        """The pieces of a long job, with a ``check`` before each."""
        for item in items:
            self.check()
            yield item

    def later(self, function: Callable[[], Result]) -> Callable[[], Result]:
        """Start a function on a spare thread, if there is one. Call the result for its value."""
        function = unrecorded(function)
        return function if self._pool is None else self._pool.submit(function).result


@contextmanager
def workers(n_jobs: int | None, *, blas: bool = True) -> Iterator[Workers]:
    """Threads for one call, with BLAS held to one. None outlives the call, so fork is safe.

    A short call that uses no ``blas`` may say so, as holding it takes a tenth of a millisecond.
    """
    count = count_workers(n_jobs)
    pool = ThreadPoolExecutor(count, "bayescore") if count > 1 else None
    team = Workers(count, pool)
    with _single_threaded_blas if blas else nullcontext():
        try:
            yield team
        finally:
            if pool is not None:
                team.ended = True
                pool.shutdown(cancel_futures=True)
