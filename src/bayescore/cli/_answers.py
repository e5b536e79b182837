"""The columns that ``bayescore predict`` writes, for each family of models."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bayescore.cli import _traits as traits
from bayescore.cli._schema import Schema, label_text

Columns = dict[str, np.ndarray]


def _each(prefix: str, values: np.ndarray, names: Sequence[Any] | None = None) -> Columns:
    names = range(values.shape[1]) if names is None else names
    return {f"{prefix}_{label_text(name)}": values[:, k] for k, name in enumerate(names)}


def _labels(values: Any) -> np.ndarray:
    """Whole numbers as integers, so that class 1 is not written as 1.0."""
    values = np.asarray(values)
    if values.dtype.kind == "f" and (values == values.round()).all():
        return values.astype(np.int64)
    if values.dtype.kind in "iuf":
        return values
    return np.array([label_text(value) for value in values], object)


def _spread(distribution: Any, suffix: str, interval: float | None) -> Columns:
    found = {f"mean{suffix}": distribution.mean(), f"std{suffix}": distribution.std()}
    if interval is not None:
        found[f"lower{suffix}"], found[f"upper{suffix}"] = distribution.interval(interval)
    return found


def output_names(model: Any, schema: Schema) -> list[str]:
    """The names of a regression's targets if it has a matrix of them, and otherwise none."""
    if not traits.has_many_outputs(model) or np.ndim(model.coef_) < 2:
        return []
    return [each.name for each in schema.targets] or list(map(str, range(len(model.coef_))))


def distributions(model: Any, schema: Schema, X: Any, given: dict[str, Any]) -> dict[str, Any]:
    """A regression's predictive distribution of each target, by the suffix of its columns."""
    if not (names := output_names(model, schema)):
        return {"": model.predict_distribution(X, **given)}
    return {
        f"_{name}" * (len(names) > 1): model.predict_distribution(X, column=number, **given)
        for number, name in enumerate(names)
    }


def _regression(model: Any, schema: Schema, X: Any, given: dict, interval: float | None) -> Columns:
    if interval is None and not output_names(model, schema):
        return dict(zip(("mean", "std"), model.predict(X, return_std=True, **given), strict=True))
    found: Columns = {}
    for suffix, distribution in distributions(model, schema, X, given).items():
        found |= _spread(distribution, suffix, interval)
    return found


def has_probabilities(model: Any) -> bool:
    return not (traits.is_tagger(model) and model.loss == "hinge")


def best_classes(model: Any, X: Any, given: dict, chances: np.ndarray | None) -> np.ndarray:
    """A tagger's best path, and a decision under a loss, need not be each row's likeliest class."""
    if chances is None or traits.is_tagger(model) or traits.package(model) == "decision":
        return joined(model.predict(X, **given))
    return np.asarray(model.classes_)[chances.argmax(axis=1)]


def joined(answer: Any) -> np.ndarray:
    """A tagger answers lists of items with a list for each sequence."""
    return np.concatenate(answer) if isinstance(answer, list) else answer


def _classes(model: Any, schema: Schema, X: Any, given: dict, interval: None) -> Columns:
    chances = joined(model.predict_proba(X, **given)) if has_probabilities(model) else None
    found = {"class": _labels(best_classes(model, X, given, chances))}
    return found if chances is None else found | _each("probability", chances, model.classes_)


def state_names(model: Any, schema: Schema) -> list[Any]:
    """The known states' own names, and then numbers for any others."""
    named = list(schema.targets[0].categories) if schema.targets else []
    others = range(len(named), model.n_components)
    return named + [f"unnamed_{k}" if named else k for k in others]


def _states(model: Any, schema: Schema, X: Any, given: dict, interval: None) -> Columns:
    names = state_names(model, schema)
    path = _labels(names)[model.predict(X, **given)]
    return {"state": path} | _each("probability", model.predict_proba(X, **given), names)


def _linear_states(
    model: Any, schema: Schema, X: Any, given: dict, interval: float | None
) -> Columns:
    found: Columns = {}
    for column, name in enumerate(names := schema.input_names):
        distribution = model.predict_distribution(X, column=column, **given)
        found |= _spread(distribution, f"_{name}" * (len(names) > 1), interval)
    states = model.smooth(X, **given)
    spreads = np.sqrt(np.maximum(np.diagonal(states.covariances, axis1=1, axis2=2), 0))
    return found | _each("state", states.means) | _each("std_state", spreads)


def _parts(model: Any, schema: Schema, X: Any, given: dict, interval: float | None) -> Columns:
    found = _spread(model.predict_distribution(X, **given), "", interval)
    parts = model.decompose(X, **given)
    seasons = zip(model.periods_, parts.seasonal, strict=True)
    named = {"level": parts.level, "slope": parts.slope}
    named |= {f"seasonal_{period:g}": part for period, part in seasons}
    named |= {"regression": parts.regression}
    return found | {name: part.mean() for name, part in named.items() if part is not None}


def _network(model: Any, schema: Schema, X: Any, given: dict, interval: None) -> Columns:
    if not schema.targets:
        return {"log_density": model.score_samples(X)}
    variable = next(each for each in model.variables if str(each) == schema.targets[0].name)
    chances, states = model.predict_proba(X, variable), list(model.states[variable])
    best = _labels(states)[chances.argmax(axis=1)]
    return {"class": best} | _each("probability", chances, states)


def _density(model: Any, schema: Schema, X: Any, given: dict, interval: None) -> Columns:
    found: Columns = {}
    if hasattr(model, "predict_proba"):
        found = {"component": model.predict(X)} | _each("probability", model.predict_proba(X))
    if hasattr(model, "transform"):
        hidden = traits.package(model) == "graphical"
        found |= _each("hidden" if hidden else "factor", model.transform(X))
    return found | {"log_density": model.score_samples(X)}


def answerer(model: Any) -> Callable[[Any, Schema, Any, dict, Any], Columns]:
    if traits.is_regressor(model):
        return _regression
    if traits.is_classifier(model):
        return _classes
    if traits.package(model) == "statespace":
        return _parts if hasattr(model, "decompose") else _linear_states
    if traits.package(model) == "hmm":
        return _states
    return _network if traits.is_network(model) else _density


def has_intervals(model: Any) -> bool:
    return answerer(model) in (_regression, _linear_states, _parts)
