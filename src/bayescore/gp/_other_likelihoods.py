"""What the regressor needs for targets that are not Gaussian: their table, and where to start."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logit

from bayescore._core.arrays import Indices, Vector
from bayescore._core.copies import without_copies
from bayescore._core.rows import Rows
from bayescore._core.scale import centre, spread
from bayescore.gp._approximate import ApproximateEvidence, Table
from bayescore.gp._space import Space, make_space, noise_slot
from bayescore.inference._latent import Targets
from bayescore.likelihoods._binary import Binomial
from bayescore.likelihoods._named import check_fittable, named
from bayescore.likelihoods._regression import StudentT

NAMES = "gaussian", "student_t", "gamma", "poisson", "binomial"
_MOST_INFLATION = 10.0


def check_known_noise(name: str, known: Vector) -> None:
    if name != "gaussian" and known.any():
        raise ValueError(f"row_noise_variance goes with likelihood='gaussian'; this is {name!r}.")


def targets_of(name: str, rows: Rows, kept: Indices, n_rows: int, **options: Any) -> Targets:
    """Checked targets, with the log of any exposure as their offset."""
    check_known_noise(name, rows.noise)
    likelihood, offset = named(name, n_rows, rows=kept, **options)
    check_fittable(name, likelihood, rows.y, kept)
    return Targets(likelihood, rows.y, rows.weight, offset)


def intercept_of(targets: Targets) -> float:
    """The constant latent value that suits the targets: for a t, their median."""
    likelihood, y, weights, offset = targets
    if isinstance(likelihood, Binomial):
        return float(np.log(weights @ y + 0.5) - np.log(weights @ (likelihood.trials - y) + 0.5))
    return likelihood.typical(y, weights, offset).centre


def table_of(rows: Rows, targets: Targets, intercept: float) -> Table:
    table = Table(rows.X, targets._replace(offset=targets.offset + intercept), "Laplace")
    table.require_memory("Fit a sample of the rows, or merge those with the same inputs.")
    return table


def _linked(targets: Targets) -> Vector:
    """A rough f for each row."""
    likelihood, y, _, offset = targets
    if isinstance(likelihood, StudentT):
        return y - offset
    if isinstance(likelihood, Binomial):
        return logit((y + 0.5) / (likelihood.trials + 1)) - offset
    return np.log(y + 0.5 * (likelihood.variance is None)) - offset


def space_of(estimator: Any, rows: Rows, table: Table) -> Space:
    likelihood, y, weights, offset = table.targets
    typical, linked = likelihood.typical(y, weights, offset), _linked(table.targets)
    # Without an intercept, f has to reach the targets' level too.
    variance, noise = typical.variance + typical.centre**2, None
    if isinstance(likelihood, StudentT):
        linked = linked.clip(-10 * np.sqrt(variance), 10 * np.sqrt(variance))
    if typical.noise is not None:
        noise = noise_slot(estimator, estimator.noise_variance, typical.noise)
    return make_space(estimator, replace(rows, y=linked), variance, noise)


def lessons_of(rows: Rows, table: Table, space: Space) -> Table | None:
    """The rows to learn hyperparameters from, if there is anything to learn."""
    if not space.free.any():
        return None
    if table.targets.likelihood.variance is None:
        return table
    if spread("y", rows.y, rows.weight, centre(rows.y, rows.weight)) is None:
        return None
    rows = without_copies(rows) if space.free[-1] else rows
    # The likelihoods that have a noise have the same offset in every row.
    likelihood, _, _, offset = table.targets
    targets = Targets(likelihood, rows.y, rows.weight, np.asarray(offset)[: len(rows)])
    return replace(table, X=rows.X, targets=targets)


def warn_if_rates_are_inflated(evidence: ApproximateEvidence, kept: Indices) -> None:
    """Zero counts bound a log rate from above alone, and a Gaussian spreads it both ways."""
    fit = evidence.fit
    y, log_means = fit.targets.y, fit.latent + evidence.gaussian.variances() / 2
    excess = np.where(y == 0, log_means - np.logaddexp(fit.latent, 0), 0)
    if excess.max() > np.log(_MOST_INFLATION):
        warnings.warn(
            f"Row {kept[excess.argmax()]} has a count of 0, but a predicted mean near "
            f"10^{log_means[excess.argmax()] / np.log(10):.0f}: Laplace's method is too wide where "
            "zeros adjoin large counts. Use the median, predict_distribution(X).ppf(0.5), or a "
            "rougher kernel such as Matern(nu=0.5).",
            UserWarning,
            stacklevel=4,
        )
