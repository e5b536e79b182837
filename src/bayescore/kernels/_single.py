"""The bookkeeping that every kernel with hyperparameters of its own shares."""

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.columns import positions
from bayescore._core.validation import as_floats
from bayescore.kernels._base import Kernel
from bayescore.kernels._slot import Slot, check_bounds, make_slot
from bayescore.kernels._start import Start

Columns = int | str | Sequence[int] | Sequence[str] | None
Fixed = str | Sequence[str]
Bounds = Mapping[str, tuple[ArrayLike, ArrayLike]] | None

# Default limits, as multiples of the value that the data suggest.
_REACH = {"variance": (1e-12, 1e5), "length_scale": (1e-7, 1e5)}
_USUAL_REACH = (1e-5, 1e5)


class SingleKernel(Kernel):
    """A kernel with its own hyperparameters. Its hooks see only the chosen columns."""

    _hyperparameters: ClassVar[tuple[str, ...]]
    _per_column: ClassVar[tuple[str, ...]] = ()
    _may_be_zero: ClassVar[tuple[str, ...]] = ()
    _roles: ClassVar[dict[str, str]] = {}
    _reads: ClassVar[str] = "numbers"

    columns: Columns = None
    fixed: Fixed
    bounds: Bounds

    @abstractmethod
    def _typical(self, start: Start, columns: Indices) -> dict[str, Vector]:
        """The values that the data suggest, each as long as the hyperparameter is to be."""

    @abstractmethod
    def _fill_chosen(self, a: Matrix, b: Matrix, out: Matrix) -> None: ...

    @abstractmethod
    def _contract_chosen(
        self, a: Matrix, b: Matrix, weights: Matrix
    ) -> tuple[dict[str, Vector], Matrix]:
        """Gradients by name, one a column where that may be, and for the points."""

    def _check(self) -> None:
        """Check the options, as far as that can be done without data."""
        kind = type(self).__name__
        for name in self._hyperparameters:
            if (given := getattr(self, name)) is None:
                continue
            value = as_floats(f"{kind}'s {name}", given)
            allowed = (value >= 0) if name in self._may_be_zero else (value > 0)
            usable = value.size and (allowed & np.isfinite(value)).all()
            if not usable or value.ndim > (name in self._per_column):
                shapes = ", one for each column," if name in self._per_column else ""
                raise ValueError(
                    f"{kind}'s {name} must be a positive number{shapes} or None; got {given!r}."
                )
        if not isinstance(self.bounds, Mapping | None):
            raise ValueError(f"bounds must be a dict, name: (low, high); got {self.bounds!r}.")
        for name in (*self._fixed_names(), *(self.bounds or ())):
            if name not in self._hyperparameters:
                raise ValueError(
                    f"{kind} has no hyperparameter {name!r} to fix or bound; "
                    f"it has {', '.join(self._hyperparameters)}."
                )
        for name, bounds in (self.bounds or {}).items():
            check_bounds(name, bounds)

    def _fixed_names(self) -> tuple[str, ...]:
        if isinstance(self.fixed, str):
            return (self.fixed,)
        if not isinstance(self.fixed, list | tuple):
            raise ValueError(f"fixed must be a name or a list of names; got {self.fixed!r}.")
        return tuple(self.fixed)

    def _is_per_column(self, name: str) -> bool:
        given = getattr(self, name)
        return getattr(self, "ard", False) if given is None else np.size(given) > 1

    def _indices(self, n_columns: int, names: list[str] | None = None) -> Indices:
        """The chosen columns' positions, checked against the hyperparameters' lengths."""
        wanted: Any = range(n_columns) if self.columns is None else self.columns
        indices = positions("columns", wanted, n_columns, names)
        if not indices or len(set(indices)) < len(indices):
            raise ValueError(f"columns must list one or more columns, each once; got {wanted!r}.")
        for name in self._per_column:
            if (size := np.size(getattr(self, name))) not in (1, len(indices)):
                raise ValueError(
                    f"{type(self).__name__}'s {name} has {size} values for {len(indices)} columns."
                )
        return np.array(indices, dtype=np.intp)

    def _leaves(self) -> list[Any]:
        return [self]

    def _with_columns(self, n_columns: int, names: Any, claims: dict[int, str]) -> Self:
        if self._reads == "nothing":
            return self
        kernel, kind = copy.copy(self), type(self).__name__
        if self._reads == "numbers" and self.columns is None:
            kernel.columns = [j for j in range(n_columns) if j not in claims]
            if not kernel.columns:
                raise ValueError(f"{kind} needs a column of numbers, and X has none to spare.")
        kernel.columns = columns = kernel._indices(n_columns, names).tolist()
        for j in columns:
            # Row numbers are numbers too, for a kernel that asks for them by name.
            if (claims.get(j) == "strings") != (self._reads == "strings"):
                raise ValueError(
                    f"Column {j} of X cannot hold both strings and numbers. Give {kind} other "
                    "columns."
                )
        return kernel

    def _check_ready(self, n_columns: int) -> None:
        self._check()
        self._indices(n_columns)
        for name in self._hyperparameters:
            if getattr(self, name) is None:
                raise ValueError(
                    f"{type(self).__name__}'s {name} is None, which only a fit fills in. "
                    "Give it a value, or use a fitted model's kernel_."
                )

    def _resolve(self, start: Start) -> tuple[Self, list[Slot]]:
        self._check()
        columns = self._indices(self._width(start.rows.X), start.names)
        kernel = copy.deepcopy(self)
        if self.columns is not None:
            kernel.columns = columns.tolist()
        typical = kernel._typical(start, columns)
        slots = []
        for name in self._hyperparameters:
            given = getattr(self, name)
            slot = make_slot(
                name,
                given,
                typical[name],
                (self.bounds or {}).get(name),
                _REACH.get(name, _USUAL_REACH),
                fixed=name in self._fixed_names(),
                role=self._roles.get(name, "size"),
            )
            several = name in self._per_column and (self._is_per_column(name) or np.ndim(given))
            setattr(kernel, name, slot.value.copy() if several else float(slot.value[0]))
            slots.append(slot)
        return kernel, slots

    def _sizes(self) -> dict[str, int]:
        return {name: np.size(getattr(self, name)) for name in self._hyperparameters}

    def _with_values(self, values: Vector) -> Self:
        kernel = copy.copy(self)
        for name in self._hyperparameters:
            old = getattr(self, name)
            new, values = np.split(values, [np.size(old)])
            setattr(kernel, name, new.copy() if np.ndim(old) else float(new[0]))
        return kernel

    def _chosen(self, points: Matrix) -> Matrix:
        return points if self.columns is None else points.take(np.atleast_1d(self.columns), axis=1)

    def _by_column(self, name: str, n_columns: int) -> Vector:
        return np.full(n_columns, getattr(self, name), dtype=np.float64)

    def _flattened(self, gradients: dict[str, Vector]) -> Vector:
        """Order gradients as the slots are; a shared value gathers its columns' gradients."""
        return np.hstack(
            [
                gradients[name] if np.size(getattr(self, name)) > 1 else np.sum(gradients[name])
                for name in self._hyperparameters
            ]
        )

    def _fill(self, a: Matrix, b: Matrix, out: Matrix) -> None:
        self._fill_chosen(self._chosen(a), self._chosen(b), out)

    def _contract(self, a: Matrix, b: Matrix, weights: Matrix) -> tuple[Vector, Matrix]:
        return self._placed(a, *self._contract_chosen(self._chosen(a), self._chosen(b), weights))

    def _placed(
        self, a: Matrix, gradients: dict[str, Vector], chosen: Matrix
    ) -> tuple[Vector, Matrix]:
        """A result of ``_contract_chosen`` as one of ``_contract``."""
        points = np.zeros_like(a)
        points[:, slice(None) if self.columns is None else np.atleast_1d(self.columns)] = chosen
        return self._flattened(gradients), points
