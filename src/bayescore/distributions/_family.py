"""The contract of a distribution family, on which models with a latent class are built."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse

from bayescore._core.arrays import Indices, Lookup, Matrix, Vector
from bayescore._core.validation import as_floats
from bayescore._native import families
from bayescore.distributions._mixture_predictive import MixturePredictive

#: A component with less weight than this keeps its parameters, as the data say nothing of them.
EMPTY = 1e-12


class Block(NamedTuple):
    """Rows of real numbers of any type. Covariates may be NaN only where all the values are.

    For a family of counts or of bits, the values may be a float64 CSR array without NaN.
    """

    values: np.ndarray
    covariates: Matrix | None = None

    def floats(self) -> Matrix:
        if issparse(self.values):
            return self.values
        return np.ascontiguousarray(self.values, dtype=np.float64)

    def gaps(self) -> tuple[Indices, ...]:
        """The row and the column of each missing cell."""
        return np.nonzero(np.isnan(self.values))

    def blank(self) -> np.ndarray:
        """Which rows have no value at all."""
        rows = np.isnan(self.values[:, 0])
        rows[rows] = np.isnan(self.values[rows]).all(axis=1)
        return rows


class Deferred(NamedTuple):
    """The log densities of a diagonal ``quadratic`` at ``values``, which a pass works out itself.

    It finds a row with an infinity impossible.
    """

    quadratic: families.Quadratic
    values: Matrix

    def written(self, out: Matrix) -> Matrix:
        self.quadratic.fill(self.values, out)
        return out


class Columns(NamedTuple):
    """Where the data lie and how much they vary, which defaults and floors are relative to."""

    mean: Vector
    variance: Vector


@dataclass(frozen=True)
class Setting:
    """How a family learns. The default suits one that is only evaluated."""

    inference: str = "ml"
    fixed: Collection[str] = ()
    priors: Mapping[str, Any] = field(default_factory=dict)  # by option; the rest are defaults
    structure: Mapping[str, Matrix] = field(default_factory=dict)  # their zeros are permanent
    columns: Columns | None = None
    covariates: Columns | None = None
    pooled: Mapping[str, Matrix] = field(default_factory=dict)  # one component's regression
    variance_floor: float = 0.0
    tightness: Vector | float = 1.0  # the share of a column's variance expected in a component

    def method(self, name: str) -> str:
        """How a parameter is learned: "fixed", "ml", "map" or "variational"."""
        return "fixed" if name in self.fixed else self.inference

    def has_prior(self, name: str) -> bool:
        return self.method(name) in ("map", "variational")

    @property
    def data(self) -> Columns:
        assert self.columns is not None, "priors need a summary of the data"
        return self.columns

    def prior(
        self, name: str, default: ArrayLike, shape: tuple[int, ...], above: float = -np.inf
    ) -> Matrix:
        """The option ``name``, checked and broadcast."""
        values = as_floats(name, self.priors.get(name, default))
        if not (good := np.isfinite(values) & (values > above)).all():
            limit = f" and above {above:g}" if above > -np.inf else ""
            raise ValueError(f"{name} must be finite{limit}; got {values[~good].flat[0]}.")
        if (*values.shape, 1) == shape:
            values = values[..., None]
        try:
            return np.broadcast_to(values, shape)
        except ValueError:
            raise ValueError(
                f"{name} must be a number, or broadcast to shape {shape}; got {values.shape}."
            ) from None


def shaped(name: str, values: ArrayLike, shape: tuple[int, ...], hint: str = "") -> Matrix:
    """Finite values of the given shape, but for axes of length one."""
    array = as_floats(name, values)
    if [n for n in array.shape if n != 1] != [n for n in shape if n != 1] or 0 in shape:
        raise ValueError(f"{name} must have shape {shape}{hint}; got {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite; got {array[~np.isfinite(array)][0]}.")
    return array.reshape(shape)


def by_component(name: str, values: ArrayLike, batch: tuple[int, ...]) -> Matrix:
    """A row of values for each component. One column may come without its axis."""
    array = as_floats(name, values)
    return shaped(name, array, (*batch, array.shape[-1] if array.ndim > len(batch) else 1))


def share(part: Matrix, whole: Matrix, least: float = 0.0) -> Matrix:
    """part / whole, and zero where the whole is no more than ``least``."""
    return part / np.where(whole > least, whole, np.inf)


class Immutable:
    """An update makes a new object, so that threads, and a step that is undone, see no change."""

    _cached: ClassVar[list[str]]

    def __init_subclass__(cls) -> None:
        cls._cached = [n for n in dir(cls) if isinstance(getattr(cls, n, None), cached_property)]

    def replaced(self, **changes: Any) -> Self:
        """A copy with other attributes, and without what was cached."""
        new = object.__new__(type(self))
        vars(new).update(vars(self), **changes)
        for name in self._cached:
            vars(new).pop(name, None)
        return new

    def __getstate__(self) -> dict[str, Any]:
        """What was cached may be native, and is cheaper to make again than to send."""
        return vars(self.replaced())


class Family(Immutable, ABC):
    """Distributions of one kind, one for each component.

    After a variational update, ``log_density`` is the expected log density under the posterior,
    and ``parameters`` are the posterior's centre. A Gibbs step is ``drawn_statistics`` and then
    ``drawn``. It needs a "variational" setting, whose priors it uses, and leaves plain values.
    """

    n_columns: int
    n_covariates = 0
    #: Whether the last update held some variance at its floor.
    floored = False
    #: The parameters that have no axis of components.
    shared: tuple[str, ...] = ()
    #: Whether its ``drawn_statistics`` are the rows themselves.
    draws_from_rows = False

    @abstractmethod
    def parameters(self) -> dict[str, Matrix]:
        """The parameters by their public names."""

    @abstractmethod
    def log_density(self, block: Block, out: Matrix) -> Matrix | Lookup:
        """log p(row | component), with missing cells integrated out. It may use ``out``."""

    @property
    def defers(self) -> bool:
        """Whether it has ``deferred`` log densities, and so statistics ``from_sums``."""
        return False

    def deferred(self, block: Block) -> Deferred | Lookup:
        """``log_density``, for a pass that need not hold them."""
        raise NotImplementedError(f"{type(self).__name__} does not defer its log densities")

    def from_sums(self, sums: Matrix) -> Any:
        """The ``statistics``, from that pass's own sums. None if those have too few digits."""
        raise NotImplementedError(f"{type(self).__name__} does not defer its log densities")

    @abstractmethod
    def statistics(self, block: Block, weights: Matrix) -> Any:
        """What an update needs of the rows, with a weight for each row and component."""

    def merge(self, first: Any, second: Any) -> Any:
        """The statistics of two blocks together."""
        return first + second

    def stored(self, statistics: Any, gatherer: Self) -> list[Matrix]:
        """As plain arrays, the statistics that ``gatherer`` took, as if this family had."""
        return [statistics]

    def recalled(self, arrays: list[Matrix], part: float) -> Any:
        """The statistics that were ``stored``, with each row's weight times ``part``."""
        return arrays[0] * part

    @abstractmethod
    def updated(self, statistics: Any) -> Self:
        """The M step: a point estimate, or a variational posterior."""

    def refined(self, statistics: Any, again: Callable[[Self], Any]) -> Self:
        """The M step, which may look at the rows ``again``, through other parameters.

        That gives another family's statistics of the same rows with the same weights.
        """
        return self.updated(statistics)

    def completed(self, block: Block, components: Indices, generator: np.random.Generator) -> Block:
        """The rows, with a draw in each gap of which ``statistics`` would take an expectation."""
        return block

    def drawn_statistics(
        self, block: Block, components: Indices, room: Matrix, generator: np.random.Generator
    ) -> Any:
        """The statistics of rows of known components. It may use ``room``, of rows × components."""
        room.fill(0.0)
        room[np.arange(len(room)), components] = 1.0
        return self.statistics(self.completed(block, components, generator), room)

    @abstractmethod
    def drawn(self, statistics: Any, generator: np.random.Generator) -> Self:
        """A draw from the posterior given ``drawn_statistics``, or a step that preserves it."""

    @abstractmethod
    def assumptions(self) -> list[Matrix]:
        """The priors and fixed values, in arrays that run over the components first."""

    def relabelled(self, order: Indices, like: Self) -> dict[str, Matrix]:
        """The parameters of the components in ``order``, with any inner labels as in ``like``."""
        return {
            name: values if name in self.shared else values[order]
            for name, values in self.parameters().items()
        }

    @abstractmethod
    def penalty(self) -> float:
        """What the objective adds to the likelihood: 0, the log prior, or minus the posterior's
        divergence from the prior."""

    @abstractmethod
    def n_free(self) -> int:
        """How many numbers an update may change."""

    @abstractmethod
    def posterior_std(self) -> dict[str, Matrix]:
        """The variational posterior's standard deviations."""

    def posterior(self) -> dict[str, Matrix]:
        """The variational posterior's own parameters, as ``_compound.py`` takes them."""
        raise NotImplementedError(f"{type(self).__name__} has no closed predictive distribution")

    @abstractmethod
    def marginal(self, weights: Matrix, covariates: Matrix, column: int) -> MixturePredictive:
        """The distribution of one column, with a row of component weights for each row."""

    def missing(self, block: Block, weights: Matrix) -> MixturePredictive:
        """The distribution of each missing cell, row by row, given the seen cells of its row.

        ``weights`` has a row of component probabilities for each of those cells.
        """
        raise NotImplementedError(f"{type(self).__name__} does not predict missing cells")

    @abstractmethod
    def sample(
        self, components: Indices, covariates: Matrix, generator: np.random.Generator
    ) -> np.ndarray:
        """A row drawn from each of ``components``."""
