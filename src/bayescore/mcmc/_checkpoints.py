"""Opening the checkpoint that belongs to a sampler's call."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from scipy import LowLevelCallable

from bayescore._core.checkpoint_file import Checkpoint
from bayescore._core.description import at_defaults
from bayescore._core.files import FilePath
from bayescore._core.validation import Seed
from bayescore.mcmc._target import Target

_NO_EFFECT = ("checkpoint", "client", "n_jobs", "verbose")  # on the draws


class Job(NamedTuple):
    """Where a sampler's chains are kept and run, and its seed."""

    file: Checkpoint | None = None
    client: Any = None
    random_state: Seed = None


def _plain(value: Any) -> Any:
    """A function is left to be known by its values, so it may be renamed or wrapped."""
    if isinstance(value, Target):
        return value._data()
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    return "a function" if callable(value) or isinstance(value, LowLevelCallable) else value


@contextmanager
def _opened(sampler: str, arguments: Mapping[str, Any], defaults: Collection[str]) -> Iterator[Job]:
    path: FilePath | None = arguments["checkpoint"]
    client, seed = arguments["client"], arguments.get("random_state")
    if path is None:
        yield Job(None, client, seed)
        return
    if not isinstance(path, str) and not hasattr(path, "__fspath__"):
        raise TypeError(f"checkpoint must be a file's path; got {path!r:.200}.")
    given = {name: _plain(value) for name, value in arguments.items() if name not in _NO_EFFECT}
    with Checkpoint(path, {"sampler": sampler, **given}, defaults=defaults) as file:
        yield Job(file, client, file.seed if seed is None else seed)


def opened(sampler: Callable, arguments: Mapping[str, Any]) -> AbstractContextManager[Job]:
    """The job of a call, from all of its arguments: ``checkpoint`` and ``client`` among them."""
    return _opened(sampler.__name__, arguments, at_defaults(sampler, arguments))


def opened_for(model: Any, arguments: Mapping[str, Any]) -> AbstractContextManager[Job]:
    """The job of ``sample_posterior``, which a model's options and any fitted values decide too."""
    given = {name: value for name, value in arguments.items() if value is not model}
    options = {f"the model's {k}": v for k, v in model.get_params().items() if k not in _NO_EFFECT}
    if given["random_state"] is None:
        given["random_state"] = model.random_state
    if model.__sklearn_is_fitted__():
        options["the fit"] = {name: getattr(model, f"{name}_") for name in model._names()}
    defaults = {f"the model's {name}" for name in at_defaults(type(model), model.get_params())}
    defaults |= at_defaults(model.sample_posterior, given)
    return _opened(type(model).__name__, options | given, defaults)
