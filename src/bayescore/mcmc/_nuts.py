"""Warm-up and sampling for the no-U-turn sampler."""

import warnings
from typing import Any

import numpy as np

from bayescore._core.arrays import Matrix
from bayescore._core.memory import require_memory
from bayescore._core.workers import blocks
from bayescore._native import nuts as native
from bayescore.mcmc._adaptation import matched, probe_scales, windows
from bayescore.mcmc._chains import Kernel, apart
from bayescore.mcmc._density import total
from bayescore.mcmc._diagnostics import SamplingWarning
from bayescore.mcmc._names import Arrays
from bayescore.mcmc._posterior import Posterior
from bayescore.mcmc._walkers import settle

_RECORDS = {
    "log_density": float,
    "energy": float,
    "acceptance_rate": float,
    "tree_depth": np.int8,
    "n_leapfrog": np.int32,
    "diverging": bool,
}
_EARLY_DEPTH = 7  # while the metric is poor, long trajectories teach it no faster
_DIFFERENCE = 1e-4  # of a value's scale


def check_gradient(posterior: Posterior, point: np.ndarray) -> None:
    """Compare a given gradient with a difference along a fixed, irregular direction."""
    density = posterior.density()
    if not density.exact_gradient:
        return
    gradient = density.differentiate(point)[1]
    if not np.isfinite(gradient).all():
        where = posterior.constrained(point[None])[0].tolist()
        raise ValueError(
            f"The gradient is {gradient.tolist()!r:.300} at the start, {where!r:.300}."
        )
    step = 1e-3 * probe_scales(density, point) * np.cos(1.0 + np.arange(len(point)) ** 2)
    points = point + np.outer([1, 0, -1], step)
    up, here, down = total(density.evaluate(points, False))
    if np.isfinite([up, down]).all():
        terms = gradient * (points[0] - points[2])
        slack = 0.01 * np.linalg.norm(terms) + 2 * abs(up + down - 2 * here) + 1e-12 * abs(here)
        if abs(terms.sum() - (up - down)) > slack + 1e-6:
            warnings.warn(
                "The gradient does not match the log density at the start: sampling will be slow.",
                SamplingWarning,
                stacklevel=3,
            )


class NutsKernel(Kernel):
    """One chain. Options: ``dense``, ``scale``, ``step_size``, ``max_depth`` and ``aim``."""

    in_step = False

    @classmethod
    def records(cls, options: dict[str, Any]) -> dict[str, tuple[tuple[int, ...], type]]:
        return {
            name: ((), kind) for name, kind in (_RECORDS | {"reached_max_treedepth": bool}).items()
        }

    def _stretch(
        self,
        n_steps: int,
        thin: int,
        depth: int,
        aim: float,
        draws: Matrix,
        gradients: Matrix | None,
    ) -> Matrix:
        state, records = self.state, np.zeros((len(_RECORDS), len(draws)))
        point, directions = state["points"][0], state["directions"]
        # Each value's sd given the others, which a difference must be well within.
        widths = (
            directions[0]
            if len(directions) == 1
            else 1 / np.linalg.norm(np.linalg.inv(directions), axis=1)
        )
        self.density.set_steps(np.maximum(_DIFFERENCE * widths, state["least_steps"]))
        chain = native.Nuts(self.density, state["generators"][0], point, directions, state["step"])
        self.pace(
            n_steps, lambda a, b: chain.run(a, b, thin, depth, aim, draws, gradients, records)
        )
        return records

    def _window(self, length: int, depth: int) -> tuple[Matrix, Matrix]:
        state, notes = self.state, self.pace.notes
        state["step"] = apart(state["step"])
        step, thin = state["step"], length // 2000 + 1
        if not self.pace.step:
            step[1:] = np.log(step[0]), 0.0, np.log(step[0])
            notes["window"] = np.zeros((2, -(-length // thin), self.posterior.size))
            state["least_steps"] = 16 * np.spacing(np.abs(state["points"][0]))
        draws, gradients = notes["window"]
        self._stretch(length, thin, depth, self.options["aim"], draws, gradients)
        step[0] = np.exp(step[1])
        return draws, gradients

    def begin(self, points: Matrix, n_warmup: int) -> None:
        state, options, pace, size = self.state, self.options, self.pace, points.shape[1]
        need = 20 * size**2 if options["dense"] else 0
        require_memory(need, f"A dense metric of {size:,} values", "Use metric='diagonal'.")
        spent = settle(self, points, n_warmup, strict=False)
        if pace.stage():
            state["directions"] = np.array(pace.notes.pop("directions")[0])
            state["step"] = np.array([options["step_size"] or 0.7 * size**-0.25, 0, 0, 0], float)
            state["least_steps"] = 16 * np.spacing(np.abs(state["points"][0]))
        closing = (n_warmup - spent) // 6
        lengths = windows(n_warmup - spent - closing, 12)
        for number, length in enumerate(lengths):
            if not pace.stage():
                continue
            early = 2 * number < len(lengths) - 1
            draws, gradients = self._window(
                length, min(options["max_depth"], _EARLY_DEPTH if early else 20)
            )
            if length >= 10:
                state["directions"] = np.ascontiguousarray(
                    matched(draws, gradients, state["directions"])
                )
        if closing and pace.stage():
            self._window(closing, options["max_depth"])
        state["accepted"], state["n_draws"] = 0.0, 0

    def advance(self, thin: int, draws: Matrix, stats: Arrays) -> None:
        depth = self.options["max_depth"]
        for rows in blocks(draws.shape[1], 4096):
            kept = draws[0, rows]
            records = self._stretch(len(kept) * thin, thin, depth, 0.0, kept, None)
            for name, values in zip(_RECORDS, records, strict=True):
                stats[name][0, rows] = values
            stats["reached_max_treedepth"][0, rows] = stats["tree_depth"][0, rows] == depth

    @classmethod
    def finish(cls, options: dict[str, Any], state: dict[str, Any], stats: Arrays) -> Arrays:
        state["accepted"] += float(stats["acceptance_rate"].sum())
        state["n_draws"] += stats["acceptance_rate"].shape[1]
        rate = state["accepted"] / state["n_draws"]
        return {"acceptance_rate": np.array([rate]), "step_size": state["step"][:1].copy()}

    @classmethod
    def readings(cls, sampled: Posterior, options: dict[str, Any], spot: Any) -> list[np.ndarray]:
        found, density = super().readings(sampled, options, spot), sampled.density()
        if found and density.exact_gradient:
            # Beside the density, as near a mode a gradient is small and its rounding is not.
            found.append(np.append(density.differentiate(spot[0])[1], found[0]))
        return found
