"""The values of options, read from text. Text is parsed, and never run."""

import ast
import inspect
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayescore import kernels

_WORDS = {"true": True, "false": False, "none": None, "null": None, "inf": float("inf")}
_KERNELS = {
    name: getattr(kernels, name)
    for name in kernels.__all__
    if name not in ("Kernel", "Sum", "Product")
}
_UNREADABLE = (SyntaxError, TypeError, ValueError, RecursionError, MemoryError, OverflowError)


def _literal(node: ast.expr | None) -> Any:
    """A Python or JSON literal, in which a bare word is a string."""
    match node:
        case ast.Name(word):
            return _WORDS.get(word.lower(), word)
        case ast.Constant(bool() | int() | float() | str() | None as value):
            return value
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            if isinstance(number := _literal(operand), int | float):
                return -number if isinstance(sign, ast.USub) else number
        case ast.List(items):
            return [_literal(item) for item in items]
        case ast.Tuple(items):
            return tuple(_literal(item) for item in items)
        case ast.Dict(keys, values):
            return {_literal(key): _literal(item) for key, item in zip(keys, values, strict=True)}
    raise ValueError(f"{ast.unparse(node) if node else '**'} is not a number, word, list or dict")


def _call(node: ast.Call, classes: Mapping[str, Any], what: str) -> Any:
    name = ast.unparse(node.func)
    known = {each.lower(): made for each, made in classes.items()}
    if name.lower() not in known:
        raise ValueError(f"there is no {what} {name}; there are {', '.join(classes)}")
    options = {str(keyword.arg): _literal(keyword.value) for keyword in node.keywords}
    made = known[name.lower()]
    parameters = inspect.signature(made).parameters
    if len(node.args) > len(parameters) or not options.keys() <= parameters.keys():
        raise ValueError(f"{made.__name__} takes {', '.join(parameters)}")
    return made(*map(_literal, node.args), **options)


def _kernel(node: ast.expr) -> Any:
    match node:
        case ast.BinOp(left, ast.Add() | ast.Mult() as join, right):
            first, second = _kernel(left), _kernel(right)
            if not (isinstance(first, kernels.Kernel) or isinstance(second, kernels.Kernel)):
                raise ValueError("+ and * must join kernels")
            return first + second if isinstance(join, ast.Add) else first * second
        case ast.Name():
            return _kernel(ast.Call(node, [], []))
        case ast.Call():
            return _call(node, _KERNELS, "kernel")
    return _literal(node)


def _tree(text: str) -> ast.expr:
    try:
        return ast.parse(text.strip(), mode="eval").body
    except SyntaxError as error:
        raise ValueError(error.msg) from None


def parse_kernel(text: str) -> kernels.Kernel:
    """Read ``"RBF() + Periodic(period=1)"``. Only kernels, literals, + and * are understood."""
    try:
        if not isinstance(kernel := _kernel(_tree(text)), kernels.Kernel):
            raise ValueError("it names no kernel")
    except _UNREADABLE as error:
        raise ValueError(f"cannot read {text!r:.200}: {error}") from None
    return kernel


def _from_file(path: str) -> Any:
    try:
        if path.endswith(".npy"):
            return np.load(path, allow_pickle=False)
        with open(path, encoding="utf-8-sig") as stream:
            return json.load(stream)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except (*_UNREADABLE, EOFError) as error:
        raise ValueError(f"{path} is neither JSON nor a .npy array of numbers: {error}") from None


def parse_value(text: str, classes: Mapping[str, Any]) -> Any:
    """A literal, a call of one of the classes, or ``@file``. The estimator judges other words."""
    if text.startswith("@"):
        return _from_file(text[1:])
    try:
        node = _tree(text)
        return _call(node, classes, "class") if isinstance(node, ast.Call) else _literal(node)
    except _UNREADABLE as error:
        if any(bracket in text for bracket in "([{"):
            raise ValueError(f"cannot read {text!r:.200}: {error}") from None
        return text
