"""Facts on standard output: aligned for a person, or strict JSON for a program."""

import argparse
import json
import math
import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from bayescore._core.files import atomic_write

MOST_CELLS = 200


def add_json_argument(parser: Any, what: str = "print the result as JSON") -> None:
    parser.add_argument("--json", action="store_true", help=what)


def as_json(value: Any) -> Any:
    """Plain data. JSON has no NaN or infinity, so they become null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [as_json(item) for item in value]
    return value if isinstance(value, int | str | None) else str(value)


def print_json(value: Any) -> None:
    print(json.dumps(as_json(value), indent=2, allow_nan=False))


@contextmanager
def json_rows(path: str | None) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """A function that writes a block of named columns as JSON Lines."""
    with nullcontext(sys.stdout.buffer) if path in (None, "-") else atomic_write(str(path)) as out:

        def write(block: Mapping[str, Any]) -> None:
            columns = [c.to_pylist() if hasattr(c, "to_pylist") else c for c in block.values()]
            rows = (
                dict(zip(block, row, strict=True)) for row in zip(*as_json(columns), strict=True)
            )
            out.write("".join(f"{json.dumps(row, allow_nan=False)}\n" for row in rows).encode())

        yield write


def as_text(value: Any) -> str:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.2f}" if 1e4 <= abs(value) < 1e15 else f"{value:.6g}"
    if isinstance(value, Mapping):
        few = 0 < len(value) <= MOST_CELLS
        return aligned(value) if few else f"{len(value):,} entries"
    if isinstance(value, np.ndarray) and value.size > MOST_CELLS:
        return f"{' x '.join(f'{size:,}' for size in value.shape)} values"
    if isinstance(value, np.ndarray) and value.ndim != 1:
        return np.array2string(value, precision=5, max_line_width=sys.maxsize)
    if isinstance(value, list | tuple | np.ndarray):
        items = [as_text(item) for item in value[:MOST_CELLS]]
        items += [f"and {len(value) - len(items):,} more"] * (len(value) > len(items))
        nested = any(isinstance(item, list | tuple | np.ndarray | Mapping) for item in value)
        return ("\n" if nested else ", ").join(items)
    return str(value)


def aligned(facts: Mapping[Any, Any], least: int = 0) -> str:
    width = max(least, *(len(str(name)) + 2 for name in facts))
    return "\n".join(
        f"{name!s:{width}}{textwrap.indent(as_text(value), ' ' * width)[width:]}".rstrip()
        for name, value in facts.items()
    )


def report(facts: Mapping[str, Any], arguments: argparse.Namespace) -> None:
    if arguments.json:
        print_json(facts)
    else:
        known = {name.replace("_", " "): fact for name, fact in facts.items() if fact is not None}
        print(aligned(known))


def on_terminal() -> bool:
    """Whether progress has a reader."""
    return sys.stderr.isatty()
