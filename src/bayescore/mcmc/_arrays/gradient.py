"""The gradient of a formula, as a formula."""

import math

import numpy as np

from bayescore.mcmc._arrays.algebra import Squares, Stack, apply, outer, repeat, summed
from bayescore.mcmc._arrays.nodes import ELEMENTWISE, ONE, ZERO, Node, each, log, ordered, take

_ROOT_TWO_PI = math.sqrt(2 * math.pi)


def _slope(y: Node, place: int) -> Node:
    """The derivative of an elementwise operation in one of its inputs."""
    a, b = y.inputs[0], y.inputs[-1]
    rules = {
        "add": lambda: ONE,
        "copy": lambda: ONE,
        "subtract": lambda: -ONE if place else ONE,
        "multiply": lambda: a if place else b,
        "weigh": lambda: a if place else b,
        "divide": lambda: -y / b if place else 1 / b,
        "power": lambda: each("weigh", y, log(a)) if place else each("weigh", b, a ** (b - 1)),
        "maximum": lambda: each("less", a, b) if place else 1 - each("less", a, b),
        "where": lambda: each("where", a, place == 1, place == 2),
        "sqrt": lambda: 0.5 / y,
        "exp": lambda: y,
        "log": lambda: 1 / a,
        "log1p": lambda: 1 / (1 + a),
        "softplus": lambda: each("logistic", a),
        "logistic": lambda: y * each("logistic", -a),
        "probit": lambda: each("exp", a * a * -0.5) / _ROOT_TWO_PI,
        "log_probit": lambda: each("exp", a * a * -0.5 - y) / _ROOT_TWO_PI,
        "log_gamma": lambda: each("digamma", a),
    }
    return ZERO if y.op in ("less", "equal", "floor") else rules[y.op]()


def _through_triangle(y: Node, pull: Node) -> Node:
    n, k = y.size // y.k**2, y.k
    result, pulls, lower = Squares(y, n, k), Squares(pull, n, k), np.tri(k)
    if y.op == "invert":
        return -(result.T @ pulls @ result.T).masked(lower).node
    # Murray (2016), "Differentiation of the Cholesky decomposition".
    half, inverse = lower - np.eye(k) / 2, result.inverse_triangle()
    both = inverse.T @ (result.T @ pulls).masked(half) @ inverse
    return Squares(both.node + both.T.node, n, k).masked(half).node


def _pulled(y: Node, place: int, pull: Node) -> Node:
    """The gradient in one input, from that in the result."""
    x = y.inputs[place]
    if y.op in ELEMENTWISE:
        # A branch that was not taken may have an infinite slope.
        part = each("weigh", pull, _slope(y, place))
        return part if x.size == y.size else summed(part, y.size)
    if y.op == "join":
        return take(pull, sum(each.size for each in y.inputs[:place]) + np.arange(x.size))
    if y.op == "row_sum":
        return repeat(pull, y.size, y.k)
    if y.op in ("cholesky", "invert"):
        return _through_triangle(y, pull)
    if place == 1:  # an index
        return ZERO
    if y.op == "take":
        return summed(pull, y.size, y.inputs[1], x.size)
    (table, which, vectors), n, m, k = y.inputs, y.size // y.m, y.m, y.k
    count = table.size // (m * k)
    if place == 0:
        return outer(ONE, Stack.of(pull, n, m), Stack.of(vectors, n, k), n, which, count)
    turned = take(table, np.arange(table.size).reshape(count, m, k).transpose(0, 2, 1))
    return apply(Stack(turned, count, m * k, which), pull, n, m)


def gradient(root: Node, leaves: list[Node]) -> list[Node]:
    pulls, wanted = {root: ONE}, frozenset(leaves)
    for node in reversed(ordered([root], lambda node: node.leaves & wanted)):
        for place, x in enumerate(node.inputs):
            if x.leaves & wanted and pulls.get(node, ZERO) is not ZERO:
                pulls[x] = pulls.get(x, ZERO) + _pulled(node, place, pulls[node])
    return [pulls.get(each, ZERO) for each in leaves]
