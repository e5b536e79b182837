"""Changes to a Cholesky factor in O(d²). Each returns a new factor and leaves its input alone."""

from bayescore.linalg._updates import (
    cholesky_append,
    cholesky_delete,
    cholesky_downdate,
    cholesky_update,
)

__all__ = ["cholesky_append", "cholesky_delete", "cholesky_downdate", "cholesky_update"]
