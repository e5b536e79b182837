"""Where a variable lives, and free coordinates that cover that set."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from bayescore.mcmc._arrays.algebra import Squares, column, join, repeat, softmax
from bayescore.mcmc._arrays.nodes import ONE, Node, Span, constant, each, log, random, take
from bayescore.mcmc._arrays.spans import span

TINY, HUGE = 1e-200, 1e200  # a positive value keeps to these, so that its reciprocal is finite
Parts = list[tuple[Node, int]]  # terms of a log density, each with its number of elements


def within(low: Node | float, x: Node, high: Node | float) -> Node:
    return each("less", low, x) * each("less", x, high)


class Support(ABC):
    """The set for each of n events of ``width`` elements, which take ``free_width`` coordinates."""

    width = free_width = 1

    @property
    @abstractmethod
    def span(self) -> Span: ...

    @abstractmethod
    def free(self, x: Node, n: int) -> Node: ...

    @abstractmethod
    def bound(self, u: Node, n: int) -> tuple[Node, Parts]:
        """The values at coordinates u, and the log Jacobian, which is -inf if they round to an
        edge."""


@dataclass(frozen=True)
class Interval(Support):
    low: Node | None = None
    high: Node | None = None
    width: int = 1
    free_width: int = 1

    @property
    def span(self) -> Span:
        low = span(self.low)[0] if self.low else -math.inf
        return low, span(self.high)[1] if self.high else math.inf, False

    def free(self, x: Node, n: int) -> Node:
        if self.low and self.high:
            return log(x - self.low) - log(self.high - x)
        return log(x - self.low) if self.low else log(self.high - x) if self.high else x

    def bound(self, u: Node, n: int) -> tuple[Node, Parts]:
        low, high = self.low, self.high
        if low and high:
            x = low + (high - low) * each("logistic", u)
            slope = log(high - low) - each("softplus", u) - each("softplus", -u)
        elif low:
            x, slope = low + each("exp", u), u
        elif high:
            x, slope = high - each("exp", u), u
        else:
            return u, []
        inside = within(math.log(TINY), u, math.log(HUGE))
        inside *= within(low or -math.inf, x, high or math.inf)
        return x, [(slope + log(inside), n)]


@dataclass(frozen=True)
class Counts(Support):
    """0, 1, ... ``most``. A count's coordinate is uniform between it and the next."""

    most: float = math.inf

    @property
    def span(self) -> Span:
        return 0.0, self.most, True

    def free(self, x: Node, n: int) -> Node:
        return x + random("uniform", n) * (1 - 1e-12)

    def bound(self, u: Node, n: int) -> tuple[Node, Parts]:
        x = each("floor", u)
        return x, [(log(within(-1, x, self.most + 1)), n)]


class Simplex(Support):
    """The coordinates are the logs of the ratios to the last element."""

    def __init__(self, k: int) -> None:
        self.width, self.free_width = k, k - 1

    @property
    def span(self) -> Span:
        return 0.0, 1.0, False

    def free(self, x: Node, n: int) -> Node:
        k, logs = self.width, log(x)
        others = take(logs, np.arange(n * k).reshape(n, k)[:, :-1])
        return others - repeat(column(logs, n, k, k - 1), n, k - 1)

    def bound(self, u: Node, n: int) -> tuple[Node, Parts]:
        k, size = self.width, n * self.free_width
        cells = np.column_stack([np.arange(size).reshape(n, -1), np.full(n, size)])
        x = softmax(take(join([(u, size), (0.0, 1)]), cells), n, k)
        return x, [(log(x) + log(each("less", TINY, x)), n * k)]


class Definite(Support):
    """The coordinates are the Cholesky factor by rows, with the log of each diagonal element, and
    the others divided by that of their row, so that they have no units."""

    def __init__(self, k: int) -> None:
        self.k, self.width, self.free_width = k, k * k, k * (k + 1) // 2
        self._rows, self._columns = np.tril_indices(k)

    @property
    def span(self) -> Span:
        return -math.inf, math.inf, False

    def free(self, x: Node, n: int) -> Node:
        root, rows = Squares(x, n, self.k).cholesky(), self._rows
        own, pivots = (take(root.node, root.cells[:, rows, j]) for j in (self._columns, rows))
        return each("where", np.tile(rows == self._columns, n), log(pivots), own / pivots)

    def bound(self, u: Node, n: int) -> tuple[Node, Parts]:
        k, cells = self.k, np.zeros((n, self.k, self.k))
        cells[:, self._rows, self._columns] = np.arange(n * self.free_width).reshape(n, -1)
        logs = take(u, cells.diagonal(axis1=1, axis2=2))
        ratios = each("where", np.tile(np.eye(k).ravel(), n), ONE, take(u, cells))
        root = Squares(ratios * repeat(each("exp", logs), n * k, k), n, k).masked(np.tri(k))
        inside = log(within(math.log(TINY) / 2, logs, math.log(HUGE) / 2))
        return (root @ root.T).node, [(logs * (k + 1) + math.log(2) + inside, n * k)]


REAL, POSITIVE = Interval(), Interval(constant(0.0))
