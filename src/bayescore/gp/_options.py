"""The options that all four estimators have."""

from typing import Any

from bayescore._core.validation import check_choice, check_count, check_number
from bayescore.kernels._base import check_kernel

#: Nats a row: ``tol="auto"`` wherever an evidence is cheap enough for it.
TIGHT = 1e-6


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def check_search_options(model: Any) -> None:
    check_kernel(model.kernel)
    for name in ("optimize", "fit_intercept"):
        check_choice(name, getattr(model, name), (True, False))
    check_count("n_init", model.n_init)
    check_count("max_iter", model.max_iter)
    if not is_auto(model.tol):
        check_number('tol, unless "auto",', model.tol)


def tol_a_row(model: Any, weight: float) -> float | None:
    """A given ``tol`` shared among rows of this total weight, so that a sample gets its part."""
    return None if is_auto(model.tol) else float(model.tol / weight)
