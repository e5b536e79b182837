"""The options that the sparse regressor and the sparse classifier share."""

from typing import Any

from bayescore._core.arrays import Matrix
from bayescore._core.rows import SAMPLE_ROWS
from bayescore._core.validation import as_finite, check_count, check_number
from bayescore.gp._learning import Plan
from bayescore.gp._options import is_auto, tol_a_row


def make_plan(
    model: Any, n_rows: int, weight: float, given: Matrix | None, approximation: str
) -> Plan:
    """``weight`` is that of all the rows, and ``given`` the result of :func:`given_points`."""

    def count_or_auto(name: str) -> int | None:
        value = getattr(model, name)
        return None if is_auto(value) else check_count(f'{name}, unless "auto",', value)

    n_active, cap = count_or_auto("n_active"), check_count("max_active", model.max_active)
    if given is not None and n_active not in (None, len(given)):
        raise ValueError(f"n_active={n_active}, but there are {len(given)} inducing_points.")
    size = min(n_active or cap, n_rows) if given is None else len(given)
    selects, n_candidates = given is None and model.selection != "random", 0
    if is_auto(model.memory_budget):
        # On a long table the candidates are a sample anyway, and eight for each point will do.
        budget = 2**30 if n_rows <= SAMPLE_ROWS else min(max(2**28, 64 * size**2), 2**30)
    else:
        budget = int(check_number("memory_budget", model.memory_budget))
        n_candidates = budget // (8 * size) * selects
    if selects and budget < 8 * size**2:
        raise ValueError(
            f"memory_budget={budget} bytes cannot hold the selection of {size} points, which "
            f"needs at least {8 * size**2}. Raise it, or lower n_active or max_active."
        )
    return Plan(
        size=size,
        grows=n_active is None and given is None and approximation != "subset",
        selection=model.selection,
        approximation=approximation,
        batch_size=count_or_auto("selection_batch"),
        memory_budget=budget,
        n_learning_rows=count_or_auto("n_learning_rows"),
        tol=tol_a_row(model, weight),
        n_candidates=n_candidates,
    )


def given_points(model: Any) -> Matrix | None:
    """A copy of ``inducing_points``, checked against the columns of X."""
    if model.inducing_points is None:
        return None
    names = getattr(model.inducing_points, "columns", None)
    expected = getattr(model, "feature_names_in_", None)
    if names is not None and expected is not None and list(names) != list(expected):
        raise ValueError(f"inducing_points has columns {list(names)}; X has {list(expected)}.")
    points = as_finite("inducing_points", model.inducing_points, 2)
    if len(points) == 0 or points.shape[1] != model.n_features_in_:
        raise ValueError(
            f"inducing_points must have one or more rows of {model.n_features_in_} columns, "
            f"as X has; got shape {points.shape}."
        )
    return points.copy()
