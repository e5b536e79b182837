import numpy as np
from numpy.typing import NDArray

_Array = NDArray[np.float64]

class Stationary:
    def __init__(
        self, profile: str, variance: float, inverse_length: _Array, period: _Array, shape: _Array
    ) -> None: ...
    def fill(self, a: _Array, b: _Array, out: _Array) -> None: ...
    def contract(
        self, a: _Array, b: _Array, weights: _Array
    ) -> tuple[dict[str, _Array], _Array]: ...
