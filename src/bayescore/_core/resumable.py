"""A pass over blocks of rows as a step of a journal, which can stop and go on at any block."""

import math
from collections.abc import Callable
from typing import Any

from bayescore._core.checkpoint import Step
from bayescore._core.plain import digest

_CLUSTER_SECONDS = 30.0  # between the halts at which a cluster's total can be kept


class Pass:
    """Its functions are opaque, so it is checked by the statistics of its first block.

    Those follow from the parameters, and cost little. Any ``inputs`` are checked instead.
    """

    def __init__(
        self, step: Step, statistics: Callable, merge: Callable, items: list[slice], inputs: Any
    ) -> None:
        self._step, self._statistics, self._merge, self._items = step, statistics, merge, items
        self._check: str | None = None
        self._unchecked = step.wanted
        #: How many blocks are merged, and a tuple that holds their total if there are any.
        self._done = 0
        self._first: tuple = ()
        if inputs is not None and self._unchecked:
            self._note(inputs)

    def _note(self, value: Any) -> None:
        edges = [int(edge) for edge in (self._items[0].start, *(rows.stop for rows in self._items))]
        self._check, self._unchecked = digest((str(edges), value)), False

    def _block(self, rows: slice) -> Any:
        found = self._statistics(rows)
        if rows is self._items[0] and self._unchecked:
            self._note(found)  # before a merge changes it
        return found

    def _merged(self, total: Any, part: Any) -> Any:
        # The driver merges one block at a time, in order.
        total, self._done = self._merge(total, part), self._done + 1
        if self._done < len(self._items):
            self._step.advance(self._check, total, self._done)
        return total

    def _recall(self) -> tuple:
        """Take up what is recorded. Return the first block's statistics, if they were needed."""
        head = (self._block(self._items[0]),) if self._unchecked else ()
        if self._step.recorded and (found := self._step.recall(self._check)):
            self._done, self._first = found.n_blocks or len(self._items), (found.result,)
        return head

    def here(self, total: Callable[..., Any]) -> Any:
        """Run on threads, by ``Workers.total``."""
        if self._step.recorded and (head := self._recall()) and not self._done:
            self._done, self._first = 1, head
        elif self._done == len(self._items):
            return self._first[0]
        left, self._done = self._items[self._done :], self._done or 1
        result = total(self._block, self._merged, left, first=self._first)
        self._step.finish(self._check, result)
        return result

    def on(self, cluster: Any, stints: list[list[slice]]) -> Any:
        """Run on a cluster, in as few batches of stints as will lose little to a kill."""
        self._recall()
        if self._done == len(self._items):
            return self._first[0]
        usual, start = self._step.usual_seconds, self._items[self._done].start
        pace = math.inf if usual is None else usual / len(stints)
        left = [run for whole in stints if (run := [rows for rows in whole if rows.start >= start])]
        while left:
            count = max(int(_CLUSTER_SECONDS / max(pace, 1e-6)), 2 * cluster.n_threads, 1)
            batch, left, began = left[:count], left[count:], self._step.seconds
            self._first = (cluster.fold(self._statistics, self._merge, batch, self._first),)
            self._done += sum(map(len, batch))
            pace = (self._step.seconds - began) / len(batch)
            if left:
                self._step.advance(self._check, self._first[0], self._done)
        self._step.finish(self._check, self._first[0])
        return self._first[0]
