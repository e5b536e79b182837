"""The checks on a variable as it is declared. Every message has its name."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayescore._core.memory import require_memory
from bayescore._core.validation import as_floats, check_count
from bayescore.mcmc._arrays.algebra import Stack
from bayescore.mcmc._arrays.nodes import Node, each
from bayescore.mcmc._arrays.spans import span
from bayescore.mcmc._models.expression import Expression, as_expression, elementwise, is_symmetric
from bayescore.mcmc._models.network import Factor
from bayescore.mcmc._models.supports import Counts, Definite, Simplex, Support
from bayescore.mcmc._names import Shape


class Range(NamedTuple):
    words: str
    low: float = -math.inf
    high: float = math.inf
    closed: bool = False
    whole: bool = False

    def holds(self, x: np.ndarray) -> np.ndarray:
        inside = (self.low < x) & (x < self.high)
        if self.closed:
            inside |= ((x == self.low) | (x == self.high)) & np.isfinite(x)
        return inside & (x == np.floor(x)) if self.whole else inside

    def guarded(self, x: Node) -> Node:
        """NaN outside the range, which gives those values a density of zero."""
        outside = each("less", x, self.low) + each("less", self.high, x)
        return each("where", outside, math.nan, x)


FINITE, POSITIVE = Range("finite"), Range("positive", 0)
NON_NEGATIVE = Range("at least 0", 0, closed=True)
PROBABILITY = Range("between 0 and 1", 0, 1, closed=True)
COUNT = Range("a whole number, at least 0", 0, closed=True, whole=True)


def _at(flat: int, shape: Shape) -> str:
    return f" at {list(map(int, np.unravel_index(flat, shape)))}" if shape else ""


def _refuse(what: str, must: str, values: np.ndarray, good: np.ndarray) -> None:
    if not good.all():
        first = int(np.argmin(good))
        raise ValueError(f"{what} must {must}; got {values.flat[first]}{_at(first, values.shape)}.")


def _check_rows(what: str, support: Support, values: np.ndarray, gaps: bool) -> None:
    """That each row sums to one, or each matrix is symmetric and positive definite."""
    n_axes = 1 if isinstance(support, Simplex) else 2
    rows = values.reshape(-1, *values.shape[-n_axes:]) if values.ndim > n_axes else values[None]
    axes = tuple(range(1, rows.ndim))
    absent = np.isnan(rows).all(axis=axes) & gaps
    if isinstance(support, Simplex):
        good, must = np.abs(rows.sum(axis=1) - 1) <= 1e-6, "sum to 1 along its last axis"
    else:
        with np.errstate(all="ignore"):
            sds = np.sqrt(rows.diagonal(axis1=1, axis2=2))
            scaled = np.nan_to_num(rows / sds[:, :, None] / sds[:, None], posinf=0, neginf=0)
        good = (np.abs(scaled - scaled.swapaxes(1, 2)) <= 1e-6).all(axis=axes)
        good &= (np.linalg.eigvalsh(scaled)[:, 0] > 0) & np.isfinite(rows).all(axis=axes)
        must = "be symmetric and positive definite"
    if not (good := good | absent).all():
        where = _at(int(np.argmin(good)), values.shape[:-n_axes])
        raise ValueError(f"{what} must {must}; it does not{where}.")


def check_support(
    what: str, values: np.ndarray, support: Support, *, closed: bool = False, gaps: bool = False
) -> None:
    low, high, whole = support.span
    if isinstance(support, Counts):
        words = f"a whole number from 0 to {high:g}" if high < math.inf else COUNT.words
    elif high < math.inf:
        words = f"{'' if closed else 'strictly '}between {low:g} and {high:g}"
    else:
        words = f"{'at least' if closed else 'above'} {low:g}" if low > -math.inf else "finite"
    good = Range(words, low, high, closed or whole, whole).holds(values)
    _refuse(what, f"be {words}", values, good | (np.isnan(values) & gaps))
    if isinstance(support, Simplex | Definite):
        side = (support.width,) if isinstance(support, Simplex) else (support.k, support.k)
        _check_rows(
            what,
            support,
            values.reshape(-1, *side) if values.shape[-len(side) :] != side else values,
            gaps,
        )


def as_value(what: str, value: Any, factor: Factor) -> np.ndarray:
    """A value that the user gives for an unknown."""
    array = as_floats(what, value)
    try:
        array = np.broadcast_to(array, factor.shape)
    except ValueError:
        raise ValueError(f"{what} must have shape {factor.shape}; got {array.shape}.") from None
    check_support(what, array, factor.domain[0])
    return array.ravel()


class Declaration:
    """Gathers a variable's parameters, and fits them to its shape."""

    def __init__(self, model: object, name: str, shape: Any, observed: Any) -> None:
        self._model, self.name = model, name
        self.observed = None if observed is None else self._data(observed)
        self.shape: Shape = ()
        self._fixed = shape is not None or observed is not None
        if shape is not None:
            sides = shape if isinstance(shape, tuple | list) else [shape]
            self.shape = tuple(check_count(f"Each side of {name!r}", side) for side in sides)
        if self.observed is not None:
            if shape is not None and self.shape != self.observed.shape:
                raise ValueError(
                    f"{name!r} has shape={self.shape}, and data of shape {self.observed.shape}."
                )
            self.shape = self.observed.shape
        require_memory(4 * math.prod(self.shape), f"{name!r}", "Give a smaller shape.")

    def _data(self, observed: Any) -> np.ndarray:
        if isinstance(observed, Expression):
            raise TypeError(f"The data of {self.name!r} must be numbers; got {observed}.")
        if hasattr(observed, "isna") and (gaps := np.asarray(observed.isna())).any():
            observed = np.where(gaps, np.nan, observed.to_numpy(object))  # pandas has its own NA
        array = as_floats(f"The data of {self.name!r}", observed).copy()
        if not array.size:
            raise ValueError(f"The data of {self.name!r} are empty; got shape {array.shape}.")
        return array

    def parameter(self, role: str, value: Any, limits: Range = FINITE) -> Expression:
        what = f"The {role} of {self.name!r}"
        x = as_expression(value, what)
        if x._model is not None and x._model is not self._model:
            raise ValueError(f"{what} is {x}, which belongs to another model.")
        low, high, whole = span(x._rows.table)
        if (values := x._values()) is not None:
            _refuse(what, f"be {limits.words}", values, limits.holds(values))
        elif limits.whole and not whole:
            raise ValueError(f"{what} must be {limits.words}, and {x} need not be.")
        elif low < limits.low or high > limits.high:
            # Some elements of a variable may have narrower bounds than the whole.
            certain = x._node.op == "leaf" or low == -math.inf or high == math.inf
            if (x._rows.table.op == "leaf" and certain) or high < limits.low or low > limits.high:
                raise ValueError(
                    f"{what} must be {limits.words}, but {x} runs from {low:g} to {high:g}. Give "
                    "it another distribution, or pass it through exp or logistic."
                )
            return elementwise(limits.guarded, x)
        return x

    def spread(self, **options: Any) -> tuple[str, Any]:
        given = [(role, value) for role, value in options.items() if value is not None]
        if len(given) != 1:
            listed = ", ".join(f"{role}=" for role in options)
            raise TypeError(f"{self.name!r} needs exactly one of {listed}; got {len(given)}.")
        return given[0]

    def precision(self, sd: Any, variance: Any, precision: Any) -> Expression:
        role, value = self.spread(sd=sd, variance=variance, precision=precision)
        power = {"sd": -2.0, "variance": -1.0, "precision": 1.0}[role]
        return self.parameter(role, value, POSITIVE) ** power

    def matrices(self, role: str, value: Any) -> Expression:
        x, what = self.parameter(role, value), f"The {role} of {self.name!r}"
        if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
            raise ValueError(f"{what} must be a square matrix; got shape {x.shape}.")
        if (values := x._values()) is not None:
            _check_rows(what, Definite(x.shape[-1]), values, False)
        elif not is_symmetric(x):
            raise ValueError(f"{what} must be symmetric, and {x} is not.")
        return x

    def probabilities(self, value: Any, is_simplex: Callable[[Node, int], bool]) -> Expression:
        if not (p := self.parameter("p", value, NON_NEGATIVE)).ndim:
            raise ValueError(f"The p of {self.name!r} needs an axis, with a value for each label.")
        if (values := p._values()) is not None:
            _check_rows(f"The p of {self.name!r}", Simplex(p.shape[-1]), values, False)
        rows = p._stack(k := p.shape[-1])
        if rows.count * k == rows.table.size and is_simplex(rows.table, k):
            return p
        table = Expression(rows.table, (rows.count, k), p._model)
        table = table / table.sum(axis=1, keepdims=True)
        return Expression(Stack(table._node, rows.count, k, rows.which), p.shape, p._model)

    def fit(self, event: Shape = (), **given: tuple[Expression, int]) -> tuple[int, list[Any]]:
        """Settle the shape. Return the number of events, and each parameter for all of them.

        With a parameter comes the number of its last axes that belong to one event.
        """
        batches = {role: x.shape[: x.ndim - n_axes] for role, (x, n_axes) in given.items()}
        batch = self.shape[: max(len(self.shape) - len(event), 0)]
        if self._fixed and batch + event != self.shape:
            raise ValueError(f"The shape of {self.name!r} must end in {event}; got {self.shape}.")
        whose = "its" if self._fixed else "the other parameters'"
        for role, own in batches.items():
            try:
                both = np.broadcast_shapes(batch, own)
            except ValueError:
                both = None
            if both is None or (self._fixed and both != batch):
                raise ValueError(
                    f"The {role} of {self.name!r} has shape {given[role][0].shape}, which does not "
                    f"fit {whose} shape {batch + event}."
                )
            batch = both
        self.shape = batch + event
        return math.prod(batch), [
            x._broadcast(batch, n_axes) if n_axes else x._at(batch) for x, n_axes in given.values()
        ]

    def check_density(self, factor: Factor) -> None:
        """Refuse what the known parameters alone make impossible."""
        for part in factor.parts:
            if part.known and not (good := np.isfinite(part.value)).all():
                if self.observed is None or factor.imputed:
                    raise ValueError(f"The parameters of {self.name!r} give it no density.")
                complete = ~np.isnan(self.observed.reshape(-1, factor.law.support.width)).any(
                    axis=1
                )
                first = int(np.flatnonzero(complete)[np.argmin(good)]) * factor.law.support.width
                raise ValueError(
                    f"The data of {self.name!r} have {self.observed.flat[first]}"
                    f"{_at(first, self.shape)}, which its parameters make impossible."
                )
