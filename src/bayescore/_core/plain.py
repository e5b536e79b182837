"""The results of a fit's steps as lists and arrays, and back, with every type as it was."""

import dataclasses
import hashlib
import sys
from typing import Any

import numpy as np


def _fields(kind: object) -> list[str] | None:
    """Of one of this library's dataclasses or named tuples."""
    if not isinstance(kind, type) or not kind.__module__.startswith("bayescore."):
        return None
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return list(getattr(kind, "_fields", ())) or None


def flatten(value: Any) -> Any:
    """A scalar, an array, or a list that starts with a tag. Raises TypeError for other values."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is np.ndarray and not value.dtype.hasobject:
        # The order in memory decides how later sums round.
        return value if value.flags.forc else value.copy(order="K")
    if isinstance(value, np.number | np.bool_):
        return ["scalar", np.asarray(value)]
    if kind in (list, tuple):
        return [kind.__name__, *map(flatten, value)]
    if kind is dict:
        return ["dict", *map(flatten, value.items())]
    if (names := _fields(kind)) is not None:
        fields = {name: getattr(value, name) for name in names}
        return ["fields", kind.__module__, kind.__qualname__, flatten(fields)]
    raise TypeError(f"A checkpoint cannot hold a {kind.__name__}.")


def rebuild(node: Any) -> Any:
    """The value that was flattened. Raises LookupError if this release has no such type."""
    if not isinstance(node, list):
        return node
    match node:
        case ["scalar", np.ndarray() as array]:
            return array[()]
        case ["list", *items]:
            return list(map(rebuild, items))
        case ["tuple", *items]:
            return tuple(map(rebuild, items))
        case ["dict", *items]:
            return dict(map(rebuild, items))
        case ["fields", str(module), str(name), held]:
            # Nothing is imported, and no constructor is called.
            kind, fields = vars(sys.modules[module])[name], rebuild(held)
            if _fields(kind) == list(fields):
                if issubclass(kind, tuple):
                    return tuple.__new__(kind, fields.values())
                instance = object.__new__(kind)
                for field, value in fields.items():
                    object.__setattr__(instance, field, value)
                return instance
    raise LookupError("an entry is of no known kind")


def digest(value: Any) -> str | None:
    """A digest of every bit of a value, or None if it cannot be flattened."""
    found = hashlib.sha256()

    def add(node: Any) -> None:
        if isinstance(node, np.ndarray):
            found.update(f"{node.dtype.str}{node.shape}".encode())
            found.update(node.tobytes())
        elif isinstance(node, list):
            found.update(b"[%d" % len(node))
            for item in node[3:] if node[0] == "fields" else node:  # a class may move
                add(item)
        else:
            found.update(f",{node!r}".encode())

    try:
        add(flatten(value))
    except TypeError:
        return None
    return found.hexdigest()[:32]
