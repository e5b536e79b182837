"""Command-line options made from an estimator's signature and docstring, so that they agree."""

import argparse
import ast
import inspect
import re
from typing import Any, get_args

from bayescore import kernels

# Arrays have no place on a command line.
_LEFT_OUT = {"inducing_points"}
_ENTRY = re.compile(r"^(\w+) : (.*)\n((?:    .*\n)*)", re.MULTILINE)


def _evaluate(node: ast.expr) -> Any:
    match node:
        case ast.BinOp(left, ast.Add(), right):
            return _evaluate(left) + _evaluate(right)
        case ast.BinOp(left, ast.Mult(), right):
            first, second = _evaluate(left), _evaluate(right)
            if not (isinstance(first, kernels.Kernel) or isinstance(second, kernels.Kernel)):
                raise ValueError("* must join kernels")
            return first * second
        case ast.Name():
            return _evaluate(ast.Call(node, [], []))
        case ast.Call(ast.Name(name), arguments, keywords):
            known = {k.lower(): k for k in kernels.__all__ if k not in ("Kernel", "Sum", "Product")}
            if name.lower() not in known:
                raise ValueError(
                    f"there is no kernel {name}; there are {', '.join(known.values())}"
                )
            options = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in keywords}
            return getattr(kernels, known[name.lower()])(
                *map(ast.literal_eval, arguments), **options
            )
    return ast.literal_eval(node)


def parse_kernel(text: str) -> kernels.Kernel:
    """Read ``"RBF() + Periodic(period=1)"``. Only kernels, literals, + and * are understood."""
    try:
        kernel = _evaluate(ast.parse(text.strip(), mode="eval").body)
        if not isinstance(kernel, kernels.Kernel):
            raise ValueError("it names no kernel")
    except (SyntaxError, TypeError, ValueError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"cannot read {text!r}: {error}") from None
    return kernel


def _parse_value(text: str) -> Any:
    """A number or a pair of them; any other word is left for the estimator to judge."""
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError):
        return text


def _descriptions(estimator: type) -> dict[str, str]:
    from bayescore.gp import GPRegressor  # documents the options that the family shares

    found = {}
    for documented in (GPRegressor, estimator):
        for name, kind, body in _ENTRY.findall(inspect.getdoc(documented) or ""):
            choices = f"{kind}. " if kind.startswith("{") else ""
            found[name] = choices + " ".join(body.replace("``", "").split())
    return found


def add_estimator_options(parser: argparse.ArgumentParser, estimator: type) -> None:
    group = parser.add_argument_group(f"options of {estimator.__name__}")
    descriptions = _descriptions(estimator)
    for name, parameter in inspect.signature(estimator).parameters.items():
        if name in _LEFT_OUT:
            continue
        default = "" if parameter.default is None else f" [{parameter.default}]"
        kind: dict[str, Any] = {"type": _parse_value, "metavar": "VALUE"}
        if parameter.annotation is bool:
            kind = {"action": argparse.BooleanOptionalAction}
        elif kernels.Kernel in get_args(parameter.annotation):
            kind = {"type": parse_kernel, "metavar": "TEXT"}
        group.add_argument(
            "--" + name.replace("_", "-"),
            default=argparse.SUPPRESS,
            help=(descriptions.get(name, "") + default).replace("%", "%%"),
            **kind,
        )


def build_estimator(estimator: type, arguments: argparse.Namespace) -> Any:
    names = inspect.signature(estimator).parameters
    return estimator(**{name: value for name, value in vars(arguments).items() if name in names})
