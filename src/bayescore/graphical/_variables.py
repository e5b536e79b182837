"""The names of variables and states, and the numbers that inference knows them by."""

from collections.abc import Hashable, Iterable, Mapping
from collections.abc import Set as AbstractSet
from numbers import Integral
from reprlib import repr as brief
from typing import Any

import numpy as np

from bayescore._core.arrays import Indices
from bayescore._core.validation import is_gap
from bayescore.graphical._cells import are_words, is_numeral
from bayescore.graphical._factors import UNOBSERVED, Scope

Name = str | int
State = str | int | float
States = int | tuple[State, ...]
Evidence = Mapping[Any, Any] | None


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def check_name(name: Any) -> Name:
    name = _plain(name)
    if isinstance(name, bool) or not isinstance(name, str | int):
        raise ValueError(f"A variable's name must be a string or an integer; got {name!r}.")
    return name


def check_states(name: Name, states: Any) -> States:
    """A count, or a tuple of distinct names."""
    if isinstance(states, Integral) and not isinstance(states, bool) and 0 < int(states) < 2**62:
        return int(states)
    if isinstance(states, Iterable) and not isinstance(states, str | bytes | AbstractSet):
        names = tuple(map(_plain, states))
        named = all(isinstance(state, str | int | float) and state == state for state in names)
        if named and 0 < len(names) == len(set(names)):
            return names
    raise ValueError(
        f"The states of {name!r} must be a positive count, or a list of distinct strings or "
        f"numbers; got {brief(states)}."
    )


class Variables:
    """Looks names up. States that are all words may also be given by position."""

    def __init__(self, names: list[Name], states: list[States]) -> None:
        self.names = tuple(names)
        self.states = [range(each) if isinstance(each, int) else each for each in states]
        self.sizes = np.array([len(each) for each in self.states], np.intp)
        self._numbers = {name: number for number, name in enumerate(names)}
        self._positions: dict[int, dict[State, int]] = {}
        self._nothing = np.full(len(names), UNOBSERVED, np.intp)

    def number(self, name: Any, argument: str) -> int:
        try:
            return self._numbers[name]
        except (KeyError, TypeError):
            raise ValueError(
                f"{argument} names {name!r}, which is not one of the variables {brief(self.names)}."
            ) from None

    def scope(self, names: Any, argument: str = "variables") -> Scope:
        """The numbers of distinct variables, from their names or from one name."""
        if isinstance(names, AbstractSet) and not hasattr(names, "mapping"):
            raise ValueError(f"{argument} must have an order; got the set {names!r}. Give a list.")
        if isinstance(names, str) or not isinstance(names, Iterable):
            names = [names]
        scope = tuple(self.number(name, argument) for name in names)
        if len(set(scope)) < len(scope):
            twice = next(self.names[v] for v in scope if scope.count(v) > 1)
            raise ValueError(f"{argument} names {twice!r} twice. Name each variable once.")
        return scope

    def group(self, names: Any, argument: str = "variables") -> Scope:
        """As :meth:`scope`, where no axis depends on the order, so that a set will do."""
        if isinstance(names, set | frozenset):
            return tuple(sorted(self.scope(list(names), argument)))
        return self.scope(names, argument)

    def position(self, variable: int, state: Any) -> int:
        states, state = self.states[variable], _plain(state)
        if not isinstance(states, range):
            if variable not in self._positions:
                # A file spells its states "1" and "2". The number 1 is then a name, not a position.
                self._positions[variable] = {
                    **{int(name): i for i, name in enumerate(states) if is_numeral(name)},
                    **{name: i for i, name in enumerate(states)},
                }
            if isinstance(state, str | int | float) and state in self._positions[variable]:
                return self._positions[variable][state]
            # True as a position would pick "no" from ("yes", "no").
            counted = not isinstance(state, bool) and are_words(states)
        if (
            (isinstance(states, range) or counted)
            and isinstance(state, int | float)
            and 0 <= state < len(states)
            and state % 1 == 0
        ):
            return int(state)
        allowed = f"0 to {len(states) - 1}" if isinstance(states, range) else brief(list(states))
        raise ValueError(
            f"evidence gives {self.names[variable]!r} the state {state!r}; its states are "
            f"{allowed}."
        )

    def observed(self, evidence: Evidence) -> Indices:
        """Each variable's state, or ``UNOBSERVED``. None, NaN and pandas' NA are missing values."""
        observed = self._nothing.copy()
        if evidence is None:
            return observed
        if not hasattr(evidence, "items"):
            raise ValueError(f"evidence must map variables to states; got {brief(evidence)}.")
        for name, state in evidence.items():
            variable = self.number(name, "evidence")
            if not (isinstance(state, Hashable) and is_gap(state)):
                observed[variable] = self.position(variable, state)
        return observed
