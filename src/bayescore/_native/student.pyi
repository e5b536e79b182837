import numpy as np
from numpy.typing import NDArray

_Array = NDArray[np.float64]

def tails(x: _Array, centres: _Array, scales: _Array, powers: _Array) -> _Array: ...
