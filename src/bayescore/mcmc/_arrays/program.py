"""From statements on formulas to the machine's instructions."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayescore._core.memory import require_memory
from bayescore._native import machine
from bayescore.mcmc._arrays.nodes import Node, ordered, spread
from bayescore.mcmc._chains import apart

Values = dict[Node, np.ndarray]  # of leaves


class Assign(NamedTuple):
    """Give leaves new values, all at once. ``failure`` is the message if one is not finite."""

    values: dict[Node, Node]
    failure: str


class Search(NamedTuple):
    """Draw a leaf's rows of ``width``, by "slice" or "enumerate", from their log densities."""

    op: str
    leaf: Node
    heights: Node
    width: int
    tables: tuple[Node, ...]  # the operation's other operands
    failure: str


class Call(NamedTuple):
    """Run a callback, which changes a leaf."""

    leaf: Node
    number: int


class Load(NamedTuple):
    leaf: Node
    column: int


class Store(NamedTuple):
    node: Node
    size: int
    column: int


Statement = Assign | Search | Call | Load | Store


def stores(nodes: Iterable[tuple[Node, int]]) -> list[Statement]:
    """Statements that fill a row with nodes of the given sizes."""
    result: list[Statement] = []
    column = 0
    for node, size in nodes:
        result.append(Store(node, size, column))
        column += size
    return result


class _Slot:
    """A value that is computed, from when it is first written to when it is last read."""

    def __init__(self, size: int) -> None:
        self.size, self.last, self.start = size, 0, -1


class _Instruction(NamedTuple):
    op: str
    out: Node | _Slot
    operands: list[Node | _Slot]
    m: int = 0
    k: int = 0
    part: slice = slice(None)  # of out


class Program:
    """A body for every step, and a tail for those that are recorded.

    ``result`` ends the body, as the value of a log density.
    """

    def __init__(
        self, body: Iterable[Statement], tail: Iterable[Statement] = (), result: Node | None = None
    ) -> None:
        self._code: list[_Instruction] = []
        self._failures: dict[int, str] = {}
        self._ready: dict[Node, _Slot] = {}
        self._users: dict[Node, list[Node]] = defaultdict(list)
        for statement in body:
            self._translate(statement)
        if result is not None:
            self._emit("copy", _Slot(1), [self._value(result)])
        self._split = len(self._code)
        for statement in tail:
            self._translate(statement)
        self.size = self._allocate()
        del self._ready, self._users

    def _emit(self, op: str, out: Node | _Slot, operands: list[Node | _Slot], *rest: Any) -> None:
        for each in [out, *operands]:
            if isinstance(each, _Slot):
                each.last = len(self._code)
        self._code.append(_Instruction(op, out, operands, *rest))

    def _pending(self, root: Node) -> list[Node]:
        return ordered([root], lambda n: n.op not in ("leaf", "constant") and n not in self._ready)

    def _value(self, root: Node) -> Node | _Slot:
        for node in self._pending(root):
            slot, first = _Slot(node.size), 0
            operands = [self._ready.get(x, x) for x in node.inputs]
            if node.op != "join":
                self._emit(node.op, slot, operands, node.m, node.k)
            for x in operands if node.op == "join" else ():
                self._emit("copy", slot, [x], 0, 0, slice(first, first := first + x.size))
            self._ready[node] = slot
            for leaf in node.leaves:
                self._users[leaf].append(node)
        return self._ready.get(root, root)

    def _changed(self, leaf: Node) -> None:
        for node in self._users.pop(leaf, ()):
            self._ready.pop(node, None)

    def _search(self, loop: Search) -> None:
        self._changed(loop.leaf)
        heights = spread(loop.heights, loop.leaf.size // loop.width)
        for node in self._pending(heights):
            if loop.leaf not in node.leaves:
                self._value(node)
        first = len(self._code)
        self._failures[first] = loop.failure
        self._emit(loop.op, loop.leaf, [])
        operands = [self._value(heights), *loop.tables]
        last = len(self._code) - 1
        self._code[first] = _Instruction(loop.op, loop.leaf, operands, last - first, loop.width)
        # Each pass reads again what was computed before the loop.
        inside = {step.out for step in self._code[first:]} - {operands[0]}
        for step in self._code[first:]:
            for slot in step.operands:
                if isinstance(slot, _Slot) and slot not in inside:
                    slot.last = last
        self._changed(loop.leaf)

    def _translate(self, statement: Statement) -> None:
        match statement:
            case Assign(values, failure):
                for leaf, value in [(leaf, self._value(node)) for leaf, node in values.items()]:
                    self._failures[len(self._code)] = failure
                    self._emit("assign", leaf, [value])
                    self._changed(leaf)
            case Search():
                self._search(statement)
            case Call(leaf, number) | Load(leaf, number):
                self._emit("call" if isinstance(statement, Call) else "load", leaf, [], 0, number)
                self._changed(leaf)
            case Store(node, size, column):
                self._emit("store", self._value(spread(node, size)), [], 0, column)

    def _allocate(self) -> int:
        """Place the slots in one array. One that has been read for the last time is used again."""
        free: dict[int, list[int]] = defaultdict(list)
        ending: dict[int, list[_Slot]] = defaultdict(list)
        total = 0
        for number, step in enumerate(self._code):
            if isinstance(slot := step.out, _Slot) and slot.start < 0:
                # A vector that straddles two cache lines takes twice as long to write.
                end = total + (-total % 8 if slot.size >= 8 else 0)
                slot.start = free[slot.size].pop() if free[slot.size] else end
                total = max(total, slot.start + slot.size)
                ending[slot.last].append(slot)
            for slot in ending.pop(number, ()):
                free[slot.size].append(slot.start)
        return total

    def start(self, values: Values, callbacks: Sequence[Callable[[], None]] = ()) -> "Runner":
        """A machine that works on ``values`` in place, adding zeros for the leaves they lack."""
        require_memory(self.size, "The model's working arrays", "Use fewer rows.")
        room = apart(np.zeros(self.size))

        def array(x: Node | _Slot) -> np.ndarray:
            if isinstance(x, _Slot):
                return room[x.start : x.start + x.size]
            if not x.known and x not in values:
                values[x] = apart(np.zeros(x.size))
            return x.value if x.known else values[x]

        code = [
            (step.op, array(step.out)[step.part], list(map(array, step.operands)), step.m, step.k)
            for step in self._code
        ]
        return Runner(machine.Machine(code, self._split, callbacks), self._failures)


@dataclass(frozen=True)
class Runner:
    machine: machine.Machine
    failures: dict[int, str]

    def __call__(self, generator: np.random.Generator | None, *steps: Any, **rows: Any) -> None:
        try:
            self.machine.run(generator, *steps, **rows)
        except machine.NotFinite as error:
            raise ValueError(self.failures[error.args[0]]) from None


class Formulas:
    """Evaluates nodes of the given sizes at values of their leaves."""

    def __init__(self, nodes: Sequence[tuple[Node, int]]) -> None:
        self._program = Program([], stores(nodes))
        self._stops = np.cumsum([size for _, size in nodes])

    def __call__(
        self, values: Values, generator: np.random.Generator | None = None
    ) -> list[np.ndarray]:
        row = np.empty((1, self._stops[-1]))
        self._program.start(values)(generator, sink=row)
        return np.split(row[0], self._stops[:-1])
