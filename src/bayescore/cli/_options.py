"""Command-line options made from a signature and its docstring, so that they cannot drift."""

import argparse
import inspect
from collections.abc import Callable, Collection
from typing import Any, get_args, get_origin

from bayescore.cli._docstrings import describe
from bayescore.cli._values import parse_kernel, parse_value
from bayescore.cli._wording import flag, in_flags
from bayescore.kernels import Kernel

# A command starts from no earlier fit, so there is nothing to go on from.
LEFT_OUT = ("warm_start",)


def _reader(annotation: Any) -> Callable[[str], Any]:
    members = get_args(annotation)
    classes = {each.__name__: each for each in members if hasattr(each, "__dataclass_fields__")}

    def read(text: str) -> Any:
        try:
            value = parse_kernel(text) if Kernel in members else parse_value(text, classes)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None
        if get_origin(annotation) is Collection and isinstance(value, str):
            return (value,) if value else ()
        return value

    return str if annotation is str else read


def add_options(
    parser: argparse.ArgumentParser, maker: Any, *, skip: Collection[str] = LEFT_OUT
) -> None:
    """Add an option for each parameter of a class or function. Only those given are set."""
    group = parser.add_argument_group(
        f"options of {maker.__name__}",
        "A VALUE is a number, a word, a list such as 1,2 or [[1,2],[3,4]], a dict such as "
        "{a:[b]}, or @FILE for a .json or .npy file. Defaults are in brackets.",
    )
    parameters = inspect.signature(maker).parameters
    names = [name for name in parameters if name not in skip]
    for name in names:
        annotation, default = parameters[name].annotation, parameters[name].default
        required = default is inspect.Parameter.empty
        shown = "" if required or default in (None, ()) else f" [{default}]"
        if name == "verbose":
            shown = " [on a terminal]"
        form: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
        if annotation is not bool:
            metavar = "TEXT" if Kernel in get_args(annotation) else "VALUE"
            form = {"type": _reader(annotation), "metavar": metavar, "required": required}
        group.add_argument(
            flag(name),
            dest=f"option_{name}",
            default=argparse.SUPPRESS,
            help=(in_flags(describe(maker, name), names) + shown).replace("%", "%%"),
            **form,
        )
    parser.set_defaults(flags=names)


def given_options(arguments: argparse.Namespace) -> dict[str, Any]:
    given = vars(arguments).items()
    return {key.removeprefix("option_"): value for key, value in given if key.startswith("option_")}
