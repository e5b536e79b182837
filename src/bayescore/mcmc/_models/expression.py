"""Arrays that depend on a model's variables, with NumPy's arithmetic and indexing."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from bayescore._core.memory import require_memory
from bayescore._core.validation import as_floats
from bayescore.mcmc._arrays.algebra import Squares, Stack, apply, join, repeat, row_sum
from bayescore.mcmc._arrays.nodes import ZERO, Node, constant, each, minimum, take
from bayescore.mcmc._models.indexing import selection
from bayescore.mcmc._names import Shape


def _operator(ufunc: np.ufunc, swapped: bool = False) -> Callable[..., "Expression"]:
    return lambda a, *b: _by_ufunc(ufunc, (*b, a) if swapped else (a, *b))


class Expression:
    """A variable of a :class:`Model`, or an array computed from some.

    It broadcasts and is indexed as a NumPy array is, and a whole-numbered one can be an index.
    docs/models.md lists the NumPy functions that take it.
    """

    __pandas_priority__ = 10_000
    _is_mask = False  # whether it holds truth values

    def __init__(self, rows: Stack | Node, shape: Shape, model: Any, name: str = "") -> None:
        self.shape, self._model, self._name = shape, model, name
        self._rows = rows if isinstance(rows, Stack) else Stack(rows, 1, self.size, ZERO)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def _node(self) -> Node:
        return self._rows.flat(self.size // self._rows.width)

    def _values(self) -> np.ndarray | None:
        """Its numbers, if they are known."""
        if not (self._rows.table.known and self._rows.which.known):
            return None
        return np.broadcast_to(self._node.value, self.size).reshape(self.shape)

    def _stack(self, width: int) -> Stack:
        """Its last ``width`` elements as rows. Those that an index picked are not copied out."""
        own, n = self._rows, self.size // self._rows.width
        if own.width % width:
            return Stack.of(self._node, self.size // width, width)
        ratio = own.width // width
        which = repeat(own.which * ratio, n, ratio) + np.tile(np.arange(ratio), n)
        return Stack(own.table, own.count * ratio, width, which)

    def _broadcast(self, shape: Shape, n_axes: int = 0) -> Stack:
        """Rows of the last ``n_axes``, for each place in ``shape``."""
        batch = self.shape[: self.ndim - n_axes]
        rows = self._stack(self.size // math.prod(batch))
        if math.prod(batch) in (1, math.prod(shape)):
            return rows
        return rows.rows(np.broadcast_to(np.arange(math.prod(batch)).reshape(batch), shape))

    def _at(self, shape: Shape) -> Node:
        if self.size in (1, math.prod(shape)):
            return self._node
        return take(self._node, np.broadcast_to(self._cells, shape))

    @property
    def _cells(self) -> np.ndarray:
        return np.arange(self.size).reshape(self.shape)

    def _picked(self, cells: np.ndarray) -> "Expression":
        return self._alike(take(self._node, cells), cells.shape, self._model)

    def _alike(self, rows: Stack | Node, shape: Shape, model: object) -> "Expression":
        result = Expression(rows, shape, model)
        result._is_mask = self._is_mask
        return result

    def __str__(self) -> str:
        if self._name:
            return repr(self._name)
        names = sorted(leaf.name for leaf in self._rows.table.leaves | self._rows.which.leaves)
        return f"an expression in {', '.join(map(repr, names)):.200}" if names else "an array"

    def __repr__(self) -> str:
        return f"<{self} of shape {self.shape}>"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self} is a scalar, and has no length.")
        return self.shape[0]

    def __iter__(self) -> Any:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        raise TypeError(f"{self} has no value yet. Choose with numpy.where(condition, yes, no).")

    def __float__(self) -> float:
        raise TypeError(f"{self} has no value yet. Use the functions of NumPy or mcmc, not math.")

    def __array__(self, *args: Any, **options: Any) -> np.ndarray:
        raise TypeError(
            f"{self} has no value yet, so it cannot become an array. To index data by it, write "
            "model.constant(data)[...]; to multiply a data frame by it, frame.to_numpy() @ ...."
        )

    def __getitem__(self, key: Any) -> "Expression":
        items = [_index(x) for x in (key if isinstance(key, tuple) else (key,))]
        model = shared_model([self, *(x for x in items if isinstance(x, Expression))])
        for mask in (x for x in items if isinstance(x, Expression) and x._is_mask):
            raise IndexError(
                f"{self} cannot take a mask that depends on unknowns, as {mask} does. Use "
                "numpy.where(mask, yes, no), or 1 * mask for the indices 0 and 1."
            )
        items = [(x._node, x.shape, str(x)) if isinstance(x, Expression) else x for x in items]
        which, batch, rest = selection(str(self), self.shape, items)
        return self._alike(self._stack(math.prod(rest)).rows(which), batch + rest, model)

    def reshape(self, *shape: Any) -> "Expression":
        try:
            new = np.broadcast_to(0, self.size).reshape(*shape).shape
        except ValueError:
            raise ValueError(f"{self} of shape {self.shape} cannot take shape {shape}.") from None
        return self._alike(self._rows, new, self._model)

    @property
    def T(self) -> "Expression":
        return self._picked(self._cells.T)

    def sum(self, axis: int | Shape | None = None, *, keepdims: bool = False) -> "Expression":
        axes = normalize_axis_tuple(
            range(self.ndim) if axis is None else axis, self.ndim, str(self)
        )
        shape = tuple(
            1 if j in axes else n for j, n in enumerate(self.shape) if keepdims or j not in axes
        )
        n, cells = math.prod(shape), np.moveaxis(self._cells, axes, range(-len(axes), 0))
        return Expression(row_sum(take(self._node, cells), n, self.size // n), shape, self._model)

    def mean(self, axis: int | Shape | None = None, *, keepdims: bool = False) -> "Expression":
        sums = self.sum(axis, keepdims=keepdims)
        return sums / (self.size / sums.size)

    def var(self, axis: int | Shape | None = None, *, ddof: int = 0) -> "Expression":
        sums = ((self - self.mean(axis, keepdims=True)) ** 2).sum(axis)
        return sums / (self.size / sums.size - ddof)

    def std(self, axis: int | Shape | None = None, *, ddof: int = 0) -> "Expression":
        return self.var(axis, ddof=ddof) ** 0.5

    def cumsum(self, axis: int | None = None) -> "Expression":
        own = self.reshape(-1) if axis is None else self
        (axis,) = normalize_axis_tuple(axis or 0, own.ndim, str(self))
        side = own.shape[axis]
        require_memory(4.0 * side**2, f"The cumsum of {self}", "Put a normal on its steps instead.")
        sums = own._picked(own._cells.swapaxes(axis, -1)) @ np.tri(side).T
        return sums._picked(sums._cells.swapaxes(axis, -1))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            raise TypeError(f"{ufunc.__name__} takes {self} only in a plain call, not in place.")
        return _by_ufunc(ufunc, inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function not in _FUNCTIONS:
            raise TypeError(f"A model cannot apply {function.__name__} to {self}.")
        return _FUNCTIONS[function](*args, **options)

    __add__, __radd__ = _operator(np.add), _operator(np.add, True)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, True)
    __mul__, __rmul__ = _operator(np.multiply), _operator(np.multiply, True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, True)
    __pow__, __rpow__ = _operator(np.power), _operator(np.power, True)
    __matmul__, __rmatmul__ = _operator(np.matmul), _operator(np.matmul, True)
    __neg__, __pos__, __abs__ = _operator(np.negative), _operator(np.positive), _operator(np.abs)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)  # type: ignore[assignment]
    __and__, __rand__ = _operator(np.bitwise_and), _operator(np.bitwise_and, True)
    __or__, __ror__ = _operator(np.bitwise_or), _operator(np.bitwise_or, True)
    __invert__ = _operator(np.invert)
    __hash__ = object.__hash__


def _holds_expression(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_expression, value))
    return isinstance(value, Expression)


def _index(item: Any) -> Any:
    return as_expression(item, "An index") if _holds_expression(item) else item


def as_expression(value: Any, name: str) -> Expression:
    if isinstance(value, Expression):
        return value
    if _holds_expression(value):
        return _stacked(value)
    array = as_floats(name, value)
    if not array.size:
        raise ValueError(f"{name} is empty; got shape {array.shape}.")
    if not np.isfinite(array).all():
        where = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        raise ValueError(
            f"{name} has {array[where]}{f' at {list(where)}' if where else ''}. Only observed= may "
            "have gaps: give a covariate with NaN a distribution of its own."
        )
    return Expression(constant(array), array.shape, None)


def shared_model(items: Sequence[Expression]) -> object:
    owned = [x for x in items if x._model is not None]
    for other in owned:
        if other._model is not owned[0]._model:
            raise ValueError(f"{other} belongs to another model than {owned[0]}.")
    return owned[0]._model if owned else None


def _operands(values: Sequence[Any]) -> tuple[list[Expression], object]:
    known = next((x for x in values if isinstance(x, Expression)), "an expression")
    items = [
        x if isinstance(x, Expression) else as_expression(x, f"The data with {known}")
        for x in values
    ]
    return items, shared_model(items)


def _misfit(items: Sequence[Expression], doing: str) -> ValueError:
    listed = " and ".join(f"{x} of shape {x.shape}" for x in items[:4])
    return ValueError(f"The shapes do not fit {doing}: {listed}.")


def elementwise(function: Callable[..., Node], *values: Any) -> Expression:
    items, model = _operands(values)
    try:
        shape = np.broadcast_shapes(*(x.shape for x in items))
    except ValueError:
        raise _misfit(items, "together") from None
    wide = [x for x in items if x.size > 1]
    if len(wide) == 1 and (rows := wide[0]._rows).count * rows.width <= wide[0].size:
        table = function(*(rows.table if x.size > 1 else x._node for x in items))
        return Expression(replace(rows, table=table), shape, model)
    return Expression(function(*(x._at(shape) for x in items)), shape, model)


def _matmul(*values: Any) -> Expression:
    (a, b), model = _operands(values)
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise _misfit([a, b], "a matrix product")
    k, columns = a.shape[-1], b.shape[-1:] if b.ndim > 1 else ()
    if b.ndim <= 2:
        shape, matrices = a.shape[:-1], b.T._stack(b.size)
        return Expression(apply(matrices, a._node, a.size // k, k), shape + columns, model)
    own = a.shape[-2:-1]
    try:
        shape = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) + own
    except ValueError:
        raise _misfit([a, b], "a matrix product") from None
    turned = b._picked(b._cells.swapaxes(-1, -2)).reshape(*b.shape[:-2], *[1] * len(own), -1)
    product = apply(
        turned._broadcast(shape, 1), a._broadcast(shape, 1).flat(n := math.prod(shape)), n, k
    )
    return Expression(product, shape + columns, model)


def _rearranged(function: Callable[..., np.ndarray], values: Any, axis: int) -> Expression:
    items, model = _operands(list(values))
    firsts = np.cumsum([0] + [x.size for x in items])
    try:
        cells = function([x._cells + first for x, first in zip(items, firsts, strict=False)], axis)
    except ValueError:
        raise _misfit(items, f"numpy.{function.__name__}") from None
    return Expression(take(join((x._node, x.size) for x in items), cells), cells.shape, model)


def _stacked(arrays: Any, axis: int = 0) -> Expression:
    return _rearranged(np.stack, arrays, axis)


def is_symmetric(a: Expression) -> bool:
    """At trial values. Only the lower triangle of a matrix is ever read."""
    table, k = a._stack(a.shape[-1] ** 2).spread, a.shape[-1]
    values = (table.value if table.known else a._model._network.trial(table)).reshape(-1, k, k)
    with np.errstate(all="ignore"):
        sds = np.sqrt(np.abs(values.diagonal(axis1=1, axis2=2)))
        return not (
            abs(values - values.swapaxes(1, 2)) > 1e-6 * sds[:, None] * sds[..., None]
        ).any()


def _dot(a: Any, b: Any) -> Expression:
    (a, b), _ = _operands([a, b])
    if b.ndim > 2:
        raise _misfit([a, b], "numpy.dot")
    return a @ b if a.ndim and b.ndim else a * b


def _diag(a: Expression) -> Expression:
    return a * np.eye(a.size) if a.ndim == 1 else a._picked(np.diag(a._cells))


def _clip(a: Any, low: Any, high: Any) -> Any:
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


def _of_squares(function: Callable[[Squares], Squares], a: Expression) -> Expression:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise _misfit([a], "a function of square matrices")
    if not is_symmetric(a):
        raise ValueError(f"In a model, inv and cholesky take symmetric matrices, and {a} is not.")
    rows = a._stack(a.shape[-1] ** 2)
    result = function(Squares(rows.table, rows.count, a.shape[-1]))
    return Expression(result.stack(rows.which), a.shape, a._model)


def inverse(a: Expression) -> Expression:
    return _of_squares(Squares.inverse, a)


def _plain(op: str) -> Callable[..., Node]:
    return lambda *inputs: each(op, *inputs)


# By name, so that SciPy's need no import.
_UFUNCS: dict[str, Callable[..., Node]] = {
    **{op: _plain(op) for op in ("add", "subtract", "multiply", "divide", "power", "maximum")},
    **{op: _plain(op) for op in ("exp", "log", "log1p", "sqrt", "floor")},
    "expit": _plain("logistic"),
    "ndtr": _plain("probit"),
    "logit": lambda p: each("log", p) - each("log", 1 - p),
    "tanh": lambda x: 2 * each("logistic", 2 * x) - 1,
    "negative": lambda x: -x,
    "positive": lambda x: x,
    "square": lambda x: x * x,
    "absolute": lambda x: each("maximum", each("maximum", x, -x), 0.0),
    "minimum": minimum,
}
_TESTS: dict[str, Callable[..., Node]] = {
    "less": _plain("less"),
    "equal": _plain("equal"),
    "greater": lambda a, b: each("less", b, a),
    "less_equal": lambda a, b: 1 - each("less", b, a),
    "greater_equal": lambda a, b: 1 - each("less", a, b),
    "not_equal": lambda a, b: 1 - each("equal", a, b),
}
_LOGIC: dict[str, Callable[..., Node]] = {
    "bitwise_and": _plain("multiply"),
    "bitwise_or": _plain("maximum"),
    "invert": lambda a: 1 - a,
}
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: lambda condition, yes, no: elementwise(_plain("where"), condition, yes, no),
    np.stack: _stacked,
    np.concatenate: lambda arrays, axis=0: _rearranged(np.concatenate, arrays, axis),
    np.dot: _dot,
    np.diag: _diag,
    np.clip: _clip,
    np.cumsum: Expression.cumsum,
    np.sum: Expression.sum,
    np.mean: Expression.mean,
    np.var: Expression.var,
    np.std: Expression.std,
    np.reshape: Expression.reshape,
    np.transpose: lambda a, axes=None: a._picked(a._cells.transpose(axes)),
    np.diagonal: lambda a, *where, **options: a._picked(a._cells.diagonal(*where, **options)),
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.linalg.cholesky: lambda a: _of_squares(Squares.cholesky, a),
    np.linalg.inv: inverse,
}


def _by_ufunc(ufunc: np.ufunc, inputs: Sequence[Any]) -> Expression:
    if ufunc is np.matmul:
        return _matmul(*inputs)
    name, known = ufunc.__name__, _UFUNCS | _TESTS
    if all(
        x._is_mask if isinstance(x, Expression) else np.asarray(x).dtype == bool
        for x in inputs
        if name in _LOGIC
    ):
        known |= _LOGIC
    if name not in known:
        raise TypeError(f"A model cannot apply {name} to {_operands(inputs)[0][0]}.")
    result = elementwise(known[name], *inputs)
    result._is_mask = name not in _UFUNCS
    return result


def exp(x: Any) -> Expression:
    """eˣ, in a model."""
    return elementwise(_plain("exp"), x)


def log(x: Any) -> Expression:
    """The natural logarithm, in a model."""
    return elementwise(_plain("log"), x)


def sqrt(x: Any) -> Expression:
    """The square root, in a model."""
    return elementwise(_plain("sqrt"), x)


def logistic(x: Any) -> Expression:
    """1 / (1 + e⁻ˣ), in a model: the probability whose logit is x."""
    return elementwise(_plain("logistic"), x)


def probit(x: Any) -> Expression:
    """Φ(x), in a model: the probability whose probit is x."""
    return elementwise(_plain("probit"), x)
