import numpy as np
from numpy.typing import NDArray

_Array = NDArray[np.float64]

def update(factor: _Array, vector: _Array) -> None: ...
def downdate(factor: _Array, solved: _Array) -> bool: ...
