"""A job's checkpoint: named values in a file that belongs to that job alone."""

import math
import secrets
import time
import warnings
from collections.abc import Collection, Mapping
from typing import Any, Self

from bayescore._core.description import describe
from bayescore._core.files import FilePath
from bayescore._core.records import Records, pack, unpack

LEAST_WAIT = 0.5  # seconds from one commit to the next
_WORK_TO_WRITING = 50
_MOST_WAITING = 2**24  # bytes


class Checkpoint:
    """Opens or starts the checkpoint of a job, and refuses any other file. For one thread.

    ``job`` names everything that decides the result: data and options. Those in ``defaults`` are
    at their default, so a checkpoint from a release without them still matches. Changes reach the
    disk together at a ``commit``, and when the ``with`` block ends, even by an error.
    A new job that meets bad input before its first commit leaves no file.
    """

    #: Random at first, and the same at every resumption: for ``random_state=None``.
    seed: int

    def __init__(
        self, path: FilePath, job: Mapping[str, Any], *, defaults: Collection[str] = ()
    ) -> None:
        self.path, self._records = path, Records(path)
        self._changes: dict[str, bytes] = {}
        self._spent, self._failures = 0.0, 0
        self._new = not self._records.places  # until its first commit
        try:
            described = {name: describe(value) for name, value in job.items()}
            if not self._new:
                self._check(described, defaults)
            else:
                self.seed = secrets.randbits(32)
                start = {"job": described, "defaults": sorted(defaults), "seed": self.seed}
                self._records.commit({"job": pack(start)})
        except BaseException:
            if self._new:
                self._records.remove()
            self._records.close()
            raise
        self._next = time.monotonic() + LEAST_WAIT

    def _check(self, job: dict[str, str], defaults: Collection[str]) -> None:
        match self.get("job"):
            case {"job": dict(earlier), "defaults": list(unset), "seed": int(seed)}:
                self.seed = seed
            case _:
                raise self._records.refusal("it is damaged, and does not say what its job is")
        for name in {**job, **earlier}:
            if (name not in earlier and name in defaults) or (name not in job and name in unset):
                continue
            if name in unset and name in defaults and job[name] == describe("auto"):
                continue
            if (then := earlier.get(name, "not given")) != (now := job.get(name, "not given")):
                raise self._records.refusal(
                    f"it was made with other data or options ({name} was {then}, and is now {now})",
                    "Delete it to start again, or name another",
                )

    def refusal(self, *reason_and_remedy: str) -> ValueError:
        """The error for a file that this job cannot use."""
        return self._records.refusal(*reason_and_remedy)

    def names(self) -> list[str]:
        """The names of the values, but for the job's description."""
        every = {**self._records.places, **self._changes}
        return [name for name, held in every.items() if held and name != "job"]

    def __contains__(self, name: str) -> bool:
        return bool(self._changes.get(name, self._records.places.get(name)))

    def get(self, name: str) -> Any:
        """A fresh copy of the value that was last put under this name, or None."""
        if name not in self:
            return None
        try:
            return unpack(self._changes.get(name) or self._records.read(name))
        except (ValueError, TypeError, LookupError, RuntimeError, EOFError) as error:
            raise self._records.refusal(f"its record {name!r} cannot be read ({error})") from None

    def put(self, name: str, value: Any) -> int:
        """Copy anything that a model file can hold, and return its size in bytes."""
        began = time.monotonic()
        self._changes[name] = packed = pack(value)
        self._spent += time.monotonic() - began
        return len(packed)

    def drop(self, name: str) -> None:
        """Forget a value, if there is one."""
        if name in self._records.places:
            self._changes[name] = b""
        else:
            self._changes.pop(name, None)

    def size(self, name: str) -> int:
        """The bytes that a value takes."""
        return len(self._changes[name]) if name in self._changes else self._records.places[name][1]

    def due(self, since: float = -math.inf) -> bool:
        """Whether a commit now keeps writing to 2% of the time, and is not just after ``since``."""
        return time.monotonic() >= max(self._next, since + LEAST_WAIT)

    @property
    def overdue(self) -> bool:
        """Whether so much waits for room on the disk that no more should be put."""
        return bool(self._failures) and sum(map(len, self._changes.values())) > _MOST_WAITING

    def commit(self, *, compact: bool = False) -> None:
        """Write the changes. On a full disk, warn once and keep them for the next commit."""
        began = time.monotonic()
        try:
            if self._changes:
                (self._records.rewrite if compact else self._records.commit)(self._changes)
            self._changes, self._failures, self._new = {}, 0, self._new and not self._changes
        except OSError as error:
            self._failures += 1
            if self._failures == 1:
                warnings.warn(
                    f"Cannot update the checkpoint {self.path}: {error.strerror}. "
                    "The job goes on, and the file keeps its earlier progress.",
                    RuntimeWarning,
                    stacklevel=2,
                )
        now = time.monotonic()
        wait = _WORK_TO_WRITING * (self._spent + now - began) if LEAST_WAIT else 0.0
        self._next, self._spent = now + max(LEAST_WAIT, wait), 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        try:
            if self._new and kind and issubclass(kind, ValueError | TypeError | MemoryError):
                # Bad input must not leave a checkpoint that refuses the corrected job.
                self._records.remove()
            else:
                self.commit()
        finally:
            self._records.close()
