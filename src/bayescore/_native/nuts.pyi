from typing import Any

import numpy as np
from numpy.typing import NDArray

_Array = NDArray[np.float64]

class Nuts:
    def __init__(
        self,
        density: Any,
        generator: np.random.Generator,
        point: _Array,
        directions: _Array,
        step: _Array,
    ) -> None: ...
    def run(
        self,
        first: int,
        stop: int,
        thin: int,
        max_depth: int,
        aim: float,
        draws: _Array,
        gradients: _Array | None,
        records: _Array,
    ) -> None: ...
