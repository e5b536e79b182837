"""The questions that any product of tables over named variables can answer."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from bayescore._core.arrays import Indices, Vector
from bayescore._core.validation import Seed, as_generator, check_choice, check_count
from bayescore.graphical._answers import Assignment, LogPartition, Marginals
from bayescore.graphical._approximate import gibbs, loopy, loopy_most_probable, mean_field
from bayescore.graphical._cells import as_rows, decode
from bayescore.graphical._exact import Exact
from bayescore.graphical._factors import Beliefs, Factors, ImpossibleEvidenceError, Scope, Table
from bayescore.graphical._junction import JunctionTree
from bayescore.graphical._propagation import loopy_options
from bayescore.graphical._variables import Evidence, Name, States, Variables

Engine = Callable[..., Beliefs]
_MAXIMA: dict[str, Engine] = {"loopy": loopy_most_probable}
_SUMS: dict[str, Engine] = {"loopy": loopy, "mean_field": mean_field}
_MARGINALS: dict[str, Engine] = {**_SUMS, "gibbs": gibbs}


class Queries:
    """A subclass keeps ``_names`` and ``_states``, gives ``_factors`` and calls ``_changed``."""

    # Slots are outside vars(), so what is compiled is never saved.
    __slots__ = ("__dict__", "__weakref__", "_compiled", "_lookup")
    _names: list[Name]
    _states: list[States]
    _compiled: Exact | None
    _lookup: Variables | None

    def _factors(self) -> Factors:
        raise NotImplementedError

    def _changed(self, *, variables: bool = True) -> None:
        """Forget what was compiled. ``variables=False`` says that only factors changed."""
        self._compiled = None
        if variables:
            self._lookup = None

    @property
    def _variables(self) -> Variables:
        if (lookup := getattr(self, "_lookup", None)) is None:
            lookup = self._lookup = Variables(self._names, self._states)
        return lookup

    @property
    def _exact(self) -> Exact:
        if (compiled := getattr(self, "_compiled", None)) is None:
            compiled = self._compiled = Exact(self._factors())
        return compiled

    def __getstate__(self) -> dict[str, Any]:
        # A shallow copy must not share the lists that grow.
        return {key: list(v) if isinstance(v, list) else v for key, v in vars(self).items()}

    @property
    def variables(self) -> tuple[Name, ...]:
        """The variables' names, in order."""
        return self._variables.names

    @property
    def states(self) -> Mapping[Name, Any]:
        """Each variable's states, in order: a tuple of names, or a range."""
        return dict(zip(self.variables, self._variables.states, strict=True))

    def _choose(
        self,
        method: str,
        engines: Mapping[str, Engine],
        options: Mapping[str, Any],
        observed: Indices,
        wanted: Scope | None,
    ) -> JunctionTree | None:
        """Check the method and its options. Return a tree if the answer is to be exact."""
        check_choice("method", method, ("auto", "exact", *engines))
        if options:
            engine = engines.get("loopy" if method == "auto" else method)
            known = list(engine.__kwdefaults__ or ()) if engine else []
            if unknown := [name for name in options if name not in known]:
                raise TypeError(
                    f"method={method!r} has no option {unknown[0]!r}. It takes "
                    f"{', '.join(known) or 'none'}."
                )
            if method == "auto":
                # A bad value must not lie hidden until a graph is large enough to need it.
                loopy_options(**options)
        if method in engines:
            return None
        tree = self._exact.tree_for(observed, wanted)
        return tree if method == "exact" or tree.is_affordable(observed) else None

    def _approximately(
        self, method: str, engines: Mapping[str, Engine], options: dict[str, Any], observed: Indices
    ) -> tuple[Beliefs, dict[str, Any]]:
        """What an approximate method found, and the attributes that its answer carries."""
        method, trees = "loopy" if method == "auto" else method, options.get("trees")
        if trees is not None:
            if isinstance(trees, str) or not isinstance(trees, Iterable):
                raise ValueError(f"trees must be a list of lists of variables; got {trees!r}.")
            options["trees"] = [self._variables.group(tree, "trees") for tree in trees]
        found = engines[method](self._exact.factors, observed, **options)
        return found, {"method": method, "converged": found.converged, "n_iter": found.n_iter}

    def marginals(
        self,
        evidence: Evidence = None,
        method: str = "auto",
        *,
        variables: Iterable[Name] | None = None,
        **options: Any,
    ) -> Marginals:
        """Return ``{variable: probabilities}``.

        Parameters
        ----------
        evidence : dict, optional
            The states of observed variables. None and NaN are missing values.
        method : {"auto", "exact", "loopy", "mean_field", "gibbs"}
            "auto" is exact if that takes seconds, and otherwise "loopy". The answer's ``method``
            says which.
        variables : list, optional
            The variables to report. The default is all, observed ones included.
        **options
            Those of the approximate method.
        """
        lookup = self._variables
        wanted = None if variables is None else lookup.group(variables)
        observed = lookup.observed(evidence)

        def named(vectors: list[Vector]) -> Iterable[tuple[Name, Vector]]:
            if wanted is None:
                return zip(lookup.names, vectors, strict=True)
            return ((lookup.names[v], vectors[v]) for v in wanted)

        if tree := self._choose(method, _MARGINALS, options, observed, wanted):
            return Marginals(named(tree.marginals(observed)))
        found, how = self._approximately(method, _MARGINALS, options, observed)
        if found.doubt:
            warnings.warn(found.doubt, UserWarning, stacklevel=2)
        answer = Marginals(named(found.marginals))
        vars(answer).update(how)
        if found.standard_errors is not None:
            answer.standard_errors = dict(named(found.standard_errors))
        return answer

    def log_partition(
        self, evidence: Evidence = None, method: str = "auto", **options: Any
    ) -> LogPartition:
        """Return the log of the factors' product, summed over the states that fit ``evidence``.

        The methods are those of :meth:`marginals`, but for "gibbs". Evidence that is shown to be
        impossible gives -inf, which is exact whatever the method.
        """
        observed = self._variables.observed(evidence)
        if tree := self._choose(method, _SUMS, options, observed, ()):
            return LogPartition(tree.log_partition(observed))
        try:
            found, how = self._approximately(method, _SUMS, options, observed)
        except ImpossibleEvidenceError:
            answer = LogPartition(-math.inf)
            answer.method = "loopy" if method == "auto" else method
            return answer
        assert found.log_partition is not None
        answer = LogPartition(found.log_partition)
        vars(answer).update(how, kind="lower bound" if method == "mean_field" else "Bethe")
        return answer

    def most_probable(
        self, evidence: Evidence = None, method: str = "auto", **options: Any
    ) -> Assignment:
        """Return the most probable joint state given ``evidence``, as ``{variable: state}``.

        ``method`` is "auto", "exact" or "loopy", whose state is possible but may not be the best.
        """
        lookup, how = self._variables, dict[str, Any]()
        observed = lookup.observed(evidence)
        if tree := self._choose(method, _MAXIMA, options, observed, None):
            states, how["log_value"] = tree.most_probable(observed)
        else:
            found, how = self._approximately(method, _MAXIMA, options, observed)
            states = np.array([each.argmax() for each in found.marginals])
            how["log_value"] = found.log_partition
        named = (each[i] for each, i in zip(lookup.states, states.tolist(), strict=True))
        answer = Assignment(zip(lookup.names, named, strict=True))
        vars(answer).update(how)
        return answer

    def joint_marginal(self, variables: Iterable[Name], evidence: Evidence = None) -> Table:
        """Return the exact joint probabilities of ``variables``, with an axis for each."""
        lookup = self._variables
        return self._exact.joint(lookup.observed(evidence), lookup.scope(variables))

    def _draw(self, observed: Indices, n_samples: int, generator: np.random.Generator) -> Indices:
        return self._exact.tree_for(observed).sample(observed, n_samples, generator)

    def sample(
        self,
        n_samples: int = 1,
        evidence: Evidence = None,
        *,
        random_state: Seed = None,
        named: bool = False,
    ) -> Any:
        """Return exact, independent draws, as an array with a column a variable.

        It holds states that are numbers as they are, and words by position, as evidence reads them.
        With ``named``, return ``{variable: array of states}``, which ``pandas.DataFrame`` takes.
        """
        n_samples, generator = check_count("n_samples", n_samples), as_generator(random_state)
        draws = self._draw(self._variables.observed(evidence), n_samples, generator)
        if not named:
            return as_rows(draws, self._variables.states)
        return {
            name: decode(draws[:, v], each) for v, (name, each) in enumerate(self.states.items())
        }
