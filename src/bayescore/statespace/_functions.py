"""The rows, the noise and the user's functions of a non-linear model, checked."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Matrix, MaybeArray, Vector
from bayescore._core.validation import as_floats
from bayescore.statespace._rows import check_data
from bayescore.statespace._system import check_parameters, root, singular

Function = Callable[..., ArrayLike]


@dataclass
class Series:
    values: Matrix
    covariates: Matrix | None
    sequences: list[range]
    blank: np.ndarray

    def where(self, row: int) -> str:
        if len(self.sequences) == 1:
            return f"row {row}"
        number = next(k for k, rows in enumerate(self.sequences) if row in rows)
        return f"row {row} (step {row - self.sequences[number].start} of sequence {number})"

    def call(
        self, name: str, function: Any, row: int, shape: tuple[int, ...], *arguments: Any
    ) -> Matrix:
        """The function's answer, which is finite, or -inf for a density. It may spoil its input."""
        inputs = () if self.covariates is None else (self.covariates[row].copy(),)
        result = as_floats(f"The result of {name}", function(*arguments, *inputs))
        if result.shape != shape:
            if result.squeeze().shape != tuple(side for side in shape if side != 1):
                raise ValueError(
                    f"{name} must return shape {shape}; got {result.shape} at {self.where(row)}."
                )
            result = result.reshape(shape)
        usable = result < np.inf if name.endswith("density") else np.isfinite(result)
        if not usable.all():
            gaps = name == "observation_log_density" and np.isnan(self.values[row]).any()
            raise ValueError(
                f"{name} returned {result[~usable][0]} at {self.where(row)}. It must "
                + ("leave out the row's NaN cells." if gaps else "be defined for every state.")
            )
        return result


def as_series(X: ArrayLike, lengths: MaybeArray, covariates: MaybeArray) -> Series:
    data = check_data(None, X, lengths, covariates)
    values, inputs = data.floats(slice(None)), None if covariates is None else data.covariates
    sequences = list(map(range, data.starts, data.ends))
    return Series(values, inputs, sequences, np.asarray(np.isnan(values).all(axis=1)))


def check_function(name: str, function: Any) -> None:
    if not callable(function):
        raise TypeError(f"{name} must be a function; got a {type(function).__name__}.")


def _checked(name: str, values: Any, sizes: dict[str, int]) -> Matrix:
    if values is None:
        raise ValueError(f"{name} must have a value; got None.")
    return check_parameters({name: values}, sizes, constant=True)[name]


def as_mean(values: Any) -> Vector:
    return _checked("initial_mean", values, {})


class Noise:
    """A covariance ``root.T @ root``, from a matrix or its diagonal."""

    def __init__(self, name: str, values: Any, n_states: int | None = None) -> None:
        matrix = _checked(name, values, {} if n_states is None else {"n": n_states})
        self.name, self.size = name, len(matrix)
        self.root, self.std = root(matrix, name), np.sqrt(np.diag(matrix))
        self.definite = not singular(self.root)

    def match(self, series: Series) -> None:
        if (found := series.values.shape[1]) != self.size:
            raise ValueError(f"X has {found} columns, but {self.name} is for {self.size}.")
