"""Warm-up and sampling for Metropolis-Hastings, slice sampling and tempering."""

from typing import Any

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.memory import require_memory
from bayescore._native import walkers as native
from bayescore.mcmc._adaptation import (
    blended,
    even_ladder,
    principal_directions,
    probe_scales,
    windows,
)
from bayescore.mcmc._chains import Arrays, Kernel, Pace, apart
from bayescore.mcmc._target import Density, Posterior, total

# The best step, in sds of a Gaussian: along one axis, and a slice's first bracket.
_STEPS = {"joint": 2.38, "fitted": 2.38, "axes": 2.38, "slice": 3.0, "custom": 1.0}
_WINDOW_DRAWS = 1000  # kept of each window, beside 20 for each value
_MOST_SETTLING = 100


def walker_state(
    density: Density, points: Matrix, directions: Matrix, step: float
) -> dict[str, Any]:
    return {
        "points": np.array(points),
        "parts": density.evaluate(points, False),
        "betas": np.ones(len(points)),
        "directions": np.array(directions, order="C"),
        "scales": np.full(points.shape, step),
        "tallies": np.zeros((len(points), 4)),
    }


def settle(
    kernel: Kernel, points: Matrix, n_warmup: int, *, strict: bool, turn: bool = False
) -> tuple[Matrix, Matrix, int]:
    """Slice sweeps until the density stops rising, as they soon find any scale and location.

    Return the points, their directions, and how many of the warm-up steps that counts as.
    """
    density, size, given = kernel.density, points.shape[1], kernel.options["scale"]
    n_sweeps = min(n_warmup // 10, _MOST_SETTLING) if size <= 200 else 0

    def swept(point: Vector, directions: Matrix, generator: np.random.Generator) -> Vector:
        state = walker_state(density, point[None], directions[None], _STEPS["slice"])
        walkers = native.Walkers(density, [generator], state, "slice", None, strict)
        heights = [total(state["parts"])[0]]
        while len(heights) <= n_sweeps and (len(heights) < 6 or heights[-1] > heights[-6] + size):
            kernel.pace.check()
            walkers.run(0, 1, 0, 1, 4.0, np.empty((1, 1, size)), None, None)
            heights.append(total(state["parts"])[0])
        return state["points"][0]

    def one(point: Vector, generator: np.random.Generator) -> tuple[Vector, Matrix]:
        scales = probe_scales(density, point) if given is None else given
        if n_sweeps:
            scales = probe_scales(
                density, point := swept(point, scales[None], generator), near=scales
            )
        directions = np.diag(scales) if kernel.options["dense"] else scales[None]
        if n_sweeps and turn and size <= 50:
            point = swept(
                point, directions := principal_directions(density, point, directions), generator
            )
            directions = principal_directions(density, point, directions)
        return point, directions

    found, directions = zip(*map(one, points, kernel.state["generators"]), strict=True)
    kernel.pace.skip(n_sweeps)
    return np.array(found), np.array(directions), n_sweeps


class WalkerKernel(Kernel):
    """Options: ``move``, ``dense``, ``scale``, ``rungs``, and any ``reference`` or ``proposal``."""

    def __init__(
        self, posterior: Posterior, options: dict[str, Any], state: dict[str, Any], pace: Pace
    ) -> None:
        super().__init__(posterior, options, state, pace)
        self._move, self._rungs = options["move"], options["rungs"]

    @classmethod
    def records(cls, options: dict[str, Any]) -> dict[str, tuple[tuple[int, ...], type]]:
        ladder = {"tempered_log_likelihood": ((options["rungs"],), float)}
        return {"log_density": ((), float), **(ladder if options["rungs"] > 1 else {})}

    def _walkers(self) -> native.Walkers:
        proposal, state = self.options.get("proposal"), self.state
        state |= {name: apart(state[name]) for name in ("points", "parts", "scales", "tallies")}
        if self.options["reference"] is not None:
            self.density.set_reference(*self.options["reference"])
        return native.Walkers(self.density, state["generators"], state, self._move, proposal, True)

    def _step(self) -> float:
        step = _STEPS[self._move]
        step /= np.sqrt(self.posterior.size) if self._move in ("joint", "fitted") else 1
        return min(step, 1.0) if self._move == "fitted" else step

    def begin(self, points: Matrix, n_warmup: int) -> None:
        (n_chains, size), rungs, dense = points.shape, self._rungs, self.options["dense"]
        need = 30 * n_chains * rungs * size**2 if dense else 0
        require_memory(need, f"A covariance of {size:,} values", "Use nuts, which needs none.")
        directions = np.ones((n_chains, 1, size))
        if self._move != "custom":
            points, directions, spent = settle(self, points, n_warmup, strict=True, turn=dense)
            n_warmup -= spent
        if self.options["reference"] is not None:
            self.density.set_reference(*self.options["reference"])
        step = self._step() if self.options["scale"] is None or n_warmup else 1.0
        self.state |= walker_state(
            self.density, points.repeat(rungs, 0), directions.repeat(rungs, 0), step
        )
        if self._move == "fitted":
            self.state["centres"] = points.copy()
        if rungs > 1:
            self.state["betas"] = np.tile([*np.geomspace(1, 1e-4, rungs - 1), 0.0], n_chains)
        closing = n_warmup if self._move == "custom" else n_warmup // 10
        first = {"axes": 40, "slice": 10}.get(self._move, 30 + 10 * size)
        self.state["clock"] = 0
        for length in windows(n_warmup - closing, first):
            self._learn(self._window(length), length)
        self._window(closing)
        self.state["tallies"][:] = 0

    def _window(self, length: int) -> Matrix:
        """Take steps that adapt the scales, and return every walker's draws, thinned."""
        count, size = self.state["points"].shape
        thin = length // (_WINDOW_DRAWS + 20 * size * self.options["dense"]) + 1
        draws, walkers = np.empty((count, length // thin, size)), self._walkers()
        self.state["tallies"][:] = 0
        adapt, clock = float(self._move != "custom"), self.state["clock"]
        self.pace(length, lambda a, b: walkers.run(a, b, clock, thin, adapt, draws, None, None))
        self.state["clock"] += length
        return draws

    def _learn(self, draws: Matrix, length: int) -> None:
        state, size = self.state, draws.shape[2]
        if length < 10:
            return
        # Along single axes the tuned scales are already the right ones, unless there is a rotation.
        for i in range(len(draws)) if self.options["dense"] else ():
            scales, rate = state["scales"][i], state["tallies"][i, 0] / length
            efficiency = {"axes": 0.2, "slice": 0.7}.get(self._move, 0.3 / size)
            belief = (scales[:1].repeat(size) if self._move == "joint" else scales) / self._step()
            if self._move == "fitted":
                state["centres"][i] = draws[i, 0] + (draws[i] - draws[i, 0]).mean(axis=0)
                belief, efficiency = np.ones(size), max(efficiency, rate * scales[0] ** 2 / 4)
            else:
                scales[:] = self._step()
            state["directions"][i] = blended(
                draws[i], state["directions"][i], belief, efficiency * length
            )
        if self._rungs > 2:
            for betas, rates in zip(
                state["betas"].reshape(-1, self._rungs), self._swap_rates(), strict=True
            ):
                betas[:] = even_ladder(betas, rates)

    def _swap_rates(self) -> Matrix:
        tallies = self.state["tallies"].reshape(-1, self._rungs, 4)[:, :-1]
        return tallies[..., 2] / np.maximum(tallies[..., 3], 1)

    def advance(self, thin: int, draws: Matrix, stats: Arrays) -> None:
        walkers, clock, n_steps = self._walkers(), self.state["clock"], draws.shape[1] * thin
        outputs = draws, stats["log_density"], stats.get("tempered_log_likelihood")
        self.pace(n_steps, lambda first, stop: walkers.run(first, stop, clock, thin, 0.0, *outputs))
        self.state["clock"] += n_steps

    def info(self) -> Arrays:
        taken, tried = self.state["tallies"][:: self._rungs, :2].T
        info = {"acceptance_rate": taken / tried}
        if self._rungs > 1:
            info["betas"] = self.state["betas"].reshape(-1, self._rungs).copy()
            info["swap_rate"] = self._swap_rates()
        return info
