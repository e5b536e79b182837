"""The options that estimators fitted by EM share: limits, priors, and fixed and starting values."""

from collections.abc import Collection, Mapping
from typing import Any

from bayescore._core.arrays import Matrix
from bayescore._core.validation import check_choice, check_count, check_number
from bayescore._core.workers import count_workers
from bayescore.distributions._family import Setting


def check_limits(estimator: Any) -> None:
    check_count("max_iter", estimator.max_iter)
    check_number("tol", estimator.tol, zero=True)
    check_choice("warm_start", estimator.warm_start, (True, False))


def check_search(estimator: Any) -> None:
    """The options of a model of families, which is fitted from several starts."""
    check_choice("inference", estimator.inference, ("ml", "map", "variational"))
    check_count("n_init", estimator.n_init)
    check_limits(estimator)
    count_workers(estimator.n_jobs)


def given_priors(estimator: Any, others: str = "'map' or 'variational'") -> dict[str, Any]:
    """The options of the priors that are set. ``others`` are the methods that would use them."""
    priors = {
        name: value
        for name, value in vars(estimator).items()
        if name.endswith(("_prior", "_weight")) and value is not None
    }
    if priors and estimator.inference == "ml":
        raise ValueError(
            f"{next(iter(priors))} is set, but inference='ml' uses no prior. "
            f"Choose inference={others}."
        )
    return priors


def fixed_names(fixed: Any, names: Collection[str]) -> list[str]:
    """The option ``fixed``, which may be one name or None."""
    several = isinstance(fixed, Collection) and not isinstance(fixed, str)
    listed = list(fixed) if several else [] if fixed is None else [fixed]
    if any(name not in tuple(names) for name in listed):
        raise ValueError(f"fixed must list names among {tuple(names)}; got {fixed!r}.")
    return listed


def starting_values(
    estimator: Any, names: Collection[str], warm: bool, optional: Collection[str] = ()
) -> dict[str, Any]:
    """Those that are given, or if ``warm`` fitted. A fixed one must exist unless ``optional``."""
    given = {name: getattr(estimator, name + ("_" if warm else "_init")) for name in names}
    given = {name: values for name, values in given.items() if values is not None}
    for name in fixed_names(estimator.fixed, names):
        if (values := getattr(estimator, f"{name}_init")) is not None:
            given[name] = values
        elif name not in given and name not in optional:
            raise ValueError(
                f"fixed lists {name!r}, so give its value as {name}_init, or keep a model's "
                "present one with warm_start=True."
            )
    return given


def off_zero(
    fitted: Mapping[str, Matrix], usual: Mapping[str, Matrix | float], setting: Setting
) -> dict[str, Matrix]:
    """Values under which what a fit never saw is possible, unless by structure it is not.

    Those named in ``usual`` move a little towards their structure, or else their usual value.
    """
    moved = dict(fitted)
    for name in (usual.keys() & fitted.keys()).difference(setting.fixed):
        target = setting.structure.get(name, usual[name])
        moved[name] = fitted[name] + 1e-9 * (target - fitted[name])
    return moved
