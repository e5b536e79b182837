"""Gaussian columns under a prior whose defaults are relative to the data."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from bayescore._core.arrays import Vector
from bayescore._core.scale import check_scale
from bayescore._core.validation import as_floats, check_number, column_label
from bayescore.distributions._covariance import diagonal_covariances
from bayescore.distributions._family import Columns, Setting, share
from bayescore.distributions._gaussian import Gaussian
from bayescore.distributions._moments import Moments, moments
from bayescore.generative._data import Data, Group


class Summary(NamedTuple):
    """For each column: its mean, its variance, and the share of that expected within a class."""

    mean: Vector
    variance: Vector  # zero if it is constant
    tightness: Vector


def _first_values(group: Group, kept: np.ndarray) -> Vector:
    """A value of each column, or NaN if it has none."""
    first = np.full(len(group.columns), np.nan)
    for rows in group.pieces():
        if np.isnan(first).any() and len(values := group.block(rows)[kept[rows]]):
            own = values[np.isnan(values).argmin(axis=0), np.arange(len(first))]
            first = np.where(np.isnan(first), own, first)
    return first


def summarise(group: Group, data: Data) -> Summary:
    origin = _first_values(group, data.weight > 0)
    for j in group.columns[np.isnan(origin)][:1]:
        raise ValueError(f"{column_label(j, data.names)} has no value to learn from. Drop it.")
    codes = np.arange(-1, data.n_classes)
    centres = np.tile(origin, (len(codes), 1))

    def by_class(rows: slice) -> Moments:
        weights = (data.codes[rows, None] == codes) * data.weight[rows, None]
        return moments(np.ascontiguousarray(group.block(rows)), weights, centres)

    with np.errstate(over="ignore", invalid="ignore"):
        classes = reduce(Moments.merged, map(by_class, group.pieces()))
        rows = zip(*(each[:, None] for each in classes), strict=True)
        total = Moments(*(each[0] for each in reduce(Moments.merged, map(Moments._make, rows))))
    mean, variance = origin + total.shift, np.maximum(total.scatter / total.weight, 0)
    # Squares that underflow would pass for a constant, but the mean has still moved.
    moves = np.abs(classes.shift).max(axis=0)
    constant = np.maximum(np.sqrt(variance), moves) <= 4 * np.finfo(float).eps * np.abs(mean)
    for j in np.flatnonzero(~constant).tolist():
        size = np.sqrt(variance[j]) if 0 < variance[j] < np.inf else moves[j]
        check_scale(column_label(group.columns[j], data.names), size)
    variance[constant] = 0.0
    dof = np.maximum(classes.weight[1:] - 1, 0).sum(axis=0)
    ratio = share(share(classes.scatter[1:].sum(axis=0), dof), variance)
    # A few labels can lie close by chance, so theirs is drawn towards the whole variance.
    tightness = np.where(ratio > 1e-24, np.clip(ratio, 1e-24, 1), 1.0) ** (dof / (dof + 2))
    return Summary(mean, variance, tightness)


def gaussian_family(
    model: Any, kind: str, summary: Summary, used: np.ndarray, n_classes: int
) -> Gaussian:
    """The family of the ``used`` columns, under the priors in the model's options."""
    mean, variance, tightness = (each[used] for each in summary)
    within, size = np.where(variance > 0, variance * tightness, 1.0), len(mean)
    size = 1 if kind == "diag" else size
    dof = size + 2.0 if model.dof_prior is None else check_number("dof_prior", model.dof_prior)
    batch, scale = (n_classes,), within * max(dof - size - 1, 1)
    priors = {
        "means_prior": mean,
        "means_weight": tightness.min() / 10,
        "covariances_prior": diagonal_covariances(kind, batch, scale),
        "dof_prior": dof,
    }
    for name in ("means_weight", "covariances_prior"):
        if getattr(model, name) is not None:
            priors[name] = getattr(model, name)
    if model.means_prior is not None:
        centre = as_floats("means_prior", model.means_prior)
        priors["means_prior"] = centre[..., used] if centre.shape[-1:] == used.shape else centre
    setting = Setting("variational", priors=priors, columns=Columns(mean, within))
    covars = diagonal_covariances(kind, batch, within)
    return Gaussian(batch, kind, np.tile(mean, (n_classes, 1)), covars, setting, "covariances")
