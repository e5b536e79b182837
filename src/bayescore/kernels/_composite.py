"""Sums and products of kernels."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore.kernels._base import Kernel
from bayescore.kernels._slot import Slot
from bayescore.kernels._start import Start


class _Pair(Kernel):
    def __init__(self, left: Kernel, right: Kernel) -> None:
        self.left = left
        self.right = right
        self._check()

    def _check(self) -> None:
        for name, part in (("left", self.left), ("right", self.right)):
            if not isinstance(part, Kernel):
                raise ValueError(f"{name} must be a kernel from bayescore.kernels; got {part!r}.")

    def _leaves(self) -> list[Any]:
        self._check()
        return self.left._leaves() + self.right._leaves()

    def _with_columns(self, n_columns: int, names: Any, claims: dict[int, str]) -> Self:
        parts = (self.left, self.right)
        return type(self)(*(part._with_columns(n_columns, names, claims) for part in parts))

    def _check_ready(self, n_columns: int) -> None:
        self._check()
        self.left._check_ready(n_columns)
        self.right._check_ready(n_columns)

    @abstractmethod
    def _starts(self, start: Start) -> tuple[Start, Start]:
        """Share out the variance between the parts."""

    def _resolve(self, start: Start) -> tuple[Self, list[Slot]]:
        pair = self._bound(self._width(start.rows.X), start.names)
        parts, slots = [], []
        for kernel, own_start in zip((pair.left, pair.right), pair._starts(start), strict=True):
            part, own_slots = kernel._resolve(own_start)
            parts.append(part)
            slots += own_slots
        return type(self)(*parts), slots

    def _sizes(self) -> dict[str, int]:
        return {
            f"{side}__{name}": size
            for side in ("left", "right")
            for name, size in getattr(self, side)._sizes().items()
        }

    def _with_values(self, values: Vector) -> Self:
        left, right = np.split(values, [sum(self.left._sizes().values())])
        return type(self)(self.left._with_values(left), self.right._with_values(right))


def _terms(kernel: Kernel) -> int:
    return _terms(kernel.left) + _terms(kernel.right) if isinstance(kernel, Sum) else 1


class Sum(_Pair):
    """k(a, b) = left(a, b) + right(a, b). Write it as ``left + right``."""

    def __repr__(self) -> str:
        return f"{self.left!r} + {self.right!r}"

    def _starts(self, start: Start) -> tuple[Start, Start]:
        share = _terms(self.left) / _terms(self)
        # Two like terms that started alike would stay alike, so later ones start shorter.
        shorter = replace(start, stretch=start.stretch / 3 ** _terms(self.left))
        return (
            start.with_variance(start.variance * share),
            shorter.with_variance(start.variance * (1 - share)),
        )

    def _fill(self, a: Matrix, b: Matrix, out: Matrix) -> None:
        self.left._fill(a, b, out)
        out += self.right._block(a, b)

    def _diagonal(self, a: Matrix) -> Vector:
        return self.left._diagonal(a) + self.right._diagonal(a)

    def _contract(self, a: Matrix, b: Matrix, weights: Matrix) -> tuple[Vector, Matrix]:
        left, right = self.left._contract(a, b, weights), self.right._contract(a, b, weights)
        return np.append(left[0], right[0]), left[1] + right[1]

    def _contract_diagonal(self, a: Matrix, weights: Vector) -> Vector:
        return np.append(
            self.left._contract_diagonal(a, weights), self.right._contract_diagonal(a, weights)
        )


class Product(_Pair):
    """k(a, b) = left(a, b) * right(a, b). Write it as ``left * right``."""

    def __repr__(self) -> str:
        parts = (self.left, self.right)
        return " * ".join(f"({part!r})" if isinstance(part, Sum) else repr(part) for part in parts)

    def _starts(self, start: Start) -> tuple[Start, Start]:
        # Each part takes what the other leaves, since either may have been given a variance.
        def remainder(other: Kernel, own_start: Start) -> Start:
            size = other._resolve(own_start)[0]._diagonal(start.some_inputs()).mean()
            return start.with_variance(start.variance / (float(size) or 1.0))

        left = remainder(self.right, start.with_variance(1.0))
        return left, remainder(self.left, left)

    def _fill(self, a: Matrix, b: Matrix, out: Matrix) -> None:
        self.left._fill(a, b, out)
        out *= self.right._block(a, b)

    def _diagonal(self, a: Matrix) -> Vector:
        return self.left._diagonal(a) * self.right._diagonal(a)

    def _contract(self, a: Matrix, b: Matrix, weights: Matrix) -> tuple[Vector, Matrix]:
        def through(part: Kernel, other: Kernel) -> tuple[Vector, Matrix]:
            scaled = other._block(a, b)
            scaled *= weights
            return part._contract(a, b, scaled)

        left, right = through(self.left, self.right), through(self.right, self.left)
        return np.append(left[0], right[0]), left[1] + right[1]

    def _contract_diagonal(self, a: Matrix, weights: Vector) -> Vector:
        return np.append(
            self.left._contract_diagonal(a, weights * self.right._diagonal(a)),
            self.right._contract_diagonal(a, weights * self.left._diagonal(a)),
        )
