from typing import Any

import numpy as np
from numpy.typing import NDArray

_Array = NDArray[np.float64]

LINKS: dict[str, int]
WIDEST: int

class Likelihood:
    capsule: Any
    def __init__(
        self, X: _Array, y: _Array, offset: _Array, factor: _Array, link: str, constant: float
    ) -> None: ...

class GaussianPrior:
    capsule: Any
    def __init__(self, mean: _Array, variance: _Array) -> None: ...

class Ceiling:
    capsule: Any
    def __init__(
        self,
        centre: _Array,
        root: _Array,
        height: float,
        slope: _Array,
        cubic: _Array,
        weights: _Array,
    ) -> None: ...
