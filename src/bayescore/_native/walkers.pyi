from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Array = NDArray[np.float64]

class Walkers:
    def __init__(
        self,
        density: Any,
        generators: list[np.random.Generator],
        state: dict[str, _Array],
        move: str,
        proposal: Callable | None,
        strict: bool,
    ) -> None: ...
    def run(
        self,
        first: int,
        stop: int,
        clock: int,
        thin: int,
        adapt: float,
        draws: _Array,
        log_density: _Array | None,
        by_rung: _Array | None,
    ) -> None: ...
