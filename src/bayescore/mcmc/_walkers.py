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
from bayescore.mcmc._chains import Kernel, apart
from bayescore.mcmc._density import Density, total
from bayescore.mcmc._names import Arrays
from bayescore.mcmc._pace import Pace
from bayescore.mcmc._posterior import Posterior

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


def _swap_rates(state: dict[str, Any], rungs: int) -> Matrix:
    tallies = state["tallies"].reshape(-1, rungs, 4)[:, :-1]
    return tallies[..., 2] / np.maximum(tallies[..., 3], 1)


def settle(
    kernel: Kernel, starts: Matrix, n_warmup: int, *, strict: bool, turn: bool = False
) -> int:
    """Slice sweeps until the density stops rising, as they soon find any scale and location.

    The points go in the state, and their directions in the pace's notes. Return how many of the
    warm-up steps that counts as.
    """
    density, size, given = kernel.density, starts.shape[1], kernel.options["scale"]
    n_sweeps = min(n_warmup // 10, _MOST_SETTLING) if size <= 200 else 0
    pace, notes = kernel.pace, kernel.pace.notes
    if pace.stage():
        kernel.state["points"], notes["directions"] = np.array(starts, order="C"), []

    def aim(point: Vector, directions: Matrix) -> None:
        notes["walker"] = walker_state(density, point[None], directions[None], _STEPS["slice"])
        notes["heights"] = [total(notes["walker"]["parts"])[0]]

    def sweep(point: Vector, generator: np.random.Generator) -> Matrix:
        """Move the point in place, and return the directions that it moved along."""
        state, heights = notes["walker"], notes["heights"]
        walkers = native.Walkers(density, [generator], state, "slice", None, strict)
        while len(heights) <= n_sweeps and (len(heights) < 6 or heights[-1] > heights[-6] + size):
            pace.check()
            walkers.run(0, 1, 0, 1, 4.0, np.empty((1, 1, size)), None, None)
            heights.append(total(state["parts"])[0])
            point[:] = state["points"][0]
            pace.stepped()
        return notes.pop("walker")["directions"][0]

    for k, generator in enumerate(kernel.state["generators"]):
        point = kernel.state["points"][k]
        if pace.stage():
            if not pace.step:
                scales = probe_scales(density, point) if given is None else given
                if n_sweeps:
                    aim(point, scales[None])
            if n_sweeps:
                (near,) = sweep(point, generator)
                scales = probe_scales(density, point, near=near)
            notes["directions"].append(np.diag(scales) if kernel.options["dense"] else scales[None])
        if n_sweeps and turn and size <= 50 and pace.stage():
            if not pace.step:
                aim(point, principal_directions(density, point, notes["directions"][k]))
            directions = sweep(point, generator)
            notes["directions"][k] = principal_directions(density, point, directions)
    if pace.stage():
        pace.skip(n_sweeps)
    return n_sweeps


class WalkerKernel(Kernel):
    """Options: ``move``, ``dense``, ``scale``, ``rungs``, and any ``reference`` or ``proposal``."""

    def __init__(
        self, posterior: Posterior, options: dict[str, Any], state: dict[str, Any], pace: Pace
    ) -> None:
        super().__init__(posterior, options, state, pace)
        self._move, self._rungs = options["move"], options["rungs"]
        if self._rungs == 1 and (ceiling := posterior.ceiling()) is not None:
            self.density.set_ceiling(ceiling)

    @classmethod
    def prepare(cls, sampled: Posterior, options: dict[str, Any]) -> None:
        if options["rungs"] == 1:
            sampled.ceiling()  # which the target keeps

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
        (n_chains, size), dense, pace = points.shape, self.options["dense"], self.pace
        need = 30 * n_chains * self._rungs * size**2 if dense else 0
        require_memory(need, f"A covariance of {size:,} values", "Use nuts, which needs none.")
        if self._move != "custom":
            n_warmup -= settle(self, points, n_warmup, strict=True, turn=dense)
        if pace.stage():
            directions = np.array(pace.notes.pop("directions", np.ones((n_chains, 1, size))))
            self._fill(self.state.get("points", points), directions, n_warmup)
        closing = n_warmup if self._move == "custom" else n_warmup // 10
        first = {"axes": 40, "slice": 10}.get(self._move, 30 + 10 * size)
        for length in windows(n_warmup - closing, first):
            if pace.stage():
                self._learn(self._window(length), length)
        if pace.stage():
            self._window(closing)
        self.state["tallies"][:] = 0

    def _fill(self, points: Matrix, directions: Matrix, n_warmup: int) -> None:
        rungs = self._rungs
        if self.options["reference"] is not None:
            self.density.set_reference(*self.options["reference"])
        step = self._step() if self.options["scale"] is None or n_warmup else 1.0
        self.state |= walker_state(
            self.density, points.repeat(rungs, 0), directions.repeat(rungs, 0), step
        )
        if self._move == "fitted":
            self.state["centres"] = points.copy()
        if rungs > 1:
            self.state["betas"] = np.tile([*np.geomspace(1, 1e-4, rungs - 1), 0.0], len(points))
        self.state["clock"] = 0

    def _window(self, length: int) -> Matrix:
        """Take steps that adapt the scales, and return every walker's draws, thinned."""
        count, size = self.state["points"].shape
        thin = length // (_WINDOW_DRAWS + 20 * size * self.options["dense"]) + 1
        if not self.pace.step:
            self.pace.notes["window"] = np.zeros((count, length // thin, size))
            self.state["tallies"][:] = 0
        draws, walkers = self.pace.notes["window"], self._walkers()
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
                state["betas"].reshape(-1, self._rungs),
                _swap_rates(state, self._rungs),
                strict=True,
            ):
                betas[:] = even_ladder(betas, rates)

    def advance(self, thin: int, draws: Matrix, stats: Arrays) -> None:
        walkers, clock, n_steps = self._walkers(), self.state["clock"], draws.shape[1] * thin
        outputs = draws, stats["log_density"], stats.get("tempered_log_likelihood")
        self.pace(n_steps, lambda first, stop: walkers.run(first, stop, clock, thin, 0.0, *outputs))
        self.state["clock"] += n_steps

    @classmethod
    def finish(cls, options: dict[str, Any], state: dict[str, Any], stats: Arrays) -> Arrays:
        taken, tried = state["tallies"][:: (rungs := options["rungs"]), :2].T
        info = {"acceptance_rate": taken / tried}
        if rungs > 1:
            info["betas"] = state["betas"].reshape(-1, rungs).copy()
            info["swap_rate"] = _swap_rates(state, rungs)
        return info
