"""What every estimator shares."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from inspect import cleandoc
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

#: The attribute in which ``bayescore fit`` records the columns that it read.
TABLE_SCHEMA = "table_schema_"

_REPLACED = "_replaced_options"

Model = TypeVar("Model")


class Estimator(BaseEstimator):
    """Remembers, until the next fit, the options that ``set_params`` replaces after one."""

    #: Options that describe a fit, and that its answers need. They are read through ``as_fitted``.
    _READ_AFTER_FIT: ClassVar[tuple[str, ...]] = ()

    def set_params(self, **params: Any) -> Self:
        """Set options for the next fit. They do not change what was fitted."""
        own = self.__dict__
        replaced = {n: own[n] for n in self._READ_AFTER_FIT if n in params and n in own}
        if replaced and any(name.endswith("_") for name in own):
            setattr(self, _REPLACED, replaced | own.get(_REPLACED, {}))
        return super().set_params(**params)


def as_fitted(model: Model) -> Model:
    """The model, or after ``set_params`` a shallow copy with the options of its fit."""
    if replaced := getattr(model, _REPLACED, None):
        model = copy.copy(model)
        vars(model).update(replaced)
    return model


def require_fitted_options(model: object, *names: str) -> None:
    """Refuse to go on if options that give the fitted arrays their meaning have changed."""
    for name, then in getattr(model, _REPLACED, {}).items():
        if name in names and not np.array_equal(then, now := getattr(model, name)):
            raise ValueError(
                f"This {type(model).__name__} was fitted with {name}={then!r}, which is now "
                f"{now!r}. Set it back, or fit again."
            )


@contextmanager
def all_or_nothing(
    estimator: object, *, adding: bool = False, learning: bool = True
) -> Iterator[None]:
    """Put the estimator's attributes back if a fit fails or is interrupted.

    A fit outdates the record of an earlier one's table, unless it is ``adding`` rows to that fit.
    It takes up the current options, unless it is not ``learning`` and keeps the hyperparameters.
    """
    before = dict(vars(estimator))
    if not adding:
        vars(estimator).pop(TABLE_SCHEMA, None)
    if learning:
        vars(estimator).pop(_REPLACED, None)
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise


def warn_unless_converged(estimator: Any, objective: str = "the evidence", depth: int = 0) -> None:
    """``depth`` counts the calls from the public method, so the warning is at the user's line."""
    if not estimator.converged_:
        warnings.warn(
            f"{type(estimator).__name__} stopped before {objective} settled to "
            f"tol={estimator.tol}. Raise max_iter (now {estimator.max_iter}) or tol.",
            ConvergenceWarning,
            stacklevel=3 + depth,
        )


def extend_docstring(cls: type, shared: str) -> None:
    """Add the sections that a family shares. Python 3.13 dedents docstrings, but no other text."""
    if cls.__doc__ and cls.__module__.startswith("bayescore."):
        cls.__doc__ = f"{cleandoc(cls.__doc__)}\n\n{cleandoc(shared)}\n"
