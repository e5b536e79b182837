"""NumPy's indexing, where an index may be a formula."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from bayescore._core.validation import unmasked
from bayescore.mcmc._arrays.nodes import ZERO, Node, constant, take
from bayescore.mcmc._arrays.spans import span
from bayescore.mcmc._names import Shape


def _as_array(name: str, item: Any) -> np.ndarray:
    array = np.asarray(unmasked(item))
    if array.dtype.kind == "f" and (array == np.floor(array)).all() and np.isfinite(array).all():
        return np.clip(array, -(2**62), 2**62).astype(np.intp)
    if array.dtype.kind not in "biu":
        odd = (
            array[~np.isfinite(array) | (array != np.floor(array))]
            if array.dtype.kind == "f"
            else array
        )
        raise IndexError(
            f"An index of {name} must hold whole numbers; got {odd.ravel()[:1].tolist()[0]!r}. "
            "numpy.unique(labels, return_inverse=True) numbers labels."
        )
    return array


def _one_for_each_axis(name: str, shape: Shape, key: list[Any]) -> list[Any]:
    """The key with no masks or ellipsis. None stands for a new axis."""
    plain = (slice, tuple, type(None), type(...))
    key = [x if isinstance(x, plain) or _is_number(x) else _as_array(name, x) for x in key]
    masks = [isinstance(x, np.ndarray) and x.dtype == bool for x in key]
    used = sum(
        x.ndim if mask else x is not None and x is not ...
        for x, mask in zip(key, masks, strict=True)
    )
    if used > len(shape) or sum(x is ... for x in key) > 1:
        raise IndexError(
            f"{name} has shape {shape}, so it cannot take {max(used, len(key))} indices."
        )
    items: list[Any] = []
    for item, mask in zip(key, masks, strict=True):
        axis = sum(x is not None for x in items)
        if mask and (not item.ndim or item.shape != shape[axis : axis + item.ndim]):
            raise IndexError(
                f"A mask of shape {item.shape} does not fit {name}, of shape {shape}. To use "
                "True and False as indices, convert them to integers."
            )
        items += (
            item.nonzero() if mask else [np.s_[:]] * (len(shape) - used) if item is ... else [item]
        )
    while items and isinstance(items[-1], slice) and items[-1] == np.s_[:]:
        items.pop()
    return items


def _is_number(item: Any) -> bool:
    return isinstance(item, Integral) and not isinstance(item, bool)


def _check_range(name: str, axis: int, side: int, item: Any) -> None:
    if isinstance(item, tuple):
        low, high, whole = span(item[0])
        if not whole:
            raise IndexError(f"{item[2]} need not be a whole number, so it cannot index {name}.")
        found = f"{item[2]} can be {high if low >= 0 else low:g}" if low < 0 or high >= side else ""
    elif isinstance(item, np.ndarray):
        # In data, a negative index is far more often a code for a gap than a count from the end.
        bad = np.argwhere(np.atleast_1d((item < 0) | (item >= side)))[:1].tolist()
        found = f"the index has {np.atleast_1d(item)[*bad[0]]} at {bad[0]}" if bad else ""
    else:
        found = f"got {item}" if _is_number(item) and not -side <= item < side else ""
    if found:
        raise IndexError(f"Axis {axis} of {name} takes indices from 0 to {side - 1}; {found}.")


def selection(name: str, shape: Shape, key: list[Any]) -> tuple[Node, Shape, Shape]:
    """Which rows a key picks, in what shape, and the shape of a row: the axes that it leaves alone.

    In the key, a formula is (node, shape, description).
    """
    items = _one_for_each_axis(name, shape, key)
    axes = [x for x in items if x is not None]
    for axis, item in enumerate(axes):
        _check_range(name, axis, shape[axis], item)
    # NumPy lays out the result, on an array in which a formula's axis runs over its own elements.
    sides = [
        math.prod(x[1]) if isinstance(x, tuple) else n for x, n in zip(axes, shape, strict=False)
    ]
    plain = tuple(
        np.arange(math.prod(x[1])).reshape(x[1]) if isinstance(x, tuple) else x for x in items
    )
    try:
        batch = np.broadcast_to(False, sides)[plain].shape
    except (IndexError, TypeError, ValueError) as error:
        raise IndexError(f"The indices of {name} do not fit: {error}") from None
    if 0 in batch:
        raise IndexError(f"The indices of {name} pick nothing.")
    which = ZERO
    for axis, (item, grid) in enumerate(zip(axes, np.indices(sides, sparse=True), strict=True)):
        places = constant(np.broadcast_to(grid, sides)[plain])
        which = which * shape[axis] + (take(item[0], places) if isinstance(item, tuple) else places)
    return which, batch, shape[len(axes) :]
