"""A model that the user writes down. See docs/models.md."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import LowLevelCallable

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.validation import Seed, as_finite, as_generator, check_count
from bayescore.mcmc._density import PLAIN
from bayescore.mcmc._gibbs.averages import rao_blackwell
from bayescore.mcmc._gibbs.plan import Choices, Plan, Updates
from bayescore.mcmc._models import predictive
from bayescore.mcmc._models.builder import Builder
from bayescore.mcmc._models.joint import Joint
from bayescore.mcmc._names import Layout
from bayescore.mcmc._posterior import Posterior
from bayescore.mcmc._target import Target
from bayescore.mcmc._trace import Trace


class Model(Builder, Target):
    """A joint distribution, written one variable at a time.

    Each distribution's method takes the variable's name and parameters, and returns it as an
    :class:`Expression` for use in later ones. ``shape`` is its whole shape, to which the parameters
    broadcast. ``observed`` gives its data, whose NaNs become the unknown ``"<name>_missing"``.

    A model whose unknowns are continuous is a :class:`Target` too, on the vector that ``names``
    describes.
    """

    gradient, vectorized = None, False

    def __init__(self) -> None:
        Builder.__init__(self)
        self._compiled: tuple[int, Joint] | None = None

    def __getstate__(self) -> dict[str, Any]:
        # With the nodes first, each after its inputs, pickle need not recurse through a formula.
        return {"nodes": self._network.nodes(), "_network": self._network}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._network, self._compiled = state["_network"], None

    def __repr__(self) -> str:
        network = self._network
        kinds = {
            v.name: v.law.title + ", observed" * (v.observed is not None) for v in network.variables
        }
        kinds |= {d.name: "deterministic" for d in network.derived}
        rows = [
            f"  {name}{list(shape) or ''}: {kinds.get(name, 'imputed')}"
            for name, shape in network.names.items()
        ]
        return "\n".join(["Model", *rows])

    def updates(self, updates: Choices = None) -> Updates:
        """How :func:`gibbs`, given these ``updates``, draws each unknown. It prints as a table."""
        return Plan(self._network, updates).described()

    def prior_predictive(
        self, n_draws: int = 1000, *, random_state: Seed = None
    ) -> dict[str, np.ndarray]:
        """Independent draws of every variable, with the data ignored, of shape (n_draws, ...)."""
        n, generator = check_count("n_draws", n_draws), as_generator(random_state)
        return predictive.prior_predictive(self._network, n, generator)

    def posterior_predictive(
        self, trace: Trace, *, redraw: Sequence[str] = (), random_state: Seed = None
    ) -> dict[str, np.ndarray]:
        """New data for each draw of a trace, of shape (chains, draws, ...).

        The trace is read by name, so it may come from the same model on other rows. The variables
        in ``redraw``, such as the effects of new groups, are drawn afresh, as are the unknowns
        that depend on them.
        """
        names, generator = (
            [redraw] if isinstance(redraw, str) else list(redraw),
            as_generator(random_state),
        )
        return predictive.posterior_predictive(self._network, trace, names, generator)

    def pointwise_log_likelihood(self, trace: Trace) -> dict[str, np.ndarray]:
        """The log density of each observation at each draw, of shape (chains, draws, ...).

        A vector or a matrix is one observation. Missing cells are integrated out, and so give 0.
        """
        return predictive.pointwise_log_likelihood(self._network, trace)

    def rao_blackwell(self, trace: Trace, name: str, *, random_state: Seed = None) -> np.ndarray:
        """An unknown's posterior mean, as the average of its conditional mean over the draws.

        For a categorical it is the probability of each label, on a new last axis. The random
        numbers are for auxiliary variables.
        """
        return rao_blackwell(self._network, trace, name, as_generator(random_state))

    @property
    def _joint(self) -> Joint:
        count = len(self._network.names)
        if self._compiled is None or self._compiled[0] != count:
            self._compiled = count, Joint(self._network)
        return self._compiled[1]

    @property
    def names(self) -> dict[str, tuple[int, ...]]:  # type: ignore[override]
        """The parts of the vector on which the model is a log density, with their shapes."""
        return dict(self._joint.names)

    @property
    def bounds(self) -> dict[str, Any]:  # type: ignore[override]
        return dict(self._joint.bounds)

    @property
    def sample_prior(self) -> Any:  # type: ignore[override]
        return self._joint.sample_prior if self._joint.drawable else None

    def _part(self, name: str, x: ArrayLike) -> float:
        point = as_finite("x", x, 1)
        part = Posterior(
            self._parts()[name], self._size(), bounds=self.bounds, names=self.names, transform=False
        )
        if point.size != part.size:
            raise ValueError(f"The model has {part.size} parameters; got a point of {point.size}.")
        return float(part.density().evaluate(point[None])[0, PLAIN])

    @property
    def log_prior(self) -> Any:
        return partial(self._part, "log_prior")

    @property
    def log_likelihood(self) -> Any:
        return partial(self._part, "log_likelihood")

    def _parts(self) -> dict[str, Any]:
        programs = self._joint.programs.items()
        return {name: LowLevelCallable(each.start({}).machine.capsule) for name, each in programs}

    def _data(self) -> Any:
        return {v.name: (v.shape, v.observed) for v in self._network.variables}

    def _size(self) -> int:
        return self._joint.size

    def _starts(self, generator: np.random.Generator, n: int) -> Matrix:
        return np.array([self._point({}, generator) for _ in range(n)])

    def _point(self, values: Mapping[str, Any], generator: np.random.Generator) -> Vector:
        return self._joint.start(values, generator)

    def _layout(self) -> Layout:
        return self._joint.layout

    def _reported(self, points: Matrix) -> Matrix:
        return self._joint.report(points)

    def _sampled(self, trace: Trace) -> Trace:
        return self._joint.points(trace)

    def _improper(self) -> str:
        return next((f"{name!r} has a flat prior" for name in self._joint.improper), "")
