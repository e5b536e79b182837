import numpy as np
from numpy.typing import NDArray

_Array = NDArray[np.float64]

def initial_state(
    residual: _Array, prior: _Array, noise: _Array, information: bool, labels: _Array | None = ...
) -> _Array: ...
def scores(state: _Array) -> _Array: ...
def choose(
    state: _Array,
    places: NDArray[np.intp],
    prior: _Array,
    posterior: _Array,
    rows: _Array,
    chosen: NDArray[np.intp],
    pivots: _Array,
    innovations: _Array,
    step: int,
    information: bool,
    distinct: bool,
) -> int: ...
def mark_included(state: _Array, positions: NDArray[np.intp]) -> None: ...
def mark_repeats(state: _Array, covariance: _Array, priors: _Array) -> None: ...
def absorb(state: _Array, rows: _Array, innovations: _Array, information: bool) -> None: ...
