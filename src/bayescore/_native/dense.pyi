import numpy as np
from numpy.typing import NDArray

_Array = NDArray[np.float64]

def multiply(
    a: _Array,
    b: _Array,
    out: _Array,
    *,
    transpose_a: bool = ...,
    transpose_b: bool = ...,
    alpha: float = ...,
    beta: float = ...,
) -> None: ...
def gram(
    a: _Array, out: _Array, *, transpose: bool = ..., alpha: float = ..., beta: float = ...
) -> None: ...
def apply_triangle(
    factor: _Array,
    b: _Array,
    *,
    inverse: bool = ...,
    transpose: bool = ...,
    right: bool = ...,
    alpha: float = ...,
) -> None: ...
def factorize(matrix: _Array) -> bool: ...
def invert_triangle(factor: _Array) -> None: ...
def square_triangle(factor: _Array) -> None: ...
def mirror(matrix: _Array) -> None: ...
