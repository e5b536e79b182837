"""Likelihoods by the names that estimators take, and the arguments that go with each."""

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Indices, Vector
from bayescore._core.validation import per_row
from bayescore.likelihoods._binary import Binomial, Logit, Probit
from bayescore.likelihoods._likelihood import Likelihood
from bayescore.likelihoods._regression import Gamma, Gaussian, Poisson, StudentT

NAMES = "gaussian", "student_t", "gamma", "poisson", "binomial", "logit", "probit"


def named(
    name: str,
    n_rows: int,
    *,
    variance: float | None = None,
    df: float = 4.0,
    exposure: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    rows: Indices | slice = slice(None),
    first: int = 0,
) -> tuple[Likelihood, Vector]:
    """The likelihood of some of n rows, and the offset that it adds to their latent values.

    ``first`` is the number of the first row, if the n are part of a table.
    """
    for argument, value, owner in [
        ("exposure", exposure, "poisson"),
        ("trials", trials, "binomial"),
    ]:
        if value is not None and name != owner:
            raise ValueError(f"{argument} goes with likelihood={owner!r}, and this is {name!r}.")
    if name == "binomial":
        counts = per_row("trials", trials, n_rows, 1.0)
        for row in np.flatnonzero(counts != np.floor(counts))[:1]:
            raise ValueError(
                f"trials must be whole numbers; got {counts[row]} at row {first + row}."
            )
        return Binomial(counts[rows]), np.zeros(n_rows)[rows]
    amounts = per_row("exposure", exposure, n_rows, 1.0)
    for row in np.arange(n_rows)[rows][amounts[rows] == 0][:1]:
        raise ValueError(f"exposure must be positive; got 0 at row {first + row}. Drop that row.")
    noise = 1.0 if variance is None else variance
    noisy = {"gaussian": Gaussian(noise), "student_t": StudentT(noise, df), "gamma": Gamma(noise)}
    plain = {"poisson": Poisson(), "logit": Logit(), "probit": Probit()}
    return {**noisy, **plain}[name], np.log(amounts[rows])


def check_supported(
    name: str, likelihood: Likelihood, y: Vector, rows: Indices | None = None
) -> None:
    """``rows`` are the targets' places in the user's table."""
    for row in np.flatnonzero(~likelihood.supports(y))[:1]:
        raise ValueError(
            f"With likelihood={name!r}, y must hold {likelihood.support}; got {y[row]} at row "
            f"{row if rows is None else rows[row]}."
        )


def check_fittable(name: str, likelihood: Likelihood, y: Vector, rows: Indices) -> None:
    """Rates that are not whole have a Poisson's estimates, though not its probabilities."""
    whole = np.where(y > 0, np.ceil(y), y) if name == "poisson" else y
    check_supported(name, likelihood, whole, rows)
