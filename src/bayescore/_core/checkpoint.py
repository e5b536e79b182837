"""The journal of a fit: the results of its costly steps, which a resumed fit replays.

A fit is deterministic, so a step is known by its kind and its number among those of that kind. Each
record holds a check, a digest of what went into the step, and the first that fails ends the replay.
See docs/checkpoints.md.
"""

import hashlib
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from bayescore._core.plain import digest, flatten, rebuild

if TYPE_CHECKING:
    from bayescore._core.checkpoint_file import Checkpoint

Result = TypeVar("Result")

# Any step is kept until this is used up. After that, only one that took long for its size.
_ALLOWANCE_BYTES = 2**21
_LEAST_CHARGE_BYTES = 2**12
_LEAST_SECONDS = 0.01
_BYTES_A_SECOND = 2**21
_PREFIX = "step "


class Recalled(NamedTuple):
    """``n_blocks`` is None if the step was finished, and otherwise says how far a pass had come."""

    result: Any
    n_blocks: int | None


class Journal:
    """``build`` names the code and processor: a kind of step from another is first tried again."""

    def __init__(self, file: "Checkpoint", build: str) -> None:
        self.file, self._build = file, build
        self._allowance = _ALLOWANCE_BYTES
        self._counts: Counter[str] = Counter()
        self._proven: set[tuple[str, str]] = set()
        self._sizes: dict[str, int] = {}
        #: How long the last step of each kind took.
        self.seconds: dict[str, float] = {}

    def next_step(self, kind: str) -> "Step":
        kind = _PREFIX + hashlib.sha256(kind.encode()).hexdigest()[:12]
        self._counts[kind] += 1
        return Step(self, self._counts[kind], kind)

    def worth_keeping(self, kind: str) -> bool:
        size = self._sizes.get(kind, 0)
        costly = self.seconds.get(kind, float("inf")) >= _LEAST_SECONDS + size / _BYTES_A_SECOND
        return (costly or size < self._allowance) and not self.file.overdue

    def forget(self, present: str | None = None) -> None:
        """Drop every record, or those of the ``present`` step and of all that are still to come."""
        for name in self.file.names():
            step = name.partition("/")[0]
            kind, _, number = step.rpartition(" ")
            past = number.isdecimal() and int(number) <= self._counts[kind]
            if name.startswith(_PREFIX) and (present in (None, step) or not past):
                self.file.drop(name)


class Step:
    """One step's place in a journal."""

    def __init__(self, journal: Journal, number: int, kind: str) -> None:
        self._journal, self._kind = journal, kind
        self._name, self._began = f"{kind} {number}", time.monotonic()
        self._foreign: tuple[str, str | None] | None = None
        self.recorded = self._name in journal.file

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def _diverge(self) -> None:
        self._journal.forget(self._name)
        warnings.warn(
            f"From step {self._journal._counts.total()} on, the checkpoint "
            f"{self._journal.file.path} does not match this run, as on another processor or "
            "release. Those steps are computed again.",
            RuntimeWarning,
            stacklevel=2,
        )

    def recall(self, check: str | None) -> Recalled | None:
        """What an earlier run found, if it was this very step."""
        journal = self._journal
        record = journal.file.get(self._name)
        try:
            build, n_blocks = str(record["build"]), record["blocks"]
            found = Recalled(rebuild(record["result"]), n_blocks)
            same = record["check"] == check and isinstance(n_blocks, int | None)
        except (LookupError, TypeError, ValueError):
            same = False
        if not same:
            self._diverge()
            return None
        if build == journal._build or (build, self._kind) in journal._proven:
            journal._allowance -= max(journal.file.size(self._name), _LEAST_CHARGE_BYTES)
            return found
        if n_blocks is None:
            self._foreign = build, digest(found.result)
        return None

    def _put(self, check: str | None, result: Any, n_blocks: int | None) -> int | None:
        journal = self._journal
        try:
            record = {"check": check, "build": journal._build, "blocks": n_blocks}
            return journal.file.put(self._name, {**record, "result": flatten(result)})
        except TypeError:
            return None

    def advance(self, check: str | None, total: Any, n_blocks: int) -> None:
        """Keep the total of a pass's first blocks, if it is time to."""
        file = self._journal.file
        if check and file.due(since=self._began):
            self._put(check, total, n_blocks)
            file.commit()

    def finish(self, check: str | None, result: Any) -> None:
        journal, kind = self._journal, self._kind
        journal.seconds[kind] = self.seconds
        if self._foreign and self._foreign[1] == digest(result):
            journal._proven.add((self._foreign[0], kind))
        elif self._foreign:
            self._diverge()
        size = None
        if check and journal.worth_keeping(kind) and (size := self._put(check, result, None)):
            journal._sizes[kind] = size = max(size, _LEAST_CHARGE_BYTES)
        if size and journal.worth_keeping(kind):
            journal._allowance -= size
        else:
            journal.file.drop(self._name)
        if journal.file.due():
            journal.file.commit()

    def reserve(self) -> str:
        """A prefix for names, under which is nothing but what this very step put there."""
        journal = self._journal
        mark = {"check": journal._build}
        if journal.file.get(self._name) != mark:
            if self.recorded:
                self._diverge()
            journal.file.put(self._name, mark)
        return f"{self._name}/"

    @property
    def wanted(self) -> bool:
        """Whether to spend time on a check."""
        return self.recorded or self._journal.worth_keeping(self._kind)

    @property
    def usual_seconds(self) -> float | None:
        return self._journal.seconds.get(self._kind)


class _Current(threading.local):
    journal: Journal | None = None


_current = _Current()


@contextmanager
def recording(journal: Journal | None) -> Iterator[None]:
    """Make this thread's steps go through a journal, or through none."""
    before, _current.journal = _current.journal, journal
    try:
        yield
    finally:
        _current.journal = before


def checkpointing() -> bool:
    """Whether this thread's steps are being recorded."""
    return _current.journal is not None


def next_step(kind: str) -> Step | None:
    """A place for a step, if there is a journal. Steps of one kind cost about the same."""
    return None if _current.journal is None else _current.journal.next_step(kind)


@contextmanager
def aside() -> Iterator[tuple["Checkpoint", str] | None]:
    """For a step that keeps its own state, as chains do: the file, and a prefix for its names.

    Nothing checks that state, so it is dropped if the build has changed.
    """
    if (journal := _current.journal) is None:
        yield None
        return
    prefix = journal.next_step("aside").reserve()
    with recording(None):
        yield journal.file, prefix


def unrecorded(function: Callable[..., Result]) -> Callable[..., Result]:
    """For work that may run on any thread: its steps must not count when it runs on this one."""
    if _current.journal is None:
        return function

    def run(*arguments: Any) -> Result:
        with recording(None):
            return function(*arguments)

    return run


def kind_of(function: Callable) -> str:
    """What the closures and partial applications of one function share."""
    function = getattr(function, "func", function)
    return getattr(function, "__qualname__", type(function).__qualname__)


def replayed(compute: Callable[[], Result], inputs: Any, kind: object = None) -> Result:
    """``compute()``, or its recorded result. Steps within it are not recorded.

    It must have no other effect. ``inputs`` are all that decides it, but for the job's data and
    options. Both they and the result are plain data: see ``plain.flatten``.
    """
    step = next_step(f"{kind_of(compute)} {kind}")
    if step is None:
        return compute()
    check = digest(inputs) if step.wanted else None
    if step.recorded and (found := step.recall(check)):
        return found.result
    with recording(None):
        result = compute()
    step.finish(check, result)
    return result
