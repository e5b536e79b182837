"""Running chains to their end: on threads or a cluster, with progress and a checkpoint."""

import copy
import math
import threading
from concurrent.futures import CancelledError
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from bayescore._core.checkpoint import aside
from bayescore._core.cluster import current_cluster, using
from bayescore._core.memory import require_memory
from bayescore._core.progress import Progress
from bayescore._core.workers import workers
from bayescore.mcmc._chains import Chain, Sampled
from bayescore.mcmc._checkpoints import Job
from bayescore.mcmc._course import Batch, Course
from bayescore.mcmc._logbook import Logbook
from bayescore.mcmc._names import Arrays
from bayescore.mcmc._pace import Pace, Place, first_place
from bayescore.mcmc._trace import Trace

if TYPE_CHECKING:
    from bayescore._core.dask_cluster import Cluster


def _part(batch: Batch, where: Any) -> Batch:
    return batch[0][where], {name: values[where] for name, values in batch[1].items()}


def _fill(room: Batch, draws: np.ndarray, stats: Arrays) -> None:
    room[0][...] = draws
    for name, values in room[1].items():
        values[...] = stats[name]


class _Run:
    """Brings each group's place to the end of the course, and fills its output."""

    def __init__(
        self,
        course: Course,
        places: list[Place],
        outputs: list[Batch],
        book: Logbook | None,
        progress: Progress,
    ) -> None:
        self._course, self._places, self._outputs = course, places, outputs
        self._book, self._progress, self._stopped = book, progress, threading.Event()
        progress.advance(sum(place["n_steps"] for place in places))

    def _travel(self, number: int) -> None:
        place, output, book = self._places[number], self._outputs[number], self._book

        def room(first: int, stop: int) -> Batch:
            return _part(output, np.s_[:, first:stop])

        def rest(mover: Chain) -> None:
            if book and book.wants(number):
                mover.save()
                book.enter(number, place, output)

        try:
            pace = Pace(self._progress, self._stopped, len(output[0]), place)
            self._course.travel(number, place, pace, room, rest if book else None)
            if book:
                book.enter(number, place, output)
        except BaseException as error:
            if not (isinstance(error, CancelledError) and self._stopped.is_set()):
                self._stopped.set()
                raise

    def on_threads(self, count: int) -> None:
        going = [k for k, at in enumerate(self._places) if at["n_draws"] < self._course.n_draws]
        if not going:
            return
        with workers(count) as pool:
            try:
                pool.total(self._travel, lambda *_: None, going, backlog=len(going))
            finally:
                self._stopped.set()

    def on_cluster(self, cluster: "Cluster") -> None:
        for number, place, batches in self._course.spread(self._places, cluster):
            before, output = self._places[number], self._outputs[number]
            first = before["n_draws"]
            for draws, stats in batches:
                _fill(_part(output, np.s_[:, first : first + draws.shape[1]]), draws, stats)
                first += draws.shape[1]
            self._places[number] = place
            self._progress.advance(place["n_steps"] - before["n_steps"])
            if self._book and (self._book.wants(number) or first == self._course.n_draws):
                self._book.enter(number, place, output)


def run_chains(
    kernel: type[Chain],
    sampled: Sampled,
    run: dict[str, Any],
    job: Job,
    *,
    n_draws: int,
    n_jobs: int | None,
    verbose: bool,
    starts: Any = None,
    n_warmup: int = 0,
    earlier: Trace | None = None,
    extras: dict[str, Any] | None = None,
) -> Trace:
    """Begin at ``starts``, or go on from ``earlier``. ``extras`` are options never saved.

    Where ``job`` has no checkpoint or no client, those of an enclosing ``batch.fit`` are used.
    """
    run, n_threads = copy.deepcopy(run), sampled.threads(n_jobs)
    ends = [0, *accumulate(len(state["generators"]) for state in run["states"])]
    groups, options = [slice(*pair) for pair in pairwise(ends)], run["options"] | (extras or {})
    course = Course(kernel, sampled, options, groups, starts, n_warmup, n_draws, run["thin"])
    n_before = 0 if earlier is None else earlier.draws.shape[1]
    width = sum(math.prod(each) for each, _ in kernel.records(options).values())
    width += sampled.layout.limits.shape[1]
    remedy = "Lower n_draws, and raise thin."
    remedy += " Or name fewer variables in keep=." if "keep" in options else ""
    require_memory(ends[-1] * (n_before + n_draws) * width, f"{n_draws:,} draws", remedy)
    whole = course.room(ends[-1], n_before + n_draws)
    if earlier is not None:
        _fill(_part(whole, np.s_[:, :n_before]), earlier.draws, earlier.stats)
    outputs = [_part(whole, np.s_[chains, n_before:]) for chains in groups]
    places = [first_place(state, starts is not None) for state in run["states"]]
    n_steps = ends[-1] * (kernel.first_steps + n_warmup + n_draws * run["thin"])
    with aside() as enclosing, using(job.client), workers(1):
        book = None
        if where := (job.file, "") if job.file else enclosing:
            book = Logbook(*where, course)
            book.restore(run, places, outputs)
        if any(place["n_draws"] < n_draws for place in places):
            kernel.prepare(sampled, options)
        with Progress(verbose, n_steps) as progress:
            going = _Run(course, places, outputs, book, progress)
            if cluster := current_cluster():
                going.on_cluster(cluster)
            else:
                going.on_threads(n_threads)
    run["states"] = [place["state"] for place in places]
    infos = [
        kernel.finish(options, state, stats)
        for state, (_, stats) in zip(run["states"], outputs, strict=True)
    ]
    trace = Trace(whole[0], sampled.layout.shapes)
    _, trace._limits, trace._may_rest = sampled.layout
    trace.stats, trace._run = whole[1], run
    trace._vectorized, trace._prior_share = (
        run["vectorized"],
        options.get("prior_share", (0.0, 0.0)),
    )
    trace.info = {name: np.concatenate([info[name] for info in infos]) for name in infos[0]}
    return trace
