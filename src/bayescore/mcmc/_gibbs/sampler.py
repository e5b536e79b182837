"""Running a plan as chains."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from bayescore._core.arrays import Matrix
from bayescore._core.workers import blocks, count_workers
from bayescore.mcmc._adaptation import windows
from bayescore.mcmc._arrays.nodes import ONE
from bayescore.mcmc._arrays.program import Formulas, Program, Statement, Values, stores
from bayescore.mcmc._chains import Chain, apart
from bayescore.mcmc._gibbs.plan import Choices, OwnUpdate, Plan
from bayescore.mcmc._gibbs.update import Update
from bayescore.mcmc._models.checks import as_value
from bayescore.mcmc._models.network import Factor, Network, log_density, sized, unknowns
from bayescore.mcmc._names import Arrays, Layout, as_bounds
from bayescore.mcmc._pace import Pace

_SETTLING = 50  # sweeps that fit the other unknowns to those that x0 gives


def _statements(updates: list[Update]) -> list[Statement]:
    return [statement for update in updates for statement in update.statements]


class Sweeps:
    """A model compiled for Gibbs sampling, which all the chains share."""

    def __init__(self, network: Network, choices: Choices, keep: Sequence[str] | None) -> None:
        self._network, self.plan, reported = network, Plan(network, choices), network.reported()
        keep = list(reported) if keep is None else [keep] if isinstance(keep, str) else list(keep)
        if not keep or not all(isinstance(name, str) and name in reported for name in keep):
            raise ValueError(f"keep takes names among {list(reported)!r:.400}; got {keep!r:.400}.")
        kept = [reported[name] for name in dict.fromkeys(keep)]
        shapes = {each.name: each.shape for each in kept}
        moving = {name for name, f in self.plan.named.items() if not f.discrete}
        self.layout = Layout(
            shapes, as_bounds(None, shapes), [k for k in shapes if k not in moving]
        )
        chosen = {k: "function" if callable(v) else v for k, v in self.plan.choices.items()}
        self.options = {"keep": list(shapes), "updates": chosen}
        self.turned = [each for each in self.plan.slices if each.directions is not ONE]
        self.height = log_density(network.continuous())
        self._sweep = _statements(self.plan.sweep)
        row = [(self.height, 1), *sized(kept)]
        self.program = Program(self._sweep, _statements(self.plan.ahead) + stores(row))
        tuned = [x for each in self.plan.slices for x in (each.widths, each.directions)]
        #: What a run must save to go on.
        self.saved = {
            "values": [f.leaf for f in self.plan.named.values()],
            "tuning": [x for x in tuned if x is not ONE],
        }

    def __getstate__(self) -> tuple[Any, ...]:
        # With the nodes first, each after its inputs, pickle need not recurse through a formula.
        return self._network.nodes(), self._network, self.plan.choices, self.options["keep"]

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Sweeps.__init__(self, *state[1:])

    def learning(self) -> Program:
        return Program(
            self._sweep, stores((s.coordinates, s.coordinates.size) for s in self.turned)
        )

    def settling(self, given: Values) -> Program:
        free = [
            u
            for u in self.plan.sweep
            if not any(f.leaf in given for f in (*u.unknowns, *u.carried))
        ]
        return Program(_statements(free))

    def threads(self, n_jobs: int | None) -> int:
        return 1 if self.plan.callbacks and n_jobs is None else count_workers(n_jobs)

    def restored(self, state: dict[str, Any]) -> Values:
        values: Values = {}
        for part, leaves in self.saved.items():
            if {x.name: x.size for x in leaves} != {k: v.size for k, v in state[part].items()}:
                raise ValueError("This is not the run's model: its unknowns or updates differ.")
            values |= {x: apart(state[part][x.name]) for x in leaves}
        return values

    def height_at(self, state: dict[str, Any]) -> float:
        return Formulas([(self.height, 1)])(self.restored(state))[0][0]

    def readings(self, named: Arrays) -> list[np.ndarray]:
        """Each factor, each kept quantity and each of the user's updates, at these values."""
        if {k: v.size for k, v in named.items()} != {x.name: x.size for x in self.saved["values"]}:
            return []
        values, reported = (
            {x: named[x.name] for x in self.saved["values"]},
            self._network.reported(),
        )
        factors = [(log_density([f]), 1) for f in self._network.factors]
        kept = sized([reported[name] for name in self.options["keep"] if name not in named])
        found = Formulas(factors + kept)(values)
        for _, function in self.plan.callbacks:
            found.append(np.ravel(function(self.by_name(values), np.random.default_rng(0))))
        return found

    def by_name(self, values: Values) -> Arrays:
        """What a user's update is shown."""
        return {f.name: values[f.leaf].reshape(f.shape).copy() for f in unknowns(self.plan.factors)}


class GibbsChain(Chain):
    def __init__(
        self, sweeps: Sweeps, options: dict[str, Any], state: dict[str, Any], pace: Pace
    ) -> None:
        self.sweeps, self.pace, (self.generator,) = sweeps, pace, state["generators"]
        for part, leaves in sweeps.saved.items():
            state.setdefault(part, {x.name: np.zeros(x.size) for x in leaves})
        self.values = sweeps.restored(state)
        for part, leaves in sweeps.saved.items():
            state[part] = {x.name: self.values[x] for x in leaves}
        self.values[sweeps.plan.rate] = np.zeros(1)
        self._callbacks = [partial(self._call, *each) for each in sweeps.plan.callbacks]
        self._run = self._started(sweeps.program)

    @classmethod
    def records(cls, options: dict[str, Any]) -> dict[str, tuple[tuple[int, ...], type]]:
        return {"log_density": ((), float)}

    def _started(self, program: Program) -> Callable[..., None]:
        return partial(program.start(self.values, self._callbacks), poll=self.pace.check)

    def _call(self, own: Factor, function: OwnUpdate) -> None:
        self.pace.check()
        now = self.sweeps.by_name(self.values)
        what = f"The result of the update of {own.name!r}"
        if np.shape(result := function(now, self.generator)) != own.shape or result is None:
            got = "None" if result is None else f"shape {np.shape(result)}"
            raise ValueError(f"{what} must have shape {own.shape}; got {got}.")
        self.values[own.leaf][:] = as_value(what, result, own)

    def begin(self, starts: Any, n_warmup: int) -> None:
        (given,), sweeps, values, pace = starts, self.sweeps, self.values, self.pace
        if pace.stage():
            for leaf, array in sweeps.plan.starts(self.generator, given).items():
                values[leaf][:] = array
            for each in sweeps.plan.slices:
                each.begin(values)
        rate = values[sweeps.plan.rate]
        rate[0] = 0.3
        if given and pace.stage():
            settle = self._started(sweeps.settling(given))
            while pace.step < _SETTLING:
                pace.check()
                settle(self.generator)
                pace.stepped()
        run = self._started(sweeps.learning()) if sweeps.turned else self._run
        stops = np.cumsum([0] + [each.coordinates.size for each in sweeps.turned])
        for length in (lengths := windows(n_warmup * 9 // 10, 20)):
            if not pace.stage():
                continue
            if not pace.step:
                pace.notes["window"] = np.zeros((length, stops[-1])) if sweeps.turned else None
            pace(length, partial(run, self.generator, sink=(sink := pace.notes["window"])))
            for each, first, stop in zip(sweeps.turned, stops, stops[1:], strict=False):
                each.learn(values, sink[:, first:stop])
        rate[0] = 0.03
        if pace.stage():
            pace(n_warmup - sum(lengths), partial(run, self.generator))
        rate[0] = 0.0

    def record(self, thin: int, draws: Matrix, stats: Arrays) -> None:
        n, width = draws.shape[1], draws.shape[2] + 1
        sink = np.empty((min(n, 2**17 // width + 1), width))
        for rows in blocks(n, len(sink)):
            count = rows.stop - rows.start
            self.pace(count * thin, partial(self._run, self.generator, thin=thin, sink=sink))
            stats["log_density"][0, rows], draws[0, rows] = sink[:count, 0], sink[:count, 1:]

    @classmethod
    def spot(cls, state: dict[str, Any]) -> Arrays:
        return state["values"]

    @classmethod
    def readings(cls, sampled: Sweeps, options: dict[str, Any], spot: Any) -> list[np.ndarray]:
        return sampled.readings(spot)
