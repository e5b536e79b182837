"""The values that a formula can take, by interval arithmetic."""

import math

import numpy as np
from scipy.special import expit, ndtr

from bayescore.mcmc._arrays.nodes import Node, Span, ordered

ANY: Span = -math.inf, math.inf, False
_RISING = {"exp": np.exp, "logistic": expit, "probit": ndtr, "floor": np.floor}
_RISING_FROM = {"sqrt": (np.sqrt, 0.0), "log": (np.log, 0.0), "log1p": (np.log1p, -1.0)}


def _product(a: Span, b: Span, times: int = 1) -> Span:
    ends = [x * y * times if x and y else 0.0 for x in a[:2] for y in b[:2]]
    return min(ends), max(ends), a[2] and b[2]


def _hull(spans: list[Span]) -> Span:
    lows, highs, wholes = zip(*spans, strict=True)
    return min(lows), max(highs), all(wholes)


def _of_values(values: np.ndarray) -> Span:
    values = values[~np.isnan(values)]
    whole = bool((values == np.floor(values)).all())
    return float(values.min(initial=np.inf)), float(values.max(initial=-np.inf)), whole


def _of(node: Node, spans: list[Span]) -> Span:
    op, a, b = node.op, spans[0], spans[-1]
    if op in ("take", "copy"):
        return a
    if op in ("join", "where"):
        return _hull(spans[op == "where" :])
    if op in ("less", "equal"):
        return 0.0, 1.0, True
    if op in ("add", "subtract"):
        b = b if op == "add" else (-b[1], -b[0], b[2])
        return a[0] + b[0], a[1] + b[1], a[2] and b[2]
    if op == "maximum":
        return max(a[0], b[0]), max(a[1], b[1]), a[2] and b[2]
    if op in ("multiply", "weigh", "apply"):
        low, high, whole = _product(a, b, node.k or 1)
        return max(low, 0.0) if node.inputs[0] is node.inputs[1] else low, high, whole
    if op == "row_sum":
        return _product(a, (1.0, 1.0, True), node.k)
    if op == "divide" and b[0] >= 0 and b[1] > 0:
        return _product(a, (1 / b[1], 1 / b[0] if b[0] else math.inf, False))
    if op == "softplus" or (op == "power" and a[0] >= 0):
        return 0.0, math.inf, False
    if op in _RISING or op in _RISING_FROM:
        function, least = _RISING_FROM.get(op) or (_RISING[op], -math.inf)
        with np.errstate(all="ignore"):
            low, high = function(np.maximum(a[:2], least)).tolist()
        return low, high, op == "floor"
    return ANY


def span(root: Node) -> Span:
    for node in ordered([root], lambda node: node.span is None):
        if node.inputs:
            found = _of(node, [each.span or ANY for each in node.inputs])
            node.span = ANY if math.isnan(found[0]) or math.isnan(found[1]) else found
        else:
            node.span = _of_values(node.value) if node.known else ANY
    return root.span or ANY
