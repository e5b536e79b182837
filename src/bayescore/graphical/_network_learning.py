"""A network's tables under Dirichlet priors, by counting or by EM, and its evidence."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import xlogy

from bayescore._core.arrays import Vector
from bayescore._core.checkpoint import replayed
from bayescore._core.validation import check_number
from bayescore.distributions._counts import log_rising
from bayescore.graphical._factors import UNOBSERVED
from bayescore.graphical._network_rows import Layout, Sweep, Totals, joined, logs_of
from bayescore.graphical._structure import by_variable
from bayescore.inference._em import Climb, restart

_HIDDEN_STARTS = 5


def prior_counts(layout: Layout, prior: Any, equivalent_sample_size: Any) -> Vector:
    structure, size = (
        layout.structure,
        check_number("equivalent_sample_size", equivalent_sample_size),
    )
    lengths = np.diff(layout.bounds)
    counts = np.repeat(size / lengths, lengths)
    if isinstance(prior, Mapping):
        given = by_variable("prior", prior, structure.names)
        for v, (name, part) in enumerate(zip(structure.names, layout.split(counts), strict=True)):
            if name in given:
                part[...] = structure.cells("prior", v, given[name], broadcast=True)
    elif prior is None:
        counts[:] = 0
    elif isinstance(prior, Real):
        counts[:] = check_number("prior", prior, zero=True)
    elif isinstance(prior, str) and prior in ("bdeu", "add_one"):
        counts[:] = counts if prior == "bdeu" else 1
    else:
        raise ValueError(
            "prior must be 'bdeu', 'add_one', a count for every cell, a dict of counts by "
            f"variable, or None; got {prior!r}."
        )
    if counts.max() > 1e250:
        raise ValueError(f"A prior count of {counts.max():g} is too large. Keep them below 1e250.")
    if (least := counts.min(where=counts > 0, initial=1)) < 1e-250:
        raise ValueError(f"A prior count of {least:g} is too small. Give 0, or at least 1e-250.")
    return counts


def given_tables(layout: Layout, tables_init: Any) -> Vector:
    """The starting tables, with NaN where there are none."""
    structure = layout.structure
    given = by_variable("tables_init", tables_init, structure.names)
    return joined(
        [
            structure.table("tables_init", v, given[name])
            if name in given
            else np.full(shape, np.nan)
            for v, (name, shape) in enumerate(zip(structure.names, layout.shapes, strict=True))
        ]
    )


@dataclass
class _Learner:
    """The objective is the log likelihood plus ``sum(prior * log(cells))``.

    Its maximum for given counts is the posterior mean, ``counts + prior`` normalised.
    """

    totals: Totals
    prior: Vector
    posterior_mean: Callable[[Vector], Vector]
    cells: Vector

    def expect(self) -> tuple[float, Vector]:
        log_likelihood, counts = replayed(lambda: self.totals.expect(self.cells), self.cells)
        return log_likelihood + float(xlogy(self.prior, self.cells).sum()), counts

    def objective(self) -> float:
        return self.expect()[0]

    def updated(self, statistics: Vector) -> Self:
        return replace(self, cells=self.posterior_mean(statistics))


class Learned(NamedTuple):
    run: Climb
    cells: Vector
    posterior: Vector
    log_evidence: float | None
    evidence_kind: str


def _log_marginal(layout: Layout, prior: Vector, counts: Vector) -> float:
    """The log probability of complete rows with these counts, with the tables integrated out."""
    cells, rows = log_rising(prior, counts), log_rising(*map(layout.row_sums, (prior, counts)))
    return float(cells.sum() - rows.sum())


def learn(
    sweep: Sweep,
    prior: Vector,
    given: Vector,
    *,
    n_init: int | None,
    max_iter: int,
    tol: float,
    generator: np.random.Generator,
    report: Callable[[float], None],
) -> Learned:
    layout, allowed, counts = sweep.layout, given != 0, np.zeros(len(prior))
    prior, uniform = prior * allowed, layout.normalised(allowed.astype(float))
    for row in np.flatnonzero(sweep.log_probabilities(logs_of(uniform), counts) == -np.inf)[:1]:
        raise ValueError(
            f"Row {row} of X has probability 0, because zeros in tables_init stay zero. Drop the "
            "row, or make those cells positive."
        )

    def posterior_mean(counts: Vector) -> Vector:
        cells = layout.normalised(counts + prior)
        return np.where(np.isnan(cells), uniform, cells)

    first, entropy = posterior_mean(counts), 0.0
    if sweep.has_holes:
        hidden = sweep.codes.max(axis=1) == UNOBSERVED
        touched = [hidden[list(family)].any() for family in layout.structure.families]
        random = np.repeat(touched, np.diff(layout.bounds)) & np.isnan(given)
        totals, best = Totals(sweep), None
        limits = {"max_iter": max_iter, "n_values": int(totals.total_weight) + 1}
        for _ in range(n_init or (_HIDDEN_STARTS if random.any() else 1)):
            # Even tables would leave a hidden variable's states alike for ever.
            drawn = layout.normalised(0.2 + generator.exponential(size=len(prior)))
            cells = np.where(np.isnan(given), np.where(random, drawn, first), given)
            learner = _Learner(totals, prior, posterior_mean, cells)
            best = restart(learner, best, tol=tol, report=report, **limits)
            random = random if hidden.any() else np.isnan(given)
        assert best is not None
        run, cells = best, best.learner.cells
        log_likelihood, counts = totals.expect(cells)
        # For any q over the gaps, log p(X) is at least the evidence of its expected counts plus
        # its entropy. Here q is the posterior under the last tables.
        entropy = log_likelihood - xlogy(counts * (cells > 0), cells).sum()
    else:
        run = Climb(None, counts, [xlogy(prior + counts, first).sum()], converged=True)
    cells = posterior_mean(counts)
    if not prior[allowed].all():
        return Learned(run, cells, prior + counts, None, "none: a count of 0 is improper")
    kind = "lower bound" if sweep.has_holes else "exact"
    evidence = float(_log_marginal(layout, prior, counts) + entropy)
    return Learned(run, cells, prior + counts, evidence, kind)
