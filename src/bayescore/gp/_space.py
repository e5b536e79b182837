"""A Gaussian process's hyperparameters, the kernel's and the noise: their start and their space."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from bayescore._core.arrays import Vector
from bayescore._core.rows import Rows
from bayescore.gp._evidence import Hyperparameters, spans
from bayescore.kernels import RBF
from bayescore.kernels._slot import Slot, make_slot
from bayescore.kernels._space import KernelSpace
from bayescore.kernels._start import Start

# The noise starts at a tenth of the targets' variance, and stays above 1e-12 of it.
_NOISE_SHARE = 0.1
_NOISE_REACH = (1e-11, 1e3)
# The latent variance starts where the classes overlap moderately, on each link's own scale.
LINK_VARIANCES = {"logit": 3.0, "probit": 1.0, "softmax": 1.5}
_FEW_HYPERPARAMETERS = 12
ROWS_PER_HYPERPARAMETER = 5


class Space(KernelSpace):
    """The last slot is the noise variance."""

    def at(self, point: Vector | None) -> Hyperparameters:
        values = self.values(point)
        return Hyperparameters(self._kernel._with_values(values[:-1]), float(values[-1]))

    def spans(self) -> dict[str, slice]:
        return spans(self._kernel)

    def point(self, hyperparameters: Hyperparameters) -> Vector:
        given = hyperparameters.kernel.get_params()
        values = [*(given[name] for name in self._kernel._sizes()), hyperparameters.noise]
        return np.log(np.hstack(values)[self.free]) / self.unit


def noise_slot(estimator: Any, given: float | None, variance: float) -> Slot:
    """A regressor's noise, for targets of this variance."""
    typical, bounds = np.array([_NOISE_SHARE * variance]), estimator.noise_bounds
    fixed = estimator.fixed_noise
    return make_slot(
        "noise_variance", given, typical, bounds, _NOISE_REACH, fixed=fixed, role="noise"
    )


def make_space(estimator: Any, rows: Rows, variance: float, noise: Slot | None) -> Space:
    """The space of an estimator's kernel, started from the rows. No noise is a fixed zero."""
    start = Start.of(estimator, rows, variance)
    kernel = RBF() if estimator.kernel is None else estimator.kernel
    resolved, slots = kernel._resolve(start)
    # A column's tails may be wild values or the only signal, so restarts scan both ways.
    trimmed = kernel._resolve(replace(start, trimmed=True))[1] if estimator.optimize else slots
    if noise is None:
        noise = make_slot("noise", 0.0, np.ones(1), None, _NOISE_REACH, fixed=True, role="noise")
    return Space(resolved, [*slots, noise], [*trimmed, noise])


def warn_if_too_few_rows(n_rows: int, n_free: int) -> None:
    if n_free > _FEW_HYPERPARAMETERS and n_rows < ROWS_PER_HYPERPARAMETER * n_free:
        warnings.warn(
            f"Learning {n_free} hyperparameters from {n_rows} rows will overfit, and make the "
            "error bars too narrow. Share one length scale, as RBF(ard=False) does, or use "
            "fewer columns.",
            UserWarning,
            stacklevel=4,
        )
