"""Names for the array types that signatures use."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Vector = NDArray[np.float64]
Matrix = NDArray[np.float64]
Indices = NDArray[np.intp]
MaybeArray = ArrayLike | None


class Lookup(NamedTuple):
    """The matrix ``table[picks]``, for rows that are of only a few kinds."""

    table: Matrix
    picks: Indices
