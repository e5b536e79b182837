import numpy as np
from numpy.typing import NDArray

_Array = NDArray[np.float64]

def weigh(
    product: _Array,
    cross: _Array,
    coefficients: _Array,
    residual: _Array,
    precision: _Array,
    powers: _Array | None = ...,
) -> tuple[_Array, _Array]: ...
