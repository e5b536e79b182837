"""A run's chains in a checkpoint file. See docs/mcmc.md."""

import threading
import time
from typing import Any

import numpy as np

from bayescore._core.checkpoint_file import Checkpoint
from bayescore._core.description import describe
from bayescore.mcmc._course import Batch, Course
from bayescore.mcmc._pace import Place

#: Of the records below, and of every chain's stages and state. Raise it if their meaning changes.
FORMAT_VERSION = 1

_GATHERING_SECONDS = 0.25  # that a commit waits for the other moving groups' places
_ROUNDING = 1e-11  # what another processor may change in a density, relative to its size


def _agree(now: list[np.ndarray], then: list[np.ndarray]) -> bool:
    def close(a: np.ndarray, b: np.ndarray) -> bool:
        slack = _ROUNDING * np.abs(b).max(where=np.isfinite(b), initial=1.0)
        return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=slack, equal_nan=True)

    return len(now) == len(then) and all(map(close, now, then))


class Logbook:
    """A run's records, under a prefix. Any thread may add to them.

    "run" has the format and what was sampled. Group k has "k/place", which is replaced; its draws
    from number i on in "k/draws/i", each written once; and "k/readings" of the density.
    With a prefix, the run is a step of a fit, whose data and options already vouch for it.
    """

    def __init__(self, file: Checkpoint, prefix: str, course: Course) -> None:
        self._file, self._prefix, self._course = file, prefix, course
        self._lock = threading.Lock()
        self._n_kept, self._n_entries = [0] * len(course.groups), [0] * len(course.groups)
        # The groups under way. While a commit is due, those that it waits for, and until when.
        self._moving: set[int] = set()
        self._awaited: set[int] = set()
        self._deadline: float | None = None

    def _get(self, name: str) -> Any:
        return self._file.get(self._prefix + name)

    def _put(self, name: str, value: Any) -> None:
        self._file.put(self._prefix + name, value)

    def _readings(self, spot: Any) -> list[np.ndarray]:
        course = self._course
        with np.errstate(all="ignore"):
            return course.kernel.readings(course.sampled, course.options, spot)

    def _other(self, what: str) -> ValueError:
        return self._file.refusal(
            f"it was made with {what}", "Delete it to start again, or name another"
        )

    def restore(self, run: dict[str, Any], places: list[Place], outputs: list[Batch]) -> None:
        """Fill in the places and draws that the file has, if they are this run's."""
        course = self._course
        form = [*course.sampled.layout[:2], run["vectorized"], run.get("exact_gradient")]
        checked = isinstance(course.starts, np.ndarray) and not self._prefix
        now: dict[str, Any] = {
            "format": FORMAT_VERSION,
            "form": describe(form),
            "starts": [course.starts] if checked else [],
        }
        if (then := self._get("run")) is None:
            self._put("run", now)
            return
        if then["format"] > FORMAT_VERSION:
            reason = f"its chains have format {then['format']}, from a later release"
            raise self._file.refusal(reason, "Upgrade bayescore")
        if then["form"] != now["form"]:
            raise self._other("a log density with other names, bounds or gradient")
        for number in range(len(places)):
            spot, values = self._get(f"{number}/readings") or (None, [])
            if spot is not None and not _agree(self._readings(spot), values):
                raise self._other(
                    "another log density, data or function, whose values differ at points that "
                    "the chains visited"
                )
        if not _agree(now["starts"], then["starts"]):
            raise self._other("other starting points")
        for number, output in enumerate(outputs):
            places[number] = self._get(f"{number}/place") or places[number]
            self._read_draws(number, places[number]["n_draws"], *output)

    def _read_draws(self, number: int, stop: int, draws: np.ndarray, stats: dict) -> None:
        while (first := self._n_kept[number]) < stop:
            if (batch := self._get(f"{number}/draws/{first}")) is None or not batch[0].size:
                raise self._file.refusal(f"it is damaged, and lacks draw {first} of chain {number}")
            self._n_kept[number] += batch[0].shape[1]
            rows = np.s_[:, first : self._n_kept[number]]
            draws[rows] = batch[0]
            for name, values in stats.items():
                values[rows] = batch[1][name]

    def _gathering(self) -> float | None:
        """The time by which a commit that is due must be made."""
        if self._deadline is None and self._file.due():
            self._awaited, self._deadline = set(self._moving), time.monotonic() + _GATHERING_SECONDS
        return self._deadline

    def wants(self, number: int) -> bool:
        """Whether a commit is waiting for this group's place."""
        with self._lock:
            self._moving.add(number)
            deadline = self._gathering()
            return deadline is not None and (number in self._awaited or time.monotonic() > deadline)

    def enter(self, number: int, place: Place, output: Batch) -> None:
        """Add a group's place, and its new draws. They reach the disk with the next commit."""
        first, stop = self._n_kept[number], place["n_draws"]
        self._n_entries[number] = count = self._n_entries[number] + 1
        readings = None
        # Ever more seldom, as one value of a density can cost as much as a step.
        if not self._prefix and (count.bit_count() == 1 or stop == self._course.n_draws):
            spot = self._course.kernel.spot(place["state"])
            readings = None if spot is None else (spot, self._readings(spot))
        with self._lock:
            if readings:
                self._put(f"{number}/readings", readings)
            if stop > first:
                stats = {name: values[:, first:stop] for name, values in output[1].items()}
                self._put(f"{number}/draws/{first}", (output[0][:, first:stop], stats))
            self._put(
                f"{number}/place", place
            )  # last, so that Ctrl-C leaves none without its draws
            self._n_kept[number] = stop
            deadline = self._gathering()
            self._awaited.discard(number)
            if stop == self._course.n_draws:
                self._moving.discard(number)
            if deadline is not None and (not self._awaited or time.monotonic() > deadline):
                self._file.commit()
                self._deadline = None
