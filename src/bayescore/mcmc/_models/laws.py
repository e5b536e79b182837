"""What a distribution gives as formulas, and the distributions of real numbers."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

from bayescore.mcmc._arrays.algebra import Stack
from bayescore.mcmc._arrays.nodes import (
    ONE,
    ZERO,
    Node,
    Operand,
    argument,
    constant,
    each,
    log,
    minimum,
    random,
    substitute,
    take,
)
from bayescore.mcmc._models.supports import (
    HUGE,
    POSITIVE,
    REAL,
    TINY,
    Interval,
    Support,
)

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
HALF = constant(0.5)


class Form(NamedTuple):
    """The log density is a log u - b u ("gamma"), or a log u + b log(1 - u) ("beta"), plus terms
    in which only the nodes of a and b appear."""

    kind: str
    u: Node
    a: Node
    b: Node


class Quadratic(NamedTuple):
    """Given any auxiliary draws, the log density is quadratic in ``predictor``.

    Its gradient is ``force``, and its curvature -``weights``: a diagonal, or a matrix for each
    event. Apart from those draws, only ``given`` and the predictor enter.
    """

    predictor: Node
    force: Node
    weights: Node | Stack
    given: tuple[Node, ...]
    auxiliary: str = ""


def log_gamma(x: Operand) -> Node:
    return each("log_gamma", x)


def clipped(x: Node, low: float = TINY, high: float = HUGE) -> Node:
    return minimum(each("maximum", x, low), high)


def log_of_gamma_draw(alpha: Node, n: int) -> Node:
    """Half of the draws of a Gamma(0.001) round to zero, but not their logs."""
    return log(random("gamma", n, alpha + 1)) + log(1 - random("uniform", n)) / alpha


class Law(ABC):
    """The distribution of n independent events. A parameter out of its range is NaN."""

    title: ClassVar[str]
    n_axes: ClassVar[int] = 0  # of one event

    def __init__(self, n: int, *parameters: Any) -> None:
        self.n, self.parameters = n, parameters

    @property
    @abstractmethod
    def support(self) -> Support: ...

    @property
    def size(self) -> int:
        return self.n * self.support.width

    @property
    def nodes(self) -> list[Node]:
        nodes = [(p.table, p.which) if isinstance(p, Stack) else (p,) for p in self.parameters]
        return [node for some in nodes for node in some]

    @property
    def leaves(self) -> frozenset[Node]:
        return frozenset().union(*(node.leaves for node in self.nodes))

    def _with(self, n: int, change: Callable[[Any], Any]) -> Self:
        result = copy.copy(self)
        result.n, result.parameters = n, tuple(map(change, self.parameters))
        return result

    def rows(self, index: Any) -> Self:
        """The law of some of the events."""
        where = constant(index)
        return self._with(
            len(index), lambda p: p.rows(where) if isinstance(p, Stack) else take(p, where)
        )

    def given(self, values: dict[Node, Node]) -> Self:
        def change(p: Node | Stack) -> Node | Stack:
            if isinstance(p, Node):
                return substitute(p, values)
            return replace(p, table=substitute(p.table, values), which=substitute(p.which, values))

        return self._with(self.n, change)

    @abstractmethod
    def log_parts(self, x: Node) -> list[Node]:
        """Terms that add up to each event's log density, for x in the support."""

    @abstractmethod
    def draw(self) -> Node | None:
        """None if the law is improper."""

    def mean(self) -> Node | None:
        return None

    def typical(self) -> tuple[Node, Node]:
        """A central value, and how far a start may stray from it, in free coordinates.

        A vague prior's own draws would be wild starts.
        """
        return self.mean() or ZERO, ONE

    def log_normalizer(self) -> Node | None:
        """The log of the integral of the terms that hold x, for a family that is conjugate."""
        return None

    def forms(self, x: Node) -> list[Form]:
        return []

    def quadratic(self, x: Node) -> Quadratic | None:
        return None


class Normal(Law):
    """(mean, precision)"""

    title, support = "normal", REAL

    def _gap(self, x: Node) -> Node:
        return x - self.parameters[0]

    def log_parts(self, x: Node) -> list[Node]:
        gap, precision = self._gap(x), self.parameters[1]
        return [log(precision) * 0.5 - LOG_ROOT_TWO_PI, gap * gap * (precision * -0.5)]

    def _sd(self) -> Node:
        return self.parameters[1] ** -0.5

    def draw(self) -> Node:
        return self.parameters[0] + random("normal", self.n) * self._sd()

    def mean(self) -> Node:
        return self.parameters[0]

    def typical(self) -> tuple[Node, Node]:
        return self.parameters[0], minimum(self._sd(), 1.0)

    def forms(self, x: Node) -> list[Form]:
        return [Form("gamma", self.parameters[1], HALF, self._gap(x) ** 2 * 0.5)]

    def quadratic(self, x: Node) -> Quadratic | None:
        gap, precision = self._gap(x), self.parameters[1]
        return Quadratic(gap, gap * -precision, precision, (precision,))


class LogNormal(Normal):
    title, support = "log-normal", POSITIVE

    def _gap(self, x: Node) -> Node:
        return log(x) - self.parameters[0]

    def log_parts(self, x: Node) -> list[Node]:
        return [*super().log_parts(x), -log(x)]

    def draw(self) -> Node:
        return each("exp", super().draw())

    def mean(self) -> Node:
        return each("exp", self.parameters[0] + 0.5 / self.parameters[1])

    def typical(self) -> tuple[Node, Node]:
        return each("exp", self.parameters[0]), minimum(self._sd(), 1.0)


def _absolute(x: Node) -> Node:
    return each("maximum", x, -x)


class HalfNormal(Normal):
    """(0, precision)"""

    title, support = "half-normal", POSITIVE

    def log_parts(self, x: Node) -> list[Node]:
        return [*super().log_parts(x), constant(math.log(2))]

    def draw(self) -> Node:
        return _absolute(super().draw())

    def mean(self) -> Node:
        return self._sd() * math.sqrt(2 / math.pi)

    def typical(self) -> tuple[Node, Node]:
        return self.mean(), ONE


class StudentT(Law):
    """(df, mean, precision)"""

    title, support = "Student t", REAL

    def log_parts(self, x: Node) -> list[Node]:
        df, mean, precision = self.parameters
        return [
            log_gamma((df + 1) / 2) - log_gamma(df / 2) - log(df * math.pi) / 2,
            log(precision) / 2,
            each("log1p", (x - mean) ** 2 * (precision / df)) * ((df + 1) * -0.5),
        ]

    def draw(self) -> Node:
        df, mean, precision = self.parameters
        weights = clipped(random("gamma", self.n, df / 2)) * (2 * precision / df)
        return mean + random("normal", self.n) / weights**0.5

    def mean(self) -> Node:
        return each("where", each("less", 1, self.parameters[0]), self.parameters[1], math.nan)

    def typical(self) -> tuple[Node, Node]:
        return self.parameters[1], minimum(self.parameters[2] ** -0.5, 1.0)

    def quadratic(self, x: Node) -> Quadratic:
        df, mean, precision = self.parameters
        gap = x - mean
        weights = random("gamma", self.n, (df + 1) / 2) * 2 / (df / precision + gap * gap)
        return Quadratic(gap, -gap * weights, weights, (df, precision), "gamma")


class HalfCauchy(Law):
    """(scale)"""

    title, support = "half-Cauchy", POSITIVE

    def log_parts(self, x: Node) -> list[Node]:
        (scale,) = self.parameters
        return [math.log(2 / math.pi) - log(scale), -each("log1p", (x / scale) ** 2)]

    def draw(self) -> Node:
        return self.parameters[0] * _absolute(random("normal", self.n) / random("normal", self.n))

    def typical(self) -> tuple[Node, Node]:
        return self.parameters[0], ONE


class Gamma(Law):
    """(alpha, rate)"""

    title, support = "gamma", POSITIVE

    def log_parts(self, x: Node) -> list[Node]:
        alpha, rate = self.parameters
        return [-log_gamma(alpha), alpha * log(rate), each("weigh", alpha - 1, log(x)), x * -rate]

    def draw(self) -> Node:
        return clipped(random("gamma", self.n, self.parameters[0]) / self.parameters[1])

    def mean(self) -> Node:
        return self.parameters[0] / self.parameters[1]

    def typical(self) -> tuple[Node, Node]:
        return self.mean(), minimum(self.parameters[0] ** -0.5, 1.0)

    def log_normalizer(self) -> Node:
        return log_gamma(self.parameters[0]) - self.parameters[0] * log(self.parameters[1])

    def forms(self, x: Node) -> list[Form]:
        alpha, rate = self.parameters
        return [Form("gamma", x, alpha - 1, rate), Form("gamma", rate, alpha, x)]


class Exponential(Gamma):
    """(1, rate)"""

    title = "exponential"


class InverseGamma(Law):
    """(alpha, scale)"""

    title, support = "inverse gamma", POSITIVE

    def log_parts(self, x: Node) -> list[Node]:
        alpha, scale = self.parameters
        return [-log_gamma(alpha), alpha * log(scale), (-1 - alpha) * log(x), 1 / x * -scale]

    def draw(self) -> Node:
        return 1 / Gamma(self.n, *self.parameters).draw()

    def mean(self) -> Node:
        alpha, scale = self.parameters
        return each("where", each("less", 1, alpha), scale / (alpha - 1), math.nan)

    def typical(self) -> tuple[Node, Node]:
        alpha, scale = self.parameters
        return scale / alpha, minimum(alpha**-0.5, 1.0)

    def log_normalizer(self) -> Node:
        return Gamma(self.n, *self.parameters).log_normalizer()

    def forms(self, x: Node) -> list[Form]:
        alpha, scale = self.parameters
        return [Form("gamma", 1 / x, alpha + 1, scale), Form("gamma", scale, alpha, 1 / x)]


def complement(p: Node) -> Node:
    """1 - p, with its digits where p is near 1."""
    for link in ("logistic", "probit"):
        if u := argument(p, link):
            return each(link, -u)
    return 1 - p


class Beta(Law):
    """(alpha, beta)"""

    title, support = "beta", Interval(ZERO, ONE)

    def log_parts(self, x: Node) -> list[Node]:
        a, b = self.parameters
        return [
            -self.log_normalizer(),
            each("weigh", a - 1, log(x)),
            each("weigh", b - 1, log(complement(x))),
        ]

    def draw(self) -> Node:
        a, b = (log_of_gamma_draw(alpha, self.n) for alpha in self.parameters)
        return clipped(each("logistic", a - b), TINY, 1 - 2**-53)

    def mean(self) -> Node:
        return self.parameters[0] / (self.parameters[0] + self.parameters[1])

    def log_normalizer(self) -> Node:
        a, b = self.parameters
        return log_gamma(a) + log_gamma(b) - log_gamma(a + b)

    def forms(self, x: Node) -> list[Form]:
        return [Form("beta", x, self.parameters[0] - 1, self.parameters[1] - 1)]


class Uniform(Law):
    """(low, high)"""

    title = "uniform"

    @property
    def support(self) -> Interval:
        return Interval(*self.parameters)

    def log_parts(self, x: Node) -> list[Node]:
        low, high = self.parameters
        return [-log(high - low), log(1 - each("less", x, low)), log(1 - each("less", high, x))]

    def draw(self) -> Node:
        low, high = self.parameters
        width = each("where", each("less", low, high), high - low, math.nan)
        return low + width * random("uniform", self.n)

    def mean(self) -> Node:
        return (self.parameters[0] + self.parameters[1]) / 2

    def forms(self, x: Node) -> list[Form]:
        unit = self.parameters == (ZERO, ONE)
        return [Form("beta", x, ZERO, ZERO)] if unit else []


class Flat(Law):
    """(low, high), which are constants and may be infinite."""

    title = "flat"

    @property
    def support(self) -> Interval:
        low, high = (end if abs(end.value[0]) < math.inf else None for end in self.parameters)
        return Interval(low, high)

    def log_parts(self, x: Node) -> list[Node]:
        return []

    def draw(self) -> None:
        return None

    def typical(self) -> tuple[Node, Node]:
        return self.support.bound(ZERO, self.n)[0], ONE
