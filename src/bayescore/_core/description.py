"""Say what a job is, in short texts that stay the same from release to release."""

import hashlib
import inspect
import json
import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from bayescore._core.sparse import canonical_csr
from bayescore._core.stored import as_stored

_BLOCK_VALUES = 2**19
_LONGEST = 60


def _numbers(block: np.ndarray) -> bytes:
    """Equal values give equal bytes, whatever their type, order, sign of zero or kind of NaN."""
    with np.errstate(invalid="ignore"):
        floats = np.add(block, 0.0, dtype="<f8", order="C")
    floats[np.isnan(floats)] = np.nan
    if block.dtype.kind in "iu" and (large := np.abs(floats) >= 2**53).any():
        return floats.tobytes() + block[large].astype("<u8").tobytes()
    return floats.tobytes()


def _cells(block: np.ndarray) -> bytes:
    if np.ma.isMaskedArray(block):
        numeric = block.dtype.kind in "biuf"
        block = np.ma.filled(block.astype(float if numeric else object), np.nan)
    if block.dtype.kind == "O" and all(isinstance(cell, float) for cell in block.flat):
        block = block.astype(float)
    if block.dtype.kind in "biuf":
        return _numbers(block)
    cells = block.astype(str) if block.dtype.kind in "mM" else block
    return "".join(f"{_text(cell)}," for cell in cells.ravel().tolist()).encode()


def _blocks(values: Any) -> Iterator[np.ndarray]:
    size = max(_BLOCK_VALUES // max(math.prod(values.shape[1:]), 1), 1)
    for start in range(0, values.shape[0], size):
        if not hasattr(values, "iloc"):
            yield values[start : start + size]
            continue
        block = values.iloc[start : start + size]
        types = block.dtypes if block.ndim == 2 else [block.dtype]
        if block.ndim == 2 and all(each.kind in "biuf" for each in types):
            floats = block.to_numpy(float, na_value=np.nan)
            whole = floats[:, [each.kind in "iu" for each in types]]
            yield block.astype(object).to_numpy() if (np.abs(whole) >= 2**53).any() else floats
        else:
            yield block.to_numpy()


def _table(values: Any) -> str:
    digest = hashlib.sha256()
    if sparse.issparse(values):
        matrix = canonical_csr("An argument", values, None)
        parts = [matrix.indptr, matrix.indices, matrix.data]
    else:
        parts = [values]
    for kind in values.dtypes if hasattr(values, "iloc") and values.ndim == 2 else ():
        if hasattr(kind, "categories"):  # whose order and unused members a model may keep
            parts.append(np.asarray(kind.categories))
    for part in parts:
        for block in _blocks(part):
            digest.update(_cells(block))
    shape = " x ".join(f"{size:,}" for size in values.shape)
    return f"{shape} values with digest {digest.hexdigest()[:32]}"


def _text(value: Any) -> str:
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.ndim):
        value = value.item()
    if isinstance(value, str):
        return json.dumps(value)
    if value is None or isinstance(value, bool | int | bytes | complex):
        return repr(value)
    if isinstance(value, Real):
        return repr(float(value) + 0.0).removesuffix(".0")
    if (stored := as_stored(value)) is not None:
        return _table(stored)
    if isinstance(value, np.ndarray) or hasattr(value, "iloc") or sparse.issparse(value):
        return _table(value)
    if isinstance(value, list | tuple | range):
        if value and all(isinstance(item, int | float | np.number) for item in value):
            return _table(np.array(value))
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(map(_text, value)))}}}"
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{_text(key)}: {_text(item)}' for key, item in value.items())}}}"
    if isinstance(value, np.random.Generator):
        return _text(value.bit_generator.state)
    if isinstance(value, np.random.RandomState):
        return _text(value.get_state(legacy=False))
    if isinstance(value, partial):
        return _text([value.func, value.args, value.keywords])
    if isinstance(value, type) or (callable(value) and hasattr(value, "__qualname__")):
        if not isinstance(value, type) and "<" in value.__qualname__:
            raise TypeError(
                f"A checkpoint knows a function by its name, and {value.__qualname__} could be any "
                "of several. Define it at the top level of a module."
            )
        return value.__qualname__
    if hasattr(value, "__array__"):
        return _text(np.asarray(value))
    if hasattr(value, "get_params"):
        return type(value).__name__ + _text(value.get_params(deep=False))
    if hasattr(value, "__dict__") and vars(value):
        return type(value).__name__ + _text(vars(value))
    if type(value).__repr__ is object.__repr__ or isinstance(value, Iterator):
        raise TypeError(f"A checkpoint cannot tell one {type(value).__name__} from another.")
    return repr(value)


def describe(value: Any) -> str:
    """A small value as it is, and any other as a digest of all that it holds.

    Tables are read in blocks. A function is known by its name alone.
    """
    text = _text(value)
    if len(text) <= _LONGEST or text[0].isdigit():
        return text
    return f"a value with digest {hashlib.sha256(text.encode()).hexdigest()[:32]}"


def at_defaults(function: Callable, arguments: Mapping[str, Any]) -> set[str]:
    """The arguments that are at their defaults, which a release without them matches."""
    return {
        name
        for name, declared in inspect.signature(function).parameters.items()
        if name in arguments
        and type(arguments[name]) is type(declared.default)
        and describe(arguments[name]) == describe(declared.default)
    }
