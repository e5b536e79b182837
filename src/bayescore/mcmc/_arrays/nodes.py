"""The nodes of a formula. Each is a flat array, and one of size 1 stands for any size.

Equal formulas are the same object, so ``is`` compares them, and a program computes each once.
Whatever depends on data alone is computed as it is built.
"""

import hashlib
import threading
from collections.abc import Callable, Iterable
from typing import Any, Union
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike

from bayescore._native import machine

Operand = Union["Node", float, np.ndarray]
Span = tuple[float, float, bool]  # the least and greatest value, and whether all are whole

ELEMENTWISE = frozenset(machine.OPERATIONS[: machine.OPERATIONS.index("normal")])
_EMPTY = np.empty(0)
_KNOWN: WeakValueDictionary[Any, "Node"] = WeakValueDictionary()
_ADDING = threading.Lock()  # a Dask worker's threads each compile the same model


def _operator(op: str, swapped: bool = False) -> Callable[["Node", Operand], "Node"]:
    return lambda a, b: each(op, b, a) if swapped else each(op, a, b)


class Node:
    """An operation of the machine on ``inputs``, or a "constant", or a "leaf" that can change."""

    __array_ufunc__ = None

    def __init__(
        self, op: str, inputs: tuple["Node", ...], size: int, m: int = 0, k: int = 0
    ) -> None:
        self.op, self.inputs, self.size, self.m, self.k = op, inputs, size, m, k
        self.leaves: frozenset[Node] = frozenset().union(*(each.leaves for each in inputs))
        self.name, self.value = "", _EMPTY
        self.span: Span | None = None

    @property
    def known(self) -> bool:
        return self.op == "constant"

    def __reduce__(self) -> tuple[Any, ...]:
        if self.op == "leaf":
            return leaf, (self.name, self.size, self.span)
        if self.known:
            return _interned, (self.value,)
        return make, (self.op, self.inputs, self.size, self.m, self.k)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __pow__ = _operator("power")

    def __neg__(self) -> "Node":
        return self * -1.0


def leaf(name: str, size: int, span: Span | None = None) -> Node:
    node = Node("leaf", (), size)
    node.name, node.leaves, node.span = name, frozenset([node]), span
    return node


def _first(key: Any, node: Node) -> Node:
    with _ADDING:
        return _KNOWN.setdefault(key, node)


def _interned(values: np.ndarray) -> Node:
    key = values.tobytes() if len(values) < 4 else hashlib.sha256(values.data).digest()
    if (node := _KNOWN.get(key)) is None:
        node = Node("constant", (), len(values))
        node.value = values.copy()
        node.value.flags.writeable = False
        node = _first(key, node)
    return node


def constant(values: ArrayLike, compact: bool = True) -> Node:
    flat = np.ascontiguousarray(values, np.float64).ravel()
    if compact and flat[0] == flat[-1] and (len(flat) == 1 or (flat == flat[0]).all()):
        flat = flat[:1] + 0.0  # one zero, whatever its sign
    return _interned(flat)


ZERO, ONE = constant(0.0), constant(1.0)


def as_node(value: Operand) -> Node:
    return value if isinstance(value, Node) else constant(value)


def positions(n: int) -> Node:
    return constant(np.arange(n))


def make(op: str, inputs: tuple[Node, ...], size: int, m: int = 0, k: int = 0) -> Node:
    """The node as it is given, or its value if that is known."""
    if all(each.known for each in inputs):
        values, out = [each.value for each in inputs], np.empty(size)
        if op == "join":
            return constant(np.concatenate(values))
        machine.Machine([(op, out, values, m, k)], 1).run(None)
        return constant(out, op != "copy")
    key = op, tuple(map(id, inputs)), size, m, k
    if (node := _KNOWN.get(key)) is None:
        node = _first(key, Node(op, inputs, size, m, k))
    return node


def spread(x: Operand, n: int) -> Node:
    """All n elements, for an operation that does not broadcast."""
    x = as_node(x)
    return x if x.size == n else make("copy", (x,), n)


def random(op: str, n: int, *inputs: Operand, k: int = 0) -> Node:
    """Fresh draws, which are never shared with another formula."""
    return Node(op, tuple(map(as_node, inputs)), n, 0, k)


def take(x: Operand, index: Operand) -> Node:
    x, index = as_node(x), as_node(index)
    if x.size == 1:
        return x
    if x.op == "copy":
        return x.inputs[0]
    if index.known and index.size == x.size and (index.value == np.arange(x.size)).all():
        return x
    if x.op == "take":
        return take(x.inputs[0], take(x.inputs[1], index))
    return make("take", (x, index), index.size)


def argument(x: Node, op: str) -> Node | None:
    """u, if x is op(u)."""
    if x.op == "take" and x.inputs[0].op == op:
        return take(x.inputs[0].inputs[0], x.inputs[1])
    return x.inputs[0] if x.op == op else None


def _simpler_log(x: Node) -> Node | None:
    """These keep their digits where the probability or the rate rounds to zero."""
    if u := argument(x, "logistic"):
        return -each("softplus", -u)
    if u := argument(x, "probit"):
        return each("log_probit", u)
    return argument(x, "exp")


def _simpler_ratio(a: Node, b: Node) -> Node | None:
    """The logistic function, written out."""
    if b.op == "add" and ONE in b.inputs:
        other = b.inputs[b.inputs[0] is ONE]
        if (u := argument(other, "exp")) and a in (ONE, other):
            return each("logistic", -u if a is ONE else u)
    return a if b is ONE else None


def _simpler_power(x: Node, power: float) -> Node | None:
    if power in (-2, -1, -0.5):
        return 1 / x**-power
    if power in (0.5, 2):
        return x * x if power == 2 else each("sqrt", x)
    return {0.0: ONE, 1.0: x}.get(power)


def _simpler(op: str, a: Node, b: Node = ZERO, c: Node = ZERO) -> Node | None:
    if op in ("add", "subtract") and b is ZERO:
        return a
    if op == "add" and a is ZERO:
        return b
    if op in ("multiply", "weigh"):
        return ZERO if ZERO in (a, b) else b if a is ONE else a if b is ONE else None
    if op == "where" and (b is c or (a.known and a.size == 1)):
        return c if a is ZERO else b
    if op == "power" and b.known and b.size == 1:
        return _simpler_power(a, b.value[0])
    if op == "divide":
        return _simpler_ratio(a, b)
    return _simpler_log(a) if op == "log" else None


def each(op: str, *operands: Operand) -> Node:
    """An elementwise operation."""
    inputs = tuple(map(as_node, operands))
    if simpler := _simpler(op, *inputs):
        return simpler
    wide = [x for x in inputs if x.size > 1]
    if wide and all(x.op == "take" for x in wide):
        # f(a[index]) is f(a)[index], which is less work, and shows what a sum can factor out.
        table, index = wide[0].inputs
        same = all(x.inputs[1] is index and x.inputs[0].size == table.size for x in wide)
        if same and table.size <= index.size:
            return take(each(op, *(x.inputs[0] if x.size > 1 else x for x in inputs)), index)
    return make(op, inputs, max(x.size for x in inputs))


def log(x: Operand) -> Node:
    return each("log", x)


def minimum(a: Operand, b: Operand) -> Node:
    return -each("maximum", -as_node(a), -as_node(b))


def ordered(roots: Iterable[Node], wanted: Callable[[Node], Any]) -> list[Node]:
    """The wanted nodes, each after its inputs. A formula may be too deep for recursion."""
    result, seen = [], set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        node, ready = stack.pop()
        if ready:
            result.append(node)
        elif node not in seen and wanted(node):
            seen.add(node)
            stack.append((node, True))
            stack.extend((each, False) for each in reversed(node.inputs))
    return result


def substitute(root: Node, changes: dict[Node, Node]) -> Node:
    """The formula with other nodes in the place of some leaves."""
    new = {old: changes[old] for old in root.leaves if old in changes}
    changed = frozenset(new)
    for node in ordered([root], lambda node: node.inputs and node.leaves & changed):
        inputs = [new.get(x, x) for x in node.inputs]
        if node.op == "take":
            new[node] = take(*inputs)
        elif node.op == "copy":
            new[node] = inputs[0]
        elif node.op in ELEMENTWISE:
            new[node] = each(node.op, *inputs)
        else:
            full = tuple(spread(x, old.size) for x, old in zip(inputs, node.inputs, strict=True))
            new[node] = make(node.op, full, node.size, node.m, node.k)
    return new.get(root, root)
