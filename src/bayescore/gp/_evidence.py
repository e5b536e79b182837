"""What the exact and the sparse evidence share."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.workers import Workers
from bayescore.gp._posterior import Posterior
from bayescore.kernels import Kernel
from bayescore.linalg import _tiled


@dataclass(frozen=True)
class Hyperparameters:
    kernel: Kernel
    noise: float


class Gradient(NamedTuple):
    """For the logs of the kernel's hyperparameters and then the noise, and for inducing points."""

    values: Vector
    points: Matrix | None = None


class Evidence(Protocol):
    """A log evidence at given hyperparameters, with what it took to compute it."""

    hyperparameters: Hyperparameters
    value: float
    jitter: float

    def gradient(self) -> Gradient: ...

    def posterior(self) -> Posterior: ...


def fill_lower(kernel: Kernel, X: Matrix, out: Matrix, workers: Workers, start: int = 0) -> None:
    """Write the lower triangle of kernel(X, X), from row ``start`` on."""

    def fill_rows(rows: slice) -> None:
        kernel._fill(X[rows], X[: rows.stop], out[rows, : rows.stop])

    workers.each(fill_rows, _tiled.tiles(len(X), start))
