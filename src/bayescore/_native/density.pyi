from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_Array = NDArray[np.float64]

SIGNATURES: dict[str, int]

class Function:
    def __init__(
        self, name: str, source: Any, size: int, vectorized: bool, paired: bool, owner: Any = None
    ) -> None: ...

class Density:
    exact_gradient: bool
    def __init__(
        self,
        prior: Function | None,
        likelihood: Function,
        gradient: Function | None,
        low: _Array,
        high: _Array,
        transform: bool,
    ) -> None: ...
    def set_reference(self, mean: _Array, std: _Array) -> None: ...
    def set_ceiling(self, ceiling: Function) -> None: ...
    def set_poll(self, poll: Callable[[], None]) -> None: ...
    def set_steps(self, steps: ArrayLike) -> None: ...
    def evaluate(self, points: _Array, strict: bool = ...) -> _Array: ...
    def differentiate(self, point: _Array) -> tuple[_Array, _Array]: ...
    def allows(self, points: _Array) -> NDArray[np.bool_]: ...
    def constrain(self, points: _Array) -> None: ...
