import numpy as np
from numpy.typing import NDArray

from bayescore._native.density import Density

_Array = NDArray[np.float64]

def bracket_steps(
    density: Density, point: _Array, directions: _Array | None, steps: _Array, reach: float
) -> None: ...
