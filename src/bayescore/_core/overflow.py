"""The check that finite inputs gave finite predictions."""

import numpy as np


def check_overflow(*results: np.ndarray, first: int = 0, what: str = "the kernel") -> None:
    """Each result's first axis runs over rows of X, from the row ``first``."""
    for result in results:
        if not np.isfinite(result).all():
            row = first + np.argwhere(~np.isfinite(result))[0, 0]
            raise ValueError(f"Row {row} of X is so large that {what} overflows.")
