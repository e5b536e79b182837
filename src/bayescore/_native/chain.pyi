import numpy as np
from numpy.typing import NDArray

_Array = NDArray[np.float64]

class Chain:
    def __init__(self, start: _Array, matrix: _Array) -> None: ...
    def first_carry(self) -> _Array: ...

class Sweep:
    spare: _Array
    def __init__(self, states: int, capacity: int) -> None: ...
    def forward(
        self,
        chain: Chain,
        table: _Array,
        index: NDArray[np.intp] | None,
        last: NDArray[np.uint8],
        carry: _Array,
        best: bool,
        gaussians: _Array | None = None,
    ) -> tuple[float, int]: ...
    def decode(
        self,
        chain: Chain,
        table: _Array,
        index: NDArray[np.intp] | None,
        gaussians: _Array | None,
        ends: NDArray[np.intp],
        out: NDArray[np.intp],
    ) -> tuple[float, int]: ...
    def gather(
        self,
        chain: Chain,
        table: _Array,
        index: NDArray[np.intp] | None,
        gaussians: _Array | None,
        ends: NDArray[np.intp],
        smooths: bool,
    ) -> tuple[float, int, tuple[_Array, _Array, _Array] | None]: ...
    def filtered(self, out: _Array) -> None: ...
    def spent(self) -> _Array: ...
    def smooth(self, later: _Array, out: _Array) -> _Array: ...
    def sample(self, uniforms: _Array, later: int, out: NDArray[np.intp]) -> None: ...
    def trace_back(self, later: int, out: NDArray[np.intp]) -> None: ...

def walk(
    cumulative: _Array, uniforms: _Array, last: NDArray[np.uint8], out: NDArray[np.intp]
) -> None: ...
