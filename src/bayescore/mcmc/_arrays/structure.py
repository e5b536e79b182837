"""How a formula depends on a leaf: row by row, as a power, or linearly.

Each reading returns None if the formula is not of its kind. What it returns is free of the leaf.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bayescore.mcmc._arrays.algebra import Stack, join, repeat
from bayescore.mcmc._arrays.nodes import (
    ELEMENTWISE,
    ONE,
    ZERO,
    Node,
    Operand,
    constant,
    each,
    ordered,
    positions,
    take,
)

Reading = TypeVar("Reading")
NONE = constant(-1.0)  # the index of an element that does not depend on the leaf
_MOST_TERMS = 64  # a precision matrix takes a pass over the rows for each pair of terms


def _read(
    root: Node, leaf: Node, first: Reading, rule: Callable[[Node, list[Any]], Reading | None]
) -> Reading | None:
    """Carry a reading up from the leaf. The rule gets None for an input that is free of it."""
    found = {leaf: first}
    for node in ordered([root], lambda node: node.inputs and leaf in node.leaves):
        if (reading := rule(node, [found.get(x) for x in node.inputs])) is None:
            return None
        found[node] = reading
    return found.get(root)


def _shared(owners: Node | None, k: int) -> Node | None:
    """The one owner of each row of k elements."""
    if owners is None or owners.size == 1 or k == 1:
        return owners
    if not owners.known:
        return None
    rows = owners.value.reshape(-1, k)
    tops = rows.max(axis=1, keepdims=True)
    return constant(tops) if ((rows == tops) | (rows < 0)).all() else None


def _merged(owners: list[Node | None]) -> Node | None:
    distinct = list(dict.fromkeys(owners))
    if len(distinct) == 1 or None in distinct:
        return distinct[0] if len(distinct) == 1 else None
    values = [x.value for x in distinct if x and x.known]
    if len(values) < len(distinct):
        return None
    return _shared(constant(np.column_stack(np.broadcast_arrays(*values))), len(values))


def _owner_rule(node: Node, given: list[Node | None]) -> Node | None:
    op, first = node.op, given[0]
    if op == "where" and first is None:
        return each("where", node.inputs[0], given[1] or NONE, given[2] or NONE)
    if op in ELEMENTWISE:
        return _merged([x for x in given if x])
    if op == "join":
        return join((x or NONE, part.size) for x, part in zip(given, node.inputs, strict=True))
    if op == "row_sum":
        return _shared(first, node.k)
    if op in ("cholesky", "invert"):
        whole = _shared(first, node.k**2)
        return whole and repeat(whole, node.size // node.k**2, node.k**2)
    if op not in ("take", "apply") or (first and given[1]):
        return None
    table = _shared(first, node.m * node.k or 1)
    parts: list[Node | None] = [given[1]] if given[1] else []
    if first:
        parts = [table and take(table, node.inputs[1])]
    if op == "take":
        return parts[0]
    rows = _merged(parts + ([_shared(given[2], node.k)] if given[2] else []))
    return rows and repeat(rows, node.size // node.m, node.m)


def owners(root: Node, leaf: Node, width: int) -> Node | None:
    """For each element, the one row of the leaf on which it depends."""
    if width == leaf.size:
        return ZERO
    return _read(root, leaf, constant(np.arange(leaf.size) // width), _owner_rule)


class Monomial(NamedTuple):
    """root = coefficient × leaf[index] ** power. If ``bare``, it is leaf[index]."""

    index_: Node
    power: float
    bare: bool


def _monomial_rule(node: Node, given: list[Monomial | None]) -> Monomial | None:
    op, a, b = node.op, given[0], given[-1]
    some = [x for x in given if x]
    if op == "where" and not a and len({x.power for x in some}) == 1:
        index = each("where", node.inputs[0], *(x.index_ if x else NONE for x in given[1:]))
        return Monomial(index, some[0].power, all(x.bare for x in some))
    if op in ("multiply", "divide") and some[0].index_ is some[-1].index_:
        power = (a.power if a else 0) + (b.power if b else 0) * (1 if op == "multiply" else -1)
        return Monomial(some[0].index_, power, False)
    if op == "join" and len({x.power for x in some}) == 1:
        sizes = [x.size for x in node.inputs]
        index = join(zip([x.index_ if x else NONE for x in given], sizes, strict=True))
        return Monomial(index, some[0].power, all(x.bare for x in some))
    if not a or len(some) > 1:
        return None
    if op == "take":
        return a._replace(index_=take(a.index_, node.inputs[1]))
    if op == "sqrt" or (op == "power" and node.inputs[1].known and node.inputs[1].size == 1):
        return Monomial(
            a.index_, a.power * (0.5 if op == "sqrt" else node.inputs[1].value[0]), False
        )
    return a if op == "copy" else None


def monomial(root: Node, leaf: Node) -> Monomial | None:
    return _read(root, leaf, Monomial(positions(leaf.size), 1.0, True), _monomial_rule)


@dataclass(frozen=True, eq=False)
class Term:
    """Element i of a formula has scale[i] × Σⱼ matrix[i, j] × leaf[index[i] + offsets[j]] in it."""

    index: Node
    scale: Node = ONE
    matrix: Stack = field(default=Stack(ONE, 1, 1, ZERO))
    offsets: tuple[int, ...] = (0,)

    def rows(self, index: Operand) -> "Term":
        own, scale = take(self.index, index), take(self.scale, index)
        return Term(own, scale, self.matrix.rows(index), self.offsets)

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self.index, self.scale, self.matrix.table, self.matrix.which


def _scaled(terms: list[Term] | None, change: Callable[[Node], Node]) -> list[Term]:
    return [replace(term, scale=change(term.scale)) for term in terms or []]


def _row_sums(terms: list[Term], n: int, k: int) -> list[Term] | None:
    result = []
    for term in terms:
        if term.index.known and term.matrix.table is ONE and term.offsets == (0,):
            index = np.broadcast_to(term.index.value, n * k).reshape(n, k).astype(np.intp)
            first = index.min(axis=1, keepdims=True)
            if (index - first == index[0] - first[0]).all():
                offsets = tuple((index[0] - first[0]).tolist())
                result.append(Term(constant(first), ONE, Stack.of(term.scale, n, k), offsets))
                continue
        if k > _MOST_TERMS:
            return None
        result += [term.rows(np.arange(n) * k + j) for j in range(k)]
    return result


def _products(node: Node, given: list[list[Term] | None]) -> list[Term] | None:
    (table, which, vectors), m, k, n = node.inputs, node.m, node.k, node.size // node.m
    left, right = given[0], given[2]
    if left and table.size == k and all(t.index.known and t.offsets == (0,) for t in left):
        # X @ beta, with no index array the size of X.
        return [
            Term(
                ZERO,
                ONE,
                Stack.of(vectors * Stack(t.scale * t.matrix.flat(k), 1, k, ZERO).flat(n), n, k),
                tuple(np.broadcast_to(t.index.value, k).astype(np.intp).tolist()),
            )
            for t in left
        ]
    count = table.size // (m * k)
    in_table = Stack(positions(table.size), count, m * k, which).flat(n)
    in_vectors = constant(np.arange(n * k).reshape(n, k).repeat(m, axis=0))
    own, other = (
        (in_table, take(vectors, in_vectors)) if left else (in_vectors, take(table, in_table))
    )
    return _row_sums(_scaled([t.rows(own) for t in left or right or []], other.__mul__), n * m, k)


def _joined(node: Node, given: list[list[Term] | None]) -> list[Term]:
    result, first, cells = [], 0, np.arange(node.size)
    for part, terms in zip(node.inputs, given, strict=True):
        if terms:
            own = np.clip(cells - first, 0, part.size - 1)
            inside = constant(own == cells - first)
            result += _scaled([term.rows(own) for term in terms], inside.__mul__)
        first += part.size
    return result


def _new_terms(node: Node, given: list[list[Term] | None]) -> list[Term] | None:
    op, a, b, x = node.op, given[0], given[-1], node.inputs
    if op in ("add", "subtract"):
        return (a or []) + _scaled(b, (ONE if op == "add" else -ONE).__mul__)
    if op == "where" and a is None:
        yes = _scaled(given[1], lambda scale: each("where", x[0], scale, 0.0))
        return yes + _scaled(b, lambda scale: each("where", x[0], 0.0, scale))
    if op == "join":
        return _joined(node, given)
    if sum(terms is not None for terms in given) > 1:
        return None
    if op == "multiply":
        return _scaled(a or b, x[a is not None].__mul__)
    if op == "apply" and given[1] is None:
        return _products(node, given)
    if a is None:
        return None
    if op == "take":
        return [term.rows(x[1]) for term in a]
    if op == "divide":
        return _scaled(a, x[1].__rtruediv__)
    return _row_sums(a, node.size, node.k) if op == "row_sum" else a if op == "copy" else None


def _linear_rule(node: Node, given: list[list[Term] | None]) -> list[Term] | None:
    alike: dict[Any, Term] = {}
    for term in _new_terms(node, given) or []:
        key = term.index, term.matrix, term.offsets
        alike[key] = replace(term, scale=alike[key].scale + term.scale) if key in alike else term
    return list(alike.values()) if 0 < len(alike) <= _MOST_TERMS else None


def linear(root: Node, leaf: Node) -> list[Term] | None:
    """The terms of the root that hold the leaf, if it is affine in it."""
    return _read(root, leaf, [Term(positions(leaf.size))], _linear_rule)
