"""The ways in which the same numbers can be held."""

import numpy as np
import pandas as pd


def integers(values):
    """Bytes where they are enough, as their differences and squares wrap round."""
    if np.isnan(values).any():
        return values
    return values.astype(np.uint8 if 0 <= values.min() <= values.max() < 256 else np.int32)


def strided(values):
    every_other = (slice(None, None, 2),) * values.ndim
    room = np.full([2 * size for size in values.shape], -7, values.dtype)
    room[every_other] = values
    return room[every_other]


def unaligned(values):
    moved = np.empty(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    moved[...] = values
    assert not moved.flags.aligned
    return moved


def read_only(values):
    values.flags.writeable = False
    return values


def frame(values):
    """The index is not the rows' order, which must not matter."""
    kind = {1: pd.Series, 2: pd.DataFrame}.get(values.ndim)
    return kind(values, index=np.arange(len(values))[::-1]) if kind else values


LAYOUTS = {
    "float32": lambda values: values.astype(np.float32 if values.dtype == float else np.int16),
    "integers": integers,
    "big-endian": lambda values: values.astype(values.dtype.newbyteorder(">")),
    "Fortran order": np.asfortranarray,
    "strided": strided,
    "negative strides": lambda values: np.flip(np.flip(values).copy()),
    "unaligned": unaligned,
    "read-only": read_only,
    "lists": np.ndarray.tolist,
    "frames": frame,
}
