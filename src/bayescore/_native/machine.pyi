from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Array = NDArray[np.float64]

OPERATIONS: list[str]

class NotFinite(ArithmeticError): ...

class Machine:
    capsule: Any
    def __init__(
        self,
        instructions: list[tuple[str, _Array, list[_Array], int, int]],
        split: int,
        callbacks: Sequence[Callable[[], None]] = (),
    ) -> None: ...
    def run(
        self,
        generator: np.random.Generator | None,
        first: int = 0,
        stop: int = 1,
        thin: int = 1,
        source: _Array | None = None,
        sink: _Array | None = None,
        poll: Callable[[], None] | None = None,
    ) -> None: ...
