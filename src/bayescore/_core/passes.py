"""One pass over blocks of rows: on threads or a cluster, and with or without a checkpoint.

Each stint's blocks are merged in order, and then the stints. So all four give the same bits.
"""

import math
from collections.abc import Callable
from typing import Any

from bayescore._core.checkpoint import Step
from bayescore._core.plain import digest

_CLUSTER_SECONDS = 30.0  # between the halts at which a cluster's total can be kept

#: The totals of the finished stints and of the present one. Each is in a tuple, or absent.
Progress = tuple[tuple, tuple]


class Pass:
    """``step`` is the pass's place in a journal, if it has one.

    The functions are opaque, so a record is checked by the statistics of the first block. Those
    follow from the parameters, and cost little. Any ``inputs`` are checked instead.
    """

    def __init__(
        self,
        statistics: Callable,
        merge: Callable,
        stints: list[list[slice]],
        step: Step | None,
        inputs: Any,
    ) -> None:
        self._statistics, self._merge, self._stints, self._step = statistics, merge, stints, step
        self._blocks = [rows for stint in stints for rows in stint]
        self._closing = [rows is stint[-1] for stint in stints for rows in stint]
        self._n_merged = 0
        self._check: str | None = None
        self._unchecked = step is not None and step.wanted
        if inputs is not None and self._unchecked:
            self._note(inputs)

    def _note(self, value: Any) -> None:
        layout = [(int(stint[0].start), int(stint[-1].stop), len(stint)) for stint in self._stints]
        self._check, self._unchecked = digest((str(layout), value)), False

    def _block(self, rows: slice) -> Any:
        found = self._statistics(rows)
        if self._unchecked and rows is self._blocks[0]:
            self._note(found)  # before a merge changes it
        return found

    def _onto(self, total: tuple, part: Any) -> tuple:
        return (self._merge(*total, part) if total else part,)

    def _merged(self, progress: Progress, part: Any) -> Progress:
        """The driver calls this for one block at a time, in order."""
        finished, present = progress[0], self._onto(progress[1], part)
        if self._closing[self._n_merged]:
            finished, present = self._onto(finished, *present), ()
        self._advance((finished, present), 1)
        return finished, present

    def _advance(self, progress: Progress, n_blocks: int) -> None:
        self._n_merged += n_blocks
        if self._step is None:
            return
        if self._n_merged < len(self._blocks):
            self._step.advance(self._check, progress, self._n_merged)
        else:
            self._step.finish(self._check, *progress[0])

    def _recall(self) -> Progress:
        """As far as an earlier run came, or else as far as the check took this one."""
        head = (self._block(self._blocks[0]),) if self._unchecked else ()
        if self._step and self._step.recorded and (found := self._step.recall(self._check)):
            self._n_merged = found.n_blocks or len(self._blocks)
            return found.result if found.n_blocks else ((found.result,), ())
        return self._merged(((), ()), *head) if head else ((), ())

    def here(self, total: Callable[..., Progress]) -> Any:
        """Run on threads, by ``Workers.total``."""
        progress = self._recall() if self._step and self._step.recorded else ((), ())
        left = self._blocks[self._n_merged :]
        return total(self._block, self._merged, left, first=(progress,))[0][0]

    def on(self, cluster: Any) -> Any:
        """Run on a cluster, in as few batches of stints as will lose little to a kill."""
        if (step := self._step) is None:
            return cluster.fold(self._statistics, self._merge, self._stints, ())
        finished = self._recall()[0]
        # A stint that was begun is begun again.
        n_finished = sum(self._closing[: self._n_merged])
        left, self._n_merged = self._stints[n_finished:], sum(map(len, self._stints[:n_finished]))
        pace = (step.usual_seconds or math.inf) / len(self._stints)
        while left:
            count = max(int(_CLUSTER_SECONDS / max(pace, 1e-6)), 2 * cluster.n_threads, 1)
            batch, left, began = left[:count], left[count:], step.seconds
            finished = (cluster.fold(self._statistics, self._merge, batch, finished),)
            pace = (step.seconds - began) / len(batch)
            self._advance((finished, ()), sum(map(len, batch)))
        return finished[0]
