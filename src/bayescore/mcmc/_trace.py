"""The draws of a run, and what can be said of them."""

import copy
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.extras import import_extra
from bayescore._core.validation import as_floats, check_choice, check_count, check_number
from bayescore._core.workers import blocks
from bayescore.mcmc import _diagnostics as diagnostics
from bayescore.mcmc._names import Names, as_bounds, as_shapes, flat_name, flat_names, spans
from bayescore.mcmc._summary import Summary

_CHECKED_DRAWS = 1000  # of each chain. They show a failure as well as a million do.
_CHECKED_VALUES = 16  # the least promising, when there are more
_WORST_RHAT, _LEAST_ESS = 1.01, 400
_ARVIZ_NAMES = {"log_density": "lp", "n_leapfrog": "n_steps"}


def _each(function: Callable[[Matrix], Any], draws: Matrix) -> Vector:
    return np.array([function(np.ascontiguousarray(each)) for each in draws.transpose(2, 0, 1)])


class Trace:
    """Draws from Markov chains. The samplers return one, and any draws can be made into one.

    ``trace["name"]`` has shape (chains, draws) followed by that variable's own. The methods return
    one number for each of ``names``.

    Attributes
    ----------
    draws : array of shape (chains, draws, size)
    names : list of str
        One for each value, such as ``"beta[2]"``.
    stats : dict of arrays
        The sampler's records of each draw, such as ``"log_density"``.
    info : dict of arrays
        Its records of each chain, such as ``"acceptance_rate"``.
    """

    def __init__(self, draws: ArrayLike, names: Names = None) -> None:
        array = as_floats("draws", draws)
        # Two axes are the chains and draws of one value, unless they look like draws and values.
        if (
            array.ndim not in (2, 3)
            or not array.size
            or (array.ndim == 2 and len(array) > array.shape[1])
        ):
            raise ValueError(f"draws must have shape (chains, draws, size); got {array.shape}.")
        self.draws = array.reshape(*array.shape[:2], -1)
        self._shapes = as_shapes(names, self.draws.shape[2])
        pieces = blocks(array.shape[1], 2**18 // self.draws[:, 0].size + 1)
        if not all(np.isfinite(self.draws[:, rows]).all() for rows in pieces):
            chain, draw, j = where = np.argwhere(~np.isfinite(self.draws))[0]
            raise ValueError(
                f"draws has {self.draws[*where]} at chain {chain}, draw {draw}, in "
                f"{flat_name(self._shapes, j)}."
            )
        self.stats: dict[str, np.ndarray] = {}
        self.info: dict[str, np.ndarray] = {}
        self._limits = as_bounds(None, self._shapes)
        self._vectorized, self._prior_share = False, (0.0, 0.0)  # for the evidence
        self._may_rest: list[str] = []  # variables, such as labels, with values that need not move
        self._run: dict[str, Any] | None = None  # what a sampler needs to go on

    @property
    def names(self) -> list[str]:
        return flat_names(self._shapes)

    def __repr__(self) -> str:
        chains, draws, _ = self.draws.shape
        return f"Trace({chains} chains of {draws:,} draws of {', '.join(self._shapes):.200})"

    def __iter__(self) -> Iterator[str]:
        return iter(self._shapes)

    def __contains__(self, name: object) -> bool:
        return name in self._shapes or name in self.names

    def __getitem__(self, name: str) -> np.ndarray:
        if name in self._shapes:
            values = self.draws[:, :, spans(self._shapes)[name]]
            return values.reshape(*values.shape[:2], *self._shapes[name])
        if name not in (names := self.names):
            raise KeyError(f"{name!r} is not among {list(self._shapes)} or their elements.")
        return self.draws[:, :, names.index(name)]

    def thinned(self, step: int, *, discard: int = 0) -> Self:
        """The last of every ``step`` draws after the first ``discard``. It cannot be resumed."""
        kept = np.s_[:, check_count("discard", discard, 0) + check_count("step", step) - 1 :: step]
        if not self.draws[kept].size:
            raise ValueError(f"That leaves none of the {self.draws.shape[1]} draws.")
        stats = {name: values[kept].copy() for name, values in self.stats.items()}
        return self._changed(draws=self.draws[kept].copy(), stats=stats)

    def select(self, *names: str) -> Self:
        """A trace of these variables alone. It cannot be resumed."""
        if not names or not all(isinstance(name, str) and name in self._shapes for name in names):
            raise KeyError(f"select takes names among {list(self._shapes)}; got {names}.")
        shapes, where = {name: self._shapes[name] for name in names}, spans(self._shapes)
        columns = np.r_[tuple(where[name] for name in shapes)]
        draws, limits = self.draws.take(columns, axis=2), self._limits[:, columns]
        return self._changed(draws=draws, _shapes=shapes, _limits=limits)

    def _changed(self, **changes: Any) -> Self:
        result = copy.copy(self)
        result.stats, result.info, result._run = dict(self.stats), dict(self.info), None
        vars(result).update(changes)
        return result

    def _each(self, function: Callable[[Matrix], Any]) -> Vector:
        return _each(function, self.draws)

    def _diagnose(self, function: Callable[[Matrix], float]) -> Vector:
        for problem in self._undefined(self.draws, []):
            warnings.warn(problem, diagnostics.SamplingWarning, stacklevel=3)
        return self._each(function)

    def mean(self) -> Vector:
        return self._each(np.mean)

    def std(self) -> Vector:
        return self._each(diagnostics.std)

    def interval(self, confidence: float = 0.95) -> tuple[Vector, Vector]:
        """The lower and upper ends of each equal-tailed interval."""
        if check_number("confidence", confidence) > 1:
            raise ValueError(f"confidence must lie between 0 and 1; got {confidence}.")
        low, high = self._each(
            partial(np.quantile, q=[0.5 - confidence / 2, 0.5 + confidence / 2])
        ).T
        return low, high

    def rhat(self) -> Vector:
        """The rank-normalised split R-hat, which should be under 1.01."""
        return self._diagnose(diagnostics.rhat)

    def ess(self, kind: str = "bulk") -> Vector:
        """The effective sample size of the "bulk", the "tail" (5% and 95% points) or the "mean"."""
        check_choice("kind", kind, ("bulk", "tail", "mean"))
        return self._diagnose(partial(diagnostics.ess, kind=kind))

    def mcse(self) -> Vector:
        """The Monte Carlo standard error of each mean."""
        return self._diagnose(diagnostics.mcse)

    def summary(self, confidence: float = 0.95) -> Summary:
        """A table of estimates and diagnostics, which prints with any problems under it."""
        low, high = self.interval(confidence)
        rhat, bulk = self._each(diagnostics.rhat_and_ess).T
        columns = {
            "mean": self.mean(),
            "std": self.std(),
            f"{50 - 50 * confidence:.6g}%": low,
            f"{50 + 50 * confidence:.6g}%": high,
            "mcse": self._each(diagnostics.mcse),
            "ess_bulk": bulk,
            "ess_tail": self._each(partial(diagnostics.ess, kind="tail")),
            "rhat": rhat,
        }
        return Summary(self.names, columns, self.problems())

    def _undefined(self, draws: Matrix, may_rest: list[str]) -> list[str]:
        if draws.shape[1] < 4:
            return ["Diagnostics need at least 4 draws from each chain."]
        stuck = (draws == draws[:, :1]).all(axis=(0, 1))
        for name, columns in spans(self._shapes).items():
            stuck[columns] &= name not in may_rest
        if not stuck.any():
            return []
        names = ", ".join(flat_name(self._shapes, j) for j in np.flatnonzero(stuck)[:5])
        return [f"The chains never moved in {names}, so its ESS is undefined."]

    def _checked_draws(self) -> Matrix:
        return self.draws[:, :: -(-self.draws.shape[1] // _CHECKED_DRAWS)]

    def _unmixed(self) -> Iterator[str]:
        draws = self._checked_draws()
        if undefined := self._undefined(draws, self._may_rest):
            yield from undefined
            return
        if not len(columns := diagnostics.suspects(draws, _CHECKED_VALUES)):
            return
        for chain, own in enumerate(draws):
            if (own == own[0]).all():
                yield f"Chain {chain} is stuck: it never moved."
        rhat, ess = _each(diagnostics.rhat_and_ess, draws[:, :, columns]).T
        names = [flat_name(self._shapes, j) for j in columns]
        if np.fmax.reduce(rhat) > _WORST_RHAT:
            yield (
                f"The chains have not mixed: R-hat is {np.nanmax(rhat):.3f} for "
                f"{names[np.nanargmax(rhat)]}. Raise n_warmup and n_draws, or look for other modes."
            )
        if np.fmin.reduce(ess) < (least := min(_LEAST_ESS, 100 * len(draws))):
            yield (
                f"The effective sample size is {np.nanmin(ess):.0f} for "
                f"{names[np.nanargmin(ess)]}, under the {least} that make errors reliable. Raise "
                "n_draws."
            )

    def _unresolved(self) -> Iterator[str]:
        """What float64 loses in the transform to a log or a logit."""
        for j in np.flatnonzero(np.isfinite(self._limits).any(axis=0)):
            draws, name = self._checked_draws()[:, :, j], flat_name(self._shapes, j)
            gaps = np.minimum(draws - self._limits[0, j], self._limits[1, j] - draws)
            if ((gaps > 0) & (gaps < np.maximum(16 * np.spacing(np.abs(draws)), 1e-270))).any():
                yield (
                    f"{name} comes within rounding of a bound, and the mass past that is lost. "
                    "Sample its log or logit instead."
                )
            elif 0 < diagnostics.std(draws) < 1e-13 * np.median(gaps):
                yield (
                    f"A bound on {name} is too far away to resolve its spread. Move it in, or give "
                    "None."
                )

    def problems(self) -> list[str]:
        """The reasons not to trust the draws. A sampler warns of them when it ends."""
        found = [*self._unmixed(), *self._unresolved()]
        if count := np.count_nonzero(self.stats.get("diverging", 0)):
            found.append(
                f"{count} draws followed a divergence, so part of the posterior may be missed. "
                "Raise target_acceptance, give bounds=, or reparameterise."
            )
        if (share := np.mean(self.stats.get("reached_max_treedepth", 0))) > 0.1:
            found.append(
                f"{share:.0%} of trajectories reached max_depth. Raise it, or use metric='dense'."
            )
        if (rate := np.min(self.info.get("swap_rate", 1))) < 0.05:
            found.append(
                f"Two rungs swap only {rate:.1%} of the time. Raise n_temperatures or n_warmup."
            )
        return found

    def to_arviz(self) -> Any:
        """Return ArviZ's container: an InferenceData before version 1, and a DataTree since."""
        arviz = import_extra("arviz", "arviz")
        if clashes := {"chain", "draw"} & set(self):
            raise ValueError(
                f"ArviZ keeps the names {sorted(clashes)} for its axes. Give other names."
            )
        stats = {_ARVIZ_NAMES.get(name, name): values for name, values in self.stats.items()}
        groups = {"posterior": {name: self[name] for name in self}}
        groups |= {"sample_stats": stats} if stats else {}
        return (
            arviz.from_dict(**groups)
            if arviz.__version__.startswith("0.")
            else arviz.from_dict(groups)
        )
