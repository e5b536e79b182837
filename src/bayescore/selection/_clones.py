"""Fresh copies of a model, and the keywords that reach the steps inside it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline

from bayescore._core.arrays import Indices
from bayescore._core.validation import Seed, as_generator
from bayescore._core.workers import count_workers, workers
from bayescore.selection._models import is_search, learner, takes


def _routes(model: Any, name: str) -> list[str]:
    """The keywords of ``model.fit`` that carry ``name`` to every step that takes it."""
    if isinstance(model, Pipeline):
        return [f"{key}__{rest}" for key, step in model.steps for rest in _routes(step, name)]
    if name == "groups":
        return [name] if "Group" in type(getattr(model, "cv", None)).__name__ else []
    if is_search(model):
        return _routes(model.estimator, name)
    if isinstance(model, TransformedTargetRegressor):
        return _routes(model.regressor, name)
    return [name] if takes(getattr(model, "fit", None), name) else []


def fit_keywords(model: Any, params: Mapping[str, Any], groups: Indices | None) -> dict[str, Any]:
    """``params`` must reach the step that predicts. ``groups`` go to splitters that use them."""
    routing, keywords = get_config()["enable_metadata_routing"], {}
    for name, values in params.items():
        if not routing and not _routes(learner(model), name):
            raise ValueError(f"{type(learner(model)).__name__}.fit takes no {name}. Drop it.")
        keywords.update(dict.fromkeys([name] if routing else _routes(model, name), values))
    if groups is not None and (keys := _routes(model, "groups")):
        keywords.update(dict.fromkeys(["groups"] if routing else keys, groups))
    return keywords


class Refitter:
    """Fits fresh copies of a model, with seeds that do not depend on the threads."""

    def __init__(self, model: Any, random_state: Seed, n_jobs: int | None) -> None:
        if not (hasattr(model, "fit") and hasattr(model, "get_params")) or isinstance(model, type):
            raise ValueError(f"model must be an estimator, with fit and get_params; got {model!r}.")
        self.model, self.generator, self._n_jobs = model, as_generator(random_state), n_jobs
        count_workers(n_jobs)

    def _copy(self, seed: int, n_jobs: int | None) -> Any:
        copy = clone(self.model)
        options = copy.get_params()
        for key, value in options.items():
            path, _, name = key.rpartition("__")
            ours = type(options.get(path, copy)).__module__.startswith("bayescore")
            if value is None and name == "random_state":
                copy.set_params(**{key: seed})
            elif value is None and name == "n_jobs" and ours:
                copy.set_params(**{key: n_jobs})
        return copy

    def copy(self) -> Any:
        """An unfitted copy for a lone fit, which gets all the threads."""
        return self._copy(int(self.generator.integers(2**31)), self._n_jobs)

    def map(self, job: Callable[[Any, Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """Yield ``job(unfitted copy, item)`` in order."""
        config = get_config()  # scikit-learn keeps it for each thread

        def run(task: tuple[Any, int]) -> Any:
            with config_context(**config):
                return job(self._copy(task[1], 1), task[0])

        with workers(self._n_jobs) as pool:
            yield from pool.map(run, ((i, int(self.generator.integers(2**31))) for i in items))
