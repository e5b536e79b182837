"""What every estimator shares."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.exceptions import ConvergenceWarning

#: The attribute in which ``bayescore fit`` records the columns that it read.
TABLE_SCHEMA = "table_schema_"


@contextmanager
def all_or_nothing(estimator: object, *, adding: bool = False) -> Iterator[None]:
    """Put the estimator's attributes back if a fit fails or is interrupted.

    A fit outdates the record of an earlier one's table, unless it is ``adding`` rows to that fit.
    """
    before = dict(vars(estimator))
    if not adding:
        vars(estimator).pop(TABLE_SCHEMA, None)
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise


def warn_unless_converged(estimator: Any, objective: str = "the evidence") -> None:
    """For a public method to call itself, so that the warning points at the user's line."""
    if not estimator.converged_:
        warnings.warn(
            f"{type(estimator).__name__} stopped before {objective} settled to "
            f"tol={estimator.tol}. Raise max_iter (now {estimator.max_iter}) or tol.",
            ConvergenceWarning,
            stacklevel=3,
        )
